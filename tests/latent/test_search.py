"""The default search, which mixtures, HMMs and networks share."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

import probkit as pk
from probkit._em.search import Search
from probkit._latent.separation import is_separated


@pytest.fixture
def searched_rows(monkeypatch):
    """The number of rows of each run that a search makes."""
    row_counts, add_start = [], Search.add_start

    def record_start(search, *arguments):
        row_counts.append(search.problem.dataset.n_rows)
        return add_start(search, *arguments)

    monkeypatch.setattr(Search, "add_start", record_start)
    return row_counts


@pytest.mark.parametrize("seed", range(5))
def test_a_survey_reaches_the_published_optimum(shared, seed):
    frame = pd.read_csv(shared / "studies" / "gss82.csv")
    mixture = pk.Mixture(pk.Independent({name: pk.Categorical() for name in frame}), 3, random_state=seed)
    network = pk.BayesNet.from_edges([("class", name) for name in frame], {"class": range(3)})
    assert mixture.fit(frame).history_[-1] == pytest.approx(-2754.5454, abs=0.01)
    assert network.fit(frame, random_state=seed).history_[-1] == pytest.approx(-2754.5454, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_a_burst_outside_the_subsample_gets_a_state(seed):
    rates = np.tile(np.repeat([2, 10], 50), 3000)
    rates[170_000:170_200] = 40
    model = pk.HMM(pk.Poisson(), 3, random_state=seed).fit(np.random.default_rng(0).poisson(rates))
    assert_allclose(model.emissions_.rates.ravel(), [2, 10, 40], rtol=0.05)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("model_type", [pk.Mixture, pk.HMM])
def test_a_remote_cluster_outside_the_subsample_gets_a_component(model_type, seed):
    centers = np.repeat([[0, 0], [100, 100], [8, 0]], [100_000, 20, 100_000], axis=0)
    X = centers + np.random.default_rng(0).normal(size=centers.shape)
    model = model_type(pk.Gaussian(), 3, random_state=seed).fit(X)
    assert np.bincount(model.predict(X))[2] == 20


@pytest.mark.parametrize("model_type", [pk.Mixture, pk.HMM])
@pytest.mark.parametrize(("column_count", "size"), [(2, 20), (100, 5)])
def test_separated_clusters_need_no_trial_runs(model_type, column_count, size, searched_rows):
    rng = np.random.default_rng(0)
    labels = rng.integers(size, size=3000)
    centers = (
        15 * np.c_[np.arange(size) % 5, np.arange(size) // 5] if size > 5 else rng.normal(0, 3, (5, 100))
    )
    X = centers[labels] + rng.normal(size=(3000, column_count))
    predicted = model_type(pk.Gaussian(), size, random_state=0).fit(X).predict(X)
    assert len(set(zip(labels, predicted, strict=True))) == size
    assert searched_rows == []


@pytest.mark.parametrize(
    ("offsets", "expected"), [([0, 0, 20], True), ([0, 12, 30], False), ([0, 0, 2], False)]
)
def test_a_partition_is_not_separated_if_clusters_touch_or_hide_two(offsets, expected):
    points = np.random.default_rng(0).normal(size=(300, 4))
    points[:, 0] += np.repeat(offsets, 100)
    assert is_separated(points, np.repeat(np.eye(2), [200, 100], axis=0)) == expected


@pytest.mark.parametrize(("distance", "flag_rate"), [(4, 0.05), (5, 0.05), (3, 0.2)])
@pytest.mark.parametrize("seed", range(3))
def test_a_rare_flag_next_to_overlapping_clusters_is_not_a_cluster(distance, flag_rate, seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=2000)
    X = np.c_[rng.normal(distance * labels), rng.random(2000) < flag_rate]
    assert np.mean(pk.Mixture(pk.Gaussian(), 2, random_state=seed).fit(X).predict(X) == labels) > 0.9


def test_duplicate_rows_are_searched_once(searched_rows):
    family = pk.Bernoulli([[0.2, 0.3, 0.4, 0.3, 0.2], [0.6, 0.7, 0.6, 0.8, 0.5]])
    truth = pk.Mixture(family, weights=[0.4, 0.6])
    X, _ = truth.sample(50_000, random_state=0)
    model = pk.Mixture(pk.Bernoulli(), 2, random_state=0).fit(X)
    assert set(searched_rows) == {2**5}
    assert model.history_[-1] > truth.fit(X).history_[-1] - 0.01


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("sizes", [range(1, 9), [2, 7, 8]])
@pytest.mark.parametrize(
    "model", [pk.Mixture(pk.Gaussian(), random_state=0), pk.HMM(pk.Gaussian(), random_state=0)]
)
def test_the_objective_of_a_sweep_never_worsens_with_size(model, sizes):
    assert np.diff(pk.sweep(model, load_iris().data, sizes, held_out=0).table["objective"]).min() > -1e-6
