"""Compilation of a plan's steps to instructions: flat loops over small tables of offsets.

A step loops over the axes of its two operands. The innermost axes that are contiguous in every factor
that has them are merged into one *vector loop*, which uses SIMD. The next few output axes and summed
axes each become a table of offsets, and every combination of the remaining axes is one instruction.
"""

from typing import Any

import numpy as np

from probkit._compiler.jit import jit
from probkit._utils.arrays import IntArray

# The columns of an instruction. A row of the offset table has the first three.
RESULT, LEFT, RIGHT = 0, 1, 2  # Addresses in the arena.
ACCUMULATE = 3  # Nonzero if an earlier instruction has initialized this part of the result.
# offsets[OUTPUT_START:SUM_START] enumerates the output axes, and offsets[SUM_START:SUM_STOP] the summed ones.
OUTPUT_START, SUM_START, SUM_STOP = 4, 5, 6
VECTOR_LENGTH, OPCODE = 7, 8
FACTORS = 9  # Three columns: the factor indices of the step's result, left and right.
STEP = 12

# Opcodes. The vector loop advances all three factors, all but the right operand, or all but the result.
ELEMENTWISE, BROADCAST, DOT = 0, 1, 2

# These are NumPy integers, since Numba would compile the callee again for each literal.
_OUTPUT_AXES, _SUMMED_AXES, _ALL_AXES = np.array([0, 1, -1], np.int64)
_MIN_TABLE_LENGTH, _UNLIMITED = np.int64(64), np.int64(2**62)


@jit
def assemble_instructions(
    steps: IntArray, addresses: IntArray, bounds: IntArray, axes: IntArray, sizes: IntArray
) -> tuple[IntArray, IntArray]:
    """Return the instructions and offsets. Factor f has the ascending `axes[bounds[f]:bounds[f + 1]]`."""
    strides = np.zeros((len(sizes), 4), np.int64)  # The column ACCUMULATE is 1 for a summed axis.
    loop_axes = np.empty(len(sizes), np.int64)
    instructions: IntArray = np.empty((0, STEP + 1), np.int64)
    offsets: IntArray = np.empty((0, 3), np.int64)
    outer_offsets: IntArray = np.empty((0, 4), np.int64)
    instruction_count = offset_count = zero = np.int64(0)
    for step in range(len(steps)):
        factors = steps[step]
        axis_count = _merge_axes(factors, bounds, axes, sizes, strides, loop_axes)
        if axis_count and strides[loop_axes[0], LEFT] == 0:  # The vector loop must advance the left operand.
            factors[LEFT], factors[RIGHT] = factors[RIGHT], factors[LEFT]
            _merge_axes(factors, bounds, axes, sizes, strides, loop_axes)
        pending = loop_axes[:axis_count]
        vector_length, opcode = _extract_vector_loop(pending, sizes, strides)
        # A table length near the square root of the iteration count keeps both tables and instructions few.
        output_start = offset_count
        limit = max(_MIN_TABLE_LENGTH, np.int64(np.sqrt(_count_iterations(pending, sizes))))
        offsets, sum_start = _tabulate_axes(
            pending, sizes, strides, _OUTPUT_AXES, limit, offsets, output_start
        )
        limit = max(_MIN_TABLE_LENGTH, _MIN_TABLE_LENGTH * limit // (sum_start - output_start))
        offsets, offset_count = _tabulate_axes(
            pending, sizes, strides, _SUMMED_AXES, limit, offsets, sum_start
        )
        outer_offsets, count = _tabulate_axes(
            pending, sizes, strides, _ALL_AXES, _UNLIMITED, outer_offsets, zero
        )
        instructions = _ensure_capacity(instructions, instruction_count + count)
        for index in range(count):
            row = instructions[instruction_count + index]
            for column in range(3):
                row[column] = addresses[factors[column]] + outer_offsets[index, column]
                row[FACTORS + column] = factors[column]
            row[ACCUMULATE] = outer_offsets[index, ACCUMULATE]
            row[OUTPUT_START], row[SUM_START], row[SUM_STOP] = output_start, sum_start, offset_count
            row[VECTOR_LENGTH], row[OPCODE], row[STEP] = vector_length, opcode, step
        instruction_count += count
    return instructions[:instruction_count], offsets[:offset_count]


@jit
def _merge_axes(
    factors: IntArray,
    bounds: IntArray,
    axes: IntArray,
    sizes: IntArray,
    strides: IntArray,
    loop_axes: IntArray,
) -> int:
    """Write the step's axes to `loop_axes`, innermost first, set their strides, and return their count."""
    result, left, right = bounds[factors[RESULT] + 1], bounds[factors[LEFT] + 1], bounds[factors[RIGHT] + 1]
    result_stride = left_stride = right_stride = 1
    count = 0
    while True:
        left_axis = axes[left - 1] if left > bounds[factors[LEFT]] else -1
        right_axis = axes[right - 1] if right > bounds[factors[RIGHT]] else -1
        axis = left_axis if left_axis > right_axis else right_axis
        if axis < 0:
            return count
        is_output = result > bounds[factors[RESULT]] and axes[result - 1] == axis
        strides[axis, RESULT], strides[axis, ACCUMULATE] = result_stride * is_output, not is_output
        strides[axis, LEFT] = left_stride * (left_axis == axis)
        strides[axis, RIGHT] = right_stride * (right_axis == axis)
        if is_output:
            result, result_stride = result - 1, result_stride * sizes[axis]
        if left_axis == axis:
            left, left_stride = left - 1, left_stride * sizes[axis]
        if right_axis == axis:
            right, right_stride = right - 1, right_stride * sizes[axis]
        loop_axes[count] = axis
        count += sizes[axis] > 1


@jit
def _extract_vector_loop(pending: IntArray, sizes: IntArray, strides: IntArray) -> tuple[int, int]:
    """Return the length and opcode of the vector loop, and replace its axes in `pending` by -1."""
    length, in_result, in_right = 1, True, True
    for index in range(len(pending)):
        axis = pending[index]
        pattern = strides[axis, RESULT] > 0, strides[axis, RIGHT] > 0
        if strides[axis, LEFT] == 0 or not (pattern[0] or pattern[1]):
            break
        if index > 0 and pattern != (in_result, in_right):
            break
        in_result, in_right = pattern
        length *= sizes[axis]
        pending[index] = -1
    return length, DOT if not in_result else ELEMENTWISE if in_right else BROADCAST


@jit
def _count_iterations(pending: IntArray, sizes: IntArray) -> float:
    count = 1.0
    for axis in pending:
        count *= sizes[axis] if axis >= 0 else 1
    return count


@jit
def _tabulate_axes(
    pending: IntArray, sizes: IntArray, strides: IntArray, kind: Any, limit: Any, table: IntArray, start: Any
) -> tuple[IntArray, Any]:
    """Write the offsets of pending axes of one `kind` to table[start:stop], and return (table, stop).

    Axes are added until the length reaches `limit`, and are replaced in `pending` by -1.
    """
    table = _ensure_capacity(table, start + 1)
    for column in range(table.shape[1]):
        table[start, column] = 0
    length = 1
    for index in range(len(pending)):
        axis = pending[index]
        if axis >= 0 and length < limit and kind in (_ALL_AXES, strides[axis, ACCUMULATE]):
            table = _ensure_capacity(table, start + length * sizes[axis])
            for row in range(start + length, start + length * sizes[axis]):
                for column in range(table.shape[1]):
                    table[row, column] = table[row - length, column] + strides[axis, column]
            length *= sizes[axis]
            pending[index] = -1
    return table, start + length


@jit
def _ensure_capacity(table: IntArray, row_count: int) -> IntArray:
    if row_count <= len(table):
        return table
    resized = np.empty((2 * row_count, table.shape[1]), np.int64)
    for row in range(len(table)):
        for column in range(table.shape[1]):
            resized[row, column] = table[row, column]
    return resized
