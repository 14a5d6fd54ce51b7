"""Saving and loading models. A file holds JSON and arrays, never code."""

import os
from collections.abc import Iterable
from typing import Any

from probkit.families import Family
from probkit.storage.archive import read_archive, write_archive
from probkit.storage.models import ModelReader, ModelWriter

__all__ = ["load", "save"]


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model to a file, atomically.

    Parameters
    ----------
    model : KMeans, Agglomerative, Mixture, HMM, BayesNet, Tree or Family
        Fitted or not. Its settings, names and restarts are all stored.
    path : str or path-like
        An existing file is replaced only once the new one is complete.

    Raises
    ------
    TypeError
        If the model holds a value of a type that cannot be stored.
    PermissionError
        If `path` is read-only.
    """
    writer = ModelWriter()
    root = writer.encode_model(model)
    # A model that could not be loaded is rejected now, while the user still has it.
    ModelReader(root, writer.arrays, writer.user_families).decode_model()
    write_archive(path, root, writer.arrays)


def load(path: str | os.PathLike[str], families: Iterable[type[Family]] = ()) -> Any:
    """Read a model that this or an earlier release has saved. No code from the file is run.

    Parameters
    ----------
    path : str or path-like
        A file written by `save`.
    families : iterable of Family subclasses, optional
        The classes of your own that the model uses.

    Returns
    -------
    KMeans, Agglomerative, Mixture, HMM, BayesNet, Tree or Family
        The model as it was saved.

    Raises
    ------
    ValueError
        If the file is truncated, inconsistent, not a probkit model, or from a newer release.
    """
    reader = ModelReader(*read_archive(path), families)
    try:
        return reader.decode_model()
    except Exception as error:  # A file can hold anything, so any check may be the one that fails.
        raise ValueError(f"cannot load {path}: {error}") from error
