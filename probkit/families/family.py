"""The public base class of families."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, Self, override

import numpy as np

from probkit._input import validation
from probkit._input.table import Table
from probkit._utils.arrays import Array, FloatArray, IntArray
from probkit.families.base import Block, FamilyBase, FixedNames
from probkit.families.standardization import standardize_columns
from probkit.families.validation import require_dense


class Family(FamilyBase):
    """Base class for the distribution of an observation under each of K components or states.

    A subclass lists its parameters in `parameter_names`, stores them in ``__init__`` with None for an
    unspecified value, and implements `log_density`, `statistics`, `maximize` and `sample`. The other
    methods have defaults. Fitting never modifies a family: each update returns a new one.

    Attributes
    ----------
    parameter_names : tuple of str
        The constructor arguments that are estimated. Each is an array whose first axis is the component.
    allows_missing : bool
        Whether `log_density` and `statistics` marginalize NaN. If False, `encode` rejects NaN.
    """

    parameter_names: ClassVar[tuple[str, ...]] = ()
    allows_missing: ClassVar[bool] = False

    @abstractmethod
    def log_density(self, x: Block) -> FloatArray:
        """Compute log p(row | component).

        Parameters
        ----------
        x : ndarray of shape (n_samples, n_features)
            A block of rows, or the type that an overridden `encode` returns.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            A new array, which the caller may overwrite.
        """

    @abstractmethod
    def statistics(self, x: Block, responsibilities: FloatArray) -> Any:
        """Compute the sufficient statistics of a block of rows.

        Parameters
        ----------
        x : ndarray of shape (n_samples, n_features)
            Encoded rows.
        responsibilities : ndarray of shape (n_samples, n_components)
            The weight of each row in each component.

        Returns
        -------
        ndarray, tuple, dict or object
            Weighted sums over the rows. The statistics of separate blocks are added item by item, or
            combined by their ``merge`` method if they have one.
        """

    @abstractmethod
    def maximize(self, statistics: Any, fixed: FixedNames) -> Self:
        """Compute the parameters that maximize the weighted log-likelihood.

        Parameters
        ----------
        statistics : object
            The results of `statistics`, combined over all blocks.
        fixed : frozenset of str
            The parameters to hold at their current values. The model restores them afterwards, so this
            matters only where the optimum of another parameter depends on them.

        Returns
        -------
        Family
            A new family. The model replaces non-finite entries by their previous values.
        """

    @abstractmethod
    def sample(self, components: IntArray, rng: np.random.Generator) -> Array:
        """Draw one row from each of the listed components.

        Parameters
        ----------
        components : ndarray of shape (n_samples,)
            The component index of each row.
        rng : numpy.random.Generator
            The source of randomness.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            Unencoded rows.
        """

    @property
    def parameters(self) -> dict[str, Any]:
        """The parameter values by name, with None for an unspecified one."""
        return {name: getattr(self, name) for name in self.parameter_names}

    def replace(self, **values: Any) -> Self:
        """Return a shallow copy with some attributes replaced.

        Parameters
        ----------
        **values
            The new attribute values by name. They are not validated.

        Returns
        -------
        Family
            The copy. Attributes with a leading underscore are treated as caches, and are not copied.
        """
        copy = object.__new__(type(self))
        copy.__dict__ = self.__getstate__() | values
        return copy

    @override
    def set_params(self, **params: Any) -> Self:
        super().set_params(**params)
        self.__dict__ = self.__getstate__()  # Discards the caches of the previous values.
        return self

    def checked(self) -> Self:
        """Validate the specified parameters.

        Returns
        -------
        Family
            A family whose specified parameters are float64 arrays of their full shape.

        Raises
        ------
        ValueError
            If a parameter is outside its domain. By default, parameters need only be finite.
        """
        names, parameters = self._specified_parameters, self.parameters
        return self.replace(
            **{name: validation.validate_finite_array(parameters[name], name) for name in names}
        )

    def encode(self, table: Table) -> Block:
        """Validate rows, and convert them to the form that the other methods take.

        Parameters
        ----------
        table : Table
            The input rows. An override can call ``super().encode(table)`` to get them as an array.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            By default float64. An override may return any object that can be sliced by rows.

        Raises
        ------
        ValueError
            If a value is outside the support.
        """
        require_dense(table, self)
        return table.to_numeric_array(allow_missing=self.allows_missing).astype(np.float64, copy=False)

    def features(self, x: Block) -> Any:
        """Compute the points that are clustered to initialize a fit.

        Parameters
        ----------
        x : ndarray of shape (n_samples, n_features)
            Encoded rows.

        Returns
        -------
        ndarray or sparse array of shape (n_samples, n_dimensions)
            Finite points, compared by Euclidean distance. By default, the standardized columns.
        """
        return standardize_columns(x)

    def start(self, x: Block, responsibilities: FloatArray, rng: np.random.Generator) -> Self:
        """Initialize the unspecified parameters.

        Parameters
        ----------
        x : ndarray of shape (n_samples, n_features)
            Encoded rows, which may be a subsample of the data.
        responsibilities : ndarray of shape (n_samples, n_components)
            An approximate assignment of the rows to components.
        rng : numpy.random.Generator
            The source of randomness.

        Returns
        -------
        Family
            A fully specified family. It must give a positive density to every row of the full data.
        """
        uniform = np.broadcast_to(responsibilities.mean(axis=1, keepdims=True), responsibilities.shape)
        pooled = self._fit_weighted(x, np.asfortranarray(uniform), self._specified_parameters)
        return pooled._fit_weighted(x, 0.98 * responsibilities + 0.02 * uniform, self._specified_parameters)

    def probe(self, statistics: Any, fixed: FixedNames) -> Self | None:
        """Request another pass over the rows before `maximize`, for an iterative M-step.

        Parameters
        ----------
        statistics : object
            The combined statistics of the latest pass.
        fixed : frozenset of str
            The parameters to hold at their current values.

        Returns
        -------
        Family or None
            None if no further pass is needed, as by default. Otherwise a copy with the same parameters,
            whose statistics are computed with the same responsibilities and passed to its own `probe`.
        """
        return None

    def log_prior(self) -> float:
        """Compute the log prior density of the parameters, up to a constant.

        Returns
        -------
        float
            The term that is added to the objective. By default 0.
        """
        return 0.0

    def free_parameters(self) -> dict[str, int]:
        """Count the degrees of freedom of each parameter, for BIC and AIC.

        Returns
        -------
        dict of str to int
            The count by parameter name. In a direct subclass, the default is the number of entries.
        """
        constraints = self._get_constraints()
        return {name: constraints[name].count_free_entries(value) for name, value in self.parameters.items()}

    def collapse(self) -> int:
        """Detect a degenerate fit, in which a component has contracted onto a few rows.

        Returns
        -------
        int
            0 for a non-degenerate fit, as by default, and otherwise positive. Runs with a lower value
            are preferred, whatever their likelihood.
        """
        return 0

    def why_collapsed(self, columns: Sequence[Hashable]) -> str | None:
        """Describe a degenerate fit and its remedy.

        Parameters
        ----------
        columns : sequence of hashable
            The column names of the data.

        Returns
        -------
        str or None
            The text of the warning that is issued if every run collapses, or None for no warning.
        """
        return "a component has shrunk onto a few rows. Use fewer components" if self.collapse() else None

    def expectation(self, weights: FloatArray) -> Any:
        """Compute the expected observation under component probabilities, for imputing and forecasting.

        Parameters
        ----------
        weights : ndarray of shape (n_samples, n_components)
            The component probabilities of each row.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The expected observations.

        Raises
        ------
        NotImplementedError
            Unless a subclass overrides this method.
        """
        raise NotImplementedError(f"{type(self).__name__} needs an expectation method to impute or forecast.")
