"""Regimes in a series: an HMM estimates how many there are, when each holds and how long it lasts."""

from pathlib import Path

import numpy as np
from support.command import Parser, create_panels, get_bundled_dataset, run_example, save_figure
from support.tables import read_table

import probkit as pk

FAMILIES = {"poisson": pk.Poisson, "gaussian": pk.Gaussian}


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a table with a row for each step, in order")
    parser.add_table_options()
    parser.add_argument("--column", help="the series, by name or by number from 1")
    parser.add_argument("--time", metavar="COLUMN", help="a column of increasing numbers for the plot's axis")
    parser.add_argument("--family", choices=FAMILIES, help="default: poisson for counts, otherwise gaussian")
    parser.add_integer_option("--most", 4, "the largest number of states to try", dest="max_size")
    parser.add_integer_option(
        "--states", 0, "describe this many states; 0 leaves the choice to BIC", minimum=0
    )
    options = parser.parse_args()
    table = read_table(options.file or get_bundled_dataset("yearly_counts.csv"), options)
    time_column = table.resolve_column(options.time) if options.time else None if options.file else "year"
    name = table.select_column(options.column, excluded=[time_column] if time_column else [])
    X = {name: table.read_numbers(name, allow_missing=True)}
    time = table.read_numbers(time_column) if time_column else None
    observed = X[name][~np.isnan(X[name])]
    family = options.family or (
        "poisson" if np.array_equal(observed, np.abs(np.round(observed))) else "gaussian"
    )
    print(
        f"{table.path.name}: {len(table):,} steps of {name!r} ({len(table) - len(observed):,} missing), "
        f"taken as {family.capitalize()} draws."
    )

    model = pk.HMM(FAMILIES[family](), tol=1e-10, random_state=options.seed)
    result = pk.sweep(model, X, sizes=range(1, max(options.max_size, options.states) + 1), held_out=0)
    print(f"\n{'states':>6}{'log-likelihood':>17}{'BIC':>12}")
    for row in zip(*(result.table[column] for column in ("size", "objective", "bic")), strict=True):
        print("{:>6}{:>17.5f}{:>12.2f}".format(*row))
    bic_gain = result.table["bic"][0] - result.table["bic"].min()
    print(
        f"BIC prefers {result.best_size} states, by {bic_gain:.1f} over one."
        if bic_gain
        else "BIC finds no regimes: one state is enough."
    )

    hmm = result.models[options.states or result.best_size]
    path, size = hmm.predict(X), len(hmm.start_)
    means = hmm.emissions_.expectation(np.eye(size))[:, 0]
    print(f"\n{'state':>6}{'mean':>12}{'fraction of steps':>20}{'dwell time':>15}")
    for state in np.argsort(means):
        exit_probability = 1 - hmm.transitions_[state, state]
        dwell_time = f"{1 / exit_probability:.1f}" if exit_probability * len(path) > 0.01 else "to the end"
        print(f"{state:>6}{means[state]:>12.5g}{np.mean(path == state):>20.0%}{dwell_time:>15}")
    next_value = hmm.forecast(X).observations.item()
    print(
        f"The most probable path has {np.count_nonzero(np.diff(path))} changes of state, "
        f"and ends in state {path[-1]}."
    )
    print(f"The next value is expected to be {next_value:.4g}.")

    ax = pk.plot.states(hmm, X, time=time)
    ax.set_xlabel(time_column or "step")
    save_figure(ax, options.out, "regimes")
    figure, axes = create_panels(2, width=4.4, height=3.4)
    pk.plot.sweep(result, "bic", ax=axes[0])
    pk.plot.transitions(hmm, ax=axes[1])
    save_figure(figure, options.out, "regimes_model")


if __name__ == "__main__":
    run_example(main)
