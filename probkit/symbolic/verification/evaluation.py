"""Direct evaluation of a formula's expression tree, without simplification or compilation.

`Evaluator` is the only evaluator in this package. It does not use the evaluators in `symbolic.density`,
whose results it verifies.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from functools import reduce
from itertools import product
from types import FunctionType
from typing import Any

import numpy as np
import sympy
from scipy import special
from sympy import Expr, Indexed, Product, Sum, Symbol
from sympy.core.function import AppliedUndef

from probkit.symbolic.rendering import notation

#: Values of random variables by (name, *indices). None stands for the observed value, as in P(x[t]).
type Assignment = Mapping[tuple[Any, ...], Any]

# A fourth-order central difference: (offset, weight), in units of the step size.
_STENCIL = ((-2, 1 / 12), (-1, -8 / 12), (1, 8 / 12), (2, -1 / 12))


def _evaluate_piecewise(*pieces: tuple[Any, Any]) -> Any:
    result: Any = np.nan
    for value, condition in reversed(pieces):
        result = np.where(condition, value, result)
    return result


#: The NumPy implementation of each function that a density may use.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    sympy.Add: lambda *terms: reduce(operator.add, terms),
    sympy.Mul: lambda *factors: reduce(operator.mul, factors),
    sympy.Pow: operator.pow,
    sympy.exp: np.exp,
    sympy.log: np.log,
    sympy.Abs: np.abs,
    sympy.sign: np.sign,
    sympy.sin: np.sin,
    sympy.cos: np.cos,
    sympy.tan: np.tan,
    sympy.atan: np.arctan,
    sympy.sinh: np.sinh,
    sympy.cosh: np.cosh,
    sympy.tanh: np.tanh,
    sympy.asinh: np.arcsinh,
    sympy.atanh: np.arctanh,
    sympy.erf: special.erf,
    sympy.erfc: special.erfc,
    sympy.gamma: special.gamma,
    sympy.loggamma: special.gammaln,
    sympy.polygamma: special.polygamma,
    sympy.factorial: lambda n: special.gamma(n + 1),
    sympy.binomial: special.binom,
    sympy.beta: lambda a, b=None: special.beta(a, a if b is None else b),
    sympy.besseli: special.iv,
    sympy.besselk: special.kv,
    sympy.KroneckerDelta: lambda left, right: 1.0 * np.equal(left, right),
    sympy.Piecewise: _evaluate_piecewise,
    sympy.functions.elementary.piecewise.ExprCondPair: lambda value, condition: (value, condition),
    sympy.Eq: np.equal,
    sympy.Ne: np.not_equal,
    sympy.Lt: np.less,
    sympy.Le: np.less_equal,
    sympy.Gt: np.greater,
    sympy.Ge: np.greater_equal,
}
_ALL_FUNCTIONS: dict[Any, Callable[..., Any]] = FUNCTIONS | {
    notation.Cases: _evaluate_piecewise,
    notation.OrderedProduct: FUNCTIONS[sympy.Mul],
    notation.MatrixInverse: np.linalg.inv,
    notation.Det: np.linalg.det,
    notation.Outer: lambda vector: np.outer(vector, vector),
    notation.Quadratic: lambda vector, matrix: np.vecdot(vector, np.matvec(matrix, vector)),
    notation.Indicator: lambda left, right: int(left == right),
}


def convert_constant(atom: Any) -> Any:
    """Convert a sympy number or boolean to the Python type. A non-real number becomes NaN."""
    if atom in (sympy.true, sympy.false):
        return bool(atom)
    return int(atom) if atom.is_Integer else float(atom) if atom.is_extended_real else math.nan


class Evaluator:
    """Evaluates formulas numerically, from values and definitions of their symbols.

    Indices are one-based. An index may be an integer array, which evaluates all its elements at once.

    Parameters
    ----------
    values : mapping of str to number, ndarray or callable
        The value of each symbol, by name. The callable for an undefined function receives that
        function's arguments. A Python function for a symbol receives `values`, so that a `Partial` can
        vary them.
    definitions : iterable of (sympy.Expr, sympy.Expr), default=()
        (left, right) for the symbols without a value. The first matching left side is used, so α[1,k]
        must precede α[t,k].
    marginal : callable, optional
        Returns the probability of a mapping from (name, index, ...) to the value of a random variable,
        or to None for its observed value. A conditional probability is the ratio of two calls.
    outcomes : sequence of (float, mapping), default=()
        The probability, and the arrays by `sympy.IndexedBase`, of each outcome of an expectation.
    relative_step : float, default=1e-3
        The relative step size of finite differences.

    Attributes
    ----------
    values : dict
        A shallow copy of `values`.
    relative_step : float
        The relative step size of finite differences.
    """

    def __init__(
        self,
        values: Mapping[str, Any],
        definitions: Iterable[tuple[Expr, Expr]] = (),
        *,
        marginal: Callable[[Assignment], Any] | None = None,
        outcomes: Sequence[tuple[Any, Mapping[Expr, Any]]] = (),
        relative_step: float = 1e-3,
    ) -> None:
        self.relative_step = relative_step
        self.values, self._marginal, self._outcomes = dict(values), marginal, outcomes
        self._definitions = list(definitions)
        self._cache: dict[tuple[Any, ...], Any] = {}

    def __call__(self, expr: Any, bindings: Mapping[Expr, Any]) -> Any:
        """Evaluate an expression.

        Parameters
        ----------
        expr : sympy.Expr
            The expression.
        bindings : mapping of sympy.Expr to number or ndarray
            The values of the free indices, and arrays that override `values` in `expr` but not in
            `definitions`.

        Returns
        -------
        number or ndarray
            The value of `expr`.
        """
        if isinstance(expr, Indexed):
            index_values = tuple(self(index, bindings) for index in expr.indices)
            if expr.base in bindings:
                return _index_table(bindings[expr.base], index_values)
            return self._get_entry(get_name(expr), index_values)
        if expr.is_Symbol:
            return bindings[expr] if expr in bindings else self._get_entry(expr.name, ())
        if expr.is_Atom:
            return convert_constant(expr)
        if isinstance(expr, Sum | Product):
            ranges = [
                range(self(first, bindings), self(last, bindings) + 1) for _, first, last in expr.limits
            ]
            indices, body = expr.variables, expr.function
            terms = (
                self(body, {**bindings, **dict(zip(indices, index_values, strict=True))})
                for index_values in product(*ranges)
            )
            return sum(terms) if isinstance(expr, Sum) else math.prod(terms)
        if isinstance(expr, notation.ArgMin):
            body, index, last = expr.args
            return min(
                range(1, self(last, bindings) + 1), key=lambda choice: self(body, {**bindings, index: choice})
            )
        if isinstance(expr, notation.DensityWithLog):
            return self._evaluate_density(expr, bindings)
        if expr.is_Mul and any(isinstance(factor, notation.MatrixInverse) for factor in expr.args):
            # sympy reorders factors. The only matrix product in a formula is S⁻¹ v, so sort by rank.
            factors = sorted((self(factor, bindings) for factor in expr.args), key=np.ndim, reverse=True)
            return reduce(lambda left, right: left @ right if np.ndim(right) else left * right, factors)
        if isinstance(expr, notation.Probability):
            events, given = expr.args
            joint = self._compute_probability([*events, *given], bindings)
            return joint / self._compute_probability(given, bindings) if given else joint
        if isinstance(expr, notation.Expectation) and self._outcomes:
            return sum(
                weight * self(expr.args[0], {**bindings, **tables}) for weight, tables in self._outcomes
            )
        if isinstance(expr, notation.Partial):
            return self._differentiate(expr.args[0], expr.args[1], bindings)
        function = self.values[expr.name] if isinstance(expr, AppliedUndef) else _ALL_FUNCTIONS[expr.func]
        return function(*[self(argument, bindings) for argument in expr.args])

    def _evaluate_density(self, expr: notation.DensityWithLog, bindings: Mapping[Expr, Any]) -> Any:
        """Evaluate the printed form, or the logarithm where it is out of range, as Γ(400) / Γ(399) is."""
        value = self(expr.args[0], bindings)
        is_in_range = (value != 0) & np.isfinite(value)
        if np.all(is_in_range):
            return value
        return np.where(is_in_range, value, np.exp(self(expr.args[1], bindings)))

    def _compute_probability(self, events: Iterable[Any], bindings: Mapping[Expr, Any]) -> Any:
        """Return the joint probability of `events`. A bound symbol, primed or not, has its bound value."""
        if self._marginal is None:
            raise KeyError("A probability needs the Evaluator's marginal argument.")
        assignment: dict[tuple[Any, ...], Any] = {}
        for event in events:
            if isinstance(event, sympy.Eq):
                variable, value = event.lhs, self(event.rhs, bindings)
            else:
                variable, value = event, bindings.get(event)
            name = get_name(variable).rstrip("′") if event in bindings else get_name(variable)
            for indices in product(*(self._expand_index(index, bindings) for index in get_indices(variable))):
                if assignment.setdefault((name, *indices), value) != value:
                    return 0
        return self._marginal(assignment)

    def _expand_index(self, index: Expr, bindings: Mapping[Expr, Any]) -> Iterable[int]:
        if isinstance(index, notation.Span):
            return range(self(index.args[0], bindings), self(index.args[1], bindings) + 1)
        return [self(index, bindings)]

    def _differentiate(self, expr: Expr, variable: Expr, bindings: Mapping[Expr, Any]) -> Any:
        """Return finite differences with respect to a number, a vector, a matrix or its inverse."""
        is_inverse = isinstance(variable, notation.MatrixInverse)
        entry = variable.args[0] if is_inverse else variable
        name, indices = get_name(entry), tuple(self(index, bindings) - 1 for index in get_indices(entry))
        origin = np.array(self(variable, bindings), float)
        gradient = np.zeros_like(origin)
        for element in np.ndindex(origin.shape):
            step = self.relative_step * max(abs(float(origin[element])), 0.01 if origin.ndim == 0 else 0.1)
            for offset, weight in _STENCIL:
                point, table = origin.copy(), np.array(self.values[name], float)
                point[element] += offset * step
                table[indices] = np.linalg.inv(point) if is_inverse else point
                shifted = copy(self)
                shifted.values, shifted._cache = self.values | {name: table[()]}, {}
                gradient[element] += weight * shifted(expr, bindings) / step
        return gradient[()]

    def evaluate_table(self, expr: Expr, sizes: Mapping[Symbol, int], bindings: Mapping[Expr, Any]) -> Any:
        """Evaluate an expression at every combination of its free indices.

        Parameters
        ----------
        expr : sympy.Expr
            The expression.
        sizes : mapping of sympy.Symbol to int
            The size of each index to enumerate.
        bindings : mapping of sympy.Expr to number or ndarray
            The values of any other free indices, and arrays that override `values`.

        Returns
        -------
        ndarray
            One axis for each of `sizes`, followed by the axes of the value of `expr`.
        """
        points = product(*(range(1, size + 1) for size in sizes.values()))
        values = [self(expr, {**bindings, **dict(zip(sizes, point, strict=True))}) for point in points]
        entries = np.array(values, float)
        return entries.reshape((*sizes.values(), *entries.shape[1:]))

    def _get_entry(self, name: str, index_values: tuple[int, ...]) -> Any:
        if name in self.values and not isinstance(self.values[name], FunctionType):
            return _index_table(self.values[name], index_values)
        if (name, index_values) not in self._cache:
            self._cache[name, index_values] = (
                _index_table(self.values[name](self.values), index_values)
                if name in self.values
                else self._evaluate_definition(name, index_values)
            )
        return self._cache[name, index_values]

    def _evaluate_definition(self, name: str, index_values: tuple[int, ...]) -> Any:
        for left, right in self._definitions:
            if get_name(left) == name:
                pairs = list(zip(get_indices(left), index_values, strict=True))
                bindings = {
                    index: value
                    for index, value in pairs
                    if index.is_Symbol and index.name not in self.values
                }
                if all(self(index, bindings) == value for index, value in pairs):
                    return self(right, bindings)
        raise KeyError(f"{name} has neither a value nor a definition.")


def _index_table(table: Any, index_values: tuple[Any, ...]) -> Any:
    """Index `table` with one-based integers or integer arrays."""
    if any(isinstance(index, int | np.integer) and index < 1 for index in index_values):
        # NumPy would wrap a negative index around.
        raise IndexError(f"Indices start at 1; got {index_values}.")
    return table[tuple(index - 1 for index in index_values)] if index_values else table


def get_name(entry: Expr) -> str:
    """Return the name of a symbol, or of the table of an indexed entry."""
    return str(entry.base.name if isinstance(entry, Indexed) else entry.name)


def get_indices(entry: Expr) -> tuple[Expr, ...]:
    """Return the indices of an entry, or () for a symbol."""
    return tuple(entry.indices) if isinstance(entry, Indexed) else ()
