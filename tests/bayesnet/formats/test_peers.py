"""Other libraries read what we write, and we read what they write."""

from dataclasses import replace

import numpy as np
import pyagrum
import pytest
from hypothesis import given

from probkit import Node
from probkit.bayesnet.formats import from_pgmpy, to_pgmpy, write_network
from tests.bayesnet.formats.samples import (
    NAMED_FORMATS,
    assert_same_network,
    convert_to_indices,
    create_garden,
    draw_networks,
    read_nodes,
)


def from_pyagrum(model):
    nodes = {}
    for name in model.names():
        cpt = model.cpt(name)  # Its array has the axes of `names` in reverse.
        nodes[name] = Node(model.variable(name).labels(), cpt.toarray(), cpt.names[:0:-1])
    return nodes


@pytest.mark.parametrize("format", NAMED_FORMATS)
def test_pgmpy_reads_our_files_and_we_read_its(pgmpy, tmp_path, format):
    from pgmpy import readwrite

    path = str(tmp_path / f"model.{format}")
    write_network(create_garden(), path)
    model = getattr(readwrite, f"{format.upper()}Reader")(path).get_model()
    assert_same_network(from_pgmpy(model), create_garden())
    getattr(readwrite, f"{format.upper()}Writer")(model).write(path)
    assert_same_network(read_nodes(path), create_garden())


def test_pgmpy_reads_quoted_states_and_exponents_in_our_bif(pgmpy, tmp_path):
    from pgmpy import readwrite

    states = ["very low", "<5", "a//b"]
    nodes = {"A": Node(states, np.array([1e-7, 0.5, 0.5 - 1e-7])), "B": Node(states, np.eye(3), ["A"])}
    write_network(nodes, tmp_path / "model.bif")
    assert from_pgmpy(readwrite.BIFReader(tmp_path / "model.bif").get_model()) == nodes


@pytest.mark.parametrize("suffix", ["bif", "bifxml", "net"])
def test_pyagrum_reads_our_files_and_we_read_its(tmp_path, suffix):
    path = str(tmp_path / f"model.{suffix}")
    write_network(create_garden(), path)
    model = pyagrum.loadBN(path)
    assert_same_network(from_pyagrum(model), create_garden(), atol=1e-7)  # It parses to single precision.
    pyagrum.saveBN(model, path)
    assert_same_network(read_nodes(path), create_garden(), atol=1e-6)


def test_pyagrum_reads_our_uai(tmp_path):
    # One parent at most: pyAgrum takes several in the reverse of the specified order.
    nodes = {name: create_garden()[name] for name in ("Rain", "Hose")}
    write_network(nodes, tmp_path / "model.uai")
    model = pyagrum.loadBN(str(tmp_path / "model.uai"))
    assert model.cpt(1).toarray() == pytest.approx(nodes["Hose"].table, abs=1e-7)


@given(draw_networks())
def test_conversion_to_pgmpy_keeps_every_entry_and_round_trips(pgmpy, nodes):
    model = to_pgmpy(nodes)
    assert model.check_model()
    for name, node in nodes.items():
        for index, entry in np.ndenumerate(node.table):
            family = zip((*node.parents, name), index, strict=True)
            assert model.get_cpds(name).get_value(**{v: nodes[v].states[i] for v, i in family}) == entry
    assert from_pgmpy(model) == nodes


def test_conversion_keeps_integer_names_and_shares_no_memory(pgmpy):
    nodes = {1: Node([2, 1], np.array([0.25, 0.75])), 0: Node([False, True], np.eye(2), [1])}
    model = to_pgmpy(nodes)
    back = from_pgmpy(model)
    model.get_cpds(1).values[:] = 0
    assert back == nodes
    assert back[1].table.tolist() == [0.25, 0.75]


def test_a_parents_states_are_matched_by_name(pgmpy):
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    model = DiscreteBayesianNetwork([("A", "B")])
    model.add_cpds(
        TabularCPD("A", 2, [[0.5], [0.5]], state_names={"A": ["x", "y"]}),
        TabularCPD("B", 2, [[0.1, 0.3], [0.9, 0.7]], ["A"], [2], {"A": ["y", "x"], "B": [0, 1]}),
    )
    assert from_pgmpy(model)["B"].table.tolist() == [[0.3, 0.7], [0.1, 0.9]]
    model.get_cpds("B").state_names["A"] = ["y", "z"]
    with pytest.raises(ValueError, match="node 'B' has the states 'y', 'z' for 'A'"):
        from_pgmpy(model)


def test_an_incomplete_pgmpy_model_is_rejected(pgmpy):
    model = to_pgmpy(create_garden())
    model.remove_edge("Rain", "Hose")
    with pytest.raises(ValueError, match=r"node 'Hose' is given \['Rain'\]"):
        from_pgmpy(model)
    model.add_node("Sun")
    with pytest.raises(ValueError, match="no table for 'Sun'"):
        from_pgmpy(model)
    with pytest.raises(TypeError, match="DiscreteBayesianNetwork"):
        from_pgmpy("model.bif")


@pytest.mark.parametrize("suffix", ["bif", "bifxml", "net", "xdsl", "uai"])
def test_pyagrum_files_give_the_original_tables(tmp_path, suffix):
    model = pyagrum.fastBN("D[4]->C<-B[3];A->C;A->E<-C")
    pyagrum.saveBN(model, str(tmp_path / f"model.{suffix}"))
    expected = from_pyagrum(model)
    if suffix == "uai":
        expected = convert_to_indices(
            {model.variable(index).name(): expected[model.variable(index).name()] for index in range(5)}
        )
    assert_same_network(read_nodes(tmp_path / f"model.{suffix}"), expected, atol=1e-5)


@pytest.mark.parametrize("format", ["bif", "net"])
def test_interval_states_from_pgmpy_are_parsed(pgmpy, tmp_path, format):
    from pgmpy import readwrite

    states = ["(0, 30]", "(30, 60]", "[60, inf)"]
    nodes = create_garden() | {"Rain": Node(states, create_garden()["Rain"].table)}
    getattr(readwrite, f"{format.upper()}Writer")(to_pgmpy(nodes)).write(str(tmp_path / f"model.{format}"))
    assert_same_network(read_nodes(tmp_path / f"model.{format}"), nodes)


@pytest.mark.parametrize("format", NAMED_FORMATS)
def test_peers_read_our_files_with_a_layout(pgmpy, tmp_path, format):
    from pgmpy import readwrite

    path = str(tmp_path / f"model.{format.replace('xmlbif', 'bifxml')}")
    write_network(
        {name: replace(node, label=f"{name}?", position=(1, 2)) for name, node in create_garden().items()},
        path,
    )
    assert_same_network(
        from_pgmpy(getattr(readwrite, f"{format.upper()}Reader")(path).get_model()), create_garden()
    )
    if format != "xdsl":
        assert_same_network(from_pyagrum(pyagrum.loadBN(path)), create_garden(), atol=1e-7)
