"""A plan compiled for one arena of floats, to run on a single case or on blocks of rows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy as np

from probkit._em import categorical
from probkit._utils.arrays import Array, FloatArray, IntArray
from probkit._utils.resources import require_memory
from probkit.bayesnet.inference import assembly, kernels
from probkit.bayesnet.inference.ordering import DENSE_NETWORK_ADVICE
from probkit.bayesnet.inference.plan import UNIT, Plan, Step

_TERMS_PER_KERNEL_CALL = 2 * 10**7  # Python handles SIGINT only between calls.
_TERMS_PER_INSTRUCTION_BYTE = 100  # Estimates the memory of the instructions from the term count.


class PackedTables(NamedTuple):
    """A plan's tables, transposed and concatenated, and their smallest positive entry."""

    values: FloatArray
    minimum: float

    @classmethod
    def from_values(cls, values: FloatArray) -> PackedTables:
        """Wrap the result of `Program.pack_tables`."""
        return cls(values, float(values.min(where=values > 0, initial=1.0)))


class Program:
    """Instructions for the root of a plan and its derivatives with respect to the factors `differentiated`.

    A program holds no table values. Its arena contains, in order: the likelihoods, the unit, the seed
    (the derivative of the root), the intermediate factors, the results (the root and the requested
    derivatives), and the tables. With `block_size` above 1, every factor except the tables has that
    many rows as its last axis. With `keep_intermediates`, no forward factor is overwritten by another.
    """

    def __init__(
        self,
        plan: Plan,
        differentiated: Sequence[int] = (),
        block_size: int = 1,
        keep_intermediates: bool = False,
    ) -> None:
        self.plan, self.block_size = plan, block_size
        factor_count, steps = len(plan.scopes), [*plan.steps, *plan.build_backward_steps(differentiated)]
        tables = range(UNIT + 1, UNIT + 1 + len(plan.table_factors))
        lengths = [
            plan.get_size(scope) * (1 if f in tables else block_size) for f, scope in enumerate(plan.scopes)
        ]
        lengths *= 2  # The second half is for the derivatives.

        seed, derivatives = plan.root + factor_count, [factor + factor_count for factor in differentiated]
        aliases = (
            _alias_derivatives(plan)
            if differentiated or keep_intermediates
            else _alias_results(plan, lengths)
        )
        allocated = {*aliases, *derivatives, plan.root}
        intermediates = [result for result, _, _ in steps if result not in allocated]
        layout = [
            *plan.likelihood_factors.values(),
            UNIT,
            seed,
            *intermediates,
            plan.root,
            *derivatives,
            *tables,
        ]
        *starts, self.arena_size = accumulate(map(lengths.__getitem__, layout), initial=0)
        if self.arena_size > 10**5:
            byte_count = 8 * self.arena_size + plan.count_terms() // _TERMS_PER_INSTRUCTION_BYTE
            require_memory(byte_count, "The tables of this query", DENSE_NETWORK_ADVICE)
        self.addresses = dict(zip(layout, starts, strict=True))
        self.addresses.update({alias: self.addresses[factor] for alias, factor in aliases.items()})

        self.likelihood_addresses = {
            v: self.addresses[factor] for v, factor in plan.likelihood_factors.items()
        }
        self.seed_address = self.addresses[seed]
        self.result_span = slice(
            self.addresses[plan.root], self.arena_size - sum(map(lengths.__getitem__, tables))
        )
        self._initial_likelihoods = np.ones(self.seed_address + lengths[seed])
        self._initial_minima = np.ones(2 * factor_count)

        self.instructions, self.offsets = self._assemble_steps(steps, tables)
        loops = self.instructions[:, assembly.OUTPUT_START : assembly.VECTOR_LENGTH + 1].T
        terms = np.cumsum((loops[1] - loops[0]) * (loops[2] - loops[1]) * loops[3])
        #: The number of multiplications in one run.
        self.term_count = int(terms[-1]) if len(terms) else 0
        splits = terms.searchsorted(
            np.arange(_TERMS_PER_KERNEL_CALL, self.term_count, _TERMS_PER_KERNEL_CALL)
        )
        self._chunks = [self.instructions[a:b] for a, b in pairwise([0, *splits.tolist(), len(terms)])]

    def _assemble_steps(self, steps: list[Step], tables: range) -> tuple[IntArray, IntArray]:
        plan, scopes = self.plan, self.plan.scopes
        if self.block_size > 1:  # The row axis is variable -1, which has the last rank.
            scopes = [scope if factor in tables else (*scope, -1) for factor, scope in enumerate(scopes)]
        axes = list(map((plan.ranks | {-1: len(plan.ranks)}).__getitem__, chain.from_iterable(scopes)))
        addresses = np.zeros(2 * len(scopes), np.int64)
        addresses[list(self.addresses)] = list(self.addresses.values())
        return assembly.assemble_instructions(
            np.fromiter(chain.from_iterable(steps), np.int64).reshape(-1, 3),
            addresses,
            np.fromiter(accumulate(map(len, scopes * 2), initial=0), np.int64),
            np.array(axes * 2, np.int64),
            np.array([*plan.get_shape(plan.ranks), self.block_size], np.int64),
        )

    def pack_tables(self, tables: Mapping[int, Array] | Sequence[Array]) -> Array:
        """Transpose and concatenate the nodes' tables, or arrays of the same shapes, in arena order."""
        parts = [tables[node].transpose(self.plan.get_table_axes(node)) for node in self.plan.table_factors]
        return np.concatenate(parts, axis=None) if parts else np.empty(0)

    def unpack_tables(self, entries: FloatArray) -> dict[int, FloatArray]:
        """Invert `pack_tables`."""
        plan, tables = self.plan, {}
        for node, factor in plan.table_factors.items():
            start, scope = self.addresses[factor] - self.result_span.stop, plan.scopes[factor]
            table = entries[start : start + plan.get_size(scope)].reshape(plan.get_shape(scope))
            tables[node] = table.transpose(np.argsort(plan.get_table_axes(node)))
        return tables

    def create_likelihoods(self) -> FloatArray:
        """Create the start of the arena for empty evidence: all ones, up to and including the seed."""
        return self._initial_likelihoods.copy()

    def create_arena(self, tables: FloatArray, likelihoods: FloatArray) -> FloatArray:
        """Allocate an arena. Each call has a new one, so that threads share no mutable state."""
        require_memory(8 * self.arena_size, "The tables of this query", DENSE_NETWORK_ADVICE)
        arena = np.empty(self.arena_size)
        arena[: len(likelihoods)], arena[self.result_span.stop :] = likelihoods, tables
        return arena

    def create_minima(self, tables: PackedTables, min_likelihood: float = 1.0) -> FloatArray:
        """Create the initial `minima` of `kernels.contract_factors`."""
        minima, first_likelihood = self._initial_minima.copy(), UNIT + 1 + len(self.plan.table_factors)
        minima[UNIT + 1 : first_likelihood] = tables.minimum
        minima[first_likelihood : self.plan.input_count] = min_likelihood
        return minima

    def compute_results(
        self, tables: PackedTables, likelihoods: FloatArray, min_likelihood: float = 1.0
    ) -> tuple[FloatArray, bool]:
        """Return (results, is_log) for one case, falling back to log space if underflow may affect them.

        Every positive likelihood must be between `min_likelihood` and 1.
        """
        arena, minima = (
            self.create_arena(tables.values, likelihoods),
            self.create_minima(tables, min_likelihood),
        )
        is_accurate = True
        for chunk in self._chunks:
            is_accurate &= kernels.contract_factors(chunk, self.offsets, arena, minima)
        if is_accurate or arena[self.result_span].min() >= kernels.UNDERFLOW_THRESHOLD:
            return arena[self.result_span], False
        del arena
        return self.compute_log_arena(tables, likelihoods)[self.result_span], True

    def compute_log_arena(
        self, tables: PackedTables, likelihoods: FloatArray, maximize: bool = False
    ) -> FloatArray:
        """Run one case in log space, and return the entire arena."""
        arena = self.create_arena(
            categorical.compute_log(tables.values), categorical.compute_log(likelihoods)
        )
        for chunk in self._chunks:
            kernels.contract_log_factors(
                chunk, self.offsets, arena, self.plan.sum_step_count if maximize else 2**62
            )
        return arena

    def split_passes(self) -> tuple[IntArray, IntArray]:
        """Return the instructions of the forward pass and those of the backward pass."""
        split = self.instructions[:, assembly.STEP].searchsorted(len(self.plan.steps))
        return self.instructions[:split], self.instructions[split:]

    def get_factor(self, arena: FloatArray, factor: int) -> FloatArray:
        """Return a view of one factor in the arena of a single case."""
        scope, address = self.plan.scopes[factor], self.addresses[factor]
        return arena[address : address + self.plan.get_size(scope)].reshape(self.plan.get_shape(scope))


def _alias_derivatives(plan: Plan) -> dict[int, int]:
    """Return {derivative: the factor that it overwrites}. Every forward result stays live until then."""
    return {larger + len(plan.scopes): larger for _, _, larger in plan.steps if larger >= plan.input_count}


def _alias_results(plan: Plan, lengths: Sequence[int]) -> dict[int, int]:
    """Return {result: the factor that it overwrites}. Without a backward pass, an operand is used once."""
    aliases: dict[int, int] = {}
    free_lists = defaultdict[int, list[int]](list)
    for result, *operands in plan.steps[:-1]:
        if free_list := free_lists[lengths[result]]:
            aliases[result] = free_list.pop()
        for operand in operands:
            if operand >= plan.input_count:
                free_lists[lengths[operand]].append(aliases.get(operand, operand))
    return aliases


def normalize_columns(weights: FloatArray, is_log: bool = False) -> FloatArray:
    """Divide each column by its sum. A column of zeros becomes NaN."""
    with np.errstate(invalid="ignore"):
        if is_log:
            weights = np.exp(weights - weights.max(axis=0))
        return weights / weights.sum(axis=0)
