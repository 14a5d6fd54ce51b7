"""One plan for many rows of evidence, with a row in each SIMD lane."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from probkit._compiler import simd
from probkit._em import categorical
from probkit._execution.shards import Cost
from probkit._utils.arrays import BoolArray, FloatArray, IntArray
from probkit.bayesnet.graph.dag import Graph
from probkit.bayesnet.inference import kernels
from probkit.bayesnet.inference.assignments import ravel_indices
from probkit.bayesnet.inference.kernels import UNDERFLOW_THRESHOLD
from probkit.bayesnet.inference.plan import Plan
from probkit.bayesnet.inference.program import PackedTables, Program, normalize_columns

_CACHE_ENTRIES = 2**17  # The size of an arena that fits in the CPU cache.
_MAX_BLOCK_ARENA_SIZE = 2**23  # If a block needs a larger arena, the rows run one at a time.
_EMPTY = np.empty(0)


class BatchPlan:
    """The plan for rows whose `columns` are these nodes, of which the `complete` have no missing value.

    It computes each row's probability, and either the posteriors of `targets` or, with `for_counts`,
    the expected counts. A table whose family is complete is indexed directly, outside the plan.
    `codes` always has shape (columns, rows), and is negative where a value is missing.
    """

    def __init__(
        self,
        graph: Graph,
        columns: tuple[int, ...],
        complete: frozenset[int],
        targets: tuple[int, ...] = (),
        for_counts: bool = False,
    ) -> None:
        self.graph, self.targets = graph, targets
        self.column_indices = {node: index for index, node in enumerate(columns)}
        nodes, observed = graph.find_ancestors([*columns, *targets]), complete.difference(targets)
        self.lookup_nodes = [node for node in sorted(nodes) if observed.issuperset(graph.get_family(node))]
        self.plan = plan = Plan(graph, nodes.difference(self.lookup_nodes), observed, pass_count=100)
        self._differentiated = (
            list(plan.table_factors.values())
            if for_counts
            else [plan.likelihood_factors[node] for node in targets]
        )
        self._entry_count = sum(map(plan.get_size, plan.scopes))
        self._result_count = 1 + sum(plan.get_shape(targets))

    @cached_property
    def row_program(self) -> Program:
        """The program for a single row."""
        return Program(self.plan, self._differentiated)

    @cached_property
    def _block_program(self) -> tuple[Program, IntArray]:
        """The program for blocks of rows, and the `columns` argument of its kernel."""
        block_size = simd.WIDTH * min(max(_CACHE_ENTRIES // (simd.WIDTH * self._entry_count), 1), 4)
        program = Program(self.plan, self._differentiated, block_size)
        columns = [
            (self.column_indices[node], address, self.graph.cardinalities[node])
            for node, address in program.likelihood_addresses.items()
            if node in self.column_indices
        ]
        return program, np.array(columns, np.int64).reshape(-1, 3)

    @property
    def cost(self) -> Cost:
        """The estimated cost, which determines the shard size."""
        term_count = self.row_program.term_count if self.plan.table_factors else 0
        return Cost(
            per_row=0.15 * term_count + 4 * len(self.column_indices), per_shard=30e3 + 4 * self._entry_count
        )

    def compute_entry_indices(self, node: int, codes: IntArray) -> IntArray:
        """Compute each row's flat index into the table of a node whose family is observed."""
        family = self.graph.get_family(node)
        columns = [codes[self.column_indices[member]] for member in family]
        return ravel_indices(columns, self.plan.get_shape(family), codes.shape[1])

    def sum_log_entries(
        self, codes: IntArray, tables: Sequence[FloatArray], nodes: Sequence[int]
    ) -> FloatArray:
        """Sum the logarithms of each row's entries in the tables of `nodes`, which are lookup nodes."""
        total = np.zeros(codes.shape[1])
        for node in nodes:
            indices, table = self.compute_entry_indices(node, codes), tables[node].ravel()
            if len(table) < len(indices):
                total += categorical.compute_log(table).take(indices)
            else:
                total += categorical.compute_log(table[indices])
        return total

    def compute_log_probabilities(self, codes: IntArray, packed: PackedTables) -> FloatArray:
        """Compute each row's log probability under the tables in the plan."""
        results, is_accurate = self._run_blocks(codes, packed)
        log_probabilities = categorical.compute_log(results[0])
        mask = ~is_accurate & (results[0] < UNDERFLOW_THRESHOLD)
        for row, values, is_log in self._run_single_rows(codes, packed, mask):
            log_probabilities[row] = values[0] if is_log else categorical.compute_log(values[0])
        return log_probabilities

    def compute_posteriors(self, codes: IntArray, packed: PackedTables) -> FloatArray:
        """Compute (target states, rows), each target given the other columns. Impossible rows are NaN."""
        results, is_accurate = self._run_blocks(codes, packed)
        mask = ~is_accurate
        if mask.any():
            mask &= results[1:].min(axis=0) < UNDERFLOW_THRESHOLD
        posteriors = self._normalize_targets(results)
        for row, values, is_log in self._run_single_rows(codes, packed, mask):
            posteriors[:, row] = self._normalize_targets(values, is_log)
        return posteriors

    def compute_expected_counts(
        self, codes: IntArray, packed: PackedTables, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Compute each row's log probability, and the weighted expected count of each packed entry."""
        scale = weights.max() or 1.0  # Scaling prevents the overflow of weight / probability.
        gradient = np.zeros(len(packed.values))
        probabilities = self._run_blocks(codes, packed, weights / scale, gradient)[0][0]
        counts = gradient * packed.values * scale
        log_probabilities = categorical.compute_log(probabilities)
        mask = (probabilities < UNDERFLOW_THRESHOLD) & (weights > 0)
        for row, values, is_log in self._run_single_rows(codes, packed, mask):
            logs = values if is_log else categorical.compute_log(values)
            log_probabilities[row] = logs[0]
            if logs[0] == -np.inf:
                break
            counts += weights[row] * np.exp(logs[1:] - logs[0] + categorical.compute_log(packed.values))
        return log_probabilities, counts

    def _normalize_targets(self, results: FloatArray, is_log: bool = False) -> FloatArray:
        start = 1
        for size in self.plan.get_shape(self.targets):
            results[start : start + size] = normalize_columns(results[start : start + size], is_log)
            start += size
        return results[1:]

    def _run_blocks(
        self,
        codes: IntArray,
        packed: PackedTables,
        weights: FloatArray = _EMPTY,
        gradient: FloatArray = _EMPTY,
    ) -> tuple[FloatArray, BoolArray]:
        """Return the results (results, rows), and a mask of the rows in which nothing underflowed.

        If a block does not fit, all results are zero and inaccurate, so every row is recomputed singly.
        """
        results, is_accurate = np.zeros((self._result_count, codes.shape[1])), np.zeros(codes.shape[1], bool)
        if self._entry_count * simd.WIDTH <= _MAX_BLOCK_ARENA_SIZE:
            program, columns = self._block_program
            arena = program.create_arena(packed.values, program.create_likelihoods())
            layout = program.block_size, program.seed_address, program.result_span.start
            arguments = *program.split_passes(), program.offsets, arena, program.create_minima(packed), layout
            kernels.contract_row_blocks(*arguments, columns, codes, weights, results, is_accurate, gradient)
        return results, is_accurate

    def _run_single_rows(
        self, codes: IntArray, packed: PackedTables, mask: BoolArray
    ) -> Iterator[tuple[int, FloatArray, bool]]:
        """Yield (row, results, is_log) for each row in `mask`."""
        if not mask.any():
            return
        program = self.row_program
        nodes = [node for node in program.likelihood_addresses if node in self.column_indices]
        sizes = self.plan.get_shape(nodes)
        columns = np.repeat([self.column_indices[node] for node in nodes], sizes).astype(np.intp)
        states = np.array([state for size in sizes for state in range(size)], np.intp)
        addresses = (
            np.repeat([program.likelihood_addresses[node] for node in nodes], sizes).astype(np.intp) + states
        )
        likelihoods = program.create_likelihoods()
        for row in np.flatnonzero(mask).tolist():
            values = codes[columns, row]
            likelihoods[addresses] = (values == states) | (values < 0)
            yield row, *program.compute_results(packed, likelihoods)
