"""The functions that run on a Dask worker, each on the shards of one partition."""

import ctypes
import os
import platform
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy import sparse

from probkit._execution.dataset import TaskCall, apply_tasks
from probkit._execution.shards import Shard
from probkit._execution.statistics import merge_statistics
from probkit._execution.subsampling import concatenate_rows
from probkit._execution.threads import ThreadPool
from probkit._input.symbols import DictionaryEncodedColumn


class Partition:
    """Consecutive shards. They report their size, because Dask moves small objects between workers."""

    def __init__(self, shards: list[Shard], n_bytes: int, source_arrays: Sequence[Any] = ()) -> None:
        self.shards, self.n_bytes, self._source_arrays = shards, n_bytes, source_arrays

    @cached_property
    def checksum(self) -> int:
        """A digest of the values, in order, that this evaluation of the user's graph produced."""
        return reduce(_update_checksum, self._source_arrays, 0)

    def __sizeof__(self) -> int:
        return self.n_bytes


def _update_checksum(checksum: int, array: Any) -> int:
    if sparse.issparse(array):
        return reduce(_update_checksum, (array.data, array.indices, array.indptr), checksum)
    if np.ma.isMA(array):
        return reduce(_update_checksum, (array.compressed(), np.ma.getmaskarray(array)), checksum)
    if isinstance(array, DictionaryEncodedColumn):
        return _update_checksum(checksum, array.codes)
    if array.dtype.hasobject:  # The buffer holds addresses.
        return zlib.crc32(ascii(array.tolist()).encode(), checksum)
    return zlib.crc32(np.ascontiguousarray(array).view(np.uint8).data, checksum)


def require_same_rows(checksum: object, expected: object) -> None:
    """Raise if two evaluations of the user's graph differ."""
    if checksum != expected:
        raise ValueError(
            "the Dask graph of X, or of a per-row argument, gave different values or a different row order "
            "when it was evaluated again, so the rows cannot be matched with their labels, weights or "
            "sequences. Evaluate it once, with dask.persist(X, ...) or by writing it to disk, and fit on "
            "the result."
        )


class Pipeline:
    """Tasks to apply in order. Dask does not traverse its arguments, as it would those in a tuple."""

    def __init__(self, *calls: TaskCall) -> None:
        self.calls = calls

    def map_shards(self, shards: list[Shard]) -> list[Any]:
        """Return the result of the last task for each shard."""
        with ThreadPool(1), _retain_freed_memory():  # The pool limits BLAS, as in a local fit.
            return [apply_tasks(shard, self.calls) for shard in shards]


def transform_partition(partition: Partition, pipeline: Pipeline) -> Partition:
    """Return the partition of transformed shards, with the checksum of its source."""
    result = Partition(pipeline.map_shards(partition.shards), partition.n_bytes)
    result.checksum = partition.checksum
    return result


def merge_results(*results: Any) -> Any:
    """Merge statistics in order."""
    return reduce(merge_statistics, results)


def reduce_partition(partition: Partition, pipeline: Pipeline) -> tuple[list[int], Any]:
    """Return the checksum, in a list so that merging concatenates it, and the merged results."""
    return [partition.checksum], merge_results(*pipeline.map_shards(partition.shards))


def stack_partition(partition: Partition, pipeline: Pipeline, expected_checksum: int | None) -> Any:
    """Concatenate the per-row results of the shards."""
    if expected_checksum is not None:
        require_same_rows(partition.checksum, expected_checksum)
    return concatenate_rows(pipeline.map_shards(partition.shards))


def infer_meta(partition: Partition, pipeline: Pipeline) -> Any:
    """Return an empty array with the dtype and shape of the result, from the first row or sequence."""
    shard = partition.shards[0]
    [result] = pipeline.map_shards([shard.slice_rows(0, 1 if shard.bounds is None else int(shard.bounds[1]))])
    return result[:0].copy()


_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.
_TRIM_THRESHOLD = os.environ.get("MALLOC_TRIM_THRESHOLD_", "") if platform.libc_ver()[0] == "glibc" else ""
_lock, _active_task_count = threading.Lock(), 0


@contextmanager
def _retain_freed_memory() -> Iterator[None]:
    """Keep freed memory in the process while a task runs, so that consecutive blocks reuse it.

    Dask configures glibc to release freed memory immediately. The scratch arrays of each block would
    then cause page faults, which double the time of a pass.
    """

    def update_task_count(change: int) -> None:
        global _active_task_count
        with _lock:
            _active_task_count += change
            if _TRIM_THRESHOLD.isdigit():
                libc = ctypes.CDLL(None)
                libc.mallopt(_M_TRIM_THRESHOLD, 2**26 if _active_task_count else int(_TRIM_THRESHOLD))
                libc.mallopt(_M_MMAP_THRESHOLD, 2**25 if _active_task_count else 2**17)

    update_task_count(+1)
    try:
        yield
    finally:
        update_task_count(-1)
