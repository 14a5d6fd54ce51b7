"""The output of every linkage algorithm: unordered merges of clusters, each identified by one point."""

from typing import NamedTuple

import numpy as np

from probkit._compiler.jit import disable_reference_counting, jit, jit_inline
from probkit._utils.arrays import FloatArray, IntArray


class Merges(NamedTuple):
    """The edges of a spanning tree. Among equal heights, a cluster is created before it is merged."""

    pairs: IntArray  # (n - 1, 2)
    heights: FloatArray

    @classmethod
    def allocate(cls, n_points: int) -> Merges:
        """Allocate uninitialized merges for `n_points` points."""
        return cls(np.empty((n_points - 1, 2), np.intp), np.empty(n_points - 1))

    def slice_from(self, count: int) -> Merges:
        """Return a view of all merges but the first `count`."""
        return Merges(self.pairs[count:], self.heights[count:])

    def to_linkage_matrix(self, scale: float) -> FloatArray:
        """Return SciPy's linkage matrix, with the heights divided by `scale`."""
        order, matrix = self.heights.argsort(kind="stable"), np.empty((len(self.heights), 4))
        _number_clusters(*self, scale, order, np.arange(2 * len(order) + 1), matrix)
        return matrix


@jit_inline
def find_root(parents: IntArray, member: int) -> int:
    """Return the root of `member` in a union-find forest, with path halving."""
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member


@disable_reference_counting
@jit
def _number_clusters(
    pairs: IntArray, heights: FloatArray, scale: float, order: IntArray, parents: IntArray, matrix: FloatArray
) -> None:
    n_points = len(order) + 1
    for step, merge in enumerate(order):
        a, b = find_root(parents, pairs[merge, 0]), find_root(parents, pairs[merge, 1])
        parents[a] = parents[b] = n_points + step
        matrix[step, 0], matrix[step, 1], matrix[step, 2] = min(a, b), max(a, b), heights[merge] / scale
        matrix[step, 3] = 0
        for child in (a, b):
            matrix[step, 3] += 1 if child < n_points else matrix[child - n_points, 3]
