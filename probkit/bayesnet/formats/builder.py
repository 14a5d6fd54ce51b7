"""The format-independent part of parsing: size limits, table assembly, validation and line numbers."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from probkit._utils.arrays import FloatArray
from probkit._utils.errors import format_value, format_values
from probkit.bayesnet.formats.layout import sanitize_label
from probkit.bayesnet.formats.limits import MAX_ENTRIES, MAX_PARENTS
from probkit.bayesnet.graph.dag import Graph
from probkit.bayesnet.node import Node, NodeError, Position, create_unvalidated_node, replace_table
from probkit.bayesnet.tables import validate_float_tables, validate_states

#: Validated nodes in declaration order, and their graph.
ParsedNetwork = tuple[dict[Any, Node], Graph]


class ParseError(ValueError):
    """An error at a line of a file, optionally in a named node."""

    def __init__(self, line: int, problem: str, node: Hashable = None) -> None:
        super().__init__(problem if node is None else f"node {format_value(node)} {problem}")
        self.line = line


def create_unsupported_error(line: int, node: Hashable, kind: str) -> ParseError:
    """Create the error for a node that is not a discrete chance node."""
    return ParseError(line, f"is of the kind {kind!r}; only discrete chance nodes are supported.", node)


def format_excerpt(text: str) -> str:
    """Quote the start of `text` for an error message."""
    return repr(text.strip().partition("\n")[0][:40])


@dataclass(slots=True)
class NodeDefinition:
    """A node and its parents. The parser sets `table`, whose last axis is the node."""

    name: Hashable
    parents: Sequence[Hashable]
    shape: tuple[int, ...]
    line: int
    table: FloatArray | None = None
    #: For a table that is written row by row: {row index: line}.
    row_lines: Mapping[int, int] | None = None

    def create_error(self, problem: str, line: int | None = None) -> ParseError:
        """Create an error about this node, by default at the line of its definition."""
        return ParseError(line or self.line, problem, self.name)

    def parse_numbers(self, tokens: Sequence[str], count: int, line: int | None = None) -> FloatArray:
        """Parse exactly `count` numbers."""
        try:
            numbers = np.fromiter(map(float, tokens), np.float64, len(tokens))
        except ValueError as error:
            token = str(error).partition(": ")[2][:40]
            raise self.create_error(f"has {token} where a number should be.", line) from None
        if len(tokens) != count:
            raise self.create_error(f"needs {count} numbers here, but has {len(tokens)}.", line)
        return numbers

    def parse_flat_table(
        self, tokens: Sequence[str], line: int | None = None, child_slowest: bool = False
    ) -> FloatArray:
        """Parse a complete table, in which the last parent varies faster than the other parents."""
        numbers = self.parse_numbers(tokens, prod(self.shape), line)
        return (numbers.reshape(self.shape[-1], -1).T if child_slowest else numbers).reshape(self.shape)

    def parse_agrum_table(self, tokens: Sequence[str], line: int | None = None) -> FloatArray:
        """Parse a table as aGrUM writes it in XDSL and UAI: among the parents, the first varies fastest."""
        numbers = self.parse_numbers(tokens, prod(self.shape), line)
        return np.moveaxis(numbers.reshape(self.shape[-1], *self.shape[:-1], order="F"), 0, -1)


class NetworkBuilder:
    """Collects a network during parsing: call `declare_node`, `define_node`, then `build_network`."""

    def __init__(self) -> None:
        self.states: dict[Any, tuple[Hashable, ...]] = {}
        self._lines: dict[Hashable, int] = {}
        self._definitions: dict[Hashable, NodeDefinition] = {}
        self._entry_count = 0
        self.labels: dict[Hashable, str] = {}
        self.positions: dict[Hashable, Position | None] = {}
        #: The nodes that the reader skipped. No chance node depends on a utility.
        self.utilities: list[str] = []

    def declare_node(self, name: Hashable, states: Sequence[Any], line: int) -> None:
        """Record a node's name and states."""
        if name == "":
            raise ParseError(line, "a node has no name.")
        if name in self.states:
            raise ParseError(line, f"was already declared on line {self._lines[name]}.", name)
        if not states:
            raise ParseError(line, "has no states.", name)
        if "" in states:
            raise ParseError(line, "has a state with no name.", name)
        try:
            if isinstance(name, str):  # UAI names and states are integers.
                "".join([name, *states]).encode()
        except UnicodeEncodeError:
            raise ParseError(line, "has a name or state that is not UTF-8; save it as UTF-8.", name) from None
        self.states[name], self._lines[name] = tuple(states), line

    def define_node(self, name: Hashable, parents: Sequence[Hashable], line: int) -> NodeDefinition:
        """Record a node's parents, after checking the size limits."""
        if name not in self.states:
            raise ParseError(
                line, f"has a table but is not declared. There are {format_values(self.states)}.", name
            )
        if name in self._definitions:
            raise ParseError(line, f"already has a table, on line {self._definitions[name].line}.", name)
        if len(parents) > MAX_PARENTS:
            raise ParseError(line, f"has {len(parents)} parents; the limit is {MAX_PARENTS}.", name)
        try:
            shape = tuple(map(len, map(self.states.__getitem__, (*parents, name))))
        except KeyError as error:
            problem = (
                f"has the parent {error}, which is not declared. There are {format_values(self.states)}."
            )
            raise ParseError(line, problem, name) from None
        self._entry_count += prod(shape)
        if self._entry_count > MAX_ENTRIES:
            problem = f"brings the tables to {self._entry_count:,} entries; the limit is {MAX_ENTRIES:,}."
            raise ParseError(line, problem, name)
        definition = self._definitions[name] = NodeDefinition(name, parents, shape, line)
        return definition

    def build_network(self) -> ParsedNetwork:
        """Validate the graph and the table entries. The parsers have already checked the shapes."""
        if not self.states:
            raise ParseError(1, "the file declares no nodes.")
        nodes = {}
        for name, states in self.states.items():
            definition = self._definitions.get(name)
            if definition is None or definition.table is None:
                raise ParseError(self._lines[name], "has no table.", name)
            label = sanitize_label(self.labels[name]) if self.labels.get(name) else None
            nodes[name] = create_unvalidated_node(
                states, definition.table, tuple(definition.parents), label, self.positions.get(name)
            )
        try:
            graph = Graph(nodes)
            for name, states in self.states.items():
                if len(set(states)) < len(states):  # A string never marks a missing value.
                    validate_states(name, states)
            tables = validate_float_tables({name: node.table for name, node in nodes.items()}, nodes)
        except NodeError as error:
            raise ParseError(self._find_error_line(error), str(error)) from None
        if names := format_values(self.utilities, len(self.utilities)):
            warnings.warn(
                f"only the chance nodes were read; the utility nodes {names} were skipped.",
                skip_file_prefixes=(str(Path(__file__).parents[1]),),
                stacklevel=2,
            )
        return {name: replace_table(node, tables[name]) for name, node in nodes.items()}, graph

    def _find_error_line(self, error: NodeError) -> int:
        definition, states = self._definitions[error.node], self.states[error.node]
        if error.row and definition.row_lines:
            row_index = int(np.ravel_multi_index(error.row, definition.shape[:-1]))
            return definition.row_lines.get(row_index, definition.line)
        return self._lines[error.node] if len(set(states)) < len(states) else definition.line
