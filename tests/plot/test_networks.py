from fractions import Fraction
from itertools import combinations, pairwise

import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose

import probkit as pk
from probkit import data
from probkit.plot import style
from probkit.plot.graph_layout import compute_layout


def create_rain_network(chance=0.2):
    wet = pk.Node(["yes", "no"], [[0.9, 0.1], [0.1, 0.9]], ["rain"])
    return pk.BayesNet({"rain": pk.Node(["yes", "no"], [chance, 1 - chance]), "wet": wet})


def get_node_texts(ax):
    return [text.get_text() for text in ax.texts]


@given(st.lists(st.floats(1, 9), min_size=2, max_size=12), st.data())
def test_edges_go_down_one_layer_at_a_time_and_nothing_in_a_layer_overlaps(widths, draws):
    order = draws.draw(st.permutations(range(len(widths))))
    edges = draws.draw(st.lists(st.sampled_from(list(combinations(order, 2))), unique=True))
    x, depths, routes = compute_layout(widths, edges, gap=1)
    assert [(route[0], route[-1]) for route in routes] == edges
    assert all(depths[b] == depths[a] + 1 for route in routes for a, b in pairwise(route))
    spacing = np.r_[widths, np.zeros(len(x) - len(widths))]
    for a, b in combinations(range(len(x)), 2):
        assert depths[a] != depths[b] or abs(x[a] - x[b]) > (spacing[a] + spacing[b]) / 2 + 0.999


def test_a_shuffled_tree_is_laid_out_without_crossings():
    names = np.random.default_rng(0).permutation(31).tolist()
    edges = [(names[(child - 1) // 2], names[child]) for child in range(1, 31)]
    x, depths, _ = compute_layout([3] * 31, edges, gap=1)
    for (a, b), (c, d) in combinations(edges, 2):
        assert depths[a] != depths[c] or (x[a] - x[c]) * (x[b] - x[d]) >= 0


def test_bars_and_figures_give_the_posterior_and_the_evidence_is_orange():
    ax = pk.plot.network(create_rain_network(), {"wet": "yes"})
    assert get_node_texts(ax) == ["rain", "yes", "69.2%", "no", "30.8%", "wet", "yes", "100%", "no", "0%"]
    shapes = ax.collections[1]
    header, yes, no = (np.ptp(path.vertices[:, 0]) for path in shapes.get_paths()[:3])
    assert_allclose([yes / header, no / header], [9 / 13, 4 / 13])
    assert [to_hex(color).upper() for color in shapes.get_facecolor()[[0, 4]]] == [style.BLUE, style.ORANGE]


def test_soft_evidence_and_fractions_have_bars_too():
    assert "69.2%" in get_node_texts(pk.plot.network(create_rain_network(), {"rain": {"yes": 9, "no": 1}}))
    assert "26.0%" in get_node_texts(pk.plot.network(create_rain_network(Fraction(1, 5))))


def test_a_network_with_symbols_or_without_tables_is_drawn_as_its_graph():
    for net in (create_rain_network(sympy.Symbol("p")), pk.BayesNet.from_edges([("rain", "wet")])):
        assert get_node_texts(pk.plot.network(net, {"wet": "yes"})) == ["rain", "wet"]
        with pytest.raises(ValueError, match="fit or subs"):
            pk.plot.network(net, posteriors=True)


def test_part_of_a_network_keeps_the_posteriors_of_the_whole():
    assert get_node_texts(pk.plot.network(create_rain_network(), {"wet": "yes"}, nodes=["rain"])) == [
        "rain",
        "yes",
        "69.2%",
        "no",
        "30.8%",
    ]
    with pytest.raises(ValueError, match=r"no node 'snow'. It has 'rain', 'wet'"):
        pk.plot.network(create_rain_network(), nodes=["snow"])


def test_the_least_probable_of_many_states_share_a_row():
    net = pk.BayesNet({0: pk.Node(range(8), np.array([1, 30, 2, 20, 20, 14, 3, 10]) / 100)})
    assert get_node_texts(pk.plot.network(net))[1::2] == ["1", "3", "4", "5", "7", "3 others"]
    assert get_node_texts(pk.plot.network(net))[-1] == "6.0%"


def test_no_two_pieces_of_text_overlap():
    ax = pk.plot.network(pk.BayesNet.read(data.path("chest_clinic.bif")), {"xray": "yes"})
    ax.figure.canvas.draw()
    assert not any(a.overlaps(b) for a, b in combinations([text.get_window_extent() for text in ax.texts], 2))


def test_a_chain_of_2000_nodes_fits_a_figure_of_bounded_size():
    ax = pk.plot.network(pk.BayesNet.from_edges(pairwise(range(2000))))
    assert len(ax.collections[0].get_paths()) == 1999
    assert ax.figure.get_size_inches().max() <= 30


def test_the_sensitivity_curve_is_bayes_rule_with_a_dot_at_the_tables_value():
    curve = create_rain_network().sensitivity({"rain": "yes"}, {"wet": "yes"}).curve(("rain", "yes"))
    line, dot = pk.plot.sensitivity(curve).lines
    x, y = line.get_data()
    assert (x.min(), x.max()) == (0, 1)
    assert_allclose(y, 0.9 * x / (0.9 * x + 0.1 * (1 - x)), atol=1e-12)
    assert_allclose(dot.get_xydata(), [[0.2, 9 / 13]])
