"""Alignment of labelled parameter values (series, frames, dicts) with the model's states and columns."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import narwhals as nw
from narwhals.dependencies import is_into_dataframe

from probkit._input import symbols
from probkit._input.table import ColumnSchema
from probkit._utils.errors import format_values
from probkit.families import Family

type Labels = Sequence[Hashable]


def infer_names(values: Mapping[str, Any]) -> tuple[Hashable, ...] | None:
    """Return the labels of the first labelled value as state names. The integers 0 to K − 1 are not names."""
    for name, value in values.items():
        for item in _get_items(value):
            for labels in _get_row_labels(item), _get_column_labels(item) if hasattr(item, "iloc") else None:
                if labels is not None and not _are_indices(labels):
                    return symbols.validate_categories(labels, f"the labels of {name}")
    return None


def align_states(value: Any, name: str, names: Labels | None, is_square: bool = False) -> Any:
    """Reorder the last axis of `value`, or both if `is_square`, to match `names` (by default 0, 1, …)."""
    if isinstance(value, list | tuple):
        return [align_states(item, name, names, is_square) for item in value] if _has_labels(value) else value
    if not _has_labels(value):
        return value
    row_labels, columns = _get_row_labels(value), _get_column_labels(value)
    if columns is None:
        assert row_labels is not None
        entries = list(value.values()) if isinstance(value, Mapping) else value.tolist()
        order = _require_order(row_labels, names, name)
        return [align_states(entries[index], name, names) for index in order]
    if row_labels is None and _find_order(columns, names or ()) is None:
        return value  # polars and Arrow give every column a name, even if the user specified none.
    if not is_square:
        return _take_columns(value, _require_order(columns, names, name))
    # An axis without labels is in the order of the other.
    default_labels = list(range(len(columns)))
    if row_labels is None or (row_labels == default_labels and not _are_indices(columns)):
        row_labels = columns
    elif columns == default_labels and not _are_indices(row_labels):
        columns = row_labels
    if len(value) != len(default_labels):
        return value  # Shape validation rejects it later.
    value = _take_columns(value, _require_order(columns, names, name))
    return _take_rows(value, _require_order(row_labels, names, name))


def align_family(family: Family, names: Labels | None, columns: ColumnSchema | None) -> Family | None:
    """Reorder the family's labelled values to match the component names and the data's columns.

    Return None if it has no labelled value.
    """
    values = {name: value for name, value in family.parameters.items() if _has_labels(value)}
    if not values:
        return None
    column_names = () if columns is None else columns.names or range(columns.count)
    # A family that selects columns has values for a subset of them.
    uses_all_columns = family._column_names is None
    aligned, reference_labels = {}, None
    for name, value in values.items():
        if isinstance(value, list | tuple):
            aligned[name] = [_align_columns(item, name, column_names, uses_all_columns) for item in value]
            continue
        row_labels, column_labels = _get_row_labels(value), _get_column_labels(value)
        if column_labels is not None:
            value = _align_columns(value, name, column_names, uses_all_columns)
        if row_labels is not None and not _is_square_in_columns(row_labels, column_labels):
            reference_labels = reference_labels or row_labels
            value = _align_components(
                value, name, row_labels, names or range(len(row_labels)), reference_labels
            )
        aligned[name] = value
    return family._with_parameters(aligned)


def _align_components(
    value: Any, name: str, row_labels: Labels, names: Labels, reference_labels: Labels
) -> Any:
    order = _find_order(row_labels, names)
    if order is None and len(row_labels) == len(names) and _are_strings(row_labels) and _are_strings(names):
        order = _require_order(row_labels, names, name)
    # Other labels, such as the row numbers of sampled means, only have to agree among the values.
    return _take_rows(value, order or _find_order(row_labels, reference_labels) or range(len(row_labels)))


def _align_columns(value: Any, name: str, column_names: Labels, uses_all_columns: bool) -> Any:
    row_labels, columns = _get_row_labels(value), _get_column_labels(value)
    if (labels := row_labels if columns is None else columns) is None:
        return value
    label_set = set(labels)
    order = _find_order(labels, [column for column in column_names if column in label_set])
    must_match = uses_all_columns and hasattr(value, "iloc") and len(labels) == len(column_names) > 1
    if order is None and must_match and _are_strings(labels) and _are_strings(column_names):
        raise ValueError(
            f"{name} has the columns {format_values(labels)}, but X has the columns "
            f"{format_values(column_names)}. Rename them, or pass an array to match by position."
        )
    order = order or list(range(len(labels)))
    if columns is None:
        return _take_rows(value, order)
    if row_labels is not None and _is_square_in_columns(row_labels, columns):
        value = _take_rows(value, [row_labels.index(columns[index]) for index in order])
    return _take_columns(value, order)


def _is_square_in_columns(row_labels: Labels, columns: Labels | None) -> bool:
    """Test whether both axes have the same names, as in a covariance matrix."""
    return (
        columns is not None and not _are_indices(row_labels) and _find_order(row_labels, columns) is not None
    )


def _get_items(value: Any) -> Iterable[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _has_labels(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and not isinstance(value[0], float | int) and any(map(_has_labels, value))
    return isinstance(value, Mapping) or hasattr(value, "iloc") or hasattr(value, "columns")


def _get_row_labels(value: Any) -> list[Hashable] | None:
    return (
        list(value) if isinstance(value, Mapping) else list(value.index) if hasattr(value, "iloc") else None
    )


def _get_column_labels(value: Any) -> list[Hashable] | None:
    return list(nw.from_native(value).columns) if is_into_dataframe(value) else None


def _take_rows(value: Any, order: Iterable[int]) -> Any:
    if isinstance(value, Mapping):
        entries = list(value.values())
        return [entries[index] for index in order]
    return (
        value.iloc[list(order)] if hasattr(value, "iloc") else nw.from_native(value)[list(order)].to_native()
    )


def _take_columns(frame: Any, order: list[int]) -> Any:
    return nw.from_native(frame)[:, order].to_native()


def _are_indices(labels: Labels) -> bool:
    is_integer = all(isinstance(label, Integral) and not isinstance(label, bool) for label in labels)
    return is_integer and set(labels) == set(range(len(labels)))


def _are_strings(labels: Labels) -> bool:
    return all(isinstance(label, str) for label in labels)


def _find_order(labels: Labels, expected: Labels) -> list[int] | None:
    """Return the index of each expected label, or None unless `labels` is a permutation of them."""
    indices = {label: index for index, label in enumerate(labels)}
    if len(labels) != len(expected) or indices.keys() != set(expected):
        return None
    return [indices[label] for label in expected]


def _require_order(labels: Labels, names: Labels | None, name: str) -> list[int]:
    """Return `_find_order` or raise ValueError. The integers 0 to K − 1 are accepted as state indices."""
    order = _find_order(labels, names or ())
    if order is None and _are_indices(labels):
        order = _find_order(labels, range(len(labels)))
    if order is None:
        raise ValueError(
            f"{name} is labelled {format_values(labels)}, but the model's names are "
            f"{format_values(names or range(len(labels)))}. Use each name once, or pass an array to match "
            "by position."
        )
    return order
