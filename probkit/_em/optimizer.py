"""The EM loop with restarts. k-means, mixtures, HMMs and networks each supply an E-step and an M-step."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from probkit._em.convergence import has_converged
from probkit._em.progress import Progress
from probkit._execution.threads import ThreadPool

#: Rounds of successive halving, each (iteration_count, keep_count): once every run has had
#: `iteration_count` iterations, only the best `keep_count` runs continue.
type HalvingSchedule = Sequence[tuple[int, int]]


@dataclass
class RunState[Parameters]:
    """The state of one restart. `history[-1]` is the objective of `parameters`."""

    parameters: Parameters
    history: list[float] = field(default_factory=list)
    converged: bool = False
    #: Whether successive halving has stopped the run.
    dropped: bool = False
    #: Whether the run was restored from an earlier fit, which may have used other data.
    resumed: bool = False
    #: The E-step statistics of `parameters`, stored only while the run is advancing.
    statistics: Any = None
    #: The last parameters that were ranked, and their key, which may cost a pass over the data.
    cached_ranking_key: tuple[Parameters, Any] | None = None


class EMProblem[Parameters](ABC):
    """A model bound to its data. Neither step may modify the parameters that it receives."""

    #: The total objective gain that may remain at convergence. Zero disables the convergence test.
    absolute_tolerance: float = 0.0

    @abstractmethod
    def run_e_step(self, parameters: Parameters) -> tuple[float, Any]:
        """Compute the objective and the sufficient statistics of `parameters`."""

    def run_incremental_e_step(self, parameters: Parameters, previous_statistics: Any) -> tuple[float, Any]:
        """Run the E-step after an M-step on `previous_statistics`, which an override may overwrite."""
        return self.run_e_step(parameters)

    @abstractmethod
    def run_m_step(self, parameters: Parameters, statistics: Any) -> Parameters:
        """Compute new parameters from the statistics of `parameters`."""

    def has_converged(self, run: RunState[Parameters]) -> bool:
        """Test whether `run` should stop. Called after every iteration."""
        return self.absolute_tolerance > 0 and has_converged(run.history, self.absolute_tolerance)

    def finalize_iteration(self, run: RunState[Parameters]) -> None:  # noqa: B027 (an optional hook)
        """Post-process `run` after the convergence test. An override may replace any of its fields."""

    def compute_ranking_key(self, parameters: Parameters, objective: float) -> Any:
        """Compute the key by which runs are compared. Higher is better."""
        return objective

    def get_ranking_key(self, run: RunState[Parameters]) -> Any:
        """Return the ranking key of the run's current parameters, computing it at most once."""
        if run.cached_ranking_key is None or run.cached_ranking_key[0] is not run.parameters:
            run.cached_ranking_key = run.parameters, self.compute_ranking_key(run.parameters, run.history[-1])
        return run.cached_ranking_key[1]


@dataclass
class EMOptimizer[Parameters]:
    """Advances runs until they converge or have had `max_iter` iterations."""

    problem: EMProblem[Parameters]
    max_iter: int
    progress: Progress
    #: If set, runs advance concurrently. This suits data with fewer shards than threads.
    threads: ThreadPool | None = None
    #: Called with the run after each of its iterations. It makes the runs sequential.
    on_update: Callable[[RunState[Parameters]], object] | None = None

    def run(
        self, runs: Sequence[RunState[Parameters]], halving_schedule: HalvingSchedule = ()
    ) -> RunState[Parameters]:
        """Run EM with successive halving, and return the run with the highest ranking key.

        Runs that already have a history continue from it, and end as if they had not been interrupted.
        """
        for iteration_count, keep_count in halving_schedule:
            active_runs = [run for run in runs if not run.dropped]
            is_round_complete = any(len(run.history) > iteration_count + 1 for run in active_runs)
            if iteration_count < self.max_iter and len(active_runs) > keep_count and not is_round_complete:
                self._advance_runs(runs, iteration_count)
                for run in sorted(active_runs, key=self.problem.get_ranking_key, reverse=True)[keep_count:]:
                    run.dropped = not run.converged
        while True:
            self._advance_runs(runs, self.max_iter)
            best_run = runs[0]
            if len(runs) > 1:
                best_run = max(runs, key=lambda run: (self.problem.get_ranking_key(run), not run.dropped))
            if not best_run.dropped:
                return best_run
            best_run.dropped = False  # The runs that outranked it have since collapsed.

    def _advance_runs(self, runs: Sequence[RunState[Parameters]], iteration_count: int) -> None:
        def advance_run(index: int) -> None:
            self._advance_run(runs[index], iteration_count, index, len(runs))

        if self.threads is None or self.on_update is not None:
            for index in range(len(runs)):
                advance_run(index)
        else:
            self.threads.map(advance_run, range(len(runs)))

    def _advance_run(
        self, run: RunState[Parameters], iteration_count: int, index: int, run_count: int
    ) -> None:
        """Iterate until `run` converges or has had `iteration_count` iterations in total."""
        if run.converged or run.dropped or len(run.history) > iteration_count:
            return
        problem = self.problem
        objective, run.statistics = problem.run_e_step(run.parameters)
        check_objective(objective)
        if not run.history:
            run.history.append(objective)
        while not run.converged and len(run.history) <= iteration_count:
            run.parameters = problem.run_m_step(run.parameters, run.statistics)
            objective, run.statistics = problem.run_incremental_e_step(run.parameters, run.statistics)
            check_objective(objective)
            run.history.append(objective)
            run.converged = problem.has_converged(run)
            problem.finalize_iteration(run)
            self.progress.update(objective, index, run_count)
            if self.on_update is not None:
                self.on_update(run)
        run.statistics = None


def check_objective(objective: float) -> None:
    """Raise FloatingPointError if the objective is NaN."""
    if math.isnan(objective):
        raise FloatingPointError("the objective is NaN: the data may be beyond the range of floating point.")
