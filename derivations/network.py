"""A six-node Bayesian network: its factorisation, its independences, P(F=1) and P(E=1 | B, F)."""

import re
import sys
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import combinations, product
from typing import Any

import numpy as np
import sympy
from probkit.derivations import print_derivations
from sympy import Rational, Sum, Symbol

import probkit as pk
from probkit.symbolic import Derivation, Evaluator, Formula, FormulaCheck, Probability, Status, Step, equals
from probkit.symbolic.rendering.notation import OrderedProduct
from probkit.symbolic.verification.formula_check import zip_checks

DEFAULT_EDGES = ("A:B", "C:D", "B:E", "D:E", "E:F")
MAX_NODE_COUNT = 12  # The checks visit every joint state.
HALF, COPY_PROBABILITY = Rational(1, 2), Rational(3, 4)


def build_node(parents: list[str], root_probability: Any = None) -> pk.Node:
    """Return a binary node that copies one parent with probability 3/4, or one of two parents at random."""

    def build_row(probability: Any) -> list[Any]:
        return [1 - probability, probability]

    if not parents:
        return pk.Node(states=[0, 1], table=build_row(root_probability))
    if len(parents) == 1:
        table = [build_row(1 - COPY_PROBABILITY), build_row(COPY_PROBABILITY)]
    else:
        table = [[build_row(HALF * (y + z)) for z in (0, 1)] for y in (0, 1)]
    return pk.Node(states=[0, 1], parents=parents, table=table)


def build_network(edges: Sequence[str]) -> pk.BayesNet:
    """Return the network with `edges`, each written PARENT:CHILD."""
    pairs = [edge.split(":") for edge in dict.fromkeys(edges)]
    if invalid := [":".join(pair) for pair in pairs if len(pair) != 2 or not all(pair)]:
        raise ValueError(
            f"{invalid[0]!r} is not an edge; write PARENT:CHILD, as in {' '.join(DEFAULT_EDGES)}"
        )
    names = sorted({name for pair in pairs for name in pair})
    if invalid := [name for name in names if re.search(r"[][(){}|,=/′\s]", name)]:
        raise ValueError(
            f"the node name {invalid[0]!r} would be ambiguous in a formula; use letters and digits"
        )
    if not {"B", "E", "F"} <= set(names) or len(names) > MAX_NODE_COUNT:
        raise ValueError(
            f"the network must have B, E and F, and at most {MAX_NODE_COUNT} nodes; it has {', '.join(names)}"
        )
    parents = {name: [parent for parent, child in pairs if child == name] for name in names}
    if over_limit := [name for name in names if len(parents[name]) > 2]:
        raise ValueError(
            f"{over_limit[0]} has {len(parents[over_limit[0]])} parents; at most two are supported"
        )
    root_probabilities = {name: Symbol({"A": "p", "C": "q"}.get(name, f"p_{name}")) for name in names}
    return pk.BayesNet({name: build_node(parents[name], root_probabilities[name]) for name in names})


def build_derivation(net: pk.BayesNet | None = None) -> Derivation:
    source = "This is the default graph; --edges specifies another. " if net is None else ""
    net = build_network(DEFAULT_EDGES) if net is None else net
    roots = {name: node.table[1] for name, node in net.nodes.items() if not node.parents}
    description = (
        f"{source}Its edges are {', '.join(f'{parent} → {child}' for parent, child in net.edges)}. Every "
        "node is binary. With one parent, it copies that parent with probability 3/4; with two, it copies "
        "one of them, chosen by a fair coin."
    )
    conditional = (
        "Keep the ancestors of the query and evidence nodes, cancel the factors that are not connected to "
        "E, and push the sums inward. Substitute the observed B and F, and E = 1; E′ takes both values."
    )
    values = {symbol: 0.3 + 0.033 * index for index, symbol in enumerate(roots.values())}
    numeric = net.subs(values)
    evaluator = build_evaluator(numeric, {symbol.name: value for symbol, value in values.items()})
    # Structural claims must hold for all tables; the symmetric tables above could mask a false one.
    generic = build_evaluator(randomize_tables(net), {})
    for_any_tables = FormulaCheck(generic, dict.fromkeys(net.nodes, (0, 1)), scale=0)
    steps = [
        Step(
            "Network",
            description,
            Status.DEFINED,
            [Formula(create_marginal(name), "=", symbol) for name, symbol in roots.items()],
        ),
        Step(
            "Factorisation",
            "One factor for each node, given its parents.",
            Status.DERIVED,
            [parse_formula(str(net.factorization()))],
            check=for_any_tables,
        ),
        build_independence_step(net, [], generic),
        build_independence_step(net, ["F"], generic),
        build_identity_step(),
        Step(
            "Forward inference",
            "Symbolic variable elimination.",
            Status.DERIVED,
            [build_marginal_formula(net)],
            check=FormulaCheck(evaluator),
        ),
        build_path_step(net, roots, evaluator),
        Step(
            "Conditional inference",
            conditional,
            Status.DERIVED,
            [parse_formula(str(net.formula("E", given=["B", "F"])))],
            check=for_any_tables,
        ),
        build_comparison_step(numeric, evaluator),
    ]
    return Derivation("A Bayesian network of binary nodes", steps)


def parse_formula(text: str) -> Formula:
    """Convert the text of a network's formula, in which a sum extends to the end of its bracket."""

    def parse_names(names: str) -> list[Symbol]:
        return [Symbol(name) for name in names.split(", ") if name]

    def parse_product(tokens: Iterator[str]) -> sympy.Expr:
        factors = []
        for token in tokens:
            if token == "]":
                break
            if token.startswith("Σ"):
                limits = [(name, 0, 1) for name in reversed(parse_names(token[3:-1]))]
                factors.append(Sum(parse_product(tokens), *limits))
                break
            events, _, given = token[2:-1].partition(" | ")
            factors.append(
                parse_product(tokens)
                if token == "["
                else Probability(parse_names(events), parse_names(given))
            )
        return OrderedProduct(*factors) if len(factors) > 1 else sympy.Mul(*factors)

    left, numerator, *denominator = (
        parse_product(iter(re.findall(r"P\(.*?\)|Σ_\{.*?\}|[][]", part))) for part in re.split(" [=/] ", text)
    )
    return Formula(left, "=", numerator / sympy.Mul(*denominator))


def randomize_tables(net: pk.BayesNet) -> pk.BayesNet:
    """Return the same graph with random tables."""
    rng = np.random.default_rng(0)
    return pk.BayesNet(
        {
            name: pk.Node(
                states=[0, 1], parents=node.parents, table=rng.dirichlet([1, 1], [2] * len(node.parents))
            )
            for name, node in net.nodes.items()
        }
    )


def build_evaluator(net: pk.BayesNet, values: dict[str, float]) -> Evaluator:
    """Evaluate probabilities by summing the joint table of `net`, without variable elimination."""
    axes = {name: axis for axis, name in enumerate(net.nodes)}
    operands: list[Any] = []
    for name, node in net.nodes.items():
        operands += [np.array(node.table, float), [axes[member] for member in (*node.parents, name)]]
    joint = np.einsum(*operands, list(axes.values()))

    @cache
    def sum_states(events: frozenset[tuple[tuple[str], int]]) -> float:
        index: list[Any] = [slice(None)] * len(axes)
        for (name,), state in events:
            if state not in (0, 1):
                raise KeyError(f"{name} has the states 0 and 1; got {state}.")
            index[axes[name]] = state
        return float(joint[*index].sum())

    return Evaluator(values, marginal=lambda assignment: sum_states(frozenset(assignment.items())))


def create_marginal(name: str) -> sympy.Expr:
    return Probability([equals(Symbol(name), 1)])


def build_marginal_formula(net: pk.BayesNet) -> Formula:
    return Formula(create_marginal("F"), "=", sympy.together(net.prob({"F": 1})))


def build_independence_step(net: pk.BayesNet, given: list[str], evaluator: Evaluator) -> Step:
    table = [["pair", "independent", "active path"]]
    for first, second in combinations([name for name in net.nodes if name not in given], 2):
        path = net.active_path(first, second, given)
        table.append(
            [f"{first}, {second}", "not guaranteed" if path else "yes", ", ".join(map(str, path or []))]
        )
    reason = (
        "Observing a collider, or a descendant of one, activates the paths through it."
        if given
        else "By d-separation. An active path allows dependence, but special tables can still cancel it."
    )
    title = f"Independence given {given[0]}" if given else "Independence"
    return Step(
        title, reason, Status.DERIVED, table=table, check=partial(check_independences, given, evaluator)
    )


def check_independences(given: list[str], evaluator: Evaluator, step: Step) -> bool:
    """Return whether exactly the pairs marked "yes" factorise on random tables."""
    conditions = [Symbol(name) for name in given]
    for pair, answer, _ in step.table[1:]:
        names = pair.split(", ")
        first, second = map(Symbol, names)
        factors = Probability([first], conditions) * Probability([second], conditions)
        formula = Formula(Probability([first, second], conditions), "=", factors)
        check = FormulaCheck(evaluator, dict.fromkeys(names + given, (0, 1)), tolerance=1e-14)
        if check.verify_formula(formula) != (answer == "yes"):
            return False
    return True


def build_identity_step() -> Step:
    a, b, r, s = sympy.symbols("a b r s")
    one_parent = pk.BayesNet({"Y": build_node([], a), "X": build_node(["Y"])})
    dependent = pk.Node(states=[0, 1], parents=["Y"], table=[[1 - r, r], [1 - s, s]])
    two_parents = pk.BayesNet({"Y": build_node([], a), "Z": dependent, "X": build_node(["Y", "Z"])})
    (r_from_b,) = sympy.solve(two_parents.prob({"Z": 1}) - b, r)
    reason = (
        "Let the parents be 1 with probabilities a and b. The second line was derived for any joint "
        "distribution of the two parents, so it needs no independence."
    )
    marginal = sympy.factor(two_parents.prob({"X": 1}).subs(r, r_from_b))
    formulas = [
        Formula(create_marginal("X"), "=", one_parent.prob({"X": 1}), note="one parent"),
        Formula(create_marginal("X"), "=", marginal, note="two parents"),
    ]
    values = {"a": 0.3, "b": 0.7 * 0.2 + 0.3 * 0.9}
    examples = one_parent.subs({a: 0.3}), two_parents.subs({a: 0.3, r: 0.2, s: 0.9})
    checks = [FormulaCheck(build_evaluator(net, values)) for net in examples]
    return Step("A node from its parents", reason, Status.DERIVED, formulas, check=zip_checks(*checks))


def build_path_step(net: pk.BayesNet, roots: dict[str, Any], evaluator: Evaluator) -> Step:
    def compute_path_weight(root: str, name: Any) -> Any:
        if name == root:
            return 1
        return sum(HALF * compute_path_weight(root, parent) for parent in net.nodes[name].parents)

    terms = [
        sympy.Mul(compute_path_weight(root, "F"), symbol - HALF, evaluate=False)
        for root, symbol in roots.items()
        if compute_path_weight(root, "F")
    ]
    reason = (
        "By both identities, an edge transmits half of its parent's distance from 1/2. So a root's weight "
        "is the sum of 2^(−length) over its directed paths to F. Checked: by a sum over all states."
    )
    formula = Formula.join_terms(create_marginal("F"), "+", [HALF, *terms])
    return Step("Inference by paths", reason, Status.STATED, [formula], check=FormulaCheck(evaluator))


def build_comparison_step(numeric: pk.BayesNet, evaluator: Evaluator) -> Step:
    B, E, F = (Symbol(name) for name in "BEF")
    errors = [numeric.prob({"F": 1}) - evaluator(create_marginal("F"), {})]
    for b, f in product((0, 1), repeat=2):
        if evaluator(Probability([B, F]), {B: b, F: f}):
            expected = evaluator(Probability([E], [B, F]), {E: 1, B: b, F: f})
            errors.append(numeric.prob({"E": 1}, {"B": b, "F": f}) - expected)
    max_error = max(map(abs, errors))
    reason = (
        "Every formula above was compared with a sum over all states. With numeric root probabilities, "
        "the compiled answers to both queries must agree with that sum too, to 1e-12."
    )
    measurement = f"The largest difference is {max_error:.1e}."
    return Step(
        "Against the compiled code",
        reason,
        Status.CHECK,
        check=lambda _: max_error < 1e-12,
        measurement=measurement,
    )


if __name__ == "__main__":  # Any arguments are edges.
    sys.exit(print_derivations([build_derivation(build_network(sys.argv[1:]) if sys.argv[1:] else None)]))
