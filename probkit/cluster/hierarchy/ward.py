"""Ward linkage of points from their centroids, in linear memory.

Ward's distance is reducible: a union is never nearer to a third cluster than the nearer of its parts. So
all mutual nearest neighbors can merge in one round, and only the clusters that pointed to them need a new
search. If rounds merge few pairs, the nearest-neighbor chain finishes, which keeps the time quadratic.
"""

import numpy as np

from probkit._compiler.jit import jit_strict
from probkit._execution.threads import ThreadPool
from probkit._utils.arrays import BoolArray, FloatArray, IntArray
from probkit.cluster.hierarchy import centroid_chain
from probkit.cluster.hierarchy.kd_tree import KDTree
from probkit.cluster.hierarchy.merges import Merges
from probkit.cluster.hierarchy.nearest_neighbors import Centroids

# With at most this many coordinates left, the chain is faster than a round's fixed costs.
_CHAIN_MAX_COORDINATES = 3000
_SEARCHES_PER_MERGE = 64  # The cost of one merge by the chain, in k-d tree searches.


def link_points(points: FloatArray, threads: ThreadPool) -> Merges:
    """Compute the merges of Ward linkage. Heights are squared until they are returned."""
    n_points, n_columns = points.shape
    merges = Merges.allocate(n_points)
    # `min_heights` holds the height at which each cluster was formed.
    sizes, min_heights = np.ones(n_points), np.zeros(n_points)
    tree = KDTree(points, threads, movable=True)
    nearest, costs = np.zeros(n_points, np.intp), np.zeros(n_points)
    # A cluster is stale when its `nearest` has merged. Its cost remains a lower bound.
    stale, merge_count, round_merge_count, search_budget = np.ones(n_points, np.bool_), 0, 0, np.inf
    while (
        (count := len(members := tree.members)) > 1
        and count * n_columns > _CHAIN_MAX_COORDINATES
        and search_budget > 0
    ):
        # Only the lowest-cost clusters are searched. Most others would become stale again before merging.
        rank = min(count // 4, 8 * round_merge_count + 32)
        queries = members[stale[members] & (costs[members] <= np.partition(costs[members], rank)[rank])]
        costs[queries], stale[queries] = np.inf, False
        tree.find_neighbors(queries, nearest, costs)
        round_merge_count = _merge_mutual_neighbors(
            tree.centroids,
            sizes,
            min_heights,
            members,
            nearest,
            costs,
            stale,
            *merges.slice_from(merge_count),
        )
        tree.update_coordinates(merges.pairs[merge_count : merge_count + round_merge_count, 0].copy())
        tree.update_members(sizes > 0)
        merge_count += round_merge_count
        saved_searches = _SEARCHES_PER_MERGE * round_merge_count - len(queries) - 1024 / n_columns
        search_budget = min(search_budget, 4 * count) + saved_searches
    remaining, (coarse, fine, *_) = tree.members, tree.centroids
    centroid_chain.merge_all(
        coarse[remaining],
        fine[remaining],
        sizes[remaining],
        min_heights[remaining],
        remaining,
        merges.slice_from(merge_count),
    )
    return Merges(tree.order[merges.pairs], np.sqrt(merges.heights))


@jit_strict
def _merge_mutual_neighbors(
    centroids: Centroids,
    sizes: FloatArray,
    min_heights: FloatArray,
    members: IntArray,
    nearest: IntArray,
    costs: FloatArray,
    stale: BoolArray,
    pairs: IntArray,
    heights: FloatArray,
) -> int:
    """Merge mutual nearest neighbors, mark the clusters that become stale, and return the count."""
    coarse, fine, weights, _ = centroids
    changed, merge_count = np.zeros(len(sizes), np.bool_), 0
    for a in members:
        b = nearest[a]
        # Comparing costs instead of indices finds a pair even if ties make `nearest` cyclic.
        if costs[a] <= costs[b] and not (stale[a] or changed[a] or changed[b]):
            size, height = sizes[a] + sizes[b], max(costs[a], min_heights[a], min_heights[b])
            large, small = (a, b) if sizes[a] >= sizes[b] else (b, a)
            centroid_chain.move_centroid(
                coarse[large], fine[large], coarse[small], fine[small], sizes[small] / size
            )
            sizes[large], sizes[small], weights[large], min_heights[large] = size, 0, 0.5 / size, height
            pairs[merge_count, 0], pairs[merge_count, 1], heights[merge_count] = large, small, height
            changed[a] = changed[b] = True
            merge_count += 1
    for a in members:
        stale[a] |= changed[a] or changed[nearest[a]]
    return merge_count
