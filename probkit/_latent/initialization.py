"""Initial parameters for a mixture or an HMM, from approximate assignments of the rows of a subsample."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, cycle, islice, repeat
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from probkit._execution.shards import Shard
from probkit._latent.problem import get_family
from probkit._utils.arrays import FloatArray, IntArray
from probkit.cluster.kmeans import partition_points
from probkit.families import Family

#: The methods that "varied" cycles through. "auto" does too, after one full k-means search.
_VARIED_METHODS = ("random", "k-means")
#: The root mean square of the logits of each random method.
_LOGIT_SCALES = {"random": 1.5, "perturbed": 0.1}


@dataclass
class Initializer[Parameters](ABC):
    """Completes a model's parameters from a subsample with positive weights, keeping the specified values.

    Responsibilities are (rows, K), multiplied by the row weights.
    """

    #: The model's parameters, with None for each value that the user did not specify.
    specified: Any
    subsample: Shard
    rng: np.random.Generator

    @abstractmethod
    def generate_parameters(self, init: str, max_count: int) -> Iterator[Parameters]:
        """Lazily yield up to `max_count` starts by the user's `init`, or by "varied" for independent ones."""

    @abstractmethod
    def estimate_parameters(self, responsibilities: FloatArray) -> Parameters:
        """Create a start from responsibilities. It gives every row of the dataset a positive probability."""

    @abstractmethod
    def compute_responsibilities(self, parameters: Parameters) -> FloatArray:
        """Compute the responsibilities of the subsample."""

    @abstractmethod
    def compute_priors(self, parameters: Parameters) -> FloatArray:
        """Compute the probabilities of the components before a row is observed, (K,) or (rows, K)."""

    @abstractmethod
    def _copy_components(self, parameters: Parameters, sources: IntArray, shares: FloatArray) -> Parameters:
        """Return parameters whose component k copies `sources[k]`, with `shares[k]` of its probability."""

    @property
    def family(self) -> Family:
        """The family with only its specified parameters."""
        return get_family(self.specified)

    @property
    def component_count(self) -> int:
        """K, the number of components or states."""
        return len(self.specified.names)

    @property
    def has_specified_values(self) -> bool:
        """Whether the user specified any parameter."""
        has_tables = any(isinstance(value, np.ndarray) for value in self.specified)
        return has_tables or bool(self.family._specified_parameters) or self.family._is_complete

    @cached_property
    def points(self) -> Any:
        """The family's features of the subsample."""
        return self.family.features(self.subsample.rows)

    def duplicate_components(self, smaller_fit: Any) -> Parameters:
        """Extend a fit with fewer components to K, without changing its likelihood."""
        # Divide the largest components, so that no copy has too few rows.
        order = np.argsort(-self.compute_responsibilities(smaller_fit).sum(axis=0), kind="stable")
        sources = np.resize(order, self.component_count)
        return self._copy_components(smaller_fit, sources, 1 / np.bincount(sources)[sources])

    def partition_rows(self, is_thorough: bool) -> FloatArray:
        """Return the unweighted one-hot memberships of a k-means partition."""
        count, weights = self.component_count, self.subsample.metadata.weights
        labels = partition_points(
            self.points, min(count, self.subsample.size), self.rng, weights, is_thorough
        )
        # Number the clusters in order of first appearance, so that equal partitions give equal parameters.
        first_rows = np.full(count, len(labels))
        first_rows[labels[::-1]] = np.arange(len(labels))[::-1]
        return (first_rows.argsort(kind="stable")[:, None] == labels).astype(np.float64).T

    def apply_weights(self, memberships: FloatArray) -> FloatArray:
        """Multiply by the row weights."""
        weights = self.subsample.metadata.weights
        return memberships if weights is None else memberships * weights[:, None]

    def _estimate_family(self, responsibilities: FloatArray, is_perturbed: bool = False) -> Family:
        if (weights := self.subsample.metadata.weights) is not None:
            responsibilities = responsibilities / min(weights.mean(), 1)  # Smoothing assumes whole rows.
        initialize = self.family._initialize_perturbed if is_perturbed else self.family.start
        return initialize(self.subsample.rows, responsibilities, self.rng)

    def _generate_families(self, init: str, max_count: int) -> Iterator[tuple[Family, FloatArray]]:
        """Yield complete families with their responsibilities. "auto" and "varied" skip duplicates."""
        methods: Iterable[str] = repeat(init)
        if is_varied := init in ("auto", "varied"):
            methods = chain(["search"] * (init == "auto"), cycle(_VARIED_METHODS))
        fingerprints = set()
        for method in islice(methods, max_count):
            if self.component_count == 1:
                memberships = np.ones((self.subsample.size, 1))
            elif method in _LOGIT_SCALES:
                memberships = _assign_by_projection(
                    self.points, self.component_count, _LOGIT_SCALES[method], self.rng
                )
            else:
                memberships = self.partition_rows(is_thorough=method == "search")
            if (labels := self.subsample.metadata.labels) is not None:
                memberships = _apply_labels(memberships, labels, labelled_only=method == "search")
            responsibilities = self.apply_weights(memberships)
            family = self._estimate_family(responsibilities, is_perturbed=method == "perturbed")
            fingerprint = tuple(value.tobytes() for value in family.parameters.values())
            if not is_varied or fingerprint not in fingerprints:
                fingerprints.add(fingerprint)
                yield family, responsibilities


def _assign_by_projection(
    points: Any, n_components: int, logit_scale: float, rng: np.random.Generator
) -> FloatArray:
    """Return the softmax of the points' projections onto one random direction per component."""
    logits = np.asfortranarray(points @ rng.standard_normal((points.shape[1], n_components)))
    if not sparse.issparse(points):
        logits -= logits.mean(axis=0)
    logits *= logit_scale / (np.sqrt(np.mean(logits**2)) or 1)
    unnormalized = np.exp(logits - logits.max(axis=1, keepdims=True))
    return unnormalized / unnormalized.sum(axis=1, keepdims=True)


def _apply_labels(responsibilities: FloatArray, labels: IntArray, labelled_only: bool) -> FloatArray:
    """Permute the components to best match the known labels, then assign each labelled row to its label.

    With `labelled_only`, a component that has labelled rows gets no other rows.
    """
    is_labelled = labels >= 0
    one_hot = labels[is_labelled, None] == np.arange(responsibilities.shape[1])
    _, order = linear_sum_assignment(one_hot.T @ responsibilities[is_labelled], maximize=True)
    responsibilities = np.asfortranarray(responsibilities[:, order])
    if labelled_only:
        responsibilities[:, one_hot.any(axis=0)] = 0
    responsibilities[is_labelled] = one_hot
    return responsibilities
