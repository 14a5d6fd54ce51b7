"""Relocation of the centers of empty clusters."""

from typing import NamedTuple

import numpy as np

from probkit._execution.dataset import Dataset
from probkit._execution.shards import Shard
from probkit._utils.arrays import BoolArray, FloatArray, IntArray
from probkit.cluster.kmeans import rows
from probkit.cluster.kmeans.assignment import Centers, assign_labels
from probkit.cluster.kmeans.distances import compute_assigned_squared_distances


class _FarthestRows(NamedTuple):
    """The row of each cluster farthest from a target point. Empty clusters have squared distance -1."""

    squared_distances: FloatArray
    row_indices: IntArray
    values: FloatArray

    def merge(self, other: _FarthestRows) -> _FarthestRows:
        is_farther = other.squared_distances > self.squared_distances
        return _FarthestRows(
            *(np.where(is_farther, new.T, old.T).T for old, new in zip(self, other, strict=True))
        )


def find_farthest_rows(dataset: Dataset, centers: Centers) -> _FarthestRows:
    """Find the row of each cluster that is farthest from its center."""
    farthest = dataset.reduce(_find_shard_farthest_rows, centers, centers.values, centers.norms)
    return farthest._replace(values=np.ascontiguousarray(farthest.values))


def relocate_empty_clusters(
    dataset: Dataset, centers: Centers, is_empty: BoolArray, means: FloatArray, is_sparse: bool
) -> None:
    """Set the `means` of empty clusters to the farthest rows of clusters that have two distinct rows.

    Each cluster donates at most one row per iteration, and the lowest row index wins a tie.
    """
    farthest = find_farthest_rows(dataset, centers)
    values = farthest.values
    has_distinct_rows = (
        dataset.reduce(
            _find_shard_farthest_rows, centers, values, rows.compute_norms(values, is_sparse)
        ).squared_distances
        > 0
    )
    order = np.lexsort((farthest.row_indices, -farthest.squared_distances))
    for recipient, donor in zip(np.flatnonzero(is_empty), order[has_distinct_rows[order]], strict=False):
        means[recipient] = values[donor]


def _find_shard_farthest_rows(
    shard: Shard, centers: Centers, targets: FloatArray, norms: FloatArray
) -> _FarthestRows:
    labels = assign_labels(shard, centers)
    squared_distances = compute_assigned_squared_distances(shard, labels, targets, norms)
    if shard.metadata.weights is not None:
        squared_distances[shard.metadata.weights == 0] = -1
    maxima, row_indices = np.full(len(targets), -1.0), np.full(len(targets), shard.size - 1)
    np.maximum.at(maxima, labels, squared_distances)
    maximal_rows = np.flatnonzero(squared_distances == maxima[labels])
    np.minimum.at(row_indices, labels[maximal_rows], maximal_rows)
    return _FarthestRows(
        maxima, shard.first_row + row_indices, rows.gather_dense_rows(shard.rows, row_indices)
    )
