"""Silhouette scores of several clusterings of the same rows, from one distance matrix."""

import numpy as np
from scipy import sparse

from probkit._execution.dataset import Dataset
from probkit._execution.shards import Shard
from probkit._utils.arrays import Array, FloatArray, IntArray
from probkit.cluster.kmeans import rows
from probkit.cluster.kmeans.distances import compute_squared_distances

_BLOCK_SIZE = 64  # Rows converted to dense at a time.
_MAX_SAMPLE_SIZE = 3000


def sample_silhouette_rows(
    table_dataset: Dataset, weights: FloatArray | None, rng: np.random.Generator
) -> Shard:
    """Return all rows of positive weight, or a weighted sample if there are too many."""
    if weights is None:
        return table_dataset.sample(_MAX_SAMPLE_SIZE, rng)
    row_indices = np.flatnonzero(weights)
    sample_weights: Array = weights[row_indices]
    if len(row_indices) > _MAX_SAMPLE_SIZE:
        draws = rng.choice(row_indices, _MAX_SAMPLE_SIZE, p=sample_weights / sample_weights.sum())
        row_indices, sample_weights = np.unique(draws, return_counts=True)
    return table_dataset.gather_rows(row_indices).replace_metadata(weights=sample_weights)


def compute_silhouettes(sample: Shard, clusterings: list[IntArray]) -> FloatArray:
    """Compute the weighted mean silhouette of each clustering; NaN if it has one cluster."""
    matrix, weights = sample.rows.to_numeric_array(), sample.get_weights()
    distances = np.empty((sample.size, sample.size))
    for start in range(0, sample.size, _BLOCK_SIZE):
        block = rows.gather_dense_rows(matrix, np.arange(start, min(start + _BLOCK_SIZE, sample.size)))
        distances[:, start : start + _BLOCK_SIZE] = compute_squared_distances(matrix, block)
    np.sqrt(distances, out=distances)
    return np.array([_compute_mean_silhouette(distances, labels, weights) for labels in clusterings])


def _compute_mean_silhouette(distances: FloatArray, labels: IntArray, weights: FloatArray) -> float:
    """Average (b − a) / max(a, b) over the rows, with 0 for a row in a singleton cluster.

    a is the row's mean distance to the other rows of its cluster, and b that to the nearest other cluster.
    """
    distinct_labels, labels = np.unique(labels, return_inverse=True)
    if len(distinct_labels) < 2:
        return np.nan
    row_indices = np.arange(len(labels))
    totals = sparse.csr_array((weights, (labels, row_indices))) @ distances
    cluster_weights = np.bincount(labels, weights)
    # A weight above 1 counts as duplicate rows.
    other_weights = cluster_weights[labels] - weights.clip(max=1)
    intra_distances = totals[labels, row_indices] / np.where(other_weights > 0, other_weights, 1)
    totals[labels, row_indices] = np.inf
    inter_distances = (totals / cluster_weights[:, None]).min(axis=0)
    denominators = np.maximum(intra_distances, inter_distances)
    scores = np.divide(
        inter_distances - intra_distances,
        denominators,
        out=np.zeros(len(labels)),
        where=(other_weights > 0) & (denominators > 0),
    )
    return float(np.average(scores, weights=weights))
