"""Passes over all the rows that complement the search's subsample: duplicate rows and outliers."""

from typing import NamedTuple

import numpy as np

from probkit._em.parameterization import Parameterization
from probkit._execution.shards import Shard
from probkit._execution.subsampling import select_shard_rows
from probkit._utils.arrays import FloatArray, IntArray
from probkit.families import Family

_MAX_OUTLIERS = 256


def perturb_family(family: Family, rng: np.random.Generator) -> Family:
    """Change every free parameter slightly, so that distinct rows have distinct densities."""
    parameterization = Parameterization(family.parameters, family._get_constraints())
    vector, noise = parameterization.unconstrain(family.parameters), rng.random(parameterization.size)
    return family._with_parameters(
        parameterization.constrain(vector * (1 + 1e-4 * noise) + 1e-6 * noise * (vector == 0))
    )


def merge_duplicate_rows(shard: Shard, family: Family, coefficients: FloatArray) -> list[Shard]:
    """Replace equal rows by one with their total weight, in the form of `select_shard_rows`.

    Encoded rows are opaque, so they are compared by a random combination of their log-densities under
    `family`, which must come from `perturb_family`.
    """
    fingerprints = (family.log_density(shard.rows) * coefficients).sum(axis=1)
    _, first_rows, inverse = np.unique(fingerprints, return_index=True, return_inverse=True)
    weights = np.bincount(first_rows[inverse], shard.get_weights(), shard.size)
    rows = np.flatnonzero(weights)
    return [
        part.replace_metadata(weights=weights[rows])
        for part in select_shard_rows(shard, shard.first_row + rows)
    ]


class Outliers(NamedTuple):
    """The rows with the lowest log-density under their best component."""

    indices: IntArray
    scores: FloatArray
    weights: FloatArray

    def merge(self, other: Outliers) -> Outliers:
        """Keep the lowest-scoring rows of both."""
        return _keep_lowest(Outliers._make(map(np.concatenate, zip(self, other, strict=True))))


def find_outliers(shard: Shard, family: Family, component_count: int, threshold: float) -> Outliers:
    """Find the shard's lowest-scoring rows among those below `threshold` with a positive weight."""
    blocks = shard.iterate_blocks(family._get_block_size(component_count))
    scores = np.concatenate([family.log_density(block).max(axis=1) for _, block in blocks])
    weights = shard.get_weights()
    rows = np.flatnonzero((scores < threshold) & (weights > 0))
    return _keep_lowest(Outliers(shard.first_row + rows, scores[rows], weights[rows]))


def _keep_lowest(outliers: Outliers) -> Outliers:
    order = outliers.scores.argsort(kind="stable")[:_MAX_OUTLIERS]
    return Outliers(outliers.indices[order], outliers.scores[order], outliers.weights[order])
