"""Conversion of polynomials to sympy expressions.

`Add` and `Mul` spend about 100 µs a term on collecting and sorting their arguments. A polynomial's
terms are already collected, and sympy's canonical order is simple for powers of plain symbols, so
this module sorts the terms itself. The result is identical to the expression that sympy builds.
"""

import inspect
import math
from collections.abc import Sequence
from functools import cmp_to_key
from itertools import pairwise
from typing import Any

import numpy as np
import sympy
from sympy import Add, Mul, Pow

from probkit._utils.arrays import Array, IntArray
from probkit.bayesnet.algebra.polynomials import Terms

# sympy's order of the classes of a product's coefficient. One is last, since a product omits it.
_CLASSES = [type(sympy.Rational(*number)) for number in [(1, 2), (-1, 1), (2, 1), (1, 3), (1, 1)]]
_CLASS_RANKS = {cls: rank for rank, cls in enumerate(_CLASSES)}
# These bypass sympy's cache, which would hash entire polynomials and be flushed by their coefficients.
_create_integer, _create_power = inspect.unwrap(sympy.Integer.__new__), inspect.unwrap(Pow.__new__)


class ExpressionBuilder:
    """Builds sympy expressions from polynomials in `variables`."""

    def __init__(self, variables: Sequence[Any]) -> None:
        self._has_only_symbols = all(type(variable) is sympy.Symbol for variable in variables)
        self._variables = sorted(variables, key=cmp_to_key(sympy.Basic.compare))
        self._columns = list(map(variables.index, self._variables))

    def build_polynomial(self, terms: Terms, divisor: int = 1) -> Any:
        """Build the sum of the terms, each divided by `divisor`."""
        coefficients = [_create_rational(coefficient, divisor) for coefficient in terms.coefficients]
        factor_indices, factors = self._index_factors(terms.exponents[:, self._columns])
        is_factor = factor_indices < len(factors) - 1
        is_constant = ~is_factor.any(axis=1)
        # Each row holds a term's coefficient and then its factors. The mask drops those that equal 1.
        rows = np.column_stack(
            [np.fromiter(coefficients, object, len(coefficients)), factors[factor_indices]]
        )
        is_monic = np.array([coefficient == divisor for coefficient in terms.coefficients], bool)
        mask = np.column_stack([is_constant | ~is_monic, is_factor])
        lengths, arguments = mask.sum(axis=1), tuple(rows[mask].tolist())
        products = (arguments[start:stop] for start, stop in pairwise([0, *lengths.cumsum().tolist()]))
        if not self._has_only_symbols:
            return Add(*(Mul(*product) for product in products))
        summands = [Mul._from_args(product, True) for product in products]
        order = _sort_terms(np.where(is_constant, 0, lengths), coefficients, factor_indices)
        return Add._from_args([summands[term] for term in order], True)

    def build_quotient(self, numerator: Any, denominator: Any) -> Any:
        """Build the quotient of two coprime polynomial expressions."""
        if self._has_only_symbols and numerator.is_Add and denominator.is_Add:
            return Mul._from_args((_create_power(Pow, denominator, -1, evaluate=False), numerator), True)
        return numerator / denominator

    def _index_factors(self, exponents: IntArray) -> tuple[IntArray, Array]:
        """Return each term's ascending indices into a list of powers in sympy's order, which ends with 1."""
        powers = [(e, column) for column, values in enumerate(exponents.T) for e in set(values.tolist()) if e]
        powers.sort(key=lambda power: (power[0] > 1, power[1], power[0]))
        indices = np.full(exponents.shape, len(powers))
        for index, (exponent, column) in enumerate(powers):
            indices[exponents[:, column] == exponent, column] = index
        factors = [*(self._variables[column] ** exponent for exponent, column in powers), 1]
        return np.sort(indices), np.fromiter(factors, object, len(factors))


def _sort_terms(lengths: IntArray, coefficients: Sequence[Any], factor_indices: IntArray) -> list[int]:
    """Return sympy's order of the terms: by argument count, then by coefficient, then by factors."""
    order: list[int] = np.lexsort(factor_indices.T[::-1]).tolist()
    class_ranks = [_CLASS_RANKS[type(coefficient)] for coefficient in coefficients]
    # The sorts are stable, so the last key is the primary one.
    for key in [c.q for c in coefficients], [c.p for c in coefficients], class_ranks, lengths.tolist():
        order.sort(key=key.__getitem__)
    return order


def _create_rational(numerator: int, denominator: int) -> Any:
    if numerator % denominator == 0:
        return _create_integer(sympy.Integer, numerator // denominator)
    # math.gcd is many times faster than sympy's.
    divisor = math.gcd(numerator, denominator) * (1 if denominator > 0 else -1)
    return sympy.Rational.from_coprime_ints(numerator // divisor, denominator // divisor)
