"""The Bernoulli family."""

from functools import cached_property
from typing import Any, Self, override

import numpy as np
from numpy.typing import ArrayLike

from probkit._em import categorical
from probkit._em.parameterization import Constraint, Interval
from probkit._input import validation
from probkit._input.table import Table
from probkit._utils.arrays import Array, FloatArray, IntArray
from probkit.families.base import FixedNames, ProbabilityTables
from probkit.families.column_means import ColumnMeansFamily, ColumnSums
from probkit.families.kernels.augmented_counts import create_linear_table
from probkit.families.kernels.count_matrix import CountMatrix
from probkit.families.kernels.sparse_products import multiply_by_table
from probkit.families.validation import describe_table_non_identifiability, validate_column_parameter


class Bernoulli(ColumnMeansFamily):
    """Independent binary columns, dense or sparse. Missing values are marginalized.

    Parameters
    ----------
    probs : array-like of shape (n_components, n_features), optional
        The probability of a one. Shape (n_components,) means one column. A fit does not change an entry
        that is exactly 0 or 1.
    pseudocount : float, default=0
        Added to the expected counts of both ones and zeros.

    Attributes
    ----------
    probs : ndarray of shape (n_components, n_features)
        In the family of a fitted model, the estimated probabilities.
    """

    parameter_names = ("probs",)
    _max_value = 1.0

    def __init__(self, probs: ArrayLike | None = None, pseudocount: float = 0) -> None:
        self.probs: Any = probs
        self.pseudocount = pseudocount

    @override
    def checked(self) -> Self:
        probs = None if self.probs is None else validate_column_parameter(self.probs, "probs")
        if probs is not None:
            validation.raise_for_invalid_entries(
                probs, (probs < 0) | (probs > 1), "probs", "a probability is from 0 to 1"
            )
        return self.replace(
            probs=probs, pseudocount=validation.validate_non_negative(self.pseudocount, "pseudocount")
        )

    @override
    def _get_constraints(self) -> dict[str, Constraint]:
        return super()._get_constraints() | {"probs": Interval(0.0, 1.0)}

    @override
    def _raise_for_invalid_counts(self, table: Table, counts: CountMatrix) -> None:
        counts.raise_for_invalid_values(
            table, (counts.data < 1) | (counts.data > 1), "Bernoulli takes only 0 and 1"
        )

    @property
    def _outcome_probs(self) -> FloatArray:
        """The (K, d, 2) probabilities of zero and of one."""
        return np.stack([1 - self.probs, self.probs], axis=-1)

    @cached_property
    def _linear_table(self) -> tuple[FloatArray, FloatArray]:
        # A probability of 1 would give inf - inf, so `_impossible_zeros_table` handles its zeros.
        log_zero = np.log1p(-np.where(self.probs < 1, self.probs, 0))
        return create_linear_table(categorical.compute_log(self.probs) - log_zero, log_zero)

    @cached_property
    def _impossible_zeros_table(self) -> tuple[FloatArray, FloatArray] | None:
        """The table that counts a row's zeros in columns of probability 1, if there are such columns."""
        is_certain = (self.probs == 1).astype(np.float64)
        return create_linear_table(-is_certain, is_certain) if is_certain.any() else None

    @override
    def log_density(self, x: CountMatrix) -> FloatArray:
        log_densities = multiply_by_table(x, *self._linear_table)
        if self._impossible_zeros_table is not None:
            log_densities[multiply_by_table(x, *self._impossible_zeros_table) > 0] = -np.inf
        return log_densities

    @override
    def maximize(self, statistics: ColumnSums, fixed: FixedNames) -> Self:
        ones, weights = statistics.observed_totals, statistics.weight
        if self.pseudocount:
            ones = ones + self.pseudocount * (self.probs > 0)
            weights = weights + self.pseudocount * (self._outcome_probs > 0).sum(axis=-1)
        probs = self._compute_means(np.ascontiguousarray(ones.T), np.ascontiguousarray(weights))
        return self.replace(probs=np.where(self.probs < 1, np.minimum(probs, 1), 1))

    @override
    def log_prior(self) -> float:
        if not self.pseudocount:
            return 0.0
        return categorical.compute_log_prior(self._outcome_probs, self.pseudocount)

    @override
    def _describe_non_identifiability(self, n_components: int) -> str | None:
        return describe_table_non_identifiability(self._get_probability_tables(), n_components)

    @override
    def sample(self, components: IntArray, rng: np.random.Generator) -> Array:
        probs = self.probs[components]
        return (rng.random(probs.shape) < probs).astype(np.int64)

    @override
    def _get_probability_tables(self) -> ProbabilityTables:
        return [((0, 1), table) for table in self._outcome_probs.swapaxes(0, 1)]
