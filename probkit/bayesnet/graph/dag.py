"""The directed acyclic graph of a network, and its traversals."""

from collections import deque
from collections.abc import Collection, Hashable, Iterable, Mapping
from numbers import Integral
from typing import Any

from probkit._utils.errors import format_value, format_values
from probkit.bayesnet.node import Node, NodeError

#: A state of the d-separation search: (node, whether it was entered from a parent).
type _Visit = tuple[int, bool]


class Graph:
    """Nodes indexed in insertion order. An unknown or repeated parent, or a cycle, raises `NodeError`."""

    def __init__(self, nodes: Mapping[Any, Node]) -> None:
        self.names = tuple(nodes)
        self.indices = {name: index for index, name in enumerate(self.names)}
        self.parents = [self._resolve_parents(name, node) for name, node in nodes.items()]
        self.states = [node.states for node in nodes.values()]
        #: The state count of each node. For planning, a node with unspecified states is binary.
        self.cardinalities = [len(states) or 2 for states in self.states]
        self.children: list[list[int]] = [[] for _ in self.names]
        for child, parents in enumerate(self.parents):
            for parent in parents:
                self.children[parent].append(child)
        self.topological_order = self._sort_topologically()

    def _resolve_parents(self, name: Hashable, node: Node) -> tuple[int, ...]:
        if not isinstance(node, Node):
            raise TypeError(
                f"node {format_value(name)} must be a Node(states, table, parents); got {node!r}."
            )
        try:
            parents = tuple(map(self.indices.__getitem__, node.parents))
        except KeyError as error:
            raise NodeError(
                f"node {format_value(name)} has the unknown parent {format_value(error.args[0])}. "
                f"The nodes are {format_values(self.names)}.",
                name,
            ) from None
        if len(set(parents)) < len(parents):
            raise NodeError(
                f"node {format_value(name)} lists a parent twice: {format_values(node.parents)}.", name
            )
        return parents

    def _sort_topologically(self) -> list[int]:
        """Sort the nodes by Kahn's algorithm."""
        in_degrees = [len(parents) for parents in self.parents]
        order = [node for node, degree in enumerate(in_degrees) if degree == 0]
        for node in order:
            for child in self.children[node]:
                in_degrees[child] -= 1
                if in_degrees[child] == 0:
                    order.append(child)
        if len(order) == len(in_degrees):
            return order
        # Every unsorted node has an unsorted parent, so following those parents reaches a cycle.
        node, path = in_degrees.index(max(in_degrees)), dict[int, int]()
        while node not in path:
            path[node] = len(path)
            node = next(parent for parent in self.parents[node] if in_degrees[parent])
        cycle = " -> ".join(format_value(self.names[member]) for member in [*path, node][path[node] :][::-1])
        raise NodeError(f"the edges form a cycle, {cycle}; a network must be acyclic.", self.names[node])

    def find_index(self, name: Hashable) -> int | None:
        """Return the node's index, or None. An integer also matches its text, which network files store."""
        try:
            return self.indices[name]
        except KeyError, TypeError:
            return self.indices.get(str(name)) if isinstance(name, Integral) else None

    def get_index(self, name: Hashable) -> int:
        """Return the node's index, or raise `ValueError`."""
        if (index := self.find_index(name)) is None:
            raise ValueError(
                f"unknown node {format_value(name)}. The network has {format_values(self.names)}."
            )
        return index

    def is_collection(self, names: Any) -> bool:
        """Return whether `names` is a collection of names. A tuple that names a node is one name."""
        if isinstance(names, str | bytes) or not isinstance(names, Iterable):
            return False
        return not (isinstance(names, Hashable) and names in self.indices)

    def get_indices(self, names: Any) -> list[int]:
        """Return the indices for one name, a collection of names, or None."""
        if names is None:
            return []
        return list(map(self.get_index, names)) if self.is_collection(names) else [self.get_index(names)]

    def get_family(self, node: int) -> tuple[int, ...]:
        """Return the parents followed by the node: the axes of its table."""
        return (*self.parents[node], node)

    def find_ancestors(self, nodes: Iterable[int]) -> set[int]:
        """Return the nodes together with their ancestors."""
        ancestors = set(nodes)
        queue = list(ancestors)
        for node in queue:
            for parent in self.parents[node]:
                if parent not in ancestors:
                    ancestors.add(parent)
                    queue.append(parent)
        return ancestors

    def find_requisite_nodes(self, targets: Collection[int], observed: Collection[int]) -> set[int]:
        """Return the nodes whose tables affect P(targets | observed). The others sum to one, or cancel."""
        ancestors = self.find_ancestors([*targets, *observed])
        requisite, visited, queue = set(), set(targets), list(targets)
        for variable in queue:
            for node in variable, *self.children[variable]:
                if node in ancestors and node not in requisite:
                    requisite.add(node)
                    unvisited = [v for v in self.get_family(node) if v not in observed and v not in visited]
                    visited.update(unvisited)
                    queue += unvisited
        return requisite

    def find_markov_blanket(self, node: int) -> list[int]:
        """Return the parents, the children and the children's other parents."""
        members = {member for child in (node, *self.children[node]) for member in self.get_family(child)}
        return sorted(members - {node})

    def find_active_path(
        self, sources: Iterable[int], targets: Collection[int], observed: set[int]
    ) -> list[int]:
        """Return a shortest path from a source to a target that `observed` does not block, or []."""
        predecessors = self._search_active_paths(sources, observed)
        visit = next((visit for visit in predecessors if visit[0] in targets), None)
        path = []
        while visit is not None:
            path.append(visit[0])
            visit = predecessors[visit]
        return path[::-1]

    def find_d_connected(self, source: int, observed: set[int]) -> set[int]:
        """Return the nodes that an active path from `source` reaches."""
        return {node for node, _ in self._search_active_paths([source], observed)}

    def _search_active_paths(self, sources: Iterable[int], observed: set[int]) -> dict[_Visit, _Visit | None]:
        """Search the active paths breadth first, and return the predecessor of each visit."""
        open_colliders = self.find_ancestors(observed)
        predecessors: dict[_Visit, _Visit | None] = {(source, False): None for source in sources}
        queue = deque(predecessors)
        while queue:
            node, is_from_parent = visit = queue.popleft()
            successors = [] if node in observed else [(child, True) for child in self.children[node]]
            if node in open_colliders if is_from_parent else node not in observed:
                successors += [(parent, False) for parent in self.parents[node]]
            for successor in successors:
                if successor not in predecessors:
                    predecessors[successor] = visit
                    queue.append(successor)
        return predecessors
