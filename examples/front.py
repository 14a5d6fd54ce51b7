"""The picture at the top of the README: a mixture, an HMM and a network."""

import numpy as np
from matplotlib import pyplot as plt
from support.command import Parser, run_example, save_figure

import probkit as pk
from probkit import data


def main() -> None:
    options = Parser(__doc__).parse_args()
    print("The points and the series are simulated stand-ins, and the network is fictitious.")
    figure = plt.figure(figsize=(11, 3.6), layout="constrained")
    left, middle, right = figure.subplots(1, 3, width_ratios=[1.05, 1.3, 1])

    shapes = [[[1.0, 0.75], [0.75, 0.9]], [[0.35, -0.3], [-0.3, 1.0]], [[1.2, 0], [0, 0.16]]]
    source = pk.Mixture(pk.Gaussian([[0, 0], [4.6, 0.2], [2.2, 3.6]], shapes), weights=[0.4, 0.3, 0.3])
    points, _ = source.sample(900, random_state=options.seed)
    X = {"x": points[:, 0], "y": points[:, 1]}
    mixture = pk.Mixture(pk.Gaussian(), 3, random_state=options.seed).fit(X)
    pk.plot.clusters(mixture, X, ax=left).get_legend().remove()

    series = np.genfromtxt(data.path("yearly_counts.csv"), delimiter=",", names=True)[:130]
    counts = {"count": series["count"]}
    hmm = pk.HMM(pk.Poisson(rates=[5, 15, 25]), random_state=options.seed).fit(counts)
    pk.plot.states(hmm, counts, time=series["year"], ax=middle).get_legend().remove()
    middle.set_xlabel("year")

    pk.plot.network(
        pk.BayesNet.read(data.path("chest_clinic.bif")), {"smoker": "yes", "xray": "yes"}, ax=right
    )

    for ax, title in ((left, "Mixtures"), (middle, "Hidden Markov models"), (right, "Bayesian networks")):
        ax.set_title(title, weight="bold")
    save_figure(figure, options.out, "front", dpi=130)


if __name__ == "__main__":
    run_example(main)
