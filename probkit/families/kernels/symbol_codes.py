"""Kernels of the categorical, on symbol codes. Code -1 is a missing symbol, so tables use code + 1."""

import numpy as np

from probkit._compiler.jit import jit
from probkit._utils.arrays import FloatArray, IntArray


@jit
def gather_log_probs(log_probs: FloatArray, codes: IntArray, out: FloatArray) -> None:
    """Fill the (K, rows) array `out` from the (K, V + 1) table `log_probs`."""
    for k in range(len(log_probs)):
        for i in range(len(codes)):
            out[k, i] = log_probs[k, np.uint32(codes[i] + 1)]


@jit
def add_symbol_counts(codes: IntArray, responsibilities: FloatArray, counts: FloatArray) -> None:
    """Add the (K, rows) `responsibilities` to the (V + 1, K) table `counts`."""
    for k in range(len(responsibilities)):
        for i in range(len(codes)):
            counts[np.uint32(codes[i] + 1), k] += responsibilities[k, i]
