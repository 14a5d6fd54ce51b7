from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probkit as pk
from tests.plot.inspection import get_scatter_points, get_strings


@pytest.mark.parametrize("skip", [0, 2])
def test_history_has_a_line_for_each_restart_and_the_best_on_top(skip, kmeans):
    ax = pk.plot.history(kmeans, skip=skip)
    drawn = [line.get_xydata().tolist() for line in ax.lines]
    expected = [[[step, value] for step, value in enumerate(run.history)][skip:] for run in kmeans.runs_]
    assert sorted(drawn) == sorted(expected)
    assert_array_equal(ax.lines[-1].get_ydata(), kmeans.history_[skip:])
    assert {"best of 12 runs", "k-means objective J"} <= set(get_strings(ax))


def test_history_takes_one_restart_or_a_network_and_names_a_prior(kmeans):
    assert len(pk.plot.history(kmeans.runs_[0].model).lines) == 1
    net = pk.BayesNet.from_edges([("a", "b")]).fit({"a": [0, 1, 1, None], "b": [0, 1, 0, 1]})
    assert_array_equal(pk.plot.history(net).lines[-1].get_ydata(), net.history_)
    for pseudocount, label in ((0, "log-likelihood"), (1, "log-likelihood + log prior")):
        model = pk.Mixture(pk.Multinomial(pseudocount=pseudocount), 1).fit([[1, 2], [3, 0]])
        assert pk.plot.history(model).get_ylabel() == label
    with pytest.raises(ValueError, match="skip=999 leaves nothing"):
        pk.plot.history(kmeans, skip=999)


def test_the_rand_index_is_the_fraction_of_labelled_pairs_that_agree(kmeans, blobs):
    labels = [None if row % 3 else "abc"[group] for row, group in enumerate(blobs[1])]
    pairs, expected = list(combinations(range(0, 120, 3), 2)), []
    for run in kmeans.runs_:
        found = run.model.labels_
        expected.append(
            [run.objective, np.mean([(labels[a] == labels[b]) == (found[a] == found[b]) for a, b in pairs])]
        )
    assert_allclose(get_scatter_points(pk.plot.rand_index(kmeans, blobs[0], labels))[0], expected)


def test_the_adjusted_index_of_unrelated_labels_is_near_zero(kmeans, blobs):
    ax = pk.plot.rand_index(kmeans, blobs[0], np.arange(120) % 10, adjusted=True)
    assert np.abs(get_scatter_points(ax)[0][:, 1]).max() < 0.05


@pytest.mark.parametrize("scale", ["linear", "sqrt", "log"])
def test_a_sweep_marks_its_knee_on_every_scale(scale, blobs):
    result = pk.sweep(pk.KMeans(random_state=0), blobs[0], range(1, 7))
    ax = pk.plot.sweep(result, scale=scale)
    assert_array_equal(ax.lines[0].get_xydata(), np.c_[1:7, result.table["objective"]])
    assert [ring.tolist() for ring in get_scatter_points(ax)] == [[[3, result.models[3].inertia_]]]
    assert "knee at 3" in get_strings(ax)
    low, middle, high = ax.transData.transform([(1, 100), (1, 400), (1, 1600)])[:, 1]
    assert (high - middle) / (middle - low) == pytest.approx({"linear": 4, "sqrt": 2, "log": 1}[scale])


def test_every_other_column_of_a_sweep_marks_its_own_best_size(blobs):
    result = pk.sweep(
        pk.Mixture(pk.Gaussian(), n_init=2, random_state=0), blobs[0], range(1, 5), labels=blobs[1]
    )
    for column in result.table.keys() - {"size", "objective"}:
        best = 1 + (np.argmin if column in ("bic", "aic") else np.argmax)(result.table[column])
        assert [text.get_text() for text in pk.plot.sweep(result, column).texts] == [f"best at {best}"]
    with pytest.raises(ValueError, match="negative values"):
        pk.plot.sweep(result, scale="log")
    with pytest.raises(ValueError, match=r"'bic'.*got 'silhouette'"):
        pk.plot.sweep(result, "silhouette")
