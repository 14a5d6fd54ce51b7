"""A thread pool whose lifetime is one public call."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from numbers import Integral
from typing import Any, Self

from probkit._execution import blas
from probkit._utils import resources


class ThreadPool:
    """A context manager that maps functions that release the GIL, and limits BLAS to one thread.

    Numba's `parallel=True` aborts after `fork` and under concurrent calls, and a pool inherited through
    `fork` deadlocks. Each call therefore has its own pool, whose threads start at the first parallel map.
    """

    def __init__(self, n_jobs: int | None = None, limit_blas: bool = True) -> None:
        if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
            raise ValueError(
                f"n_jobs must be a thread count, -1 for all cores or None for the default; got {n_jobs!r}."
            )
        self._n_jobs = None if n_jobs is None else int(n_jobs)
        self._executor: ThreadPoolExecutor | None = None
        self._is_mapping = False
        self._is_interrupted = False
        self._limits_blas = limit_blas

    @cached_property
    def count(self) -> int:
        """The thread count. It is resolved on first use, which a small call never reaches."""
        if self._n_jobs is None:
            return resources.get_default_thread_count()
        return self._n_jobs if self._n_jobs > 0 else max(1, resources.get_core_count() + 1 + self._n_jobs)

    def __enter__(self) -> Self:
        if self._limits_blas:
            self._blas_thread_counts = blas.limit_threads()
        return self

    def __exit__(self, _error_type: object, error: BaseException | None, _traceback: object) -> None:
        try:
            if self._executor is not None:
                self._executor.shutdown()
                self._executor = None
        finally:
            if self._limits_blas:
                blas.restore_threads(self._blas_thread_counts)
        _reraise_interrupt(error)

    def map[Item, Result](self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Return the results in order, or raise the error of the first item that failed.

        A nested map runs on its caller's thread. Ctrl-C takes effect between items.
        """
        if self._is_mapping or len(items) < 2 or self.count == 1:
            return [self._process_item(function, item) for item in items]
        results: list[Any] = [None] * len(items)
        errors: dict[int, Exception] = {}
        indices = iter(range(len(items)))

        def process_items() -> None:
            while not errors and (index := next(indices, None)) is not None:
                try:
                    results[index] = self._process_item(function, items[index])
                except Exception as error:
                    _reraise_interrupt(error)
                    errors[index] = error

        self._executor = self._executor or ThreadPoolExecutor(
            self.count - 1, "probkit", blas.limit_thread_local_libraries
        )
        self._is_mapping = True
        try:
            futures = [self._executor.submit(process_items) for _ in range(min(self.count, len(items)) - 1)]
            process_items()
            for future in futures:
                if not future.cancel():
                    future.result()
        except BaseException:
            self._is_interrupted = True
            raise
        self._is_mapping = False
        if errors:
            raise errors[min(errors)]
        return results

    def raise_if_interrupted(self) -> None:
        """Raise KeyboardInterrupt if the calling thread was interrupted. Long tasks poll this method."""
        if self._is_interrupted:
            raise KeyboardInterrupt

    def _process_item[Item, Result](self, function: Callable[[Item], Result], item: Item) -> Result:
        self.raise_if_interrupted()
        return function(item)


def _reraise_interrupt(error: BaseException | None) -> None:
    """Re-raise a KeyboardInterrupt that became a SystemError while Numba boxed a kernel's arrays."""
    if isinstance(error, SystemError):
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise error.__cause__ from None
        _reraise_interrupt(error.__cause__)
