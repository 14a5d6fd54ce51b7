"""Constant readings are a state, and discrete noise is not a cluster, in every model and in `sweep`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

import probkit as pk

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore::sklearn.exceptions.ConvergenceWarning")
for_each_model = pytest.mark.parametrize("model_class", [pk.Mixture, pk.HMM])


def make_readings(seed, deviations=(0, 5, 20), decimals=1):
    states = np.arange(900) // 30 % 3
    readings = np.random.default_rng(seed).normal(
        np.take([0, 100, 1000], states), np.take(deviations, states)
    )
    return readings.round(decimals), states


def make_clusters_with_noise(seed, level_count=2, noise_column_count=1):
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=2000)
    return np.c_[rng.normal(8 * labels), rng.integers(level_count, size=(2000, noise_column_count))], labels


def make_ratings(seed):
    return np.random.default_rng(seed).normal(3, 1, 1000).round().clip(1, 5)


@for_each_model
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("options", [{}, {"decimals": 15}, {"deviations": (0, 0, 0)}], ids=str)
def test_constant_readings_are_a_state(model_class, seed, options):
    X, states = make_readings(seed, **options)
    assert (model_class(pk.Gaussian(), 3, random_state=seed).fit(X).predict(X) == states).all()


@for_each_model
@pytest.mark.parametrize(
    "family",
    [
        pk.Gaussian(),
        pk.Gaussian(covariance_type="diag"),
        pk.Gaussian(covariance_type="spherical"),
        pk.Gaussian(min_variance=1),
        pk.Independent({0: pk.Gaussian(), 1: pk.Gaussian()}),
    ],
    ids=repr,
)
def test_constant_readings_in_two_columns_with_missing_values_are_a_state(model_class, family):
    (first, states), (second, _) = make_readings(0), make_readings(1)
    X = np.c_[first, second]
    X[::7, 0] = X[3::7, 1] = np.nan
    assert (model_class(family, 3, random_state=0).fit(X).predict(X) == states).all()


@for_each_model
def test_sweep_counts_the_constant_state(model_class):
    result = pk.sweep(
        model_class(pk.Gaussian(), random_state=0), make_readings(0)[0], range(1, 5), held_out=0
    )
    assert result.best_size == 3
    assert result.knees == [3]


@for_each_model
@pytest.mark.parametrize("covariance_type", ["full", "diag", "tied"])
@pytest.mark.parametrize(("level_count", "noise_column_count"), [(2, 1), (3, 1), (2, 3)])
def test_discrete_noise_is_not_a_cluster(model_class, covariance_type, level_count, noise_column_count):
    X, labels = make_clusters_with_noise(level_count, level_count, noise_column_count)
    model = model_class(pk.Gaussian(covariance_type=covariance_type), 2, random_state=0).fit(X)
    assert adjusted_rand_score(labels, model.predict(X)) > 0.99


@for_each_model
@pytest.mark.parametrize("is_nested", [False, True])
def test_run_that_splits_binary_noise_ranks_lower_despite_higher_density(model_class, is_nested):
    X, labels = make_clusters_with_noise(0)

    def fit_from_means(means):
        parts = {column: pk.Gaussian(means[:, column]) for column in range(2)}
        return model_class(pk.Independent(parts) if is_nested else pk.Gaussian(means), random_state=0).fit(X)

    noise_split, cluster_split = (
        fit_from_means(np.array([[4, 0], [4, 1]])),
        fit_from_means(np.array([[0, 0.5], [8, 0.5]])),
    )
    assert noise_split.log_likelihood(X) > cluster_split.log_likelihood(X) + 1000
    assert noise_split.bic(X) > cluster_split.bic(X) + 1000
    noise_split.runs_ += cluster_split.runs_
    assert adjusted_rand_score(labels, noise_split.fit(X, resume=True).predict(X)) > 0.99


@for_each_model
@pytest.mark.parametrize("levels", [[0, 5], [0, 100, 1000]], ids=str)
def test_as_many_states_as_distinct_values_reproduce_them(model_class, levels):
    X = np.random.default_rng(0).choice(levels, 300)
    model = model_class(pk.Gaussian(), len(levels), random_state=0).fit(X)
    assert (np.take(levels, model.predict(X)) == X).all()


def test_mixture_emissions_do_not_assign_states_to_binary_noise():
    rng = np.random.default_rng(0)
    states = np.arange(1200) // 30 % 2
    X = np.c_[rng.normal(8 * states), rng.integers(2, size=1200)]
    model = pk.HMM(pk.MixtureOf(pk.Gaussian(), 2), 2, random_state=0).fit(X)
    assert adjusted_rand_score(states, model.predict(X)) > 0.99


@pytest.mark.parametrize("level_count", [2, 3])
def test_sweep_does_not_count_the_levels_of_a_noise_column(level_count):
    X, _ = make_clusters_with_noise(0, level_count)
    assert pk.sweep(pk.Mixture(pk.Gaussian(), random_state=0), X, range(1, 7), held_out=0).best_size == 2


@for_each_model
def test_rounded_ratings_are_one_gaussian(model_class):
    X = make_ratings(0)
    result = pk.sweep(model_class(pk.Gaussian(), max_iter=200, random_state=0), X, range(1, 7))
    assert (result.best_size, result.knees) == (1, [])
    assert result.table["held_out"].max() < result.table["held_out"][0] + 5
    assert_allclose(result.best.bic(X), 2 * np.log(1000) - 2 * result.best.log_likelihood(X))
    assert_allclose(result.table["bic"], [model.bic(X) for model in result.models.values()])


def test_a_frequency_table_of_ratings_is_one_gaussian():
    levels, counts = np.unique(make_ratings(1), return_counts=True)
    model = pk.Mixture(pk.Gaussian(), random_state=0)
    assert pk.sweep(model, levels, range(1, 6), sample_weight=counts, held_out=0).best_size == 1


def test_the_units_of_a_column_only_shift_the_criterion():
    X, scale = make_ratings(0), 1e-3
    baseline, scaled = (
        pk.Mixture(pk.Gaussian(), 5, random_state=0).fit(x).bic(x) for x in (X, X * scale + 7)
    )
    assert scaled == pytest.approx(baseline + 2 * len(X) * np.log(scale))


STEPS = np.arange(600)
ON_OFF = STEPS // 10 % 2


@pytest.mark.parametrize(
    ("X", "expected"),
    [
        (5 * ON_OFF, 2),
        (np.where(STEPS % 7, 0.3 * ON_OFF + 1e3, np.nan), 2),
        (np.c_[ON_OFF, np.random.default_rng(0).normal(size=600)], 2),
        (np.c_[ON_OFF, 3 * ON_OFF], 2),
        (np.c_[ON_OFF, (STEPS + 5) // 10 % 2], 4),
        (np.random.default_rng(0).integers(2, size=600), 1),
    ],
    ids=["alone", "missing values", "with noise", "duplicated", "two signals", "coin flips"],
)
def test_sweep_counts_the_states_of_an_on_off_signal(X, expected, tmp_path):
    model = pk.HMM(pk.Gaussian(), max_iter=100, random_state=0)
    result = pk.sweep(model, X, range(1, expected + 2), held_out=0)
    assert result.best_size == expected
    pk.save(result.best, tmp_path / "model.pk")
    assert pk.load(tmp_path / "model.pk").bic(X) == result.best.bic(X)


@pytest.mark.parametrize("level_count", [2, 3])
def test_sweep_does_not_count_the_levels_of_one_hot_noise(level_count):
    X, _ = make_clusters_with_noise(0, level_count)
    X = np.c_[X[:, 0], X[:, 1:] == np.arange(level_count)]
    assert pk.sweep(pk.Mixture(pk.Gaussian(), random_state=0), X, range(1, 7), held_out=0).best_size == 2
