import numpy as np
import pytest
from sympy import IndexedBase, Sum, Symbol, log, symbols

from probkit.symbolic import Evaluator, Formula, FormulaCheck, Partial, Status, Step
from probkit.symbolic.rendering.notation import MatrixInverse

k, j = symbols("k j")
m = IndexedBase("m")
VALUES = {"m": np.array([1.0, 2.0]), "Q": lambda values: (values["m"] ** 3).sum()}
CHECK = FormulaCheck(Evaluator(VALUES), {"k": (1, 2)}, tolerance=1e-7)


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ((Partial(Symbol("Q"), m[k]), "=", 2 * m[k], "·", m[k], "+", m[k] ** 2, ">", 0), True),
        ((Sum(m[j], (j, 1, 2)), "·", m[j], "=", 5), True),
        ((m[k], "≤", 2), True),
        ((m[k], "<", 2), False),
        ((m[k], "=", 1), False),  # True at k = 1 only.
        ((m[k - 1], ">", 0), False),
        ((m[k + 1], ">", 0), False),
        ((log(-m[k]), "≥", 0), False),
        ((1 / (m[k] - 1), "≥", 0), False),
        ((Symbol("unknown"), "=", Symbol("unknown")), False),
        ((m[k], "+", 1), False),  # No relation to test.
    ],
)
def test_a_step_holds_only_if_its_formula_is_true_at_every_index(parts, expected):
    assert Step("", "", Status.STATED, [Formula(*parts)], check=CHECK).holds is expected


def test_array_indices_match_scalar_indices():
    evaluator = Evaluator(VALUES)
    assert evaluator(m[k] ** 2, {k: np.array([2, 1])}).tolist() == [4, 1]


def test_an_inverse_times_a_vector_is_a_matrix_product():
    matrix, vector = np.array([[2.0, 1.0], [1.0, 3.0]]), np.array([1.0, 4.0])
    actual = Evaluator({"C": matrix, "v": vector})(2 * MatrixInverse(Symbol("C")) * Symbol("v"), {})
    np.testing.assert_allclose(actual, 2 * np.linalg.solve(matrix, vector))


def test_a_step_that_cannot_be_evaluated_is_labelled_not_checked():
    def raise_overflow(step):
        raise FloatingPointError("Every example overflows.")

    step = Step("Updates", "", Status.DERIVED, check=raise_overflow)
    assert step.holds
    assert "[derived: not checked]" in str(step)
    assert "Every example overflows." in str(step)
    assert not step.is_checked
    assert "[stated: not checked]" in str(Step("Bound", "", Status.STATED, check=raise_overflow))
