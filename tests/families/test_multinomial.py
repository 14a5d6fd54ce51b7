"""The multinomial, against EM written in NumPy."""

import pickle
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax, xlogy

import probkit as pk
from probkit._execution.statistics import merge_statistics
from probkit.families.kernels.count_matrix import CountMatrix
from tests.families.helpers import PROBLEM_STRATEGIES, fit_one_iteration


@given(*PROBLEM_STRATEGIES)
def test_multinomial_update_matches_numpy(n_components, width, seed, container):
    rng = np.random.default_rng(seed)
    X, probs = rng.poisson(1, (70, width)), rng.dirichlet(np.ones(width), n_components)
    joint = xlogy(X[:, None], probs).sum(axis=2) - np.log(n_components)
    counts = softmax(joint, axis=1).T @ X
    model = fit_one_iteration(pk.Multinomial(probs), container(X))
    assert model.history_[0] == pytest.approx(logsumexp(joint, axis=1).sum(), rel=1e-12)
    assert_allclose(model.components_.probs, counts / counts.sum(axis=1, keepdims=True), rtol=1e-10)
    assert_allclose(model.weights_, softmax(joint, axis=1).mean(axis=0), rtol=1e-10)


def test_long_documents_do_not_underflow():
    model = pk.Mixture(pk.Multinomial([[0.5, 0.3, 0.2], [0.5, 0.301, 0.199]]), weights=[0.5, 0.5])
    assert model.predict_proba([[40000, 35000, 25000]])[0, 0] == pytest.approx(0.9998553274, abs=1e-10)


def test_entirely_missing_row_counts_as_empty():
    model = pk.Mixture(pk.Multinomial([[0.25, 0.75]]))
    assert_allclose(model.score_samples([[np.nan, np.nan], [1, 0]]), [0, np.log(0.25)])


@pytest.mark.parametrize("pseudocount", [0, 0.5])
def test_one_hot_rows_match_categorical(pseudocount):
    probs = [[0.5, 0.5, 0, 0], [0.1, 0.2, 0.7, 0], [0, 0, 0, 1]]
    words = np.array([0, 1, 1, 2, 2, 2])
    with pytest.warns(UserWarning, match="cannot be identified"):
        categorical, multinomial = (
            fit_one_iteration(family(probs, pseudocount=pseudocount), X)
            for family, X in [(pk.Categorical, words), (pk.Multinomial, np.eye(4)[words])]
        )
    assert_allclose(multinomial.components_.probs, categorical.components_.probs)
    assert_allclose(multinomial.history_, categorical.history_)
    assert multinomial.components_.probs[2].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("n_parts", [2, 3, 5])
def test_word_counts_merge_and_pickle_without_modifying_operands(n_parts):
    rng = np.random.default_rng(0)
    X, responsibilities = rng.poisson(1.0, (n_parts, 20, 9)) * 1.0, rng.random((n_parts, 20, 3))
    family = pk.Multinomial(np.full((3, 9), 1 / 9)).checked()
    parts = [
        family.statistics(CountMatrix.from_array(x), weights)
        for x, weights in zip(X, responsibilities, strict=True)
    ]
    counts = np.einsum("pik,pij->kj", responsibilities, X)
    for merged in (
        reduce(merge_statistics, parts),
        pickle.loads(pickle.dumps(reduce(merge_statistics, parts))),
    ):
        assert_allclose(
            family._update_parameters(merged, frozenset()).probs, counts / counts.sum(axis=1, keepdims=True)
        )
        assert_allclose(family.get_expected_counts(merged), counts)
