"""Densities outside the exponential family, which have no sufficient statistics of fixed size.

Their statistics are each component's weighted log-density and its derivatives at one trial value. Newton's
method recomputes them at each new trial, under the same responsibilities.
"""

from functools import cached_property

import numpy as np
import sympy
from sympy import Add, Dummy

from probkit._utils.arrays import BoolArray, FloatArray
from probkit.symbolic.density.double_double import requires_double_double
from probkit.symbolic.density.expression import DensityExpression, sum_absolute_values
from probkit.symbolic.density.newton import NewtonState, differentiate_objective
from probkit.symbolic.density.program import Program


class GeneralForm:
    """The log-density and M-step statistics of an arbitrary density."""

    row_cost = 6.0  # Nanoseconds per row and component.

    def __init__(self, expression: DensityExpression) -> None:
        self._expression, x, parameters = expression, expression.x, expression.parameters
        constant, remainder = expression.stable_log_density.as_independent(x, as_Add=True)
        self._magnitude, constant_symbol = sum_absolute_values(Add.make_args(constant)), Dummy()
        self._constant = Program(parameters, [*parameters, constant, self._magnitude])
        self._log_density = Program([x, *parameters, constant_symbol], [remainder + constant_symbol])

    def encode_rows(self, x: FloatArray) -> tuple[FloatArray, BoolArray | None]:
        """Return x as a column, and a mask of the rows at an endpoint where the log-density is not finite."""
        expression = self._expression
        mask = (x == expression.support.low) | (x == expression.support.high)
        if not np.count_nonzero(mask):
            return x[:, None], None
        mask[mask] = ~np.isfinite(expression.compute_log_density(x[mask], expression.probes[0]))
        return x[:, None], mask

    def decode_rows(self, rows: FloatArray) -> FloatArray:
        """Recover x from encoded rows."""
        return rows[:, 0]

    def compute_coefficients(self, values: FloatArray) -> FloatArray:
        """Return the parameters, followed by the part of the log-density that does not depend on x."""
        table = self._constant.evaluate_components(values)
        if requires_double_double(table[-1]):
            table, _ = self._constant.evaluate_double_double(values)
        return table[:-1]

    def compute_log_density(self, rows: FloatArray, coefficients: FloatArray) -> FloatArray:
        """Compute the log-density of encoded rows, as shape (rows, K)."""
        out = self._log_density.evaluate_rows(rows[:, 0], coefficients)[0]
        is_nan = np.isnan(out)  # The row is missing, or so far into a tail that the terms overflow.
        if np.count_nonzero(is_nan):
            out[is_nan] = np.broadcast_to(np.where(np.isnan(rows[:, 0]), 0, -np.inf), out.shape)[is_nan]
        return out.T

    def sum_derivatives(
        self, rows: FloatArray, responsibilities: FloatArray, values: FloatArray, state: NewtonState | None
    ) -> FloatArray:
        """Sum the derivatives, then the weights, at the active trials of `state` or else at `values`."""
        weights = responsibilities.T
        if state is not None:
            values = state.active_trials
            weights = weights if len(state.active) == len(weights) else weights[state.active]
        return self._derivatives.evaluate_rows(rows[:, 0], values, np.ascontiguousarray(weights))[:, :, 0]

    @cached_property
    def _derivatives(self) -> Program:
        expression = self._expression
        outputs = differentiate_objective(
            expression.stable_log_density, self._magnitude, expression.parameters
        )
        return Program([expression.x, *expression.parameters], [*outputs, sympy.S.One])
