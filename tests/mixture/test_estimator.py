import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

import probkit as pk
from tests.families.catalogue import FAMILIES, clear_parameters

pytestmark = pytest.mark.filterwarnings("ignore:This mixture cannot be identified")
parametrize_families = pytest.mark.parametrize("name", FAMILIES)


def build_true_model(name, **settings):
    return pk.Mixture(FAMILIES[name], weights=[0.3, 0.7], **settings)


def select_rows(X, rows):
    return {name: values[rows] for name, values in X.items()} if isinstance(X, dict) else X[rows]


def assert_same_parameters(first, second, tolerance=1e-9):
    assert_allclose(first.weights_, second.weights_, rtol=tolerance)
    for name, value in first.components_.parameters.items():
        assert_allclose(value, second.components_.parameters[name], rtol=tolerance, atol=tolerance)


@given(
    st.sampled_from(list(FAMILIES)),
    st.sampled_from(["auto", "random", "perturbed"]),
    st.integers(1, 4),
    st.integers(0, 999),
)
def test_objective_is_monotone_and_distributions_are_normalized(name, init, component_count, seed):
    X, _ = build_true_model(name).sample(80, random_state=seed)
    model = pk.Mixture(
        clear_parameters(FAMILIES[name]),
        component_count,
        init=init,
        n_init=2,
        pseudocount=seed % 2,
        max_iter=20,
        tol=0,
        random_state=seed,
    ).fit(X)
    for run in model.runs_:
        assert (np.diff(run.history) > -1e-9).all()
    assert model.weights_.sum() == pytest.approx(1)
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    prior = seed % 2 * np.log(model.weights_).sum() + model.components_.log_prior()
    assert model.history_[-1] == pytest.approx(model.log_likelihood(X) + prior)


@parametrize_families
def test_default_fit_exceeds_the_likelihood_of_the_true_parameters(name):
    X, _ = build_true_model(name).sample(500, random_state=0)
    family = clear_parameters(FAMILIES[name])
    family = family.replace(pseudocount=0) if "smoothed" in name else family
    assert pk.Mixture(family, 2, random_state=0).fit(X).log_likelihood(X) > build_true_model(
        name
    ).log_likelihood(X)


@parametrize_families
def test_weights_equal_repeated_rows_in_any_order(name):
    X, _ = build_true_model(name).sample(90, random_state=0)
    weights = np.arange(90) % 4
    repeated = select_rows(X, np.random.default_rng(0).permutation(np.arange(90).repeat(weights)))
    weighted = build_true_model(name, max_iter=5, tol=0).fit(X, sample_weight=weights)
    unweighted = build_true_model(name, max_iter=5, tol=0).fit(repeated)
    assert_same_parameters(weighted, unweighted)
    assert weighted.bic(X, sample_weight=weights) == pytest.approx(unweighted.bic(repeated))


@parametrize_families
def test_results_are_bit_identical_for_any_thread_count(name):
    X, _ = build_true_model(name).sample(60_000, random_state=0)
    single_threaded, multi_threaded = (
        pk.Mixture(
            clear_parameters(FAMILIES[name]), 2, n_init=1, max_iter=2, tol=0, random_state=0, n_jobs=n_jobs
        ).fit(X)
        for n_jobs in (1, 3)
    )
    assert_array_equal(single_threaded.history_, multi_threaded.history_)
    assert_same_parameters(single_threaded, multi_threaded, tolerance=0)


@parametrize_families
def test_fixed_parameters_are_unchanged_and_not_counted(name):
    X, _ = build_true_model(name).sample(90, random_state=0)
    first = next(iter(FAMILIES[name].parameters))
    model = build_true_model(name, fixed=("weights", first), max_iter=3, tol=0).fit(X)
    assert model.weights_.tolist() == [0.3, 0.7]
    assert_array_equal(model.components_.parameters[first], FAMILIES[name].checked().parameters[first])
    assert model.n_parameters_ < build_true_model(name).n_parameters_


@parametrize_families
def test_empty_component_keeps_its_parameters(name):
    X, _ = pk.Mixture(FAMILIES[name], weights=[0, 1]).sample(50, random_state=0)
    model = pk.Mixture(FAMILIES[name], weights=[0, 1], max_iter=2, tol=0).fit(X)
    assert np.isfinite(model.log_likelihood(X))
    if "smoothed" not in name and name != "tied":
        for parameter, value in FAMILIES[name].checked().parameters.items():
            assert_array_equal(model.components_.parameters[parameter][0], value[0])


@parametrize_families
def test_a_model_pickles_and_summarises(name):
    X, _ = build_true_model(name).sample(50, random_state=0)
    model = build_true_model(name, max_iter=2, tol=0).fit(X)
    assert_array_equal(pickle.loads(pickle.dumps(model)).score_samples(X), model.score_samples(X))
    assert f"{model.weights_[0]:.5g}" in model.summary()


def test_full_labels_give_the_class_means_under_their_names():
    X, components = build_true_model("diag").sample(200, random_state=0)
    labels = np.array(["b", "a"])[components]
    model = pk.Mixture(pk.Gaussian()).fit(X, labels=labels)
    assert model.component_names_ == ("a", "b")
    assert_allclose(model.components_.means, [X[labels == name].mean(axis=0) for name in "ab"])
    assert (model.predict(X) == labels).mean() > 0.95


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_partial_labels_determine_the_component_order(order):
    X, components = build_true_model("diag").sample(200, random_state=0)
    labels = np.where(np.arange(200) < 6, np.take(order, components), np.nan)
    model = pk.Mixture(pk.Gaussian(), 2, random_state=0).fit(X, labels=labels)
    assert (model.predict(X) == np.take(order, components)).mean() > 0.95
    assert model.history_[-1] == pytest.approx(model.log_likelihood(X, labels=labels))


def test_impossible_rows_score_minus_infinity_and_have_no_posterior():
    model = pk.Mixture(pk.Multinomial([[1, 0], [1, 0]]), weights=[0.5, 0.5])
    X = [[2, 0], [1, 1]]
    assert model.log_likelihood(X) == -np.inf
    for call in model.predict, model.predict_proba, model.fit:
        with pytest.raises(pk.ImpossibleDataError, match="row 1"):
            call(X)
    assert model.log_likelihood(X, sample_weight=[1, 0]) == 0


def test_every_run_is_recorded_with_a_usable_model():
    X, _ = build_true_model("multinomial").sample(100, random_state=0)
    model = pk.Mixture(
        pk.Multinomial(), 2, init="perturbed", n_init=10, max_iter=50, tol=0, random_state=0
    ).fit(X)
    assert [len(run.history) for run in model.runs_] == [51] * 10
    assert model.history_[-1] == max(run.objective for run in model.runs_)
    assert model.runs_[3].model.log_likelihood(X) == pytest.approx(model.runs_[3].objective)


@pytest.mark.parametrize(
    "name", ["multinomial", "bernoulli", "poisson", "full", "tied", "diag", "one gaussian column"]
)
@pytest.mark.parametrize("seed", range(3))
def test_perturbed_initialization_escapes_its_saddle_point(name, seed):
    X, _ = build_true_model(name).sample(400, random_state=seed)
    model = pk.Mixture(
        clear_parameters(FAMILIES[name]), 2, init="perturbed", max_iter=50_000, random_state=seed
    ).fit(X)
    continued = pk.Mixture(model.components_, weights=model.weights_, max_iter=1000, tol=0).fit(X)
    assert continued.history_[-1] - model.history_[-1] < 1e-3


def test_reaching_max_iter_warns_and_can_be_resumed():
    X, _ = build_true_model("poisson").sample(200, random_state=0)
    model = pk.Mixture(pk.Poisson(), 2, init="perturbed", max_iter=2, random_state=0)
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model.fit(X)
    assert (model.converged_, model.n_iter_) == (False, 2)
    uninterrupted = pk.Mixture(pk.Poisson(), 2, init="perturbed", random_state=0).fit(X)
    assert_array_equal(model.set_params(max_iter=1000).fit(X, resume=True).history_, uninterrupted.history_)


def test_successive_halving_resumes_from_any_update_to_the_same_result():
    X, _ = build_true_model("diag").sample(150, random_state=0)
    checkpoints = []
    uninterrupted = pk.Mixture(pk.Gaussian(), 4, n_init=10, random_state=0).fit(
        X, callback=checkpoints.append
    )
    assert any(run.dropped for run in uninterrupted.runs_)
    for checkpoint in checkpoints[:: len(checkpoints) // 9]:
        assert_array_equal(checkpoint.fit(X, resume=True).history_, uninterrupted.history_)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("family", "X", "reason"),
    [
        (pk.Categorical(), list("abcabca"), "single categorical draws"),
        (pk.Multinomial(), np.eye(3), "more than one word"),
        (pk.Bernoulli(), [[0, 1], [1, 1], [0, 0]], "5 free parameters"),
    ],
)
def test_unidentifiable_mixture_warns_with_the_reason(family, X, reason):
    with pytest.warns(UserWarning, match=reason):
        pk.Mixture(family, 2, random_state=0).fit(X)


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(build_true_model("diag").sample(99, random_state=0)[0], columns=list("abc"))
    model = pk.Mixture(pk.Gaussian(), 2, random_state=0).fit(frame)
    assert_array_equal(model.score_samples(frame[list("cab")]), model.score_samples(frame))
    with pytest.raises(ValueError, match="fitted on 'a', 'b', 'c'"):
        model.predict(frame.rename(columns={"c": "d"}))


def test_failed_fit_preserves_the_model_and_inputs_are_not_modified():
    X, _ = build_true_model("full").sample(99, random_state=0)
    X[0, 0], weights = np.nan, np.arange(99.0)
    copies = X.copy(), weights.copy()
    model = pk.Mixture(pk.Gaussian(), 2, random_state=0).fit(X, sample_weight=weights)
    original_scores = model.score_samples(X)
    model.impute(X)
    with pytest.raises(ValueError, match="'n/a' at row 1, column 0 of X is not a number"):
        model.fit([[1, 2], ["n/a", 3]])
    assert_array_equal(model.score_samples(X), original_scores)
    assert_array_equal(X, copies[0])
    assert_array_equal(weights, copies[1])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (pk.Mixture(pk.Poisson()), "give n_components="),
        (pk.Mixture(pk.Poisson([1, 2]), 3), "3 by n_components, 2 by rates"),
        (pk.Mixture(pk.Poisson(), 9), "at least as many rows"),
        (pk.Mixture(pk.Poisson(), weights=[0.5, 0.7]), "weights sums to 1.2"),
        (pk.Mixture(pk.Poisson(), 2, fixed=["rate"]), "the parameters are 'weights', 'rates'"),
        (pk.Mixture(pk.Poisson(), 2, fixed=["rates"]), "must then be given"),
        (pk.Mixture(pk.Poisson(), 2, init="kmeans"), "init must be one of"),
        (pk.Mixture(pk.Poisson(), 2, tol=-1), "tol must be"),
    ],
)
def test_invalid_settings_raise_specific_errors(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit([1, 2, 3])


def test_not_fitted_error_lists_the_unspecified_parameters():
    with pytest.raises(NotFittedError, match="no value for 'weights', 'covariances'"):
        pk.Mixture(pk.Gaussian([0, 1])).predict([1])


def test_grid_search_finds_the_number_of_components():
    X, _ = build_true_model("spherical").sample(300, random_state=0)
    search = GridSearchCV(
        pk.Mixture(pk.Gaussian(), random_state=0),
        {"n_components": [1, 2], "family__covariance_type": ["full", "spherical"]},
        cv=3,
    )
    assert search.fit(X).best_params_ == {"n_components": 2, "family__covariance_type": "spherical"}


_1D_REASON = "1-D data is one column"
_EXPECTED_FAILED_CHECKS = {
    "check_fit1d": _1D_REASON,
}


@parametrize_with_checks(
    [pk.Mixture(pk.Gaussian(), 2, random_state=0)], expected_failed_checks=lambda _: _EXPECTED_FAILED_CHECKS
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_search_allows_words_absent_from_the_subsample():
    counts, _ = build_true_model("multinomial").sample(50_000, random_state=0)
    X = np.c_[counts, np.eye(50_000, 40, dtype=int)]
    model = pk.Mixture(pk.Multinomial(), 2, random_state=0).fit(X)
    assert len(model.runs_) <= 2
    assert_allclose(np.sort(model.weights_), [0.3, 0.7], atol=0.01)


def test_in_place_edit_of_a_fitted_parameter_is_used_and_validated():
    model = pk.Mixture(pk.Gaussian(), 1).fit([-1.0, 1.0])
    original_scores = model.score([0.0])
    model.components_.means[0, 0] = 2
    assert model.score([2.0]) == original_scores != model.score([0.0])
    model.components_.covariances[0] = -1
    with pytest.raises(ValueError, match="positive"):
        model.score([0.0])


@pytest.mark.parametrize("model_class", [pk.Mixture, pk.HMM])
def test_resuming_on_other_data_raises(model_class):
    X, _ = build_true_model("poisson").sample(99, random_state=0)
    model = model_class(pk.Poisson(), 2, max_iter=2, tol=0, random_state=0).fit(X)
    with pytest.raises(ValueError, match="resume=True needs the data and settings of the original fit"):
        model.fit(X[1:], resume=True)
