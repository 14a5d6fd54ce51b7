"""GeNIe's XDSL: nodes with tables, deterministic nodes and noisy-MAX nodes."""

from collections.abc import Iterator, Mapping
from html import escape
from itertools import accumulate, pairwise
from math import prod
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from probkit._input.validation import validate_probabilities
from probkit._utils.arrays import FloatArray
from probkit._utils.errors import format_values
from probkit.bayesnet.formats.builder import (
    NetworkBuilder,
    NodeDefinition,
    ParsedNetwork,
    ParseError,
    create_unsupported_error,
    format_excerpt,
)
from probkit.bayesnet.formats.layout import parse_position
from probkit.bayesnet.formats.writing import FormattedNode, IdentifierRules, format_nodes
from probkit.bayesnet.formats.xml_tree import DECLARATION, get_line, get_only_child, get_text, parse_document
from probkit.bayesnet.graph.dag import Graph
from probkit.bayesnet.node import Node

_NAME_RULES = IdentifierRules(
    r"[^\W\d_]\w*", "an XDSL name is a letter, then letters, digits and underscores"
)
_STATE_RULES = IdentifierRules(r"\w+", "an XDSL state has only letters, digits and underscores")
_UTILITY_TAGS = ("utility", "mau")
_NODE_WIDTH, _NODE_HEIGHT = 80, 40  # For a position that is only a point.
_NODE_STYLE = (
    '<interior color="e5f6f7" /><outline color="000080" /><font color="000000" name="Arial" size="8" />'
)


def parse_network(content: bytes) -> ParsedNetwork:
    """Parse the content of a file."""
    return parse_document(content, "smile", _build_network)


def _build_network(root: Element) -> ParsedNetwork:
    if dynamic := root.findall("dynamic"):
        raise ParseError(
            get_line(dynamic[0]), "dynamic networks are not supported; unroll it in GeNIe first."
        )
    builder = NetworkBuilder()
    elements = [(element.get("id", ""), element) for element in get_only_child(root, "nodes")]
    builder.utilities = [name for name, element in elements if element.tag in _UTILITY_TAGS]
    elements = [(name, element) for name, element in elements if element.tag not in _UTILITY_TAGS]
    is_agrum = any(genie.get("app", "").startswith("aGrUM") for genie in root.iterfind("extensions/genie"))
    for element in root.iterfind("extensions/genie//node"):  # At any depth, since submodels nest.
        name = element.get("id", "")
        builder.labels[name] = element.findtext("name", "")
        builder.positions[name] = parse_position(element.findtext("position", ""), count=4)
    for name, element in elements:
        if element.tag not in ("cpt", "deterministic", "noisymax"):
            raise create_unsupported_error(get_line(element), name, element.tag)
        builder.declare_node(
            name, [state.get("id", "") for state in element.findall("state")], get_line(element)
        )
    for name, element in elements:
        parents = [parent for tag in element.findall("parents") for parent in get_text(tag).split()]
        node = builder.define_node(name, parents, get_line(element))
        if element.tag == "cpt":
            table = get_only_child(element, "probabilities", name)
            parse_table = node.parse_agrum_table if is_agrum else node.parse_flat_table
            node.table = parse_table(get_text(table).split(), get_line(table))
        elif element.tag == "deterministic":
            node.table = _parse_deterministic(node, get_only_child(element, "resultingstates", name), builder)
        else:
            node.table = _parse_noisy_max(
                node, element.findall("strengths"), get_only_child(element, "parameters", name)
            )
    return builder.build_network()


def _parse_deterministic(node: NodeDefinition, element: Element, builder: NetworkBuilder) -> FloatArray:
    positions = {state: index for index, state in enumerate(builder.states[node.name])}
    results, row_count = get_text(element).split(), prod(node.shape[:-1])
    if len(results) != row_count:
        raise node.create_error(
            f"needs {row_count} resulting states, but has {len(results)}.", get_line(element)
        )
    for state in results:
        if state not in positions:
            raise node.create_error(
                f"results in {format_excerpt(state)}; its states are {format_values(positions)}.",
                get_line(element),
            )
    table = np.zeros((row_count, node.shape[-1]))
    table[np.arange(row_count), [positions[state] for state in results]] = 1
    return table.reshape(node.shape)


def _parse_noisy_max(node: NodeDefinition, strengths: list[Element], parameters: Element) -> FloatArray:
    """Expand a noisy-MAX node: each parent, and a leak, draws a state, and the node takes the first.

    The parameters are one distribution for each state of each parent, then one for the leak. For each
    parent, the strengths list the state that each distribution belongs to; the default is state order.
    """
    *sizes, state_count = node.shape
    numbers = node.parse_numbers(
        get_text(parameters).split(), (sum(sizes) + 1) * state_count, get_line(parameters)
    )
    try:
        causes = validate_probabilities(numbers.reshape(-1, state_count), "parameters")
    except ValueError as error:
        raise node.create_error(f"has an invalid row: {error}", get_line(parameters)) from None
    tokens = [word for element in strengths for word in get_text(element).split()]
    order = (
        node.parse_numbers(tokens, sum(sizes))
        if strengths
        else [index for size in sizes for index in range(size)]
    )
    table = causes[-1]
    for parent, (start, stop) in zip(node.parents, pairwise([0, *accumulate(sizes)]), strict=True):
        if sorted(order[start:stop]) != list(range(stop - start)):
            raise node.create_error(
                f"has strengths that do not list each state of {parent!r} once.", get_line(strengths[0])
            )
        cause, others = causes[start:stop][np.argsort(order[start:stop])], table[..., None, :]
        # Sums of products only: differences of cumulative sums would lose small probabilities.
        table = others * (cause + _sum_tails(cause)) + cause * _sum_tails(others)
    return table


def _sum_tails(table: FloatArray) -> FloatArray:
    """Compute, for each state, the total probability of the states after it."""
    tails = np.zeros_like(table)
    tails[..., :-1] = np.cumsum(table[..., :0:-1], axis=-1)[..., ::-1]
    return tails


def render_network(nodes: Mapping[Any, Node]) -> Iterator[str]:
    """Yield the text of a file, in pieces."""
    formatted = format_nodes(nodes, _NAME_RULES, _STATE_RULES)
    graph, names = Graph(nodes), list(formatted)
    yield f'{DECLARATION}<smile version="1.0" id="Network" numsamples="10000">\n<nodes>\n'
    # Parents must come first. The declaration order is preserved if it is topological.
    is_sorted = all(parent < child for child, parents in enumerate(graph.parents) for parent in parents)
    for name in names if is_sorted else (names[index] for index in graph.topological_order):
        node = formatted[name]
        yield f'<cpt id="{name}">\n'
        yield from map('  <state id="{}" />\n'.format, node.states)
        if node.parents:
            yield f"  <parents>{' '.join(node.parents)}</parents>\n"
        yield f"  <probabilities>{' '.join(node.rows)}</probabilities>\n</cpt>\n"
    yield "</nodes>\n"
    if any(node.label or node.position for node in formatted.values()):
        yield from _render_layout(formatted)
    yield "</smile>\n"


def _render_layout(nodes: Mapping[str, FormattedNode]) -> Iterator[str]:
    yield '<extensions>\n<genie version="1.0" app="probkit" name="Network">\n'
    for name, node in nodes.items():
        yield f'<node id="{name}">\n  <name>{escape(node.label or name, quote=False)}</name>\n'
        yield f"  {_NODE_STYLE}\n"
        if node.position:
            left, top, *corner = map(round, node.position)
            right, bottom = corner or (left + _NODE_WIDTH, top + _NODE_HEIGHT)
            yield f"  <position>{left} {top} {right} {bottom}</position>\n"
        yield "</node>\n"
    yield "</genie>\n</extensions>\n"
