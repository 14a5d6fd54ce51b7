"""EM for a mixture of Gaussians, with full, tied, diagonal and spherical covariances."""

import sys
from dataclasses import replace

from probkit.derivations import print_derivations

import probkit as pk
from probkit.symbolic import Derivation, Formula, Status, Step, check, derive
from probkit.symbolic.verification.formula_check import Check, zip_checks

RESTRICTED_TYPES = ("tied", "diag", "spherical")


def build_derivation() -> Derivation:
    families = {name: pk.Gaussian(covariance_type=name) for name in ("full", *RESTRICTED_TYPES)}
    updates = {name: get_update(derive(families[name]), "covariances") for name in RESTRICTED_TYPES}
    formulas = [Formula(*formula.parts, note=name) for name, (formula, _) in updates.items()]
    formula_check = zip_checks(*(update_check for _, update_check in updates.values()))
    reason = (
        "Components may share one matrix, or have a variance for each of the D columns, or one variance. "
        "The same steps then change only the update of the covariance."
    )
    agreements = [check(family) for family in families.values()]
    worst = max(agreements, key=lambda agreement: agreement.difference).to_step()
    return derive(families["full"]).append_steps(
        Step("Restricted covariances", reason, Status.DERIVED, formulas, check=formula_check),
        replace(worst, reason=f"{worst.reason} All four types are checked; the worst is shown."),
        title="EM for a mixture of Gaussians",
    )


def get_update(derived: Derivation, name: str) -> tuple[Formula, Check]:
    """Return the formula for the parameter `name`, and the check that `derived` applies to it."""
    step = next(step for step in derived.steps if step.title == "Updates")
    assert step.check is not None
    return next(formula for formula in step.formulas if formula.note == name), step.check


if __name__ == "__main__":
    sys.exit(print_derivations([build_derivation()]))
