from dataclasses import replace

import pytest
import sympy
from sympy.core.cache import clear_cache

import probkit as pk
from probkit import symbolic
from probkit.symbolic import Formula, Status, derive
from probkit.symbolic.derivation import hmm_recursions
from probkit.symbolic.derivation.structures import create_structure
from probkit.symbolic.rendering.notation import Det, MatrixInverse, Probability, equals
from tests.symbolic.catalogue import CATALOGUE, FAMILIES, GammaShape


@pytest.fixture
def hmm_chain():
    return create_structure(pk.HMM(pk.Categorical()), None).model.chain


def find_step(model, title):
    return next(step for step in derive(model).steps if step.title == title)


def test_backward_recursion_with_a_transposed_table_fails(hmm_chain):
    chain, step = hmm_chain, find_step(pk.HMM(pk.Categorical()), "Backward recursion")
    recursion, final = step.formulas
    transposed = recursion.parts[-1].xreplace({chain.transition: chain.transition.base[chain.j, chain.i]})
    assert step.holds
    assert not replace(step, formulas=[Formula(*recursion.parts[:-1], transposed), final]).holds


def test_only_computed_steps_are_labelled_derived():
    steps = derive(pk.Mixture(pk.MixtureOf(pk.Poisson(), 2))).steps
    stated = [step.title for step in steps if step.status is Status.STATED]
    assert stated == ["Complete likelihood", "E-step", "E-step for the members"]


NESTED = pk.MixtureOf(pk.Independent({0: pk.MixtureOf(pk.Bernoulli(pseudocount=1), 2), 1: pk.Gaussian()}), 2)
MODELS = {
    **{name: pk.HMM(family, pseudocount=1) for name, family in FAMILIES.items()},
    **{name: pk.Mixture(entry.create_family()) for name, entry in CATALOGUE.items() if name != "poisson"},
    "nested twice": pk.Mixture(NESTED),
    "large alphabet": pk.Mixture(pk.Categorical(symbols=range(5000))),
    "fixed": pk.Mixture(pk.Gaussian(), fixed=["means", "weights"]),
    "NumPy gamma": pk.HMM(pk.MixtureOf(GammaShape(), 2)),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_step_passes_its_check_and_fails_with_a_doubled_side(name):
    for step in derive(MODELS[name]).steps:
        if step.status is Status.DEFINED:
            continue
        assert step.check(step), step.title
        for index, formula in enumerate(step.formulas):
            first, *rest = formula.parts
            if first != 0:
                formulas = [*step.formulas[:index], Formula(2 * first, *rest), *step.formulas[index + 1 :]]
                assert not replace(step, formulas=formulas).holds, formula


@pytest.mark.parametrize(
    "family",
    [GammaShape(), *(CATALOGUE[name].create_family() for name in ("gamma", "student", "negative binomial"))],
    ids=["NumPy gamma", "gamma", "student", "negative binomial"],
)
def test_an_implicit_equation_plus_one_fails(family):
    step = find_step(family, "Numerical updates")
    assert step.holds
    for formula in step.formulas:
        assert not replace(step, formulas=[Formula(*formula.parts, "+", 1)]).holds


def test_an_equation_at_a_kink_must_change_sign():
    step = find_step(CATALOGUE["laplace"].create_family(), "Numerical updates")
    assert step.holds
    assert "changes sign" in step.reason
    assert not replace(step, formulas=[Formula(*step.formulas[0].parts, "+", 5)]).holds


def test_a_wrong_matrix_rule_fails(monkeypatch):
    monkeypatch.setattr(Det, "fdiff", lambda self, argindex=1: 2 * self * MatrixInverse(self.args[0]))
    clear_cache()
    try:
        failed = [step.title for step in derive(pk.Gaussian()).steps if not step.holds]
    finally:
        clear_cache()
    assert failed == ["Stationary equations", "Updates"]


def derive_truncated_gaussian(slope, initial_value=None):
    y, mu = sympy.symbols("y mu", real=True)
    mass = (sympy.erf(2020 - slope * mu) - sympy.erf(1950 - slope * mu)) * sympy.sqrt(sympy.pi) / 2
    expression, values = sympy.exp(-((y - slope * mu) ** 2)) / mass, initial_value and {mu: [initial_value]}
    return derive(symbolic.Density(expression, y, sympy.Interval(1950, 2020), values=values))


def test_a_density_that_underflows_in_every_example_is_not_checked_and_does_not_fail():
    derivation = derive_truncated_gaussian(slope=2)
    assert derivation.holds
    assert "Stationary equations  [derived: not checked]" in str(derivation)


@pytest.mark.parametrize(("slope", "initial_value"), [(1, None), (2, 990)], ids=["midpoint", "family value"])
def test_a_density_that_underflows_near_one_is_checked_at_typical_values(slope, initial_value):
    derivation = derive_truncated_gaussian(slope, initial_value)
    assert derivation.holds
    assert "not checked" not in str(derivation)
    step = next(step for step in derivation.steps if step.title == "Numerical updates")
    assert not replace(step, formulas=[Formula(*step.formulas[0].parts, "+", 1)]).holds


def test_a_parameter_may_be_named_like_the_lagrangian():
    x, rate = sympy.symbols("x L", positive=True)
    steps = derive(symbolic.Density(rate * sympy.exp(-rate * x), x)).steps
    assert all(step.check(step) for step in steps[1:])


def test_only_d_separated_conditions_can_be_dropped(hmm_chain):
    t, next_observation = hmm_chain.t, [hmm_recursions.OBSERVED[hmm_chain.t + 1]]
    current_state, next_state = equals(hmm_recursions.STATE[t], 1), equals(hmm_recursions.STATE[t + 1], 2)
    assert hmm_chain.can_drop_conditions(
        Probability(next_observation, [current_state, next_state]),
        Probability(next_observation, [next_state]),
    )
    assert not hmm_chain.can_drop_conditions(
        Probability(next_observation, [current_state, next_state]),
        Probability(next_observation, [current_state]),
    )
