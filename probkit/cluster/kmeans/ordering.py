"""The canonical order of clusters: ascending lexicographic order of their centers."""

from functools import cmp_to_key

import numpy as np

from probkit._utils.arrays import FloatArray, IntArray


def find_sort_order(centers: FloatArray) -> IntArray | None:
    """Return the stable permutation that sorts the centers, or None if they are sorted."""

    def compare_centers(left: int, right: int) -> int:
        column = (centers[left] != centers[right]).argmax()
        return int(np.sign(centers[left, column] - centers[right, column]))

    first_column = centers[:, 0].tolist()
    indices = list(range(len(centers)))
    # np.lexsort would sort by every column, and sparse data can have millions.
    has_ties = len(set(first_column)) < len(first_column)
    order = sorted(indices, key=cmp_to_key(compare_centers) if has_ties else first_column.__getitem__)
    return None if order == indices else np.array(order)


def sort_centers(centers: FloatArray) -> FloatArray:
    """Return the centers in canonical order."""
    return centers if (order := find_sort_order(centers)) is None else centers[order]
