"""NUTS and HMC against exact answers. Four standard errors give about one false alarm in 16,000 moments."""

import _thread
import copy
import math
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

from pipeline.samplers import threads
from pipeline.samplers.mcmc import Sampler
from tests.samplers.densities import (
    Callback,
    Failure,
    Native,
    Normal,
    half_normal,
    log_gamma,
    regression,
    two_modes,
)

WILD = {"scale": np.logspace(-4, 6, 10), "variances": np.logspace(-3, 3, 10), "mean": np.logspace(-2, 8, 10)}


def sampler(density, starts=None, **settings):
    if starts is None:
        starts = np.random.default_rng(0).uniform(-2, 2, (4, density.size))
    return Sampler(density, starts, **{"seed": 0, "cores": 2, "warmup": 1000} | settings)


def assert_means(values, expected, least_ess=400):
    """`values` is [chain, draw, quantity]."""
    values = np.moveaxis(values, -1, 0).astype(float)
    ess = array_stats.ess(values, method="mean")
    assert ess.min() > least_ess  # else a stuck chain would pass on its own wide error bar
    errors = (values.mean(axis=(1, 2)) - expected) / (values.std(axis=(1, 2)) / np.sqrt(ess))
    assert np.abs(errors).max() < 4


def assert_standard_normal(z):
    assert_means(z, 0)
    assert_means(z**2, 1)


@pytest.mark.parametrize("settings", [{}, {"leapfrog_steps": 7}, {"max_depth": 2}, {"target_accept": 0.6}])
def test_a_skewed_target_is_exact_in_a_long_run(settings):
    shapes = np.array([0.5, 2.0, 30.0])
    x = sampler(Native(log_gamma, 3, shapes), **settings).sample(50_000).positions
    assert_means(x, special.digamma(shapes))
    assert_means((x - special.digamma(shapes)) ** 2, special.polygamma(1, shapes))
    for share in (0.02, 0.98):
        assert_means(np.exp(x) < stats.gamma.ppf(share, shapes), share)


@pytest.mark.parametrize("step_size", [0.07, 0.6, 1.5])
def test_nuts_is_exact_at_any_fixed_step(step_size):
    density = Normal([1.0, 2.0, 5.0])
    chains = sampler(density, step_size=step_size, warmup=100).sample(25_000)
    assert_standard_normal(density.whiten(chains.positions))
    assert (chains.stats["step_size"] == step_size).all()
    assert chains.metric == "unit"


@pytest.mark.parametrize("outside", [-math.inf, math.inf, math.nan])
@pytest.mark.parametrize("settings", [{}, {"leapfrog_steps": 2}])
def test_a_point_that_is_not_finite_is_rejected(outside, settings):
    chains = sampler(Native(half_normal, 1, outside), np.ones((4, 1)), **settings).sample(10_000)
    assert chains.positions.min() > 0
    assert chains.stats["diverging"].any()
    assert_means(chains.positions, math.sqrt(2 / math.pi))
    assert_means(chains.positions**2, 1)


@pytest.mark.parametrize(
    ("density", "metric", "most_steps"),
    [
        (lambda: Normal(np.logspace(-4, 6, 40), mean=np.logspace(-2, 8, 40)), "diagonal", 8),
        (lambda: Normal(**WILD), "dense", 8),
        (lambda: Normal(np.logspace(-2, 2, 200), [1000, 100, 0.01]), "low_rank", 16),
    ],
)
def test_warmup_finds_the_metric_that_a_normal_needs(density, metric, most_steps):
    density = density()
    chains = sampler(density).sample(1000)
    assert_standard_normal(density.whiten(chains.positions)[..., :10])
    assert chains.metric == metric
    assert chains.stats["n_steps"].mean() < most_steps
    assert chains.leapfrogs < 3 * chains.stats["n_steps"].sum()  # warm-up costs little more than the draws


@pytest.mark.parametrize("metric", ["diagonal", "low_rank", "dense"])
def test_a_named_metric_is_used(metric):
    density = Normal(np.ones(30), [30.0])
    chains = sampler(density, metric=metric).sample(2000)
    assert_standard_normal(density.whiten(chains.positions)[..., :10])
    assert chains.metric == metric


@pytest.mark.parametrize("seed", range(8))
def test_a_badly_scaled_regression_needs_no_tuning(seed):
    """Under flat priors the weights have a t distribution about the least-squares fit."""
    random = np.random.default_rng(seed)
    rows, noise = 500, 10 ** random.uniform(-2, 5)
    height, flag = random.normal(66, 4, rows), random.integers(2, size=rows)
    x = np.column_stack([np.ones(rows), height, flag, height * flag]) * 10 ** random.uniform(-2, 2, 4)
    y = noise * (
        x @ (3 * random.normal(size=4) / x.std(axis=0).clip(x.mean(axis=0))) + random.normal(size=rows)
    )
    fit, (squares,), *_ = np.linalg.lstsq(x, y)
    sd = np.sqrt(np.diag(np.linalg.inv(x.T @ x)) * squares / (rows - 4 - 2))
    chains = sampler(Native(regression, 5, rows, x.T @ x, x.T @ y, y @ y), seed=seed).sample(1000)
    assert_standard_normal((chains.positions[..., :4] - fit) / sd)
    assert chains.leapfrogs < 50_000


@pytest.mark.parametrize(
    ("far_chains", "sd", "log_mass", "restarted"),
    [(1, 1, -200, (0,)), (1, 1, -3, ()), (1, 50, 0, ()), (1, 1, 200, ()), (2, 1, -200, ())],
)
def test_only_a_minority_in_a_negligible_mode_is_restarted(far_chains, sd, log_mass, restarted):
    starts = np.random.default_rng(0).normal(size=(4, 20))
    starts[:far_chains] += 10_000
    chains = sampler(Native(two_modes, 20, sd, log_mass), starts, warmup=300).sample(200)
    assert chains.restarted == restarted
    assert (chains.positions.mean(axis=(1, 2)) > 1000).sum() == far_chains - len(restarted)
    assert len(np.unique(chains.positions[:, -1, 0])) == 4


def test_a_run_resumes_from_before_and_after_a_restart(monkeypatch):
    monkeypatch.setattr(threads, "_TICK_SECONDS", 0.001)
    starts, states = np.random.default_rng(0).normal(size=(4, 20)), {}
    starts[0] += 10_000

    def run(state):
        keeper = SimpleNamespace(is_long=True, is_due=not state, load=lambda: state, save=keep_first)
        chains = sampler(Native(two_modes, 20, 1, -200), starts, warmup=300).sample(10_000, keeper=keeper)
        return vars(chains)

    def keep_first(state):
        if len(state["restarted"]) not in states:
            states[len(state["restarted"])] = copy.deepcopy(state)

    expected = run(None)
    for restarts in (0, 1):
        np.testing.assert_equal(run(states[restarts]), expected)


def test_large_energy_errors_in_warmup_shorten_the_step():
    chains = sampler(Native(log_gamma, 3, [0.1, 0.1, 0.1])).sample(1000)
    assert chains.stats["acceptance_rate"].mean() > 0.9


@pytest.mark.parametrize("target", [0.65, 0.8, 0.95])
def test_acceptance_lands_near_its_target(target):
    chains = sampler(Normal(np.ones(20)), target_accept=target).sample(1000)
    assert chains.stats["acceptance_rate"].mean() == pytest.approx(target, abs=0.03)


def test_statistics_describe_the_draws():
    chains = sampler(Normal(np.ones(6))).sample(5000)
    found = chains.stats
    np.testing.assert_allclose(found["lp"], -0.5 * (chains.positions**2).sum(axis=-1))
    assert_means((found["energy"] + found["lp"])[..., None], 3)  # the kinetic energy is half a chi-square
    assert (2 ** found["tree_depth"] - 1 <= found["n_steps"]).all()
    assert (found["n_steps"] < 2 ** (found["tree_depth"] + 1)).all()
    assert found["diverging"].dtype == bool and not found["diverging"].any()


def test_momenta_are_standard_normal():
    """With a tiny step on a flat density, each move is the momentum that was drawn."""
    flat = Normal(np.full(50, 1e100))
    path = (
        sampler(flat, np.zeros((1, 50)), leapfrog_steps=1, step_size=1.0, warmup=0).sample(40_000).positions
    )
    momenta = np.diff(path[0], axis=0).ravel()
    edges = np.array([-np.inf, *np.linspace(-4.2, 4.2, 85), np.inf])
    counts = np.histogram(momenta, edges)[0]
    assert stats.chisquare(counts, len(momenta) * np.diff(stats.norm.cdf(edges))).pvalue > 1e-4


def test_draws_depend_on_the_seed_and_not_on_cores_or_calls():
    density = Normal(np.ones(60), [100.0, 0.01])
    whole = sampler(density, cores=1, warmup=300).sample(100)
    in_parts = sampler(density, cores=3, warmup=300)
    parts = [in_parts.sample(draws) for draws in (30, 70)]
    np.testing.assert_array_equal(np.concatenate([part.positions for part in parts], axis=1), whole.positions)
    assert parts[-1].leapfrogs == whole.leapfrogs
    assert not np.array_equal(sampler(density, seed=1, warmup=300).sample(100).positions, whole.positions)


@pytest.mark.parametrize("warmup", [0, 1, 4, 5, 7, 20, 60])
@pytest.mark.parametrize("metric", ["auto", "dense"])
def test_a_short_warmup_still_samples(warmup, metric):
    density = Normal([1.0, 2.0, 0.5])
    assert_standard_normal(
        density.whiten(sampler(density, warmup=warmup, metric=metric).sample(8000).positions)
    )


@pytest.mark.slow
def test_a_hundred_thousand_dimensions():
    density = Normal(np.logspace(-2, 2, 100_000))
    z = density.whiten(sampler(density, np.ones((1, 100_000)), warmup=200).sample(20).positions)
    assert z.std() == pytest.approx(1, abs=0.01)


def test_a_failure_stops_every_chain_and_is_raised():
    calls = []

    def evaluate(x, seed):
        calls.append(seed)
        return 7 if len(calls) == 50 else [-0.5 * x[0] ** 2, -x[0]]

    with pytest.raises(Failure, match="7"):
        sampler(Callback(evaluate, 1)).sample(1000)
    assert len(calls) < 2000


def test_ctrl_c_stops_a_slow_density_and_progress_comes_to_the_caller():
    calls, updates = [], []

    def evaluate(x, seed):
        calls.append(seed)
        time.sleep(0.005)
        return [-0.5 * x[0] ** 2, -x[0]]

    def progress(done):
        updates.append((threading.current_thread(), len(calls)))
        _thread.interrupt_main()

    with pytest.raises(KeyboardInterrupt):
        sampler(Callback(evaluate, 1), leapfrog_steps=1000, step_size=0.1).sample(1, progress)
    ((thread, calls_before),) = updates
    assert thread is threading.current_thread()
    assert len(calls) - calls_before < 500  # well within one trajectory
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("pyrometer")]
