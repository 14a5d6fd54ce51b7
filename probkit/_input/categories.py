"""Inference of a column's categories: Categorical symbols, network states, HMM inputs and labels."""

import math
from collections.abc import Collection, Hashable
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from probkit._input import symbols
from probkit._utils.arrays import Array
from probkit._utils.errors import format_values

# Fractional values are categories only on a short scale, such as ratings from 0 to 10 in steps of 0.5.
_MAX_SCALE_SIZE, _MAX_DECIMAL_PLACES = 21, 3


class CategorySummary(NamedTuple):
    """The categories of some rows of a column. `Dataset.reduce` merges the summaries of shards."""

    observed: set[Hashable]
    #: The categories that the column's dtype declares, in order, including unused ones.
    declared: tuple[Hashable, ...] | None = None

    def merge(self, other: CategorySummary) -> CategorySummary:
        """Combine the summaries of two shards."""
        return CategorySummary(self.observed | other.observed, self.declared or other.declared)

    def infer_categories(self, column_description: str, remedy: str) -> tuple[Hashable, ...]:
        """Return the declared categories, or else the sorted observed values, which may be none.

        Continuous values raise a ValueError that starts with `column_description` ("column 'age' of X")
        and includes `remedy`, the caller's way to declare categories ("list them in symbols=").
        """
        if self.declared:
            return self.declared
        categories = symbols.sort_categories(self.observed)
        if _is_continuous(categories):
            examples = [value for value in categories if _is_fractional(value)][:3]
            raise ValueError(
                f"{column_description} is continuous: it has {len(categories)} distinct values, including "
                f"{format_values(examples)}. Bin it, as with pandas.cut. If these values are categories, "
                f"{remedy}, or use a categorical dtype."
            )
        return categories


def summarize_categories(column: Array | symbols.DictionaryEncodedColumn) -> CategorySummary:
    """Summarize one shard of a column, from `Table.get_encoded_column` or `Shard.metadata`."""
    declared = column.categories if isinstance(column, symbols.DictionaryEncodedColumn) else None
    return CategorySummary(symbols.find_distinct_values(column), declared)


def _is_continuous(values: Collection[Hashable]) -> bool:
    """Decide from the distinct values alone, so that the dtype and the row count have no effect."""
    fractional = [float(value) for value in values if _is_fractional(value)]  # type: ignore[arg-type]
    return bool(fractional) and (len(values) > _MAX_SCALE_SIZE or not all(map(_is_short_decimal, fractional)))


def _is_fractional(value: Hashable) -> bool:
    return isinstance(value, float | Decimal) and math.isfinite(value) and value != int(value)


def _is_short_decimal(value: float) -> bool:
    rounded = round(value, _MAX_DECIMAL_PLACES)
    return math.isclose(value, rounded, rel_tol=1e-12) or value == float(np.float32(rounded))
