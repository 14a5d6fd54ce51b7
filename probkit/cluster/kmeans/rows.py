"""Operations on one row and one center, for both dense and sparse data.

Kernels take `points`: a 2-D array, or the (data, indices, indptr) of a CSR array.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from probkit._compiler import simd
from probkit._compiler.jit import jit_inline, jit_strict
from probkit._compiler.numba_internals import NO_REFERENCE_COUNTING
from probkit._execution.shards import Shard
from probkit._utils.arrays import Array, FloatArray, view_readonly

Points = Any
#: Any integer. Hot loops cast indices to unsigned, which removes Numba's negative-index check.
Index = Any
#: (centers that squared distances are taken from, shifts subtracted from the sums, norms of those centers).
#: Sparse data has one shift for all clusters.
ShiftReference = tuple[FloatArray, FloatArray, FloatArray]

_UNWEIGHTED = view_readonly(np.empty(0))
_NO_NORMS = np.empty((0, 3))


def get_points(matrix: Any) -> Points:
    """Return a dense or CSR array as read-only `Points`."""
    if isinstance(matrix, np.ndarray):
        return view_readonly(matrix) if matrix.flags.writeable else matrix
    return view_readonly(matrix.data), view_readonly(matrix.indices), view_readonly(matrix.indptr)


def get_weights(shard: Shard) -> FloatArray:
    """Return the shard's weights for `get_weight`: an empty array if it has none."""
    return view_readonly(shard.metadata.weights) if shard.metadata.weights is not None else _UNWEIGHTED


def gather_dense_rows(matrix: Any, row_indices: Any) -> FloatArray:
    """Return the rows at `row_indices` as a dense float64 array."""
    if isinstance(matrix, np.ndarray):
        return matrix.take(row_indices, axis=0).astype(np.float64, copy=False)
    centers = np.zeros((len(row_indices), matrix.shape[1]))
    for center, row in zip(centers, row_indices, strict=True):
        entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
        center[matrix.indices[entries]] = matrix.data[entries]
    return centers


def compute_norms(centers: FloatArray, is_sparse: bool) -> FloatArray:
    """Compute, for sparse data, each center's squared norm (high and low parts) and nonzero count."""
    if not is_sparse:
        return _NO_NORMS
    norms = np.empty((len(centers), 3))
    _fill_norms(centers, norms)
    return norms


@jit_inline
def get_weight(weights: FloatArray, i: Index) -> Any:
    """Return the weight of row i."""
    return weights[i] if len(weights) else 1.0


@jit_strict
def _add_compensated(high: Any, low: Any, term: Any) -> tuple[Any, Any]:
    """Add `term` to a double-double sum, whose `low` part holds the rounding error of `high`."""
    total = high + term
    rounded_term = total - high
    return total, low + ((high - (total - rounded_term)) + (term - rounded_term))


@jit_strict
def _fill_norms(centers: FloatArray, norms: FloatArray) -> None:
    n_columns = centers.shape[1]
    for k in range(len(centers)):
        highs = lows = counts = simd.splat(0.0)
        for j in range(0, n_columns, simd.WIDTH):
            coordinates = simd.load(centers, (k, j), n_columns - j)
            # The maximum prevents a fused multiply-add, which would leave the product unrounded.
            highs, lows = _add_compensated(highs, lows, simd.maximum(coordinates * coordinates, 0.0))
            counts += simd.where(coordinates != 0.0, 1.0, 0.0)
        high, low = 0.0, simd.reduce_sum(lows)
        for lane in range(simd.WIDTH):
            high, low = _add_compensated(high, low, simd.extract_lane(highs, lane))
        norms[k, 0], norms[k, 1], norms[k, 2] = high, low, simd.reduce_sum(counts)


def _dispatch_on_layout(dense: Callable[..., Any], sparse: Callable[..., Any]) -> Callable[..., Any]:
    """Create a kernel-only function, dispatched on the type of `points` and compiled without fastmath."""

    def dispatch(points: Points, *arguments: Any) -> Any:
        raise TypeError("this function can be called only from compiled kernels.")

    # Without NO_REFERENCE_COUNTING, each call updates its arrays' reference counts atomically.
    options = {"fastmath": False, "forceinline": True, "error_model": "numpy", **NO_REFERENCE_COUNTING}
    overload(dispatch, jit_options=options, strict=False)(
        lambda points, *arguments: dense if isinstance(points, types.Array) else sparse
    )
    return dispatch


def _compute_dense_squared_distance(
    points: Array, i: Index, centers: FloatArray, norms: FloatArray, k: Index
) -> float:
    total = 0.0
    for j in range(points.shape[1]):
        total += (points[i, j] - centers[k, j]) * (points[i, j] - centers[k, j])
    return total


def _compute_sparse_squared_distance(
    points: Points, i: Index, centers: FloatArray, norms: FloatArray, k: Index
) -> float:
    # Implicit zeros contribute the center's squared norm minus its part in the stored columns. Both are
    # double-double sums, so their difference is accurate despite cancellation.
    total = high = low = 0.0
    matched_nonzeros = 0
    for index in get_entry_range(points, i):
        j, value = get_entry(points, i, index)
        coordinate = centers[k, j]
        total = total + (value - coordinate) * (value - coordinate)
        matched_nonzeros = matched_nonzeros + (coordinate != 0)
        high, low = _add_compensated(high, low, coordinate * coordinate)
    return total + (matched_nonzeros < norms[k, 2]) * abs((norms[k, 0] - high) + (norms[k, 1] - low))


def _accumulate_dense_row(
    points: Array, i: Index, weight: float, sums: FloatArray, reference: ShiftReference, k: Index
) -> float:
    centers, shifts, _ = reference
    vectorized_count, squared_distance = points.shape[1] // simd.WIDTH * simd.WIDTH, 0.0
    if vectorized_count:
        squared_distances = simd.splat(0.0)
        for j in range(0, vectorized_count, simd.WIDTH):
            values, index = simd.load(points, (i, j)), (k, j)
            simd.store(sums, index, simd.load(sums, index) + (values - simd.load(shifts, index)) * weight)
            differences = values - simd.load(centers, index)
            squared_distances += differences * differences
        squared_distance = simd.reduce_sum(squared_distances)
    # A scalar tail loop, since a masked store would stall the next row's load.
    for column in range(np.uint64(vectorized_count), np.uint64(points.shape[1])):
        sums[k, column] += (points[i, column] - shifts[k, column]) * weight
        squared_distance += (points[i, column] - centers[k, column]) * (
            points[i, column] - centers[k, column]
        )
    return squared_distance


def _accumulate_sparse_row(
    points: Points, i: Index, weight: float, sums: FloatArray, reference: ShiftReference, k: Index
) -> float:
    centers, shifts, norms = reference
    norm_sum, product = norms[k, 0], 0.0
    for index in get_entry_range(points, i):
        j, value = get_entry(points, i, index)
        sums[k, j] += weight * (value - shifts[0, j])
        norm_sum, product = norm_sum + value * value, product + value * centers[k, j]
    # Use the expanded form if it loses at most four bits, and otherwise sum squared differences.
    return (
        norm_sum - 2 * product
        if norm_sum - 2 * product > norm_sum / 16
        else compute_squared_distance(points, i, centers, norms, k)
    )


#: (points, i, centers, norms, k) -> the squared distance from row i to center k. Dense rows sum squared
#: differences in column order, as the naive algorithm does.
compute_squared_distance = _dispatch_on_layout(
    _compute_dense_squared_distance, _compute_sparse_squared_distance
)
#: (points, i, weight, sums, reference, k) -> the squared distance from row i to reference center k. Also
#: adds weight * (row - shift) to sums[k].
accumulate_row = _dispatch_on_layout(_accumulate_dense_row, _accumulate_sparse_row)
#: (points) -> a compile-time constant.
is_dense = _dispatch_on_layout(lambda points: True, lambda points: False)
#: (points, i) -> the indices of row i's stored entries, for `get_entry`.
get_entry_range = _dispatch_on_layout(
    lambda points, i: range(points.shape[1]),
    lambda points, i: range(points[2][i], points[2][np.int64(i) + 1]),
)
#: (points, i, index) -> (column, value).
get_entry = _dispatch_on_layout(
    lambda points, i, index: (index, np.float64(points[i, index])),
    lambda points, i, index: (np.uint64(points[1][np.uint64(index)]), points[0][np.uint64(index)]),
)
