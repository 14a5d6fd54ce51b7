"""Column standardization, for the points that initialization clusters."""

import numpy as np

from probkit._utils.arrays import Array, FloatArray


def standardize_columns(x: Array) -> FloatArray:
    """Scale each column to mean 0 and variance 1, and replace NaN by 0."""
    is_observed = ~np.isnan(x)
    counts = np.maximum(is_observed.sum(axis=0), 1)
    centered = np.where(is_observed, x - np.fmin.reduce(x, axis=0).astype(np.float64), 0)
    centered -= is_observed * (centered.sum(axis=0) / counts)
    deviations = np.sqrt(np.einsum("ij,ij->j", centered, centered) / counts)
    return centered / np.where(deviations > 0, deviations, 1)
