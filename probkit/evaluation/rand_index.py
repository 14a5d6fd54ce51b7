"""The Rand index of weighted rows."""

import numpy as np

from probkit._utils.arrays import Array


def compute_rand_indices(classes: Array, groups: Array, weights: Array) -> tuple[float, float]:
    """Return the Rand index and the adjusted Rand index. scikit-learn's functions take no weights."""
    is_counted = weights > 0
    classes, groups, weights = classes[is_counted].astype(np.int64), groups[is_counted], weights[is_counted]
    max_weight = weights.max(initial=0)  # The unit, so that squares stay in range.
    weights, copy_weights = weights / max_weight, weights.clip(max=1) / max_weight
    self_pairs = weights @ copy_weights

    def count_pairs(codes: Array) -> float:
        """Count the ordered pairs of distinct rows that share a code."""
        return float(np.square(np.bincount(codes, weights)).sum() - self_pairs)

    all_pairs, in_class, in_group = (
        count_pairs(np.zeros_like(classes)),
        count_pairs(classes),
        count_pairs(groups),
    )
    in_both = count_pairs(classes * (int(groups.max(initial=0)) + 1) + groups)
    disagreeing = in_class + in_group - 2 * in_both
    if disagreeing <= 1e-14 * (all_pairs + self_pairs):
        return 1.0, 1.0
    expected_disagreeing = (in_class * (all_pairs - in_group) + in_group * (all_pairs - in_class)) / all_pairs
    return 1 - disagreeing / all_pairs, 1 - disagreeing / expected_disagreeing
