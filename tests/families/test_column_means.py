"""The Bernoulli and the Poisson, against SciPy's densities and EM written in NumPy."""

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp, softmax

import probkit as pk
from tests.families.helpers import PROBLEM_STRATEGIES, fit_one_iteration


@pytest.mark.filterwarnings("ignore:This mixture cannot be identified")
@pytest.mark.parametrize(
    ("family", "distribution", "scale"),
    [(pk.Poisson, stats.poisson, 9), (pk.Poisson, stats.poisson, 3000), (pk.Bernoulli, stats.bernoulli, 1)],
)
@given(*PROBLEM_STRATEGIES)
def test_update_with_missing_values_matches_numpy(
    family, distribution, scale, n_components, width, seed, container
):
    rng = np.random.default_rng(seed)
    means = scale * rng.uniform(0.45, 0.55, (n_components, width))
    X = distribution(means[rng.integers(n_components, size=70)]).rvs(random_state=rng).astype(float)
    X[rng.random(X.shape) < 0.2] = np.nan
    joint = np.nansum(distribution(means).logpmf(X[:, None]), axis=2) - np.log(n_components)
    responsibilities = softmax(joint, axis=1).T
    model = fit_one_iteration(family(means), container(X))
    assert model.history_[0] == pytest.approx(logsumexp(joint, axis=1).sum(), rel=1e-10)
    assert_allclose(
        model.components_.means,
        responsibilities @ np.nan_to_num(X) / (responsibilities @ ~np.isnan(X)),
        rtol=1e-8,
    )


def test_bernoulli_probabilities_of_zero_and_one_are_exact():
    model = pk.Mixture(pk.Bernoulli([[1, 0, 0.25]]))
    rows = [[1, 0, 1], [0, 0, 1], [1, 1, 1], [np.nan, np.nan, 0]]
    assert_allclose(model.score_samples(rows), [np.log(0.25), -np.inf, -np.inf, np.log(0.75)])


def test_entirely_missing_column_keeps_its_parameters():
    model = fit_one_iteration(pk.Poisson([[1, 7], [5, 8]]), [[1, np.nan], [6, np.nan], [2, np.nan]])
    assert model.components_.rates[:, 1].tolist() == [7, 8]


def test_mean_is_accurate_with_tiny_observed_weight():
    model = fit_one_iteration(pk.Poisson([[1, 7], [60, 7]]), [[1, np.nan], [2, np.nan], [60, 3]])
    assert_allclose(model.components_.rates[:, 1], 3, rtol=1e-12)
