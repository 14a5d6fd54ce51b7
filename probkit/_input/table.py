"""One representation for lists, arrays, sparse matrices, frames and dicts of columns."""

import copy
import math
from collections.abc import Hashable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from datetime import date, time, timedelta
from typing import Any, Self

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_into_series
from scipy import sparse

from probkit._input.alignment import align_rows, describe_string_argument
from probkit._input.containers import convert_to_array, convert_to_canonical_csr, normalize_container
from probkit._input.series import convert_frame, convert_series
from probkit._input.symbols import DictionaryEncodedColumn, find_missing
from probkit._utils.arrays import Array, view_readonly
from probkit._utils.errors import format_value, format_values

# Kernels are compiled for these dtypes. Other numbers are converted to float64.
_KERNEL_DTYPES = (np.dtype(np.float64), np.dtype(np.float32), np.dtype(np.uint8))
_ARRAY_TYPES = (np.ndarray, list, tuple)
_NON_NUMERIC_TYPES = (str, bytes, np.datetime64, np.timedelta64, date, time, timedelta)
_MAX_FLOAT = float(np.finfo(np.float64).max)


@dataclass(frozen=True)
class ColumnSchema:
    """The columns and the container type of a model's training data."""

    count: int
    names: tuple[Hashable, ...] | None = None
    is_1d: bool = False  # Whether the input was 1-D.
    library: str | None = None  # "pandas", "polars" or "pyarrow", if the input was a frame.
    #: If `names` were selected from the input: all of its column names, or a range if it had none.
    source: Sequence[Hashable] | None = None
    #: The name and the categories of each polars Enum column.
    enums: tuple[tuple[Hashable, tuple[Hashable, ...]], ...] = ()

    @property
    def positions(self) -> list[int]:
        """The index of each column in the input."""
        if self.source is None or self.names is None:
            return list(range(self.count))
        return [self.source.index(name) for name in self.names]


@dataclass(slots=True)
class Table:
    """Unvalidated rows and columns, with their offset in the input for error messages."""

    values: Any  # A 2-D array, a CSR array, or a tuple of 1-D columns that may differ in dtype.
    names: tuple[Hashable, ...] | None = None
    is_1d: bool = False
    first_row: int = 0
    label: str = "X"  # The argument's name in error messages.
    library: str | None = None
    source: Sequence[Hashable] | None = None  # As in ColumnSchema.

    @classmethod
    def from_input(cls, X: Any, label: str = "X", selected_names: Sequence[Hashable] | None = None) -> Table:
        """Wrap `X`, without a copy where its layout allows. A frame converts only `selected_names`."""
        if isinstance(X, Table):
            return X
        # Arrays are tested first, since the tests for other containers are slow.
        is_array = isinstance(X, _ARRAY_TYPES)
        table = cls._from_array(X, label) if is_array else cls._from_container(X, label, selected_names)
        if table.width == 0:
            raise ValueError(
                f"{label} has 0 feature(s) (shape=({len(table)}, 0)) while a minimum of 1 is required."
            )
        if len(table) == 0:
            raise ValueError(f"{label} has no rows.")
        return table

    @classmethod
    def _from_container(cls, X: Any, label: str, selected_names: Sequence[Hashable] | None) -> Table:
        X = normalize_container(X)
        if hasattr(type(X), "to_dask_array"):  # NumPy would compute the frame and drop its column names.
            raise TypeError(f"{label} is a Dask frame; pass {label}.to_dask_array(), or {label}.compute().")
        if isinstance(X, DictionaryEncodedColumn):
            return cls((X,), is_1d=True, label=label)
        if sparse.issparse(X):
            return cls(convert_to_canonical_csr(X, label), label=label)
        if is_into_dataframe(X):
            frame = nw.from_native(X, eager_only=True)
            values = convert_frame(frame, selected_names)
            return cls(values, tuple(frame.columns), label=label, library=frame.implementation.value)
        if isinstance(X, Mapping):
            return cls._from_mapping(X, label)
        if is_into_series(X):
            series = nw.from_native(X, series_only=True)
            return cls((convert_series(series.to_native(), series.name),), is_1d=True, label=label)
        return cls._from_array(X, label)

    @classmethod
    def _from_mapping(cls, X: Mapping[Hashable, Any], label: str) -> Table:
        labels = {name: f"{label}[{name!r}]" for name in X}
        if scalars := [labels[name] for name in X if not isinstance(X[name], Sized)]:
            raise ValueError(f"{scalars[0]} must be a column, with a value for each row, such as a list.")
        n_rows = len(next(iter(X.values()), ()))
        columns = tuple(read_column(align_rows(X[name], X, labels[name]), labels[name], n_rows) for name in X)
        return cls(columns, tuple(X), label=label)

    @classmethod
    def _from_array(cls, X: Any, label: str) -> Table:
        array = convert_to_array(X, label)
        if array.ndim == 0 and array.dtype == object:
            raise TypeError(
                f"{label} must be an array, a list, a dict of columns or a frame in memory; "
                f"got a {type(X).__name__}."
            )
        if array.ndim not in (1, 2):
            raise ValueError(f"{label} must be 1-D or 2-D (rows, columns); got shape {array.shape}.")
        return cls(array[:, None] if array.ndim == 1 else array, is_1d=array.ndim == 1, label=label)

    def __len__(self) -> int:
        if isinstance(self.values, tuple):
            return len(self.values[0]) if self.values else 0
        return int(self.values.shape[0])

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.values) if isinstance(self.values, tuple) else int(self.values.shape[1])

    @property
    def is_sparse(self) -> bool:
        """Whether `values` is a CSR array."""
        return isinstance(self.values, sparse.csr_array)

    @property
    def columns(self) -> ColumnSchema:
        """The schema that a fitted model stores."""
        is_polars = self.library == "polars" and isinstance(self.values, tuple)
        enums = tuple(
            (name, column.categories)
            for name, column in (zip(self.names or (), self.values, strict=False) if is_polars else ())
            if isinstance(column, DictionaryEncodedColumn) and column.categories
        )
        return ColumnSchema(self.width, self.names, self.is_1d, self.library, self.source, enums)

    def __getitem__(self, rows: slice | Array) -> Self:
        """Select rows: a view for a slice, and a copy for an array of indices."""
        if isinstance(self.values, tuple):
            values = tuple(column[rows] for column in self.values)
        else:
            values = take_rows(self.values, rows)
        first_row = self.first_row + ((rows.start or 0) if isinstance(rows, slice) else 0)
        return replace(self, values=values, first_row=first_row)

    def get_column(self, index: int) -> Array:
        """Return a column as a 1-D array."""
        return np.asarray(self.get_encoded_column(index))

    def get_encoded_column(self, index: int) -> Array | DictionaryEncodedColumn:
        """Return a column without decoding it, which is the faster input for the functions in `symbols`."""
        if isinstance(self.values, tuple):
            return self.values[index]
        return self.values[:, [index]].toarray()[:, 0] if self.is_sparse else self.values[:, index]

    def select(self, names: Sequence[Hashable]) -> Self:
        """Select columns in the order of `names`. Unnamed columns are named by their indices."""
        index_by_name = {name: index for index, name in enumerate(self.names or range(self.width))}
        if missing_names := [name for name in names if name not in index_by_name]:
            raise ValueError(
                f"{self.label} has no column {format_values(missing_names)}. "
                f"Its columns are {format_values(index_by_name)}."
            )
        indices = [index_by_name[name] for name in names]
        values = self.values[:, indices] if self.is_sparse else tuple(map(self.get_encoded_column, indices))
        return replace(self, values=values, names=tuple(names))

    def align_columns(self, schema: ColumnSchema, model_name: str) -> Self:
        """Order the columns as in a fitted model's `schema`: by name if both have names."""
        if self.names is not None and schema.names is not None and self.names != schema.names:
            if set(self.names) != set(schema.names):
                raise ValueError(
                    f"{self.label} has the columns {format_values(self.names)}, "
                    f"but {model_name} was fitted on {format_values(schema.names)}."
                )
            return self.select(schema.names)
        if self.width != schema.count:
            remedy = " Reshape your data to (1, -1) if it is a single row." if self.is_1d else ""
            raise ValueError(
                f"{self.label} has {self.width} features, but {model_name} is expecting {schema.count} "
                f"features as input.{remedy}"
            )
        return self if schema.names is None else replace(self, names=schema.names)

    def to_numeric_array(self, *, allow_missing: bool = False, max_magnitude: float = _MAX_FLOAT) -> Any:
        """Convert to a read-only C-contiguous array of float64, float32 or uint8, or to float64 CSR.

        Missing values become NaN. Strings, infinity and magnitudes above `max_magnitude` raise a ValueError.
        """
        values = self.to_unchecked_array()
        entries = values.data if self.is_sparse else values
        # The Euclidean norm bounds every magnitude, and takes a single pass.
        if entries.dtype.kind == "f" and not math.sqrt(np.vdot(entries, entries)) <= max_magnitude:
            self.raise_for_invalid_values(values, np.isinf(entries), "infinity is not allowed")
            reason = f"the maximum magnitude is {max_magnitude:g}; rescale the data"
            self.raise_for_invalid_values(values, np.abs(entries) > np.float64(max_magnitude), reason)
            if not allow_missing:
                reason = "this model does not support missing values (NaN)"
                self.raise_for_invalid_values(values, np.isnan(entries), reason)
        return values

    def to_unchecked_array(self) -> Any:
        """Convert like `to_numeric_array`, but leave the check for NaN and infinity to the caller."""
        if self.is_sparse:
            return self.values.astype(np.float64, copy=False)
        return view_readonly(self._to_dense_array())

    def _to_dense_array(self) -> Array:
        if isinstance(self.values, np.ndarray) and self.values.dtype in _KERNEL_DTYPES:
            return np.ascontiguousarray(self.values)
        parts = self.values if isinstance(self.values, tuple) else (self.values,)
        dtypes = {np.dtype(np.uint8) if part.dtype == bool else part.dtype for part in parts}
        dtype = dtypes.pop() if len(dtypes) == 1 and dtypes <= set(_KERNEL_DTYPES) else np.dtype(np.float64)
        if not isinstance(self.values, tuple) and self.values.dtype.kind in "biuf":
            return np.ascontiguousarray(self.values, dtype)
        values = np.empty((len(self), self.width), dtype)
        for index in range(self.width):
            values[:, index] = self._get_numeric_column(index)
        return values

    def _get_numeric_column(self, index: int) -> Array:
        column = self.get_encoded_column(index)
        if isinstance(column, DictionaryEncodedColumn) and all(
            isinstance(value, int | float) for value in column.values
        ):
            return np.append(column.values.astype(np.float64), np.nan).take(column.codes)
        column = np.asarray(column)
        if column.dtype.kind in "biuf":
            return column
        if column.dtype.kind == "c":
            raise ValueError(f"Complex data not supported, as at {self.format_location(0, index)}.")
        for row, value in enumerate(column):
            if isinstance(value, _NON_NUMERIC_TYPES):
                raise ValueError(
                    f"{format_value(value)} at {self.format_location(row, index)} is not a number."
                )
        return np.where(find_missing(column), np.nan, column).astype(np.float64)

    def raise_for_invalid_values(self, values: Any, is_invalid: Array, reason: str) -> None:
        """Raise a ValueError for the first invalid value. For CSR, `is_invalid` masks `values.data`."""
        if not is_invalid.any():
            return
        if sparse.issparse(values):
            entry = int(is_invalid.argmax())
            row, column = values.indptr.searchsorted(entry, "right") - 1, values.indices[entry]
            value = values.data[entry]
        else:
            row, column = np.argwhere(is_invalid)[0]
            value = values[row, column]
        raise ValueError(f"{format_value(value)} at {self.format_location(row, column)}: {reason}.")

    def format_location(self, row: int, position: int = 0) -> str:
        """Describe a row and the column at `position` in the original input, for an error message."""
        suffix = (
            "" if self.is_1d else f", column {format_value(self.names[position] if self.names else position)}"
        )
        return f"row {self.first_row + row}{suffix} of {self.label}"


def take_rows(values: Any, rows: slice | Array) -> Any:
    """Return `values[rows]`. Unlike SciPy's indexing, a slice of a CSR array shares its data and indices."""
    if not (isinstance(values, sparse.csr_array) and isinstance(rows, slice)):
        return values[rows]
    start, stop, _ = rows.indices(values.shape[0])
    if stop - start == values.shape[0]:
        return values
    # SciPy's constructor would scan and copy the entries. Resizing a shallow copy takes constant time.
    view = copy.copy(values)
    view.resize(stop - start, values.shape[1])
    first_entry, stop_entry = values.indptr[start], values.indptr[stop]
    view.data, view.indices = values.data[first_entry:stop_entry], values.indices[first_entry:stop_entry]
    view.indptr = values.indptr[start : stop + 1] - first_entry
    return view


def validate_row_vector(values: Any, label: str, n_rows: int) -> Array:
    """Convert a per-row argument, such as `groups`, to a 1-D array of length `n_rows`."""
    return np.asarray(read_column(values, label, n_rows))


def read_column(values: Any, label: str, n_rows: int) -> Array | DictionaryEncodedColumn:
    """Read a column of `n_rows` values, such as labels or inputs, and keep its declared categories."""
    if isinstance(values, str) and len(values) != n_rows:  # Otherwise it has one symbol for each row.
        raise ValueError(describe_string_argument(values, label))
    table = Table.from_input(values, label)
    if (len(table), table.width) != (n_rows, 1):
        raise ValueError(
            f"{label} must have one value for each of the {n_rows} rows; "
            f"got shape {(len(table), table.width)}."
        )
    return table.get_encoded_column(0)
