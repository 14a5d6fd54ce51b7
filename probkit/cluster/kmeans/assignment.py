"""Assignment of rows to their nearest centers, with bounds cached on each shard between iterations."""

import numpy as np

from probkit._compiler import simd
from probkit._execution.dataset import Dataset
from probkit._execution.shards import Shard
from probkit._utils.arrays import Array, FloatArray
from probkit.cluster.kmeans import elkan, hamerly, rows

# Elkan's bounds (one per row and center) cost less than the distances they save from this n_columns and
# this n_clusters * n_columns**2: 7 centers of 784 columns, or 250 of 128.
_ELKAN_MIN_COLUMNS, _ELKAN_MIN_WORK = 100, 4e6
_ELKAN_MAX_BYTES = 2**29


class Centers:
    """Centers, with the norms and the float32 table that the sparse kernels need."""

    __slots__ = "norms", "table", "values"

    def __init__(self, values: FloatArray, is_sparse: bool) -> None:
        self.values, self.norms = values, rows.compute_norms(values, is_sparse)
        self.table = hamerly.create_sparse_table(values, self.norms) if is_sparse else None


#: Centers, and the labels and bounds that are valid for them.
_CachedAssignment = tuple[FloatArray, Array, tuple[Array, ...]]


def should_use_elkan(dataset: Dataset, n_clusters: int, is_sparse: bool) -> bool:
    """Return whether Elkan's bounds are faster than Hamerly's and fit in `_ELKAN_MAX_BYTES`."""
    n_columns, byte_count = dataset.columns.count, dataset.n_rows * (n_clusters + simd.FLOAT32_WIDTH) * 4
    is_faster = (
        not is_sparse and n_columns >= _ELKAN_MIN_COLUMNS and n_clusters * n_columns**2 >= _ELKAN_MIN_WORK
    )
    return is_faster and dataset.in_memory and byte_count <= _ELKAN_MAX_BYTES


def assign_labels(shard: Shard, centers: Centers, use_elkan: bool = False) -> Array:
    """Return each row's nearest center, as int16 if possible. The array is cached: do not modify it."""
    shard.cache["k-means"] = assignment = _pop_assignment(shard, centers, use_elkan)
    return assignment[1]


def assign_unchecked_labels(shard: Shard, centers: Centers) -> tuple[Array, Array]:
    """Return the labels and the indices of rows the prefilter left undecided. Any value is safe."""
    _, labels, (gaps,) = _pop_assignment(shard, centers, use_elkan=False)
    return labels, np.flatnonzero(~(gaps > 0))


def compute_label_changes(
    shard: Shard, previous_centers: Centers | None, centers: Centers, use_elkan: bool
) -> list[tuple[rows.Points, FloatArray, Array, Array]]:
    """Return [(points, weights, previous labels, labels)], in a list so that shard results concatenate.

    If `previous_centers` is None, the previous labels are -1.
    """
    points = rows.get_points(shard.rows)
    if previous_centers is None:
        labels = assign_labels(shard, centers, use_elkan)
        (previous_labels := labels.copy()).fill(-1)
    else:
        _, previous_labels, bounds = _pop_assignment(shard, previous_centers, use_elkan)
        labels = previous_labels.copy()
        shard.cache["k-means"] = _update_assignment(points, previous_centers.values, centers, labels, bounds)
    return [(points, rows.get_weights(shard), previous_labels, labels)]


def _pop_assignment(shard: Shard, centers: Centers, use_elkan: bool) -> _CachedAssignment:
    """Return the assignment to `centers`, removed from the cache so that no partial update is visible."""
    cached = shard.cache.pop("k-means", None)
    if cached is not None and (
        cached[0] is centers.values or cached[0].tobytes() == centers.values.tobytes()
    ):
        return cached
    del cached
    n_clusters = len(centers.values)
    labels = np.zeros(shard.size, np.int16 if n_clusters < 2**15 else np.int32)
    bounds: tuple[Array, ...] = (np.zeros(shard.size, np.float32),)
    if use_elkan:
        bounds += (elkan.create_lower_bounds(shard.size, n_clusters),)
    return _update_assignment(rows.get_points(shard.rows), centers.values, centers, labels, bounds)


def _update_assignment(
    points: rows.Points,
    previous_centers: FloatArray,
    centers: Centers,
    labels: Array,
    bounds: tuple[Array, ...],
) -> _CachedAssignment:
    values = centers.values
    if centers.table is not None:
        hamerly.update_sparse_labels(
            points, previous_centers, values, centers.norms, centers.table, labels, *bounds
        )
    elif len(bounds) == 2:
        elkan.update_labels(points, previous_centers, values, centers.norms, labels, *bounds)
    else:
        hamerly.update_dense_labels(points, previous_centers, values, centers.norms, labels, bounds[0])
    return values, labels, bounds
