"""The nearest-neighbor chain with Lance-Williams updates, storing only the matrix rows that it needs.

The chain follows nearest neighbors until two clusters are mutual nearest neighbors, and merges them. Only
unions (merged clusters) and the points near the tip of the chain have a row. Other rows are computed on
demand, from the points or the input distances. Columns are never written: the distance between two clusters
is valid in the row of the newer one, and the older one copies it from there when the chain reaches it.
"""

import numpy as np

from probkit._compiler.cache_lines import count_bytes_to_next_line
from probkit._compiler.jit import disable_reference_counting, jit, jit_inline
from probkit._execution.threads import ThreadPool
from probkit._utils.arrays import Array, FloatArray, IntArray
from probkit._utils.resources import require_memory
from probkit.cluster.hierarchy import distances
from probkit.cluster.hierarchy.distances import PANEL, Triangle
from probkit.cluster.hierarchy.merges import Merges
from probkit.cluster.hierarchy.rows import (
    AVERAGE,
    METHODS,
    WARD,
    fill_row,
    find_minimum,
    find_position,
    merge_rows,
)

_RETAINED_TIP_ROWS = 8  # A point's row is freed at this depth below the tip of the chain.
# With more columns, precomputing all distances in parallel tiles is faster.
_MAX_ON_DEMAND_COLUMNS = 32
_MIN_COMPACTION_WIDTH = 256  # Shorter rows are not worth compacting.

# Rows of `state` indexed by cluster position. A merge leaves a vacant position, of size zero, until the
# next compaction.
_POINTS = 0  # A representative point.
_SLOTS = 1  # The slot of the cluster's matrix row, or -1.
_CREATED_AT = 2  # The merge count when the cluster was created; zero for a point.
_UPDATED_AT = 3  # The merge count when its row was last refreshed.
_STARTS = 4  # Its offset in a `Triangle`.
# Rows of `state` that are lists.
_CHAIN = 5
_UNIONS = 6  # The merged clusters, oldest first.
_FREE = 7  # A stack of unused slots, initially with the lowest on top.
_COUNTS = 8  # The lengths of those three lists, and the row width.
_OLD_POSITIONS, _NEW_POSITIONS = 9, 10  # Scratch space for compaction.


def link_points(points: FloatArray, method: str, threads: ThreadPool) -> Merges:
    """Compute the merges of any linkage method from points."""
    n_points, precompute = len(points), points.shape[1] > _MAX_ON_DEMAND_COLUMNS
    _require_memory(n_points, method, 2 * points.size + precompute * n_points**2 / 2)
    if precompute:
        return link_triangle(distances.compute_distances(points, threads), method)
    return _merge_all(n_points, method, distances.create_panels(points), None, 1.0)


def link_triangle(triangle: Triangle, method: str, scale: float = 1.0) -> Merges:
    """Compute the merges of any linkage method from distances. `scale` multiplies Ward's heights."""
    _require_memory(len(triangle.starts), method, 0)
    return _merge_all(len(triangle.starts), method, None, triangle, scale)


def _compute_max_entries(n_points: int) -> int:
    """Bound the buffer size: t merges leave at most t + _RETAINED_TIP_ROWS + 2 rows of width 5/4 (n - t).

    Rows narrower than `_MIN_COMPACTION_WIDTH` are not compacted, which the second term covers.
    """
    return 5 * (n_points + 64) ** 2 // 16 + (_MIN_COMPACTION_WIDTH + 2 * PANEL) * (
        n_points // 2 + _RETAINED_TIP_ROWS + 2
    )


def _require_memory(n_points: int, method: str, extra_entries: float) -> None:
    if n_points > 1000:
        require_memory(
            8 * (_compute_max_entries(n_points) + extra_entries),
            f"{method} linkage of {n_points:,} points",
            'Cluster a sample, or use method="ward" or "single" on the points: their memory is linear.',
        )


def _merge_all(
    n_points: int, method: str, panels: FloatArray | None, triangle: Triangle | None, scale: float
) -> Merges:
    merges, width = Merges.allocate(n_points), _compute_padded_width(n_points)
    state = np.zeros((_NEW_POSITIONS + 1, width), np.intp)
    # Pages are committed on first use.
    buffer = np.empty(_compute_max_entries(n_points) + width + PANEL)
    values, method_code, merge_count = None, METHODS.index(method), 0
    if triangle is not None:
        values, state[_STARTS, :n_points] = triangle
    while merge_count < n_points - 1:
        merge_count = _advance_chain(state, buffer, panels, values, scale, method_code, merge_count, *merges)
    return merges


@jit_inline
def _compute_padded_width(count: int) -> int:
    """Pad to an odd number of panels, since a stride with many factors of two causes cache conflicts."""
    return ((count + PANEL - 1) // PANEL | 1) * PANEL


@jit_inline
def _compute_compaction_threshold(width: int) -> int:
    """Return the number of remaining clusters at which rows of this width are compacted."""
    return width * 4 // 5 if width > _MIN_COMPACTION_WIDTH else 1


@disable_reference_counting
@jit
def _advance_chain(
    state: IntArray,
    buffer: FloatArray,
    panels: FloatArray | None,
    values: Array | None,
    scale: float,
    method: int,
    merge_count: int,
    pairs: IntArray,
    heights: FloatArray,
) -> int:
    """Merge for a bounded time and return the total merge count. `state` must initially be zero."""
    buffer = buffer[count_bytes_to_next_line(buffer) // 8 :]  # Rows start on cache lines.
    all_sizes, rows, counts = buffer[: state.shape[1]], buffer[state.shape[1] :], state[_COUNTS]
    points, slots, starts = state[_POINTS], state[_SLOTS], state[_STARTS]
    created_at, updated_at = state[_CREATED_AT], state[_UPDATED_AT]
    chain, unions, free, n_points = state[_CHAIN], state[_UNIONS], state[_FREE], len(heights) + 1
    if counts[3] == 0:
        counts[2], counts[3] = n_points, len(points)
        for index in range(len(points)):
            points[index], slots[index], free[index] = min(index, n_points - 1), -1, n_points - 1 - index
            all_sizes[index] = index < n_points
    elif n_points - merge_count <= _compute_compaction_threshold(counts[3]):
        _compact_rows(state, all_sizes, rows, panels)
    chain_length, n_unions, n_free, width = counts[0], counts[1], counts[2], counts[3]
    sizes, target_merge_count = all_sizes[:width], n_points - _compute_compaction_threshold(width)
    # Only average linkage needs the distances themselves. The other methods can skip the square roots.
    squared = method == WARD or (method != AVERAGE and panels is not None)
    for _ in range(2**24 // width + 1):
        if merge_count >= target_merge_count:
            break
        if chain_length == 0:
            # A merge keeps the lower position, so position 0 is never vacant.
            chain[0], chain_length = 0, 1
        tip, previous = chain[chain_length - 1], chain[max(chain_length - 2, 0)]
        for cluster in (previous, tip):
            if slots[cluster] < 0:
                n_free -= 1
                slots[cluster], updated_at[cluster] = free[n_free], 0
                row = rows[slots[cluster] * width :][:width]
                fill_row(panels, values, starts, scale, squared, points, cluster, row)
            _refresh_row(rows, width, slots, created_at, unions[:n_unions], cluster, updated_at[cluster])
            updated_at[cluster] = merge_count
        row = rows[slots[tip] * width :]
        min_distance = find_minimum(row, sizes)
        # The previous element wins a tie, so distances strictly decrease and the chain has no cycle.
        if min_distance < row[previous]:
            chain[chain_length] = find_position(min_distance, row, sizes)
            chain_length += 1
            evicted = chain[max(chain_length - 1 - _RETAINED_TIP_ROWS, 0)]
            if chain_length > _RETAINED_TIP_ROWS and sizes[evicted] == 1 and slots[evicted] >= 0:
                free[n_free], slots[evicted], n_free = slots[evicted], -1, n_free + 1
            continue
        pairs[merge_count, 0], pairs[merge_count, 1] = points[tip], points[previous]
        heights[merge_count] = np.sqrt(min_distance) if squared else min_distance
        merge_count, chain_length = merge_count + 1, chain_length - 2
        large, small = (tip, previous) if sizes[tip] > sizes[previous] else (previous, tip)
        row = rows[slots[large] * width :]
        merge_rows(method, row, rows[slots[small] * width :], sizes[large], sizes[small], sizes, min_distance)
        free[n_free], n_free = slots[small], n_free + 1
        for cluster in (previous, tip):
            if created_at[cluster]:
                _remove_item(unions, n_unions, cluster)
                n_unions -= 1
        union, vacated = min(tip, previous), max(tip, previous)
        slots[union], sizes[union], sizes[vacated] = slots[large], sizes[tip] + sizes[previous], 0
        created_at[union], updated_at[union], row[union] = merge_count, merge_count, np.inf
        unions[n_unions], n_unions = union, n_unions + 1
        # Their `Triangle` entries are unused; this avoids cache misses.
        starts[union] = starts[vacated] = 0
    counts[0], counts[1], counts[2] = chain_length, n_unions, n_free
    return merge_count


@jit
def _compact_rows(state: IntArray, sizes: FloatArray, rows: FloatArray, panels: FloatArray | None) -> None:
    """Remove vacant positions, except for padding. Offsets only decrease, so this works in place."""
    old_positions, new_positions = state[_OLD_POSITIONS], state[_NEW_POSITIONS]
    counts, width, active_count = state[_COUNTS], state[_COUNTS, 3], 0
    for position in range(width):
        new_positions[position], old_positions[active_count] = active_count, position
        active_count += sizes[position] > 0
    for positions, count in (state[_CHAIN], counts[0]), (state[_UNIONS], counts[1]):
        for index in range(count):
            positions[index] = new_positions[positions[index]]
    new_width = counts[3] = _compute_padded_width(active_count)
    for position in range(active_count):
        old = old_positions[position]
        sizes[position] = sizes[old]
        for field_index in range(_CHAIN):
            state[field_index, position] = state[field_index, old]
        if panels is not None:
            for j in range(panels.shape[1]):
                panels[position // PANEL, j, position % PANEL] = panels[old // PANEL, j, old % PANEL]
    for position in range(active_count, new_width):
        sizes[position] = 0
    is_free = new_positions
    for slot in range(len(is_free)):
        is_free[slot] = 1
    for position in range(active_count):
        if state[_SLOTS, position] >= 0:
            is_free[state[_SLOTS, position]] = 0
    for slot in range(len(is_free)):
        if not is_free[slot]:
            old_row, new_row = rows[slot * width :], rows[slot * new_width :]
            for position in range(active_count):
                new_row[position] = old_row[np.uintp(old_positions[position])]


@jit_inline
def _refresh_row(
    rows: FloatArray,
    width: int,
    slots: IntArray,
    created_at: IntArray,
    unions: IntArray,
    cluster: int,
    updated_at: int,
) -> None:
    """Copy into the cluster's row its distances to the unions created since `updated_at`."""
    first, stop = 0, len(unions)
    if stop == 0 or created_at[unions[stop - 1]] <= updated_at:
        return
    while first < stop and updated_at:
        middle = (first + stop) // 2
        first, stop = (first, middle) if created_at[unions[middle]] > updated_at else (middle + 1, stop)
    # Every read misses the cache. A tight loop lets more of the misses overlap.
    row, column = rows[slots[cluster] * width :], rows[cluster:]
    for union_index in range(np.uintp(first), np.uintp(len(unions))):
        union = np.uintp(unions[union_index])
        row[union] = column[np.uintp(slots[union] * width)]


@jit_inline
def _remove_item(items: IntArray, count: int, item: int) -> None:
    displaced = -1
    while displaced != item:
        count -= 1
        items[np.uintp(count)], displaced = displaced, items[np.uintp(count)]
