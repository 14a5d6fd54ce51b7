"""The default search: split-merge, specified values and the handling of collapsed components."""

import numpy as np
import pytest
from sklearn.datasets import load_iris

import probkit as pk

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("seed", [9, 13])
def test_a_tight_cluster_inside_a_broad_one_is_found(seed):
    family = pk.Gaussian([[0, 0], [0, 0], [9, 0], [0, 9]], np.multiply.outer([0.03, 1, 4, 4], np.eye(2)))
    true_model = pk.Mixture(family, weights=[0.06, 0.14, 0.4, 0.4])
    X, _ = true_model.sample(600, random_state=seed)
    assert pk.Mixture(pk.Gaussian(), 4, random_state=seed).fit(X).score(X) > true_model.fit(X).score(X) - 1e-5


@pytest.mark.parametrize("n_rows", [300, 12_000])
def test_fit_starts_from_the_specified_values(n_rows):
    X = np.random.default_rng(0).normal(size=n_rows)
    settings = {"max_iter": 0, "tol": 0, "random_state": 0}
    assert pk.Mixture(pk.Gaussian([-1, 2]), **settings).fit(X).components_.means.tolist() == [[-1], [2]]
    assert pk.Mixture(pk.Gaussian(), weights=[0.2, 0.8], **settings).fit(X).weights_.tolist() == [0.2, 0.8]


def test_separated_clusters_give_one_run_with_a_complete_history():
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(size=(100, 2)), rng.normal(9, size=(100, 2))]
    model = pk.Mixture(pk.Gaussian(), 2, random_state=0).fit(X)
    assert len(model.runs_) == 1
    assert model.history_[0] < model.history_[-1]


@pytest.mark.parametrize("seed", range(4))
def test_an_outlier_that_every_partition_isolates_gets_no_component(seed):
    rng = np.random.default_rng(seed)
    X = np.r_[rng.normal(size=(40, 2)), rng.normal(6, size=(40, 2)), [[14, -9]]]
    model = pk.Mixture(pk.Gaussian(), 3, random_state=seed).fit(X)
    assert np.linalg.eigvalsh(model.components_.covariances).min() > 1e-4


def sample_zero_inflated_columns():
    rng = np.random.default_rng(0)
    return {"size": rng.normal(size=100), "barium": np.r_[np.zeros(80), rng.normal(5, size=20)]}


@pytest.mark.parametrize(
    "family", [pk.Gaussian(), pk.Independent({"size": pk.Gaussian(), "barium": pk.Gaussian()})]
)
def test_rows_that_are_constant_in_one_column_are_a_component(family):
    model = pk.Mixture(family, 2, random_state=0).fit(sample_zero_inflated_columns())
    assert sorted(model.weights_) == pytest.approx([0.2, 0.8])


def test_unavoidable_collapse_warns_with_the_reason():
    with pytest.warns(UserWarning, match="component 1 has about 1 of the rows, too few .* Use fewer"):
        pk.Mixture(pk.Gaussian(), 2, random_state=0).fit([-1, 0, 1, -1, 0, 1, 0, 1e6])


def test_explicit_min_variance_does_not_warn():
    model = pk.Mixture(pk.Gaussian(min_variance=0.01), 2, random_state=0).fit(sample_zero_inflated_columns())
    assert model.components_.covariances[:, 1, 1].min() == pytest.approx(0.01)


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_components_may_be_constant_in_different_columns(covariance_type):
    positions = np.random.default_rng(0).normal(5, size=(100, 1))
    X = positions * np.repeat(np.eye(2), 50, axis=0)
    model = pk.Mixture(pk.Gaussian(covariance_type=covariance_type), 2, random_state=0).fit(X)
    assert model.predict(X).tolist() == [1] * 50 + [0] * 50


@pytest.mark.parametrize("component_count", [3, 6])
def test_glass_fit_does_not_collapse_on_columns_of_zeros(shared, component_count):
    X = np.loadtxt(shared / "points/glass.csv", delimiter=",")
    assert pk.Mixture(pk.Gaussian(), component_count, random_state=0).fit(X).components_.collapse() == 0


@pytest.mark.parametrize("seed", range(5))
def test_iris_gets_no_spurious_component(seed):
    X = load_iris().data
    model = pk.Mixture(pk.Gaussian(), 3, init="random", n_init=40, random_state=seed).fit(X)
    assert model.weights_.min() * len(X) > 15
    default_model = pk.Mixture(pk.Gaussian(), 3, random_state=seed).fit(X)
    assert default_model.log_likelihood(X) == pytest.approx(-180.18548, abs=1e-4)
