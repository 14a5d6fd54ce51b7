"""The Gaussian family."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, Self, override

import numpy as np
from numpy.typing import ArrayLike

from probkit._em.parameterization import POSITIVE, Constraint, PositiveDefinite
from probkit._execution.dataset import Dataset
from probkit._execution.shards import Cost
from probkit._input import validation
from probkit._input.table import Table
from probkit._utils import text_tables
from probkit._utils.arrays import Array, FloatArray, IntArray
from probkit.families.base import FixedNames
from probkit.families.family import Family
from probkit.families.gaussian import floor, regularization
from probkit.families.gaussian.covariance import COVARIANCE_TYPES, CovarianceType
from probkit.families.gaussian.imputation import fill_by_regression
from probkit.families.kernels import gaussian_diagonal, gaussian_full
from probkit.families.kernels.gaussian_moments import Moments, compute_column_moments, pool_scatter
from probkit.families.kernels.gaussian_tiles import has_missing
from probkit.families.validation import (
    require_column_count,
    require_dense,
    require_observed_columns,
    validate_column_parameter,
)

#: `features` divides a column by at least this many resolutions, so that a few levels cannot dominate.
_MIN_FEATURE_SCALE = 2


class Gaussian(Family):
    """Multivariate normal distributions. Missing values are marginalized exactly.

    Parameters
    ----------
    means : array-like of shape (n_components, n_features), optional
        The means. Shape (n_components,) means one column.
    covariances : array-like, optional
        Of shape (n_components, n_features, n_features) for "full", (n_features, n_features) for "tied",
        (n_components, n_features) for "diag" and (n_components,) for "spherical".
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        The constraint on the covariances, as in scikit-learn.
    min_variance : float or array-like of shape (n_features,), optional
        The minimum variance in any direction. The default is far below the resolution of each column, so
        that only a component on constant values reaches it.

    Attributes
    ----------
    means : ndarray of shape (n_components, n_features)
        In the family of a fitted model, the estimate.
    covariances : ndarray
        In the family of a fitted model, the estimate, with the shape above.
    floor_ : ndarray of shape (n_features,)
        The minimum variance of each column that the fit used.
    resolution_ : ndarray of shape (n_features,) or None
        The estimated rounding step of each column, 0 for a constant one. None before a fit.
    """

    parameter_names = ("means", "covariances")
    allows_missing = True
    floor_: FloatArray
    resolution_: FloatArray | None = None
    #: The minimum variance of each column when fits are compared, 0 for a constant column.
    bin_variance_: FloatArray | None = None
    #: The sample weight that counts as one row.
    unit_weight_ = 1.0
    #: The (K, d) effective numbers of observed rows in the latest M-step.
    effective_counts_: FloatArray | None = None

    def __init__(
        self,
        means: ArrayLike | None = None,
        covariances: ArrayLike | None = None,
        covariance_type: str = "full",
        min_variance: ArrayLike | None = None,
    ) -> None:
        self.means: Any = means
        self.covariances: Any = covariances
        self.covariance_type = covariance_type
        self.min_variance = min_variance

    @property
    def _type(self) -> CovarianceType:
        return COVARIANCE_TYPES[self.covariance_type]

    @property
    def component_covariances(self) -> FloatArray:
        """The covariance matrices, of shape (n_components, n_features, n_features) for every type."""
        expanded = self._expand_covariances()
        return expanded * np.eye(expanded.shape[1]) if self._type.is_diagonal else expanded

    def _expand_covariances(self) -> FloatArray:
        return self._type.expand_covariances(self.covariances, *self.means.shape)

    @cached_property
    def _kernels(self) -> gaussian_diagonal.DiagonalGaussians | gaussian_full.FullGaussians:
        covariances = self._expand_covariances()
        if covariances.shape[2] == 1:
            return gaussian_diagonal.DiagonalGaussians(self.means, covariances[:, :, 0])
        return gaussian_full.FullGaussians(self.means, covariances)

    @override
    def checked(self) -> Self:
        validation.validate_option(self.covariance_type, "covariance_type", COVARIANCE_TYPES)
        means = None if self.means is None else validate_column_parameter(self.means, "means")
        if self.covariances is None:
            return self.replace(means=means)
        return self.replace(
            means=means,
            covariances=self._type.validate_covariances(
                self.covariances, None if means is None else means.shape[1]
            ),
        )

    @override
    def _get_component_counts(self) -> dict[str, int]:
        return {
            name: count
            for name, count in super()._get_component_counts().items()
            if name == "means" or "k" in self._type.axes
        }

    @override
    def _get_constraints(self) -> dict[str, Constraint]:
        # Shared entries are stored once, so the tied and spherical types need no further constraint.
        return super()._get_constraints() | {
            "covariances": POSITIVE if self._type.is_diagonal else PositiveDefinite()
        }

    @override
    def _compute_sort_keys(self) -> FloatArray:
        return self.means

    @override
    def _reorder_components(self, order: IntArray) -> Self:
        family = super()._reorder_components(order)
        return (
            family
            if self.effective_counts_ is None
            else family.replace(effective_counts_=self.effective_counts_[order])
        )

    @property
    @override
    def _column_count(self) -> int | None:
        values = self.covariances if self.means is None and "d" in self._type.axes else self.means
        return None if values is None else values.shape[-1]

    @override
    def _bind_dataset(self, data: Dataset) -> Self:
        shard = data.sample(floor.SAMPLE_SIZE, np.random.default_rng(0))
        sample, width, weights = shard.rows, shard.rows.width, data.weights
        self._validate_table(sample)
        if not self._is_complete:
            require_observed_columns(data)
        variance_floor, resolution = floor.estimate_scales(
            data, sample, weights.total / floor.compute_min_row_weight(weights)
        )
        if self.covariances is not None:
            # Specified covariances must satisfy the floor, or the first M-step could lower the likelihood.
            n_components = len(self.covariances) if "k" in self._type.axes else 1
            min_ratio = floor.compute_floor_ratios(
                self._type.expand_covariances(self.covariances, n_components, width), variance_floor
            ).min()
            variance_floor = variance_floor * (min_ratio if 0 < min_ratio < 0.999 else 1)
        if self.min_variance is not None:
            min_variance = validation.validate_finite_array(
                self.min_variance, "min_variance", (width,)[: np.ndim(self.min_variance)]
            )
            validation.raise_for_invalid_entries(
                min_variance, min_variance < 0, "min_variance", "a variance cannot be negative"
            )
            variance_floor = np.where(min_variance > 0, min_variance, variance_floor)
        if self.covariance_type == "spherical":
            variance_floor = np.full(
                width, variance_floor.min() if self.min_variance is None else variance_floor.max()
            )
        return self.replace(
            floor_=variance_floor,
            resolution_=resolution,
            bin_variance_=regularization.compute_bin_variance(sample.to_unchecked_array(), resolution),
            unit_weight_=floor.estimate_unit_weight(weights, shard),
            effective_counts_=None,
        )

    def _validate_table(self, table: Table) -> None:
        require_dense(table, self)
        require_column_count(table, self)

    @override
    def encode(self, table: Table) -> Array:
        self._validate_table(table)
        return table.to_numeric_array(allow_missing=True, max_magnitude=floor.MAX_MAGNITUDE)

    @override
    def _estimate_cost(self, table: Table, n_components: int) -> Cost:
        product_count = 0 if self._type.is_diagonal else table.width**2
        return Cost(
            table.width + n_components * (0.5 + 0.15 * table.width + 0.025 * product_count),
            15e3 + 2 * n_components * product_count,
        )

    @override
    def log_density(self, x: Array) -> FloatArray:
        return self._kernels.compute_log_density(x)

    @override
    def statistics(self, x: Array, responsibilities: FloatArray) -> Moments:
        return self._kernels.compute_moments(x, responsibilities)

    @override
    def maximize(self, statistics: Moments, fixed: FixedNames) -> Self:
        means, scatter = self.means, statistics.scatter
        if "means" in fixed:
            scatter = statistics.compute_scatter_about(means)
        else:
            means = np.where(statistics.weight > 0, statistics.mean, means)
        if "covariances" in fixed:
            return self.replace(means=means)
        return self.replace(
            means=means,
            covariances=self._estimate_covariances(scatter, statistics.weight, self.covariances),
            effective_counts_=statistics.weight / self.unit_weight_,
        )

    _update_parameters = maximize  # It already preserves fixed and zero-weight entries.

    def _estimate_covariances(
        self, scatter: FloatArray, weight: FloatArray, previous: FloatArray | None
    ) -> FloatArray:
        """Compute the maximum-likelihood covariances of this type, subject to the floor."""
        covariance_type = self._type
        shape = covariance_type.get_compact_shape(*weight.shape)
        previous = None if previous is None else previous.reshape(shape)
        estimates = np.empty(shape) if previous is None else previous.copy()
        pool_scatter(scatter, weight, estimates)
        return floor.apply_floor(estimates, self.floor_, previous).reshape(
            covariance_type.get_public_shape(*weight.shape)
        )

    @override
    def _regularize(self) -> Self:
        bin_variance = self.bin_variance_
        if self.effective_counts_ is None or bin_variance is None or not bin_variance.any():
            return self  # The covariances were specified, or no column varies.
        if self.covariance_type == "spherical":
            bin_variance = bin_variance[bin_variance > 0].min(keepdims=True)
        else:  # A constant column uses a value below its floor, which has no effect.
            bin_variance = np.where(bin_variance > 0, bin_variance, self.floor_ / 2)
        covariances = self.covariances.reshape(self._type.get_compact_shape(*self.means.shape))
        regularized = regularization.regularize_covariances(covariances, bin_variance)
        if regularized is covariances:
            return self
        return self.replace(covariances=regularized.reshape(self.covariances.shape), effective_counts_=None)

    @override
    def _raise_floor(self) -> Self:
        if self.bin_variance_ is None or self.min_variance is not None or self.covariance_type == "spherical":
            return self
        if self._is_complete and (self._get_variances() > 2 * self.bin_variance_).all():
            return self
        return self.replace(floor_=np.maximum(self.floor_, self.bin_variance_))

    @override
    def _is_point_mass(self) -> bool:
        # A floor that the user chose may exceed the spread of the rows.
        return self.min_variance is None and bool((self._get_variances() < 2 * self.floor_).all())

    def _get_variances(self) -> FloatArray:
        covariances = self._expand_covariances()
        return covariances[:, :, 0] if covariances.shape[2] == 1 else covariances.diagonal(axis1=1, axis2=2)

    def _find_spurious_component(self) -> int | None:
        if self.effective_counts_ is None:
            return None
        return regularization.find_spurious_component(
            self.means, self._expand_covariances(), self.effective_counts_.max(axis=1)
        )

    @override
    def collapse(self) -> int:
        return int(self._find_spurious_component() is not None)

    @override
    def why_collapsed(self, columns: Sequence[Hashable]) -> str | None:
        index = self._find_spurious_component()
        if index is None or self.effective_counts_ is None or self.min_variance is not None:
            return None  # With min_variance, the user chose how narrow a component may be.
        return (
            f"component {index} has about {self.effective_counts_[index].max():.0f} of the rows, "
            "too few to estimate its "
            "covariance. Use fewer components or a simpler covariance_type, or set min_variance"
        )

    @override
    def features(self, x: Array) -> FloatArray:
        center, variances = compute_column_moments(x)
        points = x - center
        if self.covariance_type != "spherical":  # Spherical components assume equal units in all columns.
            if self.resolution_ is not None:
                variances = np.maximum(variances, (_MIN_FEATURE_SCALE * self.resolution_) ** 2)
            points /= np.sqrt(np.where(variances > 0, variances, 1))
        return fill_by_regression(points) if has_missing(x) else points

    @override
    def start(self, x: Array, responsibilities: FloatArray, rng: np.random.Generator) -> Self:
        if self._is_complete:
            return self
        center, variances = compute_column_moments(x)
        is_diagonal, is_incomplete = self._type.is_diagonal or x.shape[1] == 1, has_missing(x)
        compute_moments = (
            gaussian_diagonal.compute_moments
            if is_diagonal or is_incomplete
            else gaussian_full.compute_moments
        )
        means, variances = self.means, np.maximum(variances, self.floor_)
        if means is not None:
            gaussians = gaussian_diagonal.DiagonalGaussians(means, np.tile(variances, (len(means), 1)))
            nearest = gaussians.compute_log_density(x).argmax(axis=1)
            responsibilities = (nearest[:, None] == np.arange(len(means))).astype(np.float64)
        moments = compute_moments(x, responsibilities)
        if means is None:
            means = np.where(moments.weight > 0, moments.mean, center)
        if self.covariances is not None:
            return self.replace(means=means)
        if is_incomplete and not is_diagonal:
            filled = np.where(np.isnan(x), means[responsibilities.argmax(axis=1)], x)
            moments = gaussian_full.compute_moments(filled, responsibilities)
        # Add the pooled scatter with the weight of one row, so that a small component is not singular.
        scatter = moments.compute_scatter_about(means)
        pooled_scatter = scatter.sum(axis=0) / np.maximum(moments.weight.sum(axis=0), 1)[:, None]
        if is_incomplete:
            unobserved_variances = np.isnan(x).all(axis=0) * variances
            pooled_scatter += unobserved_variances[:, None] if is_diagonal else np.diag(unobserved_variances)
        return self.replace(
            means=means,
            covariances=self._estimate_covariances(scatter + pooled_scatter, moments.weight + 1, None),
        )

    @override
    def sample(self, components: IntArray, rng: np.random.Generator) -> FloatArray:
        noise = self._kernels.transform_noise(
            rng.standard_normal((len(components), self.means.shape[1])), components
        )
        return np.add(noise, self.means.take(components, axis=0), out=noise)

    @override
    def expectation(self, weights: FloatArray) -> FloatArray:
        return weights @ self.means

    @override
    def _impute_values(self, x: Array, responsibilities: FloatArray) -> FloatArray:
        return self._kernels.impute_values(x, responsibilities)

    @override
    def _format_parameters(self, components: Sequence[Hashable], columns: Sequence[Hashable]) -> list[str]:
        columns = columns or range(self.means.shape[1])
        means = text_tables.format_table("means", self.means, components, columns)
        covariances = self._expand_covariances()
        if covariances.shape[2] == 1:
            return [means, text_tables.format_table("variances", covariances[:, :, 0], components, columns)]
        titles = (
            [f"covariance of {name}" for name in components] if "k" in self._type.axes else ["covariance"]
        )
        return [
            means,
            *(
                text_tables.format_table(title, covariances[k], columns, columns)
                for k, title in enumerate(titles)
            ),
        ]
