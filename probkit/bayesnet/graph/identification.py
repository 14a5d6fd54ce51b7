"""Identifiability of interventional queries from the distribution of the observed nodes.

The test is the IDC algorithm of Shpitser and Pearl (2006) on the latent projection, with ID in the
form of Tian's decomposition into districts. Both are complete: a rejected query has different values
in two models with this graph and the same observed distribution.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property

from probkit._utils.errors import format_values
from probkit.bayesnet.graph.dag import Graph
from probkit.bayesnet.node import Node

type Adjacency = Mapping[Hashable, Collection[Hashable]]


class NotIdentifiableError(ValueError):
    """The observed nodes do not determine a causal effect: equally likely fits give different values."""


def _find_reachable(
    start: Iterable[Hashable], adjacency: Adjacency, is_allowed: Callable[[Hashable], bool]
) -> set[Hashable]:
    """Return the nodes of `start`, and those that a path of allowed nodes reaches from them."""
    reached = set(start)
    queue = list(reached)
    for node in queue:
        neighbors = [other for other in adjacency[node] if other not in reached and is_allowed(other)]
        reached.update(neighbors)
        queue += neighbors
    return reached


class LatentProjection:
    """The mixed graph over the observed nodes, in which paths through hidden nodes become edges."""

    def __init__(self, parents: Adjacency, hidden: Set[Hashable]) -> None:
        #: The directed edges.
        self.parents: dict[Hashable, set[Hashable]] = {}
        #: For each observed node, its hidden ancestors along paths of hidden nodes.
        self.hidden_causes: dict[Hashable, set[Hashable]] = {}
        effects: dict[Hashable, set[Hashable]] = {node: set() for node in hidden}
        for node in (node for node in parents if node not in hidden):
            family = _find_reachable([node], parents, hidden.__contains__)
            self.parents[node] = {parent for member in family for parent in parents[member]} - hidden
            self.hidden_causes[node] = family - {node}
            for cause in self.hidden_causes[node]:
                effects[cause].add(node)
        #: The bidirected edges, which join nodes that share a hidden cause.
        self.siblings = {
            node: set().union(*(effects[cause] for cause in causes))
            for node, causes in self.hidden_causes.items()
        }

    def find_hedge(self, targets: Set[Hashable], intervened: Set[Hashable]) -> set[Hashable]:
        """Return the nodes of a hedge for P(targets | do(intervened)). It is empty if there is none."""
        relevant = _find_reachable(targets, self.parents, lambda node: node not in intervened)
        visited: set[Hashable] = set()
        for node in self.parents:
            if node not in relevant or node in visited:
                continue
            district = _find_reachable([node], self.siblings, relevant.__contains__)
            visited |= district
            # Invariant: the joint distribution of `scope` under do(all other nodes) is identifiable.
            scope = set(self.parents)
            while scope != district:
                enclosing = _find_reachable(district, self.siblings, scope.__contains__)
                ancestors = _find_reachable(district, self.parents, enclosing.__contains__)
                if ancestors == scope:
                    return scope
                scope = ancestors
        return set()


@dataclass(frozen=True)
class CausalModel:
    """The record from which a fitted network decides whether an intervention is identifiable.

    Parameters
    ----------
    parents : dict
        The parents of each node in the graph that was fitted.
    hidden : tuple
        The nodes that had no data.
    intervened : tuple, optional
        The nodes that `BayesNet.do` has fixed since the fit.
    """

    parents: Mapping[Hashable, tuple[Hashable, ...]]
    hidden: tuple[Hashable, ...]
    intervened: tuple[Hashable, ...] = ()

    @cached_property
    def _projection(self) -> LatentProjection:
        return LatentProjection(self.parents, set(self.hidden))

    @cached_property
    def _is_joint_identifiable(self) -> bool:
        """Whether the observed joint distribution, and so every query on it, is identifiable."""
        intervened = set(self.intervened)
        return not self._projection.find_hedge(self._projection.parents.keys() - intervened, intervened)

    def add_interventions(self, nodes: Iterable[Hashable]) -> CausalModel:
        """Record further interventions.

        Parameters
        ----------
        nodes : iterable of hashable
            The nodes that are intervened on.

        Returns
        -------
        CausalModel
            A new model.

        Raises
        ------
        NotIdentifiableError
            If none of the effects on observed nodes is identifiable.
        """
        model = replace(self, intervened=tuple(dict.fromkeys([*self.intervened, *nodes])))
        intervened, first_failure = set(model.intervened), None
        for node in self.parents:
            if node in self.hidden or node in intervened:
                continue
            if (ancestors := model._find_ancestors([node])).isdisjoint(intervened):
                continue
            failure = model._explain_failure({node}, set())
            # A direct effect can be identifiable where the total effect is not.
            if not failure or not model._explain_failure({node}, ancestors - {node, *self.hidden}):
                return model
            first_failure = first_failure or failure
        if first_failure:
            raise NotIdentifiableError(first_failure)
        return model

    def require_identifiable(self, targets: Iterable[Hashable], observed: Iterable[Hashable] = ()) -> None:
        """Check that a query under the recorded interventions is identifiable.

        Parameters
        ----------
        targets : iterable of hashable
            The target nodes.
        observed : iterable of hashable, optional
            The nodes that the query conditions on.

        Raises
        ------
        NotIdentifiableError
            If it is not identifiable.
        """
        if failure := self._explain_failure(set(targets), set(observed)):
            raise NotIdentifiableError(failure)

    def _find_ancestors(self, nodes: Iterable[Hashable]) -> set[Hashable]:
        """Return the nodes and their ancestors, once the edges into the intervened nodes are removed."""
        return _find_reachable(nodes, {**self.parents, **dict.fromkeys(self.intervened, ())}, lambda _: True)

    def _explain_failure(self, targets: set[Hashable], observed: set[Hashable]) -> str | None:
        """Return the reason why the query is not identifiable, or None if it is."""
        observed = observed.difference(self.intervened)
        targets = targets.difference(self.intervened, observed)
        intervened = self._find_ancestors(targets | observed).intersection(self.intervened)
        if not targets or not intervened:
            return None
        if hidden := (targets | observed | intervened).intersection(self.hidden):
            cause = f"the fit had no values for {self._format_nodes(hidden)}"
        elif self._is_joint_identifiable or not (hedge := self._find_hedge(targets, observed, intervened)):
            return None
        else:
            causes = [self._projection.hidden_causes[node] for node in hedge]
            shared = {node for node in self.hidden if sum(node in each for each in causes) > 1}
            cause = f"{self._format_nodes(hedge)} are confounded by the hidden {self._format_nodes(shared)}"
        condition = f" given {self._format_nodes(observed)}" if observed else ""
        return (
            f"the effect of {self._format_nodes(intervened)} on {self._format_nodes(targets)}{condition} "
            f"is not identifiable: {cause}, so equally likely fits can give different answers. Fit with "
            "data for the hidden nodes, or use BayesNet(net.nodes) to assume that the fitted tables are true."
        )

    def _find_hedge(
        self, targets: set[Hashable], observed: set[Hashable], intervened: set[Hashable]
    ) -> set[Hashable]:
        """Run IDC: each condition to which rule 2 of the do-calculus applies becomes an intervention."""
        for candidate in [node for node in self.parents if node in observed]:
            graph = Graph(
                {
                    node: Node(
                        None, None, [] if node in intervened else [p for p in parents if p != candidate]
                    )
                    for node, parents in self.parents.items()
                }
            )
            target_indices, blocking_indices = (
                {graph.indices[node] for node in nodes}
                for nodes in (targets, intervened | observed - {candidate})
            )
            if not graph.find_active_path([graph.indices[candidate]], target_indices, blocking_indices):
                observed, intervened = observed - {candidate}, intervened | {candidate}
        return self._projection.find_hedge(targets | observed, intervened)

    def _format_nodes(self, nodes: Set[Hashable]) -> str:
        return format_values(node for node in self.parents if node in nodes)
