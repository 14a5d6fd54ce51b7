"""The scikit-learn base class of k-means, mixtures and HMMs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from probkit._em.optimizer import EMProblem, HalvingSchedule, RunState
from probkit._em.restarts import Run, fit_restarts, require_resumable, restore_runs
from probkit._execution.threads import ThreadPool
from probkit._input import validation
from probkit._input.table import ColumnSchema
from probkit._utils.arrays import FloatArray


class IterativeEstimator[Parameters](BaseEstimator, ABC):
    """An estimator fitted by `EMOptimizer`. A fit that raises leaves the estimator unchanged."""

    max_iter: int
    progress: bool | None
    columns_: ColumnSchema
    history_: FloatArray
    converged_: bool
    runs_: list[Run]

    @abstractmethod
    def _set_fitted_parameters(self, parameters: Parameters) -> None:
        """Store `parameters` in the fitted attributes."""

    @abstractmethod
    def _get_parameters(self) -> Parameters:
        """Return the parameters that the fitted attributes define."""

    @property
    def n_iter_(self) -> int:
        """The number of updates of the selected run."""
        return max(len(self.history_) - 1, 0)

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen during `fit`."""
        return self.columns_.count

    @property
    def feature_names_in_(self) -> Any:
        """The column names seen during `fit`. Defined only if they are all strings."""
        if self.columns_.names is None or not all(isinstance(name, str) for name in self.columns_.names):
            raise AttributeError(
                "feature_names_in_ is set only by a fit on a frame whose column names are strings."
            )
        return np.array(self.columns_.names, dtype=object)

    def _get_fitted_schema(self) -> tuple[ColumnSchema, str] | None:
        """Return the columns that new data must match, and the class name for error messages."""
        return (self.columns_, type(self).__name__) if hasattr(self, "columns_") else None

    def _restore_runs(self) -> list[RunState[Parameters]]:
        """Rebuild the runs that `fit(..., resume=True)` continues."""
        return restore_runs(self, lambda model: model._get_parameters())

    def _run_optimizer(
        self,
        problem: EMProblem[Parameters],
        runs: Sequence[RunState[Parameters]],
        columns: ColumnSchema,
        *,
        halving_schedule: HalvingSchedule = (),
        threads: ThreadPool | None = None,
        callback: Callable[[Self], object] | None = None,
        warn: bool = True,
    ) -> None:
        """Optimize `runs`, and set the fitted attributes from the best run. Call it directly from `fit`."""

        def create_model(parameters: Parameters) -> IterativeEstimator[Parameters]:
            model = object.__new__(type(self))
            model.__dict__ = settings | {"columns_": columns}
            model._set_fitted_parameters(parameters)
            return model

        settings = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        if runs[0].resumed:
            require_resumable(self, problem, self._get_parameters())
        fit_restarts(
            self,
            problem,
            runs,
            create_model,
            max_iter=validation.validate_integer(self.max_iter, "max_iter", minimum=0),
            progress=self.progress,
            halving_schedule=halving_schedule,
            threads=threads,
            callback=callback,
            warn=warn,
            stacklevel=4,
        )
