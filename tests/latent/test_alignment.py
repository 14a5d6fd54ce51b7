import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probkit as pk

FRAME = pd.DataFrame({"a": [0, 1, 9, 10], "b": [5, 4, 3, 1], "c": list("xyxy")})
NAMES = ["calm", "wild"]


def build_models(order):
    """Build (model, X) pairs whose labelled values are permuted by `order`."""

    def build_frame(rows, columns, index=None):
        return pd.DataFrame(rows, index, columns).iloc[order, order]

    rates, probs = (
        build_frame([[1, 4], [9, 2]], ["a", "b"]),
        build_frame([[0.9, 0.1], [0.4, 0.6]], ["x", "y"]),
    )
    transitions = build_frame([[0.9, 0.1], [0.4, 0.6]], NAMES, NAMES)
    covariance = build_frame([[4, 1], [1, 2]], ["a", "b"], ["a", "b"])
    parts = {("a", "b"): pk.Poisson(rates), "c": pk.Categorical(probs, symbols=["x", "y"])}
    start, named_rates = (pd.Series(values, NAMES).iloc[order] for values in ([0.8, 0.2], [1, 9]))
    numeric_frame, weights = FRAME[["a", "b"]], [0.3, 0.7]
    named_settings = {"state_names": NAMES, "start": start}
    row_labelled = pd.DataFrame(transitions.to_numpy(), transitions.index)
    return [
        (pk.Mixture(pk.Poisson(rates), weights=weights), numeric_frame),
        (
            pk.Mixture(pk.Poisson(pl.DataFrame({"a": [1, 9], "b": [4, 2]})[:, order]), weights=weights),
            numeric_frame,
        ),
        (pk.Mixture(pk.Poisson([1, 9]), weights=pd.Series(weights).iloc[order]), FRAME["a"]),
        (pk.Mixture(pk.Poisson(named_rates), weights=start.to_dict(), component_names=NAMES), FRAME["a"]),
        (pk.Mixture(pk.Independent(parts), weights=weights), FRAME),
        (pk.Mixture(pk.Gaussian(rates, covariance, "tied"), weights=weights), numeric_frame),
        (pk.Mixture(pk.Gaussian(rates, [covariance, 2 * covariance]), weights=weights), numeric_frame),
        (pk.HMM(pk.Poisson([1, 9]), transitions=transitions, **named_settings), FRAME["a"]),
        (pk.HMM(pk.Poisson([1, 9]), transitions=row_labelled, **named_settings), FRAME["a"]),
        (
            pk.HMM(pk.Poisson(named_rates), transitions=transitions.to_dict("index"), **named_settings),
            FRAME["a"],
        ),
    ]


@pytest.mark.parametrize("case", range(10))
@pytest.mark.parametrize("is_fitted", [False, True])
def test_posteriors_are_invariant_to_the_order_of_labelled_values(case, is_fitted):
    posteriors = []
    for order in [0, 1], [1, 0]:
        model, X = build_models(order)[case]
        if is_fitted:
            model.set_params(max_iter=0, tol=0).fit(X)
        posteriors.append(model.predict_proba(X))
    assert_allclose(*posteriors, rtol=1e-12)


def test_labelled_transitions_name_the_states_and_align_the_start():
    names = ["busy", "calm"]
    transitions = pd.DataFrame([[0.9, 0.1], [0.2, 0.8]], names, names)
    start, rates = pd.Series({"calm": 0.95, "busy": 0.05}), pd.Series({"calm": 1, "busy": 20})
    model = pk.HMM(pk.Poisson(rates), start=start, transitions=transitions)
    assert_allclose(model.filter([np.nan]), [[0.05, 0.95]])
    assert model.predict([1, 20]).tolist() == ["calm", "busy"]
    assert model.fit([1, 2, 0, 20, 22, 1]).state_names_ == ("busy", "calm")


def test_each_table_of_transitions_with_inputs_is_aligned():
    table = pd.DataFrame([[0.9, 0.1], [0.4, 0.6]], NAMES, NAMES)
    model = pk.HMM(pk.Poisson([1, 9]), start=[1, 0], transitions=[table, table.iloc[::-1, ::-1]])
    assert_allclose(model.stationary_distribution(), [[0.8, 0.2]] * 2)


def test_the_row_numbers_of_sampled_means_do_not_name_the_components():
    model = pk.Mixture(pk.Poisson(FRAME[["a", "b"]].iloc[[3, 1]]), weights=[0.5, 0.5])
    assert_array_equal(model.predict(FRAME[["a", "b"]]), [1, 1, 0, 0])


def test_unmatched_labels_raise():
    misspelt = pd.Series({"calm": 0.5, "wilde": 0.5})
    for rates, weights in ([1, 9], misspelt), (misspelt, [0.5, 0.5]):
        with pytest.raises(ValueError, match="labelled 'calm', 'wilde', but the model's names are"):
            pk.Mixture(pk.Poisson(rates), weights=weights, component_names=NAMES).predict([1])
    rates = pd.DataFrame({"a": [1, 9], "z": [4, 2]})
    with pytest.raises(ValueError, match="rates has the columns 'a', 'z', but X has"):
        pk.Mixture(pk.Poisson(rates), weights=[0.5, 0.5]).predict(FRAME[["a", "b"]])


def test_declared_categories_of_labels_and_inputs_keep_their_order():
    X, levels = [0, 1, 9, 10, 5, 4], ["low", "mid", "high"]
    labels = pd.Series(pd.Categorical(["low", "low", "high", "high", None, None], levels, ordered=True))
    mixture = pk.Mixture(pk.Poisson(), random_state=0, max_iter=5, tol=0)
    assert mixture.fit(X, labels=labels).component_names_ == ("low", "mid", "high")
    assert mixture.set_params(n_components=2).fit(X, labels=labels).component_names_ == ("low", "high")
    hmm = pk.HMM(pk.Poisson(), random_state=0, max_iter=5, tol=0)
    hmm.fit(X, states=labels, inputs=labels.fillna("low"))
    assert hmm.state_names_ == hmm.input_symbols_ == ("low", "mid", "high")
