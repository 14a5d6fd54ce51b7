import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from probkit._input.containers import convert_to_canonical_csr


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.bool_, np.longdouble])
@pytest.mark.parametrize("last_row", [[], [7, 3, 7], range(300, 0, -1)], ids=["empty", "duplicates", "long"])
def test_canonical_form_matches_scipy_and_input_is_unmodified(dtype, last_row):
    rng = np.random.default_rng(0)
    rows = [
        *(rng.choice(400, n, replace=False) for n in rng.integers(30, size=1500)),
        np.array(last_row, int),
    ]
    indices = np.concatenate(rows)
    parts = rng.integers(1, 99, len(indices)).astype(dtype), indices, np.cumsum([0, *map(len, rows)])
    X, expected = (sparse.csr_array(parts, copy=True) for _ in range(2))
    expected.sum_duplicates()
    result = convert_to_canonical_csr(X, "X")
    for name, part in zip(("data", "indices", "indptr"), parts, strict=True):
        assert_array_equal(getattr(result, name), getattr(expected, name))
        assert_array_equal(getattr(X, name), part)
