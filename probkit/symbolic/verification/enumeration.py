"""Checks of an E-step's formulas against sums over every value of the hidden variables."""

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from sympy import Expr

from probkit._utils.arrays import FloatArray, IntArray
from probkit.symbolic.derivation.model import DensityContext, SymbolicModel
from probkit.symbolic.rendering.document import Formula, Step
from probkit.symbolic.verification.evaluation import Assignment, Evaluator, get_name
from probkit.symbolic.verification.examples import draw_small_example
from probkit.symbolic.verification.formula_check import Check, FormulaCheck
from probkit.symbolic.verification.reference import draw_posterior

#: (rows, components). With five steps, x[t+2:T] spans several observations at two values of t.
_CHAIN_SIZES, _ROW_SIZES = ((5, 2), (3, 3)), ((3, 2), (2, 3))
ENUMERATION_DESCRIPTION = "against the sum over all paths, at T = {}, K = {} and at T = {}, K = {}".format(
    *_CHAIN_SIZES[0], *_CHAIN_SIZES[1]
)

#: (probability, the component at each level of nesting for each row, the tables of indicators).
type Outcome = tuple[float, tuple[IntArray, ...], dict[Expr, FloatArray]]


class Enumeration:
    """The joint distribution of a small example with random densities, one entry for each path."""

    def __init__(self, model: SymbolicModel, row_count: int, component_count: int) -> None:
        rng = np.random.default_rng(row_count)
        self.model, self.row_count = model, row_count
        example = draw_small_example(model, rng, row_count, component_count)
        self.posterior = draw_posterior(example, rng)
        densities = {name: np.exp(logs) for name, logs in self.posterior.log_densities.items()}
        self.values = example.values | self.posterior.tables
        self.values[get_name(model.densities[0][0])] = densities[get_name(model.root.posterior)]
        self.values |= {get_name(c.density): densities[get_name(c.context.posterior)] for c in model.choices}
        self._paths = paths = np.array(list(product(range(component_count), repeat=row_count)))
        rows = np.arange(row_count)
        self._emissions = densities[get_name(model.root.posterior)][rows, paths]
        transitions = self.posterior.transitions[rows[1:], paths[:, :-1], paths[:, 1:]]
        self._priors = self.values[get_name(model.initial)][paths[:, 0]] * transitions.prod(axis=1)

    def compute_marginal(self, assignment: Assignment) -> float:
        """Return the probability of the observations "x" and the hidden components in `assignment`."""
        probabilities = self._priors
        for (name, row), component in assignment.items():
            if row < 1 or (name == "x") != (component is None):
                raise IndexError(f"{name}[{row}] = {component} is not an event.")
            is_observed = component is None
            column = self._emissions[:, row - 1] if is_observed else self._paths[:, row - 1] == component - 1
            probabilities = probabilities * column
        return float(probabilities.sum())

    def enumerate_outcomes(self, context: DensityContext) -> Iterator[Outcome]:
        """Yield each value of the hidden variables from the root down to `context`, given the data."""
        rows, size = np.arange(self.row_count), self.posterior.example.get_shape(context)[-1]
        choice = next(
            (choice for choice in self.model.choices if choice.context.posterior == context.posterior), None
        )
        if choice is None:
            joint = self._priors * self._emissions.prod(axis=1)
            for probability, path in zip(joint / joint.sum(), self._paths, strict=True):
                yield probability, (path,), {context.indicator.base: np.eye(size)[path]}
            return
        conditional = self.posterior.conditionals[get_name(context.posterior)]
        for probability, components, tables in self.enumerate_outcomes(choice.parent):
            for members in map(np.array, product(range(size), repeat=self.row_count)):
                yield (
                    probability * conditional[rows, *components, members].prod(),
                    (*components, members),
                    tables | {choice.indicator.base: np.eye(size)[members]},
                )


class PosteriorChecks:
    """Creates the checks of one model's E-step. Each enumeration is built when a check first needs it."""

    def __init__(self, model: SymbolicModel) -> None:
        self._model = model
        self._create_evaluators = cache(self._create_evaluators)  # type: ignore[method-assign]

    def create_check(
        self, first_row: int = 1, trailing_row_count: int = 0, context: DensityContext | None = None
    ) -> Check:
        """Return a check of formulas about `context`, from `first_row` to T − `trailing_row_count`."""
        level = 0 if context is None else self._model.contexts.index(context)

        @cache
        def verify_parts(parts: tuple[Any, ...]) -> bool:
            for evaluator, ranges in self._create_evaluators(level):
                row = self._model.root.row[0].name
                rows = range(first_row, len(ranges[row]) - trailing_row_count + 1)
                formula_check = FormulaCheck(evaluator, {**ranges, row: rows}, scale=0)
                if not formula_check.verify_formula(Formula(*parts)):
                    return False
            return True

        def check_step(step: Step) -> bool:
            return all(
                isinstance(formula, Formula) and verify_parts(formula.parts) for formula in step.formulas
            )

        return check_step

    def _create_evaluators(self, level: int) -> list[tuple[Evaluator, Mapping[str, range]]]:
        model, context = self._model, self._model.contexts[level]
        chain = model.chain if level == 0 else None
        limits = (*context.limits, *(model.parameters["transitions"].limits if chain else ()))
        evaluators: list[tuple[Evaluator, Mapping[str, range]]] = []
        for sizes in _CHAIN_SIZES if chain else _ROW_SIZES:
            enumeration = Enumeration(model, *sizes)
            evaluator = Evaluator(
                enumeration.values | (chain.compute_tables(enumeration) if chain else {}),
                marginal=enumeration.compute_marginal,
                outcomes=[(weight, tables) for weight, _, tables in enumeration.enumerate_outcomes(context)],
            )
            ranges = {index.name: range(1, evaluator.values[last.name] + 1) for index, _, last in limits}
            evaluators.append((evaluator, ranges))
        return evaluators
