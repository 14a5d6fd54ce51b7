"""The column of X that identifies sequences, and values that are indexed by its ids."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from probkit._input.alignment import align_rows
from probkit._input.sequences import compute_sequence_bounds
from probkit._input.table import ColumnSchema, Table, validate_row_vector
from probkit._utils.arrays import is_dask_array
from probkit._utils.errors import format_value, format_values


def find_group_column(
    X: Any, group_column: Hashable, schema: ColumnSchema | None, is_required: bool
) -> tuple[Any, tuple[Hashable, ...] | None]:
    """Return the ids in `group_column` and the names of the other columns, or (None, None) if X lacks it."""
    if not isinstance(group_column, Hashable):
        raise TypeError(
            f"group_column must be the name or index of a column; got a {type(group_column).__name__}. "
            "Pass the ids themselves as groups= to each method."
        )
    table = None if is_dask_array(X) else Table.from_input(X, selected_names=[group_column])
    width = table.width if table is not None else X.shape[1] if X.ndim == 2 else 1
    names = None if table is None else table.names
    if names is None:  # An array is assumed to have the columns of the fitted data.
        names = tuple(range(width))
        if schema is not None and schema.source is not None:
            # With `schema.count` columns it has only the observations, like the result of `sample`.
            names = {schema.count: schema.names, len(schema.source): tuple(schema.source)}.get(width) or names
    if group_column not in names or width == 1:
        if is_required:
            raise ValueError(
                f"group_column={format_value(group_column)} must be a column of X in addition to the "
                f"observations, but X has the columns {format_values(names)}. "
                "Add the column, or pass lengths= or groups=."
            )
        return None, None
    index = names.index(group_column)
    return X[:, index] if table is None else table.get_column(index), names[:index] + names[index + 1 :]


def is_indexed(values: Any) -> bool:
    """Return whether `values` is a mapping or a pandas object."""
    return isinstance(values, Mapping) or hasattr(values, "iloc")


def align_to_groups(values: Any, label: str, groups: Any, X: Any) -> Any:
    """Order the entries of a mapping, or the rows of a pandas object, by the sequences' ids."""
    groups = groups.compute() if is_dask_array(groups) else align_rows(groups, X, "groups")
    groups = validate_row_vector(groups, "groups", len(groups))
    ids = groups[compute_sequence_bounds(len(groups), groups=groups)[:-1]].tolist()
    keys = list(values if isinstance(values, Mapping) else values.index)
    indices = {key: index for index, key in enumerate(keys)}
    if missing_ids := [group for group in ids if group not in indices]:
        if not isinstance(values, Mapping) and keys == list(range(len(ids))):
            return values.to_numpy()  # A default index is treated as positional.
        raise ValueError(
            f"{label} has no entry for the group {format_values(missing_ids)}; its index is "
            f"{format_values(keys)}. Index it by group id, or pass an array in the order of the sequences."
        )
    if len(indices) < len(keys):
        raise ValueError(f"the index of {label} repeats a group id; it needs one entry for each sequence.")
    if isinstance(values, Mapping):
        return [values[group] for group in ids]
    selected = values.iloc[np.array([indices[group] for group in ids])]
    return selected.to_numpy() if selected.ndim == 1 else selected
