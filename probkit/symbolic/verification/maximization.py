"""A numerical M-step, which uses the density expression and no derived formula."""

from collections.abc import Collection, Mapping

import numpy as np
from scipy.optimize import OptimizeResult, minimize
from scipy.special import softmax

from probkit._utils.arrays import BoolArray, FloatArray
from probkit.symbolic.density.domains import Domain, Structured
from probkit.symbolic.verification.evaluation import get_name
from probkit.symbolic.verification.reference import Tables, Term

# A search that moves a logarithm or logit, or an unbounded parameter, this far is approaching a supremum at
# infinity. It is stopped at twice the distance, beyond which rounding creates false maxima.
_MAX_LOG_DISTANCE, _MAX_LINEAR_DISTANCE = 3.5, 50
_DIFFERENCE_STEP, _RESTART_OFFSET = 1e-6, 1e-4
_GRADIENT_TOLERANCE = 1e-7  # Above it, BFGS has stalled at a kink, and Nelder-Mead continues.


class TermMaximizer:
    """Maximises one `Term` of the expected log-likelihood over its parameters that are not `fixed`.

    Attributes
    ----------
    best : dict of str to ndarray
        The maximiser, keyed by the parameters' names in the numeric model.
    has_maximum : bool
        False if the supremum is at infinity or on a bound, in which case `best` is invalid.
    """

    def __init__(self, term: Term, fixed: Collection[str]) -> None:
        self._term, self._example = term, term.factor.example
        self._variables = {name: v for name, v in term.factor.parameters.items() if name not in fixed}
        self._initial = {
            name: self._example.values[get_name(v.symbol)] for name, v in self._variables.items()
        }
        self._start = self._encode_parameters(self._initial)
        self._maximizer = self._start.copy()
        self._subproblems = self._split_components()
        self._max_distances = self._concatenate_tables(
            {
                name: _MAX_LINEAR_DISTANCE
                if isinstance(v.domain, Domain) and v.domain.is_unbounded
                else _MAX_LOG_DISTANCE
                for name, v in self._variables.items()
            }
        )
        with np.errstate(all="ignore"):
            self.has_maximum = all(
                self._maximize_subproblem(self._maximizer, *problem) for problem in self._subproblems
            )
            self.best = {
                name: table[0] for name, table in self._decode_parameters(self._maximizer[None]).items()
            }

    def compute_objective_gap(self, parameters: Mapping[str, FloatArray]) -> float:
        """Return the gap in expected log-likelihood per row between a maximum and `parameters`."""
        tables = {name: np.reshape(parameters[name], table.shape) for name, table in self._initial.items()}
        with np.errstate(all="ignore"):
            try:
                point = self._encode_parameters(tables)
            except np.linalg.LinAlgError:
                return np.inf
            # Only values in their domains, such as probabilities that sum to one, survive the round trip.
            decoded = self._decode_parameters(point[None])
            if not all(np.allclose(decoded[name][0], tables[name], 1e-9, 1e-12) for name in tables):
                return np.inf
            return max(self._compute_loss_gap(point, *problem) for problem in self._subproblems)

    def _compute_loss_gap(self, point: FloatArray, is_free: BoolArray, weights: FloatArray) -> float:
        start_loss, best_loss, loss = self._compute_losses(
            np.stack([self._start, self._maximizer, point]), weights
        )
        if best_loss < loss < start_loss:
            # Any local maximum above the start is a valid update. The offset escapes a saddle point.
            local_maximizer = point + _RESTART_OFFSET * is_free
            if self._maximize_subproblem(local_maximizer, is_free, weights):
                best_loss = self._compute_losses(local_maximizer[None], weights)[0]
        return max(0.0, float(loss - best_loss) / len(weights))

    def _split_components(self) -> list[tuple[BoolArray, FloatArray]]:
        """Return (coordinates, weights) for each component, or for all at once if they share a parameter."""
        weights = self._term.weights
        if self._term.factor.leaf is None or not all(
            variable.component_axis_count for variable in self._variables.values()
        ):
            return [(np.ones(len(self._start), bool), weights)]
        components = np.arange(weights[0].size).reshape(weights.shape[1:])
        component_indices = self._concatenate_tables(
            {
                name: components.reshape(components.shape + (1,) * (table.ndim - components.ndim))
                for name, table in self._initial.items()
            }
        )
        return [
            (component_indices == component, weights * (components == component))
            for component in components.flat
        ]

    def _maximize_subproblem(self, point: FloatArray, is_free: BoolArray, weights: FloatArray) -> bool:
        """Move the `is_free` coordinates of `point` to a maximum, in place. Return whether there is one."""
        start, max_distances, total = point[is_free], self._max_distances[is_free], weights.sum()
        identity = np.eye(len(start))
        offsets = _DIFFERENCE_STEP * np.vstack([np.zeros(len(start)), identity, -identity])

        def compute_losses(coordinates: FloatArray) -> FloatArray:
            if not (abs(coordinates - start) < 2 * max_distances).all():
                return np.full(len(coordinates), np.inf)
            points = np.tile(point, (len(coordinates), 1))
            points[:, is_free] = coordinates
            return self._compute_losses(points, weights) / total

        def compute_loss_and_gradient(coordinates: FloatArray) -> tuple[float, FloatArray]:
            losses = compute_losses(coordinates + offsets)
            above, below = np.split(losses[1:], 2)
            return losses[0], np.nan_to_num((above - below) / (2 * _DIFFERENCE_STEP), posinf=0, neginf=0)

        def is_maximum(result: OptimizeResult) -> bool:
            return bool(np.isfinite(result.fun) and (abs(result.x - start) < max_distances).all())

        result = minimize(compute_loss_and_gradient, start, jac=True, method="BFGS", options={"gtol": 1e-9})
        if is_maximum(result) and abs(result.jac).max() > _GRADIENT_TOLERANCE:
            simplex = result.x + 0.01 * np.eye(len(start) + 1, len(start), -1)
            options = {"xatol": 1e-8, "fatol": 1e-14, "initial_simplex": simplex, "maxfev": 2000}
            result = minimize(
                lambda y: compute_losses(y[None])[0], result.x, method="Nelder-Mead", options=options
            )
            if not result.success:
                return False
        point[is_free] = result.x
        return is_maximum(result)

    def _compute_losses(self, points: FloatArray, weights: FloatArray) -> FloatArray:
        tables = self._decode_parameters(points)
        batch = {get_name(variable.symbol): tables[name] for name, variable in self._variables.items()}
        losses = -self._term.evaluate(batch, weights)
        return np.where(np.isfinite(losses), losses, np.inf)

    def _concatenate_tables(self, tables: Mapping[str, FloatArray | float]) -> FloatArray:
        return np.concatenate(
            [np.broadcast_to(tables[name], t.shape).ravel() for name, t in self._initial.items()]
        )

    def _encode_parameters(self, tables: Mapping[str, FloatArray]) -> FloatArray:
        return self._concatenate_tables(
            {name: _to_unconstrained(v.domain, tables[name]) for name, v in self._variables.items()}
        )

    def _decode_parameters(self, points: FloatArray) -> Tables:
        tables, offset = {}, 0
        for name, table in self._initial.items():
            coordinates = points[:, offset : offset + table.size].reshape(-1, *table.shape)
            tables[name] = _from_unconstrained(self._variables[name].domain, coordinates)
            offset += table.size
        return tables


def _to_unconstrained(domain: Domain | Structured, table: FloatArray) -> FloatArray:
    """Return unconstrained coordinates. A covariance has its Cholesky factor, with a logarithmic diagonal."""
    if isinstance(domain, Domain):
        return domain.to_unconstrained(table)
    if domain is not Structured.COVARIANCE:
        return np.log(table)
    cholesky_factor = np.linalg.cholesky(table)
    return np.log(cholesky_factor, out=cholesky_factor, where=np.eye(table.shape[-1], dtype=bool))


def _from_unconstrained(domain: Domain | Structured, coordinates: FloatArray) -> FloatArray:
    if isinstance(domain, Domain):
        return domain.from_unconstrained(coordinates)
    if domain is not Structured.COVARIANCE:
        return softmax(coordinates, axis=-1)
    cholesky_factor = np.tril(coordinates, -1) + np.eye(coordinates.shape[-1]) * np.exp(coordinates)
    return cholesky_factor @ cholesky_factor.swapaxes(-1, -2)
