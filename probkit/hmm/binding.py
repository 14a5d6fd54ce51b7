"""The binding of parameters and an encoded shard to the recursions, with its resource and error checks."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from probkit._execution.dataset import Dataset, LocalDataset
from probkit._execution.shards import Cost, Shard
from probkit._execution.threads import ThreadPool
from probkit._input.table import Table, take_rows
from probkit._utils.arrays import FloatArray
from probkit._utils.errors import ImpossibleDataError
from probkit._utils.resources import require_memory
from probkit.families import Family
from probkit.hmm.encoding import get_bounds
from probkit.hmm.kernels.blocks import BlockPartition
from probkit.hmm.kernels.recursions import Recursions
from probkit.hmm.parameters import HMMParameters


def create_recursions(
    shard: Shard,
    parameters: HMMParameters,
    threads: ThreadPool | None,
    density_function: Callable[[slice], FloatArray] | None = None,
) -> Recursions:
    """Create the recursions for a shard. `density_function` replaces the family's log-densities."""
    density_function = density_function or partial(compute_log_densities, shard, parameters)
    partition = get_partition(shard, parameters)
    return Recursions(partition, density_function, parameters.start, parameters.transitions, threads)


def get_partition(shard: Shard, parameters: HMMParameters) -> BlockPartition:
    """Return the shard's blocks, which are cached across iterations."""
    if (partition := shard.cache.get("partition")) is None:
        check_transition_memory(parameters)
        indices, weights = shard.metadata.transition_indices, shard.metadata.weights
        partition = shard.cache["partition"] = BlockPartition(
            indices, get_bounds(shard), weights, parameters.n_states
        )
    return partition


def slice_rows(shard: Shard, rows: slice) -> Any:
    """Return a slice of the encoded rows, or the same object if the slice covers the shard."""
    return shard.rows if rows.stop - rows.start == shard.size else take_rows(shard.rows, rows)


def compute_log_densities(shard: Shard, parameters: HMMParameters, rows: slice) -> FloatArray:
    """Compute log-densities of shape (K, rows). A row with an observed state has -inf in the other states."""
    shape = len(parameters.names), rows.stop - rows.start
    log_densities = np.ascontiguousarray(
        parameters.emissions.log_density(slice_rows(shard, rows)).T, np.float64
    )
    if log_densities.shape != shape:
        raise ValueError(f"log_density must have shape {shape[::-1]}; got {log_densities.shape[::-1]}.")
    if shard.metadata.labels is not None:
        labels = shard.metadata.labels[rows]
        is_allowed = (labels < 0) | (labels == np.arange(shape[0])[:, np.newaxis])
        log_densities = np.where(is_allowed, log_densities, -np.inf)
    return log_densities


def get_local_threads(dataset: Dataset) -> ThreadPool | None:
    """Return the threads among which a task may divide a long sequence, or None if tasks run remotely."""
    return dataset.threads if isinstance(dataset, LocalDataset) else None


def estimate_cost(family: Family, table: Table, n_states: int) -> Cost:
    """Estimate the cost of a pass. The memory term is that of posteriors: a fit needs less."""
    recursion_cost = Cost(
        3 + 1.5 * n_states + 0.1 * n_states**2, 200e3 + 15 * n_states**2, bytes_per_row=32 + 16 * n_states
    )
    return family._estimate_cost(table, n_states) + recursion_cost


def check_transition_memory(parameters: HMMParameters) -> None:
    """Raise MemoryError if the transition tables and their kernel layout cannot fit."""
    n_tables, n_states = parameters.n_transition_tables, parameters.n_states
    advice = "Inputs must be discrete: cluster or bin a continuous one." if n_tables > 1 else ""
    require_memory(
        100 * (n_tables + 1) * n_states**2, f"Transitions of shape {n_tables, n_states, n_states}", advice
    )


def check_log_probability(shard: Shard, recursions: Recursions, log_probability: float) -> None:
    """Raise an error that names the first offending row if `log_probability` is not finite."""
    if math.isfinite(log_probability):
        return
    log_scales = recursions.compute_log_scales()
    is_invalid = ~np.isfinite(log_scales) & (shard.get_weights() > 0)
    if not is_invalid.any():
        raise FloatingPointError("the log-likelihood is beyond the range of floating point.")
    row, bounds = int(is_invalid.argmax()), get_bounds(shard)
    location = f"row {shard.first_row + row} of X"
    if np.isnan(log_scales[row]):
        raise FloatingPointError(f"the log-density of {location} is NaN or +inf.")
    sequence = int(bounds.searchsorted(row, "right")) - 1
    if shard.first_sequence or len(bounds) > 2:
        location += f" (step {row - bounds[sequence]} of sequence {shard.first_sequence + sequence})"
    raise ImpossibleDataError(
        f"{location} has probability zero given the preceding rows: no reachable state emits it"
        f"{' and agrees with states=' if shard.metadata.labels is not None else ''}. "
        "To keep fitted probabilities above zero, set pseudocount= in the family, for the emissions, and in "
        "the HMM, for the start and the transitions."
    )
