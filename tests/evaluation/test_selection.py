import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import metrics
from sklearn.exceptions import ConvergenceWarning

import probkit as pk


def generate_three_blobs(n_rows=300):
    labels = np.arange(n_rows) % 3
    return np.random.default_rng(0).normal(size=(n_rows, 2)) + 12 * np.eye(3)[labels, :2], labels


def generate_two_regimes(n_rows=600):
    truth = pk.HMM(pk.Poisson(rates=[2, 15]), start=[0.5, 0.5], transitions=[[0.9, 0.1], [0.1, 0.9]])
    return truth.sample(n_rows, random_state=0)


@pytest.mark.parametrize(("name", "knees"), [("hw3-cluster", [5]), ("hw3-cluster2", [3, 9])])
def test_knees_of_the_reference_sets(shared, name, knees):
    X = np.loadtxt(shared / "points" / f"{name}.csv", delimiter=",")
    assert pk.sweep(pk.KMeans(random_state=0), X, sizes=range(1, 16)).knees == knees


@pytest.mark.parametrize("width", [1, 2, 10])
@pytest.mark.parametrize("n_rows", [40, 500])
def test_one_gaussian_blob_has_no_knee(n_rows, width):
    X = np.random.default_rng(0).normal(size=(n_rows, width))
    assert pk.sweep(pk.KMeans(random_state=0), X).knees == []


def test_a_perfect_fit_is_a_knee():
    with pytest.warns(ConvergenceWarning, match="fewer distinct"):
        result = pk.sweep(pk.KMeans(random_state=0), np.eye(3).repeat(5, axis=0), range(1, 6))
    assert (result.knees, result.best_size) == ([3], 3)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_kmeans_scores_match_scikit_learn(form):
    X, labels = generate_three_blobs()
    result = pk.sweep(pk.KMeans(random_state=0), form(X), [4, 1, 3, 2], labels=np.array(list("abc"))[labels])
    table = pd.DataFrame(result.table).set_index("size")
    assert np.isnan(table.silhouette[1])
    for size in 2, 3, 4:
        found = result.models[size].labels_
        scores = (
            metrics.silhouette_score(X, found),
            metrics.rand_score(labels, found),
            metrics.adjusted_rand_score(labels, found),
        )
        assert_allclose(table.loc[size], [pk.KMeans(size, random_state=0).fit(X).inertia_, *scores])
    assert result.best is result.models[3]
    assert str(result).endswith("Best by silhouette: 3. Knees: 3.")


def test_the_sampled_silhouette_is_near_the_whole_one():
    X, _ = generate_three_blobs(6000)
    result = pk.sweep(pk.KMeans(random_state=0), X, [3])
    assert_allclose(result.table["silhouette"], metrics.silhouette_score(X, result.best.labels_), atol=0.005)


def test_zero_weight_rows_and_missing_labels_are_not_scored():
    X, labels = generate_three_blobs()
    plain = pk.sweep(pk.KMeans(random_state=0), X, [3], labels=labels)
    padded = pk.sweep(
        pk.KMeans(random_state=0),
        np.vstack([X, [[99, 99]]]),
        [3],
        labels=[*labels, None],
        sample_weight=[1] * 300 + [0],
    )
    assert_allclose(pd.DataFrame(padded.table), pd.DataFrame(plain.table))


@pytest.mark.parametrize("model", [pk.KMeans(random_state=0), pk.Mixture(pk.Gaussian(), random_state=0)])
def test_weights_score_as_repeated_rows(model):
    X, labels = generate_three_blobs(90)
    weights = np.random.default_rng(0).integers(4, size=90)
    labels[:20] = 0
    weighted = pk.sweep(model, X, [1, 3], labels=labels, sample_weight=weights, held_out=0)
    repeated = pk.sweep(model, X.repeat(weights, axis=0), [1, 3], labels=labels.repeat(weights), held_out=0)
    assert_allclose(pd.DataFrame(weighted.table), pd.DataFrame(repeated.table), atol=1e-12)


@pytest.mark.parametrize("weight", [1e-200, 1 / 300])
def test_equal_weights_below_one_change_no_index(weight):
    X, labels = generate_three_blobs()
    plain, light = (
        pk.sweep(pk.KMeans(random_state=0), X, [2, 3], labels=labels, sample_weight=each).table
        for each in (None, weight)
    )
    for name in "silhouette", "rand", "adjusted_rand":
        assert_allclose(light[name], plain[name])


def test_a_sequences_weight_counts_in_the_rand_index():
    X, states = generate_two_regimes()
    states[:100] = 0
    model = pk.HMM(pk.Poisson(), state_names=["calm", "busy"], random_state=0)
    result = pk.sweep(model, X, [2], labels=states, lengths=[200] * 3, sequence_weight=[2, 0, 1])
    copies = np.repeat([2, 0, 1], 200)
    found = result.best.predict(X, lengths=[200] * 3).repeat(copies)
    assert_allclose(result.table["adjusted_rand"], metrics.adjusted_rand_score(states.repeat(copies), found))


@pytest.mark.parametrize("labels", [[0] * 6, range(6), [0, 0, 1, 1, 2, 2], [0, *[None] * 5]])
def test_rand_indices_of_extreme_classes_match_scikit_learn(labels):
    known = np.array([label is not None for label in labels])
    result = pk.sweep(pk.KMeans(random_state=0), generate_three_blobs(6)[0], range(1, 7), labels=list(labels))
    for name, index in ("rand", metrics.rand_score), ("adjusted_rand", metrics.adjusted_rand_score):
        expected = [index(labels[: known.sum()], each.labels_[known]) for each in result.models.values()]
        assert_allclose(result.table[name], expected, atol=1e-12)


@pytest.mark.parametrize("light", [0, 1e-9])
def test_the_silhouette_finds_the_few_rows_that_carry_the_weight(light):
    X, _ = generate_three_blobs(60_000)
    weights = np.where(np.arange(60_000) < 30, 100, light)
    result = pk.sweep(pk.KMeans(random_state=0), X, [3], sample_weight=weights)
    copies = X[:30].repeat(100, axis=0)
    expected = metrics.silhouette_score(copies, result.best.predict(copies))
    assert_allclose(result.table["silhouette"], expected, atol=0.005)


def test_a_mixture_is_chosen_by_its_own_criteria():
    X, labels = generate_three_blobs()
    result = pk.sweep(pk.Mixture(pk.Gaussian(), random_state=0), X, range(1, 6), labels=labels)
    for column, method in ("objective", "log_likelihood"), ("bic", "bic"), ("aic", "aic"):
        assert_array_equal(
            result.table[column], [getattr(model, method)(X) for model in result.models.values()]
        )
    assert (result.best_size, result.knees, result.table["adjusted_rand"][2]) == (3, [3], 1)
    assert result.table["held_out"][2] > result.table["held_out"][:2].max()


def test_a_held_out_row_is_scored_by_a_fit_to_the_others():
    counts, weights = np.array([1, 4, 9, 16, 25]), np.array([1.0, 2, 3, 4, 5])
    rates = (weights @ counts - weights * counts) / (weights.sum() - weights)
    result = pk.sweep(pk.Mixture(pk.Poisson()), counts, [1], sample_weight=weights)
    assert np.isclose(result.table["held_out"], weights * stats.poisson.logpmf(counts, rates)).sum() == 1


@pytest.mark.parametrize("layout", [{"lengths": [3, 2]}, {"groups": list("aaabb")}])
def test_whole_sequences_are_held_out(layout):
    first, second = np.array([1, 2, 4]), np.array([10, 14])
    either = [stats.poisson.logpmf(a, b.mean()).sum() for a, b in ((first, second), (second, first))]
    result = pk.sweep(pk.HMM(pk.Poisson()), np.concatenate([first, second]), [1], **layout)
    assert np.isclose(result.table["held_out"], either).sum() == 1


def test_the_end_of_a_single_sequence_is_scored_given_its_beginning():
    X, states = generate_two_regimes()
    inputs = np.arange(600) % 2
    result = pk.sweep(
        pk.HMM(pk.Poisson(), random_state=0), X, [1, 2], labels=states, inputs=inputs, criterion="held_out"
    )
    early = pk.HMM(pk.Poisson(), 2, random_state=0).fit(X[:480], inputs=inputs[:480])
    expected = early.log_likelihood(X, inputs=inputs) - early.log_likelihood(X[:480], inputs=inputs[:480])
    assert_allclose(result.table["held_out"][1], expected, rtol=1e-5)
    assert result.best_size == 2
    assert result.table["adjusted_rand"][1] > 0.95


@pytest.mark.parametrize(
    ("make", "X"),
    [
        (lambda **options: pk.HMM(pk.Categorical(**options)), list("abababbaz")),
        (lambda **options: pk.Mixture(pk.Multinomial(**options)), 2 * np.eye(5)),
    ],
)
def test_a_symbol_seen_only_in_the_held_out_part_needs_a_pseudocount(make, X):
    result = pk.sweep(make(), X, [1, 2], criterion="held_out")
    assert (result.table["held_out"] == -np.inf).all()
    with pytest.raises(ValueError, match="pseudocount"):
        _ = result.best
    assert np.isfinite(pk.sweep(make(pseudocount=1), X, [1]).table["held_out"]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": 5}, "sizes must list"),
        ({"sizes": []}, "sizes must list"),
        ({"sizes": [0, 1]}, "at least 1; got 0"),
        ({"sizes": [2, 301]}, "n_clusters=301"),
        ({"criterion": "bic"}, "one of 'silhouette'"),
        ({"labels": [1, 2]}, "each of the 300 rows"),
        ({"held_out": 1}, "below 1"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        pk.sweep(pk.KMeans(), generate_three_blobs()[0], **options)


def test_only_models_with_a_size_are_swept():
    with pytest.raises(TypeError, match="KMeans, a Mixture or an HMM"):
        pk.sweep(pk.KMeans, generate_three_blobs()[0])


@pytest.mark.parametrize("kind", [pk.Mixture, pk.HMM])
def test_a_size_that_collapses_onto_one_row_does_not_win(kind):
    values = np.r_[np.random.default_rng(0).normal(size=100), 1e6]
    with pytest.warns(UserWarning, match="collapsed"):
        result = pk.sweep(kind(pk.Gaussian(), random_state=0), values, [1, 2], held_out=0)
    assert result.models[2].bic(values) < result.table["bic"][0]
    assert np.isnan(result.table["bic"][1])
    assert result.best_size == 1


@pytest.mark.parametrize("scale", [1 / 600, 7.3])
def test_relative_weights_count_as_mean_one_in_every_criterion(scale):
    X, _ = generate_two_regimes()
    model = pk.Mixture(pk.Poisson(), random_state=0)
    plain, weighted = (pk.sweep(model, X, [1, 2], sample_weight=w) for w in (None, np.full(600, scale)))
    for name in "bic", "aic", "held_out":
        assert_allclose(weighted.table[name], plain.table[name], rtol=1e-6)


@pytest.mark.parametrize("layout", ["list", "3-D array", "group_column"])
def test_every_layout_of_sequences_gives_the_same_table(layout):
    X, states = generate_two_regimes()
    model, weights = pk.HMM(pk.Poisson(), random_state=0), np.array([1, 2, 3, 1, 2, 1])
    expected = pk.sweep(model, X, [1, 2], labels=states, lengths=[100] * 6, sequence_weight=weights)
    if layout == "group_column":
        X = pd.DataFrame({"id": np.repeat(list("abcdef"), 100), "count": X})
        model.set_params(group_column="id")
        states, weights = pd.Series(states)[::-1], pd.Series(weights, list("abcdef"))[::-1]
    else:
        X, states = X.reshape(6, 100, 1), states.reshape(6, 100)
        if layout == "list":
            X, states = list(X), list(states)
    result = pk.sweep(model, X, [1, 2], labels=states, sequence_weight=weights)
    assert_allclose(pd.DataFrame(result.table), pd.DataFrame(expected.table))


def test_labels_and_weights_are_aligned_with_a_shuffled_frame():
    X, labels = generate_three_blobs()
    shuffled, weights = pd.DataFrame(X).sample(frac=1, random_state=0), 1 + np.arange(300) % 4
    model, order = pk.Mixture(pk.Gaussian(), random_state=0), shuffled.index
    result = pk.sweep(model, shuffled, [2, 3], labels=pd.Series(labels), sample_weight=pd.Series(weights))
    expected = pk.sweep(model, shuffled, [2, 3], labels=labels[order], sample_weight=weights[order])
    assert_allclose(pd.DataFrame(result.table), pd.DataFrame(expected.table))
