"""Limiting BLAS to one thread during a call: its threads would oversubscribe the cores and alter rounding."""

import os
import threading
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (SciPy's BLAS must be loaded before it can be limited.)
from threadpoolctl import OpenBLASController, ThreadpoolController

#: Pairs of a library and its thread count.
ThreadCounts = list[tuple[Any, int]]

# Most builds have one limit for the process, so it is restored when the last concurrent call ends.
_lock, _active_call_count = threading.Lock(), 0
_original_process_counts: ThreadCounts = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def limit_threads() -> ThreadCounts:
    """Limit every BLAS library. The same thread must pass the result to `restore_threads`."""
    global _active_call_count, _original_process_counts
    with _lock:
        if _active_call_count == 0:
            _original_process_counts = _limit_libraries(_find_libraries(is_thread_local=False))
        _active_call_count += 1
    return limit_thread_local_libraries()


def limit_thread_local_libraries() -> ThreadCounts:
    """Limit the libraries whose limit is thread-local, and return their original thread counts."""
    return _limit_libraries(_find_libraries(is_thread_local=True))


def restore_threads(original_local_counts: ThreadCounts) -> None:
    """Undo one call of `limit_threads`."""
    global _active_call_count
    _set_thread_counts(original_local_counts)
    with _lock:
        _active_call_count -= 1
        if _active_call_count == 0:
            _set_thread_counts(_original_process_counts)


def _limit_libraries(libraries: list[Any]) -> ThreadCounts:
    original_counts = [(library, count) for library in libraries if (count := library.get_num_threads()) != 1]
    _set_thread_counts([(library, 1) for library, _ in original_counts])
    return original_counts


def _set_thread_counts(counts: ThreadCounts) -> None:
    if counts:
        for library, count in counts:
            library.set_num_threads(count)
        OpenBLASController.clear_controlling_thread()  # Otherwise threadpoolctl ignores every other thread.


@cache
def _find_libraries(is_thread_local: bool) -> list[Any]:
    return [
        library
        for library in ThreadpoolController().select(user_api="blas").lib_controllers
        if is_thread_local == (library.internal_api == "mkl" or _is_openblas_on_openmp(library))
    ]


def _is_openblas_on_openmp(library: Any) -> bool:
    return isinstance(library, OpenBLASController) and library.threading_layer == "openmp"
