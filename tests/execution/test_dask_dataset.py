"""Dask arrays and memory maps give the in-memory result."""

import os
import signal
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from dask.sizeof import sizeof
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import probkit as pk
from probkit._execution.dask_dataset import DaskDataset
from probkit._execution.factory import create_dataset
from probkit._execution.shards import Cost

RNG = np.random.default_rng(0)
POINTS = RNG.normal(size=(900, 4)) + 3 * RNG.integers(3, size=(900, 1))
COUNTS = RNG.poisson(np.abs(POINTS)).astype(np.float64)
SYMBOLS = np.array(list("abcd"))[COUNTS[:, 0].astype(int) % 4]
WEIGHTS = RNG.random(900)
LENGTHS = [5, 400, 1, 94, 250, 150]
UNEVEN_CHUNKS = (100, 0, 1, 399, 400)
EM_OPTIONS = {"max_iter": 6, "tol": 0, "n_init": 2, "random_state": 0}


def create_dask_array(X):
    """Create uneven row chunks, including an empty one, and split the columns too."""
    return da.from_array(X, chunks=(UNEVEN_CHUNKS, (1, 3))[: X.ndim])


def assert_same_fit(model, lazy, in_memory, **keywords):
    local_model = clone(model).fit(in_memory, **{name: np.asarray(value) for name, value in keywords.items()})
    dask_model = clone(model).fit(lazy, **keywords)
    assert_allclose(dask_model.history_, local_model.history_, rtol=1e-10)
    return dask_model, local_model


@pytest.mark.parametrize(
    ("model", "X", "keywords"),
    [
        (pk.KMeans(3, init=POINTS[:3]), POINTS, {"sample_weight": da.from_array(WEIGHTS, 77)}),
        (pk.Mixture(pk.Gaussian(), 3, **EM_OPTIONS), POINTS, {"sample_weight": WEIGHTS}),
        (pk.Mixture(pk.Gaussian(), 3, **EM_OPTIONS), np.where(COUNTS == 3, np.nan, POINTS), {}),
        (
            pk.Mixture(pk.Multinomial(), 2, **EM_OPTIONS),
            COUNTS,
            {"labels": da.where(da.arange(900, chunks=50) < 9, 1, np.nan)},
        ),
        (pk.Mixture(pk.Independent({3: pk.Poisson(), 0: pk.Categorical()}), 2, **EM_OPTIONS), COUNTS, {}),
        (
            pk.HMM(pk.Categorical(), 2, **EM_OPTIONS),
            SYMBOLS,
            {"lengths": LENGTHS, "sequence_weight": WEIGHTS[:6]},
        ),
        (
            pk.HMM(pk.Gaussian(), 2, **EM_OPTIONS),
            POINTS,
            {"groups": da.from_array(np.arange(6).repeat(LENGTHS), 64)},
        ),
        (pk.HMM(pk.Poisson(), 2, **EM_OPTIONS), COUNTS, {"inputs": da.from_array(SYMBOLS, 333)}),
    ],
)
def test_a_dask_fit_equals_the_fit_in_memory_and_predicts_lazily(model, X, keywords):
    dask_model, local_model = assert_same_fit(model, create_dask_array(X), X, **keywords)
    arguments = {name: value for name, value in keywords.items() if name in ("lengths", "groups", "inputs")}
    local_arguments = {name: np.asarray(value) for name, value in arguments.items()}
    for method in "predict", "predict_proba", "transform", "impute":
        if hasattr(model, method):
            lazy, expected = (
                getattr(dask_model, method)(create_dask_array(X), **arguments),
                getattr(local_model, method)(X, **local_arguments),
            )
            assert isinstance(lazy, da.Array)
            assert lazy.shape == expected.shape
            (assert_allclose if expected.dtype.kind == "f" else assert_array_equal)(lazy.compute(), expected)
    assert dask_model.score(create_dask_array(X), **arguments) == pytest.approx(
        local_model.score(X, **local_arguments), rel=1e-10
    )


@pytest.mark.parametrize("init", ["auto", "random", "k-means++"])
def test_kmeans_initializes_on_dask_and_has_lazy_labels(init):
    model = pk.KMeans(3, init=init, n_init=4, random_state=0).fit(create_dask_array(POINTS))
    assert model.inertia_ == pytest.approx(pk.KMeans(3, random_state=0).fit(POINTS).inertia_, rel=1e-3)
    assert isinstance(model.labels_, da.Array)
    assert_array_equal(model.labels_.compute(), model.predict(POINTS))


@pytest.mark.parametrize(
    "model", [pk.KMeans(3, init=COUNTS[:3]), pk.Mixture(pk.Multinomial(), 2, **EM_OPTIONS)]
)
def test_sparse_chunks(model):
    assert_same_fit(model, create_dask_array(COUNTS).map_blocks(sparse.csr_array), COUNTS)


@pytest.mark.parametrize("sparse_parity", [0, 1])
def test_sparse_and_dense_chunks_together(sparse_parity):
    def sparsify_alternate_chunks(chunk, block_id):
        return sparse.csr_array(chunk) if block_id[0] % 2 == sparse_parity else chunk

    mixed = da.from_array(COUNTS, chunks=(100, -1)).map_blocks(sparsify_alternate_chunks, meta=COUNTS[:0])
    assert_same_fit(pk.KMeans(3, init=COUNTS[:3]), mixed, COUNTS)


def test_chunks_of_unknown_size():
    lazy = create_dask_array(POINTS)
    assert_same_fit(pk.KMeans(3, init=POINTS[:3]), lazy[lazy[:, 0] > 1], POINTS[POINTS[:, 0] > 1])


def test_errors_report_the_dataset_wide_row_index():
    invalid = POINTS.copy()
    invalid[777, 2] = np.inf
    for model in pk.KMeans(2), pk.Mixture(pk.Gaussian(), 2), pk.HMM(pk.Gaussian(), 2):
        with pytest.raises(ValueError, match="row 777, column 2"):
            model.fit(create_dask_array(invalid))
    with pytest.raises(ValueError, match="row 777 of sample_weight"):
        pk.KMeans(2).fit(
            create_dask_array(POINTS), sample_weight=-da.isinf(create_dask_array(invalid)[:, 2]).astype(int)
        )


def test_sequence_too_long_for_a_worker_is_rejected():
    with pytest.raises(MemoryError, match="sequence 0 has 100,000,000,000 rows"):
        pk.HMM(pk.Poisson(), 2).fit(da.concatenate([da.ones(10), da.ones(10**11 - 10, chunks=10**10)]))


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_killed_worker_does_not_change_the_result():
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=60
    )
    with cluster, Client(cluster) as client:
        for model in pk.KMeans(5, init=POINTS[:5]), pk.Mixture(pk.Gaussian(), 3, **EM_OPTIONS):
            snapshots = []

            def kill_worker(snapshot, snapshots=snapshots):
                snapshots.append(snapshot)
                if len(snapshots) == 2:
                    busiest = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
                    os.kill(client.run(os.getpid, workers=[busiest])[busiest], signal.SIGKILL)

            client.wait_for_workers(2)
            dask_model = clone(model).fit(create_dask_array(POINTS), callback=kill_worker)
            assert len(snapshots) > 3
            assert_allclose(dask_model.history_, clone(model).fit(POINTS).history_, rtol=1e-10)


@pytest.mark.parametrize(
    ("model", "keywords"),
    [
        (pk.KMeans(3, init=np.arange(48).reshape(3, 16) % 5, max_iter=3), {}),
        (pk.Mixture(pk.Gaussian(covariance_type="diag"), 2, **EM_OPTIONS | {"max_iter": 2}), {}),
        (pk.HMM(pk.Poisson(), 2, **EM_OPTIONS | {"max_iter": 1, "n_init": 1}), {"lengths": [1000] * 1000}),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_memory_map_is_streamed(tmp_path, model, keywords):
    X = np.random.default_rng(0).integers(5, size=(1_000_000, 16), dtype=np.int16)
    np.save(tmp_path / "X.npy", X)
    model = clone(model).set_params(n_jobs=1)
    expected = clone(model).fit(X, **keywords).history_
    tracemalloc.start()
    model.fit(np.load(tmp_path / "X.npy", mmap_mode="r"), **keywords)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(model.history_, expected, rtol=1e-10)
    assert peak < X.nbytes  # As float64, the data would be four times as large.


def test_partition_reports_its_size_to_dask():
    with create_dataset(da.zeros((100_000, 4), chunks=50_000), lambda _: Cost(1)) as dataset:
        assert sizeof(dataset.partitions[0].compute()) >= 50_000 * 4 * 8


@pytest.mark.parametrize(
    ("model", "setup_pass_count"),
    [
        (pk.KMeans(3, init=POINTS[:3], max_iter=2), 0),
        (pk.Mixture(pk.Gaussian(POINTS[:3], [1, 1, 1], "spherical"), max_iter=2), 1),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_specified_initialization_takes_one_pass_per_objective_and_one_for_a_variance_floor(
    monkeypatch, model, setup_pass_count
):
    tasks, reduce = [], DaskDataset.reduce

    def record_reduce(dataset, task, *arguments):
        tasks.append(task.__name__)
        return reduce(dataset, task, *arguments)

    monkeypatch.setattr(DaskDataset, "reduce", record_reduce)
    clone(model).fit(create_dask_array(POINTS))
    assert len(tasks) == setup_pass_count + 3, tasks


def shuffle_on_each_evaluation(values):
    rng = np.random.default_rng(0)
    return da.from_array(values, chunks=(300, -1)).map_blocks(
        lambda chunk: rng.permutation(chunk), meta=values[:0], name="shuffled"
    )


def test_labels_of_reordered_rows_raise_unless_the_rows_are_persisted():
    lazy = shuffle_on_each_evaluation(POINTS)
    model, _ = assert_same_fit(pk.KMeans(3, init=POINTS[:3]), lazy, POINTS)
    with pytest.raises(ValueError, match=r"different row order.*persist"):
        model.labels_.compute()
    persisted = lazy.persist()
    assert_array_equal(model.fit(persisted).labels_.compute(), model.predict(persisted.compute()))


@pytest.mark.parametrize(
    ("model", "keywords"),
    [
        (pk.KMeans(3, random_state=0), {"sample_weight": WEIGHTS}),
        (pk.Mixture(pk.Gaussian(), 2, **EM_OPTIONS), {"sample_weight": WEIGHTS}),
        (pk.Mixture(pk.Gaussian(), 2, **EM_OPTIONS), {"labels": (POINTS[:, 0] > 3).astype(int)}),
        (pk.HMM(pk.Gaussian(), 2, **EM_OPTIONS), {"lengths": LENGTHS}),
        (pk.HMM(pk.Poisson(), 2, **EM_OPTIONS), {}),
    ],
)
def test_reordered_rows_are_rejected_with_row_metadata_or_sequences(model, keywords):
    with pytest.raises(ValueError, match="different row order"):
        clone(model).fit(shuffle_on_each_evaluation(COUNTS), **keywords)


def test_reordered_row_metadata_is_rejected():
    with pytest.raises(ValueError, match="different row order"):
        pk.KMeans(3).fit(
            create_dask_array(POINTS), sample_weight=shuffle_on_each_evaluation(WEIGHTS[:, None])
        )
