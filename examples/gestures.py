"""An HMM whose transitions depend on an input: the k-means cluster of some other columns."""

from pathlib import Path

import numpy as np
from sklearn.preprocessing import scale
from support.command import Parser, create_panels, get_bundled_dataset, run_example, save_figure
from support.tables import read_table

import probkit as pk


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a table with a row for each step, in order")
    parser.add_table_options()
    parser.add_argument("--column", help="the column that the HMM emits")
    parser.add_argument(
        "--context", nargs="+", metavar="COLUMN", help="the columns that k-means turns into the input"
    )
    parser.add_argument(
        "--sequence", metavar="COLUMN", help="the column that names each row's sequence, if there are several"
    )
    parser.add_integer_option("--states", 2, "hidden states", minimum=2)
    parser.add_integer_option("--clusters", 3, "values of the input", minimum=2)
    options = parser.parse_args()
    if not options.file:
        options.column, options.context = options.column or "force", options.context or ["wrist_x", "wrist_y"]
        options.sequence = options.sequence or "take"
    elif not (options.column and options.context):
        parser.error("a file needs --column and --context")
    table = read_table(options.file or get_bundled_dataset("gestures.csv"), options)
    name = table.resolve_column(options.column)
    if name in map(table.resolve_column, options.context):
        parser.error(f"{name!r} cannot be in --context too: the input would leak the HMM's observations")
    X = {name: table.read_numbers(name, allow_missing=True)}
    groups = table.read_labels(options.sequence) if options.sequence else None

    context = {table.resolve_column(column): scale(table.read_numbers(column)) for column in options.context}
    inputs = pk.KMeans(options.clusters, random_state=options.seed).fit(context).labels_
    # Shuffled inputs add as many parameters but carry no information, so they show the gain due to chance.
    candidates = {
        "none": None,
        "k-means": inputs,
        "shuffled": np.random.default_rng(options.seed).permutation(inputs),
    }
    models, bic = {}, {}
    print(f"\n{'input':<10}{'parameters':>11}{'log-likelihood':>16}{'BIC':>12}")
    for kind, values in candidates.items():
        data = {"groups": groups, "inputs": values}
        symbols = None if values is None else range(options.clusters)
        hmm = pk.HMM(pk.Gaussian(), options.states, input_symbols=symbols, random_state=options.seed).fit(
            X, **data
        )
        models[kind], bic[kind] = hmm, hmm.bic(X, **data)
        print(f"{kind:<10}{hmm.n_parameters_:>11}{hmm.log_likelihood(X, **data):>16.2f}{bic[kind]:>12.1f}")

    hmm, gain = models["k-means"], bic["none"] - bic["k-means"]
    conclusion, change = ("justifies", "falls") if gain > 0 else ("does not justify", "rises")
    spread, n_states = np.ptp(hmm.transitions_, axis=0).max(), len(hmm.without_inputs().state_names)
    print(f"\nThe input {conclusion} its extra parameters: BIC {change} by {abs(gain):.1f}.")
    print(f"Between inputs, a transition's probability differs by up to {spread:.2f}.")
    print(f"The equivalent ordinary HMM, which emits the input too, has {n_states} states.")

    figure, axes = create_panels(options.clusters, width=3.6, height=2.9)
    for value, ax in enumerate(axes):
        pk.plot.transitions(hmm, input=value, ax=ax).set_title(
            f"input {value}: {np.mean(inputs == value):.0%} of the rows"
        )
    save_figure(figure, options.out, "gestures_transitions")
    save_figure(pk.plot.states(hmm, X, groups=groups, inputs=inputs), options.out, "gestures_states")


if __name__ == "__main__":
    run_example(main)
