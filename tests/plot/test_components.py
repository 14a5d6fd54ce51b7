import numpy as np
import pytest
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probkit as pk
from tests.plot.inspection import get_texts


def test_centres_fill_their_images_row_by_row_on_one_scale():
    means = np.arange(72.0).reshape(12, 6)
    model = pk.KMeans(12, init=means).fit(means)
    images = pk.plot.centers(model, (2, 3)).images
    assert_array_equal([image.get_array() for image in images], means.reshape(12, 2, 3))
    assert {image.get_clim() for image in images} == {(0, 71)}
    assert len({tuple(image.get_extent()) for image in images}) == 12
    with pytest.raises(ValueError, match=r"6 values.*shape=\(height, width\)"):
        pk.plot.centers(model)


def test_a_mixture_shows_its_means_as_squares():
    probs = np.linspace(0.1, 0.8, 8).reshape(2, 4)
    images = pk.plot.centers(pk.Mixture(pk.Bernoulli(probs), weights=[0.5, 0.5])).images
    assert_allclose([image.get_array() for image in images], probs.reshape(2, 2, 2))


@pytest.mark.parametrize("by", ["probability", "association"])
def test_words_are_listed_in_order_on_bars_in_proportion_to_their_scores(by):
    rng, vocabulary = np.random.default_rng(0), [f"w{index}" for index in range(9)]
    mixture = pk.Mixture(pk.Multinomial(rng.dirichlet(np.ones(9), 12)), weights=np.full(12, 1 / 12))
    counts = rng.poisson(2, (30, 9))
    ax = pk.plot.top_words(mixture, counts, vocabulary, 3, by)
    lists, scores = (
        pk.text.top_words(mixture, counts, vocabulary, 3, by),
        pk.text.word_scores(mixture, counts, by),
    )
    assert [text.get_text() for text in ax.texts] == [
        word for k, row in enumerate(lists) for word in (str(k), *row)
    ]
    expected = np.array([scores[k, vocabulary.index(word)] for k, row in enumerate(lists) for word in row])
    widths = np.array([bar.get_width() for bar in ax.patches])
    assert_allclose(widths / widths.max(), expected / expected.max())


@pytest.mark.parametrize("inches", [2, 12])
def test_a_long_word_stays_in_its_column_at_any_size_of_figure(inches):
    mixture = pk.Mixture(pk.Multinomial([[0.2, 0.8], [0.6, 0.4]]), weights=[0.5, 0.5])
    ax = pk.plot.top_words(mixture, None, ["w" * 40, "a"], ax=plt.subplots(figsize=(inches, 3))[1])
    ax.figure.canvas.draw()
    for text in (text for text in get_texts(ax) if text.get_text() == "w" * 40):
        (left, _), (right, _) = ax.transData.inverted().transform(text.get_window_extent())
        assert int(left) == int(right)


def test_the_curves_are_the_weighted_densities_and_their_sum():
    mixture = pk.Mixture(pk.Gaussian([0, 4], [1, 4]), weights=[0.3, 0.7])
    total, *parts = pk.plot.density(mixture, [*mixture.sample(200, 0)[0], np.nan]).lines
    x = total.get_xdata()
    expected = [0.3 * stats.norm.pdf(x), 0.7 * stats.norm.pdf(x, 4, 2)]
    assert_allclose([part.get_ydata() for part in parts], expected, atol=1e-12)
    assert_allclose(total.get_ydata(), sum(expected))


def test_counts_are_drawn_at_integers_over_bins_that_hold_them_all():
    mixture = pk.Mixture(pk.Poisson([3, 20]), weights=[0.5, 0.5])
    counts = mixture.sample(200, 0)[0]
    ax = pk.plot.density(mixture, counts)
    x, y = ax.lines[0].get_data()
    assert_allclose(y, (stats.poisson.pmf(x, 3) + stats.poisson.pmf(x, 20)) / 2)
    edges = ax.patches[0].get_data().edges
    assert edges[0] < counts.min() < counts.max() < edges[-1]
    assert set(edges % 1) == {0.5}
