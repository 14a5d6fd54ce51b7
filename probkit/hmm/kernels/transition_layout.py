"""The kernels' layout of the start and transition probabilities, and the vector-matrix product."""

import math
from typing import Any

import numpy as np

from probkit._compiler import simd
from probkit._compiler.jit import disable_reference_counting, jit, jit_inline
from probkit._utils.arrays import FloatArray, IntArray
from probkit.hmm.kernels.simd_layout import START, find_next_index

#: The number of states whose sums are held in registers together.
TILE_SIZE = 8
#: The forms of `table[transition index, form, source, target]`. The transposed forms are [target, source].
PLAIN, TRANSPOSED, MANTISSA, EXPONENT, LOG_TRANSPOSED = range(5)
#: `bands[transition index, kind, target]` is the range of sources with nonzero probability. It covers the
#: tile that starts at `target` for the kinds PLAIN and TRANSPOSED, and `target` alone for SINGLE_TARGET.
SINGLE_TARGET = 2

Quad = tuple[Any, Any, Any, Any]


def build_transition_table(start: FloatArray, transitions: FloatArray) -> tuple[FloatArray, IntArray]:
    """Build `table` and `bands`, with the targets padded to a multiple of the tile size.

    The start probabilities are source 0 of the transition index START. The kernels visit only the bands, so
    a step of a left-to-right model costs in proportion to its nonzero transitions, not to K².
    """
    n_indices, n_targets = len(transitions) + 1, -(-len(start) // TILE_SIZE) * TILE_SIZE
    table = np.zeros((n_indices, 5, len(start), n_targets))
    bands = np.zeros((n_indices, 3, n_targets, 2), np.uint32)
    _fill_table(start, transitions, table, bands)
    return table, bands


@disable_reference_counting
@jit
def _fill_table(start: FloatArray, transitions: FloatArray, table: FloatArray, bands: IntArray) -> None:
    simd.disable_unrolling()
    n_states = len(start)
    for u in range(len(table)):
        for i in range(1 if u == START else n_states):
            for j in range(n_states):
                probability = start[j] if u == START else transitions[u - 1, i, j]
                table[u, EXPONENT, i, j], table[u, LOG_TRANSPOSED, j, i] = -np.inf, math.log(probability)
                if probability > 0:
                    table[u, PLAIN, i, j] = table[u, TRANSPOSED, j, i] = probability
                    table[u, MANTISSA, i, j], table[u, EXPONENT, i, j] = math.frexp(probability)
                    for kind, target, source in (
                        (SINGLE_TARGET, j, i),
                        (PLAIN, j - j % TILE_SIZE, i),
                        (TRANSPOSED, i - i % TILE_SIZE, j),
                    ):
                        first, stop = bands[u, kind, target, 0], bands[u, kind, target, 1]
                        bands[u, kind, target, 0] = min(first, source) if stop else source
                        bands[u, kind, target, 1] = max(stop, source + 1)


@jit_inline
def get_sources(bands: IntArray, u: int, kind: int, target: int) -> range:
    """Return a band as an unsigned range, so that indexing with it needs no wraparound check."""
    index = np.uintp(u), kind, np.uintp(target)
    return range(np.uintp(bands[(*index, 0)]), np.uintp(bands[(*index, 1)]))


@jit_inline
def multiply_transitions(
    vectors: FloatArray, table: FloatArray, bands: IntArray, form: int, indices: Any, out: FloatArray
) -> None:
    """Set out[j] = Σ_i vectors[i] · table[index, form, i, j] in the lanes where `indices` exceeds START.

    `out` must be padded to a multiple of the tile size.
    """
    u = find_next_index(indices, len(table))
    while u:
        for j in range(0, len(vectors), TILE_SIZE):
            low = high = create_zero_quad()
            for i in get_sources(bands, u, form, j):
                vector = simd.load(vectors, (i, 0))
                low = multiply_add(low, vector, _load_quad(table, u, form, i, j))
                high = multiply_add(high, vector, _load_quad(table, u, form, i, j + 4))
            _store_quad(out, j, low, indices == u, len(table) > 2)
            if j + 4 < len(vectors):
                _store_quad(out, j + 4, high, indices == u, len(table) > 2)
        u = find_next_index(indices, u)


@jit_inline
def create_zero_quad() -> Quad:
    """Return four zero vectors."""
    zero = simd.splat(0)
    return zero, zero, zero, zero


@jit_inline
def multiply_add(sums: Quad, factor: Any, values: Quad) -> Quad:
    """Return sums + factor · values, elementwise."""
    (a, b, c, d), (p, q, r, s) = sums, values
    return a + factor * p, b + factor * q, c + factor * r, d + factor * s


@jit_inline
def _load_quad(table: FloatArray, u: int, form: int, i: int, j: int) -> Quad:
    row = np.uintp(u), form, i
    return (
        table[(*row, np.uintp(j))],
        table[(*row, np.uintp(j + 1))],
        table[(*row, np.uintp(j + 2))],
        table[(*row, np.uintp(j + 3))],
    )


@jit_inline
def _store_quad(out: FloatArray, j: int, sums: Quad, mask: Any, has_inputs: bool) -> None:
    if has_inputs:
        for k in range(4):
            simd.store(out, (j + k, 0), simd.where(mask, sums[k], simd.load(out, (j + k, 0))))
    else:
        for k in range(4):
            simd.store(out, (j + k, 0), sums[k])
