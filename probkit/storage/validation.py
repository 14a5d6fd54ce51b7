"""Consistency checks on loaded models. Kernels check no bounds, and a file can hold anything."""

from typing import Any

import numpy as np

from probkit._em.estimator import IterativeEstimator
from probkit._em.restarts import Run
from probkit._input import validation
from probkit._input.table import ColumnSchema
from probkit._latent.estimator import LatentModel
from probkit.bayesnet import BayesNet
from probkit.cluster.hierarchy import Agglomerative, Tree
from probkit.families import Family, Gaussian, Independent, MixtureOf


def validate_loaded(part: Any) -> Any:
    """Return `part` if its attributes are consistent with each other, else raise ValueError."""
    match part:
        case ColumnSchema():
            validation.validate_integer(part.count, "the number of columns")
            _assert_consistent(part.names is None or len(set(part.names)) == part.count, "the column names")
            _assert_consistent(isinstance(part.source, tuple | range | None), "the column names")
            _assert_consistent(part.names is None or len(part.positions) == part.count, "the column names")
            _assert_consistent(
                part.library in (None, "pandas", "polars", "pyarrow", "modin", "cudf"), "the frame library"
            )
            for name, categories in part.enums:
                is_text = all(isinstance(category, str) for category in categories)
                _assert_consistent(is_text and name in (part.names or ()), "the Enum columns")
        case Tree():
            _ = part.leaves
        case Family():
            validated = part.checked()
            _assert_consistent(
                len(set(validated._get_component_counts().values())) <= 1, "the shapes of a family's values"
            )
            # An incomplete family can only initialize a new fit, which recomputes the floor.
            if isinstance(validated, Gaussian) and validated._is_complete and hasattr(validated, "floor_"):
                _validate_gaussian(validated)
        case Agglomerative():
            labels, count = part.labels_, part.n_clusters_
            _assert_consistent(
                labels.shape == (part.tree_.n_points,) and labels.dtype.kind == "i", "the labels"
            )
            _assert_consistent(labels.min() == 0 and labels.max() + 1 == count <= len(labels), "the labels")
        case Run():
            _assert_consistent(_is_vector(part.history), "a run's history")
            _assert_consistent({part.converged, part.dropped} <= {True, False}, "a run's status")
        case IterativeEstimator() | BayesNet():
            _assert_consistent(_is_vector(part.history_), "the history")
            _assert_consistent(
                all(type(run.model) is type(part) for run in getattr(part, "runs_", ())), "the runs"
            )
            _assert_consistent(part.converged_ in (True, False), "converged_")
    if isinstance(part, IterativeEstimator):
        _assert_consistent(isinstance(part.columns_, ColumnSchema), "the columns")
        parameters = part._get_parameters()
        if isinstance(part, LatentModel):
            family = next(value for value in parameters if isinstance(value, Family))
            _assert_consistent(
                family._is_complete and family._column_count in (None, part.columns_.count),
                "the family's values",
            )
            if not _has_floors(family):
                raise ValueError("the Gaussian of a fitted model lacks its variance floor, floor_.")
        else:
            labels, order, count = part.packed_labels_, part.resume_order_, len(parameters.centers)
            _assert_consistent(
                labels is None or (labels.ndim == 1 and 0 < len(np.unique(labels)) <= count), "the labels"
            )
            is_permutation = order is None or sorted(order.tolist()) == list(range(count))
            _assert_consistent(is_permutation, "resume_order_")
    return part


def _validate_gaussian(family: Gaussian) -> None:
    """Check the attributes that a resumed fit passes to kernels."""
    floor, effective_counts, unit_weight = family.floor_, family.effective_counts_, family.unit_weight_
    _assert_consistent(_is_vector(floor) and len(floor) == family._column_count, "the variance floor")
    _assert_consistent(np.all((floor >= 0) & (floor < np.inf)), "the variance floor")
    _assert_consistent(
        effective_counts is None
        or (isinstance(effective_counts, np.ndarray) and effective_counts.shape == family.means.shape),
        "rows_",
    )
    _assert_consistent(isinstance(unit_weight, float) and 0 < unit_weight < np.inf, "row_weight_")
    for name in "resolution_", "bin_variance_":
        if (scales := getattr(family, name)) is not None:
            _assert_consistent(_is_vector(scales) and len(scales) == len(floor), name)
            _assert_consistent(np.all((scales >= 0) & (scales < np.inf)), name)


def _has_floors(family: Family) -> bool:
    match family:
        case Independent():
            return all(map(_has_floors, family.families.values()))
        case MixtureOf():
            return _has_floors(family.family)
    return hasattr(family, "floor_") or not isinstance(family, Gaussian)


def _is_vector(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype == np.float64


def _assert_consistent(condition: Any, subject: str) -> None:
    if not condition:
        raise ValueError(f"{subject} and the rest of the model are inconsistent.")
