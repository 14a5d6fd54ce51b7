import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import probkit as pk
from probkit.bayesnet.inference import batch_plan
from tests.bayesnet import naive


def remove_tables(net):
    return pk.BayesNet({name: pk.Node(node.states, None, node.parents) for name, node in net.nodes.items()})


def assert_same_tables(first, second, atol=0):
    for name, node in first.nodes.items():
        assert_allclose(node.table, second.nodes[name].table, rtol=0, atol=atol)


def create_latent_class_data():
    """A hidden H with five children, which make it identifiable."""
    net = naive.create_star(5, (0.1, 0.8), (0.15, 0.9))
    frame = net.sample(3000, random_state=0)
    del frame["H"]
    return net, frame


def test_counting_preserves_state_order_and_makes_unobserved_rows_uniform():
    net = pk.BayesNet.from_edges([("A", "B")], states={"A": ["low", "mid", "high"], "B": ["y", "n"]})
    assert net.fit(pd.DataFrame({"A": ["low", "low", "high"], "B": ["y", "n", "y"]})) is net
    assert net.nodes["A"].states == ("low", "mid", "high")
    assert_array_equal(net.nodes["B"].table[:, 0], [0.5, 0.5, 1])
    assert (net.converged_, net.n_iter_, len(net.runs_)) == (True, 1, 1)


@pytest.mark.parametrize("n_states", [127, 128, 181, 182])
def test_counting_is_correct_at_the_int8_and_int16_boundaries(n_states):
    last, states = n_states - 1, range(n_states)
    net = pk.BayesNet.from_edges([("A", "B")], states={"A": states, "B": states})
    frame = {"A": [last, last, last, 0], "B": [last, last, 0, None]}
    net.fit(frame, max_iter=40, tol=0)
    assert_allclose(net.score_samples(frame), np.log([0.5, 0.5, 0.25, 0.25]))


def test_incomplete_rows_contribute_to_the_counts():
    frame = pd.DataFrame({"A": [0, 0, 1, 1] + [1] * 6, "B": [0, 1, 0, 1] + [None] * 6})
    net = pk.BayesNet.from_edges([("A", "B")]).fit(frame)
    assert net.prob({"A": 1}) == pytest.approx(0.8)
    assert net.nodes["B"].states == (0, 1)
    assert net.converged_


def test_counting_with_pseudocounts_matches_pgmpy(pgmpy):
    from pgmpy.parameter_estimator import DiscreteBayesianEstimator

    source = naive.create_random_network(np.random.default_rng(1), 8)
    frame = pd.DataFrame(source.sample(300, random_state=0))
    net = remove_tables(source).fit(frame, pseudocount=0.5)
    states = {name: list(node.states) for name, node in net.nodes.items()}
    estimator = DiscreteBayesianEstimator(states, prior_type="dirichlet", pseudo_counts=0.5)
    peer = source.to_pgmpy().fit(frame, estimator=estimator)
    for name, node in net.nodes.items():
        cpd = peer.get_cpds(name)
        assert_allclose(node.table, cpd.values.transpose([*map(cpd.variables.index, (*node.parents, name))]))


@pytest.mark.parametrize("max_arena_size", [0, 2**23], ids=["single rows", "blocks"])
@given(case=naive.draw_cases(max_nodes=4), pseudocount=st.sampled_from([0.0, 0.7]))
def test_an_update_matches_enumeration(max_arena_size, case, pseudocount):
    net, _, rng = case
    frame = naive.sample_frame(net, rng, 11)
    weights = rng.random(11) * (np.arange(11) != 3)
    log_likelihood, tables = naive.run_em_iteration(net, frame, weights, pseudocount)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batch_plan, "_MAX_BLOCK_ARENA_SIZE", max_arena_size)
        fitted = pk.BayesNet(net.nodes).fit(
            frame, sample_weight=weights, pseudocount=pseudocount, max_iter=1, tol=0
        )
    prior = pseudocount * sum(np.log(node.table[node.table > 0]).sum() for node in net.nodes.values())
    assert fitted.history_[0] == pytest.approx(log_likelihood + prior, abs=1e-10)
    # A node with no observed descendant is excluded from the E-step, so only pseudocounts change it.
    observed_ancestors = net._graph.find_ancestors(
        net._graph.indices[name] for name in frame if any(frame[name])
    )
    for name in net.nodes:
        if net._graph.indices[name] in observed_ancestors or not pseudocount:
            assert_allclose(fitted.nodes[name].table, tables[name], rtol=1e-11)


@given(naive.draw_cases())
def test_the_objective_is_monotonic_and_ends_at_the_fitted_log_likelihood(case):
    net, _, rng = case
    frame = naive.sample_frame(net, rng, 60)
    fitted = remove_tables(net).fit(frame, max_iter=15, tol=0, n_init=2, random_state=0)
    for run in fitted.runs_:
        assert np.diff(run.history).min() > -1e-9
        assert run.model.log_likelihood(frame) == pytest.approx(run.objective, abs=1e-9)
    assert fitted.history_[-1] == max(run.objective for run in fitted.runs_)
    assert_same_tables(fitted, pk.BayesNet(fitted.nodes))


def test_a_hidden_node_is_found_by_the_default_search():
    source, frame = create_latent_class_data()
    net = pk.BayesNet.from_edges(source.edges, states={"H": ["a", "b"]}).fit(frame, random_state=0)
    assert net.converged_
    assert net.history_[-1] > source.log_likelihood(frame)
    assert_allclose(np.sort(net.nodes[1].table[:, 1]), [0.15, 0.9], atol=0.03)


def test_a_node_never_observed_with_its_neighbors_escapes_the_saddle_point():
    source, frame = create_latent_class_data()
    frame = {name: [*values, None, None] for name, values in frame.items()} | {"H": [None] * 3000 + [0, 1]}
    net = pk.BayesNet.from_edges(source.edges).fit(frame, random_state=0)
    assert net.history_[-1] > source.log_likelihood(frame)


def test_weights_equal_repeated_rows_in_any_row_and_column_order():
    rng, source = np.random.default_rng(0), naive.create_six_node_network(0.3, 0.6)
    frame = pd.DataFrame(naive.mask_values(source.sample(200, random_state=0), rng, 0.2))
    weights = rng.integers(0, 4, 200)
    repeated = frame.loc[frame.index.repeat(weights)].sample(frac=1, random_state=0).iloc[:, ::-1]
    weighted = remove_tables(source).fit(frame, sample_weight=weights, max_iter=20, tol=0)
    assert_same_tables(weighted, remove_tables(source).fit(repeated, max_iter=20, tol=0), atol=1e-12)


def test_a_seeded_fit_is_bit_identical_for_any_thread_count():
    source = naive.create_random_network(np.random.default_rng(0), 20)
    frame = naive.mask_values(source.sample(9000, random_state=0), np.random.default_rng(0), 0.2)
    del frame["n2"]
    one, three = (
        remove_tables(source).fit(frame, max_iter=3, tol=0, random_state=1, n_jobs=n) for n in (1, 3)
    )
    assert_array_equal(one.history_, three.history_)
    assert_same_tables(one, three)


def test_rows_that_underflow_contribute_to_the_counts():
    net = naive.create_star(200, (0.01, 0.03), (0.01, 0.01))
    net.fit({child: [1, 0] for child in range(200)}, max_iter=1, tol=0)
    assert net.prob({"H": 1}) == pytest.approx((0.75 + 0.97 / 1.96) / 2, rel=1e-11)


@pytest.mark.parametrize("first_value", [0, None], ids=["complete", "incomplete"])
def test_structural_zeros_are_preserved_and_a_conflicting_row_is_reported(first_value):
    net, frame = naive.create_chain(2, [[0.5, 0.5], [0, 1]]), {0: [0, 0, 1, 1], 1: [first_value, 1, 1, 0]}
    with pytest.raises(pk.ImpossibleDataError, match="row 3 of the frame"):
        net.fit(frame)
    assert not hasattr(net, "history_")
    net.fit(frame, sample_weight=[1, 1, 1, 0], pseudocount=1)
    assert net.nodes[1].table[1, 0] == 0


def test_an_impossible_row_keeps_its_index_after_deduplication():
    frame = {0: [0] * 98 + [1, 0], 1: [None] * 100, 2: [0] * 100}
    with pytest.raises(pk.ImpossibleDataError, match="row 98 of the frame"):
        naive.create_chain(3, np.eye(2)).fit(frame)


def test_an_update_on_deduplicated_rows_matches_enumeration():
    net, rng = naive.create_chain(3, [[0.8, 0.2], [0.3, 0.7]]), np.random.default_rng(0)
    frame, weights = naive.mask_values(net.sample(100, random_state=0), rng, 0.3), rng.random(100)
    log_likelihood, tables = naive.run_em_iteration(net, frame, weights)
    net.fit(frame, sample_weight=weights, max_iter=1, tol=0)
    assert net.history_[0] == pytest.approx(log_likelihood)
    for name, table in tables.items():
        assert_allclose(net.nodes[name].table, table, rtol=1e-12)


def test_a_second_fit_is_independent_of_the_first_after_pickling():
    net = pk.BayesNet.from_edges([("A", "B")]).fit({"A": [0, 1], "B": [0, 1]})
    assert net.prob({"B": 1}, given={"A": 1}) == 1
    net = pickle.loads(pickle.dumps(net))
    assert net.converged_
    net.fit({"A": [1, 1, 2], "B": [0, 1, 0]})
    assert net.prob({"B": 1}, given={"A": 1}) == 0.5


@pytest.mark.parametrize(
    "frame", [{"A": ["x"], "B": [1]}, {"A": ["x"] * 5, "B": [1] * 5}, {"A": ["x", None], "B": [None, 1]}]
)
def test_degenerate_data_gives_a_valid_network(frame):
    net = pk.BayesNet.from_edges([("A", "B")]).fit(frame)
    assert net.marginals() == {"A": {"x": 1}, "B": {1: 1}}


def test_a_memory_map_fits_like_an_array(tmp_path):
    data = (
        np.column_stack(
            list(naive.create_chain(3, [[0.8, 0.2], [0.3, 0.7]]).sample(500, random_state=0).values())
        )
        * 1.0
    )
    data[::3, 1] = np.nan
    np.save(tmp_path / "rows.npy", data)
    mapped, in_memory = (
        pk.BayesNet.from_edges([(0, 1), (1, 2)]).fit(X) for X in (np.load(tmp_path / "rows.npy", "r"), data)
    )
    assert_same_tables(mapped, in_memory)


def test_reaching_max_iter_warns():
    source, frame = create_latent_class_data()
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        assert not remove_tables(source).fit(frame, max_iter=2, random_state=0).converged_


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        ({"A": [0, 1]}, {}, "'B' has no values in the frame.*must be declared"),
        ({"A": [0, 1], "B": [None, None]}, {}, "'B' has no values in the frame"),
        ({"A": [0, 1], "b": [0, 1]}, {}, "columns 'b' are not nodes"),
        ({"A": [0], "B": [0]}, {"pseudocount": -1}, "pseudocount must be"),
        ({"A": [0], "B": [0]}, {"sample_weight": [-1]}, "weight cannot be negative"),
        ({"A": [0], "B": [0]}, {"n_init": 0}, "n_init must be"),
    ],
)
def test_invalid_input_is_reported(frame, options, message):
    with pytest.raises(ValueError, match=message):
        pk.BayesNet.from_edges([("A", "B")]).fit(frame, **options)


def test_tables_larger_than_memory_are_rejected():
    frame = dict.fromkeys(range(9), np.arange(100))
    with pytest.raises(MemoryError, match="largest is that of 8"):
        pk.BayesNet.from_edges([(parent, 8) for parent in range(8)]).fit(frame)
