"""The tree of merges, and its cuts."""

from dataclasses import dataclass

import numpy as np

from probkit._compiler.jit import jit
from probkit._input import validation
from probkit._utils.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, repr=False, eq=False)
class Tree:
    """A hierarchy of n points, stored as SciPy's linkage matrix.

    Parameters
    ----------
    matrix : ndarray of shape (n_points - 1, 4)
        The linkage matrix, in ascending order of height.

    Attributes
    ----------
    matrix : ndarray of shape (n_points - 1, 4)
        Row i is (a, b, height, size): clusters a and b merge into cluster n + i. Clusters 0 to n - 1 are
        the points.
    """

    matrix: FloatArray

    @property
    def n_points(self) -> int:
        """The number of points."""
        return len(self.matrix) + 1

    @property
    def heights(self) -> FloatArray:
        """The merge heights in ascending order, of shape (n_points - 1,)."""
        return self.matrix[:, 2]

    @property
    def leaves(self) -> IntArray:
        """The point indices from left to right in SciPy's dendrogram, of shape (n_points,)."""
        leaves = np.empty(self.n_points, np.intp)
        _list_leaves(self._validate_children(), np.full(self.n_points, 2 * self.n_points - 2), leaves)
        return leaves

    def cut(
        self, n_clusters: int | None = None, *, height: float | None = None, levels: int | None = None
    ) -> IntArray:
        """Cut the tree into flat clusters. Pass exactly one argument.

        Parameters
        ----------
        n_clusters : int, optional
            Return exactly this many clusters, even if heights tie.
        height : float, optional
            Apply the merges at or below this height.
        levels : int, optional
            Return the clusters this many splits below the root: at most ``2**levels``.

        Returns
        -------
        ndarray of shape (n_points,)
            Labels, numbered from 0 in order of first appearance.
        """
        if sum(option is not None for option in (n_clusters, height, levels)) != 1:
            raise ValueError("cut takes exactly one of n_clusters, height and levels.")
        children, n_points = self._validate_children(), self.n_points
        n_merges, max_depth = n_points - 1, n_points
        if n_clusters is not None:
            n_merges = n_points - validate_cluster_count(n_clusters, n_points)
        elif height is not None:
            n_merges = int(
                np.count_nonzero(self.heights <= validation.validate_non_negative(height, "height"))
            )
        else:
            n_merges, max_depth = 0, min(validation.validate_integer(levels, "levels", minimum=0), n_points)
        labels = np.empty(n_points, np.intp)
        _assign_labels(children, n_merges, max_depth, np.full((3, 2 * n_points - 1), -1), labels)
        return labels

    def _validate_children(self) -> IntArray:
        """Return the first two columns, validated on each use since `matrix` may be edited or loaded."""
        matrix = np.asarray(self.matrix, np.float64)
        if matrix.ndim != 2 or matrix.shape[1] != 4:
            raise ValueError(f"a linkage matrix has shape (n - 1, 4); got {matrix.shape}.")
        children = np.empty((len(matrix), 2), np.intp)
        row = _read_children(matrix, np.zeros(2 * len(matrix), np.bool_), children)
        if row < len(matrix):
            raise ValueError(
                f"row {row} of the linkage matrix is {matrix[row].tolist()}; it must merge two clusters "
                "that exist by then, at a height no lower than the row before."
            )
        return children

    def __repr__(self) -> str:
        return f"Tree({self.n_points} points, height {self.heights.max(initial=0):.6g})"


def validate_cluster_count(n_clusters: int, n_points: int) -> int:
    """Return `n_clusters` as an integer, or raise if it exceeds `n_points`."""
    if (count := validation.validate_integer(n_clusters, "n_clusters")) > n_points:
        raise ValueError(f"n_clusters={count} is more than the number of points (n_samples={n_points}).")
    return count


@jit
def _read_children(matrix: FloatArray, used: BoolArray, children: IntArray) -> int:
    """Fill `children`, and return the number of leading valid rows."""
    height = 0.0
    for row in range(len(matrix)):
        if not matrix[row, 2] >= height:
            return row
        height = matrix[row, 2]
        for side in range(2):
            child = matrix[row, side]
            if not 0 <= child <= len(matrix) + row or child != int(child) or used[int(child)]:
                return row
            children[row, side], used[int(child)] = child, True
    return len(matrix)


@jit
def _assign_labels(
    children: IntArray, n_merges: int, max_depth: int, scratch: IntArray, labels: IntArray
) -> None:
    """Label the points after the first `n_merges` merges and those at depth `max_depth` or more."""
    n_points = len(labels)
    roots, depths, root_labels = scratch[0], scratch[1], scratch[2]
    roots[-1], depths[-1] = len(roots) - 1, 0
    for row in range(n_points - 2, -1, -1):
        node = n_points + row
        is_applied = row < n_merges or depths[node] >= max_depth
        for side in range(2):
            child = children[row, side]
            roots[child], depths[child] = roots[node] if is_applied else child, depths[node] + 1
    count = 0
    for point in range(n_points):
        if root_labels[roots[point]] < 0:
            root_labels[roots[point]] = count
            count += 1
        labels[point] = root_labels[roots[point]]


@jit
def _list_leaves(children: IntArray, stack: IntArray, leaves: IntArray) -> None:
    """Fill `leaves` by depth-first traversal. `stack` must initially hold the root."""
    stack_top = 0
    for position in range(len(leaves)):
        while stack[stack_top] >= len(leaves):
            row = stack[stack_top] - len(leaves)
            stack[stack_top], stack[stack_top + 1] = children[row, 1], children[row, 0]
            stack_top += 1
        leaves[position] = stack[stack_top]
        stack_top -= 1
