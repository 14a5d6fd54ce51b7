"""Double-double arithmetic: a float64 and its rounding error, which together have about 30 digits.

A log-density may be a small difference of large terms. Those of a gamma of shape 1e8 are about 1e9, and
their float64 rounding error, which is the same in every row, would exceed the gain of an update.
"""

import math

import numpy as np

from probkit._compiler.jit import jit_strict
from probkit._utils.arrays import FloatArray
from probkit.symbolic.density.instructions import (
    ADD,
    LOG,
    LOG1P,
    LOG_GAMMA,
    MULTIPLY,
    RECIPROCAL,
    apply_scalar,
)

#: A sum is evaluated in double-double precision if its terms' absolute values total more than this.
MAGNITUDE_THRESHOLD = 1e4
DoubleDouble = tuple[float, float]

_LOG_2 = 0.6931471805599453, 2.3190468138462996e-17
_SPLITTER = 2.0**27 + 1
_STIRLING_THRESHOLD = 30


def requires_double_double(magnitudes: FloatArray) -> bool:
    """Return whether any magnitude exceeds MAGNITUDE_THRESHOLD."""
    return max(0.0, *magnitudes.tolist()) > MAGNITUDE_THRESHOLD  # With a number first, max ignores NaN.


@jit_strict
def apply_double_double(opcode: int, a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    """Apply an operation. Those that seldom produce a large term have only float64 precision."""
    rounded = apply_scalar(opcode, a[0], b[0])
    result = rounded, 0.0
    if opcode in (ADD, MULTIPLY, RECIPROCAL):
        result = add(a, b) if opcode == ADD else multiply(a, b) if opcode == MULTIPLY else _invert(a)
    elif opcode in (LOG, LOG1P):
        result = _compute_log(a if opcode == LOG else add(a, (1.0, 0.0)))
    elif opcode == LOG_GAMMA and a[0] > _STIRLING_THRESHOLD:
        z = 1 / (a[0] * a[0])
        series = math.log(2 * math.pi) / 2 + (1 / 12 - z * (1 / 360 - z * (1 / 1260 - z / 1680))) / a[0]
        result = add(add(multiply(add(a, (-0.5, 0.0)), _compute_log(a)), (-a[0], -a[1])), (series, 0.0))
    return result if math.isfinite(result[0] + rounded) else (rounded, 0.0)


@jit_strict
def _add_exactly(a: float, b: float) -> DoubleDouble:
    """Compute Knuth's TwoSum."""
    total = a + b
    b_rounded = total - a
    return total, (a - (total - b_rounded)) + (b - b_rounded)


@jit_strict
def add(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    """Add two double-double numbers."""
    total, error = _add_exactly(a[0], b[0])
    return _add_exactly(total, error + (a[1] + b[1]))


@jit_strict
def multiply(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    """Multiply by Dekker's method, which splits each factor into halves whose products are exact."""
    product, a_high, b_high = a[0] * b[0], a[0] * _SPLITTER, b[0] * _SPLITTER
    a_high, b_high = a_high - (a_high - a[0]), b_high - (b_high - b[0])
    a_low, b_low = a[0] - a_high, b[0] - b_high
    error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    return _add_exactly(product, error + (a[0] * b[1] + a[1] * b[0]))


@jit_strict
def _invert(a: DoubleDouble) -> DoubleDouble:
    estimate = 1 / a[0]
    return _add_exactly(estimate, estimate * add((1.0, 0.0), multiply(a, (-estimate, 0.0)))[0])


@jit_strict
def _compute_log(a: DoubleDouble) -> DoubleDouble:
    """Write a = mantissa · 2**exponent, and use log(mantissa) = 2 artanh((mantissa − 1) / (mantissa + 1))."""
    exponent = np.rint(np.log2(a[0]))
    mantissa = multiply(a, (2.0**-exponent, 0.0))
    ratio = multiply(add(mantissa, (-1.0, 0.0)), _invert(add(mantissa, (1.0, 0.0))))
    square, series = multiply(ratio, ratio), (0.0, 0.0)
    for degree in range(39, 0, -2):
        series = add(multiply(series, square), _invert((degree / 2, 0.0)))
    return add(multiply(series, ratio), multiply(_LOG_2, (exponent, 0.0)))
