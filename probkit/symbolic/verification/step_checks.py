"""Checks of the likelihood and M-step formulas against `reference` values and a numerical maximum."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from sympy import Expr, Indexed, Symbol

from probkit._utils.arrays import FloatArray
from probkit.symbolic.density.domains import Domain
from probkit.symbolic.derivation.model import SymbolicModel
from probkit.symbolic.rendering.document import Formula
from probkit.symbolic.rendering.notation import Partial
from probkit.symbolic.verification.evaluation import Assignment, Evaluator, get_name
from probkit.symbolic.verification.examples import Example, draw_overlapping_example
from probkit.symbolic.verification.formula_check import Check, FormulaCheck, split_sides
from probkit.symbolic.verification.maximization import TermMaximizer
from probkit.symbolic.verification.reference import Factor, Tables, Term, create_terms, draw_posterior

_SMALL_SIZES = ((5, 2), (4, 3))  # (rows, components) for identities that hold at all parameter values.
_SEARCH_ROW_COUNTS = (40, 40, 200, 200, 200, 800, 800)  # Tried in order until Q has a maximum.
_IDENTITY_TOLERANCE, _OPTIMUM_TOLERANCE = 1e-6, 1e-5


# The step is small enough that finite differences do not straddle a kink of the density.
_create_fine_evaluator = partial(Evaluator, relative_step=1e-5)


class StepChecks:
    """The checks of one model's likelihood and M-step. Each example is drawn when a check first needs it.

    A check raises FloatingPointError if no random example can be evaluated.

    Parameters
    ----------
    model : SymbolicModel
        The model.
    fixed : collection of str
        The names of the parameters that get no update.
    multipliers : mapping of str to sympy.Expr
        The Lagrange multiplier of each free parameter that is a distribution, by the parameter's name.
    """

    def __init__(self, model: SymbolicModel, fixed: Collection[str], multipliers: Mapping[str, Expr]) -> None:
        self._model, self._fixed, self._multipliers = model, fixed, multipliers
        #: Formulas for the complete likelihood, or its logarithm.
        self.likelihood = _create_check(
            lambda formula: _verify_formula(formula, self._complete_data, scale=0)
        )
        #: Formulas that hold at all parameter values.
        self.identity = _create_check(self._verify_identity)
        #: "derivative = expression = 0".
        self.stationary = _create_check(self._verify_stationary)
        #: Formulas that hold at the maximum of Q.
        self.optimum = _create_check(self._verify_at_optimum)
        #: "0 = expression", at the maximum of Q.
        self.root = _create_check(self._verify_root)

    def _verify_identity(self, formula: Formula) -> bool:
        return _verify_formula(formula, self._arbitrary_points)

    def _verify_at_optimum(self, formula: Formula) -> bool:
        return _verify_formula(formula, [self._optimum], _OPTIMUM_TOLERANCE)

    def _verify_stationary(self, formula: Formula) -> bool:
        *identity, relation, zero = formula.parts
        return self._verify_identity(Formula(*identity)) and self._verify_root(
            Formula(*identity[2:], relation, zero)
        )

    def _verify_root(self, formula: Formula) -> bool:
        """Return whether the sides are equal at the maximum, or cross there, as they do at a kink."""
        row_count = self._optimum.values[self._model.root.row[2].name]
        if _verify_formula(formula, [self._optimum], _OPTIMUM_TOLERANCE, row_count):
            return True
        sides, relations = split_sides(formula)
        if relations != ["="]:
            return False
        ranges = _infer_ranges(formula, self._optimum.values)
        indices = {symbol for side in sides for symbol in side.free_symbols if isinstance(symbol, Symbol)}
        sizes = {index: len(ranges[index.name]) for index in indices if index.name in ranges}
        try:
            with np.errstate(all="ignore"):
                below, above = (
                    evaluator.evaluate_table(sides[0], sizes, {})
                    - evaluator.evaluate_table(sides[1], sizes, {})
                    for evaluator in self._optimum_neighbors
                )
        except LookupError, ArithmeticError, TypeError:
            return False
        return bool(np.all(below * above < 0))

    def _draw_example(self, rng: np.random.Generator, row_count: int, component_count: int) -> Example:
        """Draw parameters near one or, if a density is out of range there, near the family's values."""
        example = draw_overlapping_example(self._model, rng, row_count, component_count)
        if _has_finite_densities(example):
            return example
        return draw_overlapping_example(self._model, rng, row_count, component_count, uses_family_values=True)

    @cached_property
    def _small_examples(self) -> list[Example]:
        rng = np.random.default_rng(0)
        examples = [self._draw_example(rng, *sizes) for sizes in _SMALL_SIZES]
        if not (examples := list(filter(_has_finite_densities, examples))):
            raise FloatingPointError("the density of every random example overflows or underflows.")
        return examples

    @cached_property
    def _complete_data(self) -> Sequence[Evaluator]:
        """Evaluators with values for the hidden indicators, and P(x, indicators) from the reference."""
        rng, evaluators = np.random.default_rng(0), []
        for example in self._small_examples * 5:
            indicators, weights = _draw_indicators(example, rng)
            terms = create_terms(example, weights)
            log_joint = sum(term.evaluate({}, term.weights, has_prior=False)[0] for term in terms)
            if abs(log_joint) < 700:
                marginal = self._create_marginal(np.exp(log_joint))
                evaluators.append(_create_fine_evaluator(example.values | indicators, marginal=marginal))
        if not evaluators:
            raise FloatingPointError("the likelihood of every random example overflows or underflows.")
        return evaluators

    def _create_marginal(self, joint: float) -> Callable[[Assignment], float]:
        inputs = frozenset([(get_name(self._model.inputs.symbol),)] if self._model.inputs else [])
        variables = inputs | {("x",), *((table.name,) for table in self._model.hidden)}
        return lambda assignment: {inputs: 1.0, variables: joint}[frozenset(assignment)]

    @cached_property
    def _arbitrary_points(self) -> Sequence[Evaluator]:
        """Evaluators with random multipliers, and distributions that violate their constraints."""
        rng, evaluators = np.random.default_rng(0), []
        for feasible in self._small_examples:
            example = Example(self._model, dict(feasible.values))
            posteriors = draw_posterior(example, rng).tables
            for name, multiplier in self._multipliers.items():
                key = get_name(self._model.parameters[name].symbol)
                table = example.values[key]
                example.values[key] = table * rng.uniform(1.1, 1.5, table.shape)
                example.values[get_name(multiplier)] = rng.uniform(1, 2, table.shape[:-1])
            evaluators.append(self._create_evaluator(example, posteriors))
        return evaluators

    @cached_property
    def _optimum(self) -> Evaluator:
        if self._maximum is None:
            raise FloatingPointError("no random example has a finite maximum of the expected log-likelihood.")
        example, posteriors = self._maximum
        evaluator = self._create_evaluator(example, posteriors)
        for name, multiplier in self._multipliers.items():
            # At the maximum, the derivative of Q with respect to each entry equals the multiplier.
            variable = self._model.parameters[name]
            sizes, table = example.get_index_sizes(variable.limits), example.values[get_name(variable.symbol)]
            gradient = evaluator.evaluate_table(Partial(Symbol("Q"), variable.symbol), sizes, {})
            evaluator.values[get_name(multiplier)] = (gradient * table).sum(-1)
        return evaluator

    @cached_property
    def _maximum(self) -> tuple[Example, Tables] | None:
        """An example whose parameters maximise Q under the posteriors that are returned with it."""
        rng = np.random.default_rng(0)
        for row_count in _SEARCH_ROW_COUNTS:
            example = self._draw_example(rng, row_count, 2)
            posteriors = draw_posterior(example, rng).tables
            best = self._maximize_terms(create_terms(example, posteriors))
            if best is not None and _has_finite_densities(
                example := Example(self._model, example.values | best)
            ):
                return example, posteriors
        return None

    def _maximize_terms(self, terms: list[Term]) -> Tables | None:
        best: Tables = {}
        for term in terms:
            if term.factor.parameters.keys() - self._fixed:
                maximizer = TermMaximizer(term, self._fixed)
                if not maximizer.has_maximum:
                    return None
                best |= {
                    get_name(self._model.parameters[name].symbol): t for name, t in maximizer.best.items()
                }
        return best

    @cached_property
    def _optimum_neighbors(self) -> Sequence[Evaluator]:
        """Evaluators with every scalar parameter just below the maximum, and just above it."""
        values, evaluators = self._optimum.values, []
        for shift in (-_OPTIMUM_TOLERANCE, _OPTIMUM_TOLERANCE):
            shifted = {
                get_name(v.symbol): v.domain.from_unconstrained(
                    v.domain.to_unconstrained(values[get_name(v.symbol)]) + shift
                )
                for v in self._model.parameters.values()
                if isinstance(v.domain, Domain)
            }
            evaluators.append(_create_fine_evaluator(values | shifted))
        return evaluators

    def _create_evaluator(self, example: Example, posteriors: Tables) -> Evaluator:
        terms = create_terms(example, posteriors)

        def compute_objective(values: Mapping[str, Any]) -> float:
            return sum(term.evaluate_at(values) for term in terms)

        def compute_lagrangian(values: Mapping[str, Any]) -> float:
            return compute_objective(values) + sum(
                np.sum(
                    values[get_name(multiplier)]
                    * (1 - values[get_name(self._model.parameters[name].symbol)].sum(-1))
                )
                for name, multiplier in self._multipliers.items()
            )

        objectives = {"Q": compute_objective, "L": compute_lagrangian, "J": lambda v: -compute_objective(v)}
        return _create_fine_evaluator(example.values | posteriors | objectives)


def _create_check(verify_formula: Callable[[Formula], bool]) -> Check:
    """Return a check that applies `verify_formula` once to each distinct formula."""
    verify_parts = cache(lambda parts: verify_formula(Formula(*parts)))
    return lambda step: all(isinstance(f, Formula) and verify_parts(f.parts) for f in step.formulas)


def _verify_formula(
    formula: Formula,
    evaluators: Sequence[Evaluator],
    tolerance: float = _IDENTITY_TOLERANCE,
    scale: float = 1,
) -> bool:
    return all(
        FormulaCheck(evaluator, _infer_ranges(formula, evaluator.values), tolerance, scale).verify_formula(
            formula
        )
        for evaluator in evaluators
    )


def _infer_ranges(formula: Formula, values: Mapping[str, Any]) -> dict[str, range]:
    """Return, for each index, the range of the longest axis that it indexes in `formula`."""
    sizes: dict[str, int] = {}
    for entry in {entry for side in split_sides(formula)[0] for entry in side.atoms(Indexed)}:
        for index, size in zip(entry.indices, np.shape(values.get(get_name(entry), ())), strict=False):
            if index.is_Symbol and index.name not in values:
                sizes[index.name] = max(size, sizes.get(index.name, 0))
    return {name: range(1, size + 1) for name, size in sizes.items()}


def _has_finite_densities(example: Example) -> bool:
    """Return whether every density, as the steps print it, is positive and finite in floating point."""
    factors = (Factor(example, leaf.density, leaf.context.limits) for leaf in example.model.leaves)
    return all(np.isfinite(factor.compute_logs({})).all() for factor in factors)


def _draw_indicators(example: Example, rng: np.random.Generator) -> tuple[Tables, Tables]:
    """Return random hidden indicators, and their products under the names of the products' expectations."""
    model, root = example.model, example.model.root

    def draw_one_hot(shape: tuple[int, ...]) -> FloatArray:
        return np.eye(shape[-1])[rng.integers(shape[-1], size=shape[0])]

    states = draw_one_hot(example.get_shape(root))
    indicators, products = {get_name(root.indicator): states}, {get_name(root.posterior): states}
    if model.chain:
        products[model.chain.xi.name] = np.einsum("ti,tj->tij", np.roll(states, 1, axis=0), states)
    for choice in reversed(model.choices):
        members = indicators[get_name(choice.indicator)] = draw_one_hot(example.get_shape(choice.context))
        parents = products[get_name(choice.parent.posterior)]
        products[get_name(choice.context.posterior)] = np.einsum("n...,nm->n...m", parents, members)
    return indicators, products
