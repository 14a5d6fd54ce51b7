"""Text on plots: shown literally, and sized to the available space."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, cast

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

#: Without these, matplotlib reads "$5 to $10" as a formula.
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}

_MIN_FONT_SIZE, _MAX_FONT_SIZE = 1, 14  # matplotlib's minimum is 1.
_WIDTH_TOLERANCE = 1.06  # Cells have margins, and adjacent cells should share a font size.


def label_axes(ax: Axes, x: object, y: object) -> None:
    """Set both axis labels as literal text."""
    ax.set_xlabel(str(x), **LITERAL_TEXT)
    ax.set_ylabel(str(y), **LITERAL_TEXT)


def add_legend(
    ax: Axes, handles: Sequence[Artist], names: Iterable[object], outside: bool = False, **style: Any
) -> None:
    """Add a legend that shows every name literally, even one that starts with "_"."""
    if outside:
        style |= {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": -(-len(handles) // 16)}
    box = ax.legend(handles, [" "] * len(handles), frameon=False, fontsize="small", **style)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=str(name), **LITERAL_TEXT)


def measure_text(text: str, weight: str = "normal") -> float:
    """Return the width of `text` in multiples of its font size."""
    return _measure_text(text, FontProperties(size=100, weight=weight))


@lru_cache(maxsize=4096)
def _measure_text(text: str, font: FontProperties) -> float:
    widths = (text_to_path.get_text_width_height_descent(line, font, False)[0] for line in text.split("\n"))
    return max(widths) / 100


class CellText(Text):
    """Text that fits a cell given in data units, at any size of figure and any zoom."""

    def __init__(self, x: float, y: float, text: object, width: float, height: float, **style: Any) -> None:
        super().__init__(x, y, str(text), va="center_baseline", in_layout=False, **LITERAL_TEXT, **style)
        self._cell, self._pixels, self._is_legible = (width, height), [0.0, 0.0], False

    def draw(self, renderer: RendererBase) -> None:
        """Fit the font size to the cell, and draw the text if it is legible."""
        corners = self.get_transform().transform([(0, 0), self._cell])
        # Only on a change: setting the size asks an interactive window to draw again.
        if (pixels := abs(corners[1] - corners[0]).round(6).tolist()) != self._pixels:
            self._pixels, self._is_legible = pixels, self._fit_font_size(renderer, *pixels)
        if self._is_legible:
            super().draw(renderer)

    def _fit_font_size(self, renderer: RendererBase, width: float, height: float) -> bool:
        """Set the largest size that fits, if any. With hinting, width is not proportional to size."""
        size = min(height / cast(float, renderer.points_to_pixels(1)), _MAX_FONT_SIZE)
        while size >= _MIN_FONT_SIZE:
            self.set_fontsize(size)
            if (excess := self.get_window_extent(renderer).width / width) <= _WIDTH_TOLERANCE:
                return True
            size /= excess
        return False
