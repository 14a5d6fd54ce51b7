"""Random networks, and reference results from enumerating the joint distribution."""

import itertools
import math
from fractions import Fraction

import numpy as np
from hypothesis import strategies as st

import probkit as pk


def create_random_network(rng, n_nodes, max_states=4, max_parents=3, zeros=0.0, exact=False):
    """Unequal state counts, asymmetric tables, and nodes and parents in no particular order."""
    states = [[f"s{k}" for k in rng.permutation(rng.integers(1, max_states + 1))] for _ in range(n_nodes)]
    nodes = {}
    for node in rng.permutation(n_nodes):
        parents = rng.permutation(node)[: rng.integers(0, max_parents + 1)]
        counts = rng.integers(1, 20, [len(states[member]) for member in (*parents, node)])
        counts *= (rng.random(counts.shape) >= zeros) | (counts == counts.max(axis=-1, keepdims=True))
        totals = counts.sum(axis=-1, keepdims=True)
        table = np.frompyfunc(Fraction, 2, 1)(counts, totals) if exact else counts / totals
        nodes[f"n{node}"] = pk.Node(states[node], table, [f"n{parent}" for parent in parents])
    return pk.BayesNet(nodes)


@st.composite
def draw_cases(draw, max_nodes=7, zeros=(0.0, 0.3), soft=True, **options):
    """A network, evidence that is possible under it, and a generator."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    net = create_random_network(
        rng, draw(st.integers(1, max_nodes)), zeros=draw(st.sampled_from(zeros)), **options
    )
    possible = [assignment for assignment, weight in enumerate_assignments(net) if weight > 0]
    given = {}
    for name, state in possible[rng.integers(len(possible))].items():
        if (kind := rng.random()) < 0.3:
            given[name] = state
        elif kind < 0.45 and soft:
            given[name] = {other: int(rng.integers(other == state, 5)) for other in net.nodes[name].states}
    return net, given, rng


def choose_names(rng, names, min_count=1, max_count=3):
    names = list(names)
    return [names[index] for index in rng.permutation(len(names))[: rng.integers(min_count, max_count + 1)]]


def enumerate_assignments(net, given=None):
    """Each assignment of states, with its probability times the likelihood of the evidence."""
    nodes = net.nodes
    for positions in itertools.product(*(range(len(node.states)) for node in nodes.values())):
        indices = dict(zip(nodes, positions, strict=True))
        assignment = {name: nodes[name].states[indices[name]] for name in nodes}
        weight = math.prod(
            node.table[(*map(indices.get, node.parents), indices[name])] for name, node in nodes.items()
        )
        for name, finding in (given or {}).items():
            weight *= (
                finding.get(assignment[name], 0)
                if isinstance(finding, dict)
                else int(assignment[name] == finding)
            )
        yield assignment, weight


def compute_evidence_probability(net, given):
    return sum(weight for _, weight in enumerate_assignments(net, given))


def compute_joint(net, names, given=None):
    weights = dict.fromkeys(itertools.product(*(net.nodes[name].states for name in names)), 0)
    for assignment, weight in enumerate_assignments(net, given):
        weights[tuple(assignment[name] for name in names)] += weight
    total = sum(weights.values())
    return {states: weight / total for states, weight in weights.items()}


def compute_marginal(net, name, given=None):
    return {state: value for (state,), value in compute_joint(net, [name], given).items()}


def mask_values(columns, rng, fraction):
    """Set a random fraction of the values to None."""
    return {
        name: np.where(rng.random(len(values)) < fraction, None, values) for name, values in columns.items()
    }


def sample_frame(net, rng, n_rows):
    """Sample a random subset of the columns, some with missing values."""
    sample = net.sample(n_rows, random_state=rng)
    frame = {name: sample[name] for name in choose_names(rng, net.nodes, 1, len(net.nodes))}
    return frame | mask_values({name: frame[name] for name in choose_names(rng, frame, 0)}, rng, 0.4)


def convert_to_rows(columns):
    """Convert each row to evidence."""
    rows = (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))
    return [{name: value for name, value in row.items() if value is not None} for row in rows]


def run_em_iteration(net, columns, weights, pseudocount=0.0):
    """Return the log-likelihood, and the tables after one update."""
    counts = {name: pseudocount * (node.table > 0) for name, node in net.nodes.items()}
    log_likelihood = 0.0
    for row, weight in zip(convert_to_rows(columns), weights, strict=True):
        weighted = list(enumerate_assignments(net, row))
        total = sum(part for _, part in weighted)
        log_likelihood += weight * math.log(total)
        for (assignment, part), (name, node) in itertools.product(weighted, net.nodes.items()):
            entry = tuple(
                net.nodes[member].states.index(assignment[member]) for member in (*node.parents, name)
            )
            counts[name][entry] += weight * part / total
    tables = {}
    for name, count in counts.items():
        totals = count.sum(axis=-1, keepdims=True)
        tables[name] = np.divide(count, totals, out=net.nodes[name].table.copy(), where=totals > 0)
    return log_likelihood, tables


def create_six_node_network(p, q):
    """A → B → E ← D ← C and E → F. A child copies its one parent 3 times in 4, or either of two."""
    copy, either = [[0.75, 0.25], [0.25, 0.75]], [[[1, 0], [0.5, 0.5]], [[0.5, 0.5], [0, 1]]]
    tables = {"A": [1 - p, p], "B": copy, "C": [1 - q, q], "D": copy, "E": either, "F": copy}
    parents = {"B": ["A"], "D": ["C"], "E": ["B", "D"], "F": ["E"]}
    return pk.BayesNet(
        {name: pk.Node([0, 1], table, parents.get(name, ())) for name, table in tables.items()}
    )


def create_star(n_children, first, others):
    """A fair coin H with children 0, 1, …, given as P(child = 1) for H = 0 and H = 1."""
    children = {
        child: pk.Node([0, 1], [[1 - p, p] for p in (others if child else first)], ["H"])
        for child in range(n_children)
    }
    return pk.BayesNet({"H": pk.Node([0, 1], [0.5, 0.5]), **children})


def create_chain(length, table):
    links = {node: pk.Node([0, 1], table, [node - 1]) for node in range(1, length)}
    return pk.BayesNet({0: pk.Node([0, 1], [0.4, 0.6]), **links})


def create_grid(side, n_states=2):
    """Each node's parents are those above it and to its left."""
    nodes = {}
    for row, column in itertools.product(range(side), repeat=2):
        parents = [value for value in [(row - 1, column), (row, column - 1)] if min(value) >= 0]
        nodes[row, column] = pk.Node(
            range(n_states), np.full([n_states] * (len(parents) + 1), 1 / n_states), parents
        )
    return pk.BayesNet(nodes)
