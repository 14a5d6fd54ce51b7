"""Imputation of the points that initialization clusters."""

import numpy as np

from probkit._utils.arrays import FloatArray
from probkit.families.kernels.gaussian_conditional import complete_rows

_ITERATION_COUNT = 4
_MAX_COLUMNS = 50  # The cost is cubic in the columns, and among many, one value has little effect.
_RIDGE = 1e-3


def fill_by_regression(centered: FloatArray) -> FloatArray:
    """Replace NaN by its conditional mean under one Gaussian. Column means would form false clusters."""
    filled, column_count = np.nan_to_num(centered), centered.shape[1]
    if not 1 < column_count <= _MAX_COLUMNS:
        return filled
    scales = filled.std(axis=0)
    scales[scales == 0] = 1
    standardized, filled = np.ascontiguousarray(centered / scales), filled / scales
    for _ in range(_ITERATION_COUNT):
        precision = np.linalg.inv(filled.T @ filled / len(filled) + _RIDGE * np.eye(column_count))
        filled = complete_rows(standardized, np.zeros(column_count), precision)[0]
    return filled * scales
