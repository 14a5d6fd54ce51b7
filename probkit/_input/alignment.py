"""Alignment of per-row arguments with the rows of X, by pandas index."""

from collections.abc import Mapping
from typing import Any

from narwhals.dependencies import is_pandas_dataframe, is_pandas_series

from probkit._utils.errors import format_values


def align_rows(values: Any, X: Any, name: str) -> Any:
    """Return `values`, the argument `name`, in the row order of X.

    If both have pandas indexes with the same labels in different orders, `values` is reindexed.
    Anything else, including None, is returned unchanged, to be read by position.
    """
    if not _has_index(values) or (index := _get_index(X)) is None or index.equals(values.index):
        return values
    if len(index) != len(values) or not (index.isin(values.index).all() and values.index.isin(index).all()):
        return values
    if not index.is_unique:
        row = next(row for row, (a, b) in enumerate(zip(index, values.index, strict=True)) if a != b)
        raise ValueError(
            f"the index of {name} differs from the index of X from row {row} "
            f"({format_values(values.index[row : row + 3])} and {format_values(index[row : row + 3])}), "
            f"and duplicate labels cannot be aligned. Reorder {name}, or pass {name}.to_numpy() to read it "
            "by position."
        )
    return values.reindex(index)


def describe_string_argument(value: str, name: str) -> str:
    """Return the error message for a column name that was passed in place of the column."""
    alternative = f", or construct the HMM with group_column={value!r}" if name == "groups" else ""
    return (
        f"{name} must have one value for each row; got the string {value!r}. "
        f"Pass the column itself, as in {name}=frame[{value!r}]{alternative}."
    )


def _has_index(values: Any) -> bool:
    return hasattr(values, "iloc") and (is_pandas_series(values) or is_pandas_dataframe(values))


def _get_index(X: Any) -> Any:
    """Return the index of X, or of the first Series in a dict of columns, or None."""
    candidates = X.values() if isinstance(X, Mapping) else (X,)
    return next((candidate.index for candidate in candidates if _has_index(candidate)), None)
