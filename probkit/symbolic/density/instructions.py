"""The instruction set of a `Program`: the opcodes, and their NumPy, scalar and SIMD implementations."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from probkit._compiler import simd
from probkit._compiler.jit import jit_inline
from probkit._utils.arrays import FloatArray, IntArray


def compute_trigamma(x: FloatArray) -> FloatArray:
    """Compute ψ′(x) with SciPy."""
    return special.zeta(2, x)


#: The NumPy function of each opcode, in order. The opcodes up to SIGN have SIMD implementations.
OPERATIONS = [
    *(np.add, np.multiply, np.fmax, np.reciprocal, np.sqrt, np.log, np.log1p, np.exp, np.abs, np.sign),
    *(np.power, special.gammaln, special.psi, compute_trigamma),
]
ADD, MULTIPLY, MAXIMUM, RECIPROCAL, SQRT, LOG, LOG1P, EXP, ABS, SIGN, POWER, LOG_GAMMA, PSI = range(13)
_BERNOULLI_NUMBERS = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B₂, B₄, …


class Instruction(NamedTuple):
    """The assignment `registers[target] = function(*registers[operands])`."""

    target: int
    function: Callable[..., Any]  # It has an opcode if it is in OPERATIONS. Otherwise only NumPy runs it.
    operands: list[int]


def encode_instructions(instructions: Sequence[Instruction]) -> IntArray:
    """Encode each instruction as a row (target, opcode, first operand, last operand)."""
    rows = [
        (target, OPERATIONS.index(function), operands[0], operands[-1])
        for target, function, operands in instructions
    ]
    return np.array(rows, np.int64).reshape(-1, 4)


@jit_inline
def apply_scalar(opcode: int, a: float, b: float) -> float:
    """Apply an operation to float64 operands. A unary operation ignores `b`."""
    if opcode <= MULTIPLY:
        return a + b if opcode == ADD else a * b
    if opcode <= RECIPROCAL:
        return np.fmax(a, b) if opcode == MAXIMUM else 1 / a
    if opcode <= LOG1P:
        return np.sqrt(a) if opcode == SQRT else np.log(a) if opcode == LOG else np.log1p(a)
    if opcode <= SIGN:
        return np.exp(a) if opcode == EXP else abs(a) if opcode == ABS else np.sign(a)
    if opcode == POWER:
        return a**b
    return math.lgamma(a) if opcode == LOG_GAMMA else _compute_polygammas(a)[opcode - PSI]


@jit_inline
def apply_unary_simd(opcode: int, a: Any) -> Any:
    """Apply an operation from RECIPROCAL to SIGN to a SIMD vector."""
    if LOG <= opcode <= LOG1P:
        argument = a if opcode == LOG else 1 + a
        result = simd.log(argument)
        if opcode == LOG1P:  # Correct for the rounding error of 1 + a.
            result += simd.where(argument > 0, (a - (argument - 1)) / argument, 0)
        return simd.where(a == np.inf, a, result)
    if opcode == EXP:
        return simd.where(a > 709, np.inf, simd.exp(a))
    if opcode == RECIPROCAL:
        return 1 / a
    if opcode == SIGN:
        return simd.where(a > 0, 1, simd.where(a < 0, -1, a))
    return simd.sqrt(a) if opcode == SQRT else simd.absolute(a)


@jit_inline
def _compute_polygammas(x: float) -> tuple[float, float]:
    """Compute ψ(x) and ψ′(x) for x > 0, by the recurrence up to 12 and then the asymptotic series."""
    if not x > 0:
        return np.nan, np.nan
    digamma = trigamma = 0.0
    while x < 12:
        digamma, trigamma, x = digamma - 1 / x, trigamma + 1 / (x * x), x + 1
    power = 1.0
    for n, bernoulli in enumerate(_BERNOULLI_NUMBERS):
        power /= x * x
        digamma, trigamma = digamma - bernoulli * power / (2 * n + 2), trigamma + bernoulli * power / x
    return digamma + np.log(x) - 0.5 / x, trigamma + 1 / x + 0.5 / (x * x)
