"""The posterior over a mixture's components, and the results derived from it, for one shard."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from probkit._em.categorical_model import CategoricalModel, CategoricalTable
from probkit._execution.shards import Shard
from probkit._execution.subsampling import concatenate_rows
from probkit._latent.labels import encode_metadata_column
from probkit._utils.arrays import Array, FloatArray, IntArray
from probkit._utils.errors import ImpossibleDataError
from probkit.families import Family
from probkit.families.base import Block
from probkit.families.kernels.posterior import Posterior, compute_posterior, compute_row_argmax
from probkit.mixture.parameters import MixtureParameters

# Queries depend on neither `pseudocount` nor `fixed`.
_DEFAULT_WEIGHT_MODEL = CategoricalTable()


class SufficientStatistics(NamedTuple):
    """The result of an E-step, additive over shards."""

    log_likelihood: float
    #: The weight model's statistics: the expected count of each component.
    counts: FloatArray
    #: The family's statistics.
    components: Any


def encode_shard(shard: Shard, family: Family, names: Sequence[Hashable]) -> Shard:
    """Convert a shard's table to the family's encoding, and its labels to component indices."""
    metadata = shard.metadata
    if metadata.labels is not None:
        metadata = metadata._replace(labels=encode_metadata_column(shard, "labels", names, "label"))
    return shard.replace(rows=family._encode_shard(shard), metadata=metadata)


def compute_statistics(
    shard: Shard, parameters: MixtureParameters, weight_model: CategoricalModel = _DEFAULT_WEIGHT_MODEL
) -> SufficientStatistics:
    """Run the E-step."""
    log_likelihood, counts, statistics = 0.0, weight_model.create_statistics(parameters.weights), None
    for block, posterior in _iterate_posteriors(shard, parameters, weight_model):
        log_likelihood += posterior.log_likelihood
        counts += posterior.counts
        statistics = parameters.components._accumulate_statistics(
            statistics, block, posterior.responsibilities
        )
    return SufficientStatistics(log_likelihood, counts, statistics)


def compute_row_log_likelihoods(shard: Shard, parameters: MixtureParameters) -> FloatArray:
    """Compute the log-likelihood of each row, which is -inf for an impossible row."""
    posteriors = _iterate_posteriors(shard, parameters, allow_impossible=True)
    return concatenate_rows([posterior.scores for _, posterior in posteriors])


def sum_log_likelihood(shard: Shard, parameters: MixtureParameters) -> tuple[float, float]:
    """Return the weighted sum of the rows' log-likelihoods, and the sum of their weights."""
    posteriors = _iterate_posteriors(shard, parameters, allow_impossible=True)
    return sum(posterior.log_likelihood for _, posterior in posteriors), shard.total_weight


def compute_responsibilities(shard: Shard, parameters: MixtureParameters) -> FloatArray:
    """Compute the (rows, K) posterior probabilities, each multiplied by its row's weight."""
    posteriors = _iterate_posteriors(shard, parameters)
    return concatenate_rows([posterior.responsibilities for _, posterior in posteriors])


def predict_labels(shard: Shard, parameters: MixtureParameters) -> IntArray:
    """Return the index of each row's most probable component."""
    posteriors = _iterate_posteriors(shard, parameters)
    return concatenate_rows([compute_row_argmax(posterior.responsibilities) for _, posterior in posteriors])


def impute_values(shard: Shard, parameters: MixtureParameters) -> Array:
    """Compute the (rows, columns) posterior estimates, of which only those of missing values are used."""
    return concatenate_rows(
        [
            parameters.components._impute_values(block, posterior.responsibilities)
            for block, posterior in _iterate_posteriors(shard, parameters)
        ]
    )


def _iterate_posteriors(
    shard: Shard,
    parameters: MixtureParameters,
    weight_model: CategoricalModel = _DEFAULT_WEIGHT_MODEL,
    allow_impossible: bool = False,
) -> Iterator[tuple[Block, Posterior]]:
    """Yield each cache-sized block of rows with its posterior. A label excludes the other components."""
    log_weights, component_count = (
        weight_model.compute_log_probabilities(parameters.weights),
        len(parameters.names),
    )
    row_weights, labels = shard.metadata.weights, shard.metadata.labels
    for rows, block in shard.iterate_blocks(parameters.components._get_block_size(component_count)):
        log_densities = parameters.components.log_density(block)
        if labels is not None:
            block_labels = labels[rows, None]
            log_densities[(block_labels >= 0) & (block_labels != np.arange(component_count))] = -np.inf
        block_weights = None if row_weights is None else row_weights[rows]
        posterior = compute_posterior(log_densities, log_weights, block_weights)
        if posterior.log_likelihood == -np.inf and not allow_impossible:
            is_impossible = np.isneginf(posterior.scores) & (block_weights is None or block_weights > 0)
            raise ImpossibleDataError(
                f"row {shard.first_row + rows.start + is_impossible.argmax()} of X has probability zero "
                "under every component that it may belong to. A pseudocount keeps probabilities above zero."
            )
        yield block, posterior
