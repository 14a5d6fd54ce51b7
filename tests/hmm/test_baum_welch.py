"""Baum-Welch iterations against hmmlearn, and their invariants."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import probkit as pk
from tests.hmm import naive
from tests.hmm.helpers import (
    FAMILIES,
    IGNORE_COLLAPSE,
    LEFT_TO_RIGHT,
    SHORT_FIT,
    STICKY,
    create_categorical_hmm,
    create_gaussian_hmm,
)


def get_fitted_arrays(model):
    return [model.history_, model.start_, model.transitions_, *model.emissions_.parameters.values()]


def assert_same_fit(first, second, rtol=1e-9):
    for actual, expected in zip(get_fitted_arrays(first), get_fitted_arrays(second), strict=True):
        assert_allclose(actual, expected, rtol=rtol, atol=rtol * 1e-3)


@pytest.mark.parametrize("create_model", [create_categorical_hmm, create_gaussian_hmm])
@pytest.mark.parametrize(("n_states", "lengths"), [(2, [110_000]), (3, [5, 1, 40] * 20), (17, [900, 300])])
def test_iterations_match_hmmlearn(create_model, n_states, lengths):
    X = create_model(0, n_states).sample(sum(lengths), 0, lengths=lengths)[0].reshape(sum(lengths), -1)
    model = create_model(1, n_states, **SHORT_FIT).fit(X, lengths=lengths)
    reference = naive.convert_to_hmmlearn(model).fit(X, lengths)
    assert_allclose(model.history_, [*reference.monitor_.history, reference.score(X, lengths)], rtol=1e-9)
    assert_allclose(model.transitions_, reference.transmat_, atol=1e-7)
    assert_allclose(model.start_, reference.startprob_, atol=1e-7)


def test_iterations_on_alice_match_hmmlearn(alice):
    X = np.unique(list(alice), return_inverse=True)[1][:, None]
    model = create_categorical_hmm(0, 2, 27, max_iter=6, tol=0).fit(X)
    assert_allclose(model.history_[:-1], naive.convert_to_hmmlearn(model).fit(X).monitor_.history, rtol=1e-10)


@IGNORE_COLLAPSE
@pytest.mark.parametrize("name", FAMILIES)
@given(st.integers(0, 999), st.sampled_from(["auto", "random", "perturbed"]), st.sampled_from([0, 0.7]))
def test_objective_is_monotone_and_distributions_are_normalized(name, seed, init, pseudocount):
    family, convert = FAMILIES[name]
    rng = np.random.default_rng(seed)
    X = convert(np.where(rng.random((80, 2)) < 0.1, np.nan, create_gaussian_hmm(seed).sample(80, seed)[0]))
    data = {"lengths": [50, 1, 29], "inputs": rng.integers(0, 2, 80)}
    model = pk.HMM(
        family, 3, pseudocount=pseudocount, init=init, n_init=2, max_iter=8, tol=0, random_state=seed
    )
    model.fit(X, sequence_weight=[1, 3, 0.5], **data)
    for run in model.runs_:
        assert (np.diff(run.history) >= -1e-9 * np.abs(run.history[1:])).all()
    for table in model.start_, model.transitions_, model.predict_proba(X, **data):
        assert_allclose(table.sum(axis=-1), 1, rtol=1e-12)


def test_weight_equals_repetition_in_any_order():
    first, second, third = np.split(create_gaussian_hmm(0).sample(90, 0)[0], [40, 60])
    weighted = create_gaussian_hmm(1, **SHORT_FIT).fit(
        np.vstack([first, second, third]), lengths=[40, 20, 30], sequence_weight=[1, 2, 0]
    )
    assert_same_fit(
        weighted,
        create_gaussian_hmm(1, **SHORT_FIT).fit(np.vstack([second, first, second]), lengths=[20, 40, 20]),
    )


def test_impossible_sequence_with_zero_weight_is_ignored():
    model = pk.HMM(pk.Categorical(np.eye(2)), **LEFT_TO_RIGHT, **SHORT_FIT)
    model.fit([1, 0, 0, 0, 0, 1], lengths=[2, 4], sequence_weight=[0, 1])
    assert_allclose(model.transitions_, [[2 / 3, 1 / 3], [0, 1]])


@pytest.mark.parametrize("lengths", [[250_000], [50] * 5000])
def test_fit_is_bitwise_independent_of_n_jobs(lengths):
    x, _ = create_categorical_hmm(0).sample(250_000, 0)
    serial, parallel = (
        create_categorical_hmm(1, n_jobs=n_jobs, **SHORT_FIT).fit(x, lengths=lengths) for n_jobs in (1, 3)
    )
    assert_same_fit(serial, parallel, rtol=0)
    assert_array_equal(*(model.sample_paths(x, lengths) for model in (serial, parallel)))


def test_parallel_restarts_are_bitwise_independent_of_n_jobs():
    x, _ = create_categorical_hmm(0).sample(20_000, 0)
    assert_same_fit(
        *(pk.HMM(pk.Categorical(), 3, n_jobs=n_jobs, **SHORT_FIT).fit(x) for n_jobs in (1, 3)), rtol=0
    )


def test_memory_map_matches_in_memory_fit(tmp_path):
    X, lengths = create_gaussian_hmm(0).sample(200_000, 0)[0], [100] * 2000
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    on_disk, in_memory = (
        create_gaussian_hmm(1, **SHORT_FIT).fit(data, lengths=lengths) for data in (mapped, X)
    )
    assert_same_fit(on_disk, in_memory, rtol=1e-12)
    assert on_disk.decode(mapped, lengths)[0] == pytest.approx(in_memory.decode(X, lengths)[0], rel=1e-12)


def test_fit_memory_per_row_is_independent_of_n_states():
    model, peaks = create_categorical_hmm(0, 16, max_iter=1, tol=0, n_jobs=1), []
    x, _ = model.sample(400_000, 0)
    model.fit(x[:100])
    for n_rows in 200_000, 400_000:
        tracemalloc.start()
        model.fit(x[:n_rows])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[1] - peaks[0]) / 200_000 < 24


def test_fit_resumed_from_pickled_snapshot_matches_uninterrupted_fit():
    x, _ = create_categorical_hmm(0).sample(400, 0)
    snapshots = []
    settings = {"max_iter": 30, "tol": 0, "n_init": 3, "random_state": 0}
    uninterrupted = pk.HMM(pk.Categorical(), 2, **settings).fit(
        x, callback=lambda model: snapshots.append(pickle.dumps(model))
    )
    assert_same_fit(pickle.loads(snapshots[14]).fit(x, resume=True), uninterrupted, rtol=0)
    assert_same_fit(clone(uninterrupted).fit(x), uninterrupted, rtol=0)


def test_observed_states_give_named_count_tables():
    states, x = list("HHCCCHHC"), list("aabbaaab")
    model = pk.HMM(pk.Categorical()).fit(x, lengths=[5, 3], states=states)
    assert model.state_names_ == ("C", "H")
    assert_allclose(model.start_, [0, 1])
    assert_allclose(model.transitions_, [[1, 0], [0.5, 0.5]])
    assert_allclose(model.emissions_.probs, [[0.25, 0.75], [1, 0]])
    assert model.predict("aab").tolist() == list("HHC")
    smoothed = pk.HMM(pk.Categorical(), pseudocount=1).fit(x, lengths=[5, 3], states=states)
    assert_allclose(smoothed.transitions_, [[0.75, 0.25], [0.5, 0.5]])


def test_transitions_are_fitted_per_input_and_first_input_is_ignored():
    tables = [[[0.9, 0.1], [0.1, 0.9]], [[0.2, 0.8], [0.7, 0.3]]]
    truth = pk.HMM(
        pk.Gaussian([0, 4], [1, 1]), start=[1, 0], transitions=tables, input_symbols=["keep", "swap"]
    )
    inputs = np.random.default_rng(0).choice(["keep", "swap"], 6000).astype(object)
    inputs[[0, 3000]] = None, "anything"
    x, _ = truth.sample(6000, 0, lengths=[3000, 3000], inputs=inputs)
    model = pk.HMM(pk.Gaussian([1, 3]), random_state=0).fit(x, lengths=[3000, 3000], inputs=inputs)
    assert model.input_symbols_ == ("keep", "swap")
    assert_allclose(model.transitions_, tables, atol=0.04)
    assert "transitions for input 'swap'" in model.summary()


def test_transition_counts_of_many_inputs_match_xi():
    model, inputs = (
        create_categorical_hmm(0, 9, n_inputs=40, max_iter=1, tol=0),
        np.random.default_rng(0).integers(0, 40, 3000),
    )
    x, _ = model.sample(3000, 0, inputs=inputs)
    counts = np.zeros((40, 9, 9))
    np.add.at(counts, inputs, model.forward_backward(x, inputs=inputs).xi)
    assert_allclose(
        model.fit(x, inputs=inputs).transitions_, counts / counts.sum(axis=2, keepdims=True), rtol=1e-10
    )


@pytest.mark.parametrize("pseudocount", [0, 2])
def test_structural_zeros_remain_zero(pseudocount):
    x = np.random.default_rng(0).normal(size=60)
    model = pk.HMM(pk.Gaussian(), pseudocount=pseudocount, **LEFT_TO_RIGHT, **SHORT_FIT).fit(x)
    assert model.transitions_[1, 0] == model.start_[1] == 0


def test_fixed_parameters_are_unchanged():
    model = create_gaussian_hmm(1, fixed=("transitions", "means"), **SHORT_FIT).fit(
        create_gaussian_hmm(0).sample(99, 0)[0]
    )
    assert_array_equal(model.transitions_, model.transitions)
    assert_array_equal(model.emissions_.means, model.family.means)
    assert np.abs(model.start_ - model.start).max() > 0.01


def test_tiny_variance_is_not_floored():
    model = pk.HMM(pk.Gaussian(), 1).fit([0.001, -0.001] * 10)
    assert_allclose(model.emissions_.covariances, 1e-6, rtol=1e-12)
    assert model.history_[-1] == pytest.approx(109.7763349, abs=1e-7)


def test_state_of_last_row_only_keeps_normalized_transitions():
    x = [-1, 0, 1, -1, 0, 1, 0, 60]
    with pytest.warns(UserWarning, match="Every run collapsed"):
        model = pk.HMM(pk.Gaussian([0, 60]), **STICKY).fit(x)
    assert_allclose(model.transitions_[0], [6 / 7, 1 / 7])
    assert model.transitions_[1].sum() == pytest.approx(1)
    assert np.isfinite(model.score(x))


def test_empty_state_remains_finite():
    model = pk.HMM(pk.Gaussian([0, 500]), random_state=0).fit([-1, 0, 1, 2] * 3)
    assert all(np.isfinite(value).all() for value in get_fitted_arrays(model))


def test_reaching_max_iter_is_not_convergence():
    with pytest.warns(ConvergenceWarning):
        model = pk.HMM(pk.Gaussian([4, 6]), max_iter=2, random_state=0).fit([0, 1, 0, 1, 10, 11, 10, 11])
    assert not model.converged_


@pytest.mark.parametrize("family", [pk.Gaussian(), pk.Poisson(), pk.Categorical()])
@pytest.mark.parametrize(
    ("x", "lengths", "n_states"),
    [([3], None, 1), ([3] * 70, None, 2), ([1, 2, 9, 8], [1] * 4, 2), ([1, *[np.nan] * 70, 5], None, 2)],
)
def test_degenerate_data_gives_valid_model(family, x, lengths, n_states):
    model = pk.HMM(family, n_states, **SHORT_FIT).fit(x, lengths=lengths)
    assert model.log_likelihood(x, lengths) == pytest.approx(model.history_[-1], abs=1e-9)
    assert all(np.isfinite(value).all() for value in get_fitted_arrays(model))


def test_earthquake_fit_matches_published_values(shared):
    counts = pd.read_csv(shared / "sequences" / "earthquakes.csv")["count"]
    model = pk.HMM(pk.Poisson([10, 30]), **STICKY).fit(counts)
    assert_allclose(
        model.history_[[0, 1, 2, -1]], [-413.27542, -343.76023, -343.13618, -341.87870], atol=2e-5
    )
    assert model.emissions_.rates.ravel().round(3).tolist() == [15.421, 26.018]


def test_automatic_tol_refines_without_convergence_warning():
    model = pk.HMM(pk.Poisson([10, 18]), **STICKY)
    x, _ = model.sample(500, 0)
    baseline, refined, limit = (clone(model).set_params(tol=tol).fit(x) for tol in (1e-7, "auto", 1e-14))
    gaps = [(limit.history_[-1] - fit.history_[-1]) / 500 for fit in (baseline, refined)]
    assert gaps[1] < 1e-10 < gaps[0] < 1e-7
    assert model.set_params(max_iter=baseline.n_iter_ + 1).fit(x).converged_
