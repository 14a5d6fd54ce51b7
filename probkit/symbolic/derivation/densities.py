"""The symbolic density of each family, which is the engine's only information about the family.

The densities share no code with the numeric families, so that `check` compares independent implementations.
"""

from functools import singledispatch

from sympy import Expr, Mul, Piecewise, Product, exp, factorial, pi, sqrt

from probkit.families import (
    Bernoulli,
    Categorical,
    Family,
    Gaussian,
    Independent,
    MixtureOf,
    Multinomial,
    Poisson,
)
from probkit.symbolic.density import Density
from probkit.symbolic.density.domains import BITS, COUNTS, POSITIVE, REAL, UNIT, Structured
from probkit.symbolic.derivation.model import DensityContext
from probkit.symbolic.rendering.notation import Cases, DensityWithLog, Det, MatrixInverse, Quadratic
from probkit.symbolic.rendering.text import to_greek


@singledispatch
def density_of(family: Family, at: DensityContext) -> Expr:
    """Return the symbolic density of one row under one component.

    This is a `functools.singledispatch` function. Use ``density_of.register`` to make `derive` and
    `check` support a user-defined family.

    Parameters
    ----------
    family : Family
        The numeric family.
    at : DensityContext
        The context in which to declare the data and the parameters.

    Returns
    -------
    sympy.Expr
        The density, in the symbols that ``at.data`` and ``at.parameter`` return.
    """
    raise TypeError(
        f"{type(family).__name__} has no symbolic density. Write it as a symbolic.Density, or register one "
        "with symbolic.density_of.register."
    )


def add_family(family: Family, at: DensityContext) -> Expr:
    """Return `density_of(family, at)`, and record it in the model."""
    density = density_of(family, at)
    is_built_in = density_of.dispatch(type(family)).__module__ == __name__ and not isinstance(family, Density)
    at.add_leaf(density, None if is_built_in else family)
    return density


@density_of.register
def _create_categorical_density(family: Categorical, at: DensityContext) -> Expr:
    v = at.create_limit("vc", "V", 3 if family.symbols is None else len(family.symbols))
    x = at.data(Structured.ONE_HOT, v, categories=family.symbols)
    b = at.parameter("probs", "b", Structured.SIMPLEX, v, pseudocount=family.pseudocount)
    return Product(b**x, v)


@density_of.register
def _create_multinomial_density(family: Multinomial, at: DensityContext) -> Expr:
    v = at.columns("vc", "V", 3)
    x = at.data(COUNTS, v)
    b = at.parameter("probs", "b", Structured.SIMPLEX, v, pseudocount=family.pseudocount)
    return Product(b**x, v)


@density_of.register
def _create_bernoulli_density(family: Bernoulli, at: DensityContext) -> Expr:
    d = at.columns()
    x, p = at.data(BITS, d), at.parameter("probs", "p", UNIT, d, pseudocount=family.pseudocount)
    return Product(p**x * (1 - p) ** (1 - x), d)


@density_of.register
def _create_poisson_density(family: Poisson, at: DensityContext) -> Expr:
    d = at.columns()
    x, rate = at.data(COUNTS, d), at.parameter("rates", "λ", POSITIVE, d)
    return Product(rate**x * exp(-rate) / factorial(x), d)


@density_of.register
def _create_gaussian_density(family: Gaussian, at: DensityContext) -> Expr:
    d, covariance_type = at.columns(), family.covariance_type
    if covariance_type in ("diag", "spherical"):
        x, mean = at.data(REAL, d), at.parameter("means", "μ", REAL, d)
        variance = at.parameter("covariances", "σ²", POSITIVE, *[d] * (covariance_type == "diag"))
        return Product(exp(-((x - mean) ** 2 / variance) / 2) / sqrt(2 * pi * variance), d)
    column_count = d[2]
    x, mean = (
        at.data(REAL, entry_shape=(column_count,)),
        at.parameter("means", "μ", REAL, entry_shape=(column_count,)),
    )
    covariance = at.parameter(
        "covariances",
        "C",
        Structured.COVARIANCE,
        entry_shape=(column_count, column_count),
        shared=covariance_type == "tied",
    )
    return exp(-Quadratic(x - mean, MatrixInverse(covariance)) / 2) / (
        (2 * pi) ** (column_count / 2) * sqrt(Det(covariance))
    )


@density_of.register
def _create_independent_density(family: Independent, at: DensityContext) -> Expr:
    return Mul(*[add_family(part, at.select_columns(key)) for key, part in family.families.items()])


@density_of.register
def _create_mixture_of_density(family: MixtureOf, at: DensityContext) -> Expr:
    m = at.create_limit("ml", "M", family.checked().n_components)
    proportion = at.parameter("proportions", "w", Structured.SIMPLEX, m)
    return at.add_choice(m, proportion, lambda member: add_family(family.family, member))


@density_of.register
def _create_expression_density(family: Density, at: DensityContext) -> Expr:
    expression = family._expression
    entries = {expression.x: at.data(expression.support)} | {
        symbol: at.parameter(name, to_greek(name), domain)
        for name, symbol, domain in zip(
            expression.names, expression.parameters, expression.domains, strict=True
        )
    }
    return DensityWithLog(
        *(
            form.replace(Piecewise, Cases).xreplace(entries)
            for form in (expression.density, expression.log_density)
        )
    )
