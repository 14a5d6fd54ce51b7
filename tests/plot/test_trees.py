import numpy as np
import pytest
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose
from scipy.cluster import hierarchy

import probkit as pk

POINTS = [0, 1, 10, 12, 30, 33, 100, 100.5]


def get_tick_labels(ax):
    return [label.get_text() for label in ax.get_xticklabels()]


def test_the_leaves_and_the_crossbars_are_scipys(blobs):
    tree = pk.linkage(blobs[0][::4])
    ax, expected = pk.plot.dendrogram(tree), hierarchy.dendrogram(tree.matrix, no_plot=True)
    assert get_tick_labels(ax) == expected["ivl"]
    bars = [(a[1], a[0], b[0]) for a, b in ax.collections[0].get_segments() if a[0] != b[0]]
    expected = [
        (y[1], (x[1] - 5) / 10, (x[2] - 5) / 10)
        for x, y in zip(expected["icoord"], expected["dcoord"], strict=True)
    ]
    assert_allclose(sorted(bars), sorted(expected))


@pytest.mark.parametrize(
    ("cut", "line"), [({"n_clusters": 4}, [7.5]), ({"height": 2.5}, [2.5]), ({"levels": 2}, [])]
)
def test_leaves_take_the_colour_of_their_cluster_under_the_line_of_the_cut(cut, line):
    tree = pk.linkage(POINTS, method="complete")
    ax = pk.plot.dendrogram(tree, **cut)
    colors = [to_hex(color).upper() for color in ax.collections[1].get_facecolor()]
    assert colors == [pk.plot.COLORS[label] for label in tree.cut(**cut)[tree.leaves]]
    assert [drawn.get_ydata()[0] for drawn in ax.lines] == line


def test_an_agglomerative_model_supplies_its_cut():
    model = pk.Agglomerative(4, linkage="complete").fit(np.c_[POINTS])
    assert pk.plot.dendrogram(model).lines[0].get_ydata()[0] == 7.5


def test_a_deep_tree_is_collapsed_into_leaves_that_account_for_every_point():
    tree = pk.linkage(np.arange(20_000.0) ** 2, method="single")
    sizes = [
        int(text.strip("()").replace(",", "")) if "(" in text else 1
        for text in get_tick_labels(pk.plot.dendrogram(tree, max_leaves=25))
    ]
    assert (len(sizes), sum(sizes)) == (25, 20_000)


def test_collapsing_never_hides_a_cluster_of_the_cut():
    assert len(get_tick_labels(pk.plot.dendrogram(pk.linkage(POINTS), 5, max_leaves=2))) == 5


@pytest.mark.parametrize("points", [[3.0], [3.0, 3.0, 3.0]])
def test_a_tree_without_height_is_drawn(points):
    assert len(get_tick_labels(pk.plot.dendrogram(pk.linkage(points), 1))) == len(points)
