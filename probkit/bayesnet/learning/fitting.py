"""The implementation of `BayesNet.fit`: option validation, state inference and restarts."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from probkit._em import restarts
from probkit._em.optimizer import RunState
from probkit._em.progress import Progress
from probkit._em.search import Search
from probkit._execution.dataset import Dataset
from probkit._execution.shards import Shard
from probkit._input import validation
from probkit._input.categories import CategorySummary, summarize_categories
from probkit._utils.arrays import FloatArray
from probkit._utils.errors import format_value, format_values
from probkit.bayesnet.graph.dag import Graph
from probkit.bayesnet.graph.identification import CausalModel
from probkit.bayesnet.graph.structure import Structure
from probkit.bayesnet.inference.frames import open_frame
from probkit.bayesnet.learning.problem import NetworkProblem
from probkit.bayesnet.node import Node, replace_table


def fit_network(
    network: Structure,
    nodes: dict[Any, Node],
    create_network: Callable[[dict[Any, Node], Graph, CausalModel | None], Structure],
    frame: Any,
    *,
    sample_weight: Any,
    pseudocount: float,
    n_init: int | str,
    max_iter: int,
    tol: float,
    random_state: Any,
    n_jobs: int | None,
    progress: bool | None,
    callback: Callable[[Any], object] | None,
    resume: bool,
) -> None:
    """Fit `network` in place, starting from the float tables of `nodes`, or from its runs if `resume`."""
    pseudocount = validation.validate_non_negative(pseudocount, "pseudocount")
    tol = validation.validate_non_negative(tol, "tol")
    max_iter = validation.validate_integer(max_iter, "max_iter", minimum=0)
    run_count = None if n_init == "auto" else validation.validate_integer(n_init, "n_init")
    rng, graph = validation.create_rng(random_state), Graph(nodes)
    with open_frame(frame, graph, n_jobs=n_jobs, weights=sample_weight) as (data, column_indices):
        _check_isolated_nodes(nodes, graph, column_indices)
        is_fitted = hasattr(network, "history_")
        nodes = dict(network.nodes) if resume and is_fitted else _infer_states(nodes, data, column_indices)
        problem = NetworkProblem(Graph(nodes), data, column_indices, pseudocount, tol)
        hidden = tuple(graph.names[node] for node in problem.hidden)
        causal_model = (
            CausalModel({name: node.parents for name, node in nodes.items()}, hidden) if hidden else None
        )

        def get_parameters(model: Structure) -> FloatArray:
            return problem.join_tables([node.table for node in model.nodes.values()])

        def create_model(parameters: FloatArray) -> Structure:
            tables = zip(nodes.items(), problem.split_tables(parameters), strict=True)
            fitted = {name: replace_table(node, table) for (name, node), table in tables}
            return create_network(fitted, problem.graph, causal_model)

        if resume:
            runs = restarts.restore_runs(network, get_parameters)
            restarts.require_resumable(network, problem, get_parameters(network))
        else:
            specified = [node.table for node in nodes.values()]
            starts = problem.generate_initial_parameters(specified, rng)
            if run_count is None and max_iter > 0 and problem.has_unobserved_family(specified):
                runs = [RunState(_search_initial_parameters(problem, starts, specified, progress))]
            else:
                runs = list(map(RunState, islice(starts, run_count or 1)))
        restarts.fit_restarts(
            network,
            problem,
            runs,
            create_model,
            max_iter=max_iter,
            progress=progress,
            threads=data.threads if len(runs) > 1 and problem.data.n_shards < data.threads.count else None,
            callback=callback,
            warn=tol > 0,
            stacklevel=4,
        )


def _search_initial_parameters(
    problem: NetworkProblem, starts: Iterator[FloatArray], specified: Sequence[Any], progress: bool | None
) -> FloatArray:
    """Return the best optimum found, or its start if the fit must begin from specified tables."""
    with Progress(progress, "BayesNet search") as progress_bar:
        first = next(starts)
        search = Search(problem, problem.total_weight, problem.data.n_rows, len(first), progress_bar)
        search.add_start(first)
        search.add_starts_until_agreement(starts)
        best = search.polish_best()
    return best.parameters if all(table is None for table in specified) else best.start


def _check_isolated_nodes(nodes: Mapping[Any, Node], graph: Graph, column_indices: dict[int, int]) -> None:
    """Detect a misspelt key of `states=`, which adds an isolated node instead of declaring one."""
    if all(graph.states):
        return
    for index, (name, node) in enumerate(nodes.items()):
        if node.table is None and not (index in column_indices or node.parents or graph.children[index]):
            raise ValueError(
                f"node {format_value(name)} has no column, no edge and no table, so it cannot be fitted. "
                f"Check its spelling; the nodes are {format_values(nodes)}."
            )


def _infer_states(
    nodes: Mapping[Any, Node], data: Dataset, column_indices: dict[int, int]
) -> dict[Any, Node]:
    """Give each node without states the categories of its column."""
    stateless = {
        name: column_indices.get(index) for index, (name, node) in enumerate(nodes.items()) if not node.states
    }
    summaries = data.reduce(
        _summarize_columns, {name: index for name, index in stateless.items() if index is not None}
    )
    completed = dict(nodes)
    for name in stateless:
        states = summaries.get(name, CategorySummary(set())).infer_categories(
            f"column {format_value(name)} of the frame",
            f"list them in states={{{format_value(name)}: [...]}}",
        )
        if not states:
            raise ValueError(
                f"node {format_value(name)} has no values in the frame, so it is hidden and its states "
                f"must be declared, as in from_edges(edges, states={{{format_value(name)}: [0, 1]}})."
            )
        completed[name] = replace(nodes[name], states=states)
    return completed


def _summarize_columns(
    shard: Shard, column_indices: Mapping[Hashable, int]
) -> dict[Hashable, CategorySummary]:
    return {
        name: summarize_categories(shard.rows.get_encoded_column(index))
        for name, index in column_indices.items()
    }
