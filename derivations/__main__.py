"""The command `probkit`."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from probkit.derivations import NAMES, print_derivations

import probkit


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the derivations that the arguments name, and return the exit status."""
    parser = argparse.ArgumentParser(
        prog="probkit",
        description=(
            "Derive closed forms and check the compiled code against them. Exits with 1 if a check fails."
        ),
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; by default all")
    style = parser.add_mutually_exclusive_group()
    style.add_argument("--list", action="store_true", help="list the derivations and their topics")
    for name, description in (("latex", "a file for pdflatex"), ("markdown", "a Markdown page")):
        style.add_argument(
            f"--{name}", dest="style", action="store_const", const=name, help=f"print {description}"
        )
    parser.add_argument(
        "--edges", nargs="+", metavar="PARENT:CHILD", help="the graph for network, such as A:B B:E E:F"
    )
    parser.add_argument("--version", action="version", version=f"probkit {probkit.__version__}")
    options = parser.parse_args(arguments)
    names = options.names or (["network"] if options.edges else NAMES)
    if unknown := [name for name in names if name not in NAMES]:
        parser.error(f"there is no derivation {unknown[0]!r}; choose from {', '.join(NAMES)}")
    if options.list:
        print(*(f"{name:<11} {_import_script(name).__doc__}" for name in names), sep="\n")
        return 0
    script_arguments = {}
    if options.edges:
        if "network" not in names:
            parser.error("--edges is for the derivation named network")
        try:
            script_arguments["network"] = [_import_script("network").build_network(options.edges)]
        except ValueError as error:
            parser.error(str(error))
    try:
        return print_derivations(
            (_import_script(name).build_derivation(*script_arguments.get(name, [])) for name in names),
            options.style or "text",
        )
    except BrokenPipeError:  # As in `probkit | head`. Redirect stdout, or the flush at exit raises again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _import_script(name: str) -> ModuleType:
    return import_module(f"probkit.derivations.{name}")


if __name__ == "__main__":
    sys.exit(main())
