"""Densities that are hard to initialize, change sign, are piecewise or exceed the range of float64."""

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose
from scipy import stats
from sympy import Interval, Piecewise, erf, exp, pi, sqrt

import probkit as pk
from probkit.symbolic import Density, check, derive
from tests.symbolic.catalogue import UNIT, a, b, k, lam, mu, n, p, s, x, y, z

EX_GAUSSIAN = lam / 2 * exp(lam * (mu - y + lam * s**2 / 2)) * sympy.erfc((lam * s - z) / sqrt(2))
RICE = x / s**2 * exp(-(x**2 + a**2) / (2 * s**2)) * sympy.besseli(0, x * a / s**2)
BURR = a * k / s * (x / s) ** (k - 1) / (1 + (x / s) ** k) ** (a + 1)
GOMPERTZ = a * b * exp(a + b * x - a * exp(b * x))
INFLATED = Piecewise(
    (p + (1 - p) * exp(-lam), sympy.Eq(n, 0)), ((1 - p) * lam**n * exp(-lam) / sympy.factorial(n), True)
)
ASYMMETRIC_LAPLACE = Piecewise((exp((y - mu) / a), y < mu), (exp((mu - y) / b), True)) / (a + b)


@pytest.mark.parametrize("unit", [1e-9, 1, 100, 1e6, 1e9])
@pytest.mark.parametrize(
    ("density", "variable", "frozen"),
    [
        (EX_GAUSSIAN, y, stats.exponnorm(2.5, 4, 0.4)),
        (RICE, x, stats.rice(2)),
        (BURR, x, stats.burr12(3, 2)),
        (GOMPERTZ, x, stats.gompertz(0.5)),
    ],
    ids=["ex-Gaussian", "Rice", "Burr", "Gompertz"],
)
def test_a_fit_is_at_least_as_likely_as_the_truth_in_any_unit(density, variable, frozen, unit):
    data = frozen.rvs(400, random_state=6)
    model = pk.Mixture(Density(density, variable), 1).fit(unit * data)
    assert model.history_[-1] >= (frozen.logpdf(data) - np.log(unit)).sum()


def test_initialization_avoids_an_infinite_shape_parameter():
    parts = stats.exponnorm(2.5, 400, 40), stats.exponnorm(5 / 6, 1200, 60)
    data = np.concatenate([parts[0].rvs(300, random_state=1), parts[1].rvs(200, random_state=2)])
    truth = Density(EX_GAUSSIAN, y, values={lam: [0.01, 0.02], mu: [400, 1200], s: [40, 60]})
    model = pk.Mixture(Density(EX_GAUSSIAN, y), 2, n_init=1, random_state=0).fit(data)
    assert_allclose(model.history_[-1], pk.Mixture(truth).fit(data).history_[-1], atol=1e-3)


@pytest.mark.parametrize("rates", [(1, 6), (6, 1)])
def test_factors_that_change_sign_together_are_scored_on_both_sides(rates):
    density = a * b / (b - a) * (exp(-a * x) - exp(-b * x))
    model = pk.Mixture(Density(density, x, values={a: rates[:1], b: rates[1:]}))
    assert_allclose(model.score_samples([1, 2000]), np.log(1.2) - [1 - np.log1p(-np.exp(-5)), 2000])


def test_a_sum_of_terms_that_each_underflow_is_scored():
    inflated = p * sympy.KroneckerDelta(n, 0) + (1 - p) * lam**n * exp(-lam) / sympy.factorial(n)
    model = pk.Mixture(Density(inflated, n, domains=UNIT, values={p: [0.25], lam: [5000]}))
    expected = [np.log(0.25), *(np.log(0.75) + stats.poisson.logpmf([1, 20_000], 5000))]
    assert_allclose(model.score_samples([0, 1, 20_000]), expected, rtol=1e-12)


def test_symbols_need_no_assumptions_if_their_sign_is_irrelevant():
    r, scale = sympy.symbols("r scale")
    family = Density(
        r / scale**2 * exp(-(r**2) / (2 * scale**2)), r, Interval(0, sympy.oo), values={scale: [-2]}
    )
    assert_allclose(pk.Mixture(family).score_samples([3]), stats.rayleigh.logpdf(3, scale=2))


@pytest.mark.parametrize("mean", [0, 1900, 1990, 2500])
def test_doubly_truncated_gaussian_matches_scipy_for_any_mean(mean):
    mass = (erf((2020 - mu) / (s * sqrt(2))) - erf((1950 - mu) / (s * sqrt(2)))) / 2
    density = exp(-(z**2) / 2) / (s * sqrt(2 * pi) * mass)
    model = pk.Mixture(Density(density, y, Interval(1950, 2020), values={mu: [mean], s: [20]}))
    frozen = stats.truncnorm((1950 - mean) / 20, (2020 - mean) / 20, mean, 20)
    assert_allclose(model.score_samples([1950, 2000]), frozen.logpdf([1950, 2000]), rtol=1e-10)


def test_floats_that_are_simple_fractions_derive_as_fractions():
    approximate, exact = (
        sqrt(lam / (2 * pi)) * exp(-half * lam * (y - mu) ** (4 * half)) for half in (0.5, sympy.S.Half)
    )
    assert derive(Density(approximate, y)).updates == derive(Density(exact, y)).updates


@pytest.mark.parametrize("model", [pk.Mixture, pk.HMM])
@pytest.mark.parametrize(
    "arguments", [(INFLATED, n, None, UNIT), (ASYMMETRIC_LAPLACE, y)], ids=["inflated", "asymmetric Laplace"]
)
def test_a_piecewise_density_is_derived_and_checked(model, arguments):
    estimator = model(Density(*arguments))
    assert "otherwise" in str(derive(estimator).steps[-1])
    assert check(estimator)


@pytest.mark.parametrize(
    "arguments",
    [
        (lam * exp(-lam * (x - 10**9)), x, Interval(10**9, sympy.oo)),
        (lam * exp(lam * (y + 1e9)), y, Interval(-sympy.oo, -1e9)),
        (p * (1 - p) ** (n - 10**9), n, sympy.Range(10**9, sympy.oo), UNIT),
    ],
    ids=["above", "below", "discrete"],
)
def test_a_support_that_starts_far_from_zero_passes_its_check(arguments):
    assert check(Density(*arguments))


def test_support_far_from_zero_loses_no_precision():
    gaps = np.random.default_rng(0).integers(1, 4000, 5000) / 1024
    model = pk.Mixture(Density(exp((1e9 - x) / s) / s, x, Interval(1e9, sympy.oo)), 1).fit(1e9 + gaps)
    assert_allclose(model.components_.parameters["s"], gaps.mean(), rtol=1e-14)
    assert_allclose(model.score_samples(1e9 + gaps), stats.expon.logpdf(gaps, scale=gaps.mean()), atol=1e-14)


def test_check_selects_data_for_which_the_m_step_has_a_maximum():
    assert check(Density(EX_GAUSSIAN, y))


def test_a_check_can_fail_where_the_density_overflows_as_written():
    family = Density(sympy.binomial(5000, n) * p**n * (1 - p) ** (5000 - n), n, sympy.Range(5001), UNIT)
    assert check(family)
    assert not check(family, lambda values, X: {"p": values["p"]})


def test_parameter_name_that_conflicts_with_the_model_is_rejected():
    rate = sympy.Symbol("start", positive=True)
    with pytest.raises(ValueError, match="already has a parameter 'start'"):
        derive(pk.HMM(Density(rate * exp(-rate * x), x)))
