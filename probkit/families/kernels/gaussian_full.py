"""Kernels of Gaussians with full covariance matrices."""

from functools import cached_property
from typing import Any

import numpy as np

from probkit._compiler import simd
from probkit._compiler.jit import jit, jit_inline, jit_strict
from probkit._utils.arrays import Array, FloatArray, view_readonly
from probkit.families.kernels.cholesky import factorize_cholesky
from probkit.families.kernels.gaussian_conditional import complete_rows
from probkit.families.kernels.gaussian_moments import Moments
from probkit.families.kernels.gaussian_tiles import (
    allocate_tile,
    create_zero_vectors,
    has_missing,
    load_tile,
    multiply_add,
    select_pivot_rows,
)

_TILE_SIZE = 256


class FullGaussians:
    """Means (K, d) and covariances (K, d, d), with the factorizations that the kernels need.

    For each component, missing values are replaced by their conditional means. The complete-data
    kernels then apply, with a correction for the conditional covariance.
    """

    def __init__(self, means: FloatArray, covariances: FloatArray) -> None:
        n_components, width = means.shape
        self.means = means
        self.cholesky_factors = covariances.copy()  # Only their lower triangles are read.
        if not factorize_cholesky(self.cholesky_factors):
            raise ValueError("covariances must be positive definite.")
        self.inverse_factors = np.zeros((n_components, -(-width // 4) * 4, width))
        self.log_normalizers = np.empty(n_components)
        _invert_factors(self.cholesky_factors, self.inverse_factors, self.log_normalizers)

    @cached_property
    def _precisions(self) -> FloatArray:
        return self.inverse_factors.swapaxes(1, 2) @ self.inverse_factors

    def compute_log_density(self, x: Array) -> FloatArray:
        """Compute the (rows, K) log-densities of the observed values."""
        out = np.empty((len(self.means), len(x)))
        if not has_missing(x):
            _fill_log_density(view_readonly(x), self.means, self.inverse_factors, self.log_normalizers, out)
            return out.T
        for k in range(len(self.means)):
            rows, log_corrections, _ = complete_rows(x, self.means[k], self._precisions[k])
            component = slice(k, k + 1)
            _fill_log_density(
                rows,
                self.means[component],
                self.inverse_factors[component],
                self.log_normalizers[component],
                out[component],
            )
            out[k] += log_corrections
        out[:, np.isnan(x).all(axis=1)] = 0
        return out.T

    def compute_moments(self, x: Array, responsibilities: FloatArray) -> Moments:
        """Compute the expected complete-data moments under the current parameters."""
        if not has_missing(x):
            return compute_moments(x, responsibilities)
        # An all-NaN row carries no information, and including it would slow convergence.
        row_weights = np.ascontiguousarray(responsibilities.T) * ~np.isnan(x).all(axis=1)
        moments = Moments.create_zeros(len(self.means), x.shape[1], is_diagonal=False)
        for k in range(len(self.means)):
            rows, _, scatter_correction = complete_rows(x, self.means[k], self._precisions[k], row_weights[k])
            _accumulate_moments(rows, row_weights[k : k + 1], *(part[k : k + 1] for part in moments))
            moments.scatter[k] += scatter_correction
        return moments

    def impute_values(self, x: Array, responsibilities: FloatArray) -> FloatArray:
        """Compute the conditional mean of every value, averaged over the components."""
        imputed = np.zeros(x.shape)
        for k, (mean, precision) in enumerate(zip(self.means, self._precisions, strict=True)):
            imputed += responsibilities[:, k, None] * complete_rows(x, mean, precision)[0]
        return imputed

    def transform_noise(self, noise: FloatArray, components: Array) -> FloatArray:
        """Transform standard normal `noise`, in place, to the covariance of each row's component."""
        _multiply_by_factors(self.cholesky_factors, np.ascontiguousarray(components, np.int64), noise)
        return noise


def compute_moments(x: Array, responsibilities: FloatArray) -> Moments:
    """Compute the moments of rows without missing values."""
    moments = Moments.create_zeros(responsibilities.shape[1], x.shape[1], is_diagonal=False)
    _accumulate_moments(view_readonly(x), np.ascontiguousarray(responsibilities.T), *moments)
    return moments


@jit
def _invert_factors(
    cholesky_factors: Array, inverse_factors: FloatArray, log_normalizers: FloatArray
) -> None:
    """Invert the Cholesky factors, and compute each component's log normalizing constant."""
    width = cholesky_factors.shape[1]
    for k in range(len(cholesky_factors)):
        log_normalizers[k] = -0.5 * width * np.log(2 * np.pi)
        for i in range(width):
            log_normalizers[k] -= np.log(cholesky_factors[k, i, i])
            inverse_factors[k, i, i] = 1
            for j in range(i):
                for column in range(j + 1):
                    inverse_factors[k, i, column] -= cholesky_factors[k, i, j] * inverse_factors[k, j, column]
            for column in range(i + 1):
                inverse_factors[k, i, column] /= cholesky_factors[k, i, i]


@jit
def _multiply_by_factors(cholesky_factors: FloatArray, components: Array, noise: FloatArray) -> None:
    for row in range(len(noise)):
        for i in range(noise.shape[1] - 1, -1, -1):
            total = 0.0
            for j in range(i + 1):
                total += cholesky_factors[components[row], i, j] * noise[row, j]
            noise[row, i] = total


@jit
def _fill_log_density(
    x: Array, means: FloatArray, inverse_factors: FloatArray, log_normalizers: FloatArray, out: FloatArray
) -> None:
    """Multiply 4 rows of an inverse factor by 32 rows of data at a time, in 16 SIMD registers."""
    simd.disable_unrolling()
    n_rows, width = x.shape
    tile = allocate_tile(width, 32)
    for first_row in range(0, n_rows, 32):
        remaining = n_rows - first_row
        load_tile(x, first_row, min(remaining, 32), tile)
        for k in range(len(means)):
            squares = create_zero_vectors()
            for i in range(0, width, 4):
                a = b = c = d = create_zero_vectors()
                for j in range(min(i + 4, width)):
                    mean = means[k, j]
                    centered = (
                        simd.load(tile, (j, 0)) - mean,
                        simd.load(tile, (j, 8)) - mean,
                        simd.load(tile, (j, 16)) - mean,
                        simd.load(tile, (j, 24)) - mean,
                    )
                    a, b = (
                        multiply_add(a, inverse_factors[k, i, j], centered),
                        multiply_add(b, inverse_factors[k, i + 1, j], centered),
                    )
                    c, d = (
                        multiply_add(c, inverse_factors[k, i + 2, j], centered),
                        multiply_add(d, inverse_factors[k, i + 3, j], centered),
                    )
                squares = (
                    squares[0] + a[0] * a[0] + b[0] * b[0] + c[0] * c[0] + d[0] * d[0],
                    squares[1] + a[1] * a[1] + b[1] * b[1] + c[1] * c[1] + d[1] * d[1],
                    squares[2] + a[2] * a[2] + b[2] * b[2] + c[2] * c[2] + d[2] * d[2],
                    squares[3] + a[3] * a[3] + b[3] * b[3] + c[3] * c[3] + d[3] * d[3],
                )
            simd.store(out, (k, first_row), log_normalizers[k] - 0.5 * squares[0], remaining)
            simd.store(out, (k, first_row + 8), log_normalizers[k] - 0.5 * squares[1], remaining - 8)
            simd.store(out, (k, first_row + 16), log_normalizers[k] - 0.5 * squares[2], remaining - 16)
            simd.store(out, (k, first_row + 24), log_normalizers[k] - 0.5 * squares[3], remaining - 24)


@jit
def _accumulate_moments(
    x: Array, responsibilities: FloatArray, weight: FloatArray, mean: FloatArray, scatter: FloatArray
) -> None:
    simd.disable_unrolling()
    n_rows, width = x.shape
    padded_width = -(-width // 4) * 4
    pivots = select_pivot_rows(x, responsibilities)
    tile, centered, row_weights = (
        allocate_tile(width, _TILE_SIZE),
        allocate_tile(padded_width, _TILE_SIZE),
        allocate_tile(1, _TILE_SIZE),
    )
    products = np.zeros((len(pivots), padded_width, padded_width))
    for first_row in range(0, n_rows, _TILE_SIZE):
        tile_rows = min(n_rows - first_row, _TILE_SIZE)
        load_tile(x, first_row, tile_rows, tile)
        for k in range(len(pivots)):
            total = simd.splat(0)
            for i in range(0, tile_rows, 8):
                responsibility = simd.load(responsibilities, (k, first_row + i), tile_rows - i)
                simd.store(row_weights, (0, i), responsibility)
                total += responsibility
            weight[k, 0] += simd.reduce_sum(total)
            if simd.reduce_sum(total) == 0:
                continue
            for j in range(width):
                total = simd.splat(0)
                for i in range(0, tile_rows, 8):
                    offset = simd.load(tile, (j, i)) - pivots[k, j]
                    simd.store(centered, (j, i), offset)
                    total += offset * simd.load(row_weights, (0, i))
                mean[k, j] += simd.reduce_sum(total)
            _add_outer_products(centered, row_weights, tile_rows, products[k])
    for k in range(len(pivots)):
        total_weight = weight[k, 0]
        if total_weight > 0:
            _center_moments(products[k], pivots[k], total_weight, mean[k], scatter[k])
            for j in range(width):
                weight[k, j] = total_weight


@jit_strict
def _center_moments(
    products: FloatArray, pivot: FloatArray, weight: float, mean: FloatArray, scatter: FloatArray
) -> None:
    """Convert sums about `pivot` to centered moments. On entry, `mean` holds the first-order sums.

    Divide before multiplying, since the product of two such sums could underflow or overflow.
    """
    for i in range(len(mean) - 1, -1, -1):
        delta = mean[i] / weight
        for j in range(i + 1):
            scatter[i, j] = scatter[j, i] = products[i, j] - delta * mean[j]
        mean[i] = pivot[i] + delta


@jit_inline
def _add_outer_products(
    centered: FloatArray, row_weights: FloatArray, n_rows: int, products: FloatArray
) -> None:
    """Add the lower triangle of Σ weight · centered · centeredᵀ to `products`, in 4 × 4 blocks."""
    for i in range(0, len(products), 4):
        for j in range(0, i + 4, 4):
            a = b = c = d = create_zero_vectors()
            for row in range(0, n_rows, 8):
                responsibility = simd.load(row_weights, (0, row))
                weighted = (
                    responsibility * simd.load(centered, (j, row)),
                    responsibility * simd.load(centered, (j + 1, row)),
                    responsibility * simd.load(centered, (j + 2, row)),
                    responsibility * simd.load(centered, (j + 3, row)),
                )
                a = multiply_add(a, simd.load(centered, (i, row)), weighted)
                b = multiply_add(b, simd.load(centered, (i + 1, row)), weighted)
                c = multiply_add(c, simd.load(centered, (i + 2, row)), weighted)
                d = multiply_add(d, simd.load(centered, (i + 3, row)), weighted)
            _add_lane_sums(products, i, j, a)
            _add_lane_sums(products, i + 1, j, b)
            _add_lane_sums(products, i + 2, j, c)
            _add_lane_sums(products, i + 3, j, d)


@jit_inline
def _add_lane_sums(products: FloatArray, i: int, j: int, sums: Any) -> None:
    products[i, j] += simd.reduce_sum(sums[0])
    products[i, j + 1] += simd.reduce_sum(sums[1])
    products[i, j + 2] += simd.reduce_sum(sums[2])
    products[i, j + 3] += simd.reduce_sum(sums[3])
