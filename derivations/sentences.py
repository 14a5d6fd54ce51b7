"""EM with a topic for each sentence, and the score that ranks a topic's words."""

import sys

import numpy as np
from probkit.derivations import print_derivations
from sympy import IndexedBase, Sum, symbols

import probkit as pk
from probkit.symbolic import Derivation, Evaluator, Formula, FormulaCheck, Status, Step, check, derive

MODEL = pk.Mixture(pk.Multinomial())


def build_derivation() -> Derivation:
    reason = "A row is a sentence, in which word v occurs x[n,v] times. All its words share one topic."
    steps = [
        Step("Setting", reason, Status.DEFINED),
        *derive(MODEL).steps,
        check(MODEL).to_step(),
        build_association_step(),
    ]
    return Derivation("EM with a topic for each sentence", steps)


def build_association_step() -> Step:
    n, N, k, other_k, K, v = symbols("n N k k′ K v")
    gamma, x, count, score = map(IndexedBase, "γxcs")
    formulas = [
        Formula(count[k, v], "=", Sum(gamma[n, k] * x[n, v], (n, 1, N))),
        Formula(score[k, v], "=", (count[k, v] + 2) / (Sum(count[other_k, v], (other_k, 1, K)) + 2 * K)),
    ]
    rng = np.random.default_rng(0)
    counts = rng.poisson(1.0, (30, 8))
    family = pk.Multinomial(rng.dirichlet(np.ones(8), 3))
    model = pk.Mixture(family, weights=[0.2, 0.3, 0.5])
    values = {
        "N": len(counts),
        "K": 3,
        "x": counts,
        "γ": model.predict_proba(counts),
        "c": family.get_expected_counts(model.expected_statistics(counts)),
        "s": pk.text.word_scores(model, counts, by="association"),
    }
    reason = (
        "Words that are common in all topics rank first in every row of b. The score s estimates the "
        "probability of topic k given word v instead, with a pseudocount of two in each of the K topics. "
        "Checked: against the compiled counts and pk.text.word_scores, on random sentences."
    )
    formula_check = FormulaCheck(Evaluator(values), {"k": range(1, 4), "v": range(1, 9)})
    return Step("Association", reason, Status.STATED, formulas, check=formula_check)


if __name__ == "__main__":
    sys.exit(print_derivations([build_derivation()]))
