"""SIMD vectors for kernels: 8 float64 or 16 float32 lanes, held in registers.

LLVM vectorizes simple loops automatically, but it neither keeps a tile of accumulators in registers nor
vectorizes `exp`. A kernel that needs either uses these vectors, which LLVM lowers to the instructions
that the processor supports.

Vectors support `+ - * /` and comparisons, with each other or with a scalar. Their arithmetic is never
reassociated, so the result in one lane is independent of the other lanes.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, ClassVar

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from probkit._compiler.jit import jit_inline
from probkit._compiler.numba_internals import cgutils

WIDTH = 8
FLOAT32_WIDTH = 16


class SimdVector(types.Type):
    """The Numba type of an LLVM vector."""

    #: The data model and the operators. No kernel refers to them, so fingerprints reach them from here.
    extensions: ClassVar[list[Any]] = []

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"SimdVector({dtype}, {width})")


@register_model(SimdVector)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: SimdVector) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.width))


SimdVector.extensions.append(_SimdVectorModel)
_FLOAT64_VECTOR = SimdVector(types.float64, WIDTH)
_FLOAT32_VECTOR = SimdVector(types.float32, FLOAT32_WIDTH)
_INT32 = ir.IntType(32)
_INT64_VECTOR = ir.VectorType(ir.IntType(64), WIDTH)


def _broadcast_scalar(builder: Any, value: Any, width: int) -> Any:
    undefined = ir.Constant(ir.VectorType(value.type, width), ir.Undefined)
    vector = builder.insert_element(undefined, value, _INT32(0))
    return builder.shuffle_vector(vector, undefined, ir.Constant(ir.VectorType(_INT32, width), None))


def _broadcast_operands(context: Any, builder: Any, values: Any, value_types: Any, target: SimdVector) -> Any:
    """Convert the scalars among `values` to vectors of type `target`."""
    return [
        value
        if source == target
        else _broadcast_scalar(builder, context.cast(builder, value, source, target.dtype), target.width)
        for value, source in zip(values, value_types, strict=True)
    ]


def _find_vector_type(*operand_types: Any) -> Any:
    """Return the vector type that all non-scalar operands share, or None."""
    candidates = {each for each in operand_types if not isinstance(each, types.Number)}
    vector_type = candidates.pop() if len(candidates) == 1 else None
    return vector_type if isinstance(vector_type, SimdVector) else None


def _shuffle_lanes(builder: Any, left: Any, right: Any, indices: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_INT32, len(indices)), indices))


def _call_intrinsic(
    builder: Any, name: str, return_type: Any, ir_type: Any, arguments: list[Any], suffix: str = ""
) -> Any:
    """Call the overload of the LLVM intrinsic `name` for the vector type `ir_type`."""
    name = f"llvm.{name}.v{ir_type.count}{ir_type.element.intrinsic_name}{suffix}"
    signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _register_operator(functions: list[Any], emit: Callable[..., Any], is_comparison: bool = False) -> None:
    def create_typer(_context: Any) -> Any:
        def infer_type(left: Any, right: Any) -> Any:
            vector_type = _find_vector_type(left, right)
            if vector_type and is_comparison:
                return SimdVector(types.boolean, vector_type.width)
            return vector_type

        return infer_type

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector_type = _find_vector_type(*signature.args)
        return emit(builder, *_broadcast_operands(context, builder, values, signature.args, vector_type))

    SimdVector.extensions.append((functions, create_typer, lower))
    for function in functions:
        type_callable(function)(create_typer)
        for operands in (SimdVector, SimdVector), (SimdVector, types.Number), (types.Number, SimdVector):
            lower_builtin(function, *operands)(lower)


def _create_arithmetic_emitter(instruction: str) -> Callable[..., Any]:
    # Numba adds its fastmath flags only to instructions that have no flags.
    return lambda builder, left, right: getattr(builder, instruction)(left, right, flags=["contract"])


def _create_comparison_emitter(symbol: str) -> Callable[..., Any]:
    instruction = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
    return lambda builder, left, right: getattr(builder, instruction)(symbol, left, right)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _register_operator(
        [getattr(operator, _name), getattr(operator, f"i{_name}")], _create_arithmetic_emitter(_instruction)
    )
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _register_operator([getattr(operator, _name)], _create_comparison_emitter(_symbol), is_comparison=True)
_register_operator([operator.and_, operator.iand], ir.IRBuilder.and_)
_register_operator([operator.or_, operator.ior], ir.IRBuilder.or_)


def _create_splat(vector_type: SimdVector) -> Any:
    @intrinsic
    def splat(_typing: Any, scalar: Any) -> Any:
        def lower(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            return _broadcast_operands(context, builder, values, [scalar], vector_type)[0]

        return vector_type(scalar), lower

    return splat


def _compute_address(
    context: Any, builder: Any, value_types: Any, values: Any, count: Any, width: int
) -> Any:
    """Return a vector pointer to array[index], its IR type, and the mask of the first `count` lanes.

    `values` starts with the array and the index. The mask is None if `count` is None.
    """
    array_type, index_type = value_types[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    if isinstance(index_type, types.BaseTuple):
        components = zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True)
    else:
        components = zip([values[1]], [index_type], strict=True)
    index = [context.cast(builder, value, source, types.intp) for value, source in components]
    if count is None:
        mask, count = None, index[0].type(width)
    else:
        lane_indices = ir.Constant(ir.VectorType(count.type, width), list(range(width)))
        mask = builder.icmp_signed("<", lane_indices, _broadcast_scalar(builder, count, width))
    if context.enable_boundscheck:
        with builder.if_then(builder.icmp_signed(">", count, count.type(0))):
            is_partial = builder.icmp_signed("<", count, count.type(width))
            length = builder.select(is_partial, count, count.type(width))
            last_index = [*index[:-1], builder.add(index[-1], builder.sub(length, count.type(1)))]
            cgutils.get_item_pointer(context, builder, array_type, array, last_index, boundscheck=True)
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    ir_type = ir.VectorType(context.get_data_type(array_type.dtype), width)
    return builder.bitcast(pointer, ir_type.as_pointer()), ir_type, mask


def _cast_vector(builder: Any, value: Any, source: Any, target: Any, ir_type: Any) -> Any:
    if source == target:
        return value
    if not isinstance(source, types.Float):
        return (builder.sitofp if getattr(source, "signed", False) else builder.uitofp)(value, ir_type)
    if not isinstance(target, types.Float):
        return builder.fptosi(value, ir_type)
    return (builder.fpext if source.bitwidth < target.bitwidth else builder.fptrunc)(value, ir_type)


def _emit_load(
    context: Any, builder: Any, value_types: Any, values: Any, count: Any, vector_type: SimdVector
) -> Any:
    pointer, ir_type, mask = _compute_address(context, builder, value_types, values, count, vector_type.width)
    if mask is None:  # An unmasked load compiles much faster.
        vector = builder.load(pointer, align=1)
    else:
        arguments = [pointer, _INT32(1), mask, ir.Constant(ir_type, None)]
        vector = _call_intrinsic(builder, "masked.load", ir_type, ir_type, arguments, ".p0")
    result_type = context.get_value_type(vector_type)
    return _cast_vector(builder, vector, value_types[0].dtype, vector_type.dtype, result_type)


def _emit_store(
    context: Any,
    builder: Any,
    value_types: Any,
    values: Any,
    count: Any,
    vector: Any,
    vector_type: SimdVector,
) -> None:
    pointer, ir_type, mask = _compute_address(context, builder, value_types, values, count, vector_type.width)
    vector = _cast_vector(builder, vector, vector_type.dtype, value_types[0].dtype, ir_type)
    if mask is None:
        builder.store(vector, pointer, align=1)
    else:
        arguments = [vector, pointer, _INT32(1), mask]
        _call_intrinsic(builder, "masked.store", ir.VoidType(), ir_type, arguments, ".p0")


def _is_addressable(array: Any, index: Any) -> bool:
    dimension_count = len(index) if isinstance(index, types.BaseTuple) else 1
    return isinstance(array, types.Array) and array.layout == "C" and array.ndim == dimension_count


def _create_load(vector_type: SimdVector) -> Any:
    @intrinsic
    def load(_typing: Any, array: Any, index: Any, count: Any = None) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            lane_count = values[2] if is_masked else None
            return _emit_load(context, builder, signature.args, values, lane_count, vector_type)

        is_masked = isinstance(count, types.Integer)
        if _is_addressable(array, index):
            return vector_type(array, index, types.intp if is_masked else types.Omitted(None)), lower
        return None

    return load


#: splat(scalar): a vector with `scalar` in every lane.
splat, splat_float32 = _create_splat(_FLOAT64_VECTOR), _create_splat(_FLOAT32_VECTOR)
#: load(array, index, count=None): consecutive elements along the last axis of a C-contiguous array of
#: any dtype. Only the first `count` elements are read, and the other lanes are zero.
load, load_float32 = _create_load(_FLOAT64_VECTOR), _create_load(_FLOAT32_VECTOR)


@intrinsic
def store(_typing: Any, array: Any, index: Any, value: Any, count: Any = None) -> Any:
    """Write the vector `value`, or its first `count` lanes, starting at array[index]."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lane_count = values[3] if is_masked else None
        _emit_store(context, builder, signature.args, values, lane_count, values[2], value)
        return context.get_dummy_value()

    is_masked = isinstance(count, types.Integer)
    if _is_addressable(array, index) and array.mutable:
        return types.none(array, index, value, types.intp if is_masked else types.Omitted(None)), lower
    return None


def _create_transpose(vector_type: SimdVector) -> Any:
    width, half = vector_type.width, vector_type.width // 2

    @intrinsic
    def transpose(
        _typing: Any,
        source: Any,
        source_index: Any,
        n_rows: Any,
        n_columns: Any,
        target: Any,
        target_index: Any,
    ) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            row_count, column_count = values[2:4]
            constant = row_count.type

            def offset_row(position: int, offset: Any) -> tuple[Any, Any]:
                """Return the types and values of the array argument at `position` and its shifted index."""
                array, index = values[position : position + 2]
                index = builder.insert_value(index, builder.add(builder.extract_value(index, 0), offset), 0)
                return signature.args[position : position + 2], [array, index]

            def mask_row(i: int, value: Any) -> Any:
                return builder.select(builder.icmp_signed("<", constant(i), row_count), value, constant(0))

            # Rows past n_rows address row 0: a masked load from an unmapped page takes hundreds of cycles.
            offsets = [mask_row(i, constant(i)) for i in range(width)]
            rows = [
                _emit_load(context, builder, *offset_row(0, offset), mask_row(i, column_count), vector_type)
                for i, offset in enumerate(offsets)
            ]
            shuffles = [[i // 2 + start + width * (i % 2) for i in range(width)] for start in (0, half)]
            for _ in range(half.bit_length()):  # n perfect shuffles transpose 2**n rows.
                rows = [
                    _shuffle_lanes(builder, left, right, indices)
                    for left, right in zip(rows[:half], rows[half:], strict=True)
                    for indices in shuffles
                ]
            for j, row in enumerate(rows):
                with builder.if_then(builder.icmp_signed("<", constant(j), column_count)):
                    _emit_store(context, builder, *offset_row(4, constant(j)), None, row, vector_type)
            return context.get_dummy_value()

        index_type = types.UniTuple(types.intp, 2)
        return types.none(source, index_type, types.intp, types.intp, target, index_type), lower

    return transpose


#: transpose(source, source_index, n_rows, n_columns, target, target_index): transpose a tile of up to
#: 8 × 8 float64 or 16 × 16 float32 elements from source[source_index] to target[target_index]. It writes one
#: full vector to each of `n_columns` rows of `target`. Lanes past `n_rows` are zero.
transpose, transpose_float32 = _create_transpose(_FLOAT64_VECTOR), _create_transpose(_FLOAT32_VECTOR)


@intrinsic
def where(_typing: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Select `if_true` in the lanes where `mask` is set, and `if_false` elsewhere. Either may be a scalar."""
    vector_type = _FLOAT64_VECTOR if mask.width == WIDTH else _FLOAT32_VECTOR

    def lower(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        operands = _broadcast_operands(context, builder, values[1:], [if_true, if_false], vector_type)
        return builder.select(values[0], *operands)

    return vector_type(mask, if_true, if_false), lower


@intrinsic
def disable_unrolling(_typing: Any) -> Any:
    """Disable loop unrolling in the calling kernel. For short or tiled loops it only slows compilation."""

    def lower(context: Any, builder: Any, _signature: Any, _values: Any) -> Any:
        builder.function.attributes.add("optsize")
        return context.get_dummy_value()

    return types.none(), lower


@intrinsic
def pack_mask(_typing: Any, mask: Any) -> Any:
    """Convert a comparison result to an integer whose bit i is lane i."""

    def lower(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(mask.width))
        return builder.zext(bits, context.get_value_type(types.intp))

    return types.intp(mask), lower


@intrinsic
def extract_lane(_typing: Any, value: Any, index: Any) -> Any:
    """Return the scalar in lane `index`."""
    return value.dtype(value, types.intp), lambda _c, builder, _s, values: builder.extract_element(*values)


def _emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _emit_minimum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _create_binary_operation(emit: Callable[..., Any]) -> Any:
    @intrinsic
    def apply(_typing: Any, left: Any, right: Any) -> Any:
        def lower(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            return emit(builder, *_broadcast_operands(context, builder, values, [left, right], vector_type))

        vector_type = _find_vector_type(left, right)
        return vector_type(left, right), lower

    return apply


def _create_reduction(emit: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(_typing: Any, value: Any) -> Any:
        def lower(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            vector = values[0]
            while (half := vector.type.count // 2) > 0:
                low = _shuffle_lanes(builder, vector, vector, list(range(half)))
                high = _shuffle_lanes(builder, vector, vector, list(range(half, 2 * half)))
                vector = emit(builder, low, high)
            return builder.extract_element(vector, _INT32(0))

        return value.dtype(value), lower

    return reduce


def _create_unary_operation(name: str) -> Any:
    @intrinsic
    def apply(_typing: Any, value: Any) -> Any:
        def lower(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            return _call_intrinsic(builder, name, values[0].type, values[0].type, list(values))

        return value(value), lower

    return apply


#: Elementwise. Where either operand is NaN, the result is the second operand.
maximum, minimum = map(_create_binary_operation, (_emit_maximum, _emit_minimum))
#: Horizontal reductions, from a vector to a scalar.
reduce_sum = _create_reduction(_create_arithmetic_emitter("fadd"))
reduce_max, reduce_min = map(_create_reduction, (_emit_maximum, _emit_minimum))
sqrt, absolute, rint = map(_create_unary_operation, ("sqrt", "fabs", "rint"))

_MANTISSA_BITS = 52
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


@intrinsic
def shift_into_exponent(_typing: Any, value: Any) -> Any:
    """Shift the low bits of each float64 lane into its exponent field, which gives a power of two."""

    def lower(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        shift = ir.Constant(_INT64_VECTOR, [_MANTISSA_BITS] * WIDTH)
        return builder.bitcast(builder.shl(builder.bitcast(values[0], _INT64_VECTOR), shift), values[0].type)

    return value(value), lower


@intrinsic
def _split_exponent(_typing: Any, value: Any) -> Any:
    """Split positive normal float64 lanes into mantissa · 2**exponent, with √½ ≤ mantissa < √2."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        float_type = values[0].type
        shift = ir.Constant(_INT64_VECTOR, [_MANTISSA_BITS] * WIDTH)
        bits = builder.bitcast(values[0], _INT64_VECTOR)
        exponent = builder.ashr(
            builder.sub(bits, ir.Constant(_INT64_VECTOR, [_SQRT_HALF_BITS] * WIDTH)), shift
        )
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), float_type)
        exponent = builder.sitofp(builder.trunc(exponent, ir.VectorType(_INT32, WIDTH)), float_type)
        return context.make_tuple(builder, signature.return_type, [mantissa, exponent])

    return types.UniTuple(value, 2)(value), lower


_LOG_2_HIGH, _LOG_2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_EXP_COEFFICIENTS = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_ARTANH_COEFFICIENTS = tuple(2 / power for power in range(21, 1, -2))
_ROUNDING_OFFSET = 1.5 * 2.0**52 + 1023  # Adding it leaves a rounded, biased exponent in the low bits.


@jit_inline
def exp(x: Any) -> Any:
    """Compute e**x for float64 lanes up to 709, to about 1 ulp. Subnormal results (x < -708) are zero."""
    biased_exponent = x * (1 / math.log(2)) + _ROUNDING_OFFSET
    exponent = biased_exponent - _ROUNDING_OFFSET
    remainder = (x - exponent * _LOG_2_HIGH) - exponent * _LOG_2_LOW
    series = splat(0.0)
    for coefficient in _EXP_COEFFICIENTS:
        series = series * remainder + coefficient
    return where(x < -708.0, 0.0, series * shift_into_exponent(biased_exponent))


@jit_inline
def log(x: Any) -> Any:
    """Compute the logarithm of finite, non-negative float64 lanes, to about 1 ulp."""
    needs_scaling = x < 1e-300  # Includes the subnormal numbers.
    mantissa, exponent = _split_exponent(where(needs_scaling, x * 2.0**64, x))
    exponent = where(needs_scaling, exponent - 64, exponent)
    delta = mantissa - 1
    ratio = delta / (mantissa + 1)  # log(mantissa) = 2 artanh(ratio), and 2 ratio = delta − ratio · delta.
    square, series = ratio * ratio, splat(0.0)
    for coefficient in _ARTANH_COEFFICIENTS:
        series = series * square + coefficient
    result = exponent * _LOG_2_HIGH + (delta + (exponent * _LOG_2_LOW - ratio * (delta - series * square)))
    return where(x > 0, result, where(x == 0, -math.inf, math.nan))
