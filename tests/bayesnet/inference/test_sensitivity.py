import numpy as np
import pytest
import sympy
from hypothesis import given

import probkit as pk
from tests.bayesnet import naive


def replace_entry(net, entry, value):
    """The network with one entry set, and the rest of its row rescaled."""
    node = net.nodes[entry.node]
    table = node.table.copy()
    row = table[tuple(net.nodes[parent].states.index(entry.parents[parent]) for parent in node.parents)]
    others = np.array(node.states) != entry.state
    proportions = row[others] if row[others].any() else np.ones(others.sum())
    row[others], row[~others] = (1 - value) * proportions / proportions.sum(), value
    return pk.BayesNet({**net.nodes, entry.node: pk.Node(node.states, table, node.parents)})


@given(naive.draw_cases(max_nodes=5))
def test_curves_match_enumeration_of_the_changed_network_and_derivatives_are_their_slopes(case):
    net, evidence, rng = case
    name = naive.choose_names(rng, net.nodes)[0]
    state = net.nodes[name].states[0]
    result = net.sensitivity({name: state}, given=evidence)
    assert result.value == pytest.approx(naive.compute_marginal(net, name, evidence)[state])
    assert len(result.entries) == sum(node.table.size for node in net.nodes.values())
    assert np.diff([abs(entry.derivative) for entry in result.entries]).max(initial=0) <= 0
    for entry in [result.entries[0], *naive.choose_names(rng, result.entries, 3, 3)]:
        if len(net.nodes[entry.node].states) > 1:
            curve, value = result.curve(entry), rng.uniform(0.05, 0.95)
            expected = naive.compute_marginal(replace_entry(net, entry, value), name, evidence)[state]
            assert curve(value) == pytest.approx(expected, abs=1e-12)
            slope = (curve(entry.value + 1e-7) - curve(entry.value - 1e-7)) / 2e-7
            assert entry.derivative == pytest.approx(slope, rel=1e-5, abs=1e-7)


def test_a_curve_of_a_symbol_is_the_symbolic_networks_result():
    x = sympy.Symbol("x")
    curve = naive.create_six_node_network(0.3, 0.6).sensitivity({"A": 1}, given={"F": 1}).curve(("C", 1))
    expected = naive.create_six_node_network(0.3, x).prob({"A": 1}, given={"F": 1})
    assert (curve.label, curve.query) == ("P(C = 1)", "P(A = 1 | F = 1)")
    for value in 0, 0.4, 1:
        assert float(curve(x).subs(x, value)) == pytest.approx(float(expected.subs(x, value)))


def test_evidence_that_underflows_has_its_derivatives():
    result = naive.create_star(200, (0.01, 0.03), (0.01, 0.01)).sensitivity(
        {"H": 1}, dict.fromkeys(range(200), 1)
    )
    assert result.curve((0, 1, {"H": 1}))([0.01, 0.09]) == pytest.approx([0.5, 0.9])
    assert result.derivatives["H"] == pytest.approx([-0.75, 0.75])


def test_an_entry_needs_its_parents():
    with pytest.raises(ValueError, match="each parent: 'A'"):
        naive.create_six_node_network(0.3, 0.6).sensitivity({"F": 1}).curve(("B", 1))


def test_an_overflowing_derivative_is_infinite_and_ranks_first():
    nodes = naive.create_star(400, (0.01, 0.9), (0.01, 0.9)).nodes
    net = pk.BayesNet({**nodes, "H": pk.Node([0, 1], [1, 0])})
    result = net.sensitivity({"H": 1}, given=dict.fromkeys(range(400), 1))
    assert result.derivatives["H"].tolist() == [-np.inf, np.inf]
    assert result.entries[0].node == "H"
    assert not result.derivatives[0].any()


@given(naive.draw_cases(max_nodes=5, exact=True))
def test_the_curve_of_exact_tables_is_exact_and_agrees_with_that_of_floats(case):
    net, evidence, rng = case
    event = {name: net.nodes[name].states[-1] for name in naive.choose_names(rng, net.nodes, max_count=1)}
    result = net.sensitivity(event, evidence)
    entry = result.entries[rng.integers(len(result.entries))]
    curve, node = result.curve(entry), net.nodes[entry.node]
    row = [net.nodes[parent].states.index(entry.parents[parent]) for parent in node.parents]
    assert curve(node.table[(*row, node.states.index(entry.state))]) == net.prob(event, evidence)
    rounded = net.subs({}).sensitivity(event, evidence).curve(entry)
    assert curve([0.2, 0.7]) == pytest.approx(rounded([0.2, 0.7]))
