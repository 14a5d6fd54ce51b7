import math
import os
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given

import probkit as pk
from probkit.bayesnet.inference import floating
from tests.bayesnet import naive


def approximate(expected):
    return pytest.approx(expected, rel=1e-11, abs=0)


@given(naive.draw_cases())
def test_probabilities_match_enumeration(case):
    net, evidence, rng = case
    event = {name: rng.choice(net.nodes[name].states) for name in naive.choose_names(rng, net.nodes)}
    expected = naive.compute_joint(net, list(event), evidence)[tuple(event.values())]
    assert net.prob(event, given=evidence) == approximate(expected)
    assert net.log_prob(event, given=evidence) == pytest.approx(
        math.log(expected) if expected else -math.inf, abs=1e-11
    )
    assert net.prob(evidence) == approximate(naive.compute_evidence_probability(net, evidence))


@given(naive.draw_cases())
def test_marginal_and_joint_queries_match_enumeration(case):
    net, evidence, rng = case
    names = naive.choose_names(rng, net.nodes)
    assert net.query(names, given=evidence) == approximate(naive.compute_joint(net, names, evidence))
    assert net.query(names[0], given=evidence) == approximate(naive.compute_marginal(net, names[0], evidence))


@pytest.mark.parametrize("max_nodes", [0, 100], ids=["specialized plan", "shared plan"])
@given(case=naive.draw_cases())
def test_all_marginals_match_enumeration(max_nodes, case):
    net, evidence, _ = case
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(floating, "_SHARED_PLAN_MAX_NODES", max_nodes)
        marginals = net.marginals(given=evidence)
    assert list(marginals) == [name for name in net.nodes if not isinstance(evidence.get(name), str)]
    for name, marginal in marginals.items():
        assert marginal == approximate(naive.compute_marginal(net, name, evidence))


@pytest.mark.parametrize(
    ("seed", "max_states", "max_parents"), [(0, 3, 6), (1, 6, 4), (2, 14, 3), (3, 90, 2)]
)
def test_wide_tables_match_pgmpy(pgmpy, seed, max_states, max_parents):
    from pgmpy.inference import VariableElimination

    rng = np.random.default_rng(seed)
    net = naive.create_random_network(rng, 30 if max_states < 10 else 12, max_states, max_parents, zeros=0.2)
    sample = net.sample(1, random_state=rng)
    evidence = {name: sample[name][0] for name in naive.choose_names(rng, net.nodes, 3, 3)}
    marginals, peer = net.marginals(given=evidence), VariableElimination(net.to_pgmpy())
    for name in naive.choose_names(rng, marginals, 5, 5):
        expected = peer.query([name], evidence, show_progress=False).values
        assert list(marginals[name].values()) == approximate(expected)
        assert list(net.query(name, given=evidence).values()) == approximate(expected)


@pytest.mark.parametrize("likelihood", [1.0, 1e-200], ids=["linear", "log space"])
@pytest.mark.parametrize("sizes", [(3, 9, 5, 8, 7, 6, 4), (2,) * 18, (70, 65, 66, 3)])
def test_sums_split_across_instructions_match_the_full_joint(sizes, likelihood):
    """Each node has all earlier ones as parents. Swapping the last two permutes the axes."""
    rng, joint, nodes = np.random.default_rng(0), np.ones(()), {}
    for node, size in enumerate(sizes):
        nodes[node] = pk.Node(range(size), rng.dirichlet(np.ones(size), sizes[:node]), range(node))
        joint = joint[..., None] * nodes[node].table
    last = len(sizes) - 1
    evidence = {0: dict.fromkeys(range(sizes[0]), likelihood), last: {0: likelihood, 1: 3 * likelihood}}
    joint = joint * np.pad([1, 3], (0, sizes[-1] - 2))
    net = pk.BayesNet({node: nodes[node] for node in [*range(last - 1), last, last - 1]})
    for node, marginal in net.marginals(evidence).items():
        expected = approximate(np.einsum(joint, range(len(sizes)), [node]) / joint.sum())
        assert [*marginal.values()] == expected
        assert [*net.query(node, evidence).values()] == expected


@pytest.mark.parametrize("name", ["alarm", "hepar2", "win95pts", "andes", "pigs", "water"])
def test_published_networks_match_pgmpy(pgmpy, shared, name):
    from pgmpy.inference import VariableElimination

    net = pk.BayesNet.read(shared / "networks" / "bnlearn" / f"{name}.bif.gz")
    rng, sample = np.random.default_rng(0), net.sample(1, random_state=0)
    evidence = {node: sample[node][0] for node in naive.choose_names(rng, net.nodes, 8, 8)}
    marginals, peer = net.marginals(given=evidence), VariableElimination(net.to_pgmpy())
    for node in naive.choose_names(rng, marginals, 3, 3):
        assert list(marginals[node].values()) == approximate(
            peer.query([node], evidence, show_progress=False).values
        )


def test_two_hundred_unlikely_children_do_not_underflow():
    net, evidence = naive.create_star(200, (0.01, 0.03), (0.01, 0.01)), dict.fromkeys(range(200), 1)
    assert net.prob({"H": 1}, given=evidence) == approximate(0.75)
    assert net.query("H", given=evidence)[1] == approximate(0.75)
    assert net.marginals(given=evidence)["H"][1] == approximate(0.75)
    assert net.log_prob(evidence) == pytest.approx(-920.34089, abs=1e-5)


def test_intermediate_underflow_does_not_affect_the_posterior():
    """Half the children favor each state, by a likelihood ratio outside the range of a float."""
    net = naive.create_star(801, (0.2, 0.6), (0.001, 0.999))
    evidence = {child: int(child <= 400) for child in range(801)}
    assert net.query("H", given=evidence)[1] == pytest.approx(0.75, rel=1e-9)


def test_subnormal_evidence_keeps_full_precision():
    net, evidence = naive.create_star(2, (1e-160, 2.1e-160), (1e-160, 1e-160)), {0: 1, 1: 1}
    assert net.query("H", given=evidence)[1] == approximate(2.1 / 3.1)
    assert net.predict_proba({0: [1], 1: [1]}, "H")[0, 1] == approximate(2.1 / 3.1)


def test_a_tiny_posterior_keeps_full_precision_under_unlikely_evidence():
    net, evidence = naive.create_star(2, (1e-100, 1e-200), (1e-100, 1e-200)), {0: 1, 1: 1}
    assert net.marginals(given=evidence)["H"][1] == approximate(1e-200)
    assert net.query("H", given=evidence)[1] == approximate(1e-200)
    assert net.prob({"H": 1}, given=evidence) == approximate(1e-200)


@given(naive.draw_cases(max_nodes=6, max_states=3, soft=False))
def test_tables_of_extreme_magnitudes_match_enumeration_in_fractions(case):
    net, _, rng = case
    nodes, fractions = {}, {}
    for name, node in net.nodes.items():
        table = node.table * 10.0 ** -rng.integers(0, 200, node.table.shape)
        table /= table.sum(axis=-1, keepdims=True)
        nodes[name] = pk.Node(node.states, table, node.parents)
        fractions[name] = pk.Node(node.states, np.frompyfunc(Fraction, 1, 1)(table), node.parents)
    extreme, oracle = pk.BayesNet(nodes), SimpleNamespace(nodes=fractions)
    sample = net.sample(1, random_state=rng)
    target, *observed = naive.choose_names(rng, nodes, 4, 6)
    evidence = {name: sample[name][0] for name in observed}
    expected = pytest.approx(
        [*map(float, naive.compute_marginal(oracle, target, evidence).values())], rel=1e-10, abs=1e-305
    )
    assert [*extreme.marginals(evidence)[target].values()] == expected
    assert [*extreme.query(target, evidence).values()] == expected
    assert [extreme.prob({target: state}, evidence) for state in nodes[target].states] == expected
    assert [
        *extreme.predict_proba({name: sample[name] for name in (target, *observed)}, target)[0]
    ] == expected


@pytest.mark.parametrize("scale", [1e-300, 1e-3, 1e300])
def test_soft_evidence_does_not_depend_on_its_scale(scale):
    net = naive.create_six_node_network(0.3, 0.6)
    plain = {"F": {0: 1, 1: 4}, "B": {0: 3, 1: 2}}
    scaled = {
        name: {state: scale * weight for state, weight in weights.items()} for name, weights in plain.items()
    }
    for name in "AF":
        assert net.marginals(given=scaled)[name] == approximate(naive.compute_marginal(net, name, plain))
        assert net.prob({name: 1}, given=scaled) == approximate(naive.compute_marginal(net, name, plain)[1])


def test_a_set_is_a_disjunction_and_none_is_no_evidence():
    net = pk.BayesNet({"A": pk.Node(["x", "y", "z"], [0.5, 0.3, 0.2])})
    assert net.prob({"A": {"x", "z"}}) == approximate(0.7)
    assert net.prob({"A": "x"}, given={"A": {"x", "y"}}) == approximate(0.625)
    assert net.prob({"A": "x"}, given={"A": "y"}) == 0
    assert net.query("A", given={"A": None}) == net.query("A", given={"A": np.nan}) == net.query("A")


@pytest.mark.parametrize("one", [1.0, Fraction(1)])
def test_a_contradiction_raises_although_the_query_does_not_depend_on_it(one):
    copy = [[one, 0], [0, one]]
    net = pk.BayesNet(
        {
            "A": pk.Node([0, 1], [0.5, 0.5]),
            "B": pk.Node([0, 1], copy, ["A"]),
            "C": pk.Node([0, 1], copy, ["B"]),
        }
    )
    evidence = {"A": 0, "B": 1}
    assert net.prob(evidence) == 0
    assert net.log_prob(evidence) == -math.inf
    for run_query in (
        lambda: net.query("C", given=evidence),
        lambda: net.prob({"C": 1}, given=evidence),
        lambda: net.marginals(given=evidence),
        lambda: net.marginals(given={**evidence, "C": 1}),
        lambda: net.most_probable(given=evidence),
        lambda: net.most_probable(given={**evidence, "C": 1}),
        lambda: net.sample(3, given=evidence),
        lambda: net.sensitivity({"C": 1}, given=evidence),
    ):
        with pytest.raises(pk.ImpossibleDataError, match="A = 0, B = 1"):
            run_query()


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ({"A": 0}, "unknown state 0 of node 'A'. Its states are 1, 2"),
        ({"a": 1}, "unknown node 'a'. The network has 'A'"),
        ({"A": [0.2, 0.8]}, "pass a set, and for soft evidence"),
        ({"A": np.array([0.2, 0.8])}, "pass a set, and for soft evidence"),
        ({"A": {1: -1}}, "likelihood of A = 1 must be a finite number"),
        ({"A": {3: 1}}, "unknown state 3"),
        (["A"], "must be a dict"),
    ],
)
def test_invalid_evidence_is_reported(evidence, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pk.BayesNet({"A": pk.Node([1, 2], [0.5, 0.5])}).marginals(given=evidence)


@pytest.mark.parametrize(("side", "n_states"), [(45, 2), (12, 9)])
def test_a_query_larger_than_memory_reports_its_size_and_a_smaller_one_succeeds(side, n_states):
    net = naive.create_grid(side, n_states)
    with pytest.raises(MemoryError, match=r"would need [\d.,e+]+ GiB"):
        net.query((side - 1, side - 1))
    with pytest.raises(MemoryError, match="GiB"):
        net.marginals()
    assert net.query((2, 2), given={(0, 1): 1})[0] == approximate(1 / n_states)
    assert net.log_prob(dict.fromkeys(net.nodes, 0)) == approximate(-(side**2) * math.log(n_states))


def test_marginals_of_a_dense_network_fall_back_to_separate_queries():
    """Every pair of fifty causes shares an effect, which is their `or`."""
    either = [[[1, 0], [0, 1]], [[0, 1], [0, 1]]]
    causes = {cause: pk.Node([0, 1], [0.9, 0.1]) for cause in range(50)}
    net = pk.BayesNet(causes | {pair: pk.Node([0, 1], either, pair) for pair in combinations(causes, 2)})
    marginals = net.marginals(given={(0, 1): 1})
    assert list(marginals) == [name for name in net.nodes if name != (0, 1)]
    assert (marginals[0][1], marginals[5, 6][1]) == approximate((0.1 / 0.19, 0.19))


@given(naive.draw_cases(soft=False))
def test_the_probability_of_a_sure_event_does_not_exceed_one(case):
    net, evidence, _ = case
    sure_event = {name: set(node.states) for name, node in net.nodes.items()}
    assert 1 - 1e-14 < net.prob(sure_event, given=evidence) <= 1


def test_a_query_reuses_the_memory_of_intermediate_factors():
    net = naive.create_grid(14)
    net.query((13, 13))
    tracemalloc.start()
    net.query((13, 13))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * 8 * 2**14  # A few tables over one row of the grid, not one for each of its nodes.


def test_a_joint_larger_than_memory_is_rejected():
    with pytest.raises(MemoryError, match="joint distribution would need"):
        naive.create_chain(50, np.eye(2)).query(list(range(50)))


def test_concurrent_queries_are_bit_identical_to_sequential_ones():
    net = naive.create_random_network(np.random.default_rng(0), 40)
    rows = naive.convert_to_rows(
        naive.mask_values(net.sample(100, random_state=0), np.random.default_rng(0), 0.8)
    )
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda row: (net.marginals(row), net.query("n7", row)), rows))
    fresh = pk.BayesNet(net.nodes)
    assert results == [(fresh.marginals(row), fresh.query("n7", row)) for row in rows]


@pytest.mark.skipif(os.name != "posix", reason="sends itself a signal")
@pytest.mark.usefixtures("interruptible")
def test_sigint_stops_a_query_between_kernel_calls_and_leaves_the_network_usable(monkeypatch):
    from probkit.bayesnet.inference import kernels, program

    monkeypatch.setattr(program, "_TERMS_PER_KERNEL_CALL", 100)
    net, contract, calls = naive.create_grid(6), kernels.contract_factors, []
    expected = net.query((5, 5))

    def interrupt_third_call(*arguments):
        calls.append(signal.pthread_kill(threading.get_ident(), signal.SIGINT) if len(calls) == 2 else None)
        return contract(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(kernels, "contract_factors", interrupt_third_call)
        with pytest.raises(KeyboardInterrupt):
            net.query((5, 5))
    assert net.query((5, 5)) == expected == approximate({0: 0.5, 1: 0.5})


def test_likelihoods_may_differ_by_more_than_the_range_of_floats():
    child = pk.Node(["x", "y", "z"], [[0.25, 0.75, 0], [0.5, 0.5, 0]], ["A"])
    net = pk.BayesNet({"A": pk.Node([0, 1], [0.5, 0.5]), "B": child})
    evidence = {"B": {"x": 1e-200, "z": 1e200}}
    assert net.query("A", evidence)[1] == pytest.approx(2 / 3)
    assert net.marginals(evidence)["A"][1] == pytest.approx(2 / 3)
    assert net.prob({"A": 1}, evidence) == pytest.approx(2 / 3)
    assert net.sensitivity({"A": 1}, evidence).value == pytest.approx(2 / 3)
    assert net.most_probable(evidence) == {"A": 1, "B": "x"}
    assert set(net.sample(10, evidence, random_state=0)["B"]) == {"x"}
