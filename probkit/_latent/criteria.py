"""The sample size of an information criterion."""

from typing import NamedTuple

import numpy as np

from probkit._execution.shards import Shard
from probkit._input import symbols
from probkit._input.table import Table
from probkit._utils.arrays import BoolArray


class ObservationCounts(NamedTuple):
    """Totals over the rows that have a positive weight and are not entirely missing."""

    row_count: int
    total_weight: float
    fractional_weight_count: int

    @property
    def weight_scale(self) -> float:
        """The divisor of the weights: 1 for integers, which are frequencies, and otherwise their mean."""
        return self.total_weight / self.row_count if self.fractional_weight_count else 1.0


def count_observations(shard: Shard) -> ObservationCounts:
    """Count the rows of a shard of tables that have an observed value or a known label."""
    is_observed = ~_find_missing_rows(shard.rows)
    for labels in shard.metadata.labels, shard.metadata.states:
        if labels is not None:
            is_observed |= ~_find_missing_values(labels)
    if (weights := shard.metadata.weights) is None:
        row_count = int(np.count_nonzero(is_observed))
        return ObservationCounts(row_count, float(row_count), 0)
    weights = weights[is_observed]
    return ObservationCounts(
        int(np.count_nonzero(weights)), float(weights.sum()), int(np.count_nonzero(weights % 1))
    )


def _find_missing_rows(table: Table) -> BoolArray:
    if table.is_sparse:
        cumulative_missing = np.append(0, np.isnan(table.values.data).cumsum())
        return np.asarray(np.diff(cumulative_missing[table.values.indptr]) == table.width)
    is_missing = np.ones(len(table), bool)
    for index in range(table.width):
        is_missing &= _find_missing_values(table.get_encoded_column(index))
        if not is_missing.any():
            break
    return is_missing


def _find_missing_values(column: np.ndarray | symbols.DictionaryEncodedColumn) -> BoolArray:
    if isinstance(column, symbols.DictionaryEncodedColumn):
        return np.append(symbols.find_missing(column.values), True)[column.codes]
    return symbols.find_missing(column)
