"""HMMs against hmmlearn and dynamax, from the same start and for the same number of updates.

dynamax runs in float64, with its whole fit compiled before timing. A history of n updates
costs us n + 1 E-steps and the peers n, so these short fits favour the peers.
"""

import logging
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.testing import assert_allclose

import probkit as pk
from benchmarks.harness import DATA, Comparison, Workload
from tests.hmm.naive import convert_to_hmmlearn

N_SYMBOLS = 27
#: (sequences, steps, emissions, K, updates). Many states come with fewer rows, or the peers take minutes.
FITS = [
    (1, 1_000_000, "categorical", 2, 10),
    (1, 1_000_000, "Gaussian", 4, 10),
    (1, 1_000_000, "categorical", 8, 3),
    (1, 250_000, "Gaussian", 16, 5),
    (1, 50_000, "categorical", 64, 5),
    (2000, 200, "Gaussian", 2, 10),
    (2000, 200, "categorical", 4, 10),
    (2000, 200, "Gaussian", 8, 10),
    (2000, 200, "categorical", 16, 5),
    (200, 200, "Gaussian", 64, 5),
    (80_000, 15, "categorical", 2, 3),
    (80_000, 15, "Gaussian", 8, 5),
]


def list_workloads() -> Iterator[Workload]:
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    for count, steps, kind, size, updates in FITS:
        name = f"{count:,} × {steps:,} steps, {kind}, K = {size}, {updates} updates"
        yield Workload("Baum-Welch", name, partial(prepare_synthetic_fit, count, steps, kind, size, updates))
    yield Workload("Baum-Welch", "Alice, K = 2, 20 updates", prepare_alice)
    yield Workload("Baum-Welch", "Japanese vowels, K = 8, 10 updates", prepare_vowels)
    yield Workload("Baum-Welch", "107 earthquake counts, K = 2, 50 updates", prepare_earthquakes)
    for kind, size in ("categorical", 2), ("Gaussian", 4), ("categorical", 16):
        name = f"{200_000 // size:,} steps, {kind}, K = {size}, 5 updates"
        yield Workload("Left-to-right, against log mode", name, partial(prepare_left_to_right, kind, size))
    for call in "score", "decode", "predict_proba":
        for kind, size, rows in [
            ("categorical", 2, 1_000_000),
            ("Gaussian", 4, 1_000_000),
            ("categorical", 8, 1_000_000),
            ("categorical", 64, 50_000),
            ("categorical", 4, 100),
            ("Gaussian", 4, 100),
            ("Gaussian", 4, 1),
        ]:
            name = f"{call}, {rows:,} rows, {kind}, K = {size}"
            yield Workload("Common HMM calls", name, partial(prepare_common_call, call, kind, size, rows))
    for kind, rows in ("categorical", 20_000), ("Gaussian", 5000), ("categorical", 100), ("Gaussian", 1):
        yield Workload(
            "Common HMM calls", f"sample, {rows:,} rows, {kind}, K = 4", partial(prepare_sampling, kind, rows)
        )


def create_random_model(kind: str, size: int, seed: int) -> pk.HMM:
    rng = np.random.default_rng(seed)
    if kind == "categorical":
        family: Any = pk.Categorical(rng.dirichlet(np.ones(N_SYMBOLS), size))
    else:
        family = pk.Gaussian(rng.normal(0, 2, (size, 2)), rng.uniform(1, 2, (size, 2)), "diag")
    transitions = 0.8 * np.eye(size) + 0.2 * rng.dirichlet(np.ones(size), size)
    return pk.HMM(family, start=np.full(size, 1 / size), transitions=transitions)


def prepare_synthetic_fit(count: int, steps: int, kind: str, size: int, updates: int) -> Comparison:
    lengths = np.full(count, steps)
    X, _ = create_random_model(kind, size, 0).sample(count * steps, 0, lengths=lengths)
    # On one long sequence with these sizes, dynamax takes over three times as long as hmmlearn.
    with_dynamax = count > 1 or size not in (8, 16)
    comparison = compare_fits(create_random_model(kind, size, 1), X, lengths, updates, with_dynamax)
    if count > 10_000 and size > 2:
        del comparison.peers[
            "hmmlearn"
        ]  # It loops over sequences in Python, and is far behind even with K = 2.
    return comparison


def prepare_alice() -> Comparison:
    text = re.sub("[^a-z]+", " ", (DATA / "text" / "alice.txt").read_text("utf-8").lower())
    X = np.unique(list(text), return_inverse=True)[1]
    return compare_fits(create_random_model("categorical", 2, 1), X, [len(X)], 20)


def prepare_vowels() -> Comparison:
    with np.load(DATA / "sequences" / "JapaneseVowels.npz") as data:
        X, lengths = data["X"].astype(np.float64), data["lengths"]
    family = pk.Gaussian(X[:: len(X) // 8][:8], np.tile(X.var(axis=0), (8, 1)), "diag")
    return compare_fits(create_random_model("Gaussian", 8, 1).set_params(family=family), X, lengths, 10)


def prepare_earthquakes() -> Comparison:
    X = np.loadtxt(DATA / "sequences" / "earthquakes.csv", int, delimiter=",", skiprows=1)[:, 1]
    model = pk.HMM(pk.Poisson([10.0, 30.0]), start=[0.5, 0.5], transitions=[[0.9, 0.1], [0.1, 0.9]])
    return compare_fits(model, X, [len(X)], 50)


def prepare_left_to_right(kind: str, size: int) -> Comparison:
    truth, n_rows = create_random_model(kind, size, 0), 200_000 // size
    X = truth.family.checked().sample(np.arange(n_rows) * size // n_rows, np.random.default_rng(0))
    transitions = 0.999 * np.eye(size) + 0.001 * np.eye(size, k=1)
    transitions[-1, -1] = 1
    comparison = compare_fits(
        truth.set_params(start=np.eye(size)[0], transitions=transitions), X, [n_rows], 5, False
    )
    comparison.peers = {"hmmlearn": lambda: convert_to_hmmlearn(truth, "log", 5).fit(X)}
    return comparison


def compare_fits(model: pk.HMM, X: Any, lengths: Any, updates: int, with_dynamax: bool = True) -> Comparison:
    X = X.reshape(len(X), -1)
    model.set_params(max_iter=updates, tol=0)
    peers = {"hmmlearn": lambda: convert_to_hmmlearn(model, "scaling", updates).fit(X, lengths)}
    if with_dynamax and len(set(lengths)) == 1:  # dynamax takes only sequences of one length.
        peers["dynamax"] = create_dynamax_fit(model, X.reshape(len(lengths), -1, X.shape[1]), updates)

    def check_agreement(ours: pk.HMM, theirs: Any, name: str) -> None:
        if name == "hmmlearn":
            assert_allclose(ours.history_[:-1], theirs.monitor_.history, rtol=1e-9)
            assert_allclose(ours.transitions_, theirs.transmat_, atol=1e-6)
        else:
            assert_allclose(ours.transitions_, theirs.transitions.transition_matrix, atol=1e-4)

    return Comparison(
        lambda: model.fit(X, lengths=lengths), peers, check_agreement, compiling_peers=("dynamax",)
    )


def create_dynamax_fit(model: pk.HMM, batch: Any, updates: int) -> Callable[[], Any]:
    import jax

    jax.config.update("jax_enable_x64", True)
    from dynamax import hidden_markov_model as dynamax

    # Priors whose modes are the maximum-likelihood estimates.
    flat, family, size = 1 + 1e-12, model.family.checked(), len(model.start)
    priors = {"initial_probs_concentration": flat, "transition_matrix_concentration": flat}
    if isinstance(family, pk.Categorical):
        peer = dynamax.CategoricalHMM(size, 1, N_SYMBOLS, emission_prior_concentration=flat, **priors)
        values = {"emission_probs": family.probs[:, np.newaxis]}
    elif isinstance(family, pk.Poisson):
        peer = dynamax.PoissonHMM(
            size, 1, emission_prior_concentration=flat, emission_prior_rate=1e-12, **priors
        )
        values = {"emission_rates": family.rates}
    else:
        priors |= {"emission_prior_mean_concentration": 1e-12, "emission_prior_scale": 1e-12}
        peer = dynamax.DiagonalGaussianHMM(size, batch.shape[2], emission_prior_concentration=-1.5, **priors)
        values = {"emission_means": family.means, "emission_scale_diags": np.sqrt(family.covariances)}
    values |= {"initial_probs": model.start, "transition_matrix": model.transitions}
    start, free = peer.initialize(
        jax.random.key(0), **{name: jax.numpy.array(each) for name, each in values.items()}
    )
    fit = jax.jit(lambda start, batch: peer.fit_em(start, free, batch, num_iters=updates, verbose=False)[0])
    batch = jax.numpy.asarray(batch)
    return lambda: jax.block_until_ready(fit(start, batch))


def prepare_common_call(call: str, kind: str, size: int, n_rows: int) -> Comparison:
    truth = create_random_model(kind, size, 0)
    X = truth.sample(n_rows, 0)[0].reshape(n_rows, -1)
    peer = convert_to_hmmlearn(truth, "scaling")
    truth.set_params(max_iter=0, tol=0).fit(X[:100])  # Fitted, as most models in use are, to the same values.

    def check_agreement(ours: Any, theirs: Any, _name: str) -> None:
        if call == "decode":  # Paths may differ where two tie.
            assert np.mean(ours[1] != theirs[1]) < 0.01
            ours, theirs = ours[0], theirs[0]
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)

    return Comparison(
        partial(getattr(truth, call), X), {"hmmlearn": partial(getattr(peer, call), X)}, check_agreement
    )


def prepare_sampling(kind: str, n_rows: int) -> Comparison:
    truth = create_random_model(kind, 4, 0)
    peer = convert_to_hmmlearn(truth, "scaling")

    def check_agreement(ours: Any, theirs: Any, _name: str) -> None:
        assert ours[0].size == theirs[0].size
        shares = [np.bincount(states, minlength=4) / n_rows for _, states in (ours, theirs)]
        assert_allclose(*shares, atol=8 / np.sqrt(n_rows))

    return Comparison(
        partial(truth.sample, n_rows, 0), {"hmmlearn": partial(peer.sample, n_rows, 0)}, check_agreement
    )
