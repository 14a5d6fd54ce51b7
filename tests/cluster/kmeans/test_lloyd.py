import copy
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import rand_score

import probkit as pk
from probkit._em.optimizer import EMOptimizer, RunState
from probkit._em.progress import Progress
from probkit._execution.dataset import LocalDataset
from probkit.cluster.kmeans import assignment, elkan
from probkit.cluster.kmeans.lloyd import KMeansParameters, Lloyd
from tests.cluster.kmeans import naive
from tests.cluster.kmeans.naive import create_single_shard_dataset, parametrize_layouts

#: (rows, columns, clusters) that cover each prefilter, partial tiles and several shards.
SHAPES = [(501, 1, 3), (3001, 2, 37), (1000, 5, 4), (777, 19, 18), (2500, 130, 9), (900, 333, 41)]


def fit_kmeans(X, initial_centers, **options):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return pk.KMeans(len(initial_centers), init=initial_centers).fit(X, **options)


def assert_matches_naive(model, X, initial_centers, weights=None):
    labels, centers, history = naive.run_lloyd(X, initial_centers, weights)
    assert_array_equal(model.labels_, labels)
    assert_allclose(model.cluster_centers_, centers, rtol=1e-12, atol=1e-12 * np.abs(centers).max())
    assert_allclose(model.history_, history, rtol=1e-10)
    assert model.converged_


@st.composite
def draw_integer_cases(draw):
    """Draw small integer rows, initial centers and weights, with many ties, duplicates and empty clusters."""
    n_rows, n_columns = draw(st.integers(1, 40)), draw(st.integers(1, 5))
    X = draw(arrays(float, (n_rows, n_columns), elements=st.integers(-4, 4), fill=st.nothing()))
    initial_centers = draw(
        arrays(float, (draw(st.integers(1, min(n_rows, 7))), n_columns), elements=st.integers(-6, 6))
    )
    return X, initial_centers, draw(arrays(int, n_rows, elements=st.integers(0, 3)).filter(np.any))


@parametrize_layouts
@pytest.mark.parametrize(("n_rows", "n_columns", "n_clusters"), SHAPES)
def test_every_iteration_matches_the_naive_algorithm(layout, n_rows, n_columns, n_clusters):
    X = naive.generate_blobs(n_rows, n_columns)
    X[np.abs(X) < 0.3] = 0
    weights = np.random.default_rng(1).exponential(size=n_rows) if n_columns % 2 else None
    assert_matches_naive(
        fit_kmeans(layout(X), X[:n_clusters], sample_weight=weights), X, X[:n_clusters], weights
    )


@given(draw_integer_cases())
def test_ties_and_empty_clusters_match_the_naive_algorithm(case):
    X, initial_centers, weights = case
    assert_matches_naive(fit_kmeans(X, initial_centers, sample_weight=weights), X, initial_centers, weights)


@given(draw_integer_cases())
def test_weights_equal_repeated_rows(case):
    X, initial_centers, weights = case
    repeated = X.repeat(weights, axis=0)
    weighted = fit_kmeans(X, initial_centers[: len(repeated)], sample_weight=weights)
    baseline = fit_kmeans(repeated, initial_centers[: len(repeated)])
    assert_array_equal(weighted.cluster_centers_, baseline.cluster_centers_)
    assert_allclose(weighted.history_, baseline.history_, rtol=1e-12)


@parametrize_layouts
@given(case=draw_integer_cases(), scale=st.sampled_from([0.1, 1e-30, 1e30]))
def test_inertia_never_increases_and_lloyd_converges(layout, case, scale):
    X, initial_centers, weights = case
    model = fit_kmeans(layout(X * scale), initial_centers * scale, sample_weight=weights / 7)
    assert model.converged_
    assert (np.diff(model.history_) <= 1e-13 * model.history_[:-1] + 1e-28 * scale**2).all()
    assert_allclose(
        model.inertia_, naive.compute_inertia(X * scale, model.cluster_centers_, weights / 7), rtol=1e-10
    )


@parametrize_layouts
@pytest.mark.parametrize(("n_columns", "n_clusters"), [(3, 20), (20, 20), (400, 32)])
@pytest.mark.parametrize("distance", [0, 1e3])
def test_near_ties_below_float32_resolution_are_resolved_exactly(layout, n_columns, n_clusters, distance):
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(n_clusters, n_columns))
    centers[1:9] += distance  # Far from the prefilter's origin, where float32 is coarse.
    a, b = centers[rng.integers(n_clusters, size=(2, 2000))]
    X = (a + b) / 2 + (a - b) * rng.choice([-1e-11, 1e-11, -1e-8, 1e-8], (2000, 1))
    with pytest.warns(ConvergenceWarning):
        model = pk.KMeans(n_clusters, init=centers, max_iter=0).fit(layout(X))
    assert_array_equal(model.labels_, naive.compute_squared_distances(X, centers).argmin(axis=1))


@parametrize_layouts
def test_labels_are_exact_where_squares_begin_to_overflow_float32(layout):
    rng = np.random.default_rng(0)
    for scale in np.geomspace(1e18, 1e20, 40):
        X, centers = rng.normal(size=(300, 2)) * scale, rng.normal(size=(3, 2)) * scale / 2
        assert_array_equal(fit_kmeans(layout(X), centers).labels_, naive.run_lloyd(X, centers)[0])
    # The first row's squared distance to the empty cluster overflows, and then the row joins it.
    X, initial_centers = np.array([[1.6e19], [0.8e19], [0.85e19]]), np.array([[0.9e19], [-0.9e19]])
    assert_matches_naive(fit_kmeans(layout(X), initial_centers), X, initial_centers)


@parametrize_layouts
@pytest.mark.parametrize(("n_columns", "n_clusters"), [(2, 5), (400, 31)])
@pytest.mark.parametrize("scale", [2.0**-400, 2.0**-70, 2.0**63, 2.0**130, 2.0**400])
def test_fit_is_scale_equivariant(layout, n_columns, n_clusters, scale):
    X = naive.generate_blobs(200, n_columns)
    baseline = fit_kmeans(layout(X), X[:n_clusters])
    scaled = fit_kmeans(layout(X * scale), X[:n_clusters] * scale)
    assert_array_equal(scaled.labels_, baseline.labels_)
    assert_allclose(scaled.history_, baseline.history_ * scale**2, rtol=1e-12)


@parametrize_layouts
@pytest.mark.parametrize("offset", [1e9, -1e12])
@pytest.mark.parametrize("n_rows", [2000, 40_000])
def test_fit_is_translation_equivariant(layout, offset, n_rows):
    shift = np.array([offset, 0, offset])
    X = (naive.generate_blobs(n_rows, 3, spread=12) + shift) - shift
    X[np.abs(X[:, 1]) < 1, 1] = 0
    shifted = fit_kmeans(layout(X + shift), X[:6] + shift)
    assert_array_equal(shifted.labels_, fit_kmeans(X + shift, X[:6] + shift).labels_)
    step, objective = np.spacing(abs(offset)), naive.compute_inertia(X + shift, shifted.cluster_centers_)
    assert_allclose(shifted.inertia_, objective, rtol=1e-12, atol=n_rows * step**2)
    means = [X[shifted.labels_ == k].mean(axis=0) for k in range(6)]
    assert_allclose(shifted.cluster_centers_ - shift, means, rtol=0, atol=step)


def test_lloyd_converges_when_rounding_makes_labels_cycle():
    X = np.array([[0.10000000000000002], [0.10000000000000003], [0.0]])
    problem = Lloyd(
        create_single_shard_dataset(sparse.csr_array(X), weights=np.array([1, 2, 1]) / 7), is_sparse=True
    )
    run = EMOptimizer(problem, 100, Progress(False, "")).run([RunState(KMeansParameters(X[[2, 2, 1]]))])
    assert run.converged
    assert len(run.history) < 10
    assert run.history[-1] < 1e-33


def test_cycle_detection_is_independent_of_earlier_runs():
    X = np.array([[0.10000000000000002], [0.10000000000000003], [0.0]])
    dataset = create_single_shard_dataset(sparse.csr_array(X), weights=np.array([1, 2, 1]) / 7)
    optimizer = EMOptimizer(Lloyd(dataset, is_sparse=True), 100, Progress(False, ""))
    # Each run is freed before the next is created, so they can have the same id.
    lengths = {len(optimizer.run([RunState(KMeansParameters(X[[2, 2, 1]]))]).history) for _ in range(20)}
    assert len(lengths) == 1


@parametrize_layouts
@pytest.mark.parametrize("explicit_init", [True, False])
@pytest.mark.parametrize("copies", [1, 4])
def test_an_outlier_cluster_does_not_reduce_the_precision_of_others(layout, explicit_init, copies):
    X = np.array([[0, 1], [0, 2], [5, 0], [6, 0], *[[1e20, 0]] * copies])
    model = pk.KMeans(3, init=X[[0, 2, 4]] if explicit_init else "auto", random_state=0).fit(layout(X))
    assert sorted(model.cluster_centers_.tolist()) == [[0, 1.5], [5.5, 0], [1e20, 0]]
    assert model.inertia_ == 1


@pytest.mark.parametrize("n_rows", [60, 60_000])
def test_spread_below_sparse_rounding_error_raises_unless_dense(n_rows):
    X = np.column_stack([np.resize([0, 0.1], n_rows), naive.generate_blobs(n_rows, 1) * 1e-30])
    with pytest.raises(ValueError, match=r"rounding of sparse sums. Pass X.toarray\(\)"):
        fit_kmeans(sparse.csr_array(X), X[:4])
    assert_array_equal(fit_kmeans(X, X[:4]).labels_, naive.run_lloyd(X * [990, 1e30], X[:4] * [990, 1e30])[0])


@parametrize_layouts
def test_inertia_is_accurate_after_decreasing_by_orders_of_magnitude(layout):
    X = naive.generate_blobs(600, 2) * 1e-3 + np.repeat([[0, 0], [1e6, 0], [3e6, 1e6]], 200, axis=0)
    models = []
    fit_kmeans(layout(X), np.array([[-5e6, 0], [5e6, 0], [9e6, 0]]), callback=models.append)
    assert models[-1].inertia_ < 1
    for model in models:
        assert_allclose(model.inertia_, naive.compute_inertia(X, model.cluster_centers_), rtol=1e-11)


def test_removing_a_huge_weight_leaves_no_cancellation_error():
    X = np.array([[0.1], [0.2], [0.4], [5.0], [6.0], [30.0]])
    initial_centers = np.array([[4.0], [7.0], [40.0]])
    weights = np.array([1e18, 1, 1, 1e14, 0.3, 1])
    assert_matches_naive(fit_kmeans(X, initial_centers, sample_weight=weights), X, initial_centers, weights)


@parametrize_layouts
@pytest.mark.parametrize(("n_rows", "n_columns", "n_clusters"), [(60_000, 2, 9), (900, 333, 41)])
def test_results_are_independent_of_threads_and_cache_state(
    monkeypatch, layout, n_rows, n_columns, n_clusters
):
    X = naive.generate_blobs(n_rows, n_columns, spread=8)
    options = {"n_clusters": n_clusters, "init": X[:n_clusters], "tol": 1e-4}
    expected = pk.KMeans(**options, n_jobs=1).fit(layout(X))
    rng, reduce, previous = np.random.default_rng(0), LocalDataset.reduce, {}

    def reduce_with_unreliable_caches(dataset, task, *arguments):
        for shard in dataset.shards:
            latest = dict(shard.cache)
            if (uniform := rng.random()) < 0.5:
                shard.cache.clear()
                shard.cache.update(previous.get(shard.first_row, {}) if uniform < 0.25 else {})
            previous[shard.first_row] = copy.deepcopy(latest)
        return reduce(dataset, task, *arguments)

    monkeypatch.setattr(LocalDataset, "reduce", reduce_with_unreliable_caches)
    model = pk.KMeans(**options, n_jobs=3).fit(layout(X))
    assert_array_equal(model.history_, expected.history_)
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(model.labels_, expected.labels_)


def test_hamerly_replaces_elkan_above_the_memory_limit_with_the_same_result(monkeypatch):
    X, allocations, create_lower_bounds = naive.generate_blobs(900, 333), [], elkan.create_lower_bounds
    monkeypatch.setattr(
        elkan, "create_lower_bounds", lambda *shape: allocations.append(shape) or create_lower_bounds(*shape)
    )
    elkan_model = fit_kmeans(X, X[:41])
    assert allocations
    allocations.clear()
    monkeypatch.setattr(assignment, "_ELKAN_MAX_BYTES", 1000)
    assert_array_equal(fit_kmeans(X, X[:41]).history_, elkan_model.history_)
    assert not allocations


@parametrize_layouts
def test_an_empty_cluster_takes_a_row_from_a_cluster_with_distinct_rows(layout):
    model = pk.KMeans(3, init=[7, 1, 2]).fit(layout(np.array([[2.0], [3.0], [5.0]])))
    assert model.inertia_ == 0
    assert_array_equal(model.cluster_centers_[model.labels_, 0], [2, 3, 5])


def test_relocation_breaks_ties_by_row_index_across_shards():
    X = np.zeros((400_000, 1))
    X[5], X[-5] = 1, -1
    assert fit_kmeans(X, np.array([[0.0], [50.0]])).cluster_centers_[1] == 1


@parametrize_layouts
@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
@pytest.mark.parametrize(("values", "n_clusters"), [([0.1] * 3, 2), ([2, 2, 2, 5, 5, 9], 4), ([0, 0], 2)])
def test_too_few_distinct_points_converge_immediately_and_warn(layout, init, values, n_clusters):
    with pytest.warns(ConvergenceWarning, match="fewer distinct points"):
        model = pk.KMeans(n_clusters, init=init, random_state=0).fit(layout(np.array(values, float)[:, None]))
    assert model.inertia_ == 0
    assert model.converged_
    assert model.n_iter_ <= 3


@parametrize_layouts
@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
@pytest.mark.parametrize("spread", [1e-145, 1e-160, 1e-200, 1e-320])
@pytest.mark.parametrize("first_column", [[1, 1], [0, 0], [0.1, 7]], ids=["constant", "zero", "two groups"])
def test_spread_whose_square_underflows_raises(layout, init, spread, first_column):
    X = np.column_stack([np.resize(first_column, 60), naive.generate_blobs(60, 1) * spread])
    with pytest.raises(ValueError, match=r"row \d+ of X differs from others.*(below 1e-140|sparse sums)"):
        pk.KMeans(4, init=init, random_state=0).fit(layout(X))


@parametrize_layouts
def test_means_and_distances_are_accurate_where_squares_underflow(layout):
    X = np.array([[1, 0], [1, 1e-200], [1, 5e-200], [8, 0], [10, 0]])
    model = fit_kmeans(layout(X), X[[0, 3]])
    assert_allclose(model.cluster_centers_, [[1, 2e-200], [9, 0]], rtol=1e-15)
    expected = [[2e-200, 8], [1e-200, 8], [3e-200, 8], [7, 1], [9, 1]]
    assert_allclose(model.transform(layout(X)), expected, rtol=1e-15)


def test_steps_preserve_parameters_and_the_convergence_test_has_no_side_effects(monkeypatch):
    X = np.array([[0.0], [1.0], [10.0], [11.0]])
    problem = Lloyd(create_single_shard_dataset(X), is_sparse=False, max_iter=5, sorts_centers=True)
    initial = KMeansParameters(X[[3, 0]], problem)
    inertia, statistics = problem.run_e_step(initial)
    updated = problem.run_m_step(initial, statistics)
    updated_inertia, statistics = problem.run_incremental_e_step(updated, statistics)
    assert (initial.centers.tolist(), updated.centers.tolist()) == ([[11], [0]], [[10.5], [0.5]])
    state = RunState(updated, [inertia, updated_inertia], statistics=statistics)
    monkeypatch.setattr(problem, "dataset", None)
    assert problem.has_converged(state)
    assert state.parameters is updated
    assert state.statistics is statistics


def test_weighted_mean_matches_the_closed_form():
    weights = np.array([3.0, 1.0])
    model = pk.KMeans(1).fit([[0], [4]], sample_weight=weights)
    assert (model.cluster_centers_.tolist(), model.inertia_, weights.tolist()) == ([[1]], 12, [3, 1])


def test_matches_scikit_learn_from_the_same_start():
    X = naive.generate_blobs(5000, 8)
    actual, reference = (
        estimator_class(12, init=X[:12], n_init=1, tol=0).fit(X)
        for estimator_class in (pk.KMeans, cluster.KMeans)
    )
    assert_array_equal(actual.labels_, reference.labels_)
    assert_allclose(actual.cluster_centers_, reference.cluster_centers_, atol=1e-12)
    assert_allclose(actual.transform(X), reference.transform(X))
    assert_allclose(
        actual.score(X[:99], sample_weight=np.arange(99)),
        reference.score(X[:99], sample_weight=np.arange(99)),
    )


def test_mnist_from_the_class_means_matches_the_reference(shared):
    digits = np.load(shared / "digits" / "mnist_1000_per_digit.npz")
    X, y = digits["X"], digits["y"]
    model = fit_kmeans(X, np.array([X[y == digit].mean(axis=0) for digit in range(10)]))
    assert model.inertia_ == pytest.approx(25652564788.48, abs=0.01)
    assert rand_score(y, model.labels_) == pytest.approx(0.895542, abs=1e-6)
