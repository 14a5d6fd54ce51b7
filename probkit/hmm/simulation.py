"""Sampling of state paths from the prior and the posterior, and the stationary distribution."""

import numpy as np

from probkit._compiler.jit import jit_strict
from probkit._em import categorical
from probkit._utils.arrays import FloatArray, IntArray
from probkit.hmm.kernels.simd_layout import START

_BATCH_OPERATIONS = (
    2**21
)  # Draws × max(K, 8). It bounds the memory of the uniforms and the latency of Ctrl-C.
_MAX_SQUARINGS = 1200  # 2**1200 steps exceed the reciprocal of the smallest positive double.


def sample_prior_path(
    start: FloatArray, transitions: FloatArray, transition_indices: IntArray, rng: np.random.Generator
) -> IntArray:
    """Sample a state for each row from the Markov chain."""
    cumulative = np.concatenate([np.broadcast_to(start, (1, *transitions.shape[1:])), transitions]).cumsum(2)
    path = np.empty(len(transition_indices), np.int64)
    _sample_forward(np.ascontiguousarray(cumulative), transition_indices, rng.random(len(path)), path)
    return path


def sample_posterior_paths(
    log_filtered: FloatArray,
    transition_indices: IntArray,
    transitions: FloatArray,
    n_paths: int,
    rng: np.random.Generator,
) -> IntArray:
    """Sample paths of shape (rows, n_paths), each state given the next state and the rows up to it."""
    n_rows, n_states = log_filtered.shape
    # The table for START is constant, so the last state of a sequence follows the filtered distribution.
    log_tables = np.concatenate([np.zeros((1, n_states, n_states)), categorical.compute_log(transitions)])
    next_indices, paths = np.roll(transition_indices, -1), np.zeros((n_rows + 1, n_paths), np.int64)
    batch_size = max(_BATCH_OPERATIONS // (n_paths * max(n_states, 8)), 1)
    for stop in range(n_rows, 0, -batch_size):
        first = max(stop - batch_size, 0)
        logs, uniforms = log_filtered[first:stop].copy(), rng.random((stop - first, n_paths))
        _sample_backward(logs, next_indices[first:stop], log_tables, uniforms, paths[first : stop + 1])
    return paths[:-1]


def compute_stationary_distribution(start: FloatArray, transitions: FloatArray) -> FloatArray:
    """Compute the limiting state frequencies from `start` under each transition table.

    Repeated squaring has no subtraction, so unlike an eigenvector solver it preserves the precision of rare
    transitions. The lazy chain (A + I) / 2 has the same stationary distributions, and is aperiodic.
    """
    power = (transitions + np.eye(len(start))) / 2
    for _ in range(_MAX_SQUARINGS):
        previous, power = power, power @ power
        power /= power.sum(axis=2, keepdims=True)
        if np.allclose(power, previous, rtol=1e-14, atol=0):
            break
    return start @ power


@jit_strict
def _sample_forward(
    cumulative: FloatArray, transition_indices: IntArray, uniforms: FloatArray, path: IntArray
) -> None:
    state = 0
    for t in range(len(path)):
        state = path[t] = _invert_cdf(cumulative[transition_indices[t], state], uniforms[t])


@jit_strict
def _sample_backward(
    log_filtered: FloatArray,
    next_indices: IntArray,
    log_tables: FloatArray,
    uniforms: FloatArray,
    paths: IntArray,
) -> None:
    n_states = log_filtered.shape[1]
    cumulative, cached_step = np.empty((n_states, n_states)), np.full(n_states, -1)
    for t in range(len(log_filtered) - 1, -1, -1):
        for path in range(paths.shape[1]):
            j = 0 if next_indices[t] == START else paths[t + 1, path]
            if cached_step[j] != t:  # Paths with the same next state j share cumulative[j].
                cached_step[j], maximum, total = t, -np.inf, 0.0
                for i in range(n_states):
                    maximum = max(maximum, log_filtered[t, i] + log_tables[next_indices[t], i, j])
                for i in range(n_states):
                    total += np.exp(log_filtered[t, i] + log_tables[next_indices[t], i, j] - maximum)
                    cumulative[j, i] = total
            paths[t, path] = _invert_cdf(cumulative[j], uniforms[t, path])


@jit_strict
def _invert_cdf(cumulative: FloatArray, uniform: float) -> int:
    threshold, state = uniform * cumulative[-1], 0
    for i in range(len(cumulative) - 1):
        state += cumulative[i] <= threshold
    return state
