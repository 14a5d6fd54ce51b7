import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

import probkit as pk
from tests.cluster.kmeans import naive

X = naive.generate_blobs(400, 3)


def replace_value(value):
    changed = X.copy()
    changed[7, 2] = value
    return changed


def measure_peak_bytes(call):
    call()  # Excludes the allocations of compilation.
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([pk.KMeans(2)])
def test_estimator_follows_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        pd.DataFrame,
        pl.DataFrame,
        sparse.csc_matrix,
        lambda values: values.astype(np.float32),
        lambda values: values.astype(np.uint8),
        lambda values: values.astype(np.int64),
        lambda values: values.repeat(2, axis=1)[:, ::2],
    ],
)
def test_every_input_type_matches_the_naive_results(convert):
    values, initial_centers = np.rint(np.abs(X) * 20), np.abs(X[:4]) * 20
    model = pk.KMeans(4, init=initial_centers).fit(convert(values))
    labels, centers, history = naive.run_lloyd(values, initial_centers)
    assert_array_equal(model.cluster_centers_, centers)
    assert_array_equal(model.predict(convert(values)), labels)
    assert_allclose(
        model.transform(convert(values)) ** 2, naive.compute_squared_distances(values, centers), rtol=1e-12
    )
    assert_allclose(model.score(convert(values)), -history[-1], rtol=1e-12)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_float32_distances_are_exact_at_a_large_offset(layout):
    points = layout(np.float32(50000) + np.array([[0], [1], [10], [11]], np.float32))
    model = pk.KMeans(2, random_state=0).fit(points)
    assert_array_equal(model.predict(points), model.labels_)
    assert sorted(model.transform(points)[0]) == [0.5, 10.5]


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_narrow_types_are_not_copied(dtype):
    values = np.abs(naive.generate_blobs(60_000, 100, spread=40) * 9).astype(dtype)
    assert (
        measure_peak_bytes(lambda: pk.KMeans(6, init="k-means++", tol=1e-3, random_state=0).fit(values))
        < values.size / 2
    )


def test_sparse_rows_stay_sparse():
    values = sparse.random_array((20_000, 20_000), density=3e-4, format="csr", rng=0)
    assert measure_peak_bytes(lambda: pk.KMeans(3, random_state=0).fit(values).transform(values)) < 2**25


@pytest.mark.parametrize("init", ["auto", "k-means++", "array"])
def test_a_memory_map_is_streamed_to_a_fixed_point_of_lloyd(tmp_path, init):
    values = np.rint(naive.generate_blobs(150_000, 24, spread=40) * 9).astype(np.int32)
    np.save(tmp_path / "rows.npy", values)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    model = pk.KMeans(3, init=values[:3] if init == "array" else init, random_state=0, n_jobs=2)
    assert measure_peak_bytes(lambda: model.fit(mapped)) < values.nbytes
    refitted = pk.KMeans(3, init=model.cluster_centers_).fit(values)
    assert_array_equal(model.cluster_centers_, refitted.cluster_centers_)
    assert_array_equal(model.labels_, refitted.labels_)
    assert_array_equal(model.transform(mapped), refitted.transform(values))


def test_frames_are_matched_by_column_name():
    reference = pd.DataFrame(X, columns=["a", "b", "c"])
    shuffled = reference[["c", "a", "b"]]
    model = pk.KMeans(4, init=shuffled[:4]).fit(reference)
    assert_array_equal(model.labels_, naive.run_lloyd(X, X[:4])[0])
    assert_array_equal(model.predict(shuffled), model.labels_)
    assert model.summary().splitlines()[3].split() == ["a", "b", "c"]


def test_every_run_has_a_fitted_model_and_the_best_is_selected():
    model = pickle.loads(pickle.dumps(pk.KMeans(6, init="random", n_init=8, random_state=0).fit(X)))
    assert (
        model.inertia_
        == min(run.objective for run in model.runs_)
        < max(run.objective for run in model.runs_)
    )
    for run in model.runs_:
        assert_array_equal(
            run.model.labels_, naive.compute_squared_distances(X, run.model.cluster_centers_).argmin(axis=1)
        )
        assert_allclose(run.model.score(X), -run.objective)


@pytest.mark.parametrize("init", ["auto", "random"])
@pytest.mark.parametrize("max_iter", [0, 1, 2])
def test_max_iter_is_not_convergence(init, max_iter):
    values = naive.generate_blobs(20_000, 3)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = pk.KMeans(6, init=init, max_iter=max_iter, random_state=0).fit(values)
    assert (model.n_iter_, model.converged_) == (max_iter, False)
    assert_array_equal(model.labels_, model.predict(values))
    assert_allclose(model.inertia_, naive.compute_inertia(values, model.cluster_centers_))


def test_tol_stops_at_the_first_small_gain():
    history = pk.KMeans(6, init=X[:6], tol=0.01).fit(X).history_
    assert_array_equal(-np.diff(history) < 0.01 * history[1:], [False] * (len(history) - 2) + [True])


def test_resuming_from_any_iteration_gives_the_same_result():
    snapshots = []
    model = pk.KMeans(5, init="random", n_init=2, random_state=0)
    model.fit(X, callback=lambda snapshot: snapshots.append(pickle.dumps(snapshot)))
    assert len(snapshots) == sum(run.model.n_iter_ for run in model.runs_)
    for snapshot in map(pickle.loads, snapshots):
        assert_array_equal(snapshot.labels_, snapshot.predict(X))
        assert_allclose(snapshot.fit(X, resume=True).history_, model.history_, rtol=1e-12)
        assert_array_equal(snapshot.labels_, model.labels_)


@pytest.mark.parametrize(
    ("n_clusters", "values", "weights", "message"),
    [
        (5, X, None, "fit of 3 clusters, but n_clusters is now 5"),
        (3, X[:300], None, "needs the data and settings"),
        (3, X, np.arange(400), "needs the data and settings"),
    ],
)
def test_resuming_a_different_problem_raises(n_clusters, values, weights, message):
    model = pk.KMeans(3, random_state=0).fit(X).set_params(n_clusters=n_clusters)
    with pytest.raises(ValueError, match=message):
        model.fit(values, sample_weight=weights, resume=True)


@pytest.mark.parametrize("saved", [True, False], ids=["saved", "pickled"])
def test_a_serialized_dask_fit_omits_data_and_labels(tmp_path, saved):
    values, path = naive.generate_blobs(5000, 3), tmp_path / "model"
    model = pk.KMeans(3, random_state=0).fit(da.from_array(values, chunks=2000))
    labels = model.labels_
    if saved:
        pk.save(model, path)
    else:
        path.write_bytes(pickle.dumps(model))
    loaded = pk.load(path) if saved else pickle.loads(path.read_bytes())
    assert path.stat().st_size < values.nbytes / 10
    assert model.labels_ is labels
    assert_array_equal(loaded.predict(values), labels)
    with pytest.raises(AttributeError, match=r"Call predict\(X\)"):
        _ = loaded.labels_


@pytest.mark.parametrize("name", ["labels_", "inertia_"])
def test_fitted_attributes_raise_before_fit(name):
    with pytest.raises(NotFittedError, match="Call fit"):
        getattr(pk.KMeans(), name)


def _fit_on_two_threads(_=None):
    return pk.KMeans(4, random_state=0, n_jobs=2).fit(naive.generate_blobs(40_000, 24, spread=20)).inertia_


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fits_agree_after_fork_and_from_several_threads():
    expected = _fit_on_two_threads()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(_fit_on_two_threads).get(60) == expected
    with ThreadPoolExecutor(3) as threads:
        assert set(threads.map(_fit_on_two_threads, range(3))) == {expected}


@pytest.mark.parametrize(
    ("values", "options", "weights", "message"),
    [
        (replace_value(np.nan), {}, None, "nan at row 7, column 2"),
        (replace_value(-np.inf), {}, None, "-inf at row 7, column 2"),
        (sparse.csr_array(replace_value(np.nan)), {}, None, "nan at row 7, column 2"),
        (replace_value(1e200), {}, None, r"1e\+200 at row 7, column 2.*rescale"),
        (X * 1e-200, {}, None, "below 1e-140.*Rescale"),
        (X * 1e-100, {}, np.full(400, 1e-200), "root of its weight.*Rescale"),
        (X * 1e100, {}, np.full(400, 1e120), "row 0, column 0.*rescale"),
        (X, {}, np.full(400, 1e200), "sample_weight contains 1e"),
        (X[:, 0], {}, None, "reshape"),
        (X[:0], {}, None, "no rows"),
        (X[:2], {}, None, "n_clusters=3 is more than the number of rows"),
        (X, {}, 4 - np.arange(400), r"sample_weight\[5\] is -1"),
        (pd.DataFrame({"a": [1, 2, 3], "city": list("xyz")}), {}, None, "row 0, column 'city'"),
        (X, {"init": X[:2]}, None, "init has 2 centers of 3 columns, but n_clusters is 3"),
        (X, {"init": replace_value(np.nan)[5:8]}, None, "row 2, column 2 of init"),
        (X, {"init": "kmeans++"}, None, r"one of 'auto', 'k-means\+\+', 'random'"),
        (X, {"init": None}, None, "init must be one of"),
        (X, {"init": np.mean}, None, "init must be one of"),
        (X, {"n_init": 0}, None, "n_init"),
        (X, {"n_clusters": 2.5}, None, "n_clusters"),
    ],
)
def test_invalid_input_raises_and_leaves_the_model_unfitted(values, options, weights, message):
    model = pk.KMeans(**{"n_clusters": 3, **options})
    with pytest.raises(ValueError, match=message):
        model.fit(values, sample_weight=weights)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize("method", ["predict", "score", "transform"])
@pytest.mark.parametrize(("n_columns", "n_clusters"), [(2, 1), (11, 5)])
@pytest.mark.parametrize(
    ("value", "dtype"), [(np.nan, "f8"), (-np.inf, "f8"), (1e141, "f8"), (np.nan, "f4"), (np.inf, "f4")]
)
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_an_invalid_value_in_new_data_is_located(layout, method, n_columns, n_clusters, value, dtype):
    values = naive.generate_blobs(150_000, n_columns).astype(dtype)
    model = pk.KMeans(n_clusters, init=values[:n_clusters]).fit(values[:50])
    values[149_990, -1] = value
    with pytest.raises(ValueError, match=f"row 149990, column {n_columns - 1}"):
        getattr(model, method)(layout(values))


def test_assigned_centers_are_validated_before_prediction():
    model = pk.KMeans(3, random_state=0).fit(X)
    model.cluster_centers_ = model.cluster_centers_[:, :2]
    with pytest.raises(ValueError, match="cluster_centers_ must have shape"):
        model.predict(X)


@pytest.mark.parametrize("in_place", [False, True])
def test_renumbered_clusters_round_trip(tmp_path, in_place):
    model = pk.KMeans(3, random_state=0).fit(X)
    centers, labels = model.cluster_centers_[::-1].copy(), 2 - model.labels_
    if in_place:
        model.cluster_centers_[:], model.labels_[:] = centers, labels
    else:
        model.cluster_centers_, model.labels_ = centers, labels
    pk.save(model, tmp_path / "model")
    for loaded in pk.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(loaded.cluster_centers_, centers)
        assert_array_equal(loaded.labels_, labels)
        assert_array_equal(loaded.predict(X), labels)
        assert_array_equal(loaded.runs_[0].model.predict(X), loaded.runs_[0].model.labels_)


def test_transform_of_a_memory_map_raises_if_the_result_exceeds_memory(tmp_path, monkeypatch):
    np.save(tmp_path / "rows.npy", np.zeros((200_000, 3)))
    model = pk.KMeans(400, init=X).fit(X)
    monkeypatch.setattr("probkit._utils.resources._read_cgroup_headrooms", lambda: [2**28])
    with pytest.raises(MemoryError, match=r"The distances would need 0\.6 GiB"):
        model.transform(np.load(tmp_path / "rows.npy", mmap_mode="r"))
