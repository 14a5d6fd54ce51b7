"""XML parsing to ElementTree elements with line numbers, and with lower-case tags and attribute names."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from probkit.bayesnet.formats.builder import ParsedNetwork, ParseError
from probkit.bayesnet.formats.limits import MAX_DEPTH

DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'

_LINE_ATTRIBUTE = "at line"  # It contains a space, so it cannot collide with an XML attribute.
_FIRST_CHUNK_SIZE = 2**15


def parse_document(
    content: bytes, tag: str, build_network: Callable[[Element], ParsedNetwork]
) -> ParsedNetwork:
    """Apply `build_network` to the root element, which must have this tag.

    Recording line numbers doubles the parsing time, so it is done in a second pass, after an error.
    """
    with suppress(ParseError):
        return build_network(_parse_root(content, tag, with_lines=False))
    return build_network(_parse_root(content, tag, with_lines=True))


def get_line(element: Element) -> int:
    """Return the element's line number, or 1 if it was not recorded."""
    return int(element.get(_LINE_ATTRIBUTE, 1))


def get_text(element: Element) -> str:
    """Return the element's stripped text, without that of its children."""
    if len(element):
        return "".join(filter(None, [element.text, *(child.tail for child in element)])).strip()
    return (element.text or "").strip()


def get_only_child(element: Element, tag: str, node: str | None = None) -> Element:
    """Return the child with this tag, of which there must be exactly one."""
    if len(children := element.findall(tag)) != 1:
        problem = f"one <{tag}> in <{element.tag}>; found {len(children)}."
        raise ParseError(get_line(element), f"{'needs' if node else 'expected'} {problem}", node)
    return children[0]


def _parse_root(content: bytes, tag: str, with_lines: bool) -> Element:
    parser, builder = expat.ParserCreate(), TreeBuilder()

    def start_element(name: str, attributes: dict[str, str]) -> None:
        builder.start(name, attributes | {_LINE_ATTRIBUTE: str(parser.CurrentLineNumber)})

    def reject_entity(name: str, *_: Any) -> None:
        # An entity can expand without bound, or refer to another file.
        raise ParseError(
            parser.CurrentLineNumber, f"the entity {name!r} is not supported; replace it by its text."
        )

    parser.buffer_text = parser.specified_attributes = True
    parser.StartElementHandler = start_element if with_lines else builder.start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = reject_entity
    [root] = _feed_parser(parser, content, builder.start("document", {}))
    # The parser is in a reference cycle with the handlers, so it must not keep the tree alive.
    parser.StartElementHandler = parser.EndElementHandler = parser.CharacterDataHandler = None
    for element in root.iter():
        element.tag = element.tag.lower()
        if attributes := element.items():
            element.attrib = {name.lower(): value for name, value in attributes}
    if root.tag != tag:
        raise ParseError(
            get_line(root), f"expected <{tag}>; found <{root.tag}>. Pass format= if it is another format."
        )
    return root


def _feed_parser(parser: expat.XMLParserType, content: bytes, document: Element) -> Element:
    """Parse in chunks of growing size, so that excessive nesting is detected early."""
    start, stop = 0, _FIRST_CHUNK_SIZE
    try:
        while start <= len(content):
            parser.Parse(content[start:stop], stop > len(content))
            _check_depth(document)
            start, stop = stop, 8 * stop
    except ParseError:
        raise
    except expat.ExpatError as error:
        problem = f"{expat.ErrorString(error.code)} at column {error.offset + 1}"
        raise ParseError(error.lineno, f"the XML cannot be parsed: {problem}.") from None
    except (LookupError, ValueError) as error:
        raise ParseError(1, f"the declared encoding cannot be read ({error}); save it as UTF-8.") from None
    return document


def _check_depth(document: Element) -> None:
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        if not (level := [child for parent in filter(len, level) for child in parent]):
            return
    raise ParseError(get_line(level[0]), f"elements are nested past the limit of {MAX_DEPTH}.")
