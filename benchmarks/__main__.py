"""Runs the suites and prints Markdown tables of times and ratios."""

import argparse
import re
import statistics
from importlib import import_module
from itertools import groupby

from benchmarks.harness import Workload, run_comparison

SUITES = ("kmeans", "linkage", "mixture", "hmm", "bayesnet", "formats", "symbolic", "defaults", "libraries")


def format_duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def report_group(group: str, workloads: list[Workload]) -> None:
    print(f"\n### {group}\n\n| Workload | probkit | Peers | Ratio | Remarks |\n|---|--:|---|--:|---|")
    ratios = []
    for workload in workloads:
        try:
            comparison = workload.prepare()
        except (FileNotFoundError, ModuleNotFoundError) as error:
            print(f"| {workload.name} | | | | skipped: {error} |")
            continue
        timing = run_comparison(comparison)
        ratios.append(timing.ratio)
        peers = ", ".join(f"{name} {format_duration(seconds)}" for name, seconds in timing.peers.items())
        cells = (
            workload.name,
            format_duration(timing.ours),
            peers,
            f"{timing.ratio:.1f}×",
            "; ".join(timing.remarks),
        )
        print(f"| {' | '.join(cells)} |", flush=True)
    if len(ratios) > 1:
        print(f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}×, lowest {min(ratios):.1f}×.")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; by default all"
    )
    parser.add_argument("-k", default="", metavar="REGEX", help="only workloads whose 'group: name' matches")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite is named {', '.join(sorted(unknown))}")
    for suite in options.suites or SUITES:
        workloads = import_module(f"benchmarks.{suite}").list_workloads()
        chosen = [each for each in workloads if re.search(options.k, f"{each.group}: {each.name}")]
        for group, members in groupby(chosen, lambda workload: workload.group):
            report_group(group, list(members))


main()
