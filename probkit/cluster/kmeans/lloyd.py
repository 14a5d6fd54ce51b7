"""Lloyd's algorithm, as an E-step and an M-step for the EM optimizer."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, override

from probkit._em.optimizer import EMProblem, RunState
from probkit._execution.dataset import Dataset
from probkit._execution.shards import Cost, Shard
from probkit._utils.arrays import Array, FloatArray, IntArray
from probkit.cluster.kmeans import moments, numeric_range, rows
from probkit.cluster.kmeans.assignment import Centers, assign_labels, compute_label_changes, should_use_elkan
from probkit.cluster.kmeans.empty_clusters import relocate_empty_clusters
from probkit.cluster.kmeans.ordering import find_sort_order
from probkit.cluster.kmeans.sparse_shift import compute_sparse_shift


@dataclass(slots=True)
class AssignmentResult:
    """The result of an E-step. The incremental E-step that follows overwrites `cluster_statistics`."""

    centers: Centers
    reference: rows.ShiftReference
    cluster_statistics: FloatArray
    labels_changed: bool

    @property
    def row_counts(self) -> FloatArray:
        """The number of rows of positive weight in each cluster."""
        return self.cluster_statistics[:, moments.COUNT]

    def copy_moments(self) -> tuple[FloatArray, FloatArray]:
        """Return copies of the weight and the inertia of each cluster."""
        statistics = self.cluster_statistics
        return statistics[:, moments.WEIGHT].copy(), statistics[:, moments.INERTIA].copy()


@dataclass(frozen=True, eq=False)
class KMeansParameters:
    """Centers, and the problem whose rows they label."""

    centers: FloatArray
    problem: Lloyd | None = None
    #: Set on the final parameters of a run that the user sees.
    empty_cluster_count: int = 0

    def find_output_order(self) -> IntArray | None:
        """Return the permutation from `centers` to the reported order, or None for the identity."""
        return find_sort_order(self.centers) if self.problem and self.problem.sorts_centers else None

    @cached_property
    def labels(self) -> Any:
        """Each row's nearest center, numbered in output order. None without a problem."""
        if self.problem is None:
            return None
        # Permuting the cached labels would not break ties by the lowest index.
        order = self.find_output_order()
        task = assign_labels if order is None else _assign_labels_uncached
        centers = self.centers if order is None else self.centers[order]
        return self.problem.dataset.stack(task, Centers(centers, self.problem.is_sparse))


def _assign_labels_uncached(shard: Shard, centers: Centers) -> Array:
    """Assign labels without evicting the cached bounds of the run in progress."""
    return assign_labels(shard.replace(cache={}), centers)


def estimate_lloyd_cost(n_clusters: int, n_columns: int, nonzeros_per_row: float | None = None) -> Cost:
    """Estimate the cost of one pass without bounds. `nonzeros_per_row` is None for dense data."""
    size = n_clusters * n_columns
    if nonzeros_per_row is None:
        return Cost(3 + n_clusters / 20 + n_columns * (0.4 + n_clusters / 100), 50e3 + size / 2)
    return Cost(12 + n_clusters / 4 + nonzeros_per_row * (1 + n_clusters / 16), 30e3 + size / 6)


@dataclass
class Lloyd(EMProblem[KMeansParameters]):
    """k-means on a numeric dataset. Runs must be advanced one at a time.

    In an incremental E-step, shards report only the rows whose label differs
    between two sets of centers. That depends only on the centers, so a lost shard cache costs time and
    does not change the result.
    """

    dataset: Dataset
    is_sparse: bool
    #: Also stop when an iteration lowers the inertia by less than this fraction.
    tol: float = 0.0
    #: Set for runs that the user sees. Their inertia is checked for underflow, and their labels are
    #: collected when they converge or reach this many iterations.
    max_iter: int | None = None
    #: Whether clusters are reported in canonical order. Sorting at every iteration would discard the bounds.
    sorts_centers: bool = False
    #: Parameters and the result of their E-step, which the next E-step returns if it is for the same object.
    pending_e_step: tuple[KMeansParameters, tuple[float, AssignmentResult]] | None = None
    _use_elkan: bool = False
    #: The latest run with an iteration that changed labels without lowering the inertia, and the hash of its
    #: centers after each such iteration.
    _stalled_run: RunState[KMeansParameters] | None = None
    _stalled_hashes: set[int] = field(default_factory=set)

    @override
    def run_e_step(self, parameters: KMeansParameters) -> tuple[float, AssignmentResult]:
        self._use_elkan = should_use_elkan(self.dataset, len(parameters.centers), self.is_sparse)
        pending, self.pending_e_step = self.pending_e_step, None
        if pending is not None and pending[0] is parameters:
            return pending[1]
        return self._compute_assignment(Centers(parameters.centers, self.is_sparse), labels_changed=True)

    @override
    def run_incremental_e_step(
        self, parameters: KMeansParameters, previous_statistics: AssignmentResult
    ) -> tuple[float, AssignmentResult]:
        centers = Centers(parameters.centers, self.is_sparse)
        reference, statistics = previous_statistics.reference, previous_statistics.cluster_statistics
        self._accumulate_changes(previous_statistics.centers, centers, reference, statistics)
        inertia, labels_changed, is_accurate = moments.update_inertias(
            statistics, reference[0], reference[1], centers.values
        )
        if not is_accurate:
            return self._compute_assignment(centers, labels_changed)
        return inertia, AssignmentResult(centers, reference, statistics, labels_changed)

    @override
    def run_m_step(self, parameters: KMeansParameters, statistics: AssignmentResult) -> KMeansParameters:
        centers = parameters.centers.copy()
        if moments.update_centers(statistics.cluster_statistics, statistics.reference[1], centers):
            is_empty = statistics.row_counts == 0
            relocate_empty_clusters(self.dataset, statistics.centers, is_empty, centers, self.is_sparse)
        return KMeansParameters(centers, self)

    @override
    def has_converged(self, run: RunState[KMeansParameters]) -> bool:
        gain = run.history[-2] - run.history[-1]
        return (
            not run.statistics.labels_changed
            or (0 <= gain < self.tol * run.history[-1] and bool(run.statistics.row_counts.all()))
            # Rounding errors can make the labels cycle.
            or (gain <= 0 and run is self._stalled_run and _hash_centers(run) in self._stalled_hashes)
        )

    @override
    def finalize_iteration(self, run: RunState[KMeansParameters]) -> None:
        if run.converged:
            self._sort_clusters(run)
        elif run.history[-1] >= run.history[-2]:
            if run is not self._stalled_run:
                self._stalled_run, self._stalled_hashes = run, set()
            self._stalled_hashes.add(_hash_centers(run))
        if self.max_iter is not None and (run.converged or len(run.history) > self.max_iter):
            if empty_count := run.statistics.row_counts.tolist().count(0):
                run.parameters = replace(run.parameters, empty_cluster_count=empty_count)
            _ = run.parameters.labels  # Evaluated before the next run evicts them from the shard caches.

    @override
    def compute_ranking_key(self, parameters: KMeansParameters, objective: float) -> float:
        return -objective

    def _sort_clusters(self, run: RunState[KMeansParameters]) -> None:
        """Put a converged run's centers in output order, and continue the run if that reassigns rows."""
        if (order := run.parameters.find_output_order()) is not None:
            row_counts = run.statistics.row_counts[order]
            run.parameters = KMeansParameters(run.parameters.centers[order], self)
            _, run.statistics = self.run_e_step(run.parameters)
            # A tied row may now belong to another cluster, whose mean then needs another iteration.
            run.converged = bool((run.statistics.row_counts == row_counts).all())

    def _compute_assignment(self, centers: Centers, labels_changed: bool) -> tuple[float, AssignmentResult]:
        """Accumulate the statistics of all rows, with `centers` as the new reference."""
        shifts = self._sparse_shift if self.is_sparse else moments.compute_dense_shifts(centers.values)
        reference = centers.values, shifts, centers.norms
        statistics = moments.create_statistics(centers.values)
        self._accumulate_changes(None, centers, reference, statistics)
        inertia = moments.initialize_inertias(statistics)
        if self.max_iter is not None:
            numeric_range.check_inertia_underflow(
                inertia, self.dataset, centers, statistics, shifts if self.is_sparse else None
            )
        return inertia, AssignmentResult(centers, reference, statistics, labels_changed)

    @cached_property
    def _sparse_shift(self) -> FloatArray:
        return compute_sparse_shift(self.dataset)

    def _accumulate_changes(
        self, previous: Centers | None, centers: Centers, reference: rows.ShiftReference, out: FloatArray
    ) -> None:
        dataset = self.dataset
        # Per-shard statistics gain nothing with one shard, and for wide sparse data cost more to merge
        # than to fill.
        if dataset.in_memory and (
            dataset.n_shards == 1 or (self.is_sparse and centers.values.size > dataset.n_rows)
        ):
            changes = dataset.reduce(compute_label_changes, previous, centers, self._use_elkan)
            for points, weights, previous_labels, labels in changes:
                moments.apply_label_changes(points, weights, previous_labels, labels, *reference, out)
        else:
            out += dataset.reduce(_compute_shard_change, previous, centers, self._use_elkan, reference)


def _hash_centers(run: RunState[KMeansParameters]) -> int:
    return hash(run.parameters.centers.tobytes())


def _compute_shard_change(
    shard: Shard, previous: Centers | None, centers: Centers, use_elkan: bool, reference: rows.ShiftReference
) -> FloatArray:
    (changes,) = compute_label_changes(shard, previous, centers, use_elkan)
    moments.apply_label_changes(*changes, *reference, statistics := moments.create_statistics(centers.values))
    return statistics
