"""The canonical order of the components or states that neither specified values nor labels distinguish."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from probkit._utils.arrays import FloatArray, IntArray
from probkit.families import Family


def find_exchangeable(
    family: Family,
    tables: Mapping[str, FloatArray | None],
    names: Sequence[Hashable],
    observed_labels: Collection[Hashable],
) -> list[list[int]]:
    """Find the groups of unlabelled components whose permutation leaves every specified value unchanged.

    `tables` holds the model's specified probability tables: vectors, and transitions shaped (U, K, K).
    """
    if family._is_complete:
        return []
    component_count, values = len(names), family.parameters
    component_values = [
        values[name].reshape(component_count, -1) for name in family._get_component_counts() if name in values
    ]
    for value in tables.values():
        if value is not None and value.ndim == 1:
            component_values.append(value)
        elif value is not None and not _is_symmetric_in_states(value):
            return []
    groups: dict[tuple[bytes, ...], list[int]] = {}
    for index, name in enumerate(names):
        if name not in observed_labels:
            groups.setdefault(tuple(value[index].tobytes() for value in component_values), []).append(index)
    return [group for group in groups.values() if len(group) > 1]


def find_canonical_order(
    family: Family, groups: Sequence[list[int]], component_count: int
) -> IntArray | None:
    """Find the permutation that sorts each group by the family's keys, or None if they are sorted."""
    keys = family._compute_sort_keys().reshape(component_count, -1)
    first_keys, order = keys[:, 0].tolist(), None
    for group in groups:
        if all(first_keys[a] < first_keys[b] for a, b in pairwise(group)):
            continue
        # A text model has thousands of key columns, so use only enough of them to break all ties.
        key_count = 1
        while key_count < keys.shape[1] and _has_duplicate_rows(keys[group, :key_count]):
            key_count *= 8
        if (sorted_group := np.take(group, np.lexsort(keys[group, :key_count].T[::-1]))).tolist() != group:
            order = np.arange(component_count) if order is None else order
            order[group] = sorted_group
    return order


@dataclass
class SortedProblem[Parameters]:
    """An EM problem whose M-step also sorts the components.

    Sorting only at the end would change the order of summation in a resumed fit, and so its last bits.
    """

    problem: Any
    sort_components: Callable[[Parameters], Parameters]

    def run_m_step(self, parameters: Parameters, statistics: Any) -> Parameters:
        """Run the wrapped problem's M-step, and sort the result."""
        return self.sort_components(self.problem.run_m_step(parameters, statistics))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.problem, name)


def _has_duplicate_rows(array: FloatArray) -> bool:
    return len({row.tobytes() for row in array}) < len(array)


def _is_symmetric_in_states(transitions: FloatArray) -> bool:
    """Test whether each table has one value on its diagonal and one value elsewhere."""
    is_diagonal = np.eye(transitions.shape[-1], dtype=bool)
    parts = transitions[:, is_diagonal], transitions[:, ~is_diagonal]
    return all((part == part[:, :1]).all() for part in parts)
