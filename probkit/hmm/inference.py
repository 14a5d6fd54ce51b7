"""Inference on one encoded shard. Each public function is a task for `Dataset.reduce` or `Dataset.stack`."""

import numpy as np

from probkit._compiler.jit import jit_strict
from probkit._em import categorical
from probkit._execution.shards import Shard
from probkit._execution.threads import ThreadPool
from probkit._input.table import take_rows
from probkit._utils.arrays import Array, FloatArray, IntArray
from probkit._utils.resources import require_memory
from probkit.hmm import simulation
from probkit.hmm.binding import check_log_probability, compute_log_densities, create_recursions, get_partition
from probkit.hmm.encoding import encode_inputs, get_bounds
from probkit.hmm.kernels.blocks import BlockPartition
from probkit.hmm.kernels.recursions import Recursions, concatenate_parts
from probkit.hmm.kernels.simd_layout import START
from probkit.hmm.kernels.viterbi import BACKPOINTER_DTYPE
from probkit.hmm.parameters import HMMParameters


def compute_log_likelihood(shard: Shard, parameters: HMMParameters, threads: ThreadPool | None) -> float:
    """Compute the weighted log-likelihood."""
    return create_recursions(shard, parameters, threads).compute_log_likelihood()


def score_sequences(shard: Shard, parameters: HMMParameters, threads: ThreadPool | None) -> list[FloatArray]:
    """Compute the log-likelihood of each sequence."""
    log_scales = create_recursions(shard, parameters, threads).compute_log_scales()
    return [np.add.reduceat(log_scales, get_bounds(shard)[:-1])]


def decode_shard(
    shard: Shard, parameters: HMMParameters, threads: ThreadPool | None
) -> tuple[float, list[IntArray]]:
    """Compute the log probability of the Viterbi path, and the path."""
    n_states, max_states = parameters.n_states, np.iinfo(BACKPOINTER_DTYPE).max
    if n_states > max_states:
        raise ValueError(f"a path can be decoded for at most {max_states} states; the model has {n_states}.")
    require_memory(shard.size * (2 * n_states + 26), f"Decoding {shard.size} rows")
    recursions = create_recursions(shard, parameters, threads)
    log_probability, path = recursions.run_viterbi()
    check_log_probability(shard, recursions, log_probability)
    return log_probability, [path]


def compute_viterbi_path(shard: Shard, parameters: HMMParameters, threads: ThreadPool | None) -> IntArray:
    """Compute the Viterbi path."""
    return decode_shard(shard, parameters, threads)[1][0]


def score_viterbi_path(shard: Shard, parameters: HMMParameters, threads: ThreadPool | None) -> float:
    """Compute the log probability of the Viterbi path."""
    return decode_shard(shard, parameters, threads)[0]


def compute_gamma(shard: Shard, parameters: HMMParameters, threads: ThreadPool | None) -> FloatArray:
    """Compute the smoothed posteriors γ, times the row weights."""
    recursions = create_recursions(shard, parameters, threads)
    groups = recursions.run_smoothing(lambda parts, _rows, gamma: [gamma, *(parts or ())], with_counts=False)
    check_log_probability(shard, recursions, sum(log_likelihood for log_likelihood, _, _ in groups))
    return concatenate_parts([part for _, _, parts in reversed(groups) for part in parts])


def impute_values(shard: Shard, parameters: HMMParameters, threads: ThreadPool | None) -> Array:
    """Compute the family's estimate of every value under γ."""
    gamma, family = compute_gamma(shard, parameters, threads), parameters.emissions
    return np.concatenate(
        [
            family._impute_values(take_rows(shard.rows, block.rows), np.asfortranarray(gamma[block.rows]))
            for block in get_partition(shard, parameters).blocks
        ]
    )


def compute_filtered(
    shard: Shard, parameters: HMMParameters, threads: ThreadPool | None, log_prior: FloatArray | None = None
) -> FloatArray:
    """Compute P(state at t | rows up to t)."""
    recursions = _create_filter_recursions(shard, parameters, threads, log_prior)
    log_likelihood, alpha = recursions.compute_scaled_alpha()
    check_log_probability(shard, recursions, log_likelihood)
    return np.divide(alpha, alpha.sum(axis=1, keepdims=True), out=alpha)


def compute_log_filtered(
    shard: Shard, parameters: HMMParameters, threads: ThreadPool | None, log_prior: FloatArray | None = None
) -> FloatArray:
    """Compute log P(state at t | rows up to t), without underflow."""
    recursions = _create_filter_recursions(shard, parameters, threads, log_prior)
    log_likelihood, logs = recursions.compute_log_filtered()
    check_log_probability(shard, recursions, log_likelihood)
    return logs


def compute_last_filtered(
    shard: Shard, parameters: HMMParameters, threads: ThreadPool | None
) -> list[FloatArray]:
    """Compute the filtered distribution at the last row of each sequence."""
    return [compute_filtered(shard, parameters, threads)[get_bounds(shard)[1:] - 1]]


def compute_log_alpha(shard: Shard, parameters: HMMParameters, threads: ThreadPool | None) -> FloatArray:
    """Compute log P(rows up to t, state at t)."""
    recursions = create_recursions(shard, parameters, threads)
    log_scales, logs = recursions.compute_log_predicted()
    check_log_probability(shard, recursions, log_scales.sum())
    logs += _compute_prefix_sums(log_scales, shard.metadata.transition_indices)[:, np.newaxis]
    return logs + compute_log_densities(shard, parameters, slice(0, shard.size)).T


def compute_log_beta(shard: Shard, parameters: HMMParameters, threads: ThreadPool | None) -> FloatArray:
    """Compute log β as the forward recursion's prediction on reversed rows and transposed transitions."""
    n_rows, n_states = shard.size, parameters.n_states
    indices = np.roll(shard.metadata.transition_indices[::-1], 1)

    def compute_reversed_densities(rows: slice) -> FloatArray:
        original_rows = slice(n_rows - rows.stop, n_rows - rows.start)
        return compute_log_densities(shard, parameters, original_rows)[:, ::-1].copy()

    partition = BlockPartition(indices, n_rows - get_bounds(shard)[::-1], None, n_states)
    transposed = parameters.transitions.swapaxes(1, 2).copy()
    recursions = Recursions(partition, compute_reversed_densities, np.ones(n_states), transposed, threads)
    log_scales, logs = recursions.compute_log_predicted()
    return (logs + _compute_prefix_sums(log_scales, indices)[:, np.newaxis])[::-1]


def compute_xi(shard: Shard, parameters: HMMParameters, threads: ThreadPool | None) -> FloatArray:
    """Compute ξ_t(i, j) as γ_t(j) · P(state i at t − 1 | state j at t, rows before t)."""
    # The zero table for START makes ξ zero at the first row of a sequence.
    tables = np.concatenate([np.zeros_like(parameters.transitions[:1]), parameters.transitions])
    xi = categorical.compute_log(tables)[shard.metadata.transition_indices]
    xi[1:] += compute_log_filtered(shard, parameters, threads)[:-1, :, np.newaxis]
    maximum = xi.max(axis=1, keepdims=True)
    xi -= np.where(maximum > -np.inf, maximum, 0)
    np.exp(xi, out=xi)
    xi *= (compute_gamma(shard, parameters, threads) / np.maximum(xi.sum(axis=1), 1))[:, np.newaxis]
    return xi


def sample_paths(
    shard: Shard, parameters: HMMParameters, threads: ThreadPool | None, n_paths: int, seed: int
) -> IntArray:
    """Sample paths from the posterior, with shape (rows, n_paths)."""
    rng = np.random.default_rng([seed, shard.first_row])
    log_filtered, indices = (
        compute_log_filtered(shard, parameters, threads),
        shard.metadata.transition_indices,
    )
    return simulation.sample_posterior_paths(log_filtered, indices, parameters.transitions, n_paths, rng)


def _create_filter_recursions(
    shard: Shard, parameters: HMMParameters, threads: ThreadPool | None, log_prior: FloatArray | None
) -> Recursions:
    """Create recursions in which each sequence starts one transition after `log_prior`, if there is one."""
    if log_prior is None:
        return create_recursions(shard, parameters, threads)
    first_rows = get_bounds(shard)[:-1]
    if log_prior.ndim == 2:
        log_prior = log_prior[shard.first_sequence : shard.first_sequence + len(first_rows)]
    codes: IntArray = np.zeros(len(first_rows), np.intp)
    if parameters.input_symbols is not None:
        codes = encode_inputs(
            shard.metadata.inputs, first_rows, parameters.input_symbols, "inputs", shard.first_row
        )
    log_start = np.full((len(first_rows), parameters.n_states), -np.inf)
    for state, log_transitions in enumerate(categorical.compute_log(parameters.transitions).swapaxes(0, 1)):
        log_start = np.logaddexp(log_start, log_prior[..., state, np.newaxis] + log_transitions[codes])

    # The start distribution differs by sequence and may underflow, so it is added to the log-densities.
    def compute_densities_with_start(rows: slice) -> FloatArray:
        log_densities = compute_log_densities(shard, parameters, rows)
        sequences = slice(*first_rows.searchsorted([rows.start, rows.stop]))
        log_densities[:, first_rows[sequences] - rows.start] += log_start[sequences].T
        return log_densities

    parameters = parameters._replace(start=np.ones(parameters.n_states))
    return create_recursions(shard, parameters, threads, compute_densities_with_start)


@jit_strict
def _compute_prefix_sums(log_scales: FloatArray, transition_indices: IntArray) -> FloatArray:
    """Compute the exclusive prefix sums of `log_scales` within each sequence."""
    sums = np.zeros(len(log_scales))
    for row in range(1, len(log_scales)):
        if transition_indices[row] != START:
            sums[row] = sums[row - 1] + log_scales[row - 1]
    return sums
