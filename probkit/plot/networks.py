"""A Bayesian network with its posteriors, and a query's dependence on one table entry."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection, PolyCollection
from matplotlib.path import Path

from probkit._utils.errors import format_values
from probkit.bayesnet import BayesNet
from probkit.bayesnet.inference.sensitivity import Curve, Sensitivity
from probkit.plot import inputs, style
from probkit.plot.graph_layout import compute_layout
from probkit.plot.labels import CellText, add_legend, label_axes, measure_text

MAX_STATES = 6

# Lengths are in lines of text.
_FONT_HEIGHT, _HEADER_HEIGHT, _PADDING, _ARROW_LENGTH = 0.68, 1.3, 0.35, 0.55
_NUMBER_WIDTH, _MAX_WIDTH, _HORIZONTAL_GAP, _VERTICAL_GAP = 2.9, 14.0, 0.9, 2.2
_INCHES_PER_LINE = 0.2

#: (state, probability) for each line of a box.
Rows = list[tuple[str, float]]
#: Corners, fill and outline.
Shape = tuple[Any, Any, Any]


def network(
    net: BayesNet,
    given: Mapping[Any, Any] | None = None,
    *,
    nodes: Iterable[Hashable] | None = None,
    posteriors: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a network in layers, with each node's posterior as bars.

    Parameters
    ----------
    net : BayesNet
        The network.
    given : dict, optional
        Evidence, as in `BayesNet.query`. These nodes are orange.
    nodes : iterable of node names, optional
        The nodes to draw. The posteriors still come from the whole network.
    posteriors : bool, optional
        False draws the graph alone, which is the default if a table is absent or symbolic.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    inputs.validate_type(net, BayesNet, "network")
    given = {name: state for name, state in (given or {}).items() if state is not None}
    names = list(dict.fromkeys(net.nodes if nodes is None else [nodes] if isinstance(nodes, str) else nodes))
    if unknown := [name for name in [*names, *given] if name not in net.nodes]:
        raise ValueError(
            f"the network has no node {format_values(unknown)}. It has {format_values(net.nodes)}."
        )
    if not names:
        raise ValueError("nodes is empty; name at least one, or leave it out to draw them all.")
    if posteriors and not _is_numeric(net):
        raise ValueError(
            "bars need a number in every table. Call fit or subs first, or pass posteriors=False."
        )
    rows: list[Rows] = [[] for _ in names]
    if posteriors or (posteriors is None and _is_numeric(net)):
        marginals = net.marginals(given)
        rows = [_select_state_rows(marginals.get(name) or net.query(name, given)) for name in names]

    widths = [_compute_box_width(name, state_rows) for name, state_rows in zip(names, rows, strict=True)]
    heights = [_HEADER_HEIGHT + len(state_rows) + 0.2 * bool(state_rows) for state_rows in rows]
    node_indices = {name: index for index, name in enumerate(names)}
    edges = [
        (node_indices[a], node_indices[b]) for a, b in net.edges if a in node_indices and b in node_indices
    ]
    x, depths, routes = compute_layout(widths, edges, _HORIZONTAL_GAP)
    layer_heights = np.zeros(max(depths) + 1)
    np.maximum.at(layer_heights, depths[: len(names)], heights)
    gap = max(_VERTICAL_GAP, 0.04 * np.ptp(x))  # Nearly horizontal edges are hard to follow.
    bottoms = np.cumsum(layer_heights + gap) - gap
    tops = bottoms - layer_heights
    left, right = x.min() - max(widths) / 2 - _PADDING, x.max() + max(widths) / 2 + _PADDING

    ax = style.prepare_axes(ax, _INCHES_PER_LINE * (right - left) + 0.2, _INCHES_PER_LINE * bottoms[-1] + 0.3)
    shapes = []
    for node, name in enumerate(names):
        corner = x[node] - widths[node] / 2, tops[depths[node]]
        color = style.ORANGE if name in given else style.BLUE
        shapes += _draw_box(ax, name, rows[node], corner, (widths[node], heights[node]), color)
    curves = []
    for route, end in zip(routes, _compute_edge_endpoints(routes, x, widths), strict=True):
        tip = tops[depths[route[-1]]]
        spans = [(x[vertex], tops[depths[vertex]], bottoms[depths[vertex]]) for vertex in route[:-1]]
        spans[0] = spans[0][0], spans[0][1] + heights[route[0]], spans[0][2]
        curves.append(_create_edge_path([*spans, (end, tip - _ARROW_LENGTH, tip - _ARROW_LENGTH / 2)]))
        shapes.append(
            (
                [(end, tip), (end - 0.22, tip - _ARROW_LENGTH), (end + 0.22, tip - _ARROW_LENGTH)],
                style.FOREGROUND,
                "none",
            )
        )
    ax.add_collection(PathCollection(curves, facecolors="none", edgecolors=style.FOREGROUND, linewidths=0.8))
    corners, faces, outlines = zip(*shapes, strict=True)
    ax.add_collection(PolyCollection(corners, facecolors=faces, edgecolors=outlines, linewidths=0.8))
    ax.set(xlim=(left, right), ylim=(bottoms[-1] + _PADDING, -_PADDING), aspect="equal")
    ax.set_axis_off()
    return ax


def _is_numeric(net: BayesNet) -> bool:
    return all(
        node.table is not None
        and (node.table.dtype != object or all(entry.is_number for entry in node.table.flat))
        for node in net.nodes.values()
    )


def _select_state_rows(posterior: Mapping[Any, Any]) -> Rows:
    """Return the states in order. Beyond `MAX_STATES`, the least probable share the last row."""
    rows = [(str(state), float(probability)) for state, probability in posterior.items()]
    if len(rows) <= MAX_STATES:
        return rows
    ranked = sorted(range(len(rows)), key=lambda row: -rows[row][1])
    kept, rest = sorted(ranked[: MAX_STATES - 1]), ranked[MAX_STATES - 1 :]
    return [*(rows[row] for row in kept), (f"{len(rest)} others", sum(rows[row][1] for row in rest))]


def _compute_box_width(name: Hashable, rows: Rows) -> float:
    widths = [
        _FONT_HEIGHT * measure_text(str(name), "bold"),
        *(max(_FONT_HEIGHT * measure_text(state), 2) + _NUMBER_WIDTH for state, _ in rows),
    ]
    return min(max(*widths, 1.2) + 2 * _PADDING, _MAX_WIDTH)


def _draw_box(
    ax: Axes, name: Hashable, rows: Rows, corner: tuple[float, float], size: tuple[float, float], color: str
) -> list[Shape]:
    """Add a node's text to `ax`, and return its shapes."""
    (left, top), (width, height) = corner, size
    inner, text_color = width - 2 * _PADDING, "white" if color == style.BLUE else "black"
    ax.add_artist(
        CellText(
            left + width / 2,
            top + _HEADER_HEIGHT / 2,
            name,
            inner,
            _FONT_HEIGHT,
            ha="center",
            weight="bold",
            color=text_color,
        )
    )
    shapes: list[Shape] = [(_create_rectangle(left, top, width, _HEADER_HEIGHT), color, "none")]
    for index, (state, probability) in enumerate(rows):
        y = top + _HEADER_HEIGHT + index + 0.6
        shapes.append(
            (
                _create_rectangle(left, y - 0.43, width * probability, 0.86),
                style.lighten_color(color, 0.35),
                "none",
            )
        )
        ax.add_artist(CellText(left + _PADDING, y, state, inner - _NUMBER_WIDTH, _FONT_HEIGHT))
        ax.add_artist(
            CellText(
                left + width - _PADDING,
                y,
                _format_percent(probability),
                _NUMBER_WIDTH,
                _FONT_HEIGHT,
                ha="right",
            )
        )
    return [*shapes, (_create_rectangle(left, top, width, height), "none", color)]


def _format_percent(probability: float) -> str:
    """Format with one decimal, using "0%" and "100%" only for exact values."""
    if probability in (0, 1):
        return f"{probability:.0%}"
    return "<0.1%" if probability < 0.0005 else ">99.9%" if probability >= 0.9995 else f"{probability:.1%}"


def _create_rectangle(left: float, top: float, width: float, height: float) -> list[tuple[float, float]]:
    return [(left, top), (left + width, top), (left + width, top + height), (left, top + height)]


def _compute_edge_endpoints(routes: list[list[int]], x: Any, widths: Sequence[float]) -> list[float]:
    """Spread each child's incoming edges along its top, ordered by the x of their sources."""
    incoming: dict[int, list[int]] = {}
    for edge in sorted(range(len(routes)), key=lambda edge: x[routes[edge][-2]]):
        incoming.setdefault(routes[edge][-1], []).append(edge)
    ends = [0.0] * len(routes)
    for child, edges in incoming.items():
        for index, edge in enumerate(edges, 1):
            ends[edge] = x[child] + widths[child] * (index / (len(edges) + 1) - 0.5)
    return ends


def _create_edge_path(spans: list[tuple[float, float, float]]) -> Path:
    """Join the vertical spans (x, top, bottom) with Bézier curves."""
    points, codes = [spans[0][:2], spans[0][::2]], [Path.MOVETO, Path.LINETO]
    for x, top, bottom in spans[1:]:
        last_x, last_y = points[-1]
        middle = (last_y + top) / 2
        points += [(last_x, middle), (x, middle), (x, top), (x, bottom)]
        codes += [Path.CURVE4, Path.CURVE4, Path.CURVE4, Path.LINETO]
    return Path(points, codes)


def sensitivity(result: Sensitivity | Curve, *, ax: Axes | None = None) -> Axes:
    """Draw a query as one table entry goes from 0 to 1, with a dot at its current value.

    Parameters
    ----------
    result : Sensitivity or Curve
        The result of `BayesNet.sensitivity`, for the entry with the largest derivative, or one of its curves.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    inputs.validate_type(result, (Sensitivity, Curve), "sensitivity")
    curve = result.curve() if isinstance(result, Sensitivity) else result
    # For a rare event, the curvature is concentrated near 0 or 1.
    ends = np.geomspace(1e-9, 0.1, 100)
    x, current = (
        np.unique(np.r_[np.linspace(0, 1, 201), ends, 1 - ends, curve.entry.value]),
        curve.entry.value,
    )
    ax = style.prepare_axes(ax)
    ax.plot(x, curve(x), color=style.BLUE, linewidth=2)
    dot = ax.plot(current, curve(current), "o", color=style.RED, markersize=7, clip_on=False, zorder=3)
    add_legend(ax, dot, [f"as given: {current:.3g} → {curve(current):.3g}"], loc="best")
    ax.set(xlim=(0, 1), ylim=(0, None))
    label_axes(ax, _wrap_label(curve.label, 60), _wrap_label(curve.query, 40))
    return ax


def _wrap_label(label: str, width: int) -> str:
    """Wrap a long probability between its terms."""
    lines = [""]
    for term in re.split(r"(?<=, )|(?<= \| )", label):
        if lines[-1] and len(lines[-1] + term) > width:
            lines.append("")
        lines[-1] += term
    return "\n".join(line.rstrip() for line in lines)
