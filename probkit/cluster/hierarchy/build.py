"""The `linkage` function: input validation, scaling, and the choice of algorithm."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from probkit._compiler import simd
from probkit._compiler.jit import disable_reference_counting, jit_strict
from probkit._execution.threads import ThreadPool
from probkit._input import validation
from probkit._input.table import Table
from probkit._utils.arrays import Array, BoolArray, FloatArray, IntArray, view_readonly
from probkit._utils.resources import require_memory
from probkit.cluster.hierarchy import chain, single, ward
from probkit.cluster.hierarchy.distances import validate_distances
from probkit.cluster.hierarchy.merges import Merges
from probkit.cluster.hierarchy.nearest_neighbors import MAX_EXPONENT
from probkit.cluster.hierarchy.rows import METHODS
from probkit.cluster.hierarchy.tree import Tree

_UNDERFLOW_DISTANCE = 2.0**-500  # The square of a smaller scaled distance loses precision.


def linkage(
    X: Any = None, method: str = "average", *, distances: Any = None, n_jobs: int | None = None
) -> Tree:
    """Merge the two nearest clusters until one is left, and return the tree of merges.

    Parameters
    ----------
    X : array-like, data frame or sparse matrix of shape (n_samples, n_features) or (n_samples,), optional
        Points, compared by Euclidean distance. A 1-D input is one column.
    method : {"single", "complete", "average", "ward"}, default="average"
        The distance between two clusters: the minimum, maximum or mean distance between their points, or
        the square root of twice the increase in the sum of squares that merging them would cause.
    distances : array-like of shape (n_samples, n_samples) or (n_samples * (n_samples - 1) / 2,), optional
        A square or condensed distance matrix, passed instead of `X`. Ward's method treats it as Euclidean.
    n_jobs : int, optional
        The number of threads: by default OMP_NUM_THREADS, or else all usable cores. It does not affect the
        result.

    Returns
    -------
    Tree
        The merges, in ascending order of height.
    """
    validation.validate_option(method, "method", METHODS)
    if (X is None) == (distances is None):
        raise ValueError("linkage takes either points as X or a matrix as distances=, and not both.")
    with ThreadPool(n_jobs, limit_blas=False) as threads:
        if X is None:
            return Tree(_link_distances(distances, method, threads))
        return Tree(_link_points(Table.from_input(X), method, threads))


def _link_points(table: Table, method: str, threads: ThreadPool) -> FloatArray:
    n_points, n_columns = len(table), table.width
    if n_points * n_columns > 10_000:
        require_memory(
            8 * n_points * ((7 if method == "ward" else 3) * n_columns + 16),
            f"{method} linkage of {n_points:,} points in {n_columns:,} columns",
            "Cluster a sample, or reduce the columns.",
        )
    values = (
        view_readonly(table.to_numeric_array().toarray()) if table.is_sparse else table.to_unchecked_array()
    )
    if math.isnan(max_magnitude := _find_max_magnitude(values.ravel())):
        table.to_numeric_array()  # Raises an error that locates the value.
    if _looks_like_distances(values):
        warnings.warn(
            "X looks like a matrix of distances, but its rows are taken as points. "
            "Pass it to linkage as distances=, or to Agglomerative with metric='precomputed'.",
            stacklevel=3,
        )
    points = np.multiply(values, scale := _compute_scale(max_magnitude), dtype=np.float64)
    if method == "single" and _should_use_prim(n_points, n_columns):
        merges = single.link_with_prim(points)
    elif method in ("complete", "average") or _should_use_matrix(n_points, n_columns):
        merges = chain.link_points(points, method, threads)
    else:
        merges = (ward.link_points if method == "ward" else single.link_with_boruvka)(points, threads)
    return _create_unscaled_matrix(merges, scale, lambda a, b: (values[a] != values[b]).any(axis=1))


@disable_reference_counting
@jit_strict
def _find_max_magnitude(values: Array) -> float:
    """Return the largest absolute value, or NaN if any value is not finite."""
    max_magnitude = zeros = simd.splat(0.0)
    for index in range(0, len(values), simd.WIDTH):
        magnitudes = simd.absolute(simd.load(values, index, len(values) - index))
        max_magnitude, zeros = simd.maximum(magnitudes, max_magnitude), zeros + magnitudes * 0.0
    return simd.reduce_max(max_magnitude) + simd.reduce_sum(zeros)


def _looks_like_distances(values: Array) -> bool:
    if len(values) < 4 or len(values) != values.shape[1] or values.diagonal().any():
        return False
    return bool((values[0, 1:] > 0).all() and np.allclose(values[0], values[:, 0], atol=0))


def _should_use_prim(n_points: int, n_columns: int) -> bool:
    """Return whether Prim's algorithm is faster than a k-d tree or threads."""
    return n_columns <= 32 and n_points**2 * (n_columns + 4) <= 2**26


def _should_use_matrix(n_points: int, n_columns: int) -> bool:
    """Return whether the distance matrix is small, or at most a few times the size of the data."""
    return n_points <= max(1500, 8 * n_columns)


def _link_distances(distances: Any, method: str, threads: ThreadPool) -> FloatArray:
    triangle, max_magnitude = validate_distances(distances, threads)
    if method != "ward":
        return chain.link_triangle(triangle, method).to_linkage_matrix(1.0)
    (values, starts), scale = triangle, _compute_scale(max_magnitude)
    merges = chain.link_triangle(triangle, method, scale)
    return _create_unscaled_matrix(merges, scale, lambda a, b: values[starts[a] + b] > 0)


def _compute_scale(max_magnitude: float) -> float:
    """Return a scale factor that is a power of two, so that scaling is exact."""
    return math.ldexp(1, min(MAX_EXPONENT - math.frexp(max_magnitude)[1], 1000))


def _create_unscaled_matrix(
    merges: Merges, scale: float, are_distinct: Callable[[IntArray, IntArray], BoolArray]
) -> FloatArray:
    """Return the linkage matrix, or raise if a height is out of range. `are_distinct` requires a < b."""
    matrix = merges.to_linkage_matrix(scale)
    if len(matrix) and matrix.item(2) * scale < _UNDERFLOW_DISTANCE:
        pairs = np.sort(merges.pairs[merges.heights < _UNDERFLOW_DISTANCE], axis=1)
        for a, b in pairs[are_distinct(*pairs.T)][:1]:
            raise ValueError(
                f"the range of the data is too wide: rows {a} and {b} differ by less than 1e-290 of "
                "the largest value. Round the smallest values, or take logarithms."
            )
    if len(matrix) and math.isinf(matrix.item(-2)):
        raise ValueError("the range of the data is too wide: a height exceeds 1.8e308. Scale it down.")
    return matrix
