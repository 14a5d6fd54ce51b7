"""The format of the UAI competitions: a stream of numbers, in which nodes and states have no names."""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from probkit._utils.arrays import FloatArray
from probkit.bayesnet.formats.builder import NetworkBuilder, ParsedNetwork, ParseError, format_excerpt
from probkit.bayesnet.formats.scanner import decode_text
from probkit.bayesnet.formats.writing import format_rows
from probkit.bayesnet.node import Node

# The format has no comments. aGrUM adds the node's name to each scope, which identifies its files.
_AGRUM_SCOPE = re.compile(r"^\d[\d ]*\d   # \S", re.MULTILINE)


class _TokenStream:
    """The whitespace-separated tokens of a file, with their line numbers."""

    def __init__(self, text: str) -> None:
        self._tokens: list[str] = []
        self._line_ends = []
        self._position = 0
        for line in text.rstrip().split("\n"):
            self._tokens += line.partition("#")[0].split()  # aGrUM writes comments.
            self._line_ends.append(len(self._tokens))

    @property
    def line(self) -> int:
        return min(bisect_right(self._line_ends, self._position) + 1, len(self._line_ends))

    @property
    def remaining_count(self) -> int:
        return len(self._tokens) - self._position

    def read_tokens(self, count: int) -> list[str]:
        tokens = self._tokens[self._position : self._position + count]
        self._position += len(tokens)
        return tokens

    def read_integer(self, description: str) -> int:
        token = self._tokens[self._position] if self.remaining_count else ""
        if not (token.isdecimal() and len(token) <= 18):
            actual = format_excerpt(token) if token else "the end of the file"
            raise ParseError(self.line, f"expected {description}, as an integer; found {actual}.")
        self._position += 1
        return int(token)


def parse_network(content: bytes) -> ParsedNetwork:
    """Parse the content of a file."""
    text = decode_text(content)
    stream, builder = _TokenStream(text), NetworkBuilder()
    line, kind = stream.line, "".join(stream.read_tokens(1))
    if kind.upper() == "MARKOV":
        raise ParseError(line, "this is a Markov network; only Bayesian networks (BAYES) are supported.")
    if kind.upper() != "BAYES":
        raise ParseError(line, f"expected BAYES; found {format_excerpt(kind)}.")

    total_state_count = 0
    for name in range(stream.read_integer("the number of nodes")):
        line, state_count = stream.line, stream.read_integer(f"the number of states of node {name}")
        total_state_count += state_count
        if total_state_count > stream.remaining_count:  # Each state takes at least one entry of a table.
            raise ParseError(
                line, f"declares {state_count:,} states, and the file is too short for that.", name
            )
        builder.declare_node(name, range(state_count), line)

    nodes = []
    for table in range(stream.read_integer("the number of tables")):
        line, size = stream.line, stream.read_integer(f"the number of nodes in table {table}")
        scope = [stream.read_integer(f"a node of table {table}") for _ in range(size)]
        if not scope:
            raise ParseError(line, f"table {table} is over no nodes.")
        nodes.append(builder.define_node(scope[-1], scope[:-1], line))
    is_agrum = "#" in text and len(_AGRUM_SCOPE.findall(text)) == len(nodes)
    for node in nodes:
        node.line = stream.line
        tokens = stream.read_tokens(stream.read_integer(f"the size of the table of node {node.name}"))
        node.table = node.parse_agrum_table(tokens) if is_agrum else node.parse_flat_table(tokens)
    if stream.remaining_count:
        raise ParseError(
            stream.line,
            f"expected nothing after the last table; found {format_excerpt(*stream.read_tokens(1))}.",
        )
    return builder.build_network()


def render_network(nodes: Mapping[Any, Node]) -> Iterator[str]:
    """Yield the text of a file, in pieces."""
    indices = {name: index for index, name in enumerate(_order_names(nodes))}
    yield f"BAYES\n{len(nodes)}\n{' '.join(str(len(nodes[name].states)) for name in indices)}\n{len(nodes)}\n"
    for name in indices:
        scope = [indices[member] for member in (*nodes[name].parents, name)]
        yield f"{len(scope)} {' '.join(map(str, scope))}\n"
    tables = [_reorder_table(name, nodes) for name in indices]
    for table, lines in zip(tables, format_rows(tables), strict=True):
        yield f"\n{table.size}\n" + "\n".join(lines) + "\n"


def _reorder_table(name: Any, nodes: Mapping[Any, Node]) -> FloatArray:
    """Return a node's table, with the states along each axis in the order of `_order_names`."""
    table = nodes[name].table
    for axis, member in enumerate((*nodes[name].parents, name)):
        states = nodes[member].states
        if (order := _order_names(states)) != states:
            table = table.take(list(map(states.index, order)), axis)
    return table


def _order_names(names: Collection[Any]) -> tuple[Any, ...]:
    """Return the names in index order. Names that are already 0, 1, ... keep those indices."""
    return tuple(sorted(names) if set(names) == set(range(len(names))) else names)
