"""The expected transition counts Σ_t ξ_t, computed without storing ξ.

Where no prediction is below the underflow threshold, Σ_t ξ_t(i, j) = a_ij Σ_t α_{t-1}(i) · γ_t(j) /
prediction_t(j). That is a matrix product, which is computed in batches of steps.
"""

from probkit._compiler import simd
from probkit._compiler.jit import jit, jit_inline
from probkit._utils.arrays import FloatArray, IntArray
from probkit.hmm.kernels.backward import GAMMA, add_extended_xi, divide_by_prediction
from probkit.hmm.kernels.forward import ALPHA
from probkit.hmm.kernels.simd_layout import START, allocate_vectors, find_next_index
from probkit.hmm.kernels.transition_layout import PLAIN, TILE_SIZE, Quad, create_zero_quad, multiply_add

_BATCH_STEPS = 63  # Odd, so that the states map to different cache sets.
_SUBTILE_SIZE = 4  # The number of sources, and of targets, whose sums are held in registers together.


@jit
def count_transitions(
    work: FloatArray, transition_indices: IntArray, table: FloatArray, bands: IntArray, counts: FloatArray
) -> None:
    """Add to `counts[transition index, source, target]`, after `run_backward`."""
    simd.disable_unrolling()
    n_steps, n_states = len(transition_indices) - 1, table.shape[2]
    for step in range(n_steps):
        is_start = simd.load(transition_indices, (step, 0)) == START
        if simd.pack_mask(is_start):
            for j in range(n_states):
                gamma = simd.where(is_start, simd.load(work, (GAMMA, step, j, 0)), 0)
                counts[START, 0, j] += simd.reduce_sum(gamma)
    alphas, ratios = _allocate_batch(n_states, n_steps), _allocate_batch(n_states, n_steps)
    unused_gamma = allocate_vectors(n_states)
    for first in range(0, n_steps, _BATCH_STEPS):
        u = len(table) - 1
        while u:
            # Pack the steps at which some lane has transition index u, with zero ratios in the other lanes.
            n_packed, next_u = 0, START
            for step in range(first, min(first + _BATCH_STEPS, n_steps)):
                indices = simd.load(transition_indices, (step, 0))
                next_u = max(next_u, find_next_index(indices, u))
                if simd.pack_mask(indices == u):
                    underflow_mass = simd.splat(0)
                    for j in range(n_states):
                        gamma = simd.where(indices == u, simd.load(work, (GAMMA, step, j, 0)), 0)
                        ratio, remainder = divide_by_prediction(work, step, j, gamma)
                        simd.store(ratios, (j, n_packed, 0), ratio)
                        simd.store(alphas, (j, n_packed, 0), simd.load(work, (ALPHA, step, j, 0)))
                        underflow_mass += remainder
                    n_packed += 1
                    if simd.pack_mask(underflow_mass > 0):
                        masked_indices = simd.where(indices == u, u, START)
                        add_extended_xi(work, step, masked_indices, table, bands, unused_gamma, counts)
            for j in range(0, n_states, _SUBTILE_SIZE):
                tile = j - j % TILE_SIZE
                for i in range(bands[u, PLAIN, tile, 0], bands[u, PLAIN, tile, 1], _SUBTILE_SIZE):
                    _add_subtile(alphas, ratios, n_packed, table, u, i, j, counts)
            u = next_u


@jit_inline
def _add_subtile(
    alphas: FloatArray,
    ratios: FloatArray,
    n_packed: int,
    table: FloatArray,
    u: int,
    i: int,
    j: int,
    counts: FloatArray,
) -> None:
    """Add a batch's counts for the four sources from `i` and the four targets from `j`."""
    a = b = c = d = create_zero_quad()
    for step in range(n_packed):
        target_ratios = (
            simd.load(ratios, (j, step, 0)),
            simd.load(ratios, (j + 1, step, 0)),
            simd.load(ratios, (j + 2, step, 0)),
            simd.load(ratios, (j + 3, step, 0)),
        )
        a = multiply_add(a, simd.load(alphas, (i, step, 0)), target_ratios)
        b = multiply_add(b, simd.load(alphas, (i + 1, step, 0)), target_ratios)
        c = multiply_add(c, simd.load(alphas, (i + 2, step, 0)), target_ratios)
        d = multiply_add(d, simd.load(alphas, (i + 3, step, 0)), target_ratios)
    subtile = _sum_lanes(a), _sum_lanes(b), _sum_lanes(c), _sum_lanes(d)
    for source in range(i, min(i + _SUBTILE_SIZE, table.shape[2])):
        sums = subtile[source - i]
        for target in range(j, min(j + _SUBTILE_SIZE, table.shape[2])):
            counts[u, source, target] += sums[target - j] * table[u, PLAIN, source, target]


@jit_inline
def _sum_lanes(sums: Quad) -> Quad:
    a, b, c, d = sums
    return simd.reduce_sum(a), simd.reduce_sum(b), simd.reduce_sum(c), simd.reduce_sum(d)


@jit_inline
def _allocate_batch(n_states: int, n_steps: int) -> FloatArray:
    """Allocate zeros of shape (states, steps, lanes), padded with the states that a subtile may overrun."""
    n_padded_states, batch_size = n_states + _SUBTILE_SIZE, min(n_steps, _BATCH_STEPS)
    batch = allocate_vectors(n_padded_states * batch_size)
    batch.fill(0)
    return batch.reshape(n_padded_states, batch_size, simd.WIDTH)
