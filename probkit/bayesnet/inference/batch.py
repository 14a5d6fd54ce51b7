"""Inference for every row of a data frame."""

from collections.abc import Callable, Collection, Hashable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from probkit._execution.dataset import LocalDataset
from probkit._execution.shards import Shard
from probkit._input import symbols
from probkit._utils.arrays import Array, FloatArray, IntArray
from probkit._utils.resources import require_memory
from probkit.bayesnet.graph.dag import Graph
from probkit.bayesnet.inference import frames
from probkit.bayesnet.inference.batch_plan import BatchPlan
from probkit.bayesnet.inference.evidence import PSEUDOCOUNT_ADVICE
from probkit.bayesnet.inference.program import PackedTables
from probkit.bayesnet.inference.text_states import parse_state

_PLAN_CACHE_SIZE = 8


class BatchInference:
    """Answers queries for frames of evidence on tables of floats, with an LRU cache of plans.

    `check_query(targets, observed)` raises if that conditional distribution is not identifiable.
    """

    def __init__(
        self,
        graph: Graph,
        tables: Sequence[FloatArray],
        check_query: Callable[[Collection[int], Collection[int]], None],
    ) -> None:
        self.graph, self.tables, self._check_query = graph, tables, check_query
        self._get_plan = lru_cache(_PLAN_CACHE_SIZE)(self._create_plan)

    def compute_log_probabilities(self, frame: Any, n_jobs: int | None) -> FloatArray:
        """Compute the log probability of each row."""
        return self._map_shards(_score_shard, frame, (), n_jobs)

    def compute_posteriors(self, frame: Any, targets: Sequence[int], n_jobs: int | None) -> list[FloatArray]:
        """Compute an array of shape (rows, states) for each target."""
        bounds = list(accumulate((self.graph.cardinalities[node] for node in targets), initial=0))
        posteriors = self._map_shards(_compute_shard_posteriors, frame, tuple(targets), n_jobs, bounds[-1])
        return [posteriors[:, start:stop] for start, stop in pairwise(bounds)]

    def predict_states(self, frame: Any, target: int, n_jobs: int | None) -> Array:
        """Predict each row's most probable state. Text states take the type of the target's column."""
        states = self.graph.states[target]
        if (parsed := tuple(map(parse_state, states))) != states:
            with frames.open_frame(frame, self.graph, optional=[target], n_jobs=n_jobs) as (data, indices):
                values = data.reduce(_find_distinct_values, indices[target]) if target in indices else ()
            if set(parsed).difference(states).intersection(values):
                states = parsed
        return symbols.convert_names_to_array(states)[
            self._map_shards(_predict_shard, frame, (target,), n_jobs)
        ]

    def _create_plan(
        self, columns: tuple[int, ...], complete: frozenset[int], targets: tuple[int, ...]
    ) -> tuple[BatchPlan, PackedTables | None]:
        for target in targets:  # An incomplete column is summed out in some rows, so it counts as a target.
            self._check_query({target, *columns} - (observed := complete - {target}), observed)
        if not targets:
            self._check_query(columns, ())
        batch = BatchPlan(self.graph, columns, complete, targets)
        if not batch.plan.table_factors:
            return batch, None
        return batch, PackedTables.from_values(batch.row_program.pack_tables(self.tables))

    def _map_shards(
        self, task: Any, frame: Any, targets: tuple[int, ...], n_jobs: int | None, result_width: int = 1
    ) -> Any:
        """Encode the frame, run `task` on each shard, and concatenate the results."""
        with frames.open_frame(frame, self.graph, optional=targets, n_jobs=n_jobs) as (data, column_indices):
            if isinstance(data, LocalDataset):  # Two copies: the shards' results and their concatenation.
                description = f"A result of shape ({data.n_rows:,}, {result_width:,})"
                require_memory(16 * data.n_rows * result_width, description, "Pass fewer rows at a time.")
            if len(targets) == 1:
                column_indices.pop(targets[0], None)
            data, columns, complete = frames.encode_dataset(data, self.graph, column_indices)
            batch, packed = self._get_plan(columns, complete, targets)
            return frames.reshard_dataset(data, batch.cost).stack(task, batch, self.tables, packed)


def _score_shard(
    shard: Shard, batch: BatchPlan, tables: Sequence[FloatArray], packed: PackedTables | None
) -> FloatArray:
    codes = frames.get_codes(shard)
    scores = batch.sum_log_entries(codes, tables, batch.lookup_nodes)
    return scores if packed is None else scores + batch.compute_log_probabilities(codes, packed)


def _compute_shard_posteriors(
    shard: Shard, batch: BatchPlan, tables: Sequence[FloatArray], packed: PackedTables
) -> FloatArray:
    codes = frames.get_codes(shard)
    posteriors = batch.compute_posteriors(codes, packed)
    nodes_with_zeros = [node for node in batch.lookup_nodes if not tables[node].all()]
    is_impossible = np.isnan(posteriors).any(axis=0) | np.isinf(
        batch.sum_log_entries(codes, tables, nodes_with_zeros)
    )
    frames.raise_for_impossible_rows(
        shard, is_impossible, "the network, so it has no posterior", PSEUDOCOUNT_ADVICE
    )
    return posteriors.T


def _predict_shard(
    shard: Shard, batch: BatchPlan, tables: Sequence[FloatArray], packed: PackedTables
) -> IntArray:
    return _compute_shard_posteriors(shard, batch, tables, packed).argmax(axis=1)


def _find_distinct_values(shard: Shard, column_index: int) -> set[Hashable]:
    return symbols.find_distinct_values(shard.rows.get_encoded_column(column_index))
