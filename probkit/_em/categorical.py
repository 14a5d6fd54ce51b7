"""Categorical probability tables: normalization of counts, Dirichlet priors and sampling."""

import numpy as np

from probkit._compiler.jit import jit, jit_strict
from probkit._utils.arrays import FloatArray, IntArray


def normalize_counts(counts: FloatArray, previous: FloatArray, pseudocount: float = 0.0) -> FloatArray:
    """Normalize expected counts along the last axis: the M-step of a categorical distribution.

    A zero in `previous` is structural and gets no pseudocount. A row without counts is unchanged.
    """
    table = np.array(counts, np.float64, order="C")
    if pseudocount:
        table += pseudocount * (previous > 0)
    if _normalize_rows(table.reshape(-1, table.shape[-1])):
        return table
    return np.where(table.any(axis=-1, keepdims=True), table, previous)


def compute_log_prior(table: FloatArray, pseudocount: float) -> float:
    """Compute the log density of the Dirichlet prior that `pseudocount` defines, up to a constant."""
    return pseudocount * float(np.log(table[table > 0]).sum()) if pseudocount else 0.0


@np.errstate(divide="ignore")
def compute_log(probabilities: FloatArray) -> FloatArray:
    """Compute the logarithm, with log 0 = -inf and no warning."""
    return np.log(probabilities)


def sample_categorical(table: FloatArray, rows: IntArray, rng: np.random.Generator) -> IntArray:
    """Draw one outcome from each of the distributions `table[rows]`."""
    cumulative = np.ascontiguousarray(table.cumsum(axis=1))
    outcomes = np.empty(len(rows), np.int64)
    _invert_cdf(cumulative, np.ascontiguousarray(rows, np.int64), rng.random(len(rows)), outcomes)
    return outcomes


@jit
def _normalize_rows(table: FloatArray) -> bool:
    """Normalize each row in place. Return False if any row sums to zero; such a row stays zero."""
    all_rows_positive = True
    for row in range(len(table)):
        total = 0.0
        for j in range(table.shape[1]):
            total += table[row, j]
        all_rows_positive &= total > 0
        for j in range(table.shape[1] if total > 0 else 0):
            table[row, j] /= total
    return all_rows_positive


@jit_strict
def _invert_cdf(cumulative: FloatArray, rows: IntArray, uniforms: FloatArray, outcomes: IntArray) -> None:
    for i in range(len(rows)):
        target = uniforms[i] * cumulative[rows[i], -1]
        low, span = 0, cumulative.shape[1]
        while span > 1:  # Branchless binary search.
            half = span // 2
            low += half * (cumulative[rows[i], low + half - 1] <= target)
            span -= half
        outcomes[i] = low
