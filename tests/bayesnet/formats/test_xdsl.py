from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.bayesnet.formats.samples import create_garden

STATES = '<state id="high"/><state id="low"/><state id="absent"/><parents>Rain Hose</parents>'
DETERMINISTIC = f"""<deterministic id="Mud">{STATES}
<resultingstates>absent low low high high absent</resultingstates></deterministic>"""


def create_noisy_max(causes, strengths="1 2 0 1 0"):
    parameters = " ".join(map(str, np.ravel(causes)))
    return f"""<noisymax id="Mud">{STATES}
    <strengths>{strengths}</strengths><parameters>{parameters}</parameters></noisymax>"""


@pytest.fixture
def parse_garden_with(parse_content, render_text):
    return lambda element: parse_content(
        render_text("xdsl").replace("</nodes>", element + "</nodes>"), "xdsl"
    )


def test_a_deterministic_node_has_rows_of_one_state(parse_garden_with):
    assert (
        parse_garden_with(DETERMINISTIC)["Mud"].table.tolist() == np.eye(3)[[[2, 1], [1, 0], [0, 2]]].tolist()
    )


@pytest.mark.parametrize("scale", [1, 1e-30])
def test_noisy_max_matches_enumeration_of_the_causes(parse_garden_with, scale):
    causes = np.random.default_rng(0).dirichlet(np.ones(3), 6) * scale
    causes[[2, 4]] = 0  # The last of each parent's rows is for its state that causes nothing.
    causes[:, 2] = 1 - causes[:, :2].sum(axis=1)
    expected = np.zeros((3, 2, 3))
    for (rain, by_rain), (hose, by_hose) in product(
        zip([1, 2, 0], causes, strict=False), [(1, causes[3]), (0, causes[4])]
    ):
        for i, j, k in product(range(3), repeat=3):
            expected[rain, hose, min(i, j, k)] += by_rain[i] * by_hose[j] * causes[5, k]
    assert_allclose(parse_garden_with(create_noisy_max(causes))["Mud"].table, expected, rtol=1e-14)


def test_noisy_max_without_strengths_takes_the_states_in_order(parse_garden_with):
    element = create_noisy_max(np.random.default_rng(0).dirichlet(np.ones(3), 6), "0 1 2 0 1")
    assert parse_garden_with(element.replace("<strengths>0 1 2 0 1</strengths>", "")) == parse_garden_with(
        element
    )


def test_parents_are_written_before_their_children(parse_content, render_text):
    assert list(parse_content(render_text("xdsl", dict(reversed(create_garden().items()))), "xdsl")) == [
        "Rain",
        "Hose",
        "Wet",
    ]


@pytest.mark.parametrize(
    ("element", "message"),
    [
        (DETERMINISTIC.replace("low low", "low"), "needs 6 resulting states, but has 5"),
        (DETERMINISTIC.replace("low low", "low deep"), "results in 'deep'"),
        (
            create_noisy_max([[0, 0, 1]] * 6, "0 1 1 0 1"),
            "has strengths that do not list each state of 'Rain' once",
        ),
        (create_noisy_max([[0, 0, 1]] * 5), "needs 18 numbers here, but has 15"),
        (create_noisy_max([[0, 0, 1]] * 5 + [[0, 1, 1]]), r"has an invalid row: parameters\[5\] sums to 2"),
        ('<noisyadder id="Mud"/>', "is of the kind 'noisyadder'"),
        ('<equation id="Mud"/>', "is of the kind 'equation'"),
    ],
)
def test_an_invalid_or_unsupported_node_is_reported(parse_garden_with, element, message):
    with pytest.raises(ValueError, match=rf"line \d+: node 'Mud' {message}"):
        parse_garden_with(element)


def test_a_dynamic_network_is_not_mistaken_for_its_first_slice(parse_content, render_text):
    with pytest.raises(ValueError, match="dynamic networks are not supported"):
        parse_content(render_text("xdsl").replace("</smile>", '<dynamic numslices="3"/></smile>'), "xdsl")
