"""The E-step of an HMM. The recursions are stated rather than derived, and each is checked numerically.

Each formula must equal the sum over all paths. A condition that a proof drops must be d-separated from
the event in the unrolled network.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, product
from typing import Any

import numpy as np
import sympy
from sympy import Expr, IndexedBase, Sum, Symbol

from probkit.bayesnet import BayesNet
from probkit.symbolic.rendering.document import Formula, Status, Step
from probkit.symbolic.rendering.notation import Expectation, OrderedProduct, Probability, Span, equals
from probkit.symbolic.verification.enumeration import ENUMERATION_DESCRIPTION, Enumeration, PosteriorChecks
from probkit.symbolic.verification.evaluation import get_name
from probkit.symbolic.verification.formula_check import combine_checks, split_sides, zip_checks

STATE, OBSERVED, INPUT = IndexedBase("Y"), IndexedBase("x"), IndexedBase("Z")
_UNROLLED_LENGTH = 5

Definitions = tuple[tuple[Expr, Expr], ...]


@dataclass(frozen=True)
class HMMRecursions:
    """The symbols and recursions of an HMM. `transition` has indices (i, j), or (t, i, j) with inputs."""

    t: Symbol
    i: Symbol
    j: Symbol
    length: Symbol
    state_count: Symbol
    start: IndexedBase
    transition: Expr
    emission: IndexedBase
    indicator: IndexedBase
    alpha: IndexedBase
    beta: IndexedBase
    gamma: IndexedBase
    xi: IndexedBase
    likelihood: Symbol

    @property
    def has_inputs(self) -> bool:
        """Whether the transition matrix depends on the step."""
        return self.t in self.transition.free_symbols

    def create_definitions(self) -> Definitions:
        """Return the definitions of α, β, the likelihood, γ and ξ, with base cases first."""
        t, i, j, last = self.t, self.i, self.j, self.length
        alpha, beta, f, states = self.alpha, self.beta, self.emission, (1, self.state_count)
        return (
            (alpha[1, j], self.start[j] * f[1, j]),
            (alpha[t, j], f[t, j] * Sum(alpha[t - 1, i] * self.transition, (i, *states))),
            (beta[last, i], sympy.S.One),
            (beta[t, i], Sum(self.transition.subs(t, t + 1) * f[t + 1, j] * beta[t + 1, j], (j, *states))),
            (self.likelihood, Sum(alpha[last, j], (j, *states))),
            (self.gamma[t, j], alpha[t, j] * beta[t, j] / self.likelihood),
            (self.xi[t, i, j], alpha[t - 1, i] * self.transition * f[t, j] * beta[t, j] / self.likelihood),
        )

    def compute_tables(self, enumeration: Enumeration) -> dict[str, Any]:
        """Return α, β, the likelihood and any per-step transitions, computed by enumeration."""
        marginal, transitions = enumeration.compute_marginal, enumeration.posterior.transitions
        length, state_count, _ = transitions.shape
        observations = [(OBSERVED.name, t) for t in range(1, length + 1)]
        alpha, beta = np.empty((2, length, state_count))
        for t, j in np.ndindex(alpha.shape):
            state = {(STATE.name, t + 1): j + 1}
            alpha[t, j] = marginal(dict.fromkeys(observations[: t + 1]) | state)
            beta[t, j] = marginal(dict.fromkeys(observations[t + 1 :]) | state) / marginal(state)
        likelihood = marginal(dict.fromkeys(observations))
        tables = {self.alpha.name: alpha, self.beta.name: beta, self.likelihood.name: likelihood}
        return tables | ({get_name(self.transition): transitions} if self.has_inputs else {})

    def create_steps(self, checks: PosteriorChecks) -> list[Step]:
        """Return the steps for the recursions and the posteriors, with their proofs."""
        every_step, after_first = checks.create_check(), checks.create_check(first_row=2)
        before_last = checks.create_check(trailing_row_count=1)
        forward, backward, split, posteriors = self._create_formulas()
        note = f"Checked: {ENUMERATION_DESCRIPTION}."
        drop_note = f"Checked: each drop by a d-separation query, and each line {ENUMERATION_DESCRIPTION}."
        return [
            Step(
                "Forward recursion",
                f"Sum over the previous state. {note}",
                Status.STATED,
                forward,
                check=zip_checks(after_first, every_step, every_step),
            ),
            Step(
                "Backward recursion",
                "Introduce the next state, apply the chain rule, then drop the conditions that the next "
                f"state d-separates. {drop_note}",
                Status.STATED,
                backward,
                check=combine_checks(zip_checks(before_last, every_step), self.verify_dropped_conditions),
            ),
            Step(
                "Two adjacent states split the data in three",
                f"Apply the chain rule, then condition each factor on its nearest state only. {drop_note}",
                Status.STATED,
                split,
                check=combine_checks(after_first, self.verify_dropped_conditions),
            ),
            Step(
                "E-step",
                "Bayes' rule, at the old parameters: α covers the data up to a state, and β the rest. "
                + note,
                Status.STATED,
                posteriors,
                check=zip_checks(every_step, after_first),
            ),
        ]

    def _create_formulas(self) -> tuple[list[Formula], ...]:
        """Return the formulas of the forward recursion, the backward recursion, the split and the E-step."""
        t, i, j, y = self.t, self.i, self.j, self.indicator
        first, forward, final, backward, likelihood, gamma, xi = self.create_definitions()
        previous, current = equals(STATE[t - 1], i), equals(STATE[t], j)
        prefix, sequence = _slice_observations(1, t), _slice_observations(1, self.length)
        state_posterior = Probability([current], [sequence])
        pair_posterior = Probability([previous, current], [sequence])
        return (
            [
                _equate_sides(forward[0], Probability([prefix, current]), forward[1]),
                _equate_sides(*first),
                _equate_sides(likelihood[0], Probability([sequence]), likelihood[1]),
            ],
            [self._prove_backward_recursion(*backward), _equate_sides(*final)],
            [self._prove_split(previous, current)],
            [
                _equate_sides(gamma[0], Expectation(y[t, j]), state_posterior, gamma[1]),
                _equate_sides(xi[0], Expectation(y[t - 1, i] * y[t, j]), pair_posterior, xi[1]),
            ],
        )

    def _prove_backward_recursion(self, beta: Expr, recursion: Expr) -> Formula:
        t, states = self.t, (self.j, 1, self.state_count)
        source, target = equals(STATE[t], self.i), equals(STATE[t + 1], self.j)
        suffix, later = (_slice_observations(t + shift, self.length) for shift in (1, 2))
        transition = Probability([target], [source])
        emission = Probability([OBSERVED[t + 1]], [source, target])
        remainder = Probability([later], [source, target, OBSERVED[t + 1]])
        reduced = Probability([OBSERVED[t + 1]], [target]), Probability([later], [target])
        return Formula(
            *(beta, "=", Probability([suffix], [source])),
            *("=", Sum(Probability([target, suffix], [source]), states)),
            *("=", Sum(OrderedProduct(transition, emission), states), "·", remainder),
            *("=", Sum(OrderedProduct(transition, *reduced), states)),
            *("=", recursion),
        )

    def _prove_split(self, previous: Expr, current: Expr) -> Formula:
        t, last, pair = self.t, self.length, [previous, current]
        past, present, future = _slice_observations(1, t - 1), OBSERVED[t], _slice_observations(t + 1, last)
        return Formula(
            Probability([_slice_observations(1, last)], pair),
            *("=", Probability([past], pair), "·", Probability([present], [*pair, past])),
            *("·", Probability([future], [*pair, _slice_observations(1, t)])),
            *("=", OrderedProduct(Probability([past], [previous]), Probability([present], [current]))),
            *("·", Probability([future], [current])),
        )

    def verify_dropped_conditions(self, step: Step) -> bool:
        """Return whether each condition that disappears between two printed sides may be dropped."""
        return all(
            self.can_drop_conditions(full, reduced)
            for formula in step.formulas
            if isinstance(formula, Formula)
            for left, right in pairwise(split_sides(formula)[0])
            for full, reduced in product(left.atoms(Probability), right.atoms(Probability))
            if full.args[0] == reduced.args[0] and set(reduced.args[1]) < set(full.args[1])
        )

    def can_drop_conditions(self, full: Probability, reduced: Probability) -> bool:
        """Return whether the conditions missing from `reduced` are d-separated at every interior t."""
        (events, given), retained = full.args, reduced.args[1]
        dropped = [condition for condition in given if condition not in retained]
        inputs = [f"Z{t}" for t in range(2, _UNROLLED_LENGTH + 1)] if self.has_inputs else []
        network = create_unrolled_network(_UNROLLED_LENGTH, self.has_inputs)
        for t in range(2, _UNROLLED_LENGTH - 1):
            first, second, conditioning_nodes = (
                _get_node_names(v, {self.t: t, self.length: _UNROLLED_LENGTH})
                for v in (events, dropped, retained)
            )
            if not network.d_separated(first, second, given=conditioning_nodes + inputs):
                return False
        return True


def _equate_sides(left: Expr, *sides: Expr) -> Formula:
    return Formula.join_terms(left, "=", sides)


def _slice_observations(first: Any, last: Any) -> Expr:
    return OBSERVED[Span(sympy.S(first), last)]


def _get_node_names(variables: Sequence[Any], bindings: dict[Symbol, int]) -> list[str]:
    """Return the nodes of the unrolled network that `variables` refer to."""
    names = []
    for variable in variables:
        entry = variable.lhs if variable.is_Relational else variable
        (index,) = entry.indices
        first, last = (
            int(end.subs(bindings)) for end in (index.args if isinstance(index, Span) else (index, index))
        )
        names += [f"{get_name(entry)}{t}" for t in range(first, last + 1)]
    return names


@cache
def create_unrolled_network(length: int, has_inputs: bool) -> BayesNet:
    """Return the graph of an HMM: states Y1, Y2, …, observations x1, x2, … and any inputs Z2, Z3, …."""
    edges = [(f"Y{t}", f"x{t}") for t in range(1, length + 1)]
    for t in range(2, length + 1):
        edges += [(f"Y{t - 1}", f"Y{t}"), *[(f"Z{t}", f"Y{t}")] * has_inputs]
    return BayesNet.from_edges(edges)
