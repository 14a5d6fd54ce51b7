"""Checks that a family has the properties that EM requires."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse, stats
from scipy.special import gammaln

from probkit._execution.factory import create_dataset
from probkit._execution.shards import Cost
from probkit._execution.statistics import merge_statistics
from probkit._input import validation
from probkit._input.table import Table, take_rows
from probkit._utils.arrays import Array, FloatArray
from probkit.families import Family, Independent, MixtureOf, Multinomial
from probkit.families.base import Block, FixedNames

__all__ = [
    "check_family",
    "check_normalises",
    "check_samples_fit",
    "check_statistics_merge",
    "check_update_maximises",
]

_SAMPLE_COUNT = 40_000
_ROW_COUNT = 400
_Z_THRESHOLD = 5  # A correct family fails a statistical check with a probability of about 1e-6.


def check_family(family: Family, random_state: Any = 0) -> None:
    """Run the four checks of this module.

    Parameters
    ----------
    family : Family
        A family with a value for every parameter. The check uses samples, so keep the columns few.
    random_state : int or numpy.random.Generator, default=0
        The seed of the samples.

    Raises
    ------
    AssertionError
        At the first check that fails.
    """
    for check in check_normalises, check_statistics_merge, check_update_maximises, check_samples_fit:
        check(family, random_state)


def check_normalises(family: Family, random_state: Any = 0) -> None:
    """Check that each component's density integrates to the fraction of its samples in a region.

    Parameters
    ----------
    family : Family
        A family with a value for every parameter. The check uses samples, so keep the columns few.
    random_state : int or numpy.random.Generator, default=0
        The seed of the samples.

    Raises
    ------
    AssertionError
        If `log_density` is not normalized, or disagrees with `sample`.
    """
    family, n_components, rng = _prepare_check(family, random_state)
    for k in range(n_components):
        samples = _sample_dense(family, np.full(_SAMPLE_COUNT, k), rng)
        inside_count, points, volume = _select_region(samples, rng)
        log_densities = family.log_density(_encode_rows(family, points))[:, k] + _compute_log_multiplicity(
            family, points
        )
        masses, fraction = volume * np.exp(log_densities), inside_count / _SAMPLE_COUNT
        standard_error = (
            math.sqrt(fraction * (1 - fraction) / _SAMPLE_COUNT + masses.var() / len(masses)) + 1e-9
        )
        if not abs(masses.mean() - fraction) < _Z_THRESHOLD * standard_error:
            raise AssertionError(
                f"component {k} does not normalise, or sample() disagrees with log_density(): a region "
                f"has probability {masses.mean():.4g} but contains {fraction:.4g} of the samples."
            )


def check_statistics_merge(family: Family, random_state: Any = 0) -> None:
    """Check that the merged statistics of two blocks give the same update as those of all rows.

    Parameters
    ----------
    family : Family
        A family with a value for every parameter. The check uses samples, so keep the columns few.
    random_state : int or numpy.random.Generator, default=0
        The seed of the samples.

    Raises
    ------
    AssertionError
        If a parameter differs between the two updates.
    """
    family, x, responsibilities = _sample_weighted_rows(family, random_state)
    parts = slice(0, _ROW_COUNT // 3), slice(_ROW_COUNT // 3, _ROW_COUNT)

    def compute_merged_statistics(probe: Family) -> Any:
        return merge_statistics(
            *(probe.statistics(take_rows(x, part), responsibilities[part]) for part in parts)
        )

    expected = family._fit_weighted(x, responsibilities, frozenset()).parameters
    for name, value in family._run_m_step(
        compute_merged_statistics(family), frozenset(), compute_merged_statistics
    ).parameters.items():
        if not np.allclose(value, expected[name], rtol=1e-7, atol=1e-12):
            raise AssertionError(
                f"statistics do not merge: {name} is {value} from two parts, "
                f"but {expected[name]} from all rows."
            )


def check_update_maximises(family: Family, random_state: Any = 0) -> None:
    """Check that updates increase the weighted log-likelihood and converge to its maximum.

    The check is repeated with each parameter fixed in turn.

    Parameters
    ----------
    family : Family
        A family with a value for every parameter. The check uses samples, so keep the columns few.
    random_state : int or numpy.random.Generator, default=0
        The seed of the samples.

    Raises
    ------
    AssertionError
        If an update lowers the objective, or a small change to the result raises it.
    """
    family, x, responsibilities = _sample_weighted_rows(family, random_state)
    for fixed in frozenset(), *(frozenset([name]) for name in family.parameters):
        optimum, maximum = _fit_to_convergence(family, x, responsibilities, fixed)
        for name, neighbor in _generate_neighbors(optimum, family, fixed):
            if (gain := _compute_objective(neighbor, x, responsibilities) - maximum) > 1e-7 * _ROW_COUNT:
                suffix = f" with {min(fixed)} fixed" if fixed else ""
                raise AssertionError(
                    f"the update{suffix} is not a maximum: a small change to {name} gains {gain:.3g}."
                )


def check_samples_fit(family: Family, random_state: Any = 0) -> None:
    """Check by a likelihood-ratio test that the family's samples follow its density.

    Parameters
    ----------
    family : Family
        A family with a value for every parameter. The check uses samples, so keep the columns few.
    random_state : int or numpy.random.Generator, default=0
        The seed of the samples.

    Raises
    ------
    AssertionError
        If parameters fitted to the samples are significantly more likely than the true ones.
    """
    family, n_components, rng = _prepare_check(family, random_state)
    components = np.arange(_SAMPLE_COUNT // 4) % n_components
    family, x = _bind_and_encode(family, _sample_dense(family, components, rng))
    responsibilities = np.asfortranarray(np.eye(n_components)[components])
    gain = _fit_to_convergence(family, x, responsibilities, frozenset())[1] - _compute_objective(
        family, x, responsibilities
    )
    threshold = stats.chi2.isf(stats.norm.sf(_Z_THRESHOLD), sum(family.free_parameters().values())) / 2
    if not gain < threshold:
        raise AssertionError(
            f"samples do not fit: other parameters have a log-likelihood higher by {gain:.4g}."
        )


def _prepare_check(family: Family, random_state: Any) -> tuple[Family, int, np.random.Generator]:
    """Return the validated family, its number of components, and a random generator."""
    family = family.checked()
    if not family._is_complete:
        raise ValueError("family must have a value for every parameter, since the checks sample from it.")
    return family, max(family._get_component_counts().values()), validation.create_rng(random_state)


def _sample_dense(family: Family, components: Array, rng: np.random.Generator) -> Array:
    rows: Any = family.sample(components, rng)
    if rows.ndim != 2 or rows.shape[0] != len(components):
        raise AssertionError(f"sample() must return shape ({len(components)}, columns); got {rows.shape}.")
    return rows.toarray() if sparse.issparse(rows) else rows


def _encode_rows(family: Family, rows: Array) -> Block:
    return family.encode(Table(rows, family._column_names))


def _bind_and_encode(family: Family, rows: Array) -> tuple[Family, Block]:
    with create_dataset(Table(rows, family._column_names), lambda _: Cost(0)) as data:
        family = family._bind_dataset(data)
    return family, _encode_rows(family, rows)


def _sample_weighted_rows(family: Family, random_state: Any) -> tuple[Family, Block, FloatArray]:
    """Sample all components, and give each row random weights in those where its density is positive."""
    family, n_components, rng = _prepare_check(family, random_state)
    family, x = _bind_and_encode(
        family, _sample_dense(family, rng.integers(n_components, size=_ROW_COUNT), rng)
    )
    return (
        family,
        x,
        np.asfortranarray(rng.random((_ROW_COUNT, n_components)) * (family.log_density(x) > -np.inf)),
    )


def _compute_objective(family: Family, x: Block, responsibilities: FloatArray) -> float:
    with np.errstate(invalid="ignore", divide="ignore"):  # A neighbor may be outside the domain.
        return (
            float(responsibilities[responsibilities > 0] @ family.log_density(x)[responsibilities > 0])
            + family.log_prior()
        )


def _fit_to_convergence(
    family: Family, x: Block, responsibilities: FloatArray, fixed: FixedNames
) -> tuple[Family, float]:
    """Repeat the M-step until the objective converges. Only a closed-form M-step needs just one."""
    objective = _compute_objective(family, x, responsibilities)
    for _ in range(2000):
        family = family._fit_weighted(x, responsibilities, fixed)
        previous, objective = objective, _compute_objective(family, x, responsibilities)
        if not objective >= previous - 1e-9 * (1 + abs(previous)):
            raise AssertionError(
                f"an update lowered the weighted log-likelihood, from {previous:.10g} to {objective:.10g}."
            )
        if objective - previous < 1e-9:
            break
    return family, objective


def _generate_neighbors(
    optimum: Family, reference: Family, fixed: FixedNames
) -> Iterator[tuple[str, Family]]:
    """Yield valid families near `optimum` on the line to `reference`, which preserves sums to one."""
    for name, value in optimum.parameters.items():
        for step in () if name in fixed else np.outer([1, -1], np.logspace(-1, -5, 9)).flat:
            try:
                yield (
                    name,
                    optimum._with_parameters(
                        {name: value + step * (reference.parameters[name] - value)}
                    ).checked(),
                )
            except ValueError:
                continue


def _select_region(samples: Array, rng: np.random.Generator) -> tuple[int, Array, float]:
    """Select the mode of the discrete columns times a central box of the continuous columns.

    Return the number of samples in the region, uniform points in it, and its volume.
    """
    continuous = [
        j
        for j, column in enumerate(samples.T)
        if any(isinstance(v, float) and v % 1 for v in column[:100].tolist())
    ]
    keys = list(map(tuple, np.delete(samples, continuous, axis=1).tolist()))
    mode = Counter(keys).most_common(1)[0][0]
    matching = samples[[key == mode for key in keys]]
    values = matching[:, continuous].astype(np.float64)
    low, high = (
        np.quantile(values, fraction, axis=0) if continuous else np.empty(0) for fraction in (0.15, 0.85)
    )
    points = matching[:1].repeat(_SAMPLE_COUNT, axis=0)
    if continuous:
        points[:, continuous] = rng.uniform(low, high, (_SAMPLE_COUNT, len(continuous)))
    return int(((low <= values) & (values <= high)).all(axis=1).sum()), points, float(np.prod(high - low))


def _compute_log_multiplicity(family: Family, rows: Array) -> Any:
    """Compute the log multinomial coefficients: the density is of a word sequence, but samples are counts."""
    if isinstance(family, MixtureOf):
        return _compute_log_multiplicity(family.family, rows)
    if isinstance(family, Independent):
        ends = np.cumsum([len(key) if isinstance(key, tuple) else 1 for key in family.families])
        columns = np.split(rows, ends[:-1], axis=1)
        return sum(map(_compute_log_multiplicity, family.families.values(), columns, strict=True))
    if isinstance(family, Multinomial):
        counts = rows.astype(np.float64)
        return gammaln(counts.sum(axis=1) + 1) - gammaln(counts + 1).sum(axis=1)
    return 0.0
