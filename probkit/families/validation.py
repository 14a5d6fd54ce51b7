"""Checks of parameters and data that several families share."""

import math
from typing import Any

import numpy as np

from probkit._execution.dataset import Dataset
from probkit._execution.shards import Shard
from probkit._input.table import Table
from probkit._input.validation import validate_finite_array
from probkit._utils.arrays import BoolArray, FloatArray
from probkit._utils.errors import format_value
from probkit.families.base import FamilyBase, ProbabilityTables


def validate_column_parameter(value: Any, name: str) -> FloatArray:
    """Return `value` as a finite (K, columns) array. Shape (K,) means one column."""
    array = validate_finite_array(value, name)
    return validate_finite_array(array[:, None] if array.ndim == 1 else array, name, (None, None))


def require_dense(table: Table, family: FamilyBase) -> None:
    """Raise TypeError if `table` is sparse."""
    if table.is_sparse:
        raise TypeError(f"{type(family).__name__} does not take sparse data; pass X.toarray().")


def require_column_count(table: Table, family: FamilyBase) -> None:
    """Raise ValueError if the parameters of `family` are for a different number of columns."""
    if (expected := family._column_count) not in (None, table.width):
        raise ValueError(
            f"{table.label} has {table.width} columns, but the family's parameters are for {expected}."
        )


def require_observed_columns(data: Dataset) -> None:
    """Raise ValueError if a numeric column is entirely missing, so that nothing can be estimated from it."""
    if not (is_observed := data.reduce(_find_observed_columns)).all():
        column = int(is_observed.argmin())
        names = data.sample(1, np.random.default_rng(0)).rows.names
        raise ValueError(
            f"every value in column {format_value(names[column] if names else column)} of X is missing."
        )


def _find_observed_columns(shard: Shard) -> BoolArray:
    for table in shard.rows[:1], shard.rows:  # The first row is usually complete, which avoids a full scan.
        values = table.to_numeric_array(allow_missing=True)
        if table.is_sparse:
            missing_counts = np.bincount(values.indices[np.isnan(values.data)], minlength=table.width)
        else:
            missing_counts = np.isnan(values).sum(axis=0)
        if not missing_counts.any():
            break
    return missing_counts < len(table)


def describe_table_non_identifiability(tables: ProbabilityTables, n_components: int) -> str | None:
    """Return the reason that a mixture of independent finite columns is not identifiable, if one applies."""
    sizes = [len(values) for values, _ in tables]
    parameter_count = n_components * (sum(sizes) - len(sizes) + 1) - 1
    if parameter_count > (joint_count := math.prod(sizes) - 1):
        return (
            f"it has {parameter_count} free parameters, "
            f"but the joint table of its columns has only {joint_count}"
        )
    return "two categorical columns never determine their components" if len(sizes) == 2 else None
