"""The pairwise conditional independences that a graph implies."""

from collections.abc import Hashable

from probkit.bayesnet.graph.dag import Graph


class Independences(dict[tuple[Hashable, Hashable], bool]):
    """A dict from each pair of unobserved nodes, in either order, to whether they are d-separated.

    False means that the graph does not guarantee independence; particular tables may still have it.
    ``str`` formats it as a table.
    """

    def __missing__(self, pair: tuple[Hashable, Hashable]) -> bool:
        if (is_separated := self.get(pair[::-1])) is None:
            raise KeyError(pair)
        return is_separated

    def __str__(self) -> str:
        labels = [f"{first}, {second}" for first, second in self]
        width = max(map(len, labels), default=0)
        return "\n".join(
            f"{label:{width}}  {'independent' if is_separated else 'not guaranteed independent'}"
            for label, is_separated in zip(labels, self.values(), strict=True)
        )


def find_independences(graph: Graph, observed: set[int]) -> Independences:
    """Test every pair of unobserved nodes for d-separation."""
    nodes = [node for node in range(len(graph.names)) if node not in observed]
    pairs = Independences()
    for index, first in enumerate(nodes):
        connected = graph.find_d_connected(first, observed)
        for second in nodes[index + 1 :]:
            pairs[graph.names[first], graph.names[second]] = second not in connected
    return pairs
