"""Published and recorded results on real data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probkit as pk


@pytest.fixture(scope="module")
def motherese(shared):
    return pk.text.read_counts(shared / "text/motherese.counts.txt", shared / "text/motherese.words.txt")


def test_motherese_reproduces_the_recorded_history(motherese):
    counts, vocabulary = motherese
    probs = 1 + 0.001 * (np.outer(np.arange(1, 11), np.arange(1, len(vocabulary) + 1)) % 97) / 97
    model = pk.Mixture(pk.Multinomial(probs / probs.sum(axis=1, keepdims=True)), max_iter=50, tol=0).fit(
        counts
    )
    expected_history = [-2778150.4212, -1747659.4835, -1747659.4512, -1713556.3863, -1659801.2317]
    assert_allclose(model.history_[[0, 1, 2, 10, 50]], expected_history, atol=1e-4, rtol=0)
    assert pk.Mixture(pk.Multinomial(), 1).fit(counts).history_[-1] == pytest.approx(-1747659.4903, abs=1e-4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_motherese_fit_escapes_the_saddle_point(motherese):
    model = pk.Mixture(pk.Multinomial(), 10, init="perturbed", max_iter=100, random_state=0).fit(motherese[0])
    assert model.history_[-1] > -1_665_000
