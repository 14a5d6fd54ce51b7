"""A k-d tree that is updated as clusters merge, for single and Ward linkage."""

import math

import numpy as np

from probkit._compiler import simd
from probkit._compiler.jit import jit
from probkit._execution.threads import ThreadPool
from probkit._utils.arrays import Array, BoolArray, FloatArray, IntArray
from probkit.cluster.hierarchy.nearest_neighbors import FLOAT32_SCALE, PACKET, Boxes, Centroids, find_nearest


class KDTree:
    """A k-d tree that renumbers the points: its point i is the caller's `order[i]`."""

    def __init__(self, points: FloatArray, threads: ThreadPool, *, movable: bool) -> None:
        n_points, n_columns = points.shape
        self._threads = threads
        self._leaf_size = min(max(8 * n_columns, 32), 256)
        self.order, self._starts = _partition_points(points, self._leaf_size)
        self.members = np.arange(n_points)
        fine = np.zeros((n_points if movable else 0, n_columns))
        self.centroids = Centroids(
            points.take(self.order, 0), fine, np.full(n_points, 0.5), np.arange(n_points)
        )
        self._origin = np.median(points[:: n_points // 15 + 1], axis=0)
        self._rounded = np.empty(points.shape, np.float32)
        self.update_coordinates(self.members)
        self.update_members(np.ones(n_points, np.bool_))

    def update_coordinates(self, moved_indices: IntArray) -> None:
        """Refresh the float32 copies of moved centroids. `update_members` must be called next."""
        _round_to_float32(self.centroids.coarse, self._origin, moved_indices, self._rounded)

    def update_members(self, keep_mask: BoolArray) -> None:
        """Drop the members outside `keep_mask`, and recompute the boxes, groups and weights."""
        positions = np.flatnonzero(keep_mask[self.members])
        self.members, self._starts = self.members[positions], positions.searchsorted(self._starts)
        while len(self._starts) > 2 and 2 * len(self.members) <= self._leaf_size * (len(self._starts) - 1):
            self._starts = self._starts[::2].copy()
        n_nodes = 2 * (len(self._starts) - 1)
        lows, highs = np.empty((2, n_nodes, len(self._origin)))
        self._boxes = Boxes(lows, highs, np.empty(n_nodes), np.empty(n_nodes, np.intp))
        _fit_boxes(self.centroids, self.members, self._starts, self._boxes)

    def find_neighbors(self, queries: IntArray, nearest: IntArray, costs: FloatArray) -> None:
        """For each of the sorted `queries`, record its nearest member if that lowers costs[query]."""
        positions = self.members.searchsorted(queries)
        # The task size follows the expected number of members visited, which doubles with each column.
        n_columns = len(self._origin)
        work = PACKET * n_columns * min(len(self.members), 2 ** min(8 + n_columns, 40))
        step = PACKET * min(2**24 // work + 1, 32)
        tree = self.centroids, self._rounded, self.members, self._starts, self._boxes
        self._threads.map(
            lambda start: find_nearest(*tree, positions[start : start + step], nearest, costs),
            range(0, len(positions), step),
        )


def _partition_points(points: FloatArray, leaf_size: int) -> tuple[IntArray, IntArray]:
    """Return the point indices in the order of the k-d tree's leaves, and the start of each leaf."""
    n_points = len(points)
    depth = max(math.ceil(math.log2(n_points / leaf_size)), 0)
    # Padding indices alias the last point, so that the nodes of a level are the rows of a matrix.
    order = np.arange(n_points + -n_points % 2**depth)
    for level in range(depth):
        nodes = order.reshape(2**level, -1)
        sample = points.take(nodes[:, :: nodes.shape[1] // 12].T, axis=0, mode="clip")
        split_columns = sample.var(axis=0).argmax(axis=1)
        keys = points[np.minimum(nodes, n_points - 1), split_columns[:, None]]
        order = np.take_along_axis(nodes, keys.argpartition(nodes.shape[1] // 2, axis=1), axis=1).ravel()
    unpadded = np.flatnonzero(order < n_points)
    return order[unpadded], unpadded.searchsorted(np.arange(2**depth + 1) * (len(order) >> depth))


@jit
def _round_to_float32(
    coarse: FloatArray, origin: FloatArray, moved_indices: IntArray, rounded: Array
) -> None:
    for centroid in moved_indices:
        for column in range(len(origin)):
            rounded[centroid, column] = (coarse[centroid, column] - origin[column]) * FLOAT32_SCALE


@jit
def _fit_boxes(centroids: Centroids, members: IntArray, starts: IntArray, boxes: Boxes) -> None:
    coarse, _, weights, groups = centroids
    lows, highs = boxes.lows, boxes.highs
    n_leaves, n_columns = len(starts) - 1, lows.shape[1]
    for node in range(2 * n_leaves - 1, 0, -1):
        if node < n_leaves:
            left, right = 2 * node, 2 * node + 1
            for column in range(n_columns):
                lows[node, column] = min(lows[left, column], lows[right, column])
                highs[node, column] = max(highs[left, column], highs[right, column])
            boxes.weights[node] = max(boxes.weights[left], boxes.weights[right])
            boxes.groups[node] = boxes.groups[left] if boxes.groups[left] == boxes.groups[right] else -1
            continue
        first, stop = starts[node - n_leaves], starts[node - n_leaves + 1]
        weight, group = 0.0, groups[members[first]] if first < stop else -1
        for position in range(first, stop):
            weight = max(weight, weights[members[position]])
            group = group if group == groups[members[position]] else -1
        boxes.weights[node], boxes.groups[node] = weight, group
        for column in range(0, n_columns, simd.WIDTH):
            low, high = simd.splat(np.inf), simd.splat(-np.inf)
            for position in range(first, stop):
                x = simd.load(coarse, (members[position], column), n_columns - column)
                # Bounds the fine parts of the member and of a query.
                margin = simd.absolute(x) * 2.0**-51
                low, high = simd.minimum(x - margin, low), simd.maximum(x + margin, high)
            simd.store(lows, (node, column), low, n_columns - column)
            simd.store(highs, (node, column), high, n_columns - column)
