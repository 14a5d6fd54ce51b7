"""The mixture as a scikit-learn estimator."""

import warnings
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self, override

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin

from probkit._em import categorical
from probkit._em.optimizer import RunState
from probkit._execution.dataset import Dataset
from probkit._execution.factory import create_dataset
from probkit._execution.shards import Cost
from probkit._input import frames, symbols, validation
from probkit._input.metadata import RowMetadata
from probkit._input.table import Table
from probkit._latent.alignment import align_states, infer_names
from probkit._latent.estimator import LatentModel, check_row_count, require_result_memory
from probkit._latent.labels import (
    decode_labels,
    infer_component_count,
    resolve_latent_labels,
    summarize_labels,
)
from probkit._latent.ordering import find_canonical_order, find_exchangeable
from probkit._latent.parameter_cache import get_cached_parameters
from probkit._latent.subsampling import draw_weighted_subsample, get_subsample_size
from probkit._utils import text_tables
from probkit._utils.arrays import Array, FloatArray
from probkit._utils.resources import require_memory
from probkit._utils.text_tables import Summary
from probkit.families import Family
from probkit.mixture import inference
from probkit.mixture.initialization import MixtureInitializer
from probkit.mixture.parameters import MixtureParameters
from probkit.mixture.problem import MixtureProblem


class Mixture(DensityMixin, LatentModel[MixtureParameters]):
    """A finite mixture of distributions of one family, fitted by EM.

    Values specified here or in the family initialize the fit. If every value is specified, the model
    can be used without `fit`. Components that neither specified values nor labels distinguish are
    sorted in ascending order of their first mean, rate or probability.

    Parameters
    ----------
    family : Family
        The distribution of the components, such as ``Gaussian()``.
    n_components : int, optional
        The number of components. It may be omitted if specified values, `component_names` or labels
        imply it.
    weights : array-like of shape (n_components,), optional
        Initial mixing weights. A series or dict is aligned by label. A zero stays zero.
    pseudocount : float, default=0
        Added to the expected count of each component.
    component_names : sequence of hashable, optional
        The labels that `predict` returns. By default the labels of `weights`, the categories of
        ``labels``, or 0, 1, ...
    fixed : collection of str, default=()
        The specified parameters that `fit` leaves unchanged, such as ``("weights", "means")``.
    init : {"auto", "random", "perturbed"}, default="auto"
        The initialization: a search for the best optimum, random responsibilities, or uniform weights
        with nearly identical components.
    n_init : int or "auto", default="auto"
        The number of initializations. "auto" is one, unless `init` is "auto" too.
    max_iter : int, default=3000
        The maximum number of updates of each run.
    tol : float, default=1e-7
        The estimated remaining gain at convergence, in nats per row. Zero runs exactly `max_iter` updates.
    random_state : int, Generator or RandomState, optional
        The seed of the initialization, and the default seed of `sample`.
    n_jobs : int, optional
        The number of threads, which does not affect the results. By default all usable cores, subject
        to ``OMP_NUM_THREADS``, and one in a joblib worker.
    progress : bool, optional
        Whether to show a progress bar. By default it appears on a terminal after three seconds.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        The fitted mixing weights.
    components_ : Family
        The family with the fitted parameters of all components.
    component_names_ : tuple of hashable
        The name of each component.
    history_ : ndarray of shape (n_iter + 1,)
        The objective (log-likelihood plus log prior) of the initial parameters and after each update.
    converged_ : bool
        Whether the selected run converged.
    runs_ : list of Run
        Every restart, with its model and history.
    """

    def __init__(
        self,
        family: Family,
        n_components: int | None = None,
        *,
        weights: ArrayLike | None = None,
        pseudocount: float = 0,
        component_names: Sequence[Hashable] | None = None,
        fixed: Collection[str] = (),
        init: str = "auto",
        n_init: int | str = "auto",
        max_iter: int = 3000,
        tol: float = 1e-7,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.family = family
        self.n_components = n_components
        self.weights = weights
        self.pseudocount = pseudocount
        self.component_names = component_names
        self.fixed = fixed
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        labels: Any = None,
        sample_weight: ArrayLike | None = None,
        callback: Callable[[Self], object] | None = None,
        resume: bool = False,
    ) -> Self:
        """Fit the mixture by EM.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Observations. A single column may be 1-D. Missing values are marginalized.
        y : None
            Ignored. Present for compatibility with scikit-learn.
        labels : array-like of shape (n_samples,), optional
            The component of each row, with None or NaN where it is unknown.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative row weights. A row of weight 3 counts as three rows.
        callback : callable, optional
            Called after each update with a usable snapshot of the model.
        resume : bool, default=False
            Whether to continue a snapshot or an earlier fit, on the same data.

        Returns
        -------
        Mixture
            This estimator.

        Raises
        ------
        ImpossibleDataError
            If a row has probability zero under every component.
        """
        family, weights, declared_names, component_count = self._validate_specification()
        fixed_family_parameters = self._validate_fixed(family, {"weights": weights})[1]
        (weight_model,) = self._create_categorical_models("weights")
        runs = self._restore_runs() if resume else []
        with create_dataset(
            X,
            lambda table: _estimate_cost(family, table, component_count or 4),
            n_jobs=self.n_jobs,
            select=family._column_names,
            fitted=self._get_fitted_schema() if resume else None,
            weights=sample_weight,
            metadata=RowMetadata(labels=labels),
        ) as tables:
            label_summary = summarize_labels(None if labels is None else tables)
            if resume:
                names = runs[0].parameters.names
            else:
                names = resolve_latent_labels(
                    declared_names, label_summary, component_count, "n_components", "component_names"
                )
            family = self._align_family(family, names, tables.columns)
            exchangeable_groups = find_exchangeable(
                family, {"weights": weights}, names, label_summary.observed
            )
            family = runs[0].parameters.components if resume else family._bind_dataset(tables)
            dataset = tables.transform(inference.encode_shard, family, names)
            absolute_tolerance = validation.validate_non_negative(self.tol, "tol") * dataset.weights.total
            problem = MixtureProblem(dataset, weight_model, fixed_family_parameters, absolute_tolerance)
            if not resume:
                runs = self._create_runs(problem, weights, family, names)
            self._run_optimizer(
                self._sort_runs(problem, runs, exchangeable_groups),
                runs,
                dataset.columns,
                halving_schedule=self._get_halving_schedule(len(runs)),
                callback=callback,
                warn=absolute_tolerance > 0,
            )
        self._warn_if_collapsed(self.components_)
        is_unconstrained = len(names) > 1 and labels is None and not fixed_family_parameters
        if is_unconstrained and (reason := self.components_._describe_non_identifiability(len(names))):
            warnings.warn(f"This mixture cannot be identified: {reason}.", UserWarning, stacklevel=2)
        return self

    def fit_predict(self, X: Any, y: Any = None, **keywords: Any) -> Array:
        """Fit the mixture, and predict the component of each row.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Observations. A single column may be 1-D. Missing values are marginalized.
        y : None
            Ignored. Present for compatibility with scikit-learn.
        **keywords
            Passed to `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            The name of each row's most probable component.
        """
        return self.fit(X, **keywords).predict(X)

    def log_likelihood(self, X: Any, *, sample_weight: ArrayLike | None = None, labels: Any = None) -> float:
        """Compute the total log-likelihood of the rows, jointly with their labels where known.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Observations. A single column may be 1-D. Missing values are marginalized.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative row weights. A row of weight 3 counts as three rows.
        labels : array-like of shape (n_samples,), optional
            The component of each row, with None or NaN where it is unknown.

        Returns
        -------
        float
            The weighted sum over the rows, or ``-inf`` if a row is impossible.
        """
        with self._open_query(X, sample_weight, labels) as (tables, parameters):
            return self._compute_log_likelihood(tables, parameters)

    def score(self, X: Any, y: Any = None, *, sample_weight: ArrayLike | None = None) -> float:
        """Compute the mean log-likelihood per row.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Observations. A single column may be 1-D. Missing values are marginalized.
        y : None
            Ignored. Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative row weights. A row of weight 3 counts as three rows.

        Returns
        -------
        float
            The weighted mean over the rows.
        """
        with self._open_encoded_query(X, sample_weight) as (dataset, parameters):
            log_likelihood, total_weight = dataset.reduce(inference.sum_log_likelihood, parameters)
        return log_likelihood / total_weight

    def score_samples(self, X: Any) -> FloatArray:
        """Compute the log-likelihood of each row.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Observations. A single column may be 1-D. Missing values are marginalized.

        Returns
        -------
        ndarray of shape (n_samples,)
            The log-likelihoods, with ``-inf`` for an impossible row.
        """
        with self._open_encoded_query(X) as (dataset, parameters):
            return dataset.stack(inference.compute_row_log_likelihoods, parameters)

    def predict_proba(self, X: Any) -> FloatArray:
        """Compute each row's posterior over the components.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Observations. A single column may be 1-D. Missing values are marginalized.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The posterior probabilities.
        """
        with self._open_encoded_query(X) as (dataset, parameters):
            require_result_memory(dataset, 2 * len(parameters.names), "The posteriors")
            return dataset.stack(inference.compute_responsibilities, parameters)

    def predict(self, X: Any) -> Array:
        """Predict the component of each row.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Observations. A single column may be 1-D. Missing values are marginalized.

        Returns
        -------
        ndarray of shape (n_samples,)
            The name of each row's most probable component.
        """
        with self._open_encoded_query(X) as (dataset, parameters):
            return decode_labels(dataset.stack(inference.predict_labels, parameters), parameters.names)

    def expected_statistics(self, X: Any) -> Any:
        """Run one E-step.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Observations. A single column may be 1-D. Missing values are marginalized.

        Returns
        -------
        object
            The result of the family's ``statistics``, with the posteriors as responsibilities.
        """
        with self._open_encoded_query(X) as (dataset, parameters):
            return dataset.reduce(inference.compute_statistics, parameters).components

    def impute(self, X: Any) -> Any:
        """Replace each missing number by its posterior mean, and each missing symbol by its posterior mode.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Observations. A single column may be 1-D. Missing values are marginalized.

        Returns
        -------
        array-like or data frame of shape (n_samples, n_features)
            A completed copy of `X`, of the same type.
        """
        with self._open_encoded_query(X) as (dataset, parameters):
            require_result_memory(dataset, 2 * dataset.columns.count, "The imputed values")
            estimates = dataset.stack(inference.impute_values, parameters)
            return frames.fill_missing_values(X, estimates, dataset.columns)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Any, Array]:
        """Draw independent rows.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        random_state : int, Generator or RandomState, optional
            The seed. By default the estimator's `random_state`.

        Returns
        -------
        X : array-like or data frame of shape (n_samples, n_features)
            The rows, in the format of the fitted data if there is any.
        labels : ndarray of shape (n_samples,)
            The name of the component that generated each row.
        """
        weights, components, names = self._get_parameters()
        rng = validation.create_rng(self.random_state if random_state is None else random_state)
        n_samples = validation.validate_integer(n_samples, "n_samples")
        require_memory(32 * n_samples, f"A sample of {n_samples} rows")
        component_indices = categorical.sample_categorical(weights[None], np.zeros(n_samples, int), rng)
        return self._sample_observations(components, component_indices, rng), decode_labels(
            component_indices, names
        )

    def summary(self) -> Summary:
        """Format the parameters as labelled tables.

        Returns
        -------
        str
            The status of the fit, the weights and the parameters of the components.
        """
        weights, components, names = self._get_parameters()
        return text_tables.join_summary(
            self._format_heading(f"{len(names)} {type(components).__name__} components"),
            text_tables.format_table("weights", weights[:, None], names, ["weight"]),
            *components._format_parameters(names, self._get_column_labels(components)),
        )

    def _validate_specification(
        self,
    ) -> tuple[Family, FloatArray | None, tuple[Hashable, ...] | None, int | None]:
        """Return the specified family, weights and names, and the component count if they imply it."""
        family, weights = self._validate_family(), None
        if self.component_names is None:
            names = infer_names({"weights": self.weights})
        else:
            names = symbols.validate_categories(self.component_names, "component_names")
        if self.weights is not None:
            weights = validation.validate_probabilities(
                align_states(self.weights, "weights", names), "weights", (None,)
            )
        vectors = {"weights": weights, "component_names": self.component_names}
        implied_counts = family._get_component_counts() | {
            name: len(vector) for name, vector in vectors.items() if vector is not None
        }
        return (
            family,
            weights,
            names,
            infer_component_count("n_components", self.n_components, implied_counts),
        )

    def _create_runs(
        self, problem: MixtureProblem, weights: Any, family: Family, names: tuple[Hashable, ...]
    ) -> list[RunState[MixtureParameters]]:
        run_count, rng, size = self._count_restarts(), validation.create_rng(self.random_state), len(names)
        if family._is_complete:
            return [
                RunState(
                    MixtureParameters(np.full(size, 1 / size) if weights is None else weights, family, names)
                )
            ]
        check_row_count(problem.dataset, size, "n_components")
        subsample = draw_weighted_subsample(
            problem.dataset, get_subsample_size(size, problem.dataset.columns.count), size, rng
        )
        initializer = MixtureInitializer(MixtureParameters(weights, family, names), subsample, rng)
        return self._initialize_runs(problem, initializer, run_count)

    @override
    def _get_specified_tables(self) -> dict[str, FloatArray | None]:
        return {"weights": None if self.weights is None else self._validate_specification()[1]}

    @override
    def _sort_components(self, parameters: MixtureParameters, groups: list[list[int]]) -> MixtureParameters:
        weights, components, names = parameters
        if (order := find_canonical_order(components, groups, len(names))) is None:
            return parameters
        return MixtureParameters(weights[order], components._reorder_components(order), names)

    @override
    def _set_fitted_parameters(self, parameters: MixtureParameters) -> None:
        weights, self.components_, self.component_names_ = parameters
        self.weights_ = weights.copy()

    @override
    def _get_parameters(self) -> MixtureParameters:
        if hasattr(self, "components_"):
            return get_cached_parameters(
                self, self._validate_fitted_parameters, self.components_, self.weights_, self.component_names_
            )
        family, weights, names, component_count = self._validate_specification()
        if weights is None and component_count == 1:
            weights = np.ones(1)
        self._require_specified(family, {"weights": weights})
        assert weights is not None
        names = resolve_latent_labels(
            names, summarize_labels(), component_count, "n_components", "component_names"
        )
        return MixtureParameters(weights, self._align_family(family, names), names)

    def _validate_fitted_parameters(self, family: Family) -> MixtureParameters:
        """Validate the fitted attributes, which the user may have edited."""
        names = self.component_names_
        infer_component_count("n_components", len(names), family._get_component_counts())
        weights = align_states(self.weights_, "weights_", names)
        return MixtureParameters(
            validation.validate_probabilities(weights, "weights_", (len(names),)), family, names
        )

    @override
    @contextmanager
    def _open_query(  # type: ignore[override]
        self, X: Any, sample_weight: Any = None, labels: Any = None
    ) -> Iterator[tuple[Dataset, MixtureParameters]]:
        parameters = self._get_parameters()
        with create_dataset(
            X,
            lambda table: _estimate_cost(parameters.components, table, len(parameters.names)),
            n_jobs=self.n_jobs,
            select=parameters.components._column_names,
            fitted=self._get_fitted_schema(),
            weights=sample_weight,
            metadata=RowMetadata(labels=labels),
        ) as tables:
            if not hasattr(self, "columns_"):
                family = self._align_family(parameters.components, parameters.names, tables.columns)
                parameters = parameters._replace(components=family)
            yield tables, parameters

    @contextmanager
    def _open_encoded_query(
        self, X: Any, sample_weight: Any = None
    ) -> Iterator[tuple[Dataset, MixtureParameters]]:
        with self._open_query(X, sample_weight) as (tables, parameters):
            yield (
                tables.transform(inference.encode_shard, parameters.components, parameters.names),
                parameters,
            )

    @override
    def _compute_log_likelihood(self, tables: Dataset, parameters: MixtureParameters) -> float:
        dataset = tables.transform(inference.encode_shard, parameters.components, parameters.names)
        return dataset.reduce(inference.sum_log_likelihood, parameters)[0]


def _estimate_cost(family: Family, table: Table, n_components: int) -> Cost:
    """Estimate the time of an E-step: the family's kernels plus the normalization of the posteriors."""
    return family._estimate_cost(table, n_components) + Cost(2 + 0.8 * n_components, 10e3)
