"""A family defined by a sympy density.

`specification` and `expression` validate the density. `exponential` and `general` compute its log-density
and statistics with a `program`, `newton` maximizes it, and `quadrature` integrates and samples it.
"""

from probkit.symbolic.density.family import Density

__all__ = ["Density"]
