"""Initial values for the parameters that the user did not specify."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, cycle, islice, zip_longest
from typing import Self, override

import numpy as np
from scipy import sparse

from probkit._em import categorical
from probkit._execution.dataset import Dataset
from probkit._execution.shards import Shard
from probkit._latent.initialization import Initializer
from probkit._utils.arrays import FloatArray, IntArray
from probkit.cluster.kmeans import partition_points
from probkit.families import Family
from probkit.families.kernels.posterior import compute_posterior
from probkit.hmm.encoding import get_bounds
from probkit.hmm.inference import compute_gamma
from probkit.hmm.kernels.simd_layout import START
from probkit.hmm.parameters import HMMParameters
from probkit.hmm.subsampling import sample_segments

#: The methods of `_initialize_transitions` that varied starts cycle through.
_TRANSITION_METHODS = ("smoothed", "random", "sticky")
#: They also cluster windows by (statistic, row count), since one row may not identify a persistent state.
_WINDOWS = (("mean", 8), ("variance", 12), ("mean", 128), ("mean", 32), ("variance", 32))
_VARIANCE_FLOOR = 1e-6  # Of standardized features.


@dataclass
class HMMInitializer(Initializer[HMMParameters]):
    """Completes an HMM's parameters from segments of its sequences."""

    @classmethod
    def from_dataset(cls, dataset: Dataset, specified: HMMParameters, rng: np.random.Generator) -> Self:
        """Draw the subsample."""
        if specified.transitions is not None and not np.tril(specified.transitions, -1).any():
            dataset = dataset.transform(_add_relative_positions)  # The model is left-to-right.
        return cls(specified, sample_segments(dataset, specified.n_states, rng), rng)

    def __post_init__(self) -> None:
        # Each segment becomes a sequence.
        indices = self.subsample.metadata.transition_indices.copy()
        indices[get_bounds(self.subsample)[:-1]] = START
        self.subsample = self.subsample.replace_metadata(transition_indices=indices).replace(cache={})

    @override
    def generate_parameters(self, init: str, max_count: int) -> Iterator[HMMParameters]:
        is_varied = init in ("auto", "varied")
        methods = cycle(_TRANSITION_METHODS if is_varied else [init])
        if self.family._is_complete:
            posterior = compute_posterior(
                self.family.log_density(self.subsample.rows), np.zeros(self.component_count)
            )
            count = min(max_count, len(_TRANSITION_METHODS)) if is_varied else max_count
            return (
                self._add_tables(self.family, posterior.responsibilities, next(methods)) for _ in range(count)
            )
        starts = (self._add_tables(*each, next(methods)) for each in self._generate_families(init, max_count))
        if not is_varied or self.component_count == 1 or self.subsample.metadata.labels is not None:
            return starts
        one_hot = np.eye(self.component_count)
        segmented = (
            self.estimate_parameters(self.apply_weights(np.asfortranarray(one_hot[states])))
            for states in self._generate_segmentations()
        )
        return islice(filter(None, chain.from_iterable(zip_longest(starts, segmented))), max_count)

    @override
    def estimate_parameters(self, responsibilities: FloatArray) -> HMMParameters:
        return self._add_tables(self._estimate_family(responsibilities), responsibilities, "empirical")

    @override
    def compute_responsibilities(self, parameters: HMMParameters) -> FloatArray:
        return np.asfortranarray(compute_gamma(self.subsample, parameters, None))

    @override
    def compute_priors(self, parameters: HMMParameters) -> FloatArray:
        gamma = self.compute_responsibilities(parameters) / self.subsample.get_weights()[:, None]
        predicted = np.roll(gamma, 1, axis=0) @ parameters.transitions.mean(axis=0)
        return np.asfortranarray(0.999 * predicted + 0.001 / parameters.n_states)

    @override
    def _copy_components(
        self, parameters: HMMParameters, sources: IntArray, shares: FloatArray
    ) -> HMMParameters:
        return parameters._replace(
            start=parameters.start[sources] * shares,
            transitions=np.ascontiguousarray(parameters.transitions[:, sources[:, None], sources] * shares),
            emissions=parameters.emissions._reorder_components(sources),
            names=self.specified.names,
        )

    def _add_tables(self, family: Family, responsibilities: FloatArray, method: str) -> HMMParameters:
        specified = complete_start(self.specified)._replace(emissions=family)
        if specified.transitions is not None:
            return specified
        table = _initialize_transitions(method, self.subsample, responsibilities, self.rng)
        return specified._replace(transitions=np.tile(table, (specified.n_transition_tables, 1, 1)))

    def _generate_segmentations(self) -> Iterator[IntArray]:
        """Yield state assignments that are constant over windows of consecutive rows."""
        sample, points, n_states = self.subsample, self.points, self.component_count
        if sample.metadata.relative_positions is not None:
            yield (sample.metadata.relative_positions * n_states).astype(np.intp)
        rows = np.arange(sample.size)
        for statistic, window_size in _WINDOWS:
            if sample.size >= 4 * n_states * window_size and (
                statistic == "mean" or not sparse.issparse(points)
            ):
                windows = rows // window_size
                averaging_matrix = sparse.csr_array((1 / np.bincount(windows)[windows], (windows, rows)))
                summaries = averaging_matrix @ points
                if statistic == "variance":
                    summaries = np.log(
                        averaging_matrix @ (points - summaries[windows]) ** 2 + _VARIANCE_FLOOR
                    )
                yield partition_points(summaries, n_states, self.rng, None, search=False)[windows]


def complete_start(parameters: HMMParameters) -> HMMParameters:
    """Make unspecified start probabilities uniform."""
    if parameters.start is not None:
        return parameters
    return parameters._replace(start=np.full(parameters.n_states, 1 / parameters.n_states))


def _add_relative_positions(shard: Shard) -> Shard:
    """Add each row's position within its sequence, in [0, 1), to the metadata."""
    first_rows, lengths = get_bounds(shard)[:-1], np.diff(get_bounds(shard))
    positions = (np.arange(shard.size) - first_rows.repeat(lengths)) / lengths.repeat(lengths)
    return shard.replace_metadata(relative_positions=positions)


def _initialize_transitions(
    method: str, sample: Shard, responsibilities: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Create a (K, K) table. It has no zeros, because EM cannot change a zero."""
    n_states = responsibilities.shape[1]
    uniform = np.full((n_states, n_states), 1 / n_states)
    if method == "perturbed":
        return categorical.normalize_counts(1 + 1e-3 * rng.random(uniform.shape), uniform)
    if method == "sticky":
        return 0.8 * np.eye(n_states) + 0.2 * uniform
    if method == "random":
        return 0.9 * rng.dirichlet(np.ones(n_states), n_states) + 0.1 * uniform
    targets = responsibilities.copy(order="F")
    targets[get_bounds(sample)[:-1]] = 0
    counts = responsibilities[:-1].T @ targets[1:]
    empirical = categorical.normalize_counts(counts, uniform, pseudocount=1 / n_states)
    return empirical if method == "empirical" else 0.9 * empirical + 0.1 * uniform
