"""A fully specified two-component instance of every family, for tests of properties that all share."""

import numpy as np

import probkit as pk


class Exponential(pk.Family):
    """A user-defined family in plain NumPy."""

    parameter_names = ("rates",)

    def __init__(self, rates=None):
        self.rates = rates

    def log_density(self, x):
        return np.log(self.rates) - x * self.rates

    def statistics(self, x, responsibilities):
        return responsibilities.sum(axis=0), x[:, 0] @ responsibilities

    def maximize(self, statistics, fixed):
        weight, total = statistics
        return self.replace(rates=weight / total)

    def sample(self, components, rng):
        return rng.exponential(1 / self.rates[components])[:, None]


MEANS = [[0, 1, -1], [3, -2, 1]]
CORRELATED = np.array([[1, 0.5, 0.2], [0.5, 2, -0.3], [0.2, -0.3, 0.5]])

FAMILIES = {
    "categorical": pk.Categorical([[0.6, 0.3, 0.1], [0.1, 0.2, 0.7]], symbols=["x", "y", "z"]),
    "multinomial": pk.Multinomial([[0.6, 0.3, 0.1], [0.1, 0.2, 0.7]], n_trials=6),
    "smoothed multinomial": pk.Multinomial([[0.6, 0.4, 0], [0.1, 0.2, 0.7]], pseudocount=2, n_trials=6),
    "bernoulli": pk.Bernoulli([[0.9, 0.8, 0.1, 0.3], [0.2, 0.1, 0.7, 0.9]]),
    "smoothed bernoulli": pk.Bernoulli([[1, 0.8, 0, 0.3], [0.2, 0.1, 0.7, 0.9]], pseudocount=2),
    "poisson": pk.Poisson([[1, 8], [6, 0.5]]),
    "one gaussian column": pk.Gaussian([0, 4], [1, 0.3]),
    "full": pk.Gaussian(MEANS, [CORRELATED, np.eye(3)]),
    "tied": pk.Gaussian(MEANS, CORRELATED, "tied"),
    "diag": pk.Gaussian(MEANS, [[1, 2, 0.5], [0.3, 1, 1]], "diag"),
    "spherical": pk.Gaussian(MEANS, [1, 0.4], "spherical"),
    "independent": pk.Independent(
        {
            "rt": pk.Gaussian([0, 4], [1, 0.3]),
            "answer": pk.Categorical([[0.9, 0.1], [0.3, 0.7]], symbols=["no", "yes"]),
            ("left", "right"): pk.Poisson([[1, 2], [3, 0.5]]),
        }
    ),
    "mixture of": pk.MixtureOf(
        pk.Gaussian([0, 4, 10, 15], [1, 0.5, 1, 2]), proportions=[[0.3, 0.7], [0.5, 0.5]]
    ),
    "user's": Exponential([0.2, 5]),
}


def clear_parameters(family):
    """Return a copy of `family` with every parameter unspecified."""
    return family.checked()._with_parameters(dict.fromkeys(family.parameters))
