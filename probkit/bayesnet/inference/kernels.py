"""Interpreters for contraction instructions, on an arena of probabilities or of their logarithms."""

from typing import Any

import numpy as np

from probkit._compiler import simd
from probkit._compiler.jit import jit, jit_inline
from probkit._utils.arrays import BoolArray, FloatArray, IntArray
from probkit.bayesnet.inference.assembly import (
    ACCUMULATE,
    DOT,
    ELEMENTWISE,
    FACTORS,
    LEFT,
    OPCODE,
    OUTPUT_START,
    RESULT,
    RIGHT,
    STEP,
    SUM_START,
    SUM_STOP,
    VECTOR_LENGTH,
)

#: No factor or derivative exceeds 1, so underflow changes a result by at most a few subnormals for
#: each term. A result above this threshold therefore has full precision.
UNDERFLOW_THRESHOLD = 1e-270


@jit
def contract_factors(
    instructions: IntArray, offsets: IntArray, arena: FloatArray, minima: FloatArray
) -> bool:
    """Run the instructions, and return True only if no product underflowed.

    Invariant: `minima[f]` is a lower bound on the positive entries of factor f.
    """
    is_accurate = True
    for i in range(len(instructions)):
        result, left, right = instructions[i, RESULT], instructions[i, LEFT], instructions[i, RIGHT]
        accumulate = instructions[i, ACCUMULATE] != 0
        length, opcode = instructions[i, VECTOR_LENGTH], instructions[i, OPCODE]
        terms = np.uint64(instructions[i, SUM_START]), np.uint64(instructions[i, SUM_STOP])
        minimum = simd.splat(1.0)
        for output in range(np.uint64(instructions[i, OUTPUT_START]), terms[0]):
            target = result + offsets[output, RESULT]
            a, b = left + offsets[output, LEFT], right + offsets[output, RIGHT]
            if opcode == DOT:
                total = simd.load(arena, target, 1) if accumulate else simd.splat(0.0)
                for lane in range(0, length, simd.WIDTH):
                    total += _sum_elementwise(offsets, terms, arena, a + lane, b + lane, length - lane)
                total = simd.splat(simd.reduce_sum(total))
                simd.store(arena, target, total, 1)
                minimum = simd.minimum(minimum, simd.where(total > 0.0, total, 1.0))
                continue
            for lane in range(0, length, simd.WIDTH):
                if opcode == ELEMENTWISE:
                    total = _sum_elementwise(offsets, terms, arena, a + lane, b + lane, length - lane)
                else:
                    total = _sum_broadcast(offsets, terms, arena, a + lane, b, length - lane)
                if accumulate:
                    total += simd.load(arena, target + lane, length - lane)
                simd.store(arena, target + lane, total, length - lane)
                minimum = simd.minimum(minimum, simd.where(total > 0.0, total, 1.0))
        factor = instructions[i, FACTORS + RESULT]
        minima[factor] = simd.reduce_min(simd.minimum(minimum, minima[factor]))
        min_product = minima[instructions[i, FACTORS + LEFT]] * minima[instructions[i, FACTORS + RIGHT]]
        is_accurate &= min_product > 1e-305
    return is_accurate


@jit_inline
def _sum_elementwise(
    offsets: IntArray, terms: tuple[Any, Any], arena: FloatArray, a: int, b: int, count: int
) -> Any:
    total = simd.splat(0.0)
    for term in range(*terms):
        left = simd.load(arena, a + offsets[term, LEFT], count)
        total += left * simd.load(arena, b + offsets[term, RIGHT], count)
    return total


@jit_inline
def _sum_broadcast(
    offsets: IntArray, terms: tuple[Any, Any], arena: FloatArray, a: int, b: int, count: int
) -> Any:
    total = simd.splat(0.0)
    for term in range(*terms):
        right = arena[np.uint64(b + offsets[term, RIGHT])]
        total += simd.load(arena, a + offsets[term, LEFT], count) * right
    return total


@jit
def contract_log_factors(
    instructions: IntArray, offsets: IntArray, arena: FloatArray, sum_step_count: int
) -> None:
    """Run the instructions in log space: by log-sum-exp before step `sum_step_count`, then by maximum."""
    for i in range(len(instructions)):
        row = instructions[i]
        lane_count, dot_length = (1, row[VECTOR_LENGTH]) if row[OPCODE] == DOT else (row[VECTOR_LENGTH], 1)
        for output in range(row[OUTPUT_START], row[SUM_START]):
            for lane in range(lane_count):
                target = row[RESULT] + offsets[output, RESULT] + lane
                a = row[LEFT] + offsets[output, LEFT] + lane
                b = row[RIGHT] + offsets[output, RIGHT] + lane * (row[OPCODE] == ELEMENTWISE)
                previous = maximum = arena[target] if row[ACCUMULATE] else -np.inf
                for term in range(row[SUM_START], row[SUM_STOP]):
                    for k in range(dot_length):
                        value = arena[a + offsets[term, LEFT] + k] + arena[b + offsets[term, RIGHT] + k]
                        maximum = value if value > maximum else maximum
                has_multiple_terms = row[ACCUMULATE] or dot_length * (row[SUM_STOP] - row[SUM_START]) > 1
                if row[STEP] < sum_step_count and has_multiple_terms and maximum > -np.inf:
                    total = np.exp(previous - maximum) if row[ACCUMULATE] else 0.0
                    for term in range(row[SUM_START], row[SUM_STOP]):
                        for k in range(dot_length):
                            value = arena[a + offsets[term, LEFT] + k] + arena[b + offsets[term, RIGHT] + k]
                            total += np.exp(value - maximum) if value > -np.inf else 0.0
                    maximum += np.log(total)
                arena[target] = maximum


@jit
def contract_row_blocks(
    forward: IntArray,
    backward: IntArray,
    offsets: IntArray,
    arena: FloatArray,
    minima: FloatArray,
    layout: tuple[int, int, int],
    columns: IntArray,
    codes: IntArray,
    weights: FloatArray,
    results: FloatArray,
    is_accurate: BoolArray,
    gradient: FloatArray,
) -> None:
    """Run both passes on each block of rows. The rows are the innermost axis of every factor.

    `layout` holds the block size and the addresses of the seed and the root. Each row of `columns` is
    (row of `codes`, address of the likelihood, cardinality). `results` receives the root and the
    derivatives with respect to the likelihoods, which follow it in the arena. If `weights` is not empty,
    the derivatives with respect to the tables follow it instead, and `gradient` accumulates those of
    Σ weight · log(root) over the rows whose root is at least `UNDERFLOW_THRESHOLD`.
    """
    block_size, seed, root = layout
    for start in range(0, codes.shape[1], block_size):
        row_count = min(block_size, codes.shape[1] - start)
        for column in range(len(columns)):
            source, address, cardinality = columns[column, 0], columns[column, 1], columns[column, 2]
            for lane in range(0, block_size, simd.WIDTH):
                code = simd.load(codes, (source, start + lane), row_count - lane)
                for state in range(cardinality):
                    likelihood = simd.where((code == state) | (code < 0), 1.0, 0.0)
                    simd.store(arena, address + state * block_size + lane, likelihood)
        block_minima = minima.copy()
        is_block_accurate = contract_factors(forward, offsets, arena, block_minima)
        if len(weights):
            for lane in range(0, block_size, simd.WIDTH):
                total = simd.load(arena, root + lane)
                weight = simd.load(weights, start + lane, row_count - lane)
                simd.store(arena, seed + lane, simd.where(total >= UNDERFLOW_THRESHOLD, weight / total, 0.0))
        is_block_accurate &= contract_factors(backward, offsets, arena, block_minima)
        for entry in range(len(gradient)):
            gradient[entry] += arena[np.uint64(root + block_size + entry)]
        for result in range(len(results)):
            for lane in range(0, row_count, simd.WIDTH):
                values = simd.load(arena, root + result * block_size + lane)
                simd.store(results, (result, start + lane), values, row_count - lane)
        for row in range(start, start + row_count):
            is_accurate[row] = is_block_accurate
