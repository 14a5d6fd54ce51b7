import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probkit as pk
from probkit._input.table import Table

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": RNG.poisson(np.repeat([2, 20], 20)),
        "label": np.repeat(["a", "b"], 20),
        "weight": RNG.integers(1, 5, 40),
        "id": np.repeat([1, 2, 3, 4], 10),
    },
    index=np.arange(100, 140),
)


@pytest.mark.parametrize(
    ("model", "argument", "column"),
    [
        (pk.KMeans(2), "sample_weight", "weight"),
        (pk.Mixture(pk.Poisson(), 2), "sample_weight", "weight"),
        (pk.Mixture(pk.Poisson(), 2), "labels", "label"),
        (pk.HMM(pk.Poisson(), 2), "states", "label"),
        (pk.HMM(pk.Poisson(), 2), "inputs", "label"),
        (pk.HMM(pk.Poisson(), 2), "groups", "id"),
    ],
)
def test_series_is_aligned_by_index(model, argument, column):
    X, shuffled = FRAME[["x"]], FRAME[column].sample(frac=1, random_state=0)
    expected = model.set_params(random_state=0).fit(X, **{argument: FRAME[column].to_numpy()}).history_
    assert_allclose(model.fit(X, **{argument: shuffled}).history_, expected)


def test_dict_of_series_is_aligned_with_first_series():
    table = Table.from_input({"x": FRAME["x"], "weight": FRAME["weight"][::-1]})
    assert_array_equal(table.to_numeric_array(), FRAME[["x", "weight"]])


def test_different_index_labels_are_read_by_position():
    table = Table.from_input({"x": FRAME["x"], "weight": FRAME["weight"].reset_index(drop=True)})
    assert_array_equal(table.to_numeric_array(), FRAME[["x", "weight"]])


def test_reordered_duplicate_labels_are_rejected():
    frame = FRAME.set_index("id")
    with pytest.raises(ValueError, match=r"index of labels differs from the index of X from row 0 \(4, 4"):
        pk.Mixture(pk.Poisson()).fit(frame["x"], labels=frame["label"][::-1])


@pytest.mark.parametrize("X", [FRAME[["x"]], FRAME["x"].to_numpy()])
@pytest.mark.parametrize(
    ("model", "argument"),
    [
        (pk.HMM(pk.Poisson(), 2), "groups"),
        (pk.HMM(pk.Poisson(), 2), "inputs"),
        (pk.Mixture(pk.Poisson()), "labels"),
        (pk.KMeans(2), "sample_weight"),
    ],
)
def test_column_name_instead_of_column_raises_with_remedy(model, argument, X):
    with pytest.raises(ValueError, match=rf"{argument}=frame\['ID'\]"):
        model.fit(X, **{argument: "ID"})


def test_string_with_one_character_per_row_is_a_column():
    assert tuple(pk.HMM(pk.Poisson()).fit([1, 2, 9, 8], states="LLHH").state_names_) == ("H", "L")


def test_imputed_dict_has_one_row_order():
    X = {"a": pd.Series([1, np.nan, 3]), "b": pd.Series([30, 20, 10], index=[2, 1, 0])}
    imputed = pk.Mixture(pk.Gaussian(covariance_type="diag"), 1).fit(X).impute(X)
    assert_allclose(Table.from_input(imputed).to_numeric_array(), [[1, 10], [2, 20], [3, 30]])
