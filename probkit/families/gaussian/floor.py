"""The resolution of each column, and the variance floor that keeps covariances positive definite."""

from typing import NamedTuple

import numpy as np

from probkit._compiler.jit import jit_strict
from probkit._execution.dataset import Dataset
from probkit._execution.shards import Shard, WeightSummary
from probkit._input.table import Table
from probkit._utils.arrays import Array, FloatArray
from probkit._utils.errors import format_value
from probkit.families.kernels.cholesky import factorize_cholesky

SAMPLE_SIZE = 4096
MAX_MAGNITUDE = 1e140  # For larger values, sums of squares overflow.
_FALLBACK_FLOOR = 1e-6  # Used if every column is constant.
_MIN_RANGE = 1e-130
#: The minimum variance in any direction, relative to the diagonal, for which Cholesky succeeds.
_MIN_RELATIVE_VARIANCE = 1e-10
_EPSILON = float(np.finfo(np.float64).eps)
#: A column is discrete if it has at most _MAX_LEVELS values, with _MIN_ROWS_PER_LEVEL rows each on average.
_MAX_LEVELS, _MIN_ROWS_PER_LEVEL = 20, 5


def compute_min_row_weight(weights: WeightSummary) -> float:
    """Return the smallest positive weight, bounded below. A weight of 3 may represent three rows."""
    return max(weights.min_positive, _EPSILON * weights.total)


def estimate_unit_weight(weights: WeightSummary, sample: Shard) -> float:
    """Estimate the weight of one row: the minimum if the weights are frequencies, and otherwise the mean."""
    sample_weights = sample.metadata.weights
    if sample_weights is None or (sample_weights == np.rint(sample_weights)).all():
        return compute_min_row_weight(weights)
    return float(sample_weights[sample_weights > 0].mean())


def estimate_scales(data: Dataset, sample: Table, n_rows: float) -> tuple[FloatArray, FloatArray]:
    """Estimate each column's default variance floor and its resolution.

    If `gap` is the smallest difference between two of n values, non-constant rows have a variance of at
    least about gap² / n. The floor is a hundredth of that. A constant column uses the smallest floor of
    the other columns, and has resolution 0.
    """
    try:
        values = sample.to_numeric_array(allow_missing=True, max_magnitude=MAX_MAGNITUDE)
    except ValueError:
        data.reduce(_compute_column_range)  # Raises the same error, with the row index in the full data.
        raise
    columns = np.sort(values.T.astype(np.float64, order="C"))
    steps = np.diff(columns)
    min_gaps = np.where(steps > 0, steps, np.inf).min(axis=1, initial=np.inf)
    if not ((min_gaps > _MIN_RANGE) & (min_gaps < np.inf)).all():
        low, high = data.reduce(_compute_column_range)
        for column, span in enumerate(high - low):
            if 0 < span < _MIN_RANGE:
                name = format_value(sample.names[column] if sample.names else column)
                raise ValueError(
                    f"column {name} of X spans only {span:.3g}, too little to square; rescale it."
                )
        min_gaps = np.where(high > low, np.clip(min_gaps, _MIN_RANGE, high - low), np.inf)
    floor = min_gaps**2 / (100 * n_rows)
    floor = np.where(floor < np.inf, floor, floor.min() if floor.min() < np.inf else _FALLBACK_FLOOR)
    return floor, _estimate_resolution(columns, steps, min_gaps)


def _estimate_resolution(sorted_columns: FloatArray, steps: FloatArray, min_gaps: FloatArray) -> FloatArray:
    """Return the smallest step above floating-point error, or the median step for a discrete column.

    The median is robust to a few values between the levels, such as an imputed mean.
    """
    is_distinct = steps > 8 * _EPSILON * np.abs(sorted_columns[:, 1:])
    step_counts = is_distinct.sum(axis=1)
    resolution = np.where(step_counts, steps.min(axis=1, where=is_distinct, initial=np.inf), min_gaps)
    max_levels = min(_MAX_LEVELS, sorted_columns.shape[1] // _MIN_ROWS_PER_LEVEL)
    for column in np.flatnonzero((step_counts > 2) & (step_counts < max_levels)):
        resolution[column] = np.sort(steps[column, is_distinct[column]])[(step_counts[column] - 1) // 2]
    return np.where(resolution < np.inf, resolution, 0)


class _ColumnRange(NamedTuple):
    low: FloatArray
    high: FloatArray

    def merge(self, other: _ColumnRange) -> _ColumnRange:
        return _ColumnRange(np.fmin(self.low, other.low), np.fmax(self.high, other.high))


def _compute_column_range(shard: Shard) -> _ColumnRange:
    x = shard.rows.to_numeric_array(allow_missing=True, max_magnitude=MAX_MAGNITUDE)
    return _ColumnRange(np.fmin.reduce(x).astype(np.float64), np.fmax.reduce(x).astype(np.float64))


def apply_floor(estimates: FloatArray, floor: FloatArray, previous: FloatArray | None) -> FloatArray:
    """Maximize the likelihood subject to the floor in every direction, for expanded or compact estimates."""
    if estimates.shape[2] == 1:
        return np.maximum(estimates, floor[: estimates.shape[1], None])
    if _exceeds_floor(estimates.copy(), floor):
        return estimates
    effective_floor = _compute_effective_floor(estimates, floor)
    scales = _compute_scale_matrices(effective_floor)
    eigenvalues, eigenvectors = np.linalg.eigh(estimates / scales)
    correction = (eigenvectors * np.maximum(1 - eigenvalues, 0)[:, None, :]) @ eigenvectors.swapaxes(1, 2)
    clipped = estimates + scales * (correction + correction.swapaxes(1, 2)) / 2
    if previous is None:
        return clipped
    # A floor that depends on the estimate can lower the likelihood. Keep the previous covariance if it does.
    keeps_previous = (effective_floor > floor).any(axis=1) & (
        _compute_loss(previous, estimates) < _compute_loss(clipped, estimates)
    )
    return np.where(keeps_previous[:, None, None], previous, clipped)


@jit_strict
def _exceeds_floor(covariances: FloatArray, floor: FloatArray) -> bool:
    """Return whether the variance exceeds the floor in every direction. Overwrites `covariances`."""
    for k in range(len(covariances)):
        for j in range(len(floor)):
            covariances[k, j, j] -= max(floor[j], _MIN_RELATIVE_VARIANCE * covariances[k, j, j])
    return factorize_cholesky(covariances)


def compute_floor_ratios(covariances: FloatArray, floor: FloatArray) -> Array:
    """Compute the (K, d) eigenvalues of the expanded `covariances`, in units of the floor."""
    if covariances.shape[2] == 1:
        return covariances[:, :, 0] / floor
    return np.linalg.eigvalsh(
        covariances / _compute_scale_matrices(_compute_effective_floor(covariances, floor))
    )


def _compute_effective_floor(covariances: FloatArray, floor: FloatArray) -> FloatArray:
    return np.maximum(floor, _MIN_RELATIVE_VARIANCE * covariances.diagonal(axis1=1, axis2=2))


def _compute_scale_matrices(variances: FloatArray) -> FloatArray:
    """Compute the outer products of the standard deviations, for (K, d) `variances`."""
    return np.sqrt(variances)[:, :, None] * np.sqrt(variances)[:, None, :]


def _compute_loss(covariances: FloatArray, scatter: FloatArray) -> FloatArray:
    """Compute the negative log-likelihood per row, doubled and up to a constant."""
    return np.linalg.slogdet(covariances)[1] + np.linalg.solve(covariances, scatter).trace(axis1=1, axis2=2)
