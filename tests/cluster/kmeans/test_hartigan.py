import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from probkit._execution.shards import Shard
from probkit._input.metadata import RowMetadata
from probkit.cluster.kmeans import hartigan, rows, tiles
from tests.cluster.kmeans import naive
from tests.cluster.kmeans.naive import parametrize_layouts


@parametrize_layouts
@pytest.mark.parametrize(("n_rows", "n_clusters", "passes"), [(40, 4, 1), (40, 4, 4), (36, 18, 1)])
def test_hartigan_matches_the_naive_method(layout, n_rows, n_clusters, passes):
    X, weights = naive.generate_blobs(n_rows, 12), np.random.default_rng(0).uniform(0.5, 2, n_rows)
    X[np.abs(X) < 0.5] = 0
    nearest = naive.compute_squared_distances(X, X[:n_clusters]).argmin(axis=1)
    solver = hartigan.HartiganSolver(Shard(layout(X), n_rows, metadata=RowMetadata(weights=weights)))
    solver.run_passes(X[:n_clusters].copy(), passes)
    assert (solver.labels != nearest).any()
    assert_array_equal(solver.labels, naive.run_hartigan(X, nearest, weights, passes))


@pytest.mark.parametrize(("n_rows", "n_columns", "n_clusters"), [(41, 12, 4), (70, 3, 11), (700, 2, 3)])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-100, 0), (1e100, 1e106)])
def test_prefiltered_hartigan_reaches_a_local_optimum(n_rows, n_columns, n_clusters, scale, offset):
    X, weights = naive.generate_blobs(n_rows, n_columns), np.random.default_rng(0).uniform(5, 20, n_rows)
    shard = Shard(X * scale + offset, n_rows, metadata=RowMetadata(weights=weights))
    row_tiles = tiles.create_tiles(rows.get_points(shard.rows), rows.get_weights(shard))
    solver, centers = hartigan.HartiganSolver(shard, row_tiles), shard.rows[:n_clusters].copy()
    estimate, sizes = solver.run_passes(centers, 100)
    assert_array_equal(solver.labels, naive.run_hartigan(X, solver.labels, weights, 1))
    assert_allclose(sizes, np.bincount(solver.labels, weights))
    assert_allclose(estimate, naive.compute_inertia(shard.rows, centers, weights), rtol=1e-6)
