import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probkit as pk
from probkit.plot.points import MAX_POINTS
from tests.plot.inspection import get_scatter_points, get_strings


def test_restarts_show_the_data_in_grey_and_every_centre_in_black(kmeans, blobs):
    ax = pk.plot.restarts(kmeans, blobs[0], columns=(2, 0))
    assert_array_equal(get_scatter_points(ax)[0], blobs[0][:, [2, 0]])
    assert_array_equal(
        get_scatter_points(ax)[1], np.vstack([run.model.cluster_centers_[:, [2, 0]] for run in kmeans.runs_])
    )
    grey, black = (collection.get_facecolor()[0, :3] for collection in ax.collections)
    assert (np.ptp(grey), black.max()) == (0, 0)
    assert grey[0] > 0.5


def test_each_scatter_holds_one_cluster_whether_dense_or_sparse(kmeans, blobs):
    for X in (blobs[0], sparse.csr_array(blobs[0])):
        *groups, centers = get_scatter_points(pk.plot.clusters(kmeans, X))
        assert_array_equal(np.vstack(groups), blobs[0][np.argsort(kmeans.labels_, kind="stable"), :2])
        assert_allclose(centers, [group.mean(axis=0) for group in groups])


def test_a_frame_in_another_order_keeps_each_centre_on_its_cluster(blobs):
    frame = pd.DataFrame(blobs[0], columns=["a", "b", "c"])
    ax = pk.plot.clusters(pk.KMeans(3, random_state=0).fit(frame), frame[["c", "a", "b"]], columns=["c", "b"])
    *groups, centers = get_scatter_points(ax)
    assert_allclose(centers, [group.mean(axis=0) for group in groups])
    assert_array_equal(np.sort(np.vstack(groups)[:, 0]), np.sort(frame["c"]))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("c", "b")


@pytest.mark.parametrize("kind", ["full", "diag", "tied", "spherical"])
def test_ellipses_lie_at_one_and_two_mahalanobis_distances(kind, blobs):
    X = blobs[0] @ [[1, 0, 0.8], [0, 1, 0], [0.3, 0, 2]]
    mixture = pk.Mixture(pk.Gaussian(covariance_type=kind), 3, random_state=0).fit(X)
    ax, family = pk.plot.clusters(mixture, X, columns=(0, 2)), mixture.components_
    circle = np.c_[np.cos(np.arange(7)), np.sin(np.arange(7))]
    assert len(ax.patches) == 6
    for index, ellipse in enumerate(ax.patches):
        offsets = ellipse.get_patch_transform().transform(circle) - family.means[index // 2, ::2]
        precision = np.linalg.inv(family.component_covariances[index // 2, ::2, ::2])
        assert_allclose(np.einsum("ni,ij,nj->n", offsets, precision, offsets), (1 + index % 2) ** 2)


def test_labels_may_be_text_or_missing_and_incomplete_rows_are_counted():
    ax = pk.plot.clusters(["b", None, "a", "a"], [[0, 0], [1, 1], [2, 2], [3, np.nan]])
    assert [group.tolist() for group in get_scatter_points(ax)] == [[[1, 1]], [[2, 2]], [[0, 0]]]
    assert {"a", "b", "3 of 4 rows shown"} <= set(get_strings(ax))


def test_an_agglomerative_model_gives_its_labels(blobs):
    groups = get_scatter_points(pk.plot.clusters(pk.Agglomerative(3).fit(blobs[0]), blobs[0]))
    assert_array_equal(np.vstack(groups), blobs[0][:, :2])


def test_beyond_eight_clusters_each_has_its_own_style_and_name_and_neighbours_differ_in_colour():
    points = np.random.default_rng(0).permutation([(x, y) for x in range(6) for y in range(6)])
    ax = pk.plot.clusters([f"_${index}$" for index in range(10, 46)], points)
    colors = [tuple(dot.get_facecolor()[0]) for dot in ax.collections]
    assert (
        len(
            {
                (color, dot.get_paths()[0].vertices.tobytes())
                for color, dot in zip(colors, ax.collections, strict=True)
            }
        )
        == 36
    )
    assert [(text.get_text(), text.get_parse_math()) for text in ax.texts] == [
        (f"_${index}$", False) for index in range(10, 46)
    ]
    neighbours = np.argwhere(np.abs(points[:, None] - points).sum(axis=2) == 1)
    assert all(colors[a] != colors[b] for a, b in neighbours)


def test_large_data_is_subsampled_but_keeps_its_extremes_and_a_tiny_cluster():
    X, labels = np.random.default_rng(0).normal(size=(500_000, 2)), np.zeros(500_000, int)
    labels[:3] = 1
    ax = pk.plot.clusters(labels, X)
    many, few = get_scatter_points(ax)
    assert 0.9 * MAX_POINTS < len(many) < 1.1 * MAX_POINTS
    assert_array_equal(few, X[:3])
    assert_array_equal([many.min(axis=0), many.max(axis=0)], [X.min(axis=0), X.max(axis=0)])
    assert f"{len(many) + 3:,} of 500,000 rows shown" in get_strings(ax)


def test_invalid_arguments_are_named(kmeans, blobs):
    X = blobs[0]
    with pytest.raises(ValueError, match=r"no column 7. Its columns are 0, 1, 2"):
        pk.plot.clusters(kmeans, X, columns=(0, 7))
    with pytest.raises(ValueError, match="must name two columns"):
        pk.plot.restarts(kmeans, X, columns="ab")
    with pytest.raises(ValueError, match="needs two columns"):
        pk.plot.clusters(blobs[1], X[:, 0])
    with pytest.raises(ValueError, match="1,001 clusters"):
        pk.plot.clusters(np.arange(1001), np.zeros((1001, 2)))
    with pytest.raises(TypeError, match="no keyword 'colour'"):
        pk.plot.clusters(blobs[1], X, colour="red")
    with pytest.raises(NotFittedError, match="Call fit"):
        pk.plot.restarts(pk.KMeans(), X)


def test_a_pipelines_clusters_are_drawn_in_the_datas_own_units(blobs):
    pipeline = make_pipeline(StandardScaler(), pk.KMeans(3, random_state=0)).fit(X := blobs[0])
    order = np.argsort(pipeline.predict(X), kind="stable")
    assert_array_equal(np.vstack(get_scatter_points(pk.plot.clusters(pipeline, X))), X[order, :2])
