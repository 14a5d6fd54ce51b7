"""Sampling and the stationary distribution."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probkit as pk
from tests.hmm import naive
from tests.hmm.helpers import create_categorical_hmm, create_small_case


def test_sampled_paths_follow_posterior():
    model, x, inputs = create_small_case(2, 3)
    paths, joint = naive.enumerate_paths(
        model.start, model.transitions, naive.get_log_densities(model, x), inputs
    )
    sampled_paths = model.sample_paths(
        np.tile(x, 2), [3, 3], inputs=np.tile(inputs, 2), n_paths=200_000, random_state=0
    )
    for sequence in np.split(sampled_paths, 2, axis=1):
        frequencies = np.bincount(sequence @ [9, 3, 1], minlength=len(paths)) / len(sampled_paths)
        assert_allclose(frequencies, joint / joint.sum(), atol=0.005)
    assert abs(np.corrcoef(sampled_paths[:, 2], sampled_paths[:, 3])[0, 1]) < 0.01


def test_samples_follow_start_transitions_and_emissions():
    model, inputs = create_categorical_hmm(0, n_inputs=2), np.random.default_rng(0).integers(0, 2, 200_000)
    x, states = model.sample(200_000, 1, lengths=[4] * 50_000, inputs=inputs)
    transition_rows = np.flatnonzero(np.arange(200_000) % 4)
    transition_counts, emission_counts = np.zeros((2, 3, 3)), np.zeros((3, 4))
    np.add.at(
        transition_counts, (inputs[transition_rows], states[transition_rows - 1], states[transition_rows]), 1
    )
    np.add.at(emission_counts, (states, x), 1)
    assert_allclose(np.bincount(states[::4]) / 50_000, model.start, atol=0.01)
    assert_allclose(
        transition_counts / transition_counts.sum(axis=2, keepdims=True), model.transitions, atol=0.03
    )
    assert_allclose(
        emission_counts / emission_counts.sum(axis=1, keepdims=True), model.family.probs, atol=0.02
    )


@pytest.mark.parametrize(
    ("start", "transitions", "expected"),
    [
        ([1, 0], [[0.7, 0.3], [0.1, 0.9]], [0.25, 0.75]),
        ([1, 0], [[1, 3e-200], [1e-200, 1]], [0.25, 0.75]),
        ([1, 0], [[0, 1], [1, 0]], [0.5, 0.5]),
        ([0.3, 0.7], np.eye(2), [0.3, 0.7]),
        ([1, 0], [[[0.5, 0.5], [0, 1]], [[0.7, 0.3], [0.1, 0.9]]], [[0, 1], [0.25, 0.75]]),
    ],
)
def test_stationary_distribution_of_rare_periodic_and_reducible_chains(start, transitions, expected):
    model = pk.HMM(pk.Poisson([1, 2]), start=start, transitions=transitions)
    assert_allclose(model.stationary_distribution(), expected, rtol=1e-12)


def test_lengths_or_inputs_determine_sample_size():
    model = create_categorical_hmm(0)
    assert_array_equal(model.sample(lengths=[3, 4], random_state=0), model.sample(7, 0, lengths=[3, 4]))
    assert len(create_categorical_hmm(0, n_inputs=2).sample(inputs=[0, 1, 1])[0]) == 3
