import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import PolyCollection
from matplotlib.dates import date2num
from numpy.testing import assert_allclose, assert_array_equal

import probkit as pk
from probkit.plot.sequences import MAX_STEPS
from tests.plot.inspection import get_strings

STICKY = {"start": [0.5, 0.5], "transitions": [[0.9, 0.1], [0.2, 0.8]]}
LEVELS = pk.HMM(pk.Gaussian([0, 10], [1, 1]), **STICKY, state_names=["low", "high"])


def get_ribbon_spans(ax, n_states=2):
    """For each state, the (left, right) of its spans."""
    shades = [shade for shade in ax.collections if type(shade) is PolyCollection][1::2]
    assert len(shades) == n_states
    return [
        [(path.vertices[:, 0].min(), path.vertices[:, 0].max()) for path in shade.get_paths()]
        for shade in shades
    ]


def test_shades_follow_the_path_and_change_halfway_between_rows():
    ax = pk.plot.states(LEVELS, [0, 0, 10, 10, 0], time=[0, 2, 4, 10, 12])
    assert get_ribbon_spans(ax) == [[(-1, 3), (11, 13)], [(3, 11)]]
    assert [text.get_text() for text in ax.get_legend().texts] == ["low", "high"]


def test_the_line_breaks_at_a_missing_value_and_between_sequences():
    ax = pk.plot.states(LEVELS, [0, np.nan, 1, 10, 11], groups=list("aaabb"))
    assert_array_equal(ax.lines[0].get_ydata(), [0, np.nan, 1, np.nan, 10, 11])
    assert ax.collections[0].get_segments()[0][0, 0] == 2.5


def test_a_series_of_dates_and_one_of_values_label_their_axes():
    days = pd.Series(pd.date_range("2020-01-01", periods=3), name="day")
    ax = pk.plot.states(LEVELS, pd.Series([0, 10, 10], name="level"), time=days)
    assert_allclose(ax.lines[0].get_xdata(), date2num(days))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("day", "level")


def test_symbols_are_named_on_the_axis():
    hmm = pk.HMM(pk.Categorical([[0.9, 0.1], [0.1, 0.9]], ["$a$", "_b"]), **STICKY)
    ax = pk.plot.states(hmm, ["_b", "$a$", None])
    assert_array_equal(ax.lines[0].get_ydata(), [1, 0, np.nan])
    assert [(tick.get_text(), tick.get_parse_math()) for tick in ax.get_yticklabels()] == [
        ("$a$", False),
        ("_b", False),
    ]


def test_a_long_series_keeps_its_spikes_and_its_regimes_in_few_vertices():
    x = np.repeat([0.0, 10.0], 200_000)
    x[1234] = -4
    ax = pk.plot.states(LEVELS, x)
    envelope = ax.collections[0].get_paths()[0].vertices
    assert len(envelope) < 3 * MAX_STEPS
    assert (envelope[:, 1].min(), envelope[:, 1].max()) == (-4, 10)
    assert get_ribbon_spans(ax) == [[(-0.5, 199_999.5)], [(199_999.5, 399_999.5)]]


def test_beyond_eight_states_each_still_has_its_own_style():
    hmm = pk.HMM(pk.Poisson(np.arange(1, 21)), start=np.full(20, 0.05), transitions=np.full((20, 20), 0.05))
    keys = pk.plot.states(hmm, [3]).get_legend().get_patches()
    assert len({(key.get_facecolor(), key.get_hatch()) for key in keys}) == 20


def test_time_must_increase():
    with pytest.raises(ValueError, match=r"time\[2\].*later than the one before"):
        pk.plot.states(LEVELS, [0, 0, 0], time=[1, 3, 2])


def test_transitions_run_from_row_to_column_and_only_exact_ones_show_as_0_and_1():
    table = [[1 - 1e-9, 1e-9, 0], [0.25, 0.75, 0], [0, 0, 1]]
    ax = pk.plot.transitions(pk.HMM(pk.Poisson(), transitions=table))
    assert_allclose(ax.images[0].get_array(), table)
    cells = {text.get_position()[::-1]: text.get_text() for text in ax.texts}
    assert [cells[0, 0], cells[0, 1], cells[0, 2], cells[1, 0], cells[2, 2]] == [
        ">0.99",
        "<0.01",
        "0",
        "0.25",
        "1",
    ]


def test_an_input_is_chosen_by_name():
    rng = np.random.default_rng(0)
    hmm = pk.HMM(pk.Poisson([2, 9]), max_iter=2, tol=0).fit(
        rng.poisson(5, 50), inputs=rng.choice(["up", "down"], 50)
    )
    ax = pk.plot.transitions(hmm, input="up")
    assert_allclose(ax.images[0].get_array(), hmm.transitions_[hmm.input_symbols_.index("up")])
    assert "probability, for input up" in get_strings(ax)
    with pytest.raises(ValueError, match="'down', 'up'; got None"):
        pk.plot.transitions(hmm)
    with pytest.raises(ValueError, match="has no inputs"):
        pk.plot.transitions(LEVELS, input=0)


@pytest.mark.parametrize("layout", ["list", "group_column"])
def test_states_plots_sequences_in_any_layout(layout):
    values = np.array([0.0, 0.1, 5.0, 5.1, 0.2, 5.2])
    X = [values[:4], values[4:]] if layout == "list" else {"id": [0, 0, 0, 0, 1, 1], "value": values}
    settings = {"start": [0.5, 0.5], "transitions": np.full((2, 2), 0.5)}
    hmm = pk.HMM(pk.Gaussian([0, 5], [1, 1]), group_column=None if layout == "list" else "id", **settings)
    (line,) = pk.plot.states(hmm, X).lines
    np.testing.assert_array_equal(line.get_ydata(), np.insert(values, 4, np.nan))


def test_labelled_transitions_are_drawn_under_their_labels():
    frame = pd.DataFrame([[0.9, 0.1], [0.4, 0.6]], ["busy", "calm"], ["busy", "calm"])
    ax = pk.plot.transitions(pk.HMM(pk.Poisson(), transitions=frame, state_names=["calm", "busy"]))
    assert [label.get_text() for label in ax.get_yticklabels()] == ["calm", "busy"]
    assert_allclose(ax.images[0].get_array(), [[0.6, 0.4], [0.1, 0.9]])
