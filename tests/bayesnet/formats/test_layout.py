import pickle
from dataclasses import replace

import pytest
import sympy

from probkit import BayesNet, Node
from tests.bayesnet.formats.samples import NAMED_FORMATS, create_garden, read_nodes


def get_layout(nodes):
    return {name: (node.label, node.position) for name, node in nodes.items()}


@pytest.mark.parametrize(
    ("name", "node", "label", "text"),
    [
        ("genie__CancerOR2.xdsl", "Smoker", "Smoker", "<position>66 226 149 284</position>"),
        ("hugin__chest_clinic.net", "A", "Visit to Asia?", "position = (85 260);"),
        ("javabayes__dog-problem.bif", "light_on", None, 'position = "(73, 165)"'),
        ("javabayes__dog-problem.xml", "light_on", None, "position = (218, 195)"),
    ],
)
def test_the_layout_of_a_real_file_is_written_back(shared, tmp_path, name, node, label, text):
    network = BayesNet.read(shared / "networks/other-tools" / name)
    network.write(tmp_path / name)
    assert network.nodes[node].label == label
    assert text in (tmp_path / name).read_text()
    assert get_layout(read_nodes(tmp_path / name)) == get_layout(network.nodes)


@pytest.mark.parametrize("format", NAMED_FORMATS)
def test_a_point_is_kept_in_every_format(parse_content, render_text, format):
    nodes = {
        name: replace(node, position=(-5, 30 * len(node.parents))) for name, node in create_garden().items()
    }
    loaded = parse_content(render_text(format, nodes), format)
    assert [node.position[:2] for node in loaded.values()] == [(-5, 0), (-5, 30), (-5, 60)]


@pytest.mark.parametrize("format", ["net", "xdsl"])
@pytest.mark.parametrize("label", ['"; states = ("x"); % 5', "</name> & <!--", "C:\\new\\", "two\nlines é"])
def test_a_label_is_escaped(parse_content, render_text, format, label):
    nodes = create_garden() | {"Rain": replace(create_garden()["Rain"], label=label)}
    loaded = parse_content(render_text(format, nodes), format)
    assert loaded == create_garden()
    assert loaded["Rain"].label == label


def test_the_layout_survives_subs_do_fit_and_pickling():
    p = sympy.Symbol("p")
    network = BayesNet({"a": Node([0, 1], [1 - p, p], label="Age", position=(1, 2))})
    network = pickle.loads(pickle.dumps(network.subs({p: 0.5}).do({"a": 1}).fit({"a": [1]})))
    assert get_layout(network.nodes) == {"a": ("Age", (1, 2))}
    assert BayesNet({"a": Node(None, label="Age")}).fit({"a": [1]}).nodes["a"].label == "Age"


@pytest.mark.parametrize("position", [3, (1, 2, 3), "ab", (0, float("nan"))])
def test_an_invalid_position_is_rejected(position):
    with pytest.raises(ValueError, match="position must be"):
        Node([0], position=position)
