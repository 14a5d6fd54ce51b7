"""XMLBIF 0.3, and the draft before it that JavaBayes wrote."""

from collections.abc import Iterator, Mapping
from html import escape
from typing import Any
from xml.etree.ElementTree import Element

from probkit.bayesnet.formats.builder import NetworkBuilder, ParsedNetwork, create_unsupported_error
from probkit.bayesnet.formats.layout import find_position_property, format_point
from probkit.bayesnet.formats.writing import IdentifierRules, format_nodes
from probkit.bayesnet.formats.xml_tree import DECLARATION, get_line, get_only_child, get_text, parse_document
from probkit.bayesnet.node import Node

_NAME_RULES = IdentifierRules(r"(?! ).+(?<! )", "in XMLBIF it must be printable, with no space at either end")


def parse_network(content: bytes) -> ParsedNetwork:
    # The draft is older than XML's rule that the declaration is in lower case.
    """Parse the content of a file."""
    return parse_document(content.removeprefix(b'<?XML VERSION="1.0"?>'), "bif", _build_network)


def _build_network(root: Element) -> ParsedNetwork:
    network, builder = get_only_child(root, "network"), NetworkBuilder()
    for variable in network.findall("variable"):
        name, line = get_text(get_only_child(variable, "name")), get_line(variable)
        if variable.get("type", "").lower() == "utility":
            builder.utilities.append(name)
            continue
        for kind in (variable.get("type", "nature"), *map(get_text, variable.findall("type"))):
            if kind.lower() not in ("nature", "chance", "discrete"):
                raise create_unsupported_error(line, name, kind)
        builder.declare_node(
            name, [get_text(child) for child in variable if child.tag in ("outcome", "value")], line
        )
        builder.positions[name] = find_position_property(map(get_text, variable.findall("property")))
    for element in (child for child in network if child.tag in ("definition", "probability")):
        name = get_text(get_only_child(element, "for"))
        if name in builder.utilities:
            continue
        node = builder.define_node(name, list(map(get_text, element.findall("given"))), get_line(element))
        if element.findall("entry") or element.findall("default"):
            raise node.create_error(
                "has <ENTRY> or <DEFAULT> rows, which are not supported; give one <TABLE>."
            )
        table = get_only_child(element, "table", name)
        # The draft's <PROBABILITY> kept the order of BIF's tables.
        node.table = node.parse_flat_table(
            get_text(table).split(), get_line(table), child_slowest=element.tag == "probability"
        )
    return builder.build_network()


def render_network(nodes: Mapping[Any, Node]) -> Iterator[str]:
    """Yield the text of a file, in pieces."""
    formatted = format_nodes(nodes, _NAME_RULES, _NAME_RULES)
    yield f'{DECLARATION}<BIF VERSION="0.3">\n<NETWORK>\n<NAME>unknown</NAME>\n'
    for name, node in formatted.items():
        yield f'<VARIABLE TYPE="nature">\n{_format_elements("NAME", [name])}'
        yield _format_elements("OUTCOME", node.states)
        if node.position:
            yield _format_elements("PROPERTY", [f"position = {format_point(node.position, ', ')}"])
        yield "</VARIABLE>\n"
    for name, node in formatted.items():
        yield f"<DEFINITION>\n{_format_elements('FOR', [name])}{_format_elements('GIVEN', node.parents)}"
        yield "  <TABLE>" + "\n    ".join(node.rows) + "</TABLE>\n</DEFINITION>\n"
    yield "</NETWORK>\n</BIF>\n"


def _format_elements(tag: str, texts: list[str]) -> str:
    # No name contains a newline, so all can be escaped in one call.
    lines = escape("\n".join(texts), quote=False).replace("\n", f"</{tag}>\n  <{tag}>")
    return f"  <{tag}>{lines}</{tag}>\n" if texts else ""
