"""Encoding of categorical values of any type (symbols, states, labels) as the integer codes of kernels."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from datetime import datetime, timezone
from typing import Any

import numpy as np

from probkit._utils.arrays import Array, BoolArray, IntArray
from probkit._utils.errors import format_value, format_values

MISSING = -1
_UNKNOWN = -2
_MIN_VECTORIZED_LENGTH = 64  # A shorter column is encoded faster by dict lookups.
_MAX_LOOKUP_TABLE_SIZE = 1 << 16


class DictionaryEncodedColumn:
    """A frame's column of strings, times or categories, as `codes` that index `values`, or are MISSING.

    A data frame library computes the codes much faster than Python can hash one object for each row.
    `categories` holds the values in order if the column's dtype declares them, and is None otherwise.
    """

    def __init__(
        self, codes: IntArray, values: Array, categories: tuple[Hashable, ...] | None = None
    ) -> None:
        self.codes, self.values, self.categories = codes, values, categories

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> DictionaryEncodedColumn:
        return DictionaryEncodedColumn(self.codes[rows], self.values, self.categories)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.append(self.values, np.array([None])).take(self.codes)

    @property
    def dtype(self) -> Any:
        """The dtype of the decoded column."""
        return self.values.dtype

    @staticmethod
    def concatenate(parts: Sequence[DictionaryEncodedColumn]) -> DictionaryEncodedColumn:
        """Concatenate selections from one column, which share its dictionary."""
        codes = np.concatenate([part.codes for part in parts])
        return DictionaryEncodedColumn(codes, parts[0].values, parts[0].categories)


def is_missing(value: Any) -> bool:
    """Check whether a value is None, NaN, NaT or pandas' NA."""
    return value is None or ((is_equal := value == value) is not True and is_equal is not np.True_)


def find_missing(column: Array) -> BoolArray:
    """Return the mask of missing values."""
    if column.dtype == object:
        return np.fromiter(map(is_missing, column.flat), bool, column.size).reshape(column.shape)
    return np.asarray(column != column)


def validate_categories(names: Iterable[Any], description: str) -> tuple[Hashable, ...]:
    """Convert user-specified categories to Python scalars, and reject duplicates and missing values."""
    names = tuple(name.item() if isinstance(name, np.generic) else disambiguate_time(name) for name in names)
    seen = set()
    for name in names:
        if name in seen or is_missing(name):
            problem = "is listed twice" if name in seen else "marks a missing value, so it cannot be a name"
            raise ValueError(f"{format_value(name)} in {description} {problem}.")
        seen.add(name)
    return names


def find_distinct_values(column: Array | DictionaryEncodedColumn) -> set[Hashable]:
    """Return the distinct non-missing values. The sets of several shards merge by union."""
    if isinstance(column, DictionaryEncodedColumn):
        is_present = np.zeros(len(column.values) + 1, bool)  # MISSING indexes the last entry.
        is_present[column.codes] = True
        column = column.values[is_present[:-1]]
    if value_range := _find_lookup_range(column):
        counts = np.bincount(_compute_offsets(column, value_range))
        return {value_range[offset] for offset in np.flatnonzero(counts).tolist()}
    values = set(column.tolist()) if column.dtype == object else np.unique_values(column).tolist()
    if any(map(_is_ambiguous_time, values)):
        values = set(map(disambiguate_time, column.tolist()))
    return {_normalize_value(value) for value in values if not is_missing(value)}


def _normalize_value(value: Any) -> Hashable:
    """Convert to a Python scalar. Integral floats become ints, since a NaN makes an integer column float."""
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _is_ambiguous_time(value: Any) -> bool:
    """Check for a local time that occurs twice, at the end of daylight saving time."""
    return (
        isinstance(value, datetime)
        and value.tzinfo is not None
        and value.utcoffset() != value.replace(fold=1 - value.fold).utcoffset()
    )


def disambiguate_time(value: Any) -> Any:
    """Give an ambiguous local time a fixed UTC offset, since Python compares its two instants as equal."""
    return value.astimezone(timezone(value.utcoffset())) if _is_ambiguous_time(value) else value


def _find_lookup_range(column: Array) -> range | None:
    """Return the value range of a long integer column, if it is small enough for a lookup table."""
    if column.dtype.kind not in "iu" or len(column) < _MIN_VECTORIZED_LENGTH:
        return None
    low, high = int(column.min()), int(column.max())
    low = 0 if 0 <= low < _MIN_VECTORIZED_LENGTH else low  # A range from zero needs no subtraction.
    is_small = high - low < min(_MAX_LOOKUP_TABLE_SIZE, len(column))
    return range(low, high + 1) if is_small and high < 2**63 else None


def _compute_offsets(column: Array, value_range: range) -> IntArray:
    if value_range.start:
        return np.subtract(column, value_range.start, dtype=np.intp, casting="unsafe")
    return column.astype(np.intp, copy=False)


def sort_categories(names: Iterable[Any]) -> tuple[Hashable, ...]:
    """Sort categories. If their types are not comparable, sort by type name and then as strings."""
    try:
        return tuple(sorted(names))
    except TypeError:
        return tuple(sorted(names, key=lambda name: (type(name).__name__, str(name))))


def encode_categories(
    column: Array | DictionaryEncodedColumn,
    names: Sequence[Hashable],
    noun: str,
    format_location: Callable[[int], str],
    allow_missing: bool = True,
    remedy: str = "",
) -> IntArray:
    """Return each value's index in `names` as int32, or MISSING.

    An unknown value raises a ValueError that includes `noun` ("symbol"), `format_location(row)` and `remedy`.
    """
    if _is_already_encoded(column, names):
        return np.asarray(column).astype(np.int32)
    code_table = _CodeTable(zip(names, range(len(names)), strict=True))
    if isinstance(column, DictionaryEncodedColumn):
        codes = code_table.encode_values([*column.values, None]).take(column.codes)
    elif column.dtype == object or len(column) < _MIN_VECTORIZED_LENGTH:
        codes = code_table.encode_values(column.tolist())
    elif value_range := _find_lookup_range(column):
        codes = code_table.encode_values(value_range).take(_compute_offsets(column, value_range), mode="clip")
    else:
        values = np.sort(np.unique_values(column))
        codes = code_table.encode_values(values.tolist()).take(values.searchsorted(column), mode="clip")
    if codes.min(initial=0) < (MISSING if allow_missing else 0):
        row = int(codes.argmin())
        if codes[row] == MISSING:
            raise ValueError(f"the {noun} at {format_location(row)} is missing, but it is required.")
        missing_hint = "; pass None for a missing value" if allow_missing else ""
        raise ValueError(
            f"unknown {noun} {format_value(np.asarray(column)[row])} at {format_location(row)}. "
            f"The valid values are {format_values(names)}{missing_hint}. {remedy}".rstrip()
        )
    return codes


def _is_already_encoded(column: Array | DictionaryEncodedColumn, names: Sequence[Hashable]) -> bool:
    """Check whether `names` is (0, 1, …) and `column` contains only those integers."""
    if (
        column.dtype != np.int64
        or isinstance(column, DictionaryEncodedColumn)
        or names != tuple(range(len(names)))
    ):
        return False
    # Viewed as unsigned, a negative value exceeds any length.
    return bool(np.maximum.reduce(column.view(np.uint64), initial=0) < len(names))


class _CodeTable(dict[Hashable, int]):
    def __missing__(self, value: Hashable) -> int:
        if _is_ambiguous_time(value):
            return self[disambiguate_time(value)]
        return MISSING if is_missing(value) else _UNKNOWN

    def encode_values(self, values: Sequence[Hashable]) -> IntArray:
        return np.fromiter(map(self.__getitem__, values), np.int32, len(values))


def convert_names_to_array(names: Sequence[Hashable]) -> Array:
    """Convert categories to a 1-D array that decodes by indexing. Mixed types give an object array."""
    if {type(name) for name in names} in ({int}, {float}, {bool}, {str}):
        array = np.array(names)
        if array.tolist() == list(names):
            return array
    return np.fromiter(names, object, len(names))
