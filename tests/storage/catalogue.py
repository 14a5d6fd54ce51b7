"""One model of every kind, each with a query whose result depends on all of its values.

`python -m tests.storage.catalogue DIRECTORY` writes them and their answers, as `format1/` was written.
"""

import datetime
import json
import sys
import warnings
from fractions import Fraction
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import sympy

import probkit as pk
from tests.families.catalogue import FAMILIES, clear_parameters

ROWS = np.arange(40)
POINTS = np.c_[ROWS % 7 + 9 * (ROWS % 2), ROWS % 5, ROWS * 3 % 11] / 2
COUNTS = (2 * POINTS).astype(int)
FRAME = pd.DataFrame(
    {"rt": POINTS[:, 0], "answer": np.where(ROWS % 3, "yes", "no"), "left": ROWS % 4, "right": ROWS % 6}
)
DAYS = [datetime.date(2020, 1, 1 + row % 3) for row in ROWS.tolist()]
EM = {"n_init": 2, "random_state": 0, "max_iter": 3, "tol": 0}

DATA = {
    "categorical": np.array(["x", "y", "z"])[ROWS % 3],
    "multinomial": COUNTS,
    "bernoulli": np.c_[COUNTS, ROWS] % 2,
    "poisson": COUNTS[:, :2],
    "full": POINTS,
    "tied": POINTS,
    "diag": POINTS,
    "spherical": POINTS,
    "independent": FRAME,
    "mixture of": POINTS[:, 0],
    "user's": POINTS[:, 0] + 1,
}


def _create_rayleigh():
    x, s = sympy.symbols("x s", positive=True)
    return pk.symbolic.Density(x / s**2 * sympy.exp(-(x**2) / (2 * s**2)), x)


def _create_exact_network():
    p = sympy.Symbol("p", positive=True)
    table = [[Fraction(1, 3), Fraction(2, 3)], [sympy.exp(-p), 1 - sympy.exp(-p)]]
    return pk.BayesNet({"A": pk.Node([0, 1], [1 - p**2, p**2]), ("B", 1): pk.Node(["n", "y"], table, ["A"])})


def _create_mixture_case(name):
    return lambda: pk.Mixture(clear_parameters(FAMILIES[name]), 2, **EM).fit(
        DATA[name]
    ), lambda model: model.score_samples(DATA[name])


#: name: (create, query)
MODELS = {
    **{f"mixture-{name.replace(' ', '-').replace(chr(39), '')}": _create_mixture_case(name) for name in DATA},
    "density": (
        lambda: pk.Mixture(_create_rayleigh(), 2, **EM).fit(POINTS[:, 0] + 1),
        lambda model: model.score_samples([1, 5]),
    ),
    "kmeans": (
        lambda: pk.KMeans(3, init="random", n_init=2, random_state=np.random.default_rng(0)).fit(
            FRAME[["rt", "left"]]
        ),
        lambda model: np.c_[model.labels_, model.transform(FRAME[["left", "rt"]])],
    ),
    "agglomerative": (
        lambda: pk.Agglomerative(3).fit(FRAME[["rt", "left"]]),
        lambda model: np.c_[model.labels_, model.tree_.cut(5)],
    ),
    "tree": (lambda: pk.linkage(POINTS, "ward"), lambda tree: tree.matrix),
    "hmm": (
        lambda: pk.HMM(pk.Gaussian(), state_names=["calm", ("wild", 2)], **EM).fit(
            POINTS, inputs=DAYS, lengths=[15, 25]
        ),
        lambda model: model.predict_proba(POINTS, inputs=DAYS),
    ),
    "hmm-given": (
        lambda: pk.HMM(pk.Poisson([1, 5]), start=(1, 0), transitions=np.array([[0.5, 0.5], [0, 1]])),
        lambda model: model.predict_proba(COUNTS[:, 0]),
    ),
    "network": (
        lambda: pk.BayesNet.from_edges([("H", "answer"), ("H", "left")], {"H": [True, False]}).fit(
            FRAME[["answer", "left"]], **EM
        ),
        lambda network: network.predict_proba(FRAME[["answer", "left"]], "H"),
    ),
    "network-exact": (
        _create_exact_network,
        lambda network: [float(network.prob({("B", 1): "y"}).subs(sympy.Symbol("p", positive=True), 0.3))],
    ),
}


@cache
def get_model(name):
    with warnings.catch_warnings(action="ignore"):
        return MODELS[name][0]()


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    for name in MODELS:
        pk.save(get_model(name), directory / f"{name}.pk")
    answers = {name: np.asarray(query(get_model(name)))[:8].tolist() for name, (_, query) in MODELS.items()}
    (directory / "answers.json").write_text(json.dumps(answers) + "\n")
