"""The E-step and the M-step of an HMM."""

from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, override

from probkit._em.categorical_model import CategoricalModel
from probkit._em.convergence import estimate_gap_aitken
from probkit._em.optimizer import RunState
from probkit._execution.dataset import Dataset
from probkit._execution.shards import Shard
from probkit._execution.statistics import merge_statistics
from probkit._execution.threads import ThreadPool
from probkit._latent.problem import LatentProblem
from probkit._utils.arrays import FloatArray
from probkit.families import Family
from probkit.families.base import FixedNames
from probkit.hmm.binding import check_log_probability, create_recursions, get_local_threads, slice_rows
from probkit.hmm.kernels.simd_layout import START
from probkit.hmm.parameters import HMMParameters

# The parameter error is of the order of the square root of the remaining gain, so a run within its tolerance
# may still be wrong in the fifth digit. If the ratio of successive gains is below the first constant,
# reducing the remaining gain by the second takes at most 31 iterations.
_MAX_REFINEMENT_GAIN_RATIO, _REFINEMENT_TOLERANCE_FACTOR = 0.8, 1e-3


class SufficientStatistics(NamedTuple):
    """The additive result of an E-step."""

    log_likelihood: float
    start: FloatArray  # Expected counts, (K,).
    transitions: FloatArray  # Expected counts, (U, K, K).
    emissions: Any


@dataclass
class BaumWelch(LatentProblem[HMMParameters]):
    """EM for an HMM on an encoded dataset."""

    dataset: Dataset
    start_model: CategoricalModel
    transition_model: CategoricalModel
    fixed_emissions: FixedNames
    absolute_tolerance: float
    #: Up to this iteration, a run within the tolerance continues to a tighter one if it converges quickly.
    max_refinement_iterations: int = 0

    @override
    def run_e_step(self, parameters: HMMParameters) -> tuple[float, SufficientStatistics]:
        statistics = self.dataset.reduce(_compute_statistics, parameters, get_local_threads(self.dataset))
        log_prior = parameters.emissions.log_prior()
        log_prior += self.start_model.compute_log_prior(parameters.start)
        log_prior += self.transition_model.compute_log_prior(parameters.transitions)
        return statistics.log_likelihood + log_prior, statistics

    @override
    def run_m_step(self, parameters: HMMParameters, statistics: SufficientStatistics) -> HMMParameters:
        def recompute_statistics(family: Family) -> Any:
            return self.run_e_step(parameters._replace(emissions=family))[1].emissions

        return HMMParameters(
            self.start_model.run_m_step(parameters.start, statistics.start),
            self.transition_model.run_m_step(parameters.transitions, statistics.transitions),
            parameters.emissions._run_m_step(
                statistics.emissions, self.fixed_emissions, recompute_statistics
            ),
            parameters.names,
            parameters.input_symbols,
        )

    @override
    def has_converged(self, run: RunState[HMMParameters]) -> bool:
        if not super().has_converged(run):
            return False
        history = run.history
        previous_gain, gain = history[-2] - history[-3], history[-1] - history[-2]
        if (
            gain < _MAX_REFINEMENT_GAIN_RATIO * previous_gain
            and len(history) <= self.max_refinement_iterations
        ):
            return estimate_gap_aitken(history) <= _REFINEMENT_TOLERANCE_FACTOR * self.absolute_tolerance
        return True


def _compute_statistics(
    shard: Shard, parameters: HMMParameters, threads: ThreadPool | None
) -> SufficientStatistics:
    def accumulate_emissions(statistics: Any, rows: slice, gamma: FloatArray) -> Any:
        return parameters.emissions._accumulate_statistics(statistics, slice_rows(shard, rows), gamma)

    recursions = create_recursions(shard, parameters, threads)
    groups = recursions.run_smoothing(accumulate_emissions, with_counts=True)
    log_likelihood, counts, emission_statistics = reduce(merge_statistics, groups)
    check_log_probability(shard, recursions, log_likelihood)
    return SufficientStatistics(log_likelihood, counts[START, 0], counts[1:], emission_statistics)
