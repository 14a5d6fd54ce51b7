"""Sparse multivariate polynomials with integer coefficients: arithmetic and cancellation."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, chain, compress
from operator import mul
from typing import Any, NamedTuple

import numpy as np
import sympy
from sympy.polys.galoistools import gf_gcd, gf_strip

from probkit._utils.arrays import IntArray

_PRIME = 2**31 - 1


class Terms(NamedTuple):
    """The nonzero terms of a polynomial."""

    exponents: IntArray  # (terms, variables)
    coefficients: list[int]

    @classmethod
    def from_monomials(cls, monomials: Any, coefficients: Any, variable_count: int) -> Terms:
        """Create the terms from tuples of exponents, and coefficients of any integer type."""
        exponents = np.fromiter(chain.from_iterable(monomials), np.int64).reshape(-1, variable_count)
        return cls(exponents, list(map(int, coefficients)))

    def to_dict(self) -> dict[tuple[int, ...], int]:
        """Return {exponents: coefficient}."""
        return dict(zip(map(tuple, self.exponents.tolist()), self.coefficients, strict=True))


class PackedPolynomial(dict[int, int]):
    """{monomial: coefficient}, where a monomial is an integer whose mixed-radix digits are its exponents.

    Multiplying two monomials is then one addition, which is faster than adding sympy's tuples.
    Invariants: it is not modified after construction, and no coefficient is zero.
    """

    def __add__(self, other: PackedPolynomial | int) -> PackedPolynomial:
        if isinstance(other, int):
            other = PackedPolynomial({0: other} if other else {})
        smaller, larger = sorted([self, other], key=len)
        if not smaller:
            return larger
        total = PackedPolynomial(larger)
        for monomial, coefficient in smaller.items():
            total[monomial] = total.get(monomial, 0) + coefficient
        return total._drop_zeros()

    def __mul__(self, other: PackedPolynomial | int) -> PackedPolynomial:
        if isinstance(other, int):
            if other in (0, 1):
                return self if other else PackedPolynomial()
            return PackedPolynomial(zip(self, [other * value for value in self.values()], strict=True))
        smaller, larger = sorted([self, other], key=len)
        product = PackedPolynomial()
        get_coefficient = product.get
        for shift, scale in smaller.items():
            for monomial, coefficient in larger.items():
                monomial += shift
                product[monomial] = get_coefficient(monomial, 0) + scale * coefficient
        return product._drop_zeros()

    def _drop_zeros(self) -> PackedPolynomial:
        return self if all(self.values()) else PackedPolynomial(compress(self.items(), self.values()))

    __radd__, __rmul__ = __add__, __mul__


class PackedRing:
    """Packs and unpacks polynomials in which no exponent exceeds its variable's entry in `degrees`."""

    def __init__(self, degrees: Sequence[int]) -> None:
        self._radices = [degree + 1 for degree in degrees]
        *self._strides, monomial_count = accumulate(self._radices, mul, initial=1)
        self._dtype = np.int64 if monomial_count < 2**63 else object
        self._sympy_ring = sympy.ring(f"x:{len(degrees)}", sympy.ZZ)[0]

    def from_dict(self, terms: Mapping[tuple[int, ...], int]) -> PackedPolynomial:
        """Pack {exponents: coefficient}."""
        return PackedPolynomial(
            {
                sum(map(mul, exponents, self._strides, strict=True)): value
                for exponents, value in terms.items()
            }
        )

    def cancel_gcd(self, numerator: PackedPolynomial, denominator: PackedPolynomial) -> Sequence[Terms]:
        """Return the terms of both polynomials without their non-constant common factors."""
        first, second = self._unpack_terms(numerator), self._unpack_terms(denominator)
        if not second.exponents.any() or (numerator and _are_provably_coprime(first, second)):
            return first, second
        _, *cofactors = self._sympy_ring(first.to_dict()).cofactors(self._sympy_ring(second.to_dict()))
        return [Terms.from_monomials(part, part.values(), len(self._radices)) for part in cofactors]

    def _unpack_terms(self, polynomial: PackedPolynomial) -> Terms:
        monomials = np.fromiter(polynomial, self._dtype)
        exponents = monomials[:, None] // np.array(self._strides, self._dtype) % self._radices
        return Terms(exponents.astype(np.int64), list(polynomial.values()))


def cancel_content(numerator: Terms, denominator: Terms) -> Sequence[Terms]:
    """Divide both polynomials by the gcd of all their coefficients."""
    content = math.gcd(*numerator.coefficients, *denominator.coefficients)
    return [
        Terms(exponents, [value // content for value in coefficients])
        for exponents, coefficients in (numerator, denominator)
    ]


def _are_provably_coprime(first: Terms, second: Terms) -> bool:
    """Return True only if the gcd is a constant, which sympy can take seconds to establish.

    A common factor divides both univariate images in some variable, if the images keep their degree.
    """
    return all(
        second_image[0] and len(gf_gcd(gf_strip(first_image), second_image, _PRIME, sympy.ZZ)) == 1
        for first_image, second_image in zip(_compute_images(first), _compute_images(second), strict=True)
    )


def _compute_images(terms: Terms) -> Iterator[list[int]]:
    """Yield, for each variable y, the polynomial in y modulo a prime at a fixed point r, with r·y for y."""
    values = np.array([coefficient % _PRIME for coefficient in terms.coefficients], np.int64)
    for variable, exponents in enumerate(terms.exponents.T):
        point = pow(16807, (variable + 7) ** 5, _PRIME)
        values *= np.array([pow(point, exponent, _PRIME) for exponent in range(exponents.max() + 1)])[
            exponents
        ]
        values %= _PRIME
    for exponents in terms.exponents.T:
        image = np.zeros(exponents.max() + 1, np.int64)
        np.add.at(image, exponents, values)
        yield (image[::-1] % _PRIME).tolist()
