import numpy as np
import pytest

from probkit import Node
from tests.bayesnet.formats.samples import convert_to_indices, create_garden

GARDEN = """\
BAYES
3
3 2 2
3
1 0
2 0 1
3 1 0 2
3   0.5 0.375 0.125
6   0.35 0.65 0.85 0.15 0.95 0.05
12  0.1 0.9 0.2 0.8 0.3 0.7 0.4 0.6 0.55 0.45 0.75 0.25
"""


def test_the_last_node_of_a_scope_is_the_child_and_varies_fastest(parse_content, render_text):
    assert parse_content(GARDEN, "uai") == convert_to_indices(create_garden())
    assert render_text("uai").split() == GARDEN.split()


def test_nodes_and_states_that_are_numbers_already_keep_them(parse_content, render_text):
    nodes = {1: Node([1, 0], np.array([0.9, 0.1])), 0: Node([0, 1], np.array([[0.2, 0.8], [0.3, 0.7]]), [1])}
    assert parse_content(render_text("uai", nodes), "uai") == {
        1: Node([0, 1], [0.1, 0.9]),
        0: Node([0, 1], [[0.3, 0.7], [0.2, 0.8]], [1]),
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("BAYES", "MARKOV", "line 1: this is a Markov network"),
        ("3 2 2", "3 0 2", "line 3: node 1 has no states"),
        ("3 2 2", "3 -2 2", "line 3: expected the number of states of node 1"),
        ("2 0 1", "2 7 1", "line 6: node 1 has the parent 7, which is not declared"),
        ("2 0 1", "2 1 0", "line 6: node 0 already has a table, on line 5"),
        ("6  ", "5  ", "line 9: node 1 needs 6 numbers here, but has 5"),
        ("0.25\n", "0.25\n1 0 1", "line 11: expected nothing after the last table"),
    ],
)
def test_an_error_is_reported_with_its_line(parse_content, old, new, message):
    with pytest.raises(ValueError, match=rf"model\.uai, {message}"):
        parse_content(GARDEN.replace(old, new), "uai")
