"""EM with a topic for each word, and why it converges in one update without finding any topics."""

import sys
import warnings

import numpy as np
from probkit.derivations import print_derivations
from sympy import Expr, IndexedBase, Sum, symbols

import probkit as pk
from probkit.symbolic import Derivation, Evaluator, Formula, FormulaCheck, Status, Step, check, derive

MODEL = pk.Mixture(pk.Categorical())
WORDS = np.array([0, 1, 2, 0, 0, 1, 0, 2, 1, 0])
COUNTS = np.bincount(WORDS)
INITIAL_PROBS = [[[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]], [[0.2, 0.7, 0.1], [0.5, 0.1, 0.4]]]


def build_derivation() -> Derivation:
    derived = derive(MODEL)
    setting = Step("Setting", "A row is one word of a document, and a component is a topic.", Status.DEFINED)
    steps = [
        setting,
        *derived.steps,
        check(MODEL).to_step(),
        build_one_update_step(derived.updates),
        build_initialization_step(),
    ]
    return Derivation("EM with a topic for each word", steps)


def build_one_update_step(updates: dict[str, Expr]) -> Step:
    n, N, k, K, v = symbols("n N k K v", integer=True)
    marginal = Sum(IndexedBase("π")[k] * IndexedBase("b")[k, v], (k, 1, K))
    substituted = Sum(updates["weights"] * updates["probs"], (k, 1, K))
    frequency = Sum(IndexedBase("x")[n, v], (n, 1, N)) / N
    initial = pk.Mixture(pk.Categorical(INITIAL_PROBS[0]), weights=[0.3, 0.7], max_iter=1, tol=0)
    values = {"N": len(WORDS), "K": 2, "V": 3, "x": np.eye(3)[WORDS], "γ": initial.predict_proba(WORDS)}
    fitted = fit_words(initial)
    values |= {"π": fitted.weights_, "b": fitted.components_.probs}
    reason = (
        "Substitute the updates into the probability of word v. Each row of γ sums to one, so the topics "
        "cancel, which leaves that word's frequency in the data. No distribution over words fits better, so "
        "this is the global maximum for any initialisation. Checked: on one compiled update."
    )
    formula = Formula(marginal, "=", substituted, "=", frequency)
    formula_check = FormulaCheck(Evaluator(values), {"v": range(1, 4)})
    return Step("One update is enough", reason, Status.STATED, [formula], check=formula_check)


def fit_words(model: pk.Mixture) -> pk.Mixture:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This mixture cannot be identified")
        return model.fit(WORDS)


def build_initialization_step() -> Step:
    maximum = COUNTS @ np.log(COUNTS / COUNTS.sum())
    fits = [fit_words(pk.Mixture(pk.Categorical(initial), max_iter=5, tol=0)) for initial in INITIAL_PROBS]
    max_gap = max(abs(fit.history_[1:] - maximum).max() for fit in fits)
    topic_distance = abs(
        np.sort(fits[0].components_.probs, axis=0) - np.sort(fits[1].components_.probs, axis=0)
    ).max()
    reason = (
        "The likelihood depends only on the sum above, and many sets of topics have the same sum. So two "
        "initialisations must both reach that maximum in one update and stay there, with different topics. "
        "Topics do become identifiable if the words of a sentence share one."
    )
    measurement = (
        f"Both are within {max_gap:.1e} of the maximum; their topics differ by up to {topic_distance:.2f}."
    )
    return Step(
        "The topics depend on the initialisation",
        reason,
        Status.CHECK,
        check=lambda _: bool(max_gap < 1e-9 and topic_distance > 0.1),
        measurement=measurement,
    )


if __name__ == "__main__":
    sys.exit(print_derivations([build_derivation()]))
