from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import probkit as pk
from probkit._input.categories import summarize_categories

LEVELS = ("low", "mid", "high")
DECLARATIONS = [
    lambda values: pd.Categorical(values, LEVELS, ordered=True),
    lambda values: pd.Series(pd.Categorical(values, LEVELS)),
    lambda values: pl.Series(values, dtype=pl.Enum(LEVELS)),
    lambda values: pa.DictionaryArray.from_arrays(list(map(LEVELS.index, values)), LEVELS, ordered=True),
]


@pytest.mark.parametrize("declare", DECLARATIONS)
def test_declared_categories_are_symbols(declare):
    column = declare(["low", "high", "low"])
    for X in (column, {"x": column}):
        family = pk.Mixture(pk.Categorical(pseudocount=1), 1).fit(X).components_
        assert family.symbols == LEVELS
        assert_allclose(family.probs, [[1 / 2, 1 / 6, 1 / 3]])


@pytest.mark.parametrize("repeat_count", [2, 20_000])
@pytest.mark.parametrize("declare", DECLARATIONS)
def test_declared_categories_are_states_inputs_and_labels(declare, repeat_count):
    column, X = declare(["low", "high", "low"] * repeat_count), [0, 5, 1] * repeat_count
    assert tuple(pk.Mixture(pk.Poisson()).fit(X, labels=column).component_names_) == LEVELS
    assert tuple(pk.HMM(pk.Poisson()).fit(X, states=column).state_names_) == LEVELS
    assert tuple(pk.HMM(pk.Poisson(), 1).fit(X, inputs=column).input_symbols_) == LEVELS
    network = pk.BayesNet.from_edges([("a", "b")]).fit({"a": column, "b": X})
    assert tuple(network.nodes["a"].states) == LEVELS


@pytest.mark.parametrize(
    "values",
    [
        np.arange(21) / 2,
        np.float32([0.1, 0.2, 1234.5]),
        np.array([0.1 + 0.2, 1]),
        np.append(np.arange(500.0), np.nan),
        np.array([Decimal("0.5"), Decimal(1)]),
    ],
)
def test_integers_and_short_scales_are_categories(values):
    assert summarize_categories(values).infer_categories("X", "") == tuple(values[values == values].tolist())


@pytest.mark.parametrize(
    "values",
    [
        np.arange(22) / 2,
        np.append(np.arange(80), 0.42),
        np.random.default_rng(0).normal(size=4),
        np.random.default_rng(0).normal(size=4).astype(np.float32).repeat(500),
        np.array([Decimal(n) / 100 for n in range(50)]),
    ],
)
def test_continuous_values_are_rejected_unless_declared(values):
    model = pk.Mixture(pk.Independent({"age": pk.Categorical()}), 1)
    with pytest.raises(ValueError, match=r"column 'age' of X is continuous.*symbols="):
        model.fit({"age": values, "other": values})
    expected = -np.log(len(set(values)))
    assert_allclose(model.fit({"age": pd.Categorical(values)}).score({"age": values}), expected)
    assert_allclose(
        pk.Mixture(pk.Categorical(symbols=np.unique(values)), 1).fit(values).score(values), expected
    )


def test_continuity_is_decided_after_merging_shards():
    first, second = map(summarize_categories, np.split(np.arange(30) / 2, 2))
    assert len(first.infer_categories("X", "")) == 15
    with pytest.raises(ValueError, match="30 distinct values"):
        first.merge(second).infer_categories("X", "")


def test_continuous_study_columns_are_rejected(shared):
    titanic, elk = (pd.read_csv(shared / "studies" / name) for name in ("titanic.csv", "elk_steps.csv"))
    with pytest.raises(ValueError, match=r"'age'.* is continuous"):
        pk.BayesNet.from_edges([("age", "survived")]).fit(titanic[["age", "survived"]])
    with pytest.raises(ValueError, match=r"inputs.* is continuous.*input_symbols="):
        pk.HMM(pk.Gaussian(), 2).fit(elk["step"], inputs=elk["dist_water"])
