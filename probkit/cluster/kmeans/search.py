"""The local search behind init="auto".

From greedy k-means++ centers it tries, in order: the splits that gain most with the merges that cost least,
split-merge steps in random directions (after Fritzke's breathing k-means), random swaps of a center for a
row, and Hartigan's single-row moves. It stops as soon as the best partition is stable (see `separation`).

Each trial is optimized by Hartigan's method if a pass costs under about a millisecond, and otherwise by
Lloyd's algorithm. Budgets count trials and estimated cost, not elapsed time, so a seed determines the result.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import chain, islice
from typing import override

import numpy as np

from probkit._em.optimizer import EMOptimizer, RunState
from probkit._em.progress import Progress
from probkit._execution.dataset import Dataset
from probkit._utils.arrays import Array, FloatArray
from probkit.cluster.kmeans import hartigan, rows, split_merge, tiles
from probkit.cluster.kmeans.assignment import assign_labels
from probkit.cluster.kmeans.distances import compute_assigned_squared_distances
from probkit.cluster.kmeans.lloyd import AssignmentResult, KMeansParameters, Lloyd, estimate_lloyd_cost
from probkit.cluster.kmeans.seeding import Seeder
from probkit.cluster.kmeans.separation import Separation, measure_separation
from probkit.cluster.kmeans.split_merge import Trial

_MIN_INITIAL_DEPTH = 4  # Centers added and removed in the first split-merge step.
_MAX_TRIAL_ITERATIONS = 100
_MAX_REFINEMENT_PASSES = 20
_COARSE_PASSES, _COARSE_TOLERANCE = 3, 2e-3  # Used between a split and a merge.
_MAX_TILED_VALUES = 2**21  # More than any data on which Hartigan's method is faster than Lloyd's algorithm.
#: Below this `uncertain_fraction`, the limit on consecutive failures falls with its square.
_FULL_SEARCH_UNCERTAINTY = 0.5
_MIN_TRIAL_LIMIT = 16  # Trials allowed regardless of the data size.
# Budgets, in estimated nanoseconds. The first three count one pass over the data per trial.
_MIN_FAILURE_BUDGET, _FAILURE_BUDGET, _TRIAL_BUDGET = 100e3, 1.5e6, 200e6
_REFINEMENT_BUDGET = 300e6


class Effort(IntEnum):
    """The last kind of trial that a search takes if no partition is stable."""

    BEST_SPLITS = 0
    RANDOM_SPLITS = 1
    ALL_TRIALS = 2


@dataclass
class _EarlyStoppingLloyd(Lloyd):
    """Lloyd's algorithm, stopped early when it is unlikely to reach `best_inertia`."""

    best_inertia: float = np.inf
    latest_assignment: AssignmentResult = field(init=False)

    @override
    def finalize_iteration(self, run: RunState[KMeansParameters]) -> None:
        super().finalize_iteration(run)
        self.latest_assignment = run.statistics

    @override
    def has_converged(self, run: RunState[KMeansParameters]) -> bool:
        previous, latest = run.history[-2:]
        projected = latest - hartigan.LOOKAHEAD_ITERATIONS * (previous - latest)
        return projected > self.best_inertia or super().has_converged(run)


class LocalSearch:
    """A search over an in-memory dataset."""

    def __init__(
        self,
        dataset: Dataset,
        n_clusters: int,
        rng: np.random.Generator,
        progress: Progress,
        effort: Effort = Effort.ALL_TRIALS,
    ) -> None:
        self._n_clusters, self._rng, self._progress, self._effort = n_clusters, rng, progress, effort
        #: A relative improvement below this does not prolong the search.
        self._tolerance = 1e-4 if effort is Effort.ALL_TRIALS else _COARSE_TOLERANCE
        self._shard = shard = dataset.gather_rows()
        self._seeder = Seeder(dataset)
        #: The separation of the last trial, if the search has ended because that trial is stable.
        self.stable_separation: Separation | None = None
        self._lloyd = _EarlyStoppingLloyd(dataset, is_sparse := not isinstance(shard.rows, np.ndarray))
        n_columns = dataset.columns.count
        cost = estimate_lloyd_cost(n_clusters, n_columns, shard.rows.size / shard.size if is_sparse else None)
        self._max_trials = max(
            _MIN_TRIAL_LIMIT, int(_TRIAL_BUDGET / (shard.size * cost.per_row + 8 * n_clusters * n_columns))
        )
        self._pass_cost = hartigan.estimate_pass_cost(shard, n_clusters)
        self._is_small = self._pass_cost <= hartigan.SMALL_PASS_COST
        #: Whether trials are optimized by Hartigan's method instead of Lloyd's algorithm.
        self._use_hartigan = hartigan.is_faster_than_lloyd(shard, n_clusters)
        self._tiles = tiles.NO_TILES
        if not is_sparse and shard.rows.size <= _MAX_TILED_VALUES:
            self._tiles = tiles.create_tiles(rows.get_points(shard.rows), rows.get_weights(shard))
        self._hartigan = hartigan.HartiganSolver(shard, self._tiles if self._use_hartigan else tiles.NO_TILES)

    def generate_improvements(self) -> Iterator[Trial]:
        """Yield trials of strictly decreasing inertia, from a new seeding."""
        self._best = self._run_greedy_seeding()
        yield self._best
        if self._n_clusters == 1 or self._measure_best():
            return
        self._failure_count = 0
        for trial in chain(
            islice(self._generate_trials(), self._max_trials), self._generate_refinement_trials()
        ):
            has_improved = trial.objective < self._best.objective * (1 - self._tolerance)
            self._failure_count = 0 if has_improved else self._failure_count + 1
            if trial.objective < self._best.objective * (1 - 1e-12):
                self._best = trial
                yield trial
                if has_improved and self._measure_best():
                    return

    def _run_greedy_seeding(self) -> Trial:
        """Optimize greedy k-means++ centers, which are drawn in float32 if that resolves the clusters."""
        if len(self._tiles.values):
            row_indices = tiles.draw_greedy_seeds(self._tiles.values, self._n_clusters, self._rng)
            trial = self._optimize_centers(rows.gather_dense_rows(self._shard.rows, row_indices))
            if trial.objective > self._tiles.inertia_resolution:
                return trial
        n_local_trials = min(2 + int(np.log(self._n_clusters)), 8)
        return self._optimize_centers(
            self._seeder.draw_kmeans_plus_plus(self._n_clusters, self._rng, n_local_trials)
        )

    def _measure_best(self) -> bool:
        """Measure the separation of the best trial, and return whether the search can stop."""
        self._separation = measure_separation(self._shard, self._best)
        if self._separation.is_stable and self._is_resolved(self._best):
            self.stable_separation = self._separation
            return True
        return self._best.objective == 0

    def _generate_trials(self) -> Iterator[Trial]:
        """Yield each kind of trial that the effort allows, until too many fail in a row."""
        n_clusters, rng = self._n_clusters, self._rng
        while not self._failure_count:
            yield self._merge_excess_clusters(self._separation.split_best_clusters(self._best.centers), 0.0)
        depth = max(min(_MIN_INITIAL_DEPTH, n_clusters), n_clusters // 10)
        while self._effort >= Effort.RANDOM_SPLITS and depth and self._can_continue():
            yield self._run_split_merge_step(depth, noise=0.1)
            if self._failure_count:
                depth = depth - 1 if depth <= _MIN_INITIAL_DEPTH else max(depth // 2, _MIN_INITIAL_DEPTH)
        while self._effort is Effort.ALL_TRIALS and self._can_continue():
            # Three in four trials are swaps on small data, and split-merge steps on large data.
            if (self._failure_count % 4 == 0) != self._is_small:
                centers = self._best.centers.copy()
                centers[int(rng.random() * n_clusters)] = self._seeder.draw_with_replacement(1, rng)
                yield self._optimize_centers(centers, self._best.objective)
            else:
                yield self._run_split_merge_step(
                    int(rng.random() * min(n_clusters, 2 * _MIN_INITIAL_DEPTH)) + 1, noise=0.7
                )

    def _can_continue(self) -> bool:
        """Return whether another failure is allowed, given the cost of a trial and the uncertainty."""
        n_clusters = self._n_clusters
        limit = min(max(_FAILURE_BUDGET / self._pass_cost, 6 + 0.7 * min(n_clusters, 100)), 15 * n_clusters)
        if self._is_small:
            # With many clusters, a smaller fraction of swaps improves the inertia.
            limit *= min(max(n_clusters / 6 - 0.4, 1), 4)
        elif self._separation.merge_costs.min() > 2 * self._best.inertias.max():
            limit /= 6
        fraction = min(self._separation.uncertain_fraction / _FULL_SEARCH_UNCERTAINTY, 1) ** 2
        # The uncertainty of very few rows is unreliable, and their trials cost almost nothing.
        min_limit = min(limit, _MIN_FAILURE_BUDGET / self._pass_cost)
        return self._failure_count < max((limit + _MIN_INITIAL_DEPTH + 1) * fraction, min_limit)

    def _generate_refinement_trials(self) -> Iterator[Trial]:
        passes = min(int(_REFINEMENT_BUDGET / self._pass_cost), _MAX_REFINEMENT_PASSES)
        if self._effort is Effort.ALL_TRIALS and passes > 2 and not self._is_small:
            self._hartigan.run_passes(centers := self._best.centers.copy(), passes)
            yield self._optimize_centers(centers)

    def _run_split_merge_step(self, depth: int, noise: float) -> Trial:
        """Split `depth` clusters in random directions, and merge as many pairs."""
        centers = split_merge.split_clusters(
            self._best,
            self._seeder.draw_with_replacement(depth, self._rng),
            self._rng.lognormal(0, noise, self._n_clusters),
        )
        return self._merge_excess_clusters(centers, noise / 3)

    def _merge_excess_clusters(self, centers: FloatArray, noise: float) -> Trial:
        """Optimize `centers` coarsely, merge pairs until `n_clusters` remain, and optimize again."""
        if self._use_hartigan:
            sizes = self._hartigan.run_passes(centers, _COARSE_PASSES, _COARSE_TOLERANCE)[1]
        else:
            _, centers, sizes, *_ = self._run_lloyd(centers, np.inf, _COARSE_TOLERANCE)
        centers = split_merge.merge_clusters(
            centers, sizes, len(centers) - self._n_clusters, self._rng.lognormal(0, noise, len(centers))
        )
        return self._optimize_centers(centers, self._best.objective)

    def _optimize_centers(self, centers: FloatArray, best_inertia: float = np.inf) -> Trial:
        """Return the local optimum near `centers` (overwritten), or a trial no better than `best_inertia`."""
        if self._use_hartigan:
            tol = 0.0 if self._is_small else self._tolerance
            estimate, sizes = self._hartigan.run_passes(centers, _MAX_TRIAL_ITERATIONS, tol, best_inertia)
            if estimate > best_inertia * (1 - 1e-6):
                return self._best
            trial = self._evaluate_trial(centers, sizes.copy())
            self._use_hartigan = self._is_resolved(trial, self._tiles.inertia_resolution)
            if self._use_hartigan:
                return trial
        return self._run_lloyd(centers, best_inertia, self._tolerance)

    def _run_lloyd(self, centers: FloatArray, best_inertia: float, tol: float) -> Trial:
        self._lloyd.best_inertia, self._lloyd.tol = best_inertia, tol
        run = EMOptimizer(self._lloyd, _MAX_TRIAL_ITERATIONS, self._progress).run(
            [RunState(KMeansParameters(centers))]
        )
        assignment = self._lloyd.latest_assignment
        labels = self._lloyd.dataset.stack(assign_labels, assignment.centers).astype(np.int32)
        return Trial(run.history[-1], run.parameters.centers, *assignment.copy_moments(), labels)

    def _evaluate_trial(self, centers: FloatArray, sizes: FloatArray) -> Trial:
        shard, weights, labels = self._shard, self._shard.metadata.weights, self._hartigan.labels
        squared_distances = compute_assigned_squared_distances(
            shard, labels, centers, rows.compute_norms(centers, self._lloyd.is_sparse)
        )
        inertias: Array = np.bincount(
            labels, squared_distances if weights is None else squared_distances * weights, len(centers)
        )
        return Trial(float(inertias.sum()), centers, sizes, inertias, labels.copy())

    def _is_resolved(self, trial: Trial, resolution: float = 0.0) -> bool:
        """Return whether the inertia exceeds `resolution` plus the rounding error of uncentered sums."""
        squared_magnitude = np.vdot(trial.centers * trial.sizes[:, None], trial.centers)
        return bool(
            trial.objective >= (1e-9 if self._lloyd.is_sparse else 1e-20) * squared_magnitude + resolution
        )
