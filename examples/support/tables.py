"""CSV tables in a stated format. A field that is not a number is an error, never a reason to skip it."""

import csv
import re
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]

_MISSING = {"", "na", "n/a", "nan", "null"}
_SUMMARY_LABEL = re.compile(r"((grand |sub-?)?totals?\b.*|sum|mean|average):?", re.IGNORECASE)


def read_table(path: Path, options: Namespace) -> Table:
    """Read a table in the format that the options of `Parser.add_table_options` state."""
    return Table(path, options.separator, options.decimal, options.header)


class Table:
    """A UTF-8 CSV file. `header=None` means a header row, and rejects one that could be data."""

    def __init__(
        self, path: Path, separator: str = ",", decimal: str = ".", header: bool | None = None
    ) -> None:
        self.path, self._decimal = path, decimal
        self._number_pattern = re.compile(
            rf"[+-]?([0-9]+[{decimal}]?[0-9]*|[{decimal}][0-9]+)([eE][+-]?[0-9]+)?"
        )
        rows = _read_rows(path, separator)
        first_line = next(line for line, row in rows.items() if row)
        width = len(rows[first_line])
        # In a table of one column, a blank line is a missing field: skipping it would shift a series.
        rows = {line: row or [""] for line, row in rows.items() if row or width == 1}
        names = [""] * width
        if header is not False:
            names, rows = rows[first_line], {line: row for line, row in rows.items() if line > first_line}
        for name in names if header is None else []:
            if self._number_pattern.fullmatch(name) or name.casefold() in _MISSING - {""}:
                raise ValueError(
                    f"{path}, line {first_line}: {name!r} could be a column name or a value. "
                    "Pass --header if this line holds names, or --no-header if it holds data."
                )
        if not rows:
            raise ValueError(f"{path} has a header but no rows of data.")
        for line, row in rows.items():
            if len(row) != width:
                raise ValueError(
                    f"{path}, line {line}: the first row has {width} fields, and this one {len(row)}. "
                    f"Remove any title or notes, and pass --separator if it is not {separator!r}."
                )
        self._lines, self._columns = list(rows), dict[str, list[str]]()
        for index, fields in enumerate(zip(*rows.values(), strict=True)):
            name = names[index] or f"column {index + 1}"
            if name in self._columns:
                raise ValueError(f"{path} has two columns named {name!r}. Rename one.")
            self._columns[name] = list(fields)
            self._reject_summary_row(name)
        # R and pandas write the row numbers first, under an empty name.
        self._default_columns = list(self._columns)[header is not False and not names[0] :]

    def __len__(self) -> int:
        return len(self._lines)

    def resolve_column(self, column: str) -> str:
        """Return the name of a column given by its name, in any letter case, or by its number from 1."""
        names = list(self._columns)
        matches = [name for name in names if name.casefold() == column.casefold()]
        if column in names or len(matches) == 1:
            return column if column in names else matches[0]
        if column.isdecimal() and 1 <= int(column) <= len(names):
            return names[int(column) - 1]
        raise ValueError(f"{self.path} has no column {column!r}. Its columns are {_format_names(names)}.")

    def select_column(self, column: str | None, excluded: Sequence[str] = ()) -> str:
        """Return the name of the column that the user chose, or of the only one."""
        if column is not None:
            return self.resolve_column(column)
        if len(names := [name for name in self._default_columns if name not in excluded]) != 1:
            raise ValueError(
                f"{self.path} has the columns {_format_names(list(self._columns))}, but one is needed. "
                "Choose it with --column."
            )
        return names[0]

    def read_points(
        self, columns: Sequence[str] | None, excluded: Sequence[str] = ()
    ) -> dict[str, FloatArray]:
        """Return {name: values} for two or more columns: those chosen, or all."""
        names = [name for name in self._default_columns if name not in excluded]
        names = list(dict.fromkeys(map(self.resolve_column, columns))) if columns else names
        if len(names) < 2:
            raise ValueError(
                f"{self.path} gives the columns [{_format_names(names)}], but points need two or more. "
                "Check --separator and --columns."
            )
        try:
            points = {name: self.read_numbers(name) for name in names}
        except ValueError as error:
            raise ValueError(f"{error} To leave a column out, list the others in --columns.") from None
        print(f"{self.path.name}: {len(self):,} points in the columns {_format_names(names)}.")
        return points

    def read_labels(self, column: str) -> list[str]:
        """Return a column as text, with no field missing."""
        name = self.resolve_column(column)
        if "" in self._columns[name]:
            raise self._create_error(
                name, self._columns[name].index(""), "is empty, but every row needs a label"
            )
        return self._columns[name]

    def read_numbers(self, column: str, allow_missing: bool = False) -> FloatArray:
        """Return a column as floats, with NaN for a missing field."""
        name, values = self.resolve_column(column), []
        for row, field in enumerate(self._columns[name]):
            if field.casefold() in _MISSING:
                if not allow_missing:
                    raise self._create_error(name, row, "marks a missing value. Fill it in or remove the row")
                values.append(np.nan)
            elif self._number_pattern.fullmatch(field) and np.isfinite(
                value := float(field.replace(",", "."))
            ):
                values.append(value)
            else:
                example = f"-1234{self._decimal}5 (see --separator and --decimal)"
                raise self._create_error(name, row, f"is not a finite number such as {example}")
        if np.isnan(values).all():
            raise ValueError(f"{self.path} has no values in {name!r}.")
        return np.array(values)

    def _reject_summary_row(self, name: str) -> None:
        """Reject a row of totals by its label, since its values are valid numbers."""
        fields = self._columns[name]
        for label in filter(_SUMMARY_LABEL.fullmatch, dict.fromkeys(fields)):
            if fields.count(label) == 1:  # A repeated label is a category.
                raise self._create_error(
                    name, fields.index(label), "is not a number and marks a summary row. Remove it"
                )

    def _create_error(self, name: str, row: int, problem: str) -> ValueError:
        field = self._columns[name][row][:40]
        return ValueError(f"{self.path}, line {self._lines[row]}: {field!r} in {name!r} {problem}.")


def _read_rows(path: Path, separator: str) -> dict[int, list[str]]:
    """Read the stripped fields by line number, up to the last row that is not empty."""
    rows = {}
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                rows[reader.line_num] = [field.strip().replace("−", "-") for field in row]
        except csv.Error as error:
            raise ValueError(
                f"{path}, line {reader.line_num}: {error}. Check its quotes and --separator."
            ) from None
        except UnicodeDecodeError:
            raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8').") from None
    last_line = max((line for line, row in rows.items() if any(row)), default=0)
    if not last_line:
        raise ValueError(f"{path} is empty.")
    return {line: [] if row == [""] else row for line, row in rows.items() if line <= last_line}


def _format_names(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:12])) + (f" and {len(names) - 12} more" if len(names) > 12 else "")
