"""Plots of fitted models. Each function draws on `ax`, or on a new figure, and returns the axes."""

from probkit.plot.components import centers, density, top_words
from probkit.plot.fits import history, rand_index, sweep
from probkit.plot.networks import network, sensitivity
from probkit.plot.points import clusters, restarts
from probkit.plot.sequences import states, transitions
from probkit.plot.style import COLORS
from probkit.plot.trees import dendrogram

__all__ = [
    "COLORS",
    "centers",
    "clusters",
    "dendrogram",
    "density",
    "history",
    "network",
    "rand_index",
    "restarts",
    "sensitivity",
    "states",
    "sweep",
    "top_words",
    "transitions",
]
