import inspect

import numpy as np
import pandas as pd
import pytest

from probkit import BayesNet, ImpossibleDataError, Node
from probkit.bayesnet.inference.formula import Formula
from probkit.bayesnet.inference.sensitivity import Curve, Sensitivity


@pytest.mark.parametrize("cls", [BayesNet, Node, Formula, Sensitivity, Curve])
def test_every_public_signature_can_be_inspected(cls):
    assert inspect.signature(cls).parameters
    for name, method in inspect.getmembers(
        cls, lambda member: inspect.isfunction(member) or inspect.ismethod(member)
    ):
        if not name.startswith("_"):
            assert inspect.signature(method).return_annotation is not inspect.Signature.empty


def test_a_result_larger_than_memory_is_rejected():
    network = BayesNet({"a": Node([0, 1], [0.5, 0.5]), "b": Node(range(10**5), np.full(10**5, 1e-5))})
    with pytest.raises(MemoryError, match=r"shape \(2,000,000, 100,000\)"):
        network.predict_proba({"a": np.zeros(2 * 10**6, np.int8)}, "b")
    with pytest.raises(MemoryError, match="samples"):
        network.sample(10**12)


def test_an_impossible_held_out_row_names_pseudocount():
    network = BayesNet.from_edges([("a", "b"), ("b", "c")]).fit({"a": [0, 1], "b": [0, 1], "c": [0, 1]})
    with pytest.raises(ImpossibleDataError, match=r"row 0 .*pseudocount"):
        network.predict({"a": [0], "b": [1]}, "c")
    with pytest.raises(ImpossibleDataError, match="pseudocount"):
        network.query("c", {"a": 0, "b": 1})


def test_a_continuous_column_needs_declared_states(shared):
    frame = pd.read_csv(shared / "studies/titanic.csv")[["age", "survived"]]
    with pytest.raises(ValueError, match=r"'age'.*continuous.*states="):
        BayesNet.from_edges([("age", "survived")]).fit(frame)
    ages = sorted(frame["age"].dropna().unique())
    network = BayesNet.from_edges([("age", "survived")], states={"age": ages}).fit(frame)
    assert network.nodes["age"].states == tuple(ages)


def test_declared_categories_become_the_states():
    levels = pd.Categorical(["low", "high", "low"], ["low", "mid", "high"], ordered=True)
    network = BayesNet({"a": Node(None)}).fit(pd.DataFrame({"a": levels}), pseudocount=1)
    assert network.nodes["a"].states == ("low", "mid", "high")
    assert network.nodes["a"].table == pytest.approx([1 / 2, 1 / 6, 1 / 3])
