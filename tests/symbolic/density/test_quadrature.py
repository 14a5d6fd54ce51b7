"""Totals, means and samples of densities whose modes are narrow or far apart."""

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose
from scipy import stats
from sympy import KroneckerDelta, Piecewise, exp, factorial, log, pi, sqrt

from probkit.symbolic import Density
from tests.symbolic.catalogue import CATALOGUE, lam, mu, n, x, y


def create_normal(mean, scale=1, variable=y):
    return exp(-(((variable - mean) / scale) ** 2) / 2) / (scale * sqrt(2 * pi))


def create_poisson(rate):
    return rate**n * exp(-rate) / factorial(n)


NORMAL, EXPONENTIAL, POISSON = create_normal(mu), lam * exp(-lam * x), create_poisson(lam)
#: The variable, a density with mean 1 when its parameter is 1, a distant density, and the latter's mean.
PAIRS = {
    "constant": (y, NORMAL, create_normal(200), 200),
    "shifted": (y, NORMAL, create_normal(mu + 500), 501),
    "narrow": (y, NORMAL, create_normal(mu + 123456, 1e-4), 123457),
    "narrow and wide": (y, create_normal(mu, 5), create_normal(77.7, 1e-7), 77.7),
    "Laplace": (y, NORMAL, 500 * exp(-1000 * abs(y - 3000)), 3000),
    "uniform": (y, NORMAL, Piecewise((0, y < 700), (100, y < 700.01), (0, True)), 700.005),
    "log-normal": (x, EXPONENTIAL, create_normal(0, 1e-5, log(x / 900)) / x, 900),
    "Poisson": (n, POISSON, create_poisson(lam + 10**6), 10**6 + 1),
    "Poisson with a float rate": (n, POISSON, create_poisson(sympy.Float(5000)), 5000),
    "point mass": (n, POISSON, KroneckerDelta(n, 987654), 987654),
}


@pytest.mark.parametrize("name", PAIRS)
def test_distant_mode_is_sampled_and_averaged(name):
    variable, near, far, far_mean = PAIRS[name]
    (parameter,) = near.free_symbols - {variable}
    family = Density(near / 2 + far / 2, variable, values={parameter: [1]})
    draws = family.sample(np.zeros(10_000, int), np.random.default_rng(0))
    assert_allclose((draws > far_mean / 2).mean(), 0.5, atol=0.02)
    assert_allclose(draws[draws > far_mean / 2].mean(), far_mean, rtol=1e-3)
    assert_allclose(family.expectation(np.eye(1)), (1 + far_mean) / 2, rtol=1e-5)


@pytest.mark.parametrize("name", PAIRS)
def test_excess_mass_in_a_distant_mode_is_rejected(name):
    variable, near, far, _ = PAIRS[name]
    with pytest.raises(ValueError, match=r"to 1\.3 over"):
        Density(near + 0.3 * far, variable)


def test_tail_beyond_floating_point_is_sampled():
    family = CATALOGUE["student"].create_family(mu=[0], nu=[0.01], s=[1])
    draws = family.sample(np.zeros(10_000, int), np.random.default_rng(0))
    assert_allclose((draws > 1e100).mean(), stats.t.sf(1e100, 0.01), atol=0.006)


def test_modes_of_a_factored_sum_are_found():
    density = (lam**n * exp(-lam) + (1.01 * lam) ** n * exp(-1.01 * lam)) / (2 * factorial(n))
    assert_allclose(Density(density, n, values={lam: [1e8]}).expectation(np.eye(1)), 1.005e8, rtol=1e-7)


def test_density_that_is_not_normalised_at_its_values_is_not_sampled():
    density = NORMAL + create_normal(mu + 500) * Piecewise((1, mu > 100), (1e-9, True))
    family = Density(density, y, values={mu: [200]})
    with pytest.raises(ValueError, match=r"integrates to 2 .* mu = 200"):
        family.sample(np.zeros(1, int), np.random.default_rng(0))


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("log-normal", {"mu": [0], "s": [4]}, np.exp(8)),
        ("pareto", {"a": [1.5]}, 3),
        ("gamma", {"k": [0.01], "theta": [100]}, 1),
        ("normal", {"mu": [1e9], "s": [1e-3]}, 1e9),
    ],
)
def test_mean_is_accurate_at_extreme_values(name, values, expected):
    assert_allclose(CATALOGUE[name].create_family(**values).expectation(np.eye(1)), expected, rtol=1e-5)
