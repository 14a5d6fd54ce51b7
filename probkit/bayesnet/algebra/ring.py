"""Exact table entries as polynomials over the integers, which are many times faster than expressions."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy
from sympy.external import import_module

from probkit._utils import garbage_collection
from probkit._utils.arrays import Array
from probkit.bayesnet.algebra.expressions import ExpressionBuilder
from probkit.bayesnet.algebra.polynomials import PackedRing, Terms, cancel_content

flint = import_module("flint")  # None unless the optional extra is installed.


class Ring:
    """A polynomial ring for the sums of products of one entry from each table.

    It uses python-flint if that is installed. A non-polynomial subexpression, such as exp(x) or
    1 / (a + b), becomes another variable. Without variables, the elements are Python integers.
    """

    def __init__(self, tables: Sequence[Array]) -> None:
        entries = list({entry: None for table in tables for entry in table.flat if not entry.is_Rational})
        self.variables: Sequence[Any] = ()
        self._fractions = {}
        if entries:
            ring, elements = sympy.sring(entries, domain=sympy.QQ)
            self.variables, self._builder = ring.symbols, ExpressionBuilder(ring.symbols)
            polynomials = dict(zip(entries, elements, strict=True))
            self._backend = (
                _FlintRing(ring.ngens)
                if flint
                else PackedRing(_bound_degrees(tables, polynomials, ring.ngens))
            )
            for entry, polynomial in polynomials.items():
                denominator, numerator = polynomial.clear_denoms()
                terms = {exponents: int(coefficient) for exponents, coefficient in numerator.items()}
                self._fractions[entry] = self._backend.from_dict(terms), int(denominator)
        # Variables such as √2, or a and 1 / a, satisfy algebraic relations that the ring does not apply.
        self._is_free = all(variable.is_Symbol for variable in self.variables)

    def clear_denominators(self, entries: Sequence[Any]) -> tuple[Array, int]:
        """Return the entries multiplied by their common denominator, and that denominator."""
        fractions = [(entry.p, entry.q) if entry.is_Rational else self._fractions[entry] for entry in entries]
        multiple = math.lcm(*(denominator for _, denominator in fractions))
        numerators = (numerator * (multiple // denominator) for numerator, denominator in fractions)
        return np.fromiter(numerators, object, len(fractions)), multiple

    def is_zero(self, value: Any) -> bool:
        """Return whether `value` is zero, after applying any relations between the variables."""
        return not value or (not self._is_free and self.compute_quotients([value], 1) == [0])

    @garbage_collection.disable_gc()
    def compute_quotients(self, numerators: Sequence[Any], denominator: Any) -> list[Any]:
        """Return each numerator over `denominator`, as a sympy expression in lowest terms."""
        if not self.variables:
            return [sympy.Rational(numerator, denominator) for numerator in numerators]
        builder, zero, quotients = self._builder, self._backend.from_dict({}), []
        cached_key = cached_divisor = None  # The reduced denominator rarely differs between quotients.
        for numerator in numerators:
            dividend, divisor = cancel_content(
                *self._backend.cancel_gcd(zero + numerator, zero + denominator)
            )
            if not divisor.exponents.any():
                quotients.append(builder.build_polynomial(dividend, *divisor.coefficients))
                continue
            if (key := (divisor.exponents.tobytes(), divisor.coefficients)) != cached_key:
                cached_key, cached_divisor = key, builder.build_polynomial(divisor)
            quotients.append(builder.build_quotient(builder.build_polynomial(dividend), cached_divisor))
        return quotients if self._is_free else list(map(sympy.cancel, quotients))


def _bound_degrees(tables: Sequence[Array], polynomials: Mapping[Any, Any], variable_count: int) -> list[int]:
    """Return the maximum exponent of each variable in a product of one entry from each table."""
    degrees = np.zeros(variable_count, np.int64)
    for table in tables:
        if monomials := [monomial for entry in table.flat for monomial in polynomials.get(entry, ())]:
            degrees += np.max(monomials, axis=0)
    return degrees.tolist()


class _FlintRing:
    """The interface of `PackedRing`, implemented with python-flint."""

    def __init__(self, variable_count: int) -> None:
        self._variable_count = variable_count
        self.from_dict = flint.fmpz_mpoly_ctx.get(("x", variable_count)).from_dict

    def cancel_gcd(self, numerator: Any, denominator: Any) -> Sequence[Terms]:
        gcd = denominator.gcd(numerator)
        cofactors = numerator // gcd, denominator // gcd
        return [
            Terms.from_monomials(part.monoms(), part.coeffs(), self._variable_count) for part in cofactors
        ]
