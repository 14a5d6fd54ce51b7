import numpy as np
import pytest

from probkit._em.convergence import estimate_gap_aitken, estimate_gap_prony, has_converged

ITERATIONS = np.arange(1, 400)


@pytest.mark.parametrize("rate", [0.1, 0.9, 0.999])
def test_aitken_is_exact_for_geometric_convergence(rate):
    assert estimate_gap_aitken(list(-(rate ** ITERATIONS[:6]))) == pytest.approx(rate**6, rel=1e-3)


@pytest.mark.parametrize("power", [1, 2])
def test_drift_correction_estimates_sublinear_convergence(power):
    history = list(-1.0 / ITERATIONS**power)
    assert estimate_gap_aitken(history) == pytest.approx(-history[-1], rel=0.02)


@pytest.mark.parametrize("growth", [1.01, 2])
def test_growing_gains_at_a_saddle_point_are_not_convergence(growth):
    history = [-1e6, *(1e-6 * growth ** ITERATIONS[:20])]
    assert not any(has_converged(history[:length], 1.0) for length in range(len(history)))


@pytest.mark.parametrize("growth", [1.001, 1.04, 1.5])
def test_saddle_escape_is_detected_under_decaying_gains(growth):
    history = list(-1000 + np.cumsum(1e-3 * 0.4 ** ITERATIONS[:30] + 1e-7 * growth ** ITERATIONS[:30]))
    assert not any(has_converged(history[:length], 5e-5) for length in range(len(history)))


def test_prony_is_exact_for_two_geometric_series():
    history = list(-(0.3 ** ITERATIONS[:5]) - 0.01 * 0.95 ** ITERATIONS[:5])
    assert estimate_gap_prony(history) == pytest.approx(-history[-1], rel=1e-9)


def test_a_fixed_point_has_converged_despite_rounding():
    assert has_converged([-9, -5, -5 + 1e-15, -5, -5 + 1e-15], 1e-12)
