"""A model's parameters map to and from one unconstrained vector."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probkit as pk
from tests.families.catalogue import FAMILIES, Exponential

TRANSITIONS = [[0.9, 0.1], [0, 1]]


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(
    ("model_class", "tables", "table_parameter_count"),
    [
        (pk.Mixture, {"weights": [0.3, 0.7]}, 1),
        (pk.Mixture, {"weights": [0.3, 0.7], "fixed": "weights"}, 0),
        (pk.HMM, {"start": [1, 0], "transitions": TRANSITIONS}, 1),
        (pk.HMM, {"start": [0.5, 0.5], "transitions": [TRANSITIONS, np.full((2, 2), 0.5)]}, 4),
    ],
)
def test_model_vector_round_trips(name, model_class, tables, table_parameter_count):
    model = model_class(FAMILIES[name], **tables)
    parameterization = model._create_parameterization(model._get_parameters())
    vector = parameterization.unconstrain(parameterization.values)
    zero_count = {"smoothed multinomial": 1, "smoothed bernoulli": 2}.get(name, 0)
    family_parameter_count = sum(FAMILIES[name].checked().free_parameters().values()) - zero_count
    assert len(vector) == model.n_parameters_ == table_parameter_count + family_parameter_count
    assert np.isfinite(vector).all()
    for parameter, value in parameterization.constrain(vector).items():
        assert_allclose(value, parameterization.values[parameter], rtol=1e-12, atol=1e-15)
    vector += np.random.default_rng(0).normal(size=len(vector))
    assert_allclose(parameterization.unconstrain(parameterization.constrain(vector)), vector, rtol=1e-9)


def test_structural_zeros_follow_the_labels_of_specified_values():
    rates = pd.DataFrame({"b": [4, 0], "a": [9, 1]}, index=["high", "low"])
    model = pk.Mixture(pk.Poisson(rates), component_names=["low", "high"], max_iter=1, tol=0)
    model.fit(pd.DataFrame({"a": [1, 8, 2], "b": [0, 5, 0]}))
    parameterization = model._create_parameterization(model._get_parameters())
    assert_array_equal(parameterization.constrain(np.zeros(4))["rates"], [[1, 0], [1, 1]])


def test_overridden_free_parameters_determine_the_parameter_count():
    class SharedRate(Exponential):
        def free_parameters(self):
            return {"rates": 1}

    family = SharedRate([2, 2])
    assert pk.Mixture(family, weights=[0.5, 0.5]).n_parameters_ == 2
    assert pk.Mixture(family, weights=[0.5, 0.5], fixed="rates").n_parameters_ == 1
    assert pk.Mixture(pk.Independent({"x": family}), weights=[0.5, 0.5]).n_parameters_ == 2
