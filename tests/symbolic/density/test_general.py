"""Outside the exponential family, an M-step makes several passes over the rows and stores none of them."""

import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probkit as pk
from tests.symbolic.catalogue import CATALOGUE

INITIAL_VALUES = {
    "weibull": {"k": [1.0, 2.0], "lambda": [1.0, 6.0]},
    "student": {"mu": [1.0, 6.0], "nu": [3.0, 5.0], "s": [1.0, 2.0]},
    "laplace": {"mu": [1.0, 6.0], "s": [1.0, 2.0]},
    "skew normal": {"mu": [1.0, 6.0], "p": [1.0, 2.0], "s": [1.0, 2.0]},
}
#: An odd number in each group, so that it has only one median.
ROWS = np.random.default_rng(0).lognormal([0, 2], [0.5, 0.3], (601, 2)).ravel()
EM_OPTIONS = {"max_iter": 8, "tol": 0, "n_init": 1, "random_state": 0}


def create_family(name):
    return CATALOGUE[name].create_family(**INITIAL_VALUES[name])


def get_values(model):
    family = model.components_ if isinstance(model, pk.Mixture) else model.emissions_
    return np.concatenate([value.ravel() for value in family.parameters.values()])


@pytest.mark.parametrize("name", INITIAL_VALUES)
def test_statistics_do_not_grow_with_the_rows(name):
    model = pk.Mixture(create_family(name), weights=[0.5, 0.5])
    few, many = (pickle.dumps(model.expected_statistics(rows)) for rows in (ROWS[:5], np.tile(ROWS, 50)))
    assert len(few) == len(many)


@pytest.mark.parametrize("model", [pk.Mixture, pk.HMM])
@pytest.mark.parametrize("name", INITIAL_VALUES)
def test_dask_fit_matches_the_in_memory_fit_and_is_monotonic(name, model):
    metadata = {"lengths": [300, 300, 300, 302]} if model is pk.HMM else {}
    expected, chunked = (
        model(create_family(name), **EM_OPTIONS).fit(X, **metadata) for X in (ROWS, da.from_array(ROWS, 500))
    )
    assert_allclose(chunked.history_, expected.history_, rtol=1e-10)
    assert_allclose(get_values(chunked), get_values(expected), rtol=1e-10)
    assert np.diff(expected.history_).min() > -1e-10


@pytest.mark.parametrize("seed", range(20))
def test_non_smooth_fit_is_independent_of_row_order(seed):
    rng = np.random.default_rng(seed)
    rows = rng.lognormal([0, 3], [0.5, 0.15], (200, 2)).ravel()
    first, second = (pk.Mixture(create_family("laplace")).fit(X) for X in (rows, rng.permutation(rows)))
    assert_allclose(get_values(first), get_values(second), rtol=1e-10)


def test_memory_mapped_fit_matches_the_in_memory_fit(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    expected, streamed = (pk.Mixture(create_family("student"), **EM_OPTIONS).fit(X) for X in (ROWS, mapped))
    assert_allclose(get_values(streamed), get_values(expected), rtol=1e-10)


@pytest.mark.parametrize("name", ["student", "laplace"])
def test_fit_resumed_from_a_checkpoint_is_bitwise_identical(name, tmp_path):
    checkpoints = []
    expected = pk.Mixture(create_family(name), **EM_OPTIONS).fit(ROWS, callback=checkpoints.append)
    pk.save(checkpoints[2], tmp_path / "model")
    assert_array_equal(get_values(pk.load(tmp_path / "model").fit(ROWS, resume=True)), get_values(expected))


def test_nested_densities_match_separate_updates():
    responsibilities = np.asfortranarray(np.random.default_rng(1).dirichlet([1, 1], len(ROWS)))
    parts = {"a": create_family("weibull"), "b": create_family("laplace")}
    family = pk.Independent(parts).checked()
    block = family.encode(pk._input.table.Table.from_input({"a": ROWS, "b": ROWS}))
    joint = family._fit_weighted(block, responsibilities, frozenset())
    for key, part in parts.items():
        separate = part.checked()._fit_weighted(ROWS[:, None], responsibilities, frozenset())
        assert_array_equal(list(joint[key].parameters.values()), list(separate.parameters.values()))


def test_single_nested_mixture_matches_the_flat_mixture():
    inner = pk.MixtureOf(create_family("weibull"), 2, proportions=[[0.5, 0.5]])
    nested, flat = (
        pk.Mixture(family, **EM_OPTIONS).fit(ROWS) for family in (inner, create_family("weibull"))
    )
    assert_allclose(nested.history_, flat.history_, rtol=1e-12)


def test_a_kink_is_found_in_few_passes():
    family, passes = CATALOGUE["laplace"].create_family(mu=[0.0], s=[1.0]).checked(), []
    x, responsibilities = ROWS[:101, None], np.ones((101, 1))

    def recompute_statistics(probe):
        passes.append(probe)
        return probe.statistics(x, responsibilities)

    best = family._run_m_step(recompute_statistics(family), frozenset(), recompute_statistics)
    assert_allclose(best.parameters["mu"], np.median(x), rtol=1e-12)
    assert len(passes) < 40
