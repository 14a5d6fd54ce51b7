"""How often the default fit finds the best optimum: `python -m benchmarks.quality [PROBLEM_COUNT]`."""

import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.datasets import load_iris

import probkit as pk
from benchmarks.harness import DATA
from benchmarks.problems import HARD_PROBLEMS

SEED_COUNT = 20


def list_references() -> Iterator[tuple[str, Any, Any, float]]:
    """Yield a name, an unfitted model, its data and the best known log-likelihood."""
    yield "iris", pk.Mixture(pk.Gaussian(), 3), load_iris().data, -180.18548
    if not DATA.is_dir():
        return
    for name, size, best in (
        *(("gss82", 2, -2783.26801), ("gss82", 3, -2754.54541), ("gss82", 4, -2746.62081)),
        ("carcinoma", 3, -293.704979),
    ):
        frame = pd.read_csv(DATA / "studies" / f"{name}.csv")
        family = pk.Independent({column: pk.Categorical() for column in frame})
        yield f"{name}, K={size}", pk.Mixture(family, size), frame, best
    acidity = pd.read_csv(DATA / "studies" / "acidity.csv")
    yield "acidity", pk.Mixture(pk.Gaussian(covariance_type="tied"), 2), acidity, -185.949264
    for name, column, family, size, best in (
        ("earthquakes", "count", pk.Poisson(), 2, -341.87870),
        ("earthquakes", "count", pk.Poisson(), 3, -328.52748),
        ("geyser", "waiting", pk.Gaussian(), 3, -1050.326),
        ("speed", "rt", pk.Gaussian(), 2, -88.73),
    ):
        series = pd.read_csv(DATA / "sequences" / f"{name}.csv")[column]
        yield f"{name}, K={size}", pk.HMM(family, size), series, best


def fit_objective(model: Any, X: Any, **settings: Any) -> float:
    return clone(model).set_params(**settings).fit(X).history_[-1]


def main(problem_count: int = 20) -> None:
    warnings.simplefilter("ignore")
    print(f"| Reference | Seeds of {SEED_COUNT} within 0.1 nats |\n|---|--:|")
    for name, model, X, best in list_references():
        hits = sum(fit_objective(model, X, random_state=seed) > best - 0.1 for seed in range(SEED_COUNT))
        print(f"| {name} | {hits} |", flush=True)
    print(f"\n| Generated problems | Of {problem_count}, within 0.2 nats | Largest gap |\n|---|--:|--:|")
    for kind, (name, create_problem) in enumerate(HARD_PROBLEMS.items()):
        shortfalls = []
        for seed in range(problem_count):
            model, X = create_problem(np.random.default_rng([kind, seed, 1000]))
            best = fit_objective(model, X, init="random", n_init=30, max_iter=1000, tol=1e-6, random_state=1)
            shortfalls.append(best - fit_objective(model, X, random_state=0))
        print(f"| {name} | {np.sum(np.less(shortfalls, 0.2))} | {max(0, *shortfalls):.1f} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
