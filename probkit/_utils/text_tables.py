"""Labelled tables as text, for `summary()`."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

_MAX_ROWS, _MAX_COLUMNS = 30, 12


class Summary(str):
    """A string that a prompt or a notebook displays without quotes or escapes."""

    def __repr__(self) -> str:
        return str(self)


def join_summary(*parts: str) -> Summary:
    """Join the parts with blank lines."""
    return Summary("\n\n".join(parts))


def format_table(title: str, values: Any, rows: Iterable[Any], columns: Iterable[Any]) -> str:
    """Format `values[row][column]` under a title. A long or wide table is truncated."""
    rows, columns = list(rows), list(columns)
    lines = [["", *map(str, columns[:_MAX_COLUMNS])]]
    for name, row in zip(rows[:_MAX_ROWS], values, strict=False):
        lines.append([str(name), *map(_format_entry, row[:_MAX_COLUMNS])])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    truncation_notes = [
        f"… and {len(names) - max_count} more {noun}"
        for names, max_count, noun in ((rows, _MAX_ROWS, "rows"), (columns, _MAX_COLUMNS, "columns"))
        if len(names) > max_count
    ]
    return "\n".join([title, *(_align_entries(line, widths) for line in lines), *truncation_notes])


def _format_entry(value: Any) -> str:
    return f"{value:.5g}" if isinstance(value, float | np.floating) else str(value)


def _align_entries(entries: Sequence[str], widths: Sequence[int]) -> str:
    return "  ".join([entries[0].ljust(widths[0]), *map(str.rjust, entries[1:], widths[1:], strict=True)])
