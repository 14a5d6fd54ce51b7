"""Validated parameters are cached between calls, and every edit invalidates the cache."""

import numpy as np
import pytest

import probkit as pk

X = [1, 2, 9, 8, 1]


def build_specified_hmm():
    return pk.HMM(pk.Poisson([1.0, 9.0]), start=[0.5, 0.5], transitions=np.array([[0.9, 0.1], [0.2, 0.8]]))


def get_parameter_arrays(model):
    if hasattr(model, "start_"):
        return {"start": model.start_, "transitions": model.transitions_, "rates": model.emissions_.rates}
    return {"start": model.start, "transitions": model.transitions, "rates": model.family.rates}


@pytest.fixture(params=["specified", "fitted"])
def cached_model(request):
    model = (
        build_specified_hmm()
        if request.param == "specified"
        else build_specified_hmm().set_params(max_iter=1, tol=0).fit(X)
    )
    model.score(X)
    return model


@pytest.mark.parametrize("name", ["start", "transitions", "rates"])
def test_in_place_edit_invalidates_the_cache(cached_model, name):
    original_score, values = cached_model.score(X), get_parameter_arrays(cached_model)
    values[name][:] = values[name][::-1] if name != "start" else [0.25, 0.75]
    new_model = pk.HMM(pk.Poisson(values.pop("rates")), **values)
    assert cached_model.score(X) == new_model.score(X) != original_score


@pytest.mark.parametrize("name", ["start", "transitions", "rates"])
def test_invalid_in_place_edit_raises_on_every_call(cached_model, name):
    get_parameter_arrays(cached_model)[name][0] = -1
    for _ in range(2):
        with pytest.raises(ValueError, match=rf"{name}\[0"):
            cached_model.score(X)


def test_equal_or_unpicklable_names_invalidate_the_cache(cached_model):
    class UnpicklableName:
        pass

    for names in (
        (False, True),
        (UnpicklableName(), UnpicklableName()),
        (UnpicklableName(), UnpicklableName()),
    ):
        setattr(cached_model, "state_names_" if hasattr(cached_model, "start_") else "state_names", names)
        assert cached_model.predict(X).tolist()[0] is names[0]


def test_resumed_fit_shares_no_array_with_the_original_run():
    model = build_specified_hmm().set_params(fixed="transitions", max_iter=1, tol=0).fit(X)
    run_model = model.runs_[0].model
    score = run_model.score(X)
    model.set_params(max_iter=2).fit(X, resume=True).transitions_[:] = 0.5
    assert run_model.score(X) == score


@pytest.mark.parametrize("settings", [{}, {"fixed": "rates"}, {"max_iter": 2, "tol": 0}])
@pytest.mark.parametrize("name", ["emissions_", "components_"])
def test_resumed_fit_shares_no_family_with_the_original_run(name, settings):
    model = (
        build_specified_hmm()
        if name == "emissions_"
        else pk.Mixture(pk.Poisson([1.0, 9.0]), weights=[0.5, 0.5])
    )
    run_model = model.set_params(**settings).fit(X).runs_[0].model
    rows = run_model.sample(50, random_state=0)[0].tolist()
    getattr(model.fit(X, resume=True), name).rates[:] = 100
    assert run_model.sample(50, random_state=0)[0].tolist() == rows
