"""A family for mixtures and HMMs, defined by a sympy density."""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, Self, override

import numpy as np
import sympy
from numpy.typing import ArrayLike

from probkit._em.parameterization import Constraint, Interval
from probkit._execution.dataset import Dataset
from probkit._execution.shards import Cost, Shard
from probkit._execution.statistics import merge_statistics
from probkit._input import validation
from probkit._input.table import Table
from probkit._utils import text_tables
from probkit._utils.arrays import Array, FloatArray, IntArray
from probkit.families.base import FixedNames
from probkit.families.family import Family
from probkit.families.standardization import standardize_columns
from probkit.symbolic.density.exponential import ExponentialForm, create_exponential_form
from probkit.symbolic.density.expression import DensityExpression
from probkit.symbolic.density.general import GeneralForm
from probkit.symbolic.density.initialization import search_initial_values
from probkit.symbolic.density.line_search import COLLAPSE_MARGIN
from probkit.symbolic.density.newton import NewtonState
from probkit.symbolic.density.quadrature import Mesh
from probkit.symbolic.density.serialization import limit_call_count
from probkit.symbolic.density.specification import Specification, normalize_keys

_RESOLUTION_SAMPLE_SIZE = 10_000  # Rows from which the smallest gap between values is estimated.
_MAX_CONCENTRATION = 100  # A component may be this many times narrower than that gap.
_MAX_TABLE_SIZE = 1000


class Density(Family):
    """A univariate family defined by a sympy density.

    Every free symbol other than `variable` is a parameter. The density must integrate to one, on a support
    that is independent of the parameters. `symbolic.derive` shows its M-step.

    A periodic density whose support is one period long is circular: its mean is the circular mean, and its
    periodic parameters wrap.

    Parameters
    ----------
    density : sympy.Expr
        The probability density or mass function, with 1 to 8 parameters.
    variable : sympy.Symbol
        The observation.
    support : sympy.Set, optional
        An ``Interval``, or consecutive integers such as ``sympy.Naturals0``. The default follows from the
        assumptions of `variable`.
    domains : mapping of sympy.Symbol or str to sympy.Interval, optional
        The interval in whose interior each parameter lies. The default follows from its assumptions.
    values : mapping of sympy.Symbol or str to array-like of shape (n_components,), optional
        The initial or fixed values of any of the parameters. The others are initialized from the data.

    Attributes
    ----------
    parameters : dict of str to ndarray of shape (n_components,) or None
        The values of each parameter, in alphabetical order.
    max_log_density_ : float
        The upper limit on a component's mean log-density, set by a fit from the resolution of the data.
    collapsed_count_ : int
        The number of components that have reached that limit.
    """

    allows_missing = True
    max_log_density_ = math.inf
    collapsed_count_ = 0
    newton_state_: NewtonState | None = None  # Set only during an M-step, on the copies that `probe` returns.

    def __init__(
        self,
        density: sympy.Expr,
        variable: sympy.Symbol,
        support: sympy.Set | None = None,
        domains: Mapping[Any, sympy.Set] | None = None,
        values: Mapping[Any, ArrayLike] | None = None,
    ) -> None:
        self.density = density
        self.variable = variable
        self.support = support
        self.domains = domains
        self.values = values
        self.checked()  # Report an invalid density where it is constructed.

    @cached_property
    def _specification(self) -> Specification:
        return Specification.from_arguments(self.density, self.variable, self.support, self.domains)

    @cached_property
    def _expression(self) -> DensityExpression:
        return self._specification.get_expression()

    @cached_property
    def _form(self) -> Any:
        return _create_form(self._expression)

    # Parameters

    @property
    @override
    def parameter_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return self._expression.names

    @property
    @override
    def parameters(self) -> dict[str, Any]:
        names = self._expression.names
        return dict.fromkeys(names) | normalize_keys(self.values, list(names), "values")

    @override
    def _with_parameters(self, values: dict[str, Any]) -> Self:
        specified = {name: value for name, value in (self.parameters | values).items() if value is not None}
        return self.replace(values=specified)

    @override
    def replace(self, **values: Any) -> Self:
        if not values.keys().isdisjoint(["density", "variable", "support", "domains"]):
            return super().replace(**values)
        caches = {name: vars(self)[name] for name in ("_expression", "_form") if name in vars(self)}
        return super().replace(**values, **caches)

    @override
    def checked(self) -> Self:
        values, domains = {}, self._expression.declared_domains
        for (name, value), domain in zip(self.parameters.items(), domains, strict=True):
            if value is not None:
                array = values[name] = validation.validate_finite_array(value, name, (None,))
                if not all(map(domain.is_interior, array.tolist())) and domain.is_outside(array).any():
                    validation.raise_for_invalid_entries(
                        array, domain.is_outside(array), name, f"it must lie in {domain}"
                    )
        return self.replace(values=values)

    @override
    def _get_constraints(self) -> dict[str, Constraint]:
        pairs = zip(self._expression.names, self._expression.domains, strict=True)
        return {name: Interval(domain.low, domain.high) for name, domain in pairs}

    @cached_property
    def _values(self) -> FloatArray:
        """The parameters, as shape (parameters, components)."""
        return np.array(list(self.parameters.values()), np.float64)

    def to_state(self) -> dict[str, Any]:
        """Convert the family to JSON values.

        Returns
        -------
        dict
            The density, its support and domains, and the values of its parameters.
        """
        return self._specification.to_state() | {
            "values": {name: value.tolist() for name, value in self.checked().values.items()},  # type: ignore[union-attr]
            "ceiling": self.max_log_density_ if math.isfinite(self.max_log_density_) else None,
            "collapsed": self.collapsed_count_,
        }

    @classmethod
    def from_state(cls, state: Any) -> Self:
        """Restore a family, in bounded time and without executing anything in `state`.

        Parameters
        ----------
        state : dict
            The result of `to_state`. It need not be trusted: an invalid state raises ValueError.

        Returns
        -------
        Density
            The family that was saved.
        """
        specification = Specification.from_state(state)
        match state:
            case {"values": dict(values), "ceiling": float() | None as limit, "collapsed": int(count)}:
                with limit_call_count("density"):
                    family = cls(*specification.to_arguments(), values)
                    _create_form(family._expression)  # Bound the symbolic work that scoring needs, too.
                return family.replace(
                    max_log_density_=math.inf if limit is None else limit, collapsed_count_=count
                )
        raise ValueError("this is not the state of a Density: its values are invalid.")

    # Data

    @override
    def _bind_dataset(self, data: Dataset) -> Self:
        if self._expression.support.discrete:
            return self
        x = (
            data.transform(_convert_shard, self)
            .sample(_RESOLUTION_SAMPLE_SIZE, np.random.default_rng(0))
            .rows
        )
        x = np.sort(x[~np.isnan(x)])
        gaps = (x[1:] - x[:-1])[x[1:] > x[:-1]]
        resolution = gaps.min() if len(gaps) else 1e-6 * (abs(x[:1]).sum() or 1)
        return self.replace(max_log_density_=math.log(_MAX_CONCENTRATION) - math.log(resolution))

    def _convert_column(self, table: Table) -> FloatArray:
        if table.width != 1:
            raise ValueError(
                f"a Density takes one column, but {table.label} has {table.width}. Use "
                "Independent({name: density for name in columns}) for several."
            )
        return super().encode(table)

    @override
    def encode(self, table: Table) -> FloatArray:
        x, support = self._convert_column(table), self._expression.support
        if np.count_nonzero(is_outside := support.is_outside(x)):
            table.raise_for_invalid_values(x, is_outside, f"the density's support is {support}")
        rows, is_invalid = self._form.encode_rows(x[:, 0])
        if is_invalid is not None:
            table.raise_for_invalid_values(
                x, is_invalid[:, None], "the density is zero, infinite or outside the range of float64 there"
            )
        return rows

    @override
    def _estimate_cost(self, table: Table, n_components: int) -> Cost:
        return Cost(2 + self._form.row_cost * n_components, 30e3)

    @override
    def features(self, x: FloatArray) -> FloatArray:
        # Cluster an angle as a vector, a count by its square root, and a positive quantity by its logarithm.
        support, column = self._expression.support, self._form.decode_rows(x)[:, None]
        if (circle := self._expression.circle) is not None:
            vectors = circle.to_vectors(column[:, 0])
            is_observed = ~np.isnan(column)
            count = max(is_observed.sum(), 1)
            centered = np.where(is_observed, vectors - np.nansum(vectors, axis=0) / count, 0)
            return centered / (np.sqrt((centered**2).sum() / count) or 1)  # A common scale preserves angles.
        if support.discrete:
            return standardize_columns(column if math.isinf(support.low) else np.sqrt(column - support.low))
        interior = column[support.is_interior(column)]
        return standardize_columns(
            support.to_unconstrained(np.clip(column, interior.min(), interior.max()))
            if len(interior)
            else column
        )

    # Fitting

    @cached_property
    def _coefficients(self) -> Any:
        return self._form.compute_coefficients(self._values)

    @override
    def log_density(self, x: FloatArray) -> FloatArray:
        return self._form.compute_log_density(x, self._coefficients)

    @override
    def statistics(self, x: FloatArray, responsibilities: FloatArray) -> Any:
        return Density._accumulate_statistics(self, None, x, responsibilities)

    @override
    def _accumulate_statistics(self, statistics: Any, x: FloatArray, responsibilities: FloatArray) -> Any:
        if isinstance(self._form, GeneralForm):
            sums = self._form.sum_derivatives(x, responsibilities, self._values, self.newton_state_)
            return merge_statistics(statistics, sums)
        return self._form.accumulate_moments(statistics, x, responsibilities)

    @override
    def probe(self, statistics: Any, fixed: FixedNames) -> Self | None:
        if not isinstance(self._form, GeneralForm) or not (free := self._get_free_indices(fixed)):
            return None
        state = self._advance_newton(statistics, free)
        if not len(state.active):
            return None
        return self.replace(newton_state_=state, _values=self._values, _coefficients=self._coefficients)

    @override
    def maximize(self, statistics: Any, fixed: FixedNames) -> Self:
        if not (free := self._get_free_indices(fixed)):
            return self
        if isinstance(self._form, GeneralForm):
            state = self._advance_newton(statistics, free)
            values, objectives = state.values, state.derivatives[0]
        else:
            values, objectives = self._form.maximize_objective(
                statistics, self._values, free, self.max_log_density_
            )
        if self._expression.parameter_circles:
            values = self._expression.wrap_parameters(values, free)
        threshold = self.max_log_density_ - COLLAPSE_MARGIN
        return self.replace(
            values=dict(zip(self._expression.names, values, strict=True)),
            _values=values,
            collapsed_count_=sum(objective > threshold for objective in objectives.tolist()),
            newton_state_=None,
        )

    _update_parameters = maximize  # It already preserves fixed parameters and components of zero weight.

    def _get_free_indices(self, fixed: FixedNames) -> tuple[int, ...]:
        return tuple(index for index, name in enumerate(self._expression.names) if name not in fixed)

    def _advance_newton(self, sums: FloatArray, free: tuple[int, ...]) -> NewtonState:
        """Start or continue Newton's method with the result of `GeneralForm.sum_derivatives`."""
        with np.errstate(invalid="ignore"):  # A component of zero weight has no mean.
            derivatives = sums[:-1] / sums[-1]
        if self.newton_state_ is not None:
            return self.newton_state_.advance(derivatives)
        active = sums[-1].nonzero()[0]
        return NewtonState.create(
            self._expression, self._values, derivatives, active, free, self.max_log_density_
        )

    @override
    def start(self, x: FloatArray, responsibilities: FloatArray, rng: np.random.Generator) -> Self:
        if self._is_complete:
            return self
        observations = self._form.decode_rows(x)
        order = observations.argsort()[: np.count_nonzero(~np.isnan(observations))]
        if not len(order):
            raise ValueError("every value of a Density's column is missing; specify its values=.")
        # Each component also gets a total weight of one over all rows, so that none starts as a point mass.
        weights = responsibilities + responsibilities.sum(axis=1, keepdims=True) / responsibilities.sum()
        initial_values = [
            search_initial_values(
                self._expression,
                observations[order],
                component_weights[order],
                [value if value is None else value[k] for value in self.parameters.values()],
                rng,
            )
            for k, component_weights in enumerate(weights.T)
        ]
        initial = self._with_parameters(
            dict(zip(self._expression.names, np.transpose(initial_values), strict=True))
        )
        # The best fit to a rough assignment can have an infinite shape parameter, where the gradient is zero.
        if isinstance(self._form, GeneralForm) and len(set(map(tuple, initial_values))) == len(
            initial_values
        ):
            return initial
        return initial._fit_weighted(x, weights, self._specified_parameters)

    @override
    def collapse(self) -> int:
        return self.collapsed_count_

    # Prediction

    @cached_property
    def _meshes(self) -> list[Mesh]:
        return [self._expression.create_validated_mesh(values) for values in self._values.T]

    @override
    def sample(self, components: IntArray, rng: np.random.Generator) -> Array:
        x = np.empty((len(components), 1), np.int64 if self._expression.support.discrete else np.float64)
        for k, mesh in enumerate(self._meshes):
            rows = np.flatnonzero(components == k)
            x[rows, 0] = mesh.draw_samples(len(rows), rng)
        return x

    @override
    def expectation(self, weights: FloatArray) -> FloatArray:
        if (circle := self._expression.circle) is not None:
            return circle.compute_means(self._meshes, weights)[:, None]
        means = np.array([mesh.compute_mean() for mesh in self._meshes])
        if np.isnan(means).any():
            raise ValueError(
                f"component {np.isnan(means).argmax()} has no mean to impute or forecast, because its tail "
                "is too heavy."
            )
        return weights @ means[:, None]

    @override
    def _get_probability_tables(self) -> list[tuple[Sequence[Hashable], FloatArray]]:
        support = self._expression.support
        if not (support.discrete and support.high - support.low < _MAX_TABLE_SIZE):
            return super()._get_probability_tables()
        x = np.arange(support.low, support.high + 1)
        return [
            (tuple(map(int, x)), np.exp(self._expression.compute_log_density(x, self._values[:, :, None])))
        ]

    @override
    def _format_parameters(self, components: Sequence[Hashable], columns: Sequence[Hashable]) -> list[str]:
        return [text_tables.format_table("parameters", self._values.T, components, self._expression.names)]


@lru_cache(maxsize=128)
def _create_form(expression: DensityExpression) -> ExponentialForm | GeneralForm:
    return create_exponential_form(expression) or GeneralForm(expression)


def _convert_shard(shard: Shard, family: Density) -> Shard:
    return shard.replace(rows=family._convert_column(shard.rows))
