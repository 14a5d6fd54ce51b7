import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

import probkit as pk
from probkit.bayesnet.inference import batch_plan
from tests.bayesnet import naive


@pytest.mark.parametrize("max_arena_size", [0, 2**23], ids=["single rows", "blocks"])
@given(case=naive.draw_cases(max_nodes=5))
def test_rows_match_enumeration(max_arena_size, case):
    net, _, rng = case
    frame, targets = naive.sample_frame(net, rng, rng.integers(1, 12)), naive.choose_names(rng, net.nodes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batch_plan, "_MAX_BLOCK_ARENA_SIZE", max_arena_size)
        posteriors, logs = net.predict_proba(frame, targets), net.score_samples(frame)
        assert_allclose(net.predict_proba(frame, targets[0]), posteriors[targets[0]], rtol=1e-12)
    for index, row in enumerate(naive.convert_to_rows(frame)):
        assert logs[index] == pytest.approx(np.log(naive.compute_evidence_probability(net, row)), abs=1e-12)
        for target in targets:
            others = {name: state for name, state in row.items() if name != target}
            assert_allclose(
                posteriors[target][index],
                list(naive.compute_marginal(net, target, others).values()),
                rtol=1e-12,
            )


def test_batch_results_match_single_queries_for_any_thread_count():
    rng = np.random.default_rng(0)
    net = naive.create_random_network(rng, 25, max_states=5, zeros=0.2)
    frame = naive.mask_values(net.sample(20_003, random_state=0), rng, 0.5)
    posteriors = net.predict_proba(frame, "n4", n_jobs=1)
    assert_array_equal(posteriors, net.predict_proba(frame, "n4", n_jobs=3))
    for index in [0, 31, 32, 9_999, 20_002]:
        row = {name: values[index] for name, values in frame.items() if name != "n4"}
        assert_allclose(posteriors[index], list(net.query("n4", given=row).values()), rtol=1e-12)
    assert_array_equal(net.predict(frame, "n4"), np.array(net.nodes["n4"].states)[posteriors.argmax(axis=1)])


def test_a_block_with_some_underflowing_rows_is_correct():
    net = naive.create_star(200, (0.01, 0.03), (0.01, 0.01))
    frame = {child: [1, 0, 1, None] for child in range(200)} | {199: [1, 0, None, None]}
    assert_allclose(net.predict_proba(frame, "H")[:, 1], [0.75, 0.97 / 1.96, 0.75, 0.5], rtol=1e-11)
    assert_allclose(net.score_samples(frame)[[0, 3]], [-920.34089, 0], atol=1e-5)


@pytest.mark.parametrize("first_value", [0, None], ids=["complete", "incomplete"])
def test_an_impossible_row_scores_minus_infinity_and_has_no_posterior(first_value):
    net, frame = naive.create_chain(3, np.eye(2)), {0: [first_value, 1, 0], 1: [0, 1, 1]}
    assert_allclose(net.score_samples(frame), [np.log(0.4), np.log(0.6), -np.inf])
    assert net.log_likelihood(frame) == -np.inf
    with pytest.raises(pk.ImpossibleDataError, match="row 2 of the frame"):
        net.predict_proba(frame, 2)
    assert_array_equal(net.predict_proba(frame, 1)[2], [1, 0])


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        pl.DataFrame,
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pd.DataFrame(columns, index=[7, 3, 5]).astype("category"),
        lambda columns: pd.DataFrame(columns).iloc[:, ::-1],
    ],
)
def test_every_kind_of_frame_gives_the_same_posteriors(convert):
    net, columns = naive.create_six_node_network(0.3, 0.6), {"F": [1, None, 0], "B": [0, 1, 1]}
    assert_array_equal(net.predict_proba(convert(columns), "A"), net.predict_proba(columns, "A"))


def test_a_frame_of_only_the_target_gives_its_prior():
    assert_allclose(
        naive.create_six_node_network(0.3, 0.6).predict_proba({"A": [0, "?"]}, "A"), [[0.7, 0.3]] * 2
    )


def test_an_unknown_state_or_a_column_that_may_be_misspelt_is_reported():
    net = naive.create_six_node_network(0.3, 0.6)
    with pytest.raises(ValueError, match=r"unknown state 2 at row 1, column 'F'.*valid values are 0, 1"):
        net.predict_proba({"F": [1, 2]}, "A")
    with pytest.raises(ValueError, match=r"columns 'f' are not nodes.*'F' have no column"):
        net.predict_proba({"f": [1, 0]}, "A")
    assert net.predict_proba({"id": [17], **dict.fromkeys("BCDEF", (1,))}, "A").shape == (1, 2)
