"""Closed-form solutions of stationary equations, one parameter at a time.

`sympy.solve` silently ignores unknowns inside a Sum, and may run for minutes on an equation without a
solution. Sums are therefore split into statistics first, and only equations of bounded cost are solved.
"""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import sympy
from sympy import Add, Dummy, Expr, Sum

from probkit.symbolic.derivation.rules import Marginals, separate_statistics, simplify_sum

#: Returns whether a root, the second argument, is in the unknown's domain. Selects among several roots.
RootFilter = Callable[[Expr, Expr], bool]

_MAX_OPERATION_COUNT = 300  # Larger equations are left unsolved.


class Solution(NamedTuple):
    """The closed forms of some unknowns, and implicit equations for the others."""

    #: Ordered so that each depends only on earlier values and on the unknowns of `equations`.
    values: dict[Expr, Expr]
    #: For each unknown without a closed form, an expression that must be zero.
    equations: dict[Expr, Expr]


def solve_equations(
    equations: Mapping[Expr, Expr], is_admissible: RootFilter, marginals: Marginals
) -> Solution:
    """Set each expression to zero, and solve it for the unknown that is its key."""
    remaining = dict(equations)
    direct: dict[Expr, Expr] = {}
    eliminated: dict[Expr, Expr] = {}
    while remaining:
        roots = {}
        for unknown, equation in remaining.items():
            root = _find_root(_factor_out_unknowns(equation, [unknown], marginals), unknown, is_admissible)
            if root is not None:
                roots[unknown] = root
                if not root.has(*remaining):
                    direct[unknown] = root
                    del remaining[unknown]
                    break
        else:
            # Every root depends on other unknowns, so eliminate one unknown by substitution.
            factored = {
                key: _factor_out_unknowns(value, remaining, marginals) for key, value in remaining.items()
            }
            if not roots:
                break
            unknown = min(roots, key=lambda key: sympy.count_ops(roots[key]))
            is_separated = not any(total.has(*remaining) for e in factored.values() for total in e.atoms(Sum))
            root = _find_root(factored.pop(unknown), unknown, is_admissible) if is_separated else None
            if root is None:
                eliminated = {unknown: roots[unknown], **eliminated}
                del remaining[unknown]
                break
            eliminated = {unknown: root, **eliminated}
            remaining = {key: value.xreplace({unknown: root}) for key, value in factored.items()}
    return Solution(direct | eliminated, remaining)


def _factor_out_unknowns(expr: Expr, unknowns: Collection[Expr], marginals: Marginals) -> Expr:
    """Factor `unknowns` out of every sum in `expr` that is separable."""

    def split_sum(total: Sum) -> Expr:
        parts = separate_statistics(total.function, unknowns, total.variables)
        if parts is None:
            return total
        limits = [tuple(limit) for limit in reversed(total.limits)]
        return Add(
            *[factor * simplify_sum(statistic, limits, marginals) for statistic, factor in parts.items()]
        )

    return expr.xreplace({total: split_sum(total) for total in expr.atoms(Sum) if total.has(*unknowns)})


def _find_root(equation: Expr, unknown: Expr, is_admissible: RootFilter) -> Expr | None:
    """Return the unique admissible root of `equation`, or None."""
    dummies: dict[Expr, Dummy] = {}

    def substitute_dummies(expr: Expr) -> Expr:
        """Replace non-rational subexpressions and constant sums by dummies, to prevent expansion."""
        is_rational = (
            expr.is_Mul or (expr.is_Pow and expr.exp.is_Integer) or (expr.is_Add and expr.has(unknown))
        )
        if is_rational:
            return expr.func(*map(substitute_dummies, expr.args))
        return expr if expr.is_Rational else dummies.setdefault(expr, Dummy())

    rational = substitute_dummies(equation)
    if sympy.count_ops(rational) > _MAX_OPERATION_COUNT:
        return None
    numerator = sympy.together(rational).as_numer_denom()[0].expand()
    originals = {dummy: expr for expr, dummy in dummies.items()}
    generators = [dummy for dummy in numerator.free_symbols if originals[dummy].has(unknown)]
    if len(generators) != 1:
        return None
    (generator,) = generators
    inverse = _get_inverse(originals[generator], unknown)
    if inverse is None:
        return None
    roots = []
    for factor, _ in sympy.factor_list(numerator)[1]:
        if factor.has(generator) and factor != generator:
            if (factor_roots := _find_polynomial_roots(sympy.Poly(factor, generator))) is None:
                return None
            roots += [inverse(root.xreplace(originals)) for root in factor_roots]
    if len(roots) > 1:
        roots = [root for root in roots if is_admissible(unknown, root)]
    return roots[0] if len(roots) == 1 else None


def _get_inverse(generator: Expr, unknown: Expr) -> Callable[[Expr], Expr] | None:
    """Return the inverse of `generator` if it is `unknown`, its logarithm or its exponential."""
    inverses = {unknown: lambda value: value, sympy.log(unknown): sympy.exp, sympy.exp(unknown): sympy.log}
    return inverses.get(generator)


def _find_polynomial_roots(polynomial: sympy.Poly) -> list[Expr] | None:
    """Return the roots of a binomial or a quadratic, or None for any other polynomial."""
    leading, *middle, constant = polynomial.all_coeffs()
    if not any(middle):
        degree = polynomial.degree()
        ratio = sympy.factor(-constant / leading)
        root = sympy.Pow(ratio, sympy.Rational(1, degree))
        return [root] if degree % 2 else [root, -root]
    if len(middle) > 1:
        return None
    discriminant_root = sympy.sqrt(sympy.factor(middle[0] ** 2 - 4 * leading * constant))
    return [sympy.signsimp((sign * discriminant_root - middle[0]) / (2 * leading)) for sign in (1, -1)]
