"""Conversion of data frames to datasets of state indices."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from probkit._execution.dataset import Dataset
from probkit._execution.factory import create_dataset
from probkit._execution.shards import Cost, Shard
from probkit._input import symbols
from probkit._utils.arrays import BoolArray, IntArray
from probkit._utils.errors import ImpossibleDataError, format_values
from probkit.bayesnet.graph.dag import Graph
from probkit.bayesnet.inference.text_states import substitute_values


@contextmanager
def open_frame(
    frame: Any, graph: Graph, *, optional: Sequence[int] = (), n_jobs: int | None, weights: Any = None
) -> Iterator[tuple[Dataset, dict[int, int]]]:
    """Yield the dataset and {node: column index}. Unnamed columns have the names 0, 1, ….

    A column that matches no node may be misspelt, so it is ignored only if every node outside
    `optional` has a column.
    """
    with create_dataset(
        frame, lambda table: Cost(8 * table.width, 10e3 * table.width), n_jobs=n_jobs, weights=weights
    ) as data:
        names = data.columns.names or range(data.columns.count)
        nodes = list(map(graph.find_index, names))
        column_indices = {node: index for index, node in enumerate(nodes) if node is not None}
        unknown = [name for name, node in zip(names, nodes, strict=True) if node is None]
        if unknown and (absent := set(range(len(graph.names))).difference(column_indices, optional)):
            if not data.columns.names:
                raise ValueError(
                    f"the frame has no column names, but the nodes are {format_values(graph.names)}. "
                    "Pass a data frame, or a dict of {node: column}."
                )
            raise ValueError(
                f"the frame's columns {format_values(unknown)} are not nodes, and the nodes "
                f"{format_values(graph.names[node] for node in sorted(absent))} have no column. "
                "Name each column as its node, and drop the others."
            )
        yield data, dict(sorted(column_indices.items()))


def encode_dataset(
    data: Dataset, graph: Graph, column_indices: dict[int, int]
) -> tuple[Dataset, tuple[int, ...], frozenset[int]]:
    """Return the rows as state indices, the node of each column, and the nodes with no missing value.

    A column in which every value is missing is dropped.
    """
    states = [graph.states[node] for node in column_indices]
    data = data.transform(_encode_shard, list(column_indices.values()), states)
    missing_counts = dict(zip(column_indices, data.reduce(_count_missing).tolist(), strict=True))
    if data.n_rows in missing_counts.values():
        data = data.transform(_select_columns, [count < data.n_rows for count in missing_counts.values()])
    columns = tuple(node for node, count in missing_counts.items() if count < data.n_rows)
    return data, columns, frozenset(node for node, count in missing_counts.items() if count == 0)


def get_codes(shard: Shard) -> IntArray:
    """Return the state indices of an encoded shard, with shape (columns, rows)."""
    return np.ascontiguousarray(shard.rows.T)


def reshard_dataset(data: Dataset, cost: Cost) -> Dataset:
    """Split the data again for the plan's `cost`, which is unknown until the rows have been encoded."""
    if data.in_memory and cost.count_shards(data.n_rows) >= 4 * data.n_shards:
        return data.create_local_dataset(data.gather_rows(), cost)
    return data


def raise_for_impossible_rows(shard: Shard, is_impossible: BoolArray, model: str, advice: str = "") -> None:
    """Raise `ImpossibleDataError` for the first impossible row. `model` describes the tables."""
    if is_impossible.any():
        row = shard.first_row + int(is_impossible.argmax())
        raise ImpossibleDataError(f"row {row} of the frame has probability zero under {model}.{advice}")


def _encode_shard(shard: Shard, column_indices: Sequence[int], states: Sequence[Sequence[Hashable]]) -> Shard:
    dtype = np.int8 if max(map(len, states), default=0) <= np.iinfo(np.int8).max else np.int32
    table, codes = shard.rows, np.empty((len(column_indices), shard.size), dtype)
    for output, index, node_states in zip(codes, column_indices, states, strict=True):
        output[:] = _encode_column(
            table.get_encoded_column(index), node_states, partial(table.format_location, position=index)
        )
    return shard.replace(rows=codes.T)


def _encode_column(
    column: Any, states: Sequence[Hashable], format_location: Callable[[int], str]
) -> IntArray:
    with suppress(ValueError):
        return symbols.encode_categories(column, states, "state", format_location)
    states = substitute_values(states, symbols.find_distinct_values(column))
    remedy = "To allow a state that the training data lacks, declare it and fit with pseudocount above 0."
    return symbols.encode_categories(column, states, "state", format_location, remedy=remedy)


def _count_missing(shard: Shard) -> IntArray:
    return np.array([np.count_nonzero(column) for column in get_codes(shard) < 0], np.int64)


def _select_columns(shard: Shard, mask: list[bool]) -> Shard:
    return shard.replace(rows=shard.rows.T[mask].T)
