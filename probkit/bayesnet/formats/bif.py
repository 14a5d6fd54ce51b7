"""BIF, the Interchange Format for Bayesian Networks (version 0.15), and its dialects.

A file is a series of blocks, and a block a series of statements that end in semicolons.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import chain, product
from math import prod
from operator import getitem
from typing import Any

import numpy as np

from probkit._utils.errors import format_values
from probkit.bayesnet.formats.builder import (
    NetworkBuilder,
    NodeDefinition,
    ParsedNetwork,
    ParseError,
    create_unsupported_error,
    format_excerpt,
)
from probkit.bayesnet.formats.layout import find_position_property, format_point
from probkit.bayesnet.formats.scanner import Scanner, compile_token, decode_text
from probkit.bayesnet.formats.writing import IdentifierRules, format_nodes
from probkit.bayesnet.node import Node

# Repeats are possessive (*+, ++) so that no input makes a pattern backtrack.
_STRING = r'"[^"\n]*+"'
_COMMENT = r"(?<!\w:)//.*|/\*(?s:.*?)(?:\*/|\Z)"  # The slashes of a URL do not start a comment.
_COMMENT_OR_PROPERTY = re.compile(
    rf"(?P<literal>{_STRING}|\]\s*+\{{)"  # This opens the states, of which one may be named "property".
    rf'|(?P<delimiter>[{{;])(?P<gap>(?:\s++|{_COMMENT})*+)(?P<property>property\b(?:[^;"]++|{_STRING}|")*+)'
    rf"|{_COMMENT}"
)
_BLANK_DELIMITERS = str.maketrans('{};"', "    ")
_BRACED = rf'\{{(?:[^{{}}"]++|{_STRING}|")*+\}}'
_KEYWORD = r"(network|variable|probability)(?![\w-])"
_FREE_TEXT = rf"(?:\s*+(?!{_KEYWORD})[^\n{{}};]++(?:[\n;]|\Z)|\s*+;)*+"  # Allowed between blocks.
_BETWEEN_BLOCKS = compile_token(_FREE_TEXT)
_USER_BLOCK_HEAD = compile_token(rf'(?!{_KEYWORD})(?:[^{{}};"]++|{_STRING})*+\{{')
_NEXT_BRACE = compile_token(rf'(?:[^{{}}"]++|{_STRING}|")*+([{{}}])')
_HEAD = compile_token(rf'{_KEYWORD}((?:[^{{}};"]++|{_STRING})*+)(?=\{{)')
_BODY = compile_token(rf'\{{((?:[^{{}}"]++|{_STRING}|"|{_BRACED})*+)\}}{_FREE_TEXT}')
_STATEMENT = re.compile(rf'(?:[^;"]++|{_STRING}|")++')
_TYPE = re.compile(r"type\s++(\w++)\s*+(?:\[\s*+(\d{1,18})\s*+\]\s*+\{(.*)\})?", re.DOTALL)
_WORD = re.compile(r'"([^"\n]*+)"|([^\s,|"]++)')
_BRACKETED_PHRASE = re.compile(r"(?:[(\[][^()\[\]]*+[)\]]|[^,])++")
_ENTRY = re.compile(r"(table|default|property)\b(.*)", re.DOTALL)

# Quoting would allow more characters, but other readers strip the quotes before they split a list.
_NAME_RULES = IdentifierRules(r'[^\s,;|(){}"\\]+', r'a BIF name has no spaces and none of ,;|(){}"\ in it')
_STATE_RULES = IdentifierRules(
    r'(?! )[^,;|(){}"\\]+(?<! )', r'a BIF state has no outer spaces and none of ,;|(){}"\ in it'
)


def parse_network(content: bytes) -> ParsedNetwork:
    """Parse the content of a file."""
    text = decode_text(content)
    if "/" in text or "property" in text:
        text = _COMMENT_OR_PROPERTY.sub(_mask_syntax, text)
    scanner = Scanner(text)
    builder, tables = NetworkBuilder(), []
    scanner.accept_token(_BETWEEN_BLOCKS)
    while not scanner.is_at_end:
        if scanner.accept_token(_USER_BLOCK_HEAD):
            _skip_block(scanner)
            continue
        line = scanner.line
        keyword, header = scanner.expect_token(_HEAD, "a network, variable or probability block").groups()
        body_line = scanner.line
        if not (match := scanner.accept_token(_BODY)):
            raise scanner.create_error(f"the block {format_excerpt(keyword + header)} to end with a brace")
        body = match[1]
        if keyword == "variable":
            name = header.strip().strip('"')
            builder.declare_node(name, _parse_states(name, body, body_line), line)
            if "position" in body:
                statements = (statement for statement, _ in _split_statements(body, body_line))
                builder.positions[name] = find_position_property(
                    text.removeprefix("property") for text in statements
                )
        elif keyword == "probability":
            tables.append((header.strip(), line, body, body_line))
    for header, line, body, body_line in tables:  # Last, because a table may come before its variables.
        name, *parents = _parse_family(header, line, builder)
        _parse_table(builder.define_node(name, parents, line), builder, body, body_line)
    return builder.build_network()


def _mask_syntax(match: re.Match[str]) -> str:
    """Mask a comment, or the delimiters in a property, which is free text up to its semicolon."""
    if match["literal"]:
        return match["literal"]
    if match["property"]:
        return (
            match["delimiter"]
            + "\n" * match["gap"].count("\n")
            + match["property"].translate(_BLANK_DELIMITERS)
        )
    return " " + "\n" * match[0].count("\n")


def _skip_block(scanner: Scanner) -> None:
    """Move past the rest of a user-defined block, whose opening brace has been consumed."""
    depth = 1
    while depth:
        depth += (
            1
            if scanner.expect_token(_NEXT_BRACE, "the closing brace of a user-defined block")[1] == "{"
            else -1
        )
    scanner.accept_token(_BETWEEN_BLOCKS)


def _split_statements(body: str, line: int) -> list[tuple[str, int]]:
    """Return each statement with the line that it starts on."""
    statements = []
    for text in _STATEMENT.findall(body) if '"' in body else body.split(";"):
        line += text.count("\n")
        if statement := text.lstrip():
            statements.append((statement, line - statement.count("\n") if "\n" in statement else line))
    return statements


def _split_words(text: str) -> list[str]:
    if '"' in text:
        return [quoted or bare for quoted, bare in _WORD.findall(text)]
    return text.replace(",", " ").replace("|", " ").split()


def _split_phrases(text: str) -> list[str]:
    """Split a list as pgmpy writes it: only commas separate, and names may contain spaces."""
    return list(map(str.strip, text.replace("|", ",").split(",")))


def _split_names(text: str, count: int) -> list[str]:
    """Split a list of names, preferring the dialect that yields `count` of them."""
    words = _split_words(text)
    if len(words) > count and '"' not in text:
        if len(phrases := _split_phrases(text)) == count:
            return phrases
        if len(phrases := _BRACKETED_PHRASE.findall(text)) == count:  # Intervals, such as (0, 30].
            return list(map(str.strip, phrases))
    return words


def _parse_states(name: str, body: str, body_line: int) -> list[str]:
    states: list[str] = []
    for statement, line in _split_statements(body, body_line):
        if statement.startswith("property"):
            continue
        match = _TYPE.fullmatch(statement.rstrip())
        if match and match[1] != "discrete":
            raise create_unsupported_error(line, name, match[1])
        if states or not match or not match[2]:
            expected = "one statement such as 'type discrete [2] {a, b};'"
            raise ParseError(line, f"needs {expected}; found {format_excerpt(statement)}.", name)
        states = _split_names(match[3], count := int(match[2]))
        if len(states) != count:
            raise ParseError(line, f"declares {count} states, but lists {len(states)}.", name)
    return states


def _parse_family(header: str, line: int, builder: NetworkBuilder) -> list[str]:
    """Return the child followed by its parents."""
    inside = header[1:-1]
    words = _split_words(inside)
    if not (words and header.startswith("(") and header.endswith(")")):
        raise ParseError(
            line, f"expected '(node | parents)' after 'probability'; found {format_excerpt(header)}."
        )
    phrases = _split_phrases(inside)
    return phrases if all(map(builder.states.__contains__, phrases)) else words


def _parse_table(node: NodeDefinition, builder: NetworkBuilder, body: str, body_line: int) -> None:
    labelled, entries, hint = [], {}, "Add it, or a 'default' row."
    for statement, line in _split_statements(body, body_line):
        if statement[0] == "(":
            labelled.append((statement, line))
        elif not (match := _ENTRY.match(statement)):
            raise node.create_error(
                f"needs a row, 'table' or 'default'; found {format_excerpt(statement)}.", line
            )
        elif match[1] == "property":
            if match[2].split()[:1] == ["function"]:
                hint = f"Rows left to a {format_excerpt(match[2])} are not supported."
        elif match[1] in entries:
            raise node.create_error(f"has a second {match[1]!r}.", line)
        else:
            entries[match[1]] = _split_words(match[2]), line
    if "table" in entries:
        if labelled:
            raise node.create_error(
                "has both a 'table' and single rows; keep one or the other.", labelled[0][1]
            )
        node.table = node.parse_flat_table(*entries["table"], child_slowest=True)
        return

    row_count, state_count = prod(node.shape[:-1]), node.shape[-1]
    node.row_lines, rows = _parse_labelled_rows(node, builder, labelled)
    default = None
    if "default" in entries:
        words, line = entries["default"]
        default = node.parse_numbers(words, state_count, line)
    elif len(rows) < row_count:
        labels = product(*(builder.states[parent] for parent in node.parents))
        label = next(label for row_index, label in enumerate(labels) if row_index not in rows)
        raise node.create_error(
            f"has no row for {_format_condition(node, label)}. {hint}" if label else "has no table."
        )
    row_indices = sorted(rows)
    try:
        table = node.parse_numbers(
            [*chain.from_iterable(map(rows.__getitem__, row_indices))], len(rows) * state_count
        )
    except ParseError:  # Parse again row by row, to find the line.
        for row_index, line in node.row_lines.items():
            node.parse_numbers(rows[row_index], state_count, line)
        raise
    if default is not None:
        listed_rows, table = table, np.tile(default, (row_count, 1))
        table[row_indices] = listed_rows.reshape(-1, state_count)
    node.table = table.reshape(node.shape)


def _parse_labelled_rows(
    node: NodeDefinition, builder: NetworkBuilder, statements: list[tuple[str, int]]
) -> tuple[dict[int, int], dict[int, list[str]]]:
    """Return {row index: line} and {row index: number tokens}."""
    offsets, stride = [], prod(node.shape[:-1])  # For each parent, {state: offset of the row index}.
    for parent, size in zip(node.parents, node.shape, strict=False):
        stride //= size
        offsets.append(dict(zip(builder.states[parent], range(0, size * stride, stride), strict=True)))
    lines: dict[int, int] = {}
    rows = {}
    parent_count, state_count = len(offsets), node.shape[-1]
    for statement, line in statements:
        header, _, values = statement.rpartition(")")  # The last one, since a state may hold parentheses.
        label, numbers = _split_names(header[1:], parent_count), values.replace(",", " ").split()
        if len(label) != parent_count or len(numbers) != state_count:
            expected = f"{parent_count} states in parentheses, {state_count} numbers and a semicolon"
            raise node.create_error(f"needs {expected} in each row; found {format_excerpt(statement)}.", line)
        try:
            row_index = sum(map(getitem, offsets, label, strict=True))
        except KeyError:
            axis = next(axis for axis, state in enumerate(label) if state not in offsets[axis])
            problem = f"the states of {node.parents[axis]!r} are {format_values(offsets[axis])}"
            raise node.create_error(
                f"has a row for {_format_condition(node, label)}, but {problem}.", line
            ) from None
        if row_index in lines:
            raise node.create_error(
                f"already has a row for {_format_condition(node, label)}, on line {lines[row_index]}.", line
            )
        lines[row_index], rows[row_index] = line, numbers
    return lines, rows


def _format_condition(node: NodeDefinition, label: Any) -> str:
    pairs = zip(node.parents, label, strict=True)
    return ", ".join(f"{parent} = {state!r}" for parent, state in pairs) or "no parents"


def render_network(nodes: Mapping[Any, Node]) -> Iterator[str]:
    """Yield the text of a file, in pieces."""
    formatted = format_nodes(nodes, _NAME_RULES, _STATE_RULES, ", ")
    states = {name: list(map(_quote_name, node.states)) for name, node in formatted.items()}
    yield "network unknown {\n}\n"
    for name, node_states in states.items():
        yield f"variable {_quote_name(name)} {{\n"
        yield f"  type discrete [ {len(node_states)} ] {{ {', '.join(node_states)} }};\n"
        if position := formatted[name].position:
            # pyAgrum rejects a property unless it is a name and one token.
            yield f'  property position = "{format_point(position, ", ")}";\n'
        yield "}\n"
    for name, node in formatted.items():
        if node.parents:
            yield f"probability ( {_quote_name(name)} | {', '.join(map(_quote_name, node.parents))} ) {{\n"
            labels = map(", ".join, product(*(states[parent] for parent in node.parents)))
            yield "  (" + ";\n  (".join(map(") ".join, zip(labels, node.rows, strict=True))) + ";\n"
        else:
            yield f"probability ( {_quote_name(name)} ) {{\n  table {node.rows[0]};\n"
        yield "}\n"


def _quote_name(name: str) -> str:
    """Quote a name only if necessary, since some readers do not support quotes."""
    return f'"{name}"' if " " in name or "//" in name or "/*" in name else name
