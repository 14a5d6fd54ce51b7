"""Plots of a fit: its objective by iteration, its restarts against known classes, and a sweep."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.metrics import adjusted_rand_score, rand_score

from probkit._input import validation
from probkit.bayesnet import BayesNet
from probkit.cluster.kmeans import KMeans
from probkit.evaluation.selection import Sweep
from probkit.plot import inputs, style
from probkit.plot.labels import add_legend, label_axes

_MAX_TICKS = 12
_SCALES = {"linear": "", "sqrt": " (square-root scale)", "log": " (log scale)"}
_TITLES = {
    "silhouette": "silhouette",
    "bic": "BIC",
    "aic": "AIC",
    "held_out": "held-out log-likelihood",
    "rand": "Rand index",
    "adjusted_rand": "adjusted Rand index",
}


def history(model: Any, *, skip: int = 0, ax: Axes | None = None) -> Axes:
    """Draw the objective by iteration for every restart, with the best in blue.

    Parameters
    ----------
    model : KMeans, Mixture, HMM or BayesNet
        A fitted model.
    skip : int, default=0
        The number of initial values to omit. The first improvement can dominate the scale.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    runs, skip = inputs.get_run_models(model), validation.validate_integer(skip, "skip", minimum=0)
    others = [run.history_ for run in runs]
    del others[[np.array_equal(values, model.history_) for values in others].index(True)]
    if skip >= (max_length := max(len(run.history_) for run in runs)):
        raise ValueError(f"skip={skip} leaves nothing: the longest history has {max_length} values.")
    ax = style.prepare_axes(ax)

    def draw_history(values: Any, **line_style: Any) -> Any:
        end = [-1] if len(values) > skip else None
        return ax.plot(np.arange(skip, len(values)), values[skip:], marker="o", markevery=end, **line_style)[
            0
        ]

    other_lines = [draw_history(values, color=style.GREY, linewidth=1, markersize=3) for values in others]
    best = draw_history(model.history_, color=style.BLUE, linewidth=2, markersize=5)
    if others:
        corner = "upper right" if isinstance(model, KMeans) else "lower right"
        add_legend(ax, [best, other_lines[0]], [f"best of {len(runs):,} runs", "the others"], loc=corner)
    style.use_integer_ticks(ax)
    label_axes(ax, "iteration", _describe_objective(model))
    return ax


def _describe_objective(model: Any, with_prior: bool = True) -> str:
    if isinstance(model, KMeans):
        return "k-means objective J"
    if isinstance(model, BayesNet):
        return "log-likelihood (+ log prior, with pseudocounts)"
    has_prior = getattr(model, "pseudocount", 0) or (
        hasattr(model, "family") and inputs.get_family(model).log_prior()
    )
    return "log-likelihood + log prior" if has_prior and with_prior else "log-likelihood"


def rand_index(
    model: Any, X: Any, labels: Any, *, adjusted: bool = False, ax: Axes | None = None, **data: Any
) -> Axes:
    """Draw each restart's Rand index against its objective.

    Parameters
    ----------
    model : KMeans, Mixture or HMM
        A fitted model.
    X : array-like or frame
        The rows to cluster.
    labels : array-like of shape (n_samples,)
        The true classes. Rows with a missing label are ignored.
    adjusted : bool, default=False
        Whether to use the adjusted index, which is 0 for random clusters.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.
    **data
        Passed to `predict`, such as ``lengths`` and ``inputs``.

    Returns
    -------
    matplotlib.axes.Axes
    """
    runs = inputs.get_run_models(model)
    score = adjusted_rand_score if adjusted else rand_score
    true_codes, _ = inputs.encode_labels(labels, len(inputs.DataColumns(X).table))
    if not (is_labelled := true_codes >= 0).any():
        raise ValueError("every label is missing, so there is nothing to compare the clusters with.")
    scores = [score(true_codes[is_labelled], np.asarray(run.predict(X, **data))[is_labelled]) for run in runs]
    ax = style.prepare_axes(ax)
    objectives = [run.history_[-1] for run in runs]
    ax.scatter(objectives, scores, color=style.BLUE, alpha=0.8, linewidths=0, label="restarts")
    ax.locator_params(axis="x", nbins=5)
    label_axes(ax, _describe_objective(model), _TITLES["adjusted_rand" if adjusted else "rand"])
    return ax


def sweep(result: Sweep, column: str = "objective", *, scale: str = "linear", ax: Axes | None = None) -> Axes:
    """Draw one column of a sweep: the objective with its knees, or a criterion with its best size.

    Parameters
    ----------
    result : Sweep
        The result of `probkit.sweep`.
    column : str, default="objective"
        A column of ``result.table``.
    scale : {"linear", "sqrt", "log"}, default="linear"
        The scale of the y axis. The last two reveal a knee that lies low on the curve.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    inputs.validate_type(result, Sweep, "sweep")
    validation.validate_option(column, "column", [name for name in result.table if name != "size"])
    sizes, values, model = result.table["size"], result.table[column], next(iter(result.models.values()))
    if validation.validate_option(scale, "scale", _SCALES) != "linear" and (values < 0).any():
        raise ValueError(f"scale={scale!r} cannot show the negative values of {column!r}; use 'linear'.")
    if column == "objective":
        annotation, marked, title = "knee", result.knees, _describe_objective(model, with_prior=False)
    else:
        annotation, title = "best", _TITLES[column]
        marked = [replace(result, criterion=column).best_size] if np.isfinite(values).any() else []
    ax = style.prepare_axes(ax)
    ax.plot(sizes, values, "o-", color=style.BLUE, markersize=4)
    for size in marked:
        point = size, values[list(sizes).index(size)]
        ax.scatter(
            *point, s=140, facecolors="none", edgecolors=style.RED, linewidths=1.8, zorder=3, clip_on=False
        )
        ax.annotate(f"{annotation} at {size}", point, (7, 9), textcoords="offset points")
    if scale == "sqrt":
        ax.set_yscale(
            "function", functions=(lambda y: np.sign(y) * np.sqrt(np.abs(y)), lambda y: y * np.abs(y))
        )
        roots = np.linspace(0, np.sqrt(np.nanmax(values)), 6)
        ax.set_yticks([float(f"{root**2:.2g}") for root in roots])
    else:
        ax.set_yscale(scale)
    ax.margins(y=0.12)
    if len(sizes) <= _MAX_TICKS:
        ax.set_xticks(sizes)
    else:
        style.use_integer_ticks(ax)
    label_axes(ax, f"number of {inputs.get_latent_noun(model)}s", title + _SCALES[scale])
    return ax
