"""The dendrogram, truncated at the bottom if the tree is large."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from probkit._input import validation
from probkit._input.table import validate_row_vector
from probkit._utils.arrays import IntArray
from probkit.cluster.hierarchy import Agglomerative, Tree
from probkit.plot import inputs, style
from probkit.plot.labels import LITERAL_TEXT, label_axes

_MAX_TICKS = 60


def dendrogram(
    tree: Tree | Agglomerative,
    n_clusters: int | None = None,
    *,
    height: float | None = None,
    levels: int | None = None,
    names: Sequence[Any] | None = None,
    max_leaves: int = 60,
    ax: Axes | None = None,
) -> Axes:
    """Draw the merges of a tree, colored by a cut.

    Parameters
    ----------
    tree : Tree or Agglomerative
        An `Agglomerative` is drawn with its own cut by default.
    n_clusters : int, optional
        Cut into this many clusters, as in `Tree.cut`.
    height : float, optional
        Cut at this height.
    levels : int, optional
        Cut this many levels below the root.
    names : sequence, optional
        A label for each point.
    max_leaves : int, default=60
        Beyond this, the lowest merges are collapsed into leaves that show their size in brackets.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    inputs.validate_type(tree, (Tree, Agglomerative), "dendrogram")
    is_cut = (n_clusters, height, levels) != (None, None, None)
    if isinstance(tree, Agglomerative):
        tree, n_clusters = (
            inputs.get_fitted_attribute(tree, "tree_"),
            n_clusters if is_cut else tree.n_clusters_,
        )
        is_cut = True
    n, order = tree.n_points, tree.leaves
    labels = (tree.cut(n_clusters, height=height, levels=levels) if is_cut else np.zeros(n, int))[order]
    point_names = np.arange(n) if names is None else validate_row_vector(names, "names", n)
    leaves, lines, node_colors = _compute_branches(
        tree, labels, validation.validate_integer(max_leaves, "max_leaves")
    )

    ax = style.prepare_axes(ax, 8, 4.2)
    colors = [node_colors[node] for node, _ in lines]
    ax.add_collection(
        LineCollection([ends for _, ends in lines], colors=colors, linewidths=1.3, capstyle="projecting")
    )
    # A cluster of one point may have too short a branch to show its colour.
    leaf_markers: dict[str, Any] = {
        "c": [node_colors[node] for node in leaves],
        "s": 14,
        "linewidths": 0,
        "clip_on": False,
        "zorder": 3,
    }
    ax.scatter(range(len(leaves)), np.zeros(len(leaves)), **leaf_markers)
    if height is not None or (n_clusters or 1) > 1:
        ax.axhline(
            _compute_cut_height(tree, labels.max() + 1) if height is None else height,
            color=style.FOREGROUND,
            linestyle="--",
            linewidth=1,
        )
    ax.set(xlim=(-1, len(leaves)), ylim=(0, 1.05 * tree.heights.max(initial=height or 0) or 1))
    ticks = leaves if len(leaves) <= _MAX_TICKS else []
    tick_labels = [
        str(point_names[node]) if node < n else f"({tree.matrix[node - n, 3]:,.0f})" for node in ticks
    ]
    is_horizontal = len(tick_labels) * max(map(len, tick_labels), default=0) <= 50
    font: dict[str, Any] = {
        "rotation": 0 if is_horizontal else 90,
        "fontsize": "small" if len(ticks) <= 30 else "x-small",
    }
    ax.set_xticks(range(len(ticks)), tick_labels, **font, **LITERAL_TEXT)
    ax.tick_params(axis="x", length=0, pad=5)
    label_axes(
        ax, "point" if len(leaves) == n else "point, or (points in a collapsed branch)", "merge height"
    )
    return ax


def _compute_branches(
    tree: Tree, labels: IntArray, max_leaves: int
) -> tuple[list[int], list[Any], dict[int, str]]:
    """Return the leaves to draw, the (node, endpoints) lines and the colors. `labels` is in leaf order."""
    n = tree.n_points
    sizes = np.r_[np.ones(n), tree.matrix[:, 3]].astype(int)
    stack, leaves, merges, node_colors = [(2 * n - 2, 0)], [], [], {}
    while stack:
        # A cluster is a contiguous range of leaves, so a node lies inside it if both of its ends do.
        node, first = stack.pop()
        is_inside = labels[first] == labels[first + sizes[node] - 1]
        node_colors[node] = style.get_color(labels[first]) if is_inside else style.FOREGROUND
        if node < n or (is_inside and node < 2 * n - max_leaves):
            leaves.append(node)
        else:
            left, right = tree.matrix[node - n, :2].astype(int)
            merges.append((node, left, right))
            stack += [(right, first + sizes[left]), (left, first)]
    coordinates, lines = {node: (float(x), 0.0) for x, node in enumerate(leaves)}, []
    for node, *children in reversed(merges):
        corners = [(coordinates[child][0], tree.heights[node - n]) for child in children]
        coordinates[node] = (corners[0][0] + corners[1][0]) / 2, corners[0][1]
        lines += [
            (child, [coordinates[child], corner]) for child, corner in zip(children, corners, strict=True)
        ]
        lines.append((node, corners))
    return leaves, lines, node_colors


def _compute_cut_height(tree: Tree, n_clusters: int) -> float:
    """Return the height halfway between the last merge that is kept and the first that is cut."""
    heights = np.r_[0, tree.heights]
    return float(heights[-n_clusters] + heights[1 - n_clusters]) / 2
