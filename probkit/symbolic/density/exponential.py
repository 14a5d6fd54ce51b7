"""Densities in the exponential family, whose M-step depends only on sufficient statistics.

The log-density is written as ∑ h(x) · (A + B·d + C·d²), with a term for each feature h and coefficients that
depend on the parameters. If the density contains a square such as (u(x) − μ)², then d = u(x) − c. The center
c stays within the range of the component's rows, which avoids cancellation on data far from zero.
"""

from functools import cached_property

import numpy as np
import sympy
from sympy import Add, Dummy, Expr, S

from probkit._compiler.jit import jit
from probkit._utils.arrays import BoolArray, FloatArray
from probkit.symbolic.density.double_double import MAGNITUDE_THRESHOLD, requires_double_double
from probkit.symbolic.density.expression import DensityExpression, sum_absolute_values
from probkit.symbolic.density.moments import (
    Columns,
    Moments,
    add_moments,
    are_all_finite,
    compute_means,
    compute_moments,
    evaluate_polynomials,
    evaluate_polynomials_double_double,
)
from probkit.symbolic.density.newton import NO_COMPILED_OBJECTIVE, NewtonState, differentiate_objective
from probkit.symbolic.density.program import Program, stack_broadcast
from probkit.symbolic.derivation import solving
from probkit.symbolic.derivation.rules import separate_statistics

#: The table of `evaluate_polynomials`, and its low-order parts if it requires double-double precision.
type Coefficients = tuple[FloatArray, FloatArray | None]


def create_exponential_form(expression: DensityExpression) -> ExponentialForm | None:
    """Separate the log-density into features and coefficients, or return None if that is impossible."""
    x, parameters, log_density = expression.x, expression.parameters, expression.stable_log_density
    d, center = Dummy("d"), Dummy("c")
    u, root, squares = S.One, S.Zero, {}
    for square in sorted(log_density.atoms(sympy.Pow), key=sympy.default_sort_key):
        if square.exp == 2 and square.base.is_Add and square.has(*parameters):
            parts = separate_statistics(square.base, parameters, [x]) or {}
            offset = parts.pop(S.One, 0)
            if offset != 0 and len(parts) == 1 and (u == 1 or u in parts):
                ((u, slope),) = parts.items()
                root, squares[square] = -offset / slope, (slope * d + (slope * center + offset)) ** 2
    sinusoids = {  # cos(x − μ) = cos x cos μ + sin x sin μ
        sinusoid: sympy.expand_trig(sinusoid)
        for sinusoid in log_density.atoms(sympy.cos, sympy.sin)
        if sinusoid.has(x) and sinusoid.has(*parameters)
    }
    terms = separate_statistics(log_density.xreplace(squares | sinusoids), [*parameters, center], [x, d])
    if terms is None:
        return None
    log_base, coefficients = S.Zero, {feature: [S.Zero] * 3 for feature in (S.One, x, u)}
    for statistic, coefficient in terms.items():
        feature, power = statistic.as_coeff_exponent(d)
        if power not in (0, 1, 2) or feature.has(d):
            return None
        if statistic.has(d) or coefficient.free_symbols or feature in coefficients:
            coefficients.setdefault(feature, [S.Zero] * 3)[power] += coefficient
        else:
            log_base += coefficient * statistic
    # On a support that starts far from zero, the term in x would cancel against the constant term.
    if origin := (u != x) * min(max(expression.support.low, 0), expression.support.high):
        coefficients = {(x - origin if h == x else h): abc for h, abc in coefficients.items()}
        pairs = zip(coefficients[S.One], coefficients[x - origin], strict=True)
        coefficients[S.One] = [sympy.expand_mul(constant + origin * linear) for constant, linear in pairs]
    return ExponentialForm(expression, u, log_base, coefficients, center, root)


class ExponentialForm:
    """The log-density, sufficient statistics and M-step of a density in the exponential family.

    `coefficients` maps each feature h to [A, B, C]. `root` is the value of u at which the square is zero.
    `log_base` is the log base measure. It becomes the last feature, and is the only one that may be -inf.
    """

    row_cost = 1.0  # Nanoseconds per row and component.

    def __init__(
        self,
        expression: DensityExpression,
        u: Expr,
        log_base: Expr,
        coefficients: dict[Expr, list[Expr]],
        center: Dummy,
        root: Expr,
    ) -> None:
        self._expression, parameters = expression, expression.parameters
        self._u_index, self._finite_count = list(coefficients).index(u), len(coefficients)
        features = [*coefficients.items(), *[(log_base, [S.One, S.Zero, S.Zero])] * (log_base != 0)]
        self._origin = float(expression.x - features[1][0])
        self._features = Program([expression.x], [feature for feature, _ in features])
        self._degrees = np.array([max(p if c != 0 else -1 for p, c in enumerate(abc)) for _, abc in features])
        self._degrees[0] = max(self._degrees[0], 0)  # The sum of the first feature is the total weight.
        entries = [coefficient for _, abc in features for coefficient in abc]
        # The root is evaluated first and passed as the center, so the offsets from it include its rounding.
        self._root = Program(parameters, [root])
        magnitude = sum_absolute_values(Add.make_args(entries[0]))
        self._table = Program([*parameters, center], [center, *entries, magnitude])
        means = [Dummy() for _ in entries]
        self._inputs, terms = [*parameters, center, *means], list(zip(entries, means, strict=True))
        self._terms, base_terms = terms[: 3 * self._finite_count], terms[3 * self._finite_count :]
        self._mean_log_base = Add(*[coefficient * mean for coefficient, mean in base_terms])
        self._objective = Add(*[coefficient * mean for coefficient, mean in self._terms])
        self._closed_forms: dict[tuple[int, ...], Program | None] = {}

    def encode_rows(self, x: FloatArray) -> tuple[FloatArray, BoolArray | None]:
        """Return the features, zero in missing rows, and a mask of the rows with an infinite statistic."""
        columns = stack_broadcast(self._features(x), x.shape)
        if are_all_finite(columns):
            return columns.T, None
        columns[:, np.isnan(x)] = 0
        return columns.T, ~(np.isfinite(columns[: self._finite_count]).all(axis=0) & (columns[-1] < np.inf))

    def decode_rows(self, rows: FloatArray) -> FloatArray:
        """Recover x from encoded rows."""
        return np.where(rows[:, 0] > 0, rows[:, 1] + self._origin, np.nan)

    def compute_coefficients(self, values: FloatArray) -> Coefficients:
        """Compute the part of the log-density that depends only on the parameters."""
        root = self._root.evaluate_components(values)
        table = self._table.evaluate_components(values, root)
        if requires_double_double(table[-1]):
            return self._table.evaluate_double_double(values, root)
        return table, None

    def compute_log_density(self, rows: FloatArray, coefficients: Coefficients) -> FloatArray:
        """Compute the log-density of encoded rows, as shape (rows, K)."""
        columns, (table, errors) = _split_columns(rows), coefficients
        if errors is None:
            return evaluate_polynomials(columns, columns[self._u_index], table).T
        return evaluate_polynomials_double_double(columns, columns[self._u_index], table, errors).T

    def accumulate_moments(
        self, moments: Moments | None, rows: FloatArray, responsibilities: FloatArray
    ) -> Moments:
        """Add a block of encoded rows to `moments`, in place unless that is None."""
        columns, weights = _split_columns(rows), np.ascontiguousarray(responsibilities.T)
        block_moments = Moments(np.zeros(len(weights)), np.zeros((len(columns), 3, len(weights))))
        compute_moments(columns, columns[self._u_index], self._degrees, weights, *block_moments)
        if moments is None:
            return block_moments
        add_moments(*moments, *block_moments)
        return moments

    def maximize_objective(
        self, moments: Moments, values: FloatArray, free: tuple[int, ...], max_objective: float
    ) -> tuple[FloatArray, FloatArray]:
        """Optimize the `free` parameters. Return all parameters, and each component's mean log-density."""
        if free not in self._closed_forms:
            self._closed_forms[free] = self._derive_closed_form(free)
        means, needs_newton = compute_means(*moments), moments.sums[0, 0] > 0
        if (closed_form := self._closed_forms[free]) is not None:
            solution = closed_form.evaluate_components(values, means)
            if not _revert_invalid(solution, values, self._expression.bounds, max_objective, needs_newton):
                return solution[:-1], solution[-1]
            values = solution[:-1]
        offsets = means[-3] if self._mean_log_base else 0.0
        bytecode = self._derivatives.bytecode
        state = NewtonState.create(
            self._expression,
            values,
            self._evaluate_derivatives(values, means),
            needs_newton.nonzero()[0],
            free,
            max_objective - offsets,
            MAGNITUDE_THRESHOLD,
            (*bytecode, means) if bytecode else NO_COMPILED_OBJECTIVE,
        )
        while len(state.active):
            active_means = means.take(state.active, axis=1)
            state = state.advance(self._evaluate_derivatives(state.active_trials, active_means))
        return state.values, state.derivatives[0] + offsets

    def _evaluate_derivatives(self, values: FloatArray, means: FloatArray) -> FloatArray:
        derivatives = self._derivatives.evaluate_components(values, means)
        if requires_double_double(derivatives[1]):
            return self._derivatives.evaluate_double_double(values, means)[0]
        return derivatives

    @cached_property
    def _derivatives(self) -> Program:
        magnitude = sum_absolute_values(
            term * mean for coefficient, mean in self._terms for term in Add.make_args(coefficient)
        )
        outputs = differentiate_objective(self._objective, magnitude, self._expression.parameters)
        return Program(self._inputs, outputs)

    def _derive_closed_form(self, free: tuple[int, ...]) -> Program | None:
        """Return a program of the stationary point and its mean log-density, if there is a closed form."""
        expression, probe = self._expression, self._expression.probes[0]
        if expression.parameter_circles.keys() & free:  # Which root is the maximum depends on the quadrant.
            return None

        def is_correct_root(unknown: Expr, root: Expr) -> bool:
            """Test whether the root recovers the parameter from the density's expected statistics."""
            mesh = expression.create_mesh(probe)
            has_mass = mesh.masses > 0
            rows, _ = self.encode_rows(mesh.points[has_mass])
            means = compute_means(*self.accumulate_moments(None, rows, mesh.masses[has_mass, None]))
            estimate = Program(self._inputs, [root]).evaluate_components(probe[:, None], means)
            return bool(np.allclose(estimate, probe[expression.parameters.index(unknown)], rtol=1e-2))

        unknowns = [expression.parameters[index] for index in free]
        gradient = {unknown: self._objective.diff(unknown) for unknown in unknowns}
        solution = solving.solve_equations(gradient, is_correct_root, {})
        if solution.equations:
            return None
        outputs = [*expression.parameters, self._objective + self._mean_log_base]
        return Program(self._inputs, outputs, solution.values)


def _split_columns(rows: FloatArray) -> Columns:
    return tuple((rows if rows.strides[0] == rows.itemsize else np.asfortranarray(rows)).T)


@jit
def _revert_invalid(
    solution: FloatArray,
    previous: FloatArray,
    bounds: FloatArray,
    max_objective: float,
    needs_newton: BoolArray,
) -> bool:
    """Restore the `previous` values of each component whose solution is out of bounds or has collapsed.

    Clear `needs_newton` for the other components, and return whether any entry remains set.
    """
    any_needs_newton = False
    for k in range(len(needs_newton)):
        is_valid = not solution[-1, k] > max_objective
        for p in range(len(previous)):
            is_valid &= bounds[0, p] < solution[p, k] < bounds[1, p]
        for p in range(0 if is_valid else len(previous)):
            solution[p, k] = previous[p, k]
        needs_newton[k] &= not is_valid
        any_needs_newton |= needs_newton[k]
    return any_needs_newton
