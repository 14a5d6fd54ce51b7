"""Hugin's NET language: blocks of `attribute = value;` for the net, each node and each potential."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from probkit._input.validation import SUM_TOLERANCE
from probkit._utils.arrays import FloatArray
from probkit.bayesnet.formats.builder import (
    NetworkBuilder,
    NodeDefinition,
    ParsedNetwork,
    ParseError,
    create_unsupported_error,
    format_excerpt,
)
from probkit.bayesnet.formats.layout import flip_vertically, format_point, parse_position
from probkit.bayesnet.formats.limits import MAX_DEPTH
from probkit.bayesnet.formats.scanner import Scanner, compile_token, decode_text, strip_comments
from probkit.bayesnet.formats.writing import IdentifierRules, format_nodes
from probkit.bayesnet.node import Node

# Repeats are possessive (*+, ++) so that no input makes a pattern backtrack.
_STRING = r'"(?:[^"\\]++|\\[\s\S])*+"?'
_CLASS = compile_token(r"class\s++\w++\s*+\{")
_HEAD = compile_token(
    r"net\s*+\{"
    r"|potential\s*+\((?P<child>[^(){}|]*+)(?:\|(?P<parents>[^(){}|]*+))?\)\s*+\{"
    r"|(?P<kind>(?:discrete|continuous)\s++\w++|node|decision|utility|function|instance|temporal)"
    r"\s++(?P<name>[^\s{}:]++)\s*+(?:\{|(?=:))"
)
_PLAIN_ATTRIBUTE = rf'([^\s={{}};"]++)\s*+=((?:[^;"{{}}=]++|{_STRING})*+);'
_EXPRESSION_ATTRIBUTE = rf'(model_data)\s*+=((?:[^;"{{}}]++|{_STRING})*+);'  # Only these may contain "=".
_CLASS_ATTRIBUTE = compile_token(_PLAIN_ATTRIBUTE)
_ATTRIBUTE = compile_token(
    rf"(?:{_PLAIN_ATTRIBUTE}|{_EXPRESSION_ATTRIBUTE})\s*+(\}})?|(\}})"
)  # Or the end of the block, or both.
_CLOSE = compile_token(r"\}")
_ITEM = re.compile(rf'({_STRING})|([^\s(),"]++)')
_ALL_BUT_PARENTHESES = bytes(set(range(256)).difference(b"()"))
_LABEL_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_EXCESSIVE_NESTING = "(" * (MAX_DEPTH + 1)

_NAME_RULES = IdentifierRules(
    r"[A-Za-z_][A-Za-z0-9_]*", "a NET name is a letter, then letters, digits and underscores"
)
_STATE_RULES = IdentifierRules(r'[^"\\]+', "a NET state is printable, with no double quote or backslash")

Attributes = dict[str, tuple[str, int]]  # The value and the line of each.
_ABSENT = "", 0


def parse_network(content: bytes) -> ParsedNetwork:
    """Parse the content of a file."""
    text = decode_text(content)
    scanner = Scanner(strip_comments(text, _STRING, "%.*") if "%" in text else text)
    builder, potentials = NetworkBuilder(), []
    in_class = scanner.accept_token(_CLASS)  # A class with no instances in it is a plain network.
    while not (scanner.accept_token(_CLOSE) if in_class else scanner.is_at_end):
        if in_class and scanner.accept_token(_CLASS_ATTRIBUTE):
            continue
        line = scanner.line
        head = scanner.expect_token(_HEAD, "a net, node or potential block")
        if head["kind"] == "utility":
            builder.utilities.append(head["name"])
            _parse_attributes(scanner, head["name"])
        elif name := head["name"]:
            if head["kind"].split() not in (["node"], ["discrete", "node"]):
                raise create_unsupported_error(line, name, head["kind"])
            attributes = _parse_attributes(scanner, name)
            builder.declare_node(name, _parse_states(attributes), line)
            builder.labels[name] = _parse_label(attributes.get("label", _ABSENT)[0])
            builder.positions[name] = parse_position(attributes.get("position", _ABSENT)[0])
        elif head["child"] is not None:
            if len((name := head["child"].strip()).split()) > 1:
                raise ParseError(
                    line, f"a joint potential of {format_excerpt(name)} is not supported; is a | missing?"
                )
            potentials.append(
                (name, _split_items(head["parents"] or ""), line, _parse_attributes(scanner, name))
            )
        else:
            _parse_attributes(scanner, None)
    if not scanner.is_at_end:
        raise ParseError(scanner.line, "a file may hold only one class, and nothing after it.")
    for name, parents, line, attributes in potentials:
        if name not in builder.utilities:
            node = builder.define_node(name, parents, line)
            node.table = _parse_table(node, attributes)
    builder.positions.update(flip_vertically(builder.positions))  # Hugin's y axis points up.
    return builder.build_network()


def _parse_attributes(scanner: Scanner, node: str | None) -> Attributes:
    attributes: Attributes = {}
    while True:
        line = scanner.line
        match = scanner.expect_token(_ATTRIBUTE, "'attribute = value;' or a closing brace", node)
        if key := match[1] or match[3]:
            if key in ("states", "data") and key in attributes:
                raise ParseError(line, f"has a second {key!r}.", node)
            attributes[key] = match[2] or match[4] or "", line
        if match[5] or match[6]:
            return attributes


def _split_items(text: str) -> list[str]:
    items = [bare or quoted[1:-1] for quoted, bare in _ITEM.findall(text)]
    return [re.sub(r'\\(["\\])', r"\1", item) for item in items] if "\\" in text else items


def _parse_label(text: str) -> str:
    label = "".join(quoted[1:-1] for quoted, _ in _ITEM.findall(text))
    return re.sub(r'\\(["\\n])', lambda match: "\n" if match[1] == "n" else match[1], label)


def _parse_states(attributes: Attributes) -> list[str]:
    """Return the state labels, or the state values if every label is empty."""
    if any(labels := _split_items(attributes.get("states", _ABSENT)[0])):
        return labels
    subtype, values = (_split_items(attributes.get(key, _ABSENT)[0]) for key in ("subtype", "state_values"))
    if subtype == ["boolean"]:
        return ["false", "true"]
    if subtype == ["interval"]:
        return [f"{low}-{high}" for low, high in pairwise(values)]
    return values or [str(position) for position in range(len(labels))]


def _parse_table(node: NodeDefinition, attributes: Attributes) -> FloatArray:
    if not attributes:
        return np.full(node.shape, 1 / node.shape[-1])  # In Hugin, an empty potential is uniform.
    if "data" not in attributes:
        raise node.create_error("has no 'data' in its potential. Expressions (model_data) are not supported.")
    text, line = attributes["data"]
    nesting = text.encode(errors="replace").translate(None, _ALL_BUT_PARENTHESES).decode()
    if _EXCESSIVE_NESTING in nesting:
        raise node.create_error(f"has data nested more than {MAX_DEPTH} deep, which is the limit.", line)
    table = node.parse_flat_table(text.replace("(", " ").replace(")", " ").replace(",", " ").split(), line)
    # A list may be flat, but a fully nested one must match the shape.
    is_fully_nested = nesting.startswith("(" * table.ndim)
    if nesting.count("(") != nesting.count(")") or (
        is_fully_nested and nesting != _build_nesting("()", node.shape)
    ):
        raise node.create_error(f"has parentheses in its data that do not fit the shape {node.shape}.", line)
    return _normalize_weights(table) if table.item(table.argmax()) >= 1 else table


def _build_nesting(row: str, shape: tuple[int, ...]) -> str:
    """Build the sequence of parentheses of a fully nested table."""
    for length in reversed(shape[:-1]):
        row = f"({row * length})"
    return row


def _normalize_weights(table: FloatArray) -> FloatArray:
    """Normalize rows of weights, such as (10 90). Other rows are left for validation."""
    is_positive = table > 0  # Any other entry stays unchanged, so that validation can quote it.
    with np.errstate(over="ignore"):
        sums = table.sum(axis=-1, keepdims=True, where=is_positive)
    if sums.item(sums.argmax()) <= 1 + SUM_TOLERANCE:
        return table
    is_weights = (table >= 1).any(axis=-1, keepdims=True) & (sums > 1 + SUM_TOLERANCE) & (sums < np.inf)
    return np.divide(table, sums, out=table, where=is_weights & is_positive)


def render_network(nodes: Mapping[Any, Node]) -> Iterator[str]:
    """Yield the text of a file, in pieces."""
    formatted = format_nodes(nodes, _NAME_RULES, _STATE_RULES)
    positions = flip_vertically({name: node.position for name, node in formatted.items()})
    yield "net\n{\n}\n"
    for name, node in formatted.items():
        states = '" "'.join(node.states)
        yield f"node {name}\n{{\n"
        if node.label:
            yield f'  label = "{node.label.translate(_LABEL_ESCAPES)}";\n'
        if name in positions:
            yield f"  position = {format_point(tuple(map(round, positions[name])), ' ')};\n"
        yield f'  states = ("{states}");\n}}\n'
    for name, node in formatted.items():
        lists = node.rows  # These lack their outer parentheses.
        for parent in reversed(node.parents):
            groups = zip(*[iter(lists)] * len(formatted[parent].states), strict=True)
            lists = [f"({group})" for group in map(")\n    (".join, groups)]
        family = f"{name} | {' '.join(node.parents)}" if node.parents else name
        yield f"potential ({family})\n{{\n  data = ({lists[0]});\n}}\n"
