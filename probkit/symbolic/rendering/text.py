"""Printing of expressions as one line of Unicode text, in textbook notation."""

from collections.abc import Iterable
from typing import Any, ClassVar

import sympy
from sympy import Add, Expr, Indexed, Mul, Product, S, Sum
from sympy.printing.pretty.pretty_symbology import greek_unicode

from probkit.symbolic.rendering.notation import (
    DensityWithLog,
    MatrixInverse,
    OrderedProduct,
    Outer,
    Partial,
    Quadratic,
)

GREEK = {**greek_unicode, "lam": "λ", "lamda": "λ", "lambda": "λ"}
_FUNCTION_NAMES = {
    "gamma": "Γ",
    "loggamma": "log Γ",
    "Det": "det",
    "besseli": "I",
    "besselk": "K",
    "beta": "B",
}
_RELATIONS = {"==": "=", "!=": "≠", ">=": "≥", "<=": "≤", "<": "<", ">": ">"}
# The order of factors: indicators and their expectations, then in time order. "?" is any other letter.
_FACTOR_ORDER = "Fzysγξραπw?xfβ"
_SUM, _PRODUCT, _POWER, _ATOM = range(4)  # Precedence levels, in increasing order.


def to_greek(name: str) -> str:
    """Replace the name or LaTeX command of a Greek letter, such as "mu", by the letter."""
    stem, separator, label = name.partition("_")
    return GREEK.get(stem.removeprefix("\\"), stem) + separator + label


class TextPrinter:
    """Prints expressions for a terminal. `LatexPrinter` overrides only the token-level methods."""

    brackets: ClassVar[dict[str, str]] = {"(": "({})", "[": "[{}]", "|": "|{}|", "√": "√({})"}

    def __call__(self, expr: Any, precedence: int = _SUM) -> str:
        """Format `expr`, in parentheses if its precedence is lower than `precedence`."""
        expr = sympy.sympify(expr, strict=True)
        if isinstance(expr, DensityWithLog):
            return self(expr.args[0], precedence)
        printed = self._format_unbracketed(expr)
        return self.enclose("(", printed) if _get_precedence(expr) < precedence else printed

    def _format_unbracketed(self, expr: Any) -> str:
        if isinstance(expr, Indexed):
            return self.format_name(expr.base.name, [self(index).replace(" ", "") for index in expr.indices])
        if isinstance(expr, sympy.Symbol):
            return self.format_name(expr.name, [])
        if isinstance(expr, Sum | Product):
            signs = [
                self.format_big_operator("∑" if isinstance(expr, Sum) else "∏", *limit)
                for limit in reversed(expr.limits)
            ]
            is_negative = expr.function.could_extract_minus_sign()
            return " ".join([*signs, self(expr.function, _POWER if is_negative else _PRODUCT)])
        if expr.is_Add:
            return self._format_sum(expr)
        if _is_product(expr):
            return self._format_product(expr)
        if expr.is_Pow:
            return self.format_power(self(expr.base, _ATOM), expr.exp)
        if expr.is_Relational:
            return f"{self(expr.lhs)} {self.format_sign(_RELATIONS[expr.rel_op])} {self(expr.rhs)}"
        if expr.is_Atom:
            return self.format_sign("π") if expr is S.Pi else "e" if expr is S.Exp1 else f"{float(expr):.12g}"
        return self._format_function(type(expr).__name__, *expr.args)

    def _format_sum(self, expr: Add) -> str:
        def get_sort_key(term: Expr) -> tuple[bool, bool]:
            return term.could_extract_minus_sign(), bool(term.is_number)

        first, *rest = sorted(expr.as_ordered_terms(), key=get_sort_key)
        return " ".join([self(first), *map(self.format_signed_term, rest)])

    def format_signed_term(self, term: Expr) -> str:
        """Format a term with its leading sign."""
        if term.could_extract_minus_sign():
            return f"{self.format_sign('−')} {self(-term, _PRODUCT)}"
        return f"+ {self(term)}"

    def _format_product(self, expr: Expr) -> str:
        coefficient, rest = expr.as_coeff_Mul()
        factors = [factor for factor in Mul.make_args(rest) if factor != 1]
        # sympy splits √(2πv) into three roots and moves one to the numerator. Recombine them.
        roots = [factor for factor in factors if factor.is_Pow and abs(factor.exp) == S.Half]
        radicand = Mul(*[root.base ** (2 * root.exp) for root in roots])
        scale = radicand.as_coeff_Mul()[0]
        if coefficient.is_Rational and scale.is_Integer and coefficient.q % scale == 0:
            coefficient, radicand = coefficient * scale, radicand / scale**2
        numerator, denominator = ([part] for part in abs(coefficient).as_numer_denom())
        for factor in factors:
            if factor not in roots:
                is_reciprocal = _is_reciprocal(factor)
                (denominator if is_reciprocal else numerator).append(1 / factor if is_reciprocal else factor)
        if roots and sympy.fraction(radicand)[0] == 1:
            denominator.append(_Root(1 / radicand))
        elif roots:
            numerator.append(_Root(radicand))
        numerator, denominator = (
            [f for f in sorted(side, key=_get_factor_sort_key) if f != 1] for side in (numerator, denominator)
        )
        sign, numerator = self.format_sign("−") if coefficient < 0 else "", numerator or [S.One]
        if not denominator:
            return sign + self.format_factors(numerator)
        if denominator == [2] and isinstance(numerator[-1], Sum | sympy.log | Quadratic):
            return sign + self.join_factors([self.format_sign("½"), self.format_factors(numerator)])
        return sign + self.format_fraction(numerator, denominator)

    def format_factors(self, factors: list[Expr]) -> str:
        """Format a product. A sum or product that is not the last factor needs parentheses."""
        *leading, last = factors
        leading_factors = [self(f, _POWER if isinstance(f, Sum | Product) else _PRODUCT) for f in leading]
        return self.join_factors([*leading_factors, self(last, _PRODUCT)])

    def _format_function(self, name: str, *args: Any) -> str:
        match name, args:
            case "Probability", (events, given):
                sides = [", ".join(map(self, side)) for side in (events, given) if side]
                return f"P({self.condition_separator.join(sides)})"
            case "Expectation", (argument,):
                return self.format_function_name("E") + self.enclose("[", self(argument))
            case "Partial", (Partial(args=(numerator, first)), second) if first == second:
                return self.format_partial(
                    self.format_sign("²") + self(numerator), self.format_power(self(first), S(2))
                )
            case "Partial", (numerator, denominator):
                return self.format_partial(self(numerator), self(denominator))
            case "OrderedProduct", factors:
                return self.format_factors(list(factors))
            case "Span", (first, last):
                return f"{self(first)}:{self(last)}"
            case "ArgMin", (body, index, last):
                return f"{self.format_big_operator('argmin', index, S.One, last)} {self(body, _PRODUCT)}"
            case "Indicator" | "KroneckerDelta", (left, right):
                return "1" + self.enclose("[", f"{self(left)} = {self(right)}")
            case "MatrixInverse", (matrix,):
                return self.format_power(self(matrix, _ATOM), S.NegativeOne)
            case "Outer", (vector,):
                return self(vector, _ATOM) * 2 + self.format_sign("ᵀ")
            case "Quadratic", (vector, matrix):
                return self.join_factors(
                    [self(vector, _ATOM) + self.format_sign("ᵀ"), self(matrix), self(vector, _ATOM)]
                )
            case "Abs", (argument,):
                return self.enclose("|", self(argument))
            case "_Root", (argument,):
                return self.enclose("√", self(argument))
            case "factorial", (argument,):
                return self(argument, _ATOM) + "!"
            case "polygamma", (S.Zero, argument):
                return self.format_sign("ψ") + self.enclose("(", self(argument))
            case "log" | "Det", (argument,) if _get_precedence(argument) == _ATOM:
                return f"{self.format_function_name(_FUNCTION_NAMES.get(name, name))} {self(argument)}"
            case "Piecewise" | "Cases", pieces:
                return self.enclose("(", "; ".join(self._format_piece(*piece) for piece in pieces))
        arguments = self.enclose("(", ", ".join(map(self, args)))
        return self.format_function_name(_FUNCTION_NAMES.get(name, name)) + arguments

    def _format_piece(self, value: Expr, condition: Any) -> str:
        if condition is S.true:
            return self(value) + self.format_text(" otherwise")
        return self(value) + self.format_text(" if ") + self(condition)

    # Token-level methods, which LatexPrinter overrides.

    condition_separator = " | "

    def enclose(self, bracket: str, content: str) -> str:
        """Enclose `content` in the pair of brackets named by `bracket`."""
        return self.brackets[bracket].replace("{}", content)

    def format_sign(self, sign: str) -> str:
        """Format an operator or another mathematical sign."""
        return sign

    def format_function_name(self, name: str) -> str:
        """Format the name of a function."""
        return name

    def format_text(self, text: str) -> str:
        """Format text inside a formula."""
        return text

    def join_factors(self, pieces: Iterable[str]) -> str:
        """Join the factors of a product."""
        return " ".join(pieces)

    def format_name(self, name: str, indices: list[str]) -> str:
        """Format a symbol with its indices."""
        return to_greek(name) + (f"[{','.join(indices)}]" if indices else "")

    def format_big_operator(self, sign: str, index: Expr, first: Expr, last: Expr) -> str:
        """Format ∑, ∏ or argmin with its limits."""
        if (first, last) == (0, 1):
            return f"{sign}_{{{self(index)}=0,1}}"
        return f"{sign}_{self(index)}" if first == 1 else f"{sign}_{{{self(index)}≥{self(first)}}}"

    def format_power(self, base: str, exponent: Expr) -> str:
        """Format a power of an already formatted `base`."""
        return base + ({2: "²", 3: "³", -1: "⁻¹"}.get(exponent) or "^" + self(exponent, _ATOM))

    def format_partial(self, numerator: str, denominator: str) -> str:
        """Format a partial derivative."""
        return f"∂{numerator}/∂{denominator}"

    def format_fraction(self, numerator_factors: list[Expr], denominator_factors: list[Expr]) -> str:
        """Format the ratio of two lists of factors."""
        numerator, denominator = map(self.format_factors, (numerator_factors, denominator_factors))
        if isinstance(numerator_factors[-1], Sum | Product | OrderedProduct | sympy.log):
            numerator = f"({numerator})"
        if len(denominator_factors) > 1 or isinstance(denominator_factors[0], Sum | Product | OrderedProduct):
            denominator = f"({denominator})"
        return (" / " if " " in numerator + denominator else "/").join([numerator, denominator])


class _Root(sympy.Function):
    """A square root that sympy does not split into factors."""


def _is_reciprocal(expr: Any) -> bool:
    return bool(expr.is_Pow and expr.exp.as_coeff_Mul()[0] < 0)


def _is_product(expr: Any) -> bool:
    if expr.is_Pow:
        return bool(_is_reciprocal(expr) or expr.exp == S.Half)
    return bool(expr.is_Mul or (expr.is_Number and (expr < 0 or (expr.is_Rational and expr.q > 1))))


def _get_precedence(expr: Any) -> int:
    if isinstance(expr, DensityWithLog):
        return _get_precedence(expr.args[0])
    if expr.is_Add or expr.is_Relational or (_is_product(expr) and expr.could_extract_minus_sign()):
        return _SUM
    if _is_product(expr) or isinstance(expr, Sum | Product | OrderedProduct | sympy.log | Outer):
        return _PRODUCT
    return _POWER if expr.is_Pow or isinstance(expr, MatrixInverse) else _ATOM


def _get_factor_sort_key(factor: Expr) -> tuple[Any, ...]:
    """Return the sort key of a factor: numbers, then symbols by `_FACTOR_ORDER`, then other types."""
    base = factor.base if factor.is_Pow else factor
    if factor.is_number and not isinstance(factor, sympy.Function):
        return (0, not factor.is_Number)
    if isinstance(base, Indexed | sympy.Symbol):
        name = base.base.name if isinstance(base, Indexed) else base.name
        rank = _FACTOR_ORDER.index(name[0] if name[0] in _FACTOR_ORDER else "?")
        offsets = [index.as_coeff_Add()[0] for index in base.indices] if base.is_Indexed else []
        return (1, rank, name, offsets, str(base))
    # Any other type sorts between Add and exp.
    ranks = {MatrixInverse: 0, Add: 1, sympy.exp: 3, sympy.log: 4, Sum: 5, Product: 5}
    return (2, next((rank for base_type, rank in ranks.items() if isinstance(base, base_type)), 2))
