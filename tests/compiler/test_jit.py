import ctypes
import gc
import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from numba import TypingError
from numba.extending import overload

from probkit._compiler import jit

CALLEE = "from probkit._compiler.jit import jit\n@jit\ndef get_value():\n    return {}\n"
CALLER = """
from probkit._compiler.jit import jit
from callee import get_value
@jit
def double_value():
    return 2 * get_value()
"""
PROGRAM = "from caller import double_value; print(double_value(), len(double_value.stats.cache_hits))"


def run_program(directory, program=PROGRAM, **environment):
    command = [sys.executable, "-B", "-c", program]
    environment = os.environ | {"NUMBA_CACHE_DIR": ""} | environment
    return subprocess.check_output(command, cwd=directory, env=environment, text=True).split()


def write_kernels(directory, callee=CALLEE):
    (directory / "caller.py").write_text(CALLER)
    (directory / "callee.py").write_text(callee.format(1))


def test_the_cache_is_used_until_a_callee_in_another_file_changes(tmp_path):
    write_kernels(tmp_path)
    assert [run_program(tmp_path), run_program(tmp_path)] == [["2", "0"], ["2", "1"]]
    (tmp_path / "callee.py").write_text(CALLEE.format(5))
    assert run_program(tmp_path) == ["10", "0"]


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    write_kernels(tmp_path)
    blocked = tmp_path / "__pycache__"
    blocked.write_text("a file, so not even root can create a directory here")
    assert run_program(
        tmp_path, HOME=str(blocked), XDG_CACHE_HOME=str(blocked), NUMBA_CACHE_DIR=str(blocked)
    ) == [
        "2",
        "0",
    ]


def test_importing_probkit_imports_no_large_dependency(tmp_path):
    program = "import sys, probkit; print(*{'numpy', 'numba', 'sympy', 'sklearn', 'dask'} & set(sys.modules))"
    assert run_program(tmp_path, program) == []


def test_editing_a_callee_while_a_process_runs_leaves_no_stale_code(tmp_path):
    write_kernels(tmp_path)
    edit = f"import caller, pathlib; pathlib.Path('callee.py').write_text({CALLEE.format(5)!r}); "
    assert run_program(tmp_path, edit + PROGRAM) == ["2", "0"]
    assert run_program(tmp_path) == ["10", "0"]


def test_a_callee_compiled_before_its_constant_changed_is_not_cached_in_a_caller(tmp_path):
    callee = "CONSTANT = {}\n" + CALLEE.format("CONSTANT")
    write_kernels(tmp_path, callee)
    run_program(tmp_path, "import callee; callee.get_value(); callee.CONSTANT = 5; " + PROGRAM)
    (tmp_path / "callee.py").write_text(callee.format(5))
    assert run_program(tmp_path) == ["10", "0"]


def test_empty_and_corrupt_cache_files_are_replaced(tmp_path):
    write_kernels(tmp_path)
    run_program(tmp_path)
    first, second = tmp_path.glob("__pycache__/*.nbc")
    first.write_bytes(b"")
    content = bytearray(second.read_bytes())
    content[len(content) // 2] ^= 1
    second.write_bytes(content)
    assert [run_program(tmp_path), run_program(tmp_path)] == [["2", "0"], ["2", "1"]]


def test_a_failed_cache_write_is_ignored_and_leaves_no_file(tmp_path):
    pytest.importorskip("resource")
    write_kernels(tmp_path)
    limit = "import caller, resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); "
    assert run_program(tmp_path, limit + PROGRAM) == ["2", "0"]
    assert not list((tmp_path / "__pycache__").iterdir())


def test_disabling_the_compiler_is_reported_as_unsupported(tmp_path):
    program = "try:\n import probkit._compiler.jit\nexcept RuntimeError as error:\n print(error)"
    assert run_program(tmp_path, program, NUMBA_DISABLE_JIT="1")[:3] == [
        "NUMBA_DISABLE_JIT=1",
        "is",
        "unsupported:",
    ]


@pytest.mark.parametrize("enabled", [False, True])
def test_failed_compilation_restores_the_garbage_collector_state(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(TypingError):
            jit.jit(lambda number: number.no_such_attribute)(1)
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


def test_code_cached_under_another_signatures_name_is_not_run(tmp_path):
    (tmp_path / "kernel.py").write_text(
        "from probkit._compiler.jit import jit\n@jit\ndef identity(x):\n    return x\n"
    )
    program = "from kernel import identity; print(identity(2.5), identity(2))"
    assert run_program(tmp_path, program) == ["2.5", "2"]
    first, second = sorted(tmp_path.glob("__pycache__/*.nbc"))
    first.write_bytes(second.read_bytes())  # A possible result of concurrent compilation.
    assert run_program(tmp_path, program) == ["2.5", "2"]


def test_ctrl_c_inside_a_callback_of_the_compiler_still_interrupts(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    pending_interrupts = [KeyboardInterrupt]

    @ctypes.CFUNCTYPE(None)
    def callback():
        if pending_interrupts:
            raise pending_interrupts.pop()

    @overload(get_seven)
    def _():
        callback()
        return get_seven

    @jit.jit
    def kernel():
        return get_seven()

    with pytest.raises(KeyboardInterrupt):
        kernel()
    assert kernel() == 7


def get_seven():
    return 7


@jit.jit_inline
def split_in_half(values):
    if len(values) % 2:
        raise ValueError("odd")
    return values[: len(values) // 2], values[len(values) // 2 :]


@jit.jit
def get_middle_quarters(values):
    first, second = split_in_half(values)
    return split_in_half(first * 1.0)[1], split_in_half(second)[0]


def test_inline_helpers_take_any_types_return_arrays_raise_and_leak_nothing():
    values = np.arange(8)
    get_middle_quarters(values)  # The compiler may retain its first argument.
    references = sys.getrefcount(values)
    assert [part.tolist() for part in get_middle_quarters(values)] == [[2.0, 3.0], [4, 5]]
    assert sys.getrefcount(values) == references
    with pytest.raises(ValueError, match="odd"):
        get_middle_quarters(values[:6])
