from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

import probkit as pk

X = np.array([0.0, 0.2, 0.1, 9.0, 9.2, 9.1])


def fit_with_labels(model_class, labels, component_count=None, names=None):
    if model_class is pk.HMM:
        return pk.HMM(pk.Gaussian(), component_count, state_names=names, random_state=0).fit(X, states=labels)
    return pk.Mixture(pk.Gaussian(), component_count, component_names=names, random_state=0).fit(
        X, labels=labels
    )


@pytest.mark.parametrize("model_class", [pk.HMM, pk.Mixture])
@pytest.mark.parametrize("component_count", [None, 2, 3])
@pytest.mark.parametrize("dtype", [int, float, object, str])
def test_undeclared_label_minus_one_raises(model_class, component_count, dtype):
    with pytest.raises(ValueError, match=r"include -1.*None or NaN.*_names="):
        fit_with_labels(model_class, np.array([0, -1, -1, 1, -1, -1]).astype(dtype), component_count)


@pytest.mark.parametrize("model_class", [pk.HMM, pk.Mixture])
def test_minus_one_can_be_replaced_by_none_or_declared_as_a_name(model_class):
    partial_labels, signs = np.array([1, 1, -1, 0, 0, -1]), [1, 1, 1, -1, -1, -1]
    assert fit_with_labels(model_class, np.where(partial_labels == -1, None, partial_labels)).predict(
        X
    ).tolist() == [1, 1, 1, 0, 0, 0]
    assert fit_with_labels(model_class, signs, names=[-1, 1]).predict(X).tolist() == signs
    with pytest.raises(ValueError, match=r"unknown \w+ -1 at row 2.*pass None"):
        fit_with_labels(model_class, partial_labels, names=[0, 1])


@pytest.mark.parametrize("model_class", [pk.HMM, pk.Mixture])
def test_pending_run_has_a_summary(model_class):
    snapshots = []
    model_class(pk.Gaussian(), 2, init="random", n_init=2, max_iter=1, tol=0, random_state=0).fit(
        X, callback=snapshots.append
    )
    started_summary, pending_summary = (run.model.summary() for run in snapshots[0].runs_)
    assert "objective" in started_summary
    assert "objective" not in pending_summary


def build_specified(model_class, family, component_count=2):
    uniform = np.full(component_count, 1 / component_count)
    if model_class is pk.HMM:
        return pk.HMM(family, start=uniform, transitions=np.tile(uniform, (component_count, 1)))
    return pk.Mixture(family, weights=uniform)


@pytest.mark.parametrize("model_class", [pk.HMM, pk.Mixture])
def test_a_fully_specified_model_works_in_a_pipeline(model_class):
    model = build_specified(model_class, pk.Poisson([1, 9]))
    pipeline = make_pipeline(FunctionTransformer(np.abs), model)
    assert pipeline.predict([[-9], [1]]).tolist() == [1, 0]
    assert pipeline.score([[-9], [1]]) == model.score([9, 1])
    with pytest.raises(NotFittedError):
        check_is_fitted(model_class(pk.Poisson([1, 9])))


@pytest.mark.parametrize("model_class", [pk.HMM, pk.Mixture])
def test_input_tags_follow_the_family(model_class):
    assert get_tags(model_class(pk.Multinomial())).input_tags.sparse
    assert get_tags(model_class(pk.Poisson())).input_tags.allow_nan
    assert not get_tags(model_class(pk.Gaussian())).input_tags.sparse


@pytest.mark.parametrize("model_class", [pk.HMM, pk.Mixture])
def test_impossible_row_error_suggests_pseudocount(model_class):
    model = model_class(pk.Bernoulli(), 1).fit([[0, 1], [0, 0]])
    with pytest.raises(pk.ImpossibleDataError, match="pseudocount"):
        model.predict([[1, 1]])


@pytest.mark.parametrize("model_class", [pk.HMM, pk.Mixture])
def test_results_that_exceed_the_available_memory_raise(model_class, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=2**20))
    large_model = build_specified(model_class, pk.Poisson(np.arange(1, 401)), 400)
    wide_model = build_specified(model_class, pk.Poisson(np.ones((2, 10_000))))
    calls = [
        lambda: large_model.predict_proba(np.ones(100_000)),
        lambda: large_model.sample(20_000_000),
        lambda: wide_model.sample(5000),
        lambda: wide_model.impute(sparse.csr_array((5000, 10_000))),
    ]
    if model_class is pk.HMM:
        calls += [
            lambda: large_model.filter(np.ones(100_000)),
            lambda: large_model.forecast(np.ones(100_000)),
            lambda: wide_model.forecast(np.ones((1, 10_000)), steps=5000),
        ]
    for call in calls:
        with pytest.raises(MemoryError, match="would need"):
            call()
