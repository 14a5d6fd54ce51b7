"""Models and settings that the HMM tests share."""

from pathlib import Path

import numpy as np
import pytest

import probkit as pk

STICKY = {"start": [0.5, 0.5], "transitions": [[0.9, 0.1], [0.1, 0.9]]}
LEFT_TO_RIGHT = {"start": [1, 0], "transitions": [[0.5, 0.5], [0, 1]]}
SHORT_FIT = {"max_iter": 4, "tol": 0, "random_state": 0}
IGNORE_COLLAPSE = pytest.mark.filterwarnings("ignore:Every run collapsed")
FAMILIES = {
    "categorical": (pk.Categorical(pseudocount=0.5), lambda X: X[:, 0].round()),
    "bernoulli": (pk.Bernoulli(), lambda X: np.where(np.isnan(X), X, X > 0)),
    "poisson": (pk.Poisson(), lambda X: np.abs(X).round()),
    "multinomial": (pk.Multinomial(), lambda X: np.nan_to_num(np.abs(X).round())),
    "gaussian": (pk.Gaussian(), lambda X: X),
    "mixture": (pk.MixtureOf(pk.Gaussian(covariance_type="diag"), 2), lambda X: X),
    "independent": (pk.Independent({0: pk.Gaussian(), 1: pk.Categorical()}), np.round),
}


class LookupFamily(pk.Family):
    """A family whose observations are row indices into a table of log-densities."""

    def __init__(self, table):
        self.table = table

    def log_density(self, x):
        return self.table[x[:, 0].astype(int)]

    def statistics(self, x, responsibilities):
        return responsibilities.sum(axis=0)

    def maximize(self, statistics, fixed):
        return self

    def sample(self, components, rng):
        raise NotImplementedError


def create_lookup_hmm(start, transitions, log_densities, **settings):
    """Create an HMM, and data that has these log-densities under it."""
    model = pk.HMM(LookupFamily(log_densities), start=start, transitions=transitions, **settings)
    return model, np.arange(len(log_densities))


def create_random_chain(rng, n_states, n_inputs=None, stickiness=0.5):
    shape = (n_states,) if n_inputs is None else (n_inputs, n_states)
    transitions = stickiness * np.eye(n_states) + (1 - stickiness) * rng.dirichlet(np.ones(n_states), shape)
    return {"start": rng.dirichlet(np.ones(n_states)), "transitions": transitions}


def create_categorical_hmm(seed, n_states=3, n_symbols=4, n_inputs=None, stickiness=0.5, **settings):
    rng = np.random.default_rng(seed)
    family = pk.Categorical(rng.dirichlet(np.ones(n_symbols), n_states))
    return pk.HMM(family, **create_random_chain(rng, n_states, n_inputs, stickiness), **settings)


def create_gaussian_hmm(seed, n_states=3, n_features=2, n_inputs=None, stickiness=0.8, **settings):
    rng = np.random.default_rng(seed)
    means, variances = rng.normal(0, 2, (n_states, n_features)), rng.uniform(0.5, 2, (n_states, n_features))
    return pk.HMM(
        pk.Gaussian(means, variances, "diag"),
        **create_random_chain(rng, n_states, n_inputs, stickiness),
        **settings,
    )


def create_small_case(seed, n_rows=5):
    model = create_categorical_hmm(seed, n_inputs=2)
    inputs = np.random.default_rng(seed).integers(0, 2, n_rows)
    x, _ = model.sample(n_rows, seed, inputs=inputs)
    return model, x, inputs


ROOT = Path(__file__).resolve().parents[2]
