"""A grid search for the initial values of parameters whose roles are unknown."""

import math
from itertools import product

import numpy as np

from probkit._utils.arrays import FloatArray
from probkit.symbolic.density.expression import DensityExpression

_QUANTILE_LEVELS = (np.arange(15) + 0.5) / 15
_MAX_TRIALS = 2000
_SHORTLIST_MARGIN = 3.0  # Nats per row below the best trial.
_FLATNESS_PENALTY = 0.3  # Nats per row, for each factor of e by which a trial's gradient is small.
_DIFFERENCE_STEP = 1e-5  # In a logarithm or logit.


def search_initial_values(
    expression: DensityExpression,
    x: FloatArray,
    weights: FloatArray,
    specified: list[float | None],
    rng: np.random.Generator,
) -> FloatArray:
    """Try each unspecified parameter as a location, a scale, a rate and so on. `x` must be sorted."""
    cumulative = weights.cumsum()
    quantiles = x[np.minimum(cumulative.searchsorted(_QUANTILE_LEVELS * cumulative[-1]), len(x) - 1)]
    median, scale = quantiles[7], (quantiles[12] - quantiles[2]) / 2 or x.std()
    with np.errstate(all="ignore"):
        estimates = np.array(
            [median, scale, scale**2, 1 / median, 1 / scale, median / scale, np.log(median), 0.25, 4.0]
        )
    candidates = [
        [probe, *estimates[domain.is_interior(estimates)]] if value is None else [value]
        for domain, probe, value in zip(expression.domains, expression.probes[0], specified, strict=True)
    ]
    for index, circle in expression.parameter_circles.items():
        if specified[index] is None:
            angles = [median, *circle.start + circle.period * (np.arange(8) + 0.5) / 8]
            wrapped = expression.wrap_parameters(np.tile(angles, (len(specified), 1)), [index])
            candidates[index] = list(wrapped[index])
    if math.prod(map(len, candidates)) <= _MAX_TRIALS:
        trials = np.array(list(product(*candidates))).T
    else:
        trials = np.array([rng.choice(options, _MAX_TRIALS) for options in candidates])
    # The minimum and maximum are included so that no row gets zero density.
    points = np.append(quantiles, x[[0, -1]])[:, None]
    point_weights = np.append(np.ones(len(quantiles)), [1 / len(x)] * 2)
    with np.errstate(all="ignore"):
        errors = expression.estimate_rounding_error(points, trials)
        scores = point_weights @ (expression.compute_log_density(points, trials) - errors) / len(quantiles)
        scores[~np.isfinite(scores)] = -np.inf
        shortlist = scores >= scores.max() - _SHORTLIST_MARGIN
        trials, scores, errors = trials[:, shortlist], scores[shortlist], errors[:-2, shortlist]
        flatness = _compute_flatness(expression, quantiles, trials, errors.max(axis=0))
    return trials[:, (scores - _FLATNESS_PENALTY * flatness).argmax()]


def _compute_flatness(
    expression: DensityExpression, x: FloatArray, trials: FloatArray, errors: FloatArray
) -> FloatArray:
    """Measure how insensitive the log-density is to the bounded parameters, independently of their units.

    A shape parameter can fit as well at 1e12 as at 4, but its gradient is too small for Newton's method.
    """
    bounded = [(index, domain) for index, domain in enumerate(expression.domains) if not domain.is_unbounded]
    perturbed = np.repeat(trials[:, None], 1 + len(bounded), axis=1)
    for column, (index, domain) in enumerate(bounded, 1):
        perturbed[index, column] = domain.from_unconstrained(
            domain.to_unconstrained(trials[index]) + _DIFFERENCE_STEP
        )
    log_densities = expression.compute_log_density(x, perturbed[..., None])
    differences = np.nan_to_num(log_densities[1:] - log_densities[0], posinf=0, neginf=0).swapaxes(0, 1)
    singular_values = np.linalg.svd(differences, compute_uv=False) / math.sqrt(len(x)) - errors[:, None]
    return -np.log(np.fmin(np.fmax(singular_values / _DIFFERENCE_STEP, 1e-9), 1)).sum(axis=1)
