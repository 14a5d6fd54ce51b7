"""Conversions of an HMM to an HMM without inputs, and to an unrolled Bayesian network."""

from collections.abc import Hashable, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from probkit._input import validation
from probkit._utils.arrays import FloatArray
from probkit._utils.errors import format_value, format_values
from probkit._utils.resources import require_memory
from probkit.families import Categorical, Family, Independent
from probkit.hmm.parameters import HMMParameters

if TYPE_CHECKING:
    from probkit.bayesnet import BayesNet


class InputChain(NamedTuple):
    """A Markov chain over the U input symbols."""

    start: FloatArray
    transitions: FloatArray


def create_input_chain(parameters: HMMParameters, input_probs: Any, input_transitions: Any) -> InputChain:
    """Validate the distribution of the inputs. By default they are independent and uniform."""
    n_inputs = parameters.n_transition_tables
    if input_probs is None:
        start = np.full(n_inputs, 1 / n_inputs)
    else:
        start = validation.validate_probabilities(input_probs, "input_probs", (n_inputs,))
    if input_transitions is None:
        return InputChain(start, np.tile(start, (n_inputs, 1)))
    shape = n_inputs, n_inputs
    return InputChain(start, validation.validate_probabilities(input_transitions, "input_transitions", shape))


def build_product_model(
    parameters: HMMParameters, input_chain: InputChain, columns: Sequence[Hashable], input_column: Hashable
) -> HMMParameters:
    """Build the HMM of states (y, z) that emit (x, z), with P(y', z' | y, z) = P(z' | z) · a[z', y, y']."""
    assert parameters.input_symbols is not None
    if input_column in columns:
        raise ValueError(
            f"the data already has a column {format_value(input_column)}; choose another with column=."
        )
    n_states, n_inputs = parameters.n_states, parameters.n_transition_tables
    n_pairs = n_states * n_inputs
    require_memory(16 * n_pairs**2, f"An HMM of {n_pairs} states")
    start = np.outer(parameters.start, input_chain.start).ravel()
    transitions = np.einsum("zw,wyv->yzvw", input_chain.transitions, parameters.transitions)
    family = _repeat_components(parameters.emissions, n_states, n_inputs)
    key = columns[0] if len(columns) == 1 else tuple(columns)
    parts = dict(family.families) if isinstance(family, Independent) else {key: family}
    parts[input_column] = Categorical(np.tile(np.eye(n_inputs), (n_states, 1)), parameters.input_symbols)
    names = tuple(product(parameters.names, parameters.input_symbols))
    return HMMParameters(start, transitions.reshape(1, n_pairs, n_pairs), Independent(parts), names, None)


def _repeat_components(family: Family, n_states: int, n_repeats: int) -> Family:
    """Repeat each state's parameters. Those that all states share are unchanged."""
    values = {name: family.parameters[name] for name in family._get_component_counts()}
    return family._with_parameters(
        {
            name: value.reshape(n_states, -1).repeat(n_repeats, axis=0).reshape(-1, *value.shape[1:])
            for name, value in values.items()
        }
    )


def build_unrolled_network(
    parameters: HMMParameters, length: int, input_chain: InputChain, columns: Sequence[Hashable]
) -> BayesNet:
    """Build the Bayesian network of the first `length` steps."""
    from probkit.bayesnet import BayesNet, Node

    emission_tables, input_symbols = parameters.emissions._get_probability_tables(), parameters.input_symbols
    prefixes = [
        column if isinstance(column, str) else f"x{column}"
        for column in columns or range(len(emission_tables))
    ]
    prefixes = ["x"] if prefixes == ["x0"] else prefixes
    all_prefixes = ["state", *prefixes] if input_symbols is None else ["state", "input", *prefixes]
    if len(set(all_prefixes)) < len(all_prefixes):
        raise ValueError(
            f"the nodes are named after {format_values(all_prefixes)}, which must differ; rename a column."
        )
    nodes, has_independent_inputs = {}, (input_chain.transitions == input_chain.start).all()
    for t in range(length):
        parents = [f"state_{t - 1}"]
        if input_symbols is not None:
            if t == 0 or has_independent_inputs:
                nodes[f"input_{t}"] = Node(input_symbols, input_chain.start)
            else:
                nodes[f"input_{t}"] = Node(input_symbols, input_chain.transitions, [f"input_{t - 1}"])
            parents.insert(0, f"input_{t}")
        if t == 0:
            nodes[f"state_{t}"] = Node(parameters.names, parameters.start)
        else:
            transitions = parameters.squeeze_input_axis(parameters.transitions)
            nodes[f"state_{t}"] = Node(parameters.names, transitions, parents)
        for prefix, (symbols, table) in zip(prefixes, emission_tables, strict=True):
            nodes[f"{prefix}_{t}"] = Node(symbols, table, [f"state_{t}"])
    return BayesNet(nodes)
