"""Every use of Numba's private API. Other modules import only `numba` and `numba.extending`.

After a Numba upgrade, run tests/compiler/test_numba_internals.py first.
"""

import pickle
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any

from numba import types
from numba.core import cgutils as cgutils
from numba.core import compiler, cpu, serialize
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.extending import _Intrinsic
from numba.core.registry import cpu_target
from numba.core.targetconfig import ConfigStack
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.cpython.unsafe.numbers import trailing_zeros as trailing_zeros
from numba.extending import is_jitted, lower_builtin

#: The compiler option that disables reference counting.
NO_REFERENCE_COUNTING = {"_nrt": False}


def disable_reference_counting(kernel: Any) -> None:
    """Apply `NO_REFERENCE_COUNTING` to a kernel that has not been compiled yet."""
    kernel.targetoptions.update(NO_REFERENCE_COUNTING)


def wrap_compilation(kernel: Any, context: Callable[[], AbstractContextManager[Any]]) -> None:
    """Run every compilation of the kernel inside `context()`."""
    compile_signature = kernel.compile

    def compile_in_context(signature: Any) -> Any:
        with context():
            return compile_signature(signature)

    kernel.compile = compile_in_context


def get_definition(value: Any) -> tuple[Any, ...] | None:
    """Return the Python function and the options of a kernel or an intrinsic, or None for other values."""
    if is_jitted(value):
        return value.py_func, value.targetoptions
    return (value._defn,) if isinstance(value, _Intrinsic) else None


def get_overloads(function: Callable[..., Any]) -> list[tuple[Any, ...]]:
    """Return the implementations that `numba.extending.overload` registered, with their options."""
    templates = getattr(cpu_target.typing_context._lookup_global(function), "templates", ())
    return [(each._overload_func, each._jit_options) for each in templates if hasattr(each, "_overload_func")]


def get_target_description() -> tuple[str, ...]:
    """Return the platform, the processor and the processor features that code is generated for."""
    return tuple(cpu_target.target_context.codegen().magic_tuple())


def find_cache_directory(function: Callable[..., Any]) -> Path | None:
    """Return the directory where Numba would cache the function, or None if none is writable."""
    try:
        return Path(CompileResultCacheImpl(function).locator.get_cache_path())
    except RuntimeError:
        return None


def install_cache(
    kernel: Any, load: Callable[[Any], bytes | None], save: Callable[[Any, bytes], None]
) -> None:
    """Make the kernel `load` its serialized machine code by signature, and `save` what it compiles."""
    kernel._cache = _CacheAdapter(load, save)


class _CacheAdapter(NullCache):
    def __init__(self, load: Callable[[Any], bytes | None], save: Callable[[Any, bytes], None]) -> None:
        self._load, self._save = load, save

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # Installs pending registrations, which `get_overloads` reads.
        target_context.refresh()
        cpu_target.typing_context.refresh()
        if (payload := self._load(signature)) is None:
            return None
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # Their addresses are valid in this process only.
            self._save(signature, serialize.dumps(result._reduce()))


class _IROnlyLibrary(JITCodeLibrary):
    """A library that skips optimization and code generation."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def register_inline(function: Callable[..., Any], fastmath: set[str]) -> None:
    """Let kernels call the function, with every argument given by position.

    Numba's `register_jitable` optimizes a function and generates its machine code, then repeats both in
    every transitive caller. Only the kernel's copy runs, so here the function is compiled to LLVM IR only.
    """

    @cache
    def compile_to_ir(argument_types: tuple[Any, ...], reference_counting: bool) -> Any:
        flags, typing, target = compiler.Flags(), cpu_target.typing_context, cpu_target.target_context
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
        flags.nrt, flags.error_model = reference_counting, "numpy"
        flags.fastmath = cpu.FastMathOptions(fastmath)
        library = _IROnlyLibrary(target.codegen(), function.__qualname__)
        return compiler.compile_extra(typing, target, function, argument_types, None, flags, {}, library)

    class TypingTemplate(AbstractTemplate):
        key = function

        def generic(self, argument_types: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            return None if keywords else compile_to_ir(argument_types, ConfigStack().top().nrt).signature

    @lower_builtin(function, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = compile_to_ir(signature.args, context.enable_nrt)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, values)

    infer_global(function, types.Function(TypingTemplate))
