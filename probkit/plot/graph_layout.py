"""Layered (Sugiyama) layout of a directed acyclic graph, with every edge pointing down."""

from collections import defaultdict
from collections.abc import Sequence
from graphlib import TopologicalSorter
from itertools import pairwise

import numpy as np
from scipy.optimize import isotonic_regression

from probkit._utils.arrays import FloatArray

_SWEEP_COUNT = 12


def compute_layout(
    widths: Sequence[float], edges: Sequence[tuple[int, int]], gap: float
) -> tuple[FloatArray, list[int], list[list[int]]]:
    """Return the x coordinate and layer of every vertex, and the vertices along each edge.

    The nodes are the first vertices. An edge gets a dummy vertex in each layer that it crosses, so that
    it passes between that layer's nodes.
    """
    depths, routes = _assign_layers(len(widths), edges), []
    for parent, child in edges:
        crossed = range(depths[parent] + 1, depths[child])
        routes.append([parent, *range(len(depths), len(depths) + len(crossed)), child])
        depths += crossed
    spacing = np.r_[np.add(widths, gap), np.full(len(depths) - len(widths), gap)]
    return (
        _assign_coordinates(depths, spacing, [segment for route in routes for segment in pairwise(route)]),
        depths,
        routes,
    )


def _assign_layers(n_nodes: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    """Put each node below its lowest parent, then move it down to just above its highest child."""
    parents, children = defaultdict(list), defaultdict(list)
    for parent, child in edges:
        parents[child].append(parent)
        children[parent].append(child)
    order, depths = list(TopologicalSorter(dict(parents)).static_order()), [0] * n_nodes
    for node in order:
        depths[node] = max((depths[parent] + 1 for parent in parents[node]), default=0)
    for node in reversed(order):
        if len(children[node]) > len(parents[node]):  # Only then does the total edge length decrease.
            depths[node] = min(depths[child] for child in children[node]) - 1
    return depths


def _assign_coordinates(
    depths: list[int], spacing: FloatArray, segments: list[tuple[int, int]]
) -> FloatArray:
    """Apply the barycenter heuristic, and return the sweep with the shortest edges."""
    layers, above, below = defaultdict(list), defaultdict(list), defaultdict(list)
    for vertex, depth in enumerate(depths):
        layers[depth].append(vertex)
    for upper, lower in segments:
        above[lower].append(upper)
        below[upper].append(lower)
    x, ends = np.zeros(len(depths)), np.array(segments, int).reshape(-1, 2)

    def run_sweep(downwards: bool, both_sides: bool) -> FloatArray:
        first, second = (above, below) if downwards else (below, above)
        for depth in sorted(layers, reverse=not downwards):
            layer = np.array(layers[depth])
            neighbors = [first[vertex] + second[vertex] * both_sides or [vertex] for vertex in layers[depth]]
            target = np.array([sum(x[other] for other in adjacent) / len(adjacent) for adjacent in neighbors])
            order = np.lexsort((x[layer], target))
            # The nearest coordinates that keep this order without overlap are an isotonic regression.
            offsets = np.cumsum(spacing[layer[order]]) - spacing[layer[order]] / 2
            x[layer[order]] = isotonic_regression(target[order] - offsets).x + offsets
        return x.copy()

    candidates = [run_sweep(count % 2 == 0, count >= _SWEEP_COUNT // 2) for count in range(_SWEEP_COUNT)]
    return min(candidates, key=lambda coordinates: np.square(np.diff(coordinates[ends])).sum())
