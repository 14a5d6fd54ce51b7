from fractions import Fraction

import numpy as np
import pytest
import sympy
from hypothesis import given
from sympy import Rational
from sympy.abc import a, b, p, q, x

import probkit as pk
from probkit.bayesnet.algebra import ring
from tests.bayesnet import naive


@pytest.fixture(params=["as installed", "without flint"])
def _each_backend(request, monkeypatch):
    if request.param == "without flint":
        monkeypatch.setattr(ring, "flint", None)


def assert_same_in_lowest_terms(actual, expected):
    assert sympy.cancel(actual - expected) == 0
    assert sympy.gcd(*sympy.fraction(sympy.together(actual))).is_number
    assert not actual.atoms(sympy.Float)


@given(naive.draw_cases(max_nodes=5, exact=True))
def test_fractions_equal_enumeration(case):
    net, evidence, rng = case
    names = naive.choose_names(rng, net.nodes)
    joint = naive.compute_joint(net, names, evidence)
    assert net.query(names, given=evidence) == joint
    states = list(joint)[-1]
    assert net.prob(dict(zip(names, states, strict=True)), given=evidence) == joint[states]
    assert net.prob(evidence) == naive.compute_evidence_probability(net, evidence)
    for name, marginal in net.marginals(given=evidence).items():
        assert marginal == naive.compute_marginal(net, name, evidence)


def test_the_six_node_network_has_its_known_result():
    net = naive.create_six_node_network(p, q)
    assert net.prob({"F": 1}) == (p + q + 3) / 8
    assert net.prob({"B": 1}) == p / 2 + Rational(1, 4)
    assert net.log_prob({"A": 1}) == sympy.log(p)


@pytest.mark.parametrize(
    "evidence", [{}, {"F": 1}, {"B": 0, "F": 1}, {"D": 1}, {"B": 1, "E": {0: 1, 1: 0.1}}]
)
@pytest.mark.usefixtures("_each_backend")
def test_symbolic_posteriors_equal_enumeration_in_lowest_terms(evidence):
    net = naive.create_six_node_network(p, q)
    exact = evidence | ({"E": {0: 1, 1: Rational(1, 10)}} if "E" in evidence else {})
    for name, marginal in net.marginals(given=evidence).items():
        assert_same_in_lowest_terms(marginal[1], naive.compute_marginal(net, name, exact)[1])
        assert net.query(name, given=evidence)[1] == net.prob({name: 1}, given=evidence) == marginal[1]


@pytest.mark.parametrize(
    "entry", [a / (a + b), sympy.exp(-x), 1 / (1 + sympy.exp(x)), sympy.sqrt(2) / 2, 0.3 * a**2]
)
@pytest.mark.usefixtures("_each_backend")
def test_entries_need_not_be_polynomials(entry):
    net = naive.create_six_node_network(entry, q)
    result = net.prob({"A": 1}, given={"F": 1})
    assert sympy.simplify(result - naive.compute_marginal(net, "A", {"F": 1})[1]) == 0
    assert not result.atoms(sympy.Float)


@pytest.mark.usefixtures("_each_backend")
def test_a_common_factor_that_depends_on_the_tables_is_cancelled():
    child = pk.Node([0, 1], [[1 - q, q], [1 - q / 2, q / 2]], ["A"])
    net = pk.BayesNet({"A": pk.Node([0, 1], [1 - p, p]), "B": child})
    result = net.prob({"A": 1}, given={"B": 1})
    assert result.free_symbols == {p}
    assert_same_in_lowest_terms(result, p / (2 - p))


def test_a_float_is_read_as_the_decimal_that_it_prints_as():
    table = np.array([[0.1, 0.9], [0.3333, 0.6666]], np.float32)
    net = pk.BayesNet({"A": pk.Node([0, 1], [1 - p, p]), "B": pk.Node([0, 1], table, ["A"])})
    assert net.prob({"B": 0}, given={"A": 0}) == Rational(1, 10)
    assert net.prob({"B": 0}, given={"A": 1}) == Rational(1, 3)


def test_subs_gives_floats_unless_a_symbol_remains_or_a_value_is_exact():
    net = naive.create_six_node_network(p, q)
    numeric = net.subs({p: 0.3, "q": 1}).prob({"F": 1})
    assert isinstance(numeric, float)
    assert numeric == pytest.approx(4.3 / 8)
    assert net.subs({p: 0.3}).prob({"F": 1}) == q / 8 + Rational(33, 80)
    assert net.subs({p: Fraction(1, 3), q: 0}).prob({"F": 1}) == Rational(5, 12)
    assert net.subs({p: q, q: p}).prob({"A": 1}) == q


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({x: 0.5}, "unknown symbol x. The tables have p, q"),
        ({p: 1.5, q: 0.5}, "row of node 'A' holds -0.5"),
        ({p: 1.5}, "row of node 'A' holds -1/2"),
        ({p: "0.5"}, "must be a number"),
    ],
)
def test_invalid_values_are_reported(values, message):
    with pytest.raises((ValueError, TypeError), match=message):
        naive.create_six_node_network(p, q).subs(values)


def test_float_only_methods_accept_fractions_and_reject_symbols():
    assert naive.create_six_node_network(Fraction(9, 10), Fraction(1, 10)).most_probable(
        nodes=["A", "C"]
    ) == {
        "A": 1,
        "C": 0,
    }
    with pytest.raises(ValueError, match=r"symbols p, q.*subs"):
        naive.create_six_node_network(p, q).sample(1)


@pytest.mark.usefixtures("_each_backend")
def test_forty_nodes_with_ten_symbols_agree_with_floats():
    symbols, nodes = sympy.symbols("t:10"), {}
    for node in range(40):
        parents = [parent for parent in (node - 1, node - 2) if parent >= 0]
        table = np.resize(np.array([0.1, 0.9, 0.6, 0.4, 0.25, 0.75], object), [2] * (len(parents) + 1))
        if node % 4 == 0:
            table.reshape(-1, 2)[0] = symbols[node // 4], 1 - symbols[node // 4]
        nodes[node] = pk.Node([0, 1], table, parents)
    net, values = pk.BayesNet(nodes), dict(zip(symbols, np.linspace(0.1, 0.9, 10), strict=True))
    result = net.prob({5: 1}, given={39: 1, 22: 0})
    assert float(result.xreplace(values)) == pytest.approx(
        net.subs(values).prob({5: 1}, given={39: 1, 22: 0})
    )


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ([1 - 0.9, 0.9], [Rational(1, 10), Rational(9, 10)]),
        ([0.9999, 1 - 0.9999], [Rational(9999, 10000), Rational(1, 10000)]),
        ([1 / 3, 2 / 3], [Rational(1, 3), Rational(2, 3)]),
        ([0.9 - q, 1 - (0.9 - q)], [Rational(9, 10) - q, Rational(1, 10) + q]),
        ([0.1 * q, 0.2 * q, 1 - 0.1 * q - 0.2 * q], [q / 10, q / 5, 1 - 3 * q / 10]),
    ],
)
def test_rounding_in_a_complement_does_not_enter_exact_results(row, expected):
    net = pk.BayesNet({"A": pk.Node([0, 1], [1 - p, p]), "B": pk.Node(range(len(row)), row)})
    assert list(net.query("B").values()) == expected


def test_row_normalization_preserves_a_tiny_entry():
    net = pk.BayesNet({"A": pk.Node([0, 1], [1 - p, p]), "B": pk.Node([0, 1], [1e-20 / 3, 1.0])})
    assert float(net.prob({"B": 0})) == pytest.approx(1e-20 / 3, rel=1e-12, abs=0)


def test_a_marginal_excludes_the_symbols_of_other_branches():
    proportions = [w / (1 + w) for w in sympy.symbols("w:25")]  # Together they would make 2**25 terms.
    children = {index: pk.Node([0, 1], [[1, 0], [1 - s, s]], ["H"]) for index, s in enumerate(proportions)}
    marginals = pk.BayesNet({"H": pk.Node([0, 1], [1 - p, p]), **children}).marginals()
    assert [marginals[index][1] for index in children] == [p * fraction for fraction in proportions]


@pytest.mark.usefixtures("_each_backend")
def test_packed_exponents_add_across_tables_without_overflow():
    symbols = sympy.symbols("s:70")
    entries = [*symbols, symbols[0] ** 3, symbols[0] * symbols[69] ** 2]
    net = pk.BayesNet({index: pk.Node([0, 1], [1 - entry, entry]) for index, entry in enumerate(entries)})
    assert net.prob(dict.fromkeys(net.nodes, 1)) == sympy.Mul(*entries)


@pytest.mark.parametrize("impossible", [{"B": 1}, {"C": 1}], ids=["requisite", "not requisite"])
@pytest.mark.usefixtures("_each_backend")
def test_impossible_evidence_is_rejected_whether_or_not_it_is_requisite(impossible):
    nodes = {"B": pk.Node([0, 1], [[1, 0], [1, 0]], ["A"]), "C": pk.Node([0, 1], [1, 0])}
    net = pk.BayesNet({"A": pk.Node([0, 1], [1 - p, p]), **nodes})
    for run_query in lambda: net.prob({"A": 1}, impossible), lambda: net.query("A", impossible):
        with pytest.raises(pk.ImpossibleDataError):
            run_query()


@pytest.mark.usefixtures("_each_backend")
def test_the_curve_of_an_irrational_entry_passes_through_the_result():
    first, second = sympy.sqrt(2) / 2, sympy.sqrt(3) / 3
    child = pk.Node([0, 1], [[second, 1 - second], [0.25, 0.75]], ["A"])
    net = pk.BayesNet({"A": pk.Node([0, 1], [first, 1 - first]), "B": child})
    curve = net.sensitivity({"A": 1}, {"B": 1}).curve(("A", 0))
    assert float(curve(first)) == pytest.approx(float(net.prob({"A": 1}, {"B": 1})))
