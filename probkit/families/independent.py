"""The product of independent families, each over its own columns."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, Self, override

import numpy as np
from scipy import sparse

from probkit._em.parameterization import Constraint
from probkit._execution.dataset import Dataset
from probkit._execution.shards import Cost, Shard
from probkit._execution.subsampling import concatenate_rows
from probkit._input import symbols
from probkit._input.table import Table, take_rows
from probkit._utils.arrays import Array, FloatArray, IntArray
from probkit._utils.errors import format_values
from probkit.families.base import Block, FixedNames, ProbabilityTables
from probkit.families.family import Family
from probkit.families.validation import describe_table_non_identifiability


class IndependentBlock:
    """One block of rows, in the encoding of each part."""

    def __init__(self, parts: Sequence[Block], row_count: int) -> None:
        self.parts, self.row_count = parts, row_count

    def __len__(self) -> int:
        return self.row_count

    def __getitem__(self, rows: slice | Array) -> IndependentBlock:
        row_count = len(range(self.row_count)[rows]) if isinstance(rows, slice) else len(rows)
        return IndependentBlock([take_rows(part, rows) for part in self.parts], row_count)

    @staticmethod
    def concatenate(blocks: Sequence[IndependentBlock]) -> IndependentBlock:
        """Concatenate blocks by rows."""
        parts = zip(*(block.parts for block in blocks), strict=True)
        return IndependentBlock([concatenate_rows(list(pieces)) for pieces in parts], sum(map(len, blocks)))


class Independent(Family):
    """Columns that are independent given the component, each with its own family.

    A nested parameter is named as in ``"rt__means"``, or ``"x,y__means"`` for the key ``("x", "y")``.
    ``family["rt"]`` returns one part.

    Parameters
    ----------
    families : mapping of hashable to Family
        A key is a column name, a column index for an array, or a tuple of them for a family of several
        columns. Columns without a key are ignored.

    Attributes
    ----------
    families : dict of hashable to Family
        In the family of a fitted model, the fitted parts.
    """

    allows_missing = True

    def __init__(self, families: Mapping[Hashable, Family]) -> None:
        self.families = families

    def __getitem__(self, key: Hashable) -> Family:
        if key not in self.families:
            raise KeyError(f"no family for {key!r}; there are families for {format_values(self.families)}.")
        return self.families[key]

    @property
    def _parts(self) -> Iterable[Family]:
        return self.families.values()

    def _zip_parts(self, *iterables: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
        return zip(self._parts, *iterables, strict=True)

    def _replace_parts(self, parts: Iterable[Family]) -> Self:
        return self.replace(families=dict(zip(self.families, parts, strict=True)))

    def _flatten_parts(self, get_values: Callable[[Family], Mapping[str, Any]]) -> dict[str, Any]:
        """Merge the parts' dictionaries into one, with nested names."""
        return {
            _format_prefix(key) + name: value
            for key, part in self.families.items()
            for name, value in get_values(part).items()
        }

    def _split_by_part(self, values: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Split a dictionary with nested names into one for each part."""
        return [
            {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}
            for prefix in map(_format_prefix, self.families)
        ]

    @override
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        nested = self._flatten_parts(lambda part: part.get_params()) if deep else {}
        return {"families": self.families} | nested

    @override
    def set_params(self, **params: Any) -> Self:
        self.families = params.pop("families", self.families)
        if unknown := params.keys() - self.get_params().keys():
            raise ValueError(
                f"Independent has no parameter {format_values(unknown)}; "
                f"it has {format_values(self.get_params())}."
            )
        for part, values in self._zip_parts(self._split_by_part(params)):
            part.set_params(**values)
        return self

    @property
    @override
    def parameters(self) -> dict[str, Any]:
        return self._flatten_parts(lambda part: part.parameters)

    @override
    def _with_parameters(self, values: dict[str, Any]) -> Self:
        subsets = self._zip_parts(self._split_by_part(values))
        return self._replace_parts(part._with_parameters(subset) for part, subset in subsets)

    @override
    def checked(self) -> Self:
        parts = self.families.values() if isinstance(self.families, Mapping) else ()
        if not parts or not all(isinstance(part, Family) and part._column_names is None for part in parts):
            raise ValueError(
                'Independent takes a dict of plain families by column, such as {"rt": Gaussian()}.'
            )
        symbols.validate_categories(self._column_names, "the columns of Independent")
        prefixes = sorted(map(_format_prefix, self.families))
        for first, second in pairwise(prefixes):
            if second.startswith(first):
                raise ValueError(
                    f"the parameters of {first[:-2]!r} and {second[:-2]!r} would share names; rename one."
                )
        validated = []
        for key, part in self.families.items():
            try:
                validated.append(part.checked())
                if validated[-1]._column_count not in (None, len(_get_columns(key))):
                    raise ValueError(
                        f"it is for {validated[-1]._column_count} columns, not {len(_get_columns(key))}."
                    )
            except ValueError as error:
                raise ValueError(f"in the family for {key!r}: {error}") from None
        return self._replace_parts(validated)

    @override
    def _get_component_counts(self) -> dict[str, int]:
        return self._flatten_parts(lambda part: part._get_component_counts())

    @override
    def free_parameters(self) -> dict[str, int]:
        # Delegated rather than derived from the constraints, since a part may override it.
        return self._flatten_parts(lambda part: part.free_parameters())

    @override
    def _get_constraints(self) -> dict[str, Constraint]:
        return self._flatten_parts(lambda part: part._get_constraints())

    @override
    def _compute_sort_keys(self) -> FloatArray:
        return np.column_stack([part._compute_sort_keys() for part in self._parts])

    @override
    def _reorder_components(self, order: IntArray) -> Self:
        return self._replace_parts(part._reorder_components(order) for part in self._parts)

    @property
    @override
    def _column_names(self) -> tuple[Hashable, ...]:
        return tuple(name for key in self.families for name in _get_columns(key))

    @property
    @override
    def _column_count(self) -> int:
        return len(self._column_names)

    @override
    def _bind_dataset(self, data: Dataset) -> Self:
        return self._replace_parts(
            part._bind_dataset(data.transform(_select_columns, _get_columns(key)))
            for key, part in self.families.items()
        )

    @override
    def encode(self, table: Table) -> IndependentBlock:
        return IndependentBlock(
            [part.encode(table.select(_get_columns(key))) for key, part in self.families.items()], len(table)
        )

    @override
    def _encode_shard(self, shard: Shard) -> IndependentBlock:
        parts = [
            part._encode_shard(_select_columns(shard, _get_columns(key)))
            for key, part in self.families.items()
        ]
        return IndependentBlock(parts, shard.size)

    @override
    def _estimate_cost(self, table: Table, n_components: int) -> Cost:
        costs = (
            part._estimate_cost(table.select(_get_columns(key)), n_components)
            for key, part in self.families.items()
        )
        return sum(costs, Cost(0))

    @override
    def log_density(self, x: IndependentBlock) -> FloatArray:
        total, *remaining = [part.log_density(block) for part, block in self._zip_parts(x.parts)]
        for log_densities in remaining:
            total += log_densities
        return total

    @override
    def statistics(self, x: IndependentBlock, responsibilities: FloatArray) -> tuple[Any, ...]:
        return Independent._accumulate_statistics(self, None, x, responsibilities)

    @override
    def _accumulate_statistics(
        self, statistics: Any, x: IndependentBlock, responsibilities: FloatArray
    ) -> tuple[Any, ...]:
        return tuple(
            part._accumulate_statistics(previous, block, responsibilities)
            for part, previous, block in self._zip_parts(statistics or [None] * len(self.families), x.parts)
        )

    def _split_fixed(self, fixed: FixedNames) -> list[FixedNames]:
        if not fixed:
            return [fixed] * len(self.families)
        return [*map(frozenset, self._split_by_part(dict.fromkeys(fixed)))]

    @override
    def probe(self, statistics: tuple[Any, ...], fixed: FixedNames) -> Self | None:
        probes = [
            part.probe(part_statistics, part_fixed)
            for part, part_statistics, part_fixed in self._zip_parts(statistics, self._split_fixed(fixed))
        ]
        if not any(probes):
            return None
        return self._replace_parts(probe or part for part, probe in self._zip_parts(probes))

    @override
    def maximize(self, statistics: tuple[Any, ...], fixed: FixedNames) -> Self:
        return self._replace_parts(
            part._update_parameters(part_statistics, part_fixed)
            for part, part_statistics, part_fixed in self._zip_parts(statistics, self._split_fixed(fixed))
        )

    _update_parameters = maximize  # Each part restores its fixed and zero-weight entries.

    @override
    def log_prior(self) -> float:
        return sum(part.log_prior() for part in self._parts)

    @override
    def features(self, x: IndependentBlock) -> Any:
        points = [part.features(block) for part, block in self._zip_parts(x.parts)]
        if sum(part.shape[1] for part in points) > 200:
            return sparse.hstack([sparse.csr_array(part) for part in points], format="csr")
        return np.hstack([part.toarray() if sparse.issparse(part) else part for part in points])

    @override
    def start(self, x: IndependentBlock, responsibilities: FloatArray, rng: np.random.Generator) -> Self:
        return self._replace_parts(
            part if part._is_complete else part.start(block, responsibilities, rng)
            for part, block in self._zip_parts(x.parts)
        )

    @override
    def _initialize_perturbed(
        self, x: IndependentBlock, responsibilities: FloatArray, rng: np.random.Generator
    ) -> Self:
        return self._replace_parts(
            part._initialize_perturbed(block, responsibilities, rng)
            for part, block in self._zip_parts(x.parts)
        )

    @override
    def _regularize(self) -> Self:
        return self._replace_changed_parts([part._regularize() for part in self._parts])

    @override
    def _raise_floor(self) -> Self:
        return self._replace_changed_parts([part._raise_floor() for part in self._parts])

    def _replace_changed_parts(self, parts: list[Family]) -> Self:
        """Return `self` if every part is unchanged, because callers test for a change by identity."""
        return self if all(old is new for old, new in self._zip_parts(parts)) else self._replace_parts(parts)

    @override
    def _is_point_mass(self) -> bool:
        return all(part._is_point_mass() for part in self._parts)

    @override
    def collapse(self) -> int:
        return max(part.collapse() for part in self._parts)

    @override
    def why_collapsed(self, columns: Sequence[Hashable]) -> str | None:
        reasons = (part.why_collapsed(_get_columns(key)) for key, part in self.families.items())
        return next(filter(None, reasons), None)

    @override
    def _describe_non_identifiability(self, n_components: int) -> str | None:
        try:
            return describe_table_non_identifiability(self._get_probability_tables(), n_components)
        except ValueError:  # A part has infinite support.
            return None

    @override
    def sample(self, components: IntArray, rng: np.random.Generator) -> Array:
        return _stack_columns([part.sample(components, rng) for part in self._parts])

    @override
    def expectation(self, weights: FloatArray) -> dict[Hashable, Any]:
        """Compute the expectation of each part under component probabilities.

        Parameters
        ----------
        weights : ndarray of shape (n_samples, n_components)
            The component probabilities of each row.

        Returns
        -------
        dict of hashable to ndarray
            The result of each part's `expectation`, by its key in `families`.
        """
        return {key: part.expectation(weights) for key, part in self.families.items()}

    @override
    def _impute_values(self, x: IndependentBlock, responsibilities: FloatArray) -> Array:
        return _stack_columns(
            [part._impute_values(block, responsibilities) for part, block in self._zip_parts(x.parts)]
        )

    @override
    def _get_probability_tables(self) -> ProbabilityTables:
        return [column for part in self._parts for column in part._get_probability_tables()]

    @override
    def _format_parameters(self, components: Sequence[Hashable], columns: Sequence[Hashable]) -> list[str]:
        return [
            f"{_format_prefix(key)[:-2]}: {table}"
            for key, part in self.families.items()
            for table in part._format_parameters(components, _get_columns(key))
        ]


def _get_columns(key: Hashable) -> tuple[Hashable, ...]:
    return key if isinstance(key, tuple) else (key,)


def _format_prefix(key: Hashable) -> str:
    return ",".join(map(str, _get_columns(key))) + "__"


def _select_columns(shard: Shard, names: tuple[Hashable, ...]) -> Shard:
    return shard.replace(rows=shard.rows.select(names))


def _stack_columns(parts: Sequence[Any]) -> Array:
    """Stack dense or sparse columns, as an object array if their dtypes are of different kinds."""
    parts = [part.toarray() if sparse.issparse(part) else part for part in parts]
    return np.hstack(parts, dtype=None if len({part.dtype.kind for part in parts}) == 1 else object)
