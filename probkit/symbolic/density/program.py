"""Numerical evaluation of sympy expressions, divided between NumPy and the compiled interpreters.

NumPy runs the instructions that have no opcode (SciPy's special functions, trigonometry and conditions),
and everything they depend on. Of the others, the scalar interpreter runs those that are uniform over
the rows, and the SIMD interpreter runs those that vary by row.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from sympy import Expr, Symbol

from probkit._utils.arrays import FloatArray, IntArray
from probkit.symbolic.density.instructions import OPERATIONS, Instruction, encode_instructions
from probkit.symbolic.density.interpreter import Bytecode, interpret_scalar, interpret_simd
from probkit.symbolic.density.lowering import lower_expressions

_NO_WEIGHTS = np.empty((0, 0))
_MAX_TEMPORARY_SIZE = 16_384  # Elements in each of NumPy's temporary arrays, so that they stay in the cache.


class Program:
    """A function from the values of `inputs` to those of `outputs`. Overflow gives inf without a warning.

    Each of the `assignments`, in order, replaces the value of an input before the outputs are computed.
    """

    def __init__(
        self,
        inputs: Sequence[Symbol],
        outputs: Sequence[Expr],
        assignments: Mapping[Symbol, Expr] | None = None,
    ) -> None:
        instructions, self._constants, self._outputs = lower_expressions(inputs, outputs, assignments or {})
        numpy_registers: set[int] = set()
        for target, function, operands in reversed(instructions):
            if function not in OPERATIONS or target in numpy_registers:
                numpy_registers.update([target, *operands])
        self._instructions = instructions
        self._numpy_instructions = [each for each in instructions if each.target in numpy_registers]
        self._kernel_instructions = [each for each in instructions if each.target not in numpy_registers]
        self._numpy_results = sorted(
            {each.target for each in self._numpy_instructions}
            & _find_read_registers(self._kernel_instructions, self._outputs)
        )
        self._kernel_inputs = [*range(len(inputs)), *self._numpy_results]
        self._varying = {0}  # The registers that depend on the first input.
        for target, _, operands in instructions:
            if not self._varying.isdisjoint(operands):
                self._varying.add(target)

    def __call__(self, *inputs: Any) -> list[Any]:
        """Evaluate with NumPy alone, which broadcasts inputs of any shape and needs no compilation."""
        registers = self._run_numpy(self._instructions, inputs)
        return [registers[register] for register in self._outputs]

    def evaluate_components(self, *blocks: FloatArray) -> FloatArray:
        """Return shape (outputs, K), from blocks that concatenate to shape (inputs, K)."""
        return interpret_scalar(*self._scalar_bytecode, self._prepare_inputs(blocks), None)

    def evaluate_double_double(self, *blocks: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the high-order and low-order parts of `evaluate_components` in double-double precision."""
        errors = np.empty((len(self._outputs), blocks[0].shape[1]))
        return interpret_scalar(*self._scalar_bytecode, self._prepare_inputs(blocks), errors), errors

    def evaluate_rows(
        self, x: FloatArray, values: FloatArray, weights: FloatArray = _NO_WEIGHTS
    ) -> FloatArray:
        """Return shape (outputs, K, rows), from the first input x and `values` of shape (inputs − 1, K).

        With `weights` of shape (K, rows), return the weighted sums as shape (outputs, K, 1). The sums skip
        missing rows and, in every output but the first, non-finite values.
        """
        component_count = values.shape[1]
        varying = np.array(x, np.float64, order="C", ndmin=3)
        if self._numpy_instructions:
            if component_count > 1 and component_count * len(x) > _MAX_TEMPORARY_SIZE:
                halves = slice(component_count // 2), slice(component_count // 2, component_count)
                return np.hstack([self.evaluate_rows(x, values[:, half], weights[half]) for half in halves])
            registers = self._run_numpy(self._numpy_instructions, [x, *values[:, :, None]])
            results = [np.ravel(registers[each]) for each in self._numpy_results if each not in self._varying]
            values = stack_broadcast([*values, *results], (component_count,))
            if results := [registers[each] for each in self._numpy_results if each in self._varying]:
                varying = stack_broadcast([x, *results], (component_count, len(x)))
        uniform_bytecode, code, outputs, register_count = self._simd_bytecode
        shape = len(outputs), component_count
        out = np.zeros((*shape, 1)) if len(weights) else np.empty((*shape, len(x)))
        uniform = interpret_scalar(*uniform_bytecode, np.ascontiguousarray(values), None)
        interpret_simd(code, outputs, uniform, varying, register_count, weights, out)
        return out

    @property
    def bytecode(self) -> Bytecode | None:
        """The bytecode with which a kernel can do `evaluate_components`, or None if that requires NumPy."""
        return None if self._numpy_instructions else self._scalar_bytecode

    def _run_numpy(self, instructions: Sequence[Instruction], inputs: Sequence[Any]) -> list[Any]:
        registers = [*inputs, *self._constants[len(inputs) :]]
        with np.errstate(all="ignore"):
            for target, function, operands in instructions:
                registers[target] = function(*[registers[operand] for operand in operands])
        return registers

    def _prepare_inputs(self, blocks: Sequence[FloatArray]) -> FloatArray:
        """Concatenate the blocks, and append the results of the NumPy instructions."""
        inputs = np.ascontiguousarray(np.concatenate(blocks) if len(blocks) > 1 else blocks[0])
        if not self._numpy_instructions:
            return inputs
        registers = self._run_numpy(self._numpy_instructions, list(inputs))
        return stack_broadcast([registers[each] for each in self._kernel_inputs], inputs.shape[1:])

    def _assemble_bytecode(
        self, instructions: Sequence[Instruction], inputs: list[int], outputs: list[int]
    ) -> Bytecode:
        code, constants = encode_instructions(instructions), np.array(self._constants, np.float64)
        return code, constants, np.array(inputs, np.int64), np.array(outputs, np.int64)

    @cached_property
    def _scalar_bytecode(self) -> Bytecode:
        return self._assemble_bytecode(self._kernel_instructions, self._kernel_inputs, self._outputs)

    @cached_property
    def _simd_bytecode(self) -> tuple[Bytecode, IntArray, IntArray, int]:
        """The bytecode of the uniform registers, then the SIMD code, its outputs and its register count."""
        uniform = [each for each in self._kernel_instructions if each.target not in self._varying]
        varying = [each for each in self._kernel_instructions if each.target in self._varying]
        uniform_inputs = [each for each in self._kernel_inputs if each not in self._varying]
        varying_inputs = [each for each in self._kernel_inputs if each in self._varying]
        uniform_outputs = sorted(_find_read_registers(varying, self._outputs) - self._varying)
        allocation = {register: index for index, register in enumerate(uniform_outputs + varying_inputs)}
        code = encode_instructions(_allocate_registers(varying, allocation, self._outputs))
        return (
            self._assemble_bytecode(uniform, uniform_inputs, uniform_outputs),
            code,
            np.array([allocation[register] for register in self._outputs], np.int64),
            max(allocation.values()) + 1,
        )


def stack_broadcast(arrays: Sequence[Any], shape: tuple[int, ...]) -> FloatArray:
    """Broadcast each array to `shape`, and stack them along a new first axis."""
    stack = np.empty((len(arrays), *shape))
    for index, array in enumerate(arrays):
        stack[index] = array
    return stack


def _find_read_registers(instructions: Sequence[Instruction], outputs: Collection[int]) -> set[int]:
    return {*outputs, *(operand for instruction in instructions for operand in instruction.operands)}


def _allocate_registers(
    instructions: Sequence[Instruction], allocation: dict[int, int], outputs: Collection[int]
) -> list[Instruction]:
    """Reuse each register after its last read, so that a tile fits in the cache. Extend `allocation`."""
    reserved, renumbered = {*allocation, *outputs}, []
    last_reader = {operand: each.target for each in instructions for operand in each.operands}
    free = list(reversed(range(len(allocation), len(allocation) + len(instructions))))
    for target, function, operands in instructions:
        free += [allocation[each] for each in sorted(set(operands) - reserved) if last_reader[each] == target]
        allocation[target] = free.pop()
        renumbered.append(Instruction(allocation[target], function, [allocation[each] for each in operands]))
    return renumbered
