"""A digest of everything that determines a kernel's machine code.

It is computed from the live objects that the compiler reads, never from source files, which can change
after they are imported. It has no line numbers, paths or addresses, so it is equal in every process.
"""

import hashlib
import sys
from collections.abc import Iterable
from functools import cache
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from numba import types

from probkit._compiler import numba_internals

#: Their objects are identified by name. The cache key has their versions.
_LIBRARIES = sys.stdlib_module_names | {"llvmlite", "numba", "numpy"}
_SCALARS = int, float, complex, str, bytes, type(None)

#: The first description of each function or class, or None once it has changed.
_first_descriptions: dict[Any, str | None] = {}


def compute_fingerprint(root: Any) -> bytes | None:
    """Return the digest of `root` and of the functions, classes and constants that it reaches.

    It is None if one of them has changed since an earlier call. The process may then hold machine code
    for the earlier definition and link it into new kernels, which no digest would describe.
    """
    traversal = _Traversal()
    digest = hashlib.sha256(traversal.describe_value(root).encode())
    is_unchanged = True
    for definition in traversal.definitions:  # The list grows during the iteration.
        description, references = traversal.describe_definition(definition)
        if _first_descriptions.setdefault(definition, description) != description:
            _first_descriptions[definition], is_unchanged = None, False
        digest.update(f"{description}{references}".encode())
    return digest.digest() if is_unchanged else None


class _Traversal:
    """Describes values as text, and queues the functions and classes that they refer to."""

    def __init__(self) -> None:
        self.definitions: list[Any] = []
        self._indices: dict[Any, int] = {}
        self._references: list[int] = []

    def describe_definition(self, definition: Any) -> tuple[str, list[int]]:
        """Describe a function or a class, and return the indices of the definitions that it uses."""
        self._references = []
        if isinstance(definition, type):
            members = {
                name: member
                for name, member in vars(definition).items()
                if isinstance(member, FunctionType) or name == "_fields" or not name.startswith("_")
                if not name.startswith("__annotate")
            }
            return self.describe_value((definition.__bases__, members)), self._references
        code_digest, names = _describe_code(definition.__code__)
        closure = [cell.cell_contents for cell in definition.__closure__ or ()]
        variables = {name: definition.__globals__[name] for name in names if name in definition.__globals__}
        attributes = _find_module_attributes([*variables.values(), *closure], names)
        defaults = definition.__defaults__, definition.__kwdefaults__
        parts = (
            code_digest,
            variables,
            closure,
            attributes,
            defaults,
            numba_internals.get_overloads(definition),
        )
        return self.describe_value(parts), self._references

    def describe_value(self, value: Any) -> str:
        """Return a description of `value` that is equal in every process."""
        if isinstance(value, _SCALARS):
            return repr(value)
        if isinstance(value, (FunctionType, type)):
            if not _is_library(value.__module__):
                index = self._indices.setdefault(value, len(self.definitions))
                if index == len(self.definitions):
                    self.definitions.append(value)
                self._references.append(index)
            return f"{value.__module__}.{value.__qualname__}"
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, (tuple, list)):
            return f"{self.describe_value(type(value))}({','.join(map(self.describe_value, value))})"
        if isinstance(value, dict):
            return "{" + ",".join(f"{key!r}:{self.describe_value(item)}" for key, item in value.items()) + "}"
        if isinstance(value, (set, frozenset)):
            return repr(sorted(map(self.describe_value, value)))
        if isinstance(value, np.ndarray):
            return f"{value.dtype}{value.shape}{value.strides}{hashlib.sha256(value.tobytes()).hexdigest()}"
        if isinstance(value, types.Type):  # The name of a named tuple's type omits its field names.
            members = getattr(value, "instance_class", None), getattr(value, "types", None)
            return self.describe_value((str(value), type(value), *members))
        if (definition := numba_internals.get_definition(value)) is not None:
            return self.describe_value(definition)
        if isinstance(value, MethodType):
            return self.describe_value((value.__func__, value.__self__))
        if isinstance(value, property):
            return self.describe_value(value.fget)
        # The default repr is an address. Numba cannot freeze such an object into a kernel.
        return self.describe_value(type(value)) if type(value).__repr__ is object.__repr__ else repr(value)


def _is_library(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _LIBRARIES


def _find_module_attributes(values: Iterable[Any], names: tuple[str, ...]) -> list[Any]:
    """Return the attributes in `names` of the modules among `values`, and of their submodules."""
    attributes, modules = [], [value for value in values if isinstance(value, ModuleType)]
    for module in modules:
        if not _is_library(module.__name__):
            matches = {name: vars(module)[name] for name in names if name in vars(module)}
            modules += [
                each for each in matches.values() if isinstance(each, ModuleType) and each not in modules
            ]
            attributes.append(matches)
    return attributes


@cache
def _describe_code(code: CodeType) -> tuple[str, tuple[str, ...]]:
    """Return a digest of the bytecode and its global and attribute names, including nested functions."""
    names, constants = list(code.co_names), []
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            constant, nested_names = _describe_code(constant)
            names += nested_names
        constants.append(_Traversal().describe_value(constant))
    arguments = code.co_argcount, code.co_kwonlyargcount, code.co_flags, code.co_varnames
    parts = code.co_code, code.co_exceptiontable, code.co_names, arguments, constants
    return hashlib.sha256(repr(parts).encode()).hexdigest(), tuple(dict.fromkeys(names))
