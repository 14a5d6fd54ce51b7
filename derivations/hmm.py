"""The HMM: its likelihood, the forward and backward recursions, γ and ξ, and the Baum-Welch updates."""

import sys

from probkit.derivations import print_derivations

import probkit as pk
from probkit.symbolic import Derivation, check, derive


def build_derivation() -> Derivation:
    model = pk.HMM(pk.Categorical())
    return derive(model).append_steps(check(model).to_step())


if __name__ == "__main__":
    sys.exit(print_derivations([build_derivation()]))
