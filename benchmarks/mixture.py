"""Mixtures against scikit-learn, and against EM written with SciPy's sparse products or NumPy."""

import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from threadpoolctl import ThreadpoolController

import probkit as pk
from benchmarks.harness import DATA, Comparison, Workload

warnings.simplefilter("ignore", ConvergenceWarning)
warnings.filterwarnings("ignore", "divide by zero", module=__name__)


def limit_to_one_thread(call: Callable[[], Any]) -> Callable[[], Any]:
    return ThreadpoolController().wrap(limits=1)(call)


def create_thread_variants(call: Callable[[], Any]) -> dict[str, Callable[[], Any]]:
    """scikit-learn's mixture is often faster without BLAS's threads."""
    return {"scikit-learn": call, "on one thread": limit_to_one_thread(call)}


def generate_blobs(n_rows: int, width: int, size: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return (
        rng.normal(size=(n_rows, width))
        + 4 / width**0.5 * rng.normal(size=(size, width))[rng.integers(size, size=n_rows)]
    )


def create_matched_models(
    X: np.ndarray, size: int, kind: str, updates: int
) -> tuple[pk.Mixture, GaussianMixture]:
    width = X.shape[1]
    unit = {
        "full": np.tile(np.eye(width), (size, 1, 1)),
        "tied": np.eye(width),
        "diag": np.ones((size, width)),
    }
    covariances, means, weights = unit.get(kind, np.ones(size)), X[:size], np.full(size, 1 / size)
    settings = {"max_iter": updates, "tol": 0}
    start = {
        "weights_init": weights,
        "means_init": means,
        "precisions_init": covariances,
        "init_params": "random_from_data",
    }
    return (
        pk.Mixture(pk.Gaussian(means, covariances, kind), weights=weights, **settings),
        GaussianMixture(size, covariance_type=kind, reg_covar=0, **start, **settings),
    )


def prepare_gaussian(n_rows: int, width: int, size: int, kind: str) -> Comparison:
    X = generate_blobs(n_rows, width, size)
    ours, peer = create_matched_models(X, size, kind, updates=15)
    return Comparison(
        lambda: ours.fit(X).components_.means,
        create_thread_variants(lambda: peer.fit(X).means_),
        lambda a, b, _: assert_allclose(a, b, atol=1e-7),
    )


def compute_responsibilities(joint: np.ndarray) -> tuple[np.ndarray, float]:
    """In place, and with one exp: faster than scipy.special's logsumexp and softmax."""
    peak = joint.max(axis=1, keepdims=True)
    joint -= peak
    total = np.exp(joint, out=joint).sum(axis=1, keepdims=True)
    joint /= total
    return joint, float((peak + np.log(total)).sum())


def fit_scipy_multinomial(X: Any, probs: np.ndarray, updates: int) -> float:
    weights, by_word, probs = np.full(len(probs), 1 / len(probs)), X.T.tocsr(), probs.T.copy()
    with np.errstate(divide="ignore"):
        for _ in range(updates):
            shares, _ = compute_responsibilities(X @ np.log(probs) + np.log(weights))
            weights, probs = shares.mean(axis=0), by_word @ shares
            probs /= probs.sum(axis=0)
        return compute_responsibilities(X @ np.log(probs) + np.log(weights))[1]


@cache
def load_corpus(name: str) -> Any:
    if name == "motherese":
        counts, _ = pk.text.read_counts(DATA / "text/motherese.counts.txt", DATA / "text/motherese.words.txt")
    elif name == "tatoeba":
        counts, _ = pk.text.count_words((DATA / "text/tatoeba_en_60k.txt").read_text("utf-8").splitlines())
    else:
        rng = np.random.default_rng(0)
        words = (20_000 ** rng.random(5000 * 400)).astype(np.int32)  # Zipf's law.
        counts = sparse.csr_array((np.ones(len(words)), (np.arange(5000, dtype=np.int32).repeat(400), words)))
    return counts.astype(np.float64)


def prepare_multinomial(name: str, size: int, updates: int) -> Comparison:
    X = load_corpus(name)
    probs = 1 + 1e-3 * np.random.default_rng(0).random((size, X.shape[1]))
    probs /= probs.sum(axis=1, keepdims=True)
    ours = pk.Mixture(pk.Multinomial(probs), max_iter=updates, tol=0)
    return Comparison(
        lambda: ours.fit(X).history_[-1],
        {"SciPy": lambda: fit_scipy_multinomial(X, probs, updates)},
        lambda a, b, _: assert_allclose(a, b, rtol=1e-8),
    )


def prepare_bernoulli(file: str, size: int, updates: int) -> Comparison:
    bits = np.load(DATA / "digits" / file)["X"] > 127
    X, start = bits.astype(np.float64), np.random.default_rng(0).uniform(0.25, 0.75, (size, bits.shape[1]))

    def run_plain() -> np.ndarray:
        weights, probs = np.full(size, 1 / size), start
        for _ in range(updates):
            zero = np.log1p(-probs)
            shares, _ = compute_responsibilities(
                X @ (np.log(probs) - zero).T + (zero.sum(axis=1) + np.log(weights))
            )
            totals = shares.sum(axis=0)
            weights, probs = totals / len(X), (shares.T @ X + 1) / (totals[:, None] + 2)
        return probs

    ours = pk.Mixture(pk.Bernoulli(start, pseudocount=1), max_iter=updates, tol=0)
    return Comparison(
        lambda: ours.fit(bits).components_.probs,
        {"NumPy": run_plain},
        lambda a, b, _: assert_allclose(a, b, atol=1e-7),
    )


def prepare_best_fit(name: str, size: int, seeds: int) -> Comparison:
    X = np.loadtxt(DATA / "points" / f"{name}.csv", delimiter=",")

    def check_agreement(ours: float, theirs: float, _: str) -> str:
        assert ours >= theirs - 1e-6 * len(X), (ours, theirs)
        return f"median log-likelihood of {seeds} seeds {ours:.4f}, against {theirs:.4f}"

    def run_peer(seed: int) -> float:
        return GaussianMixture(size, n_init=10, tol=1e-6, max_iter=1000, random_state=seed).fit(X).score(
            X
        ) * len(X)

    return Comparison(
        lambda: np.median(
            [pk.Mixture(pk.Gaussian(), size, random_state=seed).fit(X).history_[-1] for seed in range(seeds)]
        ),
        {
            "scikit-learn on one thread": limit_to_one_thread(
                lambda: np.median([run_peer(seed) for seed in range(seeds)])
            )
        },
        check_agreement,
    )


def prepare_default_fit(n_rows: int, width: int, size: int) -> Comparison:
    X = generate_blobs(n_rows, width, size)
    return Comparison(
        lambda: pk.Mixture(pk.Gaussian(), size, random_state=0).fit(X),
        create_thread_variants(lambda: GaussianMixture(size, random_state=0).fit(X)),
        lambda ours, peer, _: (
            f"log-likelihood {ours.history_[-1] - peer.score(X) * n_rows:+.1f} on the peer's"
        ),
    )


def prepare_common_call(method: str, n_rows: int, form: str) -> Comparison:
    X = generate_blobs(max(n_rows, 2000), 6, 5)
    forms = {
        "array": np.asarray,
        "float32": np.float32,
        "Fortran": np.asfortranarray,
        "frame": partial(pd.DataFrame, columns=list("abcdef")),
    }
    ours, peer = create_matched_models(X, 5, "full", updates=3)
    for model in ours, peer:
        model.fit(forms[form if form == "frame" else "array"](X[:2000]))
    argument = n_rows if method == "sample" else forms[form](X[:n_rows])

    def check_agreement(a: Any, b: Any, _: str) -> None:
        if method == "sample":
            assert_allclose(a[0].mean(axis=0), b[0].mean(axis=0), atol=20 / n_rows**0.5)
        else:
            assert_allclose(a, b, atol=1e-7)

    return Comparison(
        partial(getattr(ours, method), argument),
        {"scikit-learn": partial(getattr(peer, method), argument)},
        check_agreement,
    )


def list_workloads() -> Iterator[Workload]:
    for n_rows, width, size in (100_000, 2, 8), (50_000, 10, 10), (20_000, 50, 10):
        for kind in "full", "tied", "diag", "spherical":
            name = f"{n_rows:,} × {width}, K = {size}, {kind}"
            yield Workload(
                "Gaussian mixtures, 15 updates", name, partial(prepare_gaussian, n_rows, width, size, kind)
            )
    for name in "motherese", "tatoeba", "5,000 documents of 400 words":
        for size, updates in (10, 50), (100, 15):
            yield Workload(
                "Multinomial mixtures",
                f"{name}, K = {size}, {updates} updates",
                partial(prepare_multinomial, name, size, updates),
            )
    for file, n_rows, size in ("mnist_1000_per_digit.npz", "10,000", 10), ("mnist_70k.npz", "70,000", 30):
        yield Workload(
            "Bernoulli mixtures, 20 updates",
            f"MNIST {n_rows}, K = {size}",
            partial(prepare_bernoulli, file, size, 20),
        )
    for name, size, seeds in ("iris", 3, 10), ("s1", 15, 10), ("unbalance", 8, 10), ("a3", 50, 1):
        yield Workload(
            "The default mixture against n_init=10, tol=1e-6",
            f"{name}, K = {size}",
            partial(prepare_best_fit, name, size, seeds),
        )
    for shape in (100, 3, 2), (10_000, 6, 5), (300_000, 6, 5):
        yield Workload(
            "Default Gaussian mixture on overlapping clusters",
            "{:,} × {}, K = {}".format(*shape),
            partial(prepare_default_fit, *shape),
        )
    for method in "predict", "predict_proba", "score_samples", "sample":
        for n_rows in 1, 100, 1_000_000:
            yield Workload(
                "Mixtures, common calls",
                f"{method}, {n_rows:,} rows",
                partial(prepare_common_call, method, n_rows, "array"),
            )
    for form in "float32", "Fortran", "frame":
        yield Workload(
            "Mixtures, common calls",
            f"predict, 100,000 rows, {form}",
            partial(prepare_common_call, "predict", 100_000, form),
        )
