"""The Poisson log-density at extreme rates and counts."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probkit as pk


def test_zero_rate_supports_only_zero():
    assert_allclose(pk.Mixture(pk.Poisson([0])).score_samples([0, 1]), [0, -np.inf])


@pytest.mark.parametrize("rate", [2e5, 1e9, 1e15])
def test_large_counts_match_high_precision_reference(rate):
    rates = [3.0, rate]
    X = np.array([[2, rate + int(rate**0.5)], [0, 0], [np.nan, 7], [5, np.nan], [0, 2000]])
    with mpmath.workdps(50):
        expected = [
            float(
                sum(
                    x * mpmath.log(r) - r - mpmath.loggamma(x + 1)
                    for x, r in zip(row, rates, strict=True)
                    if x == x
                )
            )
            for row in X.tolist()
        ]
    assert_allclose(pk.Mixture(pk.Poisson([rates])).score_samples(X), expected, rtol=1e-9)


@pytest.mark.parametrize("rate", [0, 1e-310, 1e17, 1e300])
def test_count_far_from_rate_matches_scipy_in_large_rate_column(rate):
    X, model = [0, 1, 5, 2000], pk.Mixture(pk.Poisson([rate, 1e6]), weights=[1, 0])
    assert_allclose(model.score_samples(X), stats.poisson.logpmf(X, rate), rtol=1e-12, atol=1e-300)
