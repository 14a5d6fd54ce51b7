"""A query as a formula in the local conditional probabilities, made by running its plan on text."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from probkit._utils import latex
from probkit._utils.errors import format_values
from probkit.bayesnet.graph.dag import Graph
from probkit.bayesnet.inference.evidence import Evidence
from probkit.bayesnet.inference.plan import Plan


class _Notation(NamedTuple):
    """The format strings of one output syntax."""

    format_name: Callable[[Any], str]
    primed: str
    separator: str
    sum: str
    brackets: str
    fraction: str

    def format_probability(
        self, names: Sequence[str], targets: Sequence[int], observed: Sequence[int]
    ) -> str:
        condition = self.separator + ", ".join(names[node] for node in observed) if observed else ""
        return f"P({', '.join(names[node] for node in targets)}{condition})"


_TEXT = _Notation(str, "{}′", " | ", "Σ_{{{}}} {}", "[{}]", "[{}] / [{}]")
_LATEX = _Notation(
    latex.format_name, "{}'", r" \mid ", r"\sum_{{{}}} {}", r"\left[{}\right]", r"\frac{{{}}}{{{}}}"
)


class _Product(NamedTuple):
    """A product of the tables of some nodes and of formatted sums."""

    nodes: tuple[int, ...] = ()
    sums: tuple[str, ...] = ()


class Formula:
    """A conditional distribution, with its sums moved inward and its common factors cancelled.

    `BayesNet.formula` and `BayesNet.factorization` return it, and ``str`` formats it as text. A sum
    extends to the end of its bracket, and a primed name is a target that is summed over. The formula
    holds wherever the observed states have a positive probability.
    """

    def __init__(
        self, graph: Graph, targets: Sequence[int], observed: Sequence[int], get_engine: Callable[[], Any]
    ) -> None:
        self._graph, self._targets, self._observed, self._get_engine = graph, targets, observed, get_engine
        self._numerator = frozenset(graph.find_requisite_nodes(targets, set(observed)))
        # Once the targets are summed too, every table but those of the evidence's ancestors sums to one.
        self._denominator = self._numerator & graph.find_ancestors(self._numerator.intersection(observed))

    def __str__(self) -> str:
        return self._format_equation(_TEXT)

    __repr__ = __str__

    def latex(self) -> str:
        """Format the equation as LaTeX.

        Returns
        -------
        str
            Source for math mode with amsmath. The names are escaped.
        """
        return self._format_equation(_LATEX)

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"

    def evaluate(self, states: Mapping[Any, Any]) -> Any:
        """Evaluate the formula with the network's tables.

        Parameters
        ----------
        states : dict
            The state of each target and each observed node, and of no other node.

        Returns
        -------
        float or sympy.Expr
            The probability: an expression if the tables are exact.
        """
        engine = self._get_engine()
        graph, assignment = engine.graph, Evidence.parse(engine.graph, states, "states")
        if assignment.soft or assignment.hard.keys() != {*self._targets, *self._observed}:
            names = format_values(graph.names[node] for node in (*self._targets, *self._observed))
            raise ValueError(f"the formula needs one state for each of {names}, and for no other node.")

        def select_evidence(nodes: Iterable[int]) -> Evidence:
            return Evidence({node: assignment.hard[node] for node in nodes}, {})

        def compute_mass(nodes: frozenset[int], fixed: Collection[int]) -> Any:
            variables = {member for node in nodes for member in graph.get_family(node)}
            return engine.compute_mass(select_evidence(variables.intersection(fixed)), nodes)

        if not (denominator := compute_mass(self._denominator, self._observed)).value:
            raise select_evidence(self._observed).create_impossible_error(graph)
        return engine.compute_ratio(compute_mass(self._numerator, assignment.hard), denominator)

    def _format_equation(self, notation: _Notation) -> str:
        names = list(map(notation.format_name, self._graph.names))
        left = notation.format_probability(names, self._targets, self._observed)
        right = self._format_sum(self._numerator, {*self._targets, *self._observed}, names, notation)
        if self._denominator:
            for node in self._targets:
                names[node] = notation.primed.format(names[node])
            denominator = self._format_sum(self._denominator, set(self._observed), names, notation)
            right = notation.fraction.format(right, denominator)
        return f"{left} = {right}"

    def _format_sum(
        self, nodes: Iterable[int], fixed: set[int], names: Sequence[str], notation: _Notation
    ) -> str:
        def format_product(product: _Product) -> str:
            factors = [
                notation.format_probability(names, [v], self._graph.parents[v]) for v in sorted(product.nodes)
            ]
            factors += [*map(notation.brackets.format, product.sums[:-1]), *product.sums[-1:]]
            return " ".join(factors) or "1"

        plan = Plan(self._graph, nodes, fixed, pass_count=0)
        products = {factor: _Product((node,)) for node, factor in plan.table_factors.items()}
        for step in plan.steps:
            left, right = (products.pop(factor, _Product()) for factor in step[1:])
            product = _Product(left.nodes + right.nodes, left.sums + right.sums)
            if summed := [names[v] for v in plan.get_eliminated_variables(step) if v not in fixed]:
                product = _Product(sums=(notation.sum.format(", ".join(summed), format_product(product)),))
            products[step[0]] = product
        return format_product(products[plan.root])
