"""The HMM with inputs: its graph, likelihood and updates, and the ordinary HMM that equals it."""

import sys
from dataclasses import replace
from itertools import product

import numpy as np
from probkit.derivations import print_derivations
from sympy import IndexedBase, Sum, Symbol, symbols

import probkit as pk
from probkit.symbolic import (
    Derivation,
    Evaluator,
    Formula,
    FormulaCheck,
    Probability,
    Status,
    Step,
    check,
    derive,
    equals,
)
from probkit.symbolic.verification.evaluation import Assignment
from probkit.symbolic.verification.formula_check import combine_checks, split_sides

K, U, V = 3, 2, 4  # States, inputs and symbols, in the numerical checks.
RNG = np.random.default_rng(0)
START, TRANSITIONS, EMISSIONS = (
    RNG.dirichlet(np.ones(K)),
    RNG.dirichlet(np.ones(K), (U, K)),
    RNG.dirichlet(np.ones(V), K),
)
INPUT_START, INPUT_TRANSITIONS = RNG.dirichlet(np.ones(U)), RNG.dirichlet(np.ones(U), U)
X, Z = RNG.integers(V, size=40), RNG.integers(U, size=40)
MODEL = pk.HMM(pk.Categorical(EMISSIONS), start=START, transitions=TRANSITIONS)

t, i, j, u, w = symbols("t i j u u′")
a, inputs, states = IndexedBase("a"), IndexedBase("Z"), IndexedBase("Y")
RANGES = {
    "t": (2, 3),
    "i": range(1, K + 1),
    "j": range(1, K + 1),
    "u": range(1, U + 1),
    "u′": range(1, U + 1),
}


def build_derivation() -> Derivation:
    derived = derive(MODEL)
    # The omitted step is the same as in the ordinary HMM.
    model, likelihood, *rest = [step for step in derived.steps if not step.title.startswith("Two adjacent")]
    steps = [
        build_graph_step(),
        model,
        likelihood,
        build_input_probability_step(),
        *rest,
        check(MODEL).to_step(),
        build_product_hmm_step(),
        build_averaged_hmm_step(),
    ]
    return replace(derived, steps=steps)


def build_graph_step() -> Step:
    table = [
        ["step", "1", "", "2", "", "3", ""],
        ["input", "", "", "Z[2]", "", "Z[3]", ""],
        ["", "", "", "↓", "", "↓", ""],
        ["state", "Y[1]", "→", "Y[2]", "→", "Y[3]", "→"],
        ["", "↓", "", "↓", "", "↓", ""],
        ["observation", "x[1]", "", "x[2]", "", "x[3]", ""],
    ]
    reason = "The only child of an input is the state of the same step. The first step needs no input."
    return Step("Graph", reason, Status.DEFINED, table=table)


def build_input_probability_step() -> Step:
    x, y, z = symbols("x y z")
    reason = (
        "The likelihood above is conditional on the inputs. The model does not specify their distribution; "
        "any P(z) free of its parameters is a constant factor, and changes no update."
    )
    formula = Formula(Probability([x, y, z]), "=", Probability([z]), "·", Probability([x, y], [z]))
    return Step("The probability of the inputs", reason, Status.DEFINED, [formula])


def build_product_hmm_step() -> Step:
    evaluator = build_evaluator(INPUT_TRANSITIONS)

    def matches_likelihood(step: Step) -> bool:
        transitions = evaluator.evaluate_table(
            split_sides(step.formulas[0])[0][-1], {i: K, u: U, j: K, w: U}, {t: 2}
        )
        ordinary = pk.HMM(
            pk.Categorical(np.kron(EMISSIONS, np.eye(U))),
            start=np.kron(START, INPUT_START),
            transitions=transitions.reshape(K * U, K * U),
        )
        input_log_likelihood = np.log(INPUT_START[Z[0]]) + np.log(INPUT_TRANSITIONS[Z[:-1], Z[1:]]).sum()
        return (
            abs(ordinary.log_likelihood(X * U + Z) - MODEL.log_likelihood(X, inputs=Z) - input_log_likelihood)
            < 1e-9
        )

    current, previous = (
        [equals(states[t], j), equals(inputs[t], w)],
        [equals(states[t - 1], i), equals(inputs[t - 1], u)],
    )
    formula = Formula(
        Probability(current, previous), "=", a[w, i, j], "·", Probability(current[1:], previous[1:])
    )
    reason = (
        "Take the pair (Y, Z) as the state, and let it emit the pair (x, Z). That gives the same joint "
        "distribution if the inputs are independent or a first-order Markov chain, and not if they "
        f"have a higher order. Checked: by enumeration, with K = {K}, U = {U} and Markov inputs; and an HMM "
        f"with these transitions gives {len(X)} random steps the same log-likelihood, to 1e-9."
    )
    formula_check = combine_checks(FormulaCheck(evaluator, RANGES), matches_likelihood)
    return Step("An ordinary HMM with K·U states", reason, Status.STATED, [formula], check=formula_check)


def build_averaged_hmm_step() -> Step:
    input_probabilities, x = INPUT_TRANSITIONS[0], X[:5]
    evaluator = build_evaluator(np.tile(input_probabilities, (U, 1)))
    input_sequences = np.array(list(product(range(U), repeat=len(x))))
    total = sum(
        input_probabilities[z].prod() * np.exp(MODEL.log_likelihood(x, inputs=z)) for z in input_sequences
    )

    def matches_likelihood(step: Step) -> bool:
        transitions = evaluator.evaluate_table(split_sides(step.formulas[0])[0][-1], {i: K, j: K}, {t: 2})
        ordinary = pk.HMM(pk.Categorical(EMISSIONS), start=START, transitions=transitions)
        return bool(abs(ordinary.log_likelihood(x) - np.log(total)) < 1e-9)

    mean = Sum(Probability([equals(inputs[t], u)]) * a[u, i, j], (u, 1, Symbol("U")))
    formula = Formula(Probability([equals(states[t], j)], [equals(states[t - 1], i)]), "=", mean)
    reason = (
        "If only x matters and the inputs are independent, summing them out averages the transition "
        "matrices. Checked: by enumeration; and an HMM with these transitions equals the sum over all "
        f"{len(input_sequences)} input sequences of {len(x)} steps, to 1e-9."
    )
    formula_check = combine_checks(FormulaCheck(evaluator, RANGES), matches_likelihood)
    return Step("K states are enough for x alone", reason, Status.STATED, [formula], check=formula_check)


def build_evaluator(input_transitions: np.ndarray) -> Evaluator:
    """Return an evaluator for three states, and inputs that are a Markov chain with `input_transitions`."""
    axes = [(name, step) for name in "YZ" for step in (1, 2, 3)]
    input_factors = INPUT_START, input_transitions, input_transitions
    joint = np.einsum("i,vij,wjk,u,uv,vw->ijkuvw", START, TRANSITIONS, TRANSITIONS, *input_factors)

    def compute_marginal(assignment: Assignment) -> float:
        index = dict.fromkeys(axes, slice(None)) | {key: value - 1 for key, value in assignment.items()}
        return float(joint[*index.values()].sum())

    return Evaluator({"a": TRANSITIONS, "U": U}, marginal=compute_marginal)


if __name__ == "__main__":
    sys.exit(print_derivations([build_derivation()]))
