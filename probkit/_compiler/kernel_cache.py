"""The on-disk cache of machine code. A cache failure causes a compilation, never an error."""

import hashlib
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np

from probkit._compiler import numba_internals
from probkit._compiler.fingerprint import compute_fingerprint
from probkit._utils.files import write_atomically

_CHECKSUM_SIZE = hashlib.sha256().digest_size
_COMPILER_SETTINGS = "BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE"


class KernelCache:
    """One file for each signature of a kernel, overwritten when the kernel changes.

    A file starts with a checksum of the fingerprint and the payload, so one comparison rejects stale,
    truncated and corrupt files. There is no index file, so concurrent processes need no lock.
    """

    def __init__(self, kernel: Any, dependencies: Any) -> None:
        # `dependencies` affect the machine code, although the kernel does not refer to them.
        self._kernel, self._dependencies = kernel, dependencies

    def load_code(self, signature: Any) -> bytes | None:
        """Return the payload saved for this signature and the kernel's current definition, if any."""
        # Computed even if there is no file: it records the definitions that are about to be compiled.
        fingerprint = self._compute_fingerprint(signature)
        if fingerprint and (path := self._get_path(signature)):
            with suppress(OSError):
                content = path.read_bytes()
                checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
                if checksum == hashlib.sha256(fingerprint + payload).digest():
                    return payload
        return None

    def save_code(self, signature: Any, payload: bytes) -> None:
        """Write the payload, unless the disk is full or not writable."""
        if (fingerprint := self._compute_fingerprint(signature)) and (path := self._get_path(signature)):
            with suppress(OSError), write_atomically(path) as file:
                file.write(hashlib.sha256(fingerprint + payload).digest() + payload)

    def _compute_fingerprint(self, signature: Any) -> bytes | None:
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        return compute_fingerprint(
            (self._kernel, self._dependencies, signature, versions, _describe_target())
        )

    def _get_path(self, signature: Any) -> Path | None:
        if self._directory is None:
            return None
        function = self._kernel.py_func
        variant = function.__module__, function.__qualname__, signature, _describe_target()
        suffix = hashlib.sha256(repr(variant).encode()).hexdigest()[:16]
        return self._directory / f"{function.__name__.strip('<>')}-{suffix}.nbc"

    @cached_property
    def _directory(self) -> Path | None:
        return numba_internals.find_cache_directory(self._kernel.py_func)


def _describe_target() -> tuple[Any, ...]:
    settings = [repr(getattr(numba.config, name)) for name in _COMPILER_SETTINGS]
    return sys.implementation.cache_tag, numba_internals.get_target_description(), settings
