"""Proposals that move a mixture or an HMM out of a local optimum, as responsibilities to restart from."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from probkit._em import categorical
from probkit._execution.shards import Shard
from probkit._utils.arrays import FloatArray, IntArray
from probkit.families import Family, MixtureOf
from probkit.families.kernels.posterior import compute_posterior, compute_row_argmax

#: Stages of refining the splits, each (iteration count, factor by which a gain may still grow).
#: The first stage is short because it already rejects most splits.
_SPLIT_STAGES = (3, 2), (7, 1)
_MAX_SINGLE_MOVES = 6
#: A merge may cost this multiple of a split's gain, because the EM that follows improves both.
_MAX_COST_GAIN_RATIO = 5
_MAX_EXPONENT = 600
_FOLD_COUNT, _CROSS_FITTING_ROUNDS = 5, 3
#: Rows that score below this quantile are outliers.
_OUTLIER_QUANTILE = 0.01
#: Outliers get a component only if their total deficit is this multiple of what chance would give.
_MIN_DEFICIT_RATIO = 1.3

#: Simultaneous moves, each (the component that a merge frees, the component to split).
type MoveSet = list[tuple[int, int]]


class Neighborhood:
    """The moves from one fit on a subsample with positive weights.

    Gains are estimated as for a mixture whose `priors` are (K,), or (rows, K) for the states of an HMM.
    """

    def __init__(
        self,
        subsample: Shard,
        unfitted_family: Family,
        family: Family,
        priors: FloatArray,
        rng: np.random.Generator,
    ) -> None:
        self._rows, self._unfitted_family, self._family = subsample.rows, unfitted_family, family
        self._priors, self._rng, self._weights = priors, rng, subsample.get_weights()
        self._log_densities = family.log_density(self._rows)
        self._component_count = self._log_densities.shape[1]
        self._posteriors, self._log_likelihoods = self._compute_posteriors(self._log_densities)
        self._responsibilities = self._posteriors * self._weights[:, None]
        self._labels = compute_row_argmax(self._posteriors)
        self._parameter_count = sum(family.free_parameters().values())

    def propose_responsibilities(self) -> Iterator[FloatArray]:
        """Yield weighted responsibilities, in roughly descending order of estimated gain."""
        deficits = self.outlier_threshold - self._scores
        if self.can_outliers_pay(deficits[deficits > 0], self._weights[deficits > 0]):
            yield self.isolate_outliers(self.outlier_threshold)
        # With so many parameters a component overfits its rows, and EM then never reassigns them.
        if 4 * self._parameter_count > max(len(self._weights), self._weights.sum()):
            yield self._cross_fit_responsibilities()
        yield from self._propose_split_merge()

    def propose_growth(self, count: int) -> Iterator[FloatArray]:
        """Yield weighted responsibilities for `count` more components, by splitting those that gain most."""
        for split in self._generate_splits():
            split, gains = self._refine_split(split, _SPLIT_STAGES[0][0])
            halves = split._compute_member_responsibilities(self._rows, self._responsibilities)
            indices = np.argsort(-gains, kind="stable")[:count]
            proposal = self._responsibilities.copy()
            proposal[:, indices] = halves[:, 2 * indices]
            if len(indices) == count:
                yield np.asfortranarray(np.hstack([proposal, halves[:, 2 * indices + 1]]))

    @cached_property
    def outlier_threshold(self) -> float:
        """The low quantile of the rows' log-densities under their best component."""
        order = self._scores.argsort()
        cumulative_weights = self._weights[order].cumsum()
        return float(
            self._scores[order[cumulative_weights.searchsorted(_OUTLIER_QUANTILE * cumulative_weights[-1])]]
        )

    def can_outliers_pay(self, deficits: FloatArray, weights: FloatArray, scale: float = 1) -> bool:
        """Test whether rows that score `deficits` below the threshold lose more than the cheapest merge.

        They are the lowest-scoring rows of data whose total weight is `scale` times the subsample's.
        """
        tail = (self.outlier_threshold - self._scores)[self._scores < self.outlier_threshold]
        # By chance, deficits are roughly exponential. Their median is robust to a few outliers.
        mean_deficit = np.median(tail) / np.log(2) if len(tail) > 2 else 0
        selectivity = max(_OUTLIER_QUANTILE * scale * self._weights.sum() / (weights.sum() or 1), 1)
        expected = weights.sum() * mean_deficit * (1 + np.log(selectivity))
        total = weights @ deficits
        return bool(
            total > _MIN_DEFICIT_RATIO * expected and total - expected > scale * self._merge_costs.min()
        )

    @cached_property
    def _merge_costs(self) -> FloatArray:
        """The log-likelihood lost by merging each component with its partner."""
        partners, responsibilities = self._partners, self._responsibilities
        merged = self._family._fit_weighted(
            self._rows, responsibilities + responsibilities[:, partners], frozenset()
        )
        posteriors, priors = self._posteriors, self._priors
        return -self._compute_gains(
            posteriors + posteriors[:, partners], priors + priors[..., partners], merged
        )

    @cached_property
    def _scores(self) -> FloatArray:
        return self._log_densities.max(axis=1)

    @cached_property
    def _partners(self) -> IntArray:
        """For each component, the one that would get most of its rows without it."""
        log_joint, count = self._log_densities + categorical.compute_log(self._priors), self._component_count
        log_joint[np.arange(len(log_joint)), self._labels] = -np.inf
        second_labels = compute_row_argmax(np.asfortranarray(log_joint))
        transferred_counts = np.array(
            [
                np.bincount(np.where(self._labels == k, second_labels, self._labels), column, count)
                for k, column in enumerate(self._responsibilities.T)
            ]
        )
        np.fill_diagonal(transferred_counts, -1)
        return transferred_counts.argmax(axis=1)

    def _compute_posteriors(self, log_densities: FloatArray) -> tuple[FloatArray, FloatArray]:
        log_joint = np.asfortranarray(log_densities + categorical.compute_log(self._priors))
        posterior = compute_posterior(log_joint, np.zeros(self._component_count))
        return posterior.responsibilities, posterior.scores

    def _compute_gains(
        self, replaced_posteriors: FloatArray, priors: FloatArray, family: Family
    ) -> FloatArray:
        """Compute, for each k, the gain if only component k of `family` replaces its predecessors."""
        ratios = family.log_density(self._rows) - self._log_likelihoods[:, None]
        np.exp(ratios.clip(-_MAX_EXPONENT, _MAX_EXPONENT, out=ratios), out=ratios)
        ratios *= np.maximum(priors, 1e-30)
        ratios += np.maximum(1 - replaced_posteriors, 0)
        return self._weights @ np.log(ratios, out=ratios)

    def _free_components(self, indices: list[int]) -> FloatArray:
        """Return the responsibilities after merging each of these components into its partner."""
        proposal = self._responsibilities.copy(order="F")
        for index in indices:
            proposal[:, self._partners[index]] += proposal[:, index]
        return proposal

    def isolate_outliers(self, threshold: float) -> FloatArray:
        """Return responsibilities that free the cheapest component for the rows far below `threshold`."""
        deficits = threshold - self._scores
        freed_index, is_outlier = int(self._merge_costs.argmin()), deficits > deficits.max() / 4
        proposal = self._free_components([freed_index])
        proposal[is_outlier] = 0
        proposal[:, freed_index] = self._weights * is_outlier
        return proposal

    def _propose_split_merge(self) -> Iterator[FloatArray]:
        """Merge two components, and give the freed one half of a third component or of the merged one."""
        for split in self._generate_splits():
            for iteration_count, growth_factor in _SPLIT_STAGES:
                split, gains = self._refine_split(split, iteration_count)
                if not (move_sets := self._select_moves(growth_factor * gains)):
                    break
            if self._merge_costs.min() > _MAX_COST_GAIN_RATIO * self._compute_max_costs(gains).max():
                return  # No other kind of split is likely to gain that much more.
            halves = split._compute_member_responsibilities(self._rows, self._responsibilities)
            for moves in move_sets:
                proposal = self._free_components([freed_index for freed_index, _ in moves])
                for freed_index, split_index in moves:
                    proposal[:, [freed_index, split_index]] = halves[:, 2 * split_index : 2 * split_index + 2]
                yield proposal

    def _generate_splits(self) -> Iterator[MixtureOf]:
        """Split every component in two: first by location, then by density, which k-means cannot do."""
        members = self._responsibilities * (np.arange(self._component_count)[:, None] == self._labels).T
        yield MixtureOf(self._unfitted_family, 2).start(self._rows, members, self._rng)
        log_densities = np.where(members > 0, self._log_densities, 0)
        is_above_mean = log_densities * members.sum(axis=0) > (members * log_densities).sum(axis=0)
        halves = np.stack([members * is_above_mean, members * ~is_above_mean], axis=2)
        family = self._unfitted_family.start(self._rows, halves.reshape(len(halves), -1), self._rng)
        yield MixtureOf(family, 2, np.full((self._component_count, 2), 0.5))

    def _refine_split(self, split: MixtureOf, iteration_count: int) -> tuple[MixtureOf, FloatArray]:
        """Run EM within each component, and return the split with each component's gain."""
        for _ in range(iteration_count):
            split = split._fit_weighted(self._rows, self._responsibilities, frozenset())
        return split, self._compute_gains(self._posteriors, self._priors, split)

    def _compute_max_costs(self, split_gains: FloatArray) -> FloatArray:
        """Compute the highest merge cost at which each split is worth trying."""
        # Overfitting alone gains half a nat per parameter, so a merge that costs little more is always tried.
        parameter_count = self._parameter_count / self._component_count + 1
        return 1.5 * parameter_count + _MAX_COST_GAIN_RATIO * np.maximum(split_gains - parameter_count / 2, 0)

    def _select_moves(self, split_gains: FloatArray) -> list[MoveSet]:
        """Return all disjoint moves with a net gain as one set, followed by the best moves individually."""
        count, merge_costs = self._component_count, self._merge_costs
        order = np.argsort(merge_costs[:, None] - split_gains, axis=None, kind="stable")
        max_costs = self._compute_max_costs(split_gains)
        joint_moves: MoveSet = []
        single_moves: dict[tuple[frozenset[int], int], MoveSet] = {}
        used_components: set[int] = set()
        for freed_index, split_index in zip(*np.divmod(order[: 20 * count], count), strict=True):
            components = frozenset([freed_index, self._partners[freed_index], split_index])
            if freed_index == split_index or merge_costs[freed_index] > max_costs[split_index]:
                continue
            if merge_costs[freed_index] < split_gains[split_index] and not components & used_components:
                joint_moves.append((freed_index, split_index))
                used_components |= components
            if len(single_moves) < _MAX_SINGLE_MOVES:
                single_moves.setdefault((components, split_index), [(freed_index, split_index)])
        return [joint_moves, *single_moves.values()] if len(joint_moves) > 1 else list(single_moves.values())

    def _cross_fit_responsibilities(self) -> FloatArray:
        """Reassign each row with components fitted to the other folds."""
        responsibilities = self._responsibilities.copy(order="F")
        for _ in range(_CROSS_FITTING_ROUNDS):
            folds = self._rng.integers(_FOLD_COUNT, size=len(self._weights))
            for is_held_out in folds == np.arange(_FOLD_COUNT)[:, None]:
                if 0 < is_held_out.sum() < len(is_held_out):
                    training = responsibilities * ~is_held_out[:, None]
                    family = self._unfitted_family.start(self._rows, training, self._rng)
                    posteriors, _ = self._compute_posteriors(family.log_density(self._rows))
                    responsibilities[is_held_out] = posteriors[is_held_out] * self._weights[is_held_out, None]
        return responsibilities
