import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import probkit as pk
from tests.families.catalogue import FAMILIES, clear_parameters

TRUE_MODEL = pk.Mixture(FAMILIES["independent"], weights=[0.5, 0.5])
COLUMNS = TRUE_MODEL.sample(200, random_state=0)[0]


def test_density_is_product_of_parts():
    parts = FAMILIES["independent"]
    first_components = [
        part.checked()._with_parameters({n: np.array(v)[:1] for n, v in part.checked().parameters.items()})
        for part in parts.families.values()
    ]
    data = COLUMNS["rt"], COLUMNS["answer"], np.c_[COLUMNS["left"], COLUMNS["right"]]
    expected = sum(pk.Mixture(part).score_samples(x) for part, x in zip(first_components, data, strict=True))
    assert_allclose(pk.Mixture(parts, weights=[1, 0]).score_samples(COLUMNS), expected)


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_keep_their_names_and_labels(library):
    columns = {
        name: [None if row % 7 == column_index else value for row, value in enumerate(values.tolist())]
        for column_index, (name, values) in enumerate(COLUMNS.items())
    }
    frame = library.DataFrame({"id": range(200), **columns})
    if library is pd:
        frame = frame.astype({"answer": "category"}).set_axis(range(500, 700))
    else:
        frame = frame.cast({"answer": pl.Categorical})
    model = pk.Mixture(clear_parameters(FAMILIES["independent"]), 2, random_state=0).fit(frame)
    assert model.components_["answer"].symbols == ("no", "yes")
    assert_allclose(model.predict_proba(frame[["right", "answer", "left", "rt"]]), model.predict_proba(frame))
    imputed, sampled = model.impute(frame), model.sample(5)[0]
    assert type(imputed) is type(sampled) is library.DataFrame
    assert list(imputed.columns) == list(frame.columns)
    assert imputed["answer"].dtype == frame["answer"].dtype
    for name, values in columns.items():
        filled = imputed[name].to_list()
        assert all(
            new == new and new is not None and old in (None, new)
            for old, new in zip(values, filled, strict=True)
        )
    assert np.isfinite(model.log_likelihood(sampled))


def test_nested_parameters_can_be_fixed_and_set():
    model = clone(TRUE_MODEL).set_params(fixed=("rt__means",), family__rt__means=[1, 3]).fit(COLUMNS)
    assert model.components_.parameters["rt__means"].ravel().tolist() == [1, 3]
    assert model.components_["rt"].covariances.ravel().tolist() != [1, 0.3]
    assert TRUE_MODEL.family["rt"].means == [0, 4]


def test_array_columns_are_selected_by_index():
    X = np.c_[COLUMNS["left"], np.zeros(200), COLUMNS["rt"]]
    X[3, 2] = np.nan
    model = pk.Mixture(pk.Independent({2: pk.Gaussian(), 0: pk.Poisson()}), 2, random_state=0).fit(X)
    assert_allclose(np.sort(model.components_[2].means.ravel()), [0, 4], atol=0.3)
    assert_allclose(np.delete(model.impute(X), 3, axis=0), np.delete(X, 3, axis=0))


def test_absent_column_error_names_column():
    with pytest.raises(ValueError, match=r"no column 'answer'. Its columns are 'rt'"):
        TRUE_MODEL.predict({name: values for name, values in COLUMNS.items() if name != "answer"})


def test_reordering_permutes_the_densities_of_nested_families():
    members = pk.MixtureOf(pk.Gaussian([5, 7, 1, 2], [1, 2, 3, 4]), proportions=[[0.25, 0.75], [0.5, 0.5]])
    family = pk.Independent({0: members, 1: pk.Poisson([1, 4])}).checked()
    reordered, X = family._reorder_components(np.array([1, 0])), [[1.5, 3], [4, 1]]
    assert reordered._compute_sort_keys().tolist() == [[1.5, 4], [6.5, 1]]
    original, permuted = (
        pk.Mixture(each, weights=[0.5, 0.5]).predict_proba(X) for each in (family, reordered)
    )
    np.testing.assert_allclose(permuted, original[:, ::-1])
