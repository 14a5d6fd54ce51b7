"""Matching of values to text states, since a network file stores every state as `str(state)`."""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

_BOOLEAN_TEXTS = (("False", "false", "FALSE"), ("True", "true", "TRUE"))


def find_text_state(value: Any, states: Sequence[Hashable]) -> int | None:
    """Return the index of the text state that represents `value` or an equal number or boolean, or None."""
    value = value.item() if isinstance(value, np.generic) else value
    candidates = [str(value)]
    # A column of integers or booleans becomes floats once it has a missing value.
    if isinstance(value, int | float) and value.is_integer():
        candidates += [str(int(value)), f"{int(value)}.0"]
        if value in (0, 1):
            candidates += _BOOLEAN_TEXTS[int(value)]
    return next((states.index(text) for text in candidates if text in states), None)


def substitute_values(states: Sequence[Hashable], values: Iterable[Hashable]) -> tuple[Hashable, ...]:
    """Return `states`, with each of `values` replacing the text state that represents it."""
    substituted, declared = list(states), set(states)
    for value in values:
        if value not in declared and (index := find_text_state(value, states)) is not None:
            substituted[index] = value
    return tuple(substituted)


def parse_state(state: Hashable) -> Hashable:
    """Return the boolean or number that a text state represents. Any other state is returned unchanged."""
    if isinstance(state, str):
        for value, candidates in enumerate(_BOOLEAN_TEXTS):
            if state in candidates:
                return bool(value)
        for number_type in (int, float):
            with suppress(ValueError):
                if str(number := number_type(state)) == state:
                    return number
    return state
