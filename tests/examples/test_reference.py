"""The examples on the real data, against values found independently."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose


def parse_numbers(printed, start):
    """The numbers that follow `start` on the first line that begins with it."""
    line = re.search(rf"^ *{re.escape(start)}\s(.*)", printed, re.MULTILINE)[1]
    return [float(number) for number in re.findall(r"-?\d+\.?\d*", line)]


def test_restarts_reach_the_best_objective_with_the_known_means(example, shared):
    printed = example("restarts", shared / "points/hw3-cluster.csv", "--no-header")
    for start, mean, standard_error in (("random", 249.6, 4.7), ("k-means++", 237.4, 3.5)):
        assert parse_numbers(printed, start)[0] == pytest.approx(222.365988, abs=1e-6)
        assert parse_numbers(printed, start)[1] == pytest.approx(mean, abs=3 * standard_error)


@pytest.mark.parametrize(
    ("name", "knees"), [("hw3-cluster", {5: 222.365988}), ("hw3-cluster2", {3: 6487.004526, 9: 859.393195})]
)
def test_knees_and_their_objectives(name, knees, example, shared):
    printed = example("knees", shared / f"points/{name}.csv", "--no-header", "--runs", 30)
    assert [int(size) for size in re.findall(r"Knee at (\d+)", printed)] == list(knees)
    assert_allclose(
        [parse_numbers(printed, str(size))[0] for size in knees], list(knees.values()), rtol=0, atol=1e-6
    )


def test_objectives_before_and_after_standardising(example, shared):
    printed = example("scaling", shared / "points/hw3-cluster3.csv", "--no-header")
    found = [parse_numbers(printed, f"{kind} columns: J =")[0] for kind in ("Raw", "Standardised")]
    assert_allclose(found, [146.888560, 452.606290], rtol=0, atol=1e-6)


def test_digits_from_the_class_means(example, shared):
    printed = example("digits", shared / "digits/mnist_1000_per_digit.npz", "--runs", 3)
    assert parse_numbers(printed, "class means")[:2] == [25652564788.48, 0.895542]


def test_sentences_pass_the_saddle(example, shared):
    printed = example("sentences", shared / "text/motherese.txt", "--tokenized", "--runs", 1)
    assert "59,882 sentences" in printed
    assert parse_numbers(printed, "Log-likelihood with one cluster:") == [-1747659.4903]
    assert parse_numbers(printed, "With 10, after 50 updates:")[0] > -1_665_000


def test_earthquakes(example, shared):
    printed = example(
        "regimes", shared / "sequences/earthquakes.csv", "--time", "year", "--most", 3, "--states", 3
    )
    assert [parse_numbers(printed, size)[0] for size in "23"] == [-341.87870, -328.52748]
    states = printed.split("dwell time\n")[1].splitlines()[:3]
    assert np.array([line.split()[1] for line in states], float).tolist() == [13.134, 19.713, 29.710]


@pytest.mark.parametrize(
    ("name", "column", "size", "expected", "digits"),
    [("geyser", "waiting", 3, -1050.326, 3), ("speed", "rt", 2, -88.73, 2)],
)
def test_gaussian_regimes(name, column, size, expected, digits, example, shared):
    printed = example(
        "regimes",
        shared / f"sequences/{name}.csv",
        "--column",
        column,
        "--family",
        "gaussian",
        "--most",
        size,
    )
    assert round(parse_numbers(printed, str(size))[0], digits) == expected
