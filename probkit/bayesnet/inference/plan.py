"""Variable elimination as a list of contraction steps, built from the graph alone.

Every step multiplies two factors and sums out the variables that no other factor has. The derivatives
of a step are two more steps of the same form, so reverse-mode differentiation of the list gives every
marginal, expected count and sensitivity, with no division. The plan is independent of the element
type: the same steps run on floats, logarithms, polynomials and the text of a formula.
"""

import heapq
import math
from collections.abc import Collection, Iterable, Sequence

from probkit.bayesnet.graph.dag import Graph
from probkit.bayesnet.inference.ordering import find_elimination_order

#: The factor indices (result, left, right).
type Step = tuple[int, int, int]

#: The index of the scalar factor 1.
UNIT = 0

_CANDIDATE_COUNT = 4  # The number of factors that are considered for pairing with a bucket's smallest.


class Plan:
    """The steps that multiply the tables of `nodes` by a likelihood for each variable, and sum.

    The likelihood of an `observed` variable must be one-hot. The variable is then summed out of each
    table immediately, which keeps later factors small. `retained` variables remain in the result.
    `maximized` variables are eliminated last, by maximization. `pass_count` is the expected cost of
    using the plan, in forward passes over floats, and sets the effort spent on the elimination order.
    """

    def __init__(
        self,
        graph: Graph,
        nodes: Iterable[int],
        observed: Collection[int] = (),
        retained: Collection[int] = (),
        maximized: Collection[int] = (),
        pass_count: int = 1,
    ) -> None:
        self.graph, self.cardinalities = graph, graph.cardinalities
        families = {node: graph.get_family(node) for node in sorted(nodes)}
        variables = sorted({variable for family in families.values() for variable in family})
        free_scopes = [[v for v in family if v not in observed] for family in families.values()]
        order = find_elimination_order(
            [*free_scopes, list(retained)], self.cardinalities, {*retained, *maximized}, pass_count
        )
        #: Every factor's axes are sorted by rank, so the common axes of two factors tend to be contiguous.
        self.ranks = {v: rank for rank, v in enumerate([*(v for v in variables if v in observed), *order])}
        #: The variables of each factor.
        self.scopes: list[tuple[int, ...]] = [()]
        self.table_factors = {node: self._add_factor(family) for node, family in families.items()}
        self.likelihood_factors = {variable: self._add_factor([variable]) for variable in variables}
        self.input_count = len(self.scopes)
        self.steps: list[Step] = []

        self._use_counts = dict.fromkeys(variables, 0)  # The pending factors that contain each variable.
        for scope in free_scopes:
            for variable in scope:
                self._use_counts[variable] += 1
        summed = [variable for variable in order if variable not in retained and variable not in maximized]
        self._eliminable = set(summed)
        factors = self._eliminate_variables(
            [self._apply_evidence(node, observed) for node in families], summed
        )
        #: The steps before this index sum, and the rest maximize.
        self.sum_step_count = len(self.steps)
        self._eliminable = set(maximized)
        factors = self._eliminate_variables(
            factors, [variable for variable in order if variable in maximized]
        )
        self.root = self._multiply_all([UNIT, *(factors or [UNIT])])

    def get_size(self, scope: Iterable[int]) -> int:
        """Return the number of entries of a factor over `scope`."""
        return math.prod(map(self.cardinalities.__getitem__, scope))

    def get_shape(self, scope: Iterable[int]) -> list[int]:
        """Return the shape of a factor over `scope`."""
        return [self.cardinalities[variable] for variable in scope]

    def get_table_axes(self, node: int) -> list[int]:
        """Return the permutation that transposes a node's table into its factor."""
        return list(map(self.graph.get_family(node).index, self.scopes[self.table_factors[node]]))

    def get_scope(self, factor: int) -> tuple[int, ...]:
        """Return the variables of a factor or of a derivative."""
        return self.scopes[factor % len(self.scopes)]

    def get_loop_variables(self, step: Step) -> list[int]:
        """Return the variables of both operands of a step, by rank."""
        return sorted({*self.get_scope(step[1]), *self.get_scope(step[2])}, key=self.ranks.__getitem__)

    def get_eliminated_variables(self, step: Step) -> list[int]:
        """Return the variables that a step eliminates."""
        return sorted(
            {*self.get_scope(step[1]), *self.get_scope(step[2])}.difference(self.get_scope(step[0]))
        )

    def count_terms(self) -> int:
        """Count the multiplications in a forward pass."""
        return sum(map(self.get_size, map(self.get_loop_variables, self.steps)))

    def build_backward_steps(self, inputs: Iterable[int]) -> list[Step]:
        """Build the steps that differentiate the root with respect to the factors `inputs`.

        The derivative with respect to factor f is the factor `f + len(scopes)`, which has the same
        scope. The larger operand of a step is differentiated last, so its derivative may overwrite it.
        """
        required, shift = set(inputs), len(self.scopes)
        steps = []
        for result, smaller, larger in self.steps:
            for operand, other in (larger, smaller), (smaller, larger):
                if operand in required:
                    required.add(result)
                    steps.append((operand + shift, result + shift, other))
        return steps[::-1]

    def _add_factor(self, variables: Iterable[int]) -> int:
        self.scopes.append(tuple(sorted(variables, key=self.ranks.__getitem__)))
        return len(self.scopes) - 1

    def _add_step(self, smaller: int, larger: int, result_scope: Iterable[int]) -> int:
        self.steps.append((result := self._add_factor(result_scope), smaller, larger))
        return result

    def _apply_evidence(self, node: int, observed: Collection[int]) -> int:
        """Multiply a node's table by its likelihood, and by those of its observed parents."""
        factor = self.table_factors[node]
        for variable in self.scopes[factor]:
            if variable in observed:
                factor = self._add_step(self.likelihood_factors[variable], factor, self.scopes[factor][1:])
        if node in observed:
            return factor
        self._use_counts[node] += 1
        return self._multiply_pair(self.likelihood_factors[node], factor)

    def _multiply_pair(self, smaller: int, larger: int) -> int:
        variables, use_counts = set(self.scopes[larger]), self._use_counts
        for variable in self.scopes[smaller]:
            use_counts[variable] -= variable in variables
            variables.add(variable)
        return self._add_step(
            smaller, larger, [v for v in variables if use_counts[v] > 1 or v not in self._eliminable]
        )

    def _eliminate_variables(self, factors: Sequence[int], order: Sequence[int]) -> list[int]:
        """Run bucket elimination, and return the factors that contain no variable of `order`."""
        buckets: dict[int | None, list[int]] = {variable: [] for variable in (*order, None)}

        def add_to_bucket(factor: int) -> None:
            buckets[next((v for v in self.scopes[factor] if v in buckets), None)].append(factor)

        for factor in factors:
            add_to_bucket(factor)
        for variable in order:
            if bucket := buckets[variable]:
                add_to_bucket(self._multiply_all(bucket if len(bucket) > 1 else [UNIT, *bucket]))
        return buckets[None]

    def _multiply_all(self, factors: Sequence[int]) -> int:
        """Multiply the factors in pairs, chosen greedily to keep the intermediate results small."""
        scopes = self.scopes
        heap = sorted([(self.get_size(scopes[factor]), factor) for factor in factors])
        while len(heap) > 2:
            _, smallest = heapq.heappop(heap)
            candidates = [heapq.heappop(heap) for _ in range(min(_CANDIDATE_COUNT, len(heap)))]
            candidates.sort(key=lambda candidate: self.get_size({*scopes[smallest], *scopes[candidate[1]]}))
            product = self._multiply_pair(smallest, candidates[0][1])
            for entry in (self.get_size(scopes[product]), product), *candidates[1:]:
                heapq.heappush(heap, entry)
        return self._multiply_pair(heap[0][1], heap[1][1]) if len(heap) == 2 else heap[0][1]
