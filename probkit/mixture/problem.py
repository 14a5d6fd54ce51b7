"""The E-step and the M-step of a mixture."""

from dataclasses import dataclass
from typing import Any, override

from probkit._em.categorical_model import CategoricalModel
from probkit._execution.dataset import Dataset
from probkit._latent.problem import LatentProblem
from probkit.families import Family
from probkit.families.base import FixedNames
from probkit.mixture import inference
from probkit.mixture.inference import SufficientStatistics
from probkit.mixture.parameters import MixtureParameters


@dataclass
class MixtureProblem(LatentProblem[MixtureParameters]):
    """Maximizes a mixture's log-likelihood plus its log prior on an encoded dataset."""

    dataset: Dataset
    weight_model: CategoricalModel
    fixed_family_parameters: FixedNames
    absolute_tolerance: float

    @override
    def run_e_step(self, parameters: MixtureParameters) -> tuple[float, SufficientStatistics]:
        statistics = self.dataset.reduce(inference.compute_statistics, parameters, self.weight_model)
        log_prior = (
            self.weight_model.compute_log_prior(parameters.weights) + parameters.components.log_prior()
        )
        return statistics.log_likelihood + log_prior, statistics

    @override
    def run_m_step(
        self, parameters: MixtureParameters, statistics: SufficientStatistics
    ) -> MixtureParameters:
        def recompute_statistics(probe: Family) -> Any:
            return self.run_e_step(parameters._replace(components=probe))[1].components

        weights, components, names = parameters
        return MixtureParameters(
            self.weight_model.run_m_step(weights, statistics.counts),
            components._run_m_step(statistics.components, self.fixed_family_parameters, recompute_statistics),
            names,
        )
