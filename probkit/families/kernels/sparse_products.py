"""The two sparse matrix products of the families whose log-density is linear in the counts.

A table has one row per data column and one column per component, padded to a multiple of the SIMD
width, so each stored count accesses contiguous memory. Zeros are skipped, which avoids 0 · log 0.
"""

from typing import Any

import numpy as np

from probkit._compiler import cache_lines, simd
from probkit._compiler.jit import jit, jit_inline
from probkit._execution.shards import Cost
from probkit._input.table import Table
from probkit._utils.arrays import Array, FloatArray, IntArray
from probkit.families.kernels.count_matrix import LONG_ROW_LENGTH, TILE_SIZE, CountMatrix

_MAX_CACHED_ENTRIES = 1 << 16  # The size of the largest table that fits in a per-core cache.
# Unsigned, so that Numba generates no wraparound for negative indices.
_ONE, _TWO, _PREFETCH_DISTANCE, _CHECK_INTERVAL_MASK = np.uintp(1), np.uintp(2), np.uintp(24), np.uintp(15)
_count_bytes_to_next_line = jit(cache_lines.count_bytes_to_next_line)  # Faster than ctypes in Python.


def allocate_table(n_columns: int, n_components: int, allocator: Any = np.empty) -> FloatArray:
    """Allocate a table aligned to a cache line. NumPy's allocator requests huge pages; Numba's does not."""
    width = -(-n_components // simd.WIDTH) * simd.WIDTH
    buffer = allocator(n_columns * width + simd.WIDTH)
    return np.ndarray((n_columns, width), np.float64, buffer, _count_bytes_to_next_line(buffer))


def multiply_by_table(x: CountMatrix, table: FloatArray, intercepts: FloatArray) -> FloatArray:
    """Compute `x @ table + intercepts` as (rows, K) in Fortran order, with K = len(intercepts)."""
    out = np.empty((len(intercepts), len(x)))
    _multiply_tiles(x.data, x.indices, x.indptr, x.row_order, table, intercepts, out)
    return out.T


def add_weighted_counts(
    totals: FloatArray | None, x: CountMatrix, responsibilities: FloatArray
) -> FloatArray:
    """Add `x.T @ responsibilities` to the table `totals` in place. None allocates a zero table."""
    if totals is None:
        totals = allocate_table(x.width, responsibilities.shape[1], np.zeros)
    _accumulate_tiles(
        x.data, x.indices, x.indptr, x.row_order, np.ascontiguousarray(responsibilities.T), totals
    )
    return totals


def estimate_cost(table: Table, n_components: int) -> Cost:
    """Estimate the time of both products on rows like those of `table`."""
    entries_per_row = table.values.nnz / len(table) if table.is_sparse else 1 + 0.3 * table.width
    return Cost(2 + entries_per_row * (1.5 + n_components / 6), 5e3 + 0.5 * table.width * n_components)


@jit
def _multiply_tiles(
    data: FloatArray,
    indices: IntArray,
    indptr: IntArray,
    row_order: Array,
    table: FloatArray,
    intercepts: FloatArray,
    out: FloatArray,
) -> None:
    """Compute the product with several accumulators, which hides the latency of the additions."""
    simd.disable_unrolling()
    (n_components, n_rows), width = out.shape, table.shape[1]
    # The last eight rows are scratch space for an 8 × 8 transpose.
    tile = cache_lines.allocate_aligned(TILE_SIZE + 8, width, np.float64)
    for first_row in range(0, n_rows, TILE_SIZE):
        tile_rows = min(TILE_SIZE, n_rows - first_row)
        _prefetch_counts(data, indices, indptr, first_row)
        for position in range(np.uintp(first_row), np.uintp(first_row + tile_rows)):
            i = row_order[position]
            start, stop = (
                np.uintp(indptr[np.uintp(first_row + i)]),
                np.uintp(indptr[np.uintp(first_row + i + 1)]),
            )
            k = 0
            while width - k >= 32:
                a = b = c = d = simd.splat(0)
                for entry in range(start, stop):
                    if (entry - start) & _CHECK_INTERVAL_MASK == _CHECK_INTERVAL_MASK and _are_all_neg_inf(
                        a, b, c, d
                    ):
                        break  # A zero probability fixes a sum at -inf, which is common in long rows.
                    count, j = data[entry], indices[entry]
                    a, b = a + count * simd.load(table, (j, k)), b + count * simd.load(table, (j, k + 8))
                    c += count * simd.load(table, (j, k + 16))
                    d += count * simd.load(table, (j, k + 24))
                simd.store(tile, (i, k), a)
                simd.store(tile, (i, k + 8), b)
                simd.store(tile, (i, k + 16), c)
                simd.store(tile, (i, k + 24), d)
                k += 32
            if width - k >= 16:
                a = b = c = d = simd.splat(0)
                for entry in range(start, stop, _TWO):
                    a += data[entry] * simd.load(table, (indices[entry], k))
                    b += data[entry] * simd.load(table, (indices[entry], k + 8))
                    if entry + _ONE < stop:
                        c += data[entry + _ONE] * simd.load(table, (indices[entry + _ONE], k))
                        d += data[entry + _ONE] * simd.load(table, (indices[entry + _ONE], k + 8))
                simd.store(tile, (i, k), a + c)
                simd.store(tile, (i, k + 8), b + d)
                k += 16
            if k < width:
                a = b = simd.splat(0)
                for entry in range(start, stop, _TWO):
                    a += data[entry] * simd.load(table, (indices[entry], k))
                    if entry + _ONE < stop:
                        b += data[entry + _ONE] * simd.load(table, (indices[entry + _ONE], k))
                simd.store(tile, (i, k), a + b)
        for k in range(0, n_components, 8):
            for i in range(0, tile_rows, 8):
                simd.transpose(tile, (i, k), tile_rows - i, 8, tile, (TILE_SIZE, 0))
                for j in range(min(8, n_components - k)):
                    simd.store(
                        out,
                        (k + j, first_row + i),
                        simd.load(tile, (TILE_SIZE + j, 0)) + intercepts[k + j],
                        tile_rows - i,
                    )


@jit
def _accumulate_tiles(
    data: FloatArray,
    indices: IntArray,
    indptr: IntArray,
    row_order: Array,
    responsibilities: FloatArray,
    totals: FloatArray,
) -> None:
    """Add to `totals`. For a long row, skip SIMD vectors of zero responsibilities, which are the majority."""
    simd.disable_unrolling()
    (n_components, n_rows), width = responsibilities.shape, totals.shape[1]
    tile, exceeds_cache = (
        cache_lines.allocate_aligned(TILE_SIZE, width, np.float64),
        totals.size > _MAX_CACHED_ENTRIES,
    )
    for first_row in range(0, n_rows, TILE_SIZE):
        tile_rows = min(TILE_SIZE, n_rows - first_row)
        _prefetch_counts(data, indices, indptr, first_row)
        entry_count = np.uintp(indptr[first_row + tile_rows] - indptr[first_row])
        for k in range(0, width, 8):
            for i in range(0, tile_rows, 8):
                simd.transpose(
                    responsibilities, (k, first_row + i), n_components - k, tile_rows - i, tile, (i, k)
                )
        for position in range(np.uintp(first_row), np.uintp(first_row + tile_rows)):
            i = row_order[position]
            start, stop = (
                np.uintp(indptr[np.uintp(first_row + i)]),
                np.uintp(indptr[np.uintp(first_row + i + 1)]),
            )
            k, is_long = 0, stop - start >= LONG_ROW_LENGTH
            # A short row prefetches for the same position in the next tile.
            lookahead = _PREFETCH_DISTANCE if is_long else entry_count
            while k < width:
                end = k if is_long else width
                while end < width and end < k + 32 and simd.pack_mask(simd.load(tile, (i, end)) != 0):
                    end += 8
                a = simd.load(tile, (i, k))
                if end - k >= 32:
                    b, c, d = (
                        simd.load(tile, (i, k + 8)),
                        simd.load(tile, (i, k + 16)),
                        simd.load(tile, (i, k + 24)),
                    )
                    for entry in range(start, stop):
                        if exceeds_cache:
                            _prefetch_table_row(totals, indices, entry + lookahead, k, 32)
                        count, j = data[entry], indices[entry]
                        _add_vector(totals, j, k, count * a)
                        _add_vector(totals, j, k + 8, count * b)
                        _add_vector(totals, j, k + 16, count * c)
                        _add_vector(totals, j, k + 24, count * d)
                    k += 32
                elif end - k >= 16:
                    b = simd.load(tile, (i, k + 8))
                    for entry in range(start, stop):
                        if exceeds_cache:
                            _prefetch_table_row(totals, indices, entry + lookahead, k, 16)
                        count, j = data[entry], indices[entry]
                        _add_vector(totals, j, k, count * a)
                        _add_vector(totals, j, k + 8, count * b)
                    k += 16
                else:
                    for entry in range(start, stop if end > k else start):
                        if exceeds_cache:
                            _prefetch_table_row(totals, indices, entry + lookahead, k, 8)
                        _add_vector(totals, indices[entry], k, data[entry] * a)
                    k += 8


@jit_inline
def _prefetch_counts(data: FloatArray, indices: IntArray, indptr: IntArray, first_row: int) -> None:
    """Prefetch a later tile. Short rows are read out of order, which defeats hardware prefetching."""
    last = len(indptr) - 1
    start, stop = indptr[min(first_row + 2 * TILE_SIZE, last)], indptr[min(first_row + 3 * TILE_SIZE, last)]
    for entry in range(start, min(stop, start + TILE_SIZE * LONG_ROW_LENGTH), 8):
        cache_lines.prefetch(data[None], 0, entry)
        cache_lines.prefetch(indices[None], 0, entry)


@jit_inline
def _are_all_neg_inf(a: Any, b: Any, c: Any, d: Any) -> bool:
    """Return whether every lane of the four vectors is -inf."""
    return simd.pack_mask(simd.maximum(simd.maximum(a, b), simd.maximum(c, d)) > -np.inf) == 0


@jit_inline
def _prefetch_table_row(
    table: FloatArray, indices: IntArray, entry: Any, first_lane: int, lane_count: int
) -> None:
    """Prefetch the table row of a later entry, for tables that exceed the cache."""
    column = indices[min(entry, np.uintp(len(indices) - 1))]
    for k in range(0, lane_count, 8):
        cache_lines.prefetch(table, column, first_lane + k)


@jit_inline
def _add_vector(table: FloatArray, j: int, k: int, increment: Any) -> None:
    simd.store(table, (j, k), simd.load(table, (j, k)) + increment)
