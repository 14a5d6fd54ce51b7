"""Symbolic derivation of EM, verification of the compiled updates, and families defined by a density."""

from probkit.symbolic.density import Density
from probkit.symbolic.density.domains import Domain, Structured
from probkit.symbolic.derivation.densities import density_of
from probkit.symbolic.derivation.engine import derive
from probkit.symbolic.derivation.model import DensityContext
from probkit.symbolic.rendering.document import Derivation, Formula, Status, Step, latex_document
from probkit.symbolic.rendering.notation import Partial, Probability, equals
from probkit.symbolic.verification.agreement import Agreement, Counterexample, check
from probkit.symbolic.verification.evaluation import Evaluator
from probkit.symbolic.verification.formula_check import FormulaCheck

__all__ = [
    "Agreement",
    "Counterexample",
    "Density",
    "DensityContext",
    "Derivation",
    "Domain",
    "Evaluator",
    "Formula",
    "FormulaCheck",
    "Partial",
    "Probability",
    "Status",
    "Step",
    "Structured",
    "check",
    "density_of",
    "derive",
    "equals",
    "latex_document",
]
