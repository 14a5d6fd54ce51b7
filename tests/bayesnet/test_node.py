import pickle
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sympy.abc import p, q

import probkit as pk
from tests.bayesnet import naive


def create_parent_child(table, states=("y", "n"), parents=("A",)):
    return pk.BayesNet({"A": pk.Node(["low", "high"], [0.5, 0.5]), "B": pk.Node(states, table, parents)})


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ([0.7, 0.7], "sums to 1.4"),
        ([1.2, -0.2], "holds -0.2"),
        ([np.nan, 1], "holds nan"),
        ([np.inf, 0], "holds inf"),
        ([0, 0], "sums to 0"),
        ([None, 1], "holds None"),
        (["0.5", "0.5"], "holds '0.5'"),
        ([Fraction(1, 2), Fraction(1, 3)], "sums to 5/6"),
        ([Fraction(3, 2), -0.5], "holds -0.5"),
        ([Fraction(1), np.nan], "holds nan"),
        ([p, q], r"sums to p \+ q"),
    ],
)
def test_an_invalid_row_is_reported_by_its_node_and_its_parents_states(row, problem):
    with pytest.raises(ValueError, match=f"row of node 'B' for A = 'high' {problem}"):
        create_parent_child([[0.5, 0.5], row])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"table": [0.5, 0.5]}, r"'B' must have shape \(2, 2\).*got \(2,\)"),
        ({"table": [[0.5, 0.5], [1]]}, "'B' must have shape.*differ in length"),
        ({"table": None, "states": ["y", "y"]}, "'y' in the states of node 'B' is listed twice"),
        ({"table": None, "states": ["y", None]}, "marks a missing value"),
        ({"table": None, "states": "yn"}, "states must be a list"),
        ({"table": [], "states": []}, "'B' needs its states"),
        ({"table": None, "parents": ["a"]}, "unknown parent 'a'. The nodes are 'A', 'B'"),
        ({"table": None, "parents": ["A", "A"]}, "lists a parent twice"),
        ({"table": None, "parents": ["B"]}, "cycle, 'B' -> 'B'"),
    ],
)
def test_an_invalid_node_is_reported(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        create_parent_child(**arguments)


def test_the_cycle_error_lists_its_nodes():
    with pytest.raises(ValueError, match="cycle, 1 -> 2 -> 3 -> 1"):
        pk.BayesNet.from_edges([(0, 1), (1, 2), (2, 3), (3, 1), (3, 4)])


def test_rounded_rows_are_normalized_and_normalized_rows_are_unchanged():
    table = create_parent_child([[0.3333] * 3, [0.1, 0.2, 0.7]], states=[1, 2, 3]).nodes["B"].table
    assert table[0] == pytest.approx([1 / 3] * 3, rel=1e-15)
    assert table[1].tolist() == [0.1, 0.2, 0.7]


def test_a_network_is_immutable():
    table = np.eye(2)
    net = create_parent_child(table)
    table[:] = 0.5
    assert net.prob({"B": "y"}, given={"A": "low"}) == 1
    with pytest.raises(ValueError, match="read-only"):
        net.nodes["B"].table[0, 0] = 0.5
    with pytest.raises(TypeError):
        net.nodes["B"] = net.nodes["A"]


@pytest.mark.parametrize("entry", [0.3, p])
def test_a_queried_network_pickles(entry):
    net = naive.create_six_node_network(entry, 0.6)
    result = net.marginals({"F": 1})
    copy = pickle.loads(pickle.dumps(net))
    assert copy.nodes == net.nodes
    assert copy.marginals({"F": 1}) == result


def test_the_summary_labels_rows_and_columns_by_states():
    lines = create_parent_child([[0.25, 0.75], [1, 0]]).summary().splitlines()
    assert [line.split() for line in lines[-3:]] == [["y", "n"], ["low", "0.25", "0.75"], ["high", "1", "0"]]


def test_building_a_network_loads_no_heavy_library():
    code = (
        "import sys, probkit as pk; net = pk.BayesNet({'A': pk.Node([0, 1], [0.5, 0.5])}); "
        "str(net.factorization()); net.summary(); print({'numba', 'sklearn', 'sympy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_pandas_table_is_read_by_its_labels():
    proportions = pd.Series(["y", "y", "y", "x"]).value_counts(normalize=True)
    rows = pd.DataFrame([[0.1, 0.9], [0.4, 0.6]], index=["y", "x"], columns=[1, 0])
    net = pk.BayesNet({"A": pk.Node(["x", "y"], proportions), "B": pk.Node([0, 1], rows, ["A"])})
    assert net.nodes["A"].table.tolist() == [0.25, 0.75]
    assert net.nodes["B"].table.tolist() == [[0.6, 0.4], [0.9, 0.1]]
    assert pk.BayesNet({"A": pk.Node(["x", "y"], pd.Series([0.1, 0.9]))}).prob({"A": "x"}) == 0.1
    with pytest.raises(ValueError, match="labels 'y', 'x' where it needs the states of 'A': 'x', 'z'"):
        pk.BayesNet({"A": pk.Node(["x", "z"], proportions)})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pk.BayesNet.from_edges([{"A", "B"}]), r"\(parent, child\), in order"),
        (lambda: pk.BayesNet.from_edges([("A", "B")], [0, 1]), "states must be a dict"),
        (lambda: pk.Node([0, 1], ["A"], [[1, 0], [0, 1]]), r"Node\(states, table, parents\)"),
        (lambda: pk.BayesNet.from_edges([("A", "B")]).fit([[0, 1]]), "no column names"),
        (
            lambda: pk.BayesNet.from_edges([("A", "B")], {"b": [0, 1]}).fit({"A": [0], "B": [1]}),
            "node 'b' has no column, no edge and no table",
        ),
    ],
)
def test_construction_errors_are_reported(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
