import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import probkit as pk
from probkit.cluster.kmeans.ordering import sort_centers
from tests.cluster.kmeans import naive


def assert_canonical(model, points):
    assert model.cluster_centers_.tolist() == sorted(model.cluster_centers_.tolist())
    assert_array_equal(
        model.labels_, naive.compute_squared_distances(points, model.cluster_centers_).argmin(axis=1)
    )


def test_ties_are_broken_by_later_columns():
    centers = np.random.default_rng(0).integers(-1, 2, (40, 3)).astype(float)
    assert sort_centers(centers).tolist() == sorted(centers.tolist())


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_seeds_agree_on_the_labels(layout):
    rng = np.random.default_rng(0)
    expected = rng.integers(4, size=200)
    points = np.array([[0, 0], [0, 50], [50, -50], [90, 0]])[expected] + rng.random((200, 2)) * [0, 1]
    for seed in range(5):
        assert_array_equal(pk.KMeans(4, random_state=seed).fit(layout(points)).labels_, expected)


def test_explicit_initial_centers_keep_their_order():
    model = pk.KMeans(2, init=[[10], [0]]).fit([[0], [1], [10], [11]])
    assert model.cluster_centers_.tolist() == [[10.5], [0.5]]


def test_tied_rows_leave_every_run_at_a_fixed_point():
    for seed in range(30):
        points = np.random.default_rng(seed).integers(4, size=(12, 2)).astype(float)
        for run in pk.KMeans(4, init="random", n_init=30, random_state=seed).fit(points).runs_:
            assert_canonical(run.model, points)
            means = [points[run.model.labels_ == label].mean(axis=0) for label in range(4)]
            assert_allclose(run.model.cluster_centers_, means, rtol=1e-14)


def test_snapshots_are_sorted_and_resume_exactly_despite_ties():
    reordered_count = 0
    for seed in range(200):
        points, snapshots = np.random.default_rng(seed).integers(5, size=(20, 2)).astype(float), []
        model = pk.KMeans(5, init="random", random_state=seed).fit(points, callback=snapshots.append)
        for snapshot in snapshots:
            assert_canonical(snapshot, points)
            reordered_count += snapshot.resume_order_ is not None
            assert_array_equal(snapshot.fit(points, resume=True).labels_, model.labels_)
            assert_allclose(snapshot.history_, model.history_, rtol=1e-12)
    assert reordered_count > 50


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_reordered_unfinished_run_is_saved(tmp_path):
    points = naive.generate_blobs(400, 3)
    model = pk.KMeans(20, init="random", max_iter=1, random_state=0).fit(points)
    assert_canonical(model, points)
    assert model.resume_order_ is not None
    pk.save(model, tmp_path / "model")
    assert_array_equal(pk.load(tmp_path / "model").resume_order_, model.resume_order_)
