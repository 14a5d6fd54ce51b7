"""Hartigan's method: move a single row whenever that lowers the inertia after both means are updated.

It escapes many fixed points of Lloyd's algorithm, especially when clusters have few rows per column.
"""

from typing import Any

import numpy as np

from probkit._compiler import cache_lines, simd
from probkit._compiler.jit import disable_reference_counting, jit, jit_inline
from probkit._compiler.numba_internals import trailing_zeros
from probkit._execution.shards import Shard
from probkit._utils.arrays import Array, FloatArray
from probkit.cluster.kmeans import rows, tiles

#: A trial stops early if this many more gains equal to its last would not reach the best inertia.
LOOKAHEAD_ITERATIONS = 10
#: Up to this `estimate_pass_cost`, the search can afford hundreds of trials.
SMALL_PASS_COST = 20e3

_WIDTH, _TILE = simd.WIDTH, tiles.TILE
_MIN_WEIGHT = 1e-290  # A smaller weight counts as zero, since its inverse may overflow.
# The scratch `buffer` has one column per cluster. Its rows are `sums`, then these rows of `state`.
_CLUSTER_INDEX, _COUNT, _WEIGHT, _INVERSE_WEIGHT, _NORM, _SQUARED_DISTANCE, _COST = range(7)


def estimate_pass_cost(shard: Shard, n_clusters: int) -> float:
    """Estimate the nanoseconds of one pass without the prefilter."""
    group_cost = shard.size * 3 + shard.rows.size + shard.rows.shape[1]
    return shard.size * 4 + -(-n_clusters // (2 * _WIDTH)) * group_cost


def is_faster_than_lloyd(shard: Shard, n_clusters: int) -> bool:
    """Return whether a pass is faster than a Lloyd iteration, which has overhead, bounds and threads."""
    return estimate_pass_cost(shard, n_clusters) <= (
        1e6 if isinstance(shard.rows, np.ndarray) else SMALL_PASS_COST
    )


class HartiganSolver:
    """Hartigan's method on one shard. `row_tiles`, if given, prefilters the moves."""

    def __init__(self, shard: Shard, row_tiles: tiles.RowTiles = tiles.NO_TILES) -> None:
        points, weights = rows.get_points(shard.rows), rows.get_weights(shard)
        #: The result of the latest `run_passes`.
        self.labels = np.empty(shard.size, np.int32)
        self._data = points, weights, row_tiles.values, row_tiles.scaling, self.labels
        self._scratch: dict[int, tuple[FloatArray, Array]] = {}

    def run_passes(
        self, centers: FloatArray, max_passes: int, tol: float = 0.0, best_inertia: float = np.inf
    ) -> tuple[float, FloatArray]:
        """Assign rows to `centers`, then move rows until a pass gains at most `tol` times the inertia.

        Overwrites `centers` with the means. Returns an estimate of the inertia and a view of the cluster
        weights.
        """
        n_clusters, n_columns = centers.shape
        if (n_lanes := n_clusters + -n_clusters % _WIDTH) not in self._scratch:
            means = np.empty((n_columns + 1 if len(self._data[2]) else 0, n_lanes), np.float32)
            self._scratch[n_lanes] = (
                cache_lines.allocate_aligned(n_columns + _COST + 1, n_lanes, np.float64),
                means,
            )
        buffer, means = self._scratch[n_lanes]
        estimate = _run_passes(*self._data, means, buffer, centers, max_passes, tol, best_inertia)
        return estimate, buffer[n_columns + _WEIGHT, :n_clusters]


@disable_reference_counting
@jit
def _run_passes(
    points: rows.Points,
    weights: FloatArray,
    row_tiles: Array,
    scaling: FloatArray,
    labels: Array,
    means: Array,
    buffer: FloatArray,
    centers: FloatArray,
    max_passes: int,
    tol: float,
    best_inertia: float,
) -> float:
    simd.disable_unrolling()
    n_clusters, n_columns = centers.shape
    tile_data, sums, state = (row_tiles, scaling, means), buffer[:n_columns], buffer[n_columns:]
    _assign_labels(points, tile_data, labels, centers, sums, state)
    _accumulate_sums(points, weights, labels, n_clusters, sums, state)
    objective = gain = 0.0
    for _ in range(max_passes):
        objective, gain = _run_pass(points, weights, tile_data, labels, n_clusters, sums, state)
        if gain <= tol * objective or objective - LOOKAHEAD_ITERATIONS * gain > best_inertia:
            break
    for k in range(n_clusters):
        for j in range(n_columns if state[_COUNT, k] else 0):
            centers[k, j] = sums[j, k] * state[_INVERSE_WEIGHT, k]
    return objective - gain


@jit_inline
def _assign_labels(
    points: rows.Points,
    tile_data: tiles.TileData,
    labels: Array,
    centers: FloatArray,
    sums: FloatArray,
    state: FloatArray,
) -> None:
    """Label the rows, treating each center as a cluster of weight 1. NaN padding is never the minimum."""
    n_clusters, n_columns = centers.shape
    for k in range(sums.shape[1]):
        state[_CLUSTER_INDEX, k], state[_INVERSE_WEIGHT, k] = k, 1 if k < n_clusters else np.nan
    for k in range(0, n_clusters, _WIDTH):
        for j in range(0, n_columns, _WIDTH):
            simd.transpose(centers, (k, j), n_clusters - k, n_columns - j, sums, (j, k))
        norms = simd.splat(0.0)
        for j in range(0 if rows.is_dense(points) else n_columns):
            norms += simd.load(sums, (j, k)) * simd.load(sums, (j, k))
        simd.store(state, (_NORM, k), norms)
    if len(tile_data[0]):
        tiles.refresh_means(tile_data, sums, state, _INVERSE_WEIGHT)
        tiles.assign_labels(tile_data, n_clusters, labels)
        return
    for i in range(len(labels)):
        minimum, nearest = simd.splat(np.inf), simd.splat(0.0)
        for k in range(0, n_clusters, _WIDTH):
            squared_distances = _compute_squared_distances(points, i, sums, state, k)
            nearest = simd.where(squared_distances < minimum, simd.load(state, (_CLUSTER_INDEX, k)), nearest)
            minimum = simd.minimum(squared_distances, minimum)
        labels[i] = simd.reduce_min(simd.where(minimum == simd.reduce_min(minimum), nearest, np.inf))


@jit_inline
def _accumulate_sums(
    points: rows.Points,
    weights: FloatArray,
    labels: Array,
    n_clusters: int,
    sums: FloatArray,
    state: FloatArray,
) -> None:
    for k in range(sums.shape[1]):
        state[_COUNT, k] = state[_WEIGHT, k] = state[_NORM, k] = 0
    for j in range(len(sums)):
        for k in range(0, n_clusters, _WIDTH):
            simd.store(sums, (j, k), simd.splat(0.0))
    for i in range(len(labels)):
        if rows.get_weight(weights, i) > _MIN_WEIGHT:
            _add_row(points, i, rows.get_weight(weights, i), sums, state, labels[i])
    for k in range(n_clusters):
        state[_INVERSE_WEIGHT, k] = 1 / state[_WEIGHT, k] if state[_COUNT, k] else 0


@jit_inline
def _run_pass(
    points: rows.Points,
    weights: FloatArray,
    tile_data: tiles.TileData,
    labels: Array,
    n_clusters: int,
    sums: FloatArray,
    state: FloatArray,
) -> tuple[float, float]:
    """Return the inertia, summed as each row is visited, and the gain of the pass."""
    objective, gain, moves_since_refresh, use_prefilter = 0.0, 0.0, len(labels), len(tile_data[0]) > 0
    for start in range(0, len(labels), _TILE):
        certain_mask = 0
        candidate_mask = (1 << min(len(labels) - start, _TILE)) - 1
        targets = simd.splat_float32(0)
        if use_prefilter:
            if moves_since_refresh * 64 * n_clusters > len(labels):  # Fewer moves barely shift the means.
                tiles.refresh_means(tile_data, sums, state, _INVERSE_WEIGHT)
                moves_since_refresh = 0
            certain_mask, may_gain_mask, targets, tile_inertia, tile_gain = tiles.find_candidate_moves(
                tile_data, n_clusters, labels, start
            )
            # The prefilter ignores empty clusters, so the first row is always a candidate.
            certain_mask, candidate_mask = (
                candidate_mask & certain_mask,
                candidate_mask & ~certain_mask & (may_gain_mask | (start == 0)),
            )
            objective, gain = objective + tile_inertia, gain + tile_gain
        while certain_mask | candidate_mask:
            lane = trailing_zeros(certain_mask if certain_mask else candidate_mask)
            i, target = np.uint64(start + lane), int(simd.extract_lane(targets, lane))
            weight, source = rows.get_weight(weights, i), np.uint64(labels[i])
            should_move = (
                weight > _MIN_WEIGHT and state[_COUNT, source] > 1 and state[_WEIGHT, source] > weight
            )
            # Rows with a nearer mean need no exact check: moving all of them at once lowers the inertia.
            if should_move and not certain_mask:
                minimum = simd.reduce_min(_compute_move_costs(points, i, weight, source, sums, state))
                objective += 0.0 if use_prefilter else weight * state[_SQUARED_DISTANCE, source]
                should_move = minimum < state[_COST, source] * (1 - 1e-9)
                if should_move:
                    target = _find_cluster_with_cost(minimum, state)
                    gain = gain + weight * (state[_COST, source] - minimum)
            if should_move:
                for k, change in (int(np.int64(source)), -weight), (target, weight):
                    _add_row(points, i, change, sums, state, k)
                    state[_INVERSE_WEIGHT, np.uint64(k)] = 1 / state[_WEIGHT, np.uint64(k)]
                labels[i], moves_since_refresh = target, moves_since_refresh + 1
            certain_mask, candidate_mask = certain_mask & certain_mask - 1, candidate_mask & ~(1 << lane)
    return objective, gain


@jit_inline
def _compute_squared_distances(
    points: rows.Points, i: rows.Index, sums: FloatArray, state: FloatArray, k: int
) -> Any:
    """Return row i's squared distances to a vector of means. Sparse errors scale with the row's norm."""
    inverse, total = simd.load(state, (_INVERSE_WEIGHT, k)), simd.splat(0.0)
    if not rows.is_dense(points):
        total = simd.load(state, (_NORM, k)) * inverse * inverse
    for index in rows.get_entry_range(points, i):
        j, value = rows.get_entry(points, i, index)
        mean = simd.load(sums, (j, k)) * inverse
        total += (mean - value) * (mean - value) if rows.is_dense(points) else (value - mean * 2) * value
    return total


@jit_inline
def _compute_move_costs(
    points: rows.Points, i: rows.Index, weight: float, source: rows.Index, sums: FloatArray, state: FloatArray
) -> Any:
    """Store the cost of adding row i to each cluster without it, and return the minimum of each lane.

    Both means shift: leaving saves more than the row's squared distance, and joining costs less.
    """
    minimum = simd.splat(np.inf)
    for k in range(0, sums.shape[1], _WIDTH):
        squared_distances = _compute_squared_distances(points, i, sums, state, k)
        sizes = simd.load(state, (_WEIGHT, k))
        costs = squared_distances * (
            sizes / (sizes + simd.where(simd.load(state, (_CLUSTER_INDEX, k)) == source, -weight, weight))
        )
        simd.store(state, (_SQUARED_DISTANCE, k), squared_distances)
        simd.store(state, (_COST, k), costs)
        minimum = simd.minimum(costs, minimum)
    return minimum


@jit_inline
def _find_cluster_with_cost(cost: float, state: FloatArray) -> int:
    k = 0
    while not simd.pack_mask(simd.load(state, (_COST, k)) == cost):
        k += _WIDTH
    return k + trailing_zeros(simd.pack_mask(simd.load(state, (_COST, k)) == cost))


@jit_inline
def _add_row(
    points: rows.Points, i: rows.Index, weight: float, sums: FloatArray, state: FloatArray, label: int
) -> None:
    k, norm_change = np.uint64(label), 0.0
    for index in rows.get_entry_range(points, i):
        j, value = rows.get_entry(points, i, index)
        norm_change += weight * value * (2 * sums[j, k] + weight * value)
        sums[j, k] += weight * value
    if not rows.is_dense(points):
        state[_NORM, k] += norm_change
    state[_COUNT, k] += 1 if weight > 0 else -1
    state[_WEIGHT, k] += weight
