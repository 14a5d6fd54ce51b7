"""The boundaries of sequences in concatenated rows."""

from typing import Any

import numpy as np

from probkit._input import symbols, validation
from probkit._input.table import validate_row_vector
from probkit._utils.arrays import Array, IntArray
from probkit._utils.errors import format_value


def compute_sequence_bounds(n_rows: int, lengths: Any = None, groups: Any = None) -> IntArray:
    """Return the first row of each sequence, followed by `n_rows`."""
    if lengths is not None and groups is not None:
        raise ValueError("pass either lengths= or groups=, not both.")
    if groups is not None:
        groups = validate_row_vector(groups, "groups", n_rows)
        if groups.dtype == object:  # pandas' NA cannot be compared.
            groups = np.where(symbols.find_missing(groups), None, groups)
        starts = np.append(0, np.flatnonzero(groups[1:] != groups[:-1]) + 1)
        return compute_group_bounds(starts, groups[starts], n_rows)
    if lengths is None:
        return np.array([0, n_rows])
    lengths = validation.validate_finite_array(lengths, "lengths", (None,))
    is_invalid = (lengths < 1) | (lengths % 1 != 0)
    validation.raise_for_invalid_entries(
        lengths, is_invalid, "lengths", "a length must be a positive integer"
    )
    if lengths.sum() != n_rows:
        raise ValueError(f"lengths add up to {lengths.sum():.0f}, but X has {n_rows} rows.")
    return np.concatenate([[0], lengths.cumsum()]).astype(np.int64)


def compute_group_bounds(starts: IntArray, groups: Array, n_rows: int) -> IntArray:
    """Validate the `groups` that begin at the rows `starts`, and return the sequence bounds."""
    if (is_missing := symbols.find_missing(groups)).any():
        row = starts[is_missing.argmax()]
        raise ValueError(f"groups[{row}] is missing; every row needs the id of its sequence.")
    group_ids = groups.tolist()
    if len(set(group_ids)) < len(group_ids):
        first_rows: dict[Any, int] = {}
        for group, row in zip(group_ids, starts.tolist(), strict=True):
            if first_rows.setdefault(group, row) != row:
                raise ValueError(
                    f"group {format_value(group)} starts at row {first_rows[group]} and again at row {row}. "
                    "Sort the rows by group, then by time, so that each sequence is contiguous."
                )
    return np.append(starts, n_rows)
