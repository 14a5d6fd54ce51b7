"""The memory and the threads that this process may use."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import joblib
import psutil

_CGROUP_MEMBERSHIP, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
#: The limit file, the usage file, and the prefix of hierarchical counters in memory.stat.
_CGROUP_V1 = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
_CGROUP_V2 = "memory.max", "memory.current", ""


def get_available_memory() -> int:
    """Return the bytes that can be allocated without exceeding the host's memory or a cgroup limit."""
    return min([psutil.virtual_memory().available, *_read_cgroup_headrooms()])


def _read_cgroup_headrooms() -> Iterator[int]:
    """Yield the available bytes under the limit of this process's cgroup, and of each ancestor."""
    try:
        memberships = _CGROUP_MEMBERSHIP.read_text().splitlines()
    except OSError:  # Not Linux.
        return
    for membership in memberships:
        _, controllers, group_name = membership.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        group = PurePosixPath(group_name.lstrip("/"))
        for ancestor in group, *group.parents:
            # A container mounts its own cgroup as the root, without the others. No limit reads as "max".
            with suppress(OSError, ValueError):
                directory = _CGROUP_ROOT / controllers / ancestor
                yield _read_headroom(directory, *(_CGROUP_V1 if controllers else _CGROUP_V2))


def _read_headroom(directory: Path, limit_file: str, usage_file: str, prefix: str) -> int:
    limit, usage = (int((directory / name).read_text()) for name in (limit_file, usage_file))
    with suppress(FileNotFoundError):  # Some sandboxes have a limit but no counters.
        counters = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
        # The operating system reclaims the page cache before it enforces the limit.
        usage -= sum(int(counters.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))
    return max(limit - usage, 0)


def get_default_thread_count() -> int:
    """Return the thread count for `n_jobs=None`.

    As in scikit-learn, OMP_NUM_THREADS takes precedence. joblib sets it in each worker process to that
    worker's share of the cores. Its other workers get one thread.
    """
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested) > 0:
        return int(requested)
    backend, _ = joblib.parallel.get_active_backend()
    return 1 if backend.nesting_level else get_core_count()


@cache
def get_core_count() -> int:
    """Return the number of cores that CPU affinity and the cgroup quota allow."""
    return int(joblib.cpu_count())


def require_memory(n_bytes: float, description: str, advice: str = "") -> None:
    """Raise a MemoryError if `n_bytes` exceeds the available memory. Call it before allocating."""
    if n_bytes > 2**28 and n_bytes > (available := get_available_memory()):
        gib = min(n_bytes, 1e300) / 2**30
        size = f"{gib:,.1f}" if gib < 1e12 else f"{gib:.2g}"
        message = (
            f"{description} would need {size} GiB of memory, and {available / 2**30:,.1f} GiB is available."
        )
        raise MemoryError(f"{message} {advice}".strip())
