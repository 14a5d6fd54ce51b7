"""Positions and labels of nodes as text. They only affect drawing, so a malformed one is ignored."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from probkit.bayesnet.node import Position

_POSITION_PROPERTY = re.compile(r"\s*+position\s*+=(.*)", re.DOTALL)
# Control characters, which XML excludes, and the surrogates that stand for bytes that are not UTF-8.
_INVALID_CHARACTER = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


def parse_position(text: str, count: int = 2) -> Position | None:
    """Parse `count` coordinates from text such as "(10, 20)". Return None if it is malformed."""
    try:
        position = tuple(map(float, re.findall(r"[^\s(),]+", text)))
    except ValueError:
        return None
    return position if len(position) == count and all(map(math.isfinite, position)) else None


def find_position_property(properties: Iterable[str]) -> Position | None:
    """Find the position among the properties of a BIF or XMLBIF variable."""
    matches = filter(None, map(_POSITION_PROPERTY.match, properties))
    return next((parse_position(match[1]) for match in matches), None)


def format_point(position: Position, separator: str) -> str:
    """Format the first two coordinates, in parentheses."""
    return f"({separator.join(repr(value).removesuffix('.0') for value in position[:2])})"


def flip_vertically(positions: Mapping[Any, Position | None]) -> dict[Any, Position]:
    """Mirror the points within their bounding box, so that flipping twice restores them."""
    points = {name: position for name, position in positions.items() if position}
    ordinates = [point[1] for point in points.values()]
    total = min(ordinates, default=0) + max(ordinates, default=0)
    return {name: (point[0], total - point[1]) for name, point in points.items()}


def sanitize_label(label: str) -> str:
    """Replace each character that a file cannot store by U+FFFD."""
    return _INVALID_CHARACTER.sub("\ufffd", label)
