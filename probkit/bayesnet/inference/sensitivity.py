"""Sensitivity of a query to each table entry, from the derivatives of its numerator and denominator.

When an entry changes, the rest of its row is rescaled in proportion, or made uniform if it is all zero.
P(event, given) and P(given) are then both linear in the entry, so the query is a linear fractional function.
"""

from __future__ import annotations  # So that inspect.signature does not need the lazy imports.

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from probkit._em import categorical
from probkit._utils import text_tables
from probkit._utils.arrays import FloatArray
from probkit._utils.errors import format_value, format_values
from probkit.bayesnet.inference.evidence import Evidence
from probkit.bayesnet.inference.floating import CompiledQuery, FloatInference
from probkit.bayesnet.inference.plan import Plan
from probkit.bayesnet.inference.program import Program
from probkit.bayesnet.node import is_exact

if TYPE_CHECKING:
    from probkit.bayesnet.inference.symbolic import SymbolicInference


class Entry(NamedTuple):
    """One table entry, and the derivative of a query with respect to it.

    Attributes
    ----------
    node : hashable
        The name of the node.
    state : hashable
        The state of the node.
    parents : dict
        The state of each parent.
    value : float
        The probability in the table.
    derivative : float
        The derivative of the query.
    """

    node: Hashable
    state: Hashable
    parents: dict[Any, Any]
    value: float
    derivative: float

    @property
    def label(self) -> str:
        """The entry as text, such as ``P(B = 1 | A = 0)``."""
        return _format_probability({self.node: self.state}, self.parents)


@dataclass(frozen=True)
class Curve:
    """A query as an exact function of one table entry x: (a·x + b) / (c·x + d).

    Attributes
    ----------
    entry : Entry
        The entry that varies.
    query : str
        The query as text.
    coefficients : tuple
        a, b, c and d: floats, or sympy numbers if the tables are exact.
    """

    entry: Entry
    query: str
    coefficients: tuple[Any, Any, Any, Any]

    @property
    def label(self) -> str:
        """The entry as text."""
        return self.entry.label

    def __call__(self, x: Any) -> Any:
        """Evaluate the query at values of the entry.

        Parameters
        ----------
        x : float, array-like, Fraction or sympy.Expr
            The values of the entry.

        Returns
        -------
        float, ndarray or sympy.Expr
            The query, with the shape of `x`. It is NaN where the evidence becomes impossible.
        """
        a, b, c, d = self.coefficients
        if not is_exact(x):
            x, (a, b, c, d) = np.asarray(x, float), map(float, self.coefficients)
        with np.errstate(invalid="ignore"):
            return (a * x + b) / (c * x + d)


class Sensitivity:
    """The derivatives of a conditional probability with respect to every table entry.

    `BayesNet.sensitivity` returns it, and ``repr`` lists the ten largest derivatives.

    Attributes
    ----------
    query : str
        The query as text.
    value : float
        The probability.
    """

    def __init__(
        self, engine: FloatInference, symbolic: SymbolicInference | None, event: Any, given: Any
    ) -> None:
        graph = self._graph = engine.graph
        self._tables, self._symbolic = engine.tables, symbolic
        evidence = Evidence.parse(graph, given)
        joint = evidence.add_event(Evidence.parse(graph, event, "event"), graph)
        self._cases = joint, evidence
        self.query = _format_probability(event, {} if given is None else given)
        plan = Plan(graph, graph.find_ancestors(joint.nodes), evidence.hard.keys() & joint.hard.keys())
        self._program = Program(plan, list(plan.table_factors.values()))
        query = CompiledQuery(self._program, engine.tables)
        numerator, denominator = _compute_log_results(query, joint), _compute_log_results(query, evidence)
        if denominator[0] == -np.inf:
            raise evidence.create_impossible_error(graph)
        self.value = float(np.exp(numerator[0] - denominator[0]))
        #: The logarithms of the gradients of the numerator and the denominator, over the denominator.
        self._log_gradients = numerator[1:] - denominator[0], denominator[1:] - denominator[0]

    @cached_property
    def derivatives(self) -> dict[Any, FloatArray]:
        """For each node, an array with its table's shape. The derivative at a zero may overflow to inf."""
        numerator, denominator = self._log_gradients
        with np.errstate(over="ignore", invalid="ignore"):
            differences = np.exp(numerator - denominator) - self.value
            gradient = np.where(
                (differences != 0) & (denominator > -np.inf), np.exp(denominator) * differences, 0.0
            )
        derivatives = list(map(np.zeros_like, self._tables))
        for node, table_gradient in self._program.unpack_tables(gradient).items():
            at_zero, at_one = _compute_endpoints(self._tables[node], table_gradient, 0.0)
            derivatives[node] = at_one - at_zero
        return dict(zip(self._graph.names, derivatives, strict=True))

    @cached_property
    def entries(self) -> list[Entry]:
        """Every entry, in descending order of the absolute derivative."""
        return self._rank_entries(None)

    def curve(self, entry: Entry | tuple[Any, ...] | None = None) -> Curve:
        """Express the query as a function of one entry.

        Parameters
        ----------
        entry : Entry or tuple, optional
            One of `entries`, or ``(node, state, {parent: state})``. The default is the entry with the
            largest absolute derivative.

        Returns
        -------
        Curve
            The function.
        """
        name, state, *rest = self._rank_entries(1)[0] if entry is None else entry
        graph, node = self._graph, self._graph.get_index(name)
        states = Evidence.parse(graph, {**(rest[0] if rest else {}), name: state}).hard
        if states.keys() != set(graph.get_family(node)):
            parents = format_values(graph.names[parent] for parent in graph.parents[node]) or "none"
            raise ValueError(
                f"an entry of {format_value(name)} needs its state and that of each parent: {parents}."
            )
        index = tuple(states[member] for member in graph.get_family(node))
        if self._symbolic:
            endpoints = self._symbolic.compute_endpoints(*self._cases, node, index)
        else:
            endpoints = self._compute_float_endpoints(node, index)
        numerator_0, numerator_1, denominator_0, denominator_1 = endpoints
        coefficients = numerator_1 - numerator_0, numerator_0, denominator_1 - denominator_0, denominator_0
        return Curve(self._create_entry(node, index), self.query, coefficients)

    def __repr__(self) -> str:
        entries = self._rank_entries(10)
        values, labels = (
            [(entry.value, entry.derivative) for entry in entries],
            [entry.label for entry in entries],
        )
        return text_tables.format_table(
            f"{self.query} = {self.value:.5g}", values, labels, ["value", "derivative"]
        )

    def _rank_entries(self, count: int | None) -> list[Entry]:
        magnitudes = np.abs(np.concatenate(list(self.derivatives.values()), axis=None))
        starts = np.cumsum([0, *(table.size for table in self._tables)])
        order = np.argsort(-magnitudes, kind="stable")[:count]
        nodes = starts.searchsorted(order, "right") - 1
        return [
            self._create_entry(node, np.unravel_index(offset, self._tables[node].shape))
            for node, offset in zip(nodes.tolist(), (order - starts[nodes]).tolist(), strict=True)
        ]

    def _create_entry(self, node: int, index: tuple[Any, ...]) -> Entry:
        graph, name = self._graph, self._graph.names[node]
        family = zip(graph.get_family(node), index, strict=True)
        states = {graph.names[member]: graph.states[member][state] for member, state in family}
        value, derivative = float(self._tables[node][index]), float(self.derivatives[name][index])
        return Entry(name, states.pop(name), states, value, derivative)

    def _compute_float_endpoints(self, node: int, index: tuple[int, ...]) -> list[float]:
        """Compute the numerator and then the denominator, with one entry at 0 and at 1."""
        endpoints = []
        for log_gradient, total in zip(self._log_gradients, (self.value, 1.0), strict=True):
            if (logs := self._program.unpack_tables(log_gradient).get(node)) is None:
                endpoints += [total, total]
            else:
                endpoints += [
                    float(end[index]) for end in _compute_endpoints(self._tables[node], np.exp(logs), total)
                ]
        return endpoints


def _compute_log_results(query: CompiledQuery, evidence: Evidence) -> FloatArray:
    results, is_log, log_scale = query.compute_results(evidence)
    return (results if is_log else categorical.compute_log(results)) + log_scale


def _compute_endpoints(
    table: FloatArray, gradient: FloatArray, total: float
) -> tuple[FloatArray, FloatArray]:
    """Compute `total`, which is Σ table · gradient, with each entry in turn set to 0 and to 1."""
    state_count, terms = table.shape[-1], table * np.where(table > 0, gradient, 0.0)
    if state_count == 1:
        return np.full(table.shape, total), np.full(table.shape, total)
    other_rows = _sum_others(terms.sum(axis=-1).ravel()).reshape(*table.shape[:-1], 1)
    complements, uniform = _sum_others(table), _sum_others(gradient) / (state_count - 1)
    rescaled_row = np.divide(_sum_others(terms), complements, out=uniform, where=complements > 0)
    return other_rows + rescaled_row, other_rows + gradient


def _sum_others(values: FloatArray) -> FloatArray:
    """Sum the other entries along the last axis, without the cancellation of subtracting from the total."""
    sums = np.zeros(values.shape)
    sums[..., 1:] = values[..., :-1].cumsum(axis=-1)
    sums[..., :-1] += values[..., :0:-1].cumsum(axis=-1)[..., ::-1]
    return sums


def _format_probability(event: Any, given: Any) -> str:
    outcome, condition = (
        ", ".join(f"{name} = {state}" for name, state in part.items()) for part in (event, given)
    )
    return f"P({outcome} | {condition})" if condition else f"P({outcome})"
