import builtins
import json
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import sympy
from numpy.testing import assert_array_equal

import probkit as pk
from probkit.symbolic import Density
from probkit.symbolic.density import serialization
from tests.symbolic.catalogue import CATALOGUE

X, RATE = ["symbol", 0], ["symbol", 1]


def create_state(name="exponential", **changes):
    return json.loads(json.dumps(CATALOGUE[name].create_family().to_state(), allow_nan=False)) | changes


@pytest.mark.parametrize("name", CATALOGUE)
def test_fitted_family_round_trips_bitwise(name):
    entry = CATALOGUE[name]
    data = entry.create_distribution(*entry.true_parameters).rvs(100, random_state=0)
    family = pk.Mixture(entry.create_family(), 1).fit(data).components_
    loaded = Density.from_state(json.loads(json.dumps(family.to_state(), allow_nan=False)))
    assert loaded.max_log_density_ == family.max_log_density_
    assert_array_equal(pk.Mixture(loaded).score_samples(data), pk.Mixture(family).score_samples(data))


def test_a_model_of_a_density_is_saved_and_loaded(tmp_path):
    data = np.random.default_rng(0).gamma([2, 20], size=(50, 2)).ravel()
    model = pk.HMM(CATALOGUE["weibull"].create_family(), 2, n_init=1, random_state=0).fit(data)
    pk.save(model, tmp_path / "model")
    assert pk.load(tmp_path / "model").score(data) == model.score(data)


def test_large_exact_numbers_round_trip():
    x, rate = sympy.symbols("x rate", positive=True)
    family = Density(rate / 86400 * sympy.exp(-rate * x / 86400), x, values={rate: [2.0]})
    loaded = Density.from_state(family.to_state())
    assert pk.Mixture(loaded).score([5e4]) == pk.Mixture(family).score([5e4])
    assert np.isclose(pk.Mixture(loaded).score([5e4]), np.log(2 / 86400) - 1e5 / 86400)


def test_names_are_never_compiled(monkeypatch):
    name = "x): pass\nraise SystemExit #"
    state = create_state(variable="import os", domains=[[name, create_state()["domains"][0][1]]])
    sources = []
    for function in ("exec", "eval", "compile"):
        original = getattr(builtins, function)
        monkeypatch.setattr(
            builtins,
            function,
            lambda source, *a, run=original, **k: sources.append(source) or run(source, *a, **k),
        )
    model = pk.Mixture(Density.from_state(state), 1).fit([1.0, 3.0])
    monkeypatch.undo()
    assert model.components_.parameters[name] == 0.5
    assert not any("SystemExit #" in source for source in sources if isinstance(source, str))


def nest_tree(wrap, depth, leaf=X):
    return leaf if depth == 0 else wrap(nest_tree(wrap, depth - 1, leaf))


@pytest.mark.parametrize(
    "density",
    [
        "exp(-x)",
        ["sympify", "1"],
        ["Symbol", "x"],
        ["symbol", 2],
        ["symbol", -1],
        ["constant", "oo"],
        ["exp"],
        ["exp", X, X],
        ["Lt", X, RATE],
        ["Add", ["Lt", X, RATE], 1],
        ["Piecewise", X, RATE],
        ["Mul", X, RATE, float("nan")],
        ["Mul", X, RATE, 10**400],
        ["Mul", X, RATE, ["Pow", 0, -1]],
        ["Mul", X, RATE, ["log", -1]],
        ["Add", *[X] * 500],
        nest_tree(lambda inner: ["sin", inner], 500),
        ["Mul", X, RATE, nest_tree(lambda inner: ["Pow", 9, inner], 4, 9)],
        ["Mul", X, RATE, nest_tree(lambda inner: ["exp", inner], 9, 1)],
        ["Mul", X, RATE, ["factorial", 10**9]],
        ["Mul", X, RATE, ["gamma", ["Add", X, 10**9, ["Mul", -1, X]]]],
        ["Mul", RATE, nest_tree(lambda inner: ["Pow", inner, 1000], 6, ["Mul", 3, X])],
        ["Mul", RATE, ["exp", ["Add", X, ["Mul", 10**12, ["log", 3]]]]],
        ["Mul", RATE, ["log", nest_tree(lambda inner: ["Add", ["Pow", inner, 1000], ["Mul", -3, X], 1], 4)]],
        ["Mul", RATE, nest_tree(lambda inner: ["Abs", ["sin", ["Pow", ["Add", inner, -2], RATE]]], 5)],
    ],
    ids=lambda density: str(density)[:40],
)
def test_malformed_or_intractable_expression_is_rejected(density, monkeypatch):
    monkeypatch.setattr(serialization, "_MAX_CALL_COUNT", 400_000)
    tracer = sys.gettrace()
    with pytest.raises(ValueError, match="density"):
        Density.from_state(create_state(density=density))
    assert sys.gettrace() is tracer


def test_mutated_states_load_or_raise_a_value_error():
    rng = random.Random(0)
    replacements = [None, True, -1, 0, 1, 2, 0.5, 1e308, "Pow", "Add", "log", "symbol", [], {}, X, RATE]

    def iterate_entries(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], list | dict):
                yield from iterate_entries(node[key])

    rejected_count = 0
    for _ in range(300):
        state = create_state(rng.choice(["gamma", "binomial", "student"]))
        parent, key = rng.choice(list(iterate_entries(state)))
        parent[key] = rng.choice(replacements)
        try:
            Density.from_state(state)
        except ValueError:
            rejected_count += 1
    assert rejected_count > 200


@pytest.fixture
def limit_calls(monkeypatch):
    """`limit_call_count` without its default call budget. It must release the monitoring tool."""
    monkeypatch.setattr(serialization, "_MAX_CALL_COUNT", 0)
    yield lambda count: serialization.limit_call_count("expression", count)
    assert "probkit" not in map(sys.monitoring.get_tool, range(6))


def call_sympy(count):
    for _ in range(count):
        sympy.pi.as_base_exp()


def test_call_limit_counts_only_sympy_and_keeps_the_trace_function(limit_calls):
    tracer = sys.gettrace()
    with limit_calls(10):
        assert sys.gettrace() is tracer
        nest_tree(list, 100)
        call_sympy(10)
    with pytest.raises(ValueError, match="too intricate"), limit_calls(10):
        call_sympy(11)


def test_nested_call_limit_suspends_the_enclosing_one(limit_calls):
    with limit_calls(10):
        with limit_calls(100):
            call_sympy(100)
        call_sympy(10)
        with pytest.raises(serialization._CallLimitExceeded):
            call_sympy(1)


def test_call_limits_of_concurrent_threads_are_independent(limit_calls):
    entered, released = threading.Event(), threading.Event()

    def exceed_limit():
        with limit_calls(50):
            entered.set()
            released.wait(timeout=60)
            call_sympy(51)

    with ThreadPoolExecutor(1) as executor:
        with limit_calls(100):
            future = executor.submit(exceed_limit)
            assert entered.wait(timeout=60)
            call_sympy(100)
        call_sympy(1000)
        assert not future.done()
        released.set()
        with pytest.raises(ValueError, match="too intricate"):
            future.result()


def test_suppressed_interruption_is_repeated(limit_calls):
    def call_after_interruption():
        with suppress(BaseException):
            call_sympy(1)
        call_sympy(100_000)

    with pytest.raises(ValueError, match="too intricate"), limit_calls(0):
        call_after_interruption()


def test_interrupted_sympy_restores_its_global_settings(limit_calls):
    with pytest.raises(ValueError, match="too intricate"), limit_calls(100), sympy.evaluate(False):
        call_sympy(1000)
    assert sympy.Add(1, 1) == 2
