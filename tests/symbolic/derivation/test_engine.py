import numpy as np
import pytest
import sympy
from hmmlearn.hmm import CategoricalHMM
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.mixture import GaussianMixture

import probkit as pk
from probkit import symbolic
from probkit.symbolic import Status, derive
from probkit.symbolic.derivation.engine import DerivationEngine
from probkit.symbolic.rendering.notation import Det, MatrixInverse, Outer, Quadratic
from probkit.symbolic.rendering.text import to_greek
from probkit.symbolic.verification.evaluation import Evaluator
from probkit.symbolic.verification.examples import draw_example
from tests.families.catalogue import Exponential
from tests.symbolic.catalogue import CATALOGUE


def evaluate_derived_updates(estimator, seed, **sizes):
    """Return a random example, and the values of the derived updates on it."""
    engine = DerivationEngine(estimator)
    model = engine.model
    example = draw_example(
        model, np.random.default_rng(seed), {s: sizes[s.name] for s in model.sizes if s.name in sizes}
    )
    evaluator, results, updated_tables = example.create_evaluator(), {}, {}
    for name, update in engine.create_derivation().updates.items():
        variable = model.parameters[name]
        results[name] = evaluator.evaluate_table(
            update, example.get_index_sizes(variable.limits), updated_tables
        )
        updated_tables[getattr(variable.symbol, "base", variable.symbol)] = results[name]
    return example, results


@given(st.integers(0, 2**32), st.integers(2, 9), st.integers(1, 3), st.integers(2, 4))
def test_baum_welch_formulas_match_hmmlearn(seed, length, n_states, n_symbols):
    example, derived = evaluate_derived_updates(
        pk.HMM(pk.Categorical()), seed, T=length, K=n_states, V=n_symbols
    )
    reference = CategoricalHMM(n_states, n_features=n_symbols, n_iter=1, init_params="")
    initial = example.parameters
    reference.startprob_, reference.transmat_, reference.emissionprob_ = (
        initial["start"],
        initial["transitions"],
        initial["probs"],
    )
    reference.fit(example.X[:, None])
    assert_allclose(derived["start"], reference.startprob_, atol=1e-12)
    assert_allclose(derived["transitions"], reference.transmat_, atol=1e-12)
    assert_allclose(derived["probs"], reference.emissionprob_, atol=1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_gaussian_formulas_match_scikit_learn(covariance_type):
    example, derived = evaluate_derived_updates(
        pk.Mixture(pk.Gaussian(covariance_type=covariance_type)), 0, D=3
    )
    initial = example.parameters
    precisions = (
        np.linalg.inv(initial["covariances"])
        if covariance_type in ("full", "tied")
        else 1 / initial["covariances"]
    )
    initial_keywords = {
        "weights_init": initial["weights"],
        "means_init": initial["means"],
        "precisions_init": precisions,
    }
    reference = GaussianMixture(
        3, covariance_type=covariance_type, max_iter=1, reg_covar=0, random_state=0, **initial_keywords
    )
    reference.fit(example.X)
    for name, value in derived.items():
        assert_allclose(value, getattr(reference, f"{name}_"), atol=1e-10)


def test_matrix_rules_match_differentiation_entry_by_entry():
    v, S = sympy.symbols("v S")
    vector, matrix = sympy.Matrix(sympy.symbols("v:3")), sympy.Matrix(3, 3, sympy.symbols("s:9"))
    symmetric = dict(zip(matrix, [4, 1, 2, 1, 5, 3, 2, 3, 9], strict=True))

    def expand_matrices(expr):
        if expr.is_Mul:
            factors = sorted(
                map(expand_matrices, expr.args), key=lambda part: getattr(part, "shape", ()) == (3, 1)
            )
            return sympy.prod(factors)
        substitutions = {v: vector, S: matrix, Outer(v): vector * vector.T, MatrixInverse(S): matrix.inv()}
        return substitutions.get(expr, expr)

    quadratic = (vector.T * matrix * vector)[0]
    for rule, expected in [
        (Quadratic(v, S).diff(v), quadratic.diff(vector)),
        (Quadratic(v, S).diff(S), quadratic.diff(matrix)),
        (sympy.log(Det(S)).diff(S), sympy.log(matrix.det()).diff(matrix)),
    ]:
        assert (expand_matrices(rule) - expected).subs(symmetric).expand().is_zero_matrix


def test_updates_keep_every_size_as_a_symbol():
    updates = derive(pk.HMM(pk.Categorical()), inputs=True).updates
    assert list(updates) == ["start", "transitions", "probs"]
    assert "T" in {str(symbol) for symbol in updates["transitions"].free_symbols}


def test_recursions_are_labelled_as_stated_and_updates_as_derived():
    derivation = derive(pk.HMM(pk.Poisson()))
    status = {step.title: step.status for step in derivation.steps}
    assert status["Backward recursion"] is status["Forward recursion"] is Status.STATED
    assert status["Updates"] is Status.DERIVED
    assert derivation.holds


def test_inputs_are_inferred_from_the_hmm_parameters():
    stacked = pk.HMM(pk.Poisson(), transitions=np.full((3, 2, 2), 0.5))
    for model in (stacked, pk.HMM(pk.Poisson(), input_symbols=["a", "b"])):
        assert "with inputs" in derive(model).title
    assert "with inputs" not in derive(pk.HMM(pk.Poisson())).title


def test_fixed_parameters_get_no_update():
    assert list(derive(pk.Mixture(pk.Gaussian(), fixed=["means"])).updates) == ["weights", "covariances"]


@pytest.mark.parametrize("name", CATALOGUE)
def test_a_density_has_a_closed_form_exactly_where_textbooks_give_one(name):
    family = CATALOGUE[name].create_family()
    derivation = derive(family)
    assert (not derivation.equations) == CATALOGUE[name].has_closed_form
    assert ("No closed form" in str(derivation)) != CATALOGUE[name].has_closed_form
    assert derivation.updates.keys() | derivation.equations.keys() == {"weights", *family.parameters}


@pytest.mark.parametrize("name", ["gamma", "beta", "weibull", "student", "negative binomial", "skew normal"])
def test_the_equations_shown_for_a_numerical_update_hold_at_the_fitted_values(name):
    entry, k = CATALOGUE[name], sympy.Symbol("k", integer=True)
    data = entry.create_distribution(*entry.true_parameters).rvs(100, random_state=0)
    fitted = pk.Mixture(entry.create_family(), 1).fit(data).components_.parameters
    derivation = derive(entry.create_family())

    def compute_residuals(scale):
        values = {to_greek(key): scale * value for key, value in fitted.items()}
        evaluator = Evaluator(values | {"N": 100, "x": 1.0 * data, "γ": np.ones((100, 1))})
        bindings = dict.fromkeys([k, sympy.Symbol("j", integer=True)], 1)
        return np.abs([evaluator(equation, bindings) for equation in derivation.equations.values()])

    assert (compute_residuals(1) < 1e-4 * compute_residuals(1.1)).all()


def test_the_admissible_root_of_a_quadratic_is_selected():
    x, theta = sympy.symbols("x theta", positive=True)
    lindley = symbolic.Density(theta**2 / (1 + theta) * (1 + x) * sympy.exp(-theta * x), x)
    data = np.array([1.0, 2.0, 6.0])
    update = derive(lindley).updates["theta"]
    value = Evaluator({"N": 3, "x": data, "γ": np.ones((3, 1))})(update, {sympy.Symbol("k", integer=True): 1})
    textbook = (-2 + np.sqrt(2**2 + 8 * 3)) / (2 * 3)
    assert_allclose([value, pk.Mixture(lindley, 1).fit(data).components_.parameters["theta"][0]], textbook)


def test_a_parameter_name_does_not_collide_with_a_table_or_an_index():
    x, a, t = sympy.symbols("y a t", positive=True)
    family = symbolic.Density(x ** (a - 1) * sympy.exp(-x / t) / (sympy.gamma(a) * t**a), x)
    assert symbolic.check(pk.HMM(family))


def test_a_new_family_needs_only_its_density():
    class Rates(Exponential):
        """A separate class, so that registering it affects no other test."""

    with pytest.raises(TypeError, match="Rates has no symbolic density"):
        derive(Rates())

    @symbolic.density_of.register
    def _(family: Rates, at):
        x, rate = at.data(symbolic.Domain(low=0)), at.parameter("rates", "λ", symbolic.Domain(low=0))
        return rate * sympy.exp(-rate * x)

    assert symbolic.check(pk.HMM(Rates()))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: derive(pk.Gaussian), "expected a Mixture"),
        (lambda: derive(pk.Mixture(pk.Gaussian)), "with the parentheses"),
        (lambda: derive(pk.Mixture(pk.Gaussian(), fixed=["mean"])), "fixed names 'mean'"),
        (lambda: derive(pk.KMeans(), inputs=True), "only an HMM has inputs"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
