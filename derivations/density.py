"""EM for a user-defined density: the gamma, whose shape has no closed form."""

import sys

from probkit.derivations import print_derivations
from sympy import exp, gamma, symbols

from probkit.symbolic import Density, Derivation, check, derive


def build_derivation() -> Derivation:
    x, shape, scale = symbols("x alpha theta", positive=True)
    family = Density(x ** (shape - 1) * exp(-x / scale) / (gamma(shape) * scale**shape), x)
    return derive(family).append_steps(check(family).to_step(), title="EM for a mixture of gamma densities")


if __name__ == "__main__":
    sys.exit(print_derivations([build_derivation()]))
