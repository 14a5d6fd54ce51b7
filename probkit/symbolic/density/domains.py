"""The domains of parameters and observations, with smooth bijections to the real line."""

import math
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
import sympy

from probkit._em.parameterization import Interval
from probkit._utils.arrays import BoolArray, FloatArray


class Structured(Enum):
    """A domain that constrains the entries of an array jointly.

    Attributes
    ----------
    SIMPLEX
        Probabilities that sum to one over the last index.
    ONE_HOT
        Zeros, with a single one along the last index.
    COVARIANCE
        A symmetric positive definite matrix.
    """

    SIMPLEX = "probabilities that sum to one over the last index"
    ONE_HOT = "a single one along the last index"
    COVARIANCE = "a symmetric positive definite matrix"


@dataclass(frozen=True)
class Domain:
    """An interval, or the integers in an interval.

    Parameters
    ----------
    low, high : float, default=-inf, inf
        The bounds.
    open_low, open_high : bool, default=True
        Whether each bound is excluded.
    discrete : bool, default=False
        Whether the domain contains only integers.

    Attributes
    ----------
    low, high, open_low, open_high, discrete
        The constructor's arguments, read-only.
    """

    low: float = -math.inf
    high: float = math.inf
    open_low: bool = True
    open_high: bool = True
    discrete: bool = False

    @classmethod
    def from_set(cls, region: Any, name: str) -> Domain:
        """Convert a sympy set.

        Parameters
        ----------
        region : sympy.Set
            An interval or consecutive integers, without free symbols. Any other set raises ValueError.
        name : str
            The name of the argument, for the error message.

        Returns
        -------
        Domain
            The same values.
        """
        if isinstance(region, sympy.Interval):
            return cls(float(region.inf), float(region.sup), bool(region.left_open), bool(region.right_open))
        is_consecutive = (
            region in (sympy.Naturals0, sympy.Naturals, sympy.Integers)
            or (isinstance(region, sympy.Range) and abs(region.step) == 1 and region.size > 1)
            or (
                isinstance(region, sympy.FiniteSet)
                and all(member.is_Integer for member in region)
                and len(region) == region.sup - region.inf + 1 > 1
            )
        )
        if not is_consecutive:
            raise ValueError(
                f"{name} must be a sympy Interval or consecutive integers, such as Interval(0, oo), Reals, "
                f"Naturals0 or Range(0, 11); got {region!r}."
            )
        return cls(float(region.inf), float(region.sup), False, False, discrete=True)

    def to_set(self) -> sympy.Set:
        """Convert to a sympy set.

        Returns
        -------
        sympy.Set
            An ``Interval``, a ``Range`` or ``Integers``.
        """
        if not self.discrete:
            return sympy.Interval(self.low, self.high, self.open_low, self.open_high)
        low, high = (
            int(bound) if math.isfinite(bound) else sympy.S(bound) for bound in (self.low, self.high)
        )
        return sympy.Integers if self.is_unbounded else sympy.Range(low, high + 1)

    def create_symbol(self, name: str) -> sympy.Symbol:
        """Create a symbol for values in the domain.

        Parameters
        ----------
        name : str
            The name of the symbol.

        Returns
        -------
        sympy.Symbol
            A positive, non-negative or real symbol, according to the lower bound.
        """
        if self.low > 0 or (self.low == 0 and not self.discrete):
            return sympy.Symbol(name, positive=True)
        return sympy.Symbol(name, nonnegative=True) if self.low == 0 else sympy.Symbol(name, real=True)

    def __str__(self) -> str:
        left = "(" if self.open_low or self.low == -math.inf else "["
        right = ")" if self.open_high or self.high == math.inf else "]"
        return f"{'the integers in ' * self.discrete}{left}{self.low:g}, {self.high:g}{right}"

    @property
    def is_unbounded(self) -> bool:
        """Whether both bounds are infinite."""
        return self.low == -math.inf and self.high == math.inf

    def is_outside(self, x: FloatArray) -> BoolArray:
        """Test which values are outside the domain.

        Parameters
        ----------
        x : ndarray
            Values of any shape.

        Returns
        -------
        ndarray of bool
            A mask with the shape of `x`, which is False at NaN.
        """
        is_below = x <= self.low if self.open_low else x < self.low
        is_outside = is_below | (x >= self.high if self.open_high else x > self.high)
        return is_outside | (x > np.floor(x)) if self.discrete else is_outside

    def is_interior(self, x: Any) -> Any:
        """Test which values are strictly between the bounds.

        Parameters
        ----------
        x : float or ndarray
            Values of any shape.

        Returns
        -------
        bool or ndarray of bool
            A mask with the shape of `x`.
        """
        return (x > self.low) & (x < self.high)

    def clip_to_interior(self, x: FloatArray) -> FloatArray:
        """Clip values to lie strictly between the bounds.

        Parameters
        ----------
        x : ndarray
            Values of any shape.

        Returns
        -------
        ndarray
            The nearest interior float64 to each value.
        """
        return np.clip(x, np.nextafter(self.low, self.high), np.nextafter(self.high, self.low))

    def to_unconstrained(self, x: Any) -> Any:
        """Map values to unconstrained coordinates.

        Parameters
        ----------
        x : float or ndarray
            Values in the interior of the domain.

        Returns
        -------
        float or ndarray
            The identity, a logarithm or a logit, for zero, one or two finite bounds.
        """
        return Interval(self.low, self.high).transform(x)

    def from_unconstrained(self, y: Any) -> Any:
        """Map unconstrained coordinates to values in the domain.

        Parameters
        ----------
        y : float or ndarray
            Real numbers.

        Returns
        -------
        float or ndarray
            The values whose unconstrained coordinates are `y`.
        """
        return Interval(self.low, self.high).inverse_transform(y)

    def compute_jacobian(self, x: FloatArray) -> Any:
        """Differentiate values with respect to their unconstrained coordinates.

        Parameters
        ----------
        x : ndarray
            Values in the domain.

        Returns
        -------
        float or ndarray
            The derivative at each value, or 1.0 if the domain is unbounded.
        """
        above = x - self.low if self.low > -math.inf else 1
        below = self.high - x if self.high < math.inf else 1
        return above * below / (self.high - self.low if math.isfinite(self.high - self.low) else 1)


REAL = Domain()
POSITIVE = Domain(low=0)
UNIT = Domain(0, 1)
COUNTS = Domain(0, math.inf, False, False, discrete=True)
BITS = Domain(0, 1, False, False, discrete=True)
