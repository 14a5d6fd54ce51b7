"""Validation of parameters and arguments. Kernels do not check bounds, so it must precede them."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from probkit._input.alignment import describe_string_argument
from probkit._utils.arrays import FloatArray
from probkit._utils.errors import format_value, format_values

#: The tolerance on the sum of a distribution: enough for probabilities rounded to three or four digits.
SUM_TOLERANCE = 2e-3
_ROUNDING_TOLERANCE = 1e-13
MAX_WEIGHT = 1e250
MAX_WEIGHT_MESSAGE = f"weights above {MAX_WEIGHT:g} would overflow in sums, so scale them down"


def validate_integer(value: Any, name: str, minimum: int = 1) -> int:
    """Return `value` as an int that is not below the lower bound. Booleans are rejected."""
    if isinstance(value, bool) or not isinstance(value, (int, Integral)) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}; got {format_value(value)}.")
    return int(value)


def validate_non_negative(value: Any, name: str) -> float:
    """Return `value` as a finite, non-negative float."""
    if not isinstance(value, (float, int, Real)) or not 0 <= float(value) < np.inf:
        raise ValueError(f"{name} must be a finite, non-negative number; got {format_value(value)}.")
    return float(value)


def validate_option(value: Any, name: str, options: Collection[str]) -> str:
    """Return `value`, which must be one of `options`."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {format_values(options)}; got {format_value(value)}.")
    return value


def validate_finite_array(value: Any, name: str, shape: tuple[int | None, ...] | None = None) -> FloatArray:
    """Return a C-contiguous float64 copy. None in `shape` matches any positive length."""
    array = _convert_with_shape(value, name, shape)
    raise_for_invalid_entries(array, ~np.isfinite(array), name, "it must be finite")
    return array


def _convert_with_shape(value: Any, name: str, shape: tuple[int | None, ...] | None) -> FloatArray:
    try:
        array = np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if shape is None or shape == array.shape:
        return array
    if array.ndim != len(shape) or not all(map(_matches_length, array.shape, shape, strict=True)):
        raise ValueError(f"{name} must have shape {str(shape).replace('None', 'any')}; got {array.shape}.")
    return array


def _matches_length(length: int, expected: int | None) -> bool:
    return length > 0 if expected is None else length == expected


def validate_probabilities(value: Any, name: str, shape: tuple[int | None, ...] | None = None) -> FloatArray:
    """Return probabilities that sum to one along the last axis. Small errors are normalized away."""
    array = _convert_with_shape(value, name, shape)
    raise_for_invalid_entries(array, ~(array >= 0), name, "a probability cannot be negative or missing")
    sums = np.add.reduce(array, axis=-1, keepdims=True)
    errors = np.abs(sums - 1)
    if not np.count_nonzero(errors > _ROUNDING_TOLERANCE):
        return array
    if (errors > SUM_TOLERANCE).any():
        row = tuple(np.argwhere(errors > SUM_TOLERANCE)[0])
        raise ValueError(f"{_format_entry(name, row[:-1])} sums to {sums[row]:.6g}; it must sum to 1.")
    # Rows that sum to one up to rounding error stay bitwise unchanged.
    return np.divide(array, sums, out=array, where=errors > _ROUNDING_TOLERANCE)


def validate_weights(value: Any, name: str, count: int) -> FloatArray:
    """Return one non-negative weight for each of `count` rows or sequences. A scalar is broadcast."""
    if isinstance(value, str) and name == "sample_weight":
        raise ValueError(describe_string_argument(value, name))
    array = validate_finite_array(np.full(count, value) if isinstance(value, Real) else value, name, (count,))
    raise_for_invalid_entries(array, array < 0, name, "a weight cannot be negative")
    if not array.any():
        raise ValueError(f"every weight in {name} is zero; at least one must be positive.")
    raise_for_invalid_entries(array, array > MAX_WEIGHT, name, MAX_WEIGHT_MESSAGE)
    return array


def raise_for_invalid_entries(array: Any, is_invalid: Any, name: str, reason: str) -> None:
    """Raise a ValueError with the index and the value of the first invalid entry of `array`."""
    if np.count_nonzero(is_invalid):
        index = tuple(np.argwhere(is_invalid)[0])
        raise ValueError(f"{_format_entry(name, index)} is {format_value(array[index])}; {reason}.")


def _format_entry(name: str, index: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def create_rng(random_state: Any) -> np.random.Generator:
    """Create a generator from None, a seed, a Generator or a RandomState."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    try:
        return np.random.default_rng(random_state)
    except TypeError, ValueError:
        raise ValueError(
            f"random_state must be None, a non-negative integer or a NumPy generator; got {random_state!r}."
        ) from None
