"""Sequences that are passed as a list or a 3-D array, converted to and from concatenated rows."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_into_series
from scipy import sparse

from probkit._input.containers import convert_to_array
from probkit._utils.arrays import IntArray, is_dask_array
from probkit._utils.errors import format_values


def is_collection(X: Any, prefer_sequences: bool = False) -> bool:
    """Return whether X holds several sequences, rather than the rows of one table.

    A list of 1-D items of equal length is ambiguous. It is a table unless `prefer_sequences`.
    """
    if isinstance(X, np.ndarray):
        return X.ndim == 3 or (X.ndim == 1 and X.dtype == object and len(X) > 0 and _is_container(X[0]))
    if not isinstance(X, list | tuple):
        return getattr(X, "ndim", None) == 3
    if not X or not _is_container(first := X[0]):
        return False
    if isinstance(first, Mapping):
        return any(map(_is_container, first.values()))
    if is_into_dataframe(first) or getattr(first, "ndim", 1) > 1:
        return True
    if isinstance(first, list | tuple) and first and _is_container(first[0]):
        return True
    try:
        lengths = set(map(len, X))
    except TypeError:  # Some items are scalars, which the conversion to a table reports.
        return False
    return len(lengths) > 1 or (prefer_sequences and lengths != {1})


def concatenate_sequences(sequences: Any, label: str = "X") -> tuple[Any, IntArray]:
    """Concatenate the sequences, keeping their container type, and return the rows and the lengths."""
    if getattr(sequences, "ndim", None) == 3:
        array = sequences if is_dask_array(sequences) else np.asanyarray(sequences)
        sequence_count, step_count, column_count = array.shape
        return array.reshape(sequence_count * step_count, column_count), np.full(sequence_count, step_count)
    lengths = np.array([_count_rows(item, f"{label}[{index}]") for index, item in enumerate(sequences)])
    return _concatenate_items(list(sequences), label), lengths


def concatenate_metadata_column(values: Any, label: str, lengths: IntArray) -> Any:
    """Concatenate row metadata, such as `inputs`, if it was passed with one item for each sequence."""
    if isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1] > 1:
        column, column_lengths = values.reshape(-1), np.full(len(values), values.shape[1])
    elif is_collection(values, prefer_sequences=True):
        column, column_lengths = concatenate_sequences(values, label)
    else:
        return values
    if not np.array_equal(column_lengths, lengths):
        raise ValueError(
            f"the sequences of {label} have lengths {format_values(column_lengths)}, "
            f"but those of X have lengths {format_values(lengths)}."
        )
    return column


def split_sequences(rows: Any, X: Any, lengths: IntArray) -> Any:
    """Split concatenated rows into the form of the collection X: a 3-D array or a list."""
    if getattr(X, "ndim", None) == 3:
        return rows.reshape(X.shape)

    def slice_rows(start: int, stop: int) -> Any:
        if isinstance(rows, Mapping):
            return {name: column[start:stop] for name, column in rows.items()}
        return getattr(rows, "iloc", rows)[start:stop]

    return [slice_rows(start, stop) for start, stop in pairwise([0, *lengths.cumsum().tolist()])]


def _is_container(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0


def _count_rows(sequence: Any, label: str) -> int:
    if isinstance(sequence, Mapping):
        counts = {_count_rows(column, f"{label}[{name!r}]") for name, column in sequence.items()}
        if len(counts) != 1:
            raise ValueError(f"the columns of {label} must have one length; got {sorted(counts)}.")
        return counts.pop()
    if not _is_container(sequence):
        raise ValueError(f"{label} must be a sequence, like the other items; got {sequence!r}.")
    if not (count := int(sequence.shape[0] if sparse.issparse(sequence) else len(sequence))):
        raise ValueError(f"{label} is empty; a sequence needs at least one row.")
    return count


def _concatenate_items(items: Sequence[Any], label: str) -> Any:
    if all(isinstance(item, Mapping) for item in items):
        _check_equal([set(item) for item in items], "columns", label)
        return {name: _concatenate_items([item[name] for item in items], label) for name in items[0]}
    if any(map(sparse.issparse, items)):
        _check_equal([np.shape(item)[1:] for item in items], "rows of shape", label)
        return sparse.vstack([sparse.csr_array(item) for item in items], format="csr")
    if any(map(is_into_dataframe, items)):  # As arrays, their columns would be matched by position.
        _check_equal([type(item) for item in items], "the type", label)
        return _concatenate_frames(
            [nw.from_native(item, eager_only=True) for item in items], label
        ).to_native()
    if is_into_series(items[0]) and len(set(map(type, items))) == 1:
        series = [nw.from_native(item, series_only=True) for item in items]
        frame = _concatenate_frames([item.alias("values").to_frame() for item in series], label)
        return frame["values"].alias(series[0].name).to_native()
    arrays = [convert_to_array(item, f"{label}[{index}]") for index, item in enumerate(items)]
    _check_equal([array.shape[1:] for array in arrays], "rows of shape", label)
    kinds = {array.dtype.kind for array in arrays}
    # By default, NumPy would convert numbers to strings if any array holds strings.
    return np.concatenate(arrays, dtype=None if len(kinds) == 1 or kinds <= set("biuf") else object)


def _concatenate_frames(frames: Sequence[Any], label: str) -> Any:
    names = frames[0].columns
    _check_equal([set(frame.columns) for frame in frames], "columns", label)
    frames = [frame if frame.columns == names else frame[:, names] for frame in frames]
    if not frames[0].implementation.is_pandas_like():  # Only pandas promotes dtypes automatically.
        schemas = [frame.schema for frame in frames]
        for name in names:
            if len(dtypes := {schema[name] for schema in schemas}) > 1:
                dtype = _find_common_dtype(dtypes - {nw.Unknown()}, f"column {name!r} of {label}")
                frames = [frame.with_columns(nw.col(name).cast(dtype)) for frame in frames]
    return nw.concat(frames)


def _find_common_dtype(dtypes: set[Any], label: str) -> Any:
    if len(dtypes) == 1:
        return next(iter(dtypes))
    if not all(dtype.is_numeric() for dtype in dtypes):
        raise ValueError(f"{label} has the dtypes {sorted(map(str, dtypes))}; cast the sequences to one.")
    return nw.Int64 if all(dtype.is_integer() for dtype in dtypes) else nw.Float64


def _check_equal(properties: Sequence[Any], description: str, label: str) -> None:
    for index, value in enumerate(properties):
        if value != properties[0]:
            raise ValueError(
                f"{label}[{index}] has {description} {value}, but {label}[0] has {description} "
                f"{properties[0]}. They must be the same in all sequences."
            )
