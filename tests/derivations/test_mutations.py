"""Every printed formula outside a definition must fail its step's check once it is edited."""

from dataclasses import replace
from functools import cache
from importlib import import_module

import pytest
from probkit.derivations import NAMES, print_derivations

from probkit.symbolic import Status
from tests.derivations.mutation import generate_mutants

MIN_MUTANTS_PER_FORMULA = 10

# Mutants that are true statements: by script and step, the text that the edit introduces.
EQUIVALENT = {
    # Every row of γ sums to one, so any row gives the same total.
    ("topics", "One update is enough"): ["γ[v,k]"],
    ("network", "Conditional inference"): [
        # B and D are independent, so P(D | B) = P(D), and the sum over D gives P(E | B) either way.
        "P(D | B)",
        "P(E | B, B)",
        "P(E′ | B, B)",
        # The denominator equals P(F | B), and the rest of it sums to one.
        "P(F | B)",
    ],
    # Each edit changes only a condition that is d-separated from the event, or adds events that are given.
    ("hmm", "Two adjacent states split the data in three"): [
        "P(x[1:t−1] | Y[t−1] = i, Y[T] = j)",
        "P(x[1:t−1] | Y[t−1] = i, Y[t] = i)",
        "P(x[t] | Y[t−1] = j, Y[t] = j, x[1:t−1])",
        "P(x[t] | Y[t−1] = i, Y[t] = j, x[2:t−1])",
        "P(x[t] | Y[t−1] = i, Y[t] = j, x[1:−t−1])",
        "P(x[t+1:T] | Y[t−1] = j, Y[t] = j, x[1:t])",
        "P(x[t+1:T] | Y[t−1] = i, Y[t] = j, x[2:t])",
        "P(x[t−1:T] | Y[t−1] = i, Y[t] = j, x[1:t])",
    ],
}
for script in ("hmm", "hmm_inputs"):
    # Y[t+1] d-separates Y[t] from the later observations, so the value of Y[t] does not matter.
    EQUIVALENT[script, "Backward recursion"] = ["| Y[t] = j, Y[t+1] = j)", "| Y[t] = j, Y[t+1] = j, x[t+1])"]
    EQUIVALENT[script, "Multipliers"] = ["η_π = ∑_k′ γ[2,k′] = 1"]  # Every row of γ sums to one.


@cache
def build_derivation(name):
    return import_module(f"probkit.derivations.{name}").build_derivation()


def replace_formula(step, index, formula):
    return replace(step, formulas=[*step.formulas[:index], formula, *step.formulas[index + 1 :]])


@pytest.mark.parametrize("name", NAMES)
def test_every_mutant_that_is_not_equivalent_fails(name):
    surviving_mutants = []
    for step in build_derivation(name).steps:
        if step.status is Status.DEFINED:
            continue
        assert step.check is not None, step.title
        assert step.check(step), step.title
        equivalent, matched = EQUIVALENT.get((name, step.title), []), set()
        for index, formula in enumerate(step.formulas):
            mutants = generate_mutants(formula)
            assert len(mutants) >= MIN_MUTANTS_PER_FORMULA, formula
            assert not any(edit in " ".join(str(formula).split()) for edit in equivalent), formula
            kinds = {"sign", "constant", "relation"} | ({"index"} if "]" in str(formula) else set())
            assert kinds <= {mutant.kind for mutant in mutants}, formula
            for mutant in mutants:
                if replace_formula(step, index, mutant.formula).holds:
                    text = " ".join(str(mutant.formula).split())
                    edits = {edit for edit in equivalent if edit in text}
                    matched |= edits
                    surviving_mutants += [] if edits else [f"{step.title}: {text}"]
        assert matched == set(equivalent), f"stale entries in EQUIVALENT for {step.title}"
    assert not surviving_mutants, "\n".join(surviving_mutants)


@pytest.mark.parametrize(
    ("name", "title", "edit"),
    [
        ("jensen", "Jensen's inequality", "ℓ(θ) ≤"),
        ("jensen", "The E-step closes the gap", "log(P(Z[n] = k | x[n], θ) / F[n,k])"),
        ("sentences", "Association", "3 K"),
        ("hmm_inputs", "An ordinary HMM with K·U states", "a[u′,j,i]"),
        ("hmm_inputs", "K states are enough for x alone", "a[u,j,i]"),
        ("kmeans", "Ward's linkage", "μ = (m μ_1 − n μ_2)"),
        ("topics", "One update is enough", "= (2 ∑_n x[n,v]) / N"),
        ("density", "Numerical updates", "+ 1"),
    ],
)
def test_an_edited_formula_fails_the_command(name, title, edit, capsys):
    derivation = build_derivation(name)
    step = next(step for step in derivation.steps if step.title == title)
    edited = next(
        replace_formula(step, index, mutant.formula)
        for index, formula in enumerate(step.formulas)
        for mutant in generate_mutants(formula)
        if edit in str(mutant.formula) and edit not in str(formula)
    )
    assert print_derivations([replace(derivation, steps=[edited])]) == 1
    assert f"{title}  [{step.status}: FAILED]" in capsys.readouterr().out


@pytest.mark.parametrize("title", ["Independence", "Independence given F"])
def test_every_reversed_independence_fails(title):
    step = next(step for step in build_derivation("network").steps if step.title == title)
    header, *rows = step.table
    for index, (pair, answer, path) in enumerate(rows):
        reversed_row = [pair, "not guaranteed" if answer == "yes" else "yes", path]
        assert not replace(step, table=[header, *rows[:index], reversed_row, *rows[index + 1 :]]).holds
