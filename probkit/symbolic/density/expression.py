"""A validated density expression, with its logarithm and the properties that fitting depends on."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import sympy
from sympy import Expr, Symbol

from probkit._utils.arrays import FloatArray
from probkit.symbolic.density import quadrature
from probkit.symbolic.density.circular import find_circles
from probkit.symbolic.density.domains import REAL, Domain
from probkit.symbolic.density.program import Program
from probkit.symbolic.density.serialization import DENSITY
from probkit.symbolic.density.stabilization import LogSumExp, stabilize_log_density
from probkit.symbolic.derivation.rules import expand_log

FIXED_SUPPORT_MESSAGE = (
    "EM needs a support that is independent of the parameters: a component could never reach a row "
    "outside its support, and the optimal endpoint is not a stationary point."
)
_MASS_TOLERANCE = 1e-4


class DensityExpression:
    """A density in canonical symbols, which raises ValueError unless it is non-negative and normalised.

    Parameters
    ----------
    tree : list
        The density as encoded by the `DENSITY` grammar.
    support : Domain
        The values of the variable.
    names : sequence of str
        The user's name of each parameter.
    domains : sequence of Domain
        The domain of each parameter.

    Attributes
    ----------
    x : sympy.Symbol
        The variable.
    parameters : tuple of sympy.Symbol
        The parameters, in the order of `names`.
    density, log_density : sympy.Expr
        The density and its expanded logarithm.
    stable_log_density : sympy.Expr
        The form of `log_density` that is evaluated numerically.
    probes : list of ndarray of shape (n_parameters,)
        The parameter values at which the density is validated.
    is_smooth : bool
        False if the log-density of each row may be non-differentiable in a parameter.
    circle : Circle or None
        The range of the variable, if the density is periodic.
    parameter_circles : dict of int to Circle
        The range of each periodic parameter, by index.
    declared_domains : tuple of Domain
        The values that a user may specify. Those of a periodic parameter include the endpoints.
    domains : tuple of Domain
        The domains of the optimization. A periodic parameter is optimized without bounds, then wrapped.
    bounds : ndarray of shape (2, n_parameters)
        The lower and upper bounds of `domains`.
    """

    def __init__(self, tree: Any, support: Domain, names: Sequence[str], domains: Sequence[Domain]) -> None:
        self.support, self.names = support, tuple(names)
        self.x = support.create_symbol("x")
        self.parameters = tuple(domain.create_symbol(f"p{index}") for index, domain in enumerate(domains))
        self.density = DENSITY.decode_expression(tree, [self.x, *self.parameters])
        self._check_fixed_support()
        # Probes differ from each other and from 0 and 1, where errors in a density could cancel.
        offsets = 0.2 + 0.618 * np.arange(1, len(domains) + 1) % 0.7
        self.probes = [_constrain_values(domains, y) for y in (offsets, -0.5 * offsets[::-1], 2.2 - offsets)]
        random_values = _constrain_values(
            domains, np.random.default_rng(0).uniform(-5, 5, (len(domains), 50))
        )
        grid = quadrature.map_to_support(support, quadrature.create_wide_grid(support))

        def infer_sign(factor: Expr) -> int:
            """Return 1 or -1 if the factor has that sign at every test point, and otherwise 0."""
            (values,) = self._compile_program([factor])(grid[::20, None], *random_values)
            return 1 if not (values < 0).any() else 0 if (values > 0).any() else -1

        self.log_density = sympy.expand_log(expand_log(self.density, infer_sign))
        self.stable_log_density = stable = stabilize_log_density(self.log_density, self.x, self.parameters)
        kinks = stable.atoms(sympy.Abs, sympy.sign, sympy.Rel)
        self.is_smooth = not any(kink.has(self.x) and kink.has(*self.parameters) for kink in kinks)
        self._log_density = self._compile_program([stable])
        self._subexpressions = [
            self._compile_program([part]) for part in _find_subexpressions(stable, self.x)
        ]
        for values in self.probes:
            self._check_defined(grid, values)
            self._check_normalized(self.create_mesh(values).masses.sum(), values, _MASS_TOLERANCE)
        self.circle, self.parameter_circles = find_circles(
            self.compute_log_density, support, domains, np.transpose(self.probes)
        )
        self.declared_domains = tuple(
            Domain(domain.low, domain.high, False, False) if index in self.parameter_circles else domain
            for index, domain in enumerate(domains)
        )
        self.domains = tuple(
            REAL if index in self.parameter_circles else domain for index, domain in enumerate(domains)
        )
        self.bounds = np.array([[d.low for d in self.domains], [d.high for d in self.domains]], float)

    def wrap_parameters(self, values: FloatArray, indices: Iterable[int]) -> FloatArray:
        """Reduce each periodic parameter among `indices` to its circle. `values` has a row per parameter."""
        for index in self.parameter_circles.keys() & indices:
            domain, values = self.declared_domains[index], values.copy()
            values[index] = np.clip(
                self.parameter_circles[index].wrap_values(values[index]), domain.low, domain.high
            )
        return values

    def compute_log_density(self, x: FloatArray, values: Any) -> FloatArray:
        """Compute the log-density. Each parameter in `values` must broadcast with x."""
        return self._log_density(x, *values)[0]

    def estimate_rounding_error(self, x: FloatArray, values: Any) -> FloatArray:
        """Estimate the rounding error of the log-density from the magnitude of its terms."""
        return 1e-15 * self._magnitude(x, *values)[0]

    def create_mesh(self, values: FloatArray) -> quadrature.Mesh:
        """Discretize the density at one value of each parameter."""

        def evaluate_program(program: Program, x: FloatArray) -> FloatArray:
            return program(x, *values)[0]

        subexpressions = [partial(evaluate_program, program) for program in self._subexpressions]
        return quadrature.create_mesh(
            partial(evaluate_program, self._log_density), self.support, subexpressions
        )

    def create_validated_mesh(self, values: FloatArray) -> quadrature.Mesh:
        """Create a mesh, and raise ValueError if it misses a mode or the density is not normalised."""
        mesh = self.create_mesh(values).add_unresolved_mass()
        error = self.estimate_rounding_error(mesh.points[mesh.masses.argmax()], values)
        self._check_normalized(
            mesh.masses.sum(), values, _MASS_TOLERANCE + float(np.nan_to_num(error, posinf=0))
        )
        return mesh

    @cached_property
    def _magnitude(self) -> Program:
        return self._compile_program([sum_absolute_values(sympy.Add.make_args(self.stable_log_density))])

    def _compile_program(self, outputs: Sequence[Expr]) -> Program:
        return Program([self.x, *self.parameters], outputs)

    def _format_values(self, values: FloatArray) -> str:
        return ", ".join(f"{name} = {value:.4g}" for name, value in zip(self.names, values, strict=True))

    def _check_fixed_support(self) -> None:
        for piecewise in self.density.atoms(sympy.Piecewise):
            has_zero = any(value == 0 for value, _ in piecewise.args)
            if has_zero and any(condition.has(*self.parameters) for _, condition in piecewise.args):
                raise ValueError(
                    f"the density is zero on a set that depends on a parameter. {FIXED_SUPPORT_MESSAGE}"
                )

    def _check_defined(self, grid: FloatArray, values: FloatArray) -> None:
        arguments = [logarithm.args[0] for logarithm in self.log_density.atoms(sympy.log)]
        arguments += [power.base for power in self.log_density.atoms(sympy.Pow) if not power.exp.is_integer]
        x = grid[abs(grid).argsort()]
        is_nan = np.isnan(self.compute_log_density(x, values))  # NaN alone may only indicate an overflow.
        for argument in self._compile_program(arguments)(x, *values):
            if (is_invalid := is_nan & (argument < 0)).any():
                raise ValueError(
                    f"the density is negative or not real at {x[is_invalid.argmax()]:.4g}, when "
                    f"{self._format_values(values)}. Declare its positive symbols with positive=True, or "
                    "narrow support= or domains=. If the support moves with a parameter, it cannot be "
                    f"fitted. {FIXED_SUPPORT_MESSAGE}"
                )

    def _check_normalized(self, total: float, values: FloatArray, tolerance: float) -> None:
        if not abs(total - 1) < tolerance:
            raise ValueError(
                f"the density {'sums' if self.support.discrete else 'integrates'} to "
                f"{total if total < 1e9 else np.inf:.6g} over {self.support}, not to 1, when "
                f"{self._format_values(values)}. Include its normalising factor, and check support= and the "
                "parameters' domains=."
            )


def sum_absolute_values(terms: Iterable[Expr]) -> Expr:
    """Return the magnitude of a sum, to which its rounding error is proportional."""
    return sympy.Add(*[sympy.Abs(term, evaluate=False) for term in terms if term != 0])


def _constrain_values(domains: Sequence[Domain], coordinates: FloatArray) -> FloatArray:
    return np.array([domain.from_unconstrained(y) for domain, y in zip(domains, coordinates, strict=True)])


def _find_subexpressions(log_density: Expr, x: Symbol) -> list[Expr]:
    """Find the sums, exponents and comparisons in x, at whose zeros and maxima the density may peak."""
    parts = log_density.atoms(sympy.Add) - {log_density}
    for function in log_density.atoms(sympy.exp, LogSumExp):
        parts.update(function.args)
    for comparison in log_density.atoms(sympy.Rel, sympy.KroneckerDelta):
        parts.add(comparison.args[0] - comparison.args[1])
    return [part for part in parts if part.has(x)]
