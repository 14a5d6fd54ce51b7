import pickle
from itertools import combinations, product

import numpy as np
import pytest
import scipy.linalg

from probkit import BayesNet, Node
from probkit.bayesnet import NotIdentifiableError
from probkit.bayesnet.graph.identification import CausalModel


def parse_parents(edges):
    """From "UX XY": each pair of letters is an edge."""
    return {node: tuple(a for a, b in edges.split() if b == node) for node in sorted(set(edges) - {" "})}


def create_network(parents, rng, hidden=""):
    sizes = {node: 4 if node in hidden else 2 for node in parents}
    return BayesNet(
        {
            node: Node(
                range(sizes[node]),
                rng.dirichlet(np.ones(sizes[node]), [sizes[p] for p in node_parents]),
                node_parents,
            )
            for node, node_parents in parents.items()
        }
    )


def fit_with_hidden_node(edges):
    """A true network, and a fit to its exact distribution without U."""
    truth = create_network(parse_parents(edges), np.random.default_rng(1))
    observed = [node for node in truth.nodes if node != "U"]
    joint = truth.query(observed)
    frame = dict(zip(observed, np.array(list(joint)).T, strict=True))
    fitted = BayesNet.from_edges(truth.edges, states={"U": [0, 1]})
    return truth, fitted.fit(frame, sample_weight=list(joint.values()), random_state=0, tol=1e-11, n_init=2)


@pytest.mark.parametrize("edges", ["UX UY XY", "UX UY XY ZX", "UX UZ XZ ZY XY UY"])
def test_do_rejects_a_confounded_effect(edges):
    truth, fitted = fit_with_hidden_node(edges)
    for network in fitted, fitted.runs_[1].model, pickle.loads(pickle.dumps(fitted)), fitted.subs({}):
        with pytest.raises(
            NotIdentifiableError, match=r"not identifiable: 'X', '[YZ]' are confounded by the hidden 'U'"
        ):
            network.do({"X": 1})
    for network in truth, BayesNet(fitted.nodes):
        assert sum(network.do({"X": 1}).query("Y").values()) == pytest.approx(1)


@pytest.mark.parametrize("edges", ["UZ ZX UY XY", "UX UY XZ ZY"], ids=["back door", "front door"])
def test_an_identifiable_effect_matches_the_true_network(edges):
    truth, fitted = fit_with_hidden_node(edges)
    expected = truth.do({"X": 1}).query("Y")
    assert fitted.do({"X": 1}).marginals()["Y"] == pytest.approx(expected, abs=1e-3)


def test_do_rejects_a_hidden_cause():
    with pytest.raises(NotIdentifiableError, match="no values for 'U'"):
        fit_with_hidden_node("UX UY XY")[1].do({"U": 1})


def test_every_query_checks_its_own_effect(tmp_path):
    truth, fitted = fit_with_hidden_node("UX UY XY XZ")
    network = pickle.loads(pickle.dumps(fitted.do({"X": 1}))).subs({})
    assert network.query("Z") == pytest.approx(truth.do({"X": 1}).query("Z"), abs=1e-3)
    for query in [
        lambda: network.prob({"Y": 1}),
        lambda: network.log_prob({"Y": {1}}),
        lambda: network.query("Y", {"Z": 0}),
        lambda: network.query("U", {"Y": 0}),
        lambda: network.marginals(),
        lambda: network.most_probable(),
        lambda: network.sample(1),
        lambda: network.predict({"Z": [0]}, "Y"),
        lambda: network.predict_proba({"Z": [0, None]}, ["Y", "Z"]),
        lambda: network.score_samples({"Y": [0]}),
        lambda: network.formula("Y", "X").evaluate({"Y": 0, "X": 1}),
        lambda: network.sensitivity({"Y": 1}),
        lambda: network.do({"Z": 0}),
        lambda: network.write(tmp_path / "model.bif"),
    ]:
        with pytest.raises(NotIdentifiableError):
            query()


@pytest.mark.parametrize(
    ("edges", "given", "expected"),
    [
        ("WZ ZX XY UW UX VW VY", "", True),  # The napkin graph.
        ("XZ ZY XY UX UZ", "", False),
        ("XZ ZY XY UX UZ", "Z", True),
        ("XY XZ YZ UX UZ", "", True),
        ("XY XZ YZ UX UZ", "Z", False),
        ("UV VX UY XY", "", False),  # Confounding through two hidden nodes.
        ("XU UY", "", True),  # A hidden mediator.
        ("XY ZY UX UZ VZ VY", "", False),
    ],
)
def test_identifiability_matches_published_results(edges, given, expected):
    parents = parse_parents(edges)
    model = CausalModel(parents, tuple(set("UV") & set(parents)), ("X",))
    assert (model._explain_failure({"Y"}, set(given)) is None) == expected


def compute_gradient(network, event, given=None):
    """The derivatives of P(event | given) along every direction that keeps the rows normalized."""
    derivatives = network.sensitivity(event, given).derivatives
    return {name: (1 - network.nodes[name].table) * values for name, values in derivatives.items()}


@pytest.mark.parametrize("seed", range(30))
def test_identifiability_matches_the_rank_of_the_jacobian(seed):
    """An effect is locally identifiable if its gradient is in the span of the observed probabilities'."""
    rng = np.random.default_rng(seed)
    pairs = [a + b for a, b in combinations("ABCD", 2)]
    edges = [pair for pair in pairs if rng.random() < 0.6 or pair in ("AB", "BC", "CD")]
    for hidden, pair in zip("UV", rng.choice(pairs, 2, replace=False), strict=True):
        edges += [hidden + node for node in pair]
    parents = parse_parents(" ".join(edges))
    network = create_network(parents, rng, hidden="UV")
    jacobian = np.array(
        [
            np.concatenate([*compute_gradient(network, dict(zip("ABCD", row, strict=True))).values()], None)
            for row in product([0, 1], repeat=4)
        ]
    )
    null_space = scipy.linalg.null_space(jacobian, rcond=1e-12)
    # Every assignment of the nodes to the roles intervened, target, given and unused.
    for roles in product("itgu", repeat=4):
        intervened, targets, given = (
            {node: 1 for node, each in zip("ABCD", roles, strict=True) if each == role} for role in "itg"
        )
        if not intervened or len(targets) != 1:
            continue
        effect = compute_gradient(network.do(intervened), targets, given)
        effect |= {node: np.zeros_like(network.nodes[node].table) for node in intervened}
        residual = np.concatenate([*effect.values()], None) @ null_space
        failure = CausalModel(parents, ("U", "V"), tuple(intervened))._explain_failure({*targets}, {*given})
        assert (failure is None) == (np.abs(residual).max() < 1e-10), (intervened, targets, given)
