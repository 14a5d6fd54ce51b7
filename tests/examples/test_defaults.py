"""Every example with no arguments: it finds what its bundled data contains, and saves its plots."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.image import imread
from probkit.derivations.__main__ import main

ROOT = Path(__file__).parents[2]
FINDINGS = {
    "restarts": ["k-means++ starts end lower on average"],
    "knees": ["Knee at 5", "Knee at 3", "Knee at 9", "each of the 9 clusters lies inside one of the 3"],
    "scaling": ["Standardising gives quite different clusters"],
    "linkages": ["{a, c} {b, d}", "{a, b} {c, d}", "{a, c, d} {b}", "exactly by single.", "exactly by none"],
    "digits": ["J rose in 0 of", "class means", "J is lowest at K = 20"],
    "sentences": ["within one nat of a single cluster", "So association tells the clusters apart better"],
    "regimes": ["BIC prefers 3 states"],
    "gestures": ["The input justifies its extra parameters", "has 6 states"],
    "diagnosis": ["0.0550  before any finding", "0.7237  and then xray = yes"],
    "own_family": ["Rayleigh components describe 'speed' better"],
    "front": [],
}


def test_every_script_is_tested_and_documented():
    scripts = {path.stem for path in (ROOT / "examples").glob("*.py")}
    assert scripts == FINDINGS.keys()
    assert scripts == set(
        re.findall(r"\]\(\.\./examples/(\w+)\.py\)", (ROOT / "docs/examples.md").read_text("utf-8"))
    )


@pytest.mark.parametrize("name", FINDINGS)
def test_it_prints_its_result_and_saves_its_plots(name, example):
    printed = example(name, render=True)
    assert [phrase for phrase in ["stand-in", *FINDINGS[name]] if phrase not in printed] == []
    saved = [Path(path) for path in re.findall("^Saved (.*)", printed, re.MULTILINE)]
    assert saved
    assert sorted(saved) == sorted(Path("figures").iterdir())
    assert all(imread(path)[..., :3].std() > 0.05 for path in saved)


def test_a_script_runs_in_its_own_process_from_any_directory(tmp_path):
    command = [sys.executable, ROOT / "examples/diagnosis.py", "--out", "a b/c"]
    subprocess.run(command, cwd=tmp_path, check=True, env=os.environ | {"MPLBACKEND": "agg"})
    assert (tmp_path / "a b/c/diagnosis_network.png").exists()


def test_the_example_and_the_derivation_name_the_same_linkage(example, capsys):
    assert main(["kmeans"]) == 0
    derivation = capsys.readouterr().out
    for printed in derivation, example("linkages"):
        text = " ".join(printed.split())
        assert re.findall(r"the answer is (\w+)", text) == ["average"]
        assert "complete linkage also favours compact clusters" in text
        assert "separates two moons" in text
    assert "k-means++ and its 0/0" in derivation
