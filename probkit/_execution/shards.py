"""Shards, the units of parallel work, and the cost model that determines their number."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from probkit._input.metadata import NO_METADATA, RowMetadata
from probkit._input.table import take_rows
from probkit._utils.arrays import FloatArray, IntArray

# A shorter task is dominated by contention for the GIL, and a longer one delays Ctrl-C.
_MIN_TASK_NANOSECONDS, _MAX_TASK_NANOSECONDS = 200e3, 50e6
_MAX_PARALLEL_SHARDS = 32  # Balances the load on 16 cores.


@dataclass
class Shard:
    """Consecutive rows, with their metadata."""

    rows: Any  # A Table, or a model's encoding of it: any object that can be indexed by rows.
    size: int
    first_row: int = 0
    metadata: RowMetadata = NO_METADATA
    #: For sequences, the first row of each, followed by `size`. A shard holds complete sequences.
    bounds: IntArray | None = None
    first_sequence: int = 0
    #: Scratch data kept between iterations. It may be lost at any time, or be from any earlier iteration.
    cache: dict[Any, Any] = field(default_factory=dict, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"cache": {}}

    def replace(self, **changes: Any) -> Self:
        """Return a shallow copy with other field values."""
        return type(self)(**self.__dict__ | changes)

    def replace_metadata(self, **changes: Any) -> Self:
        """Return a shallow copy with other metadata fields."""
        return self.replace(metadata=self.metadata._replace(**changes))

    def get_weights(self) -> FloatArray:
        """Return the weight of each row: ones, if the rows are unweighted."""
        return np.ones(self.size) if self.metadata.weights is None else self.metadata.weights

    @property
    def total_weight(self) -> float:
        """The sum of the row weights."""
        return float(self.size if self.metadata.weights is None else self.metadata.weights.sum())

    def slice_rows(self, start: int, stop: int) -> Self:
        """Return the rows from `start` to `stop`, with an empty cache. Sequences must stay intact."""
        rows = slice(start, stop)
        bounds, first_sequence = None, 0
        if self.bounds is not None:
            first_sequence, stop_sequence = self.bounds.searchsorted([start, stop]).tolist()
            bounds = self.bounds[first_sequence : stop_sequence + 1] - start
        return type(self)(
            take_rows(self.rows, rows),
            stop - start,
            self.first_row + start,
            self.metadata.apply(lambda values: values[rows]),
            bounds,
            self.first_sequence + first_sequence,
        )

    def split(self, count: int) -> list[Self]:
        """Split into about `count` shards of equal size, at sequence boundaries."""
        if count <= 1:
            return [self]
        offsets: IntArray = np.arange(count + 1) * self.size // count
        if self.bounds is not None:
            offsets = self.bounds[self.bounds.searchsorted(offsets)]
        return [self.slice_rows(start, stop) for start, stop in pairwise(np.unique(offsets).tolist())]

    def iterate_blocks(self, max_rows: int) -> Iterator[tuple[slice, Any]]:
        """Yield the slice and the rows of equal blocks of at most `max_rows` rows."""
        count = -(-self.size // max_rows)
        for block in range(count):
            rows = slice(block * self.size // count, (block + 1) * self.size // count)
            yield rows, self.rows if count == 1 else take_rows(self.rows, rows)


class WeightSummary(NamedTuple):
    """The total weight and the minimum positive weight of some rows."""

    total: float
    min_positive: float = 1.0

    def merge(self, other: WeightSummary) -> WeightSummary:
        """Combine the summaries of disjoint rows."""
        return WeightSummary(self.total + other.total, min(self.min_positive, other.min_positive))


def summarize_weights(shard: Shard) -> WeightSummary:
    """Summarize the row weights of a shard."""
    if (weights := shard.metadata.weights) is None:
        return WeightSummary(shard.total_weight)
    return WeightSummary(shard.total_weight, float(weights.min(where=weights > 0, initial=np.inf)))


@dataclass(slots=True)
class Cost:
    """A model's estimate of one pass, in nanoseconds. Sharding depends on it, and never on `n_jobs`."""

    per_row: float
    per_shard: float = 0.0  # Allocating and merging a shard's statistics.
    bytes_per_row: float = 0.0  # The working memory while a complete sequence is processed.

    def __add__(self, other: Cost) -> Cost:
        return Cost(
            self.per_row + other.per_row,
            self.per_shard + other.per_shard,
            self.bytes_per_row + other.bytes_per_row,
        )

    def count_shards(self, n_rows: int, is_multithreaded: bool = True) -> int:
        """Return the number of shards for `n_rows` rows."""
        if (duration := n_rows * self.per_row) < _MIN_TASK_NANOSECONDS:
            return 1
        max_count = _MAX_PARALLEL_SHARDS if is_multithreaded else 1
        parallel_count = int(min(duration / max(_MIN_TASK_NANOSECONDS, 10 * self.per_shard), max_count))
        # A power of two divides evenly among the usual numbers of cores.
        count = max(1 << max(parallel_count.bit_length() - 1, 0), int(duration / _MAX_TASK_NANOSECONDS))
        return min(count, n_rows)
