"""The symbolic representation of a model, and the context in which a family declares its density."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import sympy
from sympy import Expr, IndexedBase, Product, S, Sum, Symbol

from probkit.symbolic.density.domains import Domain, Structured
from probkit.symbolic.derivation.rules import Limit
from probkit.symbolic.rendering.notation import DensityWithLog
from probkit.symbolic.verification.evaluation import get_indices

if TYPE_CHECKING:
    from probkit.symbolic.derivation.hmm_recursions import HMMRecursions


@dataclass(frozen=True)
class Variable:
    """An indexed table of parameters or of data."""

    symbol: Expr
    limits: tuple[Limit, ...]  # One for each index of the symbol.
    domain: Domain | Structured
    entry_shape: tuple[Symbol, ...] = ()  # Non-empty if each entry is a vector or a matrix.
    #: The number of leading indices that the numeric family flattens into its component axis.
    component_axis_count: int = 1
    pseudocount: Expr | None = None
    categories: Sequence[Hashable] | None = None  # The label of each index of one-hot data.


@dataclass(frozen=True)
class Leaf:
    """The density of a family that has no nested family."""

    context: DensityContext
    density: Expr
    #: The numeric family if it is user-defined, in which case it samples the data of examples.
    family: Any = None


@dataclass(frozen=True)
class LatentChoice:
    """The hidden member of a `MixtureOf`, nested in the component of the `parent` context."""

    parent: DensityContext
    context: DensityContext
    probability: Expr  # w[k,m].
    indicator: Expr  # s[n,m].
    density: Expr  # g[n,k,m].


@dataclass(eq=False)
class SymbolicModel:
    """The symbols and factors of a model. `structures` and the family's `density_of` populate it."""

    #: The letters of user-defined parameters, which indices must not use.
    reserved_letters: frozenset[str] = frozenset()
    #: Keyed by the parameter's name in the numeric model.
    parameters: dict[str, Variable] = field(default_factory=dict)
    #: Keyed by the column key in `Independent`, or by None for all of X.
    data: dict[Hashable, Variable] = field(default_factory=dict)
    inputs: Variable | None = None
    #: The value of each size symbol in examples. The first two are the row and component counts.
    sizes: dict[Symbol, int] = field(default_factory=dict)
    #: The factors of the complete likelihood.
    factors: list[Expr] = field(default_factory=list)
    hidden: list[IndexedBase] = field(default_factory=list)
    #: The expectation of each product of hidden indicators.
    posteriors: dict[Expr, Expr] = field(default_factory=dict)
    marginals: dict[IndexedBase, Callable[..., Expr]] = field(default_factory=dict)
    #: Definitions (left, right) of the densities, and of the quantities that the E-step computes.
    densities: list[tuple[Expr, Expr]] = field(default_factory=list)
    expectations: list[tuple[Expr, Expr]] = field(default_factory=list)
    #: Maps the complete density of each nested mixture to its marginal density.
    marginal_densities: dict[Expr, Expr] = field(default_factory=dict)
    #: The context of the top-level family.
    root: DensityContext = field(init=False, repr=False)
    #: The probability of a mixture's component, or of an HMM's first state. k-means has none.
    initial: Expr | None = None
    #: The symbols of an HMM's recursions.
    chain: HMMRecursions | None = None
    leaves: list[Leaf] = field(default_factory=list)
    #: In post-order: a nested choice precedes the choice that contains it.
    choices: list[LatentChoice] = field(default_factory=list)
    #: The values of named constants, such as pseudocounts.
    constants: dict[Symbol, float] = field(default_factory=dict)
    _used_names: set[str] = field(default_factory=lambda: {"J", "L", "Q"})  # Initially the objectives.

    @property
    def contexts(self) -> list[DensityContext]:
        """One context for each level of nesting, starting with the root."""
        return [self.root, *(choice.context for choice in self.choices)]

    def create_name(self, letter: str, label: str = "") -> str:
        """Reserve and return a name that is unique in the model."""
        name = f"{letter}_{label}" if label else letter
        while name in self._used_names:
            name += "x" if "_" in name else "_x"
        self._used_names.add(name)
        return name

    def create_table(self, letter: str, label: str = "") -> IndexedBase:
        """Return a new indexed table with a unique name."""
        return IndexedBase(self.create_name(letter, label), real=True)

    def create_index(self, letters: str) -> Symbol:
        """Return an index named by the first of `letters` that is not reserved."""
        name = next((letter for letter in letters if letter not in self.reserved_letters), letters[0] * 2)
        self._used_names.add(name)
        return Symbol(name, integer=True)

    def create_limit(self, letters: str, size: str, example_size: int, label: str = "") -> Limit:
        """Return the limit (index, 1, size) for a new size symbol."""
        last = Symbol(self.create_name(size, label), integer=True, positive=True)
        self.sizes[last] = example_size
        return self.create_index(letters), S.One, last

    def create_constant(self, letter: str, value: float, label: str = "") -> Symbol | None:
        """Return a new symbol for `value`, or None if `value` is zero."""
        if not value:
            return None
        symbol = Symbol(self.create_name(letter, label), positive=True)
        self.constants[symbol] = value
        return symbol


def prime_limit(limit: Limit) -> Limit:
    """Return `limit` with a primed index, for a sum inside a formula in which the index is free."""
    index, first, last = limit
    return Symbol(f"{index.name}′", integer=True), first, last


def normalize_over(joint: Expr, limit: Limit) -> Expr:
    """Return `joint` divided by its sum over `limit` (Bayes' rule)."""
    primed_limit = prime_limit(limit)
    return joint / Sum(joint.xreplace({limit[0]: primed_limit[0]}), primed_limit)


@dataclass(frozen=True)
class DensityContext:
    """The context of a family in a model: one row under one component.

    A function registered with `density_of` receives it, and declares its data and parameters through it.

    Attributes
    ----------
    model : SymbolicModel
        The model in which the symbols are declared.
    row : tuple
        The limit (index, first, last) of the row.
    components : tuple of tuple
        The limit of the component at each level of nesting.
    indicator : sympy.Expr
        One if the row belongs to the component, and zero otherwise.
    posterior : sympy.Expr
        The expectation of `indicator`.
    key : hashable
        The column key inside `Independent`, or None for all columns.
    """

    model: SymbolicModel
    row: Limit
    components: tuple[Limit, ...]
    indicator: Expr
    posterior: Expr
    key: Hashable = None

    @property
    def limits(self) -> tuple[Limit, ...]:
        """The limits of the row and of the components."""
        return self.row, *self.components

    @property
    def _columns(self) -> tuple[Hashable, ...]:
        return () if self.key is None else self.key if isinstance(self.key, tuple) else (self.key,)

    @property
    def _label(self) -> str:
        return ",".join(map(str, self._columns))

    def get_full_name(self, name: str) -> str:
        """Return the model's name for a parameter of this family.

        Parameters
        ----------
        name : str
            The family's name for the parameter.

        Returns
        -------
        str
            `name`, prefixed by the column key inside `Independent`.
        """
        return f"{self._label}__{name}" if self._columns else name

    def select_columns(self, key: Hashable) -> Self:
        """Return the context of a subset of the columns.

        Parameters
        ----------
        key : hashable
            A column label, or a tuple of labels.

        Returns
        -------
        DensityContext
            A copy with that key.
        """
        return replace(self, key=key)

    def create_limit(self, letters: str, size: str, example_size: int) -> Limit:
        """Declare an index that runs from one to a new size.

        Parameters
        ----------
        letters : str
            Candidate names of the index. The first unused one is selected.
        size : str
            The name of the size symbol.
        example_size : int
            The value of the size in random examples.

        Returns
        -------
        tuple
            The limit (index, 1, size).
        """
        enclosing = {index.name for index, _, _ in self.limits}
        letters = "".join(letter for letter in letters if letter not in enclosing) or letters
        return self.model.create_limit(letters, size, example_size, self._label)

    def columns(self, letters: str = "de", size: str = "D", example_size: int = 2) -> Limit:
        """Declare an index over the columns of the data.

        Parameters
        ----------
        letters : str, default="de"
            Candidate names of the index. The first unused one is selected.
        size : str, default="D"
            The name of the size symbol.
        example_size : int, default=2
            The column count in random examples, unless `Independent` determines it.

        Returns
        -------
        tuple
            The limit (index, 1, size), for `data`, `parameter` and `sympy.Product`.
        """
        return self.create_limit(letters, size, len(self._columns) or example_size)

    def data(self, domain: Domain | Structured, *limits: Limit, **options: Any) -> Expr:
        """Declare the observation of the row.

        Parameters
        ----------
        domain : Domain or Structured
            The support of the observation.
        *limits : tuple
            The limits of the indices after the row index.
        **options
            `entry_shape`, the size symbols of a vector observation, and `categories`, the labels of
            one-hot data.

        Returns
        -------
        sympy.Expr
            The indexed observation, such as x[n,d].
        """
        table = self.model.create_table("x", self._label)
        if domain is Structured.ONE_HOT:
            self.model.marginals[table] = lambda row: S.One
        limits = (self.row, *limits)
        self.model.data[self.key] = Variable(_create_entry(table, limits), limits, domain, **options)
        return self.model.data[self.key].symbol

    def parameter(
        self,
        name: str,
        letter: str,
        domain: Domain | Structured,
        *limits: Limit,
        entry_shape: tuple[Symbol, ...] = (),
        shared: bool = False,
        pseudocount: float = 0,
    ) -> Expr:
        """Declare a parameter of the component.

        Parameters
        ----------
        name : str
            The parameter's name in the numeric family.
        letter : str
            Its name in formulas.
        domain : Domain or Structured
            Its constraint.
        *limits : tuple
            The limits of the indices after the component index.
        entry_shape : tuple of sympy.Symbol, default=()
            The sizes of an entry that is a vector or a matrix.
        shared : bool, default=False
            Whether all components share one value.
        pseudocount : float, default=0
            The pseudocount of its Dirichlet or beta prior.

        Returns
        -------
        sympy.Expr
            The indexed parameter, such as λ[k,d].
        """
        if self.get_full_name(name) in self.model.parameters:
            raise ValueError(f"the model already has a parameter {name!r}; rename the family's parameter.")
        component_limits = () if shared else self.components
        table = self.model.create_table(letter, self._label)
        limits = (*component_limits, *limits)
        symbol = _create_entry(table, limits) if limits else Symbol(table.name)
        prior = self.model.create_constant("κ", pseudocount, table.name)
        variable = Variable(symbol, limits, domain, entry_shape, len(component_limits), prior)
        self.model.parameters[self.get_full_name(name)] = variable
        return symbol

    def add_leaf(self, density: Expr, family: Any = None) -> None:
        """Record `density` for the numerical checks, unless its nested families are recorded.

        Parameters
        ----------
        density : sympy.Expr
            The density of one row under one component.
        family : Family, optional
            The numeric family if it is user-defined.
        """
        leaf_density = density.xreplace(dict.fromkeys(self.model.marginal_densities, S.One))
        keys = [leaf.context.key for leaf in self.model.leaves if leaf.context.posterior == self.posterior]
        if leaf_density != 1 and not (keys and self.key in (None, *keys)):
            self.model.leaves.append(Leaf(self, leaf_density, family))

    def add_choice(self, limit: Limit, proportion: Expr, create_density: Callable[[Self], Expr]) -> Expr:
        """Declare a nested mixture, whose hidden member generates the row.

        Parameters
        ----------
        limit : tuple
            The limit of the member index.
        proportion : sympy.Expr
            The probability of the member.
        create_density : callable
            Returns the density of a member, given the member's `DensityContext`.

        Returns
        -------
        sympy.Expr
            The joint density of the row and the member indicators.
        """
        model, components = self.model, (*self.components, limit)
        indicators, posterior, densities = (model.create_table(letter, self._label) for letter in "sρg")
        indicator, limits = indicators[self.row[0], limit[0]], (self.row, *components)
        member_density = _create_entry(densities, limits)
        member_context = replace(
            self,
            components=components,
            indicator=self.indicator * indicator,
            posterior=_create_entry(posterior, limits),
        )
        density = create_density(member_context)
        member_context.add_leaf(density)
        model.choices.append(LatentChoice(self, member_context, proportion, indicator, member_density))
        joint = proportion * member_density
        model.hidden.append(indicators)
        model.posteriors[member_context.indicator] = member_context.posterior
        model.marginals[posterior] = lambda *indices: self.posterior.base[indices]
        model.densities.append((member_density, density.xreplace(model.marginal_densities)))
        model.expectations.append((member_context.posterior, self.posterior * normalize_over(joint, limit)))
        complete_density = Product(_raise_to_indicator(indicator, proportion * density), limit)
        model.marginal_densities[complete_density] = Sum(joint, limit)
        return complete_density

    def add_emission(self, density: Expr) -> Expr:
        """Multiply the complete likelihood by the density of every row.

        Parameters
        ----------
        density : sympy.Expr
            The density of one row under one component.

        Returns
        -------
        sympy.Expr
            Its abbreviation in formulas, such as f[n,k].
        """
        abbreviation = self.model.create_table("f")[get_indices(self.posterior)]
        self.model.densities.insert(0, (abbreviation, density.xreplace(self.model.marginal_densities)))
        for factor in split_density(density):
            self.model.factors.append(
                Product(_raise_to_indicator(self.indicator, factor), *reversed(self.components), self.row)
            )
        return abbreviation


def split_density(density: Expr) -> list[Expr]:
    """Return the factors of `density` that are densities themselves, then the product of the others."""
    factors = sympy.Mul.make_args(density)
    densities, other_factors = sympy.sift(
        factors, lambda factor: isinstance(factor, Product | Sum | DensityWithLog), binary=True
    )
    return [*densities, sympy.Mul(*other_factors)] if other_factors else densities


def _raise_to_indicator(indicator: Expr, factor: Expr) -> Expr:
    return sympy.Pow(factor, indicator, evaluate=False)  # Evaluation would move it inside an exp.


def _create_entry(table: IndexedBase, limits: Sequence[Limit]) -> Expr:
    return table[tuple(index for index, _, _ in limits)]
