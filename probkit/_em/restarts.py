"""The record of a fit's restarts: `runs_`, snapshots for callbacks, resumption and the convergence warning.

The functions accept any model with the attributes `history_`, `converged_` and `runs_`. scikit-learn is
imported only to raise or warn, because `BayesNet` must be usable without that import.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from probkit._em.optimizer import EMOptimizer, EMProblem, HalvingSchedule, RunState
from probkit._em.progress import Progress
from probkit._execution.threads import ThreadPool
from probkit._utils.arrays import FloatArray


@dataclass(frozen=True, repr=False, eq=False)
class Run:
    """The result of one restart: an element of a fitted model's `runs_`.

    Attributes
    ----------
    model : Mixture, HMM, KMeans or BayesNet
        A usable model with the parameters at which this run ended.
    history : ndarray of shape (n_iter + 1,)
        The objective of the initial parameters, then the objective after each update.
    converged : bool
        Whether the run met the convergence criterion.
    dropped : bool
        Whether successive halving stopped the run early because other runs ranked higher.
    """

    model: Any
    history: FloatArray
    converged: bool
    dropped: bool

    @property
    def objective(self) -> float:
        """The last value of `history`, or NaN if the run has not started."""
        return float(self.history[-1]) if len(self.history) else np.nan

    def __repr__(self) -> str:
        status = "converged" if self.converged else "dropped" if self.dropped else "not converged"
        return f"Run(objective={self.objective:.10g}, updates={max(len(self.history) - 1, 0)}, {status})"


def restore_runs[Parameters](
    model: Any, get_parameters: Callable[[Any], Parameters]
) -> list[RunState[Parameters]]:
    """Rebuild the runs that `fit(..., resume=True)` continues. `get_parameters` receives each run's model."""
    if not hasattr(model, "history_"):
        from sklearn.exceptions import NotFittedError

        raise NotFittedError(f"resume=True continues a fit, but this {type(model).__name__} is not fitted.")
    runs = getattr(model, "runs_", None) or [Run(model, model.history_, model.converged_, False)]
    return [
        RunState(get_parameters(run.model), run.history.tolist(), run.converged, run.dropped, resumed=True)
        for run in runs
    ]


def require_resumable[Parameters](model: Any, problem: EMProblem[Parameters], parameters: Parameters) -> None:
    """Raise ValueError unless the model's `parameters` reproduce its last objective on `problem`.

    A history from other data would corrupt both the ranking of the runs and the convergence test.
    """
    if not len(model.history_):
        return
    recorded, current = model.history_[-1], problem.run_e_step(parameters)[0]
    if not math.isclose(current, recorded, rel_tol=1e-9):
        raise ValueError(
            f"resume=True needs the data and settings of the original fit: its objective was {recorded:.10g} "
            f"and is now {current:.10g}. To start a new fit from its parameters, pass them to a new model."
        )


def fit_restarts[Parameters](
    model: Any,
    problem: EMProblem[Parameters],
    runs: Sequence[RunState[Parameters]],
    create_model: Callable[[Parameters], Any],
    *,
    max_iter: int,
    progress: bool | None,
    halving_schedule: HalvingSchedule = (),
    threads: ThreadPool | None = None,
    callback: Callable[[Any], object] | None = None,
    warn: bool = True,
    stacklevel: int = 3,
) -> None:
    """Optimize `runs`, then replace the state of `model` with that of the best run.

    `model` is unchanged if the optimization raises. `create_model` returns a new model of the same type
    with the given parameters. `callback` receives a resumable snapshot after each update. `stacklevel`
    is that of the convergence warning; the default suits a direct call from `fit`.
    """

    def create_run_model(run: RunState[Parameters]) -> Any:
        run_model = create_model(run.parameters)
        run_model.history_, run_model.converged_ = np.array(run.history), run.converged
        return run_model

    def create_snapshot(selected_run: RunState[Parameters]) -> Any:
        snapshot = create_run_model(selected_run)
        snapshot.runs_ = [
            Run(run_model := create_run_model(run), run_model.history_, run.converged, run.dropped)
            for run in runs
        ]
        return snapshot

    on_update = None if callback is None else lambda run: callback(create_snapshot(run))
    with Progress(progress, type(model).__name__) as progress_bar:
        best_run = EMOptimizer(problem, max_iter, progress_bar, threads, on_update).run(
            runs, halving_schedule
        )
    model.__dict__ = create_snapshot(best_run).__dict__
    if warn and not best_run.converged:
        from sklearn.exceptions import ConvergenceWarning

        warnings.warn(
            f"{type(model).__name__} had not converged after max_iter={max_iter} updates. "
            "Raise max_iter, and continue with fit(..., resume=True).",
            ConvergenceWarning,
            stacklevel=stacklevel,
        )
