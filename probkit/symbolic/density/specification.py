"""The definition of a `Density`, converted from and to constructor arguments and saved states."""

import json
import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import sympy
from sympy import Expr, Symbol

from probkit._utils.errors import format_values
from probkit.symbolic.density.domains import Domain
from probkit.symbolic.density.expression import FIXED_SUPPORT_MESSAGE, DensityExpression
from probkit.symbolic.density.serialization import DENSITY

_MAX_PARAMETERS = 8


@dataclass(frozen=True)
class Specification:
    """A density, its support and its parameters' domains, without any sympy object."""

    tree: Any  # Symbol 0 is the variable, and the parameters follow.
    variable: str
    support: Domain
    domains: dict[str, Domain]  # By parameter name.

    @classmethod
    def from_arguments(cls, density: Any, variable: Any, support: Any, domains: Any) -> Self:
        """Validate and convert the arguments of `Density`."""
        if not isinstance(density, Expr) or not isinstance(variable, Symbol):
            raise TypeError(
                "Density takes a sympy expression and the Symbol that is its variable, never text; "
                f"got a {type(density).__name__} and a {type(variable).__name__}."
            )
        names = sorted(str(symbol) for symbol in density.free_symbols | {variable})
        if duplicates := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(
                f"two different symbols are named {format_values(duplicates)}; their assumptions may differ."
            )
        if symbols := getattr(support, "free_symbols", None):
            raise ValueError(
                f"the support {support} depends on {format_values(sorted(map(str, symbols)))}. "
                + FIXED_SUPPORT_MESSAGE
            )
        if variable not in density.free_symbols:
            raise ValueError(f"the density {density} does not depend on its variable {variable}.")
        parameters = sorted(density.free_symbols - {variable}, key=str)
        if not 1 <= len(parameters) <= _MAX_PARAMETERS:
            raise ValueError(
                f"a density has 1 to {_MAX_PARAMETERS} parameters; {density} has {len(parameters)}."
            )
        declared = normalize_keys(domains, [str(parameter) for parameter in parameters], "domains")
        return cls(
            _encode_density(density, (variable, *parameters)),
            str(variable),
            Domain.from_set(_infer_set(variable) if support is None else support, "support"),
            {str(p): _validate_domain(str(p), declared.get(str(p), _infer_set(p))) for p in parameters},
        )

    def to_arguments(self) -> tuple[Expr, Symbol, sympy.Set, dict[Symbol, sympy.Set]]:
        """Invert `from_arguments`."""
        variable = self.support.create_symbol(self.variable)
        domains = {domain.create_symbol(name): domain.to_set() for name, domain in self.domains.items()}
        return (
            DENSITY.decode_expression(self.tree, [variable, *domains]),
            variable,
            self.support.to_set(),
            domains,
        )

    def to_state(self) -> dict[str, Any]:
        """Convert to JSON values. The keys are part of the saved format."""
        return {
            "density": deepcopy(self.tree),
            "variable": self.variable,
            "support": _encode_domain(self.support),
            "domains": [[name, _encode_domain(domain)] for name, domain in self.domains.items()],
        }

    @classmethod
    def from_state(cls, state: Any) -> Self:
        """Invert `to_state` for an untrusted state. The tree is validated when it is decoded."""
        match state:
            case {"density": tree, "variable": str(variable), "support": support, "domains": [*pairs]}:
                are_pairs = all(isinstance(p, list) and len(p) == 2 and isinstance(p[0], str) for p in pairs)
                if are_pairs and len(pairs) <= _MAX_PARAMETERS:
                    domains = {name: _decode_domain(domain) for name, domain in pairs}
                    return cls(tree, variable, _decode_domain(support), domains)
        raise ValueError(
            "this is not the state of a Density: its density, variable, support or domains are invalid."
        )

    def get_expression(self) -> DensityExpression:
        """Return the validated expression, which equal specifications share."""
        return _create_expression(json.dumps(self.tree), self.support, tuple(self.domains.items()))


def normalize_keys(mapping: Any, names: list[str], argument: str) -> dict[str, Any]:
    """Convert a mapping whose keys are parameters or their names to one whose keys are names."""
    if not (mapping is None or isinstance(mapping, Mapping)):
        raise TypeError(
            f"{argument} must be a dict by parameter, such as {{{names[0]}: ...}}; got {mapping!r}."
        )
    result = {
        key.name if isinstance(key, Symbol) else str(key): value for key, value in (mapping or {}).items()
    }
    if unknown := sorted(result.keys() - names):
        raise ValueError(
            f"{argument} names {format_values(unknown)}, but the parameters are {format_values(names)}."
        )
    return result


# Every clone of a family, and every task on a cluster, calls the two cached functions.
@lru_cache(maxsize=128)
def _create_expression(
    tree: str, support: Domain, domains: tuple[tuple[str, Domain], ...]
) -> DensityExpression:
    return DensityExpression(json.loads(tree), support, *zip(*domains, strict=True))


@lru_cache(maxsize=128)
def _encode_density(density: Expr, symbols: tuple[Symbol, ...]) -> Any:
    """Rewrite the density in the functions of the grammar, and encode it."""
    # Floats such as 2.0 and 0.5 become rationals, so that squares and square roots are recognised.
    exact = {number: sympy.Rational(number) for number in density.atoms(sympy.Float) if abs(number) <= 100}
    rewritten = (
        density.xreplace({number: fraction for number, fraction in exact.items() if fraction.q <= 8})
        .replace(sympy.sech, lambda argument: 1 / sympy.cosh(argument))
        .replace(
            lambda part: isinstance(part, sympy.Heaviside | sympy.Max | sympy.Min),
            lambda part: part.rewrite(sympy.Piecewise),
        )
    )
    return DENSITY.encode_expression(rewritten, symbols)


def _infer_set(symbol: Symbol) -> sympy.Set:
    """Return the set that a symbol's assumptions imply."""
    if symbol.is_integer:
        if symbol.is_positive:
            return sympy.Naturals
        return sympy.Naturals0 if symbol.is_nonnegative else sympy.Integers
    low, high = 0 if symbol.is_nonnegative else -sympy.oo, 0 if symbol.is_nonpositive else sympy.oo
    return sympy.Interval(low, high, bool(symbol.is_positive), bool(symbol.is_negative))


def _validate_domain(name: str, region: Any) -> Domain:
    if symbols := getattr(region, "free_symbols", None):
        raise ValueError(
            f"the domain of {name} depends on {format_values(sorted(map(str, symbols)))}. Write the density "
            "in parameters with independent domains, such as their ratio."
        )
    domain = Domain.from_set(region, f"the domain of {name}")
    if domain.discrete:
        raise ValueError(
            f"{name} is an integer, which cannot be fitted by derivatives. Substitute a value for it."
        )
    return Domain(domain.low, domain.high)  # Fitted values lie in the interior.


def _encode_domain(domain: Domain) -> list[Any]:
    low, high = (bound if math.isfinite(bound) else None for bound in (domain.low, domain.high))
    return [low, high, domain.open_low, domain.open_high, domain.discrete]


def _decode_domain(state: Any) -> Domain:
    match state:
        case [float() | None as low, float() | None as high, bool(open_low), bool(open_high), bool(discrete)]:
            low, high = -math.inf if low is None else low, math.inf if high is None else high
            if low < high:
                return Domain(low, high, open_low, open_high, discrete)
    raise ValueError(f"this is not the state of a Density: {state!r:.60} is not an interval.")
