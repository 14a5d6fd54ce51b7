"""The symbols and pseudocounts of the categorical."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probkit as pk


def test_pseudocounts_smooth_and_enter_the_objective():
    model = pk.Mixture(pk.Categorical(symbols="abc", pseudocount=1), 1).fit(["a", "a", "b", None])
    probs = np.array([3, 2, 1]) / 6
    assert_allclose(model.components_.probs, [probs])
    assert model.history_[-1] == pytest.approx(np.log(probs) @ [3, 2, 1])


def test_probs_frame_gives_symbols_and_is_aligned_by_label():
    probs = pd.DataFrame([[0.9, 0.1]], columns=[1, 2])
    for symbols in (None, [1, 2], [2, 1]):
        model = pk.Mixture(pk.Categorical(probs, symbols), weights=[1])
        assert_allclose(np.exp(model.score_samples([1, 2])), [0.9, 0.1])
    assert pk.Categorical(pd.DataFrame([[0.9, 0.1]]), ["b", "a"]).checked().symbols == ("b", "a")
    with pytest.raises(ValueError, match="probs has the columns 1, 2, but symbols are 2, 3"):
        pk.Categorical(probs, [2, 3]).checked()


def test_strings_passed_as_sequences_are_rejected():
    strings = ["ACGTAC", "GGCATT", "TTGACA"]
    with pytest.raises(ValueError, match=r"every row of X is a distinct symbol.*list\(s\) for s in X"):
        pk.HMM(pk.Categorical(), 2).fit(strings)
    model = pk.HMM(pk.Categorical(), 2, random_state=0).fit([list(s) for s in strings])
    assert model.emissions_.symbols == tuple("ACGT")
    assert pk.HMM(pk.Categorical()).fit(strings, states=list("xyx")).emissions_.symbols == tuple(strings)


def test_unknown_symbol_error_names_remedy():
    with pytest.raises(ValueError, match=r"unknown symbol 'c'.*symbols= and set pseudocount"):
        pk.Mixture(pk.Categorical(), 1).fit(["a", "b"]).score(["c"])
