import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from probkit.derivations import NAMES, network, print_derivations
from probkit.derivations.__main__ import main

import probkit as pk

ROOT = Path(__file__).resolve().parents[2]


def test_every_script_is_listed(capsys):
    assert main(["--list"]) == 0
    scripts = {path.stem for path in (ROOT / "derivations").glob("[a-z]*.py")}
    assert {line.split()[0] for line in capsys.readouterr().out.splitlines()} == scripts == set(NAMES)


def test_the_page_in_the_docs_is_current_and_every_check_holds(capsys):
    assert main(["--markdown"]) == 0
    page = (ROOT / "docs" / "derivations.md").read_text(encoding="utf-8")
    assert capsys.readouterr().out == page, "run: probkit --markdown > docs/derivations.md"


def test_the_terminal_shows_the_known_answers_and_the_measured_agreement(capsys):
    assert main(["network", "hmm"]) == 0
    output = capsys.readouterr().out
    for answer in [
        "P(F = 1) = (p + q + 3) / 8",
        "P(X = 1) = a/2 + 1/4",
        "P(X = 1) = (a + b) / 2",
        "= ∑_j a[i,j] f[t+1,j] β[t+1,j]",
        "a[i,j] = (∑_{t≥2} ξ[t,i,j]) / (∑_{t≥2} γ[t−1,i])",
        "the largest difference is",
    ]:
        assert answer in output
    assert max(map(len, output.splitlines())) <= 100


def test_a_disagreement_fails_the_command(monkeypatch, capsys):
    monkeypatch.setattr(pk.Multinomial, "maximize", lambda self, statistics, fixed: self)
    assert main(["sentences"]) == 1
    printed = capsys.readouterr()
    assert "DIFFERS" in printed.out
    assert "FAILED" in printed.err


def test_the_edges_option_changes_the_marginal(capsys):
    assert main(["--edges", "A:B", "B:E", "C:E", "E:F", "A:F"]) == 0
    output = capsys.readouterr().out
    assert "P(F = 1) = (10 p + 4 q + 1) / 16" in output
    assert "default graph" not in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["hmms"], "no derivation 'hmms'"),
        (["--edges", "A-B"], "PARENT:CHILD"),
        (["--edges", "A:B"], "must have B, E and F"),
        (["--edges", "A:F", "B:F", "E:F"], "F has 3 parents"),
        (["--edges", "B:E", "E:F", "F:B"], "cycle"),
        (["hmm", "--edges", "A:B"], "--edges is for"),
        *(
            (["--edges", f"{name}:B", "B:E", "E:F"], f"the node name {name!r} would be ambiguous")
            for name in ["A,C", "A|C", "A=1", "A/C", "A C", "E′", "P(A)", "A[1]", "{A}"]
        ),
    ],
)
def test_invalid_arguments_exit_with_a_message(arguments, message, capsys):
    with pytest.raises(SystemExit) as exit_info:
        main(arguments)
    assert exit_info.value.code == 2
    assert message in capsys.readouterr().err


@st.composite
def generate_edge_lists(draw):
    order = draw(st.permutations("ABCDEF"))
    return [
        f"{parent}:{child}"
        for index, child in enumerate(order[1:], 1)
        for parent in draw(st.lists(st.sampled_from(order[:index]), min_size=1, max_size=2, unique=True))
    ] + draw(st.sampled_from([[], [f"G:{order[0]}"], [f"G:{order[0]}", f"H:{order[0]}"]]))


@settings(max_examples=12)
@given(generate_edge_lists(), st.floats(0.05, 0.95))
def test_on_any_graph_the_symbolic_marginal_matches_pgmpy_and_the_checks_hold(pgmpy, edges, probability_base):
    from pgmpy.inference import VariableElimination

    net = network.build_network(edges)
    marginal = sympy.S(network.build_marginal_formula(net).parts[-1])
    values = {
        node.table[1]: probability_base**index
        for index, node in enumerate(net.nodes.values(), 1)
        if not node.parents
    }
    expected = VariableElimination(net.subs(values).to_pgmpy()).query(["F"], show_progress=False)
    assert np.isclose(float(marginal.subs(values)), expected.get_value(F=1), rtol=1e-12)
    assert network.build_derivation(net).holds


def test_a_script_runs_standalone_with_an_ascii_pipe(tmp_path):
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    command = [sys.executable, ROOT / "derivations" / "topics.py"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8")
    assert (result.returncode, result.stderr) == (0, "")
    assert "π[k] = (∑_n γ[n,k]) / N" in result.stdout


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles_and_fits_the_page(tmp_path, capsys):
    assert main(["--latex"]) == 0
    (tmp_path / "all.tex").write_text(capsys.readouterr().out, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "all.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout[-1000:]
    assert "Overfull" not in result.stdout


def test_a_step_that_cannot_be_evaluated_fails_the_command(capsys):
    def raise_overflow(step):
        raise FloatingPointError("every example overflows.")

    step = pk.symbolic.Step("Bound", "", pk.symbolic.Status.STATED, check=raise_overflow)
    assert print_derivations([pk.symbolic.Derivation("Title", [step])]) == 1
    assert "Title: Bound" in capsys.readouterr().err
