"""Escaping of user-defined names for LaTeX."""

import re
from typing import Any

_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def escape_text(text: str) -> str:
    """Escape `text` for text mode, on one line: a blank line would end the enclosing formula."""
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", text).translate(_ESCAPES)


def format_name(value: Any) -> str:
    """Format a name for math mode: a single letter or a number unchanged, anything else as upright text."""
    text = str(value)
    return text if re.fullmatch(r"[A-Za-z]|[0-9]+", text) else rf"\text{{{escape_text(text)}}}"
