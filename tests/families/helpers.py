"""Helpers of the tests of the count families."""

import numpy as np
from hypothesis import strategies as st
from scipy import sparse

import probkit as pk

#: The number of components, the number of columns, a seed and a container type.
PROBLEM_STRATEGIES = (
    st.integers(1, 20),
    st.integers(2, 9),
    st.integers(0, 99),
    st.sampled_from([np.asarray, sparse.csc_matrix]),
)


def fit_one_iteration(family, X):
    n_components = len(next(iter(family.parameters.values())))
    return pk.Mixture(family, weights=np.full(n_components, 1 / n_components), max_iter=1, tol=0).fit(X)
