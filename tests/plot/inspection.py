"""What a finished plot shows."""

from matplotlib.text import Text


def get_texts(ax):
    """Every piece of text in the drawn figure."""
    ax.figure.draw_without_rendering()
    return [text for text in ax.figure.findobj(Text) if text.get_text() and text.get_visible()]


def get_strings(ax):
    return [text.get_text() for text in get_texts(ax)]


def get_scatter_points(ax):
    """The points of each scatter."""
    return [collection.get_offsets().data for collection in ax.collections]
