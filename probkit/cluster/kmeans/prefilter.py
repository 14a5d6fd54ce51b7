"""Error bounds of the float32 prefilters, and the float64 fallback for rows that they leave undecided.

A prefilter only proves that one center is strictly nearest. Near ties and values beyond the range of
float32 go to `find_nearest_exact`. Labels therefore depend only on the centers, never on the prefilter or
cached bounds.
"""

from typing import Any

import numpy as np

from probkit._compiler import cache_lines, simd
from probkit._compiler.jit import jit, jit_inline
from probkit._utils.arrays import Array, FloatArray
from probkit.cluster.kmeans import rows

UNIT_ROUNDOFF = 2.0**-24
#: Factors that exceed the rounding error of one float32 update of a bound.
ROUND_UP, ROUND_DOWN = np.float32(1 + 8 * UNIT_ROUNDOFF), np.float32(1 - 8 * UNIT_ROUNDOFF)
#: A lower bound on a squared distance that overflowed float32.
OVERFLOW_THRESHOLD = np.float32(1e38)
#: An upper bound on the error that underflow causes in a float32 distance.
UNDERFLOW_ERROR = np.float32(1e-18)
#: Rows of `displacements`: each center's displacement, and that plus the largest of any other center.
DISPLACEMENT, GAP_DECREASE = 0, 1
#: The number of entries read past the last candidate row, to fill a tile and to prefetch.
CANDIDATE_PADDING = 3 * simd.FLOAT32_WIDTH


@jit_inline
def round_up_to_multiple(count: int, multiple: int) -> int:
    """Round `count` up to a multiple of `multiple`."""
    return (count + multiple - 1) // multiple * multiple


@jit_inline
def compute_relative_error(n_terms: Any) -> Any:
    """Return the relative part of twice the error bound of a float32 distance of `n_terms` terms."""
    return (n_terms + np.float32(16)) * np.float32(UNIT_ROUNDOFF)


@jit_inline
def compute_absolute_error(norm: Any) -> Any:
    """Return the error from rounding a point of this norm, and nearby centers, to float32."""
    return norm * np.float32(4 * UNIT_ROUNDOFF) + UNDERFLOW_ERROR


@jit
def compute_displacements(previous_centers: FloatArray, centers: FloatArray) -> Array:
    """Compute upper bounds on the center displacements, zero-padded to the SIMD width."""
    displacements = np.empty((2, round_up_to_multiple(len(centers), simd.FLOAT32_WIDTH)), np.float32)
    maximum = second_maximum = 0.0
    for k in range(displacements.shape[1]):
        total = 0.0
        for j in range(centers.shape[1] if k < len(centers) else 0):
            total += (centers[k, j] - previous_centers[k, j]) * (centers[k, j] - previous_centers[k, j])
        displacements[DISPLACEMENT, k] = np.sqrt(total) * ROUND_UP + (UNDERFLOW_ERROR if total else 0.0)
        if displacements[DISPLACEMENT, k] > maximum:
            maximum, second_maximum = displacements[DISPLACEMENT, k], maximum
        elif displacements[DISPLACEMENT, k] > second_maximum:
            second_maximum = displacements[DISPLACEMENT, k]
    for k in range(len(centers)):
        displacements[GAP_DECREASE, k] = (
            displacements[DISPLACEMENT, k]
            + (second_maximum if displacements[DISPLACEMENT, k] == maximum else maximum)
        ) * ROUND_UP
    return displacements


@jit
def create_dense_table(centers: FloatArray) -> tuple[Array, FloatArray]:
    """Return float32 centers minus an origin, padded with zero columns and inf rows, and the origin."""
    n_clusters, n_columns = centers.shape
    table = cache_lines.allocate_aligned(
        round_up_to_multiple(n_clusters, 4), round_up_to_multiple(n_columns, simd.FLOAT32_WIDTH), np.float32
    )
    origin = np.empty(n_columns)
    for j in range(n_columns):  # The median of three is robust to one outlying center.
        a, b, c = centers[0, j], centers[n_clusters // 2, j], centers[n_clusters - 1, j]
        low, high = (a, b) if a < b else (b, a)
        origin[j] = low if c < low else high if c > high else c
    for k in range(len(table)):
        for j in range(0, table.shape[1], simd.WIDTH):
            if k < n_clusters:
                shifted = simd.load(centers, (k, j), n_columns - j) - simd.load(origin, j, n_columns - j)
            else:
                shifted = simd.splat(np.inf)
            simd.store(table, (k, j), shifted)
    return table, origin


@jit
def find_candidate_rows(labels: Array, gaps: Array, displacements: Array) -> tuple[Array, int]:
    """Return the rows whose label may change, followed by `CANDIDATE_PADDING` zeros, and their count.

    Invariant: every other center is at least gaps[i] farther from row i than its assigned center.
    """
    candidate_rows, count = np.empty(len(labels) + CANDIDATE_PADDING, np.uint32), np.uint64(0)
    for i in range(len(labels)):
        gap = gaps[i] * ROUND_DOWN - displacements[GAP_DECREASE, np.uint32(labels[i])]
        gaps[i], candidate_rows[count] = gap, i
        count += np.uint64(not gap > 0)
    for offset in range(np.uint64(CANDIDATE_PADDING)):
        candidate_rows[count + offset] = 0
    return candidate_rows, int(np.int64(count))


@jit
def find_nearest_exact(
    points: rows.Points, i: rows.Index, centers: FloatArray, norms: FloatArray, scores: Array, limit: float
) -> int:
    """Return the nearest center among those not scored above `limit`. The lowest index wins a tie."""
    nearest, minimum = 0, np.inf
    for k in range(len(centers)):
        if not scores[k] > limit:
            squared_distance = rows.compute_squared_distance(points, i, centers, norms, k)
            if squared_distance < minimum:
                nearest, minimum = k, squared_distance
    return nearest
