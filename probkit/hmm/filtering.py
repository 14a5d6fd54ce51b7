"""Incremental filtering: the result of one call of `filter` is the prior of the next."""

from collections.abc import Hashable, Sequence
from typing import Any, override

import numpy as np
from scipy.special import logsumexp

from probkit._em import categorical
from probkit._execution.dataset import Dataset
from probkit._input import validation
from probkit._latent.alignment import align_states
from probkit._utils.arrays import FloatArray, is_dask_array
from probkit.hmm.encoding import count_sequences

#: Filtered probabilities are accurate down to 1e-140. If every transition exceeds this bound, smaller
#: ones cannot affect the next step.
MIN_DENSE_TRANSITION = 1e-100

_CONCATENATION_FUNCTIONS = (np.concatenate, np.stack, np.vstack)


class Probabilities(np.ndarray):
    """Probabilities that keep their logarithms when they are indexed, copied, concatenated or pickled.

    A probability that has underflowed to 0 thereby keeps its value in a later `prior`.
    """

    _logs: FloatArray | None = None

    def __getitem__(self, key: Any) -> Any:
        values = np.asarray(self)[key]
        if not isinstance(values, np.ndarray) or self._logs is None or self._logs.shape != self.shape:
            return values
        return _attach_logs(values, self._logs[key])

    @override
    def copy(self, order: Any = "C") -> Any:
        return _attach_logs(np.asarray(self).copy(order), self._logs)

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def __reduce__(self) -> Any:
        return _attach_logs, (np.asarray(self), self._logs)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(function, types, args, kwargs)
        if function not in _CONCATENATION_FUNCTIONS or not args or kwargs.keys() - {"axis"} or len(args) > 2:
            return result
        with np.errstate(invalid="ignore"):  # The other arrays need not hold probabilities.
            return _attach_logs(result, function([_get_logs(part) for part in args[0]], *args[1:], **kwargs))

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def exponentiate_logs(logs: Any) -> Any:
    """Return exp(logs) as `Probabilities`. A Dask array stays lazy."""
    if is_dask_array(logs):
        return logs.map_blocks(exponentiate_logs, meta=np.empty((0, 0)))
    return _attach_logs(np.exp(logs), logs)


def compute_log_prior(prior: Any, is_log: bool, names: Sequence[Hashable], dataset: Dataset) -> FloatArray:
    """Validate `prior`, and return its normalized logarithms, of shape (K,) or (sequences, K)."""
    prior = align_states(prior.compute() if is_dask_array(prior) else prior, "prior", names)
    if isinstance(prior, list | tuple) and any(isinstance(row, Probabilities) for row in prior):
        prior = np.stack(prior)
    shape = (len(names),) if np.ndim(prior) < 2 else (dataset.reduce(count_sequences), len(names))
    if is_log:
        logs = np.array(prior, np.float64)
        validation.validate_probabilities(np.exp(np.minimum(logs, 1)), "exp(prior)", shape)
    else:
        validation.validate_probabilities(prior, "prior", shape)
        logs = _get_logs(prior)
    return logs - logsumexp(logs, axis=-1, keepdims=True)


def _attach_logs(values: FloatArray, logs: FloatArray | None) -> Probabilities:
    result = values.view(Probabilities)
    result._logs = logs
    return result


def _get_logs(probabilities: Any) -> FloatArray:
    """Return the attached logarithms, recomputed for entries that have since been overwritten."""
    values, logs = np.asarray(probabilities, np.float64), getattr(probabilities, "_logs", None)
    if logs is None or logs.shape != values.shape:
        return categorical.compute_log(values)
    is_current = np.isclose(np.exp(logs), values, rtol=1e-14, atol=1e-322)
    return np.where(is_current, logs, categorical.compute_log(values))
