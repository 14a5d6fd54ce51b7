"""Rewriting of a log-density so that it and its derivatives neither overflow nor cancel in floating point."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, override

import numpy as np
import sympy
from scipy import special
from sympy import Add, Expr, Mul, S, Symbol, exp

from probkit.symbolic.derivation.rules import expand_log, separate_statistics


class StableLog(sympy.Function):
    """The logarithm of a function, computed without evaluating the function itself."""

    is_real = True

    @staticmethod
    def evaluate_numeric(*arguments: Any) -> Any:
        """Evaluate on NumPy numbers or arrays."""
        raise NotImplementedError


class LazyMax(sympy.Function):
    """An unevaluated maximum of two numbers. sympy's Max is slow, because it tries to prove their order."""


class LogSumExp(StableLog):
    """log(m₁ exp(l₁) + m₂ exp(l₂) + …), with the arguments m₁, l₁, m₂, l₂, …."""

    @override
    def fdiff(self, argindex: int = 1) -> Expr:
        multiplier, exponent = self.args[(argindex - 1) // 2 * 2 :][:2]
        return exp(exponent - self) * (1 if argindex % 2 else multiplier)

    def expand_to_elementary(self) -> Expr | None:
        """Rewrite with max, exp and log. Return None if a term is subtracted, which would lose accuracy."""
        multipliers, exponents = self.args[::2], self.args[1::2]
        if any(multiplier.could_extract_minus_sign() for multiplier in multipliers):
            return None
        shift = reduce(LazyMax, exponents, sympy.Float(np.finfo(float).min))
        # Evaluation would move a logarithm out of the exponent, and the remainder could overflow.
        terms = [exp(exponent - shift, evaluate=False) for exponent in exponents]
        return shift + sympy.log(Add(*map(Mul, multipliers, terms, strict=True)))

    @staticmethod
    @override
    def evaluate_numeric(*arguments: Any) -> Any:
        shift = np.maximum(reduce(np.maximum, arguments[1::2]), np.finfo(float).min)
        leading = remainder = 0.0
        for multiplier, exponent in zip(arguments[::2], arguments[1::2], strict=True):
            # The leading 1 of a term near the maximum is summed separately, so 1 − exp(−ε) is accurate.
            shifted = exponent - shift
            is_near = shifted > -0.5
            leading = leading + multiplier * is_near
            remainder = remainder + multiplier * np.where(is_near, np.expm1(shifted), np.exp(shifted))
        return shift + np.log(leading + remainder)


class LogErfc(StableLog):
    """log(erfc(z))."""

    @override
    def fdiff(self, argindex: int = 1) -> Expr:
        return -2 / sympy.sqrt(sympy.pi) * exp(-(self.args[0] ** 2) - self)

    @staticmethod
    @override
    def evaluate_numeric(*arguments: Any) -> Any:
        return special.log_ndtr(-math.sqrt(2) * arguments[0]) + math.log(2)


class LogErfDifference(StableLog):
    """log(erf(high) − erf(low)), which normalises a doubly truncated Gaussian."""

    @override
    def fdiff(self, argindex: int = 1) -> Expr:
        factor = 2 if argindex == 1 else -2
        return factor / sympy.sqrt(sympy.pi) * exp(-(self.args[argindex - 1] ** 2) - self)

    @staticmethod
    @override
    def evaluate_numeric(*arguments: Any) -> Any:
        high, low = arguments
        larger = LogErfc.evaluate_numeric(np.maximum(low, -high))
        smaller = LogErfc.evaluate_numeric(np.maximum(high, -low))
        return larger + np.log(-np.expm1(smaller - larger))


class _LogBessel(StableLog):
    """The logarithm of a modified Bessel function of (order, z), z > 0, minus its dominant term sign · z."""

    sign: int

    @override
    def fdiff(self, argindex: int = 1) -> Expr:
        order, z = self.args
        if argindex == 1:
            raise ValueError(
                "a parameter cannot be the order of a Bessel function: that derivative has no closed form."
            )
        return order / z + self.sign * (exp(self.func(order + 1, z) - self) - 1)


class LogBesselI(_LogBessel):
    """log(besseli(order, z)) − z."""

    sign = 1

    @staticmethod
    @override
    def evaluate_numeric(*arguments: Any) -> Any:
        return np.log(special.ive(*arguments))


class LogBesselK(_LogBessel):
    """log(besselk(order, z)) + z."""

    sign = -1

    @staticmethod
    @override
    def evaluate_numeric(*arguments: Any) -> Any:
        return np.log(special.kve(*arguments))


def stabilize_log_density(log_density: Expr, x: Symbol, parameters: Sequence[Symbol]) -> Expr:
    """Return the same function with stable logarithms, and with any quadratic written as a square."""
    return _complete_square(log_density.replace(sympy.log, _create_stable_log), x, parameters)


def _create_stable_log(argument: Expr) -> Expr:
    if argument.is_Mul and argument.has(exp):  # A sum divided by a factor that changes sign with it.
        argument = sympy.expand_mul(argument, deep=False)
    if isinstance(argument, sympy.factorial):
        return sympy.loggamma(argument.args[0] + 1)
    if isinstance(argument, sympy.erfc):
        return LogErfc(*argument.args)
    if isinstance(argument, sympy.besseli | sympy.besselk) and argument.args[1].is_nonnegative:
        log_bessel = LogBesselI if isinstance(argument, sympy.besseli) else LogBesselK
        return log_bessel(*argument.args) + log_bessel.sign * argument.args[1]
    if isinstance(argument, sympy.cosh | sympy.sinh):
        return _create_stable_log(argument.rewrite(exp))
    constant, remainder = argument.as_coeff_Add()
    scale, function = remainder.as_coeff_Mul()
    if isinstance(function, sympy.erf) and abs(scale) == constant:
        return sympy.log(constant) + LogErfc(-sympy.sign(scale) * function.args[0])
    match [term.as_coeff_Mul() for term in Add.make_args(argument)]:
        case [(a, sympy.erf() as first), (b, sympy.erf() as second)] if abs(a) == abs(b):
            high, low = sympy.sign(a) * first.args[0], -sympy.sign(b) * second.args[0]
            return sympy.log(abs(a)) + LogErfDifference(high, low)
    terms = [sympy.sift(_split_factors(term), _may_overflow, binary=True) for term in Add.make_args(argument)]
    if len(terms) == 1 or not any(unsafe for unsafe, _ in terms):
        return sympy.log(argument)
    pairs = [
        (Mul(*safe), expand_log(Mul(*unsafe)).replace(sympy.log, _create_stable_log))
        for unsafe, safe in terms
    ]
    return LogSumExp(*[part for pair in pairs for part in pair])


def _split_factors(term: Expr) -> list[Expr]:
    """Return the term's factors, with the sign of its coefficient as a separate factor."""
    coefficient, remainder = term.as_coeff_Mul()
    return [sympy.sign(coefficient), abs(coefficient), *Mul.make_args(remainder)]


def _may_overflow(factor: Expr) -> bool:
    """Return whether the factor is non-negative and may overflow or underflow."""
    if factor.is_Float:  # sympy evaluates exp(-2000.0) to a number that float64 rounds to zero.
        return bool(0 < factor < 1e-100)
    if factor.is_Pow:
        return _may_overflow(factor.base) if factor.exp.is_number else True
    functions = exp, sympy.gamma, sympy.factorial, sympy.binomial, sympy.beta, sympy.KroneckerDelta
    return isinstance(factor, functions)


def _complete_square(expr: Expr, x: Symbol, parameters: Sequence[Symbol]) -> Expr:
    if any(power.base.is_Add and power.has(x) and power.has(*parameters) for power in expr.atoms(sympy.Pow)):
        return expr
    terms = separate_statistics(expr, parameters, [x]) or {}
    for u in sorted(terms, key=sympy.default_sort_key):
        if u != 1 and u**2 in terms and terms[u].has(*parameters):
            a, b, c = terms.pop(S.One, S.Zero), terms.pop(u), terms.pop(u**2)
            remainder = Add(*[statistic * coefficient for statistic, coefficient in terms.items()])
            square = c * (u + sympy.factor(b / (2 * c))) ** 2
            return square + sympy.expand_mul(a - sympy.factor(b**2 / (4 * c))) + remainder
    return expr
