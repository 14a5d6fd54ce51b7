"""Translation of sympy expressions into instructions. Unlike `lambdify`, it executes no generated source."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import sympy
from scipy import special
from sympy import Expr, Symbol

from probkit.symbolic.density.instructions import Instruction, compute_trigamma
from probkit.symbolic.density.stabilization import LazyMax, LogSumExp, StableLog
from probkit.symbolic.verification.evaluation import FUNCTIONS, convert_constant


def lower_expressions(
    inputs: Sequence[Symbol], outputs: Sequence[Expr], assignments: Mapping[Symbol, Expr]
) -> tuple[list[Instruction], list[Any], list[int]]:
    """Return the instructions, the initial value of each register, and the register of each output.

    The inputs occupy the first registers. Each register is written once, and common subexpressions share one.
    """
    registers: dict[Any, int] = {symbol: index for index, symbol in enumerate(inputs)}
    constants: list[Any] = [0.0] * len(inputs)
    instructions: list[Instruction] = []

    def emit_instruction(function: Callable[..., Any], *operands: int) -> int:
        instructions.append(Instruction(len(constants), function, list(operands)))
        constants.append(0.0)
        return len(constants) - 1

    def lower_node(expr: Any) -> int:
        if expr in registers:
            return registers[expr]
        if expr.is_Atom:
            register = len(constants)
            constants.append(np.float64(convert_constant(expr)))
        elif isinstance(expr, LogSumExp) and (elementary := expr.expand_to_elementary()) is not None:
            register = lower_node(elementary)
        elif expr.is_Add or expr.is_Mul:
            # Operands that depend on the first input come last, because that input is the long array.
            operands = map(lower_node, sorted(expr.args, key=lambda operand: operand.has(*inputs[:1])))
            operation = np.add if expr.is_Add else np.multiply
            register = reduce(lambda left, right: emit_instruction(operation, left, right), operands)
        else:
            function, arguments = _select_function(expr)
            register = emit_instruction(function, *map(lower_node, arguments))
        registers[expr] = register
        return register

    for symbol, value in assignments.items():
        registers[symbol] = lower_node(value)
    return instructions, constants, [lower_node(sympy.S(output)) for output in outputs]


def _select_function(expr: Any) -> tuple[Callable[..., Any], Sequence[Any]]:
    """Return the NumPy function that computes the expression, and its arguments."""
    if isinstance(expr, StableLog):
        return expr.evaluate_numeric, expr.args
    if isinstance(expr, LazyMax):
        return np.fmax, expr.args
    if isinstance(expr, sympy.log) and expr.args[0].as_coeff_Add()[0] == 1:
        return np.log1p, [expr.args[0] - 1]
    if expr.is_Pow:
        base, power = expr.args
        if power.is_Integer and 1 < abs(power) <= 8:  # Multiplication is many times faster than pow.
            return np.multiply, [sympy.Pow(base, part) for part in (power // 2, power - power // 2)]
        if power in (-1, sympy.S.Half):
            return np.reciprocal if power == -1 else np.sqrt, [base]
        if base.is_positive or (base.is_nonnegative and power.is_positive):  # Derivatives reuse log(base).
            return np.exp, [sympy.Mul(power, sympy.log(base, evaluate=False), evaluate=False)]
        return np.power, expr.args
    if isinstance(expr, sympy.polygamma) and expr.args[0] in (0, 1):
        return compute_trigamma if expr.args[0] else special.psi, expr.args[1:]
    if expr.func not in FUNCTIONS:
        raise ValueError(f"this density needs {type(expr).__name__}, which cannot be computed, in {expr}.")
    return FUNCTIONS[expr.func], expr.args
