"""What a file stores for each model, and under which keys.

A key belongs to the format and never changes. The attribute that it is read from and written to is
named here alone, so renaming an attribute changes no file. A new key needs a new `FORMAT_VERSION`;
a file that lacks it gives the attribute its default. A key whose meaning changes needs a migration.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

FORMAT_VERSION = 2

#: Maps each stored key to the name of an attribute or a constructor parameter.
type Fields = Mapping[str, str]


@dataclass(frozen=True)
class Schema:
    """The stored form of one class."""

    #: "module:class". It is imported on first use.
    class_path: str
    #: The parameters of the constructor.
    settings: Fields
    #: The attributes that a fit adds. None for a record, which is stored as its settings alone.
    fitted: Fields | None = field(default_factory=dict)

    def import_class(self) -> Any:
        """Import the class that this schema describes."""
        module, name = self.class_path.split(":")
        return getattr(import_module(module), name)

    def matches_class(self, cls: type) -> bool:
        """Return whether `cls` is the class of this schema, and not a subclass."""
        return self.class_path.endswith(f":{cls.__name__}") and self.import_class() is cls


def _define_fields(keys: str, **renamed: str) -> Fields:
    """Map each of `keys` to the attribute of the same name, and add `key="attribute"` for the others."""
    return {key: key for key in keys.split()} | renamed


_RESTARTS = "init n_init max_iter tol random_state n_jobs progress"
_FIT_RECORD = "history_ converged_ runs_"

SCHEMAS: Mapping[str, Schema] = {
    # Records
    "CausalModel": Schema("probkit.bayesnet:CausalModel", _define_fields("parents hidden intervened"), None),
    "Columns": Schema(
        "probkit._input.table:ColumnSchema",
        _define_fields("count names library source enums", flat="is_1d"),
        None,
    ),
    "Node": Schema("probkit.bayesnet:Node", _define_fields("states table parents label position"), None),
    "Run": Schema("probkit._em.restarts:Run", _define_fields("model history converged dropped"), None),
    "Tree": Schema("probkit.cluster.hierarchy:Tree", _define_fields("matrix"), None),
    # Estimators
    "Agglomerative": Schema(
        "probkit:Agglomerative",
        _define_fields("n_clusters linkage metric height n_jobs"),
        _define_fields("tree_ labels_ n_clusters_ n_features_in_ feature_names_in_"),
    ),
    "KMeans": Schema(
        "probkit:KMeans",
        _define_fields(f"n_clusters {_RESTARTS}"),
        _define_fields(f"cluster_centers_ packed_labels_ resume_order_ columns_ {_FIT_RECORD}"),
    ),
    "Mixture": Schema(
        "probkit:Mixture",
        _define_fields(f"family n_components weights pseudocount component_names fixed {_RESTARTS}"),
        _define_fields(f"weights_ components_ component_names_ columns_ {_FIT_RECORD}"),
    ),
    "HMM": Schema(
        "probkit:HMM",
        _define_fields(
            "family n_states start transitions pseudocount state_names input_symbols group_column "
            f"fixed {_RESTARTS}"
        ),
        _define_fields(f"start_ transitions_ emissions_ state_names_ input_symbols_ columns_ {_FIT_RECORD}"),
    ),
    # Families
    "Bernoulli": Schema("probkit:Bernoulli", _define_fields("probs pseudocount")),
    "Categorical": Schema("probkit:Categorical", _define_fields("probs symbols pseudocount")),
    "Gaussian": Schema(
        "probkit:Gaussian",
        _define_fields("means covariances covariance_type min_variance"),
        _define_fields(
            "floor_ resolution_ bin_variance_", rows_="effective_counts_", row_weight_="unit_weight_"
        ),
    ),
    "Independent": Schema("probkit:Independent", _define_fields("families")),
    "MixtureOf": Schema("probkit:MixtureOf", _define_fields("family n_components proportions")),
    "Multinomial": Schema(
        "probkit:Multinomial",
        _define_fields("probs pseudocount n_trials"),
        _define_fields("mean_length_ sparse_", longest_="max_length_"),
    ),
    "Poisson": Schema("probkit:Poisson", _define_fields("rates")),
}

#: A network is stored from its `__getstate__`. "given" holds the nodes as they were before a fit.
NETWORK_FIELDS = _define_fields("", nodes="_nodes", given="_specified_nodes", causal_model="_causal_model")
NETWORK_FITTED = _define_fields(_FIT_RECORD)
