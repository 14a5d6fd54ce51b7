"""Elkan's algorithm: one lower bound per row and center, for data with many columns.

Invariant: row i is at most upper[i] from its assigned center and at least lower[i, k] from center k. The
entry of the assigned center is infinite, so labels[i] cannot change while upper[i] < min(lower[i]).
"""

from typing import Any

import numpy as np

from probkit._compiler import cache_lines, simd
from probkit._compiler.jit import jit, jit_inline
from probkit._compiler.numba_internals import trailing_zeros
from probkit._utils.arrays import Array, FloatArray
from probkit.cluster.kmeans import prefilter, rows

_WIDTH = simd.FLOAT32_WIDTH


@jit
def update_labels(
    points: Array,
    previous_centers: FloatArray,
    centers: FloatArray,
    norms: FloatArray,
    labels: Array,
    upper: Array,
    lower: Array,
) -> None:
    """Update labels and bounds, computing only the distances that the bounds cannot exclude."""
    (n_clusters, n_columns), (table, origin) = centers.shape, prefilter.create_dense_table(centers)
    point = cache_lines.allocate_aligned(1, table.shape[1], np.float32)[0]
    candidate_centers = np.empty(lower.shape[1] + 4, np.uint32)
    relative_error = prefilter.compute_relative_error(np.float32(n_columns // _WIDTH))
    candidate_rows = _find_candidate_rows(
        labels, upper, lower, prefilter.compute_displacements(previous_centers, centers)
    )
    prefetch_distance = 1 + 512 // n_columns  # In rows; hides the memory latency.
    for position in range(len(candidate_rows)):
        i = candidate_rows[position]
        prefetch_row = candidate_rows[min(position + prefetch_distance, len(candidate_rows) - 1)]
        nearest: rows.Index = np.int64(labels[i])
        squared_norm = squared_distance = simd.splat_float32(0)
        for j in range(0, len(point), simd.WIDTH):
            cache_lines.prefetch(points, prefetch_row, j)
            simd.store(
                point, j, simd.load(points, (i, j), n_columns - j) - simd.load(origin, j, n_columns - j)
            )
        for j in range(0, len(point), _WIDTH):
            value = simd.load_float32(point, j)
            squared_norm = squared_norm + value * value
            squared_distance = _add_squared_difference(squared_distance, value, table, nearest, j)
        absolute_error = prefilter.compute_absolute_error(np.sqrt(simd.reduce_sum(squared_norm)))
        minimum = np.sqrt(simd.reduce_sum(squared_distance))
        lower[i, nearest] = np.inf
        candidate_count = _find_candidate_centers(
            lower, i, minimum * (1 + relative_error) + absolute_error, n_clusters, candidate_centers
        )
        lower[i, nearest] = _compute_lower_bound(minimum, relative_error, absolute_error)
        second_minimum = np.float32(np.inf)
        for start in range(0, candidate_count, 4):
            squared_distances = _compute_four_squared_distances(
                point, table, candidate_centers, start, candidate_count - 1
            )
            for index in range(min(4, candidate_count - start)):
                k, distance = np.int64(candidate_centers[start + index]), np.sqrt(squared_distances[index])
                lower[i, k] = _compute_lower_bound(distance, relative_error, absolute_error)
                if distance < minimum:
                    nearest, minimum, second_minimum = k, distance, minimum
                elif distance < second_minimum:
                    second_minimum = distance
        upper[i] = minimum * (1 + relative_error) + absolute_error
        if not _compute_lower_bound(second_minimum, relative_error, absolute_error) > upper[i]:
            nearest = prefilter.find_nearest_exact(points, i, centers, norms, lower[i], upper[i])
            upper[i] = np.inf
        labels[i], lower[i, nearest] = nearest, np.inf


@jit_inline
def _compute_lower_bound(distance: Any, relative_error: Any, absolute_error: Any) -> Any:
    return (
        min(distance, np.sqrt(prefilter.OVERFLOW_THRESHOLD)) * (np.float32(1) - relative_error)
        - absolute_error
    )


@jit
def _find_candidate_rows(labels: Array, upper: Array, lower: Array, displacements: Array) -> Array:
    """Relax the bounds by the center displacements, and return the rows whose label may change."""
    candidate_rows, count = np.empty(len(labels), np.uint32), np.uint64(0)
    for i in range(len(labels)):
        upper_bound = (
            upper[i] + displacements[prefilter.DISPLACEMENT, np.uint32(labels[i])]
        ) * prefilter.ROUND_UP
        excluded_mask = 2**_WIDTH - 1
        for k in range(0, lower.shape[1], _WIDTH):
            displacement = simd.load_float32(displacements, (prefilter.DISPLACEMENT, k))
            bound = simd.load_float32(lower, (i, k)) * prefilter.ROUND_DOWN - displacement
            simd.store(lower, (i, k), bound)
            excluded_mask &= simd.pack_mask(bound > upper_bound)
        upper[i], candidate_rows[count] = upper_bound, i
        count += np.uint64(excluded_mask != 2**_WIDTH - 1)
    return candidate_rows[:count]


@jit_inline
def _find_candidate_centers(
    lower: Array, i: rows.Index, upper_bound: float, n_clusters: int, candidate_centers: Array
) -> int:
    """List the centers that may be within `upper_bound` of row i, and return their count."""
    count = 0
    for start in range(0, n_clusters, _WIDTH):
        excluded_mask = simd.pack_mask(simd.load_float32(lower, (i, start)) > upper_bound)
        candidate_mask = ~excluded_mask & (1 << min(_WIDTH, n_clusters - start)) - 1
        while candidate_mask:
            candidate_centers[count] = start + trailing_zeros(candidate_mask)
            count, candidate_mask = count + 1, candidate_mask & candidate_mask - 1
    return count


@jit_inline
def _add_squared_difference(squared_distance: Any, value: Any, table: Array, k: rows.Index, j: int) -> Any:
    difference = value - simd.load_float32(table, (k, j))
    return squared_distance + difference * difference


@jit_inline
def _compute_four_squared_distances(
    point: Array, table: Array, candidate_centers: Array, start: int, last: int
) -> tuple[Any, ...]:
    p, q = np.int64(candidate_centers[start]), np.int64(candidate_centers[min(start + 1, last)])
    r = np.int64(candidate_centers[min(start + 2, last)])
    s = np.int64(candidate_centers[min(start + 3, last)])
    a = b = c = d = simd.splat_float32(0)
    for j in range(0, len(point), _WIDTH):
        value = simd.load_float32(point, j)
        a, b = _add_squared_difference(a, value, table, p, j), _add_squared_difference(b, value, table, q, j)
        c, d = _add_squared_difference(c, value, table, r, j), _add_squared_difference(d, value, table, s, j)
    return simd.reduce_sum(a), simd.reduce_sum(b), simd.reduce_sum(c), simd.reduce_sum(d)


@jit
def create_lower_bounds(n_rows: int, n_clusters: int) -> Array:
    """Create zero lower bounds, which make every row a candidate."""
    lower = cache_lines.allocate_aligned(
        n_rows, prefilter.round_up_to_multiple(n_clusters, _WIDTH), np.float32
    )
    for i in range(n_rows):
        for k in range(lower.shape[1]):
            lower[i, k] = 0 if k < n_clusters else np.inf
    return lower
