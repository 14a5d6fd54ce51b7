"""A coreset: a weighted sample that replaces data too large for the local search.

A uniform sample could miss a small, distant cluster that dominates the inertia. Rows are therefore sampled
by their fraction of a pilot clustering's inertia and cluster weight, and weighted by the inverse
probability.
"""

import numpy as np

from probkit._execution.dataset import Dataset
from probkit._execution.shards import Cost, Shard
from probkit._execution.subsampling import concatenate_shards, draw_bernoulli_sample
from probkit._utils.arrays import FloatArray
from probkit.cluster.kmeans import numeric_range
from probkit.cluster.kmeans.assignment import Centers, assign_labels
from probkit.cluster.kmeans.distances import compute_assigned_squared_distances
from probkit.cluster.kmeans.lloyd import AssignmentResult


def compute_coreset_size(n_clusters: int, values_per_row: float) -> int:
    """Return 384 rows per cluster, at least 8192, reduced for wide data to about 2**24 values."""
    return int(max(min(max(8192, 384 * n_clusters), 2**24 / values_per_row), 32 * n_clusters))


def create_coreset(
    dataset: Dataset, assignment: AssignmentResult, size: int, cost: Cost, rng: np.random.Generator
) -> Dataset:
    """Sample about `size` rows into an in-memory dataset, given their `assignment` to pilot centers."""
    cluster_weights, inertias = assignment.copy_moments()
    n_clusters, inertia = len(inertias), inertias.sum()
    cluster_rates = (
        1 / (n_clusters * cluster_weights.clip(1e-12 * cluster_weights.sum())) + 1 / cluster_weights.sum()
    )
    distance_rate = 1 / inertia if inertia > numeric_range.MIN_MAGNITUDE**2 else 0.0
    seed = int(rng.integers(2**63))
    shards = dataset.reduce(
        _sample_shard, assignment.centers, cluster_rates * size / 3, distance_rate * size / 3, seed
    )
    return dataset.create_local_dataset(concatenate_shards(shards), cost)


def _sample_shard(
    shard: Shard, centers: Centers, cluster_rates: FloatArray, distance_rate: float, seed: int
) -> list[Shard]:
    labels, weights = assign_labels(shard, centers), shard.get_weights()
    rates = cluster_rates[labels] + distance_rate * compute_assigned_squared_distances(
        shard, labels, centers.values, centers.norms
    )
    return draw_bernoulli_sample(shard, rates * weights, seed, np.maximum(1 / rates, weights))
