"""A failure here means that probkit/_compiler/numba_internals.py must be adapted to the installed Numba."""

import pkgutil
import re
from pathlib import Path

import numba
import pytest
from numba.extending import intrinsic, overload

PRIVATE_NAMES = {
    "numba.core.caching": "CompileResultCacheImpl.locator NullCache.load_overload NullCache.save_overload",
    "numba.core.cgutils": "get_item_pointer get_or_insert_function int32_t unpack_tuple voidptr_t",
    "numba.core.codegen": "JITCodeLibrary._finalize_final_module JITCodeLibrary._optimize_final_module "
    "JITCodeLibrary.has_dynamic_globals JITCPUCodegen.magic_tuple",
    "numba.core.compiler": "CompileResult._rebuild CompileResult._reduce compile_extra Flags.error_model "
    "Flags.fastmath Flags.forceinline Flags.no_cfunc_wrapper Flags.no_compile "
    "Flags.no_cpython_wrapper Flags.nrt",
    "numba.core.cpu": "CPUTargetOptions._nrt FastMathOptions",
    "numba.core.extending": "_Intrinsic",
    "numba.core.registry": "CPUDispatcher.compile cpu_target.target_context.refresh "
    "cpu_target.typing_context._lookup_global cpu_target.typing_context.refresh",
    "numba.core.serialize": "dumps",
    "numba.core.targetconfig": "ConfigStack.top",
    "numba.core.typing.templates": "AbstractTemplate infer_global",
    "numba.cpython.unsafe.numbers": "trailing_zeros",
}
ADVICE = f"Numba {numba.__version__} changed its private API. Update probkit/_compiler/numba_internals.py"


@pytest.mark.parametrize(
    "name", [f"{module}:{name}" for module, names in PRIVATE_NAMES.items() for name in names.split()]
)
def test_private_name_exists(name):
    try:
        pkgutil.resolve_name(name)
    except ImportError, AttributeError:
        pytest.fail(f"{ADVICE}: {name} is missing.")


def test_private_instance_attributes_exist():
    def function(): ...

    def implement_function():
        return function

    overload(function, jit_options={"fastmath": True})(implement_function)
    kernel = numba.njit(function)
    kernel.typingctx.refresh()
    (template,) = kernel.typingctx.resolve_value_type(function).templates
    assert {"_cache", "targetoptions"} <= set(vars(kernel)), ADVICE
    assert getattr(intrinsic(function), "_defn", None) is function, ADVICE
    assert getattr(template, "_overload_func", None) is implement_function, ADVICE
    assert getattr(template, "_jit_options", {}).get("fastmath"), ADVICE


def test_only_one_module_uses_the_private_api():
    private_use = re.compile(
        r"\bnumba\.(?!(?:config|errors|extending|njit|typed|typeof|types|__version__)\b)\w"
        r"|from numba import .*\b(?:core|cpython|misc|np|_\w+)\b"
        r"|\b(?:_nrt|_defn|_overload_func|cpu_target|targetoptions)\b"
    )
    root = Path(__file__).parents[2]
    directories = "benchmarks", "data", "derivations", "examples", "probkit", "tests"
    sources = [path for name in directories for path in (root / name).rglob("*.py") if path != Path(__file__)]
    users = [path.name for path in sources if private_use.search(path.read_text(encoding="utf-8"))]
    assert users == ["numba_internals.py"]
