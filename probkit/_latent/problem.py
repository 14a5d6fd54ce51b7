"""What the EM problems of mixtures and HMMs share: ranking, and extrapolation of their parameters."""

from typing import Any, override

import numpy as np

from probkit._em.acceleration import LikelihoodProblem, RankingKey
from probkit._em.parameterization import Constraint, Interval, Simplex
from probkit._execution.dataset import Dataset
from probkit._utils.arrays import BoolArray, FloatArray
from probkit.families import Family


class LatentProblem[Parameters](LikelihoodProblem[Parameters]):
    """A problem whose parameters are a named tuple of probability tables, one family, and names."""

    dataset: Dataset

    @override
    def compute_regularity(self, parameters: Parameters) -> int:
        return -get_family(parameters).collapse()

    @override
    def compute_ranking_key(self, parameters: Parameters, objective: float) -> RankingKey:
        # Point masses keep `objective`: they reproduce the data exactly, so no fit of their size is better.
        family = get_family(parameters)
        if (regularized := family._regularize()) is not family and not family._is_point_mass():
            objective = self.run_e_step(replace_family(parameters, regularized))[0]
        return super().compute_ranking_key(parameters, objective)

    @override
    def flatten_parameters(self, parameters: Any) -> FloatArray:
        tables = [value for value in parameters if isinstance(value, np.ndarray)]
        return np.concatenate([*tables, *get_family(parameters).parameters.values()], axis=None)

    @override
    def find_probabilities(self, parameters: Any) -> BoolArray:
        family = get_family(parameters)
        constraints, values = family._get_constraints(), family.parameters
        table_size = sum(value.size for value in parameters if isinstance(value, np.ndarray))
        flags = [True, *(_is_probability(constraints[name]) for name in values)]
        return np.repeat(flags, [table_size, *(value.size for value in values.values())])

    @override
    def unflatten_parameters(self, vector: FloatArray, anchor: Any) -> Parameters:
        offset = 0

        def read_array(constraint: Constraint, template: FloatArray) -> FloatArray:
            nonlocal offset
            offset += template.size
            return constraint.clip(vector[offset - template.size : offset].reshape(template.shape), template)

        values = [
            read_array(Simplex(), value) if isinstance(value, np.ndarray) else value for value in anchor
        ]
        family = get_family(anchor)
        constraints = family._get_constraints()
        arrays = {name: read_array(constraints[name], value) for name, value in family.parameters.items()}
        return replace_family(anchor._make(values), family._with_parameters(arrays).checked())


def _is_probability(constraint: Constraint) -> bool:
    is_unit_interval = isinstance(constraint, Interval) and (constraint.lower, constraint.upper) == (0, 1)
    return is_unit_interval or isinstance(constraint, Simplex)


def get_family(parameters: Any) -> Family:
    """Return the family among a model's parameters."""
    return next(value for value in parameters if isinstance(value, Family))


def replace_family(parameters: Any, family: Family) -> Any:
    """Return a model's parameters with another family."""
    return parameters._make(family if isinstance(value, Family) else value for value in parameters)
