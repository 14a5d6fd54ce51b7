"""The methods of a network that depend on its edges alone."""

from collections.abc import Hashable, Mapping
from types import MappingProxyType
from typing import Any

from probkit._utils.errors import format_value, format_values
from probkit.bayesnet.graph.dag import Graph
from probkit.bayesnet.graph.independences import Independences, find_independences
from probkit.bayesnet.node import Node


class Structure:
    """The base class of `BayesNet`: named nodes and the edges between them."""

    _nodes: dict[Any, Node]
    _graph: Graph

    @property
    def nodes(self) -> Mapping[Any, Node]:
        """A read-only mapping from names to nodes, in insertion order."""
        return MappingProxyType(self._nodes)

    @property
    def edges(self) -> list[tuple[Hashable, Hashable]]:
        """Every (parent, child) pair."""
        return [(parent, name) for name, node in self._nodes.items() for parent in node.parents]

    def d_separated(self, first: Any, second: Any, given: Any = None) -> bool:
        """Test whether the graph guarantees a conditional independence.

        Parameters
        ----------
        first, second : hashable or list
            The names of the nodes to test.
        given : hashable or list, optional
            The names of the observed nodes.

        Returns
        -------
        bool
            Whether `given` blocks every path between `first` and `second`.
        """
        return self.active_path(first, second, given) is None

    def active_path(self, first: Any, second: Any, given: Any = None) -> list[Hashable] | None:
        """Find a shortest path that the observed nodes do not block.

        Parameters
        ----------
        first, second : hashable or list
            The names of the nodes at which the path may start and end.
        given : hashable or list, optional
            The names of the observed nodes.

        Returns
        -------
        list or None
            The names along the path, or None if `first` and `second` are d-separated.
        """
        sources, targets, observed = self._resolve_disjoint(first, second, given)
        path = self._graph.find_active_path(sources, set(targets), set(observed))
        return [self._graph.names[node] for node in path] or None

    def independences(self, given: Any = None) -> Independences:
        """Test every pair of unobserved nodes for d-separation.

        Parameters
        ----------
        given : hashable or list, optional
            The names of the observed nodes.

        Returns
        -------
        Independences
            A dict from each pair of names to a bool, which prints as a table.
        """
        return find_independences(self._graph, set(self._graph.get_indices(given)))

    def markov_blanket(self, node: Hashable) -> list[Hashable]:
        """Find the nodes that d-separate a node from all the others.

        Parameters
        ----------
        node : hashable
            The name of the node.

        Returns
        -------
        list
            The names of its parents, its children and its children's other parents.
        """
        graph = self._graph
        return [graph.names[member] for member in graph.find_markov_blanket(graph.get_index(node))]

    def _resolve_disjoint(self, *groups: Any) -> list[list[int]]:
        """Return the indices of each group of names. A repeated node raises `ValueError`."""
        resolved, visited = list(map(self._graph.get_indices, groups)), set()
        for group in resolved:
            for node in group:
                if node in visited:
                    raise ValueError(
                        f"node {format_value(self._graph.names[node])} is named twice; name it once."
                    )
                visited.add(node)
        return resolved

    def _resolve_targets(self, names: Any) -> list[int]:
        if not (targets := self._resolve_disjoint(names)[0]):
            raise ValueError(
                f"nodes must name at least one node. The network has {format_values(self._nodes)}."
            )
        return targets
