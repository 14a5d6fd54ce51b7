"""Forecasts of the states and observations that follow a sequence."""

from typing import Any, NamedTuple

import numpy as np

from probkit._input.containers import convert_to_array
from probkit._utils.arrays import FloatArray, IntArray
from probkit._utils.resources import require_memory
from probkit.families import Family
from probkit.hmm import encoding
from probkit.hmm.parameters import HMMParameters

_MAX_UNCHECKED_ROWS = 1024  # Measuring the expectation for the memory check would slow a smaller forecast.


class Forecast(NamedTuple):
    """The result of `HMM.forecast`.

    For a collection of sequences, or rows delimited by `lengths`, `groups` or `group_column`, every array has
    an additional leading axis of length n_sequences.

    Attributes
    ----------
    states : ndarray of shape (steps, n_states)
        The probability of each state at each future step.
    observations : ndarray of shape (steps, ...), dict of ndarray, or None
        The family's `expectation` at each step: means, or the probability of each symbol. None if the
        family does not implement it.
    """

    states: FloatArray
    observations: Any


def compute_forecast(
    parameters: HMMParameters, filtered: FloatArray, steps: int, future_inputs: Any, is_batch: bool
) -> Forecast:
    """Propagate `filtered`, each sequence's last state distribution. `is_batch` keeps the sequence axis."""
    (n_sequences, n_states), family = filtered.shape, parameters.emissions
    n_rows, row_size = steps * n_sequences, n_states
    if n_rows > _MAX_UNCHECKED_ROWS and (row := _compute_expectation(family, filtered[:1])) is not None:
        row_size += sum(map(np.size, row.values() if isinstance(row, dict) else [row]))
    require_memory(16 * n_rows * row_size, f"A forecast of {steps} steps")
    codes = _encode_future_inputs(parameters, future_inputs, n_sequences, steps)
    states, previous = np.empty((n_sequences, steps, n_states)), filtered
    for step in range(steps):
        for code in set(codes[:, step].tolist()):
            mask = codes[:, step] == code
            states[mask, step] = previous[mask] @ parameters.transitions[code]
        previous = states[:, step]
    rows, shape = states.reshape(n_rows, n_states), (n_sequences, steps) if is_batch else (steps,)
    return Forecast(_reshape_rows(rows, shape), _reshape_rows(_compute_expectation(family, rows), shape))


def _compute_expectation(family: Family, probabilities: FloatArray) -> Any:
    try:
        return family.expectation(probabilities)
    except NotImplementedError:
        return None


def _encode_future_inputs(
    parameters: HMMParameters, future_inputs: Any, n_sequences: int, steps: int
) -> IntArray:
    encoding.check_inputs_passed(future_inputs, parameters.input_symbols, "future_inputs")
    if future_inputs is None:
        return np.broadcast_to(0, (n_sequences, steps))
    inputs = convert_to_array(future_inputs, "future_inputs")
    if inputs.shape not in ((steps,), (n_sequences, steps)):
        raise ValueError(
            f"future_inputs must have one value for each of the {steps} steps, or a row of them for each "
            f"sequence; got shape {inputs.shape}."
        )
    codes = encoding.encode_inputs(
        inputs.ravel(), np.arange(inputs.size), parameters.input_symbols, "future_inputs"
    )
    return np.broadcast_to(codes.reshape(inputs.shape), (n_sequences, steps))


def _reshape_rows(rows: Any, shape: tuple[int, ...]) -> Any:
    """Replace the first axis of an array, or of each array in a dict, by `shape`."""
    if isinstance(rows, dict):
        return {key: _reshape_rows(part, shape) for key, part in rows.items()}
    return None if rows is None else rows.reshape(*shape, *rows.shape[1:])
