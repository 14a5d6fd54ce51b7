"""Conversion of samples and imputed values to the container type of the input."""

from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_into_series
from scipy import sparse

from probkit._input import symbols
from probkit._input.alignment import align_rows
from probkit._input.containers import normalize_container
from probkit._input.table import ColumnSchema, Table
from probkit._utils.arrays import Array, BoolArray, is_dask_array, resolve_chunk_sizes


def convert_to_input_type(values: Any, columns: ColumnSchema) -> Any:
    """Convert rows to the container type of the training data: a 1-D or 2-D array, a frame or a dict."""
    if sparse.issparse(values):
        return values
    if columns.is_1d:
        return values[:, 0]
    if columns.names is None:
        return values
    order = np.argsort(columns.positions)
    if columns.source == range(columns.count):
        return values[:, order]
    arrays: dict[Any, Any] = {columns.names[index]: _infer_dtype(values[:, index]) for index in order}
    if columns.library is None:
        return arrays
    backend: Any = columns.library
    frame = nw.from_dict({name: _unpack_objects(array) for name, array in arrays.items()}, backend=backend)
    for name, categories in columns.enums:
        column: Any = frame.get_column(str(name))
        if column.is_in(categories).all():  # A family's `symbols` may exceed the categories.
            frame = frame.with_columns(column.cast(nw.Enum(map(str, categories))))
    return frame.to_native()


def fill_missing_values(X: Any, imputed: Array, columns: ColumnSchema) -> Any:
    """Return a copy of `X` with its missing values taken from `imputed`, whose schema is `columns`."""
    if is_dask_array(X):
        return _fill_dask_array(X, imputed, columns)
    X = normalize_container(X)
    table = Table.from_input(X, selected_names=columns.names)
    if table.is_sparse:
        return _fill_sparse_array(table.values, imputed, columns)
    if is_into_series(X):
        series = nw.from_native(X, series_only=True)
        return _fill_series(series, symbols.find_missing(table.get_column(0)), imputed[:, 0]).to_native()
    if table.names is None:
        indices = columns.positions
        result = table.values.astype(table.values.dtype if imputed.dtype.kind in "biuf" else object)
        result[:, indices] = np.where(symbols.find_missing(result[:, indices]), imputed, result[:, indices])
        return result[:, 0] if table.is_1d else result
    frame = nw.from_native(X, eager_only=True) if is_into_dataframe(X) else None
    filled_columns = {}
    for name, imputed_column in zip(columns.names or table.names, imputed.T, strict=True):
        index = table.names.index(name)
        column = table.get_column(index)
        if (is_missing := symbols.find_missing(column)).any():
            filled_columns[name] = (
                _infer_dtype(np.where(is_missing, imputed_column, column))
                if frame is None
                else _fill_series(frame[:, index], is_missing, imputed_column)
            )
    if frame is not None:
        return frame.with_columns(filled_columns.values()).to_native()
    # Filled columns have no index, so the others must be in the same row order.
    return {name: align_rows(values, X, name) for name, values in X.items()} | filled_columns


def _fill_sparse_array(matrix: Any, imputed: Array, columns: ColumnSchema) -> Any:
    result = matrix.astype(np.float64)
    imputed_column_indices = np.full(matrix.shape[1], -1)  # -1 for a column that the model does not use.
    imputed_column_indices[columns.positions] = range(columns.count)
    entries = np.flatnonzero(np.isnan(result.data))
    entries = entries[imputed_column_indices[result.indices[entries]] >= 0]
    rows = result.indptr.searchsorted(entries, "right") - 1
    result.data[entries] = imputed[rows, imputed_column_indices[result.indices[entries]]]
    return result


def _fill_dask_array(X: Any, imputed: Any, columns: ColumnSchema) -> Any:
    X = resolve_chunk_sizes(X).rechunk((imputed.chunks[0], -1)[: X.ndim])
    dtype = X.dtype if imputed.dtype.kind in "biuf" else object
    if X.ndim == 1:
        return X[:, None].map_blocks(fill_missing_values, imputed, columns, dtype=dtype)[:, 0]
    return X.map_blocks(fill_missing_values, imputed, columns, dtype=dtype, chunks=X.chunks)


def _fill_series(series: Any, is_missing: BoolArray, imputed: Array) -> Any:
    """Fill a Narwhals series. It keeps its dtype, unless that cannot represent the imputed floats."""
    rows, values = np.flatnonzero(is_missing), _infer_dtype(imputed[is_missing])
    if values.dtype.kind == "f" and (series.dtype.is_integer() or series.dtype in (nw.Boolean, nw.Unknown)):
        series = series.cast(nw.Float64)
    native = series.to_native()
    if series.implementation.is_pyarrow() and series.dtype == nw.Categorical:
        return nw.from_native(_fill_arrow_dictionary(native, rows, values), series_only=True).alias(
            series.name
        )
    if not series.implementation.is_pandas_like():
        replacements = nw.new_series("", _unpack_objects(values), backend=series.implementation)
        return series[:].scatter(rows, replacements.cast(series.dtype))
    if hasattr(native, "cat"):
        new_categories = set(values.tolist()) - set(native.cat.categories)
        native = native.cat.add_categories(symbols.sort_categories(new_categories))
    native = native.copy()
    native.iloc[rows] = type(native)(values).astype(native.dtype).array
    return nw.from_native(native, series_only=True)


def _fill_arrow_dictionary(column: Any, rows: Array, values: Array) -> Any:
    """Fill rows of an Arrow dictionary column. Its categories keep their order, and new ones follow."""
    import pyarrow as pa

    encoded: Any = Table.from_input(column).get_encoded_column(0)
    categories = tuple(dict.fromkeys([*encoded.values, *values.tolist()]))
    codes = encoded.codes.copy()
    codes[rows] = symbols.encode_categories(values, categories, "symbol", str)
    dictionary = pa.array(categories).cast(column.type.value_type)
    return pa.chunked_array([pa.DictionaryArray.from_arrays(codes, dictionary).cast(column.type)])


def _infer_dtype(column: Array) -> Array:
    return symbols.convert_names_to_array(column.tolist()) if column.dtype == object else column


def _unpack_objects(column: Array) -> Any:
    """Convert an object array to a list: polars infers the dtype of a list, but not of an object array."""
    return column.tolist() if column.dtype == object else column
