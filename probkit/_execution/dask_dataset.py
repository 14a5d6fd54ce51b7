"""A Dataset that runs tasks on the Dask workers that hold the chunks of an array."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Any, override

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler

from probkit._execution import dask_partitions, dask_workers
from probkit._execution.dataset import Dataset, Task, TaskCall
from probkit._execution.shards import Cost, WeightSummary, summarize_weights
from probkit._execution.threads import ThreadPool
from probkit._input.table import Table
from probkit._utils import resources

_REDUCTION_FAN_IN = 16
#: Data below this fraction of the workers' memory is persisted between iterations. Larger data is streamed.
_MAX_PERSISTED_FRACTION = 0.25


@dataclass
class DaskDataset(Dataset):
    """Partitions on Dask's current scheduler. The client sends tasks and receives only merged results."""

    #: Delayed partitions, without the `pending_transforms`.
    partitions: Sequence[Any]
    spans: Sequence[dask_partitions.RowSpan]
    #: About 100 rows of the first chunk.
    preview: Table
    threads: ThreadPool
    may_persist: bool
    weight_summary: WeightSummary
    #: Whether every pass must read the same rows: they are streamed, or have row metadata or sequences.
    requires_same_rows: bool
    pending_transforms: tuple[TaskCall, ...] = ()
    #: The checksum of each partition in the latest pass. Transformed datasets share this list.
    checksums: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.n_rows, self.n_shards = self.spans[-1].stop, len(self.spans)
        self.sequential = self.spans[0].bounds is not None
        self.columns = self.preview.columns
        self._persisted: Sequence[Any] | None = None

    @property
    @override
    def weights(self) -> WeightSummary:
        return self.weight_summary

    @property
    @override
    def is_sparse(self) -> bool:
        return self.preview.is_sparse

    @override
    def transform(self, task: Task, *arguments: Any) -> Dataset:
        return replace(self, pending_transforms=(*self.pending_transforms, (task, arguments)))

    @override
    def reduce(self, task: Task, *arguments: Any) -> Any:
        if self._persisted is None and self.may_persist and self.pending_transforms:
            # Every iteration reuses the encoded rows.
            pipeline = _create_pipeline_node(*self.pending_transforms)
            transform = dask.delayed(dask_workers.transform_partition)
            self._persisted = dask.persist(*(transform(each, pipeline) for each in self.partitions))
        pipeline = _create_pipeline_node(
            *(() if self._persisted else self.pending_transforms), (task, arguments)
        )
        reduce, merge = dask.delayed(dask_workers.reduce_partition), dask.delayed(dask_workers.merge_results)
        nodes = [reduce(partition, pipeline) for partition in self._persisted or self.partitions]
        while len(nodes) > 1:
            nodes = [merge(*batch) for batch in batched(nodes, _REDUCTION_FAN_IN, strict=False)]
        checksums, result = nodes[0].compute(optimize_graph=False)
        if self.requires_same_rows and self.checksums:
            dask_workers.require_same_rows(checksums, self.checksums)
        self.checksums[:] = checksums
        return result

    @override
    def stack(self, task: Task, *arguments: Any) -> Any:
        # The lazy result does not depend on the persisted partitions, which it would pin in memory.
        pipeline = _create_pipeline_node(*self.pending_transforms, (task, arguments))
        meta = dask.delayed(dask_workers.infer_meta)(self.partitions[0], pipeline).compute(
            optimize_graph=False
        )
        checksums: Sequence[int | None] = self.checksums or [None for _ in self.partitions]
        stack = dask.delayed(dask_workers.stack_partition)
        chunks = [
            da.from_delayed(
                stack(partition, pipeline, checksum), (span.stop - span.start, *meta.shape[1:]), meta=meta
            )
            for partition, span, checksum in zip(self.partitions, self.spans, checksums, strict=True)
        ]
        return da.concatenate(chunks)


def _create_pipeline_node(*calls: TaskCall) -> Any:
    """Wrap the calls in one graph node, so that their arguments are sent to each worker once."""
    return dask.delayed(dask_workers.Pipeline(*calls))


def _preview_chunk(values: Any, select_columns: Callable[[Table], Table]) -> tuple[Table, float]:
    """Return about 100 evenly spaced rows, and the mean size of a row in bytes."""
    table = Table.from_input(values)
    n_bytes = 1.5 * table.values.data.nbytes if table.is_sparse else table.values.nbytes
    return select_columns(table[np.arange(0, len(table), max(len(table) // 100, 1))]), n_bytes / len(table)


def create_dask_dataset(
    X: Any,
    select_columns: Callable[[Table], Table],
    estimate_cost: Callable[[Table], Cost],
    threads: ThreadPool,
    row_arguments: Mapping[str, Any],
    sequences: Mapping[str, Any] | None,
) -> DaskDataset:
    """Partition a Dask array and its per-row arguments. See `factory.create_dataset` for the parameters."""
    array = dask_partitions.ChunkedArray(X, "X")
    spans = dask_partitions.compute_spans(array, sequences)
    first_chunk = array.slice_rows(0, int(array.offsets[array.offsets > 0][0]))
    preview, row_bytes = dask.delayed(_preview_chunk)(first_chunk, select_columns).compute()
    cost, memory_limits = estimate_cost(preview), _get_memory_limits()
    for span in spans:
        _require_sequence_memory(span, row_bytes + cost.bytes_per_row, min(memory_limits))
    slicers = {
        name: dask_partitions.create_column_slicer(values, name, array.n_rows)
        for name, values in row_arguments.items()
    }
    partitions = [
        dask.delayed(dask_partitions.create_partition)(
            array.slice_rows(span.start, span.stop),
            {name: slice_rows(span.start, span.stop) for name, slice_rows in slicers.items()},
            dask.delayed(span, traverse=False),
            select_columns,
            cost,
            row_bytes,
            preview.is_sparse,
        )
        for span in spans
    ]
    may_persist = row_bytes * array.n_rows < _MAX_PERSISTED_FRACTION * sum(memory_limits)
    requires_same_rows = bool(row_arguments) or sequences is not None or not may_persist
    weights = WeightSummary(float(array.n_rows))
    dataset = DaskDataset(partitions, spans, preview, threads, may_persist, weights, requires_same_rows)
    if "sample_weight" in row_arguments or spans[0].sequence_weights is not None:
        dataset.weight_summary = dataset.reduce(summarize_weights)
        if not dataset.weights.total:
            raise ValueError("every weight in sample_weight is zero; at least one must be positive.")
    return dataset


def _get_memory_limits() -> list[float]:
    """Return each worker's memory limit, or this machine's available memory for a local scheduler."""
    client: Any = getattr(get_scheduler(), "__self__", None)
    is_distributed = hasattr(client, "scheduler_info")
    workers = client.scheduler_info(n_workers=-1)["workers"].values() if is_distributed else ()
    return [worker["memory_limit"] or np.inf for worker in workers] or [resources.get_available_memory()]


def _require_sequence_memory(span: dask_partitions.RowSpan, row_bytes: float, limit: float) -> None:
    if span.bounds is None:
        return
    lengths = np.diff(span.bounds)
    # Concatenating the chunks holds the rows twice.
    if (required_bytes := 2 * row_bytes * lengths.max()) > limit:
        raise MemoryError(
            f"sequence {span.first_sequence + lengths.argmax()} has {lengths.max():,} rows and would need "
            f"{required_bytes / 2**30:,.1f} GiB on one worker, which has {limit / 2**30:,.1f} GiB. "
            "Split it into shorter sequences with lengths= or groups=, or use larger workers."
        )
