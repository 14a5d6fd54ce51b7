"""The sparse products, against SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from probkit.families.kernels import sparse_products
from probkit.families.kernels.count_matrix import CountMatrix


@pytest.mark.parametrize("n_components", [1, 8, 9, 16, 21, 33, 57, 70])
@pytest.mark.parametrize("density", [0.05, 0.6])
@pytest.mark.parametrize("width", [70, 9000])
def test_products_match_scipy_on_short_and_long_rows(n_components, density, width):
    rng = np.random.default_rng(0)
    is_stored = rng.random((75, width)) < (density * 2 * rng.random((75, 1)) - 0.02) * 70 / width
    x = CountMatrix.from_array(rng.poisson(3.0, is_stored.shape) * is_stored * 1.0)
    table, intercepts = sparse_products.allocate_table(width, n_components), rng.normal(size=n_components)
    table[:] = np.where(rng.random(table.shape) < 0.1, -np.inf, rng.normal(size=table.shape))
    assert_allclose(
        sparse_products.multiply_by_table(x, table, intercepts),
        x.to_csr() @ table[:, :n_components] + intercepts,
        atol=1e-12,
    )
    responsibilities = rng.random((75, n_components)) * (
        rng.random((75, n_components)) < rng.random((75, 1)) ** 3
    )
    assert_allclose(
        sparse_products.add_weighted_counts(None, x, responsibilities)[:, :n_components],
        x.to_csr().T @ responsibilities,
    )
