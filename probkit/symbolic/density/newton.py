"""Newton's method for all components, as a state that receives the derivatives at one trial after another."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
import sympy
from sympy import Expr, Symbol

from probkit._compiler.jit import jit_strict
from probkit._utils.arrays import Array, FloatArray, IntArray
from probkit.symbolic.density.expression import DensityExpression
from probkit.symbolic.density.interpreter import interpret_scalar
from probkit.symbolic.density.line_search import SEARCH_DTYPE, KernelState, advance_searches

#: The `Bytecode` of the derivatives, whose inputs are the parameters and then the mean statistics, followed
#: by those means. With it, the kernel iterates without returning to Python.
CompiledObjective = tuple[IntArray, FloatArray, IntArray, IntArray, FloatArray]
NO_COMPILED_OBJECTIVE = (
    np.empty((0, 4), np.int64),
    np.empty(0),
    np.empty(0, np.int64),
    np.empty(0, np.int64),
    np.empty((0, 0)),
)


def differentiate_objective(objective: Expr, magnitude: Expr, parameters: Sequence[Symbol]) -> list[Expr]:
    """Return the objective, the magnitude of its terms, its gradient and its Hessian's upper triangle."""
    gradient = [objective.diff(parameter) for parameter in parameters]
    hessian = []
    for i, j in combinations_with_replacement(range(len(parameters)), 2):
        entry = gradient[i].diff(parameters[j]).replace(sympy.DiracDelta, lambda *_: sympy.S.Zero)
        # All the curvature of |x − μ| is at its kink. The negated squared score has the same expectation.
        hessian.append(-(gradient[i] ** 2) if i == j and entry == 0 else entry)
    return [objective, magnitude, *gradient, *hessian]


class NewtonState(NamedTuple):
    """The state of a maximization over the `free` parameters. Matrices have a column for each component."""

    active: IntArray  # The components with a trial to evaluate.
    values: FloatArray  # The best parameters so far.
    derivatives: FloatArray  # The weighted mean at `values` of each result of `differentiate_objective`.
    trials: FloatArray
    searches: Array  # Of SEARCH_DTYPE.
    bounds: FloatArray  # Shape (2, parameters).
    free: IntArray
    is_smooth: bool
    max_magnitude: float  # Larger terms are evaluated in double-double precision, and add no more error.

    @classmethod
    def create(
        cls,
        expression: DensityExpression,
        values: FloatArray,
        derivatives: FloatArray,
        active: IntArray,
        free: Sequence[int],
        max_objectives: Any,
        max_magnitude: float = np.inf,
        objective: CompiledObjective = NO_COMPILED_OBJECTIVE,
    ) -> NewtonState:
        """Start from `values`, at which `derivatives` were evaluated."""
        searches = np.zeros(values.shape[1], SEARCH_DTYPE)
        searches["max_objective"] = max_objectives
        arrays = values.copy(), derivatives, values.copy(), searches
        state = *arrays, expression.bounds, np.array(free), expression.is_smooth, max_magnitude
        return cls(_run_iterations(derivatives, objective, active, state), *state)

    @property
    def active_trials(self) -> FloatArray:
        """The trials of the active components."""
        return self.trials.take(self.active, axis=1)

    def advance(self, trial_derivatives: FloatArray) -> NewtonState:
        """Return the next state, given the derivatives at `active_trials`."""
        state = (
            self.values.copy(),
            self.derivatives.copy(),
            self.trials.copy(),
            self.searches.copy(),
            *self[5:],
        )
        return NewtonState(
            _run_iterations(trial_derivatives, NO_COMPILED_OBJECTIVE, self.active, state), *state
        )


@jit_strict
def _run_iterations(
    trial_derivatives: FloatArray, objective: CompiledObjective, active: IntArray, state: KernelState
) -> IntArray:
    """Advance once, then continue with any compiled objective until it requires double-double precision."""
    code, constants, input_registers, output_registers, means = objective
    _, _, trials, _, _, _, _, max_magnitude = state
    while True:
        active = advance_searches(trial_derivatives, active, state)
        if not (len(active) and len(output_registers)):
            return active
        inputs = np.empty((len(input_registers), len(active)))
        for column, k in enumerate(active):
            for row in range(len(input_registers)):
                inputs[row, column] = trials[row, k] if row < len(trials) else means[row - len(trials), k]
        trial_derivatives = interpret_scalar(code, constants, input_registers, output_registers, inputs, None)
        for column in range(len(active)):
            if trial_derivatives[1, column] > max_magnitude:
                return active
