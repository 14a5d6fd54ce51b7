"""Initial parameters for a mixture."""

from collections.abc import Iterator
from typing import override

import numpy as np

from probkit._em import categorical
from probkit._latent.initialization import Initializer
from probkit._utils.arrays import FloatArray, IntArray
from probkit.families import Family
from probkit.mixture import inference
from probkit.mixture.parameters import MixtureParameters


class MixtureInitializer(Initializer[MixtureParameters]):
    """Completes a mixture's parameters. A named `init` starts from uniform weights."""

    @override
    def generate_parameters(self, init: str, max_count: int) -> Iterator[MixtureParameters]:
        for family, responsibilities in self._generate_families(init, max_count):
            yield self._add_weights(family, responsibilities if init in ("auto", "varied") else None)

    @override
    def estimate_parameters(self, responsibilities: FloatArray) -> MixtureParameters:
        return self._add_weights(self._estimate_family(responsibilities), responsibilities)

    @override
    def compute_responsibilities(self, parameters: MixtureParameters) -> FloatArray:
        return inference.compute_responsibilities(self.subsample, parameters)

    @override
    def compute_priors(self, parameters: MixtureParameters) -> FloatArray:
        return parameters.weights

    @override
    def _copy_components(
        self, parameters: MixtureParameters, sources: IntArray, shares: FloatArray
    ) -> MixtureParameters:
        family = parameters.components._reorder_components(sources)
        return MixtureParameters(parameters.weights[sources] * shares, family, self.specified.names)

    def _add_weights(self, family: Family, responsibilities: FloatArray | None) -> MixtureParameters:
        if (weights := self.specified.weights) is None:
            weights = np.full(self.component_count, 1 / self.component_count)
            if responsibilities is not None and not self.family._specified_parameters:
                weights = categorical.normalize_counts(responsibilities.sum(axis=0), weights, pseudocount=1)
        return MixtureParameters(weights, family, self.specified.names)
