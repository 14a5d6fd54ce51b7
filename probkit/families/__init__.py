"""Distributions of an observation given its hidden component or state, shared by mixtures and HMMs."""

from probkit.families.bernoulli import Bernoulli
from probkit.families.categorical import Categorical
from probkit.families.family import Family
from probkit.families.gaussian import Gaussian
from probkit.families.independent import Independent
from probkit.families.mixture_of import MixtureOf
from probkit.families.multinomial import Multinomial
from probkit.families.poisson import Poisson

__all__ = [
    "Bernoulli",
    "Categorical",
    "Family",
    "Gaussian",
    "Independent",
    "MixtureOf",
    "Multinomial",
    "Poisson",
]
