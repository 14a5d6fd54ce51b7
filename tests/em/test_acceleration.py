from itertools import islice

import numpy as np
import pytest
from sklearn.base import clone

import probkit as pk
from probkit._em.acceleration import generate_iterates
from probkit._em.optimizer import EMOptimizer
from tests.families.catalogue import Exponential

pytestmark = pytest.mark.filterwarnings("error")

CHAIN = {"start": [0.5, 0.5], "transitions": [[0.7, 0.3], [0.4, 0.6]]}
MODELS = [
    *(
        pk.Mixture(family, weights=[0.3, 0.7])
        for family in (pk.Gaussian([0, 1.5], [1, 1]), pk.Poisson([3, 5]))
    ),
    pk.Mixture(Exponential([1, 2.5]), weights=[0.3, 0.7]),
    pk.HMM(pk.Poisson([3, 5]), **CHAIN),
]


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_acceleration_is_monotone_and_needs_far_fewer_e_steps(model, monkeypatch):
    X, _ = model.sample(2000, random_state=1)
    plain = clone(model).set_params(tol=1e-10, max_iter=50_000).fit(X)
    e_steps, history = [], []

    def run_accelerated(optimizer, runs, _schedule):
        problem, run_e_step = optimizer.problem, optimizer.problem.run_e_step
        problem.run_e_step = lambda parameters: e_steps.append(0) or run_e_step(parameters)
        for iterate in islice(generate_iterates(problem, runs[0].parameters, 2000 * 1e-10), 1000):
            history.append(iterate.objective)
            if iterate.objective > plain.history_[-1] - 1e-4:
                break
        return runs[0]

    monkeypatch.setattr(EMOptimizer, "run", run_accelerated)
    clone(model).set_params(tol=0).fit(X)
    assert np.diff(history).min() > -1e-9
    assert history[-1] == pytest.approx(plain.history_[-1], abs=1e-4)
    assert 0 < len(e_steps) < plain.n_iter_ / 3
