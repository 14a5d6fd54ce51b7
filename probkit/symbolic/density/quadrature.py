"""Adaptive midpoint quadrature of a density, for its total mass, mean and samples."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from probkit._utils.arrays import FloatArray, IntArray
from probkit.symbolic.density.domains import Domain

type Function = Callable[[FloatArray], FloatArray]

_TAIL_CUTOFF = 80  # In nats below the largest mass of a cell.
_OFFSETS = np.geomspace(1e-150, 1e150, 1201)
_MAX_COUNT = 2.0**40  # Beyond it, differences of log-gamma are rounding error.
_CELL_TOLERANCE = 3e-8  # The density's range in a cell, times the cell's width.
# These bound the time and memory that any expression can take.
_MAX_PEAKS, _MAX_ANCHORS, _MAX_CELLS, _MAX_REFINEMENTS, _CHUNK_SIZE = 32, 256, 2**17, 10, 2**14


@dataclass(frozen=True)
class Mesh:
    """A partition of the support into cells, with the probability of each."""

    support: Domain
    edges: FloatArray  # Unconstrained coordinates, or integers if the support is discrete.
    points: FloatArray  # One in each cell, in the support.
    masses: FloatArray

    def draw_samples(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Sample by inverting the cumulative distribution."""
        cumulative = np.concatenate([[0], self.masses.cumsum()])
        y, support = np.interp(rng.random(count) * cumulative[-1], cumulative, self.edges), self.support
        if support.discrete:
            return np.minimum(np.floor(y), support.high)
        return support.clip_to_interior(support.from_unconstrained(y))

    @property
    def mode(self) -> float:
        """The point of highest density."""
        jacobian = 1 if self.support.discrete else self.support.compute_jacobian(self.points)
        with np.errstate(all="ignore"):
            return float(self.points[np.nanargmax(self.masses / np.diff(self.edges) / jacobian)])

    def add_unresolved_mass(self) -> Mesh:
        """Assign a mass deficit to the outermost cells, if the tails extend beyond the range of float64."""
        (indices,) = self.masses.nonzero()
        if not len(indices) or (deficit := 1 - self.masses.sum()) < 0:
            return self
        outermost, masses = indices[[0, -1]], self.masses.copy()
        if self.support.discrete:
            densities = masses[outermost] * (abs(self.points[outermost]) > _MAX_COUNT / 2)
        else:
            # A density that is merely zero beyond a point has no unresolved mass there.
            points, bounds = self.points[outermost], np.array([self.support.low, self.support.high])
            is_extreme = (abs(points) > 1e100) | np.isclose(points, bounds, rtol=1e-14, atol=1e-100)
            densities = masses[outermost] / np.diff(self.edges)[outermost] * is_extreme
            densities *= (
                abs(points) if self.support.is_unbounded else 1
            )  # Per unit of log |x|, as at a bound.
        if densities.sum() > 1e-4 * deficit:  # Otherwise the tail is too low to account for the deficit.
            masses[outermost] += deficit * densities / densities.sum()
        return replace(self, masses=masses)

    def compute_mean(self) -> float:
        """Compute the mean, or NaN if a tail is too heavy for it to exist."""
        mode = self.points[self.masses.argmax()]
        moments = np.where(self.masses > 0, self.points - mode, 0) * self.masses
        tails = [
            moments[end]
            for end, limit in ((0, self.support.low), (-1, self.support.high))
            if math.isinf(limit)
        ]
        if any(abs(tail) > 1e-7 * abs(moments).sum() + 1e-25 for tail in tails):
            return math.nan
        return float(mode + moments.sum() / self.masses.sum())


def create_wide_grid(support: Domain) -> FloatArray:
    """Create mesh coordinates that cover every order of magnitude in the support."""
    if support.discrete:
        low, high = np.clip([support.low, support.high], -_MAX_COUNT, _MAX_COUNT)
        return np.unique(np.sinh(np.linspace(np.arcsinh(low), np.arcsinh(high), 2001)).round())
    limit = np.arcsinh(_OFFSETS[-1] if support.is_unbounded else 340)
    return np.sinh(np.linspace(-limit, limit, 2001))


def map_to_support(support: Domain, y: FloatArray) -> FloatArray:
    """Convert mesh coordinates to values of the variable."""
    return y if support.discrete else support.from_unconstrained(y)


def create_mesh(log_density: Function, support: Domain, subexpressions: Sequence[Function]) -> Mesh:
    """Create a mesh that covers all but a negligible part of the mass.

    No grid can find a narrow peak from the density's values alone. So the mesh is also graded towards each
    zero and maximum of the `subexpressions`, such as x − 500, which vary on a much wider scale.
    """
    grid = create_wide_grid(support)
    low, high = grid[0], grid[-1]

    def compute_log_density(y: FloatArray) -> FloatArray:
        """Compute the log-density with respect to the mesh coordinate."""
        x = map_to_support(support, y)
        chunks = [log_density(x[start : start + _CHUNK_SIZE]) for start in range(0, len(x), _CHUNK_SIZE)]
        log_values = np.concatenate(chunks) + (0 if support.discrete else np.log(support.compute_jacobian(x)))
        return np.where((log_values < np.inf) & (y <= high), log_values, -np.inf)

    def add_anchors(mesh: FloatArray, anchors: FloatArray) -> FloatArray:
        if not len(anchors := np.unique(anchors)):
            return mesh
        anchors = anchors[np.argsort(-compute_log_density(anchors))[:_MAX_ANCHORS], None]
        offsets = np.where(abs(anchors) + 2 > _OFFSETS, _OFFSETS, 0)  # Further out, `grid` is as fine.
        graded = _round_if_discrete(np.append(anchors - offsets, anchors + offsets), support)
        return np.union1d(mesh, np.clip(graded, low, high))

    with np.errstate(all="ignore"):
        anchors = [_find_zeros_and_maxima(function, grid, support) for function in subexpressions]
        mesh = add_anchors(grid, np.concatenate([[], *anchors]))
        for _ in range(2):  # The mesh about one mode can reveal its neighbours.
            mesh = add_anchors(mesh, _find_maxima(compute_log_density, mesh, support, min_prominence=1))
        return _refine_cells(
            compute_log_density, np.append(mesh, high + 1) if support.discrete else mesh, support
        )


def _round_if_discrete(y: FloatArray, support: Domain) -> FloatArray:
    return np.round(y) if support.discrete else y


def _find_zeros_and_maxima(function: Function, grid: FloatArray, support: Domain) -> FloatArray:
    return np.append(
        _find_maxima(lambda y: -abs(function(map_to_support(support, y))), grid, support),
        _find_maxima(lambda y: function(map_to_support(support, y)), grid, support),
    )


def _find_maxima(
    function: Function, mesh: FloatArray, support: Domain, min_prominence: float = 0
) -> FloatArray:
    """Locate the highest local maxima that exceed a neighbour in `mesh` by more than `min_prominence`."""
    values = np.fmax(function(mesh), -np.inf)
    left, middle, right = values[:-2], values[1:-1], values[2:]
    is_peak = (middle > left) & (middle >= right) & (middle - np.minimum(left, right) > min_prominence)
    (indices,) = is_peak.nonzero()
    if not len(indices := indices[np.argsort(-middle[indices])[:_MAX_PEAKS]]):
        return np.empty(0)
    lower, peaks, upper = mesh[indices], mesh[indices + 1], mesh[indices + 2]
    rows, fractions = np.arange(len(indices)), np.linspace(0, 1, 129)
    for _ in range(9):  # Each round narrows the bracket 64-fold, so the last reaches machine precision.
        trials = _round_if_discrete(lower[:, None] + (upper - lower)[:, None] * fractions, support)
        best = np.fmax(function(trials.ravel()), -np.inf).reshape(trials.shape).argmax(axis=1)
        peaks, step = trials[rows, best], np.maximum((upper - lower) * fractions[1], support.discrete)
        lower, upper = np.maximum(peaks - step, lower), np.minimum(peaks + step, upper)
    return peaks


def _refine_cells(compute_log_density: Function, edges: FloatArray, support: Domain) -> Mesh:
    """Subdivide each cell until the density is nearly constant in it, and drop the negligible tails."""
    for _ in range(_MAX_REFINEMENTS):
        midpoints, widths = (edges[:-1] + edges[1:] - support.discrete) / 2, np.diff(edges)
        at_edges = compute_log_density(edges)
        # Each cell's log-mass, as estimated from its left edge, its middle and its right edge.
        log_masses = np.array([at_edges[:-1], compute_log_density(midpoints), at_edges[1:]]) + np.log(widths)
        upper = log_masses.max(axis=0)
        (significant,) = (upper >= upper.max() - _TAIL_CUTOFF).nonzero()
        retained = slice(max(significant[0] - 1, 0), significant[-1] + 2)
        edges, points = (
            edges[retained.start : retained.stop + 1],
            map_to_support(support, midpoints[retained]),
        )
        result = Mesh(support, edges, points, np.exp(log_masses[1, retained]))
        counts = _count_subdivisions(np.exp(log_masses[:, retained] - upper.max()), points)
        counts = np.minimum(counts, widths[retained]).astype(np.int64) if support.discrete else counts
        if not len(points) < counts.sum() <= _MAX_CELLS:
            break
        positions = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
        starts = edges[:-1].repeat(counts) + (widths[retained] / counts).repeat(counts) * positions
        edges = np.union1d(_round_if_discrete(starts, support), edges[-1:])
    return result


def _count_subdivisions(masses: FloatArray, points: FloatArray) -> IntArray:
    """Count the subdivisions of each cell that the total and the mean need, from three mass estimates."""
    upper = masses.max(axis=0)
    distances = abs(points - points[upper.argmax()])
    importance = 1 / upper.sum() + np.nan_to_num(distances / (distances * upper).sum())
    counts = np.sqrt(np.nan_to_num((upper - masses.min(axis=0)) * importance) / _CELL_TOLERANCE)
    counts = np.where(counts > 2, np.minimum(counts, 256), 0)
    # A density that needs more than `_MAX_CELLS` gets a proportionally coarser mesh.
    scale = min(1, (_MAX_CELLS - len(counts)) / max(counts.sum(), 1))
    return np.maximum(counts * scale, 1).astype(np.int64)
