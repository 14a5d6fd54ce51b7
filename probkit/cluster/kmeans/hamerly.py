"""Hamerly's algorithm with one bound per row: the gap between its two nearest centers.

Rows whose gap is no longer positive are compared with every center in float32, one tile at a time, with one
row per SIMD lane.
"""

from typing import Any

import numpy as np

from probkit._compiler import cache_lines, simd
from probkit._compiler.jit import jit, jit_inline, jit_strict
from probkit._utils.arrays import Array, FloatArray
from probkit.cluster.kmeans import prefilter, rows

_HALF_TILE = simd.FLOAT32_WIDTH
_TILE = 2 * _HALF_TILE
_GROUP = simd.WIDTH
_PREFETCH_DISTANCE = 160  # In sparse entries; hides the memory latency.
# Rows of a tile's `results`: the nearest center, a lower bound on the gap, and the score above which a
# center cannot be the nearest.
_NEAREST, _GAP, _LIMIT = range(3)
# Packed sparse rows: the values times -2, their offsets in the flat table, and the row ends. Rows are
# zero-padded to a multiple of _GROUP, so that short rows all take the same branches.
_Entries = tuple[Array, Array, Array]


@jit
def update_dense_labels(
    points: Array,
    previous_centers: FloatArray,
    centers: FloatArray,
    norms: FloatArray,
    labels: Array,
    gaps: Array,
) -> None:
    """Update labels and gaps. The score of a row and a center is their squared distance."""
    candidate_rows, candidate_count = prefilter.find_candidate_rows(
        labels, gaps, prefilter.compute_displacements(previous_centers, centers)
    )
    n_columns, (table, origin) = points.shape[1], prefilter.create_dense_table(centers)
    scratch = cache_lines.allocate_aligned(_HALF_TILE + n_columns + len(table) + 3, _TILE, np.float32)
    staging, tile = scratch[:_HALF_TILE], scratch[_HALF_TILE : _HALF_TILE + n_columns]
    squared_distances, results = scratch[_HALF_TILE + n_columns : -3], scratch[-3:]
    relative_error = prefilter.compute_relative_error(np.float32(n_columns))
    for start in range(0, candidate_count, _TILE):
        _gather_tile(points, candidate_rows, start, origin, staging, tile)
        for k in range(0, len(table), 4):
            _compute_four_squared_distances(tile, table, k, squared_distances)
        for half in range(0, _TILE, _HALF_TILE):
            nearest, minimum, second_minimum = _find_two_smallest(squared_distances, len(centers), half)
            squared_norm = simd.splat_float32(0)
            for j in range(n_columns):
                squared_norm += simd.load_float32(tile, (j, half)) * simd.load_float32(tile, (j, half))
            absolute_error = prefilter.compute_absolute_error(simd.sqrt(squared_norm))
            upper_bound = (simd.sqrt(minimum) * (1 + relative_error) + absolute_error * 2) * (
                1 / max(1 - relative_error, 0.0)
            )
            simd.store(results, (_NEAREST, half), nearest)
            simd.store(
                results, (_GAP, half), (simd.sqrt(second_minimum) - upper_bound) * abs(1 - relative_error)
            )
            simd.store(results, (_LIMIT, half), upper_bound * upper_bound)
        _store_labels(
            points,
            centers,
            norms,
            candidate_rows[start : min(start + _TILE, candidate_count)],
            squared_distances,
            results,
            labels,
            gaps,
        )


@jit_inline
def _gather_tile(
    points: Array, row_indices: Array, start: int, origin: FloatArray, staging: Array, tile: Array
) -> None:
    """Copy rows, minus `origin`, into the SIMD lanes of `tile`."""
    n_columns = points.shape[1]
    if n_columns <= 4:
        for j in range(n_columns):
            for slot in range(_TILE):
                tile[j, slot] = points[row_indices[np.uint64(start + slot)], j] - origin[j]
        return
    for half in range(0, _TILE, _HALF_TILE):
        for j in range(0, n_columns, _HALF_TILE):
            high_column, remaining = j + _GROUP, n_columns - j
            low, high = simd.load(origin, j, remaining), simd.load(origin, high_column, remaining - _GROUP)
            for slot in range(_HALF_TILE):
                position = start + half + slot
                i = row_indices[np.uint64(position)]
                prefetch_row = row_indices[np.uint64(position + _HALF_TILE)]
                cache_lines.prefetch(points, prefetch_row, j)
                cache_lines.prefetch(points, prefetch_row, high_column)
                simd.store(staging, (slot, 0), simd.load(points, (i, j), remaining) - low)
                simd.store(
                    staging, (slot, _GROUP), simd.load(points, (i, high_column), remaining - _GROUP) - high
                )
            simd.transpose_float32(staging, (0, 0), _HALF_TILE, remaining, tile, (j, half))


@jit_inline
def _add_squared_differences(
    sums: tuple[Any, Any], left: Any, right: Any, coordinate: float
) -> tuple[Any, Any]:
    left, right = left - coordinate, right - coordinate
    return sums[0] + left * left, sums[1] + right * right


@jit_inline
def _compute_four_squared_distances(
    tile: Array, table: Array, k: rows.Index, squared_distances: Array
) -> None:
    p, q, r, s = np.uint64(k), np.uint64(k + 1), np.uint64(k + 2), np.uint64(k + 3)
    a = b = c = d = (simd.splat_float32(0), simd.splat_float32(0))
    for j in range(len(tile)):
        left, right = simd.load_float32(tile, (j, 0)), simd.load_float32(tile, (j, _HALF_TILE))
        a = _add_squared_differences(a, left, right, table[p, j])
        b = _add_squared_differences(b, left, right, table[q, j])
        c = _add_squared_differences(c, left, right, table[r, j])
        d = _add_squared_differences(d, left, right, table[s, j])
    for row, sums in (p, a), (q, b), (r, c), (s, d):
        simd.store(squared_distances, (row, 0), sums[0])
        simd.store(squared_distances, (row, _HALF_TILE), sums[1])


@jit_inline
def _find_two_smallest(scores: Array, n_clusters: int, half: int) -> tuple[Any, Any, Any]:
    """Return, per row, the center with the smallest score, that score, and the second smallest."""
    nearest = k = simd.splat_float32(0)
    minimum = second_minimum = simd.splat_float32(np.inf)
    for index in range(n_clusters):
        score = simd.load_float32(scores, (index, half))
        nearest = simd.where(score < minimum, k, nearest)
        minimum, second_minimum = (
            simd.minimum(score, minimum),
            simd.minimum(simd.maximum(score, minimum), second_minimum),
        )
        k += 1
    return nearest, minimum, simd.minimum(second_minimum, prefilter.OVERFLOW_THRESHOLD)


@jit_inline
def _store_labels(
    points: rows.Points,
    centers: FloatArray,
    norms: FloatArray,
    batch: Array,
    scores: Array,
    results: Array,
    labels: Array,
    gaps: Array,
) -> None:
    """Store a tile's labels and gaps, resolving the rows without a positive gap in float64."""
    for slot in range(len(batch)):
        i = batch[slot]
        labels[i], gaps[i] = results[_NEAREST, slot], results[_GAP, slot]
        if not results[_GAP, slot] > 0:
            labels[i] = prefilter.find_nearest_exact(
                points, np.int64(i), centers, norms, scores[:, slot], results[_LIMIT, slot]
            )


@jit
def create_sparse_table(centers: FloatArray, norms: FloatArray) -> Array:
    """Return the transposed centers in float32, followed by one row of their squared norms."""
    n_clusters, n_columns = centers.shape
    table = cache_lines.allocate_aligned(
        n_columns + 1, prefilter.round_up_to_multiple(n_clusters, _HALF_TILE), np.float32
    )
    # Cache blocking: long contiguous reads, and writes to a cached part of the table.
    for block_start in range(0, n_columns, 512):
        for k in range(0, table.shape[1], _GROUP):
            for j in range(block_start, min(block_start + 512, n_columns), _GROUP):
                simd.transpose(centers, (k, j), n_clusters - k, n_columns - j, table, (j, k))
    for k in range(table.shape[1]):
        table[n_columns, k] = norms[k, 0] if k < n_clusters else 0
    return table


@jit_strict
def update_sparse_labels(
    points: rows.Points,
    previous_centers: FloatArray,
    centers: FloatArray,
    norms: FloatArray,
    table: Array,
    labels: Array,
    gaps: Array,
) -> None:
    """Update labels and gaps. A score is the squared distance minus the row's squared norm."""
    candidate_rows, candidate_count = prefilter.find_candidate_rows(
        labels, gaps, prefilter.compute_displacements(previous_centers, centers)
    )
    padded_count = table.shape[1]
    capacity = min(len(points[0]), _HALF_TILE * len(table)) + _HALF_TILE * _GROUP
    scratch = cache_lines.allocate_aligned(padded_count + 5, _HALF_TILE, np.float32)
    staging = cache_lines.allocate_aligned(_HALF_TILE, padded_count, np.float32)
    scores, row_statistics, results = scratch[:padded_count], scratch[padded_count:-3], scratch[-3:]
    entries = np.empty(capacity, np.float32), np.empty(capacity, np.int64), np.empty(_HALF_TILE, np.uint64)
    flat_table, max_center_norm = table.reshape(-1), 0.0
    for k in range(len(centers)):
        max_center_norm = max(max_center_norm, norms[k, 0])
    for start in range(0, candidate_count, _HALF_TILE):
        batch = candidate_rows[start : min(start + _HALF_TILE, candidate_count)]
        _pack_entries(points, batch, padded_count, entries, row_statistics)
        _compute_sparse_scores(entries, len(batch), flat_table, staging)
        for k in range(0, len(centers), _HALF_TILE):
            simd.transpose_float32(staging, (0, k), _HALF_TILE, _HALF_TILE, scores, (k, 0))
        nearest, minimum, second_minimum = _find_two_smallest(scores, len(centers), 0)
        norm = simd.load_float32(row_statistics, (0, 0))
        norm_sum = norm + max_center_norm  # The error of a score grows with both norms.
        error = (
            norm_sum * prefilter.compute_relative_error(simd.load_float32(row_statistics, (1, 0))) * 4
            + prefilter.UNDERFLOW_ERROR * prefilter.UNDERFLOW_ERROR
        )
        error = simd.where(norm_sum < prefilter.OVERFLOW_THRESHOLD / 4, error, np.inf)
        simd.store(results, (_NEAREST, 0), nearest)
        simd.store(
            results, (_GAP, 0), simd.sqrt(norm + second_minimum - error) - simd.sqrt(norm + minimum + error)
        )
        simd.store(results, (_LIMIT, 0), minimum + error * 2)
        _store_labels(points, centers, norms, batch, scores, results, labels, gaps)


@jit_inline
def _pack_entries(
    points: rows.Points, batch: Array, stride: int, entries: _Entries, row_statistics: Array
) -> None:
    """Pack the rows into `entries`, and store their squared norms and entry counts."""
    (values, columns, starts), (factors, offsets, ends), end = points, entries, 0
    value_row, column_row = values[None], columns[None]
    for slot in range(len(batch)):
        i, squared_norm = np.uint64(batch[slot]), simd.splat(0.0)
        index, stop = np.int64(starts[i]), np.int64(starts[i + np.uint64(1)])
        row_statistics[1, slot] = stop - index
        while index < stop:
            cache_lines.prefetch(value_row, 0, index + _PREFETCH_DISTANCE)
            cache_lines.prefetch(column_row, 0, index + _PREFETCH_DISTANCE)
            stored_values = simd.load(values, index, stop - index)
            simd.store(factors, end, stored_values * -2)
            simd.store(offsets, end, simd.load(columns, index, stop - index) * stride)
            squared_norm += stored_values * stored_values
            index, end = index + _GROUP, end + _GROUP
        row_statistics[0, slot], ends[slot] = simd.reduce_sum(squared_norm), end


@jit_inline
def _compute_sparse_scores(entries: _Entries, n_rows: int, flat_table: Array, staging: Array) -> None:
    """Store each packed row's scores in its row of `staging`."""
    (factors, offsets, ends), first = entries, np.uint64(0)
    for slot in range(n_rows):
        k, stop = 0, ends[slot]
        while k < staging.shape[1]:
            score, group = simd.load_float32(flat_table, len(flat_table) - staging.shape[1] + k), first
            while group < stop:
                for lane in range(_GROUP):
                    index = group + np.uint64(lane)
                    score += simd.load_float32(flat_table, offsets[index] + k) * factors[index]
                group += np.uint64(_GROUP)
            simd.store(staging, (slot, k), score)
            k += _HALF_TILE
        first = stop
