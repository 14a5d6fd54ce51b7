"""Invalid input raises an error that names the value, its location and the remedy."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

import probkit as pk
from tests.hmm.helpers import LEFT_TO_RIGHT, ROOT, STICKY, create_categorical_hmm, create_lookup_hmm

MODEL = pk.HMM(pk.Categorical([[0.9, 0.1], [0.2, 0.8]]), **STICKY)
INPUT_MODEL = create_categorical_hmm(0, n_inputs=2, input_symbols=["a", "b"])


def create_poisson_hmm(n_states=None, **settings):
    return pk.HMM(pk.Poisson(), n_states, **settings)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MODEL.score([0, 1, -1]), "unknown symbol -1 at row 2 of X"),
        (lambda: MODEL.predict([0, 3]), "unknown symbol 3 at row 1 of X"),
        (lambda: MODEL.score([0, 1, 1], lengths=[1, 1]), "lengths add up to 2, but X has 3 rows"),
        (lambda: MODEL.predict([0, 1], [2, 0]), r"lengths\[1\] is 0"),
        (lambda: MODEL.predict([0, 1, 1], groups="aba"), "group 'a' starts at row 0 and again at row 2"),
        (lambda: MODEL.score([0, 1], [2]), r"score\(X, lengths="),
        (lambda: create_poisson_hmm(2).fit([0, 1], [2]), r"fit\(X, lengths="),
        (lambda: create_poisson_hmm(2).fit([[0, 1], [1]], lengths=[2, 1]), "omit lengths= and groups="),
        (lambda: create_poisson_hmm(2).fit([[0, 1], []]), r"X\[1\] is empty"),
        (
            lambda: create_poisson_hmm(2).fit([np.ones((3, 2)), np.ones((2, 1))]),
            r"X\[1\] has rows of shape \(1,\)",
        ),
        (lambda: create_poisson_hmm(2).fit([[0, 1], [1]], states=[[0], [1, 0]]), "states have lengths 1, 2"),
        (
            lambda: create_poisson_hmm(2).fit({"ID": [1, 1, 2], "y": [0, 1, 2]}, groups="ID"),
            "group_column='ID'",
        ),
        (
            lambda: create_poisson_hmm(2).fit(np.arange(40), inputs=np.linspace(0, 1, 40)),
            "inputs is continuous",
        ),
        (
            lambda: create_poisson_hmm(2).fit(np.arange(40), states=np.linspace(0, 1, 40)),
            "labels is continuous",
        ),
        (lambda: MODEL.predict([0, 1], inputs=[0, 1]), "one table of transitions"),
        (lambda: MODEL.predict([0, 1], states=[0, 2]), "unknown state 2 at row 1 of states"),
        (lambda: MODEL.filter([0], prior=[0.5, 0.6]), "prior sums to 1.1"),
        (lambda: MODEL.filter([0], prior=[[0.5, 0.5]] * 2), r"prior must have shape \(1, 2\)"),
        (lambda: MODEL.filter([0], prior=[0.5, 0.5], log=True), r"exp\(prior\) sums to"),
        (lambda: MODEL.without_inputs(), "has no inputs"),
        (lambda: INPUT_MODEL.predict([0, 1]), "pass inputs=, each one of 'a', 'b'"),
        (lambda: INPUT_MODEL.sample(2), "pass inputs="),
        (lambda: INPUT_MODEL.predict([0, 1, 1], inputs="abc"), "unknown input 'c' at row 2 of inputs"),
        (lambda: INPUT_MODEL.predict([0, 1], inputs=["a", None]), "input at row 1 of inputs is missing"),
        (lambda: INPUT_MODEL.predict([0, 1], inputs=["a"]), "one value for each of the 2 rows"),
        (
            lambda: INPUT_MODEL.filter([0], inputs=[None], prior=[1, 0, 0]),
            "input at row 0 of inputs is missing",
        ),
        (lambda: INPUT_MODEL.forecast([0], inputs="a"), "pass future_inputs="),
        (lambda: INPUT_MODEL.forecast([0], inputs="a", steps=2, future_inputs="a"), "each of the 2 steps"),
        (
            lambda: create_poisson_hmm(transitions=[[0.5, 0.5], [0.6, 0.6]]).fit([1, 2]),
            r"transitions\[1\] sums to 1.2",
        ),
        (lambda: create_poisson_hmm(transitions=[[0.5, 0.5]]).fit([1, 2]), r"must have shape \(K, K\)"),
        (lambda: create_poisson_hmm(transitions=1).fit([1, 2]), r"transitions must have shape"),
        (
            lambda: create_poisson_hmm(transitions=np.eye(2), input_symbols="ab").fit([1]),
            r"shape \(2, 2, 2\)",
        ),
        (lambda: create_poisson_hmm(3, start=[1, 0]).fit([1, 2]), "3 by n_states, 2 by start"),
        (lambda: create_poisson_hmm().fit([1, 2]), "give n_states="),
        (lambda: create_poisson_hmm(3).fit([1, 2]), "n_states=3 needs at least as many rows"),
        (lambda: create_poisson_hmm(2, fixed=["start"]).fit([1, 2]), "must then be given a value"),
        (lambda: pk.HMM(pk.Poisson([1, 2]), **STICKY).to_bayesnet(), "finitely many values"),
    ],
)
def test_invalid_argument_raises_descriptive_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_incomplete_model_error_lists_missing_parameters():
    with pytest.raises(NotFittedError, match="'start', 'transitions'"):
        pk.HMM(pk.Poisson([1, 2])).predict([1])


def test_edited_fitted_parameters_are_revalidated():
    model = create_poisson_hmm(2, max_iter=1, tol=0).fit([1, 2, 9])
    model.transitions_ = np.eye(3)
    with pytest.raises(ValueError, match="3 by transitions"):
        model.predict([1])


def test_impossible_data_scores_minus_infinity_and_has_no_posterior():
    model = pk.HMM(pk.Categorical(np.eye(2)), **LEFT_TO_RIGHT)
    assert model.log_likelihood([0, 1, 0]) == -np.inf
    for call in model.predict, model.predict_proba, model.forward_backward, model.forecast, model.impute:
        with pytest.raises(pk.ImpossibleDataError, match="row 2 of X"):
            call([0, 1, 0])
    with pytest.raises(pk.ImpossibleDataError, match=r"row 4 of X \(step 2 of sequence 1\)"):
        model.predict([0, 0, 0, 1, 0], [2, 3])


@pytest.mark.parametrize("invalid_density", [np.nan, np.inf])
def test_nan_or_infinite_log_density_raises(invalid_density):
    model, x = create_lookup_hmm(**STICKY, log_densities=np.array([[0, 0], [invalid_density, 0], [0, 0]]))
    for call in model.predict, model.predict_proba, model.fit:
        with pytest.raises(FloatingPointError, match="row 1 of X"):
            call(x)


def test_errors_report_global_row_index_in_any_shard():
    x, model = np.zeros(300_000, int), pk.HMM(pk.Categorical(np.eye(2)), **LEFT_TO_RIGHT)
    x[[250_003, 290_000]] = 1
    for lengths, location in (
        (None, "row 250004 of X has"),
        ([100] * 3000, r"row 250004 .*step 4 of sequence 2500"),
    ):
        with pytest.raises(pk.ImpossibleDataError, match=location):
            model.fit(x, lengths=lengths)


def test_oversized_job_raises_before_allocating():
    with pytest.raises(MemoryError, match="xi=False"):
        create_categorical_hmm(0, 500).forward_backward(np.zeros(2_000_000, np.int8))
    with pytest.raises(MemoryError, match="Transitions of shape"):
        create_poisson_hmm(10**6).fit([1, 2])


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_stops_all_threads_between_blocks():
    script = """
import signal, threading, time
import numpy as np
import probkit as pk
from tests.hmm.helpers import STICKY, LookupFamily

calls = []

class SlowFamily(LookupFamily):
    def log_density(self, x):
        calls.append(None)
        if len(calls) == 2:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.2)
        return super().log_density(x)

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    model = pk.HMM(SlowFamily(np.zeros((1, 2))), n_jobs=2, **STICKY)
    model.fit(np.zeros(4_000_000), lengths=[2_000_000] * 2)
except KeyboardInterrupt:
    print(len(calls))
"""
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True, cwd=ROOT
    )
    assert int(process.stdout) <= 5


@pytest.mark.parametrize("method", ["predict", "score", "bic"])
def test_unknown_keyword_error_lists_valid_keywords(method):
    with pytest.raises(TypeError, match=r"unknown keyword 'weights'.*'lengths', 'groups'"):
        getattr(create_categorical_hmm(0), method)([0, 1], weights=[1])
