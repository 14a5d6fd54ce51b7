import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import probkit as pk
from tests.bayesnet import naive

SOURCE = naive.create_star(4, (0.2, 0.7), (0.3, 0.8))


def create_unfitted():
    return pk.BayesNet.from_edges(SOURCE.edges, states={"H": ["a", "b", "c"]})


def sample_children(seed=0):
    columns = SOURCE.sample(300, random_state=seed)
    return naive.mask_values({child: columns[child] for child in range(4)}, np.random.default_rng(0), 0.1)


def assert_same_fit(actual, expected):
    assert actual.nodes == expected.nodes
    assert_array_equal(actual.history_, expected.history_)
    for actual_run, expected_run in zip(actual.runs_, expected.runs_, strict=True):
        assert_array_equal(actual_run.history, expected_run.history)
        assert (actual_run.converged, actual_run.dropped) == (expected_run.converged, expected_run.dropped)
        assert actual_run.model.nodes == expected_run.model.nodes


def test_the_callback_receives_a_usable_network_after_each_update():
    frame, snapshots = sample_children(), []
    options = {"n_init": 1, "max_iter": 4, "tol": 0, "random_state": 0}
    network = create_unfitted().fit(frame, callback=snapshots.append, **options)
    assert [snapshot.n_iter_ for snapshot in snapshots] == [1, 2, 3, 4]
    assert [snapshot.log_likelihood(frame) for snapshot in snapshots] == pytest.approx(network.history_[1:])
    assert_same_fit(network, create_unfitted().fit(frame, **options))


@pytest.mark.parametrize(("n_init", "run_count"), [("auto", 1), (8, 8)])
def test_a_saved_and_resumed_snapshot_equals_the_uninterrupted_fit(tmp_path, n_init, run_count):
    frame, snapshots = sample_children(), []
    options = {"n_init": n_init, "pseudocount": 0.5, "max_iter": 70, "tol": 0}
    expected = create_unfitted().fit(frame, random_state=0, callback=snapshots.append, **options)
    assert len(expected.runs_) == run_count
    for index in [index for index in (0, 30, 69, 70, 239, 480, -1) if index < len(snapshots)]:
        pk.save(snapshots[index], tmp_path / "checkpoint.pk")
        assert_same_fit(pk.load(tmp_path / "checkpoint.pk").fit(frame, resume=True, **options), expected)
        assert_same_fit(snapshots[index].fit(frame, resume=True, **options), expected)


def test_a_fit_that_reached_max_iter_resumes_to_convergence():
    frame, options = sample_children(), {"n_init": 2, "tol": 1e-3, "random_state": 0}
    with pytest.warns(ConvergenceWarning, match="resume=True") as warnings:
        network = create_unfitted().fit(frame, max_iter=2, **options)
    assert warnings[0].filename == __file__
    assert_same_fit(network.fit(frame, resume=True, **options), create_unfitted().fit(frame, **options))
    assert network.converged_


def test_resuming_requires_a_fit_with_the_same_data_and_pseudocount():
    frame, options = sample_children(), {"n_init": 1, "max_iter": 2, "tol": 0}
    with pytest.raises(NotFittedError):
        create_unfitted().fit(frame, resume=True)
    network = create_unfitted().fit(frame, random_state=0, **options)
    for data, pseudocount in (sample_children(seed=1), 0), (frame, 1):
        with pytest.raises(ValueError, match="resume=True needs the data"):
            network.fit(data, pseudocount=pseudocount, resume=True, **options)


def test_resuming_on_a_row_of_probability_zero_is_rejected():
    network = pk.BayesNet.from_edges([("A", "B")]).fit({"A": [0, 1], "B": [0, 1]})
    with pytest.raises(ValueError, match="is now -inf"):
        network.fit({"A": [0, 1], "B": [1, 1]}, resume=True)


def test_an_exception_in_the_callback_leaves_the_network_unchanged():
    def raise_interrupt(_snapshot):
        raise KeyboardInterrupt

    network = create_unfitted()
    with pytest.raises(KeyboardInterrupt):
        network.fit(sample_children(), callback=raise_interrupt)
    assert not hasattr(network, "history_")
    assert network.nodes == create_unfitted().nodes
