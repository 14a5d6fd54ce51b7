"""Validation, conversion and formatting of conditional probability tables."""

from bisect import bisect_right
from collections.abc import Hashable, Iterable, Mapping
from itertools import accumulate, pairwise, product
from numbers import Real
from typing import Any

import numpy as np

from probkit._input import symbols
from probkit._input.validation import SUM_TOLERANCE
from probkit._utils import text_tables
from probkit._utils.arrays import Array
from probkit._utils.errors import format_value, format_values
from probkit.bayesnet.node import Node, NodeError, create_row_error, is_exact, replace_table


def validate_nodes(nodes: Mapping[Any, Node]) -> dict[Any, Node]:
    """Return the nodes with normalized read-only tables, which are all floats or all exact.

    Every parent must be in `nodes`, which `Graph` checks.
    """
    tables = {}
    for name, node in nodes.items():
        validate_states(name, node.states)
        if node.table is not None:
            tables[name] = _convert_to_array(name, nodes)
    if any(table.dtype == object for table in tables.values()):
        from probkit.bayesnet.algebra.tables import validate_exact_table

        tables = {name: validate_exact_table(name, table, nodes) for name, table in tables.items()}
    else:
        tables = validate_float_tables(tables, nodes)
    return {
        name: replace_table(node, tables[name]) if name in tables else node for name, node in nodes.items()
    }


def validate_states(name: Hashable, states: Iterable[Any]) -> None:
    """Raise `NodeError` for a state that is repeated or that marks a missing value."""
    try:
        symbols.validate_categories(states, f"the states of node {format_value(name)}")
    except (TypeError, ValueError) as error:
        raise NodeError(str(error), name) from None


def validate_float_tables(tables: Mapping[Any, Array], nodes: Mapping[Any, Node]) -> dict[Any, Array]:
    """Validate and normalize all tables in one array, since NumPy's call overhead dominates small ones."""
    entries = np.concatenate([np.empty(0), *tables.values()], axis=None, dtype=np.float64)
    sizes = [table.size for table in tables.values()]
    bounds = [0, *accumulate(sizes)]

    def create_error(entry_index: int, problem: str) -> NodeError:
        table_index = bisect_right(bounds, entry_index) - 1
        name = list(tables)[table_index]
        row = np.unravel_index(entry_index - bounds[table_index], tables[name].shape)[:-1]
        return create_row_error(name, row, nodes, problem)

    if not (is_valid := (entries >= 0) & (entries < 1e300)).all():
        index = int(is_valid.argmin())
        raise create_error(index, f"holds {format_value(entries[index])}, which is not a probability")
    row_lengths = np.array([table.shape[-1] for table in tables.values()], np.intp)
    row_lengths = row_lengths.repeat(np.array(sizes, np.intp) // row_lengths)
    row_starts = row_lengths.cumsum() - row_lengths
    row_sums = np.add.reduceat(entries, row_starts)
    errors = np.abs(row_sums - 1)
    if (is_unnormalized := errors > SUM_TOLERANCE).any():
        row = is_unnormalized.argmax()
        raise create_error(row_starts[row], f"sums to {row_sums[row]:.6g}; it must sum to 1")
    # A row that sums to 1 up to rounding stays unchanged, bit for bit.
    entries /= np.where(errors > 1e-13, row_sums, 1.0).repeat(row_lengths)
    entries.flags.writeable = False
    spans = zip(tables.items(), pairwise(bounds), strict=True)
    return {name: entries[start:stop].reshape(table.shape) for (name, table), (start, stop) in spans}


def has_exact_tables(nodes: Mapping[Any, Node]) -> bool:
    """Return whether validated nodes have exact tables. The first table decides, as all have one dtype."""
    return next((node.table.dtype == object for node in nodes.values() if node.table is not None), False)


def convert_to_floats(nodes: dict[Any, Node]) -> dict[Any, Node]:
    """Convert the fractions of validated nodes to floats. Raise `ValueError` if there are symbols."""
    if not has_exact_tables(nodes):
        return nodes
    from probkit.bayesnet.algebra.tables import find_free_symbols, substitute_symbols

    if free_symbols := find_free_symbols(nodes):
        raise ValueError(
            f"this method needs numeric tables, but they have the symbols {format_values(free_symbols)}. "
            f"Give them values first, as in net.subs({{{free_symbols[0]}: 0.5}})."
        )
    return validate_nodes(substitute_symbols(nodes, {}))


def format_node_table(name: Hashable, nodes: Mapping[Any, Node]) -> str:
    """Format a node's table, with a row for each combination of its parents' states."""
    node = nodes[name]
    title = f"P({name} | {', '.join(map(str, node.parents))})" if node.parents else f"P({name})"
    if node.table is None:
        return f"{title} has no table yet."
    combinations = product(*(nodes[parent].states for parent in node.parents))
    labels = [", ".join(map(str, states)) for states in combinations]
    return text_tables.format_table(title, node.table.reshape(len(labels), -1), labels, node.states)


def _convert_to_array(name: Hashable, nodes: Mapping[Any, Node]) -> Array:
    """Convert a node's table to an array of the required shape: of objects only if an entry is exact."""
    node = nodes[name]
    family = (*node.parents, name)
    shape = tuple(len(nodes[member].states) for member in family)
    if 0 in shape:
        stateless = family[shape.index(0)]
        raise NodeError(
            f"node {format_value(name)} has a table, so {format_value(stateless)} needs its states.", name
        )
    try:
        table = np.asarray(node.table)
    except ValueError:
        table = None
    if table is None or table.shape != shape:
        raise NodeError(
            f"the table of node {format_value(name)} must have shape {shape}, for the states of "
            f"{format_values(family)} in that order; "
            + ("its rows differ in length." if table is None else f"got {table.shape}."),
            name,
        )
    if table.dtype.kind not in "biuf":
        table = np.array(node.table, dtype=object, order="C")
    for axis, labels in enumerate(getattr(node.table, "axes", ())):
        table = table.take(_align_labels(list(labels), name, family[axis], nodes), axis)
    if table.dtype != object:
        return table
    for index, entry in np.ndenumerate(table):
        if not isinstance(entry, Real) and not is_exact(entry):
            problem = f"holds {format_value(entry)}, which is not a number, a fraction or a sympy expression"
            raise create_row_error(name, index[:-1], nodes, problem)
    return table if any(map(is_exact, table.flat)) else table.astype(np.float64)


def _align_labels(
    labels: list[Any], name: Hashable, member: Hashable, nodes: Mapping[Any, Node]
) -> list[int]:
    """Return the index of each state of `member` along an axis of a pandas table, labelled or not."""
    states = nodes[member].states
    if set(labels) == set(states):
        return list(map(labels.index, states))
    if labels == list(range(len(states))):
        return labels
    raise NodeError(
        f"the table of node {format_value(name)} has the labels {format_values(labels)} where it needs "
        f"the states of {format_value(member)}: {format_values(states)}. "
        "Relabel it, or pass its values as an array.",
        name,
    )
