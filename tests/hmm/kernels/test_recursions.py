"""The recursions against arbitrary precision, on models that underflow."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import probkit as pk
from probkit.hmm.kernels import blocks
from tests.hmm import naive
from tests.hmm.helpers import LEFT_TO_RIGHT, create_lookup_hmm, create_random_chain


@st.composite
def draw_distribution(draw, n_states, has_zeros):
    extremes = [1e-9, 1e-160, 1e-300, 5e-324, *([0.0] * 4 if has_zeros else [])]
    row = np.array(
        draw(st.lists(st.floats(0.05, 1) | st.sampled_from(extremes), min_size=n_states, max_size=n_states))
    )
    row[draw(st.integers(0, n_states - 1))] = 1
    return row / row.sum() if has_zeros else np.maximum(row / row.sum(), 5e-324)


@st.composite
def draw_underflow_case(draw):
    """Draw zeros, tiny transitions, repeated observations, extreme outliers, sequences and inputs."""
    n_states, n_inputs, has_zeros = draw(st.integers(1, 5)), draw(st.integers(1, 3)), draw(st.booleans())
    rows = draw(
        st.lists(
            draw_distribution(n_states, has_zeros),
            min_size=1 + n_inputs * n_states,
            max_size=1 + n_inputs * n_states,
        )
    )
    density = st.floats(-30, 3) | st.sampled_from([-400.0, -720.0, -3000.0, -1e5, -np.inf])
    run = st.tuples(
        st.lists(density, min_size=n_states, max_size=n_states), st.sampled_from([1, 1, 2, 9, 45])
    )
    runs = draw(st.lists(run, min_size=1, max_size=7))
    densities = np.repeat([row for row, _ in runs], [count for _, count in runs], axis=0)
    densities[densities.max(axis=1) == -np.inf] = 0
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    boundaries = np.flatnonzero(rng.random(len(densities) - 1) < draw(st.sampled_from([0, 0, 0.03, 0.4]))) + 1
    data = {
        "lengths": np.diff([0, *boundaries, len(densities)]),
        "inputs": rng.integers(0, n_inputs, len(densities)),
    }
    return (rows[0], np.reshape(rows[1:], (n_inputs, n_states, n_states)), densities), data


def assert_matches_exact_tables(case, data):
    expected, (model, x) = (
        naive.compute_exact_tables(*case, **data),
        create_lookup_hmm(*case, max_iter=1, tol=0),
    )
    assert_allclose(model.score_sequences(x, **data), expected.scores, rtol=1e-12, atol=1e-11)
    if expected.scores.min() == -np.inf:
        row = np.flatnonzero(expected.log_alpha.max(axis=1) == -np.inf)[0]
        for call in model.predict, model.predict_proba, model.filter, model.sample_paths, model.fit:
            with pytest.raises(pk.ImpossibleDataError, match=f"row {row} of X"):
                call(x, **data)
        return
    # A log-density of -1e5 itself has a rounding error of 1e-11.
    tolerances = {"rtol": 1e-10 + 1e-15 * np.abs(case[2][np.isfinite(case[2])]).sum(), "atol": 1e-140}
    tables = model.forward_backward(x, **data)
    assert_allclose(tables.log_alpha, expected.log_alpha, rtol=1e-12, atol=1e-10)
    assert_allclose(tables.log_beta, expected.log_beta, rtol=1e-12, atol=1e-10)
    assert_allclose(tables.gamma, expected.gamma, **tolerances)
    assert_allclose(tables.xi, expected.xi, **tolerances)
    assert_allclose(model.filter(x, **data), np.exp(expected.log_filtered), **tolerances)
    assert_allclose(
        model.filter(x, log=True, **data), expected.log_filtered, rtol=1e-12, atol=tolerances["rtol"]
    )
    score, path = model.decode(x, **data)
    assert_allclose(
        [score, naive.score_path(*case, path, **data)], expected.best_path_score, rtol=1e-12, atol=1e-11
    )
    assert naive.score_path(*case, model.sample_paths(x, random_state=0, **data)[0], **data) > -np.inf

    model.fit(x, **data)
    assert_allclose(
        model.start_, expected.gamma[np.cumsum(data["lengths"]) - data["lengths"]].mean(axis=0), **tolerances
    )
    for symbol, fitted in enumerate(model.transitions_):
        counts = expected.xi[data["inputs"] == symbol].sum(axis=0)
        assert_allclose(fitted * counts.sum(axis=1, keepdims=True), counts, **tolerances)


@given(draw_underflow_case())
@settings(max_examples=max(settings.default.max_examples, 80))
def test_inference_and_m_step_match_arbitrary_precision(example):
    assert_matches_exact_tables(*example)


@given(draw_underflow_case(), st.sampled_from([8, 16, 40]))
@settings(max_examples=max(settings.default.max_examples, 60))
def test_tiny_blocks_and_groups_match_arbitrary_precision(example, rows):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"_MAX_BLOCK_ROWS": rows, "_MIN_GROUP_BLOCKS": 1}.items():
            patch.setattr(blocks, name, value)
        assert_matches_exact_tables(*example)


@pytest.mark.parametrize("stickiness", [0.5, 0.97, 0.99999])
def test_segment_boundaries_are_exact_for_slowly_mixing_chains(stickiness):
    rng = np.random.default_rng(0)
    chain = create_random_chain(rng, 2, 1, stickiness)
    data = {"lengths": np.array([1500]), "inputs": np.zeros(1500, int)}
    assert_matches_exact_tables((chain["start"], chain["transitions"], rng.normal(0, 0.1, (1500, 2))), data)


@pytest.mark.parametrize("row", [0, 5, 30, 31, 32, 299])
@pytest.mark.parametrize("start", [[1, 0], [1, 1e-310]])
def test_single_underflow_is_exact_at_any_row(row, start):
    densities = np.random.default_rng(0).normal(size=(300, 2))
    densities[row:][:2] = np.array([[-740, 0], [0, -2000]])[: 300 - row]
    data = {"lengths": np.array([1, 299]) if row == 0 else np.array([300]), "inputs": np.zeros(300, int)}
    assert_matches_exact_tables((np.array(start), np.array([[[0.9, 0.1], [1e-322, 1]]]), densities), data)


def test_state_that_underflows_in_both_passes_is_preserved():
    # In the middle, α of state 1 and β of state 0 both underflow.
    densities = np.repeat([[0, -900, -500], [-900, 0, -500], [0, 0, 0]], [2, 2, 1], axis=0)
    densities[[1, 2], 2] = 0
    model, x = create_lookup_hmm(np.full(3, 1 / 3), np.eye(3), densities.astype(float))
    assert model.log_likelihood(x) == pytest.approx(-1000 - np.log(3), rel=1e-14)
    assert_allclose(model.predict_proba(x)[:, 2], 1, rtol=1e-14)


def test_underflowed_state_can_explain_last_row():
    model, x = pk.HMM(pk.Categorical([[0.1, 0.9], [1, 0]]), **LEFT_TO_RIGHT), [0] * 400 + [1]
    assert model.log_likelihood(x) == pytest.approx(-1198.39827, abs=1e-5)
    assert_array_equal(model.predict(x), 0)
    assert_allclose(model.predict_proba(x)[:, 0], 1, rtol=1e-12)


def test_state_can_underflow_while_scale_factors_are_normal():
    model, x = pk.HMM(pk.Categorical([[0.1, 0.9], [0.999, 0.001]]), **LEFT_TO_RIGHT), [0] * 400 + [1] * 400
    assert model.log_likelihood(x) == pytest.approx(-1517.001728, abs=1e-6)
    assert model.predict(x)[200] == model.predict_proba(x)[200].argmax() == 0


def test_tiny_transition_is_not_clamped():
    model = pk.HMM(pk.Categorical(np.eye(2)), start=[1, 0], transitions=[[1 - 1e-9, 1e-9], [0, 1]])
    assert model.log_likelihood([0, 0, 1, 1]) == pytest.approx(-20.72326584, abs=1e-8)


def test_extreme_outlier_preserves_prior_odds_of_identical_states():
    model = pk.HMM(pk.Gaussian([0, 0], [1, 1], "spherical"), start=[0.25, 0.75], transitions=np.eye(2))
    assert_allclose(model.predict_proba([0, 1e100, 0]), [[0.25, 0.75]] * 3, rtol=1e-14)
    assert_array_equal(model.predict([0, 1e100, 0]), 1)


@pytest.mark.parametrize("n_informative_rows", [0, 1000, 4000])
def test_warmup_estimates_match_single_block_result(n_informative_rows, monkeypatch):
    # Informative rows make the filter independent of its initial message. The later rows are uninformative.
    rng = np.random.default_rng(0)
    densities = rng.normal(0, 0.01, (4000, 2))
    densities[:n_informative_rows] *= 2000
    model, x = create_lookup_hmm([0.9, 0.1], [[0.999, 0.001], [0.002, 0.998]], densities, n_jobs=2)
    expected = model.predict_proba(x)
    monkeypatch.setattr(blocks, "_MAX_BLOCK_ROWS", 512)
    assert_allclose(model.predict_proba(x), expected, rtol=1e-10)
