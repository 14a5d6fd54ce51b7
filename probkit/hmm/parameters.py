"""The parameters of an HMM, and their validation."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from probkit._input import symbols, validation
from probkit._latent.alignment import align_states, infer_names
from probkit._latent.labels import infer_component_count
from probkit._utils.arrays import FloatArray
from probkit.families import Family

Names = tuple[Hashable, ...]


class HMMParameters(NamedTuple):
    """The parameters of an HMM. Before initialization, those that the user did not specify are None."""

    start: Any  # (K,)
    transitions: Any  # (U, K, K), with U = 1 if there are no inputs.
    emissions: Family
    names: Any  # Of the K states.
    input_symbols: Names | None

    @property
    def tables(self) -> dict[str, Any]:
        """The start and transition probabilities, by parameter name."""
        return {"start": self.start, "transitions": self.transitions}

    @property
    def n_states(self) -> int:
        """K, the number of states."""
        return len(self.names)

    @property
    def n_transition_tables(self) -> int:
        """U, the number of input symbols, or 1 without inputs."""
        return 1 if self.input_symbols is None else len(self.input_symbols)

    def squeeze_input_axis(self, array: FloatArray) -> FloatArray:
        """Remove the leading axis of length U if the model has no inputs."""
        return array[0] if self.input_symbols is None else array


def validate_parameters(
    start: Any,
    transitions: Any,
    emissions: Family,
    names: Sequence[Hashable] | None,
    input_symbols: Sequence[Hashable] | None,
    n_states: int | None = None,
) -> tuple[HMMParameters, int | None]:
    """Validate the parameters that are not None, and return them with the number of states, if implied."""
    if input_symbols is not None:
        input_symbols = symbols.validate_categories(input_symbols, "input_symbols")
        if not input_symbols:
            raise ValueError("input_symbols is empty; omit it for a model without inputs.")
    if names is None:
        names = infer_names({"transitions": transitions, "start": start})
    else:
        names = symbols.validate_categories(names, "state_names")
    state_counts = {}
    if start is not None:
        start = validation.validate_probabilities(align_states(start, "start", names), "start", (None,))
        state_counts["start"] = len(start)
    if transitions is not None:
        transitions = align_states(transitions, "transitions", names, is_square=True)
        transitions, input_symbols = _validate_transitions(transitions, input_symbols)
        state_counts["transitions"] = transitions.shape[1]
    if names is not None:
        state_counts["state_names"] = len(names)
    n_states = infer_component_count("n_states", n_states, emissions._get_component_counts() | state_counts)
    return HMMParameters(start, transitions, emissions, names, input_symbols), n_states


def _validate_transitions(value: Any, input_symbols: Names | None) -> tuple[FloatArray, Names | None]:
    """Return the transitions with shape (U, K, K), and the input symbols, which default to 0, 1, …."""
    table = validation.validate_probabilities(value, "transitions")
    shape = table.shape
    if len(shape) not in (2, 3) or shape[-1] != shape[-2] or 0 in shape:
        raise ValueError(f"transitions must have shape (K, K), or (U, K, K) with inputs; got {shape}.")
    if input_symbols is not None and shape[:-2] != (len(input_symbols),):
        raise ValueError(
            f"there are {len(input_symbols)} input_symbols, so transitions must have shape "
            f"{(len(input_symbols), *shape[-2:])}; got {shape}."
        )
    if len(shape) == 2:
        return table[np.newaxis], None
    return table, input_symbols or tuple(range(len(table)))
