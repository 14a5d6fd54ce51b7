"""Our own code against the library routine that could replace it: the reason that each is kept."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import sympy

import probkit as pk
from benchmarks.harness import Comparison, Workload
from benchmarks.kmeans import choose_initial_centers, load_sentences
from probkit.bayesnet.algebra import ring
from probkit.bayesnet.algebra.polynomials import Terms


class SympyRing:
    """sympy's sparse polynomials, with the interface of `PackedRing`."""

    def __init__(self, degrees: Sequence[int]) -> None:
        self.ring = sympy.ring(f"x:{len(degrees)}", sympy.ZZ)[0]
        self.from_dict = self.ring.from_dict

    def cancel_gcd(self, numerator: Any, denominator: Any) -> list[Terms]:
        cofactors = numerator.cofactors(denominator)[1:]
        return [Terms.from_monomials(each, each.values(), self.ring.ngens) for each in cofactors]


def prepare_symbolic_query(symbol_count: int) -> Comparison:
    symbols, nodes = sympy.symbols(f"t:{symbol_count}"), {}
    for node in range(4 * symbol_count):
        parents = [parent for parent in (node - 1, node - 2) if parent >= 0]
        table = np.resize(np.array([0.1, 0.9, 0.6, 0.4, 0.25, 0.75], object), [2] * (len(parents) + 1))
        if node % 4 == 0:
            table.reshape(-1, 2)[0] = symbols[node // 4], 1 - symbols[node // 4]
        nodes[node] = pk.Node([0, 1], table, parents)

    def run_query(ring_type: type) -> Any:
        sympy.core.cache.clear_cache()
        with patch.multiple(ring, flint=None, PackedRing=ring_type):
            return pk.BayesNet(nodes).prob({5: 1}, {len(nodes) - 1: 1})

    def check_agreement(ours: Any, theirs: Any, _peer: str) -> None:
        point = dict.fromkeys(symbols, sympy.Rational(1, 3))
        assert ours.xreplace(point) == theirs.xreplace(point)

    return Comparison(
        partial(run_query, ring.PackedRing), {"sympy's ring": partial(run_query, SympyRing)}, check_agreement
    )


def prepare_unsorted_rows() -> Comparison:
    X = load_sentences()
    model = pk.KMeans(10, init=choose_initial_centers(X.copy(), 10)).fit(X)
    assert not X.has_sorted_indices

    def sort_and_predict() -> Any:
        copy = X.copy()
        copy.sum_duplicates()
        return model.predict(copy)

    def check_agreement(ours: Any, theirs: Any, _peer: str) -> None:
        np.testing.assert_array_equal(ours, theirs)

    return Comparison(partial(model.predict, X), {"sorted by SciPy": sort_and_predict}, check_agreement)


def list_workloads() -> Iterator[Workload]:
    create_workload = partial(Workload, "Our code against a library's")
    yield create_workload("symbolic query, 40 nodes, 10 symbols", partial(prepare_symbolic_query, 10))
    yield create_workload("k-means predict, 60,000 unsorted sparse rows", prepare_unsorted_rows)
