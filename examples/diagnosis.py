"""A diagnosis with a network: the effect of each observation, the best next test, and sensitivity."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import entropy
from support.command import Parser, run_example, save_figure

import probkit as pk
from probkit import data

MAX_TESTS = 5


def parse_evidence(text: str, net: pk.BayesNet) -> tuple[Any, Any]:
    """Return the node and the state of "NODE=STATE". A file may name either by a number."""
    nodes = {str(name): name for name in net.nodes}
    name, equals, state = (part.strip() for part in text.partition("="))
    if not equals:
        raise ValueError(f"{text!r} must be written as NODE=STATE.")
    node = nodes.get(name, name)
    states = net.nodes[node].states if node in net.nodes else ()
    pair = node, {str(candidate): candidate for candidate in states}.get(state, state)
    net.prob(dict([pair]))  # Raises for an unknown name.
    return pair


def compute_information_gain(net: pk.BayesNet, target: Any, test: Any, given: dict[Any, Any]) -> float:
    """Compute the mutual information of `test` and `target` under the evidence `given`, in bits."""
    outcomes = {
        state: probability for state, probability in net.query(test, given).items() if probability > 0
    }
    entropies = [entropy([*net.query(target, given | {test: state}).values()], base=2) for state in outcomes]
    before = entropy([*net.query(target, given).values()], base=2)
    return before - sum(
        probability * bits for probability, bits in zip(outcomes.values(), entropies, strict=True)
    )


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a network in BIF, XMLBIF, NET, XDSL or UAI")
    parser.add_argument("--target", metavar="NODE=STATE", help="the event to diagnose")
    parser.add_argument(
        "--given", nargs="*", metavar="NODE=STATE", help="the findings, in the order that they came"
    )
    options = parser.parse_args()
    net = pk.BayesNet.read(options.file or data.path("chest_clinic.bif"))
    if not options.file:
        print("The chest clinic is a fictitious textbook network, a stand-in for a file of your own.")
        options.target = options.target or "cancer=yes"
        options.given = (
            ["breathless=yes", "smoker=yes", "xray=yes"] if options.given is None else options.given
        )
    elif not options.target:
        name, node = next(iter(net.nodes.items()))
        parser.error(f"a file needs --target, such as --target '{name}={node.states[0]}'")
    target, state = parse_evidence(options.target, net)
    event, observations = {target: state}, [parse_evidence(text, net) for text in options.given or ()]
    if len(event | dict(observations)) <= len(observations):
        parser.error("--target and --given may name each node only once")

    given: dict[Any, Any] = {}
    probabilities = [net.prob(event)]
    print(f"\nP({target} = {state})\n  {probabilities[0]:.4f}  before any finding")
    for name, value in observations:
        given[name] = value
        probabilities.append(net.prob(event, given))
        print(f"  {probabilities[-1]:.4f}  and then {name} = {value}")
    if observations:
        changes = np.diff(probabilities)
        step = np.abs(changes).argmax()
        print(f"In this order, {observations[step][0]} moves it most, by {changes[step]:+z.4f}.")

    bits = {
        name: compute_information_gain(net, target, name, given)
        for name in net.nodes
        if name not in event | given
    }
    if informative := sorted(
        (name for name in bits if bits[name] > 1e-9), key=bits.__getitem__, reverse=True
    ):
        print(f"\nWhat else would say most about {target}, in bits")
        print("\n".join(f"  {bits[name]:.4f}  {name}" for name in informative[:MAX_TESTS]))

    sensitivity = net.sensitivity(event, given)
    entry = sensitivity.entries[0]
    print(
        f"\nThe answer depends most steeply on {entry.label} = {entry.value:.4g}, "
        f"with slope {entry.derivative:z.3g}."
    )
    save_figure(pk.plot.network(net, given), options.out, "diagnosis_network")
    save_figure(pk.plot.sensitivity(sensitivity), options.out, "diagnosis_sensitivity")


if __name__ == "__main__":
    run_example(main)
