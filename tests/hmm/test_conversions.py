"""Converted models against the original HMM."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probkit as pk
from tests.hmm.helpers import create_gaussian_hmm, create_small_case


@pytest.mark.parametrize("input_transitions", [None, [[0.2, 0.8], [0.6, 0.4]]])
def test_unrolled_network_matches_hmm_posteriors(input_transitions):
    model, x, inputs = create_small_case(3, 4)
    net = model.to_bayesnet(4, [0.3, 0.7], input_transitions)
    observations, input_evidence = (
        {f"{prefix}_{t}": int(row[t]) for t in range(4)} for prefix, row in (("x", x), ("input", inputs))
    )
    assert np.log(net.prob(observations, given=input_evidence)) == pytest.approx(
        model.log_likelihood(x, inputs=inputs)
    )
    posteriors = [
        list(net.query(f"state_{t}", given=observations | input_evidence).values()) for t in range(4)
    ]
    assert_allclose(model.predict_proba(x, inputs=inputs), posteriors, rtol=1e-11)
    product_model = model.without_inputs([0.3, 0.7], input_transitions)
    assert product_model.log_likelihood(np.column_stack([x, inputs])) == pytest.approx(
        net.log_prob(observations | input_evidence)
    )


@pytest.mark.parametrize(
    "family",
    [
        pk.Gaussian(covariance_type="tied"),
        pk.MixtureOf(pk.Gaussian(), 2),
        pk.Independent({"b": pk.Gaussian(), "a": pk.Gaussian()}),
    ],
)
def test_model_without_inputs_has_joint_likelihood_of_data_and_inputs(family):
    frame = pd.DataFrame(create_gaussian_hmm(0).sample(60, 0)[0], columns=["a", "b"])
    inputs = np.random.default_rng(0).choice(["up", "down", "flat"], 60)
    model = pk.HMM(family, 2, n_init=1, max_iter=3, tol=0, random_state=0).fit(frame, inputs=inputs)
    product_model, joint = model.without_inputs(), frame.assign(input=inputs)
    assert product_model.log_likelihood(joint) == pytest.approx(
        model.log_likelihood(frame, inputs=inputs) - 60 * np.log(3)
    )
    assert product_model.predict(joint).tolist() == list(
        zip(model.predict(frame, inputs=inputs), inputs, strict=True)
    )
