"""Division of a Dask array into partitions: the shards of one worker, with complete rows and sequences."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from scipy import sparse

from probkit._execution.dask_workers import Partition
from probkit._execution.shards import Cost, Shard
from probkit._execution.subsampling import concatenate_rows
from probkit._input import validation
from probkit._input.metadata import RowMetadata
from probkit._input.sequences import compute_group_bounds, compute_sequence_bounds
from probkit._input.table import Table, read_column, take_rows
from probkit._utils.arrays import Array, FloatArray, IntArray, resolve_chunk_sizes


class RowSpan(NamedTuple):
    """The rows and the sequences of one partition."""

    start: int
    stop: int
    bounds: IntArray | None = None  # Relative to `start`.
    first_sequence: int = 0
    sequence_weights: FloatArray | None = None


class ChunkedArray:
    """The delayed chunks of a 1-D or 2-D Dask array, and the row `offsets` at which they start."""

    def __init__(self, array: Any, label: str) -> None:
        if array.ndim not in (1, 2):
            raise ValueError(f"{label} must be 1-D or 2-D (rows, columns); got shape {array.shape}.")
        array = resolve_chunk_sizes(array)
        if 0 in array.shape:
            raise ValueError(f"{label} has no rows or no columns; its shape is {array.shape}.")
        self.n_rows = int(array.shape[0])
        self.offsets = np.cumsum([0, *array.chunks[0]])
        self._chunks = array.to_delayed().reshape(len(array.chunks[0]), -1)

    def slice_rows(self, start: int, stop: int) -> Any:
        """Return the rows from `start` to `stop` as one delayed array."""
        chunk_indices = range(self.offsets.searchsorted(start, "right") - 1, self.offsets.searchsorted(stop))
        chunk_slices = [
            (list(self._chunks[i]), max(start - int(self.offsets[i]), 0), stop - int(self.offsets[i]))
            for i in chunk_indices
            if self.offsets[i] < self.offsets[i + 1]
        ]
        return dask.delayed(_concatenate_chunks)(chunk_slices)


def _concatenate_chunks(chunk_slices: Sequence[tuple[list[Any], int, int]]) -> Any:
    """Join each row of chunks horizontally, slice it, and concatenate the slices."""
    parts = []
    for chunks, start, stop in chunk_slices:
        chunks = [chunk.tocsr() if hasattr(chunk, "tocsr") else chunk for chunk in chunks]
        is_sparse = sparse.issparse(chunks[0])
        module: Any = sparse if is_sparse else np.ma if np.ma.isMA(chunks[0]) else np
        values = chunks[0] if len(chunks) == 1 else module.hstack(chunks)
        parts.append(take_rows(sparse.csr_array(values) if is_sparse else values, slice(start, stop)))
    return np.ma.concatenate(parts) if np.ma.isMA(parts[0]) else concatenate_rows(parts)


def compute_spans(X: ChunkedArray, sequences: Mapping[str, Any] | None) -> list[RowSpan]:
    """Return one span for each chunk. A sequence belongs to the chunk in which it starts."""
    if sequences is None:
        return [RowSpan(start, stop) for start, stop in pairwise(np.unique(X.offsets).tolist())]
    lengths, groups, weights = (sequences.get(name) for name in ("lengths", "groups", "sequence_weight"))
    if isinstance(groups, da.Array) and lengths is None:
        groups = _validate_dask_column(groups, "groups", X.n_rows)
        starts = np.append(0, da.flatnonzero(groups[1:] != groups[:-1]).compute() + 1)
        bounds = compute_group_bounds(starts, groups[starts].compute(), X.n_rows)
    else:
        bounds = compute_sequence_bounds(X.n_rows, lengths, groups)
    if weights is not None:
        weights = validation.validate_weights(weights, "sequence_weight", len(bounds) - 1)
    return [
        RowSpan(
            int(bounds[start]),
            int(bounds[stop]),
            bounds[start : stop + 1] - bounds[start],
            start,
            None if weights is None else weights[start:stop],
        )
        for start, stop in pairwise(np.unique(bounds.searchsorted(X.offsets)).tolist())
    ]


def create_column_slicer(values: Any, name: str, n_rows: int) -> Callable[[int, int], Any]:
    """Return `slice_rows(start, stop)` for a per-row argument, which may be a Dask array with any chunks."""
    if isinstance(values, da.Array):
        return ChunkedArray(_validate_dask_column(values, name, n_rows), name).slice_rows
    column = (validation.validate_weights if name == "sample_weight" else read_column)(values, name, n_rows)
    return lambda start, stop: column[start:stop]


def _validate_dask_column(values: Any, name: str, n_rows: int) -> Any:
    values = resolve_chunk_sizes(values)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"{name} must have one value for each of the {n_rows} rows; got shape {values.shape}."
        )
    return values.ravel()


def create_partition(
    values: Any,
    row_arguments: dict[str, Array],
    span: RowSpan,
    select_columns: Callable[[Table], Table],
    cost: Cost,
    row_bytes: float,
    is_sparse: bool,
) -> Partition:
    """Create the shards of one span, on a worker. `is_sparse` is the format of the array's first chunk."""
    if sparse.issparse(values) != is_sparse:
        values = sparse.csr_array(values) if is_sparse else values.toarray()
    table = replace(select_columns(Table.from_input(values)), first_row=span.start)
    fields: dict[str, Any] = {
        name: read_column(each, name, len(table)) for name, each in row_arguments.items()
    }
    if "sample_weight" in fields:
        fields["weights"] = _validate_span_weights(np.asarray(fields.pop("sample_weight")), span.start)
    if span.sequence_weights is not None and span.bounds is not None:
        fields["weights"] = span.sequence_weights.repeat(np.diff(span.bounds))
    shard = Shard(table, len(table), span.start, RowMetadata(**fields), span.bounds, span.first_sequence)
    shards = shard.split(cost.count_shards(len(table), is_multithreaded=False))
    return Partition(shards, int(row_bytes * len(table)), [values, *row_arguments.values()])


def _validate_span_weights(column: Array, first_row: int) -> FloatArray:
    """Validate a part of `sample_weight`, which may be all zero. Errors give dataset-wide row indices."""
    table = Table(column[:, None], is_1d=True, first_row=first_row, label="sample_weight")
    weights: Array = table.to_numeric_array()
    table.raise_for_invalid_values(weights, weights < 0, "a weight cannot be negative")
    is_too_large = weights > np.float64(validation.MAX_WEIGHT)
    table.raise_for_invalid_values(weights, is_too_large, validation.MAX_WEIGHT_MESSAGE)
    return weights[:, 0].astype(np.float64)
