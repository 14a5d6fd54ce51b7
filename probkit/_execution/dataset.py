"""The Dataset interface, which runs tasks on shards, and its implementation on local threads."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Self, override

import numpy as np

from probkit._execution import subsampling
from probkit._execution.shards import Cost, Shard, WeightSummary, summarize_weights
from probkit._execution.statistics import merge_statistics
from probkit._execution.threads import ThreadPool
from probkit._input.table import ColumnSchema, Table
from probkit._utils.arrays import IntArray
from probkit._utils.resources import require_memory

#: task(shard, *arguments): a module-level function, since it may be pickled for another machine.
Task = Callable[..., Any]
#: A task and its arguments after the shard.
TaskCall = tuple[Task, tuple[Any, ...]]

_SHARD_BATCH_SIZE = 64  # The number of shards whose unmerged statistics are in memory at once.


class Dataset(ABC):
    """Map and reduce over shards. Models access data only through it, so they run on any executor."""

    n_rows: int
    n_shards: int
    #: Whether the rows form sequences.
    sequential: bool
    columns: ColumnSchema
    threads: ThreadPool
    #: False if the rows stay on disk or on other machines. Nothing of their size may then be gathered.
    in_memory: bool = False

    def __enter__(self) -> Self:
        self.threads.__enter__()
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self.threads.__exit__(*exception_info)

    @property
    @abstractmethod
    def weights(self) -> WeightSummary:
        """The summary of all row weights. Like `is_sparse`, it needs no pass over the rows."""

    @property
    @abstractmethod
    def is_sparse(self) -> bool:
        """Whether the rows are sparse Tables. It is meaningful only before `transform`."""

    @abstractmethod
    def transform(self, task: Task, *arguments: Any) -> Dataset:
        """Return the dataset of the shards that `task` returns. Each must represent its input's rows."""

    @abstractmethod
    def reduce(self, task: Task, *arguments: Any) -> Any:
        """Run `task` on each shard, and merge the results in shard order."""

    @abstractmethod
    def stack(self, task: Task, *arguments: Any) -> Any:
        """Concatenate the per-row arrays that `task` returns. The result is lazy for a Dask array."""

    def sample(self, n_rows: int, rng: np.random.Generator) -> Shard:
        """Gather about `n_rows` uniformly sampled rows, or all rows. Sequences are sampled in segments."""
        if n_rows >= self.n_rows:
            return self.gather_rows()
        segment_length = subsampling.SEGMENT_LENGTH if self.sequential else 1
        return self.gather_rows(subsampling.sample_row_indices(self.n_rows, n_rows, segment_length, rng))

    def gather_rows(self, row_indices: IntArray | None = None) -> Shard:
        """Gather the rows at the sorted, distinct `row_indices`, or all rows, into one in-memory shard."""
        return subsampling.concatenate_shards(self.reduce(subsampling.select_shard_rows, row_indices))

    def create_local_dataset(self, shard: Shard, cost: Cost) -> LocalDataset:
        """Wrap in-memory rows, such as a sample, in a dataset that shares this one's thread pool."""
        return LocalDataset(shard.split(cost.count_shards(shard.size)), self.columns, self.threads)


class LocalDataset(Dataset):
    """Shards on this machine, processed by a thread pool."""

    def __init__(
        self,
        shards: list[Shard],
        columns: ColumnSchema,
        threads: ThreadPool,
        in_memory: bool = True,
        pending_transforms: tuple[TaskCall, ...] = (),
    ) -> None:
        self.shards, self.columns, self.threads, self.in_memory = shards, columns, threads, in_memory
        self.n_rows, self.n_shards = sum([shard.size for shard in shards]), len(shards)
        self.sequential = shards[0].bounds is not None
        # The transforms of a memory map are repeated on every pass, so it is never copied in full.
        self._pending_transforms = pending_transforms
        # The fast path for small data, where call overhead dominates.
        self._is_single_task = len(shards) == 1 and not pending_transforms

    @property
    @override
    def weights(self) -> WeightSummary:
        return reduce(merge_statistics, map(summarize_weights, self.shards))

    @property
    @override
    def is_sparse(self) -> bool:
        return isinstance(rows := self.shards[0].rows, Table) and rows.is_sparse

    @override
    def transform(self, task: Task, *arguments: Any) -> Dataset:
        if self.in_memory:
            return LocalDataset(self._map_shards(task, arguments, self.shards), self.columns, self.threads)
        transforms = (*self._pending_transforms, (task, arguments))
        return LocalDataset(self.shards, self.columns, self.threads, False, transforms)

    @override
    def reduce(self, task: Task, *arguments: Any) -> Any:
        if self._is_single_task:
            self.threads.raise_if_interrupted()
            return task(self.shards[0], *arguments)
        merged = None
        for start in range(0, len(self.shards), _SHARD_BATCH_SIZE):
            batch = self.shards[start : start + _SHARD_BATCH_SIZE]
            merged = reduce(merge_statistics, self._map_shards(task, arguments, batch), merged)
        return merged

    @override
    def stack(self, task: Task, *arguments: Any) -> Any:
        if len(self.shards) == 1:
            return self._map_shards(task, arguments, self.shards)[0]

        def compute_part(shard: Shard) -> Any:
            part = task(shard, *arguments)
            if shard.first_row == self.shards[0].first_row:  # An error here cancels the remaining shards.
                n_bytes = 2 * part.nbytes / shard.size * self.n_rows  # Concatenation holds the result twice.
                require_memory(n_bytes, f"The result for {self.n_rows:,} rows", "Pass X in parts.")
            return part

        return np.concatenate(self._map_shards(compute_part, (), self.shards))

    def _map_shards(self, task: Task, arguments: tuple[Any, ...], shards: list[Shard]) -> list[Any]:
        if self._is_single_task:
            return [self.reduce(task, *arguments)]
        calls = (*self._pending_transforms, (task, arguments))
        return self.threads.map(lambda shard: apply_tasks(shard, calls), shards)


def apply_tasks(shard: Shard, calls: Sequence[TaskCall]) -> Any:
    """Apply the tasks in order, each to the result of the previous one."""
    for task, arguments in calls:
        shard = task(shard, *arguments)
    return shard
