"""Joint assignments of states: the most probable one, and samples from the posterior.

Both run a plan forward and then backtrack through its steps. Given the states of the variables in a
step's result, the product of its operands is a distribution over the variables that it eliminated.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from probkit._em import categorical
from probkit._utils.arrays import FloatArray, IntArray
from probkit._utils.resources import require_memory
from probkit.bayesnet.inference.evidence import Evidence
from probkit.bayesnet.inference.floating import CompiledQuery, FloatInference
from probkit.bayesnet.inference.plan import Step
from probkit.bayesnet.inference.program import Program

_MAX_BLOCK_ENTRIES = 2**17  # The number of weights in memory for one block of samples.


def find_most_probable(
    engine: FloatInference, targets: Collection[int], evidence: Evidence
) -> dict[int, int]:
    """Find the jointly most probable states of `targets`, with the other nodes summed out."""
    maximized = frozenset(targets)
    nodes, observed = maximized | evidence.nodes, frozenset(evidence.hard) - maximized
    query = engine.get_query(nodes, observed, maximized=maximized, keep_intermediates=True)
    program, arena = query.program, _run_forward_pass(query, evidence, maximize=True)
    states: dict[int, Any] = {}
    for step in reversed(program.plan.steps[program.plan.sum_step_count :]):
        _backtrack_step(program, arena, step, states, np.ndarray.argmax)
    return states


def sample_states(
    engine: FloatInference, count: int, evidence: Evidence, rng: np.random.Generator
) -> list[IntArray]:
    """Draw `count` state indices of each node from the exact joint posterior."""
    graph = engine.graph
    require_memory(16 * count * len(graph.names), f"{count:,} samples", "Draw fewer at a time.")
    states: dict[int, Any] = {node: np.full(count, state) for node, state in evidence.hard.items()}
    if evidence.nodes:
        query = engine.get_query(evidence.nodes, frozenset(evidence.hard), keep_intermediates=True)
        states |= _sample_ancestors(query.program, _run_forward_pass(query, evidence), count, evidence, rng)
    for node in graph.topological_order:  # Given their parents, the rest are independent of the evidence.
        if node not in states:
            table, parent_states = engine.tables[node], [states[parent] for parent in graph.parents[node]]
            rows = ravel_indices(parent_states, table.shape, count)
            states[node] = categorical.sample_categorical(
                table.reshape(-1, graph.cardinalities[node]), rows, rng
            )
    return [states[node] for node in range(len(graph.names))]


def ravel_indices(columns: Sequence[IntArray], shape: Sequence[int], row_count: int) -> IntArray:
    """Return the C-order flat index of each row's states over the leading axes of `shape`."""
    if not columns:
        return np.zeros(row_count, np.intp)
    # 16-bit arithmetic is several times faster.
    index: Any = columns[0].astype(np.int16 if math.prod(shape) < 2**15 else np.intp)
    for column, size in zip(columns[1:], shape[1:], strict=False):
        index *= size
        index += column
    return index


def _run_forward_pass(query: CompiledQuery, evidence: Evidence, maximize: bool = False) -> FloatArray:
    arena = query.compute_log_arena(evidence, maximize)
    if arena[query.program.result_span.start] == -np.inf:
        raise evidence.create_impossible_error(query.program.plan.graph)
    return arena


def _sample_ancestors(
    program: Program, arena: FloatArray, count: int, evidence: Evidence, rng: np.random.Generator
) -> dict[int, IntArray]:
    def sample_choices(log_weights: FloatArray) -> IntArray:
        weights = np.exp(log_weights - log_weights.max(axis=0))
        # There is only one column of weights if the step's result has no variables.
        return categorical.sample_categorical(weights.T, np.arange(row_count) % weights.shape[1], rng)

    plan = program.plan
    states: dict[int, IntArray] = {}
    for step in reversed(plan.steps):
        eliminated = plan.get_eliminated_variables(step)
        if not eliminated or eliminated[0] in evidence.hard:
            continue
        block_size = max(1, _MAX_BLOCK_ENTRIES // plan.get_size(eliminated))
        states |= {variable: np.empty(count, np.intp) for variable in eliminated}
        for start in range(0, count, block_size):
            row_count = min(block_size, count - start)
            block = {
                variable: states[variable][start : start + block_size] for variable in plan.scopes[step[0]]
            }
            _backtrack_step(program, arena, step, block, sample_choices)
            for variable in eliminated:
                states[variable][start : start + block_size] = block[variable]
    return states


def _backtrack_step(
    program: Program,
    arena: FloatArray,
    step: Step,
    states: dict[int, Any],
    select: Callable[[FloatArray], Any],
) -> None:
    """Add the step's eliminated variables to `states`. `select` receives log weights (choices, rows)."""
    plan = program.plan
    if eliminated := plan.get_eliminated_variables(step):
        choices = np.indices(plan.get_shape(eliminated)).reshape(len(eliminated), -1, 1)
        states.update(zip(eliminated, choices, strict=True))
        left, right = (
            program.get_factor(arena, f)[tuple([states[v] for v in plan.scopes[f]])] for f in step[1:]
        )
        states.update(zip(eliminated, choices[:, select(left + right), 0], strict=True))
