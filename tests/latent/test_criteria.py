import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import probkit as pk

X = np.random.default_rng(0).poisson(np.tile([2, 9], 3).repeat(10)).astype(float)
MIXTURE = pk.Mixture(pk.Poisson([2, 9]), weights=[0.4, 0.6])
HMM = pk.HMM(pk.Poisson([2, 9]), start=[0.5, 0.5], transitions=[[0.9, 0.1], [0.2, 0.8]])


@pytest.mark.parametrize("model", [MIXTURE, HMM])
@pytest.mark.parametrize("convert", [np.asarray, pd.Series, lambda x: sparse.csr_array(x[:, None])])
def test_entirely_missing_rows_are_not_counted(model, convert):
    expected = model.n_parameters_ * np.log(len(X)) - 2 * model.log_likelihood(X)
    assert model.bic(convert(np.append(X, np.full(1000, np.nan)))) == pytest.approx(expected)


def test_partly_missing_rows_are_counted():
    family = pk.Independent({"n": pk.Poisson([2]), "s": pk.Categorical([[0.5, 0.5]], ["a", "b"])})
    frame = pd.DataFrame({"n": [1, None, None, 3], "s": pd.Categorical([None, "a", None, "b"])})
    model = pk.Mixture(family)
    assert model.bic(frame) == pytest.approx(2 * np.log(3) - 2 * model.log_likelihood(frame))
    with pytest.raises(ValueError, match="every row of X is missing"):
        model.bic(frame.iloc[[2]])


def test_earthquake_bic_ignores_appended_missing_rows(shared):
    counts = pd.read_csv(shared / "sequences" / "earthquakes.csv").iloc[:, -1].to_numpy(float)
    padded = np.append(counts, np.full(1000, np.nan))
    assert pk.HMM(pk.Poisson(), 2, random_state=0).fit(counts).bic(padded) == pytest.approx(707.12, abs=0.01)


@pytest.mark.parametrize("name", ["bic", "aic"])
def test_integer_weights_are_frequencies_and_others_are_relative(name):
    criterion, weights = getattr(MIXTURE, name), np.arange(len(X)) % 3
    assert criterion(X, sample_weight=weights) == pytest.approx(criterion(X.repeat(weights)))
    assert criterion(X, sample_weight=np.full(len(X), 1 / len(X))) == pytest.approx(criterion(X))
    assert criterion(X, sample_weight=0.01 * (weights > 0)) == pytest.approx(criterion(X[weights > 0]))
    assert criterion(X, sample_weight=weights / 7) == pytest.approx(criterion(X, sample_weight=weights * 9.1))
    criterion, a, b = getattr(HMM, name), X[:20], X[20:]
    assert criterion([a, b], sequence_weight=[2, 1]) == pytest.approx(criterion([a, a, b]))
    assert criterion([a, b], sequence_weight=[0.5, 0.5]) == pytest.approx(criterion([a, b]))


def test_specified_zeros_are_not_parameters():
    assert pk.Mixture(pk.Poisson([1, 5, 9]), weights=[0.5, 0, 0.5]).fit(X).n_parameters_ == 1 + 3
    chain = {"start": [1, 0], "transitions": [[0.9, 0.1], [0, 1]]}
    assert pk.HMM(pk.Poisson([2, 9]), **chain).fit(X).n_parameters_ == 0 + 1 + 2
    family = pk.Categorical([[0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]])
    assert pk.HMM(family, random_state=0).fit([0, 1, 0, 2, 3, 3, 1, 2]).n_parameters_ == 5
