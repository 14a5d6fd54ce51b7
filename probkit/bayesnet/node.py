"""A node of a network, and the errors that refer to one."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np

from probkit._utils.arrays import Array
from probkit._utils.errors import format_value

#: (x, y), or the box (left, top, right, bottom). The y axis points down.
type Position = tuple[float, ...]


@dataclass(frozen=True, init=False, eq=False)
class Node:
    """A discrete variable and its conditional probability table.

    Parameters
    ----------
    states : iterable of hashable, or None
        The states, in order. With None, `BayesNet.fit` infers them from the data.
    table : array-like of shape (n_parent_states, ..., n_states), optional
        Numbers, fractions or sympy expressions. A pandas table is aligned by its labels.
        With None, `BayesNet.fit` estimates it.
    parents : iterable of hashable, optional
        The names of the parents, in the order of the axes of `table`.
    label : str, optional
        The caption that network editors show. It affects no result, and ``==`` ignores it.
    position : tuple of float, optional
        (x, y) or (left, top, right, bottom), with y pointing down. Like `label`, it is only for drawing.

    Attributes
    ----------
    states : tuple
        The states. Empty if they are not specified.
    table : array-like or None
        In `BayesNet.nodes`, a validated read-only ndarray.
    parents : tuple
        The names of the parents.
    label : str or None
        The caption.
    position : tuple of float or None
        The coordinates.
    """

    states: tuple[Hashable, ...]
    table: Any
    parents: tuple[Hashable, ...]
    label: str | None = field(default=None, repr=False)
    position: Position | None = field(default=None, repr=False)

    def __init__(
        self,
        states: Iterable[Any] | None,
        table: Any = None,
        parents: Iterable[Any] = (),
        *,
        label: str | None = None,
        position: Iterable[float] | None = None,
    ) -> None:
        if not isinstance(label, str | None):
            raise TypeError(f"label must be a string or None; got {format_value(label)}.")
        states = _validate_names(() if states is None else states, "states")
        vars(self).update(states=states, table=table, parents=_validate_names(parents, "parents"))
        vars(self).update(label=label, position=None if position is None else _validate_position(position))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Node)
            and (self.states, self.parents) == (other.states, other.parents)
            and np.array_equal(self.table, other.table)
        )


def create_unvalidated_node(
    states: tuple[Hashable, ...],
    table: Any,
    parents: tuple[Hashable, ...],
    label: str | None,
    position: Position | None,
) -> Node:
    """Create a node from fields that are already valid, skipping the constructor's checks."""
    node = object.__new__(Node)
    vars(node).update(states=states, table=table, parents=parents, label=label, position=position)
    return node


def replace_table(node: Node, table: Array) -> Node:
    """Return a copy of `node` with a valid `table`, which becomes read-only."""
    table.flags.writeable = False
    return create_unvalidated_node(node.states, table, node.parents, node.label, node.position)


def is_exact(number: Any) -> bool:
    """Return whether `number` is a fraction or a sympy expression, without importing sympy."""
    return isinstance(number, Fraction) or hasattr(number, "free_symbols")


class NodeError(ValueError):
    """An invalid node. If one row of its table is invalid, `row` holds the parents' state indices."""

    def __init__(self, message: str, node: Hashable = None, row: tuple[int, ...] | None = None) -> None:
        super().__init__(message)
        self.node, self.row = node, row


def create_row_error(
    name: Hashable, row: Sequence[Any], nodes: Mapping[Any, Node], problem: str
) -> NodeError:
    """Create an error that identifies a row of a node's table by its parents' states."""
    condition = ", ".join(
        f"{parent} = {format_value(nodes[parent].states[index])}"
        for parent, index in zip(nodes[name].parents, row, strict=True)
    )
    location = f"the row of node {format_value(name)}" + (f" for {condition}" if condition else "")
    return NodeError(f"{location} {problem}.", name, tuple(map(int, row)))


def _validate_position(position: Any) -> Position:
    values = tuple(position) if isinstance(position, Iterable) else ()
    if len(values) not in (2, 4) or not all(isinstance(v, Real) and math.isfinite(v) for v in values):
        raise ValueError(
            "position must be finite numbers (x, y) or (left, top, right, bottom); "
            f"got {format_value(position)}."
        )
    return tuple(map(float, values))


def _validate_names(names: Any, parameter: str) -> tuple[Hashable, ...]:
    # A string would be split into characters, and a set has no order for the table's axes.
    if isinstance(names, str | bytes | set | frozenset) or not isinstance(names, Iterable):
        raise TypeError(f"{parameter} must be a list of names, in order; got {format_value(names)}.")
    validated = tuple([name.item() if isinstance(name, np.generic) else name for name in names])
    try:
        hash(validated)
    except TypeError:
        raise TypeError(
            f"{parameter} must be hashable names; got {format_value(names)}. "
            "The order is Node(states, table, parents)."
        ) from None
    return validated
