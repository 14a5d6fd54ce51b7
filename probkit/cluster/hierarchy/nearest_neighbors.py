"""The kernel for exact nearest-neighbor search in a k-d tree.

Queries traverse the tree in packets of 16, one per SIMD lane. In few dimensions the bounding boxes exclude
most members; in many, the float32 prefilter at the leaves does. A neighbor is always selected by its
float64 cost.
"""

from typing import Any, NamedTuple

import numpy as np

from probkit._compiler import simd
from probkit._compiler.jit import jit, jit_inline
from probkit._compiler.numba_internals import trailing_zeros
from probkit._utils.arrays import Array, FloatArray, IntArray

PACKET = simd.FLOAT32_WIDTH
_TILE = 8  # Candidates prefiltered at a time.


#: Coordinates are scaled to just below 2**MAX_EXPONENT, so squares never overflow and rarely underflow.
MAX_EXPONENT = 470
FLOAT32_SCALE = 2.0 ** (40 - MAX_EXPONENT)  # The corresponding scale for float32.


class Centroids(NamedTuple):
    """Points or centroids. The cost of a pair is its squared distance over the sum of its `weights`."""

    coarse: FloatArray  # (n, columns)
    # The rounding error of `coarse`. It has no rows if all clusters are points.
    fine: FloatArray
    weights: FloatArray  # 1 / (2 size), which makes the cost the square of Ward's height.
    groups: IntArray  # A neighbor must belong to a different group.


class Boxes(NamedTuple):
    """A complete binary tree: node 1 is the root, and node i has the children 2i and 2i + 1."""

    lows: FloatArray
    highs: FloatArray
    weights: FloatArray  # The maximum in the box.
    groups: IntArray  # The common group of all members in the box, or -1.


@jit
def find_nearest(
    centroids: Centroids,
    rounded_points: Array,
    members: IntArray,
    starts: IntArray,
    boxes: Boxes,
    positions: IntArray,
    nearest: IntArray,
    costs: FloatArray,
) -> None:
    """Update `costs` and `nearest` for the members at `positions`."""
    coarse, fine, weights, groups = centroids
    n_columns, n_leaves = coarse.shape[1], len(starts) - 1
    packet, rounded_packet = np.empty((n_columns, PACKET)), np.empty((n_columns, PACKET), np.float32)
    queries, stack = np.empty(PACKET, np.intp), np.empty(64, np.intp)
    best_costs, weight, group = np.empty(PACKET), np.empty(PACKET), np.empty(PACKET)
    thresholds, absolute_errors = np.empty(PACKET, np.float32), np.empty(PACKET, np.float32)
    # Rounding moves a distance r by at most s + r / 2**23, and (r + s)² <= (1 + 1/1024) r² + 1025 s².
    threshold_factor = (1.002 + n_columns * 2.0**-22) * FLOAT32_SCALE**2
    for first in range(0, len(positions), PACKET):
        for lane in range(PACKET):
            position = positions[min(first + lane, len(positions) - 1)]
            query = queries[lane] = members[position]
            norm = unshifted_norm = 0.0
            for column in range(n_columns):
                packet[column, lane] = coarse[query, column]
                rounded_packet[column, lane] = rounded_points[query, column]
                norm += np.float64(rounded_points[query, column]) ** 2
                unshifted_norm += (coarse[query, column] * FLOAT32_SCALE) ** 2
            absolute_errors[lane] = 2050 * (norm * 2.0**-44 + unshifted_norm * 2.0**-102) + 2.0**-100
            # Adjacent members give an initial bound, and pair up points that tie.
            for adjacent in (position ^ 1, ((position + 1) ^ 1) - 1):
                if 0 <= adjacent < len(members) and groups[members[adjacent]] != groups[query]:
                    _update_nearest(coarse, fine, weights, query, members[adjacent], nearest, costs)
            best_costs[lane], thresholds[lane] = costs[query], costs[query] * threshold_factor
            weight[lane], group[lane] = weights[query], groups[query]
        stack[0], stack_size = 1, 1
        while stack_size:
            stack_size -= 1
            node = stack[stack_size]
            candidate_mask = _find_candidate_lanes(boxes, node, packet, best_costs, weight, group)
            if candidate_mask and node < n_leaves:
                nearer = _find_nearer_child(
                    boxes.lows, boxes.highs, node, coarse, queries[trailing_zeros(candidate_mask)]
                )
                stack[stack_size], stack[stack_size + 1] = nearer ^ 1, nearer
                stack_size += 2
            elif candidate_mask:
                stop = starts[node - n_leaves + 1]
                for start in range(starts[node - n_leaves], stop, _TILE):
                    threshold = simd.load_float32(thresholds, 0)
                    limit = threshold * simd.load_float32(weight, 0) + simd.load_float32(absolute_errors, 0)
                    scores = _compute_prefilter_scores(
                        rounded_packet, rounded_points, weights, threshold, members, start, stop - 1
                    )
                    if not candidate_mask & simd.pack_mask(_compute_minimum(*scores) < limit):
                        continue
                    for offset in range(min(_TILE, stop - start)):
                        other = members[start + offset]
                        lane_mask = candidate_mask & simd.pack_mask(scores[offset] < limit)
                        if lane_mask:
                            lane_mask &= _find_other_group_lanes(group, groups[other])
                        while lane_mask:
                            lane = trailing_zeros(lane_mask)
                            lane_mask &= lane_mask - 1
                            _update_nearest(coarse, fine, weights, queries[lane], other, nearest, costs)
                            best_costs[lane] = costs[queries[lane]]
                            thresholds[lane] = costs[queries[lane]] * threshold_factor


@jit_inline
def _compute_squared_distance(coarse: FloatArray, fine: FloatArray, a: int, b: int) -> float:
    # Explicit SIMD prevents the compiler from reordering the coarse and fine differences.
    n_columns, squared_distances = coarse.shape[1], simd.splat(0.0)
    for column in range(0, n_columns, simd.WIDTH):
        remaining = n_columns - column
        difference = simd.load(coarse, (a, column), remaining) - simd.load(coarse, (b, column), remaining)
        if len(fine):
            difference += simd.load(fine, (a, column), remaining) - simd.load(fine, (b, column), remaining)
        squared_distances += difference * difference
    return simd.reduce_sum(squared_distances)


@jit_inline
def _update_nearest(
    coarse: FloatArray,
    fine: FloatArray,
    weights: FloatArray,
    query: int,
    other: int,
    nearest: IntArray,
    costs: FloatArray,
) -> None:
    cost = _compute_squared_distance(coarse, fine, query, other) / (weights[query] + weights[other])
    if cost < costs[query]:
        nearest[query], costs[query] = other, cost


@jit_inline
def _find_other_group_lanes(group: FloatArray, other: int) -> int:
    """Return a bit mask of the lanes whose group is not `other`."""
    low, high = simd.load(group, 0) != other, simd.load(group, simd.WIDTH) != other
    return simd.pack_mask(low) | simd.pack_mask(high) << simd.WIDTH


@jit_inline
def _find_candidate_lanes(
    boxes: Boxes, node: int, packet: FloatArray, best_costs: FloatArray, weight: FloatArray, group: FloatArray
) -> int:
    """Return a bit mask of the lanes for which the node's box may contain a lower cost."""
    candidate_mask = 0
    for index in (0, simd.WIDTH):
        squared_distances = simd.splat(0.0)
        for column in range(len(packet)):
            x = simd.load(packet, (column, index))
            gap = simd.maximum(simd.maximum(boxes.lows[node, column] - x, x - boxes.highs[node, column]), 0.0)
            squared_distances += gap * gap
        limits = simd.load(best_costs, index) * (simd.load(weight, index) + boxes.weights[node])
        candidate_mask |= simd.pack_mask(squared_distances < limits) << index
    return candidate_mask & _find_other_group_lanes(group, boxes.groups[node])


@jit_inline
def _find_nearer_child(lows: FloatArray, highs: FloatArray, node: int, coarse: FloatArray, query: int) -> int:
    left, right, distance_difference = 2 * node, 2 * node + 1, 0.0
    for column in range(coarse.shape[1]):
        x = coarse[query, column]
        distance_difference += max(lows[left, column] - x, x - highs[left, column], 0.0) ** 2
        distance_difference -= max(lows[right, column] - x, x - highs[right, column], 0.0) ** 2
    return right if distance_difference > 0 else left


@jit_inline
def _compute_prefilter_scores(
    rounded_packet: Array,
    rounded_points: Array,
    weights: FloatArray,
    threshold: Any,
    members: IntArray,
    start: int,
    last: int,
) -> Any:
    """Compute float32 squared distances minus `threshold * weight` for a tile of members up to `last`."""
    a, b = _get_member(members, start, last), _get_member(members, start + 1, last)
    c, d = _get_member(members, start + 2, last), _get_member(members, start + 3, last)
    e, f = _get_member(members, start + 4, last), _get_member(members, start + 5, last)
    g, h = _get_member(members, start + 6, last), _get_member(members, start + 7, last)
    factor = threshold * -1
    to_a, to_b, to_c = factor * weights[a], factor * weights[b], factor * weights[c]
    to_d, to_e, to_f = factor * weights[d], factor * weights[e], factor * weights[f]
    to_g, to_h = factor * weights[g], factor * weights[h]
    for column in range(len(rounded_packet)):
        x = simd.load_float32(rounded_packet, (column, 0))
        to_a = _add_square(to_a, x - rounded_points[a, column])
        to_b = _add_square(to_b, x - rounded_points[b, column])
        to_c = _add_square(to_c, x - rounded_points[c, column])
        to_d = _add_square(to_d, x - rounded_points[d, column])
        to_e = _add_square(to_e, x - rounded_points[e, column])
        to_f = _add_square(to_f, x - rounded_points[f, column])
        to_g = _add_square(to_g, x - rounded_points[g, column])
        to_h = _add_square(to_h, x - rounded_points[h, column])
    return to_a, to_b, to_c, to_d, to_e, to_f, to_g, to_h


@jit_inline
def _get_member(members: IntArray, position: int, last: int) -> Any:
    # Unsigned, which removes Numba's negative-index check.
    return np.uintp(members[np.uintp(min(position, last))])


@jit_inline
def _compute_minimum(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any) -> Any:
    first = simd.minimum(simd.minimum(a, b), simd.minimum(c, d))
    return simd.minimum(first, simd.minimum(simd.minimum(e, f), simd.minimum(g, h)))


@jit_inline
def _add_square(total: Any, difference: Any) -> Any:
    return total + difference * difference
