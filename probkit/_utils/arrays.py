"""Array type aliases and small array utilities."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
FloatArray = NDArray[np.float64]
IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]


def view_readonly(array: Array) -> Array:
    """Return a read-only view.

    Numba compiles separately for writable and read-only arrays. Passing users' data as read-only needs
    one compilation, and guarantees that the data is not modified.
    """
    view = array.view(np.ndarray)
    view.setflags(write=False)
    return view


def is_dask_array(array: Any) -> bool:
    """Check for a Dask array without importing Dask. An in-memory xarray.DataArray has no chunks."""
    return hasattr(array, "__dask_graph__") and bool(getattr(array, "chunks", None))


def resolve_chunk_sizes(array: Any) -> Any:
    """Return a Dask array with known chunk sizes. The argument is not modified."""
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array
