import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sympy
from hypothesis import settings
from numpy.testing import assert_allclose, assert_array_equal

import probkit as pk
from probkit.storage.schema import FORMAT_VERSION
from probkit.symbolic.density import serialization
from tests.families.catalogue import Exponential, clear_parameters
from tests.latent import test_alignment
from tests.storage.catalogue import MODELS, POINTS, get_model
from tests.storage.fuzz import read_members, walk_json, write_members
from tests.symbolic.catalogue import CATALOGUE

every_model = pytest.mark.parametrize("name", MODELS)
FORMAT_1 = Path(__file__).parent / "format1"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pk"


def load(path):
    return pk.load(path, families=[Exponential])


@every_model
def test_a_round_trip_is_bit_exact(name, path):
    model, query = get_model(name), MODELS[name][1]
    pk.save(model, path)
    loaded = load(path)
    assert_array_equal(query(loaded), query(model))
    for run, original in zip(getattr(loaded, "runs_", []), getattr(model, "runs_", []), strict=True):
        assert_array_equal(run.history, original.history)
        assert_array_equal(query(run.model), query(original.model))
    if hasattr(model, "summary"):
        assert loaded.summary() == model.summary()


@every_model
def test_format_1_keeps_opening(name):
    """Never rewrite these files: a new format gets a directory of its own, and a migration."""
    expected = json.loads((FORMAT_1 / "answers.json").read_text())[name]
    assert_allclose(
        np.asarray(MODELS[name][1](load(FORMAT_1 / f"{name}.pk")))[:8], expected, rtol=1e-9, atol=1e-12
    )


@pytest.mark.parametrize(
    "model",
    [
        pk.KMeans(6, init="random", n_init=3, random_state=1),
        pk.Mixture(pk.Gaussian(covariance_type="diag"), 3, random_state=0),
        pk.HMM(pk.Gaussian(covariance_type="diag"), 2, random_state=0),
    ],
)
@pytest.mark.parametrize("wrap", [np.asarray, lambda X: da.from_array(X, 15)])
def test_a_saved_checkpoint_resumes_to_the_same_result(model, wrap, path):
    X = POINTS + np.random.default_rng(0).normal(size=POINTS.shape)
    model = model if wrap is np.asarray else pickle.loads(pickle.dumps(model)).set_params(n_init=1)
    checkpoints = []
    expected = model.fit(wrap(X), callback=checkpoints.append).history_
    pk.save(checkpoints[len(checkpoints) // 3], path)
    assert_allclose(pk.load(path).fit(wrap(X), resume=True).history_, expected, rtol=1e-10)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    pk.save(get_model("tree"), path)
    before = path.read_bytes()
    with pytest.raises(TypeError, match="of type object"):
        pk.save(pk.Categorical(symbols=[object()]), path)
    monkeypatch.setattr(os, "fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        pk.save(get_model("hmm"), path)
    assert (path.read_bytes(), os.listdir(path.parent)) == (before, [path.name])


def test_a_user_family_must_be_named(path):
    pk.save(get_model("mixture-users"), path)
    with pytest.raises(ValueError, match=r"families=\[Exponential\]"):
        pk.load(path)


def test_truncated_foreign_and_newer_files_are_named(path):
    pk.save(get_model("hmm"), path)
    whole, (header, arrays) = path.read_bytes(), read_members(path)
    flipped = whole[:-400] + bytes([whole[-400] ^ 1]) + whole[-399:]
    for content in b"", whole[: len(whole) // 2], flipped, pickle.dumps(get_model("hmm")):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a model saved by probkit, or is truncated or corrupt"):
            pk.load(path)
    write_members(path, header | {"version": FORMAT_VERSION + 1}, arrays)
    with pytest.raises(ValueError, match=f"format {FORMAT_VERSION + 1}, from a newer probkit"):
        pk.load(path)


@pytest.mark.parametrize(
    ("name", "attribute", "shape"),
    [
        ("hmm", "start_", [1]),
        ("hmm", "transitions_", [2, 2, 2]),
        ("kmeans", "cluster_centers_", [2, 2]),
        ("mixture-full", "weights_", [10**15]),
    ],
)
def test_inconsistent_shapes_are_rejected(name, attribute, shape, path):
    pk.save(get_model(name), path)
    header, arrays = read_members(path)
    next(iter(header["model"].values()))["fitted"][attribute]["array"][1] = shape
    write_members(path, header, arrays)
    with pytest.raises(ValueError, match="cannot load"):
        pk.load(path)


@pytest.mark.parametrize("shape", [[], [2], [1, 3]])
def test_a_variance_floor_of_another_shape_is_rejected(shape, path):
    pk.save(get_model("mixture-tied"), path)
    header, arrays = read_members(path)
    next(node for node, key, _ in walk_json(header) if key == "floor_")["floor_"]["array"][1] = shape
    write_members(path, header, arrays)
    with pytest.raises(ValueError, match="the variance floor and the rest of the model are inconsistent"):
        pk.load(path)


@pytest.mark.parametrize("name", ["mixture-full", "mixture-independent", "mixture-mixture-of", "hmm"])
@pytest.mark.parametrize("which", [0, -1], ids=["the model", "a restart"])
def test_a_fitted_gaussian_without_its_floor_is_rejected(name, which, path):
    pk.save(get_model(name), path)
    header, arrays = read_members(path)
    del [node for node, key, _ in walk_json(header) if key == "floor_"][which]["floor_"]
    write_members(path, header, arrays)
    with pytest.raises(ValueError, match="lacks its variance floor"):
        pk.load(path)


@pytest.mark.parametrize(
    ("attribute", "value"), [("rows_", 3), ("rows_", {"array": ["<f8", [2], 0]}), ("row_weight_", None)]
)
def test_a_gaussians_other_fitted_attributes_are_validated(attribute, value, path):
    pk.save(get_model("mixture-full"), path)
    header, arrays = read_members(path)
    next(node for node, key, _ in walk_json(header) if key == attribute)[attribute] = value
    write_members(path, header, arrays)
    with pytest.raises(ValueError, match=f"{attribute} and the rest of the model are inconsistent"):
        pk.load(path)


def test_a_fitted_gaussian_whose_values_were_cleared_is_saved(path):
    pk.save(clear_parameters(get_model("mixture-diag").components_), path)
    assert pk.load(path).parameters == {"means": None, "covariances": None}


@pytest.mark.parametrize(
    "entry",
    [
        ["Pow", 10, 10**10],
        ["exp", ["Mul", 10**12, ["log", 2]]],
        ["loggamma", 10**9],
        ["sympify", "1"],
        ["Add", "1 + 1"],
    ],
)
def test_an_expression_is_never_parsed_or_evaluated_without_bound(entry, path):
    write_members(path, {"format": "probkit", "version": 1, "model": {"expression": [entry, []]}}, b"")
    with pytest.raises(ValueError, match="a saved table entry cannot hold"):
        pk.load(path)


def test_a_row_whose_sum_sympy_would_expand_without_end_is_rejected(path, monkeypatch):
    monkeypatch.setattr(serialization, "_MAX_CALL_COUNT", 0)
    pk.save(get_model("network-exact"), path)
    header, arrays = read_members(path)
    entry = next(node for node, key, _ in walk_json(header) if key == "expression")
    terms = [["symbol", at] for at in range(5)]
    entry["expression"] = [
        ["Mul", *(["Pow", ["Add", at, *terms], 5] for at in range(9))],
        [[s, {}] for s in "abcde"],
    ]
    write_members(path, header, arrays)
    with pytest.raises(ValueError, match="too intricate to load"):
        pk.load(path)


def test_table_entries_round_trip_exactly_with_the_assumptions_of_their_symbols(path):
    p, same_name = sympy.Symbol("p", positive=True), sympy.Symbol("p", real=True)
    entry = sympy.Rational(10**40 + 1, 3**90) * sympy.exp(-p) * sympy.tanh(same_name) ** 2 / sympy.pi
    network = pk.BayesNet({"A": pk.Node([0, 1], [entry, 1 - entry])})
    pk.save(network, path)
    assert pk.load(path).nodes == network.nodes


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_a_mutated_file_gives_a_model_or_a_clear_error_under_caps_on_memory_and_time():
    command = [sys.executable, "-m", "tests.storage.fuzz", str(settings.default.max_examples)]
    result = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False
    )
    assert (result.returncode, result.stdout) == (0, ""), result.stderr


@pytest.mark.parametrize(
    "value",
    [
        {"range": [0, 10**7, 1]},
        {"array": ["<f8", [10**7, 0], 0]},
        {"objects": [[10**7, 0], []]},
        {"Columns": {"count": 10**7}},
    ],
)
def test_a_few_bytes_cannot_encode_a_huge_value(value, path):
    write_members(path, {"format": "probkit", "version": 1, "model": value}, b"")
    with pytest.raises(ValueError, match="far more than the model's values have"):
        pk.load(path)


def test_values_given_as_a_frame_and_names_as_dict_keys_round_trip(path):
    frame = pd.DataFrame(POINTS).add_prefix("x")
    model = pk.Mixture(pk.Gaussian(frame[:2]), component_names={"a": 0, "b": 1}.keys(), max_iter=1, tol=0)
    pk.save(model.fit(frame), path)
    assert_array_equal(load(path).fit(frame).predict(frame), model.predict(frame))


def build_labelled_models(order):
    density = CATALOGUE["poisson"].create_family(**{"lambda": pd.Series([1.0, 9.0]).iloc[order]})
    mixture = pk.Mixture(density, weights=[0.3, 0.7])
    return [*test_alignment.build_models(order), (mixture, test_alignment.FRAME["a"])]


@pytest.mark.parametrize("case", range(11))
@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_labelled_values_are_still_aligned_after_loading(case, order, path):
    model, X = build_labelled_models([0, 1])[case]
    pk.save(build_labelled_models(order)[case][0], path)
    assert_array_equal(load(path).predict_proba(X), model.predict_proba(X))


def test_a_frame_round_trips_with_its_types_and_labels_of_any_kind(path):
    rows = pd.MultiIndex.from_tuples([("a", 1), ("b", 2)])
    frame = pd.DataFrame({7: [1, 2], "x": np.float32([0.1, 0.2])}, rows)
    pk.save(pk.KMeans(2, init=frame), path)
    pd.testing.assert_frame_equal(load(path).init, frame)
