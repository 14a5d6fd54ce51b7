"""Short scripts that derive a topic's closed forms and check them. The command `probkit` runs them.

Each has a one-line docstring and a function `build_derivation()`, and also runs as a plain script.
"""

import io
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from probkit.symbolic import Derivation

#: In reading order.
NAMES = ("kmeans", "network", "jensen", "topics", "sentences", "gaussian", "density", "hmm", "hmm_inputs")

_MARKDOWN_HEADER = """# Derivations

This page is the output of `probkit --markdown`. Each step is labelled as a *definition*; *derived* by
computation; *stated and checked*, as its text describes; or a numerical *check*. Every formula outside a
definition is evaluated as printed, on values from an independent source, and a false formula fails its
step. `probkit` prints the same in a terminal, with the measured differences.
[Symbolic](symbolic.md) shows how to derive other models."""


def print_derivations(derivations: Iterable[Derivation], style: str = "text") -> int:
    """Print derivations, and report failed checks on standard error.

    Parameters
    ----------
    derivations : iterable of Derivation
        The derivations to print.
    style : {"text", "latex", "markdown"}, default="text"
        The output format.

    Returns
    -------
    int
        The exit status: 1 if a check failed or could not be evaluated, and 0 otherwise.
    """
    from probkit.symbolic import latex_document  # Deferred, so that `probkit --help` does not load sympy.

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # The default encoding of a pipe may lack Greek letters.
    completed = []
    for derivation in derivations:
        completed.append(derivation)
        if style == "text":
            print(derivation, end="\n\n\n", flush=True)
    if style == "latex":
        print(latex_document(completed))
    elif style == "markdown":
        print(_MARKDOWN_HEADER, *(derivation.markdown() for derivation in completed), sep="\n\n")
    failures = [
        f"{derivation.title}: {step.title}"
        for derivation in completed
        for step in derivation.steps
        if not (step.holds and step.is_checked)
    ]
    for failure in failures:
        print(f"FAILED: {failure}", file=sys.stderr)
    return int(bool(failures))
