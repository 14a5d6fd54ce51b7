import multiprocessing
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import pairwise_distances
from sklearn.metrics.pairwise import cosine_similarity

import probkit as pk
from probkit.cluster.hierarchy import build, ward
from tests.cluster.hierarchy import naive

parametrize_methods = pytest.mark.parametrize("method", naive.METHODS)
parametrize_linear_memory_methods = pytest.mark.parametrize("method", ["single", "ward"])
# Small inputs all use the matrix, so the other algorithms are selected by patching their thresholds.
CODE_PATHS = [(method, source) for method in naive.METHODS for source in ("points", "distances")]
CODE_PATHS += [("single", "chain"), ("single", "rounds"), ("ward", "rounds"), ("ward", "centroid chain")]
parametrize_code_paths = pytest.mark.parametrize(("method", "code_path"), CODE_PATHS)


def compute_linkage_matrix(code_path, X, method):
    if code_path == "distances":
        return pk.linkage(distances=squareform(pdist(X)), method=method).matrix
    with pytest.MonkeyPatch.context() as patch:
        if code_path != "points":
            patch.setattr(build, "_should_use_prim", lambda *_: False)
        if code_path not in ("points", "chain"):
            patch.setattr(build, "_should_use_matrix", lambda *_: False)
            patch.setattr(ward, "_CHAIN_MAX_COORDINATES", 0 if code_path == "rounds" else np.inf)
        return pk.linkage(X, method).matrix


def draw_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def assert_same_tree(actual, expected, rtol=1e-12):
    assert_array_equal(actual[:, [0, 1, 3]], expected[:, [0, 1, 3]])
    assert_allclose(actual[:, 2], expected[:, 2], rtol=rtol)


UNTIED = {
    "two points": draw_normal(2, 3),
    "one column": draw_normal(700, 1),
    "plane": draw_normal(1100, 2),
    "nine columns": draw_normal(650, 9),
    "many columns": draw_normal(601, 70),
    "more columns than rows": draw_normal(19, 300),
    "hubs": draw_normal(500, 40) * np.exp(draw_normal(500, 1, seed=1)),
    "widening gaps": np.arange(600.0)[:, None] ** 2.1,
    "narrowing gaps": np.arange(600.0, 0, -1)[:, None] ** 2.1,
    "far from the origin": 1e9 + draw_normal(600, 3),
    "tight clusters far apart": draw_normal(600, 2) + 1e11 * draw_normal(3, 2, seed=1).repeat(200, axis=0),
    "gaps at float32's resolution": draw_normal(600, 2) + 1e6 * draw_normal(3, 2, seed=1).repeat(200, axis=0),
    "gaps at float64's resolution": draw_normal(1400, 2) + np.array([4e15, 0]),
    "an outlier": np.vstack([draw_normal(400, 3) * 1e-30, [1e30, 0, 0]]),
    "columns of unlike scale": draw_normal(500, 12) * 10.0 ** np.arange(-6, 6),
    "a constant column": np.column_stack([draw_normal(400, 2), np.full(400, 1e15)]),
}
TIED = {
    "one point": np.ones((1, 2)),
    "all equal": np.full((70, 3), 0.1),
    "grid": np.indices((9, 9)).reshape(2, -1).T * 1.0,
    "duplicates": np.random.default_rng(0).integers(3, size=(100, 2)) * 0.1,
    "simplex": np.eye(50),
    "star": np.vstack([np.eye(40), np.zeros(40)]),
}


@parametrize_code_paths
@pytest.mark.parametrize("name", UNTIED)
def test_matrix_matches_scipy_without_ties(name, method, code_path):
    assert_same_tree(
        compute_linkage_matrix(code_path, UNTIED[name], method),
        hierarchy.linkage(pdist(UNTIED[name]), method),
    )


@parametrize_methods
@pytest.mark.parametrize("n_columns", [2, 40])
def test_matrix_matches_scipy_at_default_thresholds_for_any_n_jobs(method, n_columns):
    X = draw_normal(2500, n_columns) + 5 * draw_normal(10, n_columns, seed=1).repeat(250, axis=0)
    serial, parallel = (pk.linkage(X, method, n_jobs=n_jobs).matrix for n_jobs in (1, 3))
    assert_array_equal(serial, parallel)
    assert_same_tree(serial, hierarchy.linkage(X, method))


@parametrize_code_paths
@pytest.mark.parametrize("name", TIED)
def test_ties_follow_the_definition(name, method, code_path):
    naive.assert_each_merge_is_a_nearest_pair(
        compute_linkage_matrix(code_path, TIED[name], method), TIED[name], method
    )


@parametrize_code_paths
@given(arrays(float, st.tuples(st.integers(1, 40), st.integers(1, 3)), elements=st.integers(-4, 4)))
def test_small_lattices_follow_the_definition(method, code_path, X):
    naive.assert_each_merge_is_a_nearest_pair(compute_linkage_matrix(code_path, X, method), X, method)


@parametrize_linear_memory_methods
def test_tie_breaking_is_independent_of_n_jobs(method):
    X = np.random.default_rng(0).integers(30, size=(6000, 3))
    assert_array_equal(*(pk.linkage(X, method, n_jobs=n_jobs).matrix for n_jobs in (1, 3)))


@parametrize_code_paths
def test_permuting_rows_permutes_the_clusters(method, code_path):
    X, order = draw_normal(300, 3), np.random.default_rng(1).permutation(300)
    before = compute_linkage_matrix(code_path, X, method)
    after = compute_linkage_matrix(code_path, X[order], method)
    assert_allclose(
        squareform(hierarchy.cophenet(after)), squareform(hierarchy.cophenet(before))[order][:, order]
    )


@parametrize_code_paths
@pytest.mark.parametrize("scale", [1e-300, 1e-160, 1e200, 1e305])
def test_rescaling_rescales_the_heights_only(method, code_path, scale):
    X = draw_normal(100, 2)
    if code_path == "distances":
        matrix = pk.linkage(distances=pdist(X) * scale, method=method).matrix
    else:
        matrix = compute_linkage_matrix(code_path, X * scale, method)
    assert_same_tree(matrix, hierarchy.linkage(X, method) * [1, 1, scale, 1])


@parametrize_code_paths
@pytest.mark.parametrize("spread", [1e-160, 1e-200, 1e-280])
def test_a_tiny_spread_is_resolved_with_a_constant_column(method, code_path, spread):
    x = draw_normal(100, 1)
    if code_path == "distances":
        matrix = pk.linkage(distances=pdist(x) * spread, method=method).matrix
    else:
        matrix = compute_linkage_matrix(code_path, np.hstack([np.ones_like(x), x * spread]), method)
        with pytest.raises(ValueError, match="too wide: rows"):
            compute_linkage_matrix(code_path, np.hstack([np.full_like(x, 1e140), x * spread]), method)
    assert_same_tree(matrix, hierarchy.linkage(x, method) * [1, 1, spread, 1], rtol=1e-10)


@parametrize_methods
def test_huge_points_split_into_their_two_pairs(method):
    assert pk.linkage(1e200 * np.array([0, 1, 5, 6]), method).cut(2).tolist() == [0, 0, 1, 1]


@parametrize_methods
def test_heights_out_of_range_raise(method):
    assert pk.linkage([0, 1, 1e200], method).heights[0] == 1
    with pytest.raises(ValueError, match="too wide: rows 0 and 1"):
        pk.linkage([0, 1e-200, 1e200], method)
    with pytest.raises(ValueError, match="too wide: a height"):
        pk.linkage([-1.7e308, 1.7e308], method)


@pytest.mark.parametrize(
    "convert",
    [np.float32, np.uint8, np.int64, np.asfortranarray, np.ndarray.tolist, pd.DataFrame, sparse.csr_array],
)
def test_result_is_independent_of_the_type_of_the_points(convert):
    X = np.random.default_rng(0).integers(256, size=(60, 5)).astype(float)
    assert_array_equal(pk.linkage(convert(X)).matrix, pk.linkage(X).matrix)


@pytest.mark.parametrize("convert", [np.float32, np.uint8, np.asfortranarray, pd.DataFrame, squareform])
def test_result_is_independent_of_the_type_of_the_distances(convert):
    D = squareform(np.random.default_rng(0).integers(256, size=435).astype(float))
    assert_array_equal(pk.linkage(distances=convert(D)).matrix, pk.linkage(distances=D).matrix)


def test_rounding_errors_in_distances_are_accepted():
    X = draw_normal(300, 20)
    assert_same_tree(pk.linkage(distances=pairwise_distances(X)).matrix, hierarchy.linkage(X, "average"))
    expected = hierarchy.linkage(X, "average", "correlation")
    assert_same_tree(pk.linkage(distances=1 - np.corrcoef(X)).matrix, expected)


@parametrize_methods
def test_distances_need_not_be_euclidean_and_are_not_modified(method):
    D = np.random.default_rng(0).random(400 * 399 // 2)
    original = D.copy()
    assert_same_tree(pk.linkage(distances=D, method=method).matrix, hierarchy.linkage(original, method))
    assert_array_equal(D, original)


@parametrize_linear_memory_methods
def test_100_000_points_take_linear_memory(method):
    X = draw_normal(100_000, 2)
    pk.linkage(X[:4000], method)  # Compiles.
    tracemalloc.start()
    tree = pk.linkage(X, method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * len(X)
    assert tree.matrix[-1, 3] == len(X)
    if method == "ward":  # Each merge adds half its squared height to the sum of squares.
        assert_allclose((tree.heights**2).sum() / 2, X.var(axis=0).sum() * len(X))


@parametrize_linear_memory_methods
def test_many_copies_of_few_points_merge_at_height_zero(method):
    rng = np.random.default_rng(0)
    distinct, point_indices = draw_normal(30, 3), rng.integers(30, size=20_000)
    tree = pk.linkage(distinct[point_indices], method)
    assert naive.list_clusters(tree.cut(height=0)) == naive.list_clusters(point_indices)
    if method == "single":
        assert_allclose(tree.heights[-29:], hierarchy.linkage(distinct, method)[:, 2], rtol=1e-12)


def test_single_linkage_of_a_long_line_merges_the_gaps_in_order():
    x = draw_normal(100_000)
    assert_allclose(pk.linkage(x, "single").heights, np.sort(np.diff(np.sort(x))), rtol=1e-15)


@pytest.mark.parametrize("method", ["complete", "average"])
def test_a_size_that_exceeds_memory_raises(method):
    with pytest.raises(MemoryError, match=rf"{method} linkage of 3,000,000 points would need [\d,.]+ GiB"):
        pk.linkage(np.zeros(3_000_000), method)


def compute_ward_matrix(seed):
    return pk.linkage(draw_normal(3000, 3, seed=seed), "ward", n_jobs=2).matrix


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
def test_forked_and_concurrent_calls_match_serial_calls():
    expected = [compute_ward_matrix(seed) for seed in range(3)]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.map_async(compute_ward_matrix, range(3)).get(120), expected)
    with ThreadPoolExecutor(3) as threads:
        assert_array_equal(list(threads.map(compute_ward_matrix, range(3))), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": [[0, 1], [2, np.nan]]}, "nan at row 1, column 1 of X"),
        ({"X": [[0, 1], [np.inf, 2]]}, "inf at row 1, column 0 of X"),
        ({"X": np.empty((0, 2))}, "no rows"),
        ({"X": pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})}, "'x' at row 0, column 'b'"),
        ({"X": [1, 2], "method": "median"}, "method must be one of 'single'"),
        ({}, "either points"),
        ({"X": [1, 2], "distances": [1]}, "not both"),
        ({"distances": [1, 2, 3, 4]}, "4 entries.*3 for 3 points, 6 for one more"),
        ({"distances": np.ones((3, 2))}, r"square or condensed.*\(3, 2\)"),
        ({"distances": np.array([1, np.nan, 3])}, "nan at row 1 of distances"),
        ({"distances": np.array([1, 2, np.inf])}, "inf at row 2 of distances"),
        ({"distances": [1, -2, 3]}, "-2.0 at row 1 of distances: a distance cannot be negative"),
        ({"distances": [[0, -1], [-1, 0]]}, "row 0, column 1 of distances: a distance cannot be negative"),
        ({"distances": [[0, 1], [2, 0]]}, "1.0 at row 0, column 1 of distances differs from 2.0"),
        ({"distances": np.triu(np.ones((600, 600)), 590)}, "row 0, column 590 of distances differs"),
        ({"distances": [[1, 0.5], [0.5, 1]]}, "row 0, column 0.*from itself must be zero"),
        ({"distances": sparse.csr_array([[0, 1], [1, 0]])}, "must be dense"),
    ],
)
def test_invalid_input_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        pk.linkage(**arguments)


@parametrize_methods
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("distinct_count", [1, 20])
@pytest.mark.parametrize("condensed", [False, True])
def test_negative_rounding_errors_are_read_as_zero(method, dtype, distinct_count, condensed):
    points = np.random.default_rng(0).random((distinct_count, 7)).astype(dtype).repeat(3, axis=0)
    distances = 1 - cosine_similarity(points)
    distances[0, 1] = -np.finfo(dtype).eps
    upper = squareform(distances, checks=False)
    passed = upper if condensed else distances
    original = passed.copy()
    tree = pk.linkage(distances=passed, method=method)
    assert_array_equal(tree.matrix, pk.linkage(distances=np.maximum(upper, 0), method=method).matrix)
    assert tree.heights[0] == 0
    assert_array_equal(passed, original)


@pytest.mark.parametrize("scale", [1e-20, 1e-10, 1, 1e20])
def test_a_negative_distance_raises_at_any_scale(scale):
    with pytest.raises(ValueError, match="cannot be negative"):
        pk.linkage(distances=np.array([1, -1e-6, 3]) * scale)


@pytest.mark.parametrize("triangle", [np.triu, np.tril])
def test_the_hint_for_a_triangular_matrix_keeps_its_distances(triangle):
    with pytest.raises(ValueError, match=r"pass D \+ D\.T\.$"):
        pk.linkage(distances=triangle(squareform([1.0, 2.0, 3.0])))
