"""Our default fits against the peers' default fits, and against our own single run."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn import cluster, mixture
from sklearn.base import clone

import probkit as pk
from benchmarks import problems
from benchmarks.harness import Comparison, Workload

#: (rows, columns, K)
POINT_SHAPES = (
    *((500, 2, 2), (500, 10, 5), (5000, 2, 20), (5000, 50, 5), (5000, 200, 5)),
    *((20_000, 10, 100), (100_000, 20, 10), (1_000_000, 2, 5)),
)
SERIES_SHAPES = (500, 2, 2), (5000, 2, 5), (20_000, 2, 10), (20_000, 10, 30), (5000, 50, 5), (1_000_000, 2, 3)
RESPONSE_SHAPES = (500, 12, 2), (5000, 30, 5), (100_000, 12, 3), (20_000, 100, 10)


def compare_fits(
    ours: Any, X: Any, peer_name: str, fit_peer: Callable[[], Any], score_peer: Callable[[Any], float]
) -> Comparison:
    """Time two fits, and report the difference in their total log-likelihood, or in -J for k-means."""

    def check_agreement(our_fit: Any, peer_fit: Any, _peer: str) -> str | None:
        objective = -our_fit.inertia_ if isinstance(our_fit, pk.KMeans) else our_fit.log_likelihood(X)
        difference = objective - score_peer(peer_fit)
        is_equal = abs(difference) <= max(0.1, 1e-9 * abs(objective))
        return (
            None
            if is_equal
            else f"our objective is {abs(difference):,.1f} {'better' if difference > 0 else 'WORSE'}"
        )

    return Comparison(partial(ours.fit, X), {peer_name: fit_peer}, check_agreement)


def compare_with_peer(ours: Any, X: Any, start_count: int = 1) -> Comparison:
    """Compare with the peer's default call, repeated from `start_count` starts."""
    ours.set_params(random_state=0)
    if isinstance(ours, pk.KMeans):
        peer = cluster.KMeans(ours.n_clusters, random_state=0)
        return compare_fits(ours, X, "scikit-learn", partial(peer.fit, X), lambda fit: -fit.inertia_)
    if isinstance(ours, pk.HMM):
        from hmmlearn import hmm

        is_gaussian, rows = isinstance(ours.family, pk.Gaussian), X.reshape(len(X), -1)
        peer_type = hmm.GaussianHMM if is_gaussian else hmm.CategoricalHMM

        def fit_hmmlearn() -> Any:
            fits = [peer_type(ours.n_states, random_state=seed).fit(rows) for seed in range(start_count)]
            return max(fits, key=lambda fit: fit.monitor_.history[-1])

        return compare_fits(ours, X, "hmmlearn", fit_hmmlearn, lambda fit: fit.score(rows))
    rows = np.column_stack(list(X.values())) if isinstance(X, dict) else X.reshape(len(X), -1)
    if isinstance(ours.family, pk.Gaussian):
        name, peer = (
            "scikit-learn",
            mixture.GaussianMixture(ours.n_components, n_init=start_count, random_state=0),
        )
    else:
        from stepmix.stepmix import StepMix

        measurement = "bernoulli" if isinstance(ours.family, pk.Bernoulli) else "categorical"
        options = {"n_init": start_count, "random_state": 0, "progress_bar": 0}
        name, peer = "StepMix", StepMix(int(ours.n_components), measurement=measurement, **options)
    return compare_fits(ours, X, name, lambda: clone(peer).fit(rows), lambda fit: fit.score(rows) * len(rows))


def prepare_separated(model: Any, generate: Callable[..., Any], shape: tuple[int, int, int]) -> Comparison:
    return compare_with_peer(model, generate(*shape))


def prepare_hard(name: str, seed: int) -> Comparison:
    return compare_with_peer(
        *problems.HARD_PROBLEMS[name](np.random.default_rng([seed, 1000])), start_count=10
    )


def prepare_growth(
    model: Any, generate: Callable[..., Any], shape: tuple[int, int, int], missing: float = 0
) -> Comparison:
    X = generate(*shape)
    X[np.random.default_rng(0).random(X.shape) < missing] = np.nan
    single = clone(model.set_params(random_state=0)).set_params(n_init=1)
    if isinstance(model, pk.KMeans):
        return compare_fits(model, X, "our n_init=1", partial(single.fit, X), lambda fit: -fit.inertia_)
    return compare_fits(model, X, "our n_init=1", partial(single.fit, X), lambda fit: fit.log_likelihood(X))


def list_workloads() -> Iterator[Workload]:
    points, series = problems.generate_separated_points, problems.generate_separated_series
    separated = {
        "k-means": (pk.KMeans, points, POINT_SHAPES),
        "Gaussian mixture": (lambda size: pk.Mixture(pk.Gaussian(), size), points, POINT_SHAPES),
        "Gaussian HMM": (
            lambda size: pk.HMM(pk.Gaussian(covariance_type="diag"), size),
            series,
            SERIES_SHAPES,
        ),
        "latent classes": (
            lambda size: pk.Mixture(pk.Bernoulli(), size),
            partial(problems.generate_responses, contrast=0.4),
            RESPONSE_SHAPES,
        ),
    }
    for title, (create_model, generate, shapes) in separated.items():
        for shape in shapes:
            prepare = partial(prepare_separated, create_model(shape[2]), generate, shape)
            yield Workload(f"Default {title} on clustered data", "{:,} × {}, K={}".format(*shape), prepare)
    for name in "overlapping Gaussians", "latent classes", "Gaussian HMM", "categorical HMM":
        for seed in range(3):
            prepare = partial(prepare_hard, name, seed)
            yield Workload("Default fits on hard data, against ten starts", f"{name} {seed + 1}", prepare)
    growth = {
        "HMM, 20,000 × 2, K=50": (pk.HMM(pk.Gaussian(), 50), series, (20_000, 2, 50)),
        "k-means, 100,000 × 10, K=1,000": (pk.KMeans(1000), points, (100_000, 10, 1000)),
        "mixture, 5,000 × 200, K=5": (pk.Mixture(pk.Gaussian(), 5), points, (5000, 200, 5)),
        "mixture, 5,000 × 10, K=5, a fifth missing": (
            pk.Mixture(pk.Gaussian(), 5),
            points,
            (5000, 10, 5),
            0.2,
        ),
    }
    for name, arguments in growth.items():
        yield Workload("Default fits against our own single run", name, partial(prepare_growth, *arguments))
