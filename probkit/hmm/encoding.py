"""The encoding of a shard's rows, inputs and observed states as the arrays that inference uses."""

from typing import Any

import numpy as np

from probkit._execution.shards import Shard
from probkit._input import symbols
from probkit._input.categories import CategorySummary, summarize_categories
from probkit._latent.labels import encode_metadata_column
from probkit._utils.arrays import Array, IntArray
from probkit._utils.errors import format_values
from probkit.hmm.kernels.simd_layout import START
from probkit.hmm.parameters import HMMParameters, Names


def encode_shard(shard: Shard, parameters: HMMParameters) -> Shard:
    """Encode the rows for the family, the inputs as `transition_indices`, and the states as `labels`."""
    metadata, labels = shard.metadata, None
    indices = compute_transition_indices(
        metadata.inputs, get_bounds(shard), parameters.input_symbols, shard.first_row
    )
    if metadata.states is not None:
        labels = encode_metadata_column(shard, "states", parameters.names, "state")
    metadata = metadata._replace(transition_indices=indices, labels=labels)
    return shard.replace(rows=parameters.emissions._encode_shard(shard), metadata=metadata, cache={})


def get_bounds(shard: Shard) -> IntArray:
    """Return the first row of each sequence, followed by the number of rows."""
    assert shard.bounds is not None
    return shard.bounds


def count_sequences(shard: Shard) -> int:
    """Count the sequences of the shard."""
    return len(get_bounds(shard)) - 1


def summarize_inputs(shard: Shard) -> CategorySummary:
    """Collect the categories of the inputs, except at the first row of each sequence."""
    rows = np.delete(np.arange(shard.size), get_bounds(shard)[:-1])
    return summarize_categories(shard.metadata.inputs[rows])


def check_inputs_passed(inputs: Any, input_symbols: Names | None, name: str = "inputs") -> None:
    """Raise unless `inputs` was passed exactly if the model has input symbols."""
    if inputs is None and input_symbols is not None:
        raise ValueError(
            f"the transitions depend on an input; pass {name}=, each one of {format_values(input_symbols)}."
        )
    if inputs is not None and input_symbols is None:
        raise ValueError(
            f"{name} were passed, but the model has one table of transitions; with inputs it is (U, K, K)."
        )


def compute_transition_indices(
    inputs: Array | None, bounds: IntArray, input_symbols: Names | None, first_row: int = 0
) -> IntArray:
    """Compute each row's transition index: START where a sequence starts, otherwise 1 + its input code."""
    indices = np.empty(bounds.item(-1), np.int32)
    indices.fill(START + 1)
    indices[bounds[:-1]] = START
    if inputs is not None:
        rows = np.flatnonzero(indices)
        indices[rows] += encode_inputs(inputs, rows, input_symbols, "inputs", first_row)
    return indices


def encode_inputs(
    inputs: Array, rows: IntArray, input_symbols: Any, name: str, first_row: int = 0
) -> IntArray:
    """Encode `inputs[rows]` as indices into `input_symbols`. Missing and unknown inputs raise."""

    def format_location(index: int) -> str:
        return f"row {first_row + rows[index]} of {name}"

    return symbols.encode_categories(
        inputs[rows], input_symbols, "input", format_location, allow_missing=False
    )
