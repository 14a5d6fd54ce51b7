import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from probkit._em.parameterization import (
    POSITIVE,
    REAL,
    Interval,
    Parameterization,
    PositiveDefinite,
    Shared,
    Simplex,
)

COVARIANCE = [[2, 0.5, 0], [0.5, 1, -0.2], [0, -0.2, 3]]

# Each case is a constraint, a specified value and its number of free entries.
parametrize_constraints = pytest.mark.parametrize(
    ("constraint", "value", "free_count"),
    [
        (REAL, [[0, -3], [2, 1e9]], 4),
        (POSITIVE, [[0, 3], [1e-9, 2]], 3),
        (Interval(0, 1), [0, 0.2, 0.9, 1], 2),
        (Interval(-2, 5), [-1, 4], 2),
        (Interval(-np.inf, 3), [-1, 2.5], 2),
        (Simplex(), [0.2, 0.3, 0.5], 2),
        (Simplex(), [[[1, 0, 0], [0.5, 0.5, 0]], [[0, 0.3, 0.7], [0.2, 0.2, 0.6]]], 4),
        (PositiveDefinite(), COVARIANCE, 6),
        (PositiveDefinite(), [COVARIANCE, np.eye(3)], 12),
        (Shared(POSITIVE), [[2, 0, 1]] * 4, 2),
        (Shared(PositiveDefinite()), [COVARIANCE] * 2, 6),
    ],
)


@parametrize_constraints
def test_value_round_trips(constraint, value, free_count):
    value = np.array(value, float)
    constraint = constraint.exclude_structural_entries(value)
    vector = constraint.unconstrain(value, value)
    assert vector.shape == (free_count,) == (constraint.count_free_entries(value),)
    assert np.isfinite(vector).all()
    assert_allclose(constraint.constrain(vector, value), value, rtol=1e-12, atol=1e-15)


@parametrize_constraints
def test_random_vector_round_trips(constraint, value, free_count):
    value, vector = np.array(value, float), np.random.default_rng(0).normal(size=free_count)
    constraint = constraint.exclude_structural_entries(value)
    assert_allclose(constraint.unconstrain(constraint.constrain(vector, value), value), vector, rtol=1e-10)


@pytest.mark.parametrize("constraint", [POSITIVE, Interval(0, 1), Simplex()])
def test_zero_is_structural_only_if_specified(constraint):
    value = np.array([0, 0.25, 0.75])
    vector = constraint.unconstrain(value, value)
    assert vector[0] == -np.inf
    assert_allclose(constraint.constrain(vector, value), value)
    restricted = constraint.exclude_structural_entries(value)
    assert restricted.constrain(np.ones(len(vector) - 1), value)[0] == 0


def test_parameters_without_a_constraint_are_fixed():
    values = {"weights": np.array([0.2, 0.8]), "means": np.array([1.0, 2.0]), "rates": np.ones(2)}
    parameterization = Parameterization(values, {"weights": Simplex(), "rates": POSITIVE})
    assert parameterization.slices == {"weights": slice(0, 1), "rates": slice(1, 3)}
    assert_allclose(parameterization.unconstrain(values), [np.log(0.25), 0, 0])
    constrained = parameterization.constrain(np.log([1, 2, 3]))
    assert_array_equal(constrained["means"], values["means"])
    assert_allclose([constrained["weights"], constrained["rates"]], [[0.5, 0.5], [2, 3]])
