"""Random and k-means++ seeding from in-memory rows."""

from bisect import bisect_right

import numpy as np

from probkit._compiler import simd
from probkit._compiler.jit import jit
from probkit._execution.dataset import Dataset
from probkit._execution.shards import Shard
from probkit._utils.arrays import FloatArray, IntArray, view_readonly
from probkit.cluster.kmeans import rows
from probkit.cluster.kmeans.distances import compute_squared_distances


class Seeder:
    """A sampler of centers from an in-memory dataset, in proportion to the row weights."""

    def __init__(self, dataset: Dataset) -> None:
        self._shards: list[Shard] = dataset.reduce(_collect_shard)
        self._first_rows = [shard.first_row for shard in self._shards]
        self._threads, self._n_rows = dataset.threads, dataset.n_rows
        self._weights = view_readonly(np.concatenate([rows.get_weights(shard) for shard in self._shards]))
        self._buffered_indices: IntArray = np.empty(0, np.intp)

    def draw_distinct(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Draw rows without replacement, or with replacement if there are fewer than `count`."""
        if (
            not len(self._weights)
            and len(set((row_indices := self._draw_buffered(count, rng)).tolist())) == count
        ):
            return self._gather_centers(row_indices)
        return self._gather_centers(self._draw_without_replacement(count, rng))

    def draw_with_replacement(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Draw rows with replacement."""
        return self._gather_centers(self._draw_buffered(count, rng))

    def draw_kmeans_plus_plus(
        self, count: int, rng: np.random.Generator, n_local_trials: int = 1
    ) -> FloatArray:
        """Draw each center in proportion to its squared distance from the nearest previous center.

        Of `n_local_trials` candidates (at most 8), the one that lowers the inertia most is selected.
        """
        nearest_squared_distances, cumulative = np.full(self._n_rows, np.inf), np.empty(self._n_rows)
        squared_distances = np.empty((self._n_rows, n_local_trials))
        candidate_rows = self._draw_without_replacement(1, rng).repeat(n_local_trials)

        def fill_squared_distances(shard: Shard) -> None:
            compute_squared_distances(
                shard.rows, candidates, squared_distances[shard.first_row : shard.first_row + shard.size]
            )

        centers = []
        for uniforms in rng.random((count, n_local_trials)):
            candidates = self._gather_centers(candidate_rows)
            self._threads.map(fill_squared_distances, self._shards)
            centers.append(
                candidates[
                    _select_best_candidate(
                        squared_distances,
                        self._weights,
                        nearest_squared_distances,
                        cumulative,
                        uniforms,
                        candidate_rows,
                    )
                ]
            )
        return np.array(centers)

    def _draw_buffered(self, count: int, rng: np.random.Generator) -> IntArray:
        """Return independent row indices from a buffer that is refilled in batches."""
        if len(self._buffered_indices) < count:
            self._buffered_indices = rng.choice(self._n_rows, count + 256, p=self._compute_probabilities())
        row_indices, self._buffered_indices = self._buffered_indices[:count], self._buffered_indices[count:]
        return row_indices

    def _draw_without_replacement(self, count: int, rng: np.random.Generator) -> IntArray:
        probabilities = self._compute_probabilities()
        available_count = self._n_rows if probabilities is None else int(np.count_nonzero(probabilities))
        return rng.choice(self._n_rows, count, replace=count > available_count, p=probabilities)

    def _compute_probabilities(self) -> FloatArray | None:
        return self._weights / self._weights.sum() if len(self._weights) else None

    def _gather_centers(self, row_indices: IntArray) -> FloatArray:
        if len(self._shards) == 1:
            return rows.gather_dense_rows(self._shards[0].rows, row_indices)
        shards = [self._shards[bisect_right(self._first_rows, row) - 1] for row in row_indices]
        return np.concatenate(
            [
                rows.gather_dense_rows(shard.rows, [row - shard.first_row])
                for shard, row in zip(shards, row_indices, strict=True)
            ]
        )


def _collect_shard(shard: Shard) -> list[Shard]:
    return [shard]


@jit
def _select_best_candidate(
    squared_distances: FloatArray,
    weights: FloatArray,
    nearest_squared_distances: FloatArray,
    cumulative: FloatArray,
    uniforms: FloatArray,
    candidate_rows: IntArray,
) -> int:
    """Select the candidate with the lowest inertia, and draw the next candidates from its distances."""
    n_local_trials, best = squared_distances.shape[1], 0
    if n_local_trials > 1:
        inertias = simd.splat(0.0)
        for i in range(len(nearest_squared_distances)):
            inertias += simd.minimum(
                simd.load(squared_distances, (i, 0), n_local_trials), nearest_squared_distances[i]
            ) * rows.get_weight(weights, i)
        for trial in range(n_local_trials):
            if simd.extract_lane(inertias, trial) < simd.extract_lane(inertias, best):
                best = trial
    total = 0.0
    for i in range(len(nearest_squared_distances)):
        if squared_distances[i, best] < nearest_squared_distances[i]:
            nearest_squared_distances[i] = squared_distances[i, best]
        total += nearest_squared_distances[i] * rows.get_weight(weights, i)
        cumulative[i] = total
    # Otherwise every row equals a center, and the same candidates are reused.
    if total > 0:
        for trial in range(n_local_trials):
            low, high = 0, len(nearest_squared_distances) - 1
            while low < high:
                middle = (low + high) // 2
                low, high = (
                    (low, middle) if cumulative[middle] > uniforms[trial] * total else (middle + 1, high)
                )
            candidate_rows[trial] = low
    return best
