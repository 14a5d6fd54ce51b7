"""The k-means estimator."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Self, override

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from probkit._em.estimator import IterativeEstimator
from probkit._em.optimizer import RunState
from probkit._em.progress import Progress
from probkit._execution.dataset import Dataset
from probkit._execution.factory import create_dataset
from probkit._execution.shards import Cost, Shard
from probkit._input import validation
from probkit._input.table import ColumnSchema, Table
from probkit._utils import text_tables
from probkit._utils.arrays import Array, FloatArray, IntArray, is_dask_array
from probkit._utils.resources import require_memory
from probkit._utils.text_tables import Summary
from probkit.cluster.kmeans import initialization, numeric_range
from probkit.cluster.kmeans.assignment import Centers, assign_labels, assign_unchecked_labels
from probkit.cluster.kmeans.distances import compute_assigned_squared_distances
from probkit.cluster.kmeans.lloyd import KMeansParameters, Lloyd, estimate_lloyd_cost


class KMeans(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, IterativeEstimator[KMeansParameters]
):
    """k-means clustering.

    Minimizes the inertia J: the weighted sum of squared distances from each row to its nearest center.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of centers, at most the number of rows.
    init : {"auto", "k-means++", "random"} or array-like of shape (n_clusters, n_features), default="auto"
        The initial centers for Lloyd's algorithm. "auto" runs a local search for the lowest inertia.
    n_init : int or "auto", default="auto"
        The number of runs, of which the best is selected. "auto" means 1. An array `init` runs once.
    max_iter : int, default=10000
        The maximum number of iterations per run.
    tol : float, default=0.0
        A run stops when no label changes, or when the inertia falls by less than this fraction.
    random_state : int or numpy.random.Generator, optional
        The seed of the initialization.
    n_jobs : int, optional
        The number of threads: by default OMP_NUM_THREADS, or else all usable cores. It does not affect the
        result.
    progress : bool, optional
        Whether to show a progress bar. By default, only on a terminal and for slow fits.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centers, in float64. They are in ascending lexicographic order, unless `init` is an array.
    history_ : ndarray of shape (n_iter + 1,)
        The inertia at initialization and after each iteration.
    converged_ : bool
        Whether the best run met the stopping criterion.
    runs_ : list of Run
        Every run, with its `model`, `objective`, `history` and `converged`.
    """

    #: The storage of `labels_`. It is int16 until first read, since every run stores labels.
    packed_labels_: Any
    #: The internal index of each center of an unfinished run. It breaks ties, so resuming restores it.
    resume_order_: IntArray | None = None
    #: A fit to the same data with fewer clusters, set by `sweep`. The default search does not end above it.
    _smaller_fit_: KMeansParameters | None = None

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | ArrayLike = "auto",
        n_init: int | str = "auto",
        max_iter: int = 10_000,
        tol: float = 0.0,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.n_clusters = n_clusters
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
        sample_weight: Any = None,
        callback: Callable[[Self], object] | None = None,
        resume: bool = False,
    ) -> Self:
        """Compute the cluster centers.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask array of shape (n_samples, n_features)
            Finite training data.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative row weights.
        callback : callable, optional
            Called with a fitted snapshot of the model after each Lloyd iteration.
        resume : bool, default=False
            Continue a snapshot, or a fit that reached `max_iter`, on the same data.

        Returns
        -------
        KMeans
            This estimator, fitted.
        """
        n_clusters = validation.validate_integer(self.n_clusters, "n_clusters")
        tol = validation.validate_non_negative(self.tol, "tol")
        max_iter = validation.validate_integer(self.max_iter, "max_iter", minimum=0)
        fitted = self._get_fitted_schema() if resume else None
        with create_dataset(
            X, partial(_estimate_cost, n_clusters), n_jobs=self.n_jobs, fitted=fitted, weights=sample_weight
        ) as table_dataset:
            _check_shape(table_dataset, n_clusters)
            nonzeros_per_row = None
            if table_dataset.is_sparse:
                nonzeros_per_row = table_dataset.reduce(_count_nonzeros) / table_dataset.n_rows
            dataset = table_dataset.transform(numeric_range.validate_shard)
            problem = Lloyd(dataset, nonzeros_per_row is not None, tol, max_iter, isinstance(self.init, str))
            runs = self._resume_runs(problem) if resume else self._create_runs(problem, nonzeros_per_row)
            self._run_optimizer(problem, runs, table_dataset.columns, callback=callback)
        empty_count = min(runs, key=lambda run: run.history[-1]).parameters.empty_cluster_count
        if self.converged_ and empty_count:
            warnings.warn(
                f"X has fewer distinct points ({n_clusters - empty_count}) than n_clusters={n_clusters}, "
                "so some clusters are empty.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def _create_runs(
        self, problem: Lloyd, nonzeros_per_row: float | None
    ) -> list[RunState[KMeansParameters]]:
        n_init = 1 if self.n_init == "auto" else validation.validate_integer(self.n_init, "n_init")
        if not isinstance(self.init, str | None) and not callable(self.init):
            centers = self._validate_initial_centers(problem.dataset.columns)
            return [RunState(KMeansParameters(centers, problem))]
        init = validation.validate_option(self.init, "init", initialization.INIT_METHODS)
        rng = validation.create_rng(self.random_state)
        with Progress(self.progress if init == "auto" else False, "KMeans search") as progress:
            runs = initialization.create_initial_runs(
                problem, init, int(self.n_clusters), n_init, nonzeros_per_row, rng, progress
            )
        if init == "auto" and self._smaller_fit_ is not None:
            runs += initialization.extend_smaller_fit(problem, runs, self._smaller_fit_)
        return runs

    def _resume_runs(self, problem: Lloyd) -> list[RunState[KMeansParameters]]:
        runs, centers = self._restore_runs(), self._get_parameters().centers
        if len(centers) != self.n_clusters:
            raise ValueError(
                f"resume=True continues a fit of {len(centers)} clusters, but n_clusters is now "
                f"{self.n_clusters}. Omit resume to start a new fit."
            )
        models = [record.model for record in getattr(self, "runs_", None) or ()] or [self]
        for run, model in zip(runs, models, strict=True):
            run_centers = run.parameters.centers
            if model.resume_order_ is not None:
                order = validation.validate_finite_array(
                    model.resume_order_, "resume_order_", (len(centers),)
                )
                run_centers = run_centers[order.argsort()]
            run.parameters = KMeansParameters(run_centers, problem)
        return runs

    def _validate_initial_centers(self, columns: ColumnSchema) -> FloatArray:
        table = Table.from_input(self.init, "init")
        if (len(table), table.width) != (self.n_clusters, columns.count):
            raise ValueError(
                f"init has {len(table)} centers of {table.width} columns, but n_clusters is "
                f"{self.n_clusters} and X has {columns.count} columns."
            )
        values = table.align_columns(columns, "KMeans").to_numeric_array(
            max_magnitude=numeric_range.MAX_MAGNITUDE
        )
        return np.array(values.toarray() if table.is_sparse else values, np.float64, order="C")

    def predict(self, X: Any) -> Any:
        """Assign each row to its nearest center.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask array of shape (n_samples, n_features)
            The rows to assign.

        Returns
        -------
        ndarray or Dask array of shape (n_samples,)
            Center indices, in int32. The lowest index wins a tie.
        """
        centers = self._get_parameters().centers
        with self._create_dataset(X) as dataset:
            return dataset.stack(_predict_shard, Centers(centers, dataset.is_sparse))

    def transform(self, X: Any) -> Any:
        """Compute the Euclidean distance from each row to each center.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask array of shape (n_samples, n_features)
            The rows to transform.

        Returns
        -------
        ndarray or Dask array of shape (n_samples, n_clusters)
            Distances, in float64.
        """
        centers = self._get_parameters().centers
        with self._create_dataset(X) as dataset:
            if is_dask_array(X):
                return dataset.stack(_compute_shard_distances, centers)
            shape = dataset.n_rows, len(centers)
            require_memory(8 * shape[0] * shape[1], "The distances", "Transform X in parts.")
            dataset.reduce(_fill_distances, centers, distances := np.empty(shape))
            return distances

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute the negative inertia of `X`.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask array of shape (n_samples, n_features)
            The rows to score.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative row weights.

        Returns
        -------
        float
            The negative inertia. Higher is better.
        """
        centers = self._get_parameters().centers
        with self._create_dataset(X, sample_weight) as dataset:
            return -float(dataset.reduce(_compute_shard_inertia, Centers(centers, dataset.is_sparse)))

    def summary(self) -> Summary:
        """Format the inertia, the convergence status and the centers.

        Returns
        -------
        str
            A heading and a labelled table.
        """
        centers = self._get_parameters().centers
        status = "converged" if self.converged_ else "not converged"
        return text_tables.join_summary(
            f"KMeans: J = {self.inertia_:.10g}, {status} after {self.n_iter_} iterations",
            text_tables.format_table(
                "Centers", centers, range(len(centers)), self.columns_.names or range(self.columns_.count)
            ),
        )

    @property
    def inertia_(self) -> float:
        """The inertia of the training data, equal to ``history_[-1]``."""
        self._check_is_fitted()
        return float(self.history_[-1]) if len(self.history_) else np.nan

    @property
    def labels_(self) -> Any:
        """The nearest center of each training row, of shape (n_samples,). The lowest index wins a tie."""
        self._check_is_fitted()
        if self.packed_labels_ is None:
            raise AttributeError("the labels_ of a fit on Dask are not saved. Call predict(X) for them.")
        if self.packed_labels_.dtype == np.int16:
            self.packed_labels_ = self.packed_labels_.astype(np.int32)
        return self.packed_labels_

    @labels_.setter
    def labels_(self, labels: Any) -> None:
        self.packed_labels_ = labels if is_dask_array(labels) else np.asarray(labels)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _create_dataset(self, X: Any, sample_weight: Any = None) -> AbstractContextManager[Dataset]:
        cost = partial(_estimate_cost, len(self.cluster_centers_))
        return create_dataset(
            X, cost, n_jobs=self.n_jobs, fitted=self._get_fitted_schema(), weights=sample_weight
        )

    @override
    def _set_fitted_parameters(self, parameters: KMeansParameters) -> None:
        centers, order = parameters.centers, parameters.find_output_order()
        # A copy, so that editing the model in place does not alter its entry in `runs_`.
        self.cluster_centers_ = centers.copy() if order is None else centers[order]
        self.packed_labels_ = parameters.labels
        if order is not None:
            self.resume_order_ = order

    def _check_is_fitted(self) -> None:
        if not hasattr(self, "columns_"):
            raise NotFittedError("This KMeans is not fitted yet. Call fit first.")

    @override
    def _get_parameters(self) -> KMeansParameters:
        self._check_is_fitted()
        centers = validation.validate_finite_array(
            self.cluster_centers_, "cluster_centers_", (None, self.columns_.count)
        )
        return KMeansParameters(centers)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        labels = state.get("packed_labels_")
        if is_dask_array(labels):  # Their task graph holds or references the data.
            state["packed_labels_"] = None
        elif labels is not None and labels.dtype == np.int32:
            packed = labels.astype(np.int16)  # Reading `labels_` must not change the saved bytes.
            state["packed_labels_"] = packed if np.array_equal(packed, labels) else labels
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _check_shape(dataset: Dataset, n_clusters: int) -> None:
    if dataset.columns.is_1d:
        raise ValueError("X is 1-D, but KMeans requires 2-D input. For one column, pass X.reshape(-1, 1).")
    if n_clusters > dataset.n_rows:
        raise ValueError(
            f"n_clusters={n_clusters} is more than the number of rows in X (n_samples={dataset.n_rows})."
        )
    n_columns = dataset.columns.count
    require_memory(80 * n_clusters * n_columns, f"{n_clusters:,} centers of {n_columns:,} columns")


def _estimate_cost(n_clusters: int, table: Table) -> Cost:
    return estimate_lloyd_cost(
        n_clusters, table.width, table.values.nnz / len(table) if table.is_sparse else None
    )


def _count_nonzeros(shard: Shard) -> int:
    return int(shard.rows.values.nnz)


def _validate_and_assign(shard: Shard, centers: Centers) -> tuple[Shard, Array]:
    """Return the validated numeric shard and its labels."""
    if shard.metadata.weights is not None:
        numeric_shard = numeric_range.validate_shard(shard).replace(cache={})
        return numeric_shard, assign_labels(numeric_shard, centers)
    # A row that the prefilter decides is finite and in range, which saves a validation pass.
    numeric_shard = Shard(shard.rows.to_unchecked_array(), shard.size)
    labels, undecided_rows = assign_unchecked_labels(numeric_shard, centers)
    if not numeric_range.are_rows_in_range(numeric_shard.rows, undecided_rows):
        numeric_range.validate_shard(shard)  # Raises an error that locates the value.
    return numeric_shard, labels


def _predict_shard(shard: Shard, centers: Centers) -> Array:
    return _validate_and_assign(shard, centers)[1].astype(np.int32)


def _compute_shard_inertia(shard: Shard, centers: Centers) -> float:
    squared_distances = compute_assigned_squared_distances(
        *_validate_and_assign(shard, centers), centers.values, centers.norms
    )
    weights = shard.metadata.weights
    return float(squared_distances.sum() if weights is None else squared_distances @ weights)


def _compute_shard_distances(shard: Shard, centers: FloatArray, out: FloatArray | None = None) -> FloatArray:
    return numeric_range.compute_distances(
        shard.rows.to_numeric_array(max_magnitude=numeric_range.MAX_MAGNITUDE), centers, out
    )


def _fill_distances(shard: Shard, centers: FloatArray, out: FloatArray) -> None:
    _compute_shard_distances(shard, centers, out[shard.first_row : shard.first_row + shard.size])
