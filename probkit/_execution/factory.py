"""Creation of the Dataset for an in-memory container, a memory map or a Dask array."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from probkit._execution.dataset import Dataset, LocalDataset
from probkit._execution.shards import Cost, Shard
from probkit._execution.threads import ThreadPool
from probkit._input import validation
from probkit._input.alignment import align_rows
from probkit._input.metadata import NO_METADATA, RowMetadata
from probkit._input.sequences import compute_sequence_bounds
from probkit._input.table import ColumnSchema, Table, read_column
from probkit._utils.arrays import is_dask_array

_MEMMAP_SHARD_SIZE = 1 << 18  # The number of values of a memory map that one thread converts at a time.
# Below both thresholds BLAS starts no threads, so limiting it would only add overhead.
_BLAS_PASS_NANOSECONDS, _BLAS_COLUMN_COUNT = 20e3, 32


def create_dataset(
    X: Any,
    cost: Callable[[Table], Cost],
    *,
    n_jobs: int | None = None,
    select: Sequence[Hashable] | None = None,
    fitted: tuple[ColumnSchema, str] | None = None,
    weights: Any = None,
    metadata: RowMetadata = NO_METADATA,
    sequences: Mapping[str, Any] | None = None,
) -> Dataset:
    """Create a Dataset whose shards hold Tables, to be used in a `with` block.

    Per-row arguments with a pandas index are aligned with `X`.

    Parameters
    ----------
    X : array-like, sparse matrix, frame, dict of columns or Dask array
        The observations.
    cost : callable
        Estimates the cost of a pass from a table's column count and sparsity, but not from its length.
    n_jobs : int, optional
        The thread count.
    select : sequence, optional
        The names of the only columns to use.
    fitted : tuple of (ColumnSchema, str), optional
        The columns that `X` must match, and the model's name for error messages.
    weights : array-like of shape (n_samples,), optional
        `sample_weight`, which becomes `shard.metadata.weights`.
    metadata : RowMetadata
        The other per-row arguments.
    sequences : mapping, optional
        `lengths`, `groups` and `sequence_weight`, which is repeated for each row to give the weights.
    """
    row_arguments = {}
    if metadata is not NO_METADATA:
        fields = metadata._asdict().items()
        row_arguments = {name: align_rows(values, X, name) for name, values in fields if values is not None}
    if weights is not None:
        row_arguments["sample_weight"] = align_rows(weights, X, "sample_weight")
    if sequences is not None and sequences.get("groups") is not None:
        sequences = {**sequences, "groups": align_rows(sequences["groups"], X, "groups")}
    if is_dask_array(X):
        from probkit._execution.dask_dataset import create_dask_dataset

        X = X.data if hasattr(X, "dims") else X  # The Dask array inside an xarray.DataArray.
        select_columns = partial(_select_columns, names=select, fitted=fitted)
        return create_dask_dataset(X, select_columns, cost, ThreadPool(n_jobs), row_arguments, sequences)
    table = _select_columns(Table.from_input(X, selected_names=select), select, fitted)
    shard, columns, pass_cost = _create_shard(table, row_arguments, sequences), table.columns, cost(table)
    shard_count = pass_cost.count_shards(shard.size)
    if is_memmap := isinstance(X, np.memmap):
        shard_count = min(max(shard_count, X.size // _MEMMAP_SHARD_SIZE), shard.size)
    is_small = shard.size * pass_cost.per_row < _BLAS_PASS_NANOSECONDS and columns.count < _BLAS_COLUMN_COUNT
    threads = ThreadPool(n_jobs, limit_blas=not is_small)
    return LocalDataset(shard.split(shard_count), columns, threads, in_memory=not is_memmap)


def _select_columns(
    table: Table, names: Sequence[Hashable] | None, fitted: tuple[ColumnSchema, str] | None
) -> Table:
    if names is not None:
        # An array is assumed to have all the columns of the training data, in the same order.
        source = fitted[0].source or fitted[0].names if fitted else None
        if fitted and table.names is None and isinstance(source, tuple):
            table = table.align_columns(ColumnSchema(len(source), source), fitted[1])
        table = replace(table.select(names), source=table.names or range(table.width))
    return table if fitted is None else table.align_columns(*fitted)


def _create_shard(table: Table, row_arguments: dict[str, Any], sequences: Mapping[str, Any] | None) -> Shard:
    n_rows, weights, bounds = len(table), row_arguments.pop("sample_weight", None), None
    fields: dict[str, Any] = {
        name: read_column(values, name, n_rows) for name, values in row_arguments.items()
    }
    if weights is not None:
        fields["weights"] = validation.validate_weights(weights, "sample_weight", n_rows)
    if sequences is not None:
        bounds = compute_sequence_bounds(n_rows, sequences.get("lengths"), sequences.get("groups"))
        if (weights := sequences.get("sequence_weight")) is not None:
            weights = validation.validate_weights(weights, "sequence_weight", len(bounds) - 1)
            fields["weights"] = weights.repeat(np.diff(bounds))
    return Shard(table, n_rows, metadata=RowMetadata(**fields), bounds=bounds)
