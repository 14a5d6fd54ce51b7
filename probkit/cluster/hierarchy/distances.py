"""Pairwise distances: validation of a user's matrix, and computation from points."""

import math
from typing import Any, NamedTuple

import numpy as np

from probkit._compiler import simd
from probkit._compiler.jit import disable_reference_counting, jit, jit_inline
from probkit._execution.threads import ThreadPool
from probkit._input.table import Table
from probkit._utils.arrays import Array, FloatArray, IntArray, view_readonly
from probkit._utils.errors import format_value
from probkit._utils.resources import require_memory

PANEL = 2 * simd.WIDTH
_VALIDATION_BLOCK_SIZE = 2**19  # Entries validated at a time, so that they stay in the cache.
_SYMMETRY_TILE_SIZE = 256
_SIMILARITY_ULPS = 64  # The rounding error of a similarity near 1.


class Triangle(NamedTuple):
    """The distance between points i < j is values[starts[i] + j], in a square or a condensed matrix."""

    values: Array
    starts: IntArray

    @classmethod
    def from_condensed(cls, values: Array, n_points: int) -> Triangle:
        """Wrap a condensed matrix of `n_points` points."""
        points = np.arange(n_points)
        return cls(view_readonly(values), points * (2 * n_points - points - 3) // 2 - 1)


def validate_distances(distances: Any, threads: ThreadPool) -> tuple[Triangle, float]:
    """Validate a matrix, and return it with its maximum. Floats are copied only to clip negative entries."""
    table = Table.from_input(distances, "distances")
    if table.is_sparse:
        raise ValueError("distances must be dense: a sparse matrix leaves most of them unknown.")
    n_points = (1 + math.isqrt(1 + 8 * len(table))) // 2 if table.is_1d else len(table)
    if table.is_1d and len(table) != math.comb(n_points, 2):
        raise ValueError(
            f"distances has {len(table)} entries, but a condensed matrix has n(n - 1)/2: "
            f"{math.comb(n_points, 2)} for {n_points} points, {math.comb(n_points + 1, 2)} for one more."
        )
    if not table.is_1d and table.width != n_points:
        raise ValueError(
            f"distances must be square or condensed (1-D); got shape {(len(table), table.width)}. "
            "Pass points as X."
        )
    is_float = isinstance(table.values, np.ndarray) and table.values.dtype in (np.float64, np.float32)
    entries = (
        np.ascontiguousarray(table.values)
        if is_float
        else table.to_numeric_array().astype(np.float64, copy=False)
    )
    values = view_readonly(entries.reshape(-1))
    blocks = [
        values[start : start + _VALIDATION_BLOCK_SIZE]
        for start in range(0, len(values), _VALIDATION_BLOCK_SIZE)
    ]
    ranges = np.array(threads.map(lambda block: (block.min(), block.max()), blocks))
    minimum, maximum = float(ranges.min()), float(ranges.max())
    if not math.isfinite(maximum - minimum):
        table.to_numeric_array()  # Raises an error that locates the value.
    tolerance = _compute_tolerance(blocks, maximum)
    if minimum < 0:
        entries = _clip_negatives(table, entries, tolerance)
        values, maximum = view_readonly(entries.reshape(-1)), max(maximum, 0.0)
    if table.is_1d:
        return Triangle.from_condensed(values, n_points), maximum
    _check_square(table, entries, tolerance, threads)
    return Triangle(values, np.arange(n_points) * n_points), maximum


def _compute_tolerance(blocks: list[Array], maximum: float) -> float:
    """Return the largest negative value, diagonal entry or asymmetry attributed to rounding."""
    epsilon = float(np.finfo(blocks[0].dtype).eps)
    relative, absolute = max(maximum, 0.0) * math.sqrt(epsilon), _SIMILARITY_ULPS * epsilon
    # 1 - similarity is rounded at the scale of 1, however small it is. It is a multiple of epsilon / 2.
    if relative < absolute and not any(np.fmod(block, epsilon / 2).any() for block in blocks):
        return absolute
    return relative


def _clip_negatives(table: Table, entries: Array, tolerance: float) -> Array:
    """Set negative rounding errors to zero, except on the diagonal, which is never read."""
    require_memory(2 * entries.size, "Checking the negative entries of distances")
    negative = entries < 0
    if not table.is_1d:
        np.fill_diagonal(negative, False)
    if not negative.any():
        return entries
    negative &= entries < -tolerance
    table.raise_for_invalid_values(entries, negative, "a distance cannot be negative")
    advice = "Set them to zero in place, with np.maximum(D, 0, out=D)."
    require_memory(entries.nbytes, "A copy of distances without its negative rounding errors", advice)
    return np.asarray(np.maximum(entries, 0))


def _suggest_symmetrization(entries: Array, tolerance: float) -> str:
    for matrix in entries, entries.T:
        if all((row[:index] <= tolerance).all() for index, row in enumerate(matrix)):
            return "only one triangle is filled, so pass D + D.T"
    return "for example, pass (D + D.T) / 2"


def _check_square(table: Table, entries: Array, tolerance: float, threads: ThreadPool) -> None:
    if (nonzero := np.abs(entries.diagonal()) > tolerance).any():
        point = int(nonzero.argmax())
        raise ValueError(
            f"{format_value(entries[point, point])} at {table.format_location(point, point)}: "
            "a point's distance from itself must be zero. Convert similarities to distances first."
        )

    def check_band(top: int) -> None:
        for left in range(top, len(entries), _SYMMETRY_TILE_SIZE):
            rows, columns = slice(top, top + _SYMMETRY_TILE_SIZE), slice(left, left + _SYMMETRY_TILE_SIZE)
            if (is_asymmetric := np.abs(entries[rows, columns] - entries[columns, rows].T) > tolerance).any():
                i, j = np.argwhere(is_asymmetric)[0] + (top, left)
                raise ValueError(
                    f"{format_value(entries[i, j])} at {table.format_location(i, j)} differs from "
                    f"{format_value(entries[j, i])} across the diagonal. Distances must be symmetric; "
                    f"{_suggest_symmetrization(entries, tolerance)}."
                )

    threads.map(check_band, range(0, len(entries), _SYMMETRY_TILE_SIZE))


def create_panels(points: FloatArray) -> FloatArray:
    """Store point i as panels[i // PANEL, :, i % PANEL], with one point per SIMD lane."""
    panels = np.zeros((-(-len(points) // PANEL), points.shape[1], PANEL))
    _fill_panels(points, panels)
    return panels


@disable_reference_counting
@jit
def _fill_panels(points: FloatArray, panels: FloatArray) -> None:
    for point in range(len(points)):
        for column in range(points.shape[1]):
            panels[point // PANEL, column, point % PANEL] = points[point, column]


def compute_distances(points: FloatArray, threads: ThreadPool) -> Triangle:
    """Compute Euclidean distances from differences, which stay accurate far from the origin."""
    n_points, panels = len(points), create_panels(points)
    values = np.empty(math.comb(n_points, 2))
    triangle = Triangle.from_condensed(values, n_points)
    band_size = 64 if points.size < 2**27 else 4
    band_starts = range(0, n_points, band_size)
    # Distant bands run concurrently, since adjacent ones would contend for the same page faults.
    interleaved_starts = [top for offset in range(8) for top in band_starts[offset::8]]
    threads.map(
        lambda top: _fill_band(points, panels, top, top + band_size, values, triangle.starts),
        interleaved_starts,
    )
    return triangle


@jit
def _fill_band(
    points: FloatArray, panels: FloatArray, top: int, bottom: int, values: FloatArray, starts: IntArray
) -> None:
    last = len(points) - 1
    for panel in range(top // PANEL, len(panels)):
        for a in range(top, min(bottom, last), 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            to_a = to_b = to_c = to_d = (simd.splat(0.0), simd.splat(0.0))
            for column in range(points.shape[1]):
                others = load_panel(panels, panel, column)
                to_a = add_squared_differences(to_a, others, points[a, column])
                to_b = add_squared_differences(to_b, others, points[b, column])
                to_c = add_squared_differences(to_c, others, points[c, column])
                to_d = add_squared_differences(to_d, others, points[d, column])
            for point, squared_distances in ((a, to_a), (b, to_b), (c, to_c), (d, to_d)):
                for half in range(2):
                    first, roots = panel * PANEL + half * simd.WIDTH, simd.sqrt(squared_distances[half])
                    if first > point:
                        simd.store(values, starts[point] + first, roots, last + 1 - first)
                    else:
                        for other in range(point + 1, min(first + simd.WIDTH, last + 1)):
                            values[starts[point] + other] = simd.extract_lane(roots, other - first)


@jit_inline
def load_panel(panels: FloatArray, panel: int, column: int) -> Any:
    """Load one coordinate of a panel's points as two SIMD vectors."""
    return simd.load(panels, (panel, column, 0)), simd.load(panels, (panel, column, simd.WIDTH))


@jit_inline
def add_squared_differences(sums: Any, others: Any, coordinate: float) -> Any:
    """Add one coordinate's term to the squared distances from a panel's points."""
    low, high = others[0] - coordinate, others[1] - coordinate
    return sums[0] + low * low, sums[1] + high * high
