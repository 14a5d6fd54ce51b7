from itertools import product

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import probkit as pk
from probkit._execution.shards import Cost
from probkit.cluster.kmeans import partition_points, split_merge
from probkit.cluster.kmeans.coreset import create_coreset
from probkit.cluster.kmeans.lloyd import KMeansParameters, Lloyd
from probkit.cluster.kmeans.search import LocalSearch
from tests.cluster.kmeans import naive
from tests.cluster.kmeans.naive import (
    create_single_shard_dataset,
    generate_separated_blobs,
    load_points,
    parametrize_layouts,
)

BEST_KNOWN = [
    ("hw3-cluster", 5, 222.365988),
    ("hw3-cluster2", 3, 6487.004526),
    ("hw3-cluster2", 9, 859.393195),
    ("hw3-cluster3", 2, 146.888560),
    ("iris", 10, 25.83405482),
    ("ruspini", 10, 4446.282143),
    ("bavaria1", 10, 6.446483643e9),
    ("glass", 6, 72.9647),
    ("s1", 15, 8.91765e12),
    ("s3", 15, 1.688960e13),
    ("unbalance", 8, 2.144921e11),
    ("a3", 50, 2.893742e10),
    ("birch1", 100, 9.277286e13),
    ("birch2", 100, 4.567245e11),
]


@pytest.mark.parametrize(("name", "n_clusters", "best"), BEST_KNOWN)
def test_search_is_within_a_thousandth_of_the_best_known_inertia(shared, name, n_clusters, best):
    X = load_points(shared, name)
    inertias = [pk.KMeans(n_clusters, random_state=seed).fit(X).inertia_ for seed in range(10)]
    assert np.mean(inertias) == pytest.approx(best, rel=1e-3)


@parametrize_layouts
@pytest.mark.parametrize("seed", range(5))
def test_search_matches_exhaustive_enumeration(layout, seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(8, 3)), rng.exponential(size=8)
    members = (np.array(list(product(range(3), repeat=8)))[:, None] == np.arange(3)[:, None]) * weights
    explained = (np.square(members @ X).sum(axis=2) / members.sum(axis=2).clip(1e-300)).sum(axis=1)
    model = pk.KMeans(3, random_state=0).fit(layout(X), sample_weight=weights)
    assert_allclose(model.inertia_, weights @ np.square(X).sum(axis=1) - explained.max())


@parametrize_layouts
@pytest.mark.parametrize("n_rows", [200, 6000, 30_000])
def test_search_is_monotone_and_ends_at_a_fixed_point_of_lloyd(layout, n_rows):
    X = naive.generate_blobs(n_rows, 3, spread=9)
    model = pk.KMeans(7, random_state=0).fit(layout(X))
    assert (np.diff(model.history_) <= 1e-12 * model.inertia_).all()
    labels, centers, history = naive.run_lloyd(X, model.cluster_centers_)
    assert_array_equal(model.labels_, labels)
    assert_allclose(model.cluster_centers_, centers)
    assert_allclose(history, model.inertia_)


@pytest.mark.parametrize("count", [1, 4, 19])
def test_merge_clusters_matches_ward_linkage(count):
    X = naive.generate_blobs(20, 3)
    labels = pk.linkage(X, "ward").cut(20 - count)
    expected = [X[labels == k].mean(axis=0).tolist() for k in range(20 - count)]
    assert_allclose(
        sorted(split_merge.merge_clusters(X, np.ones(20), count, np.ones(20)).tolist()), sorted(expected)
    )


@parametrize_layouts
@pytest.mark.parametrize("size", [20, 500])
@pytest.mark.parametrize("spread", [1e-9, 1e-18, 1e-100])
def test_search_resolves_a_small_spread_with_a_constant_column(layout, size, spread):
    X, labels = generate_separated_blobs([size] * 12, distance=10)
    X = layout(np.column_stack([X * spread, np.full(len(X), 0.1)]))
    for seed in range(5):
        assert adjusted_rand_score(labels, pk.KMeans(12, random_state=seed).fit(X).labels_) == 1


@pytest.mark.parametrize("offset", [1e9, 1e12])
def test_search_on_sparse_rows_is_robust_to_an_offset(offset):
    X, labels = generate_separated_blobs([20] * 12, distance=8)
    X = sparse.csr_array(X + offset * (labels > 0)[:, None])
    for seed in range(10):
        assert adjusted_rand_score(labels, pk.KMeans(12, random_state=seed).fit(X).labels_) == 1


def test_coreset_estimates_the_inertia_of_arbitrary_centers():
    (X, labels), rng = generate_separated_blobs([50_000, 300, 20]), np.random.default_rng(0)
    weights = 1.0 + 2 * labels
    dataset = create_single_shard_dataset(X, weights=weights)
    _, assignment = Lloyd(dataset, False).run_e_step(KMeansParameters(X[[0, 1, 50_000]]))
    sample = create_coreset(dataset, assignment, 4000, Cost(1), rng).sample(len(X), rng)
    assert sample.size < 4400
    for centers in X[:3], X[-3:], X[[0, 50_000, -1]]:
        estimate = naive.compute_inertia(sample.rows, centers, sample.metadata.weights)
        assert estimate == pytest.approx(naive.compute_inertia(X, centers, weights), rel=0.05)


def test_search_on_a_coreset_finds_small_distant_clusters():
    X, labels = generate_separated_blobs([150_000, 2, 1, 3], distance=3000)
    assert adjusted_rand_score(labels, pk.KMeans(4, random_state=0).fit(X).labels_) == 1


def test_search_resolves_clusters_within_distant_groups():
    X, labels = generate_separated_blobs([30] * 12)
    X[labels >= 6] += 1e12
    assert adjusted_rand_score(labels, pk.KMeans(12, random_state=0).fit(X).labels_) == 1


def generate_blobs_with_remote_rows(blob_size):
    """Return two unit blobs, 8 apart, followed by 20 rows around (100, 100)."""
    means = np.repeat([[0, 0], [8, 0], [100, 100]], [blob_size, blob_size, 20], axis=0)
    return means + np.random.default_rng(0).normal(size=means.shape)


def assert_remote_rows_have_a_center(model):
    assert_allclose(model.cluster_centers_, [[0, 0], [8, 0], [100, 100]], atol=1)


@pytest.mark.parametrize(("blob_size", "seed_count"), [(3000, 40), (100_000, 40), (500_000, 5)])
def test_search_finds_twenty_remote_rows_for_every_seed(blob_size, seed_count):
    X = generate_blobs_with_remote_rows(blob_size)
    for seed in range(seed_count):
        assert_remote_rows_have_a_center(pk.KMeans(3, random_state=seed).fit(X))


@pytest.mark.parametrize("container", ["weighted", "sparse", "memmap", "dask"])
def test_search_finds_remote_rows_in_every_container(container, tmp_path):
    X, weights = generate_blobs_with_remote_rows(100_000), None
    if container == "weighted":
        weights = np.random.default_rng(1).exponential(size=len(X))
    elif container == "memmap":
        np.save(tmp_path / "X.npy", X)
        X = np.load(tmp_path / "X.npy", mmap_mode="r")
    else:
        X = sparse.csr_array(X) if container == "sparse" else da.from_array(X, (70_000, 2))
    for seed in range(5):
        assert_remote_rows_have_a_center(pk.KMeans(3, random_state=seed).fit(X, sample_weight=weights))


@parametrize_layouts
@pytest.mark.parametrize("n_columns", [2, 40])
def test_search_finds_remote_rows_that_displace_a_stable_cluster(layout, n_columns):
    X, labels = generate_separated_blobs([20_000, 20_000, 3], n_columns, distance=10)
    X[labels == 2] = -2000
    for seed in range(5):
        model = pk.KMeans(2, random_state=seed).fit(layout(X))
        assert_array_equal(model.labels_, labels != 2)


def test_search_finds_clusters_of_a_few_heavy_rows():
    X, labels = generate_separated_blobs([20_000, 20_000, 2], distance=10)
    model = pk.KMeans(2, random_state=0).fit(X, sample_weight=np.where(labels == 2, 1e4, labels * 0.1 + 1e-3))
    assert_array_equal(model.labels_, labels == 2)


@parametrize_layouts
@pytest.mark.parametrize(("size", "n_columns"), [(50, 2), (50, 100), (5000, 2), (1000, 100)])
def test_search_takes_no_random_trial_on_separated_clusters(layout, size, n_columns, monkeypatch):
    monkeypatch.delattr(LocalSearch, "_can_continue")
    X, labels = generate_separated_blobs([size] * 8, n_columns, distance=12 / np.sqrt(n_columns))
    for seed in range(5):
        assert adjusted_rand_score(labels, pk.KMeans(8, random_state=seed).fit(layout(X)).labels_) == 1
        assert adjusted_rand_score(labels, partition_points(layout(X), 8, np.random.default_rng(seed))) == 1


@parametrize_layouts
@pytest.mark.parametrize("n_rows", [300, 20_000])
@pytest.mark.parametrize("n_clusters", [5, 12])
def test_search_never_ends_above_a_smaller_fit(layout, n_rows, n_clusters, monkeypatch):
    X = layout(generate_separated_blobs([n_rows // 4] * 4)[0])
    smaller = pk.KMeans(4, random_state=0).fit(X)
    # A search that returns only centers in the first blob.
    centers = np.random.default_rng(0).normal(size=(n_clusters, 2))
    monkeypatch.setattr(LocalSearch, "_run_greedy_seeding", lambda self: self._run_lloyd(centers, 0, 0))
    monkeypatch.setattr(LocalSearch, "_measure_best", lambda self: True)
    model = pk.KMeans(n_clusters, random_state=0)
    model._smaller_fit_ = smaller._get_parameters()
    model.fit(X)
    assert len(model.runs_) == 2
    assert model.runs_[1].history[0] <= smaller.inertia_
    assert model.inertia_ < smaller.inertia_
    assert model._smaller_fit_ is None
