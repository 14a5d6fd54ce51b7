"""Cache-line alignment and prefetching for kernels."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from probkit._compiler.jit import jit_inline
from probkit._compiler.numba_internals import cgutils
from probkit._utils.arrays import Array


@jit_inline
def count_bytes_to_next_line(buffer: Array) -> int:
    """Return the offset in bytes from the start of `buffer` to a 64-byte boundary."""
    return int(-np.int64(buffer.ctypes.data) % 64)


@jit_inline
def allocate_aligned(n_rows: int, n_columns: int, dtype: Any) -> Array:
    """Allocate a matrix at a cache-line boundary: a vector that spans two lines loads at half speed."""
    buffer = np.empty(n_rows * n_columns + 16, dtype)
    start = count_bytes_to_next_line(buffer) // buffer.itemsize
    return buffer[start : start + n_rows * n_columns].reshape(n_rows, n_columns)


@intrinsic
def prefetch(_typing: Any, matrix: Any, i: Any, j: Any) -> Any:
    """Prefetch the cache line of matrix[i, j]. An out-of-bounds index is safe."""

    def lower(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        array = context.make_array(matrix)(context, builder, values[0])
        pointer = cgutils.get_item_pointer(context, builder, matrix, array, values[1:])
        # Read access, maximum temporal locality, data cache.
        arguments = [builder.bitcast(pointer, cgutils.voidptr_t), *map(cgutils.int32_t, (0, 3, 1))]
        function_type = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0"), arguments
        )
        return context.get_dummy_value()

    return types.none(matrix, types.intp, types.intp), lower
