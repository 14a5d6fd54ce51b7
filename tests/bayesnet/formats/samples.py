"""Networks and files that the tests of several formats share."""

import numpy as np
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from probkit import BayesNet, Node

NAMED_FORMATS = ("bif", "xmlbif", "net", "xdsl")
FORMATS = (*NAMED_FORMATS, "uai")


def create_garden():
    """Unequal state counts, no symmetry, and parents that are not in the order of their declarations."""
    wet = [[[0.1, 0.9], [0.2, 0.8], [0.3, 0.7]], [[0.4, 0.6], [0.55, 0.45], [0.75, 0.25]]]
    return {
        "Rain": Node(["none", "some", "much"], np.array([0.5, 0.375, 0.125])),
        "Hose": Node(["off", "on"], np.array([[0.35, 0.65], [0.85, 0.15], [0.95, 0.05]]), ["Rain"]),
        "Wet": Node(["yes", "no"], np.array(wet), ["Hose", "Rain"]),
    }


@st.composite
def draw_networks(draw, max_parents=3):
    """Random networks, whose children may be listed before their parents."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    sizes = draw(st.lists(st.integers(1, 4), min_size=1, max_size=6))
    nodes = {}
    for child, size in enumerate(sizes):
        parents = rng.permutation(child)[: rng.integers(max_parents + 1)]
        table = rng.dirichlet(np.full(size, 0.2), [sizes[parent] for parent in parents])
        nodes[f"n{child}"] = Node(
            [f"s{index}" for index in rng.permutation(size)], table, [f"n{p}" for p in parents]
        )
    return {name: nodes[name] for name in draw(st.permutations(list(nodes)))}


def convert_to_indices(nodes):
    """Replace names and states by their indices, as UAI stores them."""
    names = list(nodes)
    return {
        names.index(name): Node(range(len(node.states)), node.table, map(names.index, node.parents))
        for name, node in nodes.items()
    }


def assert_same_network(actual, expected, atol=0.0):
    """The same states and tables, in whatever order the nodes and the parents come."""
    assert set(actual) == set(expected)
    for name, node in expected.items():
        assert actual[name].states == node.states
        assert set(actual[name].parents) == set(node.parents)
        axes = [*map(actual[name].parents.index, node.parents), len(node.parents)]
        assert_allclose(actual[name].table.transpose(axes), node.table, rtol=0, atol=atol, err_msg=str(name))


def read_nodes(path, format=None):
    return dict(BayesNet.read(path, format).nodes)
