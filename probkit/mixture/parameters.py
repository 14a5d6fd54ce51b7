"""The parameters of a mixture."""

from collections.abc import Hashable
from typing import NamedTuple

from probkit._utils.arrays import FloatArray
from probkit.families import Family


class MixtureParameters(NamedTuple):
    """Everything that defines a mixture of K components."""

    weights: FloatArray
    components: Family
    names: tuple[Hashable, ...]
