"""Lossless conversion of lists, arrays and sparse matrices to NumPy arrays and canonical CSR."""

from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas, get_pyarrow
from scipy import sparse

from probkit._utils.arrays import Array

_MAX_EXACT_INTEGER = 2**53  # Of float64.
_MIN_COMPILED_SORT_ENTRIES = 10_000  # A smaller matrix does not justify compiling the kernel.


def normalize_container(X: Any) -> Any:
    """Wrap pandas and Arrow containers that Narwhals does not support in supported ones, without a copy."""
    if (pd := get_pandas()) and isinstance(X, pd.Index | pd.api.extensions.ExtensionArray):
        return X if isinstance(X, pd.MultiIndex) else pd.Series(X, copy=False)
    if (pa := get_pyarrow()) and isinstance(X, pa.RecordBatch | pa.Array):
        return pa.chunked_array([X]) if isinstance(X, pa.Array) else pa.Table.from_batches([X])
    return X


def convert_to_array(values: Any, label: str) -> Array:
    """Convert a list, an array-like or a string of symbols to an array. Masked entries become missing."""
    if isinstance(values, np.ma.MaskedArray):
        is_numeric = values.dtype.kind in "biuf"
        is_inexact = values.dtype.kind in "iu" and may_be_rounded(values.data.astype(np.float64))
        fill_value: Any = np.nan if is_numeric and not is_inexact else None
        return np.where(np.ma.getmaskarray(values), fill_value, convert_to_array(values.data, label))
    if isinstance(values, np.ndarray):
        # `tolist` converts nanosecond times to integers, but microsecond times to datetime objects.
        if values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] == "ns":
            microseconds = values.astype(f"{values.dtype.kind}8[us]")
            return microseconds if np.array_equal(microseconds, values, equal_nan=True) else values
        return np.asarray(values, object if values.dtype.kind == "T" else None)  # StringDType may hold None.
    if hasattr(values, "__array__"):
        return convert_to_array(np.asarray(values), label)
    values = list(values) if isinstance(values, str) else values
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(
            f"{label} is ragged: its rows differ in length. To pass several sequences, use "
            "np.concatenate(sequences) with lengths=[len(s) for s in sequences]."
        ) from None
    if may_be_rounded(array):  # NumPy converts a list of integers and NaN to floats.
        exact = np.array(values, dtype=object)
        return exact if np.any((exact != array) & ~np.isnan(array)) else array
    # NumPy converts a list that mixes strings with numbers or NaN to strings.
    return np.array(values, dtype=object) if array.dtype.kind in "US" else array


def may_be_rounded(values: Array) -> bool:
    """Check for float64 values beyond the range in which every integer is representable."""
    return values.dtype == np.float64 and bool(np.count_nonzero(np.abs(values) >= _MAX_EXACT_INTEGER))


def convert_to_canonical_csr(X: Any, label: str) -> Any:
    """Return sparse `X` as a CSR array with sorted indices and no duplicates. `X` is not modified."""
    if X.ndim != 2:
        raise ValueError(f"a sparse {label} must be 2-D (rows, columns); got shape {X.shape}.")
    if X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, as in {label}.")
    matrix = sparse.csr_array(X)
    matrix.check_format(full_check=True)
    if not (X if X.format == "csr" else matrix).has_canonical_format:  # SciPy caches this property on X.
        if matrix.nnz > _MIN_COMPILED_SORT_ENTRIES:
            from probkit._input.csr import sort_short_rows

            if (result := sort_short_rows(matrix)) is not None:
                return result
        # Transposing twice sorts the indices in linear time.
        matrix = matrix.tocsc().tocsr() if matrix.shape[1] <= matrix.nnz else matrix.copy()
        matrix.sum_duplicates()
    return matrix
