"""The backward recursion, on the posteriors γ instead of β.

ξ_t(i, j) = γ_t(j) · α_{t-1}(i) a_ij / Σ_i α_{t-1}(i) a_ij, and γ_{t-1}(i) = Σ_j ξ_t(i, j). Each step only
redistributes probability mass, so a value that underflows here remains negligible.
"""

from typing import Any

import numpy as np

from probkit._compiler import simd
from probkit._compiler.jit import jit, jit_inline
from probkit._utils.arrays import FloatArray, IntArray
from probkit.hmm.kernels import extended_range, forward, simd_layout
from probkit.hmm.kernels.forward import ALPHA, PREDICTED, UNDERFLOW_THRESHOLD
from probkit.hmm.kernels.simd_layout import CHECKPOINT_INTERVAL, START, allocate_vectors, find_next_index
from probkit.hmm.kernels.transition_layout import (
    EXPONENT,
    MANTISSA,
    SINGLE_TARGET,
    TRANSPOSED,
    get_sources,
    multiply_transitions,
)

#: The layer of `work` in which γ overwrites the log-densities.
GAMMA = forward.LOG_DENSITY


@jit
def run_backward(
    work: FloatArray,
    transition_indices: IntArray,
    table: FloatArray,
    bands: IntArray,
    last_gamma: FloatArray,
    final_message: FloatArray,
) -> None:
    """Fill the GAMMA layer after `run_forward`, and `final_message` with γ of the row before the block.

    `last_gamma` is γ of the block's last row. If it is empty, the filtered distribution is used.
    """
    simd.disable_unrolling()
    n_steps, n_states = len(transition_indices) - 1, table.shape[2]
    gamma, ratios = allocate_vectors(n_states), allocate_vectors(n_states)
    initial_messages, beta = allocate_vectors(n_states), allocate_vectors(table.shape[3])
    checkpoints, no_counts = simd_layout.allocate_checkpoints(n_steps, n_states), np.empty((0, 0, 0))
    for j in range(n_states):  # The filtered distribution is the first estimate of γ at the end of a segment.
        simd.store(initial_messages, (j, 0), simd.load(work, (ALPHA, n_steps, j, 0)))
        if len(last_gamma):
            initial_messages[j, -1] = last_gamma[j]
    for _ in range(simd.WIDTH):
        for j in range(n_states):
            simd.store(gamma, (j, 0), simd.load(initial_messages, (j, 0)))
        for interval in range(len(checkpoints) - 1, -1, -1):
            first, stop = interval * CHECKPOINT_INTERVAL, min((interval + 1) * CHECKPOINT_INTERVAL, n_steps)
            for step in range(stop - 1, first - 1, -1):
                indices = simd.load(transition_indices, (step, 0))
                is_end = simd.load(transition_indices, (step + 1, 0)) <= START
                if simd.pack_mask(is_end):
                    scale = _compute_reciprocal(forward.sum_alpha(work, step + 1, n_states))
                    for j in range(n_states):
                        filtered = simd.load(work, (ALPHA, step + 1, j, 0)) * scale
                        simd.store(gamma, (j, 0), simd.where(is_end, filtered, simd.load(gamma, (j, 0))))
                underflow_mass = simd.splat(0)
                for j in range(n_states):
                    simd.store(work, (GAMMA, step, j, 0), simd.load(gamma, (j, 0)))
                    ratio, remainder = divide_by_prediction(work, step, j, simd.load(gamma, (j, 0)))
                    simd.store(ratios, (j, 0), ratio)
                    underflow_mass += remainder
                multiply_transitions(ratios, table, bands, TRANSPOSED, indices, beta)
                for i in range(n_states):
                    previous_gamma = simd.load(work, (ALPHA, step, i, 0)) * simd.load(beta, (i, 0))
                    simd.store(gamma, (i, 0), simd.where(indices > START, previous_gamma, 0))
                if simd.pack_mask((underflow_mass > 0) & (indices > START)):
                    add_extended_xi(work, step, indices, table, bands, gamma, no_counts)
            total = simd.splat(0)
            for i in range(n_states):
                total += simd.load(gamma, (i, 0))
            for i in range(n_states):
                simd.store(gamma, (i, 0), simd.load(gamma, (i, 0)) * _compute_reciprocal(total))
            if simd_layout.update_checkpoint(gamma, checkpoints, interval):
                break
        if simd_layout.propagate_boundary_messages(
            checkpoints, initial_messages, transition_indices, True, final_message
        ):
            break


@jit_inline
def divide_by_prediction(work: FloatArray, step: int, j: int, gamma: Any) -> tuple[Any, Any]:
    """Return (γ / prediction, 0), or (0, γ) in lanes where the prediction is below the threshold."""
    predicted = simd.load(work, (PREDICTED, step, j, 0))
    underflows = predicted < UNDERFLOW_THRESHOLD
    return gamma * simd.where(underflows, 0, 1 / predicted), simd.where(underflows, gamma, 0)


@jit_inline
def add_extended_xi(
    work: FloatArray,
    step: int,
    indices: Any,
    table: FloatArray,
    bands: IntArray,
    previous_gamma: FloatArray,
    counts: FloatArray,
) -> None:
    """Add ξ of the targets predicted below the threshold to `previous_gamma` and non-empty `counts`."""
    for j in range(table.shape[2]):
        _, gamma = divide_by_prediction(work, step, j, simd.load(work, (GAMMA, step, j, 0)))
        underflow_indices = simd.where(gamma > 0, indices, START)
        u = (
            find_next_index(underflow_indices, len(table))
            if simd.pack_mask(underflow_indices > START)
            else START
        )
        while u:
            ratio = gamma / simd.load(work, (forward.PREDICTED_MANTISSA, step, j, 0))
            predicted_exponent = simd.load(work, (forward.PREDICTED_EXPONENT, step, j, 0))
            for i in get_sources(bands, u, SINGLE_TARGET, j):
                mantissa = simd.load(work, (forward.ALPHA_MANTISSA, step, i, 0)) * table[u, MANTISSA, i, j]
                exponent = simd.load(work, (forward.ALPHA_EXPONENT, step, i, 0)) + table[u, EXPONENT, i, j]
                scale = extended_range.exp2(exponent - predicted_exponent)
                xi = simd.where(underflow_indices == u, ratio * mantissa * scale, 0)
                simd.store(previous_gamma, (i, 0), simd.load(previous_gamma, (i, 0)) + xi)
                if len(counts):
                    counts[u, i, j] += simd.reduce_sum(xi)
            u = find_next_index(underflow_indices, u)


@jit_inline
def _compute_reciprocal(total: Any) -> Any:
    return simd.where(total > 0, 1 / total, 0)
