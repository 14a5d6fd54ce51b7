"""Exception classes, and the formatting of values in error messages."""

from collections.abc import Iterable
from typing import Any

import numpy as np


class ImpossibleDataError(ValueError):
    """The data has probability zero under the model, so it has no posterior.

    This is a subclass of `ValueError`.
    """


def format_value(value: Any) -> str:
    """Format a value as a Python literal: 3, not np.int64(3)."""
    return repr(value.item() if isinstance(value, np.generic) else value)


def format_values(values: Iterable[Any], max_count: int = 12) -> str:
    """Format a comma-separated list of the first `max_count` values."""
    values = list(values)
    suffix = f" and {len(values) - max_count} more" if len(values) > max_count else ""
    return ", ".join(map(format_value, values[:max_count])) + suffix
