"""Exact inference for a single case, on fractions and polynomials."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import sympy

from probkit._utils.arrays import Array
from probkit._utils.resources import require_memory
from probkit.bayesnet.algebra.ring import Ring
from probkit.bayesnet.algebra.tables import convert_to_exact, replace_entry
from probkit.bayesnet.graph.dag import Graph
from probkit.bayesnet.inference.evidence import Evidence
from probkit.bayesnet.inference.ordering import DENSE_NETWORK_ADVICE
from probkit.bayesnet.inference.plan import UNIT, Plan, Step

_RELATIVE_PASS_COST = 200  # A lower bound on the time of one pass, relative to a pass over floats.
_BYTES_PER_ENTRY = 64  # A pointer and a small integer. A polynomial needs more.


class ScaledPolynomial(NamedTuple):
    """The quotient value / denominator, where `value` is a polynomial or an integer."""

    value: Any
    denominator: int = 1


class SymbolicInference:
    """Answers the queries of `FloatInference` from the same plans, as sympy expressions in lowest terms."""

    def __init__(self, graph: Graph, tables: Sequence[Array], ring: Ring | None = None) -> None:
        self.graph, self._ring, self._tables = graph, ring or Ring(tables), tables
        self._scaled_tables = [self._ring.clear_denominators(list(table.flat)) for table in tables]

    def compute_mass(self, evidence: Evidence, nodes: Collection[int] | None = None) -> ScaledPolynomial:
        """Compute P(evidence), or the same sum over the tables of `nodes` only."""
        nodes = self.graph.find_ancestors(evidence.nodes) if nodes is None else nodes
        plan = Plan(self.graph, nodes, evidence.hard, pass_count=_RELATIVE_PASS_COST)
        factors, denominator = self._execute_plan(plan, evidence)
        value = factors[plan.root][0]
        return ScaledPolynomial(0 if self._ring.is_zero(value) else value, denominator)

    def compute_ratio(self, dividend: ScaledPolynomial, divisor: ScaledPolynomial, log: bool = False) -> Any:
        """Compute the ratio of two masses, or its logarithm."""
        [ratio] = self._ring.compute_quotients(
            [dividend.value * divisor.denominator], divisor.value * dividend.denominator
        )
        return (sympy.log(ratio) if ratio != 0 else -sympy.oo) if log else ratio

    def compute_conditional(self, event: Evidence, evidence: Evidence, log: bool) -> Any:
        """Compute P(event | evidence), or its logarithm."""
        nodes = self._find_requisite_nodes(event.nodes, evidence)
        self._require_possible(evidence, excluded=nodes)
        if not (denominator := self.compute_mass(evidence, nodes)).value:
            raise evidence.create_impossible_error(self.graph)
        return self.compute_ratio(
            self.compute_mass(evidence.add_event(event, self.graph), nodes), denominator, log
        )

    def compute_joint(self, targets: Sequence[int], evidence: Evidence) -> list[Any]:
        """Compute P(targets | evidence) for each combination of states, in C order."""
        nodes = self._find_requisite_nodes(targets, evidence)
        self._require_possible(evidence, excluded=nodes)
        plan = Plan(
            self.graph, nodes, evidence.hard.keys() - targets, targets, pass_count=_RELATIVE_PASS_COST
        )
        scope = plan.scopes[plan.root]
        joint = self._execute_plan(plan, evidence)[0][plan.root].reshape(plan.get_shape(scope))
        weights = list(joint.transpose([*map(scope.index, targets)]).flat)
        if self._ring.is_zero(total := sum(weights)):
            raise evidence.create_impossible_error(self.graph)
        return self._ring.compute_quotients(weights, total)

    def compute_marginals(self, evidence: Evidence) -> dict[int, list[Any]]:
        """Compute the posterior of every node without hard evidence."""
        self._require_possible(evidence)
        # One forward and one backward pass serve a group of nodes. With symbols, a group shares its
        # requisite tables, since any other table would multiply the number of terms.
        groups = defaultdict[frozenset[int], list[int]](list)
        for node in range(len(self._tables)):
            if node not in evidence.hard:
                key = self._find_requisite_nodes([node], evidence) if self._ring.variables else ()
                groups[frozenset(key)].append(node)
        marginals: dict[int, list[Any]] = {}
        for nodes in groups.values():
            requisite = self._find_requisite_nodes(nodes, evidence)
            plan = Plan(self.graph, requisite, evidence.hard, pass_count=_RELATIVE_PASS_COST)
            likelihoods = [plan.likelihood_factors[node] for node in nodes]
            factors, _ = self._execute_plan(plan, evidence, likelihoods)
            weights = np.concatenate([factors[f] * factors[f + len(plan.scopes)] for f in likelihoods])
            values = iter(self._ring.compute_quotients(list(weights), factors[plan.root][0]))
            marginals |= {node: list(islice(values, plan.cardinalities[node])) for node in nodes}
        return dict(sorted(marginals.items()))

    def compute_endpoints(
        self, joint: Evidence, evidence: Evidence, node: int, index: tuple[int, ...]
    ) -> list[Any]:
        """Compute P(joint) and P(evidence) with one entry at 0 and at 1, over the current P(evidence)."""
        variants = [replace_entry(self._tables[node], index, value) for value in (0, 1)]
        ring = Ring([*self._tables, *variants])  # Only elements of the same ring can be divided.
        current, *engines = (
            SymbolicInference(self.graph, [*self._tables[:node], table, *self._tables[node + 1 :]], ring)
            for table in (self._tables[node], *variants)
        )
        denominator = current.compute_mass(evidence)
        return [
            current.compute_ratio(engine.compute_mass(case), denominator)
            for case in (joint, evidence)
            for engine in engines
        ]

    def _require_possible(self, evidence: Evidence, excluded: Iterable[int] = ()) -> None:
        """Raise if P(evidence) is zero. The caller checks the factor that the `excluded` tables form."""
        if not self.compute_mass(
            evidence, self.graph.find_ancestors(evidence.nodes).difference(excluded)
        ).value:
            raise evidence.create_impossible_error(self.graph)

    def _find_requisite_nodes(self, targets: Iterable[int], evidence: Evidence) -> set[int]:
        """Find the tables that do not cancel. Cancelling the others by a polynomial gcd is far slower."""
        unobserved = {*targets, *evidence.soft}
        return self.graph.find_requisite_nodes(unobserved, evidence.hard.keys() - unobserved)

    def _execute_plan(
        self, plan: Plan, evidence: Evidence, differentiated: Iterable[int] = ()
    ) -> tuple[dict[int, Array], int]:
        """Return every factor and the requested derivatives, and the denominator of the root."""
        byte_count = _BYTES_PER_ENTRY * plan.count_terms()
        require_memory(byte_count, "The tables of this query", DENSE_NETWORK_ADVICE)
        factors = dict.fromkeys([UNIT, plan.root + len(plan.scopes)], np.ones(1, object))
        denominators = []
        for node, factor in plan.table_factors.items():
            entries, denominator = self._scaled_tables[node]
            table = entries.reshape(plan.get_shape(self.graph.get_family(node)))
            factors[factor] = table.transpose(plan.get_table_axes(node))
            denominators.append(denominator)
        for node, factor in plan.likelihood_factors.items():
            likelihood = list(map(convert_to_exact, evidence.get_likelihood(node, plan.cardinalities[node])))
            factors[factor], denominator = self._ring.clear_denominators(likelihood)
            denominators.append(denominator)
        for step in [*plan.steps, *plan.build_backward_steps(differentiated)]:
            factors[step[0]] = _contract_step(plan, step, factors)
        return factors, math.prod(denominators)


def _contract_step(plan: Plan, step: Step, factors: Mapping[int, Array]) -> Array:
    variables = plan.get_loop_variables(step)

    def align_axes(factor: int) -> Array:
        # The leading axis prevents NumPy from reducing a 0-d result to a bare polynomial.
        shape = (plan.cardinalities[v] if v in plan.get_scope(factor) else 1 for v in variables)
        return factors[factor].reshape([1, *shape])

    summed_axes = tuple(1 + variables.index(variable) for variable in plan.get_eliminated_variables(step))
    return (align_axes(step[1]) * align_axes(step[2])).sum(axis=summed_axes).ravel()
