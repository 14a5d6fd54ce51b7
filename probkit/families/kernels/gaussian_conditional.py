"""The conditional distribution of a Gaussian's missing values, given the observed values."""

import numpy as np

from probkit._compiler.jit import jit
from probkit._utils.arrays import Array, FloatArray, view_readonly

_NO_WEIGHTS = np.empty(0)


def complete_rows(
    x: Array, mean: FloatArray, precision: FloatArray, weights: FloatArray = _NO_WEIGHTS
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the rows with NaN replaced by conditional means, and two corrections.

    `log_corrections` added to the log-density of a completed row gives the marginal log-density of its
    observed values. `scatter_correction` is the sum of the conditional covariances times `weights`.
    """
    rows, log_corrections, scatter_correction = (
        x.astype(np.float64),
        np.zeros(len(x)),
        np.zeros(precision.shape),
    )
    _fill_conditional_means(rows, mean, precision, weights, log_corrections, scatter_correction)
    return view_readonly(rows), log_corrections, scatter_correction


@jit
def _fill_conditional_means(
    rows: FloatArray,
    mean: FloatArray,
    precision: FloatArray,
    weights: FloatArray,
    log_corrections: FloatArray,
    scatter_correction: FloatArray,
) -> None:
    """Condition each row in place.

    With precision Λ, missing columns m and observed columns o, the conditional covariance is Λ_mm⁻¹
    and the conditional mean is μ_m − Λ_mm⁻¹ Λ_mo (x_o − μ_o).
    """
    width = len(mean)
    missing, offsets, gradients = np.empty(width + 1, np.uintp), np.empty(width), np.empty(width)
    covariance = np.empty((width, width))
    for row in range(len(rows)):
        missing_count = 0
        for j in range(width):
            is_missing = np.isnan(rows[row, j])
            missing[missing_count], offsets[j] = j, 0 if is_missing else rows[row, j] - mean[j]
            missing_count += is_missing
        for a in range(missing_count):
            gradient = 0.0
            for j in range(width):
                gradient += precision[missing[a], j] * offsets[j]
            gradients[a] = gradient
            for b in range(missing_count):
                covariance[a, b] = precision[missing[a], missing[b]]
        log_corrections[row] = 0.5 * (
            missing_count * np.log(2 * np.pi) - _invert_by_sweeps(covariance, missing_count)
        )
        for a in range(missing_count):
            offset = 0.0
            for b in range(missing_count):
                offset -= covariance[a, b] * gradients[b]
            rows[row, missing[a]] = mean[missing[a]] + offset
            for b in range(a + 1 if len(weights) else 0):
                scatter_correction[missing[a], missing[b]] += weights[row] * covariance[a, b]
    for i in range(width):
        for j in range(i):
            scatter_correction[j, i] = scatter_correction[i, j]


@jit
def _invert_by_sweeps(matrix: FloatArray, size: int) -> float:
    """Invert the positive definite `matrix[:size, :size]` in place, and return its log-determinant."""
    log_determinant = 0.0
    for p in range(size):
        pivot, matrix[p, p] = matrix[p, p], 1
        log_determinant += np.log(pivot)
        for j in range(size):
            matrix[p, j] /= pivot
        for i in range(size):
            if i != p:
                factor, matrix[i, p] = matrix[i, p], 0
                for j in range(size):
                    matrix[i, j] -= factor * matrix[p, j]
    return log_determinant
