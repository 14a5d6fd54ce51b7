"""Rules for comparing Gaussian fits, whose density grows without bound as a covariance shrinks.

Covariances are (K, d, d) or (K, d, 1).
"""

import numpy as np

from probkit._utils.arrays import Array, FloatArray
from probkit.families.gaussian import floor
from probkit.families.kernels.cholesky import factorize_cholesky

#: In squared resolutions. At this variance, density × resolution sums to 1 ± 1e-4 over the grid, so it acts
#: as the probability of a rounding bin, and splitting two or three adjacent levels lowers the likelihood.
_BIN_VARIANCE = 1 / 2
#: The same for a two-level column: the smallest variance at which splitting its levels cannot raise the
#: likelihood of a mixture. A larger one would outweigh the transitions of an HMM on an on/off signal.
_TWO_LEVEL_BIN_VARIANCE = 1 / 4
#: Two-level columns whose squared correlations sum to more, such as a one-hot code, keep _BIN_VARIANCE.
_MAX_SQUARED_CORRELATION = 0.1
#: A component is undersampled if it has fewer than _ROW_FACTOR times the d + 1 rows that determine a
#: covariance, and less than _MIN_VARIANCE_RATIO of the pooled variance in some direction.
_ROW_FACTOR, _MIN_VARIANCE_RATIO = 3, 3e-3
#: A component is separated from another if its Mahalanobis distance exceeds √d by this much.
_MIN_SEPARATION = 4


def compute_bin_variance(sample: Array, resolution: FloatArray) -> FloatArray:
    """Compute the variance at which each column's density acts as the probability of a rounding bin."""
    bin_variance = _BIN_VARIANCE * resolution**2
    spans = np.fmax.reduce(sample).astype(np.float64) - np.fmin.reduce(sample)
    two_level = np.flatnonzero((spans > 0) & (spans < 1.5 * resolution))
    # With more columns, sampling noise alone exceeds the threshold on the correlations.
    if 0 < len(two_level) <= 1 + _MAX_SQUARED_CORRELATION * len(sample):
        values = sample[:, two_level].astype(np.float64)
        centered = np.nan_to_num(values - np.nanmean(values, axis=0)) / spans[two_level]
        centered /= np.linalg.norm(centered, axis=0)
        is_uncorrelated = np.square(centered.T @ centered).sum(axis=0) - 1 < _MAX_SQUARED_CORRELATION
        bin_variance[two_level[is_uncorrelated]] *= _TWO_LEVEL_BIN_VARIANCE / _BIN_VARIANCE
    return bin_variance


def regularize_covariances(covariances: FloatArray, bin_variance: FloatArray) -> FloatArray:
    """Floor the variance at that of a rounding bin. Return `covariances` itself if nothing changes."""
    if covariances.shape[2] == 1 and (covariances[:, :, 0] >= bin_variance[: covariances.shape[1]]).all():
        return covariances
    return floor.apply_floor(covariances, bin_variance, None)


def find_spurious_component(means: FloatArray, covariances: FloatArray, row_counts: FloatArray) -> int | None:
    """Return the index of an undersampled component that is singular or lies inside another, if any.

    By chance, a few rows always lie near a point or a plane, at a scale far above the resolution.
    """
    dimension, rounded_counts = covariances.shape[2], np.rint(row_counts)
    candidates = np.flatnonzero((rounded_counts > 0) & (rounded_counts < _ROW_FACTOR * (dimension + 1)))
    if not len(candidates):
        return None
    threshold = _MIN_VARIANCE_RATIO * np.tensordot(row_counts / row_counts.sum(), covariances, 1)
    for index in candidates.tolist():
        excess = covariances[index] - threshold
        if excess.min() > 0 if dimension == 1 else factorize_cholesky(excess[None]):
            continue
        distances = _compute_distances(means[index], means, covariances)[row_counts > row_counts[index]]
        if rounded_counts[index] <= dimension or (distances < means.shape[1] ** 0.5 + _MIN_SEPARATION).any():
            return index
    return None


def _compute_distances(point: FloatArray, means: FloatArray, covariances: FloatArray) -> FloatArray:
    """Compute the Mahalanobis distance of `point` from each component."""
    offsets = (point - means)[:, :, None]
    scaled = offsets / covariances if covariances.shape[2] == 1 else np.linalg.solve(covariances, offsets)
    return np.sqrt((offsets * scaled).sum(axis=(1, 2)).clip(0))
