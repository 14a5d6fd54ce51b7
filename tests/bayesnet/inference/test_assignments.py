from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from scipy import stats

from tests.bayesnet import naive


@given(naive.draw_cases())
def test_no_assignment_is_more_probable_than_the_most_probable(case):
    net, evidence, _ = case
    best = net.most_probable(given=evidence)
    assert list(best) == list(net.marginals(given=evidence))
    joint = naive.compute_joint(net, list(best), evidence)
    assert joint[tuple(best.values())] == pytest.approx(max(joint.values()), rel=1e-12)


@given(naive.draw_cases())
def test_marginal_map_matches_enumeration(case):
    net, evidence, rng = case
    names = naive.choose_names(rng, net.nodes)
    joint, best = naive.compute_joint(net, names, evidence), net.most_probable(given=evidence, nodes=names)
    assert joint[tuple(best[name] for name in names)] == pytest.approx(max(joint.values()), rel=1e-12)


def test_a_chain_of_two_thousand_nodes_is_decoded_although_its_probability_underflows():
    net = naive.create_chain(2000, [[0.4, 0.6], [0.6, 0.4]])
    assert net.most_probable() == {node: (node + 1) % 2 for node in range(2000)}


@given(naive.draw_cases(max_nodes=5))
def test_samples_follow_the_posterior(case):
    net, evidence, rng = case
    samples = net.sample(4000, given=evidence, random_state=rng)
    counts = Counter(zip(*samples.values(), strict=True))
    for states, probability in naive.compute_joint(net, list(net.nodes), evidence).items():
        low, high = stats.binom.interval(1 - 1e-9, 4000, min(probability, 1))
        assert low <= counts[states] <= high


def test_samples_are_exact_under_extremely_unlikely_evidence():
    net = naive.create_star(200, (0.01, 0.03), (0.01, 0.01))
    samples = net.sample(100_000, given=dict.fromkeys(range(199), 1), random_state=0)
    assert samples["H"].mean() == pytest.approx(0.75, abs=0.007)
    assert samples[199].mean() == pytest.approx(0.01, abs=0.002)


def test_sampling_is_reproducible_and_handles_extreme_sizes():
    net = naive.create_six_node_network(0.3, 0.6)
    np.testing.assert_equal(
        net.sample(50, {"F": 1}, random_state=3), net.sample(50, {"F": 1}, random_state=3)
    )
    assert len(net.sample(0, {"F": 1})["A"]) == 0
    with pytest.raises(MemoryError, match="samples would need"):
        net.sample(10**13)
