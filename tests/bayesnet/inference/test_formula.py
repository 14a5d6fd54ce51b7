import itertools
import re

import pytest
from hypothesis import given
from sympy.abc import p, q

import probkit as pk
from tests.bayesnet import naive


def evaluate_text(text, net, states):
    """Evaluate the right-hand side by parsing the printed text."""
    tokens = re.findall(r"Σ_\{.*?\}|P\(.*?\)|[][/]", text.split(" = ")[1])

    def evaluate_product(index, states):
        """Return the value up to the closing bracket, and the bracket's index."""
        if index == len(tokens) or tokens[index] == "]":
            return 1.0, index
        if tokens[index] == "/":
            value, end = evaluate_product(index + 1, states)
            return 1 / value, end
        names = re.findall(r"n\d+′?", tokens[index])
        options = [net.nodes[name.rstrip("′")].states for name in names]
        if tokens[index].startswith("Σ"):
            assert not states.keys() & names
            terms = [
                evaluate_product(index + 1, states | dict(zip(names, c, strict=True)))
                for c in itertools.product(*options)
            ]
            return sum(value for value, _ in terms), terms[0][1]
        if tokens[index] == "[":
            value, index = evaluate_product(index + 1, states)
        else:
            node = net.nodes[names[0].rstrip("′")]
            assert node.parents == tuple(name.rstrip("′") for name in names[1:])
            entry = [
                node_states.index(states[name]) for name, node_states in zip(names, options, strict=True)
            ]
            value = node.table[(*entry[1:], entry[0])]
        rest, end = evaluate_product(index + 1, states)
        return value * rest, end

    return evaluate_product(0, states)[0]


@given(naive.draw_cases(zeros=[0.0], soft=False, max_states=3))
def test_the_printed_formula_and_its_value_match_enumeration(case):
    net, evidence, rng = case
    targets = naive.choose_names(rng, net.nodes, 1, 2)
    evidence = {name: state for name, state in evidence.items() if name not in targets}
    formula = net.formula(targets, given=list(evidence))
    for combination, expected in naive.compute_joint(net, targets, evidence).items():
        states = evidence | dict(zip(targets, combination, strict=True))
        assert formula.evaluate(states) == pytest.approx(expected, rel=1e-12)
        assert evaluate_text(str(formula), net, states) == pytest.approx(expected, rel=1e-12)


def test_common_factors_cancel_and_sums_move_inward():
    net = pk.BayesNet.from_edges(naive.create_six_node_network(0.5, 0.5).edges)
    assert str(net.formula("B", given="A")) == "P(B | A) = P(B | A)"
    assert str(net.formula("A", given=["C"])) == "P(A | C) = P(A)"
    assert str(net.formula("E", given=["B", "F"])) == (
        "P(E | B, F) = [P(F | E) Σ_{D} P(E | B, D) Σ_{C} P(C) P(D | C)]"
        " / [Σ_{E′} P(F | E′) Σ_{D} P(E′ | B, D) Σ_{C} P(C) P(D | C)]"
    )


def test_the_factorization_has_one_factor_for_each_node():
    formula = naive.create_six_node_network(p, q).factorization()
    assert str(formula) == "P(A, B, C, D, E, F) = P(A) P(B | A) P(C) P(D | C) P(E | B, D) P(F | E)"
    assert formula.evaluate(dict.fromkeys("ABCDEF", 1)) == 27 * p * q / 64
    with pytest.raises(ValueError, match="one state for each of 'A', 'B'"):
        formula.evaluate({"A": 1})


def test_names_are_escaped_in_latex():
    formula = pk.BayesNet.from_edges([("a_1 $5%", r"\input{x}")]).formula("a_1 $5%", given=r"\input{x}")
    cause, effect = r"\text{a\_1 \$5\%}", r"\text{\textbackslash{}input\{x\}}"
    assert formula.latex() == (
        rf"P({cause} \mid {effect}) = \frac{{P({cause}) P({effect} \mid {cause})}}"
        rf"{{\sum_{{{cause}'}} P({cause}') P({effect} \mid {cause}')}}"
    )


def test_a_long_chain_has_a_formula():
    assert str(naive.create_chain(2000, [[0.5, 0.5]] * 2).formula(1999)).count("Σ") == 1999
