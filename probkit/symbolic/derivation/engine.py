"""Derivation of the EM updates from a complete likelihood, with symbolic sizes."""

from functools import cached_property
from typing import Any

import numpy as np
import sympy
from sympy import Add, Dummy, Expr, Indexed, Mul, S, Sum, Symbol

from probkit._utils.errors import format_values
from probkit.symbolic.density.domains import UNIT, Domain, Structured
from probkit.symbolic.derivation import rules, solving
from probkit.symbolic.derivation.model import Variable, prime_limit
from probkit.symbolic.derivation.rules import Terms
from probkit.symbolic.derivation.structures import Estimator, create_structure, to_estimator
from probkit.symbolic.rendering.document import Derivation, Formula, Status, Step
from probkit.symbolic.rendering.notation import (
    Cases,
    DensityWithLog,
    MatrixInverse,
    OrderedProduct,
    Partial,
    Probability,
)
from probkit.symbolic.verification.evaluation import get_indices, get_name
from probkit.symbolic.verification.examples import Example, draw_example
from probkit.symbolic.verification.step_checks import StepChecks

_MATRIX_RULES = (
    " With S the inverse of C, three matrix rules apply: vᵀSv has the derivative 2Sv with respect "
    "to v and vvᵀ with respect to S, and log det S has the derivative C."
)


def derive(model: Any, *, inputs: bool | None = None) -> Derivation:
    """Derive the EM updates of a model, step by step.

    Parameters in the model's `fixed` get no update, and its pseudocounts become a prior.

    Parameters
    ----------
    model : Mixture, HMM, KMeans or Family
        The model, which need not be fitted. A family is treated as a mixture of that family.
    inputs : bool, optional
        Whether an HMM has inputs. By default it has them if it has `input_symbols`, or a transition
        matrix for each input.

    Returns
    -------
    Derivation
        The steps, the closed-form updates, and the equations of the parameters without a closed form.
    """
    return DerivationEngine(to_estimator(model), inputs).create_derivation()


class DerivationEngine:
    """The steps common to all models: take logarithms and expectations, differentiate, and solve."""

    def __init__(self, estimator: Estimator, inputs: bool | None = None) -> None:
        structure, fixed = create_structure(estimator, inputs), getattr(estimator, "fixed", ())
        self.structure, self.model = structure, structure.model
        self.fixed = {fixed} if isinstance(fixed, str) else set(fixed or ())
        if unknown := sorted(self.fixed - self.model.parameters.keys(), key=str):
            raise ValueError(
                f"fixed names {format_values(unknown)}, but the parameters are "
                f"{format_values(self.model.parameters)}."
            )
        self.free = {
            name: variable for name, variable in self.model.parameters.items() if name not in self.fixed
        }
        self._multipliers = {
            name: self._create_multiplier(variable)
            for name, variable in self.free.items()
            if variable.domain is Structured.SIMPLEX
        }
        self._checks = StepChecks(self.model, self.fixed, self._multipliers)

    def create_derivation(self) -> Derivation:
        """Derive all steps. Their checks run later, on first access."""
        steps = [self.structure.introduction]
        if self.structure.cost is None:
            objective, label = self._append_likelihood_steps(steps), Symbol("Q")
        else:
            objective, label = self.structure.cost, Symbol("J")
            steps += self.structure.expectation_steps
        multipliers = self._multipliers
        if multipliers:
            steps.append(self._create_lagrangian_step(label, multipliers))
            label = Symbol("L")
        derivatives = {
            name: _differentiate_terms(objective, variable) for name, variable in self.free.items()
        }
        gradients = {name: self._sum_terms(derivative) for name, derivative in derivatives.items()}
        if self.free:
            steps.append(self._create_stationary_step(label, gradients, multipliers))
        updates = self._solve_distributions(derivatives, multipliers, steps)
        names = {variable.symbol: name for name, variable in self.free.items() if name not in multipliers}
        solution = solving.solve_equations(
            {symbol: gradients[name] for symbol, name in names.items()},
            self._is_admissible,
            self.model.marginals,
        )
        updates |= {names[symbol]: value for symbol, value in solution.values.items()}
        equations = {names[symbol]: value for symbol, value in solution.equations.items()}
        return Derivation(
            self.structure.title, steps + self._create_update_steps(updates, equations), updates, equations
        )

    def _append_likelihood_steps(self, steps: list[Step]) -> Terms:
        """Append the steps up to the expected log-likelihood, and return its terms."""
        model = self.model
        conditions = [Symbol(get_name(model.inputs.symbol))] if model.inputs else []
        joint = Probability([Symbol("x"), *(Symbol(table.name) for table in model.hidden)], conditions)
        logs = rules.expand_log_product(model.factors, model.hidden)
        expected = {(model.posteriors[weight], limits): body for (weight, limits), body in logs.items()}
        prior = {
            (v.pseudocount, v.limits): _create_log_prior(v)
            for v in model.parameters.values()
            if v.pseudocount
        }
        reason = (
            "The logarithm is linear in the products of indicators, so each is replaced by its expectation."
        )
        if prior:
            reason += " Each pseudocount κ adds the logarithm of a Dirichlet prior."
        steps += [
            Step(
                "Complete likelihood",
                "An indicator in an exponent selects the factor that applies; the others equal 1. "
                "Checked: against the model's definitions, for random values of the hidden variables.",
                Status.STATED,
                [Formula.join_terms(joint, "·", model.factors)],
                check=self._checks.likelihood,
            ),
            Step(
                "Complete log-likelihood",
                "Products become sums, and exponents become factors.",
                Status.DERIVED,
                [Formula.join_terms(sympy.log(joint), "+", rules.format_sums(logs))],
                check=self._checks.likelihood,
            ),
            *self.structure.expectation_steps,
            Step(
                "Expected log-likelihood",
                reason,
                Status.DERIVED,
                [Formula.join_terms(Symbol("Q"), "+", rules.format_sums(expected | prior))],
                check=self._checks.identity,
            ),
        ]
        return expected | prior

    def _create_multiplier(self, variable: Variable) -> Expr:
        table = self.model.create_table("η", get_name(variable.symbol))
        row = get_indices(variable.symbol)[:-1]
        return table[row] if row else Symbol(table.name)

    def _create_lagrangian_step(self, objective: Symbol, multipliers: dict[str, Expr]) -> Step:
        terms = [objective]
        for name, multiplier in multipliers.items():
            *rows, last = self.free[name].limits
            terms += rules.format_sums({(multiplier, tuple(rows)): 1 - Sum(self.free[name].symbol, last)})
        reason = "Each distribution must sum to one, and gets a multiplier η."
        formula = Formula.join_terms(Symbol("L"), "+", terms)
        return Step("Lagrangian", reason, Status.DERIVED, [formula], check=self._checks.identity)

    def _sum_terms(self, terms: Terms) -> Expr:
        marginals = self.model.marginals
        sums = [
            rules.simplify_sum(weight * body, limits, marginals) for (weight, limits), body in terms.items()
        ]
        return Add(*sums)

    def _create_stationary_step(
        self, label: Symbol, gradients: dict[str, Expr], multipliers: dict[str, Expr]
    ) -> Step:
        formulas = []
        reason = "Differentiate with respect to one entry. Each sum over its indices keeps one term."
        for name, variable in self.free.items():
            is_matrix = variable.domain is Structured.COVARIANCE
            left = Partial(label, MatrixInverse(variable.symbol) if is_matrix else variable.symbol)
            terms = rules.split_long_sums(gradients[name] - multipliers.get(name, 0))
            formulas.append(Formula(*Formula.join_terms(left, "+", terms).parts, "=", 0))
        if any(
            gradient.has(MatrixInverse) or self.free[name].entry_shape for name, gradient in gradients.items()
        ):
            reason += _MATRIX_RULES
        return Step("Stationary equations", reason, Status.DERIVED, formulas, check=self._checks.stationary)

    def _solve_distributions(
        self, derivatives: dict[str, Terms], multipliers: dict[str, Expr], steps: list[Step]
    ) -> dict[str, Expr]:
        """Return the updates of the simplex parameters, and append the step for their multipliers."""
        updates, formulas = {}, []
        for name, multiplier in multipliers.items():
            entry, last = self.free[name].symbol, self.free[name].limits[-1]
            counts = {key: sympy.cancel(body * entry) for key, body in derivatives[name].items()}
            if any(count.has(entry) for count in counts.values()):
                raise NotImplementedError(f"{name} is a distribution, so the density must be a power of it.")
            primed_limit = prime_limit(last)
            renamed = {last[0]: primed_limit[0]}
            row = {
                (weight.xreplace(renamed), (*limits, primed_limit)): count.xreplace(renamed)
                for (weight, limits), count in counts.items()
            }
            count, total = self._sum_terms(counts), self._sum_terms(row)
            updates[name] = count / total
            unsimplified = Add(*rules.format_sums(row))
            formulas += [
                Formula(OrderedProduct(multiplier, entry), "=", count),
                Formula(multiplier, "=", *[unsimplified, "="] * (unsimplified != total), total),
            ]
        if formulas:
            reason = (
                "Multiply each equation by its parameter, then sum over the distribution, whose sum is one."
            )
            steps.append(Step("Multipliers", reason, Status.DERIVED, formulas, check=self._checks.optimum))
        return updates

    def _create_update_steps(self, updates: dict[str, Expr], equations: dict[str, Expr]) -> list[Step]:
        steps = []
        if updates:
            reason = "Solve for one parameter at a time."
            if any(update.has(*(v.symbol for v in self.free.values())) for update in updates.values()):
                reason += " A parameter on the right has its new value."
            if self.fixed:
                reason += f" Held fixed: {', '.join(sorted(self.fixed))}."
            formulas = [
                Formula(self.free[name].symbol, "=", update, note=name) for name, update in updates.items()
            ]
            steps.append(Step("Updates", reason, Status.DERIVED, formulas, check=self._checks.optimum))
        if equations:
            reason = f"No closed form was found for {', '.join(equations)}."
            if any(leaf.density.has(DensityWithLog) for leaf in self.model.leaves):
                reason += (
                    " A fit solves numerically, by Newton steps, with backtracking so that Q never decreases."
                )
            if any(equation.has(sympy.sign, Cases) for equation in equations.values()):
                reason += " If the maximum is at a kink, the right side changes sign there instead."
            formulas = [
                Formula.join_terms(0, "+", rules.split_long_sums(equation), note=name)
                for name, equation in equations.items()
            ]
            steps.append(Step("Numerical updates", reason, Status.DERIVED, formulas, check=self._checks.root))
        return steps

    @cached_property
    def _example(self) -> Example:
        return draw_example(self.model, np.random.default_rng(0))

    def _is_admissible(self, unknown: Expr, root: Expr) -> bool:
        """Return whether `root` is inside the domain of `unknown` on a random example."""
        domain = next(variable.domain for variable in self.free.values() if variable.symbol == unknown)
        with np.errstate(all="ignore"):
            value = self._example.create_evaluator()(root, dict.fromkeys(get_indices(unknown), 1))
        return isinstance(domain, Domain) and np.isrealobj(value) and bool(domain.is_interior(value))


def _create_log_prior(variable: Variable) -> Expr:
    entry = variable.symbol
    return sympy.log(entry) + (sympy.log(1 - entry) if variable.domain == UNIT else 0)


def _differentiate_terms(objective: Terms, variable: Variable) -> Terms:
    """Differentiate `objective` with respect to one entry, or to the inverse of a covariance.

    sympy's derivative is silently wrong if the entry's index is also a summation index. With a new index,
    the derivative is a Kronecker delta that cancels the sum, so this function drops the sum directly.
    """
    entry, entry_indices, unknown = variable.symbol, set(get_indices(variable.symbol)), Dummy(real=True)
    placeholder, original = unknown, entry
    if variable.domain is Structured.COVARIANCE:
        placeholder, original = MatrixInverse(unknown), MatrixInverse(entry)
    derivatives: Terms = {}
    for (weight, limits), body in objective.items():
        occurrences = {indexed for indexed in body.atoms(Indexed) if get_name(indexed) == get_name(entry)}
        if occurrences - {entry} or any(total.has(entry) for total in body.atoms(Sum)):
            raise NotImplementedError(
                f"{get_name(entry)} must occur with its declared indices, and in no sum, in a log-density."
            )
        if body.has(entry):
            derivative = body.xreplace({entry: placeholder}).diff(unknown).xreplace({unknown: original})
            key = weight, tuple(limit for limit in limits if limit[0] not in entry_indices)
            derivatives[key] = derivatives.get(key, S.Zero) + derivative
    return {key: _simplify_derivative(derivative) for key, derivative in derivatives.items()}


def _simplify_derivative(expr: Expr) -> Expr:
    """Extract common factors, and absorb a leading minus sign into a difference if there is one."""
    expr = sympy.factor_terms(expr)
    factors = list(Mul.make_args(expr))
    for index, factor in enumerate(factors):
        is_difference = factor.is_Add and len({term.could_extract_minus_sign() for term in factor.args}) == 2
        if is_difference and factors[0].is_Number and factors[0] < 0:
            factors[0], factors[index] = -factors[0], -factor
            return Mul(*factors)
    return expr
