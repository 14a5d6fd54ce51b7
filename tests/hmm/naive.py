"""Slow oracles: the recursions in arbitrary precision, path enumeration and hmmlearn."""

from itertools import pairwise, product
from typing import NamedTuple

import mpmath
import numpy as np
from hmmlearn import hmm

import probkit as pk


class ExactTables(NamedTuple):
    scores: np.ndarray
    log_alpha: np.ndarray
    log_beta: np.ndarray
    gamma: np.ndarray
    xi: np.ndarray
    log_filtered: np.ndarray
    best_path_score: float


_to_mpf = np.vectorize(mpmath.mpf, [object])
_exp = np.vectorize(mpmath.exp, [object])
_log = np.vectorize(lambda value: float(mpmath.log(value)), [float])


@mpmath.workdps(40)
def compute_exact_tables(start, transitions, log_densities, lengths=None, inputs=None):
    """Compute unscaled α and β with unbounded exponents. Posteriors of impossible data are zero."""
    n_rows, n_states = log_densities.shape
    step_tables = _to_mpf(np.reshape(transitions, (-1, n_states, n_states)))
    step_tables, densities = (
        step_tables[np.zeros(n_rows, int) if inputs is None else inputs],
        _exp(log_densities),
    )
    alpha, beta, gamma, filtered = np.full((4, n_rows, n_states), mpmath.mpf(1))
    xi, scores, best_path_score = np.zeros(step_tables.shape), [], 0
    for first, stop in pairwise(np.cumsum([0, *([n_rows] if lengths is None else lengths)])):
        delta = alpha[first] = _to_mpf(start) * densities[first]
        for t in range(first + 1, stop):
            alpha[t] = alpha[t - 1] @ step_tables[t] * densities[t]
            delta = (delta[:, None] * step_tables[t]).max(axis=0) * densities[t]
        total = alpha[stop - 1].sum()
        for t in range(stop - 1, first, -1):
            beta[t - 1] = step_tables[t] @ (densities[t] * beta[t])
            xi[t] = alpha[t - 1, :, None] * step_tables[t] * densities[t] * beta[t] / (total or 1)
        gamma[first:stop] = alpha[first:stop] * beta[first:stop] / (total or 1)
        filtered[first:stop] = [row / (row.sum() or 1) for row in alpha[first:stop]]
        scores.append(total)
        best_path_score += mpmath.log(delta.max())
    return ExactTables(
        _log(scores), _log(alpha), _log(beta), gamma.astype(float), xi, _log(filtered), float(best_path_score)
    )


def score_path(start, transitions, log_densities, path, lengths=None, inputs=None):
    """Compute log P(data, path)."""
    n_rows, n_states = log_densities.shape
    tables = np.reshape(transitions, (-1, n_states, n_states))
    probabilities = tables[0 if inputs is None else inputs, np.roll(path, 1), path]
    first_rows = np.cumsum([0, *([n_rows] if lengths is None else lengths)])[:-1]
    probabilities[first_rows] = np.asarray(start)[path[first_rows]]
    with np.errstate(divide="ignore"):
        return np.log(probabilities).sum() + log_densities[np.arange(n_rows), path].sum()


def enumerate_paths(start, transitions, log_densities, inputs=None):
    """Return each path of one sequence, and its joint probability with the data."""
    paths = np.array(list(product(range(len(start)), repeat=len(log_densities))))
    return paths, np.exp(
        [score_path(start, transitions, log_densities, path, None, inputs) for path in paths]
    )


def get_log_densities(model, x):
    """Look up the log-densities of a fully specified categorical model."""
    return np.log(model.family.probs).T[x]


def convert_to_hmmlearn(model, implementation="log", n_iter=None):
    """Create an hmmlearn model with the model's specified parameters."""
    family, n_states = model.family.checked(), len(model.start)
    n_iter = n_iter or model.max_iter
    settings = {"n_iter": n_iter, "tol": -np.inf, "init_params": "", "implementation": implementation}
    if isinstance(family, pk.Categorical):
        reference = hmm.CategoricalHMM(n_states, n_features=family.probs.shape[1], **settings)
        reference.emissionprob_ = family.probs
    elif isinstance(family, pk.Poisson):
        reference = hmm.PoissonHMM(n_states, **settings)
        reference.lambdas_ = family.rates
    else:
        reference = hmm.GaussianHMM(n_states, family.covariance_type, covars_prior=0, **settings)
        reference.n_features, reference.means_, reference.covars_ = (
            family.means.shape[1],
            family.means,
            family.covariances,
        )
    reference.startprob_, reference.transmat_ = (
        np.array(model.start, float),
        np.array(model.transitions, float),
    )
    return reference
