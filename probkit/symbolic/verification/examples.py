"""Small random examples of a symbolic model, with values rounded so that a counterexample is readable."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sympy import Symbol

from probkit._utils.arrays import Array, FloatArray, IntArray
from probkit.symbolic.density.domains import Domain, Structured
from probkit.symbolic.derivation.model import DensityContext, Leaf, SymbolicModel, Variable
from probkit.symbolic.derivation.rules import Limit
from probkit.symbolic.verification.evaluation import Evaluator, get_name


@dataclass
class Example:
    """A value for every size, parameter and observation, by the name of its symbol."""

    model: SymbolicModel
    values: dict[str, Any]

    def create_evaluator(self) -> Evaluator:
        """Return an evaluator of the values, the densities and the derived E-step."""
        return Evaluator(self.values, self.model.densities + self.model.expectations)

    def get_variable_shape(self, variable: Variable) -> tuple[int, ...]:
        """Return the shape of the table of `variable`."""
        return tuple(
            self.values[size.name]
            for size in (*(last for _, _, last in variable.limits), *variable.entry_shape)
        )

    def get_index_sizes(self, limits: Iterable[Limit]) -> dict[Symbol, int]:
        """Return the size of each index in `limits`."""
        return {index: self.values[last.name] for index, _, last in limits}

    def get_shape(self, context: DensityContext) -> tuple[int, ...]:
        """Return the number of rows, and of components at each level of nesting down to `context`."""
        return tuple(self.get_index_sizes(context.limits).values())

    def reshape_parameter(self, variable: Variable, table: FloatArray) -> FloatArray:
        """Reshape `table` for the numeric model, in which nested components share one axis."""
        axis_count = variable.component_axis_count
        return table.reshape(-1, *table.shape[axis_count:]) if axis_count else table

    @property
    def parameters(self) -> dict[str, FloatArray]:
        """Copies of the parameters, in the names and shapes of the numeric model."""
        return {
            name: self.reshape_parameter(variable, self.values[get_name(variable.symbol)]).copy()
            for name, variable in self.model.parameters.items()
        }

    def _decode_data(self, variable: Variable) -> Array:
        table = self.values[get_name(variable.symbol)]
        if variable.domain is not Structured.ONE_HOT:
            return np.array(table)
        codes = table.argmax(axis=1)
        return codes if variable.categories is None else np.array([*variable.categories, None])[codes]

    @property
    def X(self) -> Any:
        """The data for the numeric model: an array, or a dict of columns for `Independent`."""
        if None in self.model.data:
            return self._decode_data(self.model.data[None])
        columns: dict[Any, Array] = {}
        for key, variable in self.model.data.items():
            values = self._decode_data(variable)
            columns.update(
                zip(key if isinstance(key, tuple) else [key], values.reshape(len(values), -1).T, strict=True)
            )
        return columns

    @property
    def fit_keywords(self) -> dict[str, Array]:
        """The keyword arguments of `fit` that accompany X."""
        return {} if self.model.inputs is None else {"inputs": self._decode_data(self.model.inputs)}


def draw_example(
    model: SymbolicModel, rng: np.random.Generator, sizes: Mapping[Symbol, int] | None = None
) -> Example:
    """Return a random example. `sizes` overrides the model's default example sizes."""
    return _sample_user_data(_draw_values(model, rng, sizes or {}), rng)


def draw_small_example(
    model: SymbolicModel, rng: np.random.Generator, row_count: int, component_count: int
) -> Example:
    """Return an example of floats with at most three columns, symbols or members, each symbol occurring."""
    rows, components, *others = model.sizes
    sizes = {rows: row_count, components: component_count} | {s: min(model.sizes[s], 3) for s in others}
    example = _draw_values(model, rng, sizes)
    for variable in model.data.values():
        table = example.values[get_name(variable.symbol)] = 1.0 * example.values[get_name(variable.symbol)]
        if variable.domain is Structured.ONE_HOT:
            table[: table.shape[1]] = np.eye(table.shape[1])[:row_count]
    return example


def draw_overlapping_example(
    model: SymbolicModel,
    rng: np.random.Generator,
    row_count: int,
    component_count: int,
    uses_family_values: bool = False,
) -> Example:
    """Return a small example in which the components of a user-defined family are close to each other.

    No row is then in a component's far tail, where a formula such as 1 + erf(x) rounds to zero. The
    components are near a random value or, if `uses_family_values`, near `_get_typical_value`.
    """
    example = draw_small_example(model, rng, row_count, component_count)
    user_leaves = [leaf for leaf in model.leaves if leaf.family is not None]
    for name, variable in model.parameters.items():
        leaf = next((leaf for leaf in user_leaves if leaf.density.has(variable.symbol)), None)
        if leaf is not None and isinstance(domain := variable.domain, Domain):
            coordinates = domain.to_unconstrained(example.values[get_name(variable.symbol)])
            first = coordinates[(0,) * variable.component_axis_count]
            typical = _get_typical_value(leaf, name, domain) if uses_family_values else None
            center = first if typical is None else domain.to_unconstrained(typical)
            example.values[get_name(variable.symbol)] = domain.from_unconstrained(
                center + 0.1 * (coordinates - first)
            )
    return _sample_user_data(example, rng)


def _get_typical_value(leaf: Leaf, name: str, domain: Domain) -> float | None:
    """Return the family's first value of `name` or, for an unbounded parameter, the support's midpoint."""
    values = {leaf.context.get_full_name(key): value for key, value in leaf.family.parameters.items()}
    if values.get(name) is not None:
        return float(np.ravel(values[name])[0])
    data = leaf.context.model.data.get(leaf.context.key)
    if domain.is_unbounded and data is not None and isinstance(support := data.domain, Domain):
        midpoint = (support.low + support.high) / 2
        return midpoint if math.isfinite(midpoint) else None
    return None


def _draw_values(model: SymbolicModel, rng: np.random.Generator, sizes: Mapping[Symbol, int]) -> Example:
    scalars = {**model.sizes, **sizes, **model.constants}
    example = Example(model, {symbol.name: value for symbol, value in scalars.items()})
    for variable in [*model.parameters.values(), *model.data.values(), *filter(None, [model.inputs])]:
        example.values[get_name(variable.symbol)] = _draw_table(
            variable.domain, example.get_variable_shape(variable), rng
        )
    return example


def _sample_user_data(example: Example, rng: np.random.Generator) -> Example:
    """Sample the data of user-defined families, whose density may be negligible elsewhere."""
    model = example.model
    if leaves := [
        leaf for leaf in model.leaves if leaf.family is not None and leaf.context.key in model.data
    ]:
        row_count, component_count = example.get_shape(model.root)
        components = rng.integers(component_count, size=row_count)
        for leaf in leaves:
            _sample_data(example, leaf, components, rng)
    return example


def _sample_data(example: Example, leaf: Leaf, components: IntArray, rng: np.random.Generator) -> None:
    """Replace the data of `leaf` with a sample from its family, if its `sample` returns distinct numbers."""
    data, parameters = example.model.data[leaf.context.key], example.parameters
    names = {name: leaf.context.get_full_name(name) for name in leaf.family.parameters}
    if not isinstance(data.domain, Domain) or not parameters.keys() >= set(names.values()):
        return
    family = leaf.family._with_parameters({name: parameters[full_name] for name, full_name in names.items()})
    member_count = math.prod(example.get_shape(leaf.context)[2:])
    members = member_count * components + rng.integers(member_count, size=len(components))
    try:
        rows = np.asarray(family.sample(members, rng), float)
    except NotImplementedError:
        return
    if rows.size == math.prod(example.get_variable_shape(data)) and np.ptp(rows) > 0:
        rows = np.where(data.domain.is_interior(rows.round(3)), rows.round(3), rows)
        example.values[get_name(data.symbol)] = rows.reshape(example.get_variable_shape(data))


def _draw_table(domain: Domain | Structured, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Draw rounded values inside `domain`."""
    *rows, last = shape or (1,)
    match domain:
        case Structured.SIMPLEX:
            denominator = 20 * math.ceil(last / 3)
            return (1 + rng.multinomial(denominator - last, rng.dirichlet(np.ones(last), rows))) / denominator
        case Structured.ONE_HOT:
            return np.eye(last, dtype=int)[rng.integers(last, size=rows)]
        case Structured.COVARIANCE:
            factor = rng.normal(scale=0.6, size=shape).round(1)
            return (factor @ factor.swapaxes(-1, -2) + np.eye(last)).round(2)
    if domain.discrete:
        low = int(max(domain.low, min(domain.high - 5, 0)))
        return rng.integers(low, int(min(domain.high, low + 5)), shape, endpoint=True)
    values = domain.from_unconstrained(
        rng.uniform(-2, 2, shape) if domain.is_unbounded else rng.uniform(-0.5, 1, shape)
    )
    return np.where(domain.is_interior(values.round(2)), values.round(2), values)
