"""The per-row data that accompanies the observations."""

from collections.abc import Callable
from typing import Any, NamedTuple

from probkit._utils.arrays import FloatArray


class RowMetadata(NamedTuple):
    """Arrays with one entry for each row of a shard. A field is None where it does not apply."""

    #: `sample_weight`, or `sequence_weight` repeated for each row of its sequence.
    weights: FloatArray | None = None
    #: A mixture's known components: the user's values, and once encoded, indices with -1 for unknown.
    #: An HMM's `states` are encoded into this field too.
    labels: Any = None
    #: An HMM's known states, as the user's values.
    states: Any = None
    #: An HMM's discrete inputs, as the user's values.
    inputs: Any = None
    #: The transition table of the step into each row of an HMM: 0 for the start, else 1 + the input's index.
    transition_indices: Any = None
    #: Each row's position in its sequence, from 0 up to 1, to initialize a left-to-right HMM.
    relative_positions: FloatArray | None = None
    #: Each row's index in the full dataset, to locate the rows of a subsample.
    row_indices: Any = None

    @property
    def is_empty(self) -> bool:
        """Whether every field is None."""
        return all(values is None for values in self)

    def apply(self, function: Callable[[Any], Any]) -> RowMetadata:
        """Apply `function` to each array."""
        return RowMetadata._make([None if values is None else function(values) for values in self])


NO_METADATA = RowMetadata()
