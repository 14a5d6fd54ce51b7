import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probkit as pk

RATES = np.array([30, 2, 12])
X = np.random.default_rng(0).poisson(np.tile(RATES.repeat(20), 5))

pytestmark = pytest.mark.parametrize("model_class", [pk.Mixture, pk.HMM])


def get_rates(model):
    return (model.emissions_ if isinstance(model, pk.HMM) else model.components_).rates.ravel()


@pytest.mark.parametrize("seed", range(4))
def test_named_components_are_in_ascending_order(model_class, seed):
    names = {"state_names" if model_class is pk.HMM else "component_names": ["low", "mid", "high"]}
    model = model_class(pk.Poisson(), random_state=seed, **names).fit(X)
    assert_allclose(get_rates(model), [2, 12, 30], rtol=0.1)
    assert model.predict(X)[[10, 30, 50]].tolist() == ["high", "low", "mid"]
    assert model.log_likelihood(X) == pytest.approx(model.history_[-1], rel=1e-12)


def test_snapshots_are_sorted_and_resume_bit_for_bit(model_class):
    snapshots, settings = [], {"init": "random", "n_init": 3, "max_iter": 12, "tol": 0, "random_state": 0}
    model = model_class(pk.Poisson(), 4, **settings).fit(X, callback=snapshots.append)
    for snapshot in [*snapshots, *(run.model for run in model.runs_)]:
        assert (np.diff(get_rates(snapshot)) >= 0).all()
        assert snapshot.log_likelihood(X) == pytest.approx(snapshot.history_[-1], rel=1e-12)
    resumed = snapshots[2].fit(X, resume=True)
    assert_array_equal(resumed.history_, model.history_)
    assert_array_equal(get_rates(resumed), get_rates(model))


def test_specified_values_determine_the_order(model_class):
    assert_allclose(get_rates(model_class(pk.Poisson([25, 1, 10]), random_state=0).fit(X)), RATES, rtol=0.1)
    name, specified = "start" if model_class is pk.HMM else "weights", [0.5, 0.3, 0.2]
    model = model_class(pk.Poisson(), fixed=name, random_state=0, **{name: specified}).fit(X)
    assert_array_equal(getattr(model, f"{name}_"), specified)


@pytest.mark.parametrize("seed", range(3))
def test_symmetric_specified_values_do_not_determine_the_order(model_class, seed):
    specified = (
        {"transitions": 0.85 * np.eye(3) + 0.05} if model_class is pk.HMM else {"weights": np.full(3, 1 / 3)}
    )
    model = model_class(pk.Poisson(), fixed=tuple(specified), random_state=seed, **specified).fit(X)
    assert_allclose(get_rates(model), [2, 12, 30], rtol=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_only_unlabelled_components_are_sorted(model_class, seed):
    labels = {"states" if model_class is pk.HMM else "labels": np.where(X > 28, 1, None)}
    assert_allclose(
        get_rates(model_class(pk.Poisson(), 3, random_state=seed).fit(X, **labels)), [2, 30, 12], rtol=0.1
    )


def test_ties_in_the_first_column_are_broken_by_the_next(model_class):
    for seed in range(3):
        model = model_class(pk.Poisson(), 3, random_state=seed).fit(np.column_stack([np.zeros(len(X)), X]))
        assert_allclose(get_rates(model)[1::2], [2, 12, 30], rtol=0.1)


def test_a_shared_covariance_is_not_permuted(model_class):
    rows, covariance = np.column_stack([X, X[::-1]]), [[9.0, 1.0], [1.0, 30.0]]
    for seed in range(3):
        family = pk.Gaussian(covariances=covariance, covariance_type="tied")
        model = model_class(family, 2, fixed="covariances", init="random", random_state=seed).fit(rows)
        fitted_family = model.emissions_ if model_class is pk.HMM else model.components_
        assert fitted_family.means[0, 0] < fitted_family.means[1, 0]
        assert_array_equal(fitted_family.covariances, covariance)
