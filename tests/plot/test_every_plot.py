"""What every plot promises: its axes, its labels, its colours, and users' text as typed."""

import io
from itertools import combinations

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot as plt
from matplotlib.colors import to_rgb

import probkit as pk
from tests.plot.inspection import get_strings, get_texts

#: As a formula the first cannot be parsed, and the second would lose its dollars.
NAMES = [r"_$\bad{$", "$5 to $10"]


@pytest.fixture(scope="module")
def cases():
    """For each plot: its arguments, its keywords, and the names that it must show."""
    rng = np.random.default_rng(0)
    groups = np.repeat([0, 1], 20)
    X = {name: 6 * groups + rng.normal(size=40) for name in NAMES}
    one = {NAMES[0]: X[NAMES[0]]}
    kmeans = pk.KMeans(2, init="random", n_init=3, random_state=0).fit(X)
    mixture = pk.Mixture(pk.Gaussian(), component_names=NAMES, random_state=0).fit(X)
    halves = {"weights": [0.5, 0.5], "component_names": NAMES}
    hmm = pk.HMM(
        pk.Gaussian([0, 6], [1, 1]), start=[0.5, 0.5], transitions=np.full((2, 2), 0.5), state_names=NAMES
    )
    net = pk.BayesNet(
        {NAMES[0]: pk.Node(NAMES, [0.3, 0.7]), "b": pk.Node([0, 1], [[0.1, 0.9], [0.6, 0.4]], NAMES[:1])}
    )
    label = f"P({NAMES[0]} = {NAMES[1]})"
    return {
        "history": ([kmeans], {}, []),
        "restarts": ([kmeans, X], {}, NAMES),
        "clusters": ([mixture, X], {}, NAMES),
        "sweep": ([pk.sweep(pk.KMeans(random_state=0), X, range(1, 5))], {}, []),
        "rand_index": ([kmeans, X, groups], {}, []),
        "centers": ([mixture, (1, 2)], {}, [f"component {name}" for name in NAMES]),
        "dendrogram": ([pk.linkage([0, 1])], {"names": NAMES}, NAMES),
        "top_words": (
            [pk.Mixture(pk.Multinomial([[0.2, 0.8], [0.6, 0.4]]), **halves), None, NAMES],
            {},
            NAMES,
        ),
        "density": ([pk.Mixture(pk.Gaussian([0, 6], [1, 1]), **halves), one], {}, NAMES[:1]),
        "states": ([hmm, one], {}, NAMES),
        "transitions": ([hmm], {}, NAMES),
        "network": ([net], {}, NAMES),
        "sensitivity": ([net.sensitivity({NAMES[0]: NAMES[1]})], {}, [label]),
    }


PLOTS = [name for name in pk.plot.__all__ if name != "COLORS"]


@pytest.mark.parametrize("name", PLOTS)
def test_it_draws_on_the_given_axes_with_labels_and_changes_no_setting(name, cases):
    arguments, keywords, _ = cases[name]
    figure, (user_axes, other) = plt.subplots(1, 2)
    before, untouched = dict(matplotlib.rcParams), other.get_children()
    assert getattr(pk.plot, name)(*arguments, **keywords, ax=user_axes) is user_axes
    assert user_axes.has_data()
    assert name == "network" or (user_axes.get_xlabel() and user_axes.get_ylabel())
    assert (plt.get_fignums(), other.get_children()) == ([figure.number], untouched)
    assert dict(matplotlib.rcParams) == before


@pytest.mark.parametrize("name", PLOTS)
def test_users_text_reaches_the_file_as_typed(name, cases):
    arguments, keywords, expected = cases[name]
    ax = getattr(pk.plot, name)(*arguments, **keywords)
    assert set(expected) <= set(get_strings(ax))
    assert not [text for text in get_texts(ax) if "$" in text.get_text() and text.get_parse_math()]
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.StringIO(), format="svg")
    assert all(f">{text}</text>" in svg.getvalue() for text in expected)


@pytest.mark.parametrize("name", PLOTS)
def test_a_wrong_first_argument_is_rejected_before_a_figure_opens(name, cases):
    arguments, keywords, _ = cases[name]
    with pytest.raises((TypeError, ValueError), match=r"first argument|labels must"):
        getattr(pk.plot, name)(np.zeros((3, 3)), *arguments[1:], **keywords)
    assert not plt.get_fignums()


def test_an_array_of_axes_is_rejected(kmeans):
    with pytest.raises(TypeError, match=r"axes\[0\]"):
        pk.plot.history(kmeans, ax=plt.subplots(1, 2)[1])


#: Machado, Oliveira and Fernandes' matrices for complete dichromacy, on linear RGB.
VISION = {
    "normal": np.eye(3),
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritan": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}


def compute_min_color_distance(colors, vision):
    """The smallest CIELAB distance between two of the colours."""
    rgb = np.array([to_rgb(color) for color in colors])
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    to_xyz = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
    x, y, z = np.cbrt((linear @ np.transpose(vision)).clip(0, 1) @ to_xyz.T / to_xyz.sum(axis=1)).T
    return min(
        np.linalg.norm(a - b) for a, b in combinations(np.c_[116 * y, 500 * (x - y), 200 * (y - z)], 2)
    )


@pytest.mark.parametrize("vision", VISION)
def test_colors_are_distinguishable_under_color_blindness(vision):
    assert compute_min_color_distance(pk.plot.COLORS, VISION[vision]) > 15


def test_color_distance_detects_red_green_confusion():
    assert compute_min_color_distance(["tab:red", "tab:green"], VISION["deutan"]) < 15
