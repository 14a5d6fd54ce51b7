"""Kernels of Gaussians with diagonal covariances. A missing value is marginalized by skipping it."""

import numpy as np

from probkit._compiler import simd
from probkit._compiler.jit import jit, jit_inline
from probkit._utils.arrays import Array, FloatArray, view_readonly
from probkit.families.kernels.gaussian_moments import Moments
from probkit.families.kernels.gaussian_tiles import allocate_tile, load_tile, select_pivot_rows

_TILE_SIZE = 256


class DiagonalGaussians:
    """Means and variances, both (K, d), with the constants that the kernels need."""

    def __init__(self, means: FloatArray, variances: FloatArray) -> None:
        self.means, self.variances = means, variances
        self.scales, self.column_log_normalizers = np.empty(means.shape), np.empty(means.shape)
        self.log_normalizers = np.empty(len(means))
        _compute_constants(variances, self.scales, self.column_log_normalizers, self.log_normalizers)

    def compute_log_density(self, x: Array) -> FloatArray:
        """Compute the (rows, K) log-densities of the observed values."""
        out = np.empty((len(self.means), len(x)))
        _fill_log_density(
            view_readonly(x), self.means, self.scales, self.column_log_normalizers, self.log_normalizers, out
        )
        return out.T

    def compute_moments(self, x: Array, responsibilities: FloatArray) -> Moments:
        """Compute the moments, which do not depend on the current parameters."""
        return compute_moments(x, responsibilities)

    def impute_values(self, x: Array, responsibilities: FloatArray) -> FloatArray:
        """Compute the conditional mean of every value, averaged over the components."""
        return responsibilities @ self.means

    def transform_noise(self, noise: FloatArray, components: Array) -> FloatArray:
        """Scale standard normal `noise` to the variances of each row's component."""
        return noise * np.sqrt(self.variances).take(components, axis=0)


def compute_moments(x: Array, responsibilities: FloatArray) -> Moments:
    """Compute each column's moments over the rows in which it is observed."""
    row_weights = np.ascontiguousarray(responsibilities.T)
    moments = Moments.create_zeros(len(row_weights), x.shape[1], is_diagonal=True)
    if _accumulate_moments(view_readonly(x), row_weights, *moments):
        return moments
    for j in np.flatnonzero(np.isnan(moments.mean).any(axis=0)):
        is_observed = ~np.isnan(x[:, j])
        column_moments = compute_moments(
            np.where(is_observed, x[:, j], 0)[:, None], (row_weights * is_observed).T
        )
        for target, source in zip(moments, column_moments, strict=True):
            target[:, j] = source[:, 0]
    return moments


@jit
def _compute_constants(
    variances: FloatArray, scales: FloatArray, column_log_normalizers: FloatArray, log_normalizers: FloatArray
) -> None:
    for k in range(len(variances)):
        log_normalizers[k] = 0
        for j in range(variances.shape[1]):
            scales[k, j] = 1 / np.sqrt(variances[k, j])
            column_log_normalizers[k, j] = -0.5 * np.log(2 * np.pi * variances[k, j])
            log_normalizers[k] += column_log_normalizers[k, j]


@jit_inline
def _has_nan(tile: FloatArray) -> bool:
    total = simd.splat(0)
    for j in range(len(tile)):
        low = simd.load(tile, (j, 0)) + simd.load(tile, (j, 8))
        total += low + (simd.load(tile, (j, 16)) + simd.load(tile, (j, 24)))
    return simd.pack_mask(total != total) != 0


@jit
def _fill_log_density(
    x: Array,
    means: FloatArray,
    scales: FloatArray,
    column_log_normalizers: FloatArray,
    log_normalizers: FloatArray,
    out: FloatArray,
) -> None:
    simd.disable_unrolling()
    n_rows, width = x.shape
    tile = allocate_tile(width, 32)
    for first_row in range(0, n_rows, 32):
        remaining = n_rows - first_row
        load_tile(x, first_row, min(remaining, 32), tile)
        has_missing = _has_nan(tile)
        for k in range(len(means)):
            if has_missing:
                for i in range(0, 32, 8):
                    total = simd.splat(0)
                    for j in range(width):
                        z = (simd.load(tile, (j, i)) - means[k, j]) * scales[k, j]
                        total += simd.where(z == z, column_log_normalizers[k, j] - 0.5 * z * z, 0)
                    simd.store(out, (k, first_row + i), total, remaining - i)
                continue
            a = b = c = d = simd.splat(0)
            for j in range(width):
                mean, scale = means[k, j], scales[k, j]
                p, q = (simd.load(tile, (j, 0)) - mean) * scale, (simd.load(tile, (j, 8)) - mean) * scale
                r, s = (simd.load(tile, (j, 16)) - mean) * scale, (simd.load(tile, (j, 24)) - mean) * scale
                a, b, c, d = a + p * p, b + q * q, c + r * r, d + s * s
            simd.store(out, (k, first_row), log_normalizers[k] - 0.5 * a, remaining)
            simd.store(out, (k, first_row + 8), log_normalizers[k] - 0.5 * b, remaining - 8)
            simd.store(out, (k, first_row + 16), log_normalizers[k] - 0.5 * c, remaining - 16)
            simd.store(out, (k, first_row + 24), log_normalizers[k] - 0.5 * d, remaining - 24)


@jit
def _accumulate_moments(
    x: Array, responsibilities: FloatArray, weight: FloatArray, mean: FloatArray, scatter: FloatArray
) -> bool:
    """Fill the moments, and return whether `x` is complete. A column with a NaN gets a NaN mean."""
    simd.disable_unrolling()
    n_components, (n_rows, width) = len(responsibilities), x.shape
    pivots = select_pivot_rows(x, responsibilities)
    tile, row_weights = allocate_tile(width, _TILE_SIZE), allocate_tile(n_components, _TILE_SIZE)
    for first_row in range(0, n_rows, _TILE_SIZE):
        tile_rows = min(n_rows - first_row, _TILE_SIZE)
        load_tile(x, first_row, tile_rows, tile)
        for k in range(n_components):
            total = simd.splat(0)
            for i in range(0, _TILE_SIZE, 8):
                responsibility = simd.load(responsibilities, (k, first_row + i), tile_rows - i)
                simd.store(row_weights, (k, i), responsibility)
                total += responsibility
            weight[k, 0] += simd.reduce_sum(total)
        for j in range(width):
            for k in range(n_components):
                sums = other_sums = squares = other_squares = simd.splat(0)
                for i in range(0, tile_rows, 16):
                    p, q = (
                        simd.load(tile, (j, i)) - pivots[k, j],
                        simd.load(tile, (j, i + 8)) - pivots[k, j],
                    )
                    r, s = p * simd.load(row_weights, (k, i)), q * simd.load(row_weights, (k, i + 8))
                    sums, other_sums = sums + r, other_sums + s
                    squares, other_squares = squares + r * p, other_squares + s * q
                mean[k, j] += simd.reduce_sum(sums + other_sums)
                scatter[k, j, 0] += simd.reduce_sum(squares + other_squares)
    is_complete = True
    for k in range(n_components):
        for j in range(width):
            weight[k, j] = weight[k, 0]
            delta = mean[k, j] / weight[k, 0] if weight[k, 0] > 0 else mean[k, j]
            scatter[k, j, 0] -= delta * mean[k, j]
            mean[k, j] = pivots[k, j] + delta
            is_complete &= mean[k, j] == mean[k, j]
    return is_complete
