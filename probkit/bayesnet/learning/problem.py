"""The E-step and M-step of a network. With complete data, EM reduces to one iteration of counting."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, override

import numpy as np

from probkit._em import categorical
from probkit._em.acceleration import LikelihoodProblem
from probkit._em.optimizer import RunState
from probkit._em.parameterization import Simplex
from probkit._execution.dataset import Dataset
from probkit._execution.shards import Shard
from probkit._input.metadata import RowMetadata
from probkit._utils.arrays import Array, BoolArray, FloatArray
from probkit._utils.errors import ImpossibleDataError, format_value
from probkit._utils.resources import require_memory
from probkit.bayesnet.graph.dag import Graph
from probkit.bayesnet.inference import frames
from probkit.bayesnet.inference.assignments import ravel_indices
from probkit.bayesnet.inference.batch_plan import BatchPlan
from probkit.bayesnet.inference.program import PackedTables

_MAX_PATTERN_COUNT = 2**16
_INITIAL_TABLES = "the initial tables, whose zeros a fit preserves"


class NetworkProblem(LikelihoodProblem[FloatArray]):
    """The parameters are one vector of all tables, grouped by the cardinality of their node."""

    def __init__(
        self, graph: Graph, data: Dataset, column_indices: dict[int, int], pseudocount: float, tol: float
    ) -> None:
        self.graph, self.pseudocount = graph, pseudocount
        data, columns, complete = frames.encode_dataset(data, graph, column_indices)
        self.hidden = sorted(set(range(len(graph.names))).difference(columns))
        self._compute_layout()
        self._batch = BatchPlan(graph, columns, complete, for_counts=True)
        #: The nodes whose counts require inference.
        self._inferred = self._batch.plan.table_factors
        total_weight, family_counts = data.reduce(_count_complete_families, self._batch)
        self.total_weight, self.absolute_tolerance = total_weight, tol * total_weight
        #: The counts over the rows with a complete family, and the same for the lookup nodes only.
        self._complete_counts, self._fixed_counts = np.zeros(self._size), np.zeros(self._size)
        for node, counts in family_counts.items():
            self._complete_counts[self._spans[node]] = counts
            self._fixed_counts[self._spans[node]] = 0 if node in self._inferred else counts
        if self._inferred:
            self._packed_indices = self._batch.row_program.pack_tables(
                self.split_tables(np.arange(self._size))
            )
        self._original_data = data
        self.data = self._deduplicate_rows(data, columns) if self._inferred else data

    def _compute_layout(self) -> None:
        """Assign each table its span of the parameter vector."""
        graph, nodes = self.graph, range(len(self.graph.names))
        get_cardinality = graph.cardinalities.__getitem__
        self._shapes = [tuple(map(get_cardinality, graph.get_family(node))) for node in nodes]
        self._spans: dict[int, slice] = {}
        self._groups: list[tuple[slice, int]] = []
        self._size = 0
        for cardinality, group in groupby(sorted(nodes, key=get_cardinality), get_cardinality):
            start = self._size
            for node in group:
                self._spans[node] = slice(self._size, self._size + math.prod(self._shapes[node]))
                self._size = self._spans[node].stop
            self._groups.append((slice(start, self._size), cardinality))
        largest = graph.names[max(nodes, key=lambda node: math.prod(self._shapes[node]))]
        advice = (
            f"The largest is that of {format_value(largest)}; give it fewer parents, or them fewer states."
        )
        require_memory(8 * 8 * self._size, "Fitting these tables", advice)

    def _deduplicate_rows(self, data: Dataset, columns: Sequence[int]) -> Dataset:
        """Merge equal rows and add their weights, if there are far fewer possible patterns than rows."""
        shape = [self.graph.cardinalities[node] + 1 for node in columns]
        if not columns or math.prod(shape) > min(data.n_rows // 2, _MAX_PATTERN_COUNT):
            return frames.reshard_dataset(data, self._batch.cost)
        weights = data.reduce(_sum_pattern_weights, shape)
        codes = np.array(np.unravel_index(np.flatnonzero(weights), shape), np.int32) - 1
        patterns = Shard(codes.T, codes.shape[1], metadata=RowMetadata(weights=weights[weights > 0]))
        return data.create_local_dataset(patterns, self._batch.cost)

    def split_tables(self, parameters: Any) -> list[Any]:
        """Return each node's table, as a view of the parameter vector."""
        return [parameters[self._spans[node]].reshape(shape) for node, shape in enumerate(self._shapes)]

    def join_tables(self, tables: Sequence[FloatArray]) -> FloatArray:
        """Invert `split_tables`."""
        return np.concatenate([tables[node] for node in self._spans], axis=None)

    def has_unobserved_family(self, specified: Sequence[Any]) -> bool:
        """Return whether an unspecified table has no row in which all of its nodes are observed."""
        return any(specified[node] is None and self._is_uncounted(node) for node in self._inferred)

    def _is_uncounted(self, node: int) -> bool:
        return not self._complete_counts[self._spans[node]].any()

    def generate_initial_parameters(
        self, specified: Sequence[Any], rng: np.random.Generator
    ) -> Iterator[FloatArray]:
        """Yield parameter vectors that contain the `specified` tables, without end unless there is only one.

        In the first vector, the other tables come from the rows in which their family is complete. A table
        with no such row is random, since a uniform one is a saddle point.
        """
        first = self._normalize_counts(self._complete_counts + 1, self._complete_counts, 0.0)
        for table, values in zip(self.split_tables(first), specified, strict=True):
            if values is not None:
                table[...] = values
        if (first[self._fixed_counts > 0] == 0).any():
            self._original_data.reduce(_check_structural_zeros, self._batch, self.split_tables(first))
        free = [node for node in self._inferred if specified[node] is None]
        random_nodes = list(filter(self._is_uncounted, free))
        while True:
            tables = self.split_tables(vector := first.copy())
            for node in random_nodes:
                *parent_shape, cardinality = self._shapes[node]
                tables[node][...] = rng.dirichlet(np.full(cardinality, 2.0), parent_shape)
            yield vector
            if not (random_nodes := free):
                return

    @override
    def flatten_parameters(self, parameters: FloatArray) -> FloatArray:
        return parameters

    @override
    def find_probabilities(self, parameters: FloatArray) -> BoolArray:
        return np.ones(len(parameters), bool)

    @override
    def unflatten_parameters(self, vector: FloatArray, anchor: FloatArray) -> FloatArray:
        groups = [
            Simplex().clip(vector[span].reshape(-1, size), anchor[span].reshape(-1, size))
            for span, size in self._groups
        ]
        return np.concatenate(groups, axis=None)

    @override
    def run_e_step(self, parameters: FloatArray) -> tuple[float, FloatArray]:
        counts, is_counted = self._fixed_counts.copy(), self._fixed_counts > 0
        objective = float(counts[is_counted] @ categorical.compute_log(parameters[is_counted]))
        if self._inferred:
            packed = PackedTables.from_values(parameters[self._packed_indices])
            try:
                log_likelihood, expected = self.data.reduce(_compute_expected_counts, self._batch, packed)
            except ImpossibleDataError:  # Repeat without deduplication, so that the error has the right row.
                log_likelihood, expected = self._original_data.reduce(
                    _compute_expected_counts, self._batch, packed
                )
            objective += log_likelihood
            counts[self._packed_indices] = expected
        return objective + categorical.compute_log_prior(parameters, self.pseudocount), counts

    @override
    def run_m_step(self, parameters: FloatArray, statistics: FloatArray) -> FloatArray:
        return self._normalize_counts(statistics, parameters, self.pseudocount)

    @override
    def has_converged(self, run: RunState[FloatArray]) -> bool:
        # Counting reaches the maximum in one iteration.
        return not self._inferred or super().has_converged(run)

    def _normalize_counts(self, counts: FloatArray, previous: FloatArray, pseudocount: float) -> FloatArray:
        groups = [
            categorical.normalize_counts(
                counts[span].reshape(-1, size), previous[span].reshape(-1, size), pseudocount
            )
            for span, size in self._groups
        ]
        return np.concatenate(groups, axis=None)


def _sum_pattern_weights(shard: Shard, shape: Sequence[int]) -> Array:
    patterns = ravel_indices(list(frames.get_codes(shard) + 1), shape, shard.size)
    return np.bincount(patterns, shard.get_weights(), math.prod(shape))


def _count_complete_families(shard: Shard, batch: BatchPlan) -> tuple[float, dict[int, Array]]:
    """Return the total weight, and each family's counts over the rows in which it is complete."""
    codes, columns, counts = frames.get_codes(shard), batch.column_indices, {}
    for node in columns:
        family = batch.graph.get_family(node)
        if all(member in columns for member in family):
            indices, size = batch.compute_entry_indices(node, codes), batch.plan.get_size(family)
            if node in batch.plan.table_factors:  # Incomplete rows go to an extra bin, which is discarded.
                indices[codes[[columns[member] for member in family]].min(axis=0) < 0] = size
            counts[node] = np.bincount(indices, shard.metadata.weights, size)[:size]
    return float(shard.get_weights().sum()), counts


def _check_structural_zeros(shard: Shard, batch: BatchPlan, tables: Sequence[FloatArray]) -> None:
    scores = batch.sum_log_entries(frames.get_codes(shard), tables, batch.lookup_nodes)
    frames.raise_for_impossible_rows(shard, np.isinf(scores) & (shard.get_weights() > 0), _INITIAL_TABLES)


def _compute_expected_counts(
    shard: Shard, batch: BatchPlan, packed: PackedTables
) -> tuple[float, FloatArray]:
    weights = shard.get_weights()
    scores, counts = batch.compute_expected_counts(frames.get_codes(shard), packed, weights)
    scores[weights == 0] = 0
    frames.raise_for_impossible_rows(shard, np.isinf(scores), _INITIAL_TABLES)
    return float(weights @ scores), counts
