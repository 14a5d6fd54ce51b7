"""Sentences clustered by a mixture of multinomials: the objective of each run, and each cluster's words."""

import textwrap
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from support.command import Parser, create_panels, get_bundled_dataset, read_text, run_example, save_figure

import probkit as pk


def read_sentences(options: Namespace) -> tuple[Any, list[str]]:
    """Return the word counts of each sentence, and the vocabulary."""
    if options.words:
        if not options.file:
            raise ValueError("--words needs its file of counts too: sentences.py COUNTS --words WORDS.")
        return pk.text.read_counts(options.file, options.words)
    path = options.file or get_bundled_dataset("sentences.txt")
    lines = [line for line in read_text(path).split("\n") if line.strip()]
    if not any(character.isalpha() for line in lines[1:] or lines for character in line):
        raise ValueError(
            f"{path} needs sentences, one a line. If it holds counts, name their words with --words."
        )
    if not options.tokenized:
        return pk.text.count_words(lines)
    return pk.text.count_words(lines, token_pattern=r"\S+", lowercase=False)


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument(
        "file",
        nargs="?",
        type=Path,
        help="a sentence a line or, with --words, lines of 'sentence, word, count'",
    )
    parser.add_argument("--words", type=Path, metavar="FILE", help="lines of 'number, word'")
    parser.add_argument("--tokenized", action="store_true", help="split at spaces only, and keep capitals")
    parser.add_integer_option("--clusters", 10, "number of clusters", minimum=2)
    parser.add_integer_option("--runs", 10, "restarts")
    parser.add_integer_option("--updates", 50, "EM updates in each run")
    parser.add_integer_option("--top", 20, "words to list for each cluster")
    options = parser.parse_args()
    counts, vocabulary = read_sentences(options)
    print(f"{counts.shape[0]:,} sentences, {counts.sum():,} words, {len(vocabulary):,} of them different.")

    baseline = pk.Mixture(pk.Multinomial(), 1).fit(counts).log_likelihood(counts)
    settings = {"init": "perturbed", "n_init": options.runs, "max_iter": options.updates, "tol": 0}
    mixture = pk.Mixture(pk.Multinomial(), options.clusters, random_state=options.seed, **settings).fit(
        counts
    )
    objectives, history = (
        sorted((restart.objective for restart in mixture.runs_), reverse=True),
        mixture.history_,
    )
    print(f"\nLog-likelihood with one cluster: {baseline:.4f}")
    print(
        f"With {options.clusters}, after {options.updates} updates:",
        *(f"{objective:.1f}" for objective in objectives),
    )
    print(
        f"The best run gains {objectives[0] - baseline:z,.0f} nats on one cluster, "
        f"and {objectives[0] - objectives[-1]:,.0f} on the worst run."
    )
    if (plateau_length := np.count_nonzero(np.abs(history[1:] - baseline) < 1)) > 1:
        print(
            f"For {plateau_length} updates it stays within one nat of a single cluster: "
            "a rule that stops at a small gain would stop there."
        )

    figure, axes = create_panels(2)
    pk.plot.history(mixture, ax=axes[0]).set_title("from the start")
    pk.plot.history(mixture, skip=options.updates // 3, ax=axes[1]).set_title("the last two thirds")
    save_figure(figure, options.out, "sentences_history")

    overlap = {}
    for by in ("probability", "association"):
        top_words = pk.text.top_words(mixture, counts, vocabulary, options.top, by)
        print(f"\nTop words by {by}, after each cluster's number and weight")
        for cluster, (weight, words) in enumerate(zip(mixture.weights_, top_words, strict=True)):
            prefix = f"{cluster:>3} {weight:6.1%}  "
            print(
                textwrap.fill(
                    " ".join(words),
                    110,
                    initial_indent=prefix,
                    subsequent_indent=" " * len(prefix),
                    break_on_hyphens=False,
                )
            )
        times_listed = np.unique(top_words, return_counts=True)[1]
        overlap[by] = times_listed[times_listed > 1].sum() / times_listed.sum()
        save_figure(
            pk.plot.top_words(mixture, counts, vocabulary, options.top, by), options.out, f"sentences_{by}"
        )
    print(
        f"\nListed words that another cluster lists too: {overlap['probability']:.0%} by probability, "
        f"{overlap['association']:.0%} by association."
    )
    if len(set(overlap.values())) > 1:
        print(f"So {min(overlap, key=overlap.__getitem__)} tells the clusters apart better.")


if __name__ == "__main__":
    run_example(main)
