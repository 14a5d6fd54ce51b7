"""A cache of each model's validated parameters. On a few rows, validation takes a third of a call."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from probkit.families import Family

# Maps a model to (fingerprint, parameters). It is external because a query must not change `vars(model)`.
_CACHE: WeakKeyDictionary[Any, tuple[Any, Any]] = WeakKeyDictionary()


def get_cached_parameters[Parameters](
    model: Any, build_parameters: Callable[[Family], Parameters], family: Family, *values: Any
) -> Parameters:
    """Return `build_parameters(family.checked())`, recomputed when `family` or any of `values` changes.

    In-place edits count as changes. The result must share no array with any model.
    """
    fingerprint = [_compute_family_fingerprint(family), *map(_compute_value_fingerprint, values)]
    entry = _CACHE.get(model)
    if entry is None or entry[0] != fingerprint:
        # `replace()` discards the private attributes that `checked()` may have cached.
        entry = _CACHE[model] = fingerprint, build_parameters(family.checked().replace())
    return entry[1]


def _compute_value_fingerprint(value: Any) -> Any:
    """Fingerprint a model attribute. Pickling also covers the labels of a frame and the types of names."""
    if type(value) is np.ndarray and value.dtype == np.float64:
        return value.shape, value.tobytes()
    try:
        return pickle.dumps(value)
    except pickle.PicklingError, AttributeError, TypeError:
        return object()  # Unequal to every other fingerprint.


def _compute_family_fingerprint(value: Any) -> Any:
    """Fingerprint a family or one of its attributes, without pickling its symbols or expressions."""
    if type(value) is np.ndarray:
        return value.shape, value.strides, value.dtype, value.tobytes("A")
    if value is None or type(value) in (float, str, int):
        return value
    if isinstance(value, dict):
        return [(name, _compute_family_fingerprint(item)) for name, item in value.items()]
    if isinstance(value, list | tuple):
        with suppress(TypeError):
            hash(value)  # A hashable tuple is immutable, and a tuple of symbols may be long.
            return value
        return list(map(_compute_family_fingerprint, value))
    if isinstance(value, Family):
        return _compute_family_fingerprint(value.__getstate__())
    return _compute_family_fingerprint(np.asarray(value)) if hasattr(value, "__array__") else value
