"""Backtracking line search for Newton's method, which falls back on coordinate ascent.

The kernels use reverse communication: they propose trial values, and the caller evaluates the derivatives.
"""

from typing import Any

import numpy as np

from probkit._compiler.jit import jit_inline
from probkit._utils.arrays import Array, FloatArray, IntArray
from probkit.symbolic.density.newton_step import apply_step, compute_newton_step

#: A component has collapsed if its objective is within this many nats per row of the maximum allowed.
COLLAPSE_MARGIN = 1.0
_MAX_TRIALS = 500
_MIN_STEP_FRACTION = 4.0**-20
_MAX_FINAL_STEP = 1e-4  # A shorter step is taken even if its gain is below the rounding error.
_GAIN_TOLERANCE = 1e-10  # Nats per row that may be left to the next update, if the objective is smooth.
_RELATIVE_ERROR = 4 * np.finfo(float).eps
_ALL_COORDINATES = -1
#: The state of one component's search.
SEARCH_DTYPE = np.dtype(
    [
        ("coordinate", np.int64),  # The index in `free` of the only parameter to change, or _ALL_COORDINATES.
        ("step_fraction", float),  # Reduced by backtracking.
        ("step_scale", float),  # The step as a multiple of Newton's.
        ("predicted_gain", float),  # Of the full step, under the quadratic model.
        ("previous_objective", float),  # Before the last step in all coordinates.
        ("max_objective", float),  # A trial that exceeds it is rejected.
        ("trial_count", np.int64),
        ("is_final_step", bool),
    ],
    align=True,
)
#: The fields of a `NewtonState` after the first.
KernelState = tuple[FloatArray, FloatArray, FloatArray, Array, FloatArray, IntArray, bool, float]


@jit_inline
def advance_searches(trial_derivatives: FloatArray, active: IntArray, state: KernelState) -> IntArray:
    """Accept or reject each active component's trial, and write its next. Return those still active."""
    values, derivatives, trials, searches, bounds, free, is_smooth, max_magnitude = state
    still_active, active_count = np.empty(len(active), np.int64), 0
    for column, k in enumerate(active):
        search, gain = searches[k], 0.0
        noise = _RELATIVE_ERROR * (1 + abs(derivatives[0, k]) + min(derivatives[1, k], max_magnitude))
        search.trial_count += 1
        if search.trial_count == 1:  # The trial is the initial value.
            search.coordinate, search.step_fraction, search.step_scale = _ALL_COORDINATES, 1.0, 1.0
        else:
            objective = trial_derivatives[0, column]
            reduction = _compute_reduction(values, derivatives, trials, trial_derivatives, k, column, noise)
            gain = objective - derivatives[0, k]
            # A tie is accepted, because otherwise the order of summation would decide it.
            is_accepted = np.isfinite(objective) and not objective > search.max_objective and gain >= -noise
            for p in range(len(values)):
                is_accepted &= bounds[0, p] < trials[p, k] < bounds[1, p]
            if is_accepted:
                for p in range(len(values)):
                    values[p, k] = trials[p, k]
                for row in range(len(derivatives)):
                    derivatives[row, k] = trial_derivatives[row, column]
                noise = _RELATIVE_ERROR * (1 + abs(objective) + min(derivatives[1, k], max_magnitude))
            gain = gain if is_accepted else np.nan
            if not _update_search(search, gain, reduction, derivatives[0, k], noise, len(free)):
                continue
        if derivatives[0, k] > search.max_objective - COLLAPSE_MARGIN:
            continue
        # A step that would gain far less than the previous one is not worth a pass over the rows.
        min_gain = min(_GAIN_TOLERANCE, 1e-4 * gain) if is_smooth and gain > 0 else 0.0
        if _propose_trial(search, values, derivatives, trials, bounds, free, k, noise, min_gain):
            still_active[active_count] = k
            active_count += 1
    return still_active[:active_count]


@jit_inline
def _compute_reduction(
    values: FloatArray,
    derivatives: FloatArray,
    trials: FloatArray,
    trial_derivatives: FloatArray,
    k: int,
    column: int,
    noise: float,
) -> float:
    """Return the factor that shortens a rejected step. A kink lies where the tangents at its ends meet."""
    start_slope = end_slope = 0.0
    for p in range(len(values)):
        start_slope += derivatives[2 + p, k] * (trials[p, k] - values[p, k])
        end_slope += trial_derivatives[2 + p, column] * (trials[p, k] - values[p, k])
    kink = (trial_derivatives[0, column] - derivatives[0, k] - end_slope) / (start_slope - end_slope)
    return kink if start_slope > 0 > end_slope and kink * start_slope > -noise and kink < 0.45 else 0.25


@jit_inline
def _update_search(
    search: Any, gain: float, reduction: float, objective: float, noise: float, free_count: int
) -> bool:
    """Choose the kind of the next trial, given a `gain` that is NaN after a rejection. False means stop."""
    if search.is_final_step or search.trial_count == _MAX_TRIALS:
        return False
    if (
        np.isnan(gain)
        and search.step_fraction > _MIN_STEP_FRACTION
        and reduction * search.step_fraction * search.predicted_gain > noise
    ):
        search.step_fraction *= reduction
        return True
    search.step_fraction = 1.0
    if search.coordinate == _ALL_COORDINATES:
        # A gain above the prediction indicates a linear region, or a plateau on which Newton steps stall.
        search.step_scale = 3 * search.step_scale if gain > 1.1 * search.predicted_gain + noise else 1.0
        if gain > 0.01 * search.predicted_gain:
            return gain > noise
    # At a kink or a bound, a step in one coordinate may succeed where a step in all of them fails.
    search.coordinate = search.coordinate + 1 if 1 < free_count > search.coordinate + 1 else _ALL_COORDINATES
    return search.coordinate != _ALL_COORDINATES or objective - search.previous_objective > noise


@jit_inline
def _propose_trial(
    search: Any,
    values: FloatArray,
    derivatives: FloatArray,
    trials: FloatArray,
    bounds: FloatArray,
    free: IntArray,
    k: int,
    noise: float,
    min_gain: float,
) -> bool:
    """Write the next trial of component k. Return False if its predicted gain is negligible."""
    indices = (
        free if search.coordinate == _ALL_COORDINATES else free[search.coordinate : search.coordinate + 1]
    )
    gradient_noise = _RELATIVE_ERROR * (1 + abs(derivatives[0, k]) + derivatives[1, k])
    step, search.predicted_gain, step_norm = compute_newton_step(
        values, derivatives, bounds, indices, k, search.step_scale, gradient_noise
    )
    for p in range(len(values)):
        trials[p, k] = values[p, k]
    for i, p in enumerate(indices):
        trials[p, k] = apply_step(values[p, k], search.step_fraction * step[i], bounds[0, p], bounds[1, p])
    if search.coordinate != _ALL_COORDINATES:
        return True
    search.previous_objective, search.is_final_step = derivatives[0, k], not search.predicted_gain > noise
    return search.predicted_gain > max(min_gain, (gradient_noise / 4) ** 2 + 100 * noise**2) and (
        step_norm < _MAX_FINAL_STEP or not search.is_final_step
    )
