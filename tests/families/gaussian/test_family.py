import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal
from sklearn.mixture import GaussianMixture

import probkit as pk
from tests.families.catalogue import FAMILIES

COVARIANCE_TYPES = ["full", "tied", "diag", "spherical"]
for_each_covariance_type = pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)


def make_blobs(seed, n_rows=300, width=3, n_components=3):
    rng = np.random.default_rng(seed)
    return (
        rng.normal(size=(n_rows, width))
        + 3 * rng.normal(size=(n_components, width))[np.arange(n_rows) % n_components]
    )


def fit_mixture(X, covariance_type, n_components=1, **settings):
    return pk.Mixture(
        pk.Gaussian(covariance_type=covariance_type), n_components, random_state=0, **settings
    ).fit(X)


def assert_non_decreasing(history):
    assert (np.diff(history) >= -1e-9 * (1 + np.abs(history[1:]))).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@given(
    st.sampled_from(COVARIANCE_TYPES),
    st.integers(1, 19),
    st.integers(1, 4),
    st.integers(200, 700),
    st.integers(0, 99),
)
def test_updates_match_scikit_learn(covariance_type, width, n_components, n_rows, seed):
    X = make_blobs(seed, n_rows, width, n_components)
    start = fit_mixture(X, covariance_type, n_components, max_iter=0, tol=0)
    model = pk.Mixture(start.components_, weights=start.weights_, max_iter=3, tol=0).fit(X)
    covariances = start.components_.covariances
    precisions = np.linalg.inv(covariances) if covariance_type in ("full", "tied") else 1 / covariances
    initial_parameters = {"weights_init": start.weights_, "means_init": start.components_.means}
    reference = GaussianMixture(
        n_components,
        covariance_type=covariance_type,
        precisions_init=precisions,
        reg_covar=0,
        max_iter=3,
        tol=0,
        **initial_parameters,
    ).fit(X)
    assert_allclose(model.weights_, reference.weights_, rtol=1e-9)
    assert_allclose(model.components_.means, reference.means_, atol=1e-9)
    assert_allclose(model.components_.covariances, reference.covariances_, atol=1e-9)
    assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-9)
    assert_array_equal(model.predict(X), reference.predict(X))
    assert_allclose(
        [model.score(X), model.bic(X), model.aic(X)], [reference.score(X), reference.bic(X), reference.aic(X)]
    )


@for_each_covariance_type
def test_missing_values_match_textbook_marginals_and_conditionals(covariance_type):
    model = pk.Mixture(FAMILIES[covariance_type], weights=[0.4, 0.6])
    X, _ = model.sample(60, random_state=0)
    X[np.random.default_rng(0).random(X.shape) < 0.4] = np.nan
    family = FAMILIES[covariance_type].checked()
    for row, score, imputed in zip(X, model.score_samples(X), model.impute(X), strict=True):
        is_observed = ~np.isnan(row)
        joint, conditional_means = np.log([0.4, 0.6]), family.means.copy()
        for k, (mean, covariance) in enumerate(zip(family.means, family.component_covariances, strict=True)):
            if is_observed.any():
                block = covariance[is_observed][:, is_observed]
                joint[k] += multivariate_normal(mean[is_observed], block).logpdf(row[is_observed])
                conditional_means[k] += covariance[:, is_observed] @ np.linalg.solve(
                    block, (row - mean)[is_observed]
                )
        assert score == pytest.approx(logsumexp(joint), abs=1e-12)
        assert_allclose(imputed, softmax(joint) @ conditional_means, atol=1e-12)


@for_each_covariance_type
def test_fit_with_missing_values_is_stationary_point_of_observed_likelihood(covariance_type):
    X = make_blobs(1, n_components=2)
    X[np.random.default_rng(0).random(X.shape) < 0.3] = np.nan
    model = fit_mixture(X, covariance_type, 2, tol=1e-13)
    assert_non_decreasing(model.history_)
    for name, value in model.components_.parameters.items():
        step = 1e-5 * np.random.default_rng(1).normal(size=value.shape)
        if name == "covariances" and covariance_type in ("full", "tied"):
            step = step + step.swapaxes(-1, -2)
        upper_score, lower_score = (
            pk.Mixture(model.components_._with_parameters({name: value + s}), weights=model.weights_).score(X)
            for s in (step, -step)
        )
        assert abs(upper_score - lower_score) < 1e-10


@for_each_covariance_type
@pytest.mark.parametrize("start", [None, 0])
def test_large_offset_causes_no_cancellation(covariance_type, start):
    X = np.tile(1e9 + np.array([1.0, 2, 3]), 4)
    family = pk.Gaussian(None if start is None else [start], covariance_type=covariance_type)
    model = pk.Mixture(family, 1, max_iter=1, tol=0).fit(X)
    assert_allclose(model.components_.covariances.ravel(), 2 / 3, rtol=1e-14)


def test_tiny_variances_are_not_inflated():
    model = fit_mixture(np.tile([0.001, -0.001], 10), "full")
    assert model.components_.covariances.item() == pytest.approx(1e-6, rel=1e-12)
    assert model.history_[-1] == pytest.approx(109.7763349)


@for_each_covariance_type
def test_tight_clusters_far_apart_keep_their_variances(covariance_type):
    noise = np.random.default_rng(0).normal(scale=1e-3, size=(200, 2))
    X = noise + np.tile([[0, 0], [1e7, -1e7]], (100, 1))
    assert_allclose(
        fit_mixture(X, covariance_type, 2).components_.component_covariances,
        [1e-6 * np.eye(2)] * 2,
        atol=4e-7,
    )


@for_each_covariance_type
@pytest.mark.parametrize(
    ("scale", "shift"), [(1e-100, 0), (1e100, 0), (1, 1e6), (np.array([1e-6, 1, 1e9]), 0)]
)
def test_fit_is_equivariant_under_shift_and_scale(covariance_type, scale, shift):
    X = make_blobs(2)
    scale = np.max(scale) if covariance_type == "spherical" else scale
    baseline, transformed = (
        fit_mixture(data, covariance_type, 3, n_init=1, max_iter=10, tol=0) for data in (X, X * scale + shift)
    )
    assert_allclose((transformed.components_.means - shift) / scale, baseline.components_.means, atol=1e-8)
    assert_allclose(transformed.predict_proba(X * scale + shift), baseline.predict_proba(X), atol=1e-8)


def test_the_variance_is_taken_about_a_fixed_mean():
    model = pk.Mixture(pk.Gaussian(means=[0]), fixed=("means",)).fit([1, 2, 3, 4])
    assert model.components_.means.item() == 0
    assert model.components_.covariances.item() == pytest.approx(7.5)


@pytest.mark.filterwarnings("ignore:Every run collapsed")
@for_each_covariance_type
@pytest.mark.parametrize(
    "degeneracy", ["constant column", "copied column", "all rows equal", "outlier", "few rows"]
)
def test_degenerate_data_gives_a_valid_model(covariance_type, degeneracy):
    X = make_blobs(3, 60)
    X = {
        "constant column": np.c_[X, np.full(60, 0.1)],
        "copied column": np.c_[X, 3 * X[:, 0]],
        "all rows equal": np.full((60, 2), 0.1),
        "outlier": np.r_[X, [[1e6, 0, 0]]],
        "few rows": X[:3],
    }[degeneracy]
    model = fit_mixture(X, covariance_type, 3)
    assert model.converged_
    assert np.isfinite(model.score_samples(X)).all()
    for run in model.runs_:
        assert (np.diff(run.history) >= -1e-5 * len(X) * (degeneracy == "copied column") - 1e-8).all()


def test_a_constant_column_does_not_change_the_clusters():
    X = make_blobs(4)
    padded = np.c_[X, np.full(len(X), 1e9 + 0.1)]
    baseline, constant = (fit_mixture(data, "full", 3, n_init=1) for data in (X, padded))
    assert_allclose(constant.predict_proba(padded), baseline.predict_proba(X), atol=1e-9)


def test_collapsed_run_is_not_selected():
    X = np.r_[
        np.random.default_rng(0).normal(size=60), np.full(4, 3.0), np.random.default_rng(1).normal(9, size=60)
    ]
    model = fit_mixture(X, "full", 3, init="random", n_init=30, max_iter=5000)
    assert model.components_.covariances.min() > 1e-3
    assert max(run.objective for run in model.runs_) > model.history_[-1] + 10


def test_objective_is_monotonic_from_variances_below_default_floor():
    model = pk.Mixture(pk.Gaussian([0, 1], [1e-9, 1e-9])).fit([0, 0, 1, 1])
    assert_non_decreasing(model.history_)


@for_each_covariance_type
def test_min_variance_holds_in_every_direction(covariance_type):
    family = pk.Gaussian(covariance_type=covariance_type, min_variance=4)
    model = pk.Mixture(family, 3, random_state=0).fit(make_blobs(5))
    assert np.linalg.eigvalsh(model.components_.component_covariances).min() == pytest.approx(4)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64])
@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_other_dtypes_and_fortran_order_give_the_same_fit(covariance_type, dtype):
    X = np.rint(10 * make_blobs(6) + 128)
    assert_allclose(
        fit_mixture(np.asfortranarray(X, dtype), covariance_type, 3).history_[-1],
        fit_mixture(X, covariance_type, 3).history_[-1],
        rtol=1e-12,
    )


@pytest.mark.parametrize(
    ("family", "X", "message"),
    [
        (pk.Gaussian(), [[1, np.nan], [2, np.nan]], "every value in column 1 of X is missing"),
        (pk.Gaussian(), np.r_[np.zeros(9000), np.inf], "row 9000 of X: infinity"),
        (pk.Gaussian(), [0, 1e200], "row 1 of X.*rescale"),
        (pk.Gaussian(), [0, 1e-200], "rescale"),
        (pk.Gaussian([[0, 0]]), [1, 2], "X has 1 columns, but the family's parameters are for 2"),
        (pk.Gaussian([[0, 0]], [[[1, 2], [2, 1]]]), [[1, 2]], r"covariances\[0\] is not positive definite"),
        (pk.Gaussian([[0, 0]], [[[1, 0.5], [0, 1]]]), [[1, 2]], "symmetric"),
        (pk.Gaussian([[0, 0]], [[1, 1]]), [[1, 2]], r"shape \(any, 2, 2\)"),
        (pk.Gaussian([0], [0], "diag"), [1], "must be positive"),
        (pk.Gaussian(covariance_type="diagonal"), [1], "one of 'full'"),
    ],
)
def test_invalid_input_error_names_cause(family, X, message):
    with pytest.raises(ValueError, match=message):
        pk.Mixture(family, 1).fit(X)


def test_component_on_two_close_points_is_not_selected():
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(size=60), 3.3, 3.3001, rng.normal(9, size=60)]
    model = fit_mixture(X, "full", 3, init="random", n_init=30, max_iter=5000)
    assert model.components_.covariances.min() > 1e-3
    assert max(run.objective for run in model.runs_) > model.history_[-1] + 5


def test_values_that_differ_only_by_floating_point_error_are_one_level():
    X = np.repeat([0.3, 0.1 + 0.2, 0.4], 20)
    assert fit_mixture(X, "full").components_.resolution_ == pytest.approx([0.1])


def test_an_imputed_value_does_not_change_the_resolution_of_a_discrete_column():
    X = np.c_[np.r_[np.arange(100) % 5, 2.02], np.arange(101) / 4, np.ones(101)]
    assert_allclose(fit_mixture(X, "diag").components_.resolution_, [1, 0.25, 0])


@for_each_covariance_type
def test_a_rare_binary_column_keeps_its_sample_variance_and_its_density(covariance_type):
    x = np.repeat([0.0, 1.0], [95, 5])
    model = fit_mixture(x, covariance_type)
    assert model.components_.covariances.item() == pytest.approx(x.var())
    assert model.log_likelihood(x) == pytest.approx(multivariate_normal(x.mean(), x.var()).logpdf(x).sum())


@for_each_covariance_type
def test_the_regularized_density_of_a_constant_component_sums_to_one_over_the_grid(covariance_type):
    family = fit_mixture(np.repeat([[0, 0], [0.5, 0.5]], 50, axis=0), covariance_type, 2).components_
    grid = 0.5 * (np.indices((11, 11)).reshape(2, -1).T - 5.0)
    probabilities = 0.5**2 * np.exp(family._regularize().log_density(np.ascontiguousarray(grid)))
    assert_allclose(probabilities.sum(axis=0), 1, atol=3e-4)


@for_each_covariance_type
def test_regularization_leaves_a_fit_to_continuous_data_unchanged(covariance_type):
    family = fit_mixture(make_blobs(0), covariance_type, 3).components_
    assert family._regularize() is family


def test_a_row_with_a_relative_weight_counts_as_about_one_row():
    rng = np.random.default_rng(0)
    X, weights = np.r_[rng.normal(size=99), 50], np.r_[1e-3, rng.uniform(0.5, 1, 99)]
    with pytest.warns(UserWarning, match="component 1 has about 1 of the rows"):
        pk.Mixture(pk.Gaussian([0, 50])).fit(X, sample_weight=weights)


@for_each_covariance_type
def test_reordering_permutes_the_densities_and_the_row_counts(covariance_type):
    X, order = make_blobs(0, 100), np.array([2, 0, 1])
    family = fit_mixture(X, covariance_type, 3).components_
    reordered = family._reorder_components(order)
    assert_allclose(reordered.log_density(X), family.log_density(X)[:, order])
    assert_array_equal(reordered.effective_counts_, family.effective_counts_[order])
    assert_array_equal(reordered._compute_sort_keys(), family.means[order])


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_small_separated_cluster_is_not_collapsed(covariance_type):
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(size=(200, 2)), rng.normal(30, 1e-4, size=(4, 2))]
    family = fit_mixture(X, covariance_type, 2).components_
    assert family.collapse() == 0
    assert_allclose(family.component_covariances[family.means[:, 0].argmax()].diagonal(), X[200:].var(axis=0))


def test_the_floor_counts_a_weight_as_that_many_rows():
    model = pk.Mixture(pk.Gaussian(), 1).fit([0, 1], sample_weight=[999_999, 1])
    assert model.components_.covariances.item() == pytest.approx(1e-6 * (1 - 1e-6))


@for_each_covariance_type
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_fit_is_invariant_to_weight_scale(covariance_type, scale):
    X = make_blobs(3)
    baseline, scaled = (
        pk.Mixture(
            pk.Gaussian(covariance_type=covariance_type), 3, n_init=1, max_iter=5, tol=0, random_state=0
        ).fit(X, sample_weight=np.full(len(X), weight))
        for weight in (1, scale)
    )
    assert_allclose(scaled.components_.covariances, baseline.components_.covariances, rtol=1e-9)
