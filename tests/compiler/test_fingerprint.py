import os
import subprocess
import sys
from types import ModuleType

import pytest

from probkit._compiler import simd
from probkit._compiler.fingerprint import compute_fingerprint
from probkit._compiler.jit import jit

SOURCE = """
from typing import NamedTuple
import numpy as np
from numba.extending import intrinsic, overload
from probkit._compiler.jit import jit, jit_inline, jit_strict

SCALE, TABLE, UNUSED = 11, np.full(5000, 12), 13
settings.OFFSET = 14

class Pair(NamedTuple):
    left: int
    right: int

def make_intrinsic(number):
    @intrinsic
    def get_number(_typing, value):
        return value(value), lambda context, *_: context.get_constant(value, number)
    return get_number

get_number = make_intrinsic(15)

def overloaded(): ...
overload(overloaded)(lambda: lambda: 16)

@jit_inline
def helper(x):
    return x * SCALE + TABLE[x] + settings.OFFSET + get_number(x) + overloaded()

@jit
def callee(x, shift=17):
    return helper(x) + shift + 18 + Pair(x, 0).left

def unrelated():
    return 19

@jit
def kernel(x):
    return callee(x)  # A comment.
"""

PRINT_FINGERPRINTS = """
import importlib, pkgutil, sys
from numba.extending import is_jitted
from probkit._compiler.fingerprint import compute_fingerprint
from probkit._compiler.jit import jit_inline
import probkit

packages = "probkit.bayesnet", "probkit.cluster", "probkit.families", "probkit.hmm", "probkit.mixture"
names = [
    module.name
    for package in packages
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, package + ".")
    if "symbolic" not in module.name
]
for name in names[:: int(sys.argv[1])]:
    for attribute, value in list(vars(importlib.import_module(name)).items()):
        if is_jitted(value):
            value.typingctx.refresh()
            print(name, attribute, compute_fingerprint((value, jit_inline)).hex())
"""


def fingerprint_source(source):
    namespace = {"__name__": "kernels", "settings": ModuleType("settings")}
    exec(source, namespace)
    namespace["kernel"].typingctx.refresh()
    fingerprint = compute_fingerprint(namespace["kernel"])
    assert fingerprint is not None
    return fingerprint


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((number, "99") for number in ("11", "12", "14", "15", "16", "17", "18")),
        ("11", "11.0"),
        ("x * SCALE", "x + SCALE"),
        ("@jit\ndef callee", "@jit_strict\ndef callee"),
        ("left: int\n    right: int", "right: int\n    left: int"),
    ],
)
def test_every_change_to_the_compiler_input_changes_the_fingerprint(old, new):
    assert fingerprint_source(SOURCE.replace(old, new)) != fingerprint_source(SOURCE)


@pytest.mark.parametrize(("old", "new"), [("13", "99"), ("19", "99"), ("\n@jit", "\n# New.\n@jit")])
def test_comments_and_unrelated_definitions_do_not_change_the_fingerprint(old, new):
    assert old in SOURCE
    assert fingerprint_source(SOURCE.replace(old, new)) == fingerprint_source(SOURCE)


def test_the_fingerprint_covers_the_simd_operators(monkeypatch):
    kernel = jit(lambda: simd.reduce_sum(simd.splat(1.0) + 1.0))
    fingerprints = []
    for extensions in simd.SimdVector.extensions, simd.SimdVector.extensions[:-1]:
        monkeypatch.setattr("probkit._compiler.fingerprint._first_descriptions", {})
        monkeypatch.setattr(simd.SimdVector, "extensions", extensions)
        fingerprints.append(compute_fingerprint(kernel))
    assert fingerprints[0] != fingerprints[1]


def test_fingerprints_do_not_depend_on_the_hash_seed_or_the_import_order():
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", PRINT_FINGERPRINTS, step],
            env=os.environ | {"PYTHONHASHSEED": seed},
            text=True,
        ).splitlines()
        for step, seed in (("1", "1"), ("-1", "2"))
    )
    assert len(first) > 50
    assert sorted(first) == sorted(second)
