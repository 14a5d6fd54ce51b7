"""Exact inference for a single case, in floating point."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from probkit._utils.arrays import FloatArray
from probkit.bayesnet.graph.dag import Graph
from probkit.bayesnet.inference import kernels
from probkit.bayesnet.inference.evidence import Evidence
from probkit.bayesnet.inference.plan import Plan
from probkit.bayesnet.inference.program import PackedTables, Program, normalize_columns

_PLAN_CACHE_SIZE = 32
# Within these limits, planning takes longer than running, so one plan serves every pattern of evidence.
_SHARED_PLAN_MAX_NODES, _SHARED_PLAN_MAX_TERMS = 128, 50_000


class ScaledFloat(NamedTuple):
    """The number value · exp(log_scale), which may be outside the range of a float."""

    value: float
    log_scale: float = 0.0

    def __truediv__(self, other: ScaledFloat) -> ScaledFloat:
        return ScaledFloat(self.value / other.value, self.log_scale - other.log_scale)

    def __float__(self) -> float:
        return float(np.exp(self.compute_log())) if self.log_scale else self.value

    def compute_log(self) -> float:
        """Compute the natural logarithm, which is -inf for zero."""
        return math.log(self.value) + self.log_scale if self.value else -math.inf


class CompiledQuery:
    """A program together with its packed tables."""

    def __init__(self, program: Program, tables: Sequence[FloatArray]) -> None:
        self.program, self.tables = program, PackedTables.from_values(program.pack_tables(tables))

    def compute_results(self, evidence: Evidence) -> tuple[FloatArray, bool, float]:
        """Return (results, is_log, log_scale). The results have been divided by exp(log_scale)."""
        program, likelihoods = self.program, self._encode_evidence(evidence)
        if not evidence.soft:
            return *program.compute_results(self.tables, likelihoods), 0.0
        # The kernel requires likelihoods of at most 1.
        min_likelihood, log_scale = 1.0, 0.0
        for node in evidence.soft:
            weights = likelihoods[program.likelihood_addresses[node] :][: program.plan.cardinalities[node]]
            scale = max(float(weights.max()), 1.0)
            min_likelihood = min(min_likelihood, weights.min(where=weights > 0, initial=scale) / scale)
            weights /= scale
            log_scale += math.log(scale)
        if min_likelihood < kernels.UNDERFLOW_THRESHOLD:
            return self.compute_log_arena(evidence)[program.result_span], True, 0.0
        return *program.compute_results(self.tables, likelihoods, min_likelihood), log_scale

    def compute_log_arena(self, evidence: Evidence, maximize: bool = False) -> FloatArray:
        """Run in log space, and return the entire arena."""
        return self.program.compute_log_arena(self.tables, self._encode_evidence(evidence), maximize)

    def _encode_evidence(self, evidence: Evidence) -> FloatArray:
        likelihoods, addresses = self.program.create_likelihoods(), self.program.likelihood_addresses
        cardinalities = self.program.plan.cardinalities
        for node, state in evidence.hard.items():
            start = addresses[node]
            likelihoods[start : start + cardinalities[node]] = 0.0
            likelihoods[start + state] = 1.0
        for node, weights in evidence.soft.items():
            likelihoods[addresses[node] : addresses[node] + cardinalities[node]] = weights
        return likelihoods


class _MarginalsQuery(CompiledQuery):
    """Every marginal, from the derivative of P(evidence) with respect to the node's likelihood."""

    def __init__(self, graph: Graph, tables: Sequence[FloatArray], observed: frozenset[int]) -> None:
        plan = Plan(graph, range(len(tables)), observed, pass_count=20)
        nodes = [node for node in plan.likelihood_factors if node not in observed]
        super().__init__(Program(plan, [plan.likelihood_factors[node] for node in nodes]), tables)
        self._sizes = np.array(plan.get_shape(nodes), np.intp)
        stops = self._sizes.cumsum()
        self._starts = stops - self._sizes
        spans = map(slice, self._starts.tolist(), stops.tolist(), strict=True)
        self._spans = dict(zip(nodes, spans, strict=True))

    def compute_marginals(self, evidence: Evidence) -> dict[int, list[float]]:
        results, is_log, _ = self.compute_results(evidence)
        if results[0] == (-math.inf if is_log else 0):
            raise evidence.create_impossible_error(self.program.plan.graph)
        weights = results[1:]
        if is_log:
            with np.errstate(divide="ignore"):
                for node, likelihood in evidence.soft.items():
                    weights[self._spans[node]] += np.log(np.array(likelihood, float))
            weights = np.exp(weights - np.maximum.reduceat(weights, self._starts).repeat(self._sizes))
        else:
            for node, likelihood in evidence.soft.items():
                span = self._spans[node]
                weights[span] = weights[span] / results[0] * np.array(likelihood, float)
        values = (weights / np.add.reduceat(weights, self._starts).repeat(self._sizes)).tolist()
        return {node: values[span] for node, span in self._spans.items() if node not in evidence.hard}


class FloatInference:
    """Answers queries on tables of floats, with an LRU cache of compiled plans."""

    def __init__(self, graph: Graph, tables: Sequence[FloatArray]) -> None:
        self.graph, self.tables = graph, tables
        self.get_query = lru_cache(_PLAN_CACHE_SIZE)(self._compile_query)
        self._get_marginals_query = lru_cache(_PLAN_CACHE_SIZE)(partial(_MarginalsQuery, graph, tables))

    def _compile_query(
        self,
        nodes: frozenset[int],
        observed: frozenset[int],
        retained: frozenset[int] = frozenset(),
        maximized: frozenset[int] = frozenset(),
        include_ancestors: bool = True,
        keep_intermediates: bool = False,
    ) -> CompiledQuery:
        """Compile a query over `nodes` and their ancestors. The tables of the other nodes sum to one."""
        included = self.graph.find_ancestors(nodes) if include_ancestors else nodes
        plan = Plan(self.graph, included, observed, retained, maximized, 10 if keep_intermediates else 1)
        return CompiledQuery(Program(plan, keep_intermediates=keep_intermediates), self.tables)

    def compute_mass(self, evidence: Evidence, nodes: frozenset[int] | None = None) -> ScaledFloat:
        """Compute P(evidence), or the same sum over the tables of `nodes` only."""
        included = evidence.nodes if nodes is None else nodes
        if not included:
            return ScaledFloat(1.0)
        query = self.get_query(included, frozenset(evidence.hard), include_ancestors=nodes is None)
        results, is_log, log_scale = query.compute_results(evidence)
        if is_log:
            return (
                ScaledFloat(0.0)
                if results[0] == -math.inf
                else ScaledFloat(1.0, float(results[0]) + log_scale)
            )
        return ScaledFloat(float(results[0]), log_scale)

    def compute_ratio(self, numerator: ScaledFloat, denominator: ScaledFloat, log: bool = False) -> float:
        """Compute the ratio of two masses, or its logarithm."""
        ratio = numerator / denominator
        return ratio.compute_log() if log else float(ratio)

    def compute_conditional(self, event: Evidence, evidence: Evidence, log: bool) -> float:
        """Compute P(event | evidence), or its logarithm."""
        if not (denominator := self.compute_mass(evidence)).value:
            raise evidence.create_impossible_error(self.graph)
        ratio = self.compute_ratio(self.compute_mass(evidence.add_event(event, self.graph)), denominator, log)
        if any(max(weights) > 1 for weights in event.soft.values()):
            return ratio
        return min(ratio, 0.0 if log else 1.0)  # The two sums have different rounding errors.

    def compute_joint(self, targets: Sequence[int], evidence: Evidence) -> list[float]:
        """Compute P(targets | evidence) for each combination of states, in C order."""
        retained = frozenset(targets)
        query = self.get_query(retained | evidence.nodes, frozenset(evidence.hard) - retained, retained)
        results, is_log, _ = query.compute_results(evidence)
        joint = normalize_columns(results, is_log)
        if math.isnan(joint[0]):
            raise evidence.create_impossible_error(self.graph)
        if len(targets) > 1:
            scope = query.program.plan.scopes[-1]
            joint = joint.reshape(query.program.plan.get_shape(scope)).transpose([*map(scope.index, targets)])
        return joint.ravel().tolist()

    def compute_marginals(self, evidence: Evidence) -> dict[int, list[float]]:
        """Compute the posterior of every node without hard evidence."""
        with suppress(MemoryError):
            query = self._shared_marginals_query or self._get_marginals_query(frozenset(evidence.hard))
            return query.compute_marginals(evidence)
        # The entire network is too dense, but one marginal needs only the node's ancestors.
        # Descendants come first, because they are the most likely to exceed the memory limit.
        nodes = [node for node in reversed(self.graph.topological_order) if node not in evidence.hard]
        return dict(sorted((node, self.compute_joint([node], evidence)) for node in nodes))

    @cached_property
    def _shared_marginals_query(self) -> _MarginalsQuery | None:
        """The query that serves every pattern of evidence, if the network is small enough."""
        with suppress(MemoryError):
            entry_count = sum(table.size for table in self.tables)
            if len(self.tables) <= _SHARED_PLAN_MAX_NODES and entry_count < _SHARED_PLAN_MAX_TERMS / 5:
                query = self._get_marginals_query(frozenset())
                return query if query.program.term_count <= _SHARED_PLAN_MAX_TERMS else None
        return None
