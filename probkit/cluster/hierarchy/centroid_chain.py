"""The nearest-neighbor chain for Ward linkage on centroids, in linear memory. Heights are squared.

A centroid is a double-double (`coarse + fine`), so its precision does not depend on its distance from the
origin. Clusters are in k-d tree order, so in few dimensions the panels' bounding boxes exclude most panels.
"""

from typing import Any, NamedTuple

import numpy as np

from probkit._compiler import simd
from probkit._compiler.jit import jit, jit_inline, jit_strict
from probkit._compiler.numba_internals import trailing_zeros
from probkit._utils.arrays import BoolArray, FloatArray, IntArray
from probkit.cluster.hierarchy.distances import PANEL, create_panels, load_panel
from probkit.cluster.hierarchy.merges import Merges

_MIN_COMPACTION_SIZE = 256  # Fewer clusters are not worth compacting.


class _Clusters(NamedTuple):
    """Clusters stored in panels. A merge leaves a vacant position, of size zero and at infinity."""

    coarse: FloatArray
    fine: FloatArray
    sizes: FloatArray
    # Per panel: the bounding box of its centroids, and a lower bound on its cluster sizes.
    lows: FloatArray
    highs: FloatArray
    min_sizes: FloatArray


def merge_all(
    coarse: FloatArray,
    fine: FloatArray,
    sizes: FloatArray,
    min_heights: FloatArray,
    representatives: IntArray,
    merges: Merges,
) -> None:
    """Fill `merges` for these clusters. `min_heights` are the heights at which they were formed."""
    while (count := len(representatives)) > 1:
        clusters = _create_clusters(coarse, fine, sizes)
        target_merge_count = count // 4 if count > _MIN_COMPACTION_SIZE else count - 1
        chain, in_chain, chain_length, merge_count = np.zeros(count, np.intp), np.zeros(count, np.bool_), 0, 0
        while merge_count < target_merge_count:
            max_steps = 2**26 // coarse.size + 1
            merge_count, chain_length = _advance_chain(
                clusters,
                min_heights,
                representatives,
                chain,
                in_chain,
                chain_length,
                merge_count,
                target_merge_count,
                max_steps,
                *merges,
            )
        remaining = np.flatnonzero(clusters.sizes)
        coarse, fine = (part[remaining // PANEL, :, remaining % PANEL] for part in clusters[:2])
        sizes = clusters.sizes[remaining]
        min_heights = min_heights[remaining]
        representatives = representatives[remaining]
        merges = merges.slice_from(merge_count)


def _create_clusters(coarse: FloatArray, fine: FloatArray, sizes: FloatArray) -> _Clusters:
    panel_starts = np.arange(0, len(sizes), PANEL)
    lows, highs = np.minimum.reduceat(coarse, panel_starts), np.maximum.reduceat(coarse, panel_starts)
    sizes, min_sizes = (
        create_panels(values[:, None].copy()).ravel()
        for values in (sizes, np.minimum.reduceat(sizes, panel_starts))
    )
    return _Clusters(
        create_panels(coarse),
        create_panels(fine),
        sizes,
        create_panels(lows),
        create_panels(highs),
        min_sizes,
    )


@jit_strict
def move_centroid(
    coarse: FloatArray, fine: FloatArray, other_coarse: FloatArray, other_fine: FloatArray, fraction: float
) -> None:
    """Move a centroid by `fraction` of the way to another, keeping the rounding error (Knuth's two-sum)."""
    for column in range(len(coarse)):
        old = coarse[column]
        step = fine[column] + fraction * ((other_coarse[column] - old) + (other_fine[column] - fine[column]))
        new = coarse[column] = old + step
        fine[column] = (old - (new - (new - old))) + (step - (new - old))


@jit_strict
def _advance_chain(
    clusters: _Clusters,
    min_heights: FloatArray,
    representatives: IntArray,
    chain: IntArray,
    in_chain: BoolArray,
    chain_length: int,
    merge_count: int,
    target_merge_count: int,
    max_steps: int,
    pairs: IntArray,
    heights: FloatArray,
) -> tuple[int, int]:
    """Take at most `max_steps` steps towards the target count. An empty chain restarts at chain[0]."""
    coarse, fine, sizes, lows, highs, _ = clusters
    while merge_count < target_merge_count and max_steps > 0:
        max_steps, chain_length = max_steps - 1, max(chain_length, 1)
        a, b = chain[chain_length - 1], chain[max(chain_length - 2, 0)]
        in_chain[a] = True
        neighbor, height = _find_nearest(clusters, len(representatives), a, b)
        # Only rounding can make an earlier chain element nearer than the previous one.
        if not in_chain[neighbor]:
            chain[chain_length], chain_length = neighbor, chain_length + 1
            continue
        a, b = (a, b) if sizes[a] >= sizes[b] else (b, a)
        size, min_heights[a] = sizes[a] + sizes[b], max(height, min_heights[a], min_heights[b])
        pairs[merge_count, 0] = representatives[a]
        pairs[merge_count, 1] = representatives[b]
        heights[merge_count] = min_heights[a]
        merged, removed = _get_centroid(coarse, a), _get_centroid(coarse, b)
        move_centroid(merged, _get_centroid(fine, a), removed, _get_centroid(fine, b), sizes[b] / size)
        sizes[a], sizes[b], removed[0], in_chain[a] = size, 0, np.inf, False
        merge_count, chain_length = merge_count + 1, chain_length - 2
        chain[chain_length] = a
        low, high = _get_centroid(lows, a // PANEL), _get_centroid(highs, a // PANEL)
        for column in range(len(merged)):
            low[column], high[column] = min(low[column], merged[column]), max(high[column], merged[column])
    return merge_count, chain_length


@jit
def _get_centroid(panels: FloatArray, position: int) -> FloatArray:
    return panels[position // PANEL, :, position % PANEL]


@jit
def _find_nearest(clusters: _Clusters, count: int, tip: int, previous: int) -> tuple[int, float]:
    """Return the cluster nearest to `tip` (`previous` wins a tie) and the cost of merging `previous`."""
    coarse, fine, sizes, lows, highs, min_sizes = clusters
    size, previous_cost = sizes[tip], np.inf
    if previous != tip:
        previous_cost = _compute_merge_cost(
            _compute_squared_distances(coarse, fine, tip, previous // PANEL), previous, size, sizes[previous]
        )
    nearest, min_cost = previous, previous_cost
    for group in range(len(lows)):
        candidate_mask = _find_candidate_lanes(
            _compute_box_distances(coarse, lows, highs, tip, group), min_sizes, group, size, min_cost
        )
        candidate_mask &= (1 << min(len(coarse) - group * PANEL, PANEL)) - 1
        while candidate_mask:
            panel = group * PANEL + trailing_zeros(candidate_mask)
            candidate_mask = candidate_mask & candidate_mask - 1
            squared_distances = _compute_squared_distances(coarse, fine, tip, panel)
            lane_mask = _find_candidate_lanes(squared_distances, sizes, panel, size, min_cost)
            while lane_mask:
                other, lane_mask = panel * PANEL + trailing_zeros(lane_mask), lane_mask & lane_mask - 1
                cost = _compute_merge_cost(squared_distances, other, size, sizes[other])
                if cost < min_cost and other != tip and other < count:
                    nearest, min_cost = other, cost
    return nearest, previous_cost


@jit_inline
def _find_candidate_lanes(
    squared_distances: Any, sizes: FloatArray, panel: int, size: float, cost: float
) -> int:
    """Return a bit mask of the panel's clusters whose merge cost may be below `cost`."""
    low, high = simd.load(sizes, panel * PANEL), simd.load(sizes, panel * PANEL + simd.WIDTH)
    threshold = cost * (0.5 + 2.0**-30)
    first = simd.pack_mask(squared_distances[0] * (low * size) < (low + size) * threshold)
    return (
        first | simd.pack_mask(squared_distances[1] * (high * size) < (high + size) * threshold) << simd.WIDTH
    )


@jit_inline
def _compute_box_distances(
    coarse: FloatArray, lows: FloatArray, highs: FloatArray, position: int, group: int
) -> Any:
    """Compute lower bounds on the squared distances from one centroid to a panel of bounding boxes."""
    first = second = simd.splat(0.0)
    for column in range(coarse.shape[1]):
        x = coarse[position // PANEL, column, position % PANEL]
        low, high = load_panel(lows, group, column), load_panel(highs, group, column)
        # Bounds the fine parts of this centroid and of nearby ones.
        margin = abs(x) * 2.0**-49
        a = simd.maximum(simd.maximum(low[0] - x, x - high[0]) - margin, 0.0)
        b = simd.maximum(simd.maximum(low[1] - x, x - high[1]) - margin, 0.0)
        first, second = first + a * a, second + b * b
    return first, second


@jit_inline
def _compute_squared_distances(coarse: FloatArray, fine: FloatArray, position: int, panel: int) -> Any:
    """Compute the squared distances from one centroid to those of a panel."""
    panel_index, lane = position // PANEL, position % PANEL
    low = high = simd.splat(0.0)
    for column in range(coarse.shape[1]):
        x, dx = coarse[panel_index, column, lane], fine[panel_index, column, lane]
        y, dy = load_panel(coarse, panel, column), load_panel(fine, panel, column)
        first, second = y[0] - x + (dy[0] - dx), y[1] - x + (dy[1] - dx)
        low, high = low + first * first, high + second * second
    return low, high


@jit_inline
def _compute_merge_cost(squared_distances: Any, position: int, size: float, other_size: float) -> float:
    half = squared_distances[1] if position % PANEL >= simd.WIDTH else squared_distances[0]
    return simd.extract_lane(half, position % simd.WIDTH) * (2 * size * other_size / (size + other_size))
