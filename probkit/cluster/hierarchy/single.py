"""Single linkage as a minimum spanning tree: Prim's algorithm for few points, and Borůvka's for many."""

import numpy as np

from probkit._compiler import simd
from probkit._compiler.jit import disable_reference_counting, jit
from probkit._compiler.numba_internals import trailing_zeros
from probkit._execution.threads import ThreadPool
from probkit._utils.arrays import BoolArray, FloatArray, IntArray
from probkit.cluster.hierarchy.distances import PANEL, add_squared_differences, create_panels, load_panel
from probkit.cluster.hierarchy.kd_tree import KDTree
from probkit.cluster.hierarchy.merges import Merges, find_root


def link_with_prim(points: FloatArray) -> Merges:
    """Compute the merges by Prim's algorithm, in one kernel call of quadratic time."""
    merges, panels = Merges.allocate(len(points)), create_panels(points)
    _grow_spanning_tree(points, panels, np.empty((3, len(panels) * PANEL)), *merges)
    return merges


@disable_reference_counting
@jit
def _grow_spanning_tree(
    points: FloatArray, panels: FloatArray, scratch: FloatArray, pairs: IntArray, heights: FloatArray
) -> None:
    # The points outside the tree occupy the first positions, each with its squared distance to the tree.
    point_indices, squared_distances, nearest, newest = scratch[0], scratch[1], scratch[2], len(heights)
    for position in range(len(point_indices)):
        point_indices[position] = position
        squared_distances[position] = np.inf if position < newest else np.nan
    for remaining in range(len(heights), 0, -1):
        minimum, positions = simd.splat(np.inf), simd.splat(0.0)
        for panel in range((remaining + PANEL - 1) // PANEL):
            new_distances = simd.splat(0.0), simd.splat(0.0)
            for column in range(points.shape[1]):
                new_distances = add_squared_differences(
                    new_distances, load_panel(panels, panel, column), points[np.uintp(newest), column]
                )
            for half in range(2):
                index = panel * PANEL + half * simd.WIDTH
                old_distances = simd.load(squared_distances, index)
                simd.store(
                    nearest,
                    index,
                    simd.where(new_distances[half] < old_distances, newest, simd.load(nearest, index)),
                )
                squared_distance = simd.minimum(new_distances[half], old_distances)
                simd.store(squared_distances, index, squared_distance)
                minimum, positions = (
                    simd.minimum(squared_distance, minimum),
                    simd.where(squared_distance < minimum, index, positions),
                )
        lane = trailing_zeros(simd.pack_mask(minimum == simd.reduce_min(minimum)))
        index, last = np.int64(simd.extract_lane(positions, lane)) + lane, remaining - 1
        newest = int(point_indices[index])
        pairs[last, 0] = nearest[index]
        pairs[last, 1] = newest
        heights[last] = np.sqrt(squared_distances[index])
        point_indices[index] = point_indices[last]
        nearest[index] = nearest[last]
        squared_distances[index] = squared_distances[last]
        squared_distances[last] = np.nan
        for column in range(points.shape[1]):
            panels[index // PANEL, column, index % PANEL] = panels[last // PANEL, column, last % PANEL]


def link_with_boruvka(points: FloatArray, threads: ThreadPool) -> Merges:
    """Compute the merges by Borůvka's algorithm on a k-d tree."""
    n_points, tree = len(points), KDTree(points, threads, movable=False)
    groups, merges, merge_count = tree.centroids.groups, Merges.allocate(n_points), 0
    # A point is stale when its `nearest` has joined its group. Its cost remains a lower bound.
    nearest, costs = np.arange(n_points), np.zeros(n_points)
    is_active = np.ones(n_points, np.bool_)
    while merge_count < n_points - 1:
        # The largest group is skipped: the other groups' edges still nearly halve the group count.
        is_searching = is_active & (groups != np.bincount(groups).argmax())
        stale = is_searching & (groups[nearest] == groups)
        # The point with each group's lowest bound is searched first. Its cost excludes most other points.
        probes = _find_group_minima(groups, costs, is_searching)
        probes = np.sort(probes[stale[probes]])
        costs[probes], stale[probes] = np.inf, False
        tree.find_neighbors(probes, nearest, costs)
        bounds, best_points = np.zeros(n_points), _find_group_minima(groups, costs, is_searching & ~stale)
        bounds[groups[best_points]] = costs[best_points]
        candidates = np.flatnonzero(stale & (costs < bounds[groups]))
        costs[candidates] = bounds[groups[candidates]]
        tree.find_neighbors(candidates, nearest, costs)
        best_points = _find_group_minima(groups, costs, is_searching & (groups[nearest] != groups))
        previous_count = merge_count
        merge_count = _add_edges(groups, best_points, nearest, costs, merge_count, *merges)
        # A point merged with its duplicate is removed, or all duplicates would tie in every search.
        is_active[
            merges.pairs[previous_count:merge_count, 0][merges.heights[previous_count:merge_count] == 0]
        ] = False
        tree.update_members(is_active)
    return Merges(tree.order[merges.pairs], np.sqrt(merges.heights))


def _find_group_minima(groups: IntArray, costs: FloatArray, eligible: BoolArray) -> IntArray:
    """Return the eligible point of minimum cost in each group that has one."""
    choices = np.full(len(groups), -1)
    _fill_group_minima(groups, costs, np.flatnonzero(eligible), choices)
    return choices[choices >= 0]


@jit
def _fill_group_minima(groups: IntArray, costs: FloatArray, points: IntArray, choices: IntArray) -> None:
    for point in points:
        choice = choices[groups[point]]
        if choice < 0 or costs[point] < costs[choice]:
            choices[groups[point]] = point


@jit
def _add_edges(
    groups: IntArray,
    best_points: IntArray,
    nearest: IntArray,
    costs: FloatArray,
    merge_count: int,
    pairs: IntArray,
    heights: FloatArray,
) -> int:
    """Add each point's edge. An edge that would close a cycle ties with the rest of it, and is skipped."""
    for point in best_points:
        a, b = find_root(groups, point), find_root(groups, nearest[point])
        if a != b:
            groups[max(a, b)] = min(a, b)
            pairs[merge_count, 0] = point
            pairs[merge_count, 1] = nearest[point]
            heights[merge_count] = costs[point]
            merge_count += 1
    for point in range(len(groups)):
        # A parent has a lower index, so it already holds the root.
        groups[point] = groups[groups[point]]
    return merge_count
