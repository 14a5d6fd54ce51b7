"""Derivations, steps and formulas, and their layout as text, LaTeX and Markdown."""

import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from itertools import accumulate
from typing import Any

from sympy import Expr

from probkit.symbolic.rendering.latex import LatexPrinter, escape_prose
from probkit.symbolic.rendering.text import TextPrinter

_TEXT, _LATEX = TextPrinter(), LatexPrinter()
_WIDTH = 100  # The terminal width in characters, and approximately that of a LaTeX page.
_INDENT = "      "
RELATIONS = ("=", "≥", "≤", ">", "<", "≠")
_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{amsmath}
\setlength{\parindent}{0pt}
\begin{document}"""


class Status(StrEnum):
    """The origin of a step.

    Attributes
    ----------
    DEFINED
        A definition, which is not checked.
    DERIVED
        Computed from the definitions, then checked.
    STATED
        Written explicitly, then checked as the step's reason describes.
    CHECK
        A numerical comparison.
    """

    DEFINED = "definition"
    DERIVED = "derived"
    STATED = "stated and checked"
    CHECK = "check"


class Formula:
    """A sequence of sympy expressions joined by signs. Long formulas wrap at the signs.

    Parameters
    ----------
    *parts : sympy.Expr or str
        Expressions alternating with signs, as in ``Formula(a, "=", b, "+", c)``. A sign is "+", "·",
        "=", "≥", "≤", ">", "<" or "≠".
    note : str, default=""
        A comment, printed in parentheses after the formula.

    Attributes
    ----------
    parts : tuple
        The expressions and signs.
    note : str
        The comment.
    """

    def __init__(self, *parts: Any, note: str = "") -> None:
        self.parts, self.note = parts, note

    @classmethod
    def join_terms(cls, left: Any, sign: str, terms: Iterable[Any], note: str = "") -> Formula:
        """Create an equation whose right side is a sequence of terms, factors or equal expressions.

        Parameters
        ----------
        left : sympy.Expr
            The left side.
        sign : {"+", "·", "="}
            The sign between consecutive terms.
        terms : iterable of sympy.Expr
            The terms of the right side, in printing order.
        note : str, default=""
            A comment, printed after the formula.

        Returns
        -------
        Formula
            The equation.
        """
        return cls(left, "=", *[part for term in terms for part in (sign, term)][1:], note=note)

    def _format_pieces(self, printer: TextPrinter) -> list[str]:
        """Return the first expression, then each sign together with the expression that follows it."""
        first, *rest = self.parts
        pieces = [printer(first)]
        for sign, part in zip(rest[::2], rest[1::2], strict=True):
            if sign == "+":
                pieces.append(printer.format_signed_term(part))
            else:
                pieces.append(f"{printer.format_sign(sign)} {printer(part, int(sign == '·'))}")
        return pieces

    def _wrap_lines(self, printer: TextPrinter, width: int) -> tuple[str, list[str]]:
        """Return the left side, and the wrapped lines that are aligned to its right."""
        (left, *pieces), (margin, *lengths) = (
            self._format_pieces(printer),
            map(len, self._format_pieces(_TEXT)),
        )
        is_long = margin + sum(lengths) + len(lengths) > width
        lines: list[str] = []
        line_length = 0
        for sign, piece, length in zip(self.parts[1::2], pieces, lengths, strict=True):
            if not lines or line_length + length >= width or (is_long and sign in RELATIONS and length > 3):
                lines.append(piece)
                line_length = margin + length + 1
            else:
                lines[-1] += " " + piece
                line_length += length + 1
        return left, lines or [""]

    def __str__(self) -> str:
        left, lines = self._wrap_lines(_TEXT, _WIDTH - len(_INDENT))
        text = f"{left} " + f"\n{' ' * len(left)} ".join(lines)
        if not self.note:
            return text.rstrip()
        fits = len(text.rpartition("\n")[2]) + len(self.note) + 6 <= _WIDTH - len(_INDENT)
        return text + ("    " if fits else "\n" + " " * (len(left) + 3)) + f"({self.note})"

    def __repr__(self) -> str:
        return str(self)

    def latex(self) -> str:
        """Format the formula as LaTeX.

        Returns
        -------
        str
            Rows of an ``aligned`` environment.
        """
        left, lines = self._wrap_lines(_LATEX, _WIDTH + 15)
        rows = f"{left} &" + " \\\\\n&".join(lines)
        if not self.note:
            return rows
        fits = len(str(self)) < 0.8 * _WIDTH
        return rows + (r" \qquad " if fits else " \\\\\n&\\qquad ") + _LATEX.format_text(f"({self.note})")


@dataclass(frozen=True)
class Step:
    """One step of a derivation.

    Parameters
    ----------
    title : str
        The heading.
    reason : str
        The justification.
    status : Status
        The origin of the step.
    formulas : sequence of Formula, default=()
        The formulas.
    table : sequence of sequence of str, default=()
        Rows of text. The first row is the header.
    check : callable, optional
        Receives the step and returns whether its `formulas` and `table` are true, as a `FormulaCheck`
        does. If it raises FloatingPointError, the step is labelled "not checked".
    measurement : str, default=""
        A result that depends on floating-point rounding. Only the text format includes it.
    """

    title: str
    reason: str
    status: Status
    formulas: Sequence[Formula] = ()
    table: Sequence[Sequence[str]] = ()
    check: Callable[[Step], bool] | None = field(default=None, compare=False, repr=False)
    measurement: str = ""

    @cached_property
    def _result(self) -> bool | FloatingPointError:
        """The result of `check`, or its error if every example overflowed or underflowed."""
        try:
            return self.check is None or bool(self.check(self))
        except FloatingPointError as error:
            return error

    @property
    def holds(self) -> bool:
        """False if the step fails its check, which runs on first access."""
        return self._result is not False

    @property
    def is_checked(self) -> bool:
        """False if the check could not evaluate any example. `holds` is then true."""
        return not isinstance(self._result, FloatingPointError)

    @property
    def _label(self) -> str:
        if not self.is_checked:
            return f"{'stated' if self.status is Status.STATED else self.status}: not checked"
        if not self.holds:
            return f"{self.status}: FAILED"
        return "check: passed" if self.status is Status.CHECK else str(self.status)

    def __str__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.table, strict=True)]
        rows = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in self.table]
        lines = [_wrap_line(line) for formula in self.formulas for line in str(formula).splitlines()]
        measurement = str(self._result) if isinstance(self._result, FloatingPointError) else self.measurement
        body = "\n".join([*lines, *rows, *filter(None, [measurement])])
        reason = textwrap.fill(self.reason, _WIDTH, initial_indent="   ", subsequent_indent="   ")
        return f"{self.title}  [{self._label}]\n{reason}\n{textwrap.indent(body, _INDENT)}".rstrip()

    def _format_aligned(self) -> str:
        rows = " \\\\[3pt]\n".join(formula.latex() for formula in self.formulas)
        return f"\\begin{{aligned}}\n{rows}\n\\end{{aligned}}"

    def latex(self) -> str:
        """Format the step as LaTeX.

        Returns
        -------
        str
            A paragraph with the formulas and the table.
        """
        parts = [
            rf"\paragraph{{{escape_prose(self.title)}}} \emph{{({self._label})}} {escape_prose(self.reason)}"
        ]
        if self.formulas:
            parts.append(f"\\[\n{self._format_aligned()}\n\\]")
        if self.table:
            # The braces keep a row that starts with [ or * from being an option of the \\ before it.
            header, *rows = ("{}" + " & ".join(map(escape_prose, row)) + r" \\" for row in self.table)
            begin = rf"\begin{{center}}\begin{{tabular}}{{{'l' * len(self.table[0])}}}"
            parts += [begin, header + r" \hline", *rows, r"\end{tabular}\end{center}"]
        return "\n".join(parts)

    def markdown(self) -> str:
        """Format the step as Markdown.

        Returns
        -------
        str
            A paragraph with the formulas between ``$$``, and the table.
        """
        parts = [f"**{_escape_markdown(self.title)}** *({self._label})*. {_escape_markdown(self.reason)}"]
        if self.formulas:
            parts.append(f"$$\n{self._format_aligned()}\n$$")
        if self.table:
            header, *rows = ("| " + " | ".join(map(_escape_markdown, row)) + " |" for row in self.table)
            parts.append("\n".join([header, "|---" * len(self.table[0]) + "|", *rows]))
        return "\n\n".join(parts)


@dataclass(frozen=True, repr=False)
class Derivation:
    """A titled sequence of steps. It prints as text, and a notebook displays it typeset.

    Attributes
    ----------
    title : str
        The heading.
    steps : sequence of Step
        The steps, in order.
    updates : dict of str to sympy.Expr
        The new value of each parameter that has a closed form, keyed by its name in the model.
    equations : dict of str to sympy.Expr
        For each parameter without a closed form, an expression that is zero at its new value.
    """

    title: str
    steps: Sequence[Step]
    updates: dict[str, Expr] = field(default_factory=dict)
    equations: dict[str, Expr] = field(default_factory=dict)

    @property
    def holds(self) -> bool:
        """Whether no step fails its check."""
        return all(step.holds for step in self.steps)

    def append_steps(self, *steps: Step, title: str | None = None) -> Derivation:
        """Return a copy with steps appended.

        Parameters
        ----------
        *steps : Step
            The steps to append.
        title : str, optional
            A new title.

        Returns
        -------
        Derivation
            The extended copy.
        """
        return replace(self, title=title or self.title, steps=[*self.steps, *steps])

    def __str__(self) -> str:
        steps = (f"{number}. {step}" for number, step in enumerate(self.steps, 1))
        return "\n\n".join([f"{self.title}\n{'=' * len(self.title)}", *steps])

    def __repr__(self) -> str:
        return str(self)

    def latex(self) -> str:
        """Format the derivation as LaTeX.

        Returns
        -------
        str
            A section that requires amsmath. `latex_document` creates a complete file.
        """
        return "\n\n".join(
            [rf"\section{{{escape_prose(self.title)}}}", *(step.latex() for step in self.steps)]
        )

    def markdown(self) -> str:
        """Format the derivation as Markdown.

        Returns
        -------
        str
            A section with its formulas between ``$$``.
        """
        return "\n\n".join([f"## {_escape_markdown(self.title)}", *(step.markdown() for step in self.steps)])

    def _repr_markdown_(self) -> str:
        return self.markdown()


def latex_document(derivations: Iterable[Derivation]) -> str:
    """Create a complete LaTeX file.

    Parameters
    ----------
    derivations : iterable of Derivation
        The derivations, one per section.

    Returns
    -------
    str
        The source for pdflatex, which supports only Latin and Greek symbol names.
    """
    return "\n\n".join([_PREAMBLE, *(derivation.latex() for derivation in derivations), r"\end{document}"])


def _wrap_line(line: str) -> str:
    """Wrap a formula's line, preferring a break before an operator at the minimum bracket depth."""
    width, margin = _WIDTH - len(_INDENT), len(line) - len(line.lstrip()) + 4
    depths = accumulate((character in "([") - (character in ")]") for character in line)
    breaks = [
        (line[index + 1 : index + 3] not in ("/ ", "+ ", "− ") and line[index - 1] != ";", depth, -index)
        for index, depth in enumerate(depths)
        if line[index] == " " and margin + 20 < index <= width < len(line)
    ]
    if not breaks:
        return line
    index = -min(breaks)[-1]
    return f"{line[:index]}\n{_wrap_line(' ' * margin + line[index + 1 :])}"


def _escape_markdown(text: str) -> str:
    """Escape Markdown syntax in `text`, and collapse whitespace."""
    return re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", " ".join(text.split()))
