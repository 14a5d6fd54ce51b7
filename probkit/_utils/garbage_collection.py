"""Disabling the garbage collector during work that allocates many objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def disable_gc() -> Iterator[None]:
    """Disable cyclic garbage collection in a `with` block."""
    if was_enabled := gc.isenabled():  # Otherwise its disabler, possibly another thread, re-enables it.
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
