"""Conversion between expressions and JSON trees. Decoding runs no code from the tree, and terminates.

A node is a number, ["Rational", numerator, denominator], ["symbol", index], ["constant", name] or
[function, *arguments]. Only the functions of a grammar are constructed, and symbols are referenced by index.
No text is parsed, because sympy's parser calls `eval`.
"""

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
from sympy import Expr, Symbol

from probkit.symbolic.density.call_monitor import monitor_calls
from probkit.symbolic.verification.evaluation import FUNCTIONS

_MAX_CALL_COUNT = 2_000_000  # A few seconds in sympy. A typical density takes a twentieth of that.
_CLEANUP_CALLS = 10_000  # Allowed after an interruption, so that sympy can restore its global settings.
_CONSTANTS = {"pi": sympy.pi, "E": sympy.E, "True": sympy.true}


@dataclass(frozen=True)
class Grammar:
    """The expressions that may be stored for one purpose.

    sympy would evaluate 10**10**10 exactly, so a grammar must set either `max_exact` or `max_degree`.
    """

    subject: str  # For error messages.
    functions: dict[str, Any]
    max_nodes: float = math.inf
    max_depth: int = 100
    max_exact: float = math.inf  # A rational with a larger numerator or denominator becomes a float.
    max_degree: float = math.inf  # Of the product of nested exponents.

    def encode_expression(self, expr: Expr, symbols: Sequence[Symbol]) -> Any:
        """Encode an expression whose free symbols are among `symbols`."""
        if expr.is_Symbol:
            return ["symbol", symbols.index(expr)]
        if expr in _CONSTANTS.values():
            return ["constant", str(expr)]
        if expr.is_Rational:
            return expr.p if expr.q == 1 else ["Rational", expr.p, expr.q]
        if expr.is_Float and 0 < abs(expr) < sys.float_info.min:  # It would underflow as a float64.
            return ["Mul", int(sympy.sign(expr)), ["exp", float(sympy.log(abs(expr)))]]
        if expr.is_Float:
            return float(expr)
        if expr.func not in self.functions.values():
            raise ValueError(
                f"{self.subject} cannot use {type(expr).__name__}, as in {expr}. {self._usage_hint}"
            )
        return [type(expr).__name__, *(self.encode_expression(argument, symbols) for argument in expr.args)]

    def decode_expression(self, tree: Any, symbols: Sequence[Symbol]) -> Expr:
        """Decode an untrusted tree, or raise ValueError."""
        node_count = 0

        def decode_node(node: Any, depth: int) -> Any:
            nonlocal node_count
            node_count += 1
            if node_count > self.max_nodes:
                raise ValueError(f"{self.subject} may have at most {self.max_nodes} terms.")
            if depth > self.max_depth:
                raise ValueError(f"{self.subject} may be nested at most {self.max_depth} deep.")
            match node:
                case bool():
                    pass
                case int() | float():
                    return self._limit_numbers(sympy.Number(node))
                case ["Rational", int(numerator), int(denominator)] if denominator > 0:
                    return self._limit_numbers(sympy.Rational(int(numerator), int(denominator)))
                case ["symbol", int(index)] if 0 <= index < len(symbols):
                    return symbols[index]
                case ["constant", str(name)] if name in _CONSTANTS:
                    return _CONSTANTS[name]
                case [str(name), *children] if name in self.functions and children:
                    arguments = [decode_node(child, depth + 1) for child in children]
                    return self._limit_numbers(self._apply_function(name, arguments))
            raise ValueError(f"{self.subject} cannot hold {node!r:.60}. {self._usage_hint}")

        expr = decode_node(tree, 0)
        if not isinstance(expr, Expr):
            raise ValueError(f"{self.subject} must be a number, but this is a {type(expr).__name__}.")
        return expr

    @property
    def _usage_hint(self) -> str:
        operators = sympy.Add, sympy.Mul, sympy.Pow, sympy.Rel, sympy.Tuple
        names = [name for name, function in self.functions.items() if not issubclass(function, operators)]
        return f"It may use arithmetic and {', '.join(names)}."

    def _apply_function(self, name: str, arguments: list[Any]) -> Any:
        function, are_values = self.functions[name], all(isinstance(each, Expr) for each in arguments)
        try:
            if not are_values and name not in ("Piecewise", "ExprCondPair"):
                raise TypeError("a condition is not a number")
            if (
                self.max_degree < math.inf
                and _bound_degree(function(*arguments, evaluate=False)) > self.max_degree
            ):
                raise ValueError(f"it may have powers of at most {self.max_degree}.")
            # Check the range in floating point first, because sympy's precision is unbounded.
            if are_values and name != "ExprCondPair" and all(each.is_number for each in arguments):
                with np.errstate(all="ignore"):
                    if not math.isfinite(FUNCTIONS[function](*map(np.float64, arguments))):
                        raise ValueError("it is not a finite real number.")
            return function(*arguments)
        except (TypeError, ValueError, ArithmeticError, NotImplementedError) as error:
            raise ValueError(
                f"{self.subject} cannot hold {name}({str(arguments)[1:-1]:.80}): {error}"
            ) from None

    def _limit_numbers(self, expr: Any) -> Any:
        """Reject numbers that are not finite reals, and convert rationals beyond `max_exact` to floats."""
        numbers = expr.atoms(sympy.Number)
        if expr.has(sympy.I, sympy.zoo) or not all(each.is_finite and abs(each) < 1e300 for each in numbers):
            raise ValueError(
                f"{self.subject} cannot hold a number that is complex, undefined or beyond 1e300."
            )
        large = [n for n in numbers if n.is_Rational and max(abs(n.p), n.q) > self.max_exact]
        return expr.xreplace({number: sympy.Float(float(number)) for number in large})


def _index_by_name(functions: Iterable[Any]) -> dict[str, Any]:
    return {function.__name__: function for function in functions}


DENSITY = Grammar("a density", _index_by_name(FUNCTIONS), max_nodes=400, max_depth=24, max_exact=1000)
#: A network's tables stay exact, so they may not use a function that grows as fast as the factorial.
TABLE_ENTRY = Grammar(
    "a saved table entry",
    _index_by_name(
        getattr(sympy, name)
        for name in ("Add", "Mul", "Pow", "exp", "log", "sin", "cos", "tan", "tanh", "erf", "Abs")
    ),
    max_degree=200,
)


def _bound_degree(expr: Any) -> Any:
    """Return an upper bound on the exponents that sympy could produce by expanding the expression."""
    if isinstance(expr, sympy.Pow | sympy.exp):
        base, exponent = expr.as_base_exp()
        return _bound_degree(base) * _bound_exponent(exponent)
    return max(map(_bound_degree, expr.args), default=1)


def _bound_exponent(expr: Any) -> Any:
    """Return an upper bound on the numbers that sympy could extract from an exponent."""
    if expr.is_Number:
        return max(abs(expr), 1)
    if isinstance(expr, sympy.Pow | sympy.exp):
        base, exponent = expr.as_base_exp()
        return (3 if base is sympy.E else _bound_exponent(base)) ** min(_bound_exponent(exponent), 8)
    bounds = list(map(_bound_exponent, expr.args))
    return sympy.prod(bounds) if expr.is_Mul else sum(bounds) or 1


class _CallLimitExceeded(BaseException):
    """An interruption of sympy, which would catch an Exception in some of its functions."""


@contextmanager
def limit_call_count(what: str, more_calls: int = 0) -> Iterator[None]:
    """Raise ValueError once this thread exceeds the default number of calls in sympy by `more_calls`.

    A small expression can make sympy factor a polynomial of huge degree, and no structural limit excludes all
    such expressions. Unlike a timeout, a call count gives the same result on every machine. `what` names the
    object in error messages. A nested limit suspends the enclosing one.
    """
    remaining = _MAX_CALL_COUNT + more_calls

    def count_call(module_name: str) -> None:
        nonlocal remaining
        if module_name.startswith(("sympy", "mpmath")):  # This excludes the compilation of kernels.
            remaining -= 1
            if remaining < 0:
                remaining = _CLEANUP_CALLS  # If the exception is suppressed, it is raised again.
                raise _CallLimitExceeded

    try:
        with monitor_calls(count_call):
            yield
    except _CallLimitExceeded, RecursionError:
        raise ValueError(
            f"this {what} is too intricate to load: sympy does not finish building it."
        ) from None
    except (TypeError, ArithmeticError, NotImplementedError) as error:
        raise ValueError(f"sympy cannot build this {what}: {error}") from error
