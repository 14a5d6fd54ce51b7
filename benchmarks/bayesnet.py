"""Network queries and learning, against pyAgrum and pgmpy."""

import os
from collections.abc import Iterator
from functools import cache, partial
from itertools import cycle
from typing import Any

import numpy as np
from numpy.testing import assert_allclose, assert_equal

import probkit as pk
from benchmarks.harness import DATA, Comparison, Workload

NETWORKS = ("alarm", "hepar2", "win95pts", "andes", "pigs", "water", "barley", "diabetes", "munin")
TARGET = "HYPOVOLEMIA"  # A cause in alarm.


@cache
def load_network(name: str) -> pk.BayesNet:
    return pk.BayesNet.read(DATA / "networks" / "bnlearn" / f"{name}.bif.gz")


def convert_to_pyagrum(net: pk.BayesNet) -> Any:
    import pyagrum

    model = pyagrum.BayesNet()
    for name, node in net.nodes.items():
        model.add(pyagrum.LabelizedVariable(name, name, list(node.states)))
    for name, node in net.nodes.items():
        for parent in reversed(node.parents):  # pyAgrum's first parent changes fastest.
            model.addArc(parent, name)
        model.cpt(name).fillWith(node.table.ravel().tolist())
    return model


def find_leaves(net: pk.BayesNet) -> list[str]:
    parents = {parent for parent, _ in net.edges}
    return [name for name in net.nodes if name not in parents]


def sample_frame(net: pk.BayesNet, n_rows: int, columns: Any = None, dtype: Any = None) -> Any:
    import pandas as pd

    sample = net.sample(n_rows, random_state=0)
    frame = pd.DataFrame({name: sample[name] for name in columns or net.nodes})
    return frame if dtype is None else frame.astype(dtype)


def sample_evidence(net: pk.BayesNet) -> Any:
    return sample_frame(net, 20, find_leaves(net)).to_dict("records")


def cycle_cases(answer: Any, cases: Any) -> Any:
    """A call that answers the next case each time."""
    return partial(next, map(answer, cycle(cases)))


def assert_equal_results(ours: Any, theirs: Any, _peer: str) -> None:
    actual, expected = (
        np.hstack(side) if isinstance(side, list) else np.ravel(side) for side in (ours, theirs)
    )
    assert_allclose(actual, expected, rtol=1e-8, atol=1e-14)


def create_pyagrum_query(net: pk.BayesNet, targets: list[str], threads: int = 1) -> Any:
    """One engine for all cases, whose junction tree survives as only the evidence's values change."""
    import pyagrum

    engine = pyagrum.LazyPropagation(convert_to_pyagrum(net))
    engine.setNumberOfThreads(threads)
    if len(targets) == 1:
        engine.addTarget(targets[0])

    def run_query(case: dict[str, str]) -> list[Any]:
        engine.updateEvidence(case)
        engine.makeInference()
        return [engine.posterior(name).tolist() for name in targets]

    return run_query


def prepare_all_marginals(name: str) -> Comparison:
    net = load_network(name)
    cases = sample_evidence(net)
    targets = [node for node in net.nodes if node not in cases[0]]
    return Comparison(
        cycle_cases(net.marginals, cases),
        {
            "pyAgrum, one thread": cycle_cases(create_pyagrum_query(net, targets), cases),
            "pyAgrum, all threads": cycle_cases(
                create_pyagrum_query(net, targets, os.cpu_count() or 1), cases
            ),
        },
        lambda actual, expected, peer_name: assert_equal_results(
            [list(each.values()) for each in actual.values()], expected, peer_name
        ),
    )


def prepare_batch_query(name: str) -> Comparison:
    net = load_network(name)
    frame = sample_frame(net, 10_000, find_leaves(net))
    targets, cases = [node for node in net.nodes if node not in frame], frame[:300].to_dict("records")
    peer = create_pyagrum_query(net, targets)
    return Comparison(
        lambda: net.predict_proba(frame, targets),
        {"pyAgrum": lambda: list(map(peer, cases))},
        lambda actual, rows, peer_name: assert_equal_results(
            np.hstack([*actual.values()])[: len(rows)], list(map(np.hstack, rows)), peer_name
        ),
        row_fraction=len(cases) / len(frame),
    )


def prepare_first_query(name: str) -> Comparison:
    """From a built model to the answer: one node's posterior given three leaves."""
    from pgmpy.inference import VariableElimination

    net = load_network(name)
    model, case = net.to_pgmpy(), sample_frame(net, 1, find_leaves(net)[-3:]).iloc[0].to_dict()
    target = next(parent for leaf in case for parent in net.nodes[leaf].parents)
    # Neither side's time includes building its model, so each call gets a network that has no plan yet.
    fresh = [pk.BayesNet(net.nodes) for _ in range(102)]
    return Comparison(
        lambda: list(fresh.pop().query(target, given=case).values()),
        {"pgmpy": lambda: VariableElimination(model).query([target], case, show_progress=False).values},
        assert_equal_results,
    )


def prepare_em(name: str, n_rows: int, updates: int) -> Comparison:
    import pyagrum

    net, rng = load_network(name), np.random.default_rng(0)
    frame = sample_frame(net, n_rows)
    frame = frame.mask(rng.random(frame.shape) < 0.2)
    start = pk.BayesNet(
        {
            key: pk.Node(
                node.states, rng.dirichlet([5] * len(node.states), node.table.shape[:-1]), node.parents
            )
            for key, node in net.nodes.items()
        }
    )
    template = convert_to_pyagrum(start)
    learner = pyagrum.BNLearner(frame.fillna("?"), template, ["?"])
    learner.useSmoothingPrior(1.0)
    learner.useEMWithDiffCriterion(1e-300, 0.0)
    learner.EMsetMaxIter(updates)

    def check_agreement(ours: pk.BayesNet, theirs: Any, peer_name: str) -> None:
        for key, node in ours.nodes.items():
            table = theirs.cpt(key).reorganize([key, *node.parents[::-1]]).toarray()
            assert_equal_results(node.table, table, peer_name)

    return Comparison(
        lambda: pk.BayesNet(start.nodes).fit(frame, pseudocount=1, max_iter=updates, tol=0),
        {"pyAgrum": lambda: learner.learnParameters(template, False)},
        check_agreement,
    )


def prepare_counting(n_rows: int, dtype: Any) -> Comparison:
    from pgmpy.models import DiscreteBayesianNetwork

    net = load_network("alarm")
    frame = sample_frame(net, n_rows, dtype=dtype)

    def check_agreement(ours: pk.BayesNet, theirs: Any, peer_name: str) -> None:
        for name, node in ours.nodes.items():
            cpd = theirs.get_cpds(name)
            table = cpd.values.transpose([*map(cpd.variables.index, (*node.parents, name))])
            assert_equal_results(node.table, table, peer_name)

    return Comparison(
        lambda: pk.BayesNet.from_edges(net.edges).fit(frame),
        {"pgmpy": lambda: DiscreteBayesianNetwork(net.edges).fit(frame)},
        check_agreement,
    )


def prepare_posteriors(n_rows: int) -> Comparison:
    net = load_network("alarm")
    frame, peer = sample_frame(net, n_rows, find_leaves(net)), create_pyagrum_query(net, [TARGET])
    return Comparison(
        lambda: net.predict_proba(frame, TARGET),
        {"pyAgrum": lambda: [peer(case)[0] for case in frame.to_dict("records")]},
        assert_equal_results,
    )


def prepare_scoring(n_rows: int) -> Comparison:
    net = load_network("alarm")
    frame = sample_frame(net, n_rows, dtype="category")

    def run_numpy() -> Any:
        codes = {
            name: frame[name].cat.set_categories(node.states).cat.codes for name, node in net.nodes.items()
        }
        return sum(
            np.log(node.table[(*map(codes.get, node.parents), codes[name])])
            for name, node in net.nodes.items()
        )

    return Comparison(
        lambda: net.score_samples(frame),
        {"pandas and NumPy": run_numpy},
        assert_equal_results,
    )


def prepare_sampling(n_rows: int) -> Comparison:
    from pgmpy.sampling import BayesianModelSampling

    net = load_network("alarm")
    peer = BayesianModelSampling(net.to_pgmpy())

    def check_agreement(ours: Any, theirs: Any, _peer: str) -> None:
        for name, node in net.nodes.items():
            shares = [np.mean(sample[name] == node.states[0]) for sample in (ours, theirs)]
            assert_allclose(*shares, atol=3 / n_rows**0.5)

    return Comparison(
        lambda: net.sample(n_rows, random_state=0),
        {"pgmpy": lambda: peer.forward_sample(n_rows, seed=0, show_progress=False)},
        check_agreement,
    )


def prepare_query() -> Comparison:
    net = load_network("alarm")
    cases, peer = sample_evidence(net), create_pyagrum_query(net, [TARGET])
    return Comparison(
        cycle_cases(lambda case: [*net.query(TARGET, case).values()], cases),
        {"pyAgrum": cycle_cases(peer, cases)},
        assert_equal_results,
    )


def prepare_evidence_probability() -> Comparison:
    import pyagrum

    net = load_network("alarm")
    engine, cases = pyagrum.LazyPropagation(convert_to_pyagrum(net)), sample_evidence(net)
    engine.setNumberOfThreads(1)

    def run_peer(case: dict[str, str]) -> float:
        engine.updateEvidence(case)
        return float(engine.evidenceProbability())

    return Comparison(
        cycle_cases(net.prob, cases), {"pyAgrum": cycle_cases(run_peer, cases)}, assert_equal_results
    )


def prepare_marginal_map() -> Comparison:
    from pgmpy.inference import VariableElimination

    net, targets = load_network("alarm"), [TARGET, "LVFAILURE", "INTUBATION"]
    engine, cases = VariableElimination(net.to_pgmpy()), sample_evidence(net)
    return Comparison(
        cycle_cases(partial(net.most_probable, nodes=targets), cases),
        {"pgmpy": cycle_cases(partial(engine.map_query, targets, show_progress=False), cases)},
        lambda ours, theirs, _: assert_equal(ours, theirs),
    )


def list_workloads() -> Iterator[Workload]:
    for name in NETWORKS:
        yield Workload(
            "All marginals given every leaf, one case a call", name, partial(prepare_all_marginals, name)
        )
    for name in NETWORKS[:3]:
        yield Workload("All marginals for 10,000 rows", name, partial(prepare_batch_query, name))
    for name in NETWORKS:
        yield Workload("A first query, planning included", name, partial(prepare_first_query, name))
    for name, n_rows in ("alarm", 500), ("hepar2", 50):
        label = f"{name}, {n_rows:,} rows, 3 updates"
        yield Workload(
            "Network EM, a fifth of the values missing", label, partial(prepare_em, name, n_rows, 3)
        )
    common_calls = partial(Workload, "Common calls on alarm")
    yield common_calls("query", prepare_query)
    yield common_calls("prob of the evidence", prepare_evidence_probability)
    yield common_calls("most_probable of three nodes", prepare_marginal_map)
    for n_rows in 1, 100:
        yield common_calls(f"predict_proba, n = {n_rows}", partial(prepare_posteriors, n_rows))
    for n_rows in 1, 100, 10**6:
        yield common_calls(f"score_samples, n = {n_rows:,}", partial(prepare_scoring, n_rows))
    for n_rows in 1, 100, 10**5:
        yield common_calls(f"sample, n = {n_rows:,}", partial(prepare_sampling, n_rows))
    for n_rows, dtype in (100, "str"), (10**5, "str"), (10**6, "category"):
        yield common_calls(
            f"fit by counting, n = {n_rows:,}, {dtype}", partial(prepare_counting, n_rows, dtype)
        )
