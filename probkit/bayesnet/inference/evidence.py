"""Hard and soft evidence, validated and converted to indices."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

from probkit._input.symbols import is_missing
from probkit._utils.errors import ImpossibleDataError, format_value, format_values
from probkit.bayesnet.graph.dag import Graph
from probkit.bayesnet.inference.text_states import find_text_state

PSEUDOCOUNT_ADVICE = (
    " If the tables were fitted, set pseudocount above 0 in fit to allow unseen combinations."
)
_SEQUENCE_ADVICE = " For any of several states pass a set, and for soft evidence {state: likelihood}."
_MAX_LISTED_FINDINGS = 12


class Evidence(NamedTuple):
    """A state index for each `hard` node, and a likelihood vector for each `soft` node. They are disjoint."""

    hard: dict[int, int]
    soft: dict[int, list[Any]]

    @classmethod
    def parse(cls, graph: Graph, findings: Any, parameter: str = "given") -> Evidence:
        """Parse {name: finding}. A finding is a state, a set of states, {state: likelihood} or None."""
        hard: dict[int, int] = {}
        soft: dict[int, list[Any]] = {}
        if findings is not None and not hasattr(findings, "items"):
            raise TypeError(f"{parameter} must be a dict of {{node: state}}; got {format_value(findings)}.")
        for name, finding in () if findings is None else findings.items():
            node = graph.get_index(name)
            try:
                hard[node] = graph.states[node].index(finding)
            except TypeError, ValueError:
                if isinstance(finding, Mapping | set | frozenset):
                    soft[node] = _parse_likelihood(graph, node, finding)
                elif not is_missing(finding) or hasattr(finding, "__len__"):
                    is_sequence = hasattr(finding, "__len__") and not isinstance(finding, str)
                    hard[node] = get_state_index(
                        graph, node, finding, _SEQUENCE_ADVICE if is_sequence else ""
                    )
        return cls(hard, soft)

    @property
    def nodes(self) -> frozenset[int]:
        """The nodes with hard or soft evidence."""
        return frozenset([*self.hard, *self.soft])

    def get_likelihood(self, node: int, cardinality: int) -> list[Any]:
        """Return the node's likelihood vector: one-hot for hard evidence, and all ones for none."""
        if node in self.hard:
            return [int(state == self.hard[node]) for state in range(cardinality)]
        return self.soft.get(node) or [1] * cardinality

    def add_event(self, event: Evidence, graph: Graph) -> Evidence:
        """Return the conjunction with `event`. The likelihoods of a node that is in both are multiplied."""
        hard, soft = self.hard | event.hard, self.soft | event.soft
        for node in self.nodes & event.nodes:
            if node in soft or self.hard[node] != event.hard[node]:
                likelihoods = (part.get_likelihood(node, graph.cardinalities[node]) for part in (self, event))
                soft[node] = list(map(math.prod, zip(*likelihoods, strict=True)))
                hard.pop(node, None)
        return Evidence(hard, soft)

    def create_impossible_error(self, graph: Graph) -> ImpossibleDataError:
        """Create the error for evidence that has probability zero."""
        findings = [
            f"{graph.names[node]} = {format_value(graph.states[node][state])}"
            for node, state in self.hard.items()
        ]
        findings += [f"the likelihood of {graph.names[node]}" for node in self.soft]
        omitted_count = len(findings) - _MAX_LISTED_FINDINGS
        suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
        return ImpossibleDataError(
            f"the evidence ({', '.join(findings[:_MAX_LISTED_FINDINGS])}{suffix}) has probability zero "
            f"in this network.{PSEUDOCOUNT_ADVICE}"
        )


def get_state_index(graph: Graph, node: int, state: Any, advice: str = "") -> int:
    """Return the index of `state`, or of the text state that represents it. `advice` ends the error."""
    try:
        return graph.states[node].index(state)
    except TypeError, ValueError:
        if (index := find_text_state(state, graph.states[node])) is None:
            raise ValueError(
                f"unknown state {format_value(state)} of node {format_value(graph.names[node])}. "
                f"Its states are {format_values(graph.states[node]) or 'not known before fit'}.{advice}"
            ) from None
        return index


def _parse_likelihood(graph: Graph, node: int, finding: Any) -> list[Any]:
    likelihood: list[Any] = [0] * len(graph.states[node])
    for state, weight in (finding if isinstance(finding, Mapping) else dict.fromkeys(finding, 1)).items():
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise ValueError(
                f"the likelihood of {graph.names[node]} = {format_value(state)} must be a finite number, "
                f"zero or more; got {format_value(weight)}."
            )
        likelihood[get_state_index(graph, node, state)] = weight
    return likelihood
