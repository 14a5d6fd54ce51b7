import shutil
import subprocess

import pytest
import sympy
from sympy import IndexedBase, Sum, exp, log, pi, sqrt

import probkit as pk
from probkit.symbolic import Density, derive, latex_document
from probkit.symbolic.rendering.latex import LatexPrinter
from probkit.symbolic.rendering.text import TextPrinter
from tests.symbolic.catalogue import CATALOGUE

a, b, mu, n, N = sympy.symbols("a b mu n N", positive=True)
x = IndexedBase("x")
TOTAL = Sum(x[n], (n, 1, N))
SPECIAL_CHARACTERS = "50% of $x_1^2 & {\\input{notes}} #<b>\n\n~"


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        (1 - a, "1 − a"),
        (a - (b + 1) * mu, "a − μ (b + 1)"),
        (a / (b * mu), "a / (b μ)"),
        ((a / b) ** mu, "(a/b)^μ"),
        (a ** (b - 1), "a^(b − 1)"),
        ((1 - a) ** (1 - b), "(1 − a)^(1 − b)"),
        (a ** (b**mu), "a^(b^μ)"),
        (log(a) ** 2, "(log a)²"),
        (log(a) / b, "(log a) / b"),
        (exp(-a) / sqrt(2 * pi * b), "exp(−a) / √(2 π b)"),
        (TOTAL / N, "(∑_n x[n]) / N"),
        (a / TOTAL, "a / (∑_n x[n])"),
        (TOTAL**2, "(∑_n x[n])²"),
        (Sum(x[n - 1] - mu, (n, 2, N)), "∑_{n≥2} (x[n−1] − μ)"),
    ],
)
def test_text_is_parenthesized_by_precedence(expr, text):
    assert TextPrinter()(expr) == text


def test_latex_has_limits_and_fractions():
    assert LatexPrinter()(TOTAL / mu) == r"\frac{\sum_{n=1}^{N} x_{n}}{{\mu}}"


def derive_with_special_characters():
    x, rate = sympy.Symbol("x", positive=True), sympy.Symbol(SPECIAL_CHARACTERS, positive=True)
    return derive(pk.Independent({SPECIAL_CHARACTERS: pk.Poisson(), "μ": Density(rate * exp(-rate * x), x)}))


def test_user_defined_names_are_escaped():
    derivation = derive_with_special_characters()
    assert r"\input" not in derivation.latex()
    assert "<b>" not in derivation.markdown()
    assert derivation._repr_markdown_() == derivation.markdown()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(tmp_path):
    derivations = [derive(entry.create_family()) for entry in CATALOGUE.values()]
    derivations += [
        derive_with_special_characters(),
        derive(pk.HMM(pk.MixtureOf(pk.Gaussian(), 2)), inputs=True),
    ]
    (tmp_path / "all.tex").write_text(latex_document(derivations), encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "all.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout[-1000:]
