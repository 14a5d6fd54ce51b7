"""Choosing the number of clusters, components or states."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.base import clone

from probkit._em.estimator import IterativeEstimator
from probkit._execution.factory import create_dataset
from probkit._execution.shards import Cost
from probkit._input import symbols, validation
from probkit._input.alignment import align_rows
from probkit._input.sequences import compute_sequence_bounds
from probkit._input.table import validate_row_vector
from probkit._latent.criteria import count_observations
from probkit._utils import text_tables
from probkit._utils.arrays import Array, FloatArray
from probkit.cluster.kmeans import KMeans
from probkit.cluster.kmeans.silhouette import compute_silhouettes, sample_silhouette_rows
from probkit.evaluation.held_out import Keywords, split_held_out
from probkit.evaluation.rand_index import compute_rand_indices
from probkit.hmm import HMM
from probkit.hmm.collection import concatenate_metadata_column, is_collection

_SIZE_PARAMETERS = "n_clusters", "n_components", "n_states"
_LOWER_IS_BETTER = "bic", "aic"
#: At a knee, the objective improves this many times more slowly than before. One Gaussian stays below 2.
_KNEE_SLOPE_RATIO = 2.5
_KNEE_NOISE_MARGIN = 10  # Divided by the square root of the row count, and added to that ratio.


class Scores(dict[str, Array]):
    """Maps each column name to an array with an entry for each size.

    It prints as a table, and can be passed to the constructor of a data frame.
    """

    def __repr__(self) -> str:
        names = [name for name in self if name != "size"]
        rows = [[f"{value:.7g}" for value in row] for row in zip(*map(self.__getitem__, names), strict=True)]
        return text_tables.format_table("Scores by size", rows, self["size"], names)


@dataclass(frozen=True, repr=False, eq=False)
class Sweep:
    """The result of `sweep`: one model for each size, and their scores.

    Attributes
    ----------
    table : dict of str to ndarray
        The columns "size", "objective" and the criteria.
    models : dict of int to estimator
        The model of each size, fitted to all the data.
    knees : list of int
        The sizes at which the improvement of the objective slows sharply.
    criterion : str
        The column of `table` that determines `best`.
    """

    table: Scores
    models: dict[int, Any]
    knees: list[int]
    criterion: str

    @property
    def best_size(self) -> int:
        """The size that the criterion prefers, the smallest on a tie."""
        scores = self.table[self.criterion] * (-1 if self.criterion in _LOWER_IS_BETTER else 1)
        if len(scores) > 1 and not np.isfinite(scores).any():
            advice = " Held-out rows are impossible under every model; give the family a pseudocount."
            raise ValueError(
                f"no size has a finite {self.criterion}.{advice if self.criterion == 'held_out' else ''}"
            )
        return int(self.table["size"][np.where(np.isnan(scores), -np.inf, scores).argmax()])

    @property
    def best(self) -> Any:
        """The model of `best_size`."""
        return self.models[self.best_size]

    def __repr__(self) -> str:
        best = self.best_size if np.isfinite(self.table[self.criterion]).any() else "none"
        knees = ", ".join(map(str, self.knees)) or "none"
        return f"{self.table!r}\n\nBest by {self.criterion}: {best}. Knees: {knees}."


def sweep(
    model: Any,
    X: Any,
    sizes: Iterable[int] = range(1, 11),
    *,
    labels: Any = None,
    criterion: str | None = None,
    held_out: float = 0.2,
    random_state: Any = 0,
    **data: Any,
) -> Sweep:
    """Fit a copy of a model at each size, and compare the fits.

    Parameters
    ----------
    model : KMeans, Mixture or HMM
        Its other settings apply at every size.
    X : array-like, frame or collection of sequences
        Any data that the model's `fit` accepts.
    sizes : iterable of int, default=range(1, 11)
        The numbers of clusters, components or states.
    labels : array-like of shape (n_samples,), optional
        True classes, missing where unknown. They add the columns "rand" and "adjusted_rand", and are
        not passed to `fit`.
    criterion : str, optional
        The column that determines `best`. By default "silhouette" for k-means, and otherwise "bic".
    held_out : float, default=0.2
        For mixtures and HMMs, the fraction of the rows or sequences that a second fit omits, to be
        scored in the column "held_out". Of a single sequence, the end is omitted. Zero skips those fits.
    random_state : int, Generator or None, default=0
        Seeds the held-out split and the silhouette's subsample. The fits use the model's own seed.
    **data
        Passed to `fit`: ``sample_weight``, or ``lengths``, ``groups``, ``inputs`` and ``sequence_weight``.

    Returns
    -------
    Sweep
        The models and their scores.
    """
    parameter = _get_size_parameter(model)
    sizes = _validate_sizes(sizes)
    if validation.validate_non_negative(held_out, "held_out") >= 1:
        raise ValueError(f"held_out must be a fraction below 1; got {held_out}.")
    is_kmeans, rng = isinstance(model, KMeans), validation.create_rng(random_state)
    criteria = ["silhouette"] if is_kmeans else ["bic", "aic", *(["held_out"] if held_out else [])]
    criteria += [] if labels is None else ["rand", "adjusted_rand"]
    criterion = validation.validate_option(criterion or criteria[0], "criterion", criteria)
    X, labels, data = _resolve_arguments(model, X, labels, data)
    with create_dataset(X, lambda _: Cost(1)) as tables:
        n_rows, weights = tables.n_rows, _get_row_weights(tables.n_rows, data)
        sample = sample_silhouette_rows(tables, weights, rng) if is_kmeans else None
    classes = None if labels is None else _encode_classes(labels, n_rows)

    def fit_size(size: int, keywords: Keywords, smaller_model: Any = None) -> Any:
        sized_model = clone(model).set_params(**{parameter: size})
        if smaller_model is not None:
            sized_model._smaller_fit_ = smaller_model._get_parameters()
        return sized_model.fit(X, **keywords)

    models: dict[int, Any] = {}
    for smaller_size, size in pairwise([0, *sizes]):
        models[size] = fit_size(size, data, models.get(smaller_size))

    def score_models(score: Callable[[Any], float]) -> FloatArray:
        return np.array([score(each) for each in models.values()], float)

    table = Scores(size=np.array(sizes))
    if sample is not None:
        table["objective"] = score_models(lambda each: each.inertia_)
        table["silhouette"] = compute_silhouettes(
            sample, [each.predict(sample.rows) for each in models.values()]
        )
        with np.errstate(divide="ignore"):
            knees = _find_knees(table["size"], -np.log(table["objective"]), n_rows)
    else:
        table["objective"] = score_models(lambda each: each.log_likelihood(X, **data))
        # A collapsed fit owes its likelihood to a few rows, and would win on that alone.
        table["bic"] = score_models(lambda each: np.nan if _has_collapsed(each) else each.bic(X, **data))
        table["aic"] = score_models(lambda each: np.nan if _has_collapsed(each) else each.aic(X, **data))
        if held_out and n_rows > 1:
            weight_scale = _compute_weight_scale(models[sizes[0]], X, data)
            training, score = split_held_out(X, n_rows, parameter == "n_states", held_out, data, rng)
            scores = np.array([score(fit_size(size, training)._regularize()) for size in sizes])
            table["held_out"] = scores / weight_scale
        # Once the model is large enough, its gains are noise, and so are their ratios.
        improving_sizes = table["size"][1:][np.diff(table["bic"]) < 0]
        objectives = score_models(lambda each: each._regularize().log_likelihood(X, **data))
        knees = [size for size in _find_knees(table["size"], objectives, n_rows) if size in improving_sizes]
    if classes is not None:
        layout = {name: value for name, value in data.items() if not name.endswith("_weight")}
        pair_weights = (classes >= 0) * (1.0 if weights is None else weights)
        predictions = (_encode_classes(each.predict(X, **layout), n_rows) for each in models.values())
        table["rand"], table["adjusted_rand"] = np.transpose(
            [compute_rand_indices(classes, each, pair_weights) for each in predictions]
        )
    return Sweep(table, models, knees, criterion)


def _get_size_parameter(model: Any) -> str:
    if isinstance(model, IterativeEstimator):
        return next(name for name in _SIZE_PARAMETERS if hasattr(model, name))
    raise TypeError(f"sweep takes a KMeans, a Mixture or an HMM, such as pk.KMeans(); got {model!r}.")


def _resolve_arguments(model: Any, X: Any, labels: Any, data: Keywords) -> tuple[Any, Any, Keywords]:
    """Return X as one table with explicit sequence bounds, and the per-row arguments in its row order."""
    if isinstance(model, HMM):
        is_nested = is_collection(X, prefer_sequences=True)
        X, data = model._resolve_sequences(X, data)
        if is_nested and labels is not None and data.get("lengths") is not None:
            labels = concatenate_metadata_column(labels, "labels", data["lengths"])
    per_row = data.keys() & {"sample_weight", "groups"}
    return (
        X,
        align_rows(labels, X, "labels"),
        data | {name: align_rows(data[name], X, name) for name in per_row},
    )


def _compute_weight_scale(model: Any, X: Any, data: Keywords) -> float:
    """Return the divisor of the weights in a criterion, as in `bic`."""
    with model._open_query(X, **data) as (tables, _):
        return tables.reduce(count_observations).weight_scale


def _has_collapsed(model: Any) -> bool:
    family = model.emissions_ if hasattr(model, "emissions_") else model.components_
    return family.why_collapsed(model._get_column_labels(family)) is not None


def _validate_sizes(sizes: Any) -> list[int]:
    if not isinstance(sizes, Iterable) or not (requested := list(sizes)):
        raise ValueError(f"sizes must list the sizes to try, such as range(1, 11); got {sizes!r}.")
    return sorted({validation.validate_integer(size, "each of sizes") for size in requested})


def _get_row_weights(n_rows: int, data: Keywords) -> FloatArray | None:
    if (weights := data.get("sequence_weight")) is not None:
        lengths = np.diff(compute_sequence_bounds(n_rows, data.get("lengths"), data.get("groups")))
        return validation.validate_weights(weights, "sequence_weight", len(lengths)).repeat(lengths)
    weights = data.get("sample_weight")
    return None if weights is None else validation.validate_weights(weights, "sample_weight", n_rows)


def _encode_classes(labels: Any, n_rows: int) -> Array:
    """Return an index for each row's class, and -1 where it is missing."""
    column = validate_row_vector(labels, "labels", n_rows)
    if not (classes := list(symbols.find_distinct_values(column))):
        raise ValueError("every value in labels is missing; omit labels, or give some.")
    return symbols.encode_categories(column, classes, "label", "row {} of labels".format)


def _find_knees(sizes: Array, objectives: FloatArray, n_rows: int) -> list[int]:
    """Find where the slope of the objective against log size drops sharply.

    Without clusters J falls as a power of the size, so for -log J that slope is nearly constant.
    """
    with np.errstate(invalid="ignore"):  # A perfect fit has an infinite objective, as do all larger sizes.
        slopes = np.diff(objectives) / np.diff(np.log(sizes))
    before, after = slopes[:-1], np.nan_to_num(slopes[1:], nan=0.0, posinf=np.inf)
    return sizes[1:-1][
        before > (_KNEE_SLOPE_RATIO + _KNEE_NOISE_MARGIN / np.sqrt(n_rows)) * after.clip(0)
    ].tolist()
