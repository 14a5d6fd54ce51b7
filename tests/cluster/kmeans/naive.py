"""Naive reference implementations of k-means, and test data."""

import numpy as np
import pytest
from scipy import sparse

from probkit._execution.dataset import LocalDataset
from probkit._execution.shards import Shard
from probkit._execution.threads import ThreadPool
from probkit._input.metadata import RowMetadata
from probkit._input.table import ColumnSchema

parametrize_layouts = pytest.mark.parametrize(
    "layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"]
)


def create_single_shard_dataset(X, weights=None):
    return LocalDataset(
        [Shard(X, X.shape[0], metadata=RowMetadata(weights))], ColumnSchema(X.shape[1]), ThreadPool(1)
    )


def compute_squared_distances(X, centers):
    """Sum in column order, so that ties do not depend on the order of the centers."""
    X, centers = np.asarray(X, float), np.asarray(centers, float)
    return sum((X[:, None, j] - centers[None, :, j]) ** 2 for j in range(X.shape[1]))


def compute_inertia(X, centers, weights=1.0):
    return (compute_squared_distances(X, centers).min(axis=1) * weights).sum()


def run_lloyd(X, centers, weights=None, max_iter=10_000):
    """Return (labels, centers, inertia at initialization and after each iteration)."""
    X, centers = np.asarray(X, float), np.array(centers, float)
    weights = np.ones(len(X)) if weights is None else np.asarray(weights, float)
    has_weight = weights > 0
    labels = compute_squared_distances(X, centers).argmin(axis=1)
    history = [compute_inertia(X, centers, weights)]
    for _ in range(max_iter):
        assigned_distances = compute_squared_distances(X, centers).min(axis=1)
        members = [has_weight & (labels == k) for k in range(len(centers))]
        empty = [k for k, rows in enumerate(members) if not rows.any()]
        donors = [rows for rows in members if len(np.unique(X[rows], axis=0)) > 1]
        farthest = sorted(
            (np.where(rows, assigned_distances, -1).argmax() for rows in donors),
            key=lambda i: (-assigned_distances[i], i),
        )
        for k, rows in enumerate(members):
            if rows.any():
                centers[k] = (X[rows] * weights[rows, None]).sum(axis=0) / weights[rows].sum()
        for k, i in zip(empty, farthest, strict=False):
            centers[k] = X[i]
        previous_labels, labels = labels, compute_squared_distances(X, centers).argmin(axis=1)
        history.append(compute_inertia(X, centers, weights))
        if np.array_equal(labels[has_weight], previous_labels[has_weight]):
            break
    return labels, centers, np.array(history)


def generate_blobs(n_rows, n_columns, n_blobs=6, spread=3.0, seed=0):
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(n_blobs, n_columns)) * spread / np.sqrt(n_columns)
    return means[rng.integers(n_blobs, size=n_rows)] + rng.normal(size=(n_rows, n_columns))


def run_hartigan(X, labels, weights, passes):
    """Return the labels after moving each row in turn to the cluster that minimizes the exact inertia."""

    def compute_cost(labels):
        members = [labels == k for k in np.unique(labels)]
        return sum(
            weights[rows] @ np.square(X[rows] - np.average(X[rows], 0, weights[rows])).sum(axis=1)
            for rows in members
        )

    row_indices = np.arange(len(X))
    for i in np.tile(row_indices, passes):
        labels = min((np.where(row_indices == i, k, labels) for k in np.unique(labels)), key=compute_cost)
    return labels


def load_points(shared, name):
    return np.loadtxt(shared / "points" / f"{name}.csv", delimiter=",")


def generate_separated_blobs(sizes, n_columns=2, distance=40.0):
    """Return (rows, labels) of unit-variance blobs on a line."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return np.random.default_rng(0).normal(size=(len(labels), n_columns)) + distance * labels[:, None], labels
