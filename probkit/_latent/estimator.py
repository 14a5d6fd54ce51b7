"""The base class of Mixture and HMM: validation of their shared settings, parameter counts and sampling."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self, cast, override

import numpy as np
from scipy import sparse
from sklearn.exceptions import NotFittedError

from probkit._em.categorical_model import CategoricalModel, CategoricalTable
from probkit._em.estimator import IterativeEstimator
from probkit._em.optimizer import EMProblem, HalvingSchedule, RunState
from probkit._em.parameterization import Parameterization
from probkit._em.progress import Progress
from probkit._execution.dataset import Dataset, LocalDataset
from probkit._execution.subsampling import concatenate_rows
from probkit._execution.threads import ThreadPool
from probkit._input import frames, validation
from probkit._input.table import ColumnSchema
from probkit._latent.alignment import align_family
from probkit._latent.criteria import ObservationCounts, count_observations
from probkit._latent.initialization import Initializer
from probkit._latent.ordering import SortedProblem
from probkit._latent.problem import LatentProblem, get_family
from probkit._latent.search import search_initial_parameters
from probkit._utils.arrays import FloatArray, IntArray
from probkit._utils.errors import format_values
from probkit._utils.resources import require_memory
from probkit.families import Family
from probkit.families.base import FixedNames

_SAMPLING_BLOCK_SIZE = 16_384
_MAX_UNCHECKED_ROWS = 1024  # Measuring a sampled row for the memory check would slow a smaller sample.


class LatentModel[Parameters](IterativeEstimator[Parameters]):
    """A family of observations under K hidden components or states, fitted by EM.

    `Parameters` is a named tuple with one `Family`, the field `names`, and a field for each key of
    `_get_specified_tables`.
    """

    family: Family
    pseudocount: float
    fixed: Collection[str]
    init: str
    n_init: int | str
    tol: float | str
    n_jobs: int | None
    #: Set by `sweep` for the next fit: the parameters of a fit to the same data with fewer components.
    _smaller_fit_: Any = None

    @abstractmethod
    def _get_specified_tables(self) -> Mapping[str, FloatArray | None]:
        """Return the model's validated probability tables by name, with None for an unspecified one."""

    @abstractmethod
    def _open_query(self, X: Any, **data: Any) -> AbstractContextManager[tuple[Dataset, Parameters]]:
        """Open `X` as a dataset of tables, together with the parameters aligned to its columns."""

    @abstractmethod
    def _compute_log_likelihood(self, tables: Dataset, parameters: Parameters, /) -> float:
        """Compute the total log-likelihood of the result of `_open_query`."""

    @abstractmethod
    def _sort_components(self, parameters: Parameters, groups: list[list[int]], /) -> Parameters:
        """Put each group of exchangeable components in canonical order."""

    @property
    def n_parameters_(self) -> int:
        """The number of free parameters, excluding fixed parameters and specified zeros."""
        parameters, fixed = self._get_parameters(), self._get_fixed_names()
        family = get_family(parameters)
        # A user's family declares no constraints, but may override `free_parameters`. Apply the difference.
        reported_count = sum(count for name, count in family.free_parameters().items() if name not in fixed)
        declared_count = sum(
            constraint.count_free_entries(family.parameters[name])
            for name, constraint in family._get_constraints().items()
            if name not in fixed
        )
        return self._create_parameterization(parameters).size + reported_count - declared_count

    def bic(self, X: Any, **data: Any) -> float:
        """Compute the Bayesian information criterion.

        Entirely missing rows are not counted. Integer weights are frequencies. Other weights are
        relative, and are scaled to mean 1.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            Observations, as for ``log_likelihood``.
        **data
            The keyword arguments of ``log_likelihood``, such as weights or sequence lengths.

        Returns
        -------
        float
            ``n_parameters_ * log(n) - 2 * log_likelihood``. Lower is better.
        """
        log_likelihood, sample_size = self._compute_criterion_terms(X, data)
        return self.n_parameters_ * math.log(sample_size) - 2 * log_likelihood

    def aic(self, X: Any, **data: Any) -> float:
        """Compute Akaike's information criterion.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            Observations, as for ``log_likelihood``.
        **data
            The keyword arguments of ``log_likelihood``. Weights are treated as in `bic`.

        Returns
        -------
        float
            ``2 * n_parameters_ - 2 * log_likelihood``. Lower is better.
        """
        return 2 * self.n_parameters_ - 2 * self._compute_criterion_terms(X, data)[0]

    def __sklearn_is_fitted__(self) -> bool:
        """Count a fully specified model as fitted."""
        try:
            self._get_parameters()
        except NotFittedError:
            return False
        return True

    @override
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = getattr(self.family, "allows_missing", False)
        tags.input_tags.sparse = getattr(self.family, "_allows_sparse", False)
        return tags

    # Settings

    def _get_family_instance(self) -> Family:
        """Return `family`, or raise TypeError if it is not a `Family` instance."""
        if not isinstance(self.family, Family):
            raise TypeError(
                f"family must be a family such as Gaussian(), with its brackets; got {self.family!r}."
            )
        return self.family

    def _validate_family(self) -> Family:
        """Return a copy of `family` with validated parameters."""
        return self._get_family_instance().checked()

    def _align_family(
        self, validated_family: Family, names: Sequence[Hashable] | None, columns: ColumnSchema | None = None
    ) -> Family:
        """Return the validated family with its labelled values in the order of `names` and of `columns`."""
        aligned_family = align_family(self.family, names, columns)
        return validated_family if aligned_family is None else aligned_family.checked()

    def _require_specified(self, family: Family, tables: Mapping[str, Any]) -> None:
        """Raise NotFittedError unless every probability table and family parameter is specified."""
        if unspecified := [name for name, value in {**tables, **family.parameters}.items() if value is None]:
            raise NotFittedError(
                f"this {type(self).__name__} is not fitted and has no value for "
                f"{format_values(unspecified)}. Call fit, or specify every value."
            )

    def _get_fixed_names(self) -> FixedNames:
        return frozenset([self.fixed] if isinstance(self.fixed, str) else self.fixed or ())

    def _validate_fixed(self, family: Family, tables: Mapping[str, Any]) -> tuple[FixedNames, FixedNames]:
        """Validate `fixed`, and split it into the names of tables and of family parameters."""
        fixed, values = self._get_fixed_names(), {**tables, **family.parameters}
        if unknown := sorted(fixed - values.keys(), key=str):
            raise ValueError(
                f"fixed names {format_values(unknown)}, but the parameters are {format_values(values)}."
            )
        if unspecified := sorted(name for name in fixed if values[name] is None):
            raise ValueError(f"fixed names {format_values(unspecified)}, which must then be given a value.")
        return fixed.intersection(tables), fixed.intersection(family.parameters)

    def _count_restarts(self) -> int | None:
        """Validate `init` and `n_init`, and return the number of restarts, or None for the default search."""
        validation.validate_option(self.init, "init", ("auto", "random", "perturbed"))
        if isinstance(self.n_init, str) and self.n_init == "auto":
            return None if self.init == "auto" and self.max_iter != 0 else 1
        return validation.validate_integer(self.n_init, "n_init")

    def _initialize_runs(
        self, problem: LatentProblem[Parameters], initializer: Initializer[Parameters], run_count: int | None
    ) -> list[RunState[Parameters]]:
        if run_count is not None or initializer.component_count == 1:
            return list(map(RunState, initializer.generate_parameters(self.init, run_count or 1)))
        with Progress(self.progress, f"{type(self).__name__} search") as progress:
            return [RunState(search_initial_parameters(problem, initializer, progress, self._smaller_fit_))]

    def _get_halving_schedule(self, run_count: int) -> HalvingSchedule:
        """Return the schedule for several automatic starts, which halves the active runs in each round."""
        if self.init != "auto":
            return ()
        counts = [math.ceil(run_count / divisor) for divisor in (2, 4, 8)]
        return (10, max(counts[0], 2)), (25, max(counts[1], 2)), (60, counts[2]), (150, 1)

    def _create_categorical_models(self, *names: str) -> list[CategoricalModel]:
        """Create the model of each named probability table, such as "weights"."""
        pseudocount = validation.validate_non_negative(self.pseudocount, "pseudocount")
        return [CategoricalTable(pseudocount, is_fixed=name in self._get_fixed_names()) for name in names]

    # Fitting

    @override
    def _restore_runs(self) -> list[RunState[Parameters]]:
        runs: list[RunState[Any]] = super()._restore_runs()
        for run in runs:
            # The family is in the parameter cache of the run's model, so the new fit must not expose it.
            fields = (field.checked() if isinstance(field, Family) else field for field in run.parameters)
            run.parameters = run.parameters._make(fields)
        return runs

    def _sort_runs(
        self, problem: EMProblem[Parameters], runs: Sequence[RunState[Parameters]], groups: list[list[int]]
    ) -> EMProblem[Parameters]:
        """Sort the exchangeable components of each new run, and return a problem that keeps them sorted."""
        if not groups:
            return problem
        for run in runs:
            if not run.resumed:
                run.parameters = self._sort_components(run.parameters, groups)
        sorted_problem = SortedProblem[Parameters](
            problem, lambda parameters: self._sort_components(parameters, groups)
        )
        return cast(EMProblem[Parameters], sorted_problem)

    def _warn_if_collapsed(self, family: Family) -> None:
        if reason := family.why_collapsed(self._get_column_labels(family)):
            warnings.warn(
                f"Every run collapsed, so the likelihood is unreliable: {reason}.", UserWarning, stacklevel=3
            )

    # Information criteria

    def _create_parameterization(self, parameters: Any) -> Parameterization:
        """Create the unconstrained mapping of `parameters`, without their fixed and structural entries."""
        specified_tables, family = self._get_specified_tables(), get_family(parameters)
        values = {name: getattr(parameters, name) for name in specified_tables} | family.parameters
        models = zip(specified_tables, self._create_categorical_models(*specified_tables), strict=True)
        constraints = {name: model.get_constraint() for name, model in models} | family._get_constraints()
        specified_values = dict(specified_tables)
        if self._get_family_instance()._specified_parameters:
            columns = getattr(self, "columns_", None)
            specified_values |= self._align_family(
                self._validate_family(), parameters.names, columns
            ).parameters
        for name, value in specified_values.items():
            if value is not None and name in constraints:  # `set_params` may have replaced the family.
                constraints[name] = constraints[name].exclude_structural_entries(value)
        for name in self._get_fixed_names():
            constraints.pop(name, None)
        return Parameterization(values, constraints)

    def _compute_criterion_terms(self, X: Any, data: Mapping[str, Any]) -> tuple[float, float]:
        """Compute the log-likelihood and the sample size that enter BIC and AIC."""
        with self._regularize()._open_query(X, **data) as (tables, parameters):
            log_likelihood = self._compute_log_likelihood(tables, parameters)
            counts: ObservationCounts = tables.reduce(count_observations)
        if not counts.row_count:
            raise ValueError(
                "every row of X is missing or has weight zero; a criterion needs an observation."
            )
        return log_likelihood / counts.weight_scale, counts.total_weight / counts.weight_scale

    def _regularize(self) -> Self:
        """Return the model whose likelihood enters the criteria: this one with its family regularized."""
        attribute = "emissions_" if hasattr(self, "emissions_") else "components_"
        if not hasattr(self, attribute):
            return self
        family = get_family(self._get_parameters())
        if (regularized_family := family._regularize()) is family:
            return self
        model = object.__new__(type(self))
        model.__dict__ = vars(self) | {attribute: regularized_family}
        return model

    # Output

    def _sample_observations(self, family: Family, components: IntArray, rng: np.random.Generator) -> Any:
        """Sample one row from each of `components`. Per-block seeds make it independent of `n_jobs`."""
        row_count = len(components)
        if row_count > _MAX_UNCHECKED_ROWS:
            row = family.sample(components[:1], np.random.default_rng(0))
            # The blocks and their concatenation are in memory at the same time.
            row_bytes = 2 * (row.data.nbytes if sparse.issparse(row) else row.nbytes)
            require_memory(row_bytes * row_count, f"A sample of {row_count} rows")
        if row_count <= _SAMPLING_BLOCK_SIZE:
            return self._convert_sampled_rows(family.sample(components, rng), family)
        seed = int(rng.integers(2**63))

        def sample_block(start: int) -> Any:
            return family.sample(
                components[start : start + _SAMPLING_BLOCK_SIZE], np.random.default_rng([seed, start])
            )

        with ThreadPool(self.n_jobs) as threads:
            rows = concatenate_rows(threads.map(sample_block, range(0, row_count, _SAMPLING_BLOCK_SIZE)))
            return self._convert_sampled_rows(rows, family)

    def _convert_sampled_rows(self, rows: Any, family: Family) -> Any:
        """Convert to the container type of the fitted data, or else to the simplest suitable type."""
        names, column_count = family._column_names, rows.shape[1]
        if names == tuple(range(column_count)):
            names = None
        columns = getattr(
            self, "columns_", ColumnSchema(column_count, names, is_1d=column_count == 1 and names is None)
        )
        # The fitted array had a group column, which sampled rows lack.
        if family._column_names is None and isinstance(columns.source, range):
            return rows
        return frames.convert_to_input_type(rows, columns)

    def _format_heading(self, description: str) -> str:
        """Format the first line of a summary."""
        heading = f"{type(self).__name__} of {description}"
        if not len(getattr(self, "history_", ())):  # Empty for a run that has not started.
            return heading
        status = "converged" if self.converged_ else "not converged"
        return f"{heading}: objective {self.history_[-1]:.10g} after {self.n_iter_} updates, {status}"

    def _get_column_labels(self, family: Family) -> Sequence[Hashable]:
        columns = getattr(self, "columns_", None)
        return family._column_names or (columns and (columns.names or range(columns.count))) or ()


def require_result_memory(dataset: Dataset, values_per_row: int, description: str, advice: str = "") -> None:
    """Raise MemoryError if a float64 result would not fit. Only a local dataset computes it eagerly."""
    if isinstance(dataset, LocalDataset):
        byte_count = 8 * dataset.n_rows * values_per_row
        require_memory(byte_count, f"{description} of {dataset.n_rows} rows", advice)


def check_row_count(dataset: Dataset, component_count: int, parameter_name: str) -> None:
    """Raise ValueError if there are fewer rows than components to initialize."""
    if component_count > dataset.n_rows:
        raise ValueError(
            f"{parameter_name}={component_count} needs at least as many rows; "
            f"X has n_samples={dataset.n_rows}."
        )
