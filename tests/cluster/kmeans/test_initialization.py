from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import probkit as pk
from probkit.cluster.kmeans import partition_points, rows, tiles
from probkit.cluster.kmeans.seeding import Seeder
from tests.cluster.kmeans import naive
from tests.cluster.kmeans.naive import (
    create_single_shard_dataset,
    generate_separated_blobs,
    load_points,
    parametrize_layouts,
)


def test_greedy_seeding_has_lower_inertia_than_plain_seeding():
    X, rng = naive.generate_blobs(500, 2, spread=30), np.random.default_rng(0)
    baseline, greedy = (
        np.mean(
            [
                naive.compute_inertia(
                    X, Seeder(create_single_shard_dataset(X)).draw_kmeans_plus_plus(6, rng, n_local_trials)
                )
                for _ in range(50)
            ]
        )
        for n_local_trials in (1, 4)
    )
    assert greedy < 0.8 * baseline


@pytest.mark.parametrize("n_clusters", [3, 25])
def test_tiled_seeding_draws_one_row_of_positive_weight_from_each_blob(n_clusters):
    X, labels = generate_separated_blobs([7] * n_clusters, distance=1000)
    weights = np.arange(len(X)) % 3.0
    row_tiles = tiles.create_tiles(rows.get_points(X), rows.get_points(weights))
    for seed in range(20):
        row_indices = tiles.draw_greedy_seeds(row_tiles.values, n_clusters, np.random.default_rng(seed))
        assert_array_equal(np.sort(labels[row_indices]), np.arange(n_clusters))
        assert weights[row_indices].all()


@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
@pytest.mark.parametrize("n_rows", [300, 40_000])
def test_rows_of_zero_weight_receive_no_center(init, n_rows):
    X, labels = generate_separated_blobs([6, n_rows])
    model = pk.KMeans(3, init=init, random_state=0).fit(X, sample_weight=labels == 0)
    assert model.cluster_centers_.max() < 10


@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
def test_seeded_results_are_independent_of_n_jobs(init):
    X = naive.generate_blobs(40_000, 24, spread=20)
    serial, parallel = (pk.KMeans(6, init=init, random_state=3, n_jobs=n_jobs).fit(X) for n_jobs in (1, 4))
    assert_array_equal(serial.history_, parallel.history_)
    assert_array_equal(serial.cluster_centers_, parallel.cluster_centers_)


@parametrize_layouts
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_seeding_matches_its_theoretical_distribution(layout, init):
    X, weights = np.array([[0.0], [1.0], [3.0]]), np.array([1.0, 2.0, 1.0])
    with pytest.warns(ConvergenceWarning):
        model = pk.KMeans(2, init=init, n_init=3000, max_iter=0, random_state=0).fit(
            layout(X), sample_weight=weights
        )
    pair_counts = Counter(tuple(run.model.cluster_centers_[:, 0]) for run in model.runs_)
    relative_probabilities = weights * (
        naive.compute_squared_distances(X, X) if init == "k-means++" else 1 - np.eye(3)
    )
    probabilities = (
        weights[:, None]
        / weights.sum()
        * relative_probabilities
        / relative_probabilities.sum(axis=1, keepdims=True)
    )
    # The centers are sorted, so the order of the draws is lost.
    probabilities = np.triu(probabilities + probabilities.T)
    pairs = np.argwhere(probabilities)
    observed = [pair_counts[tuple(X[pair, 0])] for pair in pairs]
    assert stats.chisquare(observed, 3000 * probabilities[probabilities > 0]).pvalue > 1e-3


@pytest.mark.parametrize(("init", "mean", "error"), [("random", 249.6, 4.7), ("k-means++", 237.4, 3.5)])
def test_200_restarts_find_the_optimum_and_keep_every_run(shared, init, mean, error):
    X = load_points(shared, "hw3-cluster")
    model = pk.KMeans(5, init=init, n_init=200, random_state=0).fit(X)
    assert model.inertia_ == pytest.approx(222.365988, abs=1e-6)
    assert len(model.runs_) == 200
    assert np.mean([run.objective for run in model.runs_]) == pytest.approx(mean, abs=3 * error)


@parametrize_layouts
@pytest.mark.parametrize("search", [True, False])
def test_partition_recovers_separate_blobs(layout, search):
    X, labels = generate_separated_blobs([50, 20, 70], distance=1000)
    assert (
        adjusted_rand_score(labels, partition_points(layout(X), 3, np.random.default_rng(0), search=search))
        == 1
    )


@parametrize_layouts
@pytest.mark.parametrize("search", [True, False])
def test_partition_accepts_more_clusters_than_rows(layout, search):
    labels = partition_points(
        layout(np.array([[1.0], [1.0], [4.0]])), 5, np.random.default_rng(0), np.ones(3), search
    )
    assert labels[0] == labels[1] != labels[2]


@parametrize_layouts
@pytest.mark.parametrize("n_rows", [200, 6000, 110_000])
def test_partition_without_search_is_three_lloyd_iterations_at_any_weight_scale(layout, n_rows):
    X, weights = naive.generate_blobs(n_rows, 3), np.random.default_rng(0).exponential(size=n_rows)
    seeds = Seeder(create_single_shard_dataset(X, weights=weights)).draw_kmeans_plus_plus(
        5, np.random.default_rng(1)
    )
    labels = partition_points(layout(X), 5, np.random.default_rng(1), weights * 1e-305, search=False)
    assert_array_equal(labels, naive.run_lloyd(X, seeds, weights, max_iter=3)[0])
