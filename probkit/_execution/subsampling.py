"""Row sampling from sharded data. No sample depends on how the data is sharded."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from probkit._execution.shards import Shard
from probkit._input.metadata import RowMetadata
from probkit._input.table import Table
from probkit._utils.arrays import Array, IntArray

SEGMENT_LENGTH = 256  # Sequences are sampled in segments of consecutive rows, which preserve transitions.


def sample_row_indices(
    n_rows: int, sample_size: int, segment_length: int, rng: np.random.Generator
) -> IntArray:
    """Return the sorted row indices of uniformly sampled segments, about `sample_size` in total."""
    segment_count, sampled_count = -(-n_rows // segment_length), -(-sample_size // segment_length)
    return expand_segments(np.sort(rng.choice(segment_count, sampled_count, replace=False)), segment_length)


def expand_segments(segment_indices: IntArray, segment_length: int = SEGMENT_LENGTH) -> IntArray:
    """Return the row indices of the segments. Those of the last segment may exceed the number of rows."""
    return (segment_indices[:, np.newaxis] * segment_length + np.arange(segment_length)).ravel()


def draw_bernoulli_sample(
    shard: Shard, probabilities: Array, seed: int, weights: Array | None = None
) -> list[Shard]:
    """Include each row independently with its entry of `probabilities`, where values above 1 count as 1.

    A sampled row gets its entry of `weights`. The default is its weight divided by its inclusion probability,
    so that weighted sums are unbiased. The result has the form of `select_shard_rows`.
    """
    # Row i uses element i of one random stream, whichever shard it is in.
    uniforms = np.random.Generator(np.random.PCG64(seed).advance(shard.first_row)).random(shard.size)
    rows = np.flatnonzero(uniforms < probabilities)
    weights = (
        shard.get_weights()[rows] / np.minimum(probabilities[rows], 1) if weights is None else weights[rows]
    )
    return [
        part.replace_metadata(weights=weights) for part in select_shard_rows(shard, shard.first_row + rows)
    ]


def select_shard_rows(shard: Shard, row_indices: IntArray | None) -> list[Shard]:
    """Select the shard's rows among the sorted, dataset-wide `row_indices`, or all of them if None.

    The result is a list of zero or one shards, so that `Dataset.reduce` concatenates the lists.
    A gap between selected rows starts a new sequence.
    """
    if row_indices is None:
        return [shard.replace(cache={})]
    start, stop = row_indices.searchsorted([shard.first_row, shard.first_row + shard.size])
    rows = row_indices[start:stop] - shard.first_row
    bounds = None
    if shard.bounds is not None:
        is_start = (np.diff(rows, prepend=-2) > 1) | (shard.bounds[shard.bounds.searchsorted(rows)] == rows)
        bounds = np.append(np.flatnonzero(is_start), len(rows))
    metadata = shard.metadata.apply(lambda values: values[rows])
    return [Shard(shard.rows[rows], len(rows), metadata=metadata, bounds=bounds)] if len(rows) else []


def concatenate_shards(shards: list[Shard]) -> Shard:
    """Concatenate the rows, metadata and sequence bounds of the shards."""
    if len(shards) == 1:
        return shards[0]
    offsets = np.cumsum([0] + [shard.size for shard in shards])
    bounds = None
    if shards[0].bounds is not None:
        pairs = zip(shards, offsets[:-1], strict=True)
        bounds = np.unique(np.concatenate([shard.bounds + offset for shard, offset in pairs]))
    fields = zip(*(shard.metadata for shard in shards), strict=True)
    metadata = RowMetadata._make(
        None if parts[0] is None else concatenate_rows(list(parts)) for parts in fields
    )
    rows = concatenate_rows([shard.rows for shard in shards])
    return Shard(rows, int(offsets[-1]), metadata=metadata, bounds=bounds)


def concatenate_rows(parts: list[Any]) -> Any:
    """Concatenate row containers of one type. A custom type must have a `concatenate(parts)` method."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if isinstance(first, Table):
        return replace(first, values=concatenate_rows([part.values for part in parts]))
    if isinstance(first, tuple):
        return tuple(concatenate_rows(list(columns)) for columns in zip(*parts, strict=True))
    if sparse.issparse(first):
        return sparse.vstack(parts, format="csr")
    return np.concatenate(parts) if isinstance(first, np.ndarray) else first.concatenate(parts)
