"""The four covariance types, and the shapes of their arrays."""

from typing import Any, NamedTuple

import numpy as np

from probkit._input import validation
from probkit._utils.arrays import FloatArray
from probkit.families.kernels.cholesky import factorize_cholesky


class CovarianceType(NamedTuple):
    """A pattern of shared entries in the expanded covariances: (K, d, d), or (K, d, 1) if diagonal."""

    #: The axes of the public array, as in scikit-learn: k for component, d for column.
    axes: str
    #: The axes of the expanded array along which entries are equal.
    shared_axes: tuple[int, ...]

    @property
    def is_diagonal(self) -> bool:
        """Whether the columns are uncorrelated."""
        return "dd" not in self.axes

    def get_public_shape(self, n_components: Any, width: Any) -> tuple[Any, ...]:
        """Return the shape of `Gaussian.covariances`."""
        return (n_components,) * self.axes.count("k") + (width,) * self.axes.count("d")

    def get_compact_shape(self, n_components: int, width: int) -> list[int]:
        """Return the expanded shape, with length 1 on the shared axes."""
        shape = [n_components, width, 1 if self.is_diagonal else width]
        for axis in self.shared_axes:
            shape[axis] = 1
        return shape

    def expand_covariances(self, covariances: FloatArray, n_components: int, width: int) -> FloatArray:
        """Repeat the shared entries, to give the expanded shape."""
        covariances = covariances.reshape(self.get_compact_shape(n_components, width))
        for axis in self.shared_axes:
            covariances = covariances.repeat((n_components, width)[axis], axis)
        return covariances

    def validate_covariances(self, covariances: Any, width: int | None) -> FloatArray:
        """Return valid covariances of this type. For one column, the column axes may be omitted."""
        array = validation.validate_finite_array(covariances, "covariances")
        if width in (None, 1) and array.ndim < len(self.axes) and array.size in (1, *array.shape[:1]):
            array = (
                array.reshape(self.get_public_shape(-1, 1)) if "k" in self.axes or array.size == 1 else array
            )
        dimension = width or (array.shape[-1] if array.ndim else None)
        array = validation.validate_finite_array(array, "covariances", self.get_public_shape(None, dimension))
        if self.is_diagonal:
            validation.raise_for_invalid_entries(
                array, array <= 0, "covariances", "a variance must be positive"
            )
            return array
        transposed, deviations = array.swapaxes(-1, -2), np.sqrt(np.abs(array.diagonal(axis1=-2, axis2=-1)))
        is_asymmetric = np.abs(array - transposed) > 1e-6 * deviations[..., None] * deviations[..., None, :]
        validation.raise_for_invalid_entries(
            array, is_asymmetric, "covariances", "a covariance matrix must be symmetric"
        )
        array = (array + transposed) / 2
        if not _is_positive_definite(array):
            subscript = f"[{[*map(_is_positive_definite, array)].index(False)}]" if "k" in self.axes else ""
            raise ValueError(f"covariances{subscript} is not positive definite.")
        return array


def _is_positive_definite(matrices: FloatArray) -> bool:
    return factorize_cholesky(matrices.reshape(-1, *matrices.shape[-2:]).copy())


COVARIANCE_TYPES = {
    "full": CovarianceType("kdd", ()),
    "tied": CovarianceType("dd", (0,)),
    "diag": CovarianceType("kd", ()),
    "spherical": CovarianceType("k", (1,)),
}
