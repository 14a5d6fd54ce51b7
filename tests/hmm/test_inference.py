"""Inference against path enumeration and hmmlearn."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import probkit as pk
from tests.hmm import naive
from tests.hmm.helpers import LEFT_TO_RIGHT, STICKY, create_gaussian_hmm, create_small_case

SEEDS = st.integers(0, 10_000)


@given(SEEDS)
def test_likelihood_posteriors_and_path_match_path_enumeration(seed):
    model, x, inputs = create_small_case(seed, 4)
    paths, joint = naive.enumerate_paths(
        model.start, model.transitions, naive.get_log_densities(model, x), inputs
    )
    assert model.log_likelihood(x, inputs=inputs) == pytest.approx(np.log(joint.sum()), rel=1e-12)
    posteriors = np.tensordot(joint, np.eye(3)[paths], 1) / joint.sum()
    assert_allclose(model.predict_proba(x, inputs=inputs), posteriors, rtol=1e-11)
    score, path = model.decode(x, inputs=inputs)
    assert score == pytest.approx(np.log(joint.max()), rel=1e-12)
    assert joint[(paths == path).all(axis=1)][0] == pytest.approx(joint.max(), rel=1e-12)
    observed_states = [None, 2, None, None]
    expected = np.log(joint[paths[:, 1] == 2].sum())
    assert model.log_likelihood(x, inputs=inputs, states=observed_states) == pytest.approx(
        expected, rel=1e-12
    )


@pytest.mark.parametrize("n_states", [2, 7, 8, 19])
@pytest.mark.parametrize("lengths", [[120_003], [1, 60_000, 2, 301], [3] * 200])
def test_scores_paths_and_posteriors_match_hmmlearn(n_states, lengths):
    lengths = [max(length * 2 // n_states, 1) for length in lengths]
    model = create_gaussian_hmm(0, n_states)
    X, _ = model.sample(sum(lengths), 0, lengths=lengths)
    reference = naive.convert_to_hmmlearn(model)
    score, posteriors = reference.score_samples(X, lengths)
    assert model.score(X, lengths=lengths) == pytest.approx(score, rel=1e-12)
    assert_allclose(model.predict_proba(X, lengths), posteriors, atol=1e-8)
    score, path = model.decode(X, lengths)
    assert_array_equal(path, reference.predict(X, lengths))
    # hmmlearn's score is a running sum, whose rounding error exceeds this tolerance.
    expected = naive.score_path(
        model.start, model.transitions, reference._compute_log_likelihood(X), path, lengths
    )
    assert score == pytest.approx(expected, rel=1e-14)


def test_long_left_to_right_sequence_matches_hmmlearn():
    transitions = np.eye(11) * 0.99 + np.eye(11, k=1) * 0.01
    transitions[-1, -1] = 1
    model = create_gaussian_hmm(0, 11).set_params(start=np.eye(11)[0], transitions=transitions)
    X = model.family.checked().sample(np.arange(33_000) // 3000, np.random.default_rng(0))
    reference = naive.convert_to_hmmlearn(model)
    assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-8)
    assert_array_equal(model.predict(X), reference.predict(X))


def test_concatenated_sequences_score_as_separate_ones():
    model, lengths = create_gaussian_hmm(0), [7, 1, 30]
    X, _ = model.sample(38, 0)
    expected = [model.log_likelihood(part) for part in np.split(X, [7, 8])]
    assert_allclose(model.score_sequences(X, lengths), expected, rtol=1e-13)
    assert_allclose(
        model.score_sequences(X, groups=np.repeat(["z", "a", "m"], lengths)), expected, rtol=1e-13
    )
    weighted = model.log_likelihood(X, lengths, sequence_weight=[2, 0, 0.5])
    assert weighted == pytest.approx(2 * expected[0] + expected[2] / 2, rel=1e-13)


def test_missing_observation_is_marginalized_and_imputed():
    model = pk.HMM(pk.Gaussian([0, 3], [1, 1]), **STICKY)
    assert model.log_likelihood([0, np.nan, 3]) == pytest.approx(-4.149296225, abs=1e-9)
    assert_allclose(model.impute(np.array([0, np.nan, 3])), [0, 1.5, 3])
    symbol_model = pk.HMM(pk.Categorical([[0.9, 0.1], [0.1, 0.9]], "ab"), **STICKY)
    assert symbol_model.impute(pd.Series(["a", None, "a", "b", "b", None])).tolist() == list("aaabbb")


def test_bic_and_aic_match_hmmlearn_and_exclude_structural_zeros():
    model = create_gaussian_hmm(0)
    X, _ = model.sample(50, 0)
    reference = naive.convert_to_hmmlearn(model)
    assert_allclose([model.bic(X), model.aic(X)], [reference.bic(X), reference.aic(X)], rtol=1e-12)
    assert pk.HMM(pk.Poisson([1, 2]), **LEFT_TO_RIGHT).n_parameters_ == 3


def test_forecast_equals_filtering_missing_rows():
    model, x, inputs = create_small_case(1, 9)
    forecast = model.forecast(x[:6], inputs=inputs[:6], steps=3, future_inputs=inputs[6:])
    assert_allclose(forecast.states, model.filter([*x[:6], None, None, None], inputs=inputs)[6:], rtol=1e-12)
    assert_allclose(forecast.observations, forecast.states @ model.family.probs)
    batched = model.forecast(
        np.tile(x[:6], 2),
        [6, 6],
        inputs=np.tile(inputs[:6], 2),
        steps=3,
        future_inputs=[inputs[6:], 1 - inputs[6:]],
    )
    assert_allclose(batched.states[0], forecast.states, rtol=1e-12)
    assert batched.observations.shape == (2, 3, 4)
    assert np.abs(batched.states[1] - forecast.states).max() > 0.01
