"""The optima that the default initialization reaches."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probkit as pk
from probkit.hmm.initialization import HMMInitializer
from probkit.hmm.kernels.simd_layout import START
from tests.hmm.helpers import (
    FAMILIES,
    IGNORE_COLLAPSE,
    SHORT_FIT,
    STICKY,
    create_gaussian_hmm,
    create_random_chain,
)


def test_default_fit_is_equivariant_to_shift_and_scale():
    X, _ = create_gaussian_hmm(2).sample(300, 0)
    baseline, transformed = (
        pk.HMM(pk.Gaussian(), 3, n_init=1, **SHORT_FIT).fit(data) for data in (X, 1e-5 * X + 7)
    )
    assert_allclose(transformed.transitions_, baseline.transitions_, atol=1e-7)
    assert_allclose(transformed.emissions_.covariances, 1e-10 * baseline.emissions_.covariances, rtol=1e-6)


def test_few_observed_states_label_other_rows():
    x, truth = pk.HMM(pk.Gaussian([0, 4], [1, 1]), state_names=["low", "high"], **STICKY).sample(500, 0)
    observed_states = np.where(np.arange(500) % 50 == 0, truth, None)
    assert (
        np.mean(pk.HMM(pk.Gaussian(), random_state=0).fit(x, states=observed_states).predict(x) == truth)
        > 0.97
    )


def test_zero_weight_sequences_do_not_affect_default_fit():
    rng = np.random.default_rng(0)  # With states this well separated, there is a single optimum.
    truth = pk.HMM(
        pk.Gaussian([[0, 0], [5, 0], [0, 5]], [1, 1, 1], "spherical"), **create_random_chain(rng, 3)
    )
    X, _ = truth.sample(300, 0)
    expected = pk.HMM(pk.Gaussian(), 3, random_state=0).fit(X)
    padded = pk.HMM(pk.Gaussian(), 3, random_state=0)
    padded.fit(np.vstack([np.tile(X + 50, (700, 1)), X]), lengths=[210_000, 300], sequence_weight=[0, 1])
    assert padded.history_[-1] == pytest.approx(expected.history_[-1], abs=1e-3)


@pytest.mark.parametrize("seed", range(2))
def test_one_observed_row_per_state_labels_long_sequence(seed):
    rng = np.random.default_rng(seed)
    truth = pk.HMM(pk.Gaussian(8 * rng.permutation(5), np.ones(5)), **create_random_chain(rng, 5))
    x, path = truth.sample(100_000, seed)
    observed_states, first_rows = np.full(len(x), np.nan), np.unique(path, return_index=True)[1]
    observed_states[first_rows] = path[first_rows]
    model = pk.HMM(pk.Gaussian(), 5, random_state=0).fit(x, states=observed_states)
    assert np.mean(model.predict(x) == path) > 0.999


@pytest.mark.parametrize("seed", range(3))
def test_default_left_to_right_fit_matches_fit_from_true_parameters(seed):
    transitions = 0.9 * np.eye(6) + 0.1 * np.eye(6, k=1)
    transitions[-1, -1] = 1
    chain, lengths = {"start": np.eye(6)[0], "transitions": transitions}, [60] * 50
    truth = pk.HMM(pk.Gaussian(np.random.default_rng(0).normal(0, 2, 6), np.ones(6)), **chain)
    x, _ = truth.sample(3000, 0, lengths=lengths)
    model = pk.HMM(pk.Gaussian(), random_state=seed, **chain).fit(x, lengths=lengths)
    assert model.history_[-1] > truth.fit(x, lengths=lengths).history_[-1] - 0.1


@pytest.mark.parametrize("seed", range(3))
def test_default_fit_finds_states_that_differ_only_in_variance(seed):
    chain = create_random_chain(np.random.default_rng(seed), 5, stickiness=0.98)
    truth = pk.HMM(pk.Gaussian(np.zeros(5), 4.0 ** np.arange(5)), **chain)
    x, _ = truth.sample(3000, seed)
    assert pk.HMM(pk.Gaussian(), 5, random_state=0).fit(x).history_[-1] > truth.fit(x).history_[-1] - 1


@pytest.mark.filterwarnings("ignore:HMM had not converged")
def test_default_fit_finds_states_that_differ_mainly_in_transitions():
    rng = np.random.default_rng([3, 1, 8, 0])
    family, background = pk.Categorical(rng.dirichlet(np.full(15, 0.4), 8)), rng.dirichlet(np.ones(8), 8)
    transitions = 0.98 * rng.dirichlet(np.full(8, 0.25), 8) + 0.02 * background
    truth = pk.HMM(family, start=np.full(8, 1 / 8), transitions=transitions, tol=1e-6)
    x, _ = truth.sample(3000, 0)
    objectives = [
        pk.HMM(pk.Categorical(), 8, tol=1e-6, random_state=seed).fit(x).history_[-1] for seed in range(3)
    ]
    # Initializations that cluster the rows converge about 50 nats lower.
    assert np.median(objectives) > truth.fit(x).history_[-1] - 15


@IGNORE_COLLAPSE
@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("n_rows", [6, 12_000])
def test_default_search_supports_any_family_with_missing_values_inputs_and_weights(name, n_rows):
    (family, convert), rng = FAMILIES[name], np.random.default_rng(0)
    X = create_gaussian_hmm(0).sample(n_rows, 0)[0]
    X[::5, 0] = np.nan
    data = {"lengths": [n_rows // 3] * 3, "inputs": rng.integers(0, 2, n_rows), "sequence_weight": [0, 3, 1]}
    model = pk.HMM(family, state_names="abc", **SHORT_FIT).fit(convert(X), **data)
    assert {run.model.state_names_ for run in model.runs_} == {("a", "b", "c")}
    assert model.log_likelihood(convert(X), **data) + model.emissions_.log_prior() == pytest.approx(
        model.history_[-1], rel=1e-10
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rates", [[15.421, 26.018], [13.134, 19.713, 29.710]])
def test_default_fit_matches_published_earthquake_rates(shared, rates, seed):
    counts = pd.read_csv(shared / "sequences" / "earthquakes.csv")["count"]
    model = pk.HMM(pk.Poisson(), len(rates), random_state=seed).fit(counts)
    assert np.sort(model.emissions_.rates.ravel()).round(3).tolist() == rates


@pytest.mark.parametrize(
    ("file", "column", "family", "n_states", "best_objective"),
    [
        ("earthquakes", "count", pk.Poisson(), 3, -328.52748),
        ("geyser", "waiting", pk.Gaussian(), 3, -1050.326),
        ("speed", "rt", pk.Gaussian(), 2, -88.73),
    ],
)
def test_default_fit_reaches_best_known_optimum(shared, file, column, family, n_states, best_objective):
    x = pd.read_csv(shared / "sequences" / f"{file}.csv")[column]
    objectives = [pk.HMM(family, n_states, random_state=seed).fit(x).history_[-1] for seed in range(20)]
    assert np.sum(np.abs(np.subtract(objectives, best_objective)) < 0.1) >= 19


def test_default_fit_of_alice_reaches_best_known_optimum(alice):
    model = pk.HMM(pk.Categorical(), 2, random_state=0).fit(alice)
    assert model.history_[-1] > -366464.1 - 0.1


def test_every_sampled_segment_begins_with_the_start_probabilities(monkeypatch):
    subsamples, estimate_parameters = [], HMMInitializer.estimate_parameters

    def record_subsample(initializer, responsibilities):
        subsamples.append(initializer.subsample)
        return estimate_parameters(initializer, responsibilities)

    monkeypatch.setattr(HMMInitializer, "estimate_parameters", record_subsample)
    levels = np.tile(np.repeat([0, 20], 50), 400)
    pk.HMM(pk.Gaussian(), 2, random_state=0).fit(np.random.default_rng(0).normal(levels))
    starts = np.flatnonzero(subsamples[0].metadata.transition_indices == START)
    assert len(starts) > 1
    assert starts.tolist() == subsamples[0].bounds[:-1].tolist()
