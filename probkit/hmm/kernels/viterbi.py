"""The Viterbi recursion in log space, on the same segments as the forward recursion."""

from typing import Any

import numpy as np

from probkit._compiler import simd
from probkit._compiler.jit import disable_reference_counting, jit, jit_inline
from probkit._utils.arrays import FloatArray, IntArray
from probkit.hmm.kernels import extended_range, simd_layout
from probkit.hmm.kernels.simd_layout import (
    CHECKPOINT_INTERVAL,
    PADDING,
    START,
    allocate_vectors,
    find_next_index,
)
from probkit.hmm.kernels.transition_layout import LOG_TRANSPOSED, SINGLE_TARGET, get_sources

#: The backpointers are the only array of size rows × K that decoding retains.
BACKPOINTER_DTYPE = np.int16


@jit
def run_viterbi(
    log_densities: FloatArray,
    transition_indices: IntArray,
    table: FloatArray,
    bands: IntArray,
    initial_messages: FloatArray,
    backpointers: IntArray,
    final_message: FloatArray,
    log_scales: FloatArray,
) -> None:
    """Fill `backpointers`, `log_scales` and `final_message`, in the manner of `run_forward`.

    A message is δ: the log probability of the best path to each state, minus the maximum over the states.
    `backpointers[step, j]` is the best predecessor of j, and `backpointers[step, K]` is the best state of a
    sequence that ends at the step. Ties are resolved to the lowest state.
    """
    simd.disable_unrolling()
    n_steps, n_states = len(transition_indices) - 1, len(initial_messages)
    delta, incoming = allocate_vectors(n_states), allocate_vectors(2 * n_states)
    checkpoints = simd_layout.allocate_checkpoints(n_steps, n_states)
    for _ in range(simd.WIDTH):
        for i in range(n_states):
            simd.store(delta, (i, 0), simd.load(initial_messages, (i, 0)))
        for interval in range(len(checkpoints)):
            for step in range(
                interval * CHECKPOINT_INTERVAL, min((interval + 1) * CHECKPOINT_INTERVAL, n_steps)
            ):
                indices = simd.load(transition_indices, (step, 0))
                u = find_next_index(indices, len(table))
                while u:
                    _maximize_over_sources(delta, table, bands, u, indices == u, incoming)
                    u = find_next_index(indices, u)
                max_density = max_joint = simd.splat(-np.inf)
                for j in range(n_states):
                    max_density = simd.maximum(simd.load(log_densities, (step, j, 0)), max_density)
                density_shift = extended_range.get_shift(max_density)
                best_state, nan_check = simd.splat(0), simd.splat(0)
                for j in range(n_states):
                    log_start = table[START, LOG_TRANSPOSED, j, 0]
                    joint = simd.where(indices > START, simd.load(incoming, (j, 0)), log_start)
                    joint += simd.load(log_densities, (step, j, 0)) - density_shift
                    nan_check += joint
                    max_joint, best_state = _update_argmax(joint, j, max_joint, best_state)
                    simd.store(delta, (j, 0), joint)
                    source = simd.where(indices > START, simd.load(incoming, (n_states + j, 0)), 0)
                    simd.store(backpointers, (step, j, 0), source)
                for j in range(n_states):
                    simd.store(delta, (j, 0), simd.load(delta, (j, 0)) - extended_range.get_shift(max_joint))
                simd.store(backpointers, (step, n_states, 0), best_state)
                log_scale = simd.where(nan_check == nan_check, density_shift + max_joint, np.nan)
                simd.store(log_scales, (step, 0, 0), simd.where(indices == PADDING, 0, log_scale))
            if simd_layout.update_checkpoint(delta, checkpoints, interval):
                break
        if simd_layout.propagate_boundary_messages(
            checkpoints, initial_messages, transition_indices, False, final_message
        ):
            break


@jit_inline
def _maximize_over_sources(
    delta: FloatArray, table: FloatArray, bands: IntArray, u: int, mask: Any, incoming: FloatArray
) -> None:
    """In the lanes of `mask`, set incoming[j] = max_i (δ_i + log a_ij) and incoming[K + j] to the argmax."""
    n_states = len(delta)
    for j in range(n_states):
        maximum, argmax = simd.splat(-np.inf), simd.splat(0)
        for i in get_sources(bands, u, SINGLE_TARGET, j):
            candidate = simd.load(delta, (i, 0)) + table[np.uintp(u), LOG_TRANSPOSED, j, i]
            maximum, argmax = _update_argmax(candidate, i, maximum, argmax)
        simd.store(incoming, (j, 0), simd.where(mask, maximum, simd.load(incoming, (j, 0))))
        argmax = simd.where(mask, argmax, simd.load(incoming, (n_states + j, 0)))
        simd.store(incoming, (n_states + j, 0), argmax)


@jit_inline
def _update_argmax(candidate: Any, state: int, maximum: Any, argmax: Any) -> tuple[Any, Any]:
    new_maximum = simd.maximum(candidate, maximum)
    return new_maximum, simd.where(new_maximum > maximum, state, argmax)


@jit
def backtrack_segments(backpointers: IntArray, transition_indices: IntArray, path: IntArray) -> None:
    """Write a block's `path` on the assumption that every segment ends in its locally best state."""
    n_steps, n_states = len(backpointers), backpointers.shape[1] - 1
    predecessors = np.empty(simd.WIDTH, BACKPOINTER_DTYPE)
    for step in range(n_steps - 1, -1, -1):
        for lane in range(simd.WIDTH):
            t, row = np.uintp(step), np.uintp(lane * n_steps + step)
            is_end = step == n_steps - 1 or transition_indices[t + np.uintp(1), lane] <= START
            state = backpointers[t, n_states, lane] if is_end else predecessors[lane]
            predecessors[lane] = backpointers[t, np.uintp(state), lane]
            if row < len(path):
                path[row] = state


@disable_reference_counting
@jit
def correct_segment_ends(
    backpointers: IntArray, transition_indices: IntArray, path: IntArray, state: int
) -> int:
    """Backtrack each segment from its true last state until that merges with `path`.

    `state` is the block's last state, if the block ends mid-sequence. Return the state before the block.
    """
    n_steps = len(backpointers)
    for lane in range(simd.WIDTH - 1, -1, -1):
        first = lane * n_steps
        for step in range(n_steps - 1, -1, -1):
            if transition_indices[step + 1, lane] <= START or path[first + step] == state:
                break
            path[first + step] = state
            state = backpointers[step, state, lane]
        if first < len(path):
            state = backpointers[0, path[first], lane]
    return state
