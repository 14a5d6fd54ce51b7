"""The statistics and M-step of the multinomial. Its tables can exceed the cache, so passes are fused."""

from typing import Any, NamedTuple

import numpy as np

from probkit._compiler import simd
from probkit._compiler.jit import jit
from probkit._utils.arrays import FloatArray
from probkit.families.kernels.sparse_products import allocate_table

_EMPTY_TABLE = np.empty((0, 0))


class WordCounts(NamedTuple):
    """Expected counts as `table + addend`, in the layout of `sparse_products`.

    The addition is deferred, so that the M-step can do it in its first pass.
    """

    n_components: int
    table: FloatArray
    addend: FloatArray = _EMPTY_TABLE

    def merge(self, other: WordCounts) -> WordCounts:
        """Return the sum of both counts, without modifying either."""
        return WordCounts(self.n_components, self.sum_tables(), other.sum_tables())

    def sum_tables(self) -> FloatArray:
        """Return the counts as one table."""
        return (
            np.add(self.table, self.addend, out=allocate_table(*self.table.shape))
            if self.addend.size
            else self.table
        )

    def __reduce__(self) -> Any:
        return WordCounts, (self.n_components, self.sum_tables())


def compute_log_table(probs: FloatArray) -> FloatArray:
    """Compute the table of the logarithms of the (K, V) `probs`, padded with -inf."""
    table = allocate_table(probs.shape[1], len(probs), np.zeros)
    table[:, : len(probs)] = probs.T
    _apply_log(table)
    return table


def normalize_word_counts(
    counts: WordCounts, probs: FloatArray, log_probs: FloatArray, pseudocount: float
) -> tuple[FloatArray, FloatArray]:
    """Return the new `probs` and their log table, given the previous ones.

    Zeros are structural and get no pseudocount. A component without counts keeps its probabilities.
    """
    (n_components, n_words), totals = probs.shape, np.zeros(log_probs.shape[1])
    new_probs, table = np.empty((n_words, n_components)), allocate_table(n_words, n_components)
    _sum_smoothed_counts(counts.table, counts.addend, log_probs, pseudocount, table, totals)
    _normalize_table(table, totals, new_probs)
    if np.count_nonzero(totals) < n_components:
        empty_components = np.flatnonzero(totals[:n_components] == 0)
        new_probs[:, empty_components], table[:, empty_components] = (
            probs[empty_components].T,
            log_probs[:, empty_components],
        )
    return new_probs.T, table


@jit
def sum_finite_entries(table: FloatArray) -> float:
    """Sum the entries of a log table that are not -inf."""
    total = simd.splat(0)
    for j in range(len(table)):
        for k in range(0, table.shape[1], simd.WIDTH):
            entries = simd.load(table, (j, k))
            total += simd.where(entries > -np.inf, entries, 0)
    return simd.reduce_sum(total)


@jit
def _apply_log(table: FloatArray) -> None:
    for j in range(len(table)):
        for k in range(0, table.shape[1], simd.WIDTH):
            simd.store(table, (j, k), simd.log(simd.load(table, (j, k))))


@jit
def _sum_smoothed_counts(
    counts: FloatArray,
    addend: FloatArray,
    old_log_probs: FloatArray,
    pseudocount: float,
    table: FloatArray,
    totals: FloatArray,
) -> None:
    """Store the counts plus pseudocounts in `table`, and each component's sum in `totals`."""
    for first_word in range(0, len(table), 16):
        for k in range(0, table.shape[1], simd.WIDTH):
            total = simd.splat(0)
            for j in range(first_word, min(first_word + 16, len(table))):
                smoothed = simd.load(counts, (j, k))
                if len(addend):
                    smoothed += simd.load(addend, (j, k))
                if pseudocount:
                    smoothed += simd.where(simd.load(old_log_probs, (j, k)) > -np.inf, pseudocount, 0)
                simd.store(table, (j, k), smoothed)
                total += smoothed
            simd.store(totals, k, simd.load(totals, k) + total)


@jit
def _normalize_table(table: FloatArray, totals: FloatArray, probs: FloatArray) -> None:
    """Store the normalized counts of `table` in `probs`, and overwrite `table` with their logarithms."""
    for j in range(len(table)):
        for k in range(0, table.shape[1], simd.WIDTH):
            total = simd.load(totals, k)
            normalized = simd.where(total > 0, simd.load(table, (j, k)) / total, 0)
            simd.store(probs, (j, k), normalized, probs.shape[1] - k)
            simd.store(table, (j, k), simd.log(normalized))
