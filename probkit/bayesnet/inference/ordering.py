"""Greedy heuristics for the elimination order, which determines the size of every factor."""

import heapq
import math
import random
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import combinations

from probkit._utils.resources import require_memory

# The cost of an order is the total number of entries in its factors.
_MAX_COST = 2**46  # A trial stops when its partial order reaches this cost.
_COST_PER_VARIABLE = 50_000  # Ordering one variable takes as long as one pass over this many entries.
_MAX_RANDOM_TRIALS = 48
# An order above this cost probably exceeds the memory limit, and a randomized heuristic gains only a factor
# of 2 to 8. So that the error comes quickly, the trials then stop after ordering this many variables.
_HIGH_COST, _HIGH_COST_VARIABLE_BUDGET = 2**36, 4000

DENSE_NETWORK_ADVICE = (
    "The network is too densely connected for it; query fewer nodes, or observe more of them."
)


class _EliminationGraph:
    """An undirected graph that maintains the weighted fill-in of eliminating each variable."""

    def __init__(self, scopes: Iterable[Sequence[int]], weights: dict[int, int]) -> None:
        self.weights = weights
        self.neighbors: dict[int, set[int]] = {variable: set() for variable in weights}
        self.degrees = dict.fromkeys(weights, 0)  # The total weight of each variable's neighbors.
        self.fill = dict.fromkeys(weights, 0)
        for scope in scopes:
            self._add_clique(scope)

    def _add_clique(self, variables: Iterable[int]) -> set[int]:
        """Connect every pair, and return the variables adjacent to both ends of a new edge."""
        neighbors, weights, degrees, fill = self.neighbors, self.weights, self.degrees, self.fill
        affected: set[int] = set()
        for a, b in combinations(variables, 2):
            if b in neighbors[a]:
                continue
            common_weight = 0
            for common in neighbors[a] & neighbors[b]:
                fill[common] -= weights[a] * weights[b]
                common_weight += weights[common]
                affected.add(common)
            fill[a] += weights[b] * (degrees[a] - common_weight)
            fill[b] += weights[a] * (degrees[b] - common_weight)
            degrees[a] += weights[b]
            degrees[b] += weights[a]
            neighbors[a].add(b)
            neighbors[b].add(a)
        return affected

    def eliminate_variable(self, variable: int) -> set[int]:
        """Remove a variable, and return those whose fill-in may have changed."""
        clique, weight = self.neighbors[variable], self.weights[variable]
        affected = self._add_clique(clique) if self.fill[variable] else set()
        for other in clique:
            self.neighbors[other].remove(variable)
            self.degrees[other] -= weight
            self.fill[other] -= weight * (self.degrees[other] + self.weights[other] - self.degrees[variable])
        return affected | clique


#: Scores a variable whose elimination adds edges. The lowest score is eliminated first.
type Heuristic = Callable[[_EliminationGraph, int], float]


def find_elimination_order(
    scopes: Sequence[Sequence[int]], cardinalities: Sequence[int], last: Collection[int], pass_count: int
) -> list[int]:
    """Order the variables of `scopes`, with those of `last` at the end.

    No heuristic is best on every graph, so several are tried, until the search has taken as long as
    `pass_count` passes in the best order so far. With `pass_count=0`, memory limits do not apply.
    """
    sizes = {variable: cardinalities[variable] for scope in scopes for variable in scope}
    best_order, best_cost = _order_greedily(
        _EliminationGraph(scopes, sizes), _score_relative_fill, sizes, last
    )
    if best_order is None:
        # The other fill-in heuristics gain a small factor at best, which is not enough here.
        order, cost = _order_greedily(_EliminationGraph(scopes, sizes), _score_index, sizes, last)
        if order is None and pass_count:
            require_memory(
                8 * min(best_cost, cost), "Just the first tables of this query", DENSE_NETWORK_ADVICE
            )
        return order or sorted(sizes, key=lambda variable: (variable in last, variable))
    for trial_count, (weights, heuristic) in enumerate(_generate_heuristics(sizes), start=1):
        ordered_count = trial_count * len(sizes)
        if pass_count * best_cost < ordered_count * _COST_PER_VARIABLE or (
            best_cost > _HIGH_COST and trial_count > 3 and ordered_count > _HIGH_COST_VARIABLE_BUDGET
        ):
            break
        order, cost = _order_greedily(_EliminationGraph(scopes, weights), heuristic, sizes, last, best_cost)
        if order is not None:
            best_order, best_cost = order, cost
    return best_order


def _score_relative_fill(graph: _EliminationGraph, variable: int) -> float:
    return graph.fill[variable] / graph.degrees[variable]


def _score_index(_: _EliminationGraph, variable: int) -> float:
    """Follow the declaration order, which is nearly optimal for grids and unrolled time slices."""
    return variable


def _generate_heuristics(sizes: dict[int, int]) -> Iterator[tuple[dict[int, int], Heuristic]]:
    """Yield (variable weights, heuristic): weighted min-fill, min-weight, index order, randomized fill."""
    ones = dict.fromkeys(sizes, 1)
    yield sizes, lambda graph, v: graph.fill[v]
    yield ones, lambda graph, v: sizes[v] * math.prod(map(sizes.__getitem__, graph.neighbors[v]))
    yield ones, _score_index
    rng = random.Random(0)
    for trial in range(_MAX_RANDOM_TRIALS):
        noise = {variable: rng.uniform(1, 1.5) for variable in sizes}
        yield (ones if trial % 3 == 2 else sizes), _create_random_heuristic(noise, exponent=trial % 2)


def _create_random_heuristic(noise: dict[int, float], exponent: int) -> Heuristic:
    return lambda graph, v: noise[v] * graph.fill[v] / graph.degrees[v] ** exponent


def _order_greedily(
    graph: _EliminationGraph,
    heuristic: Heuristic,
    sizes: dict[int, int],
    last: Collection[int],
    max_cost: int = _MAX_COST,
) -> tuple[list[int] | None, int]:
    """Return an order and its cost, or None and the partial cost that reached `max_cost`."""

    def compute_priority(variable: int) -> tuple[bool, float, int]:
        # A simplicial variable adds no edge, so it is eliminated first; lowest degree is cheapest.
        score = heuristic(graph, variable) if graph.fill[variable] else -1 / (1 + graph.degrees[variable])
        return variable in last, score, variable

    priorities = {variable: compute_priority(variable) for variable in sizes}
    heap = sorted(priorities.values())
    order, cost = [], 0
    while priorities:
        entry = heapq.heappop(heap)
        if priorities.get(variable := entry[2]) is not entry:  # The entry is stale.
            continue
        del priorities[variable]
        cost += sizes[variable] * math.prod(map(sizes.__getitem__, graph.neighbors[variable]))
        if cost >= max_cost:
            return None, cost
        order.append(variable)
        for other in graph.eliminate_variable(variable):
            if other in priorities:
                priorities[other] = compute_priority(other)
                heapq.heappush(heap, priorities[other])
    return order, cost
