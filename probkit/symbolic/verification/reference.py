"""Reference posteriors and expected log-likelihood in NumPy, independent of any derived formula."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax
from sympy import Expr, Indexed, Symbol

from probkit._utils.arrays import FloatArray
from probkit.symbolic.density import Density
from probkit.symbolic.density.domains import UNIT
from probkit.symbolic.derivation.model import DensityContext, Leaf
from probkit.symbolic.derivation.rules import Limit
from probkit.symbolic.verification.evaluation import Evaluator, get_name
from probkit.symbolic.verification.examples import Example

#: Arrays by the name of their symbol.
type Tables = dict[str, FloatArray]

# Beyond this magnitude, a factor of a `Density` may overflow, underflow or cancel.
_MAX_ACCURATE_LOG = 25
_NEGLIGIBLE_WEIGHT = 1e-20  # Below this, a row's log-density is ignored, even if it underflows to −inf.


class Factor:
    """A factor of the complete likelihood, such as π[k] or a density, at each value of `limits`."""

    def __init__(
        self, example: Example, expr: Expr, limits: Sequence[Limit], leaf: Leaf | None = None
    ) -> None:
        self.example, self.expr, self.leaf = example, expr, leaf
        self.shape = tuple(example.get_index_sizes(limits).values())
        grids = np.indices(self.shape, sparse=True)
        self._indices = {limit[0]: grid + 1 for limit, grid in zip(limits, grids, strict=True)}
        names = set(map(get_name, expr.atoms(Indexed, Symbol)))
        #: The parameters in `expr`, keyed by their names in the numeric model.
        self.parameters = {
            name: variable
            for name, variable in example.model.parameters.items()
            if get_name(variable.symbol) in names
        }
        self._index_counts = {
            get_name(variable.symbol): len(variable.limits)
            for variable in (*self.parameters.values(), *example.model.data.values())
            if get_name(variable.symbol) in names
        }

    def compute_logs(self, batch: Mapping[str, FloatArray]) -> FloatArray:
        """Return the logarithm, shaped (*limits, batch). Tables in `batch` have the batch axis first."""
        values = dict(self.example.values)
        for name, index_count in self._index_counts.items():
            table = batch[name] if name in batch else np.asarray(values[name], float)[None]
            values[name] = np.moveaxis(table, 0, index_count)
        is_density = self.leaf is not None and isinstance(self.leaf.family, Density)
        evaluator = Evaluator(values)
        with np.errstate(all="ignore"):
            logs = np.log(evaluator(self.expr.args[0] if is_density else self.expr, self._indices))
            if is_density and not (is_accurate := abs(logs) < _MAX_ACCURATE_LOG).all():
                logs = np.where(is_accurate, logs, self._compute_stable_logs(evaluator))
        return np.broadcast_to(logs, (*self.shape, logs.shape[-1]))

    def _compute_stable_logs(self, evaluator: Evaluator) -> FloatArray:
        """Return the log-density from the `Density` itself, for the far tails only.

        This is the only value that the reference takes from the code under test. The expanded logarithm
        is no substitute: log(1 + erf(x)) is −inf in the tail, which would fail a correct update.
        """
        assert self.leaf is not None
        data = self.example.model.data[self.leaf.context.key]
        x, *parameters = (evaluator(v.symbol, self._indices) for v in (data, *self.parameters.values()))
        return self.leaf.family._expression.compute_log_density(x, parameters)


class Term:
    """One summand of the expected log-likelihood: a weighted `Factor`, and the prior of its parameters."""

    def __init__(self, factor: Factor, weights: FloatArray) -> None:
        self.factor, self.weights = factor, weights

    def evaluate(
        self, batch: Mapping[str, FloatArray], weights: FloatArray, has_prior: bool = True
    ) -> FloatArray:
        """Return the term's value under `weights`, for each entry of `batch`."""
        example, is_used = self.factor.example, weights > _NEGLIGIBLE_WEIGHT
        total = weights[is_used] @ self.factor.compute_logs(batch)[is_used]
        for variable in self.factor.parameters.values():
            if has_prior and variable.pseudocount:
                name = get_name(variable.symbol)
                table = batch[name] if name in batch else example.values[name][None]
                logs = np.log(table * (1 - table) if variable.domain == UNIT else table)
                total = total + example.model.constants[variable.pseudocount] * logs.reshape(
                    len(logs), -1
                ).sum(1)
        return total

    def evaluate_at(self, values: Mapping[str, Any]) -> float:
        """Return the term's value at the parameters in `values`."""
        names = [get_name(variable.symbol) for variable in self.factor.parameters.values()]
        if all(values[name] is self.factor.example.values[name] for name in names):
            return self._initial_value
        return float(self.evaluate({name: values[name][None] for name in names}, self.weights)[0])

    @cached_property
    def _initial_value(self) -> float:
        return float(self.evaluate({}, self.weights)[0])


def create_terms(example: Example, posteriors: Mapping[str, FloatArray]) -> list[Term]:
    """Return the summands of Q. With indicators for `posteriors`, they sum to the complete log-likelihood."""
    model, root = example.model, example.model.root

    def create_term(expr: Expr, context: DensityContext, leaf: Leaf | None = None) -> Term:
        return Term(Factor(example, expr, context.limits, leaf), posteriors[get_name(context.posterior)])

    terms = []
    if model.initial is not None:
        terms.append(create_term(model.initial, root))
    if model.chain:
        transitions, pairs = model.parameters["transitions"], posteriors[model.chain.xi.name].copy()
        pairs[0] = 0
        if model.inputs:
            pairs = np.einsum("tu,tij->tuij", example.values[get_name(model.inputs.symbol)], pairs)
        terms[0].weights = terms[0].weights * (np.arange(len(pairs)) == 0)[:, None]
        terms.append(Term(Factor(example, transitions.symbol, (root.row, *transitions.limits)), pairs))
    terms += [create_term(choice.probability, choice.context) for choice in model.choices]
    return terms + [create_term(leaf.density, leaf.context, leaf) for leaf in model.leaves]


def compute_posterior(example: Example) -> Posterior:
    """Return the posterior under the densities at the example's parameters."""
    logs = {
        get_name(context.posterior): np.zeros(example.get_shape(context))
        for context in example.model.contexts
    }
    for leaf in example.model.leaves:
        factor = Factor(example, leaf.density, leaf.context.limits, leaf)
        logs[get_name(leaf.context.posterior)] += factor.compute_logs({})[..., 0]
    return Posterior(example, logs)


class Posterior:
    """The distribution of the hidden variables, given the log-densities at each level of nesting."""

    def __init__(self, example: Example, log_densities: Mapping[str, FloatArray]) -> None:
        self.example, model = example, example.model
        #: The log-density at each level with its members summed out, by the name of the level's posterior.
        self.log_densities = dict(log_densities)
        #: P(member | its parent, row), by the name of the member's posterior.
        self.conditionals: Tables = {}
        with np.errstate(all="ignore"):
            for choice in model.choices:
                name, parent = get_name(choice.context.posterior), get_name(choice.parent.posterior)
                joint = Factor(example, choice.probability, choice.context.limits).compute_logs({})[..., 0]
                joint = joint + self.log_densities[name]
                self.log_densities[parent] = self.log_densities[parent] + logsumexp(joint, axis=-1)
                self.conditionals[name] = softmax(joint, axis=-1)
            #: γ, ξ and each ρ.
            self.tables = self._infer_components()
        for choice in reversed(model.choices):
            name, parent = get_name(choice.context.posterior), get_name(choice.parent.posterior)
            self.tables[name] = self.tables[parent][..., None] * self.conditionals[name]

    @cached_property
    def transitions(self) -> FloatArray:
        """P(component of row t | that of row t − 1), shaped (T, K, K). A mixture's has equal rows."""
        model, values = self.example.model, self.example.values
        row_count, component_count = self.example.get_shape(model.root)
        entry = model.parameters["transitions"].symbol if model.chain else model.initial
        table = values[get_name(entry)]
        if model.inputs:
            return np.tensordot(values[get_name(model.inputs.symbol)], table, 1)
        return np.broadcast_to(table, (row_count, component_count, component_count))

    def _infer_components(self) -> Tables:
        """Return γ, and ξ for an HMM."""
        model = self.example.model
        name = get_name(model.root.posterior)
        emissions = softmax(self.log_densities[name], axis=1)
        if model.initial is None:  # k-means.
            return {name: np.eye(emissions.shape[1])[emissions.argmax(axis=1)]}
        # Filter forwards, then smooth backwards through P(previous component | current one, earlier rows).
        posteriors, pairs = np.empty_like(emissions), np.full(self.transitions.shape, np.nan)
        posteriors[0] = _normalize_columns(self.example.values[get_name(model.initial)] * emissions[0])
        for t in range(1, len(emissions)):
            posteriors[t] = _normalize_columns(posteriors[t - 1] @ self.transitions[t] * emissions[t])
        for t in range(len(emissions) - 1, 0, -1):
            pairs[t] = _normalize_columns(posteriors[t - 1, :, None] * self.transitions[t]) * posteriors[t]
            posteriors[t - 1] = pairs[t].sum(axis=1)
        return {name: posteriors} | ({model.chain.xi.name: pairs} if model.chain else {})


def draw_posterior(example: Example, rng: np.random.Generator) -> Posterior:
    """Return a posterior under random densities, which neither underflow nor leave a component empty."""
    shapes = {get_name(context.posterior): example.get_shape(context) for context in example.model.contexts}
    return Posterior(example, {name: rng.uniform(-2, 0, shape) for name, shape in shapes.items()})


def _normalize_columns(table: FloatArray) -> FloatArray:
    return table / table.sum(axis=0)
