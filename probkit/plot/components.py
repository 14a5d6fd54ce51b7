"""Plots of each cluster or component: as an image, a list of words or a density."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from probkit import text
from probkit._input import validation
from probkit._utils.arrays import FloatArray
from probkit.mixture import Mixture
from probkit.plot import inputs, style
from probkit.plot.labels import CellText, add_legend, label_axes

_MAX_COLUMNS = 10  # Images or word lists side by side.
_DASHES = ("-", "--", ":", "-.")


def centers(model: Any, shape: tuple[int, int] | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw each cluster center or component mean as an image, on one grey scale.

    Parameters
    ----------
    model : KMeans, Mixture or HMM
        A fitted or fully specified model.
    shape : (height, width), optional
        The shape of an image, filled row by row. By default a square.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    names = inputs.get_latent_names(model)
    has_family = hasattr(model, "family")
    means = inputs.get_family(model).expectation(np.eye(len(names))) if has_family else model.cluster_centers_
    means = validation.validate_finite_array(means, "the centres")
    height, width = shape or (math.isqrt(means.shape[1]),) * 2
    if min(height, width) < 1 or height * width != means.shape[1]:
        raise ValueError(
            f"a centre has {means.shape[1]} values, which do not fill an image of {height} × {width}. "
            "Pass shape=(height, width)."
        )
    column_count = min(len(names), max(_MAX_COLUMNS // 2, math.isqrt(2 * len(names))))
    row_count = -(-len(names) // column_count)
    caption = 0.24 * width
    pitch_x, pitch_y = 1.08 * width, height + 1.2 * caption
    ax = style.prepare_axes(ax, 1.1 * column_count + 1.2, 1.1 * row_count * pitch_y / pitch_x + 0.5)
    for index, (name, mean) in enumerate(zip(names, means, strict=True)):
        left, top = index % column_count * pitch_x, index // column_count * pitch_y + caption
        extent = left, left + width, top + height, top
        image = ax.imshow(
            mean.reshape(height, width), "gray", vmin=means.min(), vmax=means.max(), extent=extent
        )
        ax.add_artist(
            CellText(
                left + width / 2,
                top - caption / 2,
                f"{inputs.get_latent_noun(model)} {name}",
                width,
                0.55 * caption,
                ha="center",
            )
        )
    ax.set(xlim=(0, (column_count - 1) * pitch_x + width), ylim=(row_count * pitch_y - 0.2 * caption, 0))
    ax.set(xticks=[], yticks=[])
    ax.figure.colorbar(image, cax=ax.inset_axes((1.02, 0, 0.1 / column_count, 1)), label="mean value")
    label_axes(ax, "pixel column", "pixel row")
    style.hide_frame(ax)
    return ax


def top_words(
    mixture: Mixture,
    counts: Any,
    vocabulary: Sequence[str],
    n: int = 20,
    by: str = "probability",
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw each component's highest-scoring words on bars of their scores, on one scale.

    Parameters
    ----------
    mixture : Mixture
        A mixture of `Multinomial`.
    counts : array-like or sparse array of shape (n_sentences, n_words)
        Word counts.
    vocabulary : sequence of str
        The word of each column.
    n : int, default=20
        The number of words for each component.
    by : {"probability", "association"}, default="probability"
        The score, as in `probkit.text.word_scores`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    inputs.validate_type(mixture, Mixture, "top_words")
    word_lists, names = text.top_words(mixture, counts, vocabulary, n, by), inputs.get_latent_names(mixture)
    scores = -np.sort(-text.word_scores(mixture, counts, by))[:, :n]
    column_count, pitch = min(len(word_lists), _MAX_COLUMNS), scores.shape[1] + 2
    height = -(-len(word_lists) // column_count) * pitch
    ax = style.prepare_axes(ax, max(1.15 * column_count, 4.5) + 0.7, 0.22 * height + 0.7)
    ranks = np.arange(1, scores.shape[1] + 1)
    for index, (name, words) in enumerate(zip(names, word_lists, strict=True)):
        left, top = index % column_count, index // column_count * pitch
        bars = 0.94 * scores[index] / scores.max()
        ax.barh(top + ranks, bars, 0.86, left, color=style.lighten_color(style.BLUE, 0.3))
        ax.add_artist(CellText(left + 0.02, top - 0.1, name, 0.9, 0.65, weight="bold"))
        for rank, word in enumerate(words, 1):
            ax.add_artist(CellText(left + 0.02, top + rank, word, 0.9, 0.6))
    tick_rows = [
        row
        for row in range(height - 1)
        if row % pitch == 1 or (row % pitch in ranks and row % pitch % 5 == 0)
    ]
    ax.set_yticks(tick_rows, [str(row % pitch) for row in tick_rows])
    ax.set(xlim=(0, column_count), ylim=(height - 1.3, -0.8), xticks=[])
    score = "P(word | cluster)" if by == "probability" else "P(cluster | word), smoothed"
    label_axes(ax, f"{score}; a full bar is {scores.max():.2g}", "rank")
    style.hide_frame(ax)
    return ax


def density(mixture: Mixture, X: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a histogram under the mixture's density and each weighted component.

    Parameters
    ----------
    mixture : Mixture
        A fitted or fully specified mixture of one column.
    X : array-like or frame
        One numeric column.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    inputs.validate_type(mixture, Mixture, "density")
    columns, names = inputs.DataColumns(X, mixture), inputs.get_latent_names(mixture)
    if len(columns.names) != 1:
        raise ValueError(f"a density needs one column, but X has {len(columns.names)}. See plot.clusters.")
    values = columns.to_numeric_array([0])[:, 0]
    if not len(values := values[~np.isnan(values)]):
        raise ValueError("X has no value that is not missing.")
    edges, grid = _compute_bins_and_grid(values)
    rows = {columns.names[0]: grid} if columns.table.names else grid
    total, responsibilities = np.exp(mixture.score_samples(rows)), np.zeros((len(grid), len(names)))
    if (possible := total > 0).any():
        rows = {columns.names[0]: grid[possible]} if columns.table.names else grid[possible]
        responsibilities[possible] = mixture.predict_proba(rows)
    ax = style.prepare_axes(ax)
    bars = ax.stairs(
        *np.histogram(values, edges, density=True), fill=True, color=style.lighten_color(style.GREY, 0.6)
    )
    lines = ax.plot(grid, total, color=style.FOREGROUND, linewidth=2.2)
    for index, responsibility in enumerate(responsibilities.T):
        lines += ax.plot(
            grid,
            total * responsibility,
            color=style.get_color(index),
            linestyle=style.get_variant(index, _DASHES),
        )
    add_legend(
        ax, [bars, *lines], ["data", "mixture", *(f"component {name}" for name in names)], outside=True
    )
    if (grid == np.round(grid)).all():
        style.use_integer_ticks(ax)
    label_axes(ax, columns.get_title(0), "density")
    return ax


def _compute_bins_and_grid(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return bin edges and evaluation points. Integer data gets integer bin widths and points."""
    low, high, n_bins = values.min(), values.max(), int(np.clip(np.sqrt(len(values)), 10, 80))
    grid = np.linspace(low, high, 500)
    if (values != np.round(values)).any():
        return np.histogram_bin_edges(values, n_bins), grid
    step = np.ceil((high - low + 1) / n_bins)
    return np.arange(low - 0.5, high + step, step), np.unique(np.round(grid))
