"""Weighted moments about each component's mean, which avoids cancellation for data with a large offset."""

from typing import NamedTuple

import numpy as np

from probkit._compiler.jit import jit_strict
from probkit._utils.arrays import Array, FloatArray, view_readonly


class Moments(NamedTuple):
    """Weight and mean, both (K, d), and the centered scatter: (K, d, d), or its diagonal as (K, d, 1)."""

    weight: FloatArray
    mean: FloatArray
    scatter: FloatArray

    @classmethod
    def create_zeros(cls, n_components: int, width: int, is_diagonal: bool) -> Moments:
        """Return the moments of no rows."""
        shape = n_components, width
        return cls(np.zeros(shape), np.zeros(shape), np.zeros((*shape, 1 if is_diagonal else width)))

    def merge(self, other: Moments) -> Moments:
        """Return the moments of both sets of rows."""
        merged = Moments(self.weight.copy(), self.mean.copy(), self.scatter.copy())
        _merge_moments(*merged, *other)
        return merged

    def compute_scatter_about(self, centers: FloatArray) -> FloatArray:
        """Compute the scatter about the (K, d) `centers` instead of the means."""
        offsets = (self.mean - centers)[:, :, None]
        transposed = offsets if self.scatter.shape[2] == 1 else offsets.swapaxes(1, 2)
        return self.scatter + self.weight[:, :, None] * (offsets * transposed)


def compute_column_moments(x: Array) -> tuple[FloatArray, FloatArray]:
    """Compute each column's mean and variance, ignoring NaN. An all-NaN column gives 0 and 1."""
    counts, means, squares = np.zeros((3, x.shape[1]))
    _run_welford(view_readonly(x), counts, means, squares)
    return means, np.divide(squares, counts, out=np.ones(len(means)), where=counts > 0)


@jit_strict
def _run_welford(x: Array, counts: FloatArray, means: FloatArray, squares: FloatArray) -> None:
    for i in range(len(x)):
        for j in range(x.shape[1]):
            delta = x[i, j] - means[j]
            if delta == delta:
                counts[j] += 1
                means[j] += delta / counts[j]
                squares[j] += delta * (x[i, j] - means[j])


@jit_strict
def pool_scatter(scatter: FloatArray, weight: FloatArray, covariances: FloatArray) -> None:
    """Set `covariances` to scatter / weight, both summed over the axes on which it has length 1.

    A row of `covariances` with zero weight is left unchanged.
    """
    n_matrices, n_rows, n_columns = covariances.shape
    for matrix in range(n_matrices):
        for row in range(n_rows):
            total = 0.0
            for k in range(matrix, len(weight), n_matrices):
                for i in range(row, weight.shape[1], n_rows):
                    if weight[k, i] > 0:
                        for j in range(n_columns):
                            covariances[matrix, row, j] = scatter[k, i, j] + (
                                covariances[matrix, row, j] if total else 0
                            )
                        total += weight[k, i]
            for j in range(n_columns if total else 0):
                covariances[matrix, row, j] /= total


@jit_strict
def _merge_moments(
    weight: FloatArray,
    mean: FloatArray,
    scatter: FloatArray,
    other_weight: FloatArray,
    other_mean: FloatArray,
    other_scatter: FloatArray,
) -> None:
    """Merge the other moments into the first in place, by Chan's pairwise update."""
    is_diagonal = scatter.shape[2] == 1
    for k in range(mean.shape[0]):
        for i in range(mean.shape[1]):
            if other_weight[k, i] > 0:
                merge_weight = weight[k, i] * (other_weight[k, i] / (weight[k, i] + other_weight[k, i]))
                delta = other_mean[k, i] - mean[k, i]
                for j in range(scatter.shape[2]):
                    column_delta = delta if is_diagonal else other_mean[k, j] - mean[k, j]
                    scatter[k, i, j] += other_scatter[k, i, j] + merge_weight * (delta * column_delta)
        for i in range(mean.shape[1]):
            total, delta = weight[k, i] + other_weight[k, i], other_mean[k, i] - mean[k, i]
            # Start from the mean with more weight: a distant, low-weight one then costs no precision.
            if other_weight[k, i] > weight[k, i]:
                mean[k, i] = other_mean[k, i] - delta * (weight[k, i] / total)
            elif other_weight[k, i] > 0:
                mean[k, i] += delta * (other_weight[k, i] / total)
            weight[k, i] = total
