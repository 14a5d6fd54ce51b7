"""Squared Euclidean distances in float64, for callers that need values as well as labels."""

from typing import Any

import numpy as np

from probkit._compiler import cache_lines, simd
from probkit._compiler.jit import jit, jit_inline
from probkit._execution.shards import Shard
from probkit._utils.arrays import Array, FloatArray
from probkit.cluster.kmeans import prefilter, rows

_WIDTH = simd.WIDTH


def compute_squared_distances(matrix: Any, centers: FloatArray, out: FloatArray | None = None) -> FloatArray:
    """Compute the squared distance from every row of a dense or CSR array to every center."""
    out = np.empty((matrix.shape[0], len(centers))) if out is None else out
    if isinstance(matrix, np.ndarray):
        _fill_dense_squared_distances(rows.get_points(matrix), centers, out)
    else:
        _fill_sparse_squared_distances(
            rows.get_points(matrix), centers, rows.compute_norms(centers, True), out
        )
    return out


def compute_assigned_squared_distances(
    shard: Shard, labels: Array, centers: FloatArray, norms: FloatArray
) -> FloatArray:
    """Compute the squared distance from every row to its assigned center."""
    out = np.empty(shard.size)
    _fill_assigned_squared_distances(rows.get_points(shard.rows), labels, centers, norms, out)
    return out


@jit
def _fill_assigned_squared_distances(
    points: rows.Points, labels: Array, centers: FloatArray, norms: FloatArray, out: FloatArray
) -> None:
    for i in range(len(out)):
        out[i] = rows.compute_squared_distance(points, i, centers, norms, labels[i])


@jit_inline
def _transpose_into_panel(centers: FloatArray, first: int, panel: FloatArray) -> None:
    """Copy centers from index `first` into the SIMD lanes of `panel`, padding with the last center."""
    for lane in range(_WIDTH):
        k = min(first + lane, len(centers) - 1)
        for j in range(centers.shape[1]):
            panel[j, lane] = centers[k, j]


@jit_inline
def _add_squared_difference(total: Any, coordinates: Any, value: Any) -> Any:
    difference = coordinates - value
    return total + difference * difference


@jit
def _fill_dense_squared_distances(points: Array, centers: FloatArray, out: FloatArray) -> None:
    n_clusters, n_columns = centers.shape
    panels = cache_lines.allocate_aligned(
        prefilter.round_up_to_multiple(n_clusters, _WIDTH) // _WIDTH * n_columns, _WIDTH, np.float64
    )
    for k in range(0, n_clusters, _WIDTH):
        _transpose_into_panel(centers, k, panels[k // _WIDTH * n_columns :])
    last = len(points) - 1
    for i in range(0, len(points), 4):
        p = np.uint64(i)
        q = np.uint64(min(i + 1, last))
        r = np.uint64(min(i + 2, last))
        s = np.uint64(min(i + 3, last))
        for k in range(0, n_clusters, _WIDTH):
            a = b = c = d = simd.splat(0.0)
            for j in range(n_columns):
                coordinates = simd.load(panels, (k // _WIDTH * n_columns + j, 0))
                a = _add_squared_difference(a, coordinates, points[p, j])
                b = _add_squared_difference(b, coordinates, points[q, j])
                c = _add_squared_difference(c, coordinates, points[r, j])
                d = _add_squared_difference(d, coordinates, points[s, j])
            simd.store(out, (p, k), a, n_clusters - k)
            simd.store(out, (q, k), b, n_clusters - k)
            simd.store(out, (r, k), c, n_clusters - k)
            simd.store(out, (s, k), d, n_clusters - k)


@jit
def _fill_sparse_squared_distances(
    points: rows.Points, centers: FloatArray, norms: FloatArray, out: FloatArray
) -> None:
    n_clusters, n_columns = centers.shape
    panel, norm_panel = cache_lines.allocate_aligned(n_columns, _WIDTH, np.float64), np.empty((3, _WIDTH))
    for first in range(0, n_clusters, _WIDTH):
        _transpose_into_panel(centers, first, panel)
        _transpose_into_panel(norms, first, norm_panel)
        for i in range(len(out)):
            norm_sum, product = simd.load(norm_panel, (0, 0)), simd.splat(0.0)
            for index in rows.get_entry_range(points, i):
                column, value = rows.get_entry(points, i, index)
                norm_sum, product = norm_sum + value * value, product + simd.load(panel, (column, 0)) * value
            squared_distances = norm_sum - product * 2
            simd.store(out, (i, first), squared_distances, n_clusters - first)
            # Catastrophic cancellation: recompute from differences.
            if simd.pack_mask(squared_distances > norm_sum * 1e-3) != 2**_WIDTH - 1:
                for k in range(first, min(first + _WIDTH, n_clusters)):
                    out[i, k] = rows.compute_squared_distance(points, i, centers, norms, k)
