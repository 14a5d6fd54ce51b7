"""The sparse matrix format of the count kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from probkit._compiler.jit import jit
from probkit._input.table import Table
from probkit._utils.arrays import Array, BoolArray, FloatArray, IntArray, view_readonly

#: The number of rows that a kernel processes at a time.
TILE_SIZE = 64
#: The minimum number of stored entries for which kernels treat a row as long.
LONG_ROW_LENGTH = 24


class CountMatrix:
    """A read-only float64 CSR matrix without explicit zeros. NaN is a stored entry.

    Constructing SciPy's class takes longer than scoring a small block.
    """

    def __init__(self, data: FloatArray, indices: IntArray, indptr: IntArray, width: int) -> None:
        self.data, self.indices, self.indptr = (
            view_readonly(data),
            view_readonly(indices),
            view_readonly(indptr),
        )
        self.width = width
        self._row_order: Array | None = None
        self._blocks: dict[tuple[int, int], CountMatrix] = {}  # Every iteration uses the same slices.

    @classmethod
    def from_array(cls, values: Any) -> CountMatrix:
        """Convert a dense or CSR array, sharing its memory where possible."""
        if not isinstance(values, np.ndarray):
            if not values.data.all():
                values = values.copy()
                values.eliminate_zeros()
            return cls(values.data, values.indices, values.indptr, values.shape[1])
        nonzero_count, index_dtype = np.count_nonzero(values), select_index_dtype(values.size)
        # The branch-free kernel writes one entry past the last nonzero.
        data, indices = np.empty(nonzero_count + 1), np.empty(nonzero_count + 1, index_dtype)
        indptr = np.zeros(len(values) + 1, index_dtype)
        _compress_dense(values, data, indices, indptr)
        return cls(data[:nonzero_count], indices[:nonzero_count], indptr, values.shape[1])

    def __reduce__(self) -> Any:
        return CountMatrix, (self.data, self.indices, self.indptr, self.width)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, rows: slice | Array) -> CountMatrix:
        if not isinstance(rows, slice) or rows.step is not None:
            return CountMatrix.from_array(self.to_csr()[rows])
        start, stop, _ = rows.indices(len(self))
        if stop - start == len(self):
            return self
        if (start, stop) not in self._blocks:
            entries = slice(self.indptr[start], self.indptr[stop])
            indptr = self.indptr[start : stop + 1] - entries.start
            self._blocks[start, stop] = CountMatrix(
                self.data[entries], self.indices[entries], indptr, self.width
            )
        return self._blocks[start, stop]

    @staticmethod
    def concatenate(parts: Sequence[CountMatrix]) -> CountMatrix:
        """Concatenate matrices by rows."""
        return CountMatrix.from_array(sparse.vstack([part.to_csr() for part in parts], format="csr"))

    def to_csr(self) -> Any:
        """Return a SciPy copy, which SciPy may sort in place."""
        return sparse.csr_array((self.data, self.indices, self.indptr), (len(self), self.width), copy=True)

    @property
    def row_order(self) -> Array:
        """The row offsets within each tile, sorted by row length so that loop exits are predictable."""
        if self._row_order is None:
            row_order = np.empty(len(self), np.uint8)
            _sort_tiles_by_length(self.indptr, np.empty(LONG_ROW_LENGTH + 2, np.intp), row_order)
            self._row_order = row_order
        return self._row_order

    def compute_row_sums(self) -> FloatArray:
        """Compute the sum of each row."""
        sums, is_nonempty = np.zeros(len(self)), self.indptr[:-1] < self.indptr[1:]
        sums[is_nonempty] = np.add.reduceat(self.data, self.indptr[:-1][is_nonempty])
        return sums

    def raise_for_invalid_values(self, table: Table, is_invalid: BoolArray, reason: str) -> None:
        """Raise ValueError for the first invalid stored entry, with its location in the source `table`."""
        if is_invalid.any():
            table.raise_for_invalid_values(self.to_csr(), is_invalid, reason)


def select_index_dtype(max_index: int) -> Any:
    """Return int32 if it can hold `max_index`, else int64."""
    return np.int32 if max_index < 2**31 else np.int64


@jit
def _sort_tiles_by_length(indptr: IntArray, offsets: IntArray, row_order: Array) -> None:
    """Fill `row_order` by a counting sort, in which all long rows have the same key."""
    for first in range(0, len(row_order), TILE_SIZE):
        rows = range(np.uintp(first), np.uintp(min(first + TILE_SIZE, len(row_order))))
        offsets.fill(0)
        for row in rows:
            offsets[np.uintp(min(indptr[row + np.uintp(1)] - indptr[row], LONG_ROW_LENGTH) + 1)] += 1
        for bucket in range(LONG_ROW_LENGTH):
            offsets[bucket + 1] += offsets[bucket]
        for row in rows:
            length = np.uintp(min(indptr[row + np.uintp(1)] - indptr[row], LONG_ROW_LENGTH))
            row_order[np.uintp(first + offsets[length])] = row - np.uintp(first)
            offsets[length] += 1


@jit
def _compress_dense(values: Array, data: FloatArray, indices: IntArray, indptr: IntArray) -> None:
    nonzero_count = 0
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            data[nonzero_count], indices[nonzero_count] = values[i, j], j
            nonzero_count += values[i, j] != 0
        indptr[i + 1] = nonzero_count
