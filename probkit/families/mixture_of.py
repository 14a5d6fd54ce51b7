"""The family that has a mixture inside each component or state."""

from collections.abc import Hashable, Sequence
from typing import Any, Self, override

import numpy as np
from numpy.typing import ArrayLike

from probkit._em import categorical
from probkit._em.parameterization import Constraint, Simplex
from probkit._execution.dataset import Dataset
from probkit._execution.shards import Cost, Shard
from probkit._input import validation
from probkit._input.table import Table
from probkit._utils import text_tables
from probkit._utils.arrays import Array, FloatArray, IntArray
from probkit.cluster.kmeans import partition_points
from probkit.families.base import Block, FixedNames
from probkit.families.family import Family
from probkit.families.kernels.posterior import compute_posterior


class MixtureOf(Family):
    """A mixture of M members of `family` for each of K components or states.

    Parameters
    ----------
    family : Family
        The family of all K·M members. Those of state k have the indices k·M to k·M + M − 1. Its
        parameters keep their names, and a tied covariance is shared by all members.
    n_components : int, optional
        M. Required unless `proportions` is specified.
    proportions : array-like of shape (K, M), optional
        The probability of each member, given the state.

    Attributes
    ----------
    family : Family
        In the family of a fitted model, the fitted members.
    proportions : ndarray of shape (K, M)
        In the family of a fitted model, the estimated proportions.
    """

    def __init__(
        self, family: Family, n_components: int | None = None, proportions: ArrayLike | None = None
    ) -> None:
        self.family = family
        self.n_components: Any = n_components
        self.proportions: Any = proportions

    @property
    @override
    def allows_missing(self) -> bool:  # type: ignore[override]
        return self.family.allows_missing

    @property
    @override
    def _allows_sparse(self) -> bool:  # type: ignore[override]
        return self.family._allows_sparse

    @property
    @override
    def parameters(self) -> dict[str, Any]:
        return {"proportions": self.proportions, **self.family.parameters}

    @override
    def _with_parameters(self, values: dict[str, Any]) -> Self:
        inner = {name: value for name, value in values.items() if name != "proportions"}
        return self.replace(
            family=self.family._with_parameters(inner),
            proportions=values.get("proportions", self.proportions),
        )

    @override
    def checked(self) -> Self:
        if not isinstance(self.family, Family) or "proportions" in self.family.parameters:
            raise ValueError(f"MixtureOf takes a family that is not itself a mixture; got {self.family!r}.")
        proportions, member_count = self.proportions, self.n_components
        if proportions is not None:
            proportions = validation.validate_probabilities(proportions, "proportions", (None, member_count))
            member_count = proportions.shape[1]
        family = self.family.checked()
        member_count = validation.validate_integer(member_count, "MixtureOf's n_components")
        for name, count in family._get_component_counts().items():
            if count % member_count:
                raise ValueError(
                    f"{name} has {count} components, which is not {member_count} for each state."
                )
        return self.replace(family=family, n_components=member_count, proportions=proportions)

    @override
    def _get_component_counts(self) -> dict[str, int]:
        counts = {} if self.proportions is None else {"proportions": len(self.proportions)}
        return counts | {
            name: count // self.n_components for name, count in self.family._get_component_counts().items()
        }

    @override
    def free_parameters(self) -> dict[str, int]:
        # Delegated rather than derived from the constraints, since the inner family may override it.
        return {
            "proportions": Simplex().count_free_entries(self.proportions),
            **self.family.free_parameters(),
        }

    @override
    def _get_constraints(self) -> dict[str, Constraint]:
        return {"proportions": Simplex(), **self.family._get_constraints()}

    @override
    def _compute_sort_keys(self) -> FloatArray:
        # A state's key is the weighted mean of its members' keys.
        member_keys = self.family._compute_sort_keys().reshape(*self.proportions.shape, -1)
        return np.einsum("km,kmj->kj", self.proportions, member_keys)

    @override
    def _reorder_components(self, order: IntArray) -> Self:
        member_order = np.arange(self.proportions.size).reshape(self.proportions.shape)[order].ravel()
        return self.replace(
            family=self.family._reorder_components(member_order), proportions=self.proportions[order]
        )

    @property
    @override
    def _column_names(self) -> tuple[Hashable, ...] | None:
        return self.family._column_names

    @property
    @override
    def _column_count(self) -> int | None:
        return self.family._column_count

    @override
    def _bind_dataset(self, data: Dataset) -> Self:
        return self.replace(family=self.family._bind_dataset(data))

    @override
    def encode(self, table: Table) -> Block:
        return self.family.encode(table)

    @override
    def _encode_shard(self, shard: Shard) -> Block:
        return self.family._encode_shard(shard)

    @override
    def _estimate_cost(self, table: Table, n_components: int) -> Cost:
        inner = self.family._estimate_cost(table, n_components * self.n_components)
        return inner + inner

    def _compute_member_posteriors(self, x: Block) -> tuple[FloatArray, list[FloatArray]]:
        """Compute p(member | row, state) as (rows, K·M), and each state's log-densities."""
        members = np.asfortranarray(self.family.log_density(x))
        member_count, log_proportions = self.n_components, categorical.compute_log(self.proportions)
        return members, [
            compute_posterior(members[:, k * member_count : (k + 1) * member_count], log_weights).scores
            for k, log_weights in enumerate(log_proportions)
        ]

    def _compute_member_responsibilities(self, x: Block, responsibilities: FloatArray) -> FloatArray:
        """Divide each state's responsibilities among its members, giving shape (rows, K·M)."""
        members = self._compute_member_posteriors(x)[0]
        by_state = members.T.reshape(responsibilities.shape[1], self.n_components, -1)
        by_state *= responsibilities.T[:, None]
        return members

    @override
    def log_density(self, x: Block) -> FloatArray:
        return np.stack(self._compute_member_posteriors(x)[1]).T

    @override
    def statistics(self, x: Block, responsibilities: FloatArray) -> tuple[FloatArray, Any]:
        return MixtureOf._accumulate_statistics(self, None, x, responsibilities)

    @override
    def _accumulate_statistics(
        self, statistics: Any, x: Block, responsibilities: FloatArray
    ) -> tuple[FloatArray, Any]:
        counts, inner = statistics or (0.0, None)
        members = self._compute_member_responsibilities(x, responsibilities)
        return counts + members.sum(axis=0), self.family._accumulate_statistics(inner, x, members)

    @override
    def probe(self, statistics: tuple[FloatArray, Any], fixed: FixedNames) -> Self | None:
        probe = self.family.probe(statistics[1], fixed - {"proportions"})
        return probe and self.replace(family=probe)

    @override
    def maximize(self, statistics: tuple[FloatArray, Any], fixed: FixedNames) -> Self:
        counts, inner = statistics
        proportions = self.proportions
        if "proportions" not in fixed:
            proportions = categorical.normalize_counts(counts.reshape(proportions.shape), proportions)
        return self.replace(
            family=self.family._update_parameters(inner, fixed - {"proportions"}), proportions=proportions
        )

    _update_parameters = maximize  # The inner family restores its fixed and zero-weight entries.

    @override
    def log_prior(self) -> float:
        return self.family.log_prior()

    @override
    def features(self, x: Block) -> Any:
        return self.family.features(x)

    @override
    def start(self, x: Block, responsibilities: FloatArray, rng: np.random.Generator) -> Self:
        # k-means partitions each state's rows among its members.
        (n_rows, n_states), member_count = responsibilities.shape, self.n_components
        family = self.family
        if not family._is_complete:
            points, members = self.features(x), np.zeros((n_rows, n_states * member_count), order="F")
            for k, weights in enumerate(responsibilities.T):
                rows = np.flatnonzero(weights)
                if len(rows):
                    labels = partition_points(
                        points[rows], min(member_count, len(rows)), rng, weights[rows], search=False
                    )
                    members[rows, k * member_count + labels.astype(np.intp)] = weights[rows]
            family = family.start(x, members, rng)
        uniform = np.full((n_states, member_count), 1 / member_count)
        return self.replace(
            family=family, proportions=uniform if self.proportions is None else self.proportions
        )

    @override
    def _regularize(self) -> Self:
        family = self.family._regularize()
        return self if family is self.family else self.replace(family=family)

    @override
    def _raise_floor(self) -> Self:
        family = self.family._raise_floor()
        return self if family is self.family else self.replace(family=family)

    @override
    def _is_point_mass(self) -> bool:
        return self.family._is_point_mass()

    @override
    def collapse(self) -> int:
        return self.family.collapse()

    @override
    def why_collapsed(self, columns: Sequence[Hashable]) -> str | None:
        return self.family.why_collapsed(columns)

    @override
    def _describe_non_identifiability(self, n_components: int) -> str | None:
        return (
            "a mixture of mixtures is one mixture, whose members can be grouped arbitrarily"
            if self.n_components > 1
            else None
        )

    @override
    def sample(self, components: IntArray, rng: np.random.Generator) -> Array:
        members = categorical.sample_categorical(self.proportions, components, rng)
        return self.family.sample(np.asarray(components, np.int64) * self.n_components + members, rng)

    @override
    def expectation(self, weights: FloatArray) -> Any:
        return self.family.expectation(weights.repeat(self.n_components, axis=1) * self.proportions.ravel())

    @override
    def _impute_values(self, x: Block, responsibilities: FloatArray) -> Array:
        return self.family._impute_values(x, self._compute_member_responsibilities(x, responsibilities))

    @override
    def _format_parameters(self, components: Sequence[Hashable], columns: Sequence[Hashable]) -> list[str]:
        members = [f"{name}/{member}" for name in components for member in range(self.n_components)]
        proportions = text_tables.format_table(
            "proportions", self.proportions, components, range(self.n_components)
        )
        return [proportions, *self.family._format_parameters(members, columns)]
