"""The default fit finds the optimum that EM reaches from the true parameters."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import probkit as pk
from tests.families.catalogue import clear_parameters

CORNERS = 8 * np.array([[0, 0], [1, 0], [0, 1], [1, 1]])


def sample_corner_clusters(n_rows):
    rng = np.random.default_rng(0)
    components = rng.integers(4, size=n_rows)
    return rng.normal(size=(n_rows, 2)) + CORNERS[components], components


def sample_heterogeneous_gaussians(rng):
    factors = rng.normal(size=(8, 4, 4)) * np.exp(0.7 * rng.normal(size=(8, 1, 1)))
    return pk.Gaussian(3 * rng.normal(size=(8, 4)), factors @ factors.swapaxes(1, 2) + 0.05 * np.eye(4))


@pytest.mark.filterwarnings("ignore:Every run collapsed")
@pytest.mark.parametrize(
    "sample_family",
    [
        sample_heterogeneous_gaussians,
        lambda rng: pk.Bernoulli(rng.beta(0.3, 4, (8, 100))),
        lambda rng: pk.Poisson(np.exp(rng.normal(0, 0.7, (8, 5)) + 1.5 * np.arange(5))),
        lambda rng: pk.Bernoulli(rng.beta(0.6, 0.6, (8, 12))),
    ],
)
def test_split_merge_closes_most_of_the_gap_of_plain_restarts(sample_family):
    objective_gaps = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        true_model = pk.Mixture(sample_family(rng), weights=rng.dirichlet(np.full(8, 2)), tol=1e-5)
        X, _ = true_model.sample(1000, random_state=seed)
        if not true_model.fit(X).components_.collapse():
            models = (
                pk.Mixture(clear_parameters(true_model.family), 8, n_init=n, tol=1e-5, random_state=seed)
                for n in ("auto", 10)
            )
            objective_gaps.append([true_model.history_[-1] - model.fit(X).history_[-1] for model in models])
    default_gap, restart_gap = np.clip(objective_gaps, 0, None).sum(axis=0)
    assert default_gap < restart_gap / 5


@pytest.mark.parametrize("rates", [[1, 10, 1e4], [10, 1e6, 1.01e6], [1e10, 1.0001e10]])
def test_rates_of_very_different_magnitudes_are_separated(rates):
    X = np.random.default_rng(0).poisson(np.repeat(rates, 100))
    model = pk.Mixture(pk.Poisson(), len(rates), random_state=0).fit(X)
    assert (np.abs(np.sort(model.components_.rates.ravel()) - rates) < 0.5 * np.sqrt(rates)).all()


@pytest.mark.parametrize(("outlier_count", "outlier_weight"), [(5, 0), (200_000, 0), (200_000, 1e-30)])
def test_rows_of_negligible_weight_do_not_affect_the_initialization(outlier_count, outlier_weight):
    X, _ = sample_corner_clusters(80)
    outliers = np.random.default_rng(1).normal(size=(outlier_count, 2)) * [1e6, 1]
    weights = np.repeat([1, outlier_weight], [80, outlier_count])
    model = pk.Mixture(pk.Gaussian(), 4, random_state=0).fit(np.r_[X, outliers], sample_weight=weights)
    assert model.score(X) == pytest.approx(pk.Mixture(pk.Gaussian(), 4, random_state=0).fit(X).score(X))


@pytest.mark.parametrize("seed", range(3))
def test_a_dozen_labels_among_many_rows_name_the_components(seed):
    X, components = sample_corner_clusters(200_000)
    labels = np.where(np.arange(len(X)) < 12, components, np.nan)
    model = pk.Mixture(pk.Gaussian(), 4, n_init=1, random_state=seed).fit(X, labels=labels)
    assert_allclose(model.components_.means, CORNERS, atol=0.05)


def test_the_weighted_sample_does_not_depend_on_the_chunks():
    X, _ = sample_corner_clusters(25_000)
    weights = np.random.default_rng(1).exponential(size=len(X))
    local_model, dask_model = (
        pk.Mixture(pk.Gaussian(), 3, n_init=1, max_iter=1, tol=0, random_state=0).fit(
            data, sample_weight=weights
        )
        for data in (X, da.from_array(X, (7001, 2)))
    )
    assert_allclose(dask_model.history_, local_model.history_, rtol=1e-10)


def test_boolean_labels_stay_boolean():
    X, components = sample_corner_clusters(50)
    assert pk.Mixture(pk.Gaussian(), 2).fit(X, labels=components > 1).predict(X).dtype == bool


def test_weights_that_would_overflow_raise():
    with pytest.raises(ValueError, match=r"sample_weight.1. is 1e.305; .* scale them down"):
        pk.Mixture(pk.Poisson(), 1).fit([1, 2], sample_weight=[1, 1e305])
