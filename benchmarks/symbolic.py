"""A Density against the built-in family of the same cost, and against SciPy's own fits."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import sympy
from numpy.testing import assert_allclose
from scipy import stats
from sympy import exp, factorial, gamma, log, pi, sqrt

import probkit as pk
from benchmarks.harness import Comparison, Workload
from probkit.symbolic import Density

x, s, k, m, rate = sympy.symbols("x s k m rate", positive=True)
p = sympy.Symbol("p")
y, mu = sympy.symbols("y mu", real=True)
n = sympy.Symbol("n", integer=True, nonnegative=True)
t = gamma((k + 1) / 2) / (gamma(k / 2) * sqrt(k * pi) * s) * (1 + ((y - mu) / s) ** 2 / k) ** (-(k + 1) / 2)
DENSITIES = {
    "normal": (exp(-((y - mu) ** 2) / (2 * s**2)) / (s * sqrt(2 * pi)), y),
    "log-normal": (exp(-((log(x) - mu) ** 2) / (2 * s**2)) / (x * s * sqrt(2 * pi)), x),
    "Poisson": (rate**n * exp(-rate) / factorial(n), n),
    "gamma": (x ** (k - 1) * exp(-x / s) / (gamma(k) * s**k), x),
    "exponential": (rate * exp(-rate * x), x),
    "geometric": (p * (1 - p) ** n, n),
    "Rayleigh": (x / s**2 * exp(-(x**2) / (2 * s**2)), x),
    "inverse Gaussian": (sqrt(k / (2 * pi * x**3)) * exp(-k * (x - m) ** 2 / (2 * m**2 * x)), x),
    "Weibull": (k / s * (x / s) ** (k - 1) * exp(-((x / s) ** k)), x),
    "Student's t": (t, y),
}
UPDATES = 20
CENTRES = np.array([2.0, 5.0, 9.0])
START = CENTRES + 0.5
#: The starts of densities that no built-in family equals. Their peer is the one with as many parameters.
UNMATCHED = {
    "exponential": {rate: 1 / START},
    "geometric": {p: 1 / (1 + START)},
    "Rayleigh": {s: START},
    "inverse Gaussian": {k: START**3, m: START},
    "gamma": {k: START**2, s: 1 / START},
}


def list_workloads() -> Iterator[Workload]:
    for name in ("normal", "log-normal", "Poisson", *UNMATCHED):
        for n_rows in (1000, 1_000_000):
            title = f"{name} mixture, {n_rows:,} rows, {UPDATES} updates"
            yield Workload("Density against a built-in family", title, partial(_prepare_fit, name, n_rows))
    yield Workload(
        "Density against a built-in family", f"normal HMM, 100,000 rows, {UPDATES} updates", _prepare_hmm
    )
    for call in ("predict", "score_samples"):
        for n_rows in (1, 100, 1_000_000):
            title = f"{call}, {n_rows:,} rows"
            yield Workload(
                "Density against a built-in family, common calls", title, partial(_prepare_call, call, n_rows)
            )
    for name in ("Weibull", "Student's t"):
        for n_rows in (100, 100_000):
            yield Workload(
                "Density against SciPy's fit",
                f"{name}, {n_rows:,} rows",
                partial(_prepare_single_fit, name, n_rows),
            )


def _create_density(name: str, values: Any = None) -> Density:
    density, variable = DENSITIES[name]
    domains = {p: sympy.Interval.open(0, 1)} if density.has(p) else None
    return Density(density, variable, domains=domains, values=values)


def _create_families(name: str, n_rows: int) -> tuple[Any, Any, Any, Any]:
    """Our family and its data, then the built-in one and its."""
    rng = np.random.default_rng(0)
    centres = rng.choice(CENTRES, n_rows)
    normal, rows = pk.Gaussian(START, np.ones(3), "diag"), rng.normal(centres)
    poisson, counts = pk.Poisson(START), rng.poisson(centres)
    if name == "Poisson":
        return _create_density(name, {rate: START}), counts, poisson, counts
    if name in UNMATCHED:
        family = _create_density(name, UNMATCHED[name])
        if len(UNMATCHED[name]) == 2:
            return family, abs(rows), normal, abs(rows)
        waits = rng.exponential(centres)
        return family, waits.astype(int) if name == "geometric" else waits, poisson, counts
    family = _create_density(name, {mu: START, s: np.ones(3)})
    return family, np.exp(rows) if name == "log-normal" else rows, normal, rows


def _assert_equal_gains(ours: Any, theirs: Any, peer: str) -> None:
    assert_allclose(ours.history_ - ours.history_[0], theirs.history_ - theirs.history_[0], rtol=1e-6)


def _assert_monotone(ours: Any, theirs: Any, peer: str) -> str:
    assert (np.diff(ours.history_) > 0).all()
    return "another model, with as many parameters"


def _prepare_fit(name: str, n_rows: int) -> Comparison:
    ours, our_rows, built_in, rows = _create_families(name, n_rows)
    return Comparison(
        lambda: pk.Mixture(ours, max_iter=UPDATES, tol=0).fit(our_rows),
        {type(built_in).__name__: lambda: pk.Mixture(built_in, max_iter=UPDATES, tol=0).fit(rows)},
        _assert_monotone if name in UNMATCHED else _assert_equal_gains,
        compiling_peers=(type(built_in).__name__,),
    )


def _prepare_hmm() -> Comparison:
    ours, rows, built_in, _ = _create_families("normal", 100_000)
    model = partial(pk.HMM, start=np.full(3, 1 / 3), transitions=(np.eye(3) + 1) / 4, max_iter=UPDATES, tol=0)
    peers = {"Gaussian": lambda: model(built_in).fit(rows)}
    return Comparison(
        lambda: model(ours).fit(rows), peers, _assert_equal_gains, compiling_peers=("Gaussian",)
    )


def _prepare_call(call: str, n_rows: int) -> Comparison:
    ours, rows, built_in, _ = _create_families("normal", n_rows)
    our_call, their_call = (getattr(pk.Mixture(f, weights=[0.2, 0.3, 0.5]), call) for f in (ours, built_in))
    return Comparison(
        lambda: our_call(rows),
        {"Gaussian": lambda: their_call(rows)},
        lambda ours, theirs, peer: assert_allclose(ours, theirs),
        compiling_peers=("Gaussian",),
    )


def _prepare_single_fit(name: str, n_rows: int) -> Comparison:
    law, held = (stats.weibull_min, {"floc": 0}) if name == "Weibull" else (stats.t, {})
    rows, family = law.rvs(3, scale=2, size=n_rows, random_state=0), _create_density(name)

    def assert_not_less_likely(ours: Any, theirs: Any, peer: str) -> None:
        assert 0 <= ours.history_[-1] - law.logpdf(rows, *theirs).sum() + 1e-9 * n_rows < 1e-4 * n_rows

    peers = {"SciPy": lambda: law.fit(rows, **held)}
    return Comparison(lambda: pk.Mixture(family, 1).fit(rows), peers, assert_not_less_likely)
