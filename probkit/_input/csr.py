"""A SIMD rank sort for the short, unsorted CSR rows that text vectorizers produce.

It is about twice as fast as SciPy's `sort_indices`. The sort is serial, so it is a large part of a
`predict` call or a multithreaded fit on such a matrix.
"""

from typing import Any

import numpy as np
from scipy import sparse

from probkit._compiler import simd
from probkit._compiler.jit import jit
from probkit._utils.arrays import Array, view_readonly

_MAX_ROW_LENGTH = 256  # Sorting a row takes time quadratic in its length.


def sort_short_rows(matrix: Any) -> Any:
    """Return a canonical copy of a valid CSR array, or None if a row is too long or has duplicate indices."""
    if matrix.data.itemsize > 8:  # Numba does not support long double.
        return None
    sorted_data, sorted_indices = np.empty_like(matrix.data), np.empty_like(matrix.indices)
    data, indices, indptr = map(view_readonly, (matrix.data, matrix.indices, matrix.indptr))
    if not _sort_by_rank(data, np.ascontiguousarray(indices), indptr, sorted_data, sorted_indices):
        return None
    result = sparse.csr_array((sorted_data, sorted_indices, matrix.indptr.copy()), matrix.shape)
    result.has_canonical_format = True
    return result


@jit
def _sort_by_rank(data: Array, indices: Array, indptr: Array, out_data: Array, out_indices: Array) -> bool:
    """Move each entry to its rank: the number of smaller column indices in its row. Return success."""
    for row in range(len(indptr) - 1):
        start, stop, rank_sum = int(indptr[row]), int(indptr[row + 1]), 0
        if stop - start > _MAX_ROW_LENGTH:
            return False
        for offset in range(start, stop, simd.WIDTH):
            columns, ranks = simd.load(indices, offset, stop - offset), simd.splat(0.0)
            for other in range(np.uint64(start), np.uint64(stop)):
                ranks += simd.where(columns > indices[other], 1.0, 0.0)
            for lane in range(min(simd.WIDTH, stop - offset)):
                rank, source = int(simd.extract_lane(ranks, lane)), np.uint64(offset + lane)
                out_data[np.uint64(start + rank)] = data[source]
                out_indices[np.uint64(start + rank)] = indices[source]
                rank_sum += rank
        # Duplicates share a rank, so the sum is then below that of a permutation.
        if 2 * rank_sum != (stop - start) * (stop - start - 1):
            return False
    return True
