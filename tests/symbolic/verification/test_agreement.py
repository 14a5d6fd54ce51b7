import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import probkit as pk
from probkit.symbolic import check
from tests.symbolic.catalogue import CATALOGUE, FAMILIES, GammaShape


@pytest.mark.parametrize("model", [pk.Mixture, pk.HMM])
@pytest.mark.parametrize("name", FAMILIES)
def test_compiled_update_matches_the_derived_one(model, name):
    agreement = check(model(FAMILIES[name]))
    assert agreement, agreement
    assert agreement.differences.keys() >= FAMILIES[name].parameters.keys()


@pytest.mark.parametrize(
    "model",
    [
        pk.KMeans(),
        pk.Mixture(pk.Poisson(), 7, pseudocount=3),
        pk.Mixture(pk.Gaussian(), fixed=["means", "weights"]),
        pk.Mixture(CATALOGUE["gamma"].create_family(), fixed="k"),
        pk.HMM(pk.Categorical(), pseudocount=0.5, fixed=["probs"]),
        pk.HMM(pk.Poisson(), 4, input_symbols=["on", "off", "idle"], pseudocount=1),
    ],
    ids=repr,
)
def test_settings_apply_to_the_compiled_and_the_derived_update(model):
    assert check(model), check(model)


@pytest.mark.parametrize("name", CATALOGUE)
def test_a_densitys_update_reaches_the_numerical_maximum(name):
    assert (agreement := check(CATALOGUE[name].create_family())), agreement


def compute_responsibilities(values, densities):
    joint = values["weights"] * densities
    return joint / joint.sum(axis=1, keepdims=True)


def update_poisson(values, X, divisor=None):
    gamma = compute_responsibilities(values, stats.poisson.pmf(X[:, None], values["rates"]).prod(axis=2))
    return {"weights": gamma.mean(axis=0), "rates": gamma.T @ X / (divisor or gamma.sum(axis=0)[:, None])}


def test_a_correct_user_update_passes():
    assert check(pk.Poisson(), update_poisson).difference < 1e-12


def test_an_incorrect_update_has_a_small_reproducible_counterexample():
    def update_incorrectly(values, X):
        return update_poisson(values, X, len(X))

    agreement = check(pk.Poisson(), update_incorrectly)
    counterexample = agreement.counterexample
    assert not agreement
    assert (counterexample.name, len(counterexample.X)) == ("rates", 3)
    assert np.allclose(
        update_poisson(counterexample.parameters, counterexample.X)["rates"], counterexample.expected
    )
    assert np.allclose(
        update_incorrectly(counterexample.parameters, counterexample.X)["rates"], counterexample.actual
    )
    assert "DIFFERS" in str(agreement)
    assert not agreement.to_step().holds


def test_a_variance_about_the_old_mean_is_detected():
    def update_with_old_mean(values, X):
        deviations = X[:, None] - values["means"]
        gamma = compute_responsibilities(
            values, stats.norm.pdf(deviations, 0, np.sqrt(values["covariances"])).prod(axis=2)
        )
        return {"covariances": np.einsum("nk,nkd->kd", gamma, deviations**2) / gamma.sum(axis=0)[:, None]}

    assert not check(pk.Gaussian(covariance_type="diag"), update_with_old_mean)
    assert check(pk.Mixture(pk.Gaussian(covariance_type="diag"), fixed=["means"]), update_with_old_mean)


def test_inputs_shifted_by_one_step_are_detected():
    def update(values, X, inputs, shift):
        model = pk.HMM(pk.Categorical(values.pop("probs")), **values, max_iter=1, tol=0)
        return {"transitions": model.fit(X, inputs=np.roll(inputs, shift)).transitions_}

    assert check(
        pk.HMM(pk.Categorical()), lambda *arguments, inputs: update(*arguments, inputs, 0), inputs=True
    )
    assert not check(
        pk.HMM(pk.Categorical()), lambda *arguments, inputs: update(*arguments, inputs, 1), inputs=True
    )


def test_the_method_of_moments_is_not_the_gammas_update():
    def update_by_moments(values, X):
        gamma = compute_responsibilities(
            values, stats.gamma.pdf(X[:, None], values["k"], scale=values["theta"])
        )
        mean, square = (gamma.T @ X**power / gamma.sum(axis=0) for power in (1, 2))
        return {"k": mean**2 / (square - mean**2), "theta": square / mean - mean}

    assert not check(CATALOGUE["gamma"].create_family(), update_by_moments)


@pytest.mark.parametrize(
    "family", [pk.Poisson(), CATALOGUE["exponential"].create_family()], ids=["built in", "density"]
)
def test_a_fault_injected_into_the_compiled_update_is_detected(monkeypatch, family):
    correct = type(family)._update_parameters

    def update_with_bias(self, statistics, fixed):
        updated = correct(self, statistics, fixed)
        return updated._with_parameters({name: 1.001 * value for name, value in updated.parameters.items()})

    monkeypatch.setattr(type(family), "_update_parameters", update_with_bias)
    assert not check(family)


class UnchangedGammaShape(GammaShape):
    def maximize(self, statistics, fixed):
        return self


class BiasedGammaShape(GammaShape):
    def maximize(self, statistics, fixed):
        return self.replace(shapes=1.001 * super().maximize(statistics, fixed).shapes)


NESTINGS = {
    "alone": lambda family: family,
    "member": lambda family: pk.MixtureOf(family, 2),
    "column": lambda family: pk.Independent({"count": pk.Poisson(), "wait": family}),
}


@pytest.mark.parametrize("model", [pk.Mixture, pk.HMM])
@pytest.mark.parametrize("nesting", NESTINGS)
def test_a_numpy_family_without_a_closed_form_is_compared_with_the_numerical_maximum(model, nesting):
    correct, unchanged, biased = (
        check(model(NESTINGS[nesting](family())))
        for family in (GammaShape, UnchangedGammaShape, BiasedGammaShape)
    )
    assert correct, correct
    assert correct.is_numerical
    for incorrect in (unchanged, biased):
        assert not incorrect
        assert incorrect.counterexample.name.endswith("shapes")


def test_the_counterexample_of_an_implicit_update_solves_its_equation():
    counterexample = check(UnchangedGammaShape()).counterexample
    gamma = compute_responsibilities(
        counterexample.parameters,
        stats.gamma.pdf(counterexample.X[:, None], counterexample.parameters["shapes"]),
    )
    assert_allclose(
        special.digamma(counterexample.expected),
        np.log(counterexample.X) @ gamma / gamma.sum(axis=0),
        atol=1e-6,
    )


def test_a_fixed_parameter_of_a_density_must_not_change():
    model = pk.Mixture(CATALOGUE["gamma"].create_family(), fixed="k")
    assert check(model, lambda values, X: {"k": values["k"]})
    assert not check(model, lambda values, X: {"k": 1.1 * values["k"]})


def test_an_implicit_update_outside_its_domain_differs():
    assert not check(GammaShape(), lambda values, X: {"shapes": -values["shapes"]})


def test_nan_is_a_disagreement():
    assert not check(pk.Poisson(), lambda values, X: {"rates": values["rates"] * np.nan})


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "returned a NoneType"),
        ({"rate": 1}, "'weights', 'rates'"),
        ({"rates": [1]}, r"must be \(2, 2\)"),
    ],
)
def test_a_malformed_result_raises(result, message):
    with pytest.raises(ValueError, match=message):
        check(pk.Poisson(), lambda values, X: result)
