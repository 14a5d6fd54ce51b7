"""The Poisson family."""

from functools import cached_property
from typing import Any, Self, override

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import gammaln, xlogy

from probkit._em import categorical
from probkit._em.parameterization import POSITIVE, Constraint
from probkit._input import validation
from probkit._input.table import Table
from probkit._utils.arrays import Array, BoolArray, FloatArray, IntArray
from probkit.families.base import FixedNames
from probkit.families.column_means import ColumnMeansFamily, ColumnSums
from probkit.families.kernels.augmented_counts import augment_counts, create_linear_table
from probkit.families.kernels.count_matrix import CountMatrix
from probkit.families.kernels.sparse_products import multiply_by_table
from probkit.families.validation import validate_column_parameter

#: From this count on, two terms of Stirling's series are accurate to rounding error.
_MIN_STIRLING_COUNT = 1024
#: Above this rate, x log(rate) - rate - log(x!) loses too many digits to cancellation.
_MAX_LINEAR_RATE = 1e5


class Poisson(ColumnMeansFamily):
    """Independent columns of non-negative integers, dense or sparse. Missing values are marginalized.

    Parameters
    ----------
    rates : array-like of shape (n_components, n_features), optional
        The mean counts. Shape (n_components,) means one column. A fit does not change a rate of 0.

    Attributes
    ----------
    rates : ndarray of shape (n_components, n_features)
        In the family of a fitted model, the estimated rates.
    """

    parameter_names = ("rates",)
    _max_value = 2.0**53

    def __init__(self, rates: ArrayLike | None = None) -> None:
        self.rates: Any = rates

    @override
    def checked(self) -> Self:
        if self.rates is None:
            return self
        rates = validate_column_parameter(self.rates, "rates")
        validation.raise_for_invalid_entries(rates, rates < 0, "rates", "a rate cannot be negative")
        return self.replace(rates=rates)

    @override
    def _get_constraints(self) -> dict[str, Constraint]:
        return super()._get_constraints() | {"rates": POSITIVE}

    @override
    def _raise_for_invalid_counts(self, table: Table, counts: CountMatrix) -> None:
        values = counts.data
        counts.raise_for_invalid_values(table, values < 0, "a count cannot be negative")
        is_invalid = (values > np.floor(values)) | (values > self._max_value)
        counts.raise_for_invalid_values(table, is_invalid, "a count is an integer from 0 to 2**53")

    @cached_property
    def _linear_table(self) -> tuple[FloatArray, FloatArray, BoolArray | None]:
        """The table and intercepts without the columns that have a large rate, and those columns, if any."""
        slopes, offsets, is_large = categorical.compute_log(self.rates), -self.rates, None
        if np.count_nonzero(self.rates > _MAX_LINEAR_RATE):
            is_large = self.rates.max(axis=0) > _MAX_LINEAR_RATE
            slopes[:, is_large] = offsets[:, is_large] = 0
        return *create_linear_table(slopes, offsets), is_large

    @override
    def log_density(self, x: CountMatrix) -> FloatArray:
        table, intercepts, is_large = self._linear_table
        if is_large is None:
            return multiply_by_table(x, table, intercepts)
        # Encode again without the large columns, whose log-factorials must not enter the linear part.
        width, matrix = len(is_large), x.to_csr()[:, :-1]
        columns = matrix.indices % width
        values = np.where(is_large[columns], 0, np.where(matrix.indices < width, matrix.data, np.nan))
        small_counts = sparse.csr_array((values, columns, matrix.indptr), (len(x), width))
        log_densities = multiply_by_table(
            augment_counts(CountMatrix.from_array(small_counts)), table, intercepts
        )
        for column in np.flatnonzero(is_large):
            counts, is_missing = matrix[:, [column, column + width]].toarray().T
            log_densities += np.where(is_missing, 0, _compute_log_pmf(counts, self.rates[:, column, None])).T
        return log_densities

    @override
    def maximize(self, statistics: ColumnSums, fixed: FixedNames) -> Self:
        return self.replace(rates=self._compute_means(statistics.totals, statistics.weight))

    @override
    def sample(self, components: IntArray, rng: np.random.Generator) -> Array:
        return rng.poisson(self.rates[components])


def _compute_log_pmf(counts: FloatArray, rates: FloatArray) -> FloatArray:
    """Compute the log-probability without cancellation, as the saturated value less half the deviance."""
    with np.errstate(all="ignore"):
        saturated = np.where(
            counts < _MIN_STIRLING_COUNT,
            xlogy(counts, counts) - counts - gammaln(counts + 1),
            -0.5 * np.log(2 * np.pi * counts) - (1 - 1 / (30 * counts**2)) / (12 * counts),
        )
        excess = counts - rates
        # Far from the rate, excess / rates could round to -1 or overflow.
        is_near = np.abs(excess) < rates / 2
        log_ratio = np.where(is_near, np.log1p(excess / rates), np.log(counts) - np.log(rates))
        return saturated + excess - np.where(counts > 0, counts * log_ratio, 0)
