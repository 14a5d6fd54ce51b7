import pickle

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from sklearn.base import clone
from sympy import Interval, exp, oo

import probkit as pk
from probkit.symbolic import Density
from probkit.testing import check_family
from tests.symbolic.catalogue import CATALOGUE, UNIT, a, k, lam, mu, n, p, s, x, y


def fit_mixture(name, data, size=1, **options):
    return pk.Mixture(CATALOGUE[name].create_family(), size, random_state=0, **options).fit(data)


def get_values(model):
    return np.array(list(model.components_.parameters.values()))


def compute_reference_log_density(name, values, data):
    frozen = CATALOGUE[name].create_distribution(*values)
    return frozen.logpmf(data) if hasattr(frozen, "pmf") else frozen.logpdf(data)


def draw_samples(name, size=400, values=None, seed=0):
    return (
        CATALOGUE[name]
        .create_distribution(*(values or CATALOGUE[name].true_parameters))
        .rvs(size, random_state=seed)
    )


def create_two_components(name):
    entry = CATALOGUE[name]
    values = {
        key: [value, 0.6 * value]
        for key, value in zip(entry.create_family().parameters, entry.true_parameters, strict=True)
    }
    return entry.create_family(**values)


def is_non_decreasing(history):
    return (np.diff(history) >= -1e-11 * abs(history[1:]) - 1e-11).all()


@pytest.mark.parametrize(
    ("name", "scipy_fit"),
    [
        ("exponential", lambda x: [1 / stats.expon.fit(x, floc=0)[1]]),
        ("geometric", lambda x: [optimize.brentq(lambda p: (1 / p - x / (1 - p)).sum(), 0.01, 0.99)]),
        ("rayleigh", lambda x: [stats.rayleigh.fit(x, floc=0)[1]]),
        ("log-normal", lambda x: [np.log((fit := stats.lognorm.fit(x, floc=0))[2]), fit[0]]),
        ("inverse Gaussian", lambda x: [(fit := stats.invgauss.fit(x, floc=0))[2], fit[0] * fit[2]]),
        ("gamma", lambda x: stats.gamma.fit(x, floc=0)[::2]),
        ("beta", lambda x: stats.beta.fit(x, floc=0, fscale=1)[:2]),
    ],
)
def test_single_component_matches_scipy_maximum_likelihood(name, scipy_fit):
    data = draw_samples(name)
    assert_allclose(get_values(fit_mixture(name, data))[:, 0], scipy_fit(data), rtol=1e-8)


@pytest.mark.parametrize("name", CATALOGUE)
def test_scores_match_scipy_and_fit_is_a_local_maximum(name):
    data = draw_samples(name)
    model = fit_mixture(name, data)
    best = get_values(model)[:, 0]
    assert_allclose(model.score_samples(data), compute_reference_log_density(name, best, data), atol=1e-10)
    perturbations = np.concatenate([np.eye(len(best)), -np.eye(len(best))]) * 1e-4
    alternatives = [CATALOGUE[name].true_parameters, *(best + perturbations)]
    assert (
        model.history_[-1]
        >= max(compute_reference_log_density(name, values, data).sum() for values in alternatives) - 1e-10
    )


@pytest.mark.parametrize("name", CATALOGUE)
def test_passes_check_family(name):
    check_family(create_two_components(name))


@pytest.mark.parametrize("name", CATALOGUE)
def test_samples_and_means_match_scipy(name):
    family, frozen = (
        create_two_components(name),
        CATALOGUE[name].create_distribution(*CATALOGUE[name].true_parameters),
    )
    draws = family.sample(np.zeros(20_000, int), np.random.default_rng(0))[:, 0]
    points = np.quantile(draws, [0.01, 0.2, 0.5, 0.8, 0.99], method="nearest")
    assert_allclose((draws[:, None] <= points).mean(axis=0), frozen.cdf(points), atol=0.012)
    if name == "cauchy":
        with pytest.raises(ValueError, match="no mean"):
            family.expectation(np.eye(2))
    else:
        assert_allclose(family.expectation(np.eye(2))[0, 0], frozen.mean(), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("rayleigh", (1,), (8,)),
        ("geometric", (0.6,), (0.03,)),
        ("gamma", (2, 1), (40, 0.5)),
        ("weibull", (1.5, 1), (6, 9)),
        ("student", (0, 3, 1), (12, 5, 2)),
        ("laplace", (0, 1), (9, 2)),
        ("negative binomial", (2, 0.5), (20, 0.3)),
    ],
)
@pytest.mark.parametrize("init", ["auto", "random"])
def test_mixture_fit_is_monotonic_and_exceeds_the_true_likelihood(name, first, second, init):
    data = np.concatenate([draw_samples(name, 300, first), draw_samples(name, 200, second, seed=1)])
    model = fit_mixture(name, data, 2, init=init, n_init=2)
    truth = np.logaddexp(
        np.log(0.6) + compute_reference_log_density(name, first, data),
        np.log(0.4) + compute_reference_log_density(name, second, data),
    )
    assert model.history_[-1] >= truth.sum()
    assert all(is_non_decreasing(run.history) for run in model.runs_)


@pytest.mark.parametrize("start", [{}, {"mu": [0.0], "s": [1e9]}])
def test_a_variance_far_from_zero_is_exact_after_one_update(start):
    data = 1e9 + np.tile([1.0, 2, 3], 4)
    model = pk.Mixture(CATALOGUE["normal"].create_family(**start), 1, max_iter=1, tol=0).fit(data)
    assert_allclose(get_values(model)[:, 0], [1e9 + 2, np.sqrt(2 / 3)], rtol=1e-12)


def test_scales_of_narrow_distant_clusters_are_accurate_across_blocks():
    rng = np.random.default_rng(0)
    parts = rng.normal(0, 1e-3, 20_000), rng.normal(1e9, 1, 20_000)
    scales = np.sort(fit_mixture("normal", np.concatenate(parts), 2, n_init=1).components_.parameters["s"])
    assert_allclose(scales, [part.std() for part in parts], rtol=1e-9)


def test_inverse_gaussian_shape_is_accurate_far_from_zero():
    data = 1e8 + np.random.default_rng(0).normal(size=200)
    exact = [sympy.Rational(value) for value in data]
    shape = 1 / (sum(1 / sympy.Float(v, 60) for v in exact) / 200 - 200 / sum(exact))
    assert_allclose(get_values(fit_mixture("inverse Gaussian", data))[0, 0], float(shape), rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("gamma", (1e8, 1), (1e8, 1.0002)),
        ("gamma", (1e12, 1), (1e12, 1.000002)),
        ("beta", (1e8, 2e8), (1.0002e8, 2e8)),
        ("poisson", (1e9,), (1.00006e9,)),
        ("student", (0, 1e6, 1), (3, 1e6, 1)),
    ],
)
def test_history_is_monotonic_when_terms_are_large(name, first, second):
    data = np.concatenate([draw_samples(name, 500, first), draw_samples(name, 500, second, seed=1)])
    assert is_non_decreasing(fit_mixture(name, data, 2, n_init=1, max_iter=200, tol=0).history_)


def test_gamma_of_shape_1e8_matches_the_fifty_digit_maximum():
    data = draw_samples("gamma", 100, (1e8, 1e-8))
    rows = [sympy.Float(row, 50) for row in data]
    mean, mean_log = sum(rows) / 100, sum(map(sympy.log, rows)) / 100
    gap = sympy.log(mean) - mean_log
    shape = (3 + sympy.sqrt(9 + 12 * gap)) / (12 * gap)  # From the series of log k − ψ(k).
    best = (shape - 1) * mean_log - shape - shape * sympy.log(mean / shape) - sympy.loggamma(shape)
    model = fit_mixture("gamma", data)
    assert_allclose(get_values(model)[0, 0], float(shape), rtol=1e-6)
    assert_allclose(model.history_[-1], 100 * float(best), atol=1e-9, rtol=0)


@pytest.mark.parametrize("name", ["student", "logistic", "gumbel", "cauchy"])
@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e-12), (-1e20, 1e15)])
def test_fit_is_equivariant_under_shifting_and_scaling(name, shift, scale):
    data = draw_samples(name, 200)
    original, transformed = (
        fit_mixture(name, rows).components_.parameters for rows in (data, shift + scale * data)
    )
    transformed |= {"mu": (transformed["mu"] - shift) / scale, "s": transformed["s"] / scale}
    assert_allclose(list(transformed.values()), list(original.values()), rtol=1e-5)


@pytest.mark.parametrize("name", ["log-normal", "gamma", "weibull"])
def test_missing_rows_are_marginalized_and_weights_equal_repetition(name):
    data, counts = draw_samples(name, 30), np.arange(30) % 3
    expected = get_values(fit_mixture(name, data.repeat(counts)))
    weighted = pk.Mixture(CATALOGUE[name].create_family(), 1).fit([*data, None], sample_weight=[*counts, 5])
    assert_allclose(get_values(weighted), expected, rtol=1e-7)
    assert weighted.score_samples([np.nan]) == 0
    assert_allclose(
        weighted.impute([np.nan, 1.0]),
        [CATALOGUE[name].create_distribution(*expected[:, 0]).mean(), 1],
        rtol=1e-6,
    )


def test_fixed_parameter_is_unchanged_and_the_others_are_optimal():
    normal = pk.Mixture(CATALOGUE["normal"].create_family(mu=[0]), fixed=["mu"]).fit([1, 2, 3, 4])
    assert_allclose(get_values(normal)[:, 0], [0, np.sqrt(7.5)])
    gamma = pk.Mixture(CATALOGUE["gamma"].create_family(k=[2]), fixed=["k"]).fit([1, 2, 3, 4])
    assert_allclose(get_values(gamma)[:, 0], [2, 1.25])


@pytest.mark.parametrize("name", ["normal", "student"])
def test_component_of_zero_weight_is_unchanged(name):
    values = {"mu": [0, 5], "s": [1, 2], "nu": [3, 4]}
    family = CATALOGUE[name].create_family(
        **{key: values[key] for key in CATALOGUE[name].create_family().parameters}
    )
    model = pk.Mixture(family, weights=[1, 0]).fit(draw_samples(name))
    assert all(new[1] == values[key][1] for key, new in model.components_.parameters.items())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:Every run collapsed")
@pytest.mark.parametrize("name", ["normal", "gamma", "weibull", "student", "geometric", "poisson", "laplace"])
@pytest.mark.parametrize("data", [[3.0], [3.0] * 9, [1.0, 1.0, 1.0, 2.0, 5.0, 9.0]], ids=len)
def test_degenerate_data_gives_a_valid_model(name, data):
    model = fit_mixture(name, data, min(2, len(data)), n_init=2, max_iter=60)
    assert np.isfinite(model.history_).all()
    assert model.history_[-1] >= model.history_[0] - 1e-6
    assert np.isfinite(model.sample(5)[0]).all()


def test_maximum_on_a_bound_is_approached_from_the_interior():
    assert 0.999999 < get_values(fit_mixture("geometric", [0, 0, 0]))[0, 0] < 1


def test_components_that_merge_do_so_only_at_a_local_maximum():
    """There, the statistics' sample covariance is below the merged density's, in every direction."""
    data = np.concatenate(
        [draw_samples("gamma", 250, (3, 2), seed=256), draw_samples("gamma", 250, (10, 17), seed=256)]
    )
    model = fit_mixture("gamma", data, 2, init="perturbed")
    (shape, scale), single = get_values(model)[:, 0], fit_mixture("gamma", data)
    assert model.converged_
    assert_allclose(model.history_[-1], single.history_[-1], atol=1e-3)
    implied = [[special.polygamma(1, shape), scale], [scale, shape * scale**2]]
    assert np.linalg.eigvalsh(implied - np.cov([np.log(data), data], bias=True)).min() > 0
    assert fit_mixture("gamma", data, 2).history_[-1] > model.history_[-1] + 100


def test_collapse_is_reported_and_ranks_below_a_non_degenerate_run():
    data = [0.0] * 5 + [*draw_samples("normal", 50)]
    with pytest.warns(UserWarning, match="Every run collapsed"):
        collapsed = pk.Mixture(CATALOGUE["normal"].create_family(mu=[0, 1], s=[1e-3, 2])).fit(data)
    assert collapsed.components_.collapse() == 1
    assert fit_mixture("normal", data, 1).components_.collapse() == 0


def test_parameter_with_infinite_optimum_stops_before_rounding_error_dominates():
    data = np.random.default_rng(0).uniform(size=200)
    model = pk.Mixture(CATALOGUE["student"].create_family(), 1, max_iter=100, tol=0).fit(data)
    assert_allclose(model.history_[-1], stats.norm.logpdf(data, data.mean(), data.std()).sum(), atol=1e-3)


@pytest.mark.parametrize(
    ("name", "draw"),
    [
        ("student", lambda rng, offset: rng.uniform(offset, offset + 9, 200)),
        ("negative binomial", lambda rng, offset: rng.binomial(9 + 2 * offset, 0.5, 200)),
    ],
)
def test_parameter_with_infinite_optimum_stays_bounded_in_a_slow_fit(name, draw):
    rng = np.random.default_rng(0)
    model = fit_mixture(name, np.concatenate([draw(rng, 0), draw(rng, 6)]), 2, n_init=1, max_iter=300, tol=0)
    assert get_values(model).max() < 1e8
    assert np.diff(model.history_).min() > -1e-4


def test_parameter_converges_from_a_very_large_initial_value():
    flat = fit_mixture("student", np.random.default_rng(0).uniform(size=200)).components_
    data = draw_samples("student")
    assert_allclose(
        get_values(pk.Mixture(flat).fit(data)), get_values(fit_mixture("student", data)), rtol=1e-5
    )


@pytest.mark.parametrize(
    ("density", "variable", "support", "frozen", "truth"),
    [
        (lam**n / ((exp(lam) - 1) * sympy.factorial(n)), n, sympy.Naturals, stats.poisson, [900]),
        (sympy.sech((y - mu) / s) / (sympy.pi * s), y, None, stats.hypsecant, [3000, 1]),
        (
            x / s**2 * exp(-(x**2 + a**2) / (2 * s**2)) * sympy.besseli(0, x * a / s**2),
            *(x, None, lambda a, s: stats.rice(a / s, scale=s), [60, 2]),
        ),
        (
            exp(-(y**2 - 2 * mu * y + mu**2) / (2 * s**2)) / (s * sympy.sqrt(2 * sympy.pi)),
            y,
            None,
            stats.norm,
            [1e9, 1],
        ),
    ],
    ids=["truncated Poisson", "hyperbolic secant", "Rice", "normal multiplied out"],
)
def test_stabilization_prevents_overflow_and_cancellation(density, variable, support, frozen, truth):
    data = frozen(*truth).rvs(200, random_state=0)
    model = pk.Mixture(Density(density, variable, support), 1).fit(data)
    best = get_values(model)[:, 0]

    def compute_log_likelihood(values):
        distribution = frozen(*values)
        return (distribution.logpmf(data) if support else distribution.logpdf(data)).sum()

    assert_allclose(model.history_[-1], compute_log_likelihood(best), rtol=1e-10)
    assert all(
        compute_log_likelihood(best + perturbation) < compute_log_likelihood(best)
        for perturbation in np.vstack([np.eye(len(best)), -np.eye(len(best))]) / 1000
    )


def test_a_piecewise_density_fits():
    w = sympy.Symbol("w")
    inflated = w * sympy.KroneckerDelta(n, 0) + (1 - w) * lam**n * exp(-lam) / sympy.factorial(n)
    split = sympy.Piecewise((exp(y / a), y < 0), (exp(-y / s), True)) / (a + s)
    counts = np.array([0] * 40 + [*draw_samples("poisson", 60, (900,))])
    fit = pk.Mixture(Density(inflated, n, domains={w: Interval(0, 1)}), 1).fit(counts).components_.parameters
    assert_allclose(fit["lambda"] * (1 - fit["w"]), counts.mean(), rtol=1e-7)
    fit = pk.Mixture(Density(split, y), 1).fit([-8, 1, 1]).components_.parameters
    assert_allclose(fit["a"] / fit["s"], 2, rtol=1e-7)


def test_hmm_matches_the_built_in_family():
    data = np.concatenate([draw_samples("poisson", 50, (2,)), draw_samples("poisson", 50, (9,))])
    options = {"start": [0.5, 0.5], "transitions": [[0.9, 0.1], [0.2, 0.8]], "max_iter": 5, "tol": 0}
    actual = pk.HMM(CATALOGUE["poisson"].create_family(**{"lambda": [1, 5]}), **options).fit(data)
    built_in = pk.HMM(pk.Poisson([1, 5]), **options).fit(data)
    assert_allclose(actual.history_, built_in.history_, rtol=1e-12)


@pytest.mark.parametrize("name", ["log-normal", "weibull"])
def test_fit_is_bitwise_independent_of_thread_count(name):
    data = draw_samples(name, 150_000)
    one, two = (
        pk.Mixture(create_two_components(name), max_iter=2, tol=0, n_jobs=jobs).fit(data) for jobs in (1, 2)
    )
    assert_array_equal(get_values(one), get_values(two))


def test_clone_and_pickle_preserve_the_density_and_set_params_replaces_it():
    data = draw_samples("gamma")
    model = fit_mixture("gamma", data)
    assert (
        pickle.loads(pickle.dumps(model)).score(data)
        == clone(model).fit(data).score(data)
        == model.score(data)
    )
    changed = clone(model).set_params(family__density=lam * exp(-lam * x), family__values={lam: [2.0]})
    assert_allclose(changed.score_samples([1.0]), np.log(2) - 2)


def test_a_row_of_density_zero_scores_minus_infinity():
    model = pk.Mixture(CATALOGUE["rayleigh"].create_family(s=[1]))
    assert model.score_samples([0.0]) == -np.inf
    with pytest.raises(pk.ImpossibleDataError, match="row 1"):
        fit_mixture("rayleigh", [1.0, 0.0, 2.0])


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("gamma", [1, -2], r"-2.0 at row 1 of X: the density's support is \(0, inf\)"),
        ("geometric", [1, 2.5], "2.5 at row 1 of X: the density's support is the integers in"),
        ("gamma", [[1, 2]], "one column"),
        ("gamma", [np.nan, np.nan], "every value .* is missing"),
        ("normal", [1, np.inf], "infinity"),
    ],
)
def test_invalid_data_error_names_the_row(name, data, message):
    with pytest.raises(ValueError, match=message):
        fit_mixture(name, data)


@pytest.mark.parametrize("name", ["gamma", "weibull"])
def test_pole_at_a_closed_endpoint_is_rejected(name):
    with pytest.raises(ValueError, match="row 1 of X: the density is zero, infinite"):
        pk.Mixture(Density(CATALOGUE[name].expression, x, Interval(0, oo)), 1).fit([1.0, 0.0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((exp(-lam * x), x), r"integrates to 0\.\d+ over \(0, inf\), not to 1, when lambda = "),
        ((1.001 * lam * exp(-lam * x), x), "integrates to 1.001"),
        ((lam * exp(-lam * y), y), "integrates to inf"),
        ((p**n, n, None, UNIT), "sums to"),
        ((p * (1 - p) ** n, n), "negative or not real"),
        (
            (k * x ** (k - 1) / s**k, x, Interval(0, s)),
            r"support Interval\(0, s\) depends on 's'.*never reach",
        ),
        ((sympy.Piecewise((1 / s, x < s), (0, True)), x), "depends on a parameter"),
        ((exp(mu - y) * sympy.Heaviside(y - mu), y), "depends on a parameter"),
        ((2 * sympy.sqrt(s**2 - y**2) / (sympy.pi * s**2), y), "support moves with a parameter"),
        ((exp(-x), x), "1 to 8 parameters"),
        ((lam * exp(-lam * x), y), "does not depend on its variable y"),
        ((n * exp(-n * x), x), "n is an integer"),
        ((x**-s / sympy.zeta(s), x), "cannot use zeta"),
        ((lam * exp(-sympy.Symbol("lambda") * x), x), "two different symbols are named 'lambda'"),
        (("lam * exp(-lam * x)", x), "never text"),
        ((lam * exp(-lam * x), x, (0, oo)), "support must be a sympy Interval"),
        ((lam * exp(-lam * x), x, None, {"rate": Interval(0, oo)}), "domains names 'rate'"),
        (
            (lam * exp(-lam * x), x, None, None, {lam: [1, -1]}),
            r"lambda\[1\] is -1.0; it must lie in \(0, inf\)",
        ),
    ],
)
def test_invalid_density_error_gives_the_reason(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Density(*arguments)


def test_constraints_follow_the_domains_and_a_periodic_parameter_is_unbounded():
    for name, expected in {
        "negative binomial": {"a": (0, np.inf), "p": (0, 1)},
        "von Mises": {"k": (0, np.inf), "mu": (-np.inf, np.inf)},
    }.items():
        family = create_two_components(name).checked()
        assert {key: (c.lower, c.upper) for key, c in family._get_constraints().items()} == expected
        assert family.free_parameters() == dict.fromkeys(expected, 2)
