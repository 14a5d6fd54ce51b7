"""Printing of expressions and text as LaTeX."""

import re
from collections.abc import Iterable
from typing import ClassVar, override

from sympy import Expr

from probkit._utils import latex
from probkit.symbolic.rendering.text import GREEK, TextPrinter, to_greek

#: The commands for the letters and signs that formulas and their reasons use.
_COMMANDS = {
    greek: "\\" + name
    for name, greek in GREEK.items()
    if (name.islower() and name not in ("lam", "lamda", "omicron"))
    or name in ("Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Phi", "Psi", "Omega")
} | {
    "ℓ": r"\ell", "≥": r"\ge", "≤": r"\le", "≠": r"\ne", "·": r"\cdot", "−": "-",
    "→": r"\to", "↓": r"\downarrow", "∑": r"\sum", "∏": r"\prod", "′": "'", "²": "^{2}", "ᵀ": r"^{\top}",
    "½": r"\tfrac{1}{2}",
}  # fmt: skip


class LatexPrinter(TextPrinter):
    """Prints expressions for LaTeX's math mode. User-defined names are escaped."""

    brackets: ClassVar[dict[str, str]] = {
        "(": r"\left({}\right)",
        "[": r"\left[{}\right]",
        "|": r"\left\lvert {}\right\rvert ",
        "√": r"\sqrt{{}}",
    }
    condition_separator = r" \mid "

    @override
    def format_sign(self, sign: str) -> str:
        return _COMMANDS.get(sign, sign) + " " * (sign not in "−ᵀ")

    @override
    def format_function_name(self, name: str) -> str:
        return " ".join(
            _COMMANDS.get(part) or rf"\operatorname{{{latex.escape_text(part)}}}" for part in name.split()
        )

    @override
    def format_text(self, text: str) -> str:
        return rf"\text{{{escape_prose(text)}}}"

    @override
    def join_factors(self, pieces: Iterable[str]) -> str:
        return r"\, ".join(pieces)

    @override
    def format_name(self, name: str, indices: list[str]) -> str:
        head, _, label = to_greek(name).partition("_")
        stem = head.rstrip("′²")
        superscripts = "".join(_COMMANDS[mark] for mark in head[len(stem) :])
        subscript = ",".join([*([_format_letter(label)] if label else []), *indices])
        return _format_letter(stem) + superscripts + (f"_{{{subscript}}}" if subscript else "")

    @override
    def format_big_operator(self, sign: str, index: Expr, first: Expr, last: Expr) -> str:
        if sign == "argmin":
            return rf"\operatorname*{{argmin}}_{{{self(index)}}}"
        return f"{_COMMANDS[sign]}_{{{self(index)}={self(first)}}}^{{{self(last)}}}"

    @override
    def format_power(self, base: str, exponent: Expr) -> str:
        has_exponent = "^" in base and not base.endswith(r"\right)")
        return f"{self.enclose('(', base) if has_exponent else base}^{{{self(exponent)}}}"

    @override
    def format_partial(self, numerator: str, denominator: str) -> str:
        return rf"\frac{{\partial {numerator}}}{{\partial {denominator}}}"

    @override
    def format_fraction(self, numerator_factors: list[Expr], denominator_factors: list[Expr]) -> str:
        numerator, denominator = (
            self(side[0]) if len(side) == 1 else self.format_factors(side)
            for side in (numerator_factors, denominator_factors)
        )
        return rf"\frac{{{numerator}}}{{{denominator}}}"


def escape_prose(text: str) -> str:
    """Escape `text` for LaTeX's text mode, with Greek letters and signs in math mode."""
    escaped = latex.escape_text(text).replace("--", "-{}-")
    return re.sub(f"[{''.join(_COMMANDS)}]", lambda sign: f"${{}}{_COMMANDS[sign[0]]}$", escaped)


def _format_letter(name: str) -> str:
    if name in _COMMANDS:
        return f"{{{_COMMANDS[name]}}}"
    return latex.format_name(name) if name.isascii() else rf"\text{{{escape_prose(name)}}}"
