from types import SimpleNamespace

import joblib
import numpy as np
import psutil
import pytest

from probkit._execution.dataset import LocalDataset
from probkit._execution.shards import Shard
from probkit._execution.threads import ThreadPool
from probkit._input.table import ColumnSchema
from probkit._utils import resources
from probkit._utils.resources import require_memory

GIB = 2**30


@pytest.fixture
def write_cgroup(tmp_path, monkeypatch):
    """Creates a mock cgroup hierarchy on a host with 100 GiB available."""
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=100 * GIB))
    monkeypatch.setattr(resources, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)

    def write_files(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write_files


@pytest.mark.parametrize(
    ("files", "expected_gib"),
    [
        ({}, 100),
        ({"membership": "0::/", "memory.max": "max", "memory.current": GIB}, 100),
        ({"membership": "0::/", "memory.max": 200 * GIB, "memory.current": GIB}, 100),
        ({"membership": "0::/", "memory.max": 4 * GIB, "memory.current": 5 * GIB}, 0),
        (
            {
                "membership": "0::/pod/job",
                "pod/job/memory.max": 50 * GIB,
                "pod/job/memory.current": GIB,
                "pod/memory.max": 8 * GIB,
                "pod/memory.current": 7 * GIB,
                "pod/memory.stat": f"anon {GIB}\nshmem {GIB}\nactive_file {2 * GIB}\ninactive_file {3 * GIB}",
            },
            6,
        ),
        (
            {
                "membership": "5:cpu,cpuacct:/other\n4:memory:/docker/unmounted\n0::/",
                "memory/memory.limit_in_bytes": 4 * GIB,
                "memory/memory.usage_in_bytes": 3 * GIB,
                "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {GIB}",
            },
            2,
        ),
    ],
)
def test_available_memory_is_the_minimum_over_all_limits(write_cgroup, files, expected_gib):
    write_cgroup(files)
    assert resources.get_available_memory() == expected_gib * GIB


def test_the_memory_guard_respects_the_cgroup_limit(write_cgroup):
    write_cgroup({"membership": "0::/", "memory.max": 4 * GIB, "memory.current": GIB})
    with pytest.raises(MemoryError, match=r"3\.0 GiB is available"):
        require_memory(5 * GIB, "The job")


@pytest.mark.usefixtures("write_cgroup")
def test_oversized_stacked_result_raises_after_one_shard():
    visited = []

    def compute_part(shard):
        visited.append(shard.first_row)
        return np.broadcast_to(0.0, (shard.size, 10**9))

    dataset = LocalDataset(Shard(np.zeros(100), 100).split(10), ColumnSchema(1), ThreadPool(1))
    with pytest.raises(MemoryError, match="The result for 100 rows"):
        dataset.stack(compute_part)
    assert visited == [0]


@pytest.mark.parametrize(("setting", "expected"), [("1", 1), ("3,2", 3), ("", 8), ("0", 8), ("many", 8)])
def test_omp_num_threads_sets_only_the_default(monkeypatch, setting, expected):
    monkeypatch.setattr(resources, "get_core_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert [ThreadPool(n_jobs).count for n_jobs in (None, 2, -1)] == [expected, 2, 8]


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_the_default_is_one_thread_in_a_joblib_worker(monkeypatch, backend):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(resources, "get_core_count", lambda: 8)
    tasks = [joblib.delayed(resources.get_default_thread_count)()] * 2
    assert joblib.Parallel(max(joblib.cpu_count(), 2), backend=backend)(tasks) == [1, 1]
    assert joblib.Parallel(1, backend=backend)(tasks) == [8, 8]
