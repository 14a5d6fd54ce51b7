"""k-means on handwritten digits: does a lower objective mean clusters that are closer to the true classes?"""

import math
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import pearsonr
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score, rand_score
from support.command import Parser, create_panels, run_example, save_figure
from support.images import read_images

import probkit as pk


def run_restarts(X: Any, y: Any, options: Namespace) -> None:
    """Compare random initializations with an oracle initialized at the mean of each class."""
    means = np.array([X[y == label].mean(axis=0) for label in np.unique(y)])
    model = pk.KMeans(len(means), init="random", n_init=options.runs, random_state=options.seed).fit(X)
    oracle = pk.KMeans(len(means), init=means).fit(X)
    fits = {f"random {number}": restart.model for number, restart in enumerate(model.runs_, 1)}
    iteration_count = sum(fit.n_iter_ for fit in fits.values())
    increase_count = sum(np.count_nonzero(np.diff(fit.history_) > 0) for fit in fits.values())
    print(f"\nJ rose in {increase_count} of the {iteration_count} updates of the random starts.")
    save_figure(pk.plot.history(model), options.out, "digits_history")

    rows = {
        name: (fit.inertia_, rand_score(y, fit.labels_), adjusted_rand_score(y, fit.labels_))
        for name, fit in (fits | {"class means": oracle}).items()
    }
    print(f"\n{'start':<12}{'J':>18}{'Rand':>10}{'adjusted':>10}")
    for name, row in rows.items():
        print("{:<12}{:>18.2f}{:>10.6f}{:>10.6f}".format(name, *row))
    chance_index = rand_score(y, np.random.default_rng(options.seed).permutation(y))
    print(
        f"Shuffled labels already have a Rand index of {chance_index:.3f}; the adjusted index takes that out."
    )
    oracle_scores = rows.pop("class means")
    J, rand, _ = np.array(list(rows.values())).T
    print(describe_correlation(J, rand), describe_comparison(J, rand, *oracle_scores[:2]), sep="\n")

    figure, axes = create_panels(2)
    for adjusted, ax in zip((False, True), axes, strict=True):
        pk.plot.rand_index(model, X, y, adjusted=adjusted, ax=ax)
        ax.plot(
            oracle_scores[0],
            oracle_scores[1 + adjusted],
            "*",
            color=pk.plot.COLORS[5],
            markersize=13,
            label="from class means",
        )
        ax.legend()
    save_figure(figure, options.out, "digits_rand")
    if math.isqrt(X.shape[1]) ** 2 == X.shape[1]:
        save_figure(pk.plot.centers(model), options.out, "digits_centers")


def describe_correlation(J: Any, rand: Any) -> str:
    if not np.ptp(J) or not np.ptp(rand):
        return "The random starts end too much alike to say whether J predicts the Rand index."
    r, p = pearsonr(J, rand)
    conclusion = (
        "too weak to rely on"
        if p > 0.05
        else f"a lower J goes with {'better' if r < 0 else 'worse'} clusters"
    )
    return f"J and the Rand index have correlation {r:.2f} (p = {p:.2g}): {conclusion}."


def describe_comparison(J: Any, rand: Any, oracle_J: float, oracle_rand: float) -> str:
    summary = (
        f"The start from class means beats {np.sum(oracle_J < J)} of the {len(J)} random ones in J, "
        f"and {np.sum(oracle_rand > rand)} in Rand index."
    )
    if oracle_rand <= rand[J.argmin()]:
        return f"{summary}\nThe lowest J already has clusters as good as these: the labels did not help."
    if oracle_J < J.min():
        return f"{summary}\nThe random starts converge to local optima, so a better search would help."
    return f"{summary}\nThe lowest J has worse clusters than these, so change the objective, not the search."


def report_sizes(X: Any, y: Any, options: Namespace) -> None:
    """Fit one random initialization for each even K up to 20."""
    model = pk.KMeans(init="random", random_state=options.seed)
    result = pk.sweep(model, X, sizes=range(2, min(len(y), 20) + 1, 2), labels=y)
    table, K = result.table, result.table["size"]
    print(f"\n{table}")
    knees = ", ".join(map(str, result.knees)) or "none"
    print(
        f"J is lowest at K = {K[table['objective'].argmin()]}, "
        f"the Rand index highest at {K[table['rand'].argmax()]} "
        f"and the adjusted index at {K[table['adjusted_rand'].argmax()]}.\n"
        f"Without labels, the silhouette chooses {result.best_size}. Knees of J: {knees}."
    )
    figure, axes = create_panels(2, 2, width=4.6, height=3.2)
    for column, ax in zip(("objective", "silhouette", "rand", "adjusted_rand"), axes, strict=True):
        pk.plot.sweep(result, column, ax=ax)
    save_figure(figure, options.out, "digits_sizes")


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument(
        "file", nargs="?", type=Path, help="a .npz or .mat with X and y, or with train0 to train9"
    )
    parser.add_integer_option("--per-class", 1000, "use the first N images of each class", minimum=2)
    parser.add_integer_option("--runs", 10, "random starts", minimum=3)
    options = parser.parse_args()
    if not options.file:
        print("scikit-learn's 8 × 8 digits are real, but a stand-in for MNIST. Pass a file to use that.")
    X, y = read_images(options.file) if options.file else load_digits(return_X_y=True)
    if len(classes := np.unique(y)) < 2:
        raise ValueError(f"{options.file} has only one class, so there is nothing to compare clusters with.")
    rows = np.sort(np.concatenate([np.flatnonzero(y == label)[: options.per_class] for label in classes]))
    print(f"{len(rows):,} of {len(y):,} images, of {X.shape[1]} pixels, in {len(classes)} classes.")
    run_restarts(X[rows], y[rows], options)
    report_sizes(X[rows], y[rows], options)


if __name__ == "__main__":
    run_example(main)
