"""k-means: Lloyd's algorithm with exact labels, and a local search for its initial centers."""

from probkit.cluster.kmeans.estimator import KMeans
from probkit.cluster.kmeans.initialization import partition_points

__all__ = ["KMeans", "partition_points"]
