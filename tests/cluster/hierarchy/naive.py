"""Naive reference implementations of linkage."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

METHODS = ("single", "complete", "average", "ward")


def compute_cluster_distance(a, b, method):
    if method == "ward":
        difference = (a - a[0]).mean(axis=0) - (b - a[0]).mean(axis=0)
        return np.sqrt(2 * len(a) * len(b) / (len(a) + len(b))) * np.linalg.norm(difference)
    return {"single": np.min, "complete": np.max, "average": np.mean}[method](cdist(a, b))


def assert_each_merge_is_a_nearest_pair(matrix, X, method):
    """Check a property of every correct result, however ties are broken."""
    n = len(X)
    members = {point: [point] for point in range(n)}
    distances = np.full((2 * n - 1, 2 * n - 1), np.inf)
    distances[:n, :n] = np.where(np.eye(n), np.inf, cdist(X, X))
    assert matrix.shape == (n - 1, 4)
    for new, (a, b, height, size) in enumerate(matrix, n):
        a, b = int(a), int(b)
        assert_allclose([distances[a, b], distances.min()], height, rtol=1e-12)
        union = members.pop(a) + members.pop(b)
        assert size == len(union)
        distances[[a, b]] = distances[:, [a, b]] = np.inf
        for other, points in members.items():
            distances[new, other] = distances[other, new] = compute_cluster_distance(
                X[union], X[points], method
            )
        members[new] = union


def list_clusters(labels):
    return sorted(np.flatnonzero(labels == label).tolist() for label in set(labels))
