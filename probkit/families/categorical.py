"""The categorical family."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, Self, override

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe
from numpy.typing import ArrayLike
from scipy import sparse

from probkit._em import categorical
from probkit._execution.dataset import Dataset
from probkit._execution.shards import Cost, Shard
from probkit._input import symbols
from probkit._input.categories import CategorySummary, summarize_categories
from probkit._input.table import Table
from probkit._utils import text_tables
from probkit._utils.arrays import Array, FloatArray, IntArray
from probkit._utils.errors import format_value, format_values
from probkit.families.base import ProbabilityTables
from probkit.families.discrete import DiscreteFamily
from probkit.families.kernels.symbol_codes import add_symbol_counts, gather_log_probs

_UNKNOWN_SYMBOL_REMEDY = (
    "To allow a symbol that is absent from the training data, list it in symbols= and set pseudocount."
)


class Categorical(DiscreteFamily):
    """One column of symbols of any hashable type. Missing values are marginalized.

    Parameters
    ----------
    probs : array-like or data frame of shape (n_components, n_symbols), optional
        The probability of each symbol. A fit does not change a probability of 0.
    symbols : sequence of hashable, optional
        The symbol of each column of `probs`. The default is the column labels if `probs` is a frame, and
        0 to n_symbols − 1 if it is an array. Without `probs`, it is the categories that the data's dtype
        declares, or else the sorted distinct values.
    pseudocount : float, default=0
        Added to every expected count.

    Attributes
    ----------
    probs : ndarray of shape (n_components, n_symbols)
        In the family of a fitted model, the estimated probabilities.
    symbols : tuple
        In the family of a fitted model, the symbols in the order of the columns of `probs`.
    """

    def __init__(
        self,
        probs: ArrayLike | None = None,
        symbols: Sequence[Hashable] | None = None,
        pseudocount: float = 0,
    ) -> None:
        self.probs: Any = probs
        self.symbols: Any = symbols
        self.pseudocount = pseudocount

    @override
    def checked(self) -> Self:
        family = super().checked()
        names = None if self.symbols is None else symbols.validate_categories(self.symbols, "symbols")
        if self.probs is None:
            return family.replace(symbols=names)
        probs = family.probs
        if names is not None and probs.shape[1] != len(names):
            raise ValueError(f"probs has {probs.shape[1]} columns, but there are {len(names)} symbols.")
        if isinstance(self.probs, np.ndarray | list) or not is_into_dataframe(self.probs):
            return family.replace(symbols=names or tuple(range(probs.shape[1])))
        frame = nw.from_native(self.probs, eager_only=True)
        labels = symbols.validate_categories(frame.columns, "the columns of probs")
        if names is not None and set(labels) == set(names):
            probs = probs.take(
                symbols.encode_categories(symbols.convert_names_to_array(names), labels, "symbol", str),
                axis=1,
            )
        elif names is not None and labels != tuple(range(len(labels))):
            raise ValueError(
                f"probs has the columns {format_values(labels)}, but symbols are {format_values(names)}. "
                "Use the same labels, or pass probs.to_numpy() to read it by position."
            )
        return family.replace(probs=probs, symbols=names or labels)

    @property
    @override
    def _column_count(self) -> int:
        return 1

    @override
    def _bind_dataset(self, data: Dataset) -> Self:
        if self.symbols is not None:
            return self
        categories: CategorySummary = data.reduce(_summarize_symbols)
        column = f"column {format_value(data.columns.names[0])} of X" if data.columns.names else "X"
        names = categories.infer_categories(column, "list them in symbols=")
        if not names:
            raise ValueError("every value of a categorical column is missing; give its symbols=.")
        if data.sequential and not categories.declared and len(names) == data.n_rows:
            _reject_unsplit_strings(names, data, column)
        return self.replace(symbols=names)

    @override
    def encode(self, table: Table) -> IntArray:
        column = _get_single_column(table)
        return symbols.encode_categories(
            column, self.symbols, "symbol", table.format_location, remedy=_UNKNOWN_SYMBOL_REMEDY
        )

    @override
    def _estimate_cost(self, table: Table, n_components: int) -> Cost:
        return Cost(1.0 + n_components, 5e3)

    @cached_property
    def _log_probs(self) -> FloatArray:
        """The (K, V + 1) log-probabilities. Column 0, for a missing symbol, is log 1."""
        table = np.zeros((len(self.probs), len(self.symbols) + 1))
        table[:, 1:] = categorical.compute_log(self.probs)
        return table

    @override
    def log_density(self, x: IntArray) -> FloatArray:
        out = np.empty((len(self.probs), len(x)))
        gather_log_probs(self._log_probs, x, out)
        return out.T

    @override
    def statistics(self, x: IntArray, responsibilities: FloatArray) -> Any:
        return Categorical._accumulate_statistics(self, None, x, responsibilities)

    @override
    def _accumulate_statistics(
        self, statistics: FloatArray | None, x: IntArray, responsibilities: FloatArray
    ) -> FloatArray:
        if statistics is None:
            statistics = np.zeros((len(self.symbols) + 1, responsibilities.shape[1]))
        add_symbol_counts(x, np.ascontiguousarray(responsibilities.T), statistics)
        return statistics

    @override
    def get_expected_counts(self, statistics: FloatArray) -> FloatArray:
        return statistics[1:].T

    @override
    def features(self, x: IntArray) -> Any:
        is_observed = x >= 0
        csr_arrays = np.ones(is_observed.sum()), x[is_observed], np.concatenate([[0], is_observed.cumsum()])
        return sparse.csr_array(csr_arrays, shape=(len(x), len(self.symbols)))

    @override
    def _describe_non_identifiability(self, n_components: int) -> str | None:
        return (
            "a mixture of single categorical draws is itself one categorical distribution, "
            "so the components depend only on their initialization"
        )

    @override
    def sample(self, components: IntArray, rng: np.random.Generator) -> Array:
        return symbols.convert_names_to_array(self.symbols).take(
            categorical.sample_categorical(self.probs, components, rng)
        )[:, None]

    @override
    def expectation(self, weights: FloatArray) -> FloatArray:
        """Compute the probability of each symbol under component probabilities.

        Parameters
        ----------
        weights : ndarray of shape (n_samples, n_components)
            The component probabilities of each row.

        Returns
        -------
        ndarray of shape (n_samples, n_symbols)
            The probabilities, in the order of `symbols`.
        """
        return weights @ self.probs

    @override
    def _impute_values(self, x: IntArray, responsibilities: FloatArray) -> Array:
        codes = x.copy()
        codes[x < 0] = self.expectation(responsibilities[x < 0]).argmax(axis=1)
        return symbols.convert_names_to_array(self.symbols)[codes, None]

    @override
    def _get_probability_tables(self) -> ProbabilityTables:
        return [(self.symbols, self.probs)]

    @override
    def _format_parameters(self, components: Sequence[Hashable], columns: Sequence[Hashable]) -> list[str]:
        return [text_tables.format_table("probs", self.probs, components, self.symbols)]


def _get_single_column(table: Table) -> Array | symbols.DictionaryEncodedColumn:
    if table.width != 1:
        raise ValueError(
            f"Categorical takes one column of symbols, but {table.label} has {table.width}. Use "
            "Independent({name: Categorical() for name in columns}) for several, or Multinomial for counts."
        )
    return table.get_encoded_column(0)


def _summarize_symbols(shard: Shard) -> CategorySummary:
    return summarize_categories(_get_single_column(shard.rows))


def _reject_unsplit_strings(names: Sequence[Hashable], data: Dataset, column: str) -> None:
    """Raise if a single unlabelled sequence of distinct strings is probably a list of sequences."""
    strings = [name for name in names if isinstance(name, str)]
    if len(strings) < len(names) or max(map(len, strings)) < 2 or data.reduce(_has_sequence_metadata):
        return
    raise ValueError(
        f"every row of {column} is a distinct symbol ({format_values(names, 3)}), so no transition "
        "repeats. If each string is a sequence, pass [list(s) for s in X], or concatenate the symbols and "
        "give lengths=. If each string is one symbol, list them in symbols=."
    )


def _has_sequence_metadata(shard: Shard) -> bool:
    """Return whether the rows have state labels or form several sequences."""
    is_split = shard.first_sequence > 0 or (shard.bounds is not None and len(shard.bounds) > 2)
    return is_split or shard.metadata.states is not None
