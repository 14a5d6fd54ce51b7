"""How much Lloyd's algorithm depends on its start: random rows against k-means++ seeding."""

from pathlib import Path

import numpy as np
from support.command import Parser, create_panels, get_bundled_dataset, run_example, save_figure
from support.tables import read_table

import probkit as pk


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a table of points")
    parser.add_point_options()
    parser.add_integer_option("--clusters", 5, "number of clusters")
    parser.add_integer_option("--runs", 200, "restarts of each kind", minimum=2)
    options = parser.parse_args()
    table = read_table(options.file or get_bundled_dataset("five_clusters.csv"), options)
    X = table.read_points(options.columns, excluded=[] if options.file else ["group"])

    figure, axes = create_panels(2)
    J = {}
    for init, ax in zip(("random", "k-means++"), axes, strict=True):
        model = pk.KMeans(options.clusters, init=init, n_init=options.runs, random_state=options.seed).fit(X)
        J[init] = np.array([restart.objective for restart in model.runs_])
        pk.plot.restarts(model, X, ax=ax).set_title(f"{init} starts")

    lowest = min(values.min() for values in J.values())
    print(f"\nJ over {options.runs} runs with K = {options.clusters}")
    print(f"{'start':<10}{'minimum':>17}{'mean':>13}{'std. dev.':>13}{'runs within 1% of the lowest':>31}")
    for init, values in J.items():
        near_best_fraction = np.mean(values <= 1.01 * lowest)
        print(
            f"{init:<10}{values.min():>17.10g}{values.mean():>13.5g}{values.std(ddof=1):>13.4g}{near_best_fraction:>31.0%}"
        )

    gap = J["random"].mean() - J["k-means++"].mean()
    standard_error = np.sqrt(sum(values.var(ddof=1) for values in J.values()) / options.runs)
    if abs(gap) <= max(2 * standard_error, 1e-9 * lowest):
        print(f"\nThese runs do not tell the two starts apart: their means differ by {abs(gap):.3g}", end="")
    else:
        print(
            f"\n{'k-means++' if gap > 0 else 'Random'} starts end lower on average, by {abs(gap):.3g}", end=""
        )
    print(f" (standard error {standard_error:.2g}).")
    default_fit = pk.KMeans(options.clusters, random_state=options.seed).fit(X)
    print(f"One fit with probkit's default search reaches J = {default_fit.inertia_:.10g}.")
    save_figure(figure, options.out, "restarts")


if __name__ == "__main__":
    run_example(main)
