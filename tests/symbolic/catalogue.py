"""Densities with their SciPy equivalents and true parameters, and the families that the tests share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import sympy
from scipy import optimize, special, stats
from sympy import Interval, binomial, exp, factorial, log, pi, sqrt

import probkit as pk
from probkit.symbolic import Density, Domain, density_of

x, a, b, k, s, lam, nu, theta = sympy.symbols("x a b k s lambda nu theta", positive=True)
y, mu = sympy.symbols("y mu", real=True)
m = sympy.Symbol("m", positive=True)
n = sympy.Symbol("n", integer=True, nonnegative=True)
p = sympy.Symbol("p")
UNIT = {p: Interval.open(0, 1)}


class Entry(NamedTuple):
    expression: Any
    variable: Any
    create_distribution: Callable[
        ..., Any
    ]  # Creates the SciPy distribution from the parameters, sorted by name.
    true_parameters: tuple[float, ...]
    has_closed_form: bool
    options: Any = None

    def create_family(self, **values):
        return Density(self.expression, self.variable, **(self.options or {}), values=values or None)


z = (y - mu) / s
CATALOGUE = {
    "exponential": Entry(lam * exp(-lam * x), x, lambda lam: stats.expon(scale=1 / lam), (2,), True),
    "geometric": Entry(p * (1 - p) ** n, n, lambda p: stats.geom(p, loc=-1), (0.2,), True, {"domains": UNIT}),
    "rayleigh": Entry(
        x / s**2 * exp(-(x**2) / (2 * s**2)),
        x,
        lambda s: stats.rayleigh(scale=s),
        (3,),
        True,
        {"support": Interval(0, sympy.oo)},
    ),
    "log-normal": Entry(
        exp(-((log(x) - mu) ** 2) / (2 * s**2)) / (x * s * sqrt(2 * pi)),
        x,
        lambda mu, s: stats.lognorm(s, scale=2.718281828459045**mu),
        (1, 0.5),
        True,
    ),
    "inverse Gaussian": Entry(
        sqrt(lam / (2 * pi * x**3)) * exp(-lam * (x - m) ** 2 / (2 * m**2 * x)),
        x,
        lambda lam, m: stats.invgauss(m / lam, scale=lam),
        (5, 2),
        True,
    ),
    "gamma": Entry(
        x ** (k - 1) * exp(-x / theta) / (sympy.gamma(k) * theta**k),
        x,
        lambda k, theta: stats.gamma(k, scale=theta),
        (3, 2),
        False,
    ),
    "normal": Entry(exp(-(z**2) / 2) / (s * sqrt(2 * pi)), y, stats.norm, (1, 2), True),
    "beta": Entry(
        x ** (a - 1) * (1 - x) ** (b - 1) / sympy.beta(a, b),
        x,
        stats.beta,
        (2, 5),
        False,
        {"support": Interval.open(0, 1)},
    ),
    "weibull": Entry(
        k / lam * (x / lam) ** (k - 1) * exp(-((x / lam) ** k)),
        x,
        lambda k, lam: stats.weibull_min(k, scale=lam),
        (1.5, 4),
        False,
    ),
    "student": Entry(
        sympy.gamma((nu + 1) / 2)
        / (sympy.gamma(nu / 2) * sqrt(nu * pi) * s)
        * (1 + z**2 / nu) ** (-(nu + 1) / 2),
        y,
        lambda mu, nu, s: stats.t(nu, mu, s),
        (1, 4, 2),
        False,
    ),
    "cauchy": Entry(1 / (pi * s * (1 + z**2)), y, stats.cauchy, (1, 2), False),
    "laplace": Entry(exp(-abs(y - mu) / s) / (2 * s), y, stats.laplace, (1, 2), False),
    "logistic": Entry(exp(-z) / (s * (1 + exp(-z)) ** 2), y, stats.logistic, (1, 2), False),
    "gumbel": Entry(exp(-z - exp(-z)) / s, y, stats.gumbel_r, (1, 2), False),
    "von Mises": Entry(
        exp(k * sympy.cos(y - mu)) / (2 * pi * sympy.besseli(0, k)),
        y,
        lambda k, mu: stats.vonmises(k, mu),
        (8, 0.3),
        False,
        {"support": Interval(-pi, pi)},
    ),
    "skew normal": Entry(
        exp(-(z**2) / 2) / (s * sqrt(2 * pi)) * (1 + sympy.erf(p * z / sqrt(2))),
        y,
        lambda mu, p, s: stats.skewnorm(p, mu, s),
        (1, 3, 2),
        False,
    ),
    "pareto": Entry(a / x ** (a + 1), x, stats.pareto, (3,), True, {"support": Interval(1, sympy.oo)}),
    "maxwell": Entry(
        sqrt(2 / pi) * x**2 * exp(-(x**2) / (2 * a**2)) / a**3,
        x,
        lambda a: stats.maxwell(scale=a),
        (2,),
        True,
    ),
    "poisson": Entry(lam**n * exp(-lam) / factorial(n), n, stats.poisson, (7,), True),
    "binomial": Entry(
        binomial(10, n) * p**n * (1 - p) ** (10 - n),
        n,
        lambda p: stats.binom(10, p),
        (0.3,),
        True,
        {"support": sympy.Range(11), "domains": UNIT},
    ),
    "negative binomial": Entry(
        binomial(n + a - 1, n) * p**a * (1 - p) ** n, n, stats.nbinom, (3, 0.3), False, {"domains": UNIT}
    ),
    "logarithmic": Entry(
        -(p**n) / (n * log(1 - p)),
        n,
        stats.logser,
        (0.8,),
        False,
        {"support": sympy.Naturals, "domains": UNIT},
    ),
}

FAMILIES = {
    "categorical": pk.Categorical(),
    "named symbols": pk.Categorical(symbols=["a", "b", "c", "d"], pseudocount=0.5),
    "multinomial": pk.Multinomial(pseudocount=2),
    "bernoulli": pk.Bernoulli(pseudocount=1),
    "poisson": pk.Poisson(),
    **{kind: pk.Gaussian(covariance_type=kind) for kind in ("full", "tied", "diag", "spherical")},
    "mixture of": pk.MixtureOf(pk.Gaussian(covariance_type="tied"), 2),
    "mixture of columns": pk.MixtureOf(pk.Independent({0: pk.Poisson(), 1: pk.Categorical()}), 2),
    "columns": pk.Independent(
        {
            ("x", "y", "z"): pk.Gaussian(),
            "word": pk.Categorical(),
            "wait": pk.MixtureOf(CATALOGUE["rayleigh"].create_family(), 2),
        }
    ),
}


class GammaShape(pk.Family):
    """A gamma of unit scale in NumPy. Its shape has no closed form."""

    parameter_names = ("shapes",)

    def __init__(self, shapes=None):
        self.shapes = shapes

    def log_density(self, x):
        return (self.shapes - 1) * np.log(x) - x - special.gammaln(self.shapes)

    def statistics(self, x, responsibilities):
        return responsibilities.sum(axis=0), np.log(x[:, 0]) @ responsibilities

    def maximize(self, statistics, fixed):
        def invert_digamma(target):
            return optimize.brentq(lambda shape: special.digamma(shape) - target, 1e-6, 1e6)

        return self.replace(shapes=np.array([invert_digamma(mean) for mean in statistics[1] / statistics[0]]))

    def sample(self, components, rng):
        return rng.gamma(self.shapes[components])[:, None]


@density_of.register
def _create_gamma_density(family: GammaShape, at):
    x, shape = at.data(Domain(low=0)), at.parameter("shapes", "α", Domain(low=0))
    return x ** (shape - 1) * exp(-x) / sympy.gamma(shape)
