"""The layout of a block of rows as eight contiguous segments, one for each SIMD lane.

Row `lane * n_steps + step` of the block is at `[step, ..., lane]`. Segments ignore sequence boundaries, so
one long sequence fills the lanes as well as many short ones do.

A segment that starts inside a sequence depends on the final message of the adjacent segment, which is found
by fixed-point iteration. The first pass starts from an estimate. Each later pass starts from the adjacent
segment's result, and stops at the first checkpoint that matches the previous pass: early, if the chain mixes
quickly. Correctness does not depend on mixing. Passes repeat until all boundary messages match, and each
pass makes at least one more segment exact, so there are at most eight.
"""

from typing import Any

import numpy as np

from probkit._compiler import cache_lines, simd
from probkit._compiler.jit import disable_reference_counting, jit, jit_inline
from probkit._utils.arrays import FloatArray, IntArray

#: A row's transition index selects the table of the transition into it. It is START for the first row of a
#: sequence, PADDING beyond the last row of a block, and otherwise 1 + the code of the row's input.
START, PADDING = 0, -1
#: The number of steps between the checkpoints at which consecutive passes are compared.
CHECKPOINT_INTERVAL = 32
ALL_LANES = 2**simd.WIDTH - 1

# The recursions never amplify a relative error, so a boundary adds no more error than a segment's rounding.
_MESSAGE_RTOL = 1e-13


@jit_inline
def allocate_vectors(count: int) -> FloatArray:
    """Allocate an uninitialized, aligned array of shape (count, lanes)."""
    return cache_lines.allocate_aligned(count, simd.WIDTH, np.float64)


@disable_reference_counting
@jit
def copy_indices_to_segments(transition_indices: IntArray, next_index: int, segments: IntArray) -> None:
    """Fill (steps + 1, lanes). The extra step is the row after each segment: `next_index` for the last."""
    simd.disable_unrolling()
    n_steps = len(segments) - 1
    for step in range(n_steps + 1):
        for lane in range(simd.WIDTH):
            row = np.uintp(lane * n_steps + step)
            segments[step, lane] = transition_indices[row] if row < len(transition_indices) else PADDING
    segments[n_steps, -1] = next_index


@disable_reference_counting
@jit
def copy_to_segments(rows: FloatArray, segments: FloatArray) -> None:
    """Copy (K, rows) into (steps, K or more, lanes), padded with zeros."""
    simd.disable_unrolling()
    n_rows = rows.shape[1]
    n_steps = -(-n_rows // simd.WIDTH)
    n_full_lanes, n_tiled_steps = n_rows // n_steps, n_steps - n_steps % simd.WIDTH
    flat = segments.reshape(len(segments), -1)
    for k in range(len(rows)):
        full_lanes = rows[k, : n_full_lanes * n_steps].reshape(n_full_lanes, n_steps)
        for step in range(0, n_tiled_steps, simd.WIDTH):
            simd.transpose(full_lanes, (0, step), n_full_lanes, simd.WIDTH, flat, (step, k * simd.WIDTH))
        for lane in range(simd.WIDTH):
            for step in range(n_tiled_steps if lane < n_full_lanes else 0, n_steps):
                row = lane * n_steps + step
                segments[step, k, lane] = rows[k, row] if row < n_rows else 0


def convert_to_rows(segments: FloatArray, n_states: int, n_rows: int) -> FloatArray:
    """Convert (steps, K or more, lanes) to (K, rows)."""
    rows = np.empty((n_states, n_rows))
    _copy_to_rows(segments, rows)
    return rows


@disable_reference_counting
@jit
def _copy_to_rows(segments: FloatArray, rows: FloatArray) -> None:
    simd.disable_unrolling()
    n_rows = rows.shape[1]
    n_steps = -(-n_rows // simd.WIDTH)
    n_full_lanes, n_tiled_steps = n_rows // n_steps, n_steps - n_steps % simd.WIDTH
    flat = segments.reshape(len(segments), -1)
    for k in range(len(rows)):
        full_lanes = rows[k, : n_full_lanes * n_steps].reshape(n_full_lanes, n_steps)
        for step in range(0, n_tiled_steps, simd.WIDTH):
            simd.transpose(flat, (step, k * simd.WIDTH), simd.WIDTH, n_full_lanes, full_lanes, (0, step))
        for lane in range(simd.WIDTH):
            for step in range(
                n_tiled_steps if lane < n_full_lanes else 0, min(n_steps, n_rows - lane * n_steps)
            ):
                rows[k, lane * n_steps + step] = segments[step, k, lane]


@disable_reference_counting
@jit
def sum_segments(values: FloatArray) -> float:
    """Sum an array of shape (steps, 1, lanes), in two levels to limit the rounding error."""
    simd.disable_unrolling()
    total = simd.splat(0)
    for first in range(0, len(values), CHECKPOINT_INTERVAL):
        subtotal = simd.splat(0)
        for step in range(first, min(first + CHECKPOINT_INTERVAL, len(values))):
            subtotal += simd.load(values, (step, 0, 0))
        total += subtotal
    return simd.reduce_sum(total)


@jit_inline
def allocate_checkpoints(n_steps: int, message_size: int) -> FloatArray:
    """Allocate a message for the end of each interval, filled with NaN so that it matches nothing."""
    return np.full((-(-n_steps // CHECKPOINT_INTERVAL), message_size, simd.WIDTH), np.nan)


@jit_inline
def update_checkpoint(message: FloatArray, checkpoints: FloatArray, interval: int) -> bool:
    """Store `message` as the interval's checkpoint, and return whether it matches the previous pass."""
    matches = simd.splat(0) == 0
    for k in range(checkpoints.shape[1]):
        new, old = simd.load(message, (k, 0)), simd.load(checkpoints, (interval, k, 0))
        matches &= (new == old) | (simd.absolute(new - old) < _MESSAGE_RTOL * simd.absolute(new))
        simd.store(checkpoints, (interval, k, 0), new)
    return simd.pack_mask(matches) == ALL_LANES


@jit_inline
def propagate_boundary_messages(
    checkpoints: FloatArray,
    initial_messages: FloatArray,
    transition_indices: IntArray,
    reverse: bool,
    final_message: FloatArray,
) -> bool:
    """Set each segment's initial message from the adjacent segment, and return whether none changed.

    `final_message` receives the final message of the entire block.
    """
    converged, end = True, 0 if reverse else -1
    for k in range(len(final_message)):
        final_message[k] = checkpoints[end, k, end]
    for lane in range(1, simd.WIDTH):
        if transition_indices[0, lane] > START:
            source, target = lane - 1 + reverse, lane - reverse
            for k in range(len(final_message)):
                converged &= _is_close(checkpoints[end, k, source], initial_messages[k, target])
                initial_messages[k, target] = checkpoints[end, k, source]
    return converged


@jit_inline
def _is_close(new: Any, old: Any) -> Any:
    return (new == old) | (abs(new - old) < _MESSAGE_RTOL * abs(new))


@np.errstate(invalid="ignore")
def are_messages_close(new: Any, old: Any) -> bool:
    """Return whether two messages are equal within the tolerance for boundaries."""
    return bool(_is_close(new, old).all())


@jit_inline
def find_next_index(indices: Any, previous: int) -> int:
    """Return the largest transition index below `previous` in any lane, to iterate over a step's inputs.

    Index 1 is returned even if no lane has it, so that a model without inputs skips the reduction.
    """
    return (
        previous - 1
        if previous <= 2
        else int(simd.reduce_max(simd.where(indices < previous, indices, START)))
    )
