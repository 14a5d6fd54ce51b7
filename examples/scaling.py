"""What the units of the columns do to k-means: the table as it is, and with every column standardised."""

from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale
from support.command import Parser, create_panels, get_bundled_dataset, run_example, save_figure
from support.tables import read_table

import probkit as pk


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a table of points")
    parser.add_point_options()
    parser.add_integer_option("--clusters", 2, "number of clusters", minimum=2)
    parser.add_integer_option("--runs", 500, "restarts")
    options = parser.parse_args()
    table = read_table(options.file or get_bundled_dataset("unequal_scales.csv"), options)
    raw = table.read_points(options.columns, excluded=[] if options.file else ["group"])
    versions = {"raw": raw, "standardised": {name: scale(values) for name, values in raw.items()}}

    figure, axes = create_panels(2)
    labels = []
    for (version, X), ax in zip(versions.items(), axes, strict=True):
        model = pk.KMeans(
            options.clusters, init="random", n_init=options.runs, random_state=options.seed
        ).fit(X)
        best = min(model.runs_, key=lambda restart: restart.objective).model
        pk.plot.restarts(best, X, ax=ax).set_title(f"{version} columns")
        labels.append(model.labels_)
        between_variance = dict(zip(X, model.cluster_centers_[model.labels_].var(axis=0), strict=True))
        r_squared = {name: between_variance[name] / X[name].var() for name in X if np.ptp(X[name])}
        print(f"\n{version.capitalize()} columns: J = {model.inertia_:.10g}. The clusters account for")
        for name in r_squared:
            print(
                f"  {r_squared[name]:4.0%} of the variance of {name!r} "
                f"(standard deviation {X[name].std():.3g})"
            )

    agreement = adjusted_rand_score(*labels)
    effect = (
        "changes nothing"
        if agreement == 1
        else "moves some points"
        if agreement > 0.5
        else "gives quite different clusters"
    )
    print(f"\nStandardising {effect}: the adjusted Rand index between the two results is {agreement:z.3f}.")
    save_figure(figure, options.out, "scaling")


if __name__ == "__main__":
    run_example(main)
