import itertools

import numpy as np
import pytest
from hypothesis import given

import probkit as pk
from tests.bayesnet import naive


@given(naive.draw_cases(max_nodes=9, max_states=1))
def test_d_separation_matches_networkx_and_each_returned_path_is_active(case):
    import networkx as nx

    net, _, rng = case
    graph = nx.DiGraph({name: node.parents for name, node in net.nodes.items()}).reverse()
    observed = naive.choose_names(rng, net.nodes, 0, 3)
    table = net.independences(given=observed)
    assert list(table) == list(
        itertools.combinations([name for name in net.nodes if name not in observed], 2)
    )
    for first, second in table:
        expected = nx.is_d_separator(graph, first, second, set(observed))
        assert (
            table[first, second]
            == table[second, first]
            == net.d_separated(first, second, observed)
            == expected
        )
        if path := net.active_path(first, second, observed):
            assert (path[0], path[-1], len(set(path))) == (first, second, len(path))
            assert nx.is_path(graph.to_undirected(), path)
            for before, node, after in zip(path, path[1:], path[2:], strict=False):
                if graph.has_edge(before, node) and graph.has_edge(after, node):
                    assert {node, *nx.descendants(graph, node)} & set(observed)
                else:
                    assert node not in observed


@given(naive.draw_cases(max_nodes=9, max_states=1))
def test_the_markov_blanket_is_a_minimal_d_separating_set(case):
    net, _, rng = case
    node = naive.choose_names(rng, net.nodes)[0]
    blanket = net.markov_blanket(node)
    assert net.d_separated(node, net.nodes.keys() - {node, *blanket}, given=blanket)
    for member in blanket:
        assert not net.d_separated(node, member, given=set(blanket) - {member})


@pytest.mark.parametrize("observed", [0, [0]])
def test_a_node_named_zero_can_be_given(observed):
    net = pk.BayesNet.from_edges([(1, 0), (0, 2)])
    assert net.d_separated(1, 2, given=observed)
    assert net.active_path(1, 2) == [1, 0, 2]


def test_a_node_cannot_be_both_queried_and_observed():
    with pytest.raises(ValueError, match="'A' is named twice"):
        naive.create_six_node_network(0.5, 0.5).d_separated("A", "B", given=["A"])


def test_an_intervention_changes_only_descendants():
    net = naive.create_six_node_network(0.3, 0.6)
    intervened = net.do({"B": 1})
    assert intervened.query("A", given={"B": 1}) == pytest.approx(net.query("A"))
    assert intervened.query("F") == pytest.approx(net.query("F", given={"B": 1}))
    assert net.nodes["B"].parents == ("A",)
    assert pk.BayesNet.from_edges(net.edges).do({"B": 1}).d_separated("A", "F")


def test_from_edges_preserves_order_and_accepts_isolated_nodes():
    net = pk.BayesNet.from_edges(np.array([["B", "C"], ["A", "C"], ["A", "C"]]), states={"D": [0, 1]})
    assert list(net.nodes) == ["B", "C", "A", "D"]
    assert net.nodes["C"].parents == ("B", "A")
    with pytest.raises(ValueError, match="no table for 'B', 'C', 'A', 'D'"):
        net.query("D")
