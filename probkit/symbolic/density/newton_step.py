"""One Newton step in unconstrained coordinates: the identity, logarithm or logit of each parameter."""

import numpy as np

from probkit._compiler.jit import jit_inline
from probkit._utils.arrays import FloatArray, IntArray

_MAX_STEP = 2.0  # In the logarithm or logit of a bounded parameter.
_OUTWARD_DAMPING = 100  # The curvature added to a step towards infinity, in multiples of the rounding error.


@jit_inline
def apply_step(value: float, step: float, low: float, high: float) -> float:
    """Return the value after a step in its unconstrained coordinate. No round trip adds rounding error."""
    if high == np.inf:
        return value + step if low == -np.inf else low + (value - low) * np.exp(step)
    if low == -np.inf:
        return high - (high - value) * np.exp(-step)
    return low + (high - low) / (1 + (high - value) / (value - low) * np.exp(-step))


@jit_inline
def _differentiate_transform(value: float, low: float, high: float) -> tuple[float, float, float]:
    """Return the unconstrained coordinate y, and f′(y) and f″(y) / f′(y), where value = f(y)."""
    above, below = value - low, high - value
    if high == np.inf:
        return (0.0, 1.0, 0.0) if low == -np.inf else (np.log(above), above, 1.0)
    if low == -np.inf:
        return -np.log(below), below, -1.0
    return np.log(above / below), above * below / (high - low), (below - above) / (high - low)


@jit_inline
def compute_newton_step(
    values: FloatArray,
    derivatives: FloatArray,
    bounds: FloatArray,
    indices: IntArray,
    k: int,
    step_scale: float,
    noise: float,
) -> tuple[FloatArray, float, float]:
    """Compute the step of component k in the parameters at `indices`.

    Return the step, its predicted gain, and its maximum norm over the bounded parameters before clipping.
    """
    size, parameter_count = len(indices), len(values)
    workspace, curvature = np.zeros((4, size)), np.zeros((size, size))
    gradient, coordinates, jacobian, is_bounded = workspace[0], workspace[1], workspace[2], workspace[3]
    for i, p in enumerate(indices):
        coordinates[i], jacobian[i], ratio = _differentiate_transform(
            values[p, k], bounds[0, p], bounds[1, p]
        )
        is_bounded[i] = np.isfinite(bounds[0, p]) or np.isfinite(bounds[1, p])
        gradient[i] = derivatives[2 + p, k] * jacobian[i]
        for j in range(i + 1):
            row = 2 + parameter_count + indices[j] * (2 * parameter_count - indices[j] - 1) // 2 + p
            curvature[i, j] = (
                -(derivatives[row, k] * jacobian[i] * jacobian[j] + (i == j) * gradient[i] * ratio)
                / step_scale
            )
    step, outward = _solve_regularized(curvature, gradient), 0.0
    for i in range(size):
        outward += coordinates[i] * step[i]
    if outward > 0:
        # If the maximum is at infinity, stop before rounding error dominates the density.
        for i in range(size):
            curvature[i, i] += _OUTWARD_DAMPING * noise * is_bounded[i]
        step = _solve_regularized(curvature, gradient)
    step_norm = predicted_gain = 0.0
    for i in range(size):
        step_norm = max(step_norm, abs(step[i]) * is_bounded[i])
    for i in range(size):
        step[i] /= max(step_norm / _MAX_STEP, 1)
        predicted_gain += gradient[i] * step[i] / 2
    return step, predicted_gain, step_norm


@jit_inline
def _solve_regularized(curvature: FloatArray, gradient: FloatArray) -> FloatArray:
    """Solve by Cholesky factorization of the lower triangle, increasing the diagonal until that succeeds."""
    size = len(gradient)
    factor, step, shift = np.zeros((size, size)), np.zeros(size), 0.0
    while not _try_cholesky(curvature, shift, factor):
        shift = max(10 * shift, 3e-14)
        if shift > 1e14:
            return step
    for i in range(size):
        step[i] = gradient[i]
        for j in range(i):
            step[i] -= factor[i, j] * step[j]
        step[i] /= factor[i, i]
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            step[i] -= factor[j, i] * step[j]
        step[i] /= factor[i, i]
    return step


@jit_inline
def _try_cholesky(matrix: FloatArray, shift: float, factor: FloatArray) -> bool:
    for i in range(len(matrix)):
        for j in range(i + 1):
            residual = matrix[i, j]
            if i == j:  # The shift is relative, so that it does not depend on the parameters' units.
                residual += shift * (abs(residual) if residual else 1.0)
            for m in range(j):
                residual -= factor[i, m] * factor[j, m]
            factor[i, j] = np.sqrt(residual) if i == j else residual / factor[j, j]
        if not 0 < factor[i, i] < np.inf:
            return False
    return True
