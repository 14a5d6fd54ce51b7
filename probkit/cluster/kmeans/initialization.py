"""Initial centers for k-means runs, and k-means partitions that initialize other models."""

from itertools import islice
from typing import Any

import numpy as np

from probkit._em.optimizer import EMOptimizer, RunState
from probkit._em.progress import Progress
from probkit._execution.dataset import Dataset, LocalDataset
from probkit._execution.shards import Cost, Shard
from probkit._execution.threads import ThreadPool
from probkit._input.metadata import NO_METADATA, RowMetadata
from probkit._input.table import Table
from probkit._utils.arrays import FloatArray, IntArray
from probkit.cluster.kmeans import hartigan
from probkit.cluster.kmeans.coreset import compute_coreset_size, create_coreset
from probkit.cluster.kmeans.empty_clusters import find_farthest_rows
from probkit.cluster.kmeans.lloyd import KMeansParameters, Lloyd, estimate_lloyd_cost
from probkit.cluster.kmeans.ordering import find_sort_order, sort_centers
from probkit.cluster.kmeans.search import Effort, LocalSearch
from probkit.cluster.kmeans.seeding import Seeder
from probkit.cluster.kmeans.separation import is_stable_on_all_rows

INIT_METHODS = "auto", "k-means++", "random"

_COARSE_ITERATIONS = 3
_MIN_PILOT_SIZE, _PILOT_ROWS_PER_CLUSTER = 512, 32


def create_initial_runs(
    problem: Lloyd,
    init: str,
    n_clusters: int,
    n_init: int,
    nonzeros_per_row: float | None,
    rng: np.random.Generator,
    progress: Progress,
) -> list[RunState[KMeansParameters]]:
    """Create `n_init` runs by the method `init`, from all the rows or from a coreset.

    `nonzeros_per_row` is None for dense data.
    """
    dataset, n_columns = problem.dataset, problem.dataset.columns.count
    coreset_size = compute_coreset_size(n_clusters, nonzeros_per_row or n_columns)
    cost = estimate_lloyd_cost(n_clusters, n_columns, nonzeros_per_row)
    if init == "auto":
        return [
            _search_initial_run(problem, n_clusters, coreset_size, cost, rng, progress) for _ in range(n_init)
        ]
    if not dataset.in_memory and dataset.n_rows > 2 * coreset_size:
        sample = dataset.sample(coreset_size // 4, rng).replace(metadata=NO_METADATA)
        centers = Seeder(dataset.create_local_dataset(sample, cost)).draw_kmeans_plus_plus(n_clusters, rng)
        dataset = create_coreset(
            dataset, problem.run_e_step(KMeansParameters(centers))[1], coreset_size, cost, rng
        )
    seeder = Seeder(_load_rows(dataset, cost))
    draw_centers = seeder.draw_distinct if init == "random" else seeder.draw_kmeans_plus_plus
    return [_create_run(problem, draw_centers(n_clusters, rng)) for _ in range(n_init)]


def extend_smaller_fit(
    problem: Lloyd, runs: list[RunState[KMeansParameters]], smaller_fit: KMeansParameters
) -> list[RunState[KMeansParameters]]:
    """Return a run from the centers of `smaller_fit` plus splits, if all `runs` start at a higher inertia.

    The run keeps every center of `smaller_fit`, so its inertia cannot be higher.
    """
    inertia, assignment = problem.run_e_step(smaller_fit)
    if any(
        (run.history[-1] if run.history else problem.run_e_step(run.parameters)[0]) <= inertia for run in runs
    ):
        return []
    centers = smaller_fit.centers
    order = np.argsort(-assignment.copy_moments()[1], kind="stable")
    parents = np.resize(order, len(runs[0].parameters.centers) - len(centers))
    farthest_rows = find_farthest_rows(problem.dataset, assignment.centers).values
    # A center close to its parent takes about half of the parent's rows.
    children = centers[parents] + (farthest_rows[parents] - centers[parents]) / 100
    return [_create_run(problem, np.concatenate((centers, children)))]


def _search_initial_run(
    problem: Lloyd,
    n_clusters: int,
    coreset_size: int,
    cost: Cost,
    rng: np.random.Generator,
    progress: Progress,
) -> RunState[KMeansParameters]:
    """Search a small pilot sample and, unless its partition is stable, a coreset or all the rows."""
    dataset = problem.dataset
    pilot_size = min(max(_MIN_PILOT_SIZE, _PILOT_ROWS_PER_CLUSTER * n_clusters), coreset_size)
    if dataset.n_rows > 2 * pilot_size:
        sample = dataset.sample(pilot_size, rng)
        if not (is_representative := _has_balanced_weights(sample)):
            sample = sample.replace(metadata=NO_METADATA)
        pilot = dataset.create_local_dataset(sample, cost)
        search = LocalSearch(pilot, n_clusters, rng, progress, Effort.BEST_SPLITS)
        *_, trial = search.generate_improvements()
        separation = search.stable_separation if is_representative else None
        uses_coreset = dataset.n_rows > 2 * coreset_size
        run = _create_run(problem, trial.centers)
        if n_clusters == 1:
            return run
        if separation or uses_coreset:
            inertia, assignment = problem.run_e_step(run.parameters)
            ranks = _rank_centers(trial.centers)
            sizes, inertias = assignment.copy_moments()
            if separation and is_stable_on_all_rows(trial, separation, sizes[ranks], inertias[ranks]):
                problem.pending_e_step = run.parameters, (inertia, assignment)
                return run
            if uses_coreset:
                coreset = create_coreset(dataset, assignment, coreset_size, cost, rng)
                # Steps on a coreset have a different objective, so they are not recorded.
                *_, trial = LocalSearch(coreset, n_clusters, rng, progress).generate_improvements()
                return _create_run(problem, trial.centers)
    search = LocalSearch(_load_rows(dataset, cost), n_clusters, rng, progress)
    # Accepted steps count towards max_iter, leaving one iteration for Lloyd's algorithm.
    history = []
    for trial in islice(search.generate_improvements(), problem.max_iter or 1):
        history.append(trial.objective)
    return RunState(KMeansParameters(sort_centers(trial.centers), problem), history)


def _rank_centers(centers: FloatArray) -> Any:
    """Return the index that selects, from values in canonical order, those of each of `centers`."""
    return slice(None) if (order := find_sort_order(centers)) is None else order.argsort()


def _has_balanced_weights(sample: Shard) -> bool:
    """Return whether the effective sample size is at least a quarter of the row count."""
    if (weights := sample.metadata.weights) is None:
        return True
    weights = weights / (weights.max() or 1)
    return bool(4 * weights.sum() ** 2 > sample.size * (weights @ weights))


def _load_rows(dataset: Dataset, cost: Cost) -> Dataset:
    return dataset if dataset.in_memory else dataset.create_local_dataset(dataset.gather_rows(), cost)


def _create_run(problem: Lloyd, centers: FloatArray) -> RunState[KMeansParameters]:
    return RunState(KMeansParameters(sort_centers(centers), problem))


def partition_points(
    points: Any,
    n_clusters: int,
    rng: np.random.Generator,
    weights: FloatArray | None = None,
    search: bool = True,
) -> IntArray:
    """Return k-means labels for the rows of a finite dense or CSR array.

    It runs on the caller's thread, never warns, and leaves labels unused if there are too few distinct
    rows. With `search=False` it runs one k-means++ seeding and a few iterations, which is cheaper and
    varies more.
    """
    table = Table.from_input(points)
    metadata = RowMetadata(None if weights is None else weights / weights.max())
    shard = Shard(table.to_numeric_array(), len(table), metadata=metadata)
    dataset, progress = LocalDataset([shard], table.columns, ThreadPool(1)), Progress(False, "")
    if search:
        *_, best = LocalSearch(
            dataset, n_clusters, rng, progress, Effort.RANDOM_SPLITS
        ).generate_improvements()
        centers, iteration_count = best.centers, 0
    else:
        centers, iteration_count = Seeder(dataset).draw_kmeans_plus_plus(n_clusters, rng), _COARSE_ITERATIONS
    if hartigan.is_faster_than_lloyd(shard, n_clusters):
        # With max_passes=0 this is one Lloyd iteration, without compiling the Lloyd kernels.
        solver = hartigan.HartiganSolver(shard)
        for _ in range(iteration_count + 1):
            solver.run_passes(centers, max_passes=0)
        return solver.labels
    problem = Lloyd(dataset, table.is_sparse)
    parameters = KMeansParameters(centers, problem)
    if iteration_count:
        parameters = EMOptimizer(problem, iteration_count, progress).run([RunState(parameters)]).parameters
    return np.asarray(parameters.labels, np.intp)
