"""Comparison of one compiled or user-defined EM update with the derived formulas, on random data."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from warnings import catch_warnings, filterwarnings

import numpy as np
from sklearn.base import clone
from sympy import Expr

from probkit._input import validation
from probkit._utils.arrays import FloatArray
from probkit._utils.errors import format_values
from probkit.cluster.kmeans import KMeans
from probkit.mixture import Mixture
from probkit.symbolic.derivation.engine import DerivationEngine
from probkit.symbolic.derivation.model import Leaf, SymbolicModel
from probkit.symbolic.derivation.structures import Estimator, to_estimator
from probkit.symbolic.rendering.document import Derivation, Status, Step
from probkit.symbolic.rendering.notation import DensityWithLog
from probkit.symbolic.verification.evaluation import Evaluator
from probkit.symbolic.verification.examples import Example, draw_example
from probkit.symbolic.verification.maximization import TermMaximizer
from probkit.symbolic.verification.reference import Tables, compute_posterior, create_terms

#: Maps (parameters, X), and inputs= for an HMM with inputs, to some or all of the new parameters.
Update = Callable[..., Mapping[str, Any]]

#: (rows, components), in increasing order so that the first counterexample is small.
_COUNTEREXAMPLE_SIZES = ((3, 2), (4, 2), (6, 2), (8, 3), (12, 3))
#: For a numerical maximum. The next size is used if the expected log-likelihood has no maximum.
_NUMERICAL_SIZES = ((50, 2), (200, 2), (800, 2))
_TRIALS_PER_SIZE = 2


@dataclass(frozen=True, repr=False)
class Counterexample:
    """Initial parameters and data for which an update is incorrect.

    Attributes
    ----------
    parameters : dict of str to ndarray
        The parameters before the update.
    X : ndarray, or dict of ndarray
        The data. For `Independent`, a dict of columns.
    inputs : ndarray of shape (n_samples,) or None
        The inputs of an HMM.
    name : str
        The parameter with the largest difference.
    expected : ndarray
        Its correct new value.
    actual : ndarray
        The value that the update returned.
    """

    parameters: dict[str, FloatArray]
    X: Any
    inputs: Any
    name: str
    expected: FloatArray
    actual: FloatArray

    def __repr__(self) -> str:
        columns = (
            {f"X[{key!r}]": x for key, x in self.X.items()} if isinstance(self.X, dict) else {"X": self.X}
        )
        rows = {**self.parameters, **columns, **({} if self.inputs is None else {"inputs": self.inputs})}
        lines = [f"  {name} = {np.asarray(value).tolist()}" for name, value in rows.items()]
        expected, actual = (
            np.vectorize(lambda v: float(f"{v:.8g}"))(a).tolist() for a in (self.expected, self.actual)
        )
        return "\n".join(
            ["From", *lines, f"the new {self.name} should be", f"  {expected}", "but is", f"  {actual}"]
        )


@dataclass(frozen=True, repr=False)
class Agreement:
    """The result of `check`. It is truthy if the update agrees with the derivation.

    Attributes
    ----------
    subject : str
        The description of the update that was checked.
    differences : dict of str to float
        The maximum difference in each parameter, relative where values exceed one. For a parameter
        that is maximised numerically, the gap to the maximum of the expected log-likelihood per row.
    tolerance : float
        The maximum difference that counts as agreement.
    counterexample : Counterexample or None
        The first example on which a difference exceeds `tolerance`.
    is_numerical : bool
        Whether some parameter was compared with a numerical maximum instead of a closed form.
    """

    subject: str
    differences: dict[str, float]
    tolerance: float
    counterexample: Counterexample | None
    is_numerical: bool = False

    @property
    def difference(self) -> float:
        """The maximum of `differences`."""
        return max(self.differences.values())

    def __bool__(self) -> bool:
        return self.counterexample is None

    def __repr__(self) -> str:
        verdict = "agrees with" if self else "DIFFERS from"
        reference = "the numerical maximum" if self.is_numerical else "the derivation"
        line = f"{self.subject} {verdict} {reference}: the largest difference is {self.difference:.1e}."
        return line if self else f"{line}\n{self.counterexample}"

    def to_step(self) -> Step:
        """Convert the result to a step that can be appended to a derivation.

        Returns
        -------
        Step
            A step with the status `Status.CHECK`, which holds if the update agrees.
        """
        names, tolerance = ", ".join(self.differences), f"{self.tolerance:g}".replace("e-0", "e-")
        title, criterion = "Against the compiled code", f"agree to {tolerance}"
        if self.is_numerical:
            title = "Against numerical maximisation"
            criterion = f"come within {tolerance} per row of the numerical maximum of Q"
        reason = f"One full update of {names} on random data must {criterion}."
        return Step(title, reason, Status.CHECK, check=lambda _: bool(self), measurement=str(self))


def check(
    model: Any,
    update: Update | None = None,
    *,
    inputs: bool | None = None,
    tolerance: float = 1e-9,
    random_state: Any = 0,
) -> Agreement:
    """Compare one compiled or user-defined EM update with the derived update.

    The initial parameters and the data are random; the model's parameter values and sizes are not used.

    A family with a parameter that has no closed form is compared with a numerical maximum of the expected
    log-likelihood instead. So is every `Density`, since its fit and its derivation share one expression.

    Parameters
    ----------
    model : Mixture, HMM, KMeans or Family
        The model. A family is treated as a mixture of that family.
    update : callable, optional
        ``update(parameters, X)`` receives a dict of arrays, with keys such as "weights" and "probs",
        and ``inputs=`` for an HMM with inputs. It returns a dict with some or all of the new values.
        By default, the model's compiled update is checked.
    inputs : bool, optional
        Whether an HMM has inputs, as in `derive`.
    tolerance : float, default=1e-9
        The maximum difference, relative for values above one.
    random_state : int, numpy.random.Generator or None, default=0
        The seed of the examples.

    Returns
    -------
    Agreement
        Truthy if the updates agree. Otherwise it contains a counterexample.

    Raises
    ------
    ArithmeticError
        If no random example has a finite optimal update.
    """
    estimator, tolerance = to_estimator(model), validation.validate_non_negative(tolerance, "tolerance")
    engine = DerivationEngine(estimator, inputs)
    derivation, rng = engine.create_derivation(), validation.create_rng(random_state)
    subject = "The compiled update" if update is None else "Your update"
    max_differences: dict[str, float] = {}
    leaves = _select_numerical_leaves(engine, derivation)
    is_numerical, compared_count = bool(leaves), 0
    for example in _generate_examples(engine.model, rng, update is not None, is_numerical):
        posteriors, maximizers = {}, []
        if is_numerical:
            posteriors = compute_posterior(example).tables
            terms = create_terms(example, posteriors)
            maximizers = [TermMaximizer(term, engine.fixed) for term in terms if term.factor.leaf in leaves]
        expected = _evaluate_derived_update(example, derivation, posteriors)
        if not all(np.isfinite(value).all() for value in expected.values()):
            continue  # The formulas are undefined, for example for an empty cluster.
        if not all(maximizer.has_maximum for maximizer in maximizers):
            continue
        actual = (
            _run_compiled_update(estimator, example) if update is None else _run_user_update(update, example)
        )
        differences = {name: _compute_difference(value, expected[name]) for name, value in actual.items()}
        for maximizer in maximizers:
            optimum = {name: table.reshape(expected[name].shape) for name, table in maximizer.best.items()}
            is_solved = derivation.equations.keys().isdisjoint(optimum)
            gap = max(map(maximizer.compute_objective_gap, [optimum | actual, *[expected] * is_solved]))
            differences |= dict.fromkeys(optimum.keys() & actual.keys(), gap)
            expected = expected | optimum
        max_differences = {
            name: max(value, max_differences.get(name, 0.0)) for name, value in differences.items()
        }
        if max(differences.values()) > tolerance:
            name = max(
                differences,
                key=lambda name: (differences[name], _compute_difference(actual[name], expected[name])),
            )
            counterexample = Counterexample(
                example.parameters,
                example.X,
                example.fit_keywords.get("inputs"),
                name,
                expected[name],
                actual[name],
            )
            return Agreement(subject, max_differences, tolerance, counterexample, is_numerical)
        compared_count += 1
        if is_numerical and compared_count == _TRIALS_PER_SIZE:
            break
    if not compared_count:
        raise ArithmeticError("no random example had a finite optimal update, so nothing was compared.")
    return Agreement(subject, max_differences, tolerance, None, is_numerical)


def _select_numerical_leaves(engine: DerivationEngine, derivation: Derivation) -> list[Leaf]:
    """Return the leaves that have a parameter without a closed form, or are a `Density` with a free one."""
    return [
        leaf
        for leaf in engine.model.leaves
        if any(
            leaf.density.has(variable.symbol)
            and (name in derivation.equations or leaf.density.has(DensityWithLog))
            for name, variable in engine.free.items()
        )
    ]


def _generate_examples(
    model: SymbolicModel, rng: np.random.Generator, includes_small_sizes: bool, is_numerical: bool
) -> Iterator[Example]:
    rows, components, *_ = model.sizes
    sizes = (*_COUNTEREXAMPLE_SIZES * includes_small_sizes, (model.sizes[rows], model.sizes[components]))
    for row_count, component_count in _NUMERICAL_SIZES if is_numerical else sizes:
        for _ in range(_TRIALS_PER_SIZE):
            example = draw_example(model, rng, {rows: row_count, components: component_count})
            if "cluster_centers" in model.parameters:  # Centres near data points leave no cluster empty.
                example.values["μ"] = example.X[:component_count] + 0.001
            yield example


def _evaluate_derived_update(
    example: Example, derivation: Derivation, posteriors: Tables
) -> dict[str, FloatArray]:
    """Evaluate the closed forms in order, on `posteriors` if given, else on the derived E-step.

    Parameters without a closed form keep their values.
    """
    evaluator = Evaluator(example.values | posteriors) if posteriors else example.create_evaluator()
    results = example.parameters
    updated_tables: dict[Expr, FloatArray] = {}
    with np.errstate(all="ignore"):
        for name, update in derivation.updates.items():
            variable = example.model.parameters[name]
            table = evaluator.evaluate_table(update, example.get_index_sizes(variable.limits), updated_tables)
            updated_tables[getattr(variable.symbol, "base", variable.symbol)] = table
            results[name] = example.reshape_parameter(variable, table)
    return results


def _run_compiled_update(estimator: Estimator, example: Example) -> dict[str, FloatArray]:
    """Return the parameters after one iteration of the estimator's `fit`."""
    values = example.parameters
    one_step = clone(estimator).set_params(max_iter=1, n_init=1, progress=False)
    with catch_warnings():
        filterwarnings("ignore", "This mixture cannot be identified|KMeans had not converged")
        if isinstance(one_step, KMeans):
            centers = values["cluster_centers"]
            one_step.set_params(n_clusters=len(centers), init=centers)
            return {"cluster_centers": one_step.fit(example.X).cluster_centers_}
        if isinstance(one_step, Mixture):
            names, family_attribute = ["weights"], "components_"
            one_step.set_params(n_components=None, component_names=None)
        else:
            names, family_attribute = ["start", "transitions"], "emissions_"
            one_step.set_params(n_states=None, state_names=None, input_symbols=None)
        one_step.set_params(**{name: values.pop(name) for name in names})
        one_step.set_params(family=one_step.family._with_parameters(values), tol=0)
        one_step.fit(example.X, **example.fit_keywords)
    family = getattr(one_step, family_attribute)
    return {name: getattr(one_step, f"{name}_") for name in names} | family.parameters


def _run_user_update(update: Update, example: Example) -> dict[str, FloatArray]:
    """Call a user-defined `update`, and validate its result."""
    initial, result = example.parameters, update(example.parameters, example.X, **example.fit_keywords)
    if not isinstance(result, Mapping) or not result or not result.keys() <= initial.keys():
        description = (
            f"the keys {format_values(result)}"
            if isinstance(result, Mapping)
            else f"a {type(result).__name__}"
        )
        raise ValueError(
            f"update must return a dict with some or all of {format_values(initial)}; "
            f"it returned {description}."
        )
    for name, value in result.items():
        if np.squeeze(value).shape != np.squeeze(initial[name]).shape:
            raise ValueError(
                f"update returned {name} with shape {np.shape(value)}; it must be {initial[name].shape}."
            )
    return {name: np.asarray(value, float).reshape(initial[name].shape) for name, value in result.items()}


def _compute_difference(actual: FloatArray, expected: FloatArray) -> float:
    return float(np.nan_to_num(abs(actual - expected) / np.maximum(abs(expected), 1), nan=np.inf).max())
