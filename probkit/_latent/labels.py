"""The number and the names of the components or states, and their conversion to and from indices."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from probkit._execution.dataset import Dataset
from probkit._execution.shards import Shard
from probkit._input import symbols, validation
from probkit._input.categories import CategorySummary, summarize_categories
from probkit._utils.arrays import Array, IntArray
from probkit._utils.errors import format_values


def infer_component_count(
    count_parameter: str, declared_count: int | None, implied_counts: Mapping[str, int]
) -> int | None:
    """Return the number of components or states if any argument determines it. All sources must agree."""
    counts = dict(implied_counts)
    if declared_count is not None:
        counts = {count_parameter: validation.validate_integer(declared_count, count_parameter), **counts}
    if len(set(counts.values())) > 1:
        sources = ", ".join(f"{count} by {source}" for source, count in counts.items())
        raise ValueError(f"{count_parameter} is specified inconsistently: {sources}.")
    return next(iter(counts.values()), None)


def resolve_latent_labels(
    declared_names: Any,
    labels: CategorySummary,
    count: int | None,
    count_parameter: str,
    names_parameter: str,
) -> tuple[Hashable, ...]:
    """Return the names of the components or states: `declared_names`, 0, 1, …, or the labels' categories.

    `count_parameter` and `names_parameter` are the estimator's parameter names, for error messages.
    """
    if declared_names is not None:
        return symbols.validate_categories(declared_names, names_parameter)
    observed = labels.observed
    categories = labels.infer_categories("the column of labels", f"list them in {names_parameter}=")
    if labels.declared and count in (None, len(categories)):
        return categories
    if not observed.isdisjoint((-1, "-1")):
        raise ValueError(
            'the labels include -1, which could be a name or mean "unknown". Pass None or NaN where a label '
            f"is unknown, as in np.where(y == -1, None, y). If -1 is a name, list it in {names_parameter}=."
        )
    if count is None and not observed:
        raise ValueError(f"give {count_parameter}=, or values that imply it.")
    if (
        count is not None
        and observed <= set(range(count))
        and not any(isinstance(name, bool) for name in observed)
    ):
        return tuple(range(count))
    if count not in (None, len(observed)):
        raise ValueError(
            f"{count_parameter} is {count}, but the labels are "
            f"{format_values(symbols.sort_categories(observed))}. Name them all in {names_parameter}=, "
            "and pass None where one is unknown."
        )
    return tuple(name for name in categories if name in observed)


def summarize_labels(tables: Dataset | None = None, column: str = "labels") -> CategorySummary:
    """Collect the categories of a metadata column. Without a dataset, the summary is empty."""
    return CategorySummary(set()) if tables is None else tables.reduce(_summarize_metadata_column, column)


def _summarize_metadata_column(shard: Shard, column: str) -> CategorySummary:
    return summarize_categories(getattr(shard.metadata, column))


def encode_metadata_column(shard: Shard, column: str, names: Sequence[Hashable], value_kind: str) -> IntArray:
    """Convert a metadata column to indices into `names`, with -1 for missing. Errors name `value_kind`."""
    return symbols.encode_categories(
        getattr(shard.metadata, column),
        names,
        value_kind,
        lambda row: f"row {shard.first_row + row} of {column}",
    )


def decode_labels(codes: IntArray, names: Sequence[Hashable]) -> Array:
    """Convert indices to names. A Dask array stays lazy."""
    if tuple(names) == tuple(range(len(names))) and type(names[0]) is int:
        return codes
    lookup = symbols.convert_names_to_array(names)
    if isinstance(codes, np.ndarray):
        return lookup.take(codes)
    return codes.map_blocks(lookup.take, dtype=lookup.dtype)
