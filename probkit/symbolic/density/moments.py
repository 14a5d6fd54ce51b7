"""The kernels of `ExponentialForm`: polynomials in d = u − c, and weighted sums of the powers of d.

`columns` holds the features h. The first is 1, or 0 in a missing row, and `u` is one of them.
"""

from typing import NamedTuple

import numpy as np

from probkit._compiler import simd
from probkit._compiler.jit import jit, jit_inline, jit_strict
from probkit._utils.arrays import FloatArray, IntArray
from probkit.symbolic.density import double_double

Columns = tuple[FloatArray, ...]


class Moments(NamedTuple):
    """The sufficient statistics of an exponential family."""

    centers: FloatArray  # Shape (K,): c, the weighted mean of u.
    sums: FloatArray  # Shape (features, 3, K): ∑ responsibility · h · dᵖ for p = 0, 1, 2.

    def merge(self, other: Moments) -> Moments:
        """Return the statistics of both sets of rows."""
        merged = Moments(self.centers.copy(), self.sums.copy())
        add_moments(*merged, *other)
        return merged


@jit
def are_all_finite(columns: FloatArray) -> bool:
    """Return whether the matrix has no NaN or infinity."""
    is_finite = True
    for g in range(len(columns)):
        for i in range(columns.shape[1]):
            is_finite &= abs(columns[g, i]) < np.inf
    return is_finite


@jit
def add_moments(
    centers: FloatArray, sums: FloatArray, other_centers: FloatArray, other_sums: FloatArray
) -> None:
    """Add other moments in place, centered on the combined mean: Chan's update, for every feature."""
    for k in range(len(centers)):
        weight, other_weight = sums[0, 0, k], other_sums[0, 0, k]
        if other_weight > 0:
            center = centers[k] + other_weight / (weight + other_weight) * (other_centers[k] - centers[k])
            shift, other_shift = centers[k] - center, other_centers[k] - center
            centers[k] = center
            for g in range(len(sums)):
                a, b, p, q = sums[g, 0, k], sums[g, 1, k], other_sums[g, 0, k], other_sums[g, 1, k]
                sums[g, 0, k] = a + p
                sums[g, 1, k] = (b + shift * a) + (q + other_shift * p)
                sums[g, 2, k] += shift * (2 * b + shift * a)
                sums[g, 2, k] += other_sums[g, 2, k] + other_shift * (2 * q + other_shift * p)


@jit
def compute_moments(
    columns: Columns,
    u: FloatArray,
    degrees: IntArray,
    weights: FloatArray,
    centers: FloatArray,
    sums: FloatArray,
) -> None:
    """Fill `centers`, and `sums` up to each feature's degree. A degree of -1 marks an unused feature."""
    is_centered = False
    for degree in degrees:
        is_centered |= degree > 0
    for k in range(len(weights)):
        if is_centered:
            weight, total, _ = _sum_powers(weights[k], columns[0], u, 0.0)
            centers[k] = total / weight if weight > 0 else 0
        for g in range(len(columns)):
            if degrees[g] > 0:
                sums[g, 0, k], sums[g, 1, k], sums[g, 2, k] = _sum_powers(
                    weights[k], columns[g], u, centers[k]
                )
            elif degrees[g] == 0:
                sums[g, 0, k] = _sum_products(weights[k], columns[g])


@jit_inline
def _sum_products(weights: FloatArray, feature: FloatArray) -> float:
    total = 0.0
    for i in range(len(weights)):
        total += weights[i] * feature[i]
    return total


@jit_inline
def _sum_powers(
    weights: FloatArray, feature: FloatArray, u: FloatArray, center: float
) -> tuple[float, float, float]:
    zeroth = first = second = 0.0
    for i in range(len(weights)):
        term, d = weights[i] * feature[i], u[i] - center
        zeroth += term
        first += term * d
        second += term * d * d
    return zeroth, first, second


@jit
def compute_means(centers: FloatArray, sums: FloatArray) -> FloatArray:
    """Return the center and then the mean of each statistic, as shape (1 + 3 · features, K)."""
    out = np.empty((1 + 3 * len(sums), len(centers)))
    for k in range(len(centers)):
        out[0, k] = centers[k]
        for row in range(3 * len(sums)):
            out[1 + row, k] = sums[row // 3, row % 3, k] / sums[0, 0, k]
    return out


@jit
def evaluate_polynomials(columns: Columns, u: FloatArray, table: FloatArray) -> FloatArray:
    """Compute ∑ h · (A + B·d + C·d²) as shape (K, rows). `table` has c, then A, B, C for each feature."""
    out = np.empty((table.shape[1], len(u)))
    for k in range(len(out)):
        for i in range(0, len(u), simd.WIDTH):
            remaining = len(u) - i
            d, total = simd.load(u, i, remaining) - table[0, k], simd.splat(0)
            for g in range(len(columns)):
                a, b, c = table[3 * g + 1, k], table[3 * g + 2, k], table[3 * g + 3, k]
                total += simd.load(columns[g], i, remaining) * (a + d * (b + d * c))
            simd.store(out, (k, i), total, remaining)
    return out


@jit_strict
def evaluate_polynomials_double_double(
    columns: Columns, u: FloatArray, table: FloatArray, errors: FloatArray
) -> FloatArray:
    """Compute the same with ∑ h · A in double-double precision. `errors` has the table's low-order parts."""
    out, low = np.zeros((table.shape[1], len(u))), np.empty(len(u))
    for k in range(len(out)):
        high, center = out[k], table[0, k]
        low.fill(0)
        for g in range(len(columns)):
            h, a = columns[g], (table[3 * g + 1, k], errors[3 * g + 1, k])
            b, c = table[3 * g + 2, k], table[3 * g + 3, k]
            for i in range(len(u)):
                d = u[i] - center
                remainder = h[i] * d * (b + d * c)
                rounded = high[i] + h[i] * a[0] + remainder
                total = double_double.add((high[i], low[i]), double_double.multiply((h[i], 0.0), a))
                total = double_double.add(total, (remainder, 0.0))
                high[i], low[i] = total if np.isfinite(total[0]) else (rounded, 0.0)
    return out
