"""The partition of a shard into cache-sized blocks, and the parallel scan over them."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from probkit._compiler import simd
from probkit._execution.threads import ThreadPool
from probkit._utils.arrays import FloatArray, IntArray
from probkit.hmm.kernels import simd_layout
from probkit.hmm.kernels.simd_layout import START

# Larger blocks spend less time on segment boundaries and on the GIL, but must fit the cache.
_TARGET_BLOCK_VALUES, _MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 320_000, 4096, 50_000
_MAX_BLOCK_OPERATIONS = 2**28  # Rows × K². It bounds the latency of Ctrl-C, which is checked between blocks.
_MIN_GROUP_BLOCKS, _MAX_GROUPS = 2, 32
_MAX_WARMUP_ROWS = 2048


class Block(NamedTuple):
    """Consecutive rows, with their transition indices and weights in the SIMD layout."""

    rows: slice
    size: int
    transition_indices: IntArray
    weights: FloatArray | None
    starts_mid_sequence: bool
    ends_mid_sequence: bool

    def allocate_log_scales(self) -> FloatArray:
        """Allocate one value for each row, in the SIMD layout."""
        return np.empty((len(self.transition_indices) - 1, 1, simd.WIDTH))

    def sum_log_scales(self, log_scales: FloatArray) -> float:
        """Return the weighted sum. Rows of weight zero are skipped, since they may be -inf."""
        if self.weights is not None:
            log_scales = np.where(self.weights > 0, log_scales, 0) * self.weights
        return simd_layout.sum_segments(log_scales)


class BlockPartition:
    """The blocks of a shard. They end at sequence boundaries, except in sequences longer than a block."""

    def __init__(
        self, transition_indices: IntArray, bounds: IntArray, weights: FloatArray | None, n_states: int
    ) -> None:
        self._transition_indices, self._weights = transition_indices, weights
        self.blocks, self.splits_sequences, self.max_steps = [], False, 0
        for first, stop in _compute_block_ranges(bounds, n_states):
            self.blocks.append(block := self._create_block(first, stop))
            self.splits_sequences |= block.ends_mid_sequence
            self.max_steps = max(self.max_steps, len(block.transition_indices) - 1)

    @cached_property
    def warmup_blocks(self) -> dict[int, Block]:
        """The rows just before each block that starts mid-sequence, keyed by that block's first row."""
        return {
            block.rows.stop: self._create_warmup_block(block, False, _MAX_WARMUP_ROWS)
            for block in self.blocks
            if block.ends_mid_sequence
        }

    def scan[Result](
        self,
        process_group: Callable[[Iterable[Block], Any], tuple[Any, Result]],
        threads: ThreadPool | None,
        parallel: bool,
        reverse: bool = False,
    ) -> list[Result]:
        """Call `process_group(blocks, initial_message) -> (final_message, result)` on groups of blocks.

        Return the results in scan order. The groups run speculatively in parallel: each estimates its
        initial message from the adjacent rows, and runs again if that differs from the final message of the
        previous group. A message is None at a sequence boundary, and at the start of a warm-up.
        """
        if len(self.blocks) == 1:
            return [process_group(self.blocks, None)[1]]
        blocks, threads = self.blocks[::-1] if reverse else self.blocks, threads or ThreadPool(1)
        max_groups = min(len(blocks) // _MIN_GROUP_BLOCKS, _MAX_GROUPS) if parallel else 1
        n_groups = 2 ** (max_groups.bit_length() - 1)
        offsets = [group * len(blocks) // n_groups for group in range(n_groups + 1)]

        def iterate_blocks(group: int) -> Iterator[Block]:
            for block in blocks[offsets[group] : offsets[group + 1]]:
                threads.raise_if_interrupted()
                yield block

        def process_speculatively(group: int) -> tuple[Any, Any, Result]:
            estimate, previous = None, blocks[offsets[group] - 1]
            if group and (previous.starts_mid_sequence if reverse else previous.ends_mid_sequence):
                estimate = process_group([self._create_warmup_block(previous, reverse)], None)[0]
            return estimate, *process_group(iterate_blocks(group), estimate)

        message, results = None, []
        for group, (estimate, final_message, result) in enumerate(
            threads.map(process_speculatively, range(n_groups))
        ):
            if message is not None and not simd_layout.are_messages_close(message, estimate):
                final_message, result = process_group(iterate_blocks(group), message)
            message = final_message
            results.append(result)
        return results

    def _create_block(self, first: int, stop: int) -> Block:
        row_indices, weights = self._transition_indices, None
        next_index = row_indices.item(stop) if stop < len(row_indices) else START
        n_steps = -((first - stop) // simd.WIDTH)
        indices = np.empty((n_steps + 1, simd.WIDTH), np.int32)
        simd_layout.copy_indices_to_segments(row_indices[first:stop], next_index, indices)
        if self._weights is not None:
            weights = np.empty((n_steps, 1, simd.WIDTH))
            simd_layout.copy_to_segments(np.array(self._weights[np.newaxis, first:stop]), weights)
        starts_mid_sequence = row_indices.item(first) != START
        return Block(
            slice(first, stop), stop - first, indices, weights, starts_mid_sequence, next_index != START
        )

    def _create_warmup_block(self, block: Block, reverse: bool, max_rows: float = np.inf) -> Block:
        """Create a block of the last eighth of `block` in scan order."""
        size = _round_up_to_lanes(min(block.size / 8, max_rows))
        if size >= block.size:
            return block
        first = block.rows.start if reverse else block.rows.stop - size
        return self._create_block(first, first + size)


def _compute_block_ranges(bounds: IntArray, n_states: int) -> list[tuple[int, int]]:
    """Return the half-open row range of each block."""
    ranges, first, n_rows = [], 0, bounds.item(-1)
    cached_rows = max(_TARGET_BLOCK_VALUES // n_states, _MIN_BLOCK_ROWS)
    max_rows = min(cached_rows, _MAX_BLOCK_ROWS, _MAX_BLOCK_OPERATIONS // n_states**2 + 1)
    if n_rows <= max_rows:
        return [(0, n_rows)]
    # An even number of equal blocks balances the load of the threads.
    size = _round_up_to_lanes(n_rows / (2 * -(-n_rows // (2 * max_rows))))
    while (max_stop := first + size + size // 8) < n_rows:
        first_sequence, stop_sequence = (bounds.searchsorted([first, max_stop], "right") - 1).tolist()
        # With a multiple of the lane count, equal-length sequences start where the segments do.
        if (n_sequences := stop_sequence - first_sequence) > 8 * simd.WIDTH:
            stop_sequence -= n_sequences % simd.WIDTH
        stop = int(bounds[stop_sequence]) if n_sequences else first + size
        ranges.append((first, stop))
        first = stop
    return [*ranges, (first, n_rows)]


def _round_up_to_lanes(n_rows: float) -> int:
    """Round up to a multiple of the lane count: only a block without padding has a valid final message."""
    return int(-(-n_rows // simd.WIDTH)) * simd.WIDTH
