"""Samples do not depend on the sharding, and inverse-probability weights are unbiased."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from probkit._execution import subsampling
from probkit._execution.dataset import LocalDataset
from probkit._execution.shards import Shard
from probkit._execution.threads import ThreadPool
from probkit._input.metadata import RowMetadata
from probkit._input.table import ColumnSchema

ROWS = np.arange(3000)


def create_dataset(shard_count, **fields):
    return LocalDataset(Shard(ROWS, len(ROWS), **fields).split(shard_count), ColumnSchema(1), ThreadPool(1))


def draw_sample(shard, seed):
    return subsampling.draw_bernoulli_sample(shard, 0.05 + shard.rows / 2000, seed)


@pytest.mark.parametrize("bounds", [None, np.arange(0, 3001, 100)], ids=["rows", "sequences"])
def test_uniform_sample_is_independent_of_sharding(bounds):
    expected, actual = (
        create_dataset(n, bounds=bounds).sample(600, np.random.default_rng(0)) for n in (1, 7)
    )
    assert_array_equal(actual.rows, expected.rows)
    assert_array_equal(actual.bounds, expected.bounds)


def test_gaps_and_original_bounds_start_sequences():
    sample = create_dataset(3, bounds=np.arange(0, 3001, 100)).gather_rows(np.array([5, 6, 8, 99, 100, 101]))
    assert sample.bounds.tolist() == [0, 2, 3, 4, 6]


def test_bernoulli_sample_is_independent_of_sharding():
    expected, actual = (
        subsampling.concatenate_shards(create_dataset(n).reduce(draw_sample, 0)) for n in (1, 7)
    )
    assert_array_equal(actual.rows, expected.rows)
    assert_array_equal(actual.metadata.weights, expected.metadata.weights)


def test_bernoulli_sample_estimates_the_total_weight_without_bias():
    weights = 1.0 + ROWS % 3
    dataset = create_dataset(1, metadata=RowMetadata(weights=weights))
    totals = [dataset.reduce(draw_sample, seed)[0].total_weight for seed in range(200)]
    assert np.mean(totals) == pytest.approx(weights.sum(), rel=0.01)
