"""Agglomerative clustering as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from probkit._input import validation
from probkit._input.table import Table
from probkit._utils import text_tables
from probkit._utils.text_tables import Summary
from probkit.cluster.hierarchy.build import linkage
from probkit.cluster.hierarchy.rows import METHODS
from probkit.cluster.hierarchy.tree import validate_cluster_count


class Agglomerative(ClusterMixin, BaseEstimator):
    """Agglomerative clustering: build the tree of `linkage` and cut it.

    Parameters
    ----------
    n_clusters : int or None, default=2
        The number of clusters, or None to cut at `height`.
    linkage : {"single", "complete", "average", "ward"}, default="average"
        The distance between two clusters, as `method` in :func:`probkit.linkage`.
    height : float, optional
        Apply the merges at or below this height. Requires ``n_clusters=None``.
    metric : {"euclidean", "precomputed"}, default="euclidean"
        With "precomputed", `X` is a square distance matrix.
    n_jobs : int, optional
        The number of threads: by default OMP_NUM_THREADS, or else all usable cores. It does not affect the
        result.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each row, numbered in order of first appearance.
    n_clusters_ : int
        The number of clusters in `labels_`.
    tree_ : Tree
        The full hierarchy, which can be cut again without refitting.
    n_features_in_ : int
        The number of columns of `X`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names of `X`. Set only if they are all strings.
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        linkage: str = "average",
        *,
        height: float | None = None,
        metric: str = "euclidean",
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.linkage = linkage
        self.height = height
        self.metric = metric
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of `X`.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_samples, n_features)
            Points, or distances of shape (n_samples, n_samples) if `metric` is "precomputed".
        y : None
            Ignored.

        Returns
        -------
        Agglomerative
            This estimator, fitted.
        """
        method = validation.validate_option(self.linkage, "linkage", METHODS)
        precomputed = (
            validation.validate_option(self.metric, "metric", ("euclidean", "precomputed")) == "precomputed"
        )
        table = Table.from_input(X)
        if table.is_1d:
            raise ValueError(
                f"X must be 2-D (rows, columns); got shape ({len(table)},). Reshape your data to (-1, 1) "
                "if it is one column, or use pk.linkage, which takes 1-D points and condensed distances."
            )
        if self.n_clusters is None:
            validation.validate_non_negative(self.height, "with n_clusters=None, height")
        elif self.height is None:
            validate_cluster_count(self.n_clusters, len(table))
        else:
            raise ValueError("n_clusters and height are both set. To cut at a height, pass n_clusters=None.")
        points, distances = (None, table) if precomputed else (table, None)
        tree = linkage(points, method, distances=distances, n_jobs=self.n_jobs)
        self.n_features_in_ = table.width
        self.__dict__.pop("feature_names_in_", None)
        if table.names is not None and all(isinstance(name, str) for name in table.names):
            self.feature_names_in_ = np.array(table.names, dtype=object)
        self.tree_, self.labels_ = tree, tree.cut(self.n_clusters, height=self.height)
        self.n_clusters_ = int(self.labels_.max()) + 1
        return self

    def summary(self) -> Summary:
        """Format the cluster sizes and the heights of the merges around the cut.

        Returns
        -------
        str
            A heading and two labelled tables.
        """
        check_is_fitted(self)
        heights, n_clusters = self.tree_.heights, self.n_clusters_
        cluster_counts = range(min(n_clusters + 2, len(heights)), max(n_clusters - 3, 0), -1)
        return text_tables.join_summary(
            f"Agglomerative: {self.linkage} linkage of {len(self.labels_):,} points, cut into {n_clusters:,}",
            text_tables.format_table(
                "Clusters", np.bincount(self.labels_)[:, None], range(n_clusters), ["points"]
            ),
            text_tables.format_table(
                "Merges, by the number of remaining clusters",
                [[heights[-k]] for k in cluster_counts],
                cluster_counts,
                ["height"],
            ),
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.sparse = self.metric != "precomputed"
        return tags
