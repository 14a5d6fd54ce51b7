"""Densities on a circle: periodic in the variable, on a support that is one period long."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from probkit._utils.arrays import FloatArray
from probkit.symbolic.density.domains import Domain
from probkit.symbolic.density.quadrature import Mesh

_TOLERANCE = 1e-3  # Of the density's range. It admits a period that is typed as 6.2832.
_MIN_RESULTANT = 1e-6  # The direction of a shorter mean vector is quadrature error.


@dataclass(frozen=True)
class Circle:
    """The real line modulo `period`, represented by the interval that begins at `start`."""

    start: float
    period: float

    def wrap_values(self, values: FloatArray) -> FloatArray:
        """Reduce the values to the interval. Those inside it are returned exactly."""
        is_inside = (values >= self.start) & (values <= self.start + self.period)
        return np.where(is_inside, values, self.start + (values - self.start) % self.period)

    def to_vectors(self, values: FloatArray) -> FloatArray:
        """Map the values to unit vectors, shaped (values, 2)."""
        angles = (values - self.start) * (math.tau / self.period)
        return np.column_stack([np.cos(angles), np.sin(angles)])

    def compute_means(self, meshes: Sequence[Mesh], weights: FloatArray) -> FloatArray:
        """Compute the circular mean under each row of component probabilities."""
        vectors = [mesh.masses @ self.to_vectors(mesh.points) / mesh.masses.sum() for mesh in meshes]
        cosines, sines = (weights @ np.array(vectors)).T
        means = self.wrap_values(self.start + np.arctan2(sines, cosines) * (self.period / math.tau))
        # With a zero resultant all directions have the same expected loss, so a mode breaks the tie.
        is_tied = np.hypot(cosines, sines) < _MIN_RESULTANT
        if is_tied.any():
            means[is_tied] = np.array([mesh.mode for mesh in meshes])[weights[is_tied].argmax(axis=1)]
        support = meshes[0].support
        return means if support.discrete else support.clip_to_interior(means)


def find_circles(
    log_density: Callable[[FloatArray, Any], FloatArray],
    support: Domain,
    domains: Sequence[Domain],
    probes: FloatArray,
) -> tuple[Circle | None, dict[int, Circle]]:
    """Find the variable's circle, and the circle of each parameter whose domain spans a period.

    `probes`, shaped (parameters, probes), holds the values at which periodicity is tested.
    """
    period = support.high - support.low + support.discrete
    if math.isinf(period) or (support.discrete and period < 3):
        return None, {}
    x = support.low + period * (np.arange(1, 33)[:, None] * 0.618034 % 1)
    x = np.floor(x) if support.discrete else x
    expected = log_density(x, probes)

    def is_invariant(x_shift: float, parameter_shifts: Any) -> bool:
        with np.errstate(all="ignore"):
            densities = np.exp(expected)
            return all(
                (
                    abs(np.exp(log_density(x + sign * x_shift, probes + sign * parameter_shifts)) - densities)
                    < _TOLERANCE * np.ptp(densities, axis=0)
                ).all()
                for sign in (-1, 1)
            )

    if not is_invariant(period, 0):
        return None, {}
    circles = {}
    for index, (domain, direction) in enumerate(zip(domains, np.eye(len(domains))[..., None], strict=True)):
        width = domain.high - domain.low
        # A location in the variable's units, a phase in radians, or any other periodic parameter.
        for start, length in ((support.low, period), (-math.pi, math.tau), (domain.low, width)):
            if math.isfinite(length) and length <= width * (1 + 1e-5) and is_invariant(0, length * direction):
                circles[index] = Circle(max(min(start, domain.high - length), domain.low), length)
                break
    # An integer represents the half unit on each side of it, so that a rounded mean is in the support.
    return Circle(support.low - support.discrete / 2, period), circles
