"""How well a partition's clusters are separated, and what a merge would cost or a split would gain.

A split in two gains at most the largest eigenvalue of the cluster's scatter matrix. It is estimated by power
iteration from the cluster's farthest row, so a few distant rows are found as well as two merged clusters.
"""

from typing import NamedTuple

import numpy as np

from probkit._compiler.jit import disable_reference_counting, jit, jit_inline
from probkit._execution.shards import Shard
from probkit._utils.arrays import Array, FloatArray, IntArray
from probkit.cluster.kmeans import rows
from probkit.cluster.kmeans.split_merge import Trial

#: No move can gain if every merge costs this many times the largest bound on a split's gain.
_MERGE_MARGIN = 2.0
#: The distance to the nearest center, in standard deviations along that direction, from which a cluster is
#: isolated. Uniform data gives 3.5 to 3.8.
_MIN_ISOLATION = 5.0
_NOISE_MARGIN = 1.5  # Optimization inflates the distances that noise causes.
#: A split gains this fraction of its bound only in a bimodal cluster: a Gaussian gives 0.64, a uniform 0.75.
_BIMODAL_GAIN_FRACTION = 0.8
_POWER_ITERATIONS = 3
_BIN_COUNT = 32  # The thresholds that are tried for a split along one direction.
# The rows of a kernel's `results`, which has one column per cluster.
_MERGE_COST, _NEIGHBOR_DISTANCE, _NEIGHBOR_SCATTER, _GAIN_BOUND, _GAIN, _RADIUS, _OFFSET, _MOMENT = range(8)


class Separation(NamedTuple):
    """Properties of a trial and of each of its clusters."""

    #: The inertia increase of its cheapest merge.
    merge_costs: FloatArray
    #: An estimate of the most that a split could gain.
    gain_bounds: FloatArray
    #: The gain of the best split found, and the two centers that result from it.
    gains: FloatArray
    split_centers: FloatArray
    #: Whether neither a moved boundary nor a split with a merge can lower the inertia.
    is_stable: bool
    #: The fraction of the inertia that either kind of move could affect.
    uncertain_fraction: float

    def split_best_clusters(self, centers: FloatArray) -> FloatArray:
        """Split the clusters that gain more than as many merges would cost, and at least one."""
        costs = np.sort(self.merge_costs)[::2]  # Both clusters of a pair have its cost.
        order = np.argsort(-self.gains, kind="stable")[: len(costs)]
        parents = order[: max(np.count_nonzero(self.gains[order] > costs), 1)]
        centers = np.concatenate((centers, self.split_centers[parents, 1]))
        centers[parents] = self.split_centers[parents, 0]
        return centers


def measure_separation(shard: Shard, trial: Trial) -> Separation:
    """Measure the clusters of `trial`, which partitions the rows of `shard`."""
    centers = trial.centers
    results, neighbors = _compare_centers(centers, trial.sizes)
    results[_GAIN_BOUND] = trial.inertias
    split_centers = np.empty((len(centers), 2, centers.shape[1]))
    _measure_clusters(
        rows.get_points(shard.rows),
        rows.get_weights(shard),
        trial.labels,
        centers,
        rows.compute_norms(centers, not isinstance(shard.rows, np.ndarray)),
        trial.inertias,
        centers[neighbors] - centers,
        np.empty_like(centers),
        np.empty((len(centers), _BIN_COUNT, 2)),
        np.empty_like(neighbors),
        split_centers,
        results,
    )
    merge_costs, gain_bounds = results[_MERGE_COST], results[_GAIN_BOUND]
    is_stable, uncertain_inertia = _assess_clusters(
        trial.sizes, trial.inertias, shard.size, neighbors, results
    )
    return Separation(
        merge_costs,
        gain_bounds,
        results[_GAIN],
        split_centers,
        is_stable,
        uncertain_inertia / (trial.objective or 1),
    )


def is_stable_on_all_rows(
    sample_trial: Trial, separation: Separation, sizes: FloatArray, inertias: FloatArray
) -> bool:
    """Return whether a partition that is stable on a sample is stable with the clusters' true moments.

    Any inertia beyond the sample's indivisible part counts as a gain, since unsampled rows may cause it.
    """
    indivisible_variances = (sample_trial.inertias - separation.gain_bounds) / sample_trial.sizes
    merge_costs = _compare_centers(sample_trial.centers, sizes)[0][_MERGE_COST]
    return bool(merge_costs.min() > _MERGE_MARGIN * (inertias - sizes * indivisible_variances).max())


@disable_reference_counting
@jit
def _assess_clusters(
    sizes: FloatArray, inertias: FloatArray, n_rows: int, neighbors: IntArray, results: FloatArray
) -> tuple[bool, float]:
    """Return whether the partition is stable, and the inertia that a move could affect."""
    min_merge_cost, row_variance, is_stable, uncertain_inertia = np.inf, 0.0, True, 0.0
    for k in range(len(sizes)):
        min_merge_cost = min(min_merge_cost, results[_MERGE_COST, k])
        row_variance += inertias[k] / max(n_rows - len(sizes), 1)
    for k in range(len(sizes)):
        # With few rows per column, sampling noise alone separates the means of an arbitrary partition.
        noise = _NOISE_MARGIN * (row_variance / sizes[k] + row_variance / sizes[neighbors[k]])
        distance, gain_bound = results[_NEIGHBOR_DISTANCE, k] - noise, results[_GAIN_BOUND, k]
        if not distance * sizes[k] > _MIN_ISOLATION**2 * results[_NEIGHBOR_SCATTER, k]:
            is_stable, uncertain_inertia = False, uncertain_inertia + inertias[k]
        elif not min_merge_cost > _MERGE_MARGIN * gain_bound:
            is_stable = False
            # A cluster that consists of smaller ones can be regrouped in many ways.
            if results[_GAIN, k] > max(_BIMODAL_GAIN_FRACTION * gain_bound, 2 * row_variance):
                uncertain_inertia += inertias[k]
            elif gain_bound > min_merge_cost:
                uncertain_inertia += gain_bound
    return is_stable, uncertain_inertia


def _compare_centers(centers: FloatArray, sizes: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return `results` with the merge costs and squared neighbor distances, and the nearest neighbors."""
    results, neighbors = np.zeros((_MOMENT + 1, len(centers))), np.empty(len(centers), np.intp)
    batch_size = 2**27 // centers.size + 1  # Bounds the duration of a call.
    for start in range(0, len(centers), batch_size):
        _fill_neighbors(centers, sizes, start, min(start + batch_size, len(centers)), neighbors, results)
    return results, neighbors


@disable_reference_counting
@jit
def _fill_neighbors(
    centers: FloatArray, sizes: FloatArray, start: int, stop: int, neighbors: IntArray, results: FloatArray
) -> None:
    for k in range(start, stop):
        neighbor, min_squared_distance, min_cost = k, np.inf, np.inf
        for other in range(len(centers)):
            squared_distance = 0.0
            for j in range(centers.shape[1]):
                squared_distance += (centers[k, j] - centers[other, j]) * (centers[k, j] - centers[other, j])
            if other != k:
                fraction = sizes[k] / (sizes[k] + sizes[other]) if sizes[k] > 0 else 0.0
                min_cost = min(min_cost, squared_distance * fraction * sizes[other])
                if squared_distance < min_squared_distance:
                    neighbor, min_squared_distance = other, squared_distance
        neighbors[k] = neighbor
        results[_MERGE_COST, k], results[_NEIGHBOR_DISTANCE, k] = min_cost, min_squared_distance


@disable_reference_counting
@jit
def _measure_clusters(
    points: rows.Points,
    weights: FloatArray,
    labels: Array,
    centers: FloatArray,
    norms: FloatArray,
    inertias: FloatArray,
    directions: FloatArray,
    products: FloatArray,
    histograms: FloatArray,
    farthest_rows: IntArray,
    split_centers: FloatArray,
    results: FloatArray,
) -> None:
    """Fill `results` and `split_centers`. `directions` point to the neighbors, and are then scratch space."""
    n_clusters, n_columns = centers.shape
    min_merge_cost = np.inf
    for k in range(n_clusters):
        min_merge_cost = min(min_merge_cost, results[_MERGE_COST, k])
        _normalize_direction(directions, centers, k, results)
        for j in range(n_columns):
            split_centers[k, 0, j] = split_centers[k, 1, j] = centers[k, j]
    for i in range(len(labels)):
        label, weight = np.uint64(labels[i]), rows.get_weight(weights, i)
        projection = _project_row(points, i, centers, directions, label, results)
        results[_NEIGHBOR_SCATTER, label] += weight * projection * projection
        # A cluster whose whole inertia is too small to matter keeps radius 0, and is not split.
        if weight > 0 and 2 * _MERGE_MARGIN * inertias[label] >= min_merge_cost:
            squared_distance = _compute_squared_distance(points, i, centers, norms, label)
            if squared_distance > results[_RADIUS, label]:
                results[_RADIUS, label], farthest_rows[label] = squared_distance, i
    active_count = 0
    for k in range(n_clusters):
        if results[_RADIUS, k] > 0:
            results[_RADIUS, k], active_count = np.sqrt(results[_RADIUS, k]), active_count + 1
            for j in range(n_columns):
                products[k, j] = -centers[k, j]
            for index in rows.get_entry_range(points, farthest_rows[k]):
                column, value = rows.get_entry(points, farthest_rows[k], index)
                products[k, column] += value
    for _ in range(_POWER_ITERATIONS if active_count else 0):
        for k in range(n_clusters):
            if results[_RADIUS, k] > 0:
                for j in range(n_columns):
                    directions[k, j], products[k, j] = products[k, j], 0
                _normalize_direction(directions, centers, k, results)
                for index in range(_BIN_COUNT):
                    histograms[k, index, 0] = histograms[k, index, 1] = 0
        _multiply_by_scatter(points, weights, labels, centers, directions, products, histograms, results)
        for k in range(n_clusters):
            if results[_RADIUS, k] > 0:
                squared_norm = 0.0
                for j in range(n_columns):  # Dividing by the inertia keeps the squares in range.
                    products[k, j] = (products[k, j] - results[_MOMENT, k] * centers[k, j]) / inertias[k]
                    squared_norm += products[k, j] * products[k, j]
                results[_GAIN_BOUND, k] = inertias[k] * np.sqrt(squared_norm)
                _update_best_split(histograms, centers, directions, k, split_centers, results)


@jit_inline
def _normalize_direction(directions: FloatArray, centers: FloatArray, k: int, results: FloatArray) -> None:
    """Scale direction k to unit length, store the center's projection on it, and reset the moment."""
    squared_norm = offset = 0.0
    for j in range(centers.shape[1]):
        squared_norm += directions[k, j] * directions[k, j]
    scale = 1 / np.sqrt(squared_norm) if squared_norm > 0 else 0.0
    for j in range(centers.shape[1]):
        directions[k, j] *= scale
        offset += directions[k, j] * centers[k, j]
    results[_OFFSET, k], results[_MOMENT, k] = offset, 0


@jit_inline
def _compute_squared_distance(
    points: rows.Points, i: int, centers: FloatArray, norms: FloatArray, k: rows.Index
) -> float:
    """Like `rows.compute_squared_distance`, but dense columns are summed in any order, which vectorizes."""
    if not rows.is_dense(points):
        return float(rows.compute_squared_distance(points, i, centers, norms, k))
    total = 0.0
    for index in rows.get_entry_range(points, i):
        j, value = rows.get_entry(points, i, index)
        total += (value - centers[k, j]) * (value - centers[k, j])
    return total


@jit_inline
def _project_row(
    points: rows.Points,
    i: int,
    centers: FloatArray,
    directions: FloatArray,
    k: rows.Index,
    results: FloatArray,
) -> float:
    """Return the projection of row i minus center k on direction k."""
    total: float = 0.0 if rows.is_dense(points) else -results[_OFFSET, k]
    for index in rows.get_entry_range(points, i):
        j, value = rows.get_entry(points, i, index)
        total += (value - centers[k, j] if rows.is_dense(points) else value) * directions[k, j]
    return total


@jit_inline
def _multiply_by_scatter(
    points: rows.Points,
    weights: FloatArray,
    labels: Array,
    centers: FloatArray,
    directions: FloatArray,
    products: FloatArray,
    histograms: FloatArray,
    results: FloatArray,
) -> None:
    """Add each scatter matrix times its direction to `products`, and bin the weights and projections.

    Sparse rows are not centered: the caller subtracts the moment times the center.
    """
    for i in range(len(labels)):
        k, weight = np.uint64(labels[i]), rows.get_weight(weights, i)
        if weight > 0 and results[_RADIUS, k] > 0:
            projection = _project_row(points, i, centers, directions, k, results)
            position = (projection / results[_RADIUS, k] + 1) * (_BIN_COUNT / 2)
            bin_index = np.uint64(min(position, _BIN_COUNT - 1) if position > 0 else 0)
            moment = weight * projection
            histograms[k, bin_index, 0] += weight
            histograms[k, bin_index, 1] += moment
            if not rows.is_dense(points):
                results[_MOMENT, k] += moment
            for index in rows.get_entry_range(points, i):
                j, value = rows.get_entry(points, i, index)
                products[k, j] += moment * (value - centers[k, j] if rows.is_dense(points) else value)


@jit_inline
def _update_best_split(
    histograms: FloatArray,
    centers: FloatArray,
    directions: FloatArray,
    k: int,
    split_centers: FloatArray,
    results: FloatArray,
) -> None:
    """Store the split of cluster k at the best bin edge, if it gains more than the stored split."""
    total_weight = total_moment = low_weight = low_moment = best_low = best_high = 0.0
    for index in range(_BIN_COUNT):
        total_weight += histograms[k, index, 0]
        total_moment += histograms[k, index, 1]
    for index in range(_BIN_COUNT - 1):
        low_weight += histograms[k, index, 0]
        low_moment += histograms[k, index, 1]
        high_weight = total_weight - low_weight
        if low_weight > 0 and high_weight > 1e-12 * total_weight:
            low, high = low_moment / low_weight, (total_moment - low_moment) / high_weight
            gain = (high - low) * (high - low) * (low_weight / total_weight * high_weight)
            if gain > results[_GAIN, k]:
                results[_GAIN, k], best_low, best_high = gain, low, high
    for j in range(centers.shape[1] if best_high > best_low else 0):
        split_centers[k, 0, j] = centers[k, j] + best_low * directions[k, j]
        split_centers[k, 1, j] = centers[k, j] + best_high * directions[k, j]
