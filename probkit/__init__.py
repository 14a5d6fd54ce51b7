"""k-means, linkage, mixtures, hidden Markov models and Bayesian networks that show their work."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from probkit import plot as plot
    from probkit import symbolic as symbolic
    from probkit import testing as testing
    from probkit import text as text
    from probkit._utils.errors import ImpossibleDataError as ImpossibleDataError
    from probkit.bayesnet import BayesNet as BayesNet
    from probkit.bayesnet import Node as Node
    from probkit.bayesnet import NotIdentifiableError as NotIdentifiableError
    from probkit.cluster.hierarchy import Agglomerative as Agglomerative
    from probkit.cluster.hierarchy import linkage as linkage
    from probkit.cluster.kmeans import KMeans as KMeans
    from probkit.evaluation.selection import sweep as sweep
    from probkit.families import Bernoulli as Bernoulli
    from probkit.families import Categorical as Categorical
    from probkit.families import Family as Family
    from probkit.families import Gaussian as Gaussian
    from probkit.families import Independent as Independent
    from probkit.families import MixtureOf as MixtureOf
    from probkit.families import Multinomial as Multinomial
    from probkit.families import Poisson as Poisson
    from probkit.hmm import HMM as HMM
    from probkit.mixture import Mixture as Mixture
    from probkit.storage import load as load
    from probkit.storage import save as save

# Every name loads on first use, so that `import probkit` waits for neither Numba nor sympy.
_SUBMODULES = ("plot", "symbolic", "testing", "text")
_HOMES = {
    name: module
    for module, names in {
        "bayesnet": "BayesNet Node NotIdentifiableError",
        "cluster.hierarchy": "Agglomerative linkage",
        "cluster.kmeans": "KMeans",
        "_utils.errors": "ImpossibleDataError",
        "families": "Bernoulli Categorical Family Gaussian Independent MixtureOf Multinomial Poisson",
        "hmm": "HMM",
        "mixture": "Mixture",
        "evaluation.selection": "sweep",
        "storage": "load save",
    }.items()
    for name in names.split()
}
__all__ = [*_HOMES, *_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"probkit.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'probkit' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"probkit.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
