"""k-means against scikit-learn, faiss and bkmeans."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import cluster, datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer

import probkit as pk
from benchmarks.harness import DATA, Comparison, Workload


def load_points(name: str) -> Any:
    return np.loadtxt(DATA / "points" / f"{name}.csv", delimiter=",")


def load_digits(name: str) -> Any:
    return np.load(DATA / "digits" / f"{name}.npz")["X"].astype(np.float64)


def load_pixels() -> Any:
    return datasets.load_sample_image("china.jpg").reshape(-1, 3).astype(np.float64)


def generate_blobs(n_rows: int, width: int) -> Any:
    return datasets.make_blobs(n_rows, width, centers=50, cluster_std=6, random_state=0)[0]


def generate_uniform(n_rows: int, width: int) -> Any:
    return np.random.default_rng(0).random((n_rows, width))


def load_sentences() -> Any:
    lines = (DATA / "text" / "tatoeba_en_60k.txt").read_text(encoding="utf-8").splitlines()
    return TfidfVectorizer().fit_transform(lines)


#: name: (data, clusters, max_iter)
SAME_START: dict[str, tuple[Callable[[], Any], int, int]] = {
    "MNIST 10,000, K=10": (partial(load_digits, "mnist_1000_per_digit"), 10, 100),
    "MNIST 10,000, K=100": (partial(load_digits, "mnist_1000_per_digit"), 100, 100),
    "MNIST 70,000, K=10": (partial(load_digits, "mnist_70k"), 10, 50),
    "MNIST 70,000, K=100": (partial(load_digits, "mnist_70k"), 100, 50),
    "photograph, K=64": (load_pixels, 64, 100),
    "birch1, K=100": (partial(load_points, "birch1"), 100, 100),
    "blobs 100,000 × 16, K=50": (partial(generate_blobs, 100_000, 16), 50, 100),
    "blobs 50,000 × 128, K=50": (partial(generate_blobs, 50_000, 128), 50, 100),
    "uniform 100,000 × 16, K=100": (partial(generate_uniform, 100_000, 16), 100, 100),
    "uniform 50,000 × 128, K=20": (partial(generate_uniform, 50_000, 128), 20, 100),
    "sparse sentences, K=10": (load_sentences, 10, 100),
    "sparse sentences, K=100": (load_sentences, 100, 100),
}
#: name: (clusters, best known J)
BEST_KNOWN = {
    "s1": (15, 8.91765e12),
    "s3": (15, 1.688960e13),
    "unbalance": (8, 2.144921e11),
    "a3": (50, 2.893742e10),
    "birch1": (100, 9.277286e13),
    "birch2": (100, 4.567245e11),
}


def choose_initial_centers(X: Any, n_clusters: int) -> Any:
    """Random rows, each a little nearer or farther from zero: the peers break exact ties by rounding."""
    rng = np.random.default_rng(0)
    rows = X[rng.choice(X.shape[0], n_clusters, replace=False)]
    return (rows.toarray() if sparse.issparse(rows) else rows) * rng.uniform(0.999, 1.001, (n_clusters, 1))


def create_fit(model: Any, X: Any) -> Callable[[], Any]:
    def fit() -> Any:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return model.fit(X)

    return fit


def assert_equal_clustering(ours: Any, theirs: Any, _peer: str) -> None:
    assert np.array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.inertia_, theirs.inertia_, rtol=1e-9)


def compare_lloyd(X: Any, start: Any, max_iter: int) -> Comparison:
    options = {"n_clusters": len(start), "init": start, "n_init": 1, "max_iter": max_iter, "tol": 0}
    peers = {
        f"scikit-learn {algorithm}": create_fit(cluster.KMeans(**options, algorithm=algorithm), X)
        for algorithm in ("lloyd", "elkan")
    }
    return Comparison(create_fit(pk.KMeans(**options), X), peers, assert_equal_clustering)


def prepare_scikit_learn(load: Callable[[], Any], n_clusters: int, max_iter: int) -> Comparison:
    X = load()
    return compare_lloyd(X, choose_initial_centers(X, n_clusters), max_iter)


def prepare_class_means() -> Comparison:
    X, y = load_digits("mnist_1000_per_digit"), np.load(DATA / "digits" / "mnist_1000_per_digit.npz")["y"]
    return compare_lloyd(X, np.array([X[y == digit].mean(axis=0) for digit in range(10)]), 300)


def prepare_faiss(load: Callable[[], Any], n_clusters: int, max_iter: int) -> Comparison:
    import faiss

    X = load()
    start, X_float32 = choose_initial_centers(X, n_clusters), X.astype(np.float32)
    ours = create_fit(pk.KMeans(n_clusters, init=start, max_iter=max_iter), X)
    updates = ours().n_iter_

    def run_peer() -> Any:
        model = faiss.Kmeans(X.shape[1], n_clusters, niter=updates, max_points_per_centroid=len(X))
        model.train(X_float32, init_centroids=start.astype(np.float32))
        return model.assign(X_float32)[0].sum(dtype=np.float64)

    return Comparison(
        ours, {"faiss": run_peer}, lambda model, J, _: assert_allclose(model.inertia_, J, rtol=1e-2)
    )


def prepare_restarts() -> Comparison:
    X, options = load_points("hw3-cluster"), {"init": "random", "n_init": 200, "random_state": 0, "tol": 0}
    peers = {
        f"scikit-learn {algorithm}": create_fit(cluster.KMeans(5, **options, algorithm=algorithm), X)
        for algorithm in ("lloyd", "elkan")
    }
    return Comparison(
        create_fit(pk.KMeans(5, **options), X), peers, lambda a, b, _: assert_allclose(a.inertia_, b.inertia_)
    )


def prepare_search(name: str) -> Comparison:
    from bkmeans import BKMeans

    X, (n_clusters, best) = load_points(name), BEST_KNOWN[name]

    def describe_excess(ours: Any, theirs: Any, peer: str) -> str:
        assert ours.inertia_ < best * 1.001
        above = [f"{round(model.inertia_ / best - 1, 5) + 0.0:.3%}" for model in (ours, theirs)]
        if peer == "bkmeans":
            return f"bkmeans {above[1]}"
        return f"J above the best known: probkit {above[0]}; scikit-learn {above[1]}"

    peers = {
        "scikit-learn n_init=10": create_fit(cluster.KMeans(n_clusters, n_init=10, random_state=0), X),
        "bkmeans": create_fit(BKMeans(n_clusters=n_clusters, random_state=0), X),
    }
    return Comparison(create_fit(pk.KMeans(n_clusters, random_state=0), X), peers, describe_excess)


FORMS: dict[str, Callable[[Any], Any]] = {
    "array": np.asarray,
    "float32": lambda X: X.astype(np.float32),
    "Fortran order": np.asfortranarray,
    "frame": lambda X: pd.DataFrame(X).add_prefix("x"),
    "sparse": lambda X: sparse.csr_array(X * (X > 5)),
}


def prepare_common_call(method: str, n_rows: int, form: str) -> Comparison:
    X = FORMS[form](generate_blobs(max(n_rows, 1000), 10))
    start = choose_initial_centers(np.asarray(X) if form == "frame" else X, 8)
    ours, theirs = (
        kind(8, init=start, n_init=1, tol=0).fit(X[:1000]) for kind in (pk.KMeans, cluster.KMeans)
    )
    theirs.cluster_centers_ = ours.cluster_centers_.astype(theirs.cluster_centers_.dtype)

    def check_agreement(a: Any, b: Any, _peer: str) -> None:
        # In float32, scikit-learn mislabels a few rows that lie near a border.
        assert np.isclose(a, b, rtol=1e-4).mean() >= (0.9999 if form == "float32" else 1)

    X = X[:n_rows]
    return Comparison(
        partial(getattr(ours, method), X),
        {"scikit-learn": partial(getattr(theirs, method), X)},
        check_agreement,
    )


def prepare_default_fit(n_rows: int) -> Comparison:
    X = generate_blobs(n_rows, 10)

    def describe_gain(ours: Any, theirs: Any, _peer: str) -> str:
        assert ours.inertia_ <= theirs.inertia_ * 1.001
        return f"scikit-learn's J is {theirs.inertia_ / ours.inertia_ - 1:.2%} higher"

    peer = create_fit(cluster.KMeans(8, random_state=0), X)
    return Comparison(
        create_fit(pk.KMeans(8, random_state=0), X), {"scikit-learn, one start": peer}, describe_gain
    )


def list_workloads() -> Iterator[Workload]:
    group = "Lloyd from the same start"
    yield Workload(group, "MNIST 10,000, from the class means", prepare_class_means)
    for name, job in SAME_START.items():
        yield Workload(group, name, partial(prepare_scikit_learn, *job))
    for name, job in SAME_START.items():
        if job[0] is not load_sentences:
            yield Workload("Lloyd against faiss, which runs in float32", name, partial(prepare_faiss, *job))
    yield Workload("k-means restarts", "200 restarts on 500 points", prepare_restarts)
    for name in BEST_KNOWN:
        yield Workload("k-means search", name, partial(prepare_search, name))
    group = "k-means common calls"
    for n_rows in 100, 10_000, 1_000_000:
        yield Workload(
            "Default k-means on overlapping clusters",
            f"{n_rows:,} rows",
            partial(prepare_default_fit, n_rows),
        )
    for method in "predict", "transform", "score":
        for n_rows in 1, 100, 1_000_000:
            yield Workload(
                group, f"{method}, {n_rows:,} rows", partial(prepare_common_call, method, n_rows, "array")
            )
    for form in list(FORMS)[1:]:
        yield Workload(
            group,
            f"predict, 1,000,000 rows, {form}",
            partial(prepare_common_call, "predict", 1_000_000, form),
        )
