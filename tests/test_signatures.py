"""Every public signature can be inspected, as help() and editors do, and its parameters are documented."""

import inspect
import re
from enum import Enum
from importlib import import_module

import pytest

import probkit as pk


def list_public_callables():
    """The exported functions and classes, with their methods and properties, by qualified name."""
    exported, found = {name: getattr(pk, name) for name in pk.__all__}, {}
    for package in "bayesnet", "families", "cluster.hierarchy", "hmm.queries", "evaluation.selection":
        exported[package] = import_module(f"probkit.{package}")
    for name, module in list(exported.items()):
        if inspect.ismodule(module):
            members = getattr(module, "__all__", None) or [each for each in vars(module) if each[0] != "_"]
            exported |= {f"{name}.{member}": getattr(module, member) for member in members}
    for value in exported.values():
        members = [value]
        if inspect.isclass(value):
            members += [member for name, member in inspect.getmembers(value) if name[0] != "_"]
        for member in members:
            function = getattr(member, "fget", None) or getattr(member, "func", member)
            is_definition = inspect.isroutine(function) or inspect.isclass(function)
            if is_definition and (getattr(function, "__module__", None) or "").startswith("probkit"):
                found[f"{function.__module__}.{function.__qualname__}"] = function
    return found


def test_every_public_signature_can_be_inspected():
    callables, failures = list_public_callables(), {}
    assert {
        "probkit.mixture.estimator.Mixture.summary",
        "probkit.evaluation.selection.sweep",
    } <= callables.keys()
    for name, function in callables.items():
        if inspect.isclass(function) and issubclass(function, Exception | dict):
            continue  # These inherit a built-in constructor, which has no signature.
        try:
            inspect.signature(function)
        except (AttributeError, NameError, TypeError, ValueError) as error:
            failures[name] = repr(error)
    if failures:
        pytest.fail("\n".join(f"{name}: {error}" for name, error in failures.items()))


def list_documented_callables():
    """The exported functions and classes, and the classes' own public methods."""
    exported = [getattr(pk, name) for name in pk.__all__]
    exported += [
        getattr(module, name) for module in exported if inspect.ismodule(module) for name in module.__all__
    ]
    classes = [value for value in exported if inspect.isclass(value)]
    methods = [
        member
        for cls in classes
        for name, member in inspect.getmembers(cls, inspect.isroutine)
        if name[0] != "_"
    ]
    return {
        f"{value.__module__}.{value.__qualname__}": value
        for value in exported + methods
        if callable(value) and (getattr(value, "__module__", None) or "").startswith("probkit")
    }


def test_every_public_parameter_is_documented():
    callables, undocumented = list_documented_callables(), []
    assert len(callables) > 150
    for name, value in callables.items():
        if inspect.isclass(value) and issubclass(value, Exception | Enum):
            continue
        entries = " ".join(re.findall(r"^([*\w, ]+?)(?: : .*)?$", inspect.getdoc(value) or "", re.MULTILINE))
        parameters = set(inspect.signature(value).parameters) - {"self", *re.findall(r"\w+", entries)}
        undocumented += [f"{name}({parameter})" for parameter in sorted(parameters) if parameter[0] != "_"]
    assert undocumented == []
