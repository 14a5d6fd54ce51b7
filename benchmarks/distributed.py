"""Fits on a Dask cluster of local processes: `python -m benchmarks.distributed [PART ...]`."""

import pickle
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster, wait
from numpy.testing import assert_allclose

import probkit as pk

WIDTH, SIZE, ROWS, UPDATES = 8, 16, 20_000_000, 10
CENTRES = 2 * np.random.default_rng(0).normal(size=(SIZE, WIDTH))


def generate_chunk(n_rows: int, block_id: tuple[int, ...] = (0,)) -> np.ndarray:
    rng = np.random.default_rng(block_id[0])
    return rng.standard_normal((n_rows, WIDTH)) + CENTRES[rng.integers(SIZE, size=n_rows)]


def generate_points(n_rows: int, chunk_rows: int) -> da.Array:
    chunks = (chunk_rows,) * (n_rows // chunk_rows), (WIDTH,)
    return da.map_blocks(generate_chunk, chunk_rows, chunks=chunks, meta=np.empty((0, 0)))


def create_models(updates: int) -> dict[str, tuple[Any, Callable[[int], dict[str, Any]]]]:
    """Each model from a given start, with its keywords for that many rows."""
    start, em = generate_chunk(SIZE), {"max_iter": updates, "tol": 0}
    family = pk.Gaussian(start, np.tile(np.eye(WIDTH), (SIZE, 1, 1)))
    few = pk.Gaussian(start[:4], np.ones((4, WIDTH)), "diag")
    chain = {"start": np.full(4, 0.25), "transitions": np.full((4, 4), 0.25)}
    return {
        "k-means": (pk.KMeans(SIZE, init=start, max_iter=updates), lambda _: {}),
        "Gaussian mixture": (pk.Mixture(family, **em), lambda _: {}),
        "Gaussian HMM": (
            pk.HMM(few, **chain, **em),
            lambda n_rows: {"lengths": np.full(n_rows // 1000, 1000)},
        ),
    }


@contextmanager
def start_cluster(n_workers: int, memory_limit: str = "8GiB") -> Iterator[Client]:
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "silence_logs": 40}
    with (
        LocalCluster(n_workers=n_workers, memory_limit=memory_limit, **settings) as workers,
        Client(workers) as client,
    ):
        client.run(warm_up)
        time_fits(generate_points(16_000, 1000))  # The workers import the rest on their first tasks.
        yield client


def warm_up() -> None:
    """Load the kernels, which is no part of a fit's time."""
    warnings.simplefilter("ignore")
    for model, keywords in create_models(2).values():
        model.fit(generate_chunk(200_000), **keywords(200_000))


def time_fits(X: Any) -> dict[str, tuple[float, np.ndarray]]:
    results = {}
    for name, (model, keywords) in create_models(UPDATES).items():
        start = time.perf_counter()
        history = model.fit(X, **keywords(len(X))).history_
        results[name] = time.perf_counter() - start, history
    return results


def report_scaling() -> None:
    lazy = generate_points(ROWS, ROWS // 8)
    local, on_workers = time_fits(lazy.compute()), {}
    for n_workers in 1, 2:
        with start_cluster(n_workers):
            wait(X := lazy.persist())
            on_workers[n_workers] = time_fits(X)
    print(f"\n{ROWS:,} rows of {WIDTH} columns, {UPDATES} updates:\n")
    print("| Model | In memory | One worker | Two workers | One over two | Two over in memory |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, (seconds, history) in local.items():
        (one, _), (two, theirs) = on_workers[1][name], on_workers[2][name]
        assert_allclose(theirs, history, rtol=1e-10)
        times = f"{seconds:.2f} s | {one:.2f} s | {two:.2f} s"
        print(f"| {name} | {times} | {one / two:.2f}× | {two / seconds:.2f}× |", flush=True)


def report_memory() -> None:
    """Data four times the workers' limit, made afresh on each pass as if it were read from disk."""
    limit = 2**29
    X = generate_points(4 * 2 * limit // (8 * WIDTH), 2**18)
    model, _ = create_models(3)["Gaussian mixture"]
    with start_cluster(2, memory_limit=str(limit)) as client:
        processes = [
            psutil.Process(),
            *map(psutil.Process, client.run(lambda: psutil.Process().pid).values()),
        ]
        peaks, done = [np.zeros(3)], threading.Event()

        def monitor_memory() -> None:
            while not done.wait(0.02):
                peaks[-1] = np.maximum(
                    peaks[-1], [process.memory_info().rss / 2**20 for process in processes]
                )

        threading.Thread(target=monitor_memory, daemon=True).start()
        start = time.perf_counter()
        model.fit(X, callback=lambda _: peaks.append(np.zeros(3)))
        done.set()
    seconds = time.perf_counter() - start
    print(f"\n{X.nbytes / 2**30:.0f} GiB on two workers of {limit // 2**20} MiB took {seconds:.0f} s.")
    for update, (driver, *workers) in enumerate(peaks[:-1], 1):
        print(f"- Update {update}: peak {driver:.0f} MiB on the driver, {max(workers):.0f} MiB on a worker.")


def report_dask_ml() -> None:
    from dask_ml.cluster import KMeans

    start = generate_chunk(SIZE)
    with start_cluster(2):
        wait(X := generate_points(ROWS // 4, ROWS // 32).persist())
        KMeans(SIZE, init=start, max_iter=1).fit(generate_points(4000, 1000))
        times, centres = [], []
        for model in (
            pk.KMeans(SIZE, init=start, max_iter=UPDATES),
            KMeans(SIZE, init=start, max_iter=UPDATES, tol=0),
        ):
            start_time = time.perf_counter()
            centres.append(model.fit(X).cluster_centers_)
            times.append(time.perf_counter() - start_time)
    assert_allclose(*centres, atol=1e-8)
    ours, theirs = times
    print(
        f"\nk-means on {len(X):,} rows: {ours:.2f} s against dask-ml's {theirs:.2f} s, {theirs / ours:.1f}×."
    )


def report_overhead() -> None:
    """The cost of a task, from updates on chunks that hold almost nothing."""
    model, _ = create_models(6)["Gaussian mixture"]
    timestamps: list[float] = []
    with start_cluster(2):
        wait(X := generate_points(200 * 100, 100).persist())
        model.fit(X, callback=lambda _: timestamps.append(time.perf_counter()))
    out, back = (
        len(pickle.dumps(part))
        for part in (model.components_, model.expected_statistics(generate_chunk(100)))
    )
    each = np.median(np.diff(timestamps)) / 200
    print(f"\nAn update costs {1e3 * each:.2f} ms a chunk; {out:,} bytes go out and {back:,} come back.")


PARTS = {
    part.__name__.removeprefix("report_"): part
    for part in (report_scaling, report_memory, report_dask_ml, report_overhead)
}

if __name__ == "__main__":
    warm_up()
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
