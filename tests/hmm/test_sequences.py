"""Every form of several sequences is equivalent to concatenated rows with `lengths`."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score

import probkit as pk
from tests.hmm.helpers import create_gaussian_hmm

LENGTHS = [20] * 6
TRUE_MODEL = pk.HMM(pk.Poisson([[2, 5], [9, 1]]), start=[0.9, 0.1], transitions=[[0.9, 0.1], [0.1, 0.9]])
ROWS = TRUE_MODEL.sample(lengths=LENGTHS, random_state=0)[0]
IDS = np.repeat([3, 0, 5, 1, 4, 2], LENGTHS)
COLUMNS = {"a": ROWS[:, 0], "id": IDS, "b": ROWS[:, 1]}
PARTS = np.split(ROWS, 6)
RAGGED = np.split(ROWS[:, 0], [10, 30, 45, 70, 100])


def build_model(**settings):
    return pk.HMM(pk.Poisson(), 2, n_init=1, max_iter=8, tol=0, random_state=0, **settings)


def build_frames(library):
    """Build frames of which every second has a different column order and a float column."""
    return [
        library({"b": part[:, 1] * 1.0, "a": part[:, 0]} if index % 2 else {"a": part[:, 0], "b": part[:, 1]})
        for index, part in enumerate(PARTS)
    ]


FORMS = {
    "arrays": (PARTS, None),
    "nested lists": ([part.tolist() for part in PARTS], None),
    "sparse": (list(map(sparse.csr_array, PARTS)), None),
    "3-D": (np.stack(PARTS), None),
    "3-D dask": (da.from_array(np.stack(PARTS), (2, -1, -1)), None),
    "pandas frames": (build_frames(pd.DataFrame), None),
    "polars frames": (build_frames(pl.DataFrame), None),
    "arrow tables": (build_frames(pa.table), None),
    "dicts": (build_frames(dict), None),
    "pandas column": (pd.DataFrame(COLUMNS).astype({"id": str}), "id"),
    "polars column": (pl.DataFrame(COLUMNS), "id"),
    "dict column": (COLUMNS, "id"),
    "array column": (np.column_stack(list(COLUMNS.values())), 1),
    "dask column": (da.from_array(np.column_stack(list(COLUMNS.values())), (50, -1)), 1),
    "frames with column": ([part for _, part in pd.DataFrame(COLUMNS).groupby("id", sort=False)], "id"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_equals_concatenated_rows_in_every_method(form):
    X, group_column = FORMS[form]
    expected = build_model().fit(ROWS, lengths=LENGTHS)
    model = build_model(group_column=group_column).fit(X)
    assert_allclose(model.history_, expected.history_)
    for name in "score", "bic", "aic", "score_sequences", "predict", "predict_proba", "filter":
        assert_allclose(getattr(model, name)(X), getattr(expected, name)(ROWS, lengths=LENGTHS), err_msg=name)
    assert_allclose(model.decode(X)[0], expected.decode(ROWS, LENGTHS)[0])
    assert_allclose(model.forecast(X, steps=2).states, expected.forecast(ROWS, LENGTHS, steps=2).states)
    assert_allclose(model.forward_backward(X).xi, expected.forward_backward(ROWS, LENGTHS).xi)
    assert model.sample_paths(X, n_paths=3).shape == (3, len(ROWS))
    assert_array_equal(clone(model).fit_predict(X), expected.predict(ROWS, LENGTHS))
    assert model.score(model.impute(X)) == pytest.approx(model.score(X))


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, pd.Series, pl.Series])
def test_ragged_sequences_accept_inputs_and_states_in_same_form(convert):
    inputs, states = [part % 2 for part in RAGGED], [np.where(part > 10, 1, np.nan) for part in RAGGED]
    flat = {"inputs": np.concatenate(inputs), "states": np.concatenate(states)}
    expected = build_model().fit(ROWS[:, 0], lengths=list(map(len, RAGGED)), **flat).history_
    X, inputs, states = (list(map(convert, sequences)) for sequences in (RAGGED, inputs, states))
    assert_allclose(build_model().fit(X, inputs=inputs, states=states).history_, expected)
    assert_allclose(build_model().fit(X, **flat).history_, expected)


def test_rectangular_nested_list_is_table_unless_model_is_univariate():
    for X in ROWS.tolist(), list(ROWS):
        assert_array_equal(build_model().fit(X).history_, build_model().fit(ROWS).history_)
    with pytest.warns(UserWarning, match=r"np.stack\(X\)\[..., None\]"):
        assert build_model().fit(np.split(ROWS[:, 0], 6)).n_features_in_ == 20
    model = build_model().fit(RAGGED)
    assert model.score([RAGGED[0]]) == pytest.approx(model.score(RAGGED[0]))
    text = build_model().set_params(family=pk.Categorical()).fit([list("ACGTAC"), list("GGCATT")])
    assert text.emissions_.symbols == ("A", "C", "G", "T")


def test_impute_preserves_input_form():
    X = np.stack(PARTS).astype(float)
    X[2, 3, 1] = np.nan
    expected = TRUE_MODEL.impute(X.reshape(-1, 2), LENGTHS).reshape(X.shape)
    assert_allclose(TRUE_MODEL.impute(X), expected)
    frames = [pd.DataFrame(part, range(100, 120)) for part in X]
    for frame, part in zip(TRUE_MODEL.impute(frames), expected, strict=True):
        pd.testing.assert_frame_equal(frame, pd.DataFrame(part, range(100, 120)))


def test_group_column_is_required_unless_sequences_are_delimited():
    frame = pd.DataFrame(COLUMNS)
    model = build_model(group_column="id").fit(frame)
    assert model.score(frame.to_numpy()) == model.score(frame[["b", "id", "a"]]) == model.score(frame)
    assert model.score(frame[["a", "b"]], lengths=LENGTHS) == model.score(PARTS) == model.score(frame)
    with pytest.raises(ValueError, match=r"group_column='id' must be a column.*lengths= or groups="):
        model.score(frame[["a", "b"]])


@pytest.mark.parametrize("convert", [pd.Series, dict])
def test_sequence_weights_are_aligned_by_group_id(convert):
    weights, frame = convert({group: group + 1.0 for group in range(7)}), pd.DataFrame(COLUMNS)
    expected = build_model().fit(ROWS, lengths=LENGTHS, sequence_weight=IDS[::20] + 1).history_
    assert_allclose(build_model(group_column="id").fit(frame, sequence_weight=weights).history_, expected)
    shuffled = frame["id"].sample(frac=1, random_state=0)
    model = build_model().fit(frame[["a", "b"]], groups=shuffled, sequence_weight=weights)
    assert_allclose(model.history_, expected)
    with pytest.raises(ValueError, match="sequence_weight has no entry for the group 10"):
        model.score(ROWS, groups=np.where(IDS == 5, 10, IDS), sequence_weight=weights)


def test_cross_validation_and_grid_search_equal_manual_loop():
    def score_folds(n_states):
        model = build_model().set_params(n_states=n_states)
        return [
            model.fit(ROWS[train], groups=IDS[train]).score(ROWS[test], groups=IDS[test])
            for train, test in GroupKFold(3).split(ROWS, groups=IDS)
        ]

    expected = [score_folds(1), score_folds(2)]

    def assert_scores_match(model, X, cv, **params):
        is_routed = sklearn.get_config()["enable_metadata_routing"]
        keywords = {"params": params} if is_routed else params
        assert_allclose(cross_val_score(model, X, cv=cv, **keywords), expected[1])
        search = GridSearchCV(model, {"n_states": [1, 2]}, cv=cv).fit(X, **params)
        assert_allclose(search.cv_results_["mean_test_score"], np.mean(expected, axis=1))

    assert_scores_match(build_model(group_column="id"), pd.DataFrame(COLUMNS), GroupKFold(3), groups=IDS)
    folds = [(train[::20] // 20, test[::20] // 20) for train, test in GroupKFold(3).split(ROWS, groups=IDS)]
    assert_scores_match(build_model(), PARTS, folds)
    assert_scores_match(build_model(), np.stack(PARTS), folds)
    with sklearn.config_context(enable_metadata_routing=True):
        model = build_model().set_fit_request(groups=True).set_score_request(groups=True)
        assert_scores_match(model.set_predict_request(groups=True), ROWS, GroupKFold(3), groups=IDS)


def test_fold_of_one_ragged_sequence_is_scored_as_sequence():
    expected = [build_model().fit(RAGGED[:i] + RAGGED[i + 1 :]).score(RAGGED[i]) for i in range(6)]
    assert_allclose(cross_val_score(build_model(), RAGGED, cv=KFold(6)), expected)


def test_sample_omits_group_column():
    model = build_model(group_column=0).fit(np.column_stack([IDS, ROWS]))
    sample = model.sample(10, random_state=0)[0]
    assert sample.shape == (10, 2)
    assert model.score(sample, lengths=[10]) == model.score(np.column_stack([np.zeros(10), sample]))


def test_columns_are_matched_by_name_and_data_is_not_modified():
    frame = pd.DataFrame(create_gaussian_hmm(0).sample(50, 0)[0], columns=["a", "b"])
    original = frame.copy()
    model = pk.HMM(pk.Gaussian(), 2, max_iter=2, tol=0).fit(frame)
    assert_array_equal(model.predict_proba(frame[["b", "a"]]), model.predict_proba(frame))
    assert frame.equals(original)
