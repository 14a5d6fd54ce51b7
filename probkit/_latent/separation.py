"""A test of whether a partition is so well separated that no other optimum can compete with it."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import pdist

from probkit._utils.arrays import FloatArray

#: The least distance between two centers, in standard deviations of the widest cluster's longest axis.
#: The halves of one normal cluster are at most 2.7 apart, and those of a uniform one 3.5.
_MIN_SEPARATION = 4
_MIN_CLUSTER_ROWS = 10
_POWER_ITERATIONS = 2


def is_separated(points: Any, memberships: FloatArray) -> bool:
    """Test whether every cluster is narrow compared with the distance between any two.

    Merging two clusters then costs more than splitting any gains. `memberships` is one-hot, (rows, K).
    """
    counts = memberships.sum(axis=0)
    if sparse.issparse(points) or counts.min() < _MIN_CLUSTER_ROWS:
        return False
    centers = memberships.T @ points / counts[:, None]
    max_variance = pdist(centers, "sqeuclidean").min() / _MIN_SEPARATION**2
    labels = (memberships @ np.arange(len(counts))).astype(np.intp)
    residuals = points - centers[labels]
    squared_norms = np.einsum("ij,ij->i", residuals, residuals)
    total_variances = squared_norms @ memberships / counts
    if not total_variances.all():  # A cluster of equal rows suggests discrete data, where distances mislead.
        return False
    # The trace bounds the largest eigenvalue. Otherwise estimate it, starting from the farthest row.
    for cluster in np.flatnonzero(total_variances > max_variance):
        rows = residuals[labels == cluster]
        axis = rows[squared_norms[labels == cluster].argmax()]
        for _ in range(_POWER_ITERATIONS):
            axis = (rows @ axis) @ rows
            axis /= np.linalg.norm(axis)
        if np.mean((rows @ axis) ** 2) > max_variance:
            return False
    return True
