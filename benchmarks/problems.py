"""Generated problems for the default fits: well-separated ones, and ones whose optima compete."""

from collections.abc import Callable
from typing import Any

import numpy as np

import probkit as pk

#: An unfitted model and its data.
type Problem = tuple[Any, Any]


def generate_separated_points(row_count: int, column_count: int, size: int, seed: int = 0) -> np.ndarray:
    """Return unit Gaussian clusters whose centers are at least 10 apart."""
    rng = np.random.default_rng(seed)
    centers = draw_separated_centers(size, column_count, rng)
    return centers[rng.integers(size, size=row_count)] + rng.standard_normal((row_count, column_count))


def generate_separated_series(row_count: int, column_count: int, size: int, seed: int = 0) -> np.ndarray:
    """Return one sequence from a sticky HMM with the clusters of `generate_separated_points`."""
    rng = np.random.default_rng(seed)
    family = pk.Gaussian(draw_separated_centers(size, column_count, rng), np.ones(size), "spherical")
    return sample_hmm(family, size, 0.9, row_count, rng).reshape(row_count, column_count)


def generate_responses(
    row_count: int, item_count: int, size: int, contrast: float, seed: int = 0
) -> np.ndarray:
    """Return binary items from latent classes. `contrast` is each probability's distance from 1/2."""
    rng = np.random.default_rng(seed)
    probs = 0.5 + contrast * rng.choice([-1, 1], (size, item_count))
    return (rng.random((row_count, item_count)) < probs[rng.integers(size, size=row_count)]).astype(int)


def draw_separated_centers(size: int, column_count: int, rng: np.random.Generator) -> np.ndarray:
    scale, centers = 12 * size ** (1 / column_count) / np.sqrt(column_count), []
    while len(centers) < size:
        center = rng.normal(0, scale, column_count)
        if all(np.linalg.norm(center - other) >= 10 for other in centers):
            centers.append(center)
    return np.array(centers)


def sample_hmm(family: Any, size: int, stay: float, row_count: int, rng: np.random.Generator) -> np.ndarray:
    transitions = stay * np.eye(size) + (1 - stay) * rng.dirichlet(np.ones(size), size)
    return pk.HMM(family, start=np.full(size, 1 / size), transitions=transitions).sample(row_count, rng)[0]


def create_overlapping_gaussians(rng: np.random.Generator) -> Problem:
    size, width, row_count = rng.integers(3, 7), rng.integers(1, 5), rng.choice([500, 1000, 3000])
    factors = rng.normal(size=(size, width, width + 2))
    family = pk.Gaussian(rng.normal(0, 2, (size, width)), factors @ factors.mT / (width + 2))
    X, _ = pk.Mixture(family, weights=rng.dirichlet(np.full(size, 4))).sample(row_count, rng)
    return pk.Mixture(pk.Gaussian(), size), X


def create_latent_classes(rng: np.random.Generator) -> Problem:
    size, item_count, row_count = rng.integers(3, 6), rng.integers(5, 10), rng.choice([500, 1000, 3000])
    parts = {
        f"item{index}": pk.Categorical(rng.dirichlet(np.full(rng.integers(2, 5), 1.5), size))
        for index in range(item_count)
    }
    X, _ = pk.Mixture(pk.Independent(parts), weights=rng.dirichlet(np.full(size, 4))).sample(row_count, rng)
    return pk.Mixture(pk.Independent({name: pk.Categorical() for name in parts}), size), X


def create_counts(rng: np.random.Generator) -> Problem:
    size, width, row_count = rng.integers(3, 7), rng.integers(1, 6), rng.choice([500, 1000, 3000])
    family = pk.Poisson(np.exp(rng.normal(1.5, 0.6, (size, width))))
    X, _ = pk.Mixture(family, weights=rng.dirichlet(np.full(size, 4))).sample(row_count, rng)
    return pk.Mixture(pk.Poisson(), size), X


def create_gaussian_series(rng: np.random.Generator) -> Problem:
    size, width, row_count = rng.integers(3, 6), rng.integers(1, 3), rng.choice([500, 1000, 3000])
    family = pk.Gaussian(rng.normal(0, 1.5, (size, width)), rng.uniform(0.3, 2, (size, width)), "diag")
    X = sample_hmm(family, size, rng.choice([0.3, 0.8, 0.95]), row_count, rng)
    return pk.HMM(pk.Gaussian(covariance_type="diag"), size), X


def create_symbol_series(rng: np.random.Generator) -> Problem:
    size, row_count = rng.integers(2, 6), rng.choice([1000, 3000])
    family = pk.Categorical(rng.dirichlet(np.full(rng.integers(6, 12), 0.5), size))
    return pk.HMM(pk.Categorical(), size), sample_hmm(family, size, rng.choice([0, 0.7, 0.9]), row_count, rng)


HARD_PROBLEMS: dict[str, Callable[[np.random.Generator], Problem]] = {
    "overlapping Gaussians": create_overlapping_gaussians,
    "latent classes": create_latent_classes,
    "counts": create_counts,
    "Gaussian HMM": create_gaussian_series,
    "categorical HMM": create_symbol_series,
}
