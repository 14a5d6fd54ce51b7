"""An HMM's decoded states behind its series, and its transitions as a table."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.patches import Patch

from probkit._input import symbols, validation
from probkit._input.sequences import compute_sequence_bounds
from probkit._input.table import validate_row_vector
from probkit._utils.arrays import FloatArray, IntArray
from probkit._utils.errors import format_value, format_values
from probkit.hmm import HMM
from probkit.plot import inputs, style
from probkit.plot.labels import LITERAL_TEXT, CellText, add_legend, label_axes

#: A longer series is drawn in this many bins, which is more than a figure has pixels across.
MAX_STEPS = 4000

_RIBBON_HEIGHT = 0.06  # Of the height of the axes.
_HATCHES = (None, "///", "...", "xxx", "---", "ooo")
_MAX_TICK_LABELS, _MAX_ANNOTATED_STATES, _MAX_DIVIDERS = 40, 20, 100


def states(
    hmm: HMM, X: Any, *, column: Hashable = None, time: Any = None, ax: Axes | None = None, **data: Any
) -> Axes:
    """Draw one column of a series, shaded by its most probable state path.

    Parameters
    ----------
    hmm : HMM
        A fitted or fully specified model.
    X : array-like, frame or collection of sequences
        The observations. A dotted line separates sequences.
    column : column name or index, optional
        The column to draw. By default the first.
    time : array-like of shape (n_samples,), optional
        An increasing number or date for each row.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.
    **data
        Passed to `predict`, such as ``lengths`` and ``inputs``.

    Returns
    -------
    matplotlib.axes.Axes
    """
    inputs.validate_type(hmm, HMM, "states")
    path, columns = hmm.predict(X, **data), inputs.DataColumns(X, hmm, **data)
    column_index, n_rows = 0 if column is None else columns.find_index(column), len(columns.table)
    codes, names = inputs.encode_labels(path, n_rows, inputs.get_latent_names(hmm))
    ax = style.prepare_axes(ax, 9, 3.4)
    x, values = _convert_times(ax, time, n_rows), _convert_values(ax, columns, column_index)
    # Each row's shade reaches halfway to its neighbours.
    gaps = np.diff(x) if n_rows > 1 else np.ones(1)
    edges = np.r_[x[0] - gaps[0] / 2, x + np.r_[gaps, gaps[-1]][:n_rows] / 2]
    bounds = compute_sequence_bounds(n_rows, columns.keywords.get("lengths"), columns.keywords.get("groups"))[
        1:-1
    ]
    if 0 < len(bounds) <= _MAX_DIVIDERS:
        ax.vlines(edges[bounds], 0, 1, style.FOREGROUND, ":", transform=ax.get_xaxis_transform(), linewidth=1)
    if n_rows <= MAX_STEPS:
        segments = (np.insert(series, bounds, np.nan) for series in (x, values))
        ax.plot(
            *segments,
            color=style.FOREGROUND,
            linewidth=0.9 if n_rows < 500 else 0.5,
            marker=".",
            markersize=300 / max(n_rows, 100),
        )
    else:
        starts = np.arange(MAX_STEPS) * n_rows // MAX_STEPS
        codes, edges = _find_modal_states(codes, starts, len(names)), edges[np.r_[starts, n_rows]]
        low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
        ax.fill_between(x[starts], low, high, color=style.FOREGROUND, linewidth=0.3, zorder=2)
        style.add_footnote(ax, f"range and most frequent state in each of {MAX_STEPS:,} bins")
    add_legend(ax, _shade_states(ax, codes, edges, len(names)), names, outside=True, title="state")
    ax.set_xlim(edges[0], edges[-1])
    label_axes(
        ax, "step" if time is None else getattr(time, "name", None) or "time", columns.get_title(column_index)
    )
    return ax


def _convert_times(ax: Axes, time: Any, n_rows: int) -> FloatArray:
    if time is None:
        return np.arange(n_rows, dtype=float)
    times = validate_row_vector(time, "time", n_rows)
    if times.dtype.kind == "M" or hasattr(times[0], "toordinal"):
        ax.xaxis.set_major_locator(locator := AutoDateLocator())
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        x = validation.validate_finite_array(date2num(times), "time")
    else:
        x = validation.validate_finite_array(times, "time")
    validation.raise_for_invalid_entries(
        times, np.r_[False, np.diff(x) <= 0], "time", "each must be later than the one before"
    )
    return x


def _convert_values(ax: Axes, columns: inputs.DataColumns, column_index: int) -> FloatArray:
    """Return a numeric column as it is, and a symbolic one as indices that the y axis labels."""
    values = columns.table.get_column(column_index)
    if values.dtype.kind in "biuf" or not any(
        isinstance(value, str) for value in symbols.find_distinct_values(values)
    ):
        return columns.to_numeric_array([column_index])[:, 0]
    codes, names = inputs.encode_labels(values, len(values))
    if len(names) <= _MAX_TICK_LABELS:
        ax.set_yticks(range(len(names)), map(str, names), **LITERAL_TEXT)
    return np.where(codes < 0, np.nan, codes)


def _find_modal_states(codes: IntArray, starts: IntArray, n_states: int) -> IntArray:
    return np.array([np.bincount(part, minlength=n_states).argmax() for part in np.split(codes, starts[1:])])


def _shade_states(ax: Axes, codes: IntArray, edges: FloatArray, n_states: int) -> list[Any]:
    """Draw a tint behind the series, and below it a saturated ribbon, which is easier to identify."""
    changes = np.r_[0, np.flatnonzero(np.diff(codes)) + 1, len(codes)]
    spans, legend_handles = np.c_[edges[changes[:-1]], np.diff(edges[changes])], []
    span_style: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "antialiased": False, "zorder": 0}
    for state in range(n_states):
        state_spans, color = spans[codes[changes[:-1]] == state].tolist(), style.get_color(state)
        patch_style = {"edgecolor": "white", "hatch": style.get_variant(state, _HATCHES), "linewidth": 0}
        ax.broken_barh(
            state_spans, (0, 1), facecolor=style.lighten_color(color, 0.25), **patch_style, **span_style
        )
        ax.broken_barh(state_spans, (0, _RIBBON_HEIGHT), facecolor=color, **patch_style, **span_style)
        legend_handles.append(Patch(facecolor=color, **patch_style))
    ax.margins(y=2 * _RIBBON_HEIGHT)
    return legend_handles


def transitions(hmm: HMM, *, input: Hashable = None, ax: Axes | None = None) -> Axes:
    """Draw the transition matrix, from row to column.

    Parameters
    ----------
    hmm : HMM
        A fitted model, or one whose `transitions` are specified.
    input : hashable, optional
        For a model with inputs, the input whose matrix to draw.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    inputs.validate_type(hmm, HMM, "transitions")
    matrices, names, input_symbols = _get_transitions(hmm)
    table, title = matrices[0], "probability"
    if input_symbols is not None:
        if input not in input_symbols:
            choices = format_values(input_symbols)
            raise ValueError(f"input must be one of this HMM's inputs, {choices}; got {format_value(input)}.")
        table, title = matrices[input_symbols.index(input)], f"probability, for input {input}"
    elif input is not None:
        raise ValueError(f"this HMM has no inputs, so omit input={format_value(input)}.")
    side = float(np.clip(1.8 + 0.4 * len(table), 3.2, 9))
    ax = style.prepare_axes(ax, side + 0.9, side)
    image = ax.imshow(table, "Blues", vmin=0, vmax=1)
    ax.figure.colorbar(image, cax=ax.inset_axes((1.04, 0, 0.05, 1))).set_label(title, **LITERAL_TEXT)
    if len(table) <= _MAX_ANNOTATED_STATES:
        for (row, column), value in np.ndenumerate(table):
            text_color = "white" if value > 0.55 else style.FOREGROUND
            ax.add_artist(
                CellText(column, row, _format_probability(value), 0.85, 0.25, ha="center", color=text_color)
            )
    ticks = range(0, len(table), -(-len(table) // _MAX_TICK_LABELS))
    tick_labels = [str(tick if names is None else names[tick]) for tick in ticks]
    ax.set_xticks(
        ticks,
        tick_labels,
        rotation=0 if len(ticks) * max(map(len, tick_labels)) <= 30 else 90,
        **LITERAL_TEXT,
    )
    ax.set_yticks(ticks, tick_labels, **LITERAL_TEXT)
    label_axes(ax, "to state", "from state")
    style.hide_frame(ax)
    return ax


def _format_probability(probability: float) -> str:
    """Format with two decimals, using "0" and "1" only for exact values."""
    if probability in (0, 1):
        return f"{probability:.0f}"
    return "<0.01" if probability < 0.005 else ">0.99" if probability >= 0.995 else f"{probability:.2f}"


def _get_transitions(hmm: HMM) -> tuple[FloatArray, Any, Any]:
    """Return the (U, K, K) transitions, the state names and the input symbols, aligned by label."""
    is_specified = not hasattr(hmm, "transitions_") and hmm.transitions is not None
    parameters = hmm._validate_specified(hmm._validate_family())[0] if is_specified else hmm._get_parameters()
    return parameters.transitions, parameters.names, parameters.input_symbols
