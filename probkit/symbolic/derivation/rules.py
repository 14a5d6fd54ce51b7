"""Rewrite rules for logarithms and for sums of symbolic length, which sympy does not simplify."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import reduce

import sympy
from sympy import Add, Expr, Indexed, IndexedBase, Mul, Product, S, Sum, Symbol

from probkit.symbolic.rendering.notation import DensityWithLog

#: (index, first, last).
Limit = tuple[Symbol, Expr, Expr]
#: A sum of sums, as {(weight, limits with the outermost first): body}. The weight is a product of hidden
#: indicators, or its expectation.
Terms = dict[tuple[Expr, tuple[Limit, ...]], Expr]
#: The sum of a table over its last index, as a function of its other indices.
Marginals = Mapping[IndexedBase, Callable[..., Expr]]

_MAX_LINE_LENGTH = 75  # Characters.
_MAX_EXPANDED_TERMS = 200  # Bounds the time spent on expanding a product.


def expand_log(expr: Expr, get_sign: Callable[[Expr], int] = lambda factor: 1) -> Expr:
    """Expand the logarithm of a positive `expr` into a sum. `get_sign` is 0 if a factor's sign varies."""
    constant, varying = expr.as_independent(*expr.free_symbols, as_Add=False)
    constant = abs(constant)
    has_root = any(power.exp.is_Rational and power.exp.q == 2 for power in constant.atoms(sympy.Pow))
    total = -sympy.log(constant**-2) / 2 if has_root else sympy.log(constant)
    fixed_sign, variable_sign = sympy.sift(
        Mul.make_args(varying), lambda factor: get_sign(factor) != 0, binary=True
    )
    if variable_sign:  # Their product has a constant sign, as in (exp(−a x) − exp(−b x)) / (b − a).
        total += sympy.log((get_sign(Mul(*variable_sign)) or 1) * Mul(*variable_sign))
    for factor in fixed_sign:
        if isinstance(factor, DensityWithLog):
            total += factor.args[1]
        elif isinstance(factor, sympy.exp):
            total += factor.exp
        elif factor.is_Pow:
            base, power = factor.args
            may_be_negative = power.is_even and ((power.is_positive and base.is_Add) or not get_sign(base))
            logarithm = expand_log(abs(base) if may_be_negative else base, get_sign)
            total += Mul(*Mul.make_args(sympy.factor_terms(power)), logarithm)
        elif isinstance(factor, sympy.gamma):
            total += sympy.loggamma(*factor.args)
        elif isinstance(factor, sympy.beta | sympy.binomial) or (
            isinstance(factor, sympy.factorial) and not factor.args[0].is_Atom
        ):
            total += expand_log(factor.rewrite(sympy.gamma), get_sign)
        elif isinstance(factor, sympy.Piecewise):
            pieces = (
                (expand_log(value, get_sign) if value else -S.Infinity, case) for value, case in factor.args
            )
            total += sympy.Piecewise(*pieces)
        else:
            total += sympy.log(get_sign(factor) * factor)
    return total


def expand_log_product(factors: Iterable[Expr], hidden: Collection[IndexedBase]) -> Terms:
    """Expand the logarithm of a product: products become sums, and exponents become factors."""
    terms: Terms = {}

    def visit_factor(expr: Expr, weight: Expr, scale: Expr, limits: tuple[Limit, ...]) -> None:
        if isinstance(expr, Product):
            visit_factor(expr.function, weight, scale, (*limits, *map(tuple, reversed(expr.limits))))
        elif expr.is_Pow and (expr.has(*hidden) or expr.base.has(Product)):
            exponent, indicators = expr.exp.as_independent(*hidden, as_Add=False)
            visit_factor(expr.base, weight * indicators, scale * exponent, limits)
        elif expr.is_Mul and expr.has(Product, *hidden):
            simple, nested = expr.as_independent(Product, *hidden, as_Add=False)
            for factor in [simple, *Mul.make_args(nested)]:
                visit_factor(factor, weight, scale, limits)
        elif expr != 1:
            terms[weight, limits] = terms.get((weight, limits), S.Zero) + scale * expand_log(expr)

    for factor in factors:
        visit_factor(factor, S.One, S.One, ())
    return terms


def format_sums(terms: Terms) -> list[Expr]:
    """Return `terms` as sums that each fit on a line, with their signs factored out."""
    sums = []
    for (weight, limits), body in terms.items():
        for line in _group_into_lines(body):
            sign = -1 if all(term.could_extract_minus_sign() for term in line) else 1
            coefficient, summand = (weight * (sign * Add(*line))).as_coeff_Mul()
            sums.append(sign * coefficient * (Sum(summand, *reversed(limits)) if limits else summand))
    return sums


def split_long_sums(expr: Expr) -> list[Expr]:
    """Return the terms of `expr`, splitting any sum that is too long for a line."""
    terms = []
    for term in sorted(expr.as_ordered_terms(), key=lambda term: term.could_extract_minus_sign()):
        constant_factors, total = term.as_independent(Sum, as_Add=False)
        if isinstance(total, Sum) and len(str(term)) > 1.5 * _MAX_LINE_LENGTH:
            body = max(Mul.make_args(total.function), key=lambda factor: len(Add.make_args(factor)))
            terms += [
                constant_factors * part
                for part in format_sums({(total.function / body, total.limits[::-1]): body})
            ]
        else:
            terms.append(term)
    return terms


def _group_into_lines(body: Expr) -> list[list[Expr]]:
    """Group the terms of `body` into lines of at most `_MAX_LINE_LENGTH` characters."""
    lines: list[list[Expr]] = []
    for term in sorted(body.as_ordered_terms(), key=lambda t: (t.could_extract_minus_sign(), len(str(t)))):
        if lines and len(str(Add(*lines[-1], term))) <= _MAX_LINE_LENGTH:
            lines[-1].append(term)
        else:
            lines.append([term])
    return lines


def simplify_sum(summand: Expr, limits: Iterable[Limit], marginals: Marginals) -> Expr:
    """Return the sum over `limits`, with known marginals substituted and constant factors outside."""
    remaining_limits: list[Limit] = []
    for limit in reversed(list(limits)):
        index, first, last = limit
        varying = [factor for factor in Mul.make_args(summand) if index in factor.free_symbols]
        match varying:
            case []:
                summand *= last - first + 1
            case [Indexed() as table] if table.base in marginals and table.indices[-1] == index:
                summand *= marginals[table.base](*table.indices[:-1]) / table
            case _:
                remaining_limits.append(limit)
    indices = {index for index, _, _ in remaining_limits}
    constant_factors, indexed_factors = sympy.sift(
        Mul.make_args(summand), lambda f: not f.free_symbols & indices, binary=True
    )
    return Mul(*constant_factors) * (Sum(Mul(*indexed_factors), *remaining_limits) if remaining_limits else 1)


def separate_statistics(
    expr: Expr, unknowns: Collection[Expr], variables: Collection[Expr]
) -> dict[Expr, Expr] | None:
    """Return `expr` as {statistic: coefficient}, or None if it is not ∑ coefficient · statistic.

    No statistic contains one of `unknowns`, and no coefficient contains one of `variables`. Only
    subexpressions that contain both are expanded, so (x − μ)² is expanded only if μ is an unknown.
    """
    if expr.free_symbols.isdisjoint(variables):
        return {S.One: expr}
    if expr.is_Add or expr.is_Mul:
        pieces, repeat_count = expr.args, 1
    elif expr.free_symbols.isdisjoint(unknowns):
        return {expr: S.One}
    elif expr.is_Pow and expr.exp.is_Integer and 1 < expr.exp <= 8:
        pieces, repeat_count = (expr.base,), int(expr.exp)
    else:
        return None
    parts = []
    for piece in pieces:
        if (part := separate_statistics(piece, unknowns, variables)) is None:
            return None
        parts += [part] * repeat_count
    if expr.is_Add:
        return _collect_coefficients(item for part in parts for item in part.items())
    if sympy.prod(map(len, parts)) > _MAX_EXPANDED_TERMS:
        return None
    return reduce(lambda a, b: _collect_coefficients((s * t, a[s] * b[t]) for s in a for t in b), parts)


def _collect_coefficients(pairs: Iterable[tuple[Expr, Expr]]) -> dict[Expr, Expr]:
    """Sum the coefficients of equal statistics."""
    collected: dict[Expr, Expr] = {}
    for statistic, coefficient in pairs:
        collected[statistic] = collected.get(statistic, S.Zero) + coefficient
    return collected
