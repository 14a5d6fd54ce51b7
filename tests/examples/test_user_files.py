"""The examples on a user's files: conclusions follow the data, and invalid input gives one line."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat
from sklearn.datasets import load_digits

import probkit as pk
from probkit import data


def write_table(name, **columns):
    np.savetxt(name, np.column_stack([*columns.values()]), "%.6g", ",", header=",".join(columns), comments="")
    return name


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_one_blob_has_no_knee(example, rng):
    printed = example(
        "knees",
        write_table("t.csv", a=rng.normal(size=300), b=rng.normal(size=300)),
        "--runs",
        5,
        "--most",
        6,
    )
    assert "No knee up to K = 6" in printed
    assert "stand-in" not in printed


def test_table_format_options_reach_the_reader(example):
    Path("t.csv").write_text("0,5\t1\n1,5\t2\n9\t8,5\n10\t9\n")
    printed = example("scaling", "t.csv", "--separator", "tab", "--decimal", ",", "--no-header", "--runs", 1)
    assert "4 points in the columns 'column 1', 'column 2'" in printed


def test_two_far_groups_depend_on_neither_the_start_nor_the_scale(example, rng):
    file = write_table("t.csv", **{name: np.repeat([0, 50], 30) + rng.normal(size=60) for name in "ab"})
    assert "do not tell the two starts apart" in example("restarts", file, "--clusters", 2, "--runs", 10)
    assert "Standardising changes nothing" in example("scaling", file, "--runs", 5)
    assert "single and complete and average linkage" in example("linkages", file)


def test_noise_has_no_regimes_and_a_useless_input(example, rng):
    series = rng.normal(size=300)
    series[7] = np.nan
    file = write_table("t.csv", value=series, other=rng.normal(size=300))
    printed = example("regimes", file, "--column", "value", "--most", 2)
    assert "(1 missing), taken as Gaussian" in printed
    assert "no regimes" in printed
    assert "does not justify" in example("gestures", file, "--column", 1, "--context", "other")


def test_gaussian_data_prefers_gaussian_components(example, rng):
    printed = example("own_family", write_table("t.csv", height=rng.normal(170, 8, 200)), "--components", 1)
    assert "Gaussian components describe 'height' better" in printed


def test_digits_give_the_same_result_from_npz_and_from_matlabs_layout(example):
    X, y = load_digits(return_X_y=True)
    np.savez("d.npz", X=X[np.argsort(y, kind="stable")].reshape(-1, 8, 8), y=np.sort(y))
    savemat(
        "d.MAT", {f"train{digit}": X[y == digit].astype(np.uint8) for digit in range(10)}, appendmat=False
    )
    first, second = (example("digits", file, "--per-class", 8, "--runs", 3) for file in ("d.npz", "d.MAT"))
    assert first == second
    assert "80 of 1,797 images" in first


def test_sentences_give_the_same_result_as_text_and_as_counts(example):
    Path("s.txt").write_text("\ufeffa b b\r\n\r\nc $d$\r\nc c $d$\r\nb a\r\n", "utf-8", newline="")
    Path("w.txt").write_text("1, $d$\n2, a\n3, b\n4, c\n")
    Path("c.txt").write_text("1,2,1\n1,3,2\n2,4,1\n2,1,1\n3,4,2\n3,1,1\n4,3,1\n4,2,1\n")
    small = "--clusters", 2, "--runs", 2, "--top", 2
    assert example("sentences", "s.txt", "--tokenized", *small) == example(
        "sentences", "c.txt", "--words", "w.txt", *small
    )


def test_a_network_whose_names_are_numbers_is_diagnosed(example):
    nodes = {0: pk.Node([0, 1], [0.8, 0.2]), 1: pk.Node([0, 1], [[0.9, 0.1], [0.1, 0.9]], [0])}
    pk.BayesNet(nodes).write("n.uai")
    assert f"{9 / 13:.4f}  and then 1 = 1" in example(
        "diagnosis", "n.uai", "--target", "0=1", "--given", "1 = 1"
    )


POINTS, NETWORK = data.path("moons.csv"), data.path("chest_clinic.bif")
INVALID_INPUTS = [
    (["restarts", "absent.csv"], "absent.csv: No such file"),
    (["restarts", "."], r"\.: (Is a directory|Permission denied)"),
    (["restarts", "--runs", "many"], "--runs: needs an integer of at least 2; got 'many'"),
    (["restarts", "--clusters", 501], "501 is more than the number of rows"),
    (["scaling", POINTS, "--columns", "x", "z"], "no column 'z'. Its columns are 'x', 'y', 'group'"),
    (["scaling", "--runs", 1, "--out", POINTS], "moons.csv: .*exists"),
    (["knees", data.path("wind.csv")], "points need two or more"),
    (["linkages", POINTS, "--groups-file", data.path("wind.csv")], "1500 rows .* has 240"),
    (["digits", POINTS], "must be a .npz or a .mat"),
    (["digits", "broken.npz"], "cannot be read as a .npz"),
    (["digits", "broken.mat"], "cannot be read as a .mat"),
    (["digits", "other.npz"], "must hold X and y, or train0 to train9; it holds images"),
    (["digits", "text.npz"], "dense array of numbers"),
    (["regimes", "gaps.csv", "--column", "a"], "no values in 'a'"),
    (["sentences", "counts.txt"], "name their words with --words"),
    (["sentences", "--words", "counts.txt"], "needs its file of counts"),
    (["regimes", POINTS], "Choose it with --column"),
    (["regimes", POINTS, "--column", "x", "--family", "poisson"], "a count cannot be negative"),
    (["gestures", POINTS], "needs --column and --context"),
    (["gestures", "--context", "force"], "cannot be in --context too"),
    (["diagnosis", NETWORK], "needs --target, such as --target 'travel=yes'"),
    (["diagnosis", "--given", "xray"], "NODE=STATE"),
    (["diagnosis", "--given", "xray=maybe"], "'maybe'.*'yes', 'no'"),
    (["diagnosis", "--given", "xray=yes", "xray=no"], "only once"),
    (["diagnosis", "--given", "tuberculosis=yes", "tb_or_cancer=no"], "impossible|probability zero"),
    (["own_family", POINTS, "--column", "x"], "support"),
]


@pytest.mark.parametrize(
    ("command", "cause"), INVALID_INPUTS, ids=[cause[:24] for _, cause in INVALID_INPUTS]
)
def test_invalid_input_exits_with_one_line_that_names_it(command, cause, example, capsys):
    for name in ("broken.npz", "broken.mat", "counts.txt"):
        Path(name).write_text("1, 2, 3\n" * 40)
    np.savez("other.npz", images=np.zeros(3))
    np.savez("text.npz", X=np.full((4, 4), "a"), y=[0, 0, 1, 1])
    Path("gaps.csv").write_text("a,b\nNA,1\n")
    with pytest.raises(SystemExit) as ending:
        example(*command)
    # Python prints an exit code that is text; argparse prints for itself.
    code = ending.value.code
    assert code
    (line,) = (capsys.readouterr().err + (code if isinstance(code, str) else "")).splitlines()
    assert re.match(f"error: .*({cause})", line)
