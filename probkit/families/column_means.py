"""The base class of the Bernoulli and the Poisson: independent columns, estimated by weighted means."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple, Self, override

import numpy as np

from probkit._execution.dataset import Dataset
from probkit._execution.shards import Cost
from probkit._execution.statistics import merge_statistics
from probkit._input.table import Table
from probkit._utils.arrays import FloatArray
from probkit.families.base import FixedNames
from probkit.families.family import Family
from probkit.families.kernels import augmented_counts, sparse_products
from probkit.families.kernels.count_matrix import CountMatrix
from probkit.families.standardization import standardize_columns
from probkit.families.validation import require_column_count, require_observed_columns


class ColumnSums(NamedTuple):
    """The sufficient statistics of `ColumnMeansFamily`."""

    #: The weight of the observed values: (K, d), or (K, 1) if no value was missing.
    weight: FloatArray
    #: The weighted sums of all 2d + 1 encoded columns, in the layout of `sparse_products`.
    totals: FloatArray

    @property
    def observed_totals(self) -> FloatArray:
        """The (K, d) weighted sums of the observed values."""
        return self.totals[: len(self.totals) // 2, : len(self.weight)].T


class ColumnMeansFamily(Family):
    """A family of counts whose only parameter is the (K, d) mean.

    Rows are encoded in the 2d + 1 sparse columns that `kernels.augmented_counts` describes.
    """

    allows_missing = True
    _allows_sparse = True
    #: The support is the integers from 0 to this value.
    _max_value: ClassVar[float]

    @abstractmethod
    def _raise_for_invalid_counts(self, table: Table, counts: CountMatrix) -> None:
        """Raise ValueError for the first stored value outside the support. NaN is valid."""

    @property
    def means(self) -> Any:
        """The mean of each column under each component, of shape (n_components, n_features)."""
        return getattr(self, self.parameter_names[0])

    @property
    @override
    def _column_count(self) -> int | None:
        return None if self.means is None else self.means.shape[1]

    @override
    def _bind_dataset(self, data: Dataset) -> Self:
        if not self._is_complete:
            require_observed_columns(data)
        return self

    @override
    def encode(self, table: Table) -> CountMatrix:
        require_column_count(table, self)
        counts = CountMatrix.from_array(table.to_unchecked_array())
        has_invalid, all_ones = augmented_counts.inspect_values(counts.data, self._max_value)
        if has_invalid:
            table.to_numeric_array(allow_missing=True)  # Raises a more specific error for infinity.
            self._raise_for_invalid_counts(table, counts)
        if all_ones:  # The augmented columns are all zero.
            return CountMatrix(counts.data, counts.indices, counts.indptr, 2 * counts.width + 1)
        return augmented_counts.augment_counts(counts)

    @override
    def _estimate_cost(self, table: Table, n_components: int) -> Cost:
        return sparse_products.estimate_cost(table, n_components)

    @override
    def statistics(self, x: CountMatrix, responsibilities: FloatArray) -> ColumnSums:
        return ColumnMeansFamily._accumulate_statistics(self, None, x, responsibilities)

    @override
    def _accumulate_statistics(
        self, statistics: ColumnSums | None, x: CountMatrix, responsibilities: FloatArray
    ) -> ColumnSums:
        weight, width = np.empty((responsibilities.shape[1], 1)), x.width // 2
        augmented_counts.sum_responsibilities(np.ascontiguousarray(responsibilities.T), weight)
        if not augmented_counts.has_missing_indicators(x.indices, width):
            weight, totals = (statistics.weight + weight, statistics.totals) if statistics else (weight, None)
            return ColumnSums(weight, sparse_products.add_weighted_counts(totals, x, responsibilities))
        totals = sparse_products.add_weighted_counts(None, x, responsibilities)
        observed_weight = weight - totals[width:-1, : len(weight)].T
        # The subtraction cancels where nearly all of a component's weight is missing, so sum those directly.
        if len(columns := np.flatnonzero((observed_weight < 1e-3 * weight).any(axis=0))):
            observed_weight[:, columns] = responsibilities.T @ (x.to_csr()[:, width + columns].toarray() == 0)
        return merge_statistics(statistics, ColumnSums(np.ascontiguousarray(observed_weight), totals))

    @override
    def _update_parameters(self, statistics: ColumnSums, fixed: FixedNames) -> Self:
        return self if fixed else self.maximize(statistics, fixed)

    def _compute_means(self, totals: FloatArray, weights: FloatArray) -> FloatArray:
        """Compute `totals.T / weights`. An entry with zero weight keeps its current mean."""
        means = self.means.copy()
        augmented_counts.divide_totals(totals, weights, means)
        return means

    @override
    def start(self, x: CountMatrix, responsibilities: FloatArray, rng: np.random.Generator) -> Self:
        if self._is_complete:
            return self
        # Shrink towards the pooled mean, since EM cannot move a mean that starts on the boundary.
        sums = self.statistics(x, responsibilities)
        totals, weights = sums.observed_totals, sums.weight
        pooled = (totals.sum(axis=0) + 0.5) / (weights.sum(axis=0) + 1)
        prior_weight = 0.02 * weights + 0.1
        smoothed = (totals + prior_weight * pooled) / (weights + prior_weight)
        # Limit the shift to a fraction of the standard deviation, which is relatively small for large counts.
        means = np.divide(totals, weights, out=smoothed.copy(), where=weights > 0)
        max_shift = 0.2 * np.sqrt(means + 1)
        return self.replace(
            **{self.parameter_names[0]: np.clip(smoothed, means - max_shift, means + max_shift)}
        )

    @override
    def features(self, x: CountMatrix) -> Any:
        width = x.width // 2
        if width > 32:
            return x.to_csr()[:, :width].sqrt()
        dense = x.to_csr().toarray()
        return standardize_columns(np.where(dense[:, width:-1], np.nan, np.sqrt(dense[:, :width])))

    @override
    def expectation(self, weights: FloatArray) -> FloatArray:
        return weights @ self.means
