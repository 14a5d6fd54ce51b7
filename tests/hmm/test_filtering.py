"""Incremental filtering with `prior`."""

import copy
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probkit as pk
from tests.hmm.helpers import create_small_case

MODEL = pk.HMM(
    pk.Poisson([2, 20]), start=[1, 0], transitions=[[0.99, 0.01], [0, 1]], state_names=["ok", "bad"]
)
FIRST, SECOND = np.repeat([2, 20], [10, 30]), np.full(200, 2)
EXPECTED = np.exp(MODEL.filter(np.append(FIRST, SECOND), log=True)[-1])


@pytest.mark.parametrize("log", [False, True])
def test_incremental_filtering_equals_single_call(log):
    model, x, inputs = create_small_case(0, 30)
    expected = model.filter(x, inputs=inputs, log=log)
    assert_allclose(model.filter(x[:12], inputs=inputs[:12], log=log), expected[:12], rtol=1e-12)
    assert_allclose(
        model.filter(x[12:], inputs=inputs[12:], prior=expected[11], log=log), expected[12:], rtol=1e-12
    )
    batched = model.filter(x[5:], [7, 18], inputs=inputs[5:], prior=expected[[4, 11]], log=log)
    assert_allclose(batched, expected[5:], rtol=1e-12)


def test_log_filtering_preserves_underflowed_state():
    model = pk.HMM(pk.Categorical([[0.1, 0.9], [1, 0]]), start=[1, 0], transitions=[[0.5, 0.5], [0, 1]])
    prior = model.filter([0] * 400, log=True)[-1]
    assert_array_equal(model.filter([1], prior=prior, log=True), [[0, -np.inf]])


@pytest.mark.parametrize(
    "get_last_row",
    [
        lambda result: result[-1],
        lambda result: result[-5:, :][-1].copy(),
        lambda result: result[[-1]],
        lambda result: [result[-1]],
        lambda result: np.vstack([result[:5], result[5:]])[-1],
        lambda result: copy.deepcopy(result[-1]),
        lambda result: pickle.loads(pickle.dumps(result[-1])),
    ],
)
def test_incremental_filtering_equals_single_call_despite_underflow(get_last_row):
    result = MODEL.filter(FIRST)
    assert result[-1, 0] == 0
    last = MODEL.filter(SECOND, prior=get_last_row(result))[-1]
    assert_allclose(last, EXPECTED, rtol=1e-9)
    assert_allclose(last, [0.99999998, 1.5e-8], rtol=0.05)


def test_row_by_row_and_lazy_filtering_equal_single_call():
    prior = None
    for count in np.append(FIRST, SECOND):
        prior = MODEL.filter([count], prior=prior)[-1]
    assert_allclose(prior, EXPECTED, rtol=1e-9)
    assert_allclose(
        MODEL.filter(SECOND, prior=MODEL.filter(da.from_array(FIRST))[-1])[-1], EXPECTED, rtol=1e-9
    )


def test_exact_zero_and_edited_prior_are_used_unchanged():
    assert MODEL.filter(SECOND, prior=[0, 1])[-1].tolist() == [0, 1]
    prior = MODEL.filter(FIRST)[-1]
    prior[:] = 0.5
    assert_allclose(MODEL.filter([8], prior=prior), MODEL.filter([8], prior=[0.5, 0.5]))


def test_arithmetic_on_result_returns_plain_arrays():
    result = MODEL.filter(FIRST)
    assert type(result * 2) is np.ndarray
    assert type(result.sum()) is np.float64


@pytest.mark.parametrize("convert", [dict, pd.Series, lambda prior: pd.DataFrame([prior])])
def test_labelled_prior_is_aligned_by_state(convert):
    assert_allclose(MODEL.filter([np.nan], prior=convert({"bad": 0.2, "ok": 0.8})), [[0.792, 0.208]])


def test_frame_of_priors_is_aligned_by_group():
    prior = pd.DataFrame({"bad": [1, 0.2], "ok": [0, 0.8]}, ["b", "a"])
    assert_allclose(MODEL.filter([np.nan] * 2, groups=["a", "b"], prior=prior), [[0.792, 0.208], [0, 1]])
