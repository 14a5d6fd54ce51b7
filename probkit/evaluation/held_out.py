"""The split of rows or sequences into a training part and a held-out part."""

from collections.abc import Callable
from typing import Any

import numpy as np

from probkit._input import validation
from probkit._input.sequences import compute_sequence_bounds

type Keywords = dict[str, Any]


def split_held_out(
    X: Any, n_rows: int, sequential: bool, fraction: float, data: Keywords, rng: np.random.Generator
) -> tuple[Keywords, Callable[[Any], float]]:
    """Return the keywords of a fit on the training part, and a function that scores the held-out part.

    Held-out rows get zero weight instead of being removed, so the fit still finds every symbol.
    """
    name = "sequence_weight" if sequential else "sample_weight"
    count = (
        len(compute_sequence_bounds(n_rows, data.get("lengths"), data.get("groups"))) - 1
        if sequential
        else n_rows
    )
    weights = validation.validate_weights(1.0 if data.get(name) is None else data[name], name, count)

    def count_held_out(total: int) -> int:
        return min(max(round(fraction * total), 1), total - 1)

    if count == 1:
        # P(suffix | prefix) = P(sequence) / P(prefix).
        end = count_held_out(n_rows)
        training = data | {"groups": None, "lengths": [n_rows - end, end], name: [weights[0], 0]}
        return training, lambda model: model.log_likelihood(X, **data) - model.log_likelihood(X, **training)
    if len(candidates := np.flatnonzero(weights)) < 2:
        raise ValueError(
            f"only one weight in {name} is positive, so nothing can be held out. Pass held_out=0."
        )
    is_held_out = np.zeros(count, bool)
    is_held_out[rng.choice(candidates, count_held_out(len(candidates)), replace=False)] = True
    testing = data | {name: weights * is_held_out}
    return data | {name: weights * ~is_held_out}, lambda model: model.log_likelihood(X, **testing)
