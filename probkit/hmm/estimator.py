"""The hidden Markov model as a scikit-learn estimator."""

import warnings
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Self, override

import numpy as np
from numpy.typing import ArrayLike

from probkit._em.optimizer import RunState
from probkit._execution.dataset import Dataset
from probkit._input import validation
from probkit._input.sequences import compute_sequence_bounds
from probkit._input.table import validate_row_vector
from probkit._latent.estimator import check_row_count
from probkit._latent.labels import decode_labels, resolve_latent_labels, summarize_labels
from probkit._latent.ordering import find_canonical_order, find_exchangeable
from probkit._latent.parameter_cache import get_cached_parameters
from probkit._utils import text_tables
from probkit._utils.arrays import Array, FloatArray
from probkit._utils.errors import format_value
from probkit._utils.resources import require_memory
from probkit._utils.text_tables import Summary
from probkit.families import Family
from probkit.hmm import binding, conversions, encoding, simulation
from probkit.hmm.baum_welch import BaumWelch
from probkit.hmm.initialization import HMMInitializer, complete_start
from probkit.hmm.parameters import HMMParameters, validate_parameters
from probkit.hmm.queries import DATA_KEYWORDS, HMMQueries, check_y_is_none

if TYPE_CHECKING:
    from probkit.bayesnet import BayesNet

_DEFAULT_TOL = 1e-7
#: The values of rows × K at which restarts run in parallel. In this range an iteration is long enough to
#: amortize the GIL, but too short to divide among threads.
_PARALLEL_RESTART_SIZES = range(30_000, 500_000)


class HMM(HMMQueries):
    """A hidden Markov model, fitted by the Baum-Welch algorithm.

    Parameters that are specified, here or in the family, are the initial values of a fit, and their zeros
    remain zero. A fully specified model can be used without `fit`. Labelled values are aligned by label.
    States that neither specified parameters nor `states` distinguish are sorted by their first mean, rate
    or probability.

    Parameters
    ----------
    family : Family
        The emission distributions, such as ``Gaussian()``.
    n_states : int, optional
        Number of hidden states. May be omitted if other parameters or `states` imply it.
    start : array-like of shape (n_states,), optional
        Distribution of the first state of a sequence.
    transitions : array-like of shape (n_states, n_states) or (n_inputs, n_states, n_states), optional
        ``transitions[i, j]`` is the probability of state j after state i. A model with inputs has one table
        for each of `input_symbols`.
    pseudocount : float, default 0
        Added to the expected count of each start state and each transition.
    state_names : sequence of hashable, optional
        Names of the states. By default the labels of the specified parameters, the categories of `states`,
        or 0, 1, ….
    input_symbols : sequence of hashable, optional
        Values of the input. By default the categories of `inputs`, or 0, 1, ….
    group_column : hashable, optional
        Name or index of the column of X that holds each row's sequence id. The family models the others.
    fixed : collection of str, default ()
        Names of specified parameters that a fit does not change, such as ``("transitions", "means")``.
    init : {"auto", "random", "perturbed"}, default "auto"
        "auto" searches for the best optimum. "random" initializes at random, and "perturbed" with nearly
        identical states.
    n_init : int or "auto", default "auto"
        The number of initializations. "auto" is one, unless `init` is "auto" too.
    max_iter : int, default 3000
        Maximum number of iterations of each run.
    tol : float or "auto", default "auto"
        The estimated remaining gain in log-likelihood, in nats per row, at which a run stops. Zero runs
        exactly `max_iter` iterations. "auto" is 1e-7, or down to 1e-10 if the run converges quickly.
    random_state : int or numpy.random.Generator, optional
        Seed for initialization and sampling.
    n_jobs : int, optional
        Number of threads; by default all cores. Results do not depend on it.
    progress : bool, optional
        Whether to display progress. By default, after three seconds, on a terminal only.

    Attributes
    ----------
    start_ : ndarray of shape (n_states,)
        Fitted start probabilities.
    transitions_ : ndarray of shape (n_states, n_states) or (n_inputs, n_states, n_states)
        Fitted transition probabilities.
    emissions_ : Family
        The fitted family.
    state_names_ : tuple
        Names of the states.
    input_symbols_ : tuple or None
        Values of the input, or None for a model without inputs.
    history_ : ndarray of shape (n_iter + 1,)
        The objective of the best run, initially and after each iteration.
    converged_ : bool
        Whether the best run converged.
    runs_ : list of Run
        The model and history of each restart.
    """

    def __init__(
        self,
        family: Family,
        n_states: int | None = None,
        *,
        start: ArrayLike | None = None,
        transitions: ArrayLike | None = None,
        pseudocount: float = 0,
        state_names: Sequence[Hashable] | None = None,
        input_symbols: Sequence[Hashable] | None = None,
        group_column: Hashable | None = None,
        fixed: Collection[str] = (),
        init: str = "auto",
        n_init: int | str = "auto",
        max_iter: int = 3000,
        tol: float | str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.family = family
        self.n_states = n_states
        self.start = start
        self.transitions = transitions
        self.pseudocount = pseudocount
        self.state_names = state_names
        self.input_symbols = input_symbols
        self.group_column = group_column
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
        y: None = None,
        *,
        lengths: Any = None,
        groups: Any = None,
        inputs: Any = None,
        states: Any = None,
        sequence_weight: ArrayLike | None = None,
        callback: Callable[[Self], object] | None = None,
        resume: bool = False,
    ) -> Self:
        """Fit the model to one or more sequences.

        Parameters
        ----------
        X : array-like, dataframe, sparse matrix or list of these
            One sequence of shape (n_samples,) or (n_samples, n_features); a list of sequences; an array of
            shape (n_sequences, n_steps, n_features); or concatenated sequences that `lengths`, `groups` or
            `group_column` delimit. Missing values are marginalized.
        y : None
            Must be None. Pass observed states as `states`.
        lengths : array-like of shape (n_sequences,), optional
            Lengths of the concatenated sequences in `X`.
        groups : array-like of shape (n_samples,), optional
            Each row's sequence id, instead of `lengths`. The rows of a sequence must be consecutive.
        inputs : array-like of shape (n_samples,), optional
            ``inputs[t]`` selects the table for the transition from t − 1 to t, so the first input of a
            sequence is ignored.
        states : array-like of shape (n_samples,), optional
            Each row's observed state, or None or NaN where it is unobserved.
        sequence_weight : array-like of shape (n_sequences,), optional
            Weight of each sequence. With `groups` or `group_column`, a series or a dict is aligned by id.
        callback : callable, optional
            Called with a snapshot of the model after each iteration.
        resume : bool, default False
            Whether to continue the runs of such a snapshot, or of a previous fit, on the same data.

        Returns
        -------
        HMM
            This model.
        """
        check_y_is_none(y, "fit")
        specified, n_states = self._validate_specified(self._validate_family())
        _, fixed_emissions = self._validate_fixed(specified.emissions, specified.tables)
        start_model, transition_model = self._create_categorical_models("start", "transitions")
        tol, max_refinement_iterations = self._resolve_tolerance()
        runs = self._restore_runs() if resume else []
        parameters = runs[0].parameters if resume else specified
        if inputs is None or parameters.transitions is not None:
            encoding.check_inputs_passed(inputs, parameters.input_symbols)
        keywords = {"lengths": lengths, "groups": groups, "inputs": inputs, "states": states}
        keywords["sequence_weight"] = sequence_weight
        resolved = self._resolve_data(X, keywords, parameters.emissions, resume)
        with self._create_dataset(resolved, parameters.emissions, n_states or 4, resume) as tables:
            if not resolved.is_delimited:
                _warn_if_ambiguous(X, tables)
            labels = summarize_labels(None if states is None else tables, "states")
            names = resolve_latent_labels(parameters.names, labels, n_states, "n_states", "state_names")
            family = self._align_family(specified.emissions, names, tables.columns)
            exchangeable_groups = find_exchangeable(family, specified.tables, names, labels.observed)
            if not resume:
                parameters = _bind_dataset(
                    specified._replace(emissions=family, names=names), tables, inputs is not None
                )
            dataset = tables.transform(encoding.encode_shard, parameters)
            tolerance = tol * dataset.weights.total
            problem = BaumWelch(
                dataset, start_model, transition_model, fixed_emissions, tolerance, max_refinement_iterations
            )
            runs = runs or self._create_runs(problem, parameters)
            is_parallel = (
                len(runs) > 1
                and dataset.n_shards == 1
                and dataset.n_rows * len(names) in _PARALLEL_RESTART_SIZES
            )
            self._run_optimizer(
                self._sort_runs(problem, runs, exchangeable_groups),
                runs,
                dataset.columns,
                halving_schedule=self._get_halving_schedule(len(runs)),
                threads=binding.get_local_threads(dataset) if is_parallel else None,
                callback=callback,
                warn=tol > 0,
            )
        self._warn_if_collapsed(self.emissions_)
        return self

    def fit_predict(self, X: Any, y: None = None, **keywords: Any) -> Array:
        """Fit the model, and find the most probable state path of the same sequences.

        Parameters
        ----------
        X : array-like, dataframe, sparse matrix or list of these
            One or more sequences, in any form that `fit` accepts.
        y : None
            Must be None. Pass observed states as `states`.
        **keywords
            The keyword arguments of `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            The name of each row's state.
        """
        return self.fit(X, y, **keywords).predict(X, **{name: keywords.get(name) for name in DATA_KEYWORDS})

    def sample(
        self,
        n_samples: int | None = None,
        random_state: Any = None,
        *,
        lengths: Any = None,
        inputs: Any = None,
    ) -> tuple[Any, Array]:
        """Sample one or more sequences from the model.

        Parameters
        ----------
        n_samples : int, optional
            Total number of rows. By default the number that `lengths` or `inputs` implies, or else 1.
        random_state : int or numpy.random.Generator, optional
            Seed. The default is the model's `random_state`.
        lengths : array-like of shape (n_sequences,), optional
            Lengths of the sequences. By default there is one sequence.
        inputs : array-like of shape (n_samples,), optional
            Each row's input. Required if the model has inputs.

        Returns
        -------
        X : ndarray, dataframe or sparse matrix
            The concatenated rows, in the form of the fitted data.
        states : ndarray of shape (n_samples,)
            The name of each row's state.
        """
        start, transitions, emissions, names, input_symbols = self._get_parameters()
        if n_samples is None and lengths is not None:
            n_samples = max(int(validation.validate_finite_array(lengths, "lengths").sum()), 1)
        elif n_samples is None:
            n_samples = 1 if inputs is None else len(inputs)
        n_samples, rng = validation.validate_integer(n_samples, "n_samples"), self._create_rng(random_state)
        require_memory(40 * n_samples, f"A sample of {n_samples} rows")
        encoding.check_inputs_passed(inputs, input_symbols)
        inputs = None if inputs is None else validate_row_vector(inputs, "inputs", n_samples)
        bounds = compute_sequence_bounds(n_samples, lengths)
        indices = encoding.compute_transition_indices(inputs, bounds, input_symbols)
        path = simulation.sample_prior_path(start, transitions, indices, rng)
        return self._sample_observations(emissions, path, rng), decode_labels(path, names)

    def stationary_distribution(self) -> FloatArray:
        """Compute the long-run frequency of each state.

        If the chain has several stationary distributions, this is the one reached from its start.

        Returns
        -------
        ndarray of shape (n_states,) or (n_inputs, n_states)
            The distribution. A model with inputs has one for each input, held constant.
        """
        parameters = self._get_parameters()
        distributions = simulation.compute_stationary_distribution(parameters.start, parameters.transitions)
        return parameters.squeeze_input_axis(distributions)

    def without_inputs(
        self,
        input_probs: ArrayLike | None = None,
        input_transitions: ArrayLike | None = None,
        column: Hashable | None = None,
    ) -> HMM:
        """Convert a model with inputs to an ordinary HMM that also emits the input.

        Parameters
        ----------
        input_probs : array-like of shape (n_inputs,), optional
            Distribution of the first input, or of each without `input_transitions`. Uniform by default.
        input_transitions : array-like of shape (n_inputs, n_inputs), optional
            Transition probabilities of the inputs, if they form a Markov chain.
        column : hashable, optional
            Name of the added last column. By default "input", or the next index if the columns are numbered.

        Returns
        -------
        HMM
            A fully specified model with one state for each pair (state, input).
        """
        parameters = self._get_parameters()
        if parameters.input_symbols is None:
            raise ValueError("this HMM has no inputs, so it needs no conversion.")
        columns = self._get_column_labels(parameters.emissions) or range(
            parameters.emissions.sample(np.zeros(1, np.int64), np.random.default_rng(0)).shape[1]
        )
        if column is None:
            column = len(columns) if set(columns) == set(range(len(columns))) else "input"
        chain = conversions.create_input_chain(parameters, input_probs, input_transitions)
        start, transitions, emissions, names, _ = conversions.build_product_model(
            parameters, chain, columns, column
        )
        return HMM(emissions, start=start, transitions=transitions[0], state_names=names, n_jobs=self.n_jobs)

    def to_bayesnet(
        self,
        length: int = 3,
        input_probs: ArrayLike | None = None,
        input_transitions: ArrayLike | None = None,
    ) -> "BayesNet":  # noqa: UP037 (inspect.signature evaluates annotations, and this import is lazy)
        """Unroll the model as a Bayesian network. The emissions must have finitely many values.

        Parameters
        ----------
        length : int, default 3
            Number of steps.
        input_probs : array-like of shape (n_inputs,), optional
            Distribution of the first input, or of each without `input_transitions`. Uniform by default.
        input_transitions : array-like of shape (n_inputs, n_inputs), optional
            Transition probabilities of the inputs, if they form a Markov chain.

        Returns
        -------
        BayesNet
            A network with the nodes "state_0", "x_0", "state_1" and so on, and "input_0", "input_1", … for
            the inputs. Named columns replace "x".
        """
        parameters, length = self._get_parameters(), validation.validate_integer(length, "length")
        chain = conversions.create_input_chain(parameters, input_probs, input_transitions)
        columns = self._get_column_labels(parameters.emissions)
        return conversions.build_unrolled_network(parameters, length, chain, columns)

    def summary(self) -> Summary:
        """Format the parameters as labelled tables.

        Returns
        -------
        str
            The tables of the start, transition and emission parameters.
        """
        start, transitions, emissions, names, input_symbols = self._get_parameters()
        titles = [f" for input {format_value(symbol)}" for symbol in input_symbols or ()] or [""]
        return text_tables.join_summary(
            self._format_heading(f"{len(names)} {type(emissions).__name__} states"),
            text_tables.format_table("start", start[:, None], names, ["probability"]),
            *(
                text_tables.format_table(f"transitions{title}, from row to column", table, names, names)
                for title, table in zip(titles, transitions, strict=True)
            ),
            *emissions._format_parameters(names, self._get_column_labels(emissions)),
        )

    def _validate_specified(self, family: Family) -> tuple[HMMParameters, int | None]:
        return validate_parameters(
            self.start, self.transitions, family, self.state_names, self.input_symbols, self.n_states
        )

    def _resolve_tolerance(self) -> tuple[float, int]:
        """Return the tolerance per row, and the iteration up to which a run may be refined beyond it."""
        if isinstance(self.tol, str) and self.tol == "auto":
            return _DEFAULT_TOL, validation.validate_integer(self.max_iter, "max_iter", minimum=0)
        return validation.validate_non_negative(self.tol, "tol"), 0

    def _create_runs(self, problem: BaumWelch, specified: HMMParameters) -> list[RunState[HMMParameters]]:
        run_count, rng = self._count_restarts(), validation.create_rng(self.random_state)
        if specified.emissions._is_complete and specified.transitions is not None:
            return [RunState(complete_start(specified))]
        if not specified.emissions._is_complete:
            check_row_count(problem.dataset, specified.n_states, "n_states")
        return self._initialize_runs(
            problem, HMMInitializer.from_dataset(problem.dataset, specified, rng), run_count
        )

    @override
    def _sort_components(self, parameters: HMMParameters, groups: list[list[int]]) -> HMMParameters:
        if (order := find_canonical_order(parameters.emissions, groups, len(parameters.names))) is None:
            return parameters
        return parameters._replace(
            start=parameters.start[order],
            transitions=parameters.transitions.take(order, axis=1).take(order, axis=2),
            emissions=parameters.emissions._reorder_components(order),
        )

    @override
    def _set_fitted_parameters(self, parameters: HMMParameters) -> None:
        start, transitions, self.emissions_, self.state_names_, self.input_symbols_ = parameters
        self.start_, self.transitions_ = start.copy(), parameters.squeeze_input_axis(transitions).copy()

    @override
    def _get_parameters(self) -> HMMParameters:
        if hasattr(self, "emissions_"):
            values = self.start_, self.transitions_, (self.state_names_, self.input_symbols_)
            return get_cached_parameters(self, self._validate_fitted, self.emissions_, *values)
        settings = self.state_names, self.input_symbols, self.n_states
        return get_cached_parameters(
            self, self._validate_unfitted, self._get_family_instance(), self.start, self.transitions, settings
        )

    @override
    def _get_specified_tables(self) -> dict[str, FloatArray | None]:
        return self._validate_specified(self._validate_family())[0].tables

    def _validate_fitted(self, family: Family) -> HMMParameters:
        return validate_parameters(
            self.start_, self.transitions_, family, self.state_names_, self.input_symbols_
        )[0]

    def _validate_unfitted(self, family: Family) -> HMMParameters:
        """Return the parameters of a model that was not fitted, all of which must be specified."""
        specified, n_states = self._validate_specified(family)
        self._require_specified(specified.emissions, specified.tables)
        names = specified.names or tuple(range(n_states or 0))
        return specified._replace(emissions=self._align_family(specified.emissions, names), names=names)


def _warn_if_ambiguous(X: Any, tables: Dataset) -> None:
    is_array_list = isinstance(X, list | tuple) and getattr(X[0], "ndim", 0) == 1
    if is_array_list and tables.columns.count > tables.n_rows:
        warnings.warn(
            f"X is a list of 1-D arrays of equal length, so it is read as one sequence of {tables.n_rows} "
            f"rows and {tables.columns.count} columns. If each array is a sequence, pass "
            "np.stack(X)[..., None]; if each is a row, pass np.stack(X).",
            UserWarning,
            stacklevel=3,
        )


def _bind_dataset(specified: HMMParameters, tables: Dataset, has_inputs: bool) -> HMMParameters:
    """Complete the input symbols and the family's symbols from the data."""
    if has_inputs and specified.input_symbols is None:
        categories = tables.reduce(encoding.summarize_inputs)
        if not (input_symbols := categories.infer_categories("inputs", "list them in input_symbols=")):
            raise ValueError("inputs has no value after the first row of a sequence; specify input_symbols=.")
        specified = specified._replace(input_symbols=input_symbols)
    binding.check_transition_memory(specified)
    return specified._replace(emissions=specified.emissions._bind_dataset(tables))
