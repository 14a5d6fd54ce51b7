import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose
from sympy import besseli, besselk, cosh, erf, erfc, exp, log, loggamma, polygamma

from probkit.symbolic.density.program import Program
from probkit.symbolic.density.stabilization import stabilize_log_density

x, a = sympy.symbols("x a", positive=True)
POINTS = np.array([1e-9, 0.3, 1.7, 11.5, 12.5, 900.0])


def evaluate_exactly(expr):
    return [float(expr.subs({x: sympy.Rational(point), a: 2}).evalf(30, maxn=2000)) for point in POINTS]


@pytest.mark.parametrize(
    "expr",
    [
        x**-5 + x**a * sympy.sqrt(x),
        log(x) * log(1 + x) * exp(-x / 10) * abs(x - a),
        loggamma(x),
        polygamma(0, x),
        polygamma(1, x),
        polygamma(2, x) * sympy.atan(x),
    ],
    ids=str,
)
def test_the_kernels_and_numpy_all_match_high_precision(expr):
    program, inputs = Program([x, a], [expr]), np.array([POINTS, np.full(len(POINTS), 2.0)])
    assert_allclose(program.evaluate_components(inputs)[0], evaluate_exactly(expr), rtol=1e-13)
    assert_allclose(program(*inputs)[0], evaluate_exactly(expr), rtol=1e-13)
    assert_allclose(program.evaluate_rows(POINTS, inputs[1:, :1])[0, 0], evaluate_exactly(expr), rtol=1e-13)
    assert_allclose(program.evaluate_double_double(inputs)[0][0], evaluate_exactly(expr), rtol=1e-13)


@pytest.mark.parametrize(
    "argument",
    [
        exp(a * x) - 1,
        1 - exp(-x / 1000),
        3 + x ** (100 * a),
        cosh(a * x),
        erfc(x),
        (1 + erf(x)) / 2,
        erf(x / 100 + a) - erf(x / 100 - 1),
        besseli(1, a * x),
        besselk(1, a * x),
    ],
    ids=str,
)
def test_stabilization_preserves_value_and_derivative(argument):
    stable = stabilize_log_density(log(argument), x, [a])
    value, derivative = Program([x, a], [stable, stable.diff(x)])(POINTS, np.float64(2))
    assert_allclose(value, evaluate_exactly(log(argument)), rtol=1e-12, atol=1e-15)
    assert_allclose(derivative, evaluate_exactly(log(argument).diff(x)), rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("expr", [log(x) / a + x * x / 4, loggamma(40 + 10**6 * x), log(1 + x) - a], ids=str)
def test_double_double_exceeds_float64_precision(expr):
    (high,), (low,) = Program([x, a], [expr]).evaluate_double_double(
        np.array([POINTS, np.full(len(POINTS), 3.0)])
    )
    for point, *pair in zip(POINTS, high, low, strict=True):
        exact = expr.subs({x: sympy.Float(point, 60), a: sympy.Float(3, 60)})
        assert abs((exact - sum(map(sympy.Rational, pair))).evalf(40)) < 1e-18 * max(abs(pair[0]), 1e3)


@pytest.mark.parametrize("n_rows", [1, 8, 257, 9000])
@pytest.mark.parametrize("function", [exp, erf], ids=["all in kernels", "partly in NumPy"])
def test_weighted_sums_match_numpy_and_skip_missing_and_zero_weight_rows(function, n_rows):
    rng = np.random.default_rng(0)
    program = Program([x, a], [function(-x / a) * log(1 + x**a), function(a), x, 1 / sympy.sqrt(x + a)])
    rows, values, weights = rng.exponential(size=n_rows), rng.uniform(1, 2, (1, 3)), rng.random((3, n_rows))
    expected = np.array(np.broadcast_arrays(*program(rows, values.T)))
    assert_allclose(program.evaluate_rows(rows, values), expected, rtol=1e-13)
    rows, padded = np.append(rows, [np.nan, np.inf]), np.hstack([weights, [[1, 0]] * 3])
    assert_allclose(
        program.evaluate_rows(rows, values, padded)[:, :, 0], (expected * weights).sum(axis=2), rtol=1e-13
    )


@pytest.mark.parametrize(
    "expr", [log(x), log(1 + x), exp(x), 1 / x, sympy.sqrt(x), x**a, abs(x - a)], ids=str
)
def test_simd_interpreter_matches_numpy_on_special_values(expr):
    rows = np.array([0, -1, -2, 1e-310, 1e-20, 800, 1e308, np.inf, -np.inf, np.nan])
    program = Program([x, a], [expr])
    assert_allclose(program.evaluate_rows(rows, np.array([[0.5]]))[0, 0], program(rows, 0.5)[0], rtol=1e-13)
