"""The mapping between a model's named parameters and one unconstrained vector."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, override

import numpy as np
from scipy.special import expit

from probkit._utils.arrays import BoolArray, FloatArray

#: Clipping leaves this fraction of the distance to a bound, since EM can never move an entry off one.
_MIN_BOUND_DISTANCE = 0.1


class Constraint(ABC):
    """The domain of one parameter array, with a bijection between its free entries and real vectors.

    `template` is a valid value of the parameter. It supplies the shape and the entries that are not
    free. A free entry on the boundary of the domain maps to an infinite coordinate, and back.
    """

    @abstractmethod
    def count_free_entries(self, template: FloatArray) -> int:
        """Return the length of the unconstrained vector."""

    @abstractmethod
    def unconstrain(self, value: FloatArray, template: FloatArray) -> FloatArray:
        """Map `value` to a 1-D unconstrained vector."""

    @abstractmethod
    def constrain(self, vector: FloatArray, template: FloatArray) -> FloatArray:
        """Map an unconstrained vector to a new array shaped like `template`."""

    def exclude_structural_entries(self, specified: FloatArray) -> Self:
        """Return a constraint without the entries of the user's initial value that EM cannot change."""
        return self

    def clip(self, value: FloatArray, anchor: FloatArray) -> FloatArray:
        """Move `value` into the domain, on the side of the valid `anchor`, if that is cheap."""
        return value


@dataclass(frozen=True, eq=False)
class Interval(Constraint):
    """Entries between `lower` and `upper`. An entry specified at a bound is structural.

    The transform is the logit for two finite bounds, the logarithm for one, and the identity for none.
    """

    lower: float
    upper: float
    is_structural: BoolArray | None = field(default=None, kw_only=True)

    @override
    def count_free_entries(self, template: FloatArray) -> int:
        return template.size - _count_true(self.is_structural)

    def transform(self, entries: Any) -> Any:
        """Map a scalar or an array elementwise from the interval to the real line."""
        if math.isinf(self.upper):
            return entries if math.isinf(self.lower) else np.log(entries - self.lower)
        if math.isinf(self.lower):
            return -np.log(self.upper - entries)
        return np.log(entries - self.lower) - np.log(self.upper - entries)

    def inverse_transform(self, coordinates: Any) -> Any:
        """Map a scalar or an array elementwise from the real line to the interval."""
        if math.isinf(self.upper):
            return coordinates if math.isinf(self.lower) else self.lower + np.exp(coordinates)
        if math.isinf(self.lower):
            return self.upper - np.exp(-coordinates)
        return self.lower + (self.upper - self.lower) * expit(coordinates)

    @override
    @np.errstate(divide="ignore")
    def unconstrain(self, value: FloatArray, template: FloatArray) -> FloatArray:
        return self.transform(value[_find_free_entries(self.is_structural, template)])

    @override
    def constrain(self, vector: FloatArray, template: FloatArray) -> FloatArray:
        value = template.copy()
        value[_find_free_entries(self.is_structural, template)] = self.inverse_transform(vector)
        return value

    @override
    def exclude_structural_entries(self, specified: FloatArray) -> Self:
        is_structural = (specified == self.lower) | (specified == self.upper)
        return replace(self, is_structural=is_structural) if is_structural.any() else self

    @override
    def clip(self, value: FloatArray, anchor: FloatArray) -> FloatArray:
        if math.isfinite(self.lower):
            value = np.maximum(value, self.lower + _MIN_BOUND_DISTANCE * (anchor - self.lower))
        if math.isfinite(self.upper):
            value = np.minimum(value, self.upper - _MIN_BOUND_DISTANCE * (self.upper - anchor))
        return value


#: Unrestricted entries.
REAL = Interval(-math.inf, math.inf)
#: Positive entries. A specified zero is structural.
POSITIVE = Interval(0.0, math.inf)


@dataclass(frozen=True, eq=False)
class Simplex(Constraint):
    """Probability distributions along the last axis. A specified zero is structural.

    The coordinates are log ratios to a reference entry in each row. The reference is the largest entry
    of the template's row, so it is never zero.
    """

    is_structural: BoolArray | None = None

    @override
    def count_free_entries(self, template: FloatArray) -> int:
        return template.size - template.size // template.shape[-1] - _count_true(self.is_structural)

    @override
    @np.errstate(divide="ignore")
    def unconstrain(self, value: FloatArray, template: FloatArray) -> FloatArray:
        is_reference, is_free = self._classify_entries(template)
        return np.log(value / value[is_reference].reshape(*value.shape[:-1], 1))[is_free]

    @override
    def constrain(self, vector: FloatArray, template: FloatArray) -> FloatArray:
        is_reference, is_free = self._classify_entries(template)
        logits = np.where(is_reference, 0.0, -np.inf)
        logits[is_free] = vector
        ratios = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return ratios / ratios.sum(axis=-1, keepdims=True)

    @override
    def exclude_structural_entries(self, specified: FloatArray) -> Self:
        return replace(self, is_structural=specified == 0)

    @override
    def clip(self, value: FloatArray, anchor: FloatArray) -> FloatArray:
        value = np.maximum(value, _MIN_BOUND_DISTANCE * anchor)
        return value / value.sum(axis=-1, keepdims=True)

    def _classify_entries(self, template: FloatArray) -> tuple[BoolArray, BoolArray]:
        """Return the masks of the reference entries and of the free entries."""
        is_reference = np.arange(template.shape[-1]) == template.argmax(axis=-1, keepdims=True)
        return is_reference, _find_free_entries(self.is_structural, template) & ~is_reference


class PositiveDefinite(Constraint):
    """Symmetric positive definite matrices on the last two axes, in log-Cholesky coordinates."""

    @override
    def count_free_entries(self, template: FloatArray) -> int:
        dimension = template.shape[-1]
        return template.size // dimension * (dimension + 1) // 2

    @override
    def unconstrain(self, value: FloatArray, template: FloatArray) -> FloatArray:
        factor, diagonal = np.linalg.cholesky(value), np.arange(value.shape[-1])
        factor[..., diagonal, diagonal] = np.log(factor[..., diagonal, diagonal])
        return factor[..., *np.tril_indices(len(diagonal))].ravel()

    @override
    def constrain(self, vector: FloatArray, template: FloatArray) -> FloatArray:
        factor, diagonal = np.zeros(template.shape), np.arange(template.shape[-1])
        factor[..., *np.tril_indices(len(diagonal))] = vector.reshape(*template.shape[:-2], -1)
        factor[..., diagonal, diagonal] = np.exp(factor[..., diagonal, diagonal])
        return factor @ factor.mT


@dataclass(frozen=True, eq=False)
class Shared(Constraint):
    """One value under `constraint`, repeated for every component along the first axis."""

    constraint: Constraint

    @override
    def count_free_entries(self, template: FloatArray) -> int:
        return self.constraint.count_free_entries(template[:1])

    @override
    def unconstrain(self, value: FloatArray, template: FloatArray) -> FloatArray:
        return self.constraint.unconstrain(value[:1], template[:1])

    @override
    def constrain(self, vector: FloatArray, template: FloatArray) -> FloatArray:
        return self.constraint.constrain(vector, template[:1]).repeat(len(template), axis=0)

    @override
    def exclude_structural_entries(self, specified: FloatArray) -> Self:
        return replace(self, constraint=self.constraint.exclude_structural_entries(specified[:1]))


class Parameterization:
    """The mapping between named parameter arrays and one unconstrained vector.

    Parameters
    ----------
    values : mapping of str to ndarray
        The value of every parameter. They serve as the templates of the constraints.
    constraints : mapping of str to Constraint
        The constraint of each free parameter, in vector order. Any other parameter is fixed.
    """

    def __init__(self, values: Mapping[str, FloatArray], constraints: Mapping[str, Constraint]) -> None:
        self.values, self.constraints = values, constraints
        #: The range of each free parameter in the vector.
        self.slices: dict[str, slice] = {}
        #: The length of the vector.
        self.size = 0
        for name, constraint in constraints.items():
            self.slices[name] = slice(self.size, self.size + constraint.count_free_entries(values[name]))
            self.size = self.slices[name].stop

    def unconstrain(self, values: Mapping[str, FloatArray]) -> FloatArray:
        """Map named parameters to the unconstrained vector."""
        vector = np.empty(self.size)
        for name, constraint in self.constraints.items():
            vector[self.slices[name]] = constraint.unconstrain(values[name], self.values[name])
        return vector

    def constrain(self, vector: FloatArray) -> dict[str, FloatArray]:
        """Map an unconstrained vector to every named parameter, including the fixed ones."""
        return dict(self.values) | {
            name: constraint.constrain(vector[self.slices[name]], self.values[name])
            for name, constraint in self.constraints.items()
        }


def _count_true(mask: BoolArray | None) -> int:
    return 0 if mask is None else int(np.count_nonzero(mask))


def _find_free_entries(is_structural: BoolArray | None, template: FloatArray) -> BoolArray:
    return np.ones(template.shape, bool) if is_structural is None else ~is_structural.reshape(template.shape)
