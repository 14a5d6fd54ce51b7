import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.cluster import hierarchy

import probkit as pk
from probkit.cluster.hierarchy import Tree
from tests.cluster.hierarchy.naive import METHODS, list_clusters


@pytest.fixture(params=METHODS)
def tree(request):
    return pk.linkage(np.random.default_rng(0).normal(size=(80, 3)), request.param)


def test_levels_and_counts_cut_four_pairs_differently():
    tree = pk.linkage([0, 1, 10, 12, 30, 33, 100, 100.5], "complete")
    assert tree.cut(levels=2).tolist() == [0, 0, 0, 0, 1, 1, 2, 3]
    assert tree.cut(n_clusters=4).tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


def test_tied_heights_still_give_exactly_the_count():
    tree = pk.linkage(np.arange(8), "single")
    for count in range(1, 9):
        assert set(tree.cut(n_clusters=count)) == set(range(count))
    for count in 0, 9:
        with pytest.raises(ValueError, match="n_clusters"):
            tree.cut(n_clusters=count)


def test_cuts_by_count_and_height_match_scipy(tree):
    for count in 1, 2, 7, 80:
        assert list_clusters(tree.cut(count)) == list_clusters(
            hierarchy.fcluster(tree.matrix, count, "maxclust")
        )
    for height in 0, *tree.heights[::9], 1e9:
        expected = hierarchy.fcluster(tree.matrix, height, "distance")
        assert list_clusters(tree.cut(height=height)) == list_clusters(expected)


def test_cuts_by_levels_match_scipy_node_splits(tree):
    nodes = [hierarchy.to_tree(tree.matrix)]
    for levels in range(80):
        assert list_clusters(tree.cut(levels=levels)) == sorted(sorted(node.pre_order()) for node in nodes)
        nodes = [part for node in nodes for part in ([node] if node.is_leaf() else [node.left, node.right])]


def test_leaves_match_the_scipy_dendrogram(tree):
    assert hierarchy.is_valid_linkage(tree.matrix)
    assert_array_equal(tree.leaves, hierarchy.dendrogram(tree.matrix, no_plot=True)["leaves"])


def test_one_point_is_one_cluster():
    tree = pk.linkage([[3.0, 4.0]])
    for result in tree.leaves, tree.cut(1), tree.cut(height=0), tree.cut(levels=3):
        assert result.tolist() == [0]
    assert repr(tree) == "Tree(1 points, height 0)"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "exactly one"),
        ({"n_clusters": 2, "levels": 1}, "exactly one"),
        ({"n_clusters": 2.5}, "n_clusters must be an integer"),
        ({"height": np.nan}, "height must be"),
        ({"levels": -1}, "levels must be"),
    ],
)
def test_invalid_cut_arguments_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        pk.linkage([0, 1, 3]).cut(**arguments)


@pytest.mark.parametrize(
    "row", [[2, 4, 2, 3], [0, 3, 2, 3], [-1, 3, 2, 3], [2.5, 3, 2, 3], [np.nan, 3, 2, 3], [2, 3, 0.5, 3]]
)
def test_an_invalid_matrix_raises(row):
    with pytest.raises(ValueError, match="row 1 of the linkage matrix"):
        Tree(np.array([[0, 1, 1, 2], row])).cut(2)
