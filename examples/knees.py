"""Choosing the number of clusters where the best J stops falling fast: data with one knee, and with two."""

from itertools import pairwise
from pathlib import Path

from support.command import Parser, create_panels, get_bundled_dataset, run_example, save_figure
from support.tables import read_table

import probkit as pk

BUNDLED_DATASETS = ("five_clusters.csv", "nested_clusters.csv")


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="tables of points")
    parser.add_point_options()
    parser.add_integer_option("--most", 15, "the largest K to try", minimum=3, dest="max_size")
    parser.add_integer_option("--runs", 200, "restarts for each K")
    options = parser.parse_args()

    for path in options.files or map(get_bundled_dataset, BUNDLED_DATASETS):
        table = read_table(path, options)
        X = table.read_points(options.columns, excluded=[] if options.files else ["group"])
        model = pk.KMeans(init="k-means++", n_init=options.runs, random_state=options.seed)
        result = pk.sweep(model, X, sizes=range(1, min(options.max_size, len(table)) + 1))
        J = {size: fitted.inertia_ for size, fitted in result.models.items()}
        print(
            f"\n{'K':>3}{'best J':>18}", *(f"{size:>3}{value:>18.10g}" for size, value in J.items()), sep="\n"
        )
        for knee in result.knees:
            before, after = J[knee - 1] - J[knee], J[knee] - J[knee + 1]
            print(f"Knee at {knee}: J falls by {before:,.5g} on the way to it, and by {after:,.5g} after it.")
        if not result.knees:
            print(f"No knee up to K = {max(J)}: the fall of J never slows sharply.")
        for coarse, fine in pairwise(result.knees):
            pairs = set(zip(result.models[coarse].labels_, result.models[fine].labels_, strict=True))
            if len(pairs) == fine:
                print(f"Groups at two scales: each of the {fine} clusters lies inside one of the {coarse}.")
            else:
                print(f"The {fine} clusters do not nest exactly inside the {coarse}.")

        figure, axes = create_panels(2 + len(result.knees), width=4.4, height=3.5)
        pk.plot.sweep(result, ax=axes[0])
        pk.plot.sweep(result, scale="sqrt", ax=axes[1])
        for knee, ax in zip(result.knees, axes[2:], strict=True):
            pk.plot.clusters(result.models[knee], X, ax=ax).set_title(f"K = {knee}")
        save_figure(figure, options.out, f"knees_{table.path.stem}")
        print()


if __name__ == "__main__":
    run_example(main)
