"""Scatter plots of the data, with clusters, centres and Gaussian ellipses."""

from collections.abc import Hashable, Sequence, Sized
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse

from probkit._utils.arrays import FloatArray, IntArray
from probkit._utils.errors import format_value
from probkit.cluster.hierarchy import Agglomerative
from probkit.cluster.kmeans import KMeans
from probkit.families import Gaussian
from probkit.plot import inputs, style
from probkit.plot.labels import LITERAL_TEXT, add_legend, label_axes

MAX_POINTS = 20_000
MAX_CLUSTERS = 1000

_MARKERS = "o^sDv<>p"
_LABEL_BOX = {"boxstyle": "round,pad=0.12", "facecolor": "white", "edgecolor": "none", "alpha": 0.85}


def restarts(
    model: KMeans, X: Any, *, columns: Sequence[Hashable] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the data in grey and the centers of every restart in black.

    Parameters
    ----------
    model : KMeans
        A fitted model.
    X : array-like or frame
        The rows to draw.
    columns : pair of column names or indices, optional
        The columns to draw. By default the first two.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    inputs.validate_type(model, KMeans, "restarts")
    runs = inputs.get_run_models(model)
    points, pair, titles = _select_column_pair(X, model, columns)
    ax = style.prepare_axes(ax)
    points = points[_subsample_rows(ax, points, np.zeros(len(points), int))]
    data = ax.scatter(
        points[:, 0], points[:, 1], s=_compute_marker_area(len(points)), color=style.GREY, linewidths=0
    )
    all_centers = np.concatenate([run.cluster_centers_[:, pair] for run in runs])
    center_markers = ax.scatter(
        all_centers[:, 0], all_centers[:, 1], s=16 if len(runs) > 1 else 50, color="black", linewidths=0
    )
    names = ["data", f"centres of\n{len(runs):,} runs" if len(runs) > 1 else "centres"]
    add_legend(ax, [data, center_markers], names, outside=True, handletextpad=0.1)
    label_axes(ax, *titles)
    return ax


def clusters(
    model: Any, X: Any, *, columns: Sequence[Hashable] | None = None, ax: Axes | None = None, **data: Any
) -> Axes:
    """Draw the rows, colored by cluster.

    k-means adds its centers, and a Gaussian family its ellipses at one and two standard deviations.

    Parameters
    ----------
    model : estimator, pipeline or array-like of shape (n_samples,)
        A fitted model, or a label for each row.
    X : array-like or frame
        The rows to draw.
    columns : pair of column names or indices, optional
        The columns to draw. By default the first two.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.
    **data
        Passed to `predict`, such as ``lengths`` and ``inputs``.

    Returns
    -------
    matplotlib.axes.Axes
    """
    points, pair, titles = _select_column_pair(X, model, columns)
    if hasattr(model, "predict"):
        latent_names = (
            inputs.get_latent_names(model) if isinstance(model, KMeans) or hasattr(model, "family") else None
        )
        codes, names = inputs.encode_labels(model.predict(X, **data), len(points), latent_names)
    elif data:
        raise TypeError(f"plot.clusters has no keyword {format_value(next(iter(data)))} for labels.")
    else:
        labels = inputs.get_fitted_attribute(model, "labels_") if isinstance(model, Agglomerative) else model
        codes, names = inputs.encode_labels(labels, len(points))
    if len(names) > MAX_CLUSTERS:
        raise ValueError(f"there are {len(names):,} clusters, but a plot shows at most {MAX_CLUSTERS:,}.")
    ax = style.prepare_axes(ax)
    rows = _subsample_rows(ax, points, codes)
    style_indices = _draw_clusters(ax, points[rows], codes[rows], names, inputs.get_latent_noun(model))
    if isinstance(model, KMeans):
        centers = model.cluster_centers_[:, pair]
        size = 70 if len(names) <= len(style.COLORS) else 25
        ax.scatter(
            centers[:, 0],
            centers[:, 1],
            s=size,
            marker="X",
            color="black",
            edgecolors="white",
            linewidths=size / 90,
        )
    elif hasattr(model, "family") and isinstance(family := inputs.get_family(model), Gaussian):
        for style_index, mean, covariance in zip(
            style_indices, family.means, family.component_covariances, strict=True
        ):
            _draw_ellipses(ax, mean[pair], covariance[np.ix_(pair, pair)], style.get_color(style_index))
    label_axes(ax, *titles)
    return ax


def _select_column_pair(
    X: Any, model: Any, columns: Sequence[Hashable] | None
) -> tuple[FloatArray, list[int], list[str]]:
    """Return two columns of X, their indices in the model, and their titles."""
    data_columns = inputs.DataColumns(X, model)
    if columns is None and len(data_columns.names) < 2:
        raise ValueError("a scatter plot needs two columns, but X has one. See plot.density and plot.states.")
    if columns is not None and (
        isinstance(columns, str) or not isinstance(columns, Sized) or len(columns) != 2
    ):
        raise ValueError(f"columns must name two columns; got {format_value(columns)}.")
    pair = [0, 1] if columns is None else [data_columns.find_index(name) for name in columns]
    return data_columns.to_numeric_array(pair), pair, [data_columns.get_title(index) for index in pair]


def _subsample_rows(ax: Axes, points: FloatArray, codes: IntArray) -> IntArray:
    """Return the complete rows, or a subsample that includes the extremes and the small clusters."""
    rows = np.flatnonzero(~np.isnan(points).any(axis=1))
    if len(rows) > MAX_POINTS:
        probabilities = np.maximum(MAX_POINTS / len(rows), 10 / np.maximum(np.bincount(codes[rows] + 1), 1))
        is_selected = np.random.default_rng(0).random(len(rows)) < probabilities[codes[rows] + 1]
        is_selected[points[rows].argmin(axis=0)] = is_selected[points[rows].argmax(axis=0)] = True
        rows = rows[is_selected]
    if len(rows) < len(points):
        style.add_footnote(ax, f"{len(rows):,} of {len(points):,} rows shown")
    return rows


def _compute_marker_area(n_points: int) -> float:
    return float(np.clip(400 / np.sqrt(n_points + 1), 4, 30))


def _draw_clusters(
    ax: Axes, points: FloatArray, codes: IntArray, names: Sequence[Hashable], title: str
) -> list[int]:
    """Draw the clusters, and return the index of each one's color and marker."""
    marker_style: dict[str, Any] = {"s": _compute_marker_area(len(points)), "linewidths": 0}
    groups, style_indices = [points[codes == index] for index in range(len(names))], list(range(len(names)))
    if len(names) > len(style.COLORS):
        centers = np.array([_find_central_point(group) for group in groups])
        style_indices = _assign_styles(centers / np.maximum(np.ptp(centers, axis=0), np.finfo(float).tiny))
        font: dict[str, Any] = {
            "fontsize": "small" if len(names) <= 30 else "xx-small",
            "bbox": _LABEL_BOX,
            "zorder": 4,
        }
        for name, center, group in zip(names, centers, groups, strict=True):
            if len(group):
                ax.annotate(
                    str(name), tuple(center), (3, 4), textcoords="offset points", **font, **LITERAL_TEXT
                )
    elif names:
        legend_handles = [
            Line2D([], [], marker="o", linestyle="", color=style.get_color(style_index))
            for style_index in style_indices
        ]
        add_legend(ax, legend_handles, names, outside=True, title=title, handletextpad=0.1)
    if (codes < 0).any():
        ax.scatter(*points[codes < 0].T, color=style.GREY, **marker_style)
    for group, style_index in zip(groups, style_indices, strict=True):
        ax.scatter(
            *group.T,
            color=style.get_color(style_index),
            marker=style.get_variant(style_index, _MARKERS),
            alpha=0.8,
            **marker_style,
        )
    return style_indices


def _find_central_point(points: FloatArray) -> FloatArray:
    """Return the point nearest the median, which lies on the cluster even if that is a ring."""
    if not len(points):
        return np.zeros(2)
    return points[np.abs(points - np.median(points, axis=0)).sum(axis=1).argmin()]


def _assign_styles(centers: FloatArray) -> list[int]:
    """Give each cluster the color whose nearest use is farthest away, and that color's next marker."""
    count = len(style.COLORS)
    nearest, use_counts, style_indices = np.full((len(centers), count), np.inf), [0] * count, []
    for cluster, center in enumerate(centers):
        color = int(nearest[cluster].argmax())
        style_indices.append(color + count * use_counts[color])
        use_counts[color] += 1
        nearest[:, color] = np.minimum(nearest[:, color], np.hypot(*(centers - center).T))
    return style_indices


def _draw_ellipses(ax: Axes, mean: FloatArray, covariance: FloatArray, color: str) -> None:
    variances, axes = np.linalg.eigh(covariance)
    width, height = 2 * np.sqrt(np.maximum(variances, 0))
    angle = np.degrees(np.arctan2(axes[1, 0], axes[0, 0]))
    for deviations in (1, 2):
        outline = Ellipse(tuple(mean), deviations * width, deviations * height, angle=angle, fill=False)
        ax.add_patch(outline).set(edgecolor=style.darken_color(color), linewidth=1.3, zorder=2)
    ax.autoscale_view()
