"""Periodic densities on a support that is one period long."""

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose
from scipy import special, stats
from sympy import Interval, besseli, cos, exp, pi

import probkit as pk
from probkit.symbolic import Density
from tests.symbolic.catalogue import k, mu, n, p, y

SUPPORTS = {"signed": (-pi, pi), "radians": (0, 2 * pi), "hours": (0, 24), "degrees": (0, 360)}


def create_family(kind, low=-pi, high=pi, is_bounded=False, **values):
    cosine = cos(2 * pi * (y - mu) / (high - low))
    density, domains = {
        "von Mises": (exp(k * cosine) / besseli(0, k), {}),
        "wrapped Cauchy": ((1 - p**2) / (1 + p**2 - 2 * p * cosine), {p: Interval(0, 1)}),
        "cardioid": (1 + p * cosine, {p: Interval(0, 1)}),
    }[kind]
    domains |= {mu: Interval(low, high)} if is_bounded else {}
    return Density(density / (high - low), y, Interval(low, high), domains, values)


def assert_same_angle(actual, expected, period=2 * np.pi, atol=1e-6):
    assert_allclose((np.ravel(actual) - expected + period / 2) % period - period / 2, 0, atol=atol * period)


@pytest.mark.parametrize("support", SUPPORTS)
@pytest.mark.parametrize(
    ("kind", "shape"),
    [("von Mises", {"k": [20]}), ("wrapped Cauchy", {"p": [0.9]}), ("cardioid", {"p": [0.8]})],
)
def test_impute_returns_the_circular_mean(kind, shape, support):
    low, high = map(float, SUPPORTS[support])
    for location in (high, low + 0.02 * (high - low)):
        family = create_family(kind, *SUPPORTS[support], is_bounded=True, mu=[location], **shape)
        (imputed,) = pk.Mixture(family).impute([np.nan])
        assert low <= imputed <= high
        assert_same_angle(imputed, location, high - low)


def test_components_are_averaged_as_vectors():
    locations, concentrations, weights = np.array([3, -2.8]), np.array([2, 2000]), np.array([0.3, 0.7])
    lengths = special.i1e(concentrations) / special.i0e(concentrations)
    expected = np.angle(weights @ (lengths * np.exp(1j * locations)))
    family = create_family("von Mises", mu=locations, k=concentrations)
    assert_same_angle(pk.Mixture(family, weights=weights).impute([np.nan]), expected)
    hmm = pk.HMM(family, start=weights, transitions=[weights, weights])
    assert_same_angle(hmm.forecast([3.0], steps=2).observations, expected)


def test_opposite_components_impute_a_mode():
    family = create_family("von Mises", mu=[1, 1 - np.pi], k=[5, 5])
    assert_same_angle(pk.Mixture(family, weights=[0.5, 0.5]).impute([np.nan]), 1, period=np.pi, atol=1e-2)


@pytest.mark.parametrize("is_bounded", [False, True])
@pytest.mark.parametrize("initial", [{}, {"mu": [3.0], "k": [1.0]}, {"mu": [0.2], "k": [1.0]}])
def test_von_mises_fit_reaches_the_maximum_across_the_bound(is_bounded, initial):
    data = np.random.default_rng(0).vonmises(-3, 4, 500)
    concentration, location, _ = stats.vonmises.fit(data, fscale=1)
    model = pk.Mixture(create_family("von Mises", is_bounded=is_bounded, **initial), 1).fit(data)
    assert_allclose(model.components_.parameters["mu"], location, rtol=1e-6)
    assert_allclose(model.components_.parameters["k"], concentration, rtol=1e-5)


@pytest.mark.parametrize("location", [-3, -1, 1, 3])
def test_location_alone_is_fitted_in_every_quadrant(location):
    data = np.random.default_rng(0).vonmises(location, 4, 100)
    model = pk.Mixture(create_family("von Mises", k=[4]), fixed=["k"]).fit(data)
    assert_allclose(model.components_.parameters["mu"], stats.circmean(data, np.pi, -np.pi), rtol=1e-6)


@pytest.mark.parametrize("kind", ["wrapped Cauchy", "cardioid"])
def test_location_wraps_outside_the_exponential_family(kind):
    data = np.random.default_rng(0).vonmises(0.25, 1, 2000) * 24 / (2 * np.pi) % 24
    model = pk.Mixture(create_family(kind, 0, 24, is_bounded=True, mu=[23], p=[0.5])).fit(data)
    assert_allclose(model.components_.parameters["mu"], 0.25 * 24 / (2 * np.pi), atol=0.4)


def test_cluster_across_the_bound_is_one_component():
    data = np.random.default_rng(0).vonmises([np.pi, 1], 20, (300, 2)).ravel()
    model = pk.Mixture(create_family("von Mises"), 2, n_init=1, random_state=0).fit([*data, np.nan])
    assert_allclose(np.sort(abs(model.components_.parameters["mu"])), [1, np.pi], atol=0.05)


def test_phase_in_radians_wraps_on_a_support_of_hours():
    density = exp(k * cos(pi * y / 12 - mu)) / (24 * besseli(0, k))
    family = Density(density, y, Interval(0, 24), {mu: Interval(-pi, pi)}, {mu: [3], k: [1]})
    angles = np.random.default_rng(0).vonmises(-3, 4, 200)
    model = pk.Mixture(family).fit(angles * 12 / np.pi % 24)
    assert_allclose(model.components_.parameters["mu"], stats.circmean(angles, np.pi, -np.pi), rtol=1e-6)


def test_discrete_periodic_density_has_a_circular_mean():
    density = (1 + p * cos(pi * (n - mu) / 12)) / 24
    family = Density(density, n, sympy.Range(24), {p: Interval(0, 1)}, {mu: [23], p: [0.9]})
    assert_allclose(family.expectation(np.eye(1)), 23)


def test_domain_shorter_than_a_period_remains_a_bound():
    family = Density(create_family("von Mises").density, y, Interval(-pi, pi), {mu: Interval(0, 1)})
    model = pk.Mixture(family, 1).fit(np.random.default_rng(0).vonmises(1.5, 4, 100))
    assert 0.999 < model.components_.parameters["mu"][0] < 1


def test_support_shorter_than_a_period_keeps_the_arithmetic_mean():
    family = Density((1 + p * cos(y)) / pi, y, Interval(0, pi), {p: Interval(0, 1)}, {p: [0.5]})
    assert_allclose(family.expectation(np.eye(1)), np.pi / 2 - 1 / np.pi, rtol=1e-6)
