import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import AgglomerativeClustering
from sklearn.utils.estimator_checks import parametrize_with_checks

import probkit as pk
from tests.cluster.hierarchy.naive import METHODS, list_clusters

X = np.random.default_rng(0).normal(size=(120, 3))


@parametrize_with_checks([pk.Agglomerative(), pk.Agglomerative(linkage="ward")])
def test_estimator_follows_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", METHODS)
def test_labels_match_scikit_learn(method):
    expected = list_clusters(AgglomerativeClustering(5, linkage=method).fit_predict(X))
    assert list_clusters(pk.Agglomerative(5, method).fit_predict(X)) == expected
    assert (
        list_clusters(pk.Agglomerative(5, method, metric="precomputed").fit_predict(cdist(X, X))) == expected
    )
    reference = AgglomerativeClustering(None, linkage=method, distance_threshold=0.9).fit(X)
    actual = pk.Agglomerative(None, method, height=0.9).fit(X)
    assert (actual.n_clusters_, list_clusters(actual.labels_)) == (
        reference.n_clusters_,
        list_clusters(reference.labels_),
    )


def test_single_linkage_of_the_moons_matches_scikit_learn(shared):
    moons = np.loadtxt(shared / "points" / "jain.csv", delimiter=",")
    expected = AgglomerativeClustering(3, linkage="single").fit_predict(moons)
    assert list_clusters(pk.Agglomerative(3, "single").fit_predict(moons)) == list_clusters(expected)


def test_data_frame_sets_feature_names():
    model = pk.Agglomerative().fit(pd.DataFrame(X, columns=["a", "b", "c"]))
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_clusters": 121}, "n_clusters=121 is more than the number of points"),
        ({"height": 1.0}, "pass n_clusters=None"),
        ({"n_clusters": None}, "height must be"),
        ({"linkage": "centroid"}, "linkage must be one of"),
        ({"metric": "cosine"}, "metric must be one of"),
    ],
)
def test_an_invalid_parameter_raises(parameters, message):
    with pytest.raises(ValueError, match=message):
        pk.Agglomerative(**parameters).fit(X)


def test_the_summary_has_the_sizes_and_the_heights_around_the_cut():
    lines = pk.Agglomerative(2, "single").fit([[0], [1], [3], [10]]).summary().splitlines()
    rows = [line.split() for line in lines if line[:1].isdigit()]
    assert rows == [["0", "3"], ["1", "1"], ["3", "1"], ["2", "2"], ["1", "7"]]
    assert "1 points" in pk.Agglomerative(1).fit([[0]]).summary()


def test_distances_passed_as_points_warn():
    with pytest.warns(UserWarning, match="looks like a matrix of distances"):
        pk.Agglomerative().fit(cdist(X, X))


def test_a_dict_of_columns_is_fitted_and_a_refit_drops_its_names():
    model = pk.Agglomerative(2).fit({"a": [0, 1, 10], "b": [0, 1, 10]})
    assert model.labels_.tolist() == [0, 0, 1]
    assert (model.n_features_in_, model.feature_names_in_.tolist()) == (2, ["a", "b"])
    assert not hasattr(model.fit([[0], [1], [10]]), "feature_names_in_")
