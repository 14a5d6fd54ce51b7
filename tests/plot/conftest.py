import numpy as np
import pytest
from matplotlib import pyplot as plt

import probkit as pk


@pytest.fixture(autouse=True)
def use_agg_backend():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def blobs():
    """Three groups of 40 points in three columns, and the group of each."""
    groups = np.repeat(np.arange(3), 40)
    means = np.array([[0, 0, 5], [8, 1, 0], [3, 9, -5]])
    return means[groups] + np.random.default_rng(0).normal(size=(120, 3)), groups


@pytest.fixture(scope="session")
def kmeans(blobs):
    return pk.KMeans(3, init="random", n_init=12, random_state=0).fit(blobs[0])
