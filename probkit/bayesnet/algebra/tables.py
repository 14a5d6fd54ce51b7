"""Validation and substitution for tables of fractions and sympy expressions."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import replace
from fractions import Fraction
from numbers import Integral, Real
from typing import Any

import numpy as np
import sympy

from probkit._input.validation import SUM_TOLERANCE
from probkit._utils.arrays import Array
from probkit._utils.errors import format_value, format_values
from probkit.bayesnet.node import Node, create_row_error, is_exact


def convert_to_exact(number: Any) -> Any:
    """Convert to a sympy expression in which each float is replaced by the decimal that it prints as."""
    if isinstance(number, sympy.Basic):
        return number.xreplace({atom: sympy.Rational(str(atom)) for atom in number.atoms(sympy.Float)})
    if isinstance(number, Integral | np.bool_):
        return sympy.Integer(int(number))
    return sympy.Rational(Fraction(str(number))) if math.isfinite(number) else sympy.nan


def validate_exact_table(name: Hashable, table: Array, nodes: Mapping[Any, Node]) -> Array:
    """Return the table as sympy expressions whose rows sum to exactly 1 for all values of the symbols."""
    validated = np.empty(table.shape, object)
    for row in np.ndindex(table.shape[:-1]):
        entries = list(map(convert_to_exact, table[row]))
        for entry, original in zip(entries, table[row], strict=True):
            if (
                not isinstance(entry, sympy.Expr)
                or entry.is_negative
                or (entry.is_number and not entry.is_real)
            ):
                problem = f"holds {format_value(original)}, which is not a probability"
                raise create_row_error(name, row, nodes, problem)
        total = sympy.Add(*entries)
        for simplify in sympy.cancel, sympy.simplify:
            total = total if total.is_number else simplify(total)
        if not total.is_number or abs(total - 1) > SUM_TOLERANCE:
            raise create_row_error(name, row, nodes, f"sums to {total}; it must sum to 1")
        validated[row] = entries if total == 1 else _normalize_row(entries, total)
    return validated


def _normalize_row(entries: list[Any], total: Any) -> list[Any]:
    """Normalize a row. If exactly one entry is a long decimal, such as 1 - 0.9, it absorbs the error."""
    is_long = [bool(e.is_Rational and e.p > 10**11 and e > abs(total - 1) * 10**9) for e in entries]
    if is_long.count(True) == 1:
        return [entry + (1 - total) * int(flag) for entry, flag in zip(entries, is_long, strict=True)]
    return [entry / total for entry in entries]


def replace_entry(table: Array, index: tuple[int, ...], value: int) -> Array:
    """Return `table` with one entry set and the rest of its row rescaled, or made uniform if it was zero."""
    table = table.copy()
    row = table[index[:-1]]
    if len(row) > 1:
        complement = 1 - table[index]
        row[:] = row * (1 - value) / complement if complement else sympy.Rational(1 - value, len(row) - 1)
        table[index] = sympy.Integer(value)
    return table


def find_free_symbols(nodes: Mapping[Any, Node]) -> list[Any]:
    """Return the symbols of all tables, sorted by name."""
    tables = [node.table for node in nodes.values() if node.table is not None and node.table.dtype == object]
    return sorted(
        {symbol for table in tables for entry in table.flat for symbol in entry.free_symbols}, key=str
    )


def substitute_symbols(nodes: Mapping[Any, Node], values: Mapping[Any, Any]) -> dict[Any, Node]:
    """Substitute `values`. The new tables hold floats, unless a symbol remains or a value is exact."""
    free_symbols = find_free_symbols(nodes)
    replacements: dict[Any, Any] = {}
    for key, value in values.items():
        matches = [s for s in free_symbols if s == key or (isinstance(key, str) and str(s) == key)]
        if not matches:
            raise ValueError(
                f"unknown symbol {format_value(key)}. "
                f"The tables have {format_values(free_symbols) or 'none'}."
            )
        if not isinstance(value, Real) and not is_exact(value):
            raise TypeError(
                f"the value of {key} must be a number or a sympy expression; got {format_value(value)}."
            )
        replacements |= dict.fromkeys(matches, convert_to_exact(value))
    is_numeric = len(replacements) == len(free_symbols) and not any(map(is_exact, values.values()))

    def substitute_entry(entry: Any) -> Any:
        entry = convert_to_exact(entry).xreplace(replacements)
        return (float(entry) if entry.is_real else math.nan) if is_numeric else entry

    substitute_table = np.frompyfunc(substitute_entry, 1, 1)
    return {
        name: node if node.table is None else replace(node, table=substitute_table(node.table))
        for name, node in nodes.items()
    }
