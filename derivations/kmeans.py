"""k-means: the mean minimises J, termination, the optimum as K grows, k-means++, and linkages."""

import sys
from fractions import Fraction
from itertools import combinations, pairwise

import numpy as np
from probkit.derivations import print_derivations
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score
from sympy import IndexedBase, Sum, Symbol, symbols
from sympy.utilities.iterables import multiset_partitions

import probkit as pk
from probkit.symbolic import (
    Derivation,
    Evaluator,
    Formula,
    FormulaCheck,
    Partial,
    Status,
    Step,
    check,
    derive,
)

POINTS = (0, 1, 1, 4, 6, 11, 14)
X = np.array(POINTS, float)[:, None]
FIRST_CLUSTER, SECOND_CLUSTER = list(POINTS[:4]), list(POINTS[4:])
METHODS = ("single", "complete", "average")

CLOSEST_LINKAGE = (
    "Of single, complete and average linkage, the answer is average: like J, it depends on all the points of "
    "a cluster, where the other two depend on one extreme pair. That is no theorem about the clusters found: "
    "complete linkage also favours compact clusters, and on many data sets comes closer. Only Ward's linkage "
    "minimises J itself, greedily."
)
MOONS_EXPLANATION = (
    "Single linkage joins nearest neighbours, so it finds clusters of any shape, and separates two moons if "
    "the gap between them is wider than every gap inside one. A bridge of points closes that gap, and it "
    "then chains the moons together. Complete and average linkage favour compact clusters, and a moon's tips "
    "are nearer to the other moon than to each other, so they cut across the moons, bridged or not."
)


def build_derivation() -> Derivation:
    return derive(pk.KMeans()).append_steps(
        build_minimum_step(),
        check(pk.KMeans()).to_step(),
        build_termination_step(),
        build_optimum_step(),
        build_seeding_step(),
        build_ward_step(),
        build_linkage_step(),
        build_moons_step(),
    )


def build_minimum_step() -> Step:
    (n, N, k, d), z, mu = symbols("n N k d"), IndexedBase("z"), IndexedBase("μ")
    curvature = Partial(Partial(Symbol("J"), mu[k, d]), mu[k, d])
    formula = Formula(curvature, "=", 2 * Sum(z[n, k], (n, 1, N)), "≥", 0)
    points, labels = np.hstack([X, X[::-1]]), [0, 0, 0, 0, 1, 1, 1]  # The third cluster is empty.
    values = {
        "N": len(points),
        "z": np.eye(3)[labels],
        "μ": np.array([[2.0, 8.0], [9.0, 3.0], [5.0, 6.0]]),
        "J": lambda values: ((points - values["μ"][labels]) ** 2).sum(),
    }
    reason = (
        "The second derivative of J with respect to μ[k,d] is positive unless the cluster is empty, so the "
        "mean is the unique minimum. Checked: by finite differences."
    )
    formula_check = FormulaCheck(Evaluator(values), {"k": (1, 2, 3), "d": (1, 2)}, tolerance=1e-6)
    return Step("The mean minimises J", reason, Status.STATED, [formula], check=formula_check)


def build_termination_step() -> Step:
    initializations = list(combinations(sorted(set(POINTS)), 3))
    runs = [pk.KMeans(3, init=np.array(centers, float)[:, None]).fit(X) for centers in initializations]
    changes = [np.diff(run.history_) for run in runs]
    is_decreasing = all(run.converged_ for run in runs) and all(
        (c[:-1] < 0).all() and c[-1] <= 0 for c in changes
    )
    reason = (
        "Neither step of an update increases J, and a centre that moves decreases it, so no assignment can "
        "recur, and there are only K^N. If no centre moves, a consistent tie-breaking rule repeats the "
        "assignment, which ends the run. Without such a rule it can cycle, and so can a rule that relocates "
        "an empty cluster's centre, because of rounding. Checked: J decreases until convergence, from all "
        f"{len(initializations)} initialisations on {POINTS} with K = 3."
    )
    return Step("Lloyd's algorithm terminates", reason, Status.STATED, check=lambda _: is_decreasing)


def compute_inertia(cluster: list[int]) -> Fraction:
    """Return the exact J of one cluster about its mean."""
    return sum(point**2 for point in cluster) - Fraction(sum(cluster) ** 2, len(cluster))


def build_optimum_step() -> Step:
    sizes = range(1, len(POINTS) + 1)
    partitions = [
        min(multiset_partitions(list(POINTS), size), key=lambda p: sum(map(compute_inertia, p)))
        for size in sizes
    ]
    min_inertias = [sum(map(compute_inertia, clusters)) for clusters in partitions]
    fitted_inertias = [pk.KMeans(size, random_state=0).fit(X).inertia_ for size in sizes[: len(set(POINTS))]]
    reason = (
        "Moving a point that differs from its centre into a new cluster decreases J. So the minimum J "
        "decreases strictly until K is the number of distinct points, and is zero from there on; J alone "
        "cannot select K. Checked: by enumerating every partition of seven points, where KMeans must find "
        "the same values."
    )
    table = [["K", "minimum J", "clusters"]] + [
        [str(size), str(value), " ".join(f"{{{', '.join(map(str, cluster))}}}" for cluster in clusters)]
        for size, value, clusters in zip(sizes, min_inertias, partitions, strict=True)
    ]

    def check_table(step: Step) -> bool:
        printed = [Fraction(row[1]) for row in step.table[1:]]
        is_decreasing = all(after < before or before == after == 0 for before, after in pairwise(printed))
        return is_decreasing and np.allclose(
            fitted_inertias, np.array(printed[: len(fitted_inertias)], float)
        )

    return Step("The optimum as K grows", reason, Status.STATED, table=table, check=check_table)


def build_seeding_step() -> Step:
    (n, other_n, N), distance = symbols("n n′ N"), IndexedBase("D")
    formula = Formula(
        IndexedBase("p")[n], "=", distance[n] ** 2 / Sum(distance[other_n] ** 2, (other_n, 1, N))
    )
    reason = (
        "k-means++ draws point n as the next centre with probability p[n], where D[n] is its distance to the "
        "nearest centre so far. A centre and its duplicates have D = 0, so no value is drawn twice. If K "
        "exceeds the number of distinct points, every D is zero once each of them is a centre, and p is "
        "0/0. J is then zero already, so no further centre can decrease it. "
        "KMeans warns, repeats a centre, and leaves that cluster empty."
    )
    return Step("k-means++ and its 0/0", reason, Status.DEFINED, [formula])


def build_ward_step() -> Step:
    m, n, a, b, merged, delta = symbols("m n μ_1 μ_2 μ Δ")
    added = m * (a - merged) ** 2 + n * (b - merged) ** 2
    formulas = [
        Formula(merged, "=", (m * a + n * b) / (m + n)),
        Formula(delta, "=", added, "=", m * n * (a - b) ** 2 / (m + n)),
    ]
    reason = (
        "Merging clusters of m and n points moves both means to their joint mean μ, which adds Δ to J. "
        "Ward's linkage always makes the merge with the minimum Δ, so it has the same objective as k-means. "
        f"Checked: against J before and after merging {FIRST_CLUSTER} and {SECOND_CLUSTER}."
    )
    return Step("Ward's linkage", reason, Status.STATED, formulas, check=build_merge_check())


def build_merge_check() -> FormulaCheck:
    """Evaluate on the two clusters, and on their union."""
    values = {
        "x": np.array(FIRST_CLUSTER, float),
        "m": len(FIRST_CLUSTER),
        "μ_1": np.mean(FIRST_CLUSTER),
        "J_1": compute_inertia(FIRST_CLUSTER),
    }
    values |= {
        "y": np.array(SECOND_CLUSTER, float),
        "n": len(SECOND_CLUSTER),
        "μ_2": np.mean(SECOND_CLUSTER),
        "J_2": compute_inertia(SECOND_CLUSTER),
    }
    values |= {
        "μ": np.mean(POINTS),
        "Δ": compute_inertia(FIRST_CLUSTER + SECOND_CLUSTER)
        - compute_inertia(FIRST_CLUSTER)
        - compute_inertia(SECOND_CLUSTER),
    }
    return FormulaCheck(Evaluator(values))


def build_linkage_step() -> Step:
    (i, j, m, n), x, y = symbols("i j m n"), IndexedBase("x"), IndexedBase("y")
    a, b, first_cost, second_cost = symbols("μ_1 μ_2 J_1 J_2")
    mean_square = Sum((x[i] - y[j]) ** 2, (j, 1, n), (i, 1, m)) / (m * n)
    formula = Formula.join_terms(mean_square, "+", [(a - b) ** 2, first_cost / m, second_cost / n])
    reason = (
        f"{CLOSEST_LINKAGE} The mean squared distance between clusters x and y is made of the quantities "
        "that k-means uses: the distance between their means, and the J of each. Checked: on the same two "
        "clusters."
    )
    return Step("The linkage most like k-means", reason, Status.STATED, [formula], check=build_merge_check())


def score_linkages(points: np.ndarray, labels: np.ndarray) -> list[float]:
    """Return the adjusted Rand index of `labels` with each linkage's cut into two clusters."""
    return [adjusted_rand_score(labels, pk.linkage(points, method=method).cut(2)) for method in METHODS]


def build_moons_step() -> Step:
    moons, labels = make_moons(200, noise=0.03, random_state=0)
    bridge = np.linspace([0, 1], [0, 0.5], 20)  # From the top of moon 0 to the tip of moon 1.
    cases = {
        "moons": score_linkages(moons, labels),
        "bridged moons": score_linkages(np.vstack([moons, bridge]), np.r_[labels, np.repeat([0, 1], 10)]),
    }
    # The threshold allows the points of the bridge to go to either moon.
    rows = [[name, *("separated" if s > 0.8 else "mixed" for s in scores)] for name, scores in cases.items()]
    expected = [["separated", "mixed", "mixed"], ["mixed", "mixed", "mixed"]]
    return Step(
        "The linkage that separates moons",
        MOONS_EXPLANATION,
        Status.CHECK,
        table=[["data", *METHODS], *rows],
        check=lambda step: [list(row[1:]) for row in step.table[1:]] == expected,
    )


if __name__ == "__main__":
    sys.exit(print_derivations([build_derivation()]))
