"""The symbolic structure of mixtures, HMMs and k-means: hidden variables, and the steps before the M-step."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sympy import Expr, IndexedBase, Product, S, Sum, Symbol, exp

from probkit.cluster.kmeans import KMeans
from probkit.families import Family
from probkit.hmm import HMM
from probkit.mixture import Mixture
from probkit.symbolic.density.domains import REAL, Structured
from probkit.symbolic.derivation.densities import add_family
from probkit.symbolic.derivation.hmm_recursions import INPUT, STATE, HMMRecursions
from probkit.symbolic.derivation.model import (
    DensityContext,
    SymbolicModel,
    Variable,
    normalize_over,
    prime_limit,
    split_density,
)
from probkit.symbolic.derivation.rules import Limit, Terms, format_sums
from probkit.symbolic.rendering.document import Formula, Status, Step
from probkit.symbolic.rendering.notation import ArgMin, Expectation, Indicator, Probability, equals
from probkit.symbolic.rendering.text import to_greek
from probkit.symbolic.verification.enumeration import PosteriorChecks
from probkit.symbolic.verification.evaluation import get_name
from probkit.symbolic.verification.formula_check import zip_checks

type Estimator = Mixture | HMM | KMeans

_EXAMPLE_ROW_COUNT, _EXAMPLE_COMPONENT_COUNT = 24, 3
_DATA = IndexedBase("x")
_ENUMERATION_NOTE = "Checked: against the sum over all values of the hidden variables, on small examples."


@dataclass
class Structure:
    """A symbolic model, with the steps that define it and the steps of its E-step."""

    title: str
    model: SymbolicModel
    introduction: Step
    expectation_steps: list[Step]
    #: The objective that the M-step minimises, if the model has no likelihood.
    cost: Terms | None = None


def to_estimator(model: Any) -> Estimator:
    """Validate the type of `model`, and wrap a family in a `Mixture`."""
    if isinstance(model, Family):
        return Mixture(model)
    if not isinstance(model, Mixture | HMM | KMeans):
        raise TypeError(
            f"expected a Mixture, an HMM, a KMeans or a family such as Gaussian(); got {model!r}."
        )
    return model


def create_structure(estimator: Estimator, inputs: bool | None) -> Structure:
    """Create the structure of `estimator`. If `inputs` is None, infer it from the HMM's parameters."""
    if inputs and not isinstance(estimator, HMM):
        raise ValueError(f"inputs=True, but only an HMM has inputs; got a {type(estimator).__name__}.")
    if isinstance(estimator, KMeans):
        return _create_kmeans_structure()
    if not isinstance(estimator.family, Family):
        raise TypeError(
            f"family must be an instance such as Gaussian(), with the parentheses; got {estimator.family!r}."
        )
    model = SymbolicModel(
        frozenset(to_greek(name.rpartition("__")[2]) for name in estimator.family.checked().parameters)
    )
    if isinstance(estimator, Mixture):
        return _create_mixture_structure(estimator, model)
    if inputs is None:
        has_symbols = getattr(estimator, "input_symbols_", estimator.input_symbols) is not None
        inputs = has_symbols or np.asarray(estimator.transitions).ndim == 3
    return _create_hmm_structure(estimator, model, inputs)


def _create_root_limits(
    model: SymbolicModel, row_letters: str, row_size: str, component_letters: str
) -> tuple[Limit, Limit]:
    """Declare the limits of the rows and of the components, which must be the first two sizes."""
    row = model.create_limit(row_letters, row_size, _EXAMPLE_ROW_COUNT)
    return row, model.create_limit(component_letters, "K", _EXAMPLE_COMPONENT_COUNT)


def _create_mixture_structure(estimator: Mixture, model: SymbolicModel) -> Structure:
    row, component = _create_root_limits(model, "nih", "N", "kjc")
    n, k = row[0], component[0]
    z, gamma = model.create_table("z"), model.create_table("γ")
    context = model.root = DensityContext(model, row, (component,), z[n, k], gamma[n, k])
    weight = model.initial = context.parameter(
        "weights", "π", Structured.SIMPLEX, pseudocount=estimator.pseudocount
    )
    model.hidden.append(z)
    model.posteriors[z[n, k]] = gamma[n, k]
    model.marginals[gamma] = lambda row: S.One
    model.factors.append(Product(weight ** z[n, k], component, row))
    density = context.add_emission(add_family(estimator.family, context))
    member_steps = _create_member_steps(model)
    model.expectations.append((gamma[n, k], normalize_over(weight * density, component)))
    assignment = equals(IndexedBase("Z")[n], k)
    introduction = Step(
        "Model",
        f"Each of N rows has a hidden component Z, one of K; z[{n},{k}] is 1 if row {n} has component {k}. "
        + _format_legend(model),
        Status.DEFINED,
        [
            Formula(weight, "=", Probability([assignment])),
            *_create_density_formulas(model, Probability([_DATA[n]], [assignment])),
        ],
    )
    sides = Expectation(z[n, k]), Probability([assignment], [_DATA[n]]), model.expectations[-1][1]
    posterior = Formula.join_terms(gamma[n, k], "=", sides)
    reason = f"Bayes' rule, at the old parameters. {_ENUMERATION_NOTE}"
    step = Step("E-step", reason, Status.STATED, [posterior], check=PosteriorChecks(model).create_check())
    title = f"EM for a mixture: {_format_family_name(estimator.family)} components"
    return Structure(title, model, introduction, [step, *member_steps])


def _create_hmm_structure(estimator: HMM, model: SymbolicModel, has_inputs: bool) -> Structure:
    row, component = _create_root_limits(model, "tnh", "T", "kcr")
    (t, _, length), (k, _, state_count) = row, component
    source, target = ((model.create_index(letters), S.One, state_count) for letters in ("ih", "jl"))
    i, j, later_steps = source[0], target[0], (t, S(2), length)
    y, gamma, xi, alpha, beta, a = map(model.create_table, "yγξαβa")
    context = model.root = DensityContext(model, row, (component,), y[t, k], gamma[t, k])
    start = model.initial = context.parameter(
        "start", "π", Structured.SIMPLEX, pseudocount=estimator.pseudocount
    )
    pair, transition_limits, input_description = y[t - 1, i] * y[t, j], [source, target], ""
    conditions = [equals(STATE[t - 1], i)]
    transition = step_transition = a[i, j]
    if has_inputs:
        transition_limits.insert(0, model.create_limit("uq", "U", 2))
        u, z = transition_limits[0][0], model.create_table("z")
        transition, step_transition = a[u, i, j], model.create_table("A")[t, i, j]
        model.inputs = Variable(z[t, u], (row, transition_limits[0]), Structured.ONE_HOT)
        conditions.append(equals(INPUT[t], u))
        input_description = (
            f"An observed input Z, one of U, selects the transition matrix of each step; z[{t},{u}] is its "
            "indicator, and every probability is conditional on the inputs. "
        )
    prior = model.create_constant("κ", estimator.pseudocount, "a")
    model.parameters["transitions"] = Variable(
        transition, tuple(transition_limits), Structured.SIMPLEX, pseudocount=prior
    )
    model.hidden.append(y)
    model.posteriors |= {y[1, k]: gamma[1, k], y[t, k]: gamma[t, k], pair: xi[t, i, j]}
    model.marginals |= {gamma: lambda step: S.One, xi: lambda step, state: gamma[step - 1, state]}
    exponent = pair * (model.inputs.symbol if model.inputs else 1)
    model.factors += [
        Product(start ** y[1, k], component),
        Product(transition**exponent, *reversed(transition_limits), later_steps),
    ]
    density = context.add_emission(add_family(estimator.family, context))
    formulas = [
        Formula(start, "=", Probability([equals(STATE[1], k)])),
        Formula(transition, "=", Probability([equals(STATE[t], j)], conditions)),
        *_create_density_formulas(model, Probability([_DATA[t]], [equals(STATE[t], k)])),
    ]
    member_steps = _create_member_steps(model)
    if model.inputs:
        selected = Sum(model.inputs.symbol * transition, transition_limits[0])
        model.expectations.append((step_transition, selected))
        formulas.insert(2, Formula(step_transition, "=", selected, note=f"the transition matrix at step {t}"))
    likelihood = Symbol(model.create_name("p", "x"))
    tables = start.base, step_transition, density.base, y, alpha, beta, gamma, xi
    chain = model.chain = HMMRecursions(t, i, j, length, state_count, *tables, likelihood)
    model.expectations += chain.create_definitions()
    introduction = Step(
        "Model",
        f"The latent variables are the states Y of T steps, each one of K; y[{t},{k}] is 1 if step {t} has "
        f"state {k}. {input_description}{_format_legend(model)}",
        Status.DEFINED,
        formulas,
    )
    family_name = _format_family_name(estimator.family)
    title = f"Baum-Welch for an HMM{' with inputs' * has_inputs}: {family_name} emissions"
    return Structure(title, model, introduction, [*chain.create_steps(PosteriorChecks(model)), *member_steps])


def _create_kmeans_structure() -> Structure:
    model = SymbolicModel()
    row, component = _create_root_limits(model, "n", "N", "k")
    z = model.create_table("z")[row[0], component[0]]
    context = model.root = DensityContext(model, row, (component,), z, z)
    d = context.columns()
    square = (context.data(REAL, d) - context.parameter("cluster_centers", "μ", REAL, d)) ** 2
    context.add_leaf(Product(exp(-square), d))  # J is minus the complete log-likelihood under this density.
    cost: Terms = {(z, (row, component, d)): square}
    other_index, _, last = prime_limit(component)
    nearest = Indicator(
        component[0], ArgMin(Sum(square.xreplace({component[0]: other_index}), d), other_index, last)
    )
    model.expectations.append((z, nearest))
    introduction = Step(
        "Objective",
        "Each of N points belongs to one of K clusters; z[n,k] is 1 if point n is in cluster k. "
        + _format_legend(model),
        Status.DEFINED,
        [Formula(Symbol("J"), "=", *format_sums(cost))],
    )
    step = Step(
        "Assignment",
        "With the centres fixed, each point adds one term to J, and selects the minimum of K candidates.",
        Status.DEFINED,
        [Formula(z, "=", nearest)],
    )
    return Structure("Lloyd's algorithm for k-means", model, introduction, [step], cost)


def _create_density_formulas(model: SymbolicModel, conditional: Expr) -> list[Formula]:
    """Return the formulas that define the emission density f and the density of each member."""
    (abbreviation, density), *member_densities = model.densities
    return [
        Formula(abbreviation, "=", *Formula.join_terms(conditional, "·", split_density(density)).parts),
        *(Formula(left, "=", right) for left, right in member_densities),
    ]


def _create_member_steps(model: SymbolicModel) -> list[Step]:
    """Return the E-step of the nested mixtures. Call it before other expectations are added."""
    indicators = {posterior: product for product, posterior in model.posteriors.items()}
    formulas = [
        Formula(left, "=", Expectation(indicators[left]), "=", right) for left, right in model.expectations
    ]
    reason = (
        f"Bayes' rule again, where s indicates the hidden member that generated the row. {_ENUMERATION_NOTE}"
    )
    checks = PosteriorChecks(model)
    check = zip_checks(*(checks.create_check(context=choice.context) for choice in model.choices))
    return [Step("E-step for the members", reason, Status.STATED, formulas, check=check)] if formulas else []


def _format_legend(model: SymbolicModel) -> str:
    """Return the sentences that explain the symbols of the parameters and of one-hot data."""
    names = ", ".join(f"{get_name(variable.symbol)} ({name})" for name, variable in model.parameters.items())
    one_hot = [get_name(data.symbol) for data in model.data.values() if data.domain is Structured.ONE_HOT]
    encoding = "".join(f" In {name}, a row is 1 at the observed symbol and 0 elsewhere." for name in one_hot)
    return f"To be fitted: {names}.{encoding}"


def _format_family_name(family: Family) -> str:
    covariance_type = getattr(family, "covariance_type", None)
    return type(family).__name__ + (f" ({covariance_type})" if covariance_type else "")
