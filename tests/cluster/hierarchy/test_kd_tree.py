import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist, squareform

from probkit._execution.threads import ThreadPool
from probkit.cluster.hierarchy.kd_tree import KDTree


@pytest.mark.parametrize("n_columns", [1, 2, 3])
def test_search_is_exact_for_centroids_between_floats(n_columns):
    # At 2**52 floats are 1 apart, so the fine parts decide, and extend beyond the coarse parts' boxes.
    rng, count = np.random.default_rng(0), 2000
    origin, all_indices = 2.0**52, np.arange(count)
    points = origin + rng.integers(round(count ** (1 / n_columns)), size=(count, n_columns))
    nearest, costs = np.zeros(count, np.intp), np.full(count, np.inf)
    with ThreadPool(1) as threads:
        tree = KDTree(points, threads, movable=True)
        tree.centroids.fine[:] = rng.uniform(-0.5, 0.5, points.shape)
        tree.update_members(np.ones(count, bool))
        tree.find_neighbors(all_indices, nearest, costs)
    squared_distances = squareform(pdist(tree.centroids.coarse - origin + tree.centroids.fine, "sqeuclidean"))
    squared_distances[all_indices, all_indices] = np.inf
    assert nearest.tolist() == squared_distances.argmin(axis=1).tolist()
    assert_allclose(costs, squared_distances.min(axis=1), rtol=1e-6)
