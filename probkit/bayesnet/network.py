"""The public network class. Its inference engines load on first use, so construction needs only NumPy."""

from __future__ import annotations  # So that inspect.signature does not need the lazy imports.

import math
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Set, Sized
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, product
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from probkit._input import symbols, validation
from probkit._utils.arrays import Array, FloatArray
from probkit._utils.errors import format_value, format_values
from probkit._utils.resources import require_memory
from probkit._utils.text_tables import Summary, join_summary
from probkit.bayesnet.graph.dag import Graph
from probkit.bayesnet.graph.identification import CausalModel
from probkit.bayesnet.graph.structure import Structure
from probkit.bayesnet.inference.evidence import Evidence, get_state_index
from probkit.bayesnet.inference.formula import Formula
from probkit.bayesnet.node import Node
from probkit.bayesnet.tables import convert_to_floats, format_node_table, has_exact_tables, validate_nodes

if TYPE_CHECKING:
    from probkit._em.restarts import Run
    from probkit.bayesnet.inference.batch import BatchInference
    from probkit.bayesnet.inference.floating import FloatInference
    from probkit.bayesnet.inference.sensitivity import Sensitivity
    from probkit.bayesnet.inference.symbolic import SymbolicInference

#: {node: finding}. A finding is a state, a set of states, {state: likelihood} or None.
Findings = Mapping[Any, Any]

_DERIVED_ATTRIBUTES = {"_graph", "_engine", "_symbolic_engine", "_float_engine", "_batch_engine"}


def _check_query(
    model: CausalModel | None, graph: Graph, targets: Iterable[int], observed: Iterable[int]
) -> None:
    """Raise `NotIdentifiableError` for an interventional query that the fit does not determine."""
    if model and model.intervened:
        model.require_identifiable(*([graph.names[node] for node in nodes] for nodes in (targets, observed)))


class BayesNet(Structure):
    """A discrete Bayesian network with exact inference.

    Probabilities are floats, or sympy expressions in lowest terms if any table has a fraction or a symbol.

    Evidence is a dict from node names to findings. A finding is a state, a set of possible states,
    ``{state: likelihood}`` for soft evidence, or None for no information. Conditioning on evidence of
    probability zero raises `ImpossibleDataError`.

    A frame is a pandas or Polars frame, a dict of columns, or an array whose columns are the nodes
    0, 1, …. Missing values, and nodes without a column, are summed out.

    Parameters
    ----------
    nodes : dict
        A `Node` for each name, in any order.

    Attributes
    ----------
    history_ : ndarray of shape (n_iter + 1,)
        The log-likelihood after 0, 1, 2, … updates, plus the log prior if there are pseudocounts.
    converged_ : bool
        Whether the fit met its convergence criterion.
    runs_ : list of Run
        The result of each restart.
    """

    history_: FloatArray
    converged_: bool
    runs_: list[Run]
    #: Set by a fit with hidden nodes, and inherited by the results of `do` and `subs`.
    _causal_model: CausalModel | None = None

    def __init__(self, nodes: Mapping[Any, Node]) -> None:
        if not isinstance(nodes, Mapping) or not nodes:
            raise ValueError(
                f"nodes must be a non-empty dict of {{name: Node}}; got {format_value(nodes)}. "
                "For a list of edges, use BayesNet.from_edges."
            )
        self._graph = Graph(nodes)
        # A fit replaces `_nodes` only, so that the next fit starts from the specified nodes again.
        self._nodes = self._specified_nodes = validate_nodes(nodes)

    @classmethod
    def _from_validated(cls, nodes: dict[Any, Node], graph: Graph) -> Self:
        network = object.__new__(cls)
        network._graph = graph
        network._nodes = network._specified_nodes = nodes
        return network

    @classmethod
    def from_edges(cls, edges: Iterable[tuple[Any, Any]], states: Mapping[Any, Any] | None = None) -> Self:
        """Create a network without tables, for graph queries or for `fit`.

        Parameters
        ----------
        edges : iterable of tuple
            The (parent, child) pairs.
        states : dict, optional
            The ordered states of any node: one that is hidden, has states that the data may lack, or has
            no edge. In `fit`, the others take their column's declared categories, or its sorted values.
            A continuous column is an error.

        Returns
        -------
        BayesNet
            The network.
        """
        parents: dict[Any, dict[Any, None]] = {}
        for edge in edges:
            if isinstance(edge, str | Set | Mapping) or not isinstance(edge, Sized) or len(edge) != 2:
                raise ValueError(
                    f"an edge must be a pair (parent, child), in order; got {format_value(edge)}."
                )
            parent, child = (name.item() if isinstance(name, np.generic) else name for name in edge)
            parents.setdefault(parent, {})
            parents.setdefault(child, {})[parent] = None
        if not isinstance(states := {} if states is None else states, Mapping):
            raise TypeError(f"states must be a dict of {{node: its states}}; got {format_value(states)}.")
        return cls(
            {name: Node(states.get(name), None, parents.get(name, ())) for name in [*parents, *states]}
        )

    @classmethod
    def read(cls, path: str | os.PathLike[str], format: str | None = None) -> Self:
        """Read a network from a file.

        Parameters
        ----------
        path : str or path-like
            The file. A final ``.gz`` means gzip.
        format : {"bif", "xmlbif", "net", "xdsl", "uai"}, optional
            By default, the suffix of `path` determines the format.

        Returns
        -------
        BayesNet
            The network. Names and states are strings, or integers for UAI.
        """
        from probkit.bayesnet import formats

        return cls._from_validated(*formats.read_network(path, format))

    def write(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Write the network to a file. On failure, an existing file is unchanged.

        Parameters
        ----------
        path : str or path-like
            The file. A final ``.gz`` means gzip.
        format : {"bif", "xmlbif", "net", "xdsl", "uai"}, optional
            By default, the suffix of `path` determines the format.
        """
        from probkit.bayesnet import formats

        self._require_identifiable(self._get_observed_nodes())
        formats.write_network(self._get_float_nodes(), path, format)

    @classmethod
    def from_pgmpy(cls, model: Any) -> Self:
        """Convert a pgmpy network.

        Parameters
        ----------
        model : pgmpy.models.DiscreteBayesianNetwork
            A model with a table for each node.

        Returns
        -------
        BayesNet
            A network with copies of the tables.
        """
        from probkit.bayesnet import formats

        return cls._from_validated(nodes := formats.from_pgmpy(model), Graph(nodes))

    def to_pgmpy(self) -> Any:
        """Convert the network to pgmpy.

        Returns
        -------
        pgmpy.models.DiscreteBayesianNetwork
            A model with copies of the tables.
        """
        from probkit.bayesnet import formats

        self._require_identifiable(self._get_observed_nodes())
        return formats.to_pgmpy(self._get_float_nodes())

    def prob(self, event: Findings, given: Findings | None = None) -> Any:
        """Compute the conditional probability of an event.

        Parameters
        ----------
        event : dict
            The event, in the same form as evidence.
        given : dict, optional
            The evidence.

        Returns
        -------
        float or sympy.Expr
            The probability.
        """
        return self._engine.compute_conditional(*self._parse_query(event, given), log=False)

    def log_prob(self, event: Findings, given: Findings | None = None) -> Any:
        """Compute the logarithm of `prob`, without underflow.

        Parameters
        ----------
        event : dict
            The event, in the same form as evidence.
        given : dict, optional
            The evidence.

        Returns
        -------
        float or sympy.Expr
            The natural logarithm of the probability.
        """
        return self._engine.compute_conditional(*self._parse_query(event, given), log=True)

    def query(self, nodes: Any, given: Findings | None = None) -> dict[Any, Any]:
        """Compute the posterior distribution of one node, or the joint posterior of several.

        Parameters
        ----------
        nodes : hashable or list
            One name, or a list of names.
        given : dict, optional
            The evidence.

        Returns
        -------
        dict
            The probability of each state. For a list of names, the keys are tuples of states.
        """
        graph, targets = self._graph, self._resolve_targets(nodes)
        if not graph.is_collection(nodes):
            keys: Iterable[Any] = graph.states[targets[0]]
        else:
            count = math.prod(graph.cardinalities[node] for node in targets)
            require_memory(count * (160 + 8 * len(targets)), "This joint distribution", "Query fewer nodes.")
            keys = product(*(graph.states[node] for node in targets))
        self._require_identifiable(targets, evidence := Evidence.parse(graph, given))
        return dict(zip(keys, self._engine.compute_joint(targets, evidence), strict=True))

    def marginals(self, given: Findings | None = None) -> dict[Any, dict[Any, Any]]:
        """Compute the posterior distribution of every unobserved node.

        Parameters
        ----------
        given : dict, optional
            The evidence.

        Returns
        -------
        dict
            ``{name: {state: probability}}``.
        """
        names, states = self._graph.names, self._graph.states
        evidence = Evidence.parse(self._graph, given)
        if self._causal_model:
            for node in self._get_observed_nodes():
                self._require_identifiable([node], evidence)
        marginals = self._engine.compute_marginals(evidence)
        # The lengths agree by construction, and the keyword `strict` is slow in this loop.
        return {names[node]: dict(zip(states[node], values)) for node, values in marginals.items()}  # noqa: B905

    def most_probable(self, given: Findings | None = None, nodes: Any = None) -> dict[Any, Any]:
        """Find the jointly most probable states.

        Parameters
        ----------
        given : dict, optional
            The evidence.
        nodes : hashable or list, optional
            The nodes to maximize over, with the others summed out (marginal MAP). By default, every
            unobserved node.

        Returns
        -------
        dict
            ``{name: state}``.
        """
        from probkit.bayesnet.inference.assignments import find_most_probable

        graph, engine = self._graph, self._float_engine
        evidence = Evidence.parse(graph, given)
        unobserved = [node for node in range(len(graph.names)) if node not in evidence.hard]
        targets = unobserved if nodes is None else self._resolve_targets(nodes)
        self._require_identifiable(self._get_observed_nodes() if nodes is None else targets, evidence)
        assignment = find_most_probable(engine, targets, evidence)
        return {graph.names[node]: graph.states[node][assignment[node]] for node in targets}

    def sample(self, n: int, given: Findings | None = None, random_state: Any = None) -> dict[Any, Array]:
        """Draw samples from the exact posterior, without rejection.

        Parameters
        ----------
        n : int
            The number of samples.
        given : dict, optional
            The evidence.
        random_state : int or numpy.random.Generator, optional
            The source of randomness.

        Returns
        -------
        dict of ndarray of shape (n,)
            The states of each node: a frame that `fit` accepts.
        """
        from probkit.bayesnet.inference.assignments import sample_states

        graph, n = self._graph, validation.validate_integer(n, "n", minimum=0)
        self._require_identifiable(self._get_observed_nodes(), evidence := Evidence.parse(graph, given))
        codes = sample_states(self._float_engine, n, evidence, validation.create_rng(random_state))
        # Text becomes objects, since a fixed-width dtype would pad every value to the longest state.
        states = [
            array.astype(object) if array.dtype.kind == "U" else array
            for array in map(symbols.convert_names_to_array, graph.states)
        ]
        return dict(zip(graph.names, map(np.take, states, codes, strict=True), strict=True))

    def predict_proba(self, frame: Any, nodes: Any, *, n_jobs: int | None = None) -> Any:
        """Compute a node's posterior distribution in each row.

        Parameters
        ----------
        frame : frame of shape (n_samples, n_columns)
            The evidence of each row. A node's posterior ignores its own column.
        nodes : hashable or list
            One name, or a list of names.
        n_jobs : int, optional
            The number of threads. By default, all usable cores.

        Returns
        -------
        ndarray of shape (n_samples, n_states), or dict
            The posteriors. For a list of names, ``{name: array}``.
        """
        targets = self._resolve_targets(nodes)
        posteriors = self._batch_engine.compute_posteriors(frame, targets, n_jobs)
        if not self._graph.is_collection(nodes):
            return posteriors[0]
        return {self._graph.names[node]: values for node, values in zip(targets, posteriors, strict=True)}

    def predict(self, frame: Any, node: Hashable, *, n_jobs: int | None = None) -> Array:
        """Predict a node's most probable state in each row.

        Parameters
        ----------
        frame : frame of shape (n_samples, n_columns)
            The evidence of each row. The node's own column is not evidence.
        node : hashable
            The name of the node.
        n_jobs : int, optional
            The number of threads. By default, all usable cores.

        Returns
        -------
        ndarray of shape (n_samples,)
            The states.
        """
        return self._batch_engine.predict_states(frame, self._graph.get_index(node), n_jobs)

    def score_samples(self, frame: Any, *, n_jobs: int | None = None) -> FloatArray:
        """Compute the log probability of each row.

        Parameters
        ----------
        frame : frame of shape (n_samples, n_columns)
            The rows.
        n_jobs : int, optional
            The number of threads. By default, all usable cores.

        Returns
        -------
        ndarray of shape (n_samples,)
            The log probabilities: -inf for an impossible row.
        """
        return self._batch_engine.compute_log_probabilities(frame, n_jobs)

    def log_likelihood(self, frame: Any, *, n_jobs: int | None = None) -> float:
        """Compute the total log probability of the rows.

        Parameters
        ----------
        frame : frame of shape (n_samples, n_columns)
            The rows.
        n_jobs : int, optional
            The number of threads. By default, all usable cores.

        Returns
        -------
        float
            The sum of `score_samples`.
        """
        return float(self.score_samples(frame, n_jobs=n_jobs).sum())

    def formula(self, nodes: Any, given: Any = None) -> Formula:
        """Express a conditional distribution in the local conditional probabilities. It needs no tables.

        Parameters
        ----------
        nodes : hashable or list
            The names of the target nodes.
        given : hashable or list, optional
            The names of the observed nodes.

        Returns
        -------
        Formula
            The formula, which can be printed, typeset and evaluated.
        """
        targets = self._resolve_targets(nodes)
        observed = self._resolve_disjoint([self._graph.names[node] for node in targets], given)[1]

        def get_engine() -> FloatInference | SymbolicInference:
            _check_query(self._causal_model, self._graph, targets, observed)
            return self._engine

        return Formula(self._graph, targets, observed, get_engine)

    def factorization(self) -> Formula:
        """Express the joint distribution as the product of the local conditional probabilities.

        Returns
        -------
        Formula
            The product, with one factor for each node.
        """
        return self.formula(list(self._nodes))

    def sensitivity(self, event: Findings, given: Findings | None = None) -> Sensitivity:
        """Differentiate a conditional probability with respect to every table entry.

        As an entry changes, the rest of its row is rescaled in proportion, or made uniform if it is zero.

        Parameters
        ----------
        event : dict
            The event, in the same form as evidence.
        given : dict, optional
            The evidence.

        Returns
        -------
        Sensitivity
            The derivatives, and the probability as a function of any one entry.
        """
        from probkit.bayesnet.inference.sensitivity import Sensitivity

        self._parse_query(event, given)
        return Sensitivity(self._float_engine, self._symbolic_engine, event, given)

    def do(self, interventions: Mapping[Any, Any]) -> Self:
        """Intervene on nodes: remove their parents and fix their states.

        Parameters
        ----------
        interventions : dict
            The state that each node is set to.

        Returns
        -------
        BayesNet
            A new network.

        Raises
        ------
        NotIdentifiableError
            If the network was fitted with hidden nodes, and the observed nodes determine none of the
            effects. If they determine only some, a query for another one raises it.
        """
        nodes, intervened = dict(self._nodes), []
        for key, state in interventions.items():
            index = self._graph.get_index(key)
            name, states = self._graph.names[index], self._graph.states[index]
            one_hot = np.arange(len(states)) == get_state_index(self._graph, index, state) if states else None
            nodes[name] = replace(nodes[name], table=one_hot, parents=())
            intervened.append(name)
        network = type(self)(nodes)
        network._causal_model = self._causal_model and self._causal_model.add_interventions(intervened)
        return network

    def subs(self, values: Mapping[Any, Any]) -> Self:
        """Substitute values for the symbols in the tables.

        Parameters
        ----------
        values : dict
            A number or a sympy expression for each symbol, or for its name.

        Returns
        -------
        BayesNet
            A new network. Its tables hold floats, unless a symbol remains or a value is exact.
        """
        from probkit.bayesnet.algebra.tables import substitute_symbols

        network = type(self)(substitute_symbols(self._nodes, dict(values)))
        network._causal_model = self._causal_model
        return network

    def fit(
        self,
        frame: Any,
        *,
        sample_weight: Any = None,
        pseudocount: float = 0.0,
        n_init: int | str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-7,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
        callback: Callable[[Self], object] | None = None,
        resume: bool = False,
    ) -> Self:
        """Estimate every table, by counting where the data is complete and by EM elsewhere.

        EM starts from the tables passed to the constructor, and preserves their zeros.

        Parameters
        ----------
        frame : frame of shape (n_samples, n_columns)
            The data. A node without a column, or with an empty one, is hidden.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row.
        pseudocount : float, default=0.0
            Added to every count, except where an initial table has a zero.
        n_init : int or "auto", default="auto"
            The number of restarts. "auto" makes one, after a search for the best optimum if some table's
            nodes are never observed together.
        max_iter : int, default=1000
            The maximum number of updates in each run.
        tol : float, default=1e-7
            The estimated remaining gain at which a run stops, in nats per row.
        random_state : int or numpy.random.Generator, optional
            The source of the random initial tables.
        n_jobs : int, optional
            The number of threads. By default, all usable cores. It does not affect the result.
        progress : bool, optional
            Whether to show a progress bar. By default, one appears on a terminal after three seconds.
        callback : callable, optional
            Called after each update with a snapshot of the network, which can be queried, saved or resumed.
        resume : bool, default=False
            Continue this network's runs. With the same data, `sample_weight`, `pseudocount`, `n_init` and
            `tol`, the result equals that of an uninterrupted fit.

        Returns
        -------
        BayesNet
            This network, fitted. If the fit raises, the network is unchanged.
        """
        from probkit.bayesnet.learning.fitting import fit_network

        fit_network(
            self,
            convert_to_floats(self._specified_nodes),
            self._create_fitted,
            frame,
            sample_weight=sample_weight,
            pseudocount=pseudocount,
            n_init=n_init,
            max_iter=max_iter,
            tol=tol,
            random_state=random_state,
            n_jobs=n_jobs,
            progress=progress,
            callback=callback,
            resume=resume,
        )
        return self

    @property
    def n_iter_(self) -> int:
        """The number of updates that the best run made."""
        return max(len(self.history_) - 1, 0)

    def summary(self) -> Summary:
        """Format every node's table.

        Returns
        -------
        Summary
            Text in which rows and columns are labelled by states.
        """
        return join_summary(repr(self), *(format_node_table(name, self._nodes) for name in self._nodes))

    def __repr__(self) -> str:
        return f"BayesNet with {len(self._nodes)} nodes and {len(self.edges)} edges"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _DERIVED_ATTRIBUTES}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore the state and validate the nodes again, since they may come from a file."""
        vars(self).update(state, _graph=Graph(state["_nodes"]), _nodes=validate_nodes(state["_nodes"]))
        self._specified_nodes = (
            self._nodes
            if state["_specified_nodes"] is state["_nodes"]
            else type(self)(state["_specified_nodes"])._nodes
        )

    def _create_fitted(self, nodes: dict[Any, Node], graph: Graph, causal_model: CausalModel | None) -> Self:
        network = self._from_validated(nodes, graph)
        network._specified_nodes, network._causal_model = self._specified_nodes, causal_model
        return network

    def _parse_query(self, event: Findings, given: Findings | None) -> tuple[Evidence, Evidence]:
        outcome, evidence = Evidence.parse(self._graph, event, "event"), Evidence.parse(self._graph, given)
        self._require_identifiable(chain(outcome.hard, outcome.soft), evidence)
        return outcome, evidence

    def _require_identifiable(self, targets: Iterable[int], evidence: Evidence | None = None) -> None:
        if self._causal_model and self._causal_model.intervened:
            hard, soft = evidence or ({}, {})
            # Soft evidence reweights the joint distribution of its nodes and the targets.
            _check_query(self._causal_model, self._graph, [*targets, *soft], hard)

    def _get_observed_nodes(self) -> Iterator[int]:
        """Return the nodes that were not hidden in the fit."""
        hidden = self._causal_model.hidden if self._causal_model else ()
        return (node for node, name in enumerate(self._graph.names) if name not in hidden)

    def _require_tables(self) -> dict[Any, Node]:
        if missing := [name for name, node in self._nodes.items() if node.table is None]:
            raise ValueError(
                f"there is no table for {format_values(missing)}. Give each Node its table, or call fit."
            )
        return self._nodes

    def _get_float_nodes(self) -> dict[Any, Node]:
        return convert_to_floats(self._require_tables())

    @cached_property
    def _engine(self) -> FloatInference | SymbolicInference:
        return self._symbolic_engine or self._float_engine

    @cached_property
    def _symbolic_engine(self) -> SymbolicInference | None:
        if not has_exact_tables(self._nodes):
            return None
        from probkit.bayesnet.inference.symbolic import SymbolicInference

        return SymbolicInference(self._graph, [node.table for node in self._require_tables().values()])

    @cached_property
    def _float_engine(self) -> FloatInference:
        from probkit.bayesnet.inference.floating import FloatInference

        return FloatInference(self._graph, [node.table for node in self._get_float_nodes().values()])

    @cached_property
    def _batch_engine(self) -> BatchInference:
        from probkit.bayesnet.inference.batch import BatchInference

        check_query = partial(_check_query, self._causal_model, self._graph)
        return BatchInference(self._graph, self._float_engine.tables, check_query)
