"""Checks that we and each peer agree on a workload, then times both in the same run.

A suite is a module of this package with a function `list_workloads()` that yields `Workload`s.
"""

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

#: Real data sets, whose licences keep them out of the project.
DATA = Path(os.environ.get("PROBKIT_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))

_MIN_TIMING_SECONDS = 0.4  # Seconds of timed calls for each side, or one call if that takes longer.
_SINGLE_CALL_SECONDS = 1.0  # A peer's first call counts if it is this long: warming up would gain it nothing.


@dataclass
class Comparison:
    """The calls to time. Each takes no arguments and returns its result."""

    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    #: check_agreement(our result, a peer's result, its name) raises if they differ, and may return a remark.
    check_agreement: Callable[[Any, Any, str], str | None]
    #: Peers whose first call compiles, and so is never timed.
    compiling_peers: tuple[str, ...] = ()
    #: The fraction of our rows that the peers answer, one by one. Their times are scaled up to all of them.
    row_fraction: float = 1.0


@dataclass
class Workload:
    group: str  # Workloads of a group share a table and a geometric mean.
    name: str
    prepare: Callable[[], Comparison]  # Loads the data, only if the workload is chosen.


@dataclass
class Timing:
    ours: float
    peers: dict[str, float]
    remarks: list[str]

    @property
    def ratio(self) -> float:
        """How many times faster we are than the fastest peer."""
        return min(self.peers.values()) / self.ours


def run_comparison(comparison: Comparison) -> Timing:
    expected = comparison.ours()
    peers, remarks = {}, []
    for name, peer in comparison.peers.items():
        result, first = _time_call(peer)
        if remark := comparison.check_agreement(expected, result, name):
            remarks.append(remark)
        peers[name] = (
            first
            if first > _SINGLE_CALL_SECONDS and name not in comparison.compiling_peers
            else _measure_median_time(peer)
        )
    if comparison.row_fraction != 1:
        peers = {name: seconds / comparison.row_fraction for name, seconds in peers.items()}
        remarks.append(
            f"the peer is timed on {comparison.row_fraction:.0%} of the rows, and its time scaled up"
        )
    time.sleep(0.1)  # The peers' idle threads spin for a while.
    return Timing(_measure_median_time(comparison.ours), peers, remarks)


def _time_call(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def _measure_median_time(call: Callable[[], Any]) -> float:
    times = [_time_call(call)[1]]
    while sum(times) < _MIN_TIMING_SECONDS and len(times) < 100:
        times.append(_time_call(call)[1])
    return statistics.median(times)
