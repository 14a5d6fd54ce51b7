"""Single, complete and average linkage: which finds the groups, and which is most like k-means."""

from argparse import Namespace
from pathlib import Path
from textwrap import fill

import numpy as np
from probkit.derivations.kmeans import CLOSEST_LINKAGE, METHODS, MOONS_EXPLANATION
from sklearn.metrics import adjusted_rand_score
from support.command import Parser, create_panels, get_bundled_dataset, run_example, save_figure
from support.tables import Table, read_table

import probkit as pk

BUNDLED_DATASETS = ("four_clumps.csv", "moons.csv", "bridged_moons.csv")


def compare_linkages(table: Table, groups: list[str] | None, options: Namespace) -> list[float]:
    """Draw and describe one data set. Returns each linkage's agreement with k-means."""
    excluded = [table.resolve_column(options.groups)] if options.groups else []
    X = table.read_points(options.columns, excluded=excluded if options.files else [*excluded, "group"])
    kmeans = pk.KMeans(options.clusters, random_state=options.seed).fit(X)
    figure, axes = create_panels(4, 2, width=3.7, height=2.9)
    labels_by_method = {}
    for method, scatter_ax, tree_ax in zip(METHODS, axes, axes[4:], strict=False):
        tree = pk.linkage(X, method=method)
        labels_by_method[method] = tree.cut(n_clusters=options.clusters)
        pk.plot.clusters(labels_by_method[method], X, ax=scatter_ax).set_title(f"{method} linkage")
        pk.plot.dendrogram(tree, options.clusters, max_leaves=16, ax=tree_ax)
    labels_by_method["k-means"] = kmeans.labels_
    pk.plot.clusters(kmeans, X, ax=axes[3]).set_title("k-means")
    if groups is None:
        axes[7].remove()
    else:
        pk.plot.clusters(groups, X, ax=axes[7]).set_title("known groups")
    for ax in axes[:4]:  # The clusters' labels are arbitrary, so omit their legends.
        if ax.get_legend():
            ax.get_legend().remove()

    agreement = {
        method: adjusted_rand_score(kmeans.labels_, labels) for method, labels in labels_by_method.items()
    }
    print(f"  {'':<10}{'adjusted Rand with k-means':>26}   clusters")
    for method, labels in labels_by_method.items():
        print(f"  {method:<10}{agreement[method]:>z26.3f}   {describe_clusters(labels, groups)}")
    if groups is not None:
        exact = [
            method for method, labels in labels_by_method.items() if adjusted_rand_score(groups, labels) == 1
        ]
        if len(set(groups)) == options.clusters:
            print(f"  The known groups are found exactly by {' and '.join(exact) or 'none of these'}.")
    save_figure(figure, options.out, f"linkages_{table.path.stem}")
    print()
    return [agreement[method] for method in METHODS]


def describe_clusters(labels: np.ndarray, groups: list[str] | None) -> str:
    """Describe each cluster by its size, or by its known groups and the fraction of any that is split."""
    if groups is None:
        return "sizes " + ", ".join(map(str, np.bincount(labels)))
    names, codes = np.unique(groups, return_inverse=True)
    clusters = []
    for label in np.unique(labels):
        fractions = np.bincount(codes[labels == label], minlength=len(names)) / np.bincount(codes)
        parts = [
            name if fraction == 1 else f"{fraction:.1%} of {name}"
            for name, fraction in zip(names, fractions, strict=True)
            if fraction
        ]
        clusters.append("{" + ", ".join(parts) + "}")
    return " ".join(sorted(clusters))


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="tables of points")
    parser.add_point_options()
    parser.add_integer_option("--clusters", 2, "clusters to cut each tree into")
    group_options = parser.add_mutually_exclusive_group()
    group_options.add_argument(
        "--groups", metavar="COLUMN", help="the column that holds each point's known group"
    )
    group_options.add_argument(
        "--groups-file", type=Path, metavar="FILE", help="a table with those groups in its first column"
    )
    options = parser.parse_args()
    if not options.files and not options.groups_file:
        options.groups = options.groups or "group"

    agreements = []
    for path in options.files or map(get_bundled_dataset, BUNDLED_DATASETS):
        table = read_table(path, options)
        groups = table.read_labels(options.groups) if options.groups else None
        if options.groups_file:
            groups = read_table(options.groups_file, options).read_labels("1")
            if len(groups) != len(table):
                raise ValueError(
                    f"{options.groups_file} has {len(groups)} rows below any header, "
                    f"but {table.path} has {len(table)}."
                )
        agreements.append(compare_linkages(table, groups, options))
    means = np.mean(agreements, axis=0)
    closest = " and ".join(method for method, mean in zip(METHODS, means, strict=True) if mean == means.max())
    scores = ", ".join(f"{method} {mean:z.3f}" for method, mean in zip(METHODS, means, strict=True))
    print(fill(CLOSEST_LINKAGE, 100), end="\n\n")
    conclusion = "agree with that answer" if "average" in closest else "illustrate that caveat"
    print(f"These data {conclusion}: the mean adjusted Rand index is highest for {closest} linkage")
    print(f"({scores}).")
    if not options.files:
        print("The stand-ins were constructed to make the linkages disagree.\n")
        print(fill(MOONS_EXPLANATION, 100))


if __name__ == "__main__":
    run_example(main)
