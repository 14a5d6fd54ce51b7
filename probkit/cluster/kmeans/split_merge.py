"""Split and merge operations on cluster centers, for the local search."""

from typing import NamedTuple

import numpy as np

from probkit._compiler.jit import disable_reference_counting, jit, jit_inline
from probkit._utils.arrays import Array, FloatArray, IntArray

_EMPTY_CLUSTER_WEIGHT = 1e-300  # Avoids division by zero.
_UNKNOWN_PARTNER = -1


class Trial(NamedTuple):
    """Centers with their total inertia, the weight and inertia of each cluster, and the int32 labels."""

    objective: float
    centers: FloatArray
    sizes: FloatArray
    inertias: FloatArray
    labels: Array


def split_clusters(trial: Trial, targets: FloatArray, noise_factors: FloatArray) -> FloatArray:
    """Split the clusters with the largest `inertias * noise_factors`, each towards one of `targets`."""
    centers = np.concatenate((trial.centers, targets))
    _split_in_place(centers, trial.sizes, trial.inertias, trial.inertias * noise_factors)
    return centers


@disable_reference_counting
@jit
def _split_in_place(
    centers: FloatArray, sizes: FloatArray, inertias: FloatArray, priorities: FloatArray
) -> None:
    for new_index in range(len(sizes), len(centers)):
        parent, squared_length = 0, 0.0
        for k in range(len(sizes)):
            parent = k if priorities[k] > priorities[parent] else parent
        priorities[parent] = -1
        for j in range(centers.shape[1]):
            squared_length += (centers[new_index, j] - centers[parent, j]) * (
                centers[new_index, j] - centers[parent, j]
            )
        # Each center moves by a tenth of the cluster's radius, in opposite directions.
        step_length = np.sqrt(inertias[parent] / (sizes[parent] + _EMPTY_CLUSTER_WEIGHT)) / 10
        for j in range(centers.shape[1]):
            step = (
                (centers[new_index, j] - centers[parent, j]) / np.sqrt(squared_length) * step_length
                if squared_length
                else 0.0
            )
            centers[new_index, j], centers[parent, j] = centers[parent, j] + step, centers[parent, j] - step


def merge_clusters(
    centers: FloatArray, sizes: FloatArray, merge_count: int, noise_factors: FloatArray
) -> FloatArray:
    """Merge the pair whose inertia increase times its noise factor is smallest, `merge_count` > 0 times."""
    centers, sizes, active_count, done = centers.copy(), sizes + _EMPTY_CLUSTER_WEIGHT, len(sizes), False
    partners, costs = np.empty(active_count, np.intp), np.zeros(active_count)
    partners.fill(_UNKNOWN_PARTNER)
    while not done:
        active_count, done = _merge_in_place(
            centers, sizes, noise_factors, partners, costs, active_count, len(sizes) - merge_count
        )
    return centers[:active_count]


@disable_reference_counting
@jit
def _merge_in_place(
    centers: FloatArray,
    sizes: FloatArray,
    noise_factors: FloatArray,
    partners: IntArray,
    costs: FloatArray,
    active_count: int,
    target_count: int,
) -> tuple[int, bool]:
    """Merge towards `target_count` clusters for a bounded time. The last active cluster fills each gap."""
    for _ in range(2**27 // centers.size + 1):
        a = 0
        for k in range(active_count):
            a = k if costs[k] * noise_factors[k] < costs[a] * noise_factors[a] else a
        if partners[a] == _UNKNOWN_PARTNER:
            partners[a], costs[a] = _find_cheapest_merge(centers, sizes, active_count, a)
            continue
        a, b = min(a, partners[a]), max(a, partners[a])
        active_count, sizes[a] = active_count - 1, sizes[a] + sizes[b]
        for j in range(centers.shape[1]):
            centers[a, j] += (centers[b, j] - centers[a, j]) * (sizes[b] / sizes[a])
            centers[b, j] = centers[active_count, j]
        sizes[b] = sizes[active_count]
        costs[b] = costs[active_count]
        partners[b] = partners[active_count]
        partners[a] = a
        if active_count == target_count:
            return active_count, True
        # Reducibility: a merged cluster is never nearer than the nearer of its parts. So other partners
        # remain optimal, and a stale cost is a lower bound, recomputed when it becomes the minimum.
        for k in range(active_count):
            partner = partners[k]
            partners[k] = _UNKNOWN_PARTNER if partner in (a, b) else b if partner == active_count else partner
    return active_count, False


@jit_inline
def _find_cheapest_merge(
    centers: FloatArray, sizes: FloatArray, active_count: int, k: int
) -> tuple[int, float]:
    """Return cluster k's best partner and the inertia increase of the merge (Ward's criterion)."""
    partner, minimum = 0 if k else 1, np.inf
    for other in range(active_count):
        squared_distance = 0.0
        for j in range(centers.shape[1]):
            squared_distance += (centers[k, j] - centers[other, j]) * (centers[k, j] - centers[other, j])
        cost = squared_distance * (sizes[k] / (sizes[k] + sizes[other]) * sizes[other])
        if cost < minimum and other != k:
            partner, minimum = other, cost
    return partner, minimum
