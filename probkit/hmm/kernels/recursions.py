"""The forward, backward and Viterbi passes over the blocks of a shard."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from probkit._compiler import simd
from probkit._compiler.jit import jit
from probkit._em import categorical
from probkit._execution.threads import ThreadPool
from probkit._utils.arrays import Array, FloatArray, IntArray
from probkit.hmm.kernels import backward, extended_range, forward, simd_layout, viterbi
from probkit.hmm.kernels.blocks import Block, BlockPartition
from probkit.hmm.kernels.log_filtering import fill_log_filtered
from probkit.hmm.kernels.transition_counts import count_transitions
from probkit.hmm.kernels.transition_layout import build_transition_table

#: A kernel's message at a block boundary, or None between sequences.
Message = FloatArray | None

_EMPTY = np.empty(0)
_allocate_vectors_compiled = jit(simd_layout.allocate_vectors)


class _WarmupMismatchError(Exception):
    """The α estimated from a warm-up block differs from the exact one."""


class Recursions:
    """The recursions of one model on one shard.

    `compute_log_densities(rows)` returns the log-densities of a slice of the rows, as a C-ordered array of
    shape (K, rows).
    """

    def __init__(
        self,
        partition: BlockPartition,
        compute_log_densities: Callable[[slice], FloatArray],
        start: FloatArray,
        transitions: FloatArray,
        threads: ThreadPool | None,
    ) -> None:
        self.partition, self.compute_log_densities, self.threads = partition, compute_log_densities, threads
        self.n_states = len(start)
        self.table, self.bands = build_transition_table(start, transitions)
        # A chain with zero transitions need not mix, in which case all speculative work would be repeated.
        self.parallel = not partition.splits_sequences or bool(transitions.all())

    def compute_log_likelihood(self) -> float:
        """Compute the weighted log-likelihood."""
        return sum(self._map_forward(lambda block, _work, log_scales: block.sum_log_scales(log_scales)))

    def compute_log_scales(self) -> FloatArray:
        """Compute the rows' log scales, which sum to the log-likelihood. Impossible rows have -inf."""
        return concatenate_parts(
            self._map_forward(lambda block, _work, log_scales: _unpack_log_scales(block, log_scales))
        )

    def compute_scaled_alpha(self) -> tuple[float, FloatArray]:
        """Compute the log-likelihood, and P(state at t | rows up to t) up to a factor in each row."""

        def extract_alpha(block: Block, work: FloatArray, log_scales: FloatArray) -> tuple[float, FloatArray]:
            return block.sum_log_scales(log_scales), self._unpack_layer(block, work[forward.ALPHA, 1:])

        log_likelihoods, alphas = zip(*self._map_forward(extract_alpha), strict=True)
        return sum(log_likelihoods), concatenate_parts(alphas)

    def compute_log_filtered(self) -> tuple[float, FloatArray]:
        """Compute the log-likelihood, and log P(state at t | rows up to t) without underflow."""

        def extract_logs(block: Block, work: FloatArray, log_scales: FloatArray) -> tuple[float, FloatArray]:
            fill_log_filtered(work, len(log_scales), self.n_states)
            logs = self._unpack_layer(block, work[forward.PREDICTED_MANTISSA])
            return block.sum_log_scales(log_scales), logs

        log_likelihoods, parts = zip(*self._map_forward(extract_logs, np.inf), strict=True)
        return sum(log_likelihoods), concatenate_parts(parts)

    def compute_log_predicted(self) -> tuple[FloatArray, FloatArray]:
        """Compute the log scales, and log P(rows before t, state at t) minus the preceding ones."""

        def extract_predicted(
            block: Block, work: FloatArray, log_scales: FloatArray
        ) -> tuple[FloatArray, FloatArray]:
            logs = categorical.compute_log(self._unpack_layer(block, work[forward.PREDICTED_MANTISSA]))
            logs += extended_range.LOG_2 * self._unpack_layer(block, work[forward.PREDICTED_EXPONENT])
            return _unpack_log_scales(block, log_scales), logs

        log_scales, log_predicted = zip(*self._map_forward(extract_predicted, np.inf), strict=True)
        return concatenate_parts(log_scales), concatenate_parts(log_predicted)

    def run_smoothing[Result](
        self, accumulate: Callable[[Any, slice, FloatArray], Result], with_counts: bool
    ) -> list[tuple[float, FloatArray, Result]]:
        """Run forward-backward, and return (log-likelihood, transition counts, result) for each block group.

        `accumulate(previous result or None, rows, weighted γ)` is called for each block of a group. The
        counts are zero unless `with_counts`.

        Groups and blocks are processed from last to first, so a block that starts mid-sequence needs α
        before it has been computed. It is estimated from a warm-up block, and verified when the preceding
        block is processed. If that fails, a separate forward pass computes it.
        """
        messages_by_row: dict[int, FloatArray] = {}
        if self.partition.splits_sequences:
            if self.parallel and self._is_fast_mixing():
                with suppress(_WarmupMismatchError):
                    return self._smooth_blocks(accumulate, with_counts, {}, self.partition.warmup_blocks)
            for messages in self.partition.scan(self._collect_initial_messages, self.threads, self.parallel):
                messages_by_row |= messages
        return self._smooth_blocks(accumulate, with_counts, messages_by_row, {})

    def run_viterbi(self) -> tuple[float, IntArray]:
        """Return the total log probability of the most probable paths, and their concatenation."""

        def process_group(blocks: Iterable[Block], delta: Message) -> tuple[Message, list[Any]]:
            log_densities, results = self._allocate_work(n_layers=1)[0], []
            for block in blocks:
                simd_layout.copy_to_segments(self.compute_log_densities(block.rows), log_densities)
                indices, log_scales = block.transition_indices, block.allocate_log_scales()
                pointers = np.empty(
                    (len(log_scales), self.n_states + 1, simd.WIDTH), viterbi.BACKPOINTER_DTYPE
                )
                initial, final = _broadcast_to_lanes(delta, 0.0, self.n_states), np.empty(self.n_states)
                viterbi.run_viterbi(
                    log_densities, indices, self.table, self.bands, initial, pointers, final, log_scales
                )
                delta = final if block.ends_mid_sequence else None
                results.append((block, block.sum_log_scales(log_scales), pointers))
            return delta, results

        groups = self.partition.scan(process_group, self.threads, self.parallel)
        results = [result for group in groups for result in group]
        path, state = np.empty(self.partition.blocks[-1].rows.stop, np.int64), 0
        tasks = [
            (pointers, block.transition_indices, path[block.rows]) for block, _, pointers in results[::-1]
        ]
        (self.threads or ThreadPool(1)).map(lambda task: viterbi.backtrack_segments(*task), tasks)
        for task in tasks:
            state = viterbi.correct_segment_ends(*task, state)
        return sum(log_probability for _, log_probability, _ in results), path

    def _smooth_blocks[Result](
        self,
        accumulate: Callable[[Any, slice, FloatArray], Result],
        with_counts: bool,
        messages_by_row: dict[int, FloatArray],
        warmup_blocks: dict[int, Block],
    ) -> list[tuple[float, FloatArray, Result]]:
        """Smooth all blocks, with the initial messages in `messages_by_row` or else from `warmup_blocks`."""

        def get_initial_messages(row: int, work: FloatArray) -> FloatArray:
            if row in warmup_blocks and row not in messages_by_row:
                alpha, _ = self._run_forward(warmup_blocks[row], work, self._broadcast_alpha(None))
                messages_by_row[row] = self._broadcast_alpha(alpha)
            return messages_by_row[row].copy() if row in messages_by_row else self._broadcast_alpha(None)

        def process_group(blocks: Iterable[Block], gamma: Message) -> tuple[Message, Any]:
            work, log_likelihood, result = self._allocate_work(), 0.0, None
            counts = np.zeros((len(self.table), self.n_states, self.n_states))
            for block in blocks:
                rows, indices = block.rows, block.transition_indices
                estimate = get_initial_messages(rows.stop, work) if rows.stop in warmup_blocks else None
                alpha, log_scales = self._run_forward(block, work, get_initial_messages(rows.start, work))
                if estimate is not None and not simd_layout.are_messages_close(alpha, estimate[:, 0]):
                    raise _WarmupMismatchError
                log_likelihood += block.sum_log_scales(log_scales)
                last_gamma, final_message = _EMPTY if gamma is None else gamma, np.empty(self.n_states)
                backward.run_backward(work, indices, self.table, self.bands, last_gamma, final_message)
                gamma = final_message if block.starts_mid_sequence else None
                if block.weights is not None:
                    work[backward.GAMMA, : len(block.weights), : self.n_states] *= block.weights
                if with_counts:
                    count_transitions(work, indices, self.table, self.bands, counts)
                result = accumulate(result, rows, self._unpack_layer(block, work[backward.GAMMA]))
            return gamma, (log_likelihood, counts, result)

        return self.partition.scan(process_group, self.threads, self.parallel, reverse=True)

    def _is_fast_mixing(self) -> bool:
        """Return whether the first warm-up block gives the same α from a uniform and a skewed message."""
        block, work = next(iter(self.partition.warmup_blocks.values())), self._allocate_work()
        skewed = np.append(np.ones(self.n_states), np.linspace(0, -16, self.n_states).round())
        return simd_layout.are_messages_close(
            *(self._run_forward(block, work, self._broadcast_alpha(alpha))[0] for alpha in (None, skewed))
        )

    def _map_forward[Result](
        self,
        extract: Callable[[Block, FloatArray, FloatArray], Result],
        threshold: float = forward.UNDERFLOW_THRESHOLD,
    ) -> list[Result]:
        """Run the forward recursion, and return `extract(block, work, log_scales)` for each block.

        With an infinite `threshold`, every prediction is stored in extended range.
        """

        def process_group(blocks: Iterable[Block], alpha: Message) -> tuple[Message, list[Result]]:
            work, results = self._allocate_work(), []
            for block in blocks:
                alpha, log_scales = self._run_forward(block, work, self._broadcast_alpha(alpha), threshold)
                results.append(extract(block, work, log_scales))
            return alpha, results

        groups = self.partition.scan(process_group, self.threads, self.parallel)
        return [result for group in groups for result in group]

    def _collect_initial_messages(self, blocks: Iterable[Block], alpha: Message) -> tuple[Message, Any]:
        """Return the final α of a group, and its blocks' initial messages keyed by their first rows."""
        work, messages_by_row = self._allocate_work(), {}
        for block in blocks:
            messages = messages_by_row[block.rows.start] = self._broadcast_alpha(alpha)
            alpha = self._run_forward(block, work, messages)[0] if block.ends_mid_sequence else None
        return alpha, messages_by_row

    def _run_forward(
        self,
        block: Block,
        work: FloatArray,
        messages: FloatArray,
        threshold: float = forward.UNDERFLOW_THRESHOLD,
    ) -> tuple[Message, FloatArray]:
        """Fill `work` for one block from its initial `messages`, and return its final α and log scales."""
        simd_layout.copy_to_segments(self.compute_log_densities(block.rows), work[forward.LOG_DENSITY])
        indices, alpha, log_scales = (
            block.transition_indices,
            np.empty(2 * self.n_states),
            block.allocate_log_scales(),
        )
        forward.run_forward(work, indices, self.table, self.bands, messages, threshold, alpha, log_scales)
        return alpha if block.ends_mid_sequence else None, log_scales

    def _broadcast_alpha(self, alpha: Message) -> FloatArray:
        """Copy a forward message to all lanes. The default is uniform: 1 · 2**1 for every state."""
        return _broadcast_to_lanes(alpha, 1.0, 2 * self.n_states)

    def _unpack_layer(self, block: Block, layer: FloatArray) -> FloatArray:
        """Convert a layer of `work` to a Fortran-ordered array of shape (rows, K)."""
        return simd_layout.convert_to_rows(layer, self.n_states, block.size).T

    def _allocate_work(self, n_layers: int = forward.N_LAYERS) -> FloatArray:
        # A padding state maps consecutive steps to different cache sets.
        n_steps, width = self.partition.max_steps + 1, self.n_states + (self.n_states % 8 == 0)
        size = n_layers * n_steps * width
        # The compiled function aligns faster, but only NumPy requests huge pages.
        allocate = _allocate_vectors_compiled if size < 10_000 else simd_layout.allocate_vectors
        return allocate(size).reshape(n_layers, n_steps, width, -1)


def concatenate_parts(parts: Sequence[Array]) -> Array:
    """Concatenate arrays along axis 0, without a copy if there is only one."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _unpack_log_scales(block: Block, log_scales: FloatArray) -> FloatArray:
    return simd_layout.convert_to_rows(log_scales, 1, block.size)[0]


def _broadcast_to_lanes(message: Message, default: float, size: int) -> FloatArray:
    messages = np.empty((size, simd.WIDTH))
    messages[:] = default if message is None else message[:, np.newaxis]
    return messages
