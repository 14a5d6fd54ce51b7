import numpy as np
import pytest
from numpy.testing import assert_allclose

from probkit._execution.shards import Shard
from probkit._input.metadata import RowMetadata
from probkit.cluster.kmeans.separation import measure_separation
from probkit.cluster.kmeans.split_merge import Trial
from tests.cluster.kmeans import naive
from tests.cluster.kmeans.naive import generate_separated_blobs, parametrize_layouts


def measure_partition(X, labels, layout=np.asarray, weights=None):
    weights = np.ones(len(X)) if weights is None else weights
    centers = np.array([np.average(X[labels == k], 0, weights[labels == k]) for k in np.unique(labels)])
    inertias = np.bincount(labels, weights * np.square(X - centers[labels]).sum(axis=1))
    trial = Trial(inertias.sum(), centers, np.bincount(labels, weights), inertias, labels.astype(np.int32))
    return trial, measure_separation(Shard(layout(X), len(X), metadata=RowMetadata(weights)), trial)


@parametrize_layouts
@pytest.mark.parametrize("scale", [1e-130, 1.0, 1e130])
def test_costs_and_gains_match_the_inertia_of_the_moves(layout, scale):
    X, blobs = generate_separated_blobs([60, 30, 40, 50], n_columns=20, distance=5)
    X, labels = X * scale, np.maximum(blobs - 1, 0)
    weights = np.random.default_rng(0).exponential(size=len(X))
    trial, separation = measure_partition(X, labels, layout, weights)
    merged = measure_partition(X, np.minimum(labels, 1), layout, weights)[0]
    split = measure_partition(X, blobs, layout, weights)[0]
    residuals = (X - trial.centers[0])[labels == 0] * np.sqrt(weights[labels == 0, None])
    assert_allclose(separation.merge_costs[2], merged.objective - trial.objective)
    assert_allclose(separation.gain_bounds[0], np.linalg.norm(residuals, 2) ** 2, rtol=1e-3)
    assert_allclose(separation.gains[0], trial.objective - split.objective, rtol=1e-3)
    assert_allclose(np.sort(separation.split_centers[0], axis=0), split.centers[:2], atol=0.1 * scale)
    assert not separation.is_stable


@parametrize_layouts
@pytest.mark.parametrize("n_columns", [1, 2, 200])
def test_separated_blobs_are_stable(layout, n_columns):
    X, labels = generate_separated_blobs([100] * 4, n_columns, distance=10 / np.sqrt(n_columns))
    separation = measure_partition(X, labels, layout)[1]
    assert separation.is_stable
    assert separation.uncertain_fraction == 0


@pytest.mark.parametrize("shape", [(2000, 1), (2000, 2), (30, 200)])
def test_partitions_of_uniform_noise_are_uncertain(shape):
    X = np.random.default_rng(0).random(shape)
    separation = measure_partition(X, naive.run_lloyd(X, X[:4])[0])[1]
    assert not separation.is_stable
    assert separation.uncertain_fraction > 0.9
