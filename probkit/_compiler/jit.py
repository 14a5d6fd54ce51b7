"""Decorators that compile kernels."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import numba

from probkit._compiler import numba_internals
from probkit._compiler.kernel_cache import KernelCache
from probkit._utils import garbage_collection

if numba.config.DISABLE_JIT:
    raise RuntimeError(
        "NUMBA_DISABLE_JIT=1 is unsupported: probkit's kernels use LLVM vector instructions, "
        "which have no Python implementation. Unset NUMBA_DISABLE_JIT."
    )

# Full fastmath would break isnan and isinf, and "arcp" gives NaN on subnormals.
_FASTMATH_FLAGS = {"contract", "reassoc", "nsz"}


def jit[Kernel: Callable[..., Any]](function: Kernel) -> Kernel:
    """Compile on the first call. The kernel releases the GIL, and its sums may be reassociated for SIMD."""
    return _create_kernel(function, fastmath=_FASTMATH_FLAGS)


def jit_strict[Kernel: Callable[..., Any]](function: Kernel) -> Kernel:
    """Compile like `jit`, but without fastmath: for exact ties and compensated summation."""
    return _create_kernel(function, fastmath=False)


def jit_inline[Kernel: Callable[..., Any]](function: Kernel) -> Kernel:
    """Inline into calling kernels, which must pass arguments by position. Python calls are not compiled."""
    numba_internals.register_inline(function, _FASTMATH_FLAGS)
    return function


def disable_reference_counting[Kernel: Callable[..., Any]](kernel: Kernel) -> Kernel:
    """Disable reference counting: an atomic operation for each slice and an allocation for each argument.

    Apply it above `jit` or `jit_strict`. Neither the kernel nor its callees may allocate or return an array.
    """
    numba_internals.disable_reference_counting(kernel)
    return kernel


def _create_kernel[Kernel: Callable[..., Any]](function: Kernel, **options: Any) -> Kernel:
    kernel = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
    # Garbage collection during compilation would take a tenth of the compile time.
    numba_internals.wrap_compilation(kernel, garbage_collection.disable_gc)
    numba_internals.wrap_compilation(kernel, _propagate_keyboard_interrupt)
    cache = KernelCache(kernel, dependencies=jit_inline)
    numba_internals.install_cache(kernel, cache.load_code, cache.save_code)
    return cast(Kernel, kernel)


@contextmanager
def _propagate_keyboard_interrupt() -> Iterator[None]:
    """Re-raise a KeyboardInterrupt that Python discarded because it occurred in an LLVM callback."""
    if threading.current_thread() is not threading.main_thread():  # Only it receives signals.
        yield
        return
    original_hook, interrupts = sys.unraisablehook, list[Any]()
    sys.unraisablehook = lambda e: (interrupts.append if e.exc_type is KeyboardInterrupt else original_hook)(
        e
    )
    try:
        yield
    finally:
        sys.unraisablehook = original_hook
        if interrupts:
            raise KeyboardInterrupt from None
