"""The statistics against arviz-stats, SciPy and closed forms."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, stats

from pipeline.errors import PyrometerError
from pipeline.evaluation import loo
from pipeline.evaluation.agreement import measure_agreement
from pipeline.evaluation.convergence import bfmi
from pipeline.evaluation.importance import smooth
from pipeline.evaluation.predictive import LEVELS, binomial_interval
from pipeline.evaluation.scoring import score
from pipeline.evaluation.summary import summarise
from pipeline.records.posterior import Prediction
from pipeline.records.report import QUANTILES


def autoregression(rng, rho, shape):
    """Chains along axis 1, of unit variance once they have settled."""
    return signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=shape), axis=1)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(2, 4), st.integers(4, 300), st.floats(-0.9, 0.99), st.booleans(), st.integers(0, 99))
def test_diagnostics_equal_those_of_arviz(chains, length, rho, tied, seed):
    draws = autoregression(np.random.default_rng(seed), rho, (chains, length, 3))
    draws = np.round(draws * 30) if tied else draws
    summary = summarise({"x": draws}, markov=True)
    axes = {"chain_axis": 0, "draw_axis": 1}
    np.testing.assert_allclose(summary.rhat, array_stats.rhat(draws, **axes))
    np.testing.assert_allclose(summary.ess_bulk, array_stats.ess(draws, **axes))
    np.testing.assert_allclose(
        summary.ess_tail, array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **axes)
    )
    np.testing.assert_allclose(summary.mcse_mean, array_stats.mcse(draws, **axes))
    np.testing.assert_allclose(summary.quantiles, np.quantile(draws, QUANTILES, axis=(0, 1)).T, atol=1e-12)
    np.testing.assert_allclose(bfmi(draws[..., 0]), array_stats.bfmi(draws[..., 0]))


@pytest.mark.parametrize("k", [0.2, 0.9])
def test_pareto_k_recovers_a_known_tail(k):
    log_ratios = k * np.random.default_rng(0).exponential(size=40_000)
    assert smooth(log_ratios)[1] == pytest.approx(k, abs=4 * (1 + k) / np.sqrt(600))  # 600 draws in the tail


def test_an_exact_guide_has_no_tail_and_an_impossible_one_no_k():
    assert smooth(-3 + 1e-15 * np.random.default_rng(0).normal(size=1000))[1] == 0
    assert np.isnan(smooth(np.full(1000, np.nan))[1])


@pytest.mark.parametrize(("draws", "relative_ess"), [(30, 1.0), (400, 0.3), (4000, 1.0)])
def test_smoothed_weights_equal_those_of_arviz(draws, relative_ess):
    rng = np.random.default_rng(draws)
    for log_ratios in (rng.normal(size=draws), 2 * rng.exponential(size=draws), rng.uniform(size=draws)):
        weights, k = array_stats.psislw(-log_ratios, r_eff=relative_ess)
        np.testing.assert_allclose(smooth(log_ratios, relative_ess)[0], weights, atol=1e-9)
        assert smooth(log_ratios, relative_ess)[1] == pytest.approx(float(k))


def leave_one_out(prediction):
    return score([prediction], relative_ess=1.0).loo


def normal_mean_fit(y, rng, *, noise=1.0, draws=4000):
    """y ~ Normal(mean, noise) with a flat prior on the mean."""
    mean = rng.normal(y.mean(), noise / np.sqrt(len(y)), (1, draws, 1))
    return Prediction(
        draws={"y": rng.normal(mean, noise, (1, draws, len(y)))},
        observed={"y": y},
        log_likelihood={"y": stats.norm.logpdf(y, mean, noise)},
    )


@pytest.mark.parametrize("always_smoothed", [2000, 3])
def test_loo_matches_refitting_without_each_row(always_smoothed, monkeypatch):
    monkeypatch.setattr(loo, "ALWAYS_SMOOTHED_ROWS", always_smoothed)
    rng = np.random.default_rng(0)
    y = rng.normal(size=30)
    exact = stats.norm.logpdf(y, (y.sum() - y) / 29, np.sqrt(1 + 1 / 29))
    estimate = leave_one_out(normal_mean_fit(y, rng))
    np.testing.assert_allclose(estimate.pointwise, exact, atol=0.03)  # 4 errors of 2.5 sd / sqrt(30 * 4000)
    assert np.nanmax(estimate.pareto_k) < 0.7


def test_models_are_ranked_with_a_paired_error_and_only_on_the_same_data():
    rng = np.random.default_rng(0)
    y = rng.normal(size=100)
    loos = {name: leave_one_out(normal_mean_fit(y, rng, noise=sd)) for name, sd in [("wide", 2), ("true", 1)]}
    best, worst = loo.rank_models(loos)
    assert (best.name, best.difference, worst.name) == ("true", 0, "wide")
    difference = stats.norm.logpdf(y, y.mean(), 2) - stats.norm.logpdf(y, y.mean(), 1)
    assert worst.difference == pytest.approx(difference.sum(), abs=1)
    assert worst.difference_se == pytest.approx(10 * difference.std(), rel=0.05)
    with pytest.raises(PyrometerError, match="different observations"):
        loo.rank_models({**loos, "other": leave_one_out(normal_mean_fit(y + 1, rng))})


def test_scores_of_a_normal_forecast_match_their_closed_forms():
    rng = np.random.default_rng(0)
    y = rng.normal(size=500)
    y[::10] = np.nan
    prediction = Prediction(
        draws={"y": rng.normal(size=(2, 1000, 500))},
        observed={"y": y},
        log_likelihood={"y": np.broadcast_to(stats.norm.logpdf(y), (2, 1000, 500))},
    )
    check, y = score([prediction]).check, y[~np.isnan(y)]
    crps = y * (2 * stats.norm.cdf(y) - 1) + 2 * stats.norm.pdf(y) - 1 / np.sqrt(np.pi)
    assert check.scores["crps"] == pytest.approx(crps.mean(), abs=0.003)
    assert check.scores["rmse"] == pytest.approx(np.sqrt(np.mean(y**2)), abs=0.005)
    assert check.scores["test_log_likelihood"] == pytest.approx(stats.norm.logpdf(y).mean())
    assert check.scores["width_95"] == pytest.approx(2 * 1.96, abs=0.03)
    assert check.scores["coverage_80"] == pytest.approx(np.mean(np.abs(y) < 1.2816), abs=0.015)
    np.testing.assert_allclose(check.pit, stats.norm.cdf(y), atol=0.05)


def count_check(draws, y):
    flat = np.zeros_like(draws, float)
    return score([Prediction(draws={"y": draws}, observed={"y": y}, log_likelihood={"y": flat})]).check


def test_coverage_and_pit_are_calibrated_for_small_counts_and_few_draws():
    counts = np.random.default_rng(0).poisson(0.7, size=(1, 21, 20_000))
    check = count_check(counts[:, 1:], counts[0, 0])
    np.testing.assert_allclose(check.coverage, LEVELS, atol=4 * 0.5 / np.sqrt(20_000))
    assert stats.kstest(check.pit, "uniform").pvalue > 0.001


@pytest.mark.parametrize("truth", [stats.poisson(2), stats.nbinom(1, 1 / 3), stats.binom(3, 2 / 3)])
def test_coverage_of_counts_matches_the_exact_randomised_interval(truth):
    """Poisson(2) forecasts of counts with the same mean, and the same, a larger or a smaller spread."""
    rng, forecast, values = np.random.default_rng(0), stats.poisson(2), np.arange(15)
    check = count_check(rng.poisson(2, size=(1, 500, 8000)), truth.rvs(8000, random_state=rng))
    low, high = forecast.cdf(values - 1)[:, None], forecast.cdf(values)[:, None]
    inside = np.clip(np.minimum(high, (1 + LEVELS) / 2) - np.maximum(low, (1 - LEVELS) / 2), 0, None)
    exact = truth.pmf(values) @ (inside / (high - low))
    np.testing.assert_allclose(check.coverage, exact, atol=4 * 0.5 / np.sqrt(8000))


def class_check(probabilities, y):
    """Two draws, whose mean is `probabilities`."""
    tilt = np.zeros(probabilities.shape[1])
    tilt[:2] = 0.01, -0.01
    drawn = np.stack([probabilities + tilt, probabilities - tilt])[None]
    log_likelihood = np.log(drawn[:, :, np.arange(len(y)), np.nan_to_num(y).astype(int)]) + 0 * y
    prediction = Prediction(
        draws={}, observed={"z": y}, log_likelihood={"z": log_likelihood}, probabilities={"z": drawn}
    )
    return score([prediction]).class_check


def test_class_scores_match_their_definitions():
    p = np.array([0.95, 0.85, 0.35, 0.65, 0.5])
    binary = class_check(np.column_stack([1 - p, p]), np.array([1, 1, 0, 0, np.nan]))
    log_loss = -np.log([0.95, 0.85, 0.65, 0.35]).mean()
    brier = np.mean(np.square([0.05, 0.15, 0.35, 0.65]))
    assert binary.scores == pytest.approx(
        {"accuracy": 0.75, "log_loss": log_loss, "brier": brier, "test_log_likelihood": -log_loss}
    )
    assert binary.confusion.tolist() == [[1, 1], [0, 2]]
    assert binary.bin_hits.tolist() == [0] * 8 + [1, 1] and binary.bin_expected[6] == pytest.approx(0.65)

    three = class_check(np.array([[0.65, 0.25, 0.1], [0.2, 0.55, 0.25]]), np.array([0.0, 2.0]))
    brier = (0.35**2 + 0.25**2 + 0.1**2 + 0.2**2 + 0.55**2 + 0.75**2) / 2
    assert (three.scores["accuracy"], three.scores["brier"]) == pytest.approx((0.5, brier))
    assert (three.bin_rows[5:7].tolist(), three.bin_hits[5:7].tolist()) == ([1, 1], [0, 1])


def test_the_band_is_the_binomial_interval():
    np.testing.assert_array_equal(
        binomial_interval(137, LEVELS, 0.05), stats.binom.interval(0.95, 137, LEVELS)
    )


def test_agreement_finds_a_shift_a_ratio_and_a_lost_correlation():
    rng = np.random.default_rng(0)
    true = rng.multivariate_normal([0, 0, 0], [[4, 0, 1.8], [0, 1, 0], [1.8, 0, 1]], (4, 1000))
    fitted = rng.normal([1, 0, 0], [2, 1, 0.5], (1, 4000, 3))
    agreement = measure_agreement({"w": fitted}, {"w": true}, "nuts")
    assert (np.abs(agreement.shift - [0.5, 0, 0]) < 4 * agreement.shift_error).all()
    assert (np.abs(agreement.sd_ratio - [1, 1, 0.5]) < 4 * agreement.sd_ratio_error).all()
    lost = agreement.correlations[0]
    assert (lost.first, lost.second) == ("w[0]", "w[2]")
    assert lost.reference - lost.fitted == pytest.approx(0.9, abs=4 * lost.error)


def test_monte_carlo_errors_match_the_spread_over_repeats_also_for_slow_chains():
    rng = np.random.default_rng(0)
    chains = autoregression(rng, 0.8, (4, 1100, 400))[:, 100:]
    agreement = measure_agreement({"x": rng.normal(size=(1, 4000, 400))}, {"x": chains}, "nuts")
    assert agreement.shift.std() == pytest.approx(agreement.shift_error.mean(), rel=0.15)
    assert agreement.sd_ratio.std() == pytest.approx(agreement.sd_ratio_error.mean(), rel=0.15)


def test_a_heavy_tail_is_compared_by_its_quantiles():
    first, second = np.random.default_rng(0).standard_cauchy((2, 1, 4000))
    agreement = measure_agreement({"x": first}, {"x": second}, "nuts")
    assert agreement.by_quantiles[0]
    assert agreement.sd_ratio[0] == pytest.approx(1, abs=4 * agreement.sd_ratio_error[0])
    assert agreement.sd_ratio_error[0] < 0.15
