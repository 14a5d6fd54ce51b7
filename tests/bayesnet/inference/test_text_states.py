import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from probkit import BayesNet, Node

COLUMNS = {
    "a": [1, 2, 10, 10, 2, 1, None, 2] * 20,
    "b": [True, False, False, True, False, True, True, None] * 20,
    "c": [0, 1, 1, 0, 1, 0, 0, 0] * 20,
}


@pytest.mark.parametrize("format", ["bif", "xmlbif", "net", "xdsl"])
@pytest.mark.parametrize("create_frame", [dict, pd.DataFrame, pl.DataFrame])
def test_a_network_read_back_accepts_its_training_frame(tmp_path, format, create_frame):
    frame = create_frame(COLUMNS)
    fitted = BayesNet.from_edges([("a", "b"), ("b", "c")]).fit(frame, pseudocount=1)
    fitted.write(tmp_path / f"model.{format}")
    loaded = BayesNet.read(tmp_path / f"model.{format}")
    for node in COLUMNS:
        assert loaded.predict(frame, node).tolist() == fitted.predict(frame, node).tolist()
    assert_allclose(loaded.score_samples(frame), fitted.score_samples(frame))
    query = {"a": {1, 10}}, {"b": np.True_, "c": 0}
    assert loaded.prob(*query) == pytest.approx(fitted.prob(*query))
    assert loaded.do({"b": False}).prob({"c": 1}) == pytest.approx(fitted.do({"b": False}).prob({"c": 1}))
    assert_allclose(loaded.fit(frame, pseudocount=1).nodes["c"].table, fitted.nodes["c"].table, atol=1e-3)


def test_integer_node_names_match_their_text(tmp_path):
    X = np.array([[0, 1], [1, 0], [1, 0], [0, 1]])
    BayesNet.from_edges([(0, 1)]).fit(X).write(tmp_path / "model.bif")
    loaded = BayesNet.read(tmp_path / "model.bif")
    assert loaded.predict(X, 1).tolist() == X[:, 1].tolist()
    assert loaded.predict(X.astype(str), "1").tolist() == ["1", "0", "0", "1"]


def test_an_exact_match_takes_precedence_and_other_values_are_rejected():
    network = BayesNet({"a": Node(["1", 1, "2"], [0.2, 0.3, 0.5])})
    assert_allclose(np.exp(network.score_samples({"a": [1, 2]})), [0.3, 0.5])
    with pytest.raises(ValueError, match=r"unknown state 2\.5 .*pseudocount"):
        network.score_samples({"a": [2, 2.5]})
