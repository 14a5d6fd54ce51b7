"""The shift that is subtracted from sparse rows before summation, so that an offset costs no precision."""

from typing import NamedTuple

import numpy as np

from probkit._execution.dataset import Dataset
from probkit._execution.shards import Shard
from probkit._utils.arrays import FloatArray

_PROBE_ROW_COUNT = 64  # Nearly always enough to show that every column has an implicit zero.


def compute_sparse_shift(dataset: Dataset) -> FloatArray:
    """Return the point of the data's bounding box nearest to zero, with shape (1, n_columns).

    All clusters share it. It is zero in every column that has an implicit zero, so the sums stay sparse.
    """
    return dataset.reduce(_compute_shard_shift).point[None]


class _BoundingBoxPoint(NamedTuple):
    point: FloatArray

    def merge(self, other: _BoundingBoxPoint) -> _BoundingBoxPoint:
        return _BoundingBoxPoint(_clip_zero_to_range(np.array([self.point, other.point])))


def _clip_zero_to_range(values: FloatArray) -> FloatArray:
    return np.clip(0.0, values.min(axis=0), values.max(axis=0))


def _compute_shard_shift(shard: Shard) -> _BoundingBoxPoint:
    matrix, point = shard.rows, np.zeros(shard.rows.shape[1])
    for row_count in min(_PROBE_ROW_COUNT, shard.size), shard.size:
        full_columns = np.flatnonzero(np.bincount(matrix.indices[: matrix.indptr[row_count]]) == row_count)
        if not len(full_columns):
            return _BoundingBoxPoint(point)
    point[full_columns] = _clip_zero_to_range(matrix[:, full_columns].toarray())
    return _BoundingBoxPoint(point)
