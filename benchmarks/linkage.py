"""Agglomerative clustering against fastcluster: both its routines, where the method has two."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score

import probkit as pk
from benchmarks.harness import DATA, Comparison, Workload

METHODS = ("single", "complete", "average", "ward")


def generate_blobs(n_rows: int, n_columns: int, n_blobs: int = 20) -> np.ndarray:
    rng = np.random.default_rng(0)
    centres = 4 * rng.normal(size=(n_blobs, n_columns))
    return centres[rng.integers(n_blobs, size=n_rows)] + rng.normal(size=(n_rows, n_columns))


def load_digits() -> np.ndarray:
    return np.load(DATA / "digits" / "mnist_1000_per_digit.npz")["X"][::4].astype(np.float64)


def generate_spiral(n_rows: int) -> np.ndarray:
    """Gaps widen steadily, so only one pair of points are each other's nearest."""
    angles = np.linspace(1, 60, n_rows)
    return np.column_stack([angles * np.cos(angles), angles * np.sin(angles)])


def assert_equal_trees(ours: np.ndarray, theirs: np.ndarray, _peer: str) -> None:
    # Merges of equal height may come in either order, which renumbers the clusters.
    np.testing.assert_allclose(ours[:, 2], theirs[:, 2], rtol=1e-9)
    assert_equal_labels(
        hierarchy.fcluster(ours, 20, "maxclust"), hierarchy.fcluster(theirs, 20, "maxclust"), _peer
    )


def assert_equal_labels(ours: np.ndarray, theirs: np.ndarray, _peer: str) -> None:
    np.testing.assert_equal(adjusted_rand_score(ours, theirs), 1)


def prepare_points(load: Callable[[], Any], method: str) -> Comparison:
    import fastcluster

    X = load()
    peers = {"fastcluster": lambda: fastcluster.linkage(X, method)} if len(X) <= 20_000 else {}
    if method in ("single", "ward"):
        peers["fastcluster vector"] = lambda: fastcluster.linkage_vector(X, method)
    return Comparison(lambda: pk.linkage(X, method).matrix, peers, assert_equal_trees)


def prepare_distances(method: str, square: bool = False) -> Comparison:
    import fastcluster

    D = pdist(generate_blobs(6000, 8))
    D = squareform(D) if square else D
    peers = {"fastcluster": lambda: fastcluster.linkage(squareform(D) if square else D, method)}
    return Comparison(lambda: pk.linkage(distances=D, method=method).matrix, peers, assert_equal_trees)


def prepare_cut(n_rows: int) -> Comparison:
    tree = pk.linkage(generate_blobs(n_rows, 2), "ward")
    peers = {"SciPy": lambda: hierarchy.fcluster(tree.matrix, 10, "maxclust")}
    return Comparison(lambda: tree.cut(10), peers, assert_equal_labels)


def prepare_leaves(n_rows: int) -> Comparison:
    tree = pk.linkage(generate_blobs(n_rows, 2), "ward")
    peers = {"SciPy": lambda: hierarchy.leaves_list(tree.matrix)}
    return Comparison(
        lambda: tree.leaves, peers, lambda ours, theirs, _: np.testing.assert_equal(ours, theirs)
    )


def prepare_estimator(n_rows: int) -> Comparison:
    X = generate_blobs(n_rows, 4)
    peers = {"scikit-learn": lambda: AgglomerativeClustering(5).fit_predict(X)}
    return Comparison(lambda: pk.Agglomerative(5, "ward").fit_predict(X), peers, assert_equal_labels)


def list_workloads() -> Iterator[Workload]:
    sets: dict[str, Callable[[], np.ndarray]] = {
        "blobs 7,500 × 2": partial(generate_blobs, 7500, 2),
        "one Gaussian 7,500 × 8": partial(generate_blobs, 7500, 8, 1),
        "one Gaussian 6,000 × 40": partial(generate_blobs, 6000, 40, 1),
        "blobs 5,000 × 128": partial(generate_blobs, 5000, 128),
        "MNIST 2,500 × 784": load_digits,
        "spiral 7,500 × 2": partial(generate_spiral, 7500),
    }
    for name, load in sets.items():
        for method in METHODS:
            yield Workload("Linkage of points", f"{method}, {name}", partial(prepare_points, load, method))
    for method, n_rows in ("single", 50_000), ("ward", 100_000):
        comparison = partial(prepare_points, partial(generate_blobs, n_rows, 2), method)
        yield Workload("Linkage in linear memory", f"{method}, blobs {n_rows:,} × 2", comparison)
    for method in METHODS:
        yield Workload(
            "Linkage of distances", f"{method}, 6,000 condensed", partial(prepare_distances, method)
        )
    yield Workload(
        "Linkage of distances", "average, 6,000 square", partial(prepare_distances, "average", True)
    )
    common_calls = {
        f"{method}, {n_rows:,} × 4": partial(prepare_points, partial(generate_blobs, n_rows, 4), method)
        for n_rows in (100, 1000)
        for method in ("single", "average", "ward")
    } | {
        "average, 1,000 × 50 float32 in Fortran order": partial(
            prepare_points, lambda: np.asfortranarray(generate_blobs(1000, 50), np.float32), "average"
        ),
        "Agglomerative.fit_predict, 100 rows": partial(prepare_estimator, 100),
        "Agglomerative.fit_predict, 5,000 rows": partial(prepare_estimator, 5000),
        "cut, 100 points": partial(prepare_cut, 100),
        "cut, 1,000,000 points": partial(prepare_cut, 1_000_000),
        "leaves, 100 points": partial(prepare_leaves, 100),
        "leaves, 100,000 points": partial(prepare_leaves, 100_000),
    }
    for name, comparison in common_calls.items():
        yield Workload("Linkage: common calls", name, comparison)
