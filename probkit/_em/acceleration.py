"""Monotone acceleration of EM by reduced-rank extrapolation."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, override

import numpy as np

from probkit._em.optimizer import EMProblem, check_objective
from probkit._utils.arrays import BoolArray, FloatArray

_EM_STEPS_PER_CYCLE = 8
#: The fractions of the extrapolation step that backtracking tries, in order.
_STEP_LENGTHS = 1, 0.3, 0.1
#: The extrapolation coefficients are estimated from at most this many coordinates.
_MAX_COORDINATES = 4096
#: An EM step that gains less than this fraction of the tolerance has converged at any plausible rate.
_NEGLIGIBLE_GAIN = 1e-3


class RankingKey(NamedTuple):
    """Orders fits lexicographically. Higher is better."""

    #: Zero, or negative for a degenerate fit, which loses to every other whatever its objective.
    regularity: int
    objective: float


class LikelihoodProblem[Parameters](EMProblem[Parameters]):
    """An EM problem whose objective is in nats, and whose parameters can be extrapolated."""

    @abstractmethod
    def flatten_parameters(self, parameters: Parameters) -> FloatArray:
        """Concatenate the parameters on their natural scale, where EM converges linearly even to a bound."""

    @abstractmethod
    def unflatten_parameters(self, vector: FloatArray, anchor: Parameters) -> Parameters:
        """Invert `flatten_parameters`, clipping towards the valid `anchor`. May raise ValueError."""

    @abstractmethod
    def find_probabilities(self, parameters: Parameters) -> BoolArray:
        """Return the mask of the flattened parameters that are probabilities."""

    def compute_regularity(self, parameters: Parameters) -> int:
        """Compute `RankingKey.regularity`."""
        return 0

    @override
    def compute_ranking_key(self, parameters: Parameters, objective: float) -> RankingKey:
        return RankingKey(self.compute_regularity(parameters), objective)


class Iterate[Parameters](NamedTuple):
    """Parameters with the result of their E-step."""

    parameters: Parameters
    objective: float
    statistics: Any


def generate_iterates[Parameters](
    problem: LikelihoodProblem[Parameters], parameters: Parameters, tolerance: float
) -> Iterator[Iterate[Parameters]]:
    """Yield the start, then the result of each cycle of EM steps and one extrapolation.

    The objective never decreases. The iteration ends only if an EM step gains far less than `tolerance`.
    """
    current = _evaluate(problem, parameters)
    while True:
        yield current
        path = [current.parameters]
        for _ in range(_EM_STEPS_PER_CYCLE):
            previous_objective, current = current.objective, _run_em_step(problem, current)
            if current.objective - previous_objective <= _NEGLIGIBLE_GAIN * tolerance:
                yield current
                return
            path.append(current.parameters)
        current = _extrapolate(problem, np.array(list(map(problem.flatten_parameters, path))), current)


def _evaluate[Parameters](
    problem: LikelihoodProblem[Parameters], parameters: Parameters
) -> Iterate[Parameters]:
    objective, statistics = problem.run_e_step(parameters)
    check_objective(objective)
    return Iterate(parameters, objective, statistics)


def _run_em_step[Parameters](
    problem: LikelihoodProblem[Parameters], current: Iterate[Parameters]
) -> Iterate[Parameters]:
    return _evaluate(problem, problem.run_m_step(current.parameters, current.statistics))


def _extrapolate[Parameters](
    problem: LikelihoodProblem[Parameters], path: FloatArray, current: Iterate[Parameters]
) -> Iterate[Parameters]:
    """Return the first extrapolated point that, after one stabilizing EM step, improves on `current`."""
    step = _compute_extrapolation_step(path, problem.find_probabilities(current.parameters))
    for step_length in _STEP_LENGTHS:
        with suppress(ValueError, FloatingPointError), np.errstate(all="ignore"):  # Outside the domain.
            parameters = problem.unflatten_parameters(path[-1] + step_length * step, current.parameters)
            if (
                candidate := _run_em_step(problem, _evaluate(problem, parameters))
            ).objective > current.objective:
                return candidate
    return current


def _compute_extrapolation_step(path: FloatArray, is_probability: BoolArray) -> FloatArray:
    """Return the step from the last iterate to the affine combination of iterates with the least residual."""
    stride = -(-path.shape[1] // _MAX_COORDINATES)
    coordinates, is_probability = path[:, ::stride], is_probability[::stride]
    differences = np.diff(coordinates, axis=0)
    # Scale each coordinate by its largest difference, for invariance to units. Ignore rounding noise.
    scales = np.abs(differences).max(axis=0)
    is_constant = scales <= 1e-12 * np.abs(coordinates[-1])
    if is_probability.any():
        # Use the Fisher metric instead, so that entries which are merely decaying to zero do not dominate.
        probabilities = coordinates[-1, is_probability]
        deviations = np.sqrt(np.abs(probabilities * (1 - probabilities)) + 1e-12)
        scales[is_probability] = deviations * np.sqrt(np.mean((scales[is_probability] / deviations) ** 2))
    scales[is_constant | (scales == 0)] = np.inf
    differences /= scales
    coefficients = np.linalg.lstsq((differences[-1] - differences[:-1]).T, differences[-1], rcond=1e-10)[0]
    # A fixed point opposite to EM's direction is a saddle point that EM is leaving, so step away from it.
    is_forward = coefficients @ (coordinates[1:-1] - coordinates[-1]) / scales @ differences[-1] > 0
    return (coefficients if is_forward else -coefficients) @ (path[1:-1] - path[-1])
