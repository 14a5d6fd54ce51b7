"""The subsample on which an HMM is initialized."""

import numpy as np

from probkit._execution.dataset import Dataset
from probkit._execution.shards import Shard
from probkit._execution.subsampling import SEGMENT_LENGTH, expand_segments, select_shard_rows
from probkit._latent.subsampling import draw_weighted_subsample, get_subsample_size


def sample_segments(dataset: Dataset, n_states: int, rng: np.random.Generator) -> Shard:
    """Sample segments of consecutive rows with positive weight, and some rows of every observed state."""
    sample_size = get_subsample_size(n_states, dataset.columns.count)
    sample = dataset.sample(sample_size, rng)
    if sample_size < dataset.n_rows and (
        sample.metadata.weights is not None or sample.metadata.labels is not None
    ):
        metadata = draw_weighted_subsample(
            dataset.transform(_add_row_indices), sample_size, n_states, rng
        ).metadata
        # The first distinct segments of a shuffled weighted sample of rows are a weighted sample of segments.
        segments = list(dict.fromkeys((rng.permutation(metadata.row_indices) // SEGMENT_LENGTH).tolist()))
        segment_rows = expand_segments(np.array(segments[: sample_size // SEGMENT_LENGTH]))
        labelled_rows = metadata.row_indices[slice(0) if metadata.labels is None else metadata.labels >= 0]
        sample = dataset.gather_rows(np.union1d(segment_rows, labelled_rows))
    if sample.metadata.weights is not None:
        [sample] = select_shard_rows(sample, np.flatnonzero(sample.metadata.weights))
    return sample


def _add_row_indices(shard: Shard) -> Shard:
    return shard.replace_metadata(row_indices=shard.first_row + np.arange(shard.size))
