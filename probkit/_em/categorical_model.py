"""Models of the probabilities of the K hidden values: mixture weights, start and transition probabilities."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, override

import numpy as np

from probkit._em import categorical
from probkit._em.parameterization import Constraint, Simplex
from probkit._utils.arrays import FloatArray


class CategoricalModel(ABC):
    """A distribution over the K hidden values, with its statistics, M-step, prior and constraint.

    A model holds only settings. Its parameter array belongs to the estimator's parameters, so all
    restarts share one model.
    """

    @abstractmethod
    def compute_log_probabilities(self, parameters: FloatArray) -> FloatArray:
        """Compute the log probabilities, with the hidden value on the last axis."""

    @abstractmethod
    def create_statistics(self, parameters: FloatArray) -> Any:
        """Create the sufficient statistics of zero rows, to which an E-step adds."""

    @abstractmethod
    def run_m_step(self, parameters: FloatArray, statistics: Any) -> FloatArray:
        """Return the parameters that maximize the expected log posterior. Do not modify `parameters`."""

    @abstractmethod
    def compute_log_prior(self, parameters: FloatArray) -> float:
        """Compute the prior's term of the objective."""

    @abstractmethod
    def get_constraint(self) -> Constraint:
        """Return the constraint that maps the parameters to an unconstrained vector."""


@dataclass(frozen=True)
class CategoricalTable(CategoricalModel):
    """A probability table whose leading axes index the discrete conditions.

    The table has shape (K,) for weights or start probabilities, and (U, K, K) for the transitions under
    each of U inputs. The statistics are expected counts of the same shape. Zeros are structural.
    """

    #: Added to the expected count of every nonzero entry.
    pseudocount: float = 0.0
    #: Whether the M-step leaves the table unchanged.
    is_fixed: bool = False

    @override
    def compute_log_probabilities(self, parameters: FloatArray) -> FloatArray:
        return categorical.compute_log(parameters)

    @override
    def create_statistics(self, parameters: FloatArray) -> FloatArray:
        return np.zeros(parameters.shape)

    @override
    def run_m_step(self, parameters: FloatArray, statistics: FloatArray) -> FloatArray:
        if self.is_fixed:
            return parameters
        return categorical.normalize_counts(statistics, parameters, self.pseudocount)

    @override
    def compute_log_prior(self, parameters: FloatArray) -> float:
        return categorical.compute_log_prior(parameters, self.pseudocount) if self.pseudocount else 0.0

    @override
    def get_constraint(self) -> Constraint:
        return Simplex()
