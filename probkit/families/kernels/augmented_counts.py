"""Kernels of the Bernoulli and the Poisson, on counts augmented from d to 2d + 1 columns.

The columns are the d observed values, then d indicators of missing values, then −Σ log(value!), the
parameter-free term of the log-density. The log-density is then a single sparse product.
"""

import math

import numpy as np
from scipy.special import gammaln

from probkit._compiler.jit import jit, jit_strict
from probkit._utils.arrays import FloatArray, IntArray
from probkit.families.kernels.count_matrix import CountMatrix, select_index_dtype
from probkit.families.kernels.sparse_products import allocate_table

_LOG_FACTORIALS = gammaln(np.arange(1024) + 1)


def augment_counts(counts: CountMatrix) -> CountMatrix:
    """Convert d columns of integers or NaN to the 2d + 1 augmented columns."""
    capacity, width = len(counts.data) + len(counts), 2 * counts.width + 1
    index_dtype = select_index_dtype(max(capacity, width))
    data, indices, indptr = (
        np.empty(capacity),
        np.empty(capacity, index_dtype),
        np.zeros(len(counts) + 1, index_dtype),
    )
    entry_count = _augment_rows(
        counts.data, counts.indices, counts.indptr, counts.width, data, indices, indptr
    )
    return CountMatrix(data[:entry_count], indices[:entry_count], indptr, width)


def create_linear_table(slopes: FloatArray, offsets: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the table and intercepts for Σ (value · slope + offset − log(value!)) over observed values."""
    table, intercepts = allocate_table(2 * slopes.shape[1] + 1, len(slopes), np.zeros), np.empty(len(slopes))
    _fill_linear_table(slopes, offsets, table, intercepts)
    return table, intercepts


@jit_strict
def inspect_values(values: FloatArray, max_value: float) -> tuple[bool, bool]:
    """Return whether any value is neither NaN nor an integer in [0, max_value], and whether all are 1."""
    has_invalid, all_ones = False, True
    for entry in range(len(values)):
        value = values[entry]
        has_invalid |= (value < 0) | (value > max_value) | (value > np.floor(value))
        all_ones &= value == 1
    return has_invalid, all_ones


@jit_strict
def _augment_rows(
    values: FloatArray,
    columns: IntArray,
    row_bounds: IntArray,
    width: int,
    data: FloatArray,
    indices: IntArray,
    indptr: IntArray,
) -> int:
    entry_count = 0
    for row in range(len(row_bounds) - 1):
        constant = 0.0
        for entry in range(row_bounds[row], row_bounds[row + 1]):
            value, column = values[entry], columns[entry]
            if value != value:
                value, column = 1.0, column + width
            constant -= (
                _LOG_FACTORIALS[int(value)] if value < len(_LOG_FACTORIALS) else math.lgamma(value + 1)
            )
            data[entry_count], indices[entry_count] = value, column
            entry_count += 1
        data[entry_count], indices[entry_count] = constant, 2 * width
        entry_count += constant != 0
        indptr[row + 1] = entry_count
    return entry_count


@jit
def _fill_linear_table(
    slopes: FloatArray, offsets: FloatArray, table: FloatArray, intercepts: FloatArray
) -> None:
    width = slopes.shape[1]
    for k in range(len(slopes)):
        total = 0.0
        for j in range(width):
            table[j, k], table[width + j, k] = slopes[k, j], -offsets[k, j]
            total += offsets[k, j]
        table[2 * width, k], intercepts[k] = 1, total


@jit
def sum_responsibilities(responsibilities: FloatArray, weight: FloatArray) -> None:
    """Store the row sums of the (K, rows) `responsibilities` in the (K, 1) array `weight`."""
    for k in range(len(responsibilities)):
        total = 0.0
        for i in range(responsibilities.shape[1]):
            total += responsibilities[k, i]
        weight[k, 0] = total


@jit
def divide_totals(totals: FloatArray, weights: FloatArray, means: FloatArray) -> None:
    """Set `means` to `totals.T / weights` where the weight, (K, d) or (K, 1), is positive."""
    stride = int(weights.shape[1] > 1)
    for k in range(len(means)):
        for j in range(means.shape[1]):
            if weights[k, j * stride] > 0:
                means[k, j] = totals[j, k] / weights[k, j * stride]


@jit
def has_missing_indicators(indices: IntArray, width: int) -> bool:
    """Return whether any column index is that of a missing-value indicator, with d = `width`."""
    has_missing = False
    for entry in range(len(indices)):
        has_missing |= (indices[entry] >= width) & (indices[entry] < 2 * width)
    return has_missing
