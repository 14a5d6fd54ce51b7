"""Labelled images, from NumPy's .npz or from MATLAB's layout of MNIST."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.io import loadmat

_MATRICES = [f"train{digit}" for digit in range(10)]


def read_images(path: Path) -> tuple[NDArray[Any], NDArray[Any]]:
    """Read the images, a row each, and their labels: from `X` and `y`, or from `train0` to `train9`."""
    arrays = {name: np.asarray(value) for name, value in _read_arrays(path).items()}
    if all(name in arrays for name in _MATRICES):
        parts = [arrays[name] for name in _MATRICES]
        if len({part.shape[1:] for part in parts}) > 1:
            raise ValueError(f"{path}: the images in train0 to train9 are not all of one size.")
        X, y = np.concatenate(parts), np.repeat(np.arange(10), [len(part) for part in parts])
    elif "X" in arrays and "y" in arrays:
        X, y = arrays["X"], arrays["y"].ravel()
    else:
        found = ", ".join(name for name in arrays if not name.startswith("__")) or "nothing"
        raise ValueError(f"{path} must hold X and y, or train0 to train9; it holds {found}.")
    if X.dtype.kind not in "biuf" or y.dtype.kind not in "biufU":
        raise ValueError(f"{path} must hold its images as a dense array of numbers, and plain labels.")
    if X.ndim < 2 or len(X) != len(y) or not len(y):
        raise ValueError(
            f"{path} must have one image for each of its {len(y)} labels, but X has shape {X.shape}."
        )
    return X.reshape(len(X), -1), y


def _read_arrays(path: Path) -> dict[str, Any]:
    if (suffix := path.suffix.lower()) not in (".npz", ".mat"):
        raise ValueError(f"{path} must be a .npz or a .mat file.")
    with path.open("rb") as file:
        try:
            return loadmat(file) if suffix == ".mat" else dict(np.lib.npyio.NpzFile(file))
        except NotImplementedError:
            raise ValueError(
                f"{path} is in MATLAB's format 7.3. Save it again with the option -v7."
            ) from None
        except Exception as error:  # The two readers raise many kinds of error for a damaged file.
            raise ValueError(f"{path} cannot be read as a {suffix} file: {error}") from None
