"""Greedy seeding and the prefilter of Hartigan's method, on float32 dense rows stored one per SIMD lane.

Unlike the prefilters of Lloyd's algorithm they are approximate: a missed move only weakens the search
slightly.
"""

from typing import Any, NamedTuple

import numpy as np

from probkit._compiler import cache_lines, simd
from probkit._compiler.jit import disable_reference_counting, jit, jit_inline
from probkit._utils.arrays import Array, FloatArray, IntArray
from probkit.cluster.kmeans import rows

TILE = simd.FLOAT32_WIDTH
#: (tiles, scaling, scaled means). The means have one column per cluster, and a last row with the fraction
#: of its squared distance that a row of maximum weight would add by joining.
TileData = tuple[Array, FloatArray, Array]
# `scaling` holds the origin, then the coordinate factor, the weight divisor and the inertia unit.
_SCALE, _MAX_WEIGHT, _INERTIA_UNIT = range(-3, 0)


class RowTiles(NamedTuple):
    """Dense rows in tiles, scaled into [-1, 1]. A tile has one row per column, then one of weights."""

    values: Array
    scaling: FloatArray
    #: An inertia below this is within the rounding error of the values.
    inertia_resolution: float


NO_TILES = RowTiles(np.empty((0, 0, TILE), np.float32), np.empty(0), 0.0)


def create_tiles(points: Array, weights: FloatArray) -> RowTiles:
    """Copy dense `points` and their weights into tiles."""
    n_rows, n_columns = points.shape
    tiles = cache_lines.allocate_aligned(-(-n_rows // TILE) * (n_columns + 1), TILE, np.float32)
    tiles, scaling = tiles.reshape(-1, n_columns + 1, TILE), np.zeros(n_columns + 3)
    return RowTiles(tiles, scaling, _fill_tiles(points, weights, tiles, scaling))


@disable_reference_counting
@jit
def _fill_tiles(points: Array, weights: FloatArray, tiles: Array, scaling: FloatArray) -> float:
    n_rows, n_columns = points.shape
    max_weight, total_weight, max_squared_radius, inertia = 0.0, 0.0, 1e-300, 0.0
    for i in range(n_rows):
        max_weight = max(max_weight, rows.get_weight(weights, i))
    for i in range(n_rows):
        weight = rows.get_weight(weights, i) / max_weight
        total_weight += weight
        for j in range(n_columns):
            scaling[j] += weight * points[i, j]
    for j in range(n_columns):
        scaling[j] /= total_weight
    for i in range(n_rows):
        squared_radius = 0.0
        for j in range(n_columns):
            squared_radius += (points[i, j] - scaling[j]) * (points[i, j] - scaling[j])
        max_squared_radius = max(max_squared_radius, squared_radius)
        inertia += squared_radius * rows.get_weight(weights, i)
    scale, inertia_unit = 1 / np.sqrt(max_squared_radius), max_squared_radius * max_weight
    for tile in range(len(tiles)):
        for lane in range(TILE):
            i = min(tile * TILE + lane, n_rows - 1)  # The padding repeats the last row, with weight 0.
            for j in range(n_columns):
                tiles[tile, j, lane] = (points[i, j] - scaling[j]) * scale
            weight = rows.get_weight(weights, i) / max_weight
            tiles[tile, n_columns, lane] = weight if tile * TILE + lane < n_rows else 0
    scaling[_SCALE], scaling[_MAX_WEIGHT], scaling[_INERTIA_UNIT] = scale, max_weight, inertia_unit
    return 1e-7 * inertia + 1e-25 * total_weight * inertia_unit


def draw_greedy_seeds(tiles: Array, count: int, rng: np.random.Generator) -> IntArray:
    """Return the row indices of greedy k-means++ centers. Each is the best of 4 or 8 candidates."""
    uniforms, row_indices = rng.random((count, 4 if count < 20 else 8)), np.empty(count, np.intp)
    # Equal distances make the first draw proportional to the weights. No squared distance exceeds 4.
    nearest_distances = np.full((len(tiles), TILE), 4, np.float32)
    scratch = (
        np.empty(len(tiles)),
        np.empty(uniforms.shape[1], np.intp),
        np.empty((tiles.shape[1], uniforms.shape[1]), np.float32),
        np.empty((uniforms.shape[1], len(tiles), TILE), np.float32),
    )
    batch_size = 2**27 // tiles.size + 1  # Bounds the duration of a call.
    for start in range(0, count, batch_size):
        batch = slice(start, start + batch_size)
        _draw_seeds(tiles, uniforms[batch], nearest_distances, *scratch, row_indices[batch])
    return row_indices


@disable_reference_counting
@jit
def _draw_seeds(
    tiles: Array,
    uniforms: FloatArray,
    nearest_distances: Array,
    cumulative: FloatArray,
    candidate_rows: IntArray,
    candidates: Array,
    candidate_distances: Array,
    row_indices: IntArray,
) -> None:
    n_columns, best = tiles.shape[1] - 1, -1
    for step in range(len(uniforms) + 1):
        total = 0.0
        for tile in range(len(tiles)):
            if best >= 0:
                simd.store(
                    nearest_distances, (tile, 0), simd.load_float32(candidate_distances, (best, tile, 0))
                )
            weights = simd.load_float32(tiles, (tile, n_columns, 0))
            total += simd.reduce_sum(simd.load_float32(nearest_distances, (tile, 0)) * weights)
            cumulative[tile] = total
        if step == len(uniforms):
            break
        for index in range(len(candidate_rows)):
            # If the total is 0, every row equals a center, and the same candidates are reused.
            if total > 0:
                candidate_rows[index] = _find_row(
                    tiles, nearest_distances, cumulative, uniforms[step, index] * total
                )
            for j in range(n_columns):
                candidates[j, index] = tiles[candidate_rows[index] // TILE, j, candidate_rows[index] % TILE]
        min_inertia = np.inf
        for first in range(0, len(candidate_rows), 4):
            a = b = c = d = simd.splat_float32(0)
            for tile in range(len(tiles)):
                p, q, r, s = _compute_four_squared_distances(tiles, tile, candidates, first)
                nearest = simd.load_float32(nearest_distances, (tile, 0))
                p, q = simd.minimum(p, nearest), simd.minimum(q, nearest)
                r, s = simd.minimum(r, nearest), simd.minimum(s, nearest)
                for offset, distances in (0, p), (1, q), (2, r), (3, s):
                    simd.store(candidate_distances, (first + offset, tile, 0), distances)
                weights = simd.load_float32(tiles, (tile, n_columns, 0))
                a, b, c, d = a + p * weights, b + q * weights, c + r * weights, d + s * weights
            for offset, inertias in (0, a), (1, b), (2, c), (3, d):
                if simd.reduce_sum(inertias) < min_inertia:
                    best, min_inertia = first + offset, simd.reduce_sum(inertias)
        row_indices[step] = candidate_rows[best]


@jit_inline
def _find_row(tiles: Array, nearest_distances: Array, cumulative: FloatArray, target: float) -> int:
    """Return the row at which the cumulative weighted distance passes `target`. Its own term is positive."""
    tile, high, lane = 0, len(tiles) - 1, 0
    while tile < high:
        middle = (tile + high) // 2
        tile, high = (tile, middle) if cumulative[middle] > target else (middle + 1, high)
    remainder = target - (cumulative[tile - 1] if tile else 0.0)
    for index in range(TILE):
        term = nearest_distances[tile, index] * tiles[tile, tiles.shape[1] - 1, index]
        lane = index if term > 0 and remainder >= 0 else lane
        remainder -= term
    return tile * TILE + lane


@jit_inline
def refresh_means(tile_data: TileData, sums: FloatArray, state: FloatArray, inverse_weight_row: int) -> None:
    """Recompute the scaled float32 means from the cluster sums and inverse weights."""
    (_, scaling, means), n_columns = tile_data, len(sums)
    for k in range(0, sums.shape[1], simd.WIDTH):
        inverse = simd.load(state, (inverse_weight_row, k))
        for j in range(n_columns):
            simd.store(means, (j, k), (simd.load(sums, (j, k)) * inverse - scaling[j]) * scaling[_SCALE])
        simd.store(means, (n_columns, k), simd.maximum(1 / (1 + inverse * scaling[_MAX_WEIGHT]), 0.5))


@jit_inline
def _compute_four_squared_distances(
    tiles: Array, tile: int, means: Array, k: rows.Index
) -> tuple[Any, Any, Any, Any]:
    """Compute the squared distances from a tile's rows to the means k to k + 3."""
    a = b = c = d = simd.splat_float32(0)
    p, q, r, s = np.uint64(k), np.uint64(k + 1), np.uint64(k + 2), np.uint64(k + 3)
    for j in range(tiles.shape[1] - 1):
        x = simd.load_float32(tiles, (tile, j, 0))
        a, b = a + (x - means[j, p]) * (x - means[j, p]), b + (x - means[j, q]) * (x - means[j, q])
        c, d = c + (x - means[j, r]) * (x - means[j, r]), d + (x - means[j, s]) * (x - means[j, s])
    return a, b, c, d


@jit_inline
def assign_labels(tile_data: TileData, n_clusters: int, labels: Array) -> None:
    """Label each row with its nearest mean."""
    tiles, _, means = tile_data
    for tile in range(len(tiles)):
        minimum = simd.splat_float32(np.inf)
        nearest = simd.splat_float32(0)
        cluster_index = simd.splat_float32(0)
        for k in range(0, n_clusters, 4):
            for squared_distance in _compute_four_squared_distances(tiles, tile, means, k):
                nearest = simd.where(squared_distance < minimum, cluster_index, nearest)
                minimum = simd.minimum(squared_distance, minimum)
                cluster_index += 1
        simd.store(labels, tile * TILE, nearest, len(labels) - tile * TILE)


@jit_inline
def find_candidate_moves(
    tile_data: TileData, n_clusters: int, labels: Array, start: int
) -> tuple[int, int, Any, float, float]:
    """Evaluate moves for the tile that begins at row `start`.

    Returns a bit mask of rows with a nearer mean, a bit mask of rows that may gain by moving, the target
    clusters, the tile's inertia, and the gain from moving the rows of the first mask.
    """
    (tiles, scaling, means), tile, n_columns = tile_data, start // TILE, len(tile_data[2]) - 1
    weights = simd.load_float32(tiles, (tile, n_columns, 0))
    current_labels = simd.load_float32(labels, start, len(labels) - start)
    current_distance = current_cost = cluster_index = targets = simd.splat_float32(0)
    minimum = target_distance = simd.splat_float32(np.inf)
    for first in range(0, n_clusters, 4):
        k = np.uint64(first)
        for squared_distance in _compute_four_squared_distances(tiles, tile, means, first):
            cost, is_current = squared_distance * means[n_columns, k], current_labels == cluster_index
            current_distance = simd.where(is_current, squared_distance, current_distance)
            current_cost = simd.where(is_current, cost, current_cost)
            is_better = (cost < minimum) & (current_labels != cluster_index)
            minimum = simd.where(is_better, cost, minimum)
            target_distance = simd.where(is_better, squared_distance, target_distance)
            targets = simd.where(is_better, cluster_index, targets)
            k = k + np.uint64(1)
            cluster_index = cluster_index + 1
    # If joining costs a fraction p of the squared distance, leaving saves p / (2p - 1) of it.
    certain_mask = simd.pack_mask(target_distance < current_distance)
    may_gain_mask = simd.pack_mask(minimum * (2 - current_distance / current_cost) < current_distance)
    inertia = simd.reduce_sum(current_distance * weights)
    gain = simd.reduce_sum(simd.maximum(current_distance - target_distance, 0) * weights)
    return (
        certain_mask,
        may_gain_mask,
        targets,
        inertia * scaling[_INERTIA_UNIT],
        gain * scaling[_INERTIA_UNIT],
    )
