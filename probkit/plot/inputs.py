"""Validated access to the models and data that plots read."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from narwhals.dependencies import is_into_series
from sklearn.exceptions import NotFittedError

from probkit._input import symbols
from probkit._input.table import Table, validate_row_vector
from probkit._utils.arrays import FloatArray, IntArray
from probkit.hmm import HMM
from probkit.mixture import Mixture


def validate_type(value: Any, types: type | tuple[type, ...], plot: str) -> None:
    """Raise TypeError unless the first argument of `plot` has one of `types`."""
    if not isinstance(value, types):
        names = " or ".join(cls.__name__ for cls in (types if isinstance(types, tuple) else [types]))
        raise TypeError(f"plot.{plot} takes a {names} as its first argument; got a {type(value).__name__}.")


def get_fitted_attribute(model: Any, attribute: str) -> Any:
    """Return a fitted attribute, or raise an error that names the cause of its absence."""
    if hasattr(model, "fit") and not hasattr(model, attribute):
        raise NotFittedError(f"this {type(model).__name__} has no {attribute} to plot. Call fit first.")
    if not hasattr(model, attribute):
        raise TypeError(f"the first argument must be a fitted model; got a {type(model).__name__}.")
    return getattr(model, attribute)


def get_run_models(model: Any) -> list[Any]:
    """Return the model of each restart, or `model` alone if it is itself a restart."""
    get_fitted_attribute(model, "history_")
    return [run.model for run in model.runs_] if hasattr(model, "runs_") else [model]


def get_family(model: Any) -> Any:
    """Return the family of a fitted or fully specified mixture or HMM."""
    parameters = model._get_parameters()
    return parameters.emissions if isinstance(model, HMM) else parameters.components


def get_latent_names(model: Any) -> Sequence[Hashable]:
    """Return the names of the model's clusters, components or states, in index order."""
    if not hasattr(model, "family"):
        return range(len(get_fitted_attribute(model, "cluster_centers_")))
    return model._get_parameters().names


def get_latent_noun(model: Any) -> str:
    """Return "state", "component" or "cluster", for labels on a plot."""
    return "state" if isinstance(model, HMM) else "component" if isinstance(model, Mixture) else "cluster"


def encode_labels(labels: Any, n_rows: int, names: Sequence[Hashable] | None = None) -> tuple[IntArray, Any]:
    """Return each label's index in `names`, with -1 for missing, and the names."""
    labels = validate_row_vector(labels, "labels", n_rows)
    names = symbols.sort_categories(symbols.find_distinct_values(labels)) if names is None else names
    return symbols.encode_categories(labels, names, "label", lambda row: f"row {row} of labels"), names


class DataColumns:
    """The columns of X in the model's order, addressed by name or by index."""

    def __init__(self, X: Any, model: Any = None, **data: Any) -> None:
        if isinstance(model, HMM):
            X, self.keywords, observed = model._resolve_data(X, data, get_family(model), is_fitted=True)
        else:
            observed = getattr(getattr(model, "family", None), "_column_names", None)
        self.table = Table.from_input(X)
        self._series_name = getattr(X, "name", None) if is_into_series(X) else None
        if observed:
            self.table = self.table.select(observed)
        elif hasattr(model, "columns_"):
            self.table = self.table.align_columns(model.columns_, type(model).__name__)
        self.names = list(self.table.names or range(self.table.width))

    def find_index(self, name: Hashable) -> int:
        """Return the index of the column `name`."""
        self.table.select([name])  # Raises for an unknown name.
        return self.names.index(name)

    def get_title(self, index: int) -> str:
        """Return the axis label of a column."""
        name = self.names[index]
        if self.table.is_1d:
            return str(self._series_name or name or "value")
        return name if isinstance(name, str) else f"column {name}"

    def to_numeric_array(self, indices: Sequence[int]) -> FloatArray:
        """Return the columns as a dense array, with NaN for missing values."""
        selected = self.table.select([self.names[index] for index in indices])
        values = selected.to_numeric_array(allow_missing=True)
        return np.asarray(values.toarray() if selected.is_sparse else values, np.float64)
