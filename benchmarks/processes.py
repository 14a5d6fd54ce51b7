"""What only a whole process shows: start-up, growth with the data, and the gain from threads.

Run as `python -m benchmarks.processes [PART ...]`, on Linux or macOS. Every figure is from a fresh process.
"""

import json
import os
import subprocess
import sys
import tempfile
import time

_DATA = """
import numpy as np, warnings, probkit as pk
warnings.simplefilter("ignore")
def points(n):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 4))
    X += rng.integers(4, size=(n, 1), dtype=np.int8) * np.int8(2)
    return X
def chain(n):
    flip = [[0.9, 0.1], [0.2, 0.8]]
    nodes = {i: pk.Node([0, 1], flip, [i - 1]) for i in range(1, n)}
    return pk.BayesNet({0: pk.Node([0, 1], [0.5, 0.5]), **nodes})
"""

FIRST_CALLS = {
    "`import probkit`": "import probkit",
    "k-means": _DATA + "pk.KMeans(4).fit(points(1000))",
    "Linkage": _DATA + "pk.linkage(points(1000))",
    "Gaussian mixture": _DATA + "pk.Mixture(pk.Gaussian(), 4).fit(points(1000))",
    "Gaussian HMM": _DATA + "pk.HMM(pk.Gaussian(), 4).fit(points(1000))",
    "Network query": _DATA + "chain(20).marginals({19: 1})",
}

_START = "pk.Gaussian(X[:8], np.tile(np.eye(4), (8, 1, 1)))"
_EM = "max_iter=10, tol=0, n_jobs=n_jobs"
#: name: (usual size, data of size n, call)
JOBS = {
    "k-means, 10 updates": (10**6, "points", "pk.KMeans(32, init=X[:32], max_iter=10, n_jobs=n_jobs).fit(X)"),
    "Gaussian mixture, 10 updates": (10**6, "points", f"pk.Mixture({_START}, {_EM}).fit(X)"),
    "Gaussian HMM, one sequence, 10 updates": (10**6, "points", f"pk.HMM({_START}, n_init=1, {_EM}).fit(X)"),
    "Ward linkage": (10**5, "points", "pk.linkage(X, 'ward', n_jobs=n_jobs)"),
    "All marginals of a chain": (2000, "chain", "pk.BayesNet(X.nodes).marginals({1: 1})"),
}

_MEASURE = """
import json, resource, sys, time
def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**(20 if sys.platform == "darwin" else 10)
n_jobs, X = {n_jobs}, {data}({size} // 20)
{call}
X, times = {data}({size}), []
before = peak()
for _ in range(2):
    start = time.perf_counter()
    {call}
    times.append(time.perf_counter() - start)
print(json.dumps([min(times), peak() - before]))
"""


def run_program(program: str, **environment: str) -> tuple[float, str]:
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", program], env=os.environ | environment, text=True)
    return time.perf_counter() - start, output


def measure_job(job: str, scale: int = 1, n_jobs: int | None = None) -> list[float]:
    size, data, call = JOBS[job]
    return json.loads(
        run_program(_DATA + _MEASURE.format(size=size * scale, data=data, call=call, n_jobs=n_jobs))[1]
    )


def report_startup() -> None:
    print("\n| Process | Nothing compiled | Kernels cached |\n|---|--:|--:|")
    for name, program in FIRST_CALLS.items():
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (run_program(program, NUMBA_CACHE_DIR=cache)[0] for _ in range(2))
        print(f"| {name} | {cold:.2f} s | {warm:.2f} s |", flush=True)


def report_growth() -> None:
    print("\n| Job | Size | Time | At ten times | Added memory | At ten times | All threads over one |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for job, (size, _, call) in JOBS.items():
        (seconds, memory), (longer, more) = measure_job(job), measure_job(job, scale=10)
        gain = f"{measure_job(job, n_jobs=1)[0] / seconds:.1f}×" if "n_jobs" in call else ""
        cells = (
            f"{size:,}",
            f"{seconds:.2f} s",
            f"{longer:.2f} s",
            f"{memory:.0f} MiB",
            f"{more:.0f} MiB",
            gain,
        )
        print(f"| {job} | {' | '.join(cells)} |", flush=True)


PARTS = {part.__name__.removeprefix("report_"): part for part in (report_startup, report_growth)}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
