"""Operations on one row of the cluster distance matrix: filling, merging and searching.

The length of a row is a multiple of PANEL. Positions of size zero are vacant, and their entries are
undefined.
"""

import numpy as np

from probkit._compiler import simd
from probkit._compiler.jit import jit, jit_inline
from probkit._utils.arrays import Array, FloatArray, IntArray
from probkit.cluster.hierarchy.distances import PANEL, add_squared_differences, load_panel

METHODS = ("single", "complete", "average", "ward")
SINGLE, COMPLETE, AVERAGE, WARD = range(4)


@jit
def fill_row(
    panels: FloatArray | None,
    values: Array | None,
    starts: IntArray,
    scale: float,
    squared: bool,
    points: IntArray,
    position: int,
    row: FloatArray,
) -> None:
    """Fill `row` with a point's distances to the other unmerged points, from `panels` or `values`."""
    if panels is not None:
        _compute_row(panels, squared, position, row)
    if values is not None:
        _read_row(values, starts, points, position, row)
        for other in range(len(row) if squared else 0):
            row[other] = (row[other] * scale) ** 2
    row[position] = np.inf


@jit
def _compute_row(panels: FloatArray, squared: bool, position: int, row: FloatArray) -> None:
    panel_index, lane = np.uintp(position // PANEL), np.uintp(position % PANEL)
    for panel in range(min(len(panels), len(row) // PANEL)):
        squared_distances = (simd.splat(0.0), simd.splat(0.0))
        for column in range(panels.shape[1]):
            squared_distances = add_squared_differences(
                squared_distances, load_panel(panels, panel, column), panels[panel_index, column, lane]
            )
        if not squared:
            squared_distances = simd.sqrt(squared_distances[0]), simd.sqrt(squared_distances[1])
        simd.store(row, panel * PANEL, squared_distances[0])
        simd.store(row, panel * PANEL + simd.WIDTH, squared_distances[1])


@jit
def _read_row(values: Array, starts: IntArray, points: IntArray, position: int, row: FloatArray) -> None:
    point, start = points[position], starts[position]
    for other in range(position):
        row[other] = values[np.uintp(starts[other] + point)]
    for other in range(np.uintp(position + 1), np.uintp(len(row))):
        row[other] = values[np.uintp(start + points[other])]


@jit_inline
def merge_rows(
    method: int,
    row: FloatArray,
    other: FloatArray,
    large_size: float,
    small_size: float,
    sizes: FloatArray,
    height: float,
) -> None:
    """Overwrite the larger cluster's row with the union's. No entry rounds below both old entries."""
    fraction = small_size / (large_size + small_size)
    for index in range(0, len(sizes), simd.WIDTH):
        x, y = simd.load(row, index), simd.load(other, index)
        if method == SINGLE:
            union = simd.minimum(x, y)
        elif method == COMPLETE:
            union = simd.maximum(x, y)
        elif method == AVERAGE:
            union = x + (y - x) * fraction
        else:
            size = simd.load(sizes, index)
            union = ((size + large_size) * x + (size + small_size) * y - size * height) / (
                size + (large_size + small_size)
            )
            union = simd.maximum(union, simd.minimum(x, y))
        simd.store(row, index, union)


@jit_inline
def find_minimum(row: FloatArray, sizes: FloatArray) -> float:
    """Return the minimum of `row` over the occupied positions."""
    low = high = simd.splat(np.inf)
    for index in range(0, len(sizes), PANEL):
        high_index = index + simd.WIDTH
        low = simd.minimum(simd.where(simd.load(sizes, index) > 0, simd.load(row, index), np.inf), low)
        high = simd.minimum(
            simd.where(simd.load(sizes, high_index) > 0, simd.load(row, high_index), np.inf), high
        )
    return simd.reduce_min(simd.minimum(low, high))


@jit_inline
def find_position(entry: float, row: FloatArray, sizes: FloatArray) -> int:
    """Return the first occupied position at which `row` equals `entry`."""
    index = 0
    while not simd.pack_mask((simd.load(row, index) == entry) & (simd.load(sizes, index) > 0)):
        index += simd.WIDTH
    while row[index] != entry or sizes[index] == 0:
        index += 1
    return index
