"""The search for the best optimum of a likelihood: local moves, and independent starts until they agree."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice

from probkit._em.acceleration import LikelihoodProblem, RankingKey, generate_iterates
from probkit._em.progress import Progress

# In nats per row. A model with many parameters has many similar optima, and counts as having more rows.
_ROWS_PER_PARAMETER = 30
_TOLERANCE = 1e-6  # A run has converged when two successive cycles gain less.
_MIN_DIFFERENCE = 2e-5  # Optima that are closer count as the same.

_MAX_CYCLES = 100
#: A run is pruned once this many repetitions of its recent gain would not reach the best optimum.
#: A start gets a long horizon, because it may be crossing a plateau. A move begins near an optimum.
_START_HORIZON, _MOVE_HORIZON = 40, 8
_MAX_ACCEPTED_MOVES = 12
#: The search ends when this many starts have reached the best optimum, plus one for each start that did not.
_MIN_CONFIRMATIONS = 4
#: The limit on runs lies in this range, and is otherwise the budget over rows × parameters.
_RUN_LIMITS, _WORK_BUDGET = (4, 40), 20_000_000
#: The limit on starts while every run so far is degenerate.
MAX_STARTS = 100


@dataclass
class Optimum[Parameters]:
    """The end of one run."""

    start: Parameters
    parameters: Parameters
    objective: float
    key: RankingKey
    cycle_count: int
    is_pruned: bool
    #: Whether the run has continued to the problem's own tolerance.
    is_polished: bool = False


@dataclass
class Search[Parameters]:
    """Runs accelerated EM from starts and moves, and records every optimum."""

    problem: LikelihoodProblem[Parameters]
    #: The total row weight.
    total_weight: float
    row_count: int
    parameter_count: int
    progress: Progress
    #: Given parameters at an optimum, yields nearby starts that may lead to a better one.
    propose_moves: Callable[[Parameters], Iterable[Parameters]] = lambda _: ()
    #: An optimum with a lower objective is the best only if no other is as regular.
    min_objective: float = -math.inf
    optima: list[Optimum[Parameters]] = field(default_factory=list)

    @property
    def best(self) -> Optimum[Parameters]:
        """The optimum with the highest key, the earliest on a tie."""
        return max(self.optima, key=self._rank)

    @property
    def _scale(self) -> float:
        """The factor of the tolerances."""
        row_weight = min(self.total_weight / self.row_count, 1)
        return max(self.total_weight, _ROWS_PER_PARAMETER * self.parameter_count * row_weight)

    @property
    def _run_limit(self) -> int:
        """The limit on independent starts, on accepted moves, and on failed moves from one optimum."""
        affordable_count = _WORK_BUDGET // (self.row_count * self.parameter_count)
        return min(max(affordable_count, _RUN_LIMITS[0]), _RUN_LIMITS[1])

    def add_start(self, start: Parameters, horizon: float = _START_HORIZON) -> int:
        """Optimize from `start`. Return 1, 0 or -1 if it ends above, at or below the best so far."""
        incumbent = self.best if self.optima else None
        optimum = self._optimize(
            start, _TOLERANCE * self._scale, incumbent.key if incumbent else None, horizon
        )
        self.optima.append(optimum)
        return 1 if incumbent is None else self._compare(optimum, incumbent)

    def apply_moves(self) -> bool:
        """Move from the best optimum until no move improves it. Return whether any move was proposed."""
        run_count = len(self.optima)
        for _ in range(min(_MAX_ACCEPTED_MOVES, self._run_limit)):
            moves = islice(self.propose_moves(self.best.parameters), self._run_limit)
            if not any(self.add_start(move, _MOVE_HORIZON) > 0 for move in moves):
                break
        return len(self.optima) > run_count

    def add_starts_until_agreement(self, starts: Iterable[Parameters]) -> None:
        """After a first `add_start`, add independent starts until enough reach the best optimum."""
        confirmations = disagreements = 0
        for count, start in enumerate(islice(starts, MAX_STARTS), 1):
            outcome = self.add_start(start)
            if outcome > 0:
                self.apply_moves()
                confirmations, disagreements = 0, disagreements + confirmations + 1
            else:
                confirmations, disagreements = confirmations + (outcome >= 0), disagreements + (outcome < 0)
            is_agreed = confirmations >= _MIN_CONFIRMATIONS + disagreements
            if (is_agreed or count >= self._run_limit) and self.polish_best().key.regularity == 0:
                break

    def polish_best(self) -> Optimum[Parameters]:
        """Converge the best optimum to the problem's tolerance. If it degenerates, continue with the next."""
        while not (best := self.best).is_polished:
            best.is_polished = True
            # A slow run's remaining gain is many times its gain per cycle.
            if (tolerance := self.problem.absolute_tolerance / 100) > 0:
                polished = self._optimize(best.parameters, tolerance, None, 0)
                best.parameters, best.objective, best.key = (
                    polished.parameters,
                    polished.objective,
                    polished.key,
                )
                best.cycle_count += polished.cycle_count
        return best

    def select_finalists(self, margin: float, max_count: int) -> list[Optimum[Parameters]]:
        """Return the distinct optima within `margin` of the best, in descending order."""
        finalists = [self.best]
        threshold = RankingKey(self.best.key.regularity, self.best.key.objective - margin)
        for optimum in sorted(self.optima, key=self._rank, reverse=True):
            is_distinct = self._compare(optimum, finalists[-1]) < 0
            if is_distinct and optimum.key > threshold and not optimum.is_pruned:
                finalists.append(optimum)
        return finalists[:max_count]

    def _rank(self, optimum: Optimum[Parameters]) -> tuple[int, bool, float]:
        return optimum.key.regularity, optimum.objective >= self.min_objective, optimum.key.objective

    def _compare(self, optimum: Optimum[Parameters], other: Optimum[Parameters]) -> int:
        rank, other_rank = self._rank(optimum), self._rank(other)
        is_close = abs(rank[-1] - other_rank[-1]) <= _MIN_DIFFERENCE * self._scale
        return 0 if is_close and rank[:-1] == other_rank[:-1] else 1 if rank > other_rank else -1

    def _optimize(
        self, start: Parameters, tolerance: float, incumbent: RankingKey | None, horizon: float
    ) -> Optimum[Parameters]:
        history: list[float] = []
        is_pruned = False
        for current in islice(generate_iterates(self.problem, start, tolerance), _MAX_CYCLES + 1):
            history.append(current.objective)
            self.progress.update(current.objective, len(self.optima), len(self.optima) + 1)
            if len(history) < 3:
                continue
            # Extrapolation makes the gains irregular, so judge by the larger of the last two.
            gain = max(history[-1] - history[-2], history[-2] - history[-3])
            is_pruned = (
                incumbent is not None
                and incumbent.regularity == 0
                and (incumbent.objective - current.objective > horizon * gain + _MIN_DIFFERENCE * self._scale)
            )
            if gain < tolerance:
                is_pruned = False
                break
            if is_pruned or self.problem.compute_regularity(current.parameters) < 0:
                break
        key = self.problem.compute_ranking_key(current.parameters, current.objective)
        return Optimum(start, current.parameters, current.objective, key, len(history) - 1, is_pruned)
