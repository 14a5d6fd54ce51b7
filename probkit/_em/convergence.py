"""The convergence test of EM, which estimates the remaining gain from the objective's history."""

import math
from collections.abc import Sequence
from itertools import pairwise

_RELATIVE_ROUNDING_ERROR = 4 * math.ulp(1.0)


def estimate_gap_aitken(history: Sequence[float]) -> float:
    """Estimate the objective's remaining gain from its last three gains; infinite unless they decrease.

    Gains that shrink at a constant rate r sum to gain·(h − 1), with the time constant h = 1 / (1 − r).
    That is Aitken's rule. Near a saddle point or on a ridge, h itself grows. If it grows by `drift` per
    iteration, the sum is larger by the factor 1 / (1 − drift), and diverges once drift reaches 1.
    """
    if len(history) < 4:
        return math.inf
    a, b, c, d = history[-4:]
    first_gain, second_gain, last_gain = b - a, c - b, d - c
    noise = _RELATIVE_ROUNDING_ERROR * abs(d)
    if second_gain <= noise and last_gain <= noise:
        return 0.0
    last_gain = max(last_gain, 0)
    if not first_gain > second_gain > last_gain:
        return math.inf
    previous_h, h = first_gain / (first_gain - second_gain), second_gain / (second_gain - last_gain)
    drift = max(h - previous_h, 0)
    return last_gain * (max(h, previous_h) - 1) / (1 - drift) if drift < 1 else math.inf


def estimate_gap_prony(history: Sequence[float]) -> float:
    """Estimate the remaining gain by Prony's method, fitting two geometric series to the last four gains.

    Escape from a saddle point is a small, growing series, which a larger, decaying one hides from
    Aitken's rule. The result is zero if rounding error could account for the second series.
    """
    a, b, c, d = (later - earlier for earlier, later in pairwise(history[-5:]))
    noise = 4 * _RELATIVE_ROUNDING_ERROR * abs(history[-1])
    if not (min(a, b, c, d) > noise and a * c - b * b > a * noise and b * d - c * c > b * noise):
        return 0.0
    rate_product = (b * d - c * c) / (a * c - b * b)
    rate_sum = (c + rate_product * a) / b
    denominator = 1 - rate_sum + rate_product  # (1 − r₁)(1 − r₂)
    return (rate_sum * d - rate_product * (c + d)) / denominator if denominator > 0 else math.inf


def has_converged(history: Sequence[float], absolute_tolerance: float) -> bool:
    """Test whether the remaining gain was within `absolute_tolerance` for the last two iterations."""
    if len(history) > 2 and history[-1] == history[-2]:  # An exact fixed point.
        return True
    if len(history) < 5 or history[-1] - history[-2] > absolute_tolerance:
        return False
    gap = max(
        estimate_gap_aitken(history[-4:]), estimate_gap_aitken(history[-5:-1]), estimate_gap_prony(history)
    )
    return gap <= absolute_tolerance
