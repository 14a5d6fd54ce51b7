"""Bayes' rule on a block: from log-densities to responsibilities."""

from typing import NamedTuple

import numpy as np

from probkit._compiler import simd
from probkit._compiler.jit import jit
from probkit._utils.arrays import FloatArray, IntArray

_NO_WEIGHTS = np.empty(0)


class Posterior(NamedTuple):
    """The E-step of one block. Every field except `scores` includes the row weights."""

    responsibilities: FloatArray  # (rows, K)
    counts: FloatArray  # (K,)
    scores: FloatArray  # (rows,), the log-likelihood of each row.
    log_likelihood: float


def compute_posterior(
    log_densities: FloatArray, log_priors: FloatArray, weights: FloatArray | None = None
) -> Posterior:
    """Apply Bayes' rule, overwriting `log_densities` if it is in Fortran order.

    A row of probability zero has score -inf and zero responsibilities.
    """
    joint = np.ascontiguousarray(log_densities.T, np.float64)
    if (
        joint.ndim != 2
        or len(joint) != len(log_priors)
        or (weights is not None and joint.shape[1] != len(weights))
    ):
        raise ValueError(f"log_density must have shape (rows, {len(log_priors)}); got {log_densities.shape}.")
    counts, scores = np.empty(len(joint)), np.empty(joint.shape[1])
    total = _normalize_joint(joint, log_priors, _NO_WEIGHTS if weights is None else weights, counts, scores)
    if total != total:
        raise ValueError(
            "log_density returned NaN or +inf: the data or the parameters are outside its domain."
        )
    return Posterior(joint.T, counts, scores, total)


@jit
def _normalize_joint(
    joint: FloatArray, log_priors: FloatArray, weights: FloatArray, counts: FloatArray, scores: FloatArray
) -> float:
    """Overwrite the (K, rows) log-densities with responsibilities, and return the total log-likelihood."""
    simd.disable_unrolling()
    n_components, n_rows = joint.shape
    lane_counts, log_likelihood = np.zeros((n_components, simd.WIDTH)), simd.splat(0)
    ones = np.ones(simd.WIDTH)
    for i in range(0, n_rows, simd.WIDTH):
        remaining = n_rows - i
        max_value = simd.splat(-np.inf)
        for k in range(n_components):
            max_value = simd.maximum(simd.load(joint, (k, i), remaining) + log_priors[k], max_value)
        is_possible = max_value > -np.inf
        shift, total = simd.where(is_possible, max_value, 0), simd.where(is_possible, 0, 1)
        for k in range(n_components):
            responsibility = simd.exp(simd.load(joint, (k, i), remaining) + log_priors[k] - shift)
            simd.store(joint, (k, i), responsibility, remaining)
            total += responsibility
        weight = simd.load(weights, i, remaining) if len(weights) else simd.load(ones, 0, remaining)
        scale, score = weight / total, max_value + simd.log(total)
        for k in range(n_components):
            responsibility = simd.load(joint, (k, i), remaining) * scale
            simd.store(joint, (k, i), responsibility, remaining)
            simd.store(lane_counts, (k, 0), simd.load(lane_counts, (k, 0)) + responsibility)
        simd.store(scores, i, score, remaining)
        log_likelihood += simd.where(weight > 0, weight * score, 0)
    for k in range(n_components):
        counts[k] = simd.reduce_sum(simd.load(lane_counts, (k, 0)))
    return simd.reduce_sum(log_likelihood)


def compute_row_argmax(scores: FloatArray) -> IntArray:
    """Compute `scores.argmax(axis=1)`, which is slow in NumPy for short rows."""
    indices = np.empty(len(scores), np.int64)
    _find_argmax(np.ascontiguousarray(scores.T), indices)
    return indices


@jit
def _find_argmax(scores: FloatArray, indices: IntArray) -> None:
    for i in range(0, len(indices), simd.WIDTH):
        remaining = len(indices) - i
        max_value, argmax = simd.splat(-np.inf), simd.splat(0)
        for k in range(len(scores)):
            responsibility = simd.load(scores, (k, i), remaining)
            max_value, argmax = (
                simd.maximum(responsibility, max_value),
                simd.where(responsibility > max_value, k, argmax),
            )
        simd.store(indices, i, argmax, remaining)
