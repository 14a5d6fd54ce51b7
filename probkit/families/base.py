"""The internal interface between models and families. `Family` adds the public one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator

from probkit._em.parameterization import REAL, Constraint
from probkit._execution.dataset import Dataset
from probkit._execution.shards import Cost, Shard
from probkit._execution.statistics import merge_statistics
from probkit._input.table import Table
from probkit._utils import text_tables
from probkit._utils.arrays import Array, FloatArray, IntArray

#: A block of encoded rows. `Family.encode` returns float64 of shape (rows, columns) by default.
Block = Any
#: The names of the parameters that a fit must not change.
FixedNames = frozenset[str]
#: For each column, its V possible values and their (K, V) probabilities.
ProbabilityTables = list[tuple[Sequence[Hashable], FloatArray]]

#: The hooks that built-in families implement without calling the public method, by that method's name.
_HOOKS = {"encode": "_encode_shard", "statistics": "_accumulate_statistics", "maximize": "_update_parameters"}


class FamilyBase(BaseEstimator, ABC):
    """Hooks that models call and built-in families override, with defaults derived from the public methods.

    Models store log-densities and responsibilities, both (rows, K), in Fortran order, so kernels can
    use their transposes without a copy. Attributes with a leading underscore are caches: copies and
    pickles omit them.
    """

    # The public methods that the defaults call. `Family` defines them.
    checked: Callable[..., Self]
    encode: Callable[..., Block]
    expectation: Callable[..., Any]
    maximize: Callable[..., Self]
    probe: Callable[..., Self | None]
    replace: Callable[..., Self]
    start: Callable[..., Self]
    statistics: Callable[..., Any]

    #: Whether `encode` accepts sparse matrices. It sets the model's scikit-learn input tag.
    _allows_sparse: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Restore the default of each hook that would bypass a user's override of a public method."""
        super().__init_subclass__(**kwargs)
        for method, hook in _HOOKS.items():
            owner = next(base for base in cls.__mro__ if method in vars(base) or hook in vars(base))
            if hook not in vars(owner) and not owner.__module__.startswith("probkit."):
                setattr(cls, hook, getattr(FamilyBase, hook))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name[0] != "_"}

    # Parameters

    @property
    @abstractmethod
    def parameters(self) -> dict[str, Any]:
        """The parameter values by name, with None for an unspecified one."""

    @property
    def _specified_parameters(self) -> FixedNames:
        """The names of the parameters that have values."""
        return frozenset(name for name, value in self.parameters.items() if value is not None)

    @property
    def _is_complete(self) -> bool:
        """Whether every parameter has a value."""
        return all(value is not None for value in self.parameters.values())

    def _with_parameters(self, values: dict[str, Any]) -> Self:
        """Return a copy with new `values`, whose keys are those of `parameters`, nested ones included."""
        return self.replace(**values)

    def _get_component_counts(self) -> dict[str, int]:
        """Return the number of components implied by each specified parameter that has a component axis."""
        return {name: len(value) for name, value in self.parameters.items() if value is not None}

    def _get_constraints(self) -> dict[str, Constraint]:
        """Return the domain of each of `parameters`, which defines its unconstrained coordinates."""
        return dict.fromkeys(self.parameters, REAL)

    def _compute_sort_keys(self) -> FloatArray:
        """Compute the (K, m) keys whose ascending lexicographic order is the canonical component order."""
        parameters, counts = self.parameters, self._get_component_counts()
        return np.hstack([np.reshape(parameters[name], (count, -1)) for name, count in counts.items()])

    def _reorder_components(self, order: IntArray) -> Self:
        """Return a copy whose component k is this family's component `order[k]`."""
        parameters = self.parameters
        return self._with_parameters(
            {name: np.take(parameters[name], order, axis=0) for name in self._get_component_counts()}
        )

    # Data

    @property
    def _column_names(self) -> tuple[Hashable, ...] | None:
        """The columns that the family selects by name, or None if it uses all columns."""
        return None

    @property
    def _column_count(self) -> int | None:
        """The number of columns that the validated parameters imply, if any."""
        return None

    def _bind_dataset(self, data: Dataset) -> Self:
        """Return a copy with the properties of the unencoded `data` that all runs share, such as symbols."""
        return self

    def _encode_shard(self, shard: Shard) -> Block:
        """Encode the rows of `shard`. A family that needs row metadata or sequence bounds overrides this."""
        return self.encode(shard.rows)

    def _estimate_cost(self, table: Table, n_components: int) -> Cost:
        """Estimate the time of `log_density` and `statistics` on rows like those of `table`."""
        return Cost(4.0 * table.width * n_components, 10e3)

    def _get_block_size(self, n_components: int) -> int:
        """Return the number of rows per block for which the responsibilities fit in the CPU cache."""
        return min(max(80_000 // n_components, 256), 16_384)

    # Fitting

    def _accumulate_statistics(self, statistics: Any, x: Block, responsibilities: FloatArray) -> Any:
        """Add a block to `statistics`, which is None for the first block and may be overwritten."""
        return merge_statistics(statistics, self.statistics(x, responsibilities))

    def _update_parameters(self, statistics: Any, fixed: FixedNames) -> Self:
        """Call `maximize`, then restore fixed parameters and the entries that zero weight made non-finite."""
        with np.errstate(divide="ignore", invalid="ignore"):
            updated = self.maximize(statistics, fixed)
        restored, previous = {}, self.parameters
        for name, value in updated.parameters.items():
            if name in fixed:
                restored[name] = previous[name]
            elif previous[name] is not None and not math.isfinite(value.sum()):
                restored[name] = np.where(np.isfinite(value), value, previous[name])
        return updated._with_parameters(restored) if restored else updated

    def _run_m_step(
        self, statistics: Any, fixed: FixedNames, recompute_statistics: Callable[[Self], Any]
    ) -> Self:
        """Run the passes that `probe` requests, then update the parameters.

        `recompute_statistics(family)` must use the rows and responsibilities that gave `statistics`.
        """
        family = self
        while (probe := family.probe(statistics, fixed)) is not None:
            family, statistics = probe, recompute_statistics(probe)
        return family._update_parameters(statistics, fixed)

    def _fit_weighted(self, x: Block, responsibilities: FloatArray, fixed: FixedNames) -> Self:
        """Run an M-step on one block in memory."""
        return self._run_m_step(
            self.statistics(x, responsibilities), fixed, lambda probe: probe.statistics(x, responsibilities)
        )

    def _initialize_perturbed(self, x: Block, responsibilities: FloatArray, rng: np.random.Generator) -> Self:
        """Initialize for init="perturbed", from nearly uniform responsibilities."""
        return self.start(x, responsibilities, rng)

    def _regularize(self) -> Self:
        """Return the family whose likelihood ranks runs and model sizes, and enters BIC and AIC.

        It is a copy with a bounded density if this one is narrower than the data's resolution, else `self`.
        """
        return self

    def _raise_floor(self) -> Self:
        """Return a family whose updates stay regularized, or `self` if they are far from needing it."""
        return self

    def _is_point_mass(self) -> bool:
        """Return whether every component is concentrated on a single point."""
        return False

    def _describe_non_identifiability(self, n_components: int) -> str | None:
        """Return the reason that a mixture of `n_components` is not identifiable, if one is detected."""
        return None

    # Prediction and output

    def _impute_values(self, x: Block, responsibilities: FloatArray) -> Array:
        """Predict every value, as (rows, columns). Callers use only the entries that are missing in `x`."""
        return self.expectation(responsibilities)

    def _get_probability_tables(self) -> ProbabilityTables:
        """Return the tables of a family whose columns are finite and conditionally independent."""
        raise ValueError(f"{type(self).__name__} does not have independent columns of finitely many values.")

    def _format_parameters(self, components: Sequence[Hashable], columns: Sequence[Hashable]) -> list[str]:
        """Format the parameters as labelled tables, for a model's `summary`."""
        tables = []
        for name, value in self.parameters.items():
            matrix = value.reshape(len(value), -1)
            headers = columns if matrix.shape[1] == len(columns) else range(matrix.shape[1])
            tables.append(text_tables.format_table(name, matrix, components, headers))
        return tables
