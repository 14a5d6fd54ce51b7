"""The methods of HMM that run inference on data."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple, TypedDict, Unpack, override

import numpy as np
from numpy.typing import ArrayLike

from probkit._execution.dataset import Dataset
from probkit._execution.factory import create_dataset
from probkit._execution.threads import ThreadPool
from probkit._input import frames, validation
from probkit._input.metadata import RowMetadata
from probkit._latent.estimator import LatentModel, require_result_memory
from probkit._latent.labels import decode_labels
from probkit._utils.arrays import Array, FloatArray
from probkit._utils.errors import format_values
from probkit.families import Family
from probkit.hmm import binding, collection, encoding, filtering, grouping, inference
from probkit.hmm.forecasting import Forecast, compute_forecast
from probkit.hmm.kernels.recursions import concatenate_parts
from probkit.hmm.parameters import HMMParameters


class ForwardBackward(NamedTuple):
    """The result of `HMM.forward_backward`.

    Attributes
    ----------
    log_alpha : ndarray of shape (n_samples, n_states)
        log P(rows up to t, state at t).
    log_beta : ndarray of shape (n_samples, n_states)
        log P(rows after t, given the state at t).
    gamma : ndarray of shape (n_samples, n_states)
        P(state at t, given the entire sequence).
    xi : ndarray of shape (n_samples, n_states, n_states) or None
        P(state at t − 1 and state at t, given the entire sequence). Zero at the first row of a sequence.
    """

    log_alpha: FloatArray
    log_beta: FloatArray
    gamma: FloatArray
    xi: Any


class SequenceKeywords(TypedDict, total=False):
    """The keyword arguments that every query accepts, with the meaning that they have in `fit`."""

    groups: Any
    inputs: Any
    states: Any


class ResolvedData(NamedTuple):
    """Data in any accepted form, converted to concatenated rows with explicit `lengths` or `groups`."""

    X: Any
    keywords: dict[str, Any]
    #: The columns that the family models, or None for all.
    observed_columns: tuple[Hashable, ...] | None

    @property
    def is_delimited(self) -> bool:
        """Whether `lengths` or `groups` delimit the sequences."""
        return self.keywords.get("lengths") is not None or self.keywords.get("groups") is not None


DATA_KEYWORDS = ("lengths", *SequenceKeywords.__annotations__)


class HMMQueries(LatentModel[HMMParameters]):
    """The methods of HMM that take data and do not modify the model."""

    # scikit-learn finds metadata in signatures, but not in **data. This also covers predict_proba.
    __metadata_request__predict: ClassVar = dict.fromkeys(DATA_KEYWORDS)
    __metadata_request__score: ClassVar = dict.fromkeys(DATA_KEYWORDS)

    group_column: Hashable | None
    n_jobs: int | None
    random_state: Any

    def log_likelihood(
        self,
        X: Any,
        lengths: Any = None,
        *,
        sequence_weight: ArrayLike | None = None,
        **data: Unpack[SequenceKeywords],
    ) -> float:
        """Compute the total log-likelihood.

        Parameters
        ----------
        X : array-like, dataframe, sparse matrix or list of these
            One or more sequences, in any form that `fit` accepts.
        lengths : array-like of shape (n_sequences,), optional
            Lengths of the concatenated sequences in `X`.
        sequence_weight : array-like of shape (n_sequences,), optional
            Weight of each sequence, as in `fit`.
        **data
            `groups`, `inputs` and `states`, as in `fit`.

        Returns
        -------
        float
            The log probability of `X`, jointly with any observed `states`; -inf if it is impossible.
        """
        with self._open_query(X, lengths, sequence_weight, **data) as (tables, parameters):
            return self._compute_log_likelihood(tables, parameters)

    def score(
        self,
        X: Any,
        y: None = None,
        *,
        lengths: Any = None,
        sequence_weight: ArrayLike | None = None,
        **data: Unpack[SequenceKeywords],
    ) -> float:
        """Compute `log_likelihood`, with the signature that scikit-learn requires.

        Parameters
        ----------
        X : array-like, dataframe, sparse matrix or list of these
            One or more sequences, in any form that `fit` accepts.
        y : None
            Must be None. Pass observed states as `states`.
        lengths : array-like of shape (n_sequences,), optional
            Lengths of the concatenated sequences in `X`.
        sequence_weight : array-like of shape (n_sequences,), optional
            Weight of each sequence, as in `fit`.
        **data
            `groups`, `inputs` and `states`, as in `fit`.

        Returns
        -------
        float
            The total log-likelihood.
        """
        check_y_is_none(y, "score")
        return self.log_likelihood(X, lengths, sequence_weight=sequence_weight, **data)

    def score_sequences(self, X: Any, lengths: Any = None, **data: Unpack[SequenceKeywords]) -> FloatArray:
        """Compute the log-likelihood of each sequence.

        Parameters
        ----------
        X : array-like, dataframe, sparse matrix or list of these
            One or more sequences, in any form that `fit` accepts.
        lengths : array-like of shape (n_sequences,), optional
            Lengths of the concatenated sequences in `X`.
        **data
            `groups`, `inputs` and `states`, as in `fit`.

        Returns
        -------
        ndarray of shape (n_sequences,)
            The log-likelihoods; -inf for an impossible sequence.
        """
        with self._open_encoded(*self._resolve_query(X, lengths, data)) as (dataset, parameters, threads):
            return np.concatenate(dataset.reduce(inference.score_sequences, parameters, threads))

    def predict(self, X: Any, lengths: Any = None, **data: Unpack[SequenceKeywords]) -> Array:
        """Find the most probable state path with the Viterbi algorithm.

        Parameters
        ----------
        X : array-like, dataframe, sparse matrix or list of these
            One or more sequences, in any form that `fit` accepts.
        lengths : array-like of shape (n_sequences,), optional
            Lengths of the concatenated sequences in `X`.
        **data
            `groups`, `inputs` and `states`, as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            The name of each row's state.
        """
        with self._open_encoded(*self._resolve_query(X, lengths, data)) as (dataset, parameters, threads):
            path = dataset.stack(inference.compute_viterbi_path, parameters, threads)
            return decode_labels(path, parameters.names)

    def decode(self, X: Any, lengths: Any = None, **data: Unpack[SequenceKeywords]) -> tuple[float, Array]:
        """Find the most probable state path and its log probability.

        Parameters
        ----------
        X : array-like, dataframe, sparse matrix or list of these
            One or more sequences, in any form that `fit` accepts.
        lengths : array-like of shape (n_sequences,), optional
            Lengths of the concatenated sequences in `X`.
        **data
            `groups`, `inputs` and `states`, as in `fit`.

        Returns
        -------
        log_probability : float
            The joint log probability of `X` and the path.
        path : ndarray of shape (n_samples,)
            The name of each row's state.
        """
        with self._open_encoded(*self._resolve_query(X, lengths, data)) as (dataset, parameters, threads):
            if dataset.in_memory:
                log_probability, paths = dataset.reduce(inference.decode_shard, parameters, threads)
                path = concatenate_parts(paths)
            else:
                path = dataset.stack(inference.compute_viterbi_path, parameters, threads)
                log_probability = dataset.reduce(inference.score_viterbi_path, parameters, threads)
            return log_probability, decode_labels(path, parameters.names)

    def predict_proba(self, X: Any, lengths: Any = None, **data: Unpack[SequenceKeywords]) -> FloatArray:
        """Compute the posterior of each row's state given its entire sequence.

        Parameters
        ----------
        X : array-like, dataframe, sparse matrix or list of these
            One or more sequences, in any form that `fit` accepts.
        lengths : array-like of shape (n_sequences,), optional
            Lengths of the concatenated sequences in `X`.
        **data
            `groups`, `inputs` and `states`, as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_states)
            The smoothed state probabilities.
        """
        with self._open_encoded(*self._resolve_query(X, lengths, data)) as (dataset, parameters, threads):
            require_result_memory(dataset, 2 * parameters.n_states, "The posteriors")
            return dataset.stack(inference.compute_gamma, parameters, threads)

    def filter(
        self,
        X: Any,
        lengths: Any = None,
        *,
        prior: ArrayLike | None = None,
        log: bool = False,
        **data: Unpack[SequenceKeywords],
    ) -> FloatArray:
        """Compute the posterior of each row's state given the rows up to it.

        Parameters
        ----------
        X : array-like, dataframe, sparse matrix or list of these
            One or more sequences, in any form that `fit` accepts.
        lengths : array-like of shape (n_sequences,), optional
            Lengths of the concatenated sequences in `X`.
        prior : array-like of shape (n_states,) or (n_sequences, n_states), optional
            Distribution of the state before the first row, such as the last row of a previous result.
            Continuing in this way equals one call even if a probability has underflowed, because the result
            keeps its logarithms when it is indexed. A series, a frame or a dict is aligned by state name.
        log : bool, default False
            Whether `prior` and the result are logarithms.
        **data
            `groups`, `inputs` and `states`, as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_states)
            The filtered state probabilities.
        """
        resolved, parameters = self._resolve_query(X, lengths, data)
        with self._open_encoded(resolved, parameters) as (dataset, parameters, threads):
            require_result_memory(dataset, 4 * parameters.n_states, "The posteriors")
            log_prior = None
            if prior is not None:
                groups = resolved.keywords.get("groups")
                if groups is not None and grouping.is_indexed(prior) and np.ndim(prior) == 2:
                    prior = grouping.align_to_groups(prior, "prior", groups, resolved.X)
                log_prior = filtering.compute_log_prior(prior, log, parameters.names, dataset)
            if not log and parameters.transitions.min() > filtering.MIN_DENSE_TRANSITION:
                return dataset.stack(inference.compute_filtered, parameters, threads, log_prior)
            logs = dataset.stack(inference.compute_log_filtered, parameters, threads, log_prior)
            return logs if log else filtering.exponentiate_logs(logs)

    def forward_backward(
        self, X: Any, lengths: Any = None, *, xi: bool = True, **data: Unpack[SequenceKeywords]
    ) -> ForwardBackward:
        """Compute the tables of the forward-backward algorithm.

        Parameters
        ----------
        X : array-like, dataframe, sparse matrix or list of these
            One or more sequences, in any form that `fit` accepts.
        lengths : array-like of shape (n_sequences,), optional
            Lengths of the concatenated sequences in `X`.
        xi : bool, default True
            Whether to compute the pairwise posteriors, which have n_samples × n_states² entries.
        **data
            `groups`, `inputs` and `states`, as in `fit`.

        Returns
        -------
        ForwardBackward
            A named tuple of `log_alpha`, `log_beta`, `gamma` and `xi`.
        """
        with self._open_encoded(*self._resolve_query(X, lengths, data)) as (dataset, parameters, threads):
            n_states, advice = parameters.n_states, "xi=False omits the largest." if xi else ""
            require_result_memory(dataset, n_states * (6 + 2 * n_states * xi), "The tables", advice)
            gamma = dataset.stack(inference.compute_gamma, parameters, threads)
            return ForwardBackward(
                dataset.stack(inference.compute_log_alpha, parameters, threads),
                dataset.stack(inference.compute_log_beta, parameters, threads),
                gamma,
                dataset.stack(inference.compute_xi, parameters, threads) if xi else None,
            )

    def forecast(
        self,
        X: Any,
        lengths: Any = None,
        *,
        steps: int = 1,
        future_inputs: Any = None,
        **data: Unpack[SequenceKeywords],
    ) -> Forecast:
        """Forecast the states and observations that follow each sequence.

        Parameters
        ----------
        X : array-like, dataframe, sparse matrix or list of these
            One or more sequences, in any form that `fit` accepts.
        lengths : array-like of shape (n_sequences,), optional
            Lengths of the concatenated sequences in `X`.
        steps : int, default 1
            Number of future rows.
        future_inputs : array-like of shape (steps,) or (n_sequences, steps), optional
            Inputs of the future rows. Required if the model has inputs.
        **data
            `groups`, `inputs` and `states`, as in `fit`.

        Returns
        -------
        Forecast
            A named tuple of the state probabilities `states` and the expected `observations`.
        """
        steps = validation.validate_integer(steps, "steps")
        resolved, parameters = self._resolve_query(X, lengths, data)
        with self._open_encoded(resolved, parameters) as (dataset, parameters, threads):
            require_result_memory(dataset, 3 * parameters.n_states, "The posteriors")
            filtered = np.concatenate(dataset.reduce(inference.compute_last_filtered, parameters, threads))
        return compute_forecast(parameters, filtered, steps, future_inputs, resolved.is_delimited)

    def sample_paths(
        self,
        X: Any,
        lengths: Any = None,
        *,
        n_paths: int = 1,
        random_state: Any = None,
        **data: Unpack[SequenceKeywords],
    ) -> Array:
        """Sample state paths from their posterior.

        Parameters
        ----------
        X : array-like, dataframe, sparse matrix or list of these
            One or more sequences, in any form that `fit` accepts.
        lengths : array-like of shape (n_sequences,), optional
            Lengths of the concatenated sequences in `X`.
        n_paths : int, default 1
            Number of paths.
        random_state : int or numpy.random.Generator, optional
            Seed. The default is the model's `random_state`.
        **data
            `groups`, `inputs` and `states`, as in `fit`.

        Returns
        -------
        ndarray of shape (n_paths, n_samples)
            The name of each row's state in each path.
        """
        n_paths = validation.validate_integer(n_paths, "n_paths")
        seed = int(self._create_rng(random_state).integers(2**63))
        with self._open_encoded(*self._resolve_query(X, lengths, data)) as (dataset, parameters, threads):
            require_result_memory(dataset, 2 * n_paths + 3 * parameters.n_states, f"{n_paths} paths")
            paths = dataset.stack(inference.sample_paths, parameters, threads, n_paths, seed)
            return decode_labels(paths, parameters.names).T

    def impute(self, X: Any, lengths: Any = None, **data: Unpack[SequenceKeywords]) -> Any:
        """Replace each missing number by its posterior mean, and each missing symbol by its posterior mode.

        Parameters
        ----------
        X : array-like, dataframe, sparse matrix or list of these
            One or more sequences, in any form that `fit` accepts.
        lengths : array-like of shape (n_sequences,), optional
            Lengths of the concatenated sequences in `X`.
        **data
            `groups`, `inputs` and `states`, as in `fit`.

        Returns
        -------
        array, dataframe or list
            A copy of `X` in the same form, with the missing values filled.
        """
        resolved, parameters = self._resolve_query(X, lengths, data)
        with self._open_encoded(resolved, parameters) as (dataset, parameters, threads):
            require_result_memory(
                dataset, 2 * (parameters.n_states + dataset.columns.count), "The imputed values"
            )
            estimates = dataset.stack(inference.impute_values, parameters, threads)
            imputed = frames.fill_missing_values(resolved.X, estimates, dataset.columns)
        if resolved.X is X:
            return imputed
        return collection.split_sequences(imputed, X, resolved.keywords["lengths"])

    def _resolve_sequences(self, X: Any, data: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Convert the arguments of a new fit to concatenated rows, and keywords that delimit them."""
        return self._resolve_data(X, data, self._validate_family(), is_fitted=False)[:2]

    def _resolve_query(
        self, X: Any, lengths: Any, data: Mapping[str, Any], sequence_weight: Any = None
    ) -> tuple[ResolvedData, HMMParameters]:
        if unknown := data.keys() - SequenceKeywords.__optional_keys__:
            raise TypeError(
                f"unknown keyword {format_values(sorted(unknown))}; "
                f"the data keywords are {format_values(DATA_KEYWORDS)}."
            )
        parameters = self._get_parameters()
        encoding.check_inputs_passed(data.get("inputs"), parameters.input_symbols)
        keywords = {**data, "lengths": lengths, "sequence_weight": sequence_weight}
        return self._resolve_data(X, keywords, parameters.emissions, is_fitted=True), parameters

    def _resolve_data(self, X: Any, data: Mapping[str, Any], family: Family, is_fitted: bool) -> ResolvedData:
        keywords, observed_columns = dict(data), family._column_names
        schema = getattr(self, "columns_", None) if is_fitted else None
        is_delimited = keywords.get("lengths") is not None or keywords.get("groups") is not None
        # For a model of one column, a wider nested list cannot be a table.
        n_columns = family._column_count if schema is None else schema.count
        is_univariate = n_columns == 1 and observed_columns is None
        if collection.is_collection(X, is_univariate and not is_delimited and self.group_column is None):
            if is_delimited:
                raise ValueError(
                    "X is a collection of sequences, which has its own lengths; omit lengths= and groups=."
                )
            X, lengths = collection.concatenate_sequences(X)
            for name in keywords.keys() & {"inputs", "states"}:
                keywords[name] = collection.concatenate_metadata_column(keywords[name], name, lengths)
            keywords["lengths"], is_delimited = lengths, True
        if self.group_column is not None:
            groups, other_columns = grouping.find_group_column(X, self.group_column, schema, not is_delimited)
            observed_columns = observed_columns or other_columns
            if not is_delimited:
                keywords["groups"] = groups
        weights, groups = keywords.get("sequence_weight"), keywords.get("groups")
        if groups is not None and grouping.is_indexed(weights):
            keywords["sequence_weight"] = grouping.align_to_groups(weights, "sequence_weight", groups, X)
        return ResolvedData(X, keywords, observed_columns)

    def _create_dataset(self, data: ResolvedData, family: Family, n_states: int, is_fitted: bool) -> Dataset:
        return create_dataset(
            data.X,
            lambda table: binding.estimate_cost(family, table, n_states),
            n_jobs=self.n_jobs,
            select=data.observed_columns,
            fitted=self._get_fitted_schema() if is_fitted else None,
            metadata=RowMetadata(inputs=data.keywords.get("inputs"), states=data.keywords.get("states")),
            sequences=data.keywords,
        )

    def _align_columns(self, parameters: HMMParameters, tables: Dataset) -> HMMParameters:
        """Order the labelled emission parameters of an unfitted model by the columns of the data."""
        if hasattr(self, "columns_"):
            return parameters
        emissions = self._align_family(parameters.emissions, parameters.names, tables.columns)
        return parameters._replace(emissions=emissions)

    @override
    @contextmanager
    def _open_query(
        self, X: Any, lengths: Any = None, sequence_weight: Any = None, **data: Any
    ) -> Iterator[tuple[Dataset, HMMParameters]]:
        resolved, parameters = self._resolve_query(X, lengths, data, sequence_weight)
        with self._create_dataset(resolved, parameters.emissions, parameters.n_states, True) as tables:
            yield tables, self._align_columns(parameters, tables)

    @contextmanager
    def _open_encoded(
        self, data: ResolvedData, parameters: HMMParameters
    ) -> Iterator[tuple[Dataset, HMMParameters, ThreadPool | None]]:
        """Yield the encoded dataset, and the two arguments that every task of `inference` takes."""
        with self._create_dataset(data, parameters.emissions, parameters.n_states, True) as tables:
            parameters = self._align_columns(parameters, tables)
            dataset = tables.transform(encoding.encode_shard, parameters)
            yield dataset, parameters, binding.get_local_threads(tables)

    @override
    def _compute_log_likelihood(self, tables: Dataset, parameters: HMMParameters) -> float:
        dataset = tables.transform(encoding.encode_shard, parameters)
        return dataset.reduce(inference.compute_log_likelihood, parameters, binding.get_local_threads(tables))

    def _create_rng(self, random_state: Any) -> np.random.Generator:
        return validation.create_rng(self.random_state if random_state is None else random_state)


def check_y_is_none(y: Any, method: str) -> None:
    """Raise if `y` was passed, which is usually `lengths` in hmmlearn's position."""
    if y is not None:
        raise ValueError(
            f"an HMM takes no y. Pass the lengths of the sequences by name, as in {method}(X, lengths=...), "
            "and observed states as states=."
        )
