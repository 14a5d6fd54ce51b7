"""Notation that sympy lacks: probabilities, expectations, partial derivatives and matrix functions."""

from collections.abc import Iterable
from typing import Any, Self, override

import sympy
from sympy import Expr


class Notation(Expr):
    """An expression that sympy neither evaluates nor simplifies."""

    is_commutative = True
    is_number = False


class Probability(Notation):
    """The probability of events, optionally conditional.

    Parameters
    ----------
    events : iterable of sympy.Expr
        Random variables, or events from `equals`.
    given : iterable of sympy.Expr, default=()
        The conditions, in the same form.
    """

    def __new__(cls, events: Iterable[Any], given: Iterable[Any] = ()) -> Self:
        """Store the events and the conditions as sympy tuples."""
        return super().__new__(cls, sympy.Tuple(*events), sympy.Tuple(*given))


class Expectation(Notation):
    """E[argument]."""


class Partial(Notation):
    """An unevaluated partial derivative, which an `Evaluator` computes by finite differences.

    Parameters
    ----------
    *args : sympy.Expr
        The expression to differentiate, then the variable.
    """


class Span(Notation):
    """The indices from the first argument to the second, as in x[1:t]."""


class ArgMin(Notation):
    """The index that minimises an expression: (expression, index, the index's last value)."""


class Indicator(Notation):
    """One if the two arguments are equal, and zero if not."""


class OrderedProduct(Notation):
    """A product whose factors keep their order."""


class DensityWithLog(Notation):
    """A user-defined density and its expanded logarithm, whose signs were determined numerically."""


class Cases(Notation):
    """A Piecewise that sympy does not fold: it would otherwise move a summand inside each piece."""

    @override
    def _eval_derivative(self, symbol: Expr) -> Expr:
        derivatives = [piece.func(piece.expr.diff(symbol), piece.cond) for piece in self.args]
        return Cases(*derivatives) if any(piece.expr != 0 for piece in derivatives) else sympy.S.Zero


def equals(variable: Any, value: Any) -> sympy.Eq:
    """Create the event that a random variable has a value.

    Parameters
    ----------
    variable : sympy.Expr
        The random variable.
    value : sympy.Expr or int
        Its value.

    Returns
    -------
    sympy.Eq
        The unevaluated equation, for use in a `Probability`.
    """
    return sympy.Eq(variable, value, evaluate=False)


# sympy returns 0 for the derivative of log det S, so vectors and symmetric matrices are scalar symbols
# here, and these four functions implement the matrix rules. Differentiating with respect to the inverse
# of a covariance never yields a product of two matrices, so treating factors as commutative is safe.


class MatrixInverse(sympy.Function):
    """S⁻¹."""

    @classmethod
    @override
    def eval(cls, matrix: Expr) -> Expr | None:
        return matrix.args[0] if isinstance(matrix, MatrixInverse) else None


class Det(sympy.Function):
    """det S, whose derivative is (det S) S⁻¹."""

    @classmethod
    @override
    def eval(cls, matrix: Expr) -> Expr | None:
        return 1 / Det(matrix.args[0]) if isinstance(matrix, MatrixInverse) else None

    @override
    def fdiff(self, argindex: int = 1) -> Expr:
        return self * MatrixInverse(self.args[0])


class Outer(sympy.Function):
    """v vᵀ."""


class Quadratic(sympy.Function):
    """vᵀ S v, whose derivatives are 2 S v and v vᵀ."""

    @override
    def fdiff(self, argindex: int = 1) -> Expr:
        vector, matrix = self.args
        return sympy.Mul(2, matrix, vector) if argindex == 1 else Outer(vector)
