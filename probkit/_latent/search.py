"""The default initialization of mixtures and HMMs. Each stage runs only if the previous one leaves doubt."""

from collections.abc import Iterator
from copy import copy, replace
from typing import Any

import numpy as np

from probkit._em.progress import Progress
from probkit._em.search import MAX_STARTS, Search
from probkit._execution.shards import Cost, Shard
from probkit._execution.subsampling import concatenate_shards
from probkit._latent.initialization import Initializer
from probkit._latent.problem import LatentProblem, get_family, replace_family
from probkit._latent.row_selection import find_outliers, merge_duplicate_rows, perturb_family
from probkit._latent.separation import is_separated
from probkit._latent.split_merge import Neighborhood

#: Moves hold a dozen arrays of the subsample's responsibilities, so larger models get none.
_MAX_COMPONENTS_WITH_MOVES = 300
#: A fit is final if no move is promising, it took so few cycles, and each component shares so little.
_MAX_QUICK_CYCLES, _MAX_OVERLAP = 5, 0.25
#: Duplicates are merged in the subsample, or in all the data, below these fractions of distinct rows.
_MAX_DISTINCT_IN_SUBSAMPLE, _MAX_DISTINCT_IN_DATASET = 0.8, 0.25
#: Optima within this many nats on the subsample may rank otherwise on all the rows.
_FINALIST_MARGIN, _MAX_FINALISTS = 30, 3
#: Sampling noise hides small differences, so a subsample is searched with tolerances this much looser.
_SUBSAMPLE_LOOSENESS = 10
#: Two fits have the same partition if they agree on this fraction of the rows.
_MIN_AGREEMENT = 0.8


def search_initial_parameters[Parameters](
    problem: LatentProblem[Parameters],
    initializer: Initializer[Parameters],
    progress: Progress,
    smaller_fit: Parameters | None = None,
) -> Parameters:
    """Return parameters from which EM converges to the best optimum found.

    `smaller_fit` is a fit to the same data with fewer components. The result is then at least as good.
    """
    return _LatentSearch(problem, initializer, progress).run(smaller_fit)


class _LatentSearch[Parameters]:
    def __init__(
        self, problem: LatentProblem[Parameters], initializer: Initializer[Parameters], progress: Progress
    ) -> None:
        self.problem, self.initializer, self.progress = problem, initializer, progress
        #: Whether the subsample has the same likelihood as the dataset.
        self.is_exact = initializer.subsample.size == problem.dataset.n_rows
        # Partitions and moves renumber the components, which specified values and labels identify.
        self.is_pinned = initializer.has_specified_values or initializer.subsample.metadata.labels is not None
        self.has_moves = not self.is_pinned and initializer.component_count <= _MAX_COMPONENTS_WITH_MOVES

    def run(self, smaller_fit: Parameters | None) -> Parameters:
        first, is_clear = self._create_first_start()
        self.parameter_count = len(self.problem.flatten_parameters(first))
        if is_clear:
            return self._include_outliers(first) or first
        self._merge_duplicates(first)
        search = self._create_search(self.initializer)
        search.add_start(first)
        fallback = self._extend(search, smaller_fit) if smaller_fit is not None and self.has_moves else None
        is_clear = self.has_moves and not search.apply_moves() and self._is_unambiguous(search)
        if not is_clear:
            search.add_starts_until_agreement(self.initializer.generate_parameters("varied", MAX_STARTS))
        if floored_search := self._search_above_resolution(search):
            search, is_clear = floored_search, False
        if not self.is_exact:
            return self._select_on_dataset(search, is_clear, fallback)
        best = search.best if is_clear else search.polish_best()
        if fallback is not None and best.objective < search.min_objective:
            return fallback
        # The fit repeats a quick run from its start, so that `history_` shows all of it.
        return best.start if self.initializer.has_specified_values or is_clear else best.parameters

    def _extend(self, search: Search[Parameters], smaller_fit: Any) -> Parameters:
        """Add starts that split the components of a smaller fit. Return K components with its likelihood."""
        duplicated = self.initializer.duplicate_components(smaller_fit)
        search.min_objective = search.problem.run_e_step(duplicated)[0] - search.problem.absolute_tolerance
        added_count = self.initializer.component_count - len(smaller_fit.names)
        proposals = self._create_neighborhood(self.initializer, smaller_fit).propose_growth(added_count)
        for start in map(self.initializer.estimate_parameters, proposals):
            search.add_start(start)
        return duplicated

    def _search_above_resolution(self, search: Search[Parameters]) -> Search[Parameters] | None:
        """Search with variances floored at the data's resolution, if the best fit is narrower than that.

        A discrete noise column can attract EM from every start. Return the new search, and adopt its floor,
        only if it finds another partition that ranks higher.
        """
        initializer, best_family = self.initializer, get_family(search.best.parameters)
        if self.is_pinned or best_family._regularize() is best_family or best_family._is_point_mass():
            return None
        if (family := initializer.family._raise_floor()) is initializer.family:
            return None
        initializer = replace(initializer, specified=replace_family(initializer.specified, family))
        floored = self._create_search(initializer)
        floored.add_start(next(initializer.generate_parameters("auto", 1)))
        floored.apply_moves()
        old, new = (initializer.compute_responsibilities(each.best.parameters) for each in (search, floored))
        memberships = np.eye(initializer.component_count)[old.argmax(axis=1)]
        shared_weights = memberships.T @ new
        agreement = min(shared_weights.max(axis=axis).sum() for axis in (0, 1)) / shared_weights.sum()
        if (
            floored.best.key <= search.best.key
            or agreement > _MIN_AGREEMENT
            or search.min_objective > floored.best.objective
        ):
            return None
        self.initializer = initializer
        return floored

    def _select_on_dataset(
        self, search: Search[Parameters], is_clear: bool, fallback: Parameters | None
    ) -> Parameters:
        """Choose among the subsample's best optima by their objective on all the rows."""
        margin = _FINALIST_MARGIN * self.initializer.subsample.get_weights().mean()
        finalists = [
            self._smooth(each.parameters) for each in search.select_finalists(margin, _MAX_FINALISTS)
        ]
        if improved := self._include_outliers(finalists[0]):
            finalists = [improved, finalists[0]]
        if is_clear or self.initializer.has_specified_values or not self.problem.absolute_tolerance:
            return finalists[0]
        dataset = self.problem.dataset
        final = Search(
            self.problem, dataset.weights.total, dataset.n_rows, self.parameter_count, self.progress
        )
        for start in finalists:
            final.add_start(start)
        best = final.polish_best()
        if fallback is not None and best.objective < self.problem.run_e_step(fallback)[0]:
            return fallback
        return best.parameters

    def _create_first_start(self) -> tuple[Parameters, bool]:
        """Return the start from the best k-means partition, and whether its clusters are well separated."""
        initializer = self.initializer
        if self.is_pinned:
            return next(initializer.generate_parameters("auto", 1)), False
        for is_thorough in False, True:
            memberships = initializer.partition_rows(is_thorough)
            if is_clear := is_separated(initializer.points, memberships):
                break
        start = initializer.estimate_parameters(initializer.apply_weights(memberships))
        # EM can leave even a separated partition for the levels of a discrete column.
        return start, is_clear and get_family(start)._raise_floor() is get_family(start)

    def _merge_duplicates(self, first: Parameters) -> None:
        """Replace the subsample by its distinct rows, or those of all the data, if they are much fewer."""
        initializer, subsample = self.initializer, self.initializer.subsample
        if subsample.bounds is not None or self.is_pinned:
            return
        family = perturb_family(get_family(first), initializer.rng)
        arguments = family, initializer.rng.random(initializer.component_count)
        (distinct,) = merge_duplicate_rows(subsample, *arguments)
        if not initializer.component_count < distinct.size < _MAX_DISTINCT_IN_SUBSAMPLE * subsample.size:
            return
        if not self.is_exact and distinct.size < _MAX_DISTINCT_IN_DATASET * subsample.size:
            shards = self.problem.dataset.reduce(merge_duplicate_rows, *arguments)
            (distinct,), self.is_exact = merge_duplicate_rows(concatenate_shards(shards), *arguments), True
        self.initializer = replace(initializer, subsample=distinct)

    def _include_outliers(self, parameters: Parameters) -> Parameters | None:
        """Return a better start with a component for the rows that `parameters` explain worst, if any."""
        if self.is_exact or not self.has_moves:
            return None
        dataset, subsample = self.problem.dataset, self.initializer.subsample
        neighborhood = self._create_neighborhood(self.initializer, parameters)
        threshold, scale = neighborhood.outlier_threshold, dataset.weights.total / subsample.total_weight
        outliers = dataset.reduce(
            find_outliers, get_family(parameters), self.initializer.component_count, threshold
        )
        if not neighborhood.can_outliers_pay(threshold - outliers.scores, outliers.weights, scale):
            return None
        rows = dataset.gather_rows(np.sort(outliers.indices))
        parts = [_scale_weights(subsample, scale), _scale_weights(rows, 1)]
        initializer = replace(self.initializer, subsample=concatenate_shards(parts))
        search = self._create_search(initializer)
        search.add_start(parameters)
        proposal = self._create_neighborhood(initializer, parameters).isolate_outliers(threshold)
        if search.add_start(initializer.estimate_parameters(proposal)) <= 0:
            return None
        search.apply_moves()
        return initializer.estimate_parameters(initializer.compute_responsibilities(search.best.parameters))

    def _create_search(self, initializer: Initializer[Parameters]) -> Search[Parameters]:
        subsample, dataset, problem = initializer.subsample, self.problem.dataset, self.problem
        if not (self.is_exact and subsample.size == dataset.n_rows and dataset.in_memory):
            cost = Cost(dataset.columns.count * initializer.component_count / 4, 50e3)
            tolerance = problem.absolute_tolerance * subsample.total_weight / dataset.weights.total
            local_dataset = dataset.create_local_dataset(subsample, cost)
            problem = copy(problem)
            problem.dataset, problem.absolute_tolerance = local_dataset, tolerance
        looseness = 1 if self.is_exact else _SUBSAMPLE_LOOSENESS
        search = Search(
            problem, looseness * subsample.total_weight, subsample.size, self.parameter_count, self.progress
        )
        if self.has_moves:
            search.propose_moves = lambda parameters: self._propose_moves(initializer, parameters)
        return search

    def _propose_moves(
        self, initializer: Initializer[Parameters], parameters: Parameters
    ) -> Iterator[Parameters]:
        proposals = self._create_neighborhood(initializer, parameters).propose_responsibilities()
        return map(initializer.estimate_parameters, proposals)

    def _create_neighborhood(
        self, initializer: Initializer[Parameters], parameters: Parameters
    ) -> Neighborhood:
        priors = initializer.compute_priors(parameters)
        return Neighborhood(
            initializer.subsample, initializer.family, get_family(parameters), priors, initializer.rng
        )

    def _is_unambiguous(self, search: Search[Parameters]) -> bool:
        """Test whether the best run converged quickly to a regular fit whose components overlap little."""
        if search.best.key.regularity < 0 or search.best.cycle_count > _MAX_QUICK_CYCLES:
            return False
        responsibilities = self.initializer.compute_responsibilities(search.best.parameters)
        posteriors = responsibilities / self.initializer.subsample.get_weights()[:, None]
        overlaps = (responsibilities * (1 - posteriors)).sum(axis=0)
        return bool((overlaps <= _MAX_OVERLAP * responsibilities.sum(axis=0)).all())

    def _smooth(self, parameters: Parameters) -> Parameters:
        """Restart from the responsibilities, since a fit to the subsample may rule out other rows."""
        return self.initializer.estimate_parameters(self.initializer.compute_responsibilities(parameters))


def _scale_weights(shard: Shard, scale: float) -> Shard:
    return shard.replace_metadata(weights=scale * shard.get_weights())
