"""The weighted subsample on which initializations are computed."""

import numpy as np

from probkit._execution.dataset import Dataset
from probkit._execution.shards import Shard
from probkit._execution.subsampling import concatenate_shards, draw_bernoulli_sample
from probkit._utils.arrays import Array, FloatArray, IntArray

#: The expected number of rows sampled from each known label, in addition to its proportional share.
_EXTRA_ROWS_PER_LABEL = 100


def get_subsample_size(n_components: int, n_columns: int) -> int:
    """Return the number of rows on which to initialize `n_components` components."""
    # A wide model, as for text, has a parameter per component and column, and would overfit fewer rows.
    return max(10_000, 100 * n_components, min(2 * n_components * n_columns, 200_000))


def draw_weighted_subsample(
    dataset: Dataset, n_rows: int, n_components: int, rng: np.random.Generator
) -> Shard:
    """Draw about `n_rows` rows whose weighted likelihood estimates that of the dataset, up to a factor.

    Rows are drawn in proportion to their weights, so none has weight zero. Every known label is represented.
    """
    if (totals := dataset.reduce(_sum_stratum_weights, n_components)) is None:
        return dataset.sample(n_rows, rng)
    return concatenate_shards(dataset.reduce(_sample_shard, totals, n_rows, int(rng.integers(2**63))))


def _sum_stratum_weights(shard: Shard, n_components: int) -> tuple[int, Array] | None:
    """Count the rows of positive weight, and sum the weights by stratum. None without metadata."""
    if shard.metadata.is_empty:
        return None
    weights = shard.get_weights()
    return int(np.count_nonzero(weights)), np.bincount(_get_strata(shard), weights, n_components + 1)


def _sample_shard(shard: Shard, totals: tuple[int, FloatArray], n_rows: int, seed: int) -> list[Shard]:
    (positive_count, stratum_weights), weights, strata = totals, shard.get_weights(), _get_strata(shard)
    if positive_count <= n_rows:
        return draw_bernoulli_sample(shard, (weights > 0).astype(np.float64), seed)
    is_labelled = (strata > 0) & (weights > 0)
    label_fractions = np.divide(weights, stratum_weights[strata], out=np.zeros(shard.size), where=is_labelled)
    probabilities = weights / stratum_weights.sum() * n_rows + label_fractions * _EXTRA_ROWS_PER_LABEL
    return draw_bernoulli_sample(shard, probabilities, seed)


def _get_strata(shard: Shard) -> IntArray:
    """Return 0 for each unlabelled row, and k + 1 for each row with label k."""
    return np.zeros(shard.size, int) if shard.metadata.labels is None else shard.metadata.labels + 1
