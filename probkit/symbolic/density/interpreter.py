"""The two compiled loops that run a `Program`: a scalar one over components and a SIMD one over rows.

The SIMD loop cannot replace the scalar one. It has no double-double registers, which the terms that depend
only on the parameters need, and its log and exp round differently from the C library's. The scalar loop
cannot replace the SIMD one: it dispatches every instruction for each value, and is several times slower.
"""

import numpy as np

from probkit._compiler import simd
from probkit._compiler.cache_lines import count_bytes_to_next_line
from probkit._compiler.jit import jit_inline, jit_strict
from probkit._utils.arrays import FloatArray, IntArray
from probkit.symbolic.density.double_double import apply_double_double
from probkit.symbolic.density.instructions import ADD, MAXIMUM, MULTIPLY, SIGN, apply_scalar, apply_unary_simd

#: The first four arguments of `interpret_scalar`.
Bytecode = tuple[IntArray, FloatArray, IntArray, IntArray]

_TILE_SIZE = 256
_STRIDE = _TILE_SIZE + simd.WIDTH  # Not a power of two, so that registers map to different cache sets.


@jit_strict
def interpret_scalar(
    code: IntArray,
    constants: FloatArray,
    input_registers: IntArray,
    output_registers: IntArray,
    inputs: FloatArray,
    errors: FloatArray | None,
) -> FloatArray:
    """Run the encoded instructions on each column of `inputs`, and return shape (outputs, columns).

    An `errors` array of that shape selects double-double precision, and receives the low-order parts.
    Numba compiles the two precisions separately, each without the other's branches.
    """
    high, outputs = constants.copy(), np.empty((len(output_registers), inputs.shape[1]))
    if errors is not None:
        low = np.zeros(len(constants))
    for k in range(inputs.shape[1]):
        for index, register in enumerate(input_registers):
            high[register] = inputs[index, k]
        for index in range(len(code)):
            target, opcode, a, b = code[index, 0], code[index, 1], code[index, 2], code[index, 3]
            if errors is None:
                high[target] = apply_scalar(opcode, high[a], high[b])
            else:
                high[target], low[target] = apply_double_double(opcode, (high[a], low[a]), (high[b], low[b]))
        for index, register in enumerate(output_registers):
            outputs[index, k] = high[register]
            if errors is not None:
                errors[index, k] = low[register]
    return outputs


@jit_strict
def interpret_simd(
    code: IntArray,
    output_registers: IntArray,
    uniform: FloatArray,
    varying: FloatArray,
    register_count: int,
    weights: FloatArray,
    out: FloatArray,
) -> None:
    """Run the encoded instructions on all rows for each component, one cache-sized tile at a time.

    The first registers are loaded from `uniform`, of shape (registers, K), and hold one SIMD vector each.
    The next are loaded from `varying`, of shape (registers, K or 1, rows), the first of which is x.
    If `weights` is empty, `out` has shape (outputs, K, rows). Otherwise `weights` has shape (K, rows), and
    the weighted sums are added to `out`, of shape (outputs, K, 1).
    """
    uniform_count, row_count = len(uniform), varying.shape[2]
    buffer = np.empty((register_count + 1) * _STRIDE)
    registers = buffer[count_bytes_to_next_line(buffer) // 8 :]
    for k in range(uniform.shape[1]):
        for register in range(uniform_count):
            simd.store(registers, register * _STRIDE, simd.splat(uniform[register, k]))
        for start in range(0, row_count, _TILE_SIZE):
            size = min(row_count - start, _TILE_SIZE)
            for index in range(len(varying)):
                for i in range(0, size, simd.WIDTH):
                    value = simd.load(varying, (index, min(k, varying.shape[1] - 1), start + i), size - i)
                    simd.store(registers, (uniform_count + index) * _STRIDE + i, value)
            _run_tile(code, registers, uniform_count, size)
            for index, register in enumerate(output_registers):
                total = simd.splat(0)
                for i in range(0, size, simd.WIDTH):
                    value = simd.load(registers, register * _STRIDE + i * (register >= uniform_count))
                    if len(weights):
                        weight = simd.load(weights, (k, start + i), size - i)
                        x = simd.load(registers, uniform_count * _STRIDE + i)
                        if index:  # Skip a derivative that does not exist. At worst, a step is rejected.
                            value = simd.where(simd.absolute(value) < np.inf, value, 0)
                        total += simd.where((weight > 0) & (x == x), weight * value, 0)
                    else:
                        simd.store(out, (index, k, start + i), value, size - i)
                if len(weights):
                    out[index, k, 0] += simd.reduce_sum(total)


@jit_inline
def _run_tile(code: IntArray, registers: FloatArray, uniform_count: int, size: int) -> None:
    for index in range(len(code)):
        target, opcode = code[index, 0] * _STRIDE, code[index, 1]
        a, b = code[index, 2] * _STRIDE, code[index, 3] * _STRIDE
        # The mask of a uniform register is zero, so that every row reads its first vector.
        a_mask = -np.int64(code[index, 2] >= uniform_count)
        b_mask = -np.int64(code[index, 3] >= uniform_count)
        if opcode == MULTIPLY:
            for i in range(0, size, simd.WIDTH):
                left, right = simd.load(registers, a + (i & a_mask)), simd.load(registers, b + (i & b_mask))
                simd.store(registers, target + i, left * right)
        elif opcode <= MAXIMUM:
            for i in range(0, size, simd.WIDTH):
                left, right = simd.load(registers, a + (i & a_mask)), simd.load(registers, b + (i & b_mask))
                simd.store(
                    registers, target + i, left + right if opcode == ADD else simd.maximum(left, right)
                )
        elif opcode <= SIGN:
            for i in range(0, size, simd.WIDTH):
                simd.store(registers, target + i, apply_unary_simd(opcode, simd.load(registers, a + i)))
        else:
            for i in range(size):
                first, second = registers[a + (i & a_mask)], registers[b + (i & b_mask)]
                registers[target + i] = apply_scalar(opcode, first, second)
