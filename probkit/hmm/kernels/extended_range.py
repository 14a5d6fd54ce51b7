"""SIMD arithmetic on probabilities stored as mantissa · 2**exponent, which cannot underflow.

The exponent is an integer stored in a double. An exponent of -inf represents zero, whatever the mantissa.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from probkit._compiler import simd
from probkit._compiler.jit import jit_inline

LOG_2 = math.log(2)
_EXPONENT_BIAS = 1023
_TAYLOR_COEFFICIENTS = tuple(1 / math.factorial(power) for power in range(14))
_INTEGER_OFFSET = 2.0**52  # Adding it to an integer-valued double puts that integer in the low bits.


def _define_bit_operation(operation: Callable[[Any, Any, Callable[[int], Any]], Any]) -> Any:
    """Create an intrinsic that applies `operation(builder, bits, splat)` to the bits of a vector."""
    bits_type = ir.VectorType(ir.IntType(64), simd.WIDTH)

    def splat(word: int) -> Any:
        return ir.Constant(bits_type, [word] * simd.WIDTH)

    @intrinsic
    def apply_operation(_typing: Any, value: Any) -> Any:
        def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            bits = operation(builder, builder.bitcast(arguments[0], bits_type), splat)
            return builder.bitcast(bits, arguments[0].type)

        return value(value), generate_code

    return apply_operation


#: The mantissa of a positive number, in [1, 2).
get_mantissa = _define_bit_operation(
    lambda builder, bits, splat: builder.or_(
        builder.and_(bits, splat(2**52 - 1)), splat(_EXPONENT_BIAS << 52)
    )
)
_shift_exponent_to_low_bits = _define_bit_operation(
    lambda builder, bits, splat: builder.or_(
        builder.lshr(bits, splat(52)), splat((_EXPONENT_BIAS + 52) << 52)
    )
)


@jit_inline
def get_exponent(value: Any) -> Any:
    """Return the binary exponent of a positive number."""
    return _shift_exponent_to_low_bits(value) - (_INTEGER_OFFSET + _EXPONENT_BIAS)


@jit_inline
def exp2(exponent: Any) -> Any:
    """Return 2**exponent for an integer exponent: zero below the normal range, and for NaN (-inf - -inf)."""
    return simd.shift_into_exponent(
        simd.maximum(exponent, -_EXPONENT_BIAS) + (_INTEGER_OFFSET + _EXPONENT_BIAS)
    )


@jit_inline
def exp(log_value: Any) -> tuple[Any, Any]:
    """Return the mantissa and exponent of e**log_value."""
    exponent = simd.rint(log_value * (1 / LOG_2))
    # The remainder exceeds [-1, 1] only if `log_value` is so large that the remainder is rounding error.
    x = simd.minimum(simd.maximum(log_value - exponent * LOG_2, -1), 1)
    # Estrin's scheme for the Taylor series: a recursion is bound by latency, not by the operation count.
    c, x2 = _TAYLOR_COEFFICIENTS, x * x
    x4 = x2 * x2
    low = (c[2] + c[3] * x) + x2 * (c[4] + c[5] * x)
    middle = (c[6] + c[7] * x) + x2 * (c[8] + c[9] * x)
    high = (c[10] + c[11] * x) + x2 * (c[12] + c[13] * x)
    return 1 + (x + x2 * (low + x4 * (middle + x4 * high))), exponent


@jit_inline
def get_shift(maximum: Any) -> Any:
    """Return the value to subtract in order to normalize by `maximum`: itself, or 0 if it is -inf."""
    return simd.where(maximum > -np.inf, maximum, 0)
