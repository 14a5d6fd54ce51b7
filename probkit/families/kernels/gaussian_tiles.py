"""Helpers of the Gaussian kernels, which transpose tiles of rows so that each SIMD lane holds one row."""

from typing import Any

import numpy as np

from probkit._compiler import cache_lines, simd
from probkit._compiler.jit import jit_inline, jit_strict
from probkit._utils.arrays import Array, FloatArray

_PREFETCH_DISTANCE = 512  # In array elements.


@jit_inline
def allocate_tile(n_rows: int, length: int) -> FloatArray:
    """Allocate aligned zeros, each row padded by a cache line so that columns use different cache sets."""
    tile = cache_lines.allocate_aligned(n_rows, length + simd.WIDTH, np.float64)
    tile.fill(0)
    return tile


@jit_inline
def load_tile(x: Array, first_row: int, n_rows: int, tile: FloatArray) -> None:
    # Masked loads do not trigger hardware prefetching.
    """Copy `n_rows` rows of `x`, from `first_row`, into the columns of `tile`."""
    lookahead = simd.WIDTH * x.shape[1] + _PREFETCH_DISTANCE
    for i in range(0, n_rows, simd.WIDTH):
        for offset in range(lookahead, lookahead + simd.WIDTH * x.shape[1], simd.WIDTH):
            cache_lines.prefetch(x, first_row + i, offset)
        for j in range(0, x.shape[1], simd.WIDTH):
            simd.transpose(x, (first_row + i, j), n_rows - i, x.shape[1] - j, tile, (j, i))


@jit_inline
def select_pivot_rows(x: Array, responsibilities: FloatArray) -> FloatArray:
    """Return, for each component, the row of `x` with the highest responsibility.

    Sums about this pivot suffer little cancellation when centered, and none in a constant column.
    """
    n_components, n_rows = responsibilities.shape
    pivots = np.empty((n_components, x.shape[1]))
    for k in range(n_components):
        maxima, indices = simd.splat(-1), simd.splat(0)
        for i in range(0, n_rows, simd.WIDTH):
            values = simd.load(responsibilities, (k, i), n_rows - i)
            maxima, indices = simd.maximum(values, maxima), simd.where(values > maxima, i, indices)
        best_lane = 0
        for lane in range(min(simd.WIDTH, n_rows)):
            if simd.extract_lane(maxima, lane) > simd.extract_lane(maxima, best_lane):
                best_lane = lane
        for j in range(x.shape[1]):
            pivots[k, j] = x[int(simd.extract_lane(indices, best_lane)) + best_lane, j]
    return pivots


@jit_inline
def multiply_add(sums: Any, factor: Any, values: Any) -> Any:
    """Compute `sums + factor * values` on tuples of four SIMD vectors."""
    return (
        sums[0] + factor * values[0],
        sums[1] + factor * values[1],
        sums[2] + factor * values[2],
        sums[3] + factor * values[3],
    )


@jit_inline
def create_zero_vectors() -> Any:
    """Return a tuple of four zero SIMD vectors."""
    return simd.splat(0), simd.splat(0), simd.splat(0), simd.splat(0)


def has_missing(x: Array) -> bool:
    """Return whether `x` contains NaN, without allocating a mask."""
    return x.dtype.kind == "f" and _contains_nan(x.reshape(-1))


@jit_strict
def _contains_nan(values: Array) -> bool:
    has_nan = False
    for i in range(len(values)):
        has_nan |= values[i] != values[i]
    return has_nan
