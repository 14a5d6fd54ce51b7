"""Per-cluster moments, updated incrementally from the rows whose label changed.

Moments are relative to a fixed `ShiftReference`, set at the last full accumulation, so they are additive
across shards and iterations.
"""

import numpy as np

from probkit._compiler import simd
from probkit._compiler.jit import disable_reference_counting, jit, jit_inline, jit_strict
from probkit._compiler.numba_internals import trailing_zeros
from probkit._utils.arrays import Array, FloatArray
from probkit.cluster.kmeans import rows

#: `statistics` has one row per cluster: the shifted sums, then these columns. ABSOLUTE_* columns ignore the
#: sign of each change, and bound the cancellation. CHANGE_COUNT counts rows added or removed, and
#: EVALUATED_CHANGE_COUNT is its value when INERTIA was computed. HAS_CHANGED refers to the last iteration.
COUNT, WEIGHT, SUM_OF_SQUARES, ABSOLUTE_WEIGHT, ABSOLUTE_SUM_OF_SQUARES = range(-9, -4)
CHANGE_COUNT, EVALUATED_CHANGE_COUNT, HAS_CHANGED, INERTIA = range(-4, 0)
_EXTRA_COLUMNS = 9

# The largest ratio of a moment's terms to its value before a full accumulation is needed.
_MAX_CANCELLATION = 1e3


def create_statistics(centers: FloatArray) -> FloatArray:
    """Create zeroed statistics for `centers`."""
    return np.zeros((len(centers), centers.shape[1] + _EXTRA_COLUMNS))


@jit_strict
def _round_to_26_bits(value: float) -> float:
    """Round to the leading 26 bits, by Veltkamp's split."""
    scaled = value * (2.0**27 + 1)
    return scaled - (scaled - value)


def compute_dense_shifts(centers: FloatArray) -> FloatArray:
    """Return the centers rounded to 26 bits. With these shifts, sums of integers stay exact."""
    _round_shifts(shifts := centers.copy())
    return shifts


@disable_reference_counting
@jit_strict
def _round_shifts(shifts: FloatArray) -> None:
    for k in range(len(shifts)):
        for j in range(shifts.shape[1]):
            shifts[k, j] = _round_to_26_bits(shifts[k, j])


@disable_reference_counting
@jit_strict
def initialize_inertias(statistics: FloatArray) -> float:
    """Set each cluster's inertia after a full accumulation, and return the total."""
    inertia = 0.0
    for k in range(len(statistics)):
        statistics[k, INERTIA] = statistics[k, SUM_OF_SQUARES]
        statistics[k, EVALUATED_CHANGE_COUNT], statistics[k, HAS_CHANGED] = statistics[k, CHANGE_COUNT], 1
        inertia += statistics[k, SUM_OF_SQUARES]
    return inertia


@disable_reference_counting
@jit_strict
def apply_label_changes(
    points: rows.Points,
    weights: FloatArray,
    previous_labels: Array,
    labels: Array,
    reference_centers: FloatArray,
    shifts: FloatArray,
    norms: FloatArray,
    statistics: FloatArray,
) -> None:
    """Move each row whose label changed between clusters. A previous label of -1 means unassigned."""
    # Built here, since a tuple is slower to pass from Python.
    reference = reference_centers, shifts, norms
    for start in range(0, len(labels), simd.FLOAT32_WIDTH):
        remaining = len(labels) - start
        changed = simd.pack_mask(
            simd.load_float32(previous_labels, start, remaining)
            != simd.load_float32(labels, start, remaining)
        )
        while changed:
            i, changed = np.uint64(start + trailing_zeros(changed)), changed & changed - 1
            weight = rows.get_weight(weights, i)
            if weight > 0:
                _update_cluster(points, i, weight, 1.0, np.uint64(labels[i]), reference, statistics)
                if previous_labels[i] >= 0:
                    _update_cluster(
                        points, i, weight, -1.0, np.uint64(previous_labels[i]), reference, statistics
                    )


@jit_inline
def _update_cluster(
    points: rows.Points,
    i: rows.Index,
    weight: float,
    sign: float,
    k: rows.Index,
    reference: rows.ShiftReference,
    statistics: FloatArray,
) -> None:
    weighted_square = weight * rows.accumulate_row(points, i, sign * weight, statistics, reference, k)
    statistics[k, COUNT] += sign
    statistics[k, WEIGHT] += sign * weight
    statistics[k, SUM_OF_SQUARES] += sign * weighted_square
    statistics[k, ABSOLUTE_WEIGHT] += weight
    statistics[k, ABSOLUTE_SUM_OF_SQUARES] += weighted_square
    statistics[k, CHANGE_COUNT] += 1


@disable_reference_counting
@jit
def update_inertias(
    statistics: FloatArray, reference_centers: FloatArray, shifts: FloatArray, centers: FloatArray
) -> tuple[float, bool, bool]:
    """Return (inertia at `centers`, whether any label changed, whether the statistics are still accurate)."""
    inertia, labels_changed, is_accurate = 0.0, False, True
    for k in range(len(statistics)):
        changed = statistics[k, CHANGE_COUNT] > statistics[k, EVALUATED_CHANGE_COUNT]
        if changed or statistics[k, HAS_CHANGED]:  # Otherwise its rows and center are unchanged.
            statistics[k, EVALUATED_CHANGE_COUNT] = statistics[k, CHANGE_COUNT]
            statistics[k, HAS_CHANGED] = changed
            weight = statistics[k, WEIGHT]
            cross_term = cross_term_magnitude = squared_displacement = 0.0
            shift_index = min(k, len(shifts) - 1)
            for j in range(centers.shape[1]):
                displacement = centers[k, j] - reference_centers[k, j]
                residual = reference_centers[k, j] - shifts[shift_index, j]
                cross_term += displacement * (statistics[k, j] - weight * residual)
                squared_displacement += displacement * displacement
                cross_term_magnitude += abs(displacement * residual)
            statistics[k, INERTIA] = (
                statistics[k, SUM_OF_SQUARES] - 2 * cross_term + weight * squared_displacement
            )
            term_magnitude = statistics[k, ABSOLUTE_SUM_OF_SQUARES] + statistics[k, ABSOLUTE_WEIGHT] * (
                squared_displacement + cross_term_magnitude
            )
            is_accurate &= (
                term_magnitude <= _MAX_CANCELLATION * statistics[k, INERTIA]
                and statistics[k, ABSOLUTE_WEIGHT] <= _MAX_CANCELLATION * weight
            )
        inertia += statistics[k, INERTIA]
        labels_changed |= changed
    return inertia, labels_changed, is_accurate


@disable_reference_counting
@jit_strict
def update_centers(statistics: FloatArray, shifts: FloatArray, centers: FloatArray) -> int:
    """Set each center to its cluster's mean, and return the number of empty clusters."""
    empty_count = 0
    for k in range(len(centers)):
        empty_count += statistics[k, COUNT] == 0
        if statistics[k, HAS_CHANGED] and statistics[k, COUNT]:
            weight, shift_index = statistics[k, WEIGHT], min(k, len(shifts) - 1)
            # With zero inertia, either the rows equal the center, which rounding must not move, or their
            # squared differences underflow.
            noise_threshold = 0.0 if statistics[k, INERTIA] > 0 else 1e-6
            for j in range(centers.shape[1]):
                # Two steps, so that the mean of exact sums is rounded once, like the naive mean.
                shift = shifts[shift_index, j]
                estimate = _round_to_26_bits(shift + statistics[k, j] / weight)
                previous = centers[k, j]
                mean = estimate + (statistics[k, j] - weight * (estimate - shift)) / weight
                centers[k, j] = (
                    mean if abs(mean - previous) > noise_threshold * abs(previous - shift) else previous
                )
    return empty_count
