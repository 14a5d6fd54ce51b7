"""Checks that the data and the inertia stay within the range of float64."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from probkit._compiler.jit import jit
from probkit._execution.dataset import Dataset
from probkit._execution.shards import Shard
from probkit._utils.arrays import FloatArray, IntArray
from probkit.cluster.kmeans import moments, rows
from probkit.cluster.kmeans.assignment import Centers, assign_labels
from probkit.cluster.kmeans.distances import compute_assigned_squared_distances, compute_squared_distances
from probkit.cluster.kmeans.empty_clusters import find_farthest_rows

MAX_MAGNITUDE, MIN_MAGNITUDE = 1e140, 1e-140
_UNDERFLOW_DISTANCE = 1e-150  # The square of a smaller distance loses precision.
_UNDERFLOW_SCALE = 2.0**600  # Large enough that the smallest float64 can be squared.


def validate_shard(shard: Shard) -> Shard:
    """Convert a shard of a table to a shard of finite numbers whose inertia cannot overflow."""
    max_weight = float(shard.metadata.weights.max(initial=1)) if shard.metadata.weights is not None else 1.0
    if max_weight > MAX_MAGNITUDE:
        raise ValueError(
            f"sample_weight contains {max_weight:g}, above the maximum of {MAX_MAGNITUDE:g}. Rescale it."
        )
    return shard.replace(
        rows=shard.rows.to_numeric_array(max_magnitude=MAX_MAGNITUDE / math.sqrt(max_weight))
    )


def are_rows_in_range(matrix: Any, row_indices: IntArray) -> bool:
    """Return whether the rows at `row_indices` are finite and within `MAX_MAGNITUDE`."""
    return _are_points_in_range(rows.get_points(matrix), row_indices) if len(row_indices) else True


@jit
def _are_points_in_range(points: rows.Points, row_indices: IntArray) -> bool:
    in_range = True
    for i in row_indices:
        for index in rows.get_entry_range(points, i):
            in_range &= abs(rows.get_entry(points, i, index)[1]) <= MAX_MAGNITUDE
    return in_range


def check_inertia_underflow(
    inertia: float,
    dataset: Dataset,
    centers: Centers,
    cluster_statistics: FloatArray,
    shift: FloatArray | None,
) -> None:
    """Raise if the inertia is below the underflow limit or the rounding error of sparse sums.

    Either could hide differences between rows, unless all rows in each cluster are identical.
    """
    rounding_error = 0.0
    if shift is not None:
        squared_norms = np.square(centers.values - shift).sum(axis=1) if shift.any() else centers.norms[:, 0]
        # A center equal to all its rows adds no rounding error, whatever its magnitude.
        inexact_weights = cluster_statistics[:, moments.WEIGHT] * (cluster_statistics[:, moments.INERTIA] > 0)
        rounding_error = float(
            inexact_weights * squared_norms @ (cluster_statistics[:, moments.COUNT] * 2.0**-53) ** 2
        )
    if inertia >= max(MIN_MAGNITUDE**2, rounding_error):
        return
    if distinct_rows := dataset.reduce(
        _find_first_distinct_row, centers, find_farthest_rows(dataset, centers).values
    ):
        raise ValueError(
            f"row {distinct_rows[0]} of X differs from others in its cluster, but "
            + (
                f"every such distance, times the root of its weight, is below {MIN_MAGNITUDE:g}, so J is "
                "beyond the range of floating point. Rescale the data or the weights, or round the data."
                if inertia < MIN_MAGNITUDE**2
                else "every such distance is lost in the rounding of sparse sums. Pass X.toarray(), or "
                "round the data."
            )
        )


def _find_first_distinct_row(shard: Shard, centers: Centers, representatives: FloatArray) -> list[int]:
    """Return the index of the first row that differs from its cluster's representative, if any."""
    labels, differs = assign_labels(shard, centers), np.zeros(shard.size, bool)
    for matrix, targets in (
        (shard.rows, representatives),
        (_scale_tiny_values(shard.rows), _scale_tiny_values(representatives)),
    ):
        norms = rows.compute_norms(targets, sparse.issparse(matrix))
        differs |= compute_assigned_squared_distances(shard.replace(rows=matrix), labels, targets, norms) > 0
    distinct_rows = np.flatnonzero(differs & (shard.get_weights() > 0))
    return [shard.first_row + row for row in distinct_rows[:1].tolist()]


def compute_distances(matrix: Any, centers: FloatArray, out: FloatArray | None = None) -> FloatArray:
    """Compute the distance from every row to every center, even where its square underflows."""
    distances = compute_squared_distances(matrix, centers, out)
    if np.sqrt(distances, out=distances).min() < _UNDERFLOW_DISTANCE:
        affected_rows = np.flatnonzero((underflowed := distances < _UNDERFLOW_DISTANCE).any(axis=1))
        squared_distances = compute_squared_distances(
            _scale_tiny_values(matrix[affected_rows]), _scale_tiny_values(centers)
        )
        distances[underflowed] = np.sqrt(squared_distances[underflowed[affected_rows]]) / _UNDERFLOW_SCALE
    return distances


def _scale_tiny_values(matrix: Any) -> Any:
    """Scale up tiny values and zero the rest, which are equal in points this close together."""
    scaled = matrix.astype(np.float64)
    values = scaled.data if sparse.issparse(scaled) else scaled
    values *= np.where(np.abs(values) < _UNDERFLOW_DISTANCE * 2.0**54, _UNDERFLOW_SCALE, 0)
    return scaled
