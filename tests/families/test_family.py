"""The interface that all families share."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags

import probkit as pk
from probkit._em.parameterization import Parameterization
from probkit._execution.shards import Shard
from probkit._input.metadata import RowMetadata
from probkit._input.table import Table
from tests.families.catalogue import FAMILIES, Exponential


@pytest.mark.parametrize(
    ("family", "X", "message"),
    [
        (
            pk.Categorical([[0.5, 0.5]]),
            [0, 1, -1],
            "unknown symbol -1 at row 2 of X. The valid values are 0, 1",
        ),
        (pk.Categorical([[0.5, 0.5]]), [0] * 99 + [3], "unknown symbol 3 at row 99"),
        (pk.Categorical([[0.5, 0.6]]), [0], r"probs\[0\] sums to 1.1"),
        (pk.Categorical(), [[0, 1]], "Independent"),
        (pk.Multinomial(), [1, 2], "1-D"),
        (
            pk.Multinomial(),
            sparse.csr_array([[1, 0], [0, -2]]),
            "row 1, column 1 of X: a count cannot be negative",
        ),
        (pk.Multinomial(), [[1, np.nan]], "row 0, column 1"),
        (pk.Poisson(), [[1, 2], [0.5, 1]], "row 1, column 0 of X: a count is an integer"),
        (pk.Poisson(), [1, np.inf], "row 1 of X: infinity"),
        (pk.Poisson(), [np.nan] * 5, "every value in column 0 of X is missing"),
        (pk.Bernoulli(), sparse.csr_array([[0, np.nan], [1, np.nan]]), "every value in column 1"),
        (pk.Bernoulli(), [[0, 2]], "row 0, column 1 of X: Bernoulli takes only 0 and 1"),
    ],
)
def test_invalid_input_error_names_location(family, X, message):
    with pytest.raises(ValueError, match=message):
        pk.Mixture(family, 1).fit(X)


def test_set_params_discards_caches():
    family, codes = pk.Categorical([[0.5, 0.5]]).checked(), np.array([0], np.int32)
    family.log_density(codes)
    assert_allclose(family.set_params(probs=np.array([[0.1, 0.9]])).log_density(codes), np.log([[0.1]]))


@pytest.mark.parametrize(
    ("family", "X", "family_parameter_count"),
    [
        (pk.Categorical([[0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]]), [0, 1, 2, 3, 3, 0], 2),
        (pk.Categorical([[0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]]), [0, 0, 2, 2, 2, 0], 2),
        (pk.Categorical(symbols=[0, 1, 2, 3]), [0, 0, 2, 2, 2, 0], 6),
        (pk.Multinomial([[0.5, 0.5, 0], [0.2, 0.3, 0.5]]), [[2, 0, 0], [1, 0, 3], [3, 0, 0]], 3),
        (pk.Bernoulli([[0, 0.5, 0.5], [1, 0.5, 0.5]]), [[0, 1, 0], [1, 1, 0], [1, 0, 0]], 4),
        (pk.Poisson([[0, 1], [3, 1]]), [[0, 0], [4, 0], [0, 0]], 3),
        (pk.Independent({"a": pk.Poisson([0, 3]), "b": pk.Poisson()}), {"a": [0, 4, 0], "b": [0, 0, 0]}, 3),
    ],
)
def test_only_specified_zeros_reduce_parameter_count(family, X, family_parameter_count, tmp_path):
    model = pk.HMM(family, 2, random_state=0, max_iter=3, tol=0).fit(X)
    pk.save(model, tmp_path / "model.pk")
    assert model.n_parameters_ == pk.load(tmp_path / "model.pk").n_parameters_ == 3 + family_parameter_count


@pytest.mark.parametrize("family", [pk.Multinomial(), pk.Bernoulli(), pk.Poisson()])
def test_count_families_have_sparse_tag(family):
    assert get_tags(pk.Mixture(family, 2)).input_tags.sparse


def test_public_members_are_the_documented_ones():
    documented = (
        "parameter_names allows_missing parameters replace log_density statistics maximize sample checked "
        "encode start features expectation log_prior free_parameters collapse why_collapsed probe"
    )
    public = {name for name in dir(pk.Family) if name[0] != "_"} - set(dir(BaseEstimator))
    assert public == set(documented.split())


def create_parameterization(family):
    constraints = {
        name: constraint.exclude_structural_entries(family.parameters[name])
        for name, constraint in family._get_constraints().items()
    }
    return Parameterization(family.parameters, constraints)


@pytest.mark.parametrize("name", FAMILIES)
def test_parameters_round_trip_through_unconstrained_vector(name):
    family = FAMILIES[name].checked()
    assert list(family._get_constraints()) == list(family.parameters)
    parameterization = create_parameterization(family)
    vector = parameterization.unconstrain(family.parameters)
    assert np.isfinite(vector).all()
    for key, value in parameterization.constrain(vector).items():
        assert_allclose(value, family.parameters[key], atol=1e-14, strict=True)


@pytest.mark.parametrize("name", FAMILIES)
def test_any_unconstrained_vector_gives_valid_family(name):
    family = FAMILIES[name].checked()
    parameterization = create_parameterization(family)
    vector = np.random.default_rng(0).normal(size=parameterization.size)
    perturbed = family._with_parameters(parameterization.constrain(vector)).checked()
    assert_allclose(parameterization.unconstrain(perturbed.parameters), vector, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("categorical", {"probs": 4}),
        ("multinomial", {"probs": 4}),
        ("bernoulli", {"probs": 8}),
        ("poisson", {"rates": 4}),
        ("full", {"means": 6, "covariances": 12}),
        ("tied", {"means": 6, "covariances": 6}),
        ("diag", {"means": 6, "covariances": 6}),
        ("spherical", {"means": 6, "covariances": 2}),
        ("independent", {"rt__means": 2, "rt__covariances": 2, "answer__probs": 2, "left,right__rates": 4}),
        ("mixture of", {"proportions": 2, "means": 4, "covariances": 4}),
        ("user's", {"rates": 2}),
    ],
)
def test_free_parameter_counts_match_textbook_formulas(name, expected):
    assert FAMILIES[name].checked().free_parameters() == expected


class OneParameterExponential(Exponential):
    def free_parameters(self):
        return {"rates": 1}


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        (OneParameterExponential([1, 2]), 1),
        (pk.Independent({0: OneParameterExponential([1, 2])}), 1),
        (pk.MixtureOf(OneParameterExponential([1, 2, 3, 4]), proportions=[[0.5, 0.5], [0.5, 0.5]]), 3),
    ],
)
def test_free_parameters_override_sets_model_parameter_count(family, expected):
    assert pk.Mixture(family, weights=[0.5, 0.5]).n_parameters_ == 1 + expected


class ShardRecorder(Exponential):
    def _encode_shard(self, shard):
        return shard


def test_nested_families_receive_row_metadata_and_bounds():
    rows, metadata = np.arange(8.0).reshape(4, 2), RowMetadata(weights=np.arange(4.0))
    shard = Shard(Table.from_input(rows), 4, metadata=metadata, bounds=np.array([0, 1, 4]))
    family = pk.MixtureOf(pk.Independent({1: ShardRecorder(), 0: Exponential()}), 2)
    received, encoded = family._encode_shard(shard).parts
    assert received.metadata is metadata
    assert received.bounds is shard.bounds
    assert received.rows.to_numeric_array().ravel().tolist() == [1, 3, 5, 7]
    assert encoded.ravel().tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize("method", ["encode", "statistics", "maximize"])
@pytest.mark.parametrize("name", FAMILIES)
def test_every_update_calls_the_override_of_a_built_in_method(name, method):
    family, calls = FAMILIES[name].checked(), []
    base = type(family)

    def record_call(self, *arguments):
        calls.append(method)
        return getattr(base, method)(self, *arguments)

    extended = family.replace()
    extended.__class__ = type("Extended", (base,), {method: record_call})
    X, _ = pk.Mixture(family, weights=[0.5, 0.5]).sample(60, random_state=0)
    expected, actual = (
        pk.HMM(each, max_iter=3, tol=0, n_init=1, random_state=0) for each in (family, extended)
    )
    assert_allclose(actual.fit(X).history_, expected.fit(X).history_)
    assert len(calls) >= (1 if method == "encode" else 3)
