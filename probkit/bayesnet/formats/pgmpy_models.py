"""Conversion to and from pgmpy's networks. Names and states keep their types."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from probkit._utils.errors import format_value, format_values
from probkit.bayesnet.graph.dag import Graph
from probkit.bayesnet.node import Node
from probkit.bayesnet.tables import validate_nodes


def from_pgmpy(model: Any) -> dict[Any, Node]:
    """Convert a `DiscreteBayesianNetwork` with a table for each node to validated nodes."""
    from pgmpy.models import DiscreteBayesianNetwork

    if not isinstance(model, DiscreteBayesianNetwork):
        raise TypeError(f"expected pgmpy's DiscreteBayesianNetwork; got {type(model).__name__}.")
    cpds = {cpd.variable: cpd for cpd in model.get_cpds()}
    if missing := [name for name in model.nodes if not hasattr(cpds.get(name), "state_names")]:
        raise ValueError(
            f"the model has no table for {format_values(missing)}; fit it, or add a TabularCPD for each."
        )
    nodes = {}
    for name in model.nodes:
        cpd = cpds[name]
        parents = cpd.variables[1:]
        if set(parents) != set(model.predecessors(name)):
            raise ValueError(
                f"the table of node {format_value(name)} is given [{format_values(parents)}], "
                f"but its edges come from [{format_values(model.predecessors(name))}]."
            )
        table = np.moveaxis(np.asarray(cpd.values), 0, -1)
        # Each of pgmpy's tables has its own list of a parent's states.
        for axis, parent in enumerate(parents):
            local_states, parent_states = (
                list(cpd.state_names[parent]),
                list(cpds[parent].state_names[parent]),
            )
            if set(local_states) != set(parent_states):
                raise ValueError(
                    f"the table of node {format_value(name)} has the states {format_values(local_states)} "
                    f"for {format_value(parent)}, whose own table has {format_values(parent_states)}."
                )
            if local_states != parent_states:
                table = table.take([local_states.index(state) for state in parent_states], axis)
        nodes[name] = Node(cpd.state_names[name], table, parents)
    Graph(nodes)  # Validates the edges, which `validate_nodes` relies on.
    return validate_nodes(nodes)


def to_pgmpy(nodes: Mapping[Any, Node]) -> Any:
    """Create a `DiscreteBayesianNetwork` with copies of the tables, which must hold floats."""
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    model = DiscreteBayesianNetwork()
    model.add_nodes_from(nodes)
    model.add_edges_from([(parent, name) for name, node in nodes.items() for parent in node.parents])
    for name, node in nodes.items():
        *sizes, state_count = node.table.shape
        states = {member: list(nodes[member].states) for member in (name, *node.parents)}
        values = node.table.reshape(-1, state_count).T
        model.add_cpds(
            TabularCPD(name, state_count, values, list(node.parents) or None, sizes or None, states)
        )
    return model
