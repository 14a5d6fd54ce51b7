"""The scaled forward recursion, exact under underflow.

The scaled α are doubles that sum to at most 2K, so they lose any entry below 2**-1022. The prediction of a
state, Σ_i α_i a_ij, is computed from them. If it is at least UNDERFLOW_THRESHOLD, the lost entries are far
below its last digit, at this step and at all later ones. Most checkpoint intervals have no other kind.

In any other interval α is also kept in extended range, as mantissas and exponents, and each prediction below
the threshold is recomputed from those. No state is lost, and only the affected steps and states are slower.
"""

from typing import Any

import numpy as np

from probkit._compiler import simd
from probkit._compiler.jit import jit, jit_inline
from probkit._utils.arrays import FloatArray, IntArray
from probkit.hmm.kernels import extended_range, simd_layout
from probkit.hmm.kernels.simd_layout import (
    CHECKPOINT_INTERVAL,
    PADDING,
    START,
    allocate_vectors,
    find_next_index,
)
from probkit.hmm.kernels.transition_layout import (
    EXPONENT,
    MANTISSA,
    PLAIN,
    SINGLE_TARGET,
    get_sources,
    multiply_transitions,
)

UNDERFLOW_THRESHOLD = 2.0**-500

#: The layers of `work[layer, step, state, lane]`. The ALPHA layers belong to the row before the step.
LOG_DENSITY, ALPHA, PREDICTED = range(3)
#: Layers that are written only where a prediction is below the threshold.
ALPHA_MANTISSA, ALPHA_EXPONENT, PREDICTED_MANTISSA, PREDICTED_EXPONENT = range(3, 7)
N_LAYERS = 7


@jit
def run_forward(
    work: FloatArray,
    transition_indices: IntArray,
    table: FloatArray,
    bands: IntArray,
    initial_messages: FloatArray,
    threshold: float,
    final_message: FloatArray,
    log_scales: FloatArray,
) -> None:
    """Fill `work` from its LOG_DENSITY layer, `final_message` with the last row's α, and `log_scales`.

    A message is α in extended range: K mantissas, then K exponents. `initial_messages` has one for the row
    before each segment. That of the first segment must be exact, and the others are corrected in place.

    A row's log scale is the logarithm of the factor by which α was divided there, so the log scales of a
    sequence sum to its log-likelihood.
    """
    simd.disable_unrolling()
    n_steps, n_states = len(transition_indices) - 1, table.shape[2]
    message, joint = allocate_vectors(2 * n_states), allocate_vectors(2 * n_states)
    alpha, predicted = allocate_vectors(n_states), allocate_vectors(table.shape[3])
    checkpoints = simd_layout.allocate_checkpoints(n_steps, 2 * n_states)
    for _ in range(simd.WIDTH):
        for i in range(n_states):
            mantissa = simd.load(initial_messages, (i, 0))
            exponent = simd.load(initial_messages, (n_states + i, 0))
            _store_alpha(work, 0, message, alpha, i, mantissa, exponent)
        for interval in range(len(checkpoints)):
            first, stop = interval * CHECKPOINT_INTERVAL, min((interval + 1) * CHECKPOINT_INTERVAL, n_steps)
            # The last step always runs in extended range, because the next interval may need the exponents.
            if _try_scaled_steps(
                work,
                transition_indices,
                table,
                bands,
                first,
                stop - 1,
                threshold,
                predicted,
                alpha,
                log_scales,
            ):
                first = stop - 1
            for i in range(n_states):
                simd.store(alpha, (i, 0), simd.load(work, (ALPHA, first, i, 0)))
            for step in range(first, stop):
                indices = simd.load(transition_indices, (step, 0))
                multiply_transitions(alpha, table, bands, PLAIN, indices, predicted)
                log_scale = _run_extended_step(
                    work, step, indices, table, bands, threshold, predicted, joint, message, alpha
                )
                is_end = simd.load(transition_indices, (step + 1, 0)) <= (
                    START if step + 1 < stop else np.inf
                )
                _store_log_scale(
                    log_scales, step, indices, log_scale, is_end, sum_alpha(work, step + 1, n_states)
                )
            total = sum_alpha(work, stop, n_states)
            for i in range(n_states):
                exponent = simd.load(message, (n_states + i, 0))
                mantissa = simd.where(exponent > -np.inf, simd.load(message, (i, 0)) / total, 1)
                exponent += extended_range.get_exponent(mantissa)
                _store_alpha(work, stop, message, alpha, i, extended_range.get_mantissa(mantissa), exponent)
            if simd_layout.update_checkpoint(message, checkpoints, interval):
                break
        if simd_layout.propagate_boundary_messages(
            checkpoints, initial_messages, transition_indices, False, final_message
        ):
            break


@jit_inline
def _try_scaled_steps(
    work: FloatArray,
    transition_indices: IntArray,
    table: FloatArray,
    bands: IntArray,
    first: int,
    last: int,
    threshold: float,
    predicted: FloatArray,
    alpha: FloatArray,
    log_scales: FloatArray,
) -> bool:
    """Run the steps before `last` in plain doubles. Return False if they, or `last`, need extended range."""
    n_states = len(alpha)
    total = sum_alpha(work, first, n_states)
    for step in range(first, last + 1):
        indices = simd.load(transition_indices, (step, 0))
        multiply_transitions(alpha, table, bands, PLAIN, indices, predicted)
        min_prediction = simd.splat(np.inf)
        for j in range(n_states):
            min_prediction = simd.minimum(simd.load(predicted, (j, 0)), min_prediction)
        if simd.pack_mask((min_prediction < threshold) & (indices > START)):
            return False
        if step == last:
            break
        density_shift = _compute_density_shift(work, step, n_states)
        exponent_shift = simd.where(indices > START, extended_range.get_exponent(total), 0)
        scale, total = extended_range.exp2(0 - exponent_shift), simd.splat(0)
        for j in range(n_states):
            prediction = simd.where(indices > START, simd.load(predicted, (j, 0)), table[START, PLAIN, 0, j])
            log_density = simd.load(work, (LOG_DENSITY, step, j, 0)) - density_shift
            mantissa, exponent = extended_range.exp(log_density)
            value = prediction * scale * (mantissa * extended_range.exp2(exponent))
            simd.store(work, (PREDICTED, step, j, 0), prediction)
            simd.store(work, (ALPHA, step + 1, j, 0), value)
            simd.store(alpha, (j, 0), value)
            total += simd.where(log_density == log_density, value, np.nan)
        # A tiny start probability, an impossible row or a NaN.
        if simd.pack_mask(total >= threshold) != simd_layout.ALL_LANES:
            return False
        is_end = simd.load(transition_indices, (step + 1, 0)) <= START
        log_scale = density_shift + exponent_shift * extended_range.LOG_2
        _store_log_scale(log_scales, step, indices, log_scale, is_end, total)
    return True


@jit_inline
def _store_log_scale(
    log_scales: FloatArray, step: int, indices: Any, log_scale: Any, is_end: Any, total: Any
) -> None:
    """Store a row's log scale. At the end of a sequence or an interval it includes `total`, the sum of α."""
    if simd.pack_mask(is_end):
        log_scale += simd.where(is_end, simd.log(total), 0)
    simd.store(log_scales, (step, 0, 0), simd.where(indices == PADDING, 0, log_scale))


@jit_inline
def _run_extended_step(
    work: FloatArray,
    step: int,
    indices: Any,
    table: FloatArray,
    bands: IntArray,
    threshold: float,
    predicted: FloatArray,
    joint: FloatArray,
    message: FloatArray,
    alpha: FloatArray,
) -> Any:
    """Update `message` and `alpha` from the predictions and the densities, and return the log scale."""
    n_states = len(alpha)
    density_shift, max_exponent = _compute_density_shift(work, step, n_states), simd.splat(-np.inf)
    nan_check, any_underflow = simd.splat(0), False
    for j in range(n_states):
        mantissa, exponent = simd.where(indices > START, simd.load(predicted, (j, 0)), 0), simd.splat(0)
        simd.store(work, (PREDICTED, step, j, 0), mantissa)
        underflows = mantissa < threshold
        if simd.pack_mask(underflows):
            underflow_indices = simd.where(underflows, indices, START)
            any_underflow |= simd.pack_mask(underflow_indices > START) != 0
            exact_mantissa, exact_exponent = _predict_extended(message, table, bands, underflow_indices, j)
            mantissa = simd.where(underflows, exact_mantissa, mantissa)
            exponent = simd.where(underflows, exact_exponent, 0)
            simd.store(work, (PREDICTED_MANTISSA, step, j, 0), mantissa)
            simd.store(work, (PREDICTED_EXPONENT, step, j, 0), exponent)
        log_density = simd.load(work, (LOG_DENSITY, step, j, 0)) - density_shift
        nan_check += log_density
        density_mantissa, density_exponent = extended_range.exp(log_density)
        mantissa *= density_mantissa
        exponent = extended_range.get_exponent(mantissa) + (exponent + density_exponent)
        simd.store(joint, (j, 0), extended_range.get_mantissa(mantissa))
        simd.store(joint, (n_states + j, 0), exponent)
        max_exponent = simd.maximum(exponent, max_exponent)
    exponent_shift = extended_range.get_shift(max_exponent)
    for j in range(n_states):
        if any_underflow:
            simd.store(work, (ALPHA_MANTISSA, step, j, 0), simd.load(message, (j, 0)))
            simd.store(work, (ALPHA_EXPONENT, step, j, 0), simd.load(message, (n_states + j, 0)))
        exponent = simd.load(joint, (n_states + j, 0)) - exponent_shift
        _store_alpha(work, step + 1, message, alpha, j, simd.load(joint, (j, 0)), exponent)
    # A log-density of NaN or +inf gives a NaN log scale, so that it is not treated as probability zero.
    return simd.where(nan_check == nan_check, density_shift + max_exponent * extended_range.LOG_2, np.nan)


@jit_inline
def _store_alpha(
    work: FloatArray, step: int, message: FloatArray, alpha: FloatArray, i: int, mantissa: Any, exponent: Any
) -> None:
    """Store α_i in extended range in `message`, and as a double in `alpha` and `work`."""
    value = mantissa * extended_range.exp2(exponent)
    simd.store(message, (i, 0), mantissa)
    simd.store(message, (len(alpha) + i, 0), exponent)
    simd.store(alpha, (i, 0), value)
    simd.store(work, (ALPHA, step, i, 0), value)


@jit_inline
def _predict_extended(
    message: FloatArray, table: FloatArray, bands: IntArray, indices: Any, j: int
) -> tuple[Any, Any]:
    """Return the mantissa and exponent of Σ_i α_i a_ij, or of the start probability at a START."""
    n_states = np.uintp(table.shape[2])
    mantissa, exponent = simd.splat(table[START, MANTISSA, 0, j]), simd.splat(table[START, EXPONENT, 0, j])
    u = find_next_index(indices, len(table)) if simd.pack_mask(indices > START) else START
    while u:
        total, max_exponent = simd.splat(0), simd.splat(-np.inf)
        for i in get_sources(bands, u, SINGLE_TARGET, j):
            term_exponent = simd.load(message, (n_states + i, 0)) + table[u, EXPONENT, i, j]
            max_exponent = simd.maximum(term_exponent, max_exponent)
        for i in get_sources(bands, u, SINGLE_TARGET, j):
            offset = simd.load(message, (n_states + i, 0)) + table[u, EXPONENT, i, j] - max_exponent
            total += simd.load(message, (i, 0)) * table[u, MANTISSA, i, j] * extended_range.exp2(offset)
        mantissa = simd.where(indices == u, total, mantissa)
        exponent = simd.where(indices == u, max_exponent, exponent)
        u = find_next_index(indices, u)
    return mantissa, exponent


@jit_inline
def _compute_density_shift(work: FloatArray, step: int, n_states: int) -> Any:
    """Return a row's maximum log-density. Subtracting it first preserves precision at an extreme outlier."""
    maximum = simd.splat(-np.inf)
    for j in range(n_states):
        maximum = simd.maximum(simd.load(work, (LOG_DENSITY, step, j, 0)), maximum)
    return extended_range.get_shift(maximum)


@jit_inline
def sum_alpha(work: FloatArray, step: int, n_states: int) -> Any:
    """Sum the scaled α of the row before `step` over the states."""
    total = simd.splat(0)
    for i in range(n_states):
        total += simd.load(work, (ALPHA, step, i, 0))
    return total
