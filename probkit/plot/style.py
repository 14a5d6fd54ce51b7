"""The style that all plots share. matplotlib's global settings are never changed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

#: Seven of Okabe and Ito's colours and an indigo, distinguishable under each kind of colour blindness.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#332288", "#F0E442")
BLUE, ORANGE, RED = COLORS[0], COLORS[1], COLORS[5]
GREY, FOREGROUND = "#B3B3B3", "#222222"

_MAX_FIGURE_INCHES = 30


def get_color(index: int) -> str:
    """Return the color of group `index`."""
    return COLORS[index % len(COLORS)]


def get_variant(index: int, options: Sequence[Any]) -> Any:
    """Return the marker, dash or hatch that distinguishes groups of the same color."""
    return options[index // len(COLORS) % len(options)]


def lighten_color(color: str, strength: float) -> tuple[float, ...]:
    """Mix a color with white. Unlike transparency, this leaves no seams between shapes."""
    return tuple(1 - strength * (1 - np.array(to_rgb(color))))


def darken_color(color: str) -> tuple[float, ...]:
    """Return a color that is visible on top of points of `color`."""
    return tuple(0.55 * np.array(to_rgb(color)))


def prepare_axes(ax: Axes | None, width: float = 6.4, height: float = 4.2) -> Axes:
    """Return `ax`, or new axes on a figure of the given size in inches."""
    if ax is None:
        scale = min(1, _MAX_FIGURE_INCHES / max(width, height))
        size = max(width * scale, 2.5), max(height * scale, 2)
        ax = plt.figure(figsize=size, layout="constrained").add_subplot()
    elif not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, such as axes[0]; got a {type(ax).__name__}.")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def hide_frame(ax: Axes) -> None:
    """Hide the spines and tick marks, for tables and images."""
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)


def use_integer_ticks(ax: Axes) -> None:
    """Restrict the ticks of the x axis to integers."""
    ax.locator_params(axis="x", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)


def add_footnote(ax: Axes, text: str) -> None:
    """State what a plot of large data omits."""
    ax.annotate(
        text,
        (1, 1),
        (-2, -2),
        xycoords="axes fraction",
        textcoords="offset points",
        ha="right",
        va="top",
        fontsize="x-small",
        bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1},
    )
