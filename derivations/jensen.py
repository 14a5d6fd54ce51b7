"""Why EM works: Jensen's lower bound, when it is tight, and why the likelihood never decreases."""

import sys
from operator import methodcaller

import numpy as np
import sympy
from probkit.derivations import print_derivations
from scipy.stats import poisson
from sympy import Function, IndexedBase, Sum, log, symbols

import probkit as pk
from probkit.symbolic import Derivation, Evaluator, Formula, FormulaCheck, Probability, Status, Step, equals
from probkit.symbolic.verification.evaluation import Assignment
from probkit.symbolic.verification.formula_check import Check, combine_checks, require_equality

n, N, k, K, theta, new_theta = symbols("n N k K θ θ′")
x, F, assignment_event = IndexedBase("x"), IndexedBase("F")[n, k], equals(IndexedBase("Z")[n], k)
joint, posterior = (
    Probability([x[n], assignment_event], [theta]),
    Probability([assignment_event], [x[n], theta]),
)
likelihood, bound, distribution = Function("ℓ"), Function("B"), sympy.Symbol("F")
rows, components = (n, 1, N), (k, 1, K)

X = np.array([1, 9, 2, 12, 0, 7, 4])
RATES, WEIGHTS = [2.0, 5.0, 8.0], [0.2, 0.5, 0.3]
DENSITIES = poisson.pmf(X[:, None], RATES)
MODEL = pk.Mixture(pk.Poisson(RATES), weights=WEIGHTS, max_iter=1, tol=0)


def build_derivation() -> Derivation:
    updated, posteriors = pk.Mixture(**MODEL.get_params(deep=False)).fit(X), MODEL.predict_proba(X)
    draws = np.random.default_rng(0).dirichlet(np.ones(3), (20, len(X)))
    for_any_f = combine_checks(
        *(build_check(responsibilities, updated) for responsibilities in [*draws, posteriors])
    )
    # An inequality that is too weak is still true, so also require equality where the bound is tight.
    is_tight = require_equality(build_check(posteriors, MODEL))
    marginalized = Sum(log(Sum(joint, components)), rows)
    expanded = Sum(log(Sum(sympy.Mul(F, joint / F, evaluate=False), components)), rows)
    old_bound, new_bound = bound(distribution, theta), bound(distribution, new_theta)
    steps = [
        Step(
            "Log-likelihood",
            "The hidden Z is summed out inside the logarithm, which is what prevents a closed form. "
            "Multiply and divide by any distribution F[n] over the components. Checked: against the "
            f"compiled ℓ of a Poisson mixture, for {len(draws)} random F and for the posterior.",
            Status.STATED,
            [Formula(likelihood(theta), "=", marginalized, "=", expanded)],
            check=for_any_f,
        ),
        Step(
            "Jensen's inequality",
            "The logarithm is concave, so the log of a mean is at least the mean of the logs. Checked: for "
            "the same F, with equality at the posterior.",
            Status.STATED,
            [Formula(likelihood(theta), "≥", Sum(F * log(joint / F), components, rows), "=", old_bound)],
            check=combine_checks(for_any_f, is_tight),
        ),
        Step(
            "The E-step closes the gap",
            "The gap is a sum of Kullback-Leibler divergences. It is zero only if F is the posterior at "
            "that same θ. Checked: for the same F.",
            Status.STATED,
            [Formula(likelihood(theta) - old_bound, "=", Sum(F * log(F / posterior), components, rows))],
            check=for_any_f,
        ),
        Step(
            "The M-step increases the bound",
            "With F fixed at that posterior, B is the expected log-likelihood Q plus an entropy that is free "
            "of θ. So the θ′ that maximises Q cannot decrease the likelihood. Checked: each relation, on one "
            "compiled update, with equality if θ′ = θ.",
            Status.STATED,
            [Formula(likelihood(new_theta), "≥", new_bound, "≥", old_bound, "=", likelihood(theta))],
            check=combine_checks(build_check(posteriors, updated), is_tight),
        ),
    ]
    return Derivation("The bound behind EM", steps)


def build_check(responsibilities: np.ndarray, updated: pk.Mixture) -> Check:
    """Return a check at F = `responsibilities`, θ = MODEL and θ′ = `updated`, with the compiled ℓ and B."""
    functions = {"ℓ": methodcaller("log_likelihood", X), "B": compute_bound}
    values = {"N": len(X), "K": responsibilities.shape[1], "F": responsibilities, "θ": MODEL, "θ′": updated}
    return FormulaCheck(Evaluator(values | functions, marginal=compute_marginal))


def compute_bound(responsibilities: np.ndarray, model: pk.Mixture) -> float:
    log_joint = np.log(model.predict_proba(X)) + model.score_samples(X)[:, None]
    return float((responsibilities * (log_joint - np.log(responsibilities))).sum())


def compute_marginal(assignment: Assignment) -> float:
    """Return the probability under MODEL of some of the x[n] and Z[n], from SciPy's Poisson distribution."""
    table = np.tile(WEIGHTS, (len(X), 1))
    for (name, *index), value in assignment.items():
        if name == "x":
            table[index[0] - 1] *= DENSITIES[index[0] - 1]
        elif name == "Z":
            table[index[0] - 1] *= np.arange(1, table.shape[1] + 1) == value
    return float(table.sum(axis=1).prod())


if __name__ == "__main__":
    sys.exit(print_derivations([build_derivation()]))
