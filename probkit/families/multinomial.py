"""The multinomial family."""

from functools import cached_property
from typing import Any, NamedTuple, Self, override

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from probkit._em import categorical
from probkit._execution.dataset import Dataset
from probkit._execution.shards import Cost, Shard
from probkit._input import validation
from probkit._input.table import Table
from probkit._utils.arrays import FloatArray, IntArray
from probkit._utils.resources import require_memory
from probkit.families.base import FixedNames
from probkit.families.discrete import DiscreteFamily
from probkit.families.kernels import sparse_products, word_counts
from probkit.families.kernels.count_matrix import LONG_ROW_LENGTH, CountMatrix
from probkit.families.kernels.word_counts import WordCounts
from probkit.families.validation import (
    require_column_count,
)


class Multinomial(DiscreteFamily):
    """Rows of word counts, dense or sparse.

    The density is that of the word sequence, without the multinomial coefficient. Counts may be
    fractional. An entirely missing row counts as empty; a partly missing row is an error.

    Parameters
    ----------
    probs : array-like of shape (n_components, n_words), optional
        The probability of each word. A fit does not change a probability of 0.
    pseudocount : float, default=0
        Added to every expected count.
    n_trials : int, optional
        The number of words in a sampled row. The default is the rounded `mean_length_`.

    Attributes
    ----------
    probs : ndarray of shape (n_components, n_words)
        In the family of a fitted model, the estimated probabilities.
    mean_length_ : float
        The mean row length in the training data, or 1 before a fit.
    sparse_ : bool
        Whether the training data was sparse. If so, samples are sparse too.
    """

    _allows_sparse = True
    mean_length_ = 1.0
    max_length_ = np.inf  # The maximum row length in the training data.
    sparse_ = False

    def __init__(
        self, probs: ArrayLike | None = None, pseudocount: float = 0, n_trials: int | None = None
    ) -> None:
        self.probs: Any = probs
        self.pseudocount = pseudocount
        self.n_trials = n_trials

    @override
    def checked(self) -> Self:
        if self.n_trials is not None:
            validation.validate_integer(self.n_trials, "n_trials")
        return super().checked()

    @property
    @override
    def _column_count(self) -> int | None:
        return None if self.probs is None else self.probs.shape[1]

    @override
    def _bind_dataset(self, data: Dataset) -> Self:
        lengths: _LengthSummary = data.reduce(_summarize_lengths, self)
        return self.replace(
            mean_length_=lengths.total / data.n_rows, max_length_=lengths.maximum, sparse_=lengths.is_sparse
        )

    @override
    def encode(self, table: Table) -> CountMatrix:
        if table.is_1d:
            raise ValueError(
                "Multinomial takes counts shaped (rows, words), but X is 1-D. Reshape your data to (1, -1) "
                "if it is one row, or use Categorical for one symbol per row."
            )
        require_column_count(table, self)
        counts = CountMatrix.from_array(table.to_numeric_array(allow_missing=True))
        if not counts.data.min(initial=1) > 0:
            counts.raise_for_invalid_values(table, counts.data < 0, "a count cannot be negative")
            matrix = counts.to_csr()
            matrix.data = np.isnan(counts.data)
            in_partial_row = (matrix.sum(axis=1) < table.width).repeat(np.diff(counts.indptr))
            counts.raise_for_invalid_values(
                table,
                matrix.data & in_partial_row,
                "a row of word counts must be fully observed or entirely missing",
            )
            matrix.data = np.nan_to_num(counts.data)
            counts = CountMatrix.from_array(matrix)
        return counts

    @override
    def _estimate_cost(self, table: Table, n_components: int) -> Cost:
        return sparse_products.estimate_cost(table, n_components)

    @override
    def _get_block_size(self, n_components: int) -> int:
        # With long rows, each block cycles both the log table and the totals through the cache.
        return max(super()._get_block_size(n_components), 4096 if self.mean_length_ >= LONG_ROW_LENGTH else 0)

    @cached_property
    def _log_probs(self) -> FloatArray:
        return word_counts.compute_log_table(self.probs)

    @override
    def log_density(self, x: CountMatrix) -> FloatArray:
        return sparse_products.multiply_by_table(x, self._log_probs, np.zeros(len(self.probs)))

    @override
    def statistics(self, x: CountMatrix, responsibilities: FloatArray) -> WordCounts:
        return Multinomial._accumulate_statistics(self, None, x, responsibilities)

    @override
    def _accumulate_statistics(
        self, statistics: WordCounts | None, x: CountMatrix, responsibilities: FloatArray
    ) -> WordCounts:
        totals = sparse_products.add_weighted_counts(
            None if statistics is None else statistics.sum_tables(), x, responsibilities
        )
        return WordCounts(responsibilities.shape[1], totals)

    @override
    def get_expected_counts(self, statistics: WordCounts) -> FloatArray:
        return statistics.sum_tables()[:, : statistics.n_components].T

    @override
    def maximize(self, statistics: WordCounts, fixed: FixedNames) -> Self:
        probs, log_probs = word_counts.normalize_word_counts(
            statistics, self.probs, self._log_probs, self.pseudocount
        )
        return self.replace(probs=probs, _log_probs=log_probs)

    @override
    def log_prior(self) -> float:
        return self.pseudocount * word_counts.sum_finite_entries(self._log_probs) if self.pseudocount else 0.0

    @override
    def features(self, x: CountMatrix) -> Any:
        # Euclidean distances between square roots of frequencies are Hellinger distances.
        points = x.to_csr()
        points.data = np.sqrt(x.data / x.compute_row_sums().repeat(np.diff(x.indptr)))
        return points

    @override
    def _describe_non_identifiability(self, n_components: int) -> str | None:
        if self.max_length_ != 1:
            return None
        return "no row has more than one word, so the mixture is itself one categorical distribution"

    @property
    def _sample_length(self) -> int:
        """The number of words in a sampled row."""
        return self.n_trials or max(round(self.mean_length_), 1)

    @override
    def sample(self, components: IntArray, rng: np.random.Generator) -> Any:
        if not self.sparse_:
            return rng.multinomial(self._sample_length, self.probs[components])
        require_memory(40 * self._sample_length * len(components), "This sample")
        rows = np.arange(len(components)).repeat(self._sample_length)
        words = categorical.sample_categorical(self.probs, components[rows], rng)
        return sparse.csr_array(
            (np.ones(len(rows), int), (rows, words)), shape=(len(components), self.probs.shape[1])
        )

    @override
    def expectation(self, weights: FloatArray) -> FloatArray:
        return self._sample_length * (weights @ self.probs)


class _LengthSummary(NamedTuple):
    total: float
    maximum: float
    is_sparse: bool

    def merge(self, other: _LengthSummary) -> _LengthSummary:
        return _LengthSummary(self.total + other.total, max(self.maximum, other.maximum), self.is_sparse)


def _summarize_lengths(shard: Shard, family: Multinomial) -> _LengthSummary:
    lengths = family.encode(shard.rows).compute_row_sums()
    return _LengthSummary(float(lengths.sum()), float(lengths.max()), shard.rows.is_sparse)
