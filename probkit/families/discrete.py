"""The base class of the categorical and the multinomial: a probability table estimated from counts."""

from abc import abstractmethod
from typing import Any, Self, override

import numpy as np

from probkit._em import categorical
from probkit._em.parameterization import Constraint, Simplex
from probkit._input import validation
from probkit._utils.arrays import FloatArray
from probkit.families.base import Block, FixedNames
from probkit.families.family import Family

_PERTURBATION = 1e-3  # The relative noise that init="perturbed" adds to uniform probabilities.


class DiscreteFamily(Family):
    """A distribution over V symbols for each component."""

    parameter_names = ("probs",)
    allows_missing = True
    probs: Any
    pseudocount: float

    @abstractmethod
    def get_expected_counts(self, statistics: Any) -> FloatArray:
        """Extract the expected count of each symbol from sufficient statistics.

        Parameters
        ----------
        statistics : object
            The result of `statistics`, or of a model's `expected_statistics`.

        Returns
        -------
        ndarray of shape (n_components, n_symbols)
            The expected counts, without pseudocounts.
        """

    @override
    def checked(self) -> Self:
        probs = self.probs
        if probs is not None:
            probs = validation.validate_probabilities(probs, "probs", (None, None))
        return self.replace(
            probs=probs, pseudocount=validation.validate_non_negative(self.pseudocount, "pseudocount")
        )

    @override
    def maximize(self, statistics: Any, fixed: FixedNames) -> Self:
        return self.replace(
            probs=categorical.normalize_counts(
                self.get_expected_counts(statistics), self.probs, self.pseudocount
            )
        )

    @override
    def _update_parameters(self, statistics: Any, fixed: FixedNames) -> Self:
        return self if fixed else self.maximize(statistics, fixed)

    @override
    def log_prior(self) -> float:
        return categorical.compute_log_prior(self.probs, self.pseudocount)

    @override
    def _get_constraints(self) -> dict[str, Constraint]:
        return super()._get_constraints() | {"probs": Simplex()}

    @override
    def _compute_sort_keys(self) -> FloatArray:
        return (self.probs @ np.arange(self.probs.shape[1]))[:, None]  # The expected symbol index.

    @override
    def start(self, x: Block, responsibilities: FloatArray, rng: np.random.Generator) -> Self:
        if self.probs is not None:
            return self
        # EM cannot move a zero, so smooth every component towards the pooled distribution.
        counts = self.get_expected_counts(self.statistics(x, responsibilities))
        pooled = counts.sum(axis=0) + 0.5
        smoothed = counts + (0.1 * counts.sum(axis=1, keepdims=True) + 1) * pooled / pooled.sum()
        return self.replace(probs=smoothed / smoothed.sum(axis=1, keepdims=True))

    @override
    def _initialize_perturbed(self, x: Block, responsibilities: FloatArray, rng: np.random.Generator) -> Self:
        if self.probs is not None:
            return self
        probs = 1 + _PERTURBATION * rng.random(self.start(x, responsibilities, rng).probs.shape)
        return self.replace(probs=probs / probs.sum(axis=1, keepdims=True))
