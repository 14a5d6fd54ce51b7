"""Lossless conversion of pandas, polars and Arrow columns: numbers to arrays, the rest to integer codes."""

from collections.abc import Hashable, Sequence
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import get_pandas, get_polars, get_pyarrow, is_pandas_like_series, is_polars_series

from probkit._input import symbols
from probkit._input.containers import may_be_rounded
from probkit._input.symbols import DictionaryEncodedColumn
from probkit._utils.arrays import Array, IntArray

_WIDE_INTEGERS = nw.Int128, nw.UInt128  # NumPy has no such dtypes.
# Up to this length, converting strings to Python objects costs less than the libraries' per-column overhead.
# The decoded column is the same on both sides of the threshold. Only the arbitrary order of codes may differ.
_MAX_SHORT_LENGTH = 256


def convert_frame(frame: Any, selected_names: Sequence[Hashable] | None) -> Any:
    """Convert a Narwhals frame to a 2-D array if it has one numeric dtype, or else to a tuple of columns.

    In a tuple, columns outside `selected_names` may be all-NaN placeholders.
    """
    # Columns stay native, because a Narwhals wrapper costs more than the conversion of a short column.
    native = frame.to_native()
    if frame.implementation.is_pandas_like():
        dtypes = set(native.dtypes)
        if len(dtypes) == 1 and _is_numpy_number(*dtypes):
            return native.to_numpy()
        text_dtypes = get_pandas().StringDtype, np.dtypes.ObjectDType
        if len(native) <= _MAX_SHORT_LENGTH and all(isinstance(each, text_dtypes) for each in dtypes):
            return tuple(map(_encode_object_strings, native.to_numpy(object).T))
        columns = native.items()
    else:
        dtypes = set(frame.schema.values())
        dtype = dtypes.pop() if len(dtypes) == 1 else nw.Unknown()
        if dtype.is_float() or (dtype.is_integer() and dtype not in _WIDE_INTEGERS):
            values = np.asarray(native)
            if dtype.is_float() or not may_be_rounded(values):
                return values
        native_columns = native.get_columns() if frame.implementation.is_polars() else native.columns
        columns = zip(frame.columns, native_columns, strict=True)
    placeholder = np.broadcast_to(np.nan, len(frame))
    return tuple(
        convert_series(column, name) if selected_names is None or name in selected_names else placeholder
        for name, column in columns
    )


def convert_series(native: Any, name: Hashable) -> Array | DictionaryEncodedColumn:
    """Convert a native series: numbers to an array, and strings, times and categories to codes."""
    if is_pandas_like_series(native):
        return _convert_pandas_series(native, name)
    is_polars = is_polars_series(native)
    if (encoded := (_encode_polars_strings if is_polars else _encode_arrow_strings)(native)) is not None:
        return encoded
    series = nw.from_native(native, series_only=True)
    dtype = series.dtype
    if dtype in _WIDE_INTEGERS:
        narrowed = native.cast(get_polars().Int64, strict=False)  # Values out of range become null.
        is_exact = narrowed.null_count() == native.null_count()
        return convert_series(narrowed, name) if is_exact else _create_object_array(series.to_list())
    if not (dtype.is_temporal() or dtype in (nw.Categorical, nw.Enum)):
        array = np.asarray(series.to_numpy())
        return (
            _create_object_array(series.to_list()) if dtype.is_integer() and may_be_rounded(array) else array
        )
    codes, native_values, is_declared = (_factorize_polars if is_polars else _factorize_arrow)(native)
    values = nw.from_native(native_values, series_only=True)
    if values.dtype.is_temporal():
        _require_microseconds(values, codes, name)
    return _create_encoded_column(codes, values.to_list(), is_declared)


def _is_numpy_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biufc"


def _convert_pandas_series(series: Any, name: Hashable) -> Array | DictionaryEncodedColumn:
    pd, dtype = get_pandas(), series.dtype
    if _is_numpy_number(dtype):
        return series.to_numpy()
    if isinstance(dtype, pd.CategoricalDtype):
        return _create_encoded_column(series.array.codes, dtype.categories.tolist(), is_declared=True)
    if (isinstance(dtype, pd.StringDtype) and dtype.storage == "pyarrow") or (
        isinstance(dtype, pd.ArrowDtype) and get_pyarrow().types.is_dictionary(dtype.pyarrow_dtype)
    ):
        return convert_series(series.array.__arrow_array__(), name)
    if dtype.kind in "iuf":  # Nullable numbers.
        array = series.to_numpy(np.float64, na_value=np.nan) if series.hasnans else series.to_numpy()
        return (
            series.to_numpy(object, na_value=None) if dtype.kind != "f" and may_be_rounded(array) else array
        )
    if isinstance(dtype, np.dtypes.ObjectDType):
        return _encode_object_strings(series.to_numpy())
    codes, values = series.array.factorize()
    return _create_encoded_column(codes, values.tolist())


def _encode_object_strings(array: Array) -> Array | DictionaryEncodedColumn:
    """Encode an object array of strings. Other objects may be unhashable, so they are returned unchanged."""
    pd = get_pandas()
    if pd.api.types.infer_dtype(array) != "string":
        return array
    codes, values = pd.factorize(array)
    return _create_encoded_column(codes, values.tolist())


def _encode_polars_strings(series: Any) -> DictionaryEncodedColumn | None:
    """Encode a String or Categorical series. Return None for other dtypes."""
    pl = get_polars()
    if not isinstance(series.dtype, pl.String | pl.Categorical):
        return None
    if len(series) <= _MAX_SHORT_LENGTH:
        code_by_value: dict[str | None, int] = {None: symbols.MISSING}
        codes = [code_by_value.setdefault(value, len(code_by_value) - 1) for value in series.to_list()]
        return _create_encoded_column(np.array(codes, np.int64), list(code_by_value)[1:])
    values = series.drop_nulls().unique().cast(pl.String)
    return _create_encoded_column(
        _fill_polars_codes(series.cast(pl.Enum(values)).to_physical()), values.to_list()
    )


def _factorize_polars(series: Any) -> tuple[IntArray, Any, bool]:
    """Return the codes of an Enum or temporal series, their values, and whether the dtype declares them."""
    if series.dtype.is_temporal():
        return _fill_polars_codes(series.rank("dense") - 1), series.drop_nulls().unique().sort(), False
    return _fill_polars_codes(series.to_physical()), series.dtype.categories, True


def _fill_polars_codes(codes: Any) -> IntArray:
    codes = codes.cast(get_polars().Int64)
    return np.asarray((codes.fill_null(symbols.MISSING) if codes.has_nulls() else codes).to_numpy())


def _encode_arrow_strings(column: Any) -> DictionaryEncodedColumn | None:
    """Encode a chunked array of strings. Return None for other types."""
    pa = get_pyarrow()
    if pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())
    elif not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return None
    encoded = column.dictionary_encode().combine_chunks()
    codes = encoded.indices.fill_null(symbols.MISSING) if encoded.null_count else encoded.indices
    return _create_encoded_column(codes.to_numpy(), encoded.dictionary.to_pylist())


def _factorize_arrow(column: Any) -> tuple[IntArray, Any, bool]:
    """Return the codes of a dictionary or temporal column, their values, and whether the type declares them.

    Each chunk has its own dictionary, which may contain nulls and duplicates.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    is_dictionary = pa.types.is_dictionary(column.type)
    value_type = column.type.value_type if is_dictionary else column.type
    source = pa.chunked_array([c.dictionary for c in column.chunks], value_type) if is_dictionary else column
    if pa.types.is_string_view(value_type) or pa.types.is_null(value_type):  # index_in does not support them.
        source = source.cast(pa.large_string())
    values = source.unique().drop_null()
    codes = pc.index_in(source, values).fill_null(symbols.MISSING)
    if is_dictionary:
        offsets = np.cumsum([0, *(len(chunk.dictionary) for chunk in column.chunks)])
        chunks = zip(offsets[:-1], column.chunks, strict=True)
        parts = [part for offset, chunk in chunks for part in codes[offset:].take(chunk.indices).chunks]
        codes = pa.chunked_array(parts, codes.type).fill_null(symbols.MISSING)
    return codes.to_numpy(), pa.chunked_array([values]), is_dictionary and column.type.ordered


def _require_microseconds(times: Any, codes: IntArray, name: Hashable) -> None:
    round_trip = nw.new_series("", times.to_list(), times.dtype, backend=times.implementation)
    if (is_truncated := np.append((round_trip != times).to_numpy(), False).take(codes)).any():
        raise ValueError(
            f"the time at row {is_truncated.argmax()} of column {name!r} has nanoseconds, which Python's "
            "datetime types cannot represent. Round the column to microseconds, or cast it to integers."
        )


def _create_encoded_column(
    codes: IntArray, values: list[Any], is_declared: bool = False
) -> DictionaryEncodedColumn:
    if values and getattr(values[0], "tzinfo", None) is not None:
        values = [symbols.disambiguate_time(value) for value in values]
    categories = tuple(value for value in values if not symbols.is_missing(value)) if is_declared else None
    return DictionaryEncodedColumn(codes, _create_object_array(values), categories)


def _create_object_array(values: list[Any]) -> Array:
    return np.fromiter(values, object, len(values))
