"""Checks that evaluate the formulas that a step prints, and test the relations between their sides."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
import sympy
from sympy import Add, Expr, Sum, Symbol

from probkit.symbolic.rendering.document import RELATIONS, Formula, Step
from probkit.symbolic.rendering.notation import OrderedProduct
from probkit.symbolic.verification.evaluation import Evaluator

type Check = Callable[[Step], bool]


@dataclass(frozen=True)
class FormulaCheck:
    """A step check that requires every relation to be true at every value of its free indices.

    Call it with a `Step`, or pass it as the step's `check`. A non-finite side, an index out of bounds
    and a symbol without a value all fail the check.

    Parameters
    ----------
    evaluator : Evaluator
        Provides the values of the symbols, from a source that is independent of the formulas.
    ranges : mapping of str to sequence, default={}
        The values of each free index, by name.
    tolerance : float, default=1e-9
        The maximum difference between equal sides, relative to the larger of `scale` and the sides.
    scale : float, default=1.0
        Zero makes the tolerance purely relative, which suits small values such as likelihoods.
    """

    evaluator: Evaluator
    ranges: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    tolerance: float = 1e-9
    scale: float = 1.0

    def __call__(self, step: Step) -> bool:
        """Return whether `step` has formulas, and all of them are true."""
        return bool(step.formulas) and all(map(self.verify_formula, step.formulas))

    def verify_formula(self, formula: Formula) -> bool:
        """Test one formula.

        Parameters
        ----------
        formula : Formula
            A formula with at least one relation.

        Returns
        -------
        bool
            Whether every relation is true at every value of the free indices.
        """
        sides, relations = split_sides(formula)
        symbols = {symbol for side in sides for symbol in side.free_symbols if isinstance(symbol, Symbol)}
        indices = sorted((symbol for symbol in symbols if symbol.name in self.ranges), key=str)
        points = list(product(*(self.ranges[index.name] for index in indices)))
        try:
            with np.errstate(all="ignore"):
                for point in points:
                    values = [self.evaluator(side, dict(zip(indices, point, strict=True))) for side in sides]
                    if not all(map(self._compare_sides, values[:-1], relations, values[1:], strict=True)):
                        return False
        except LookupError, ArithmeticError, np.linalg.LinAlgError:
            return False
        return bool(points and relations)

    def _compare_sides(self, left: Any, relation: str, right: Any) -> bool:
        left, right = np.asarray(left), np.asarray(right)
        if np.iscomplexobj(left) or np.iscomplexobj(right):
            return False
        left, right = left.astype(float), right.astype(float)
        margin = self.tolerance * np.maximum(self.scale, np.maximum(abs(left), abs(right)))
        above, below = left - right > margin, right - left > margin
        truth = {"=": ~above & ~below, "≥": ~below, "≤": ~above, ">": above, "<": below, "≠": above | below}
        return bool(np.all(truth[relation] & (margin < math.inf)))


def combine_checks(*checks: Check) -> Check:
    """Return a check that a step passes if it passes all of `checks`."""
    return lambda step: all(check(step) for check in checks)


def zip_checks(*checks: Check) -> Check:
    """Return a check that applies `checks` to a step's formulas in order, one to each."""
    return lambda step: (
        len(checks) == len(step.formulas)
        and all(
            check(replace(step, formulas=[formula]))
            for check, formula in zip(checks, step.formulas, strict=True)
        )
    )


def require_equality(check: Check) -> Check:
    """Return a check that applies `check` as printed and with every relation as "=": bounds are attained."""

    def equate_sides(formula: Formula) -> Formula:
        return Formula(
            *("=" if isinstance(part, str) and part in RELATIONS else part for part in formula.parts)
        )

    return lambda step: check(step) and check(replace(step, formulas=list(map(equate_sides, step.formulas))))


def split_sides(formula: Formula) -> tuple[list[Expr], list[str]]:
    """Return the expressions that the relation signs of `formula` separate, and those signs."""
    sides: list[list[list[Expr]]] = []  # By side, term and factor.
    for sign, part in zip(("=", *formula.parts[1::2]), formula.parts[::2], strict=True):
        if sign in RELATIONS:
            sides.append([[]])
        elif sign == "+":
            sides[-1].append([])
        elif sign != "·":
            raise ValueError(f"A formula's signs are +, · and {', '.join(RELATIONS)}; got {sign!r}.")
        sides[-1][-1].append(sympy.sympify(part, strict=True))
    relations = [sign for sign in formula.parts[1::2] if sign in RELATIONS]
    return [Add(*map(_multiply_factors, terms), evaluate=False) for terms in sides], relations


def _multiply_factors(factors: Iterable[Expr]) -> Expr:
    """Multiply `factors`. The scope of a sum includes the later factors that use its index."""
    first, *rest = factors
    if not rest:
        return first
    tail = _multiply_factors(rest)
    if isinstance(first, Sum) and tail.free_symbols.intersection(first.variables):
        return Sum(OrderedProduct(first.function, tail), *first.limits)
    return OrderedProduct(first, tail)
