"""The format-independent part of writing: validated identifiers and rows of numbers."""

import re
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from probkit._utils.arrays import FloatArray
from probkit._utils.errors import format_value
from probkit.bayesnet.formats.layout import sanitize_label
from probkit.bayesnet.node import Node, Position


class IdentifierRules:
    """The valid identifiers of a format: printable matches of `pattern`. `rule` describes it in errors."""

    def __init__(self, pattern: str, rule: str) -> None:
        self._matches, self._rule = re.compile(pattern).fullmatch, rule

    def format_names(self, names: Collection[Any], *node: Hashable) -> list[str]:
        """Convert node names, or the states of `node`, to distinct valid identifiers."""
        names_by_text: dict[str, Any] = {}
        for name in names:
            text = str(name)
            if text in names_by_text or not (text.isprintable() and self._matches(text)):
                description, suffix = (
                    ("state", f" of node {format_value(*node)}") if node else ("node name", "")
                )
                raise ValueError(
                    f"cannot write both {description}s {format_value(names_by_text[text])} and "
                    f"{format_value(name)}{suffix}: as text they are the same. Rename one."
                    if text in names_by_text
                    else f"cannot write the {description} {format_value(name)}{suffix}: {self._rule}. "
                    "Rename it, or use another format; XMLBIF has the fewest restrictions."
                )
            names_by_text[text] = name
        return list(names_by_text)


class FormattedNode(NamedTuple):
    """A node whose states, parents and table rows are text."""

    states: list[str]
    parents: list[str]
    rows: list[str]
    label: str | None
    position: Position | None


def format_nodes(
    nodes: Mapping[Any, Node], name_rules: IdentifierRules, state_rules: IdentifierRules, separator: str = " "
) -> dict[str, FormattedNode]:
    """Format every node, keyed by its identifier. `separator` joins the numbers of a row."""
    texts = dict(zip(nodes, name_rules.format_names(nodes), strict=True))
    tables = format_rows([node.table for node in nodes.values()], separator)
    return {
        texts[name]: FormattedNode(
            state_rules.format_names(node.states, name),
            [*map(texts.__getitem__, node.parents)],
            table,
            node.label and sanitize_label(node.label),
            node.position,
        )
        for (name, node), table in zip(nodes.items(), tables, strict=True)
    }


def format_rows(tables: Sequence[FloatArray], separator: str = " ") -> Iterator[list[str]]:
    """Yield the rows of each table, with the shortest digits that round-trip."""
    numbers = _format_floats(np.concatenate(tables, axis=None))
    for table in tables:
        state_count = table.shape[-1]
        yield list(map(separator.join, islice(zip(*[numbers] * state_count), table.size // state_count)))  # noqa: B905


def _format_floats(values: FloatArray) -> Iterator[str]:
    """Format floats. `repr` is slow, so if values repeat often, each distinct one is formatted once."""
    bits = values.view(np.int64)
    distinct, _ = np.unique(bits, return_counts=True)  # NumPy then sorts, which is faster than hashing.
    if len(distinct) > len(bits) // 3:
        return map(repr, values.data)
    texts = np.fromiter(map(repr, distinct.view(np.float64).tolist()), object, len(distinct))
    return iter(texts[distinct.searchsorted(bits)].tolist())
