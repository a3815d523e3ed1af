"""The verdict's rules, on draws and densities whose answers are known."""

import dataclasses

import numpy as np
import pytest
from scipy import signal, special, stats

from pipeline.evaluation.calibration import assess, score_trial, simultaneous_band
from pipeline.evaluation.convergence import lacks_only_draws
from pipeline.evaluation.gaussian import Gaussian, fit_gaussian
from pipeline.evaluation.modes import find_missed_mode
from pipeline.evaluation.reweighting import reweight
from pipeline.evaluation.summary import summarise
from pipeline.evaluation.tables import as_text, calibration_table
from pipeline.evaluation.verdict import judge
from pipeline.records.posterior import Optimisation, Posterior
from pipeline.records.report import Audit


def chains(rho=0.0, shape=(4, 1000, 2)):
    noise = np.random.default_rng(0).normal(size=shape)
    return signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise, axis=1)


def posterior_of(draws, method="nuts", **details):
    return Posterior(
        method=method,
        engine="compiled",
        draws={"w": draws, "constant": np.ones(draws.shape[:2])},
        latent=("w",),
        observed_sites=(),
        dims={},
        seconds={},
        **details,
    )


def judge_chains(draws, **stats):
    sound = {"diverging": np.zeros(draws.shape[:2], bool), "energy": chains(shape=draws.shape[:2])}
    posterior = posterior_of(draws, sample_stats=sound | stats)
    return judge(posterior, summarise(posterior.draws, markov=True), {}, None)


def with_value(draws, where, value):
    draws[where] = value
    return draws


@pytest.mark.parametrize(
    ("draws", "stats", "status", "words", "advice"),
    [
        (chains(), {}, "trust", "R-hat", ""),
        (chains(0.9), {}, "caution", "too few effective draws of w[", "nuts.draws="),
        (chains() + np.eye(4, 2, 1)[:, None] * 5, {}, "reject", "disagree on w[1]", "nuts.draws="),
        (chains()[:1], {}, "caution", "one chain", "nuts.chains=4"),
        (np.zeros((4, 1000, 2)), {}, "reject", "never moved", "nuts.target_accept=0.95"),
        (with_value(chains(), (0, 5, 1), np.nan), {}, "reject", "w[1] are NaN", ""),
        (chains(), {"diverging": np.eye(4, 1000, 999) > 0}, "caution", "1 of 4,000", "nuts.target_accept="),
        (
            chains(),
            {"diverging": chains()[..., 1] < -2},
            "reject",
            "where w[1] is low",
            "nuts.target_accept=",
        ),
        (chains(), {"energy": chains(0.95)[..., 0]}, "caution", "E-BFMI", ""),
        (chains(), {"energy": np.full((4, 1000), np.nan)}, "caution", "E-BFMI", ""),
    ],
)
def test_each_fault_of_mcmc_is_named(draws, stats, status, words, advice):
    verdict = judge_chains(draws, **stats)
    assert verdict.status == status
    assert words in " ".join(verdict.reasons)
    assert advice in " ".join(verdict.advice)


def test_only_slow_chains_lack_only_draws():
    assert lacks_only_draws(chains(0.9))
    assert not lacks_only_draws(chains(0.3))
    assert not lacks_only_draws(chains() + np.arange(4)[:, None, None])


def gaussian_density(mean, covariance):
    precision = np.linalg.inv(covariance)

    def evaluate(points):
        gradients = (mean - points) @ precision
        return ((points - mean) * gradients).sum(axis=1) / 2, gradients

    return evaluate


def judge_guide(correlation, *, converged=True, audited=True):
    """The best diagonal guide for a correlated pair: its sds are sqrt(1 - correlation^2) of the true ones."""
    rng = np.random.default_rng(0)
    density = gaussian_density(np.zeros(2), np.array([[1, correlation], [correlation, 1]]))
    guide = stats.norm(0, np.sqrt(1 - correlation**2))
    points = guide.rvs((40_000, 2), random_state=rng)
    blank = dict.fromkeys(field.name for field in dataclasses.fields(Optimisation))
    known = {"guide": "auto_normal", "elbo_trace": np.zeros(9), "converged": converged}
    weights = density(points)[0] - guide.logpdf(points).sum(axis=1)
    posterior = posterior_of(
        points[None, :4000], "svi", optimisation=Optimisation(**blank | known | {"log_weights": weights})
    )
    corrected = reweight(density, lambda at: density(at)[0], points[:4000], rng, draws=20_000)
    audit = Audit(
        reweighted={"w": corrected.points[None]},
        effective_draws=corrected.effective_draws,
        pareto_k=corrected.pareto_k,
    )
    return judge(posterior, summarise(posterior.draws, markov=False), {}, audit if audited else None)


def test_a_diagonal_guide_is_trusted_only_while_its_sds_are_right():
    assert judge_guide(0.4).status == "trust"  # sd ratio 0.92
    verdict = judge_guide(0.66)  # 0.75, with a Pareto k that passes
    assert verdict.status == "reject"
    assert "too narrow in w[" in verdict.reasons[0]
    assert verdict.advice[0] == "svi.guide=full_rank"


def test_a_right_guide_is_not_trusted_with_a_check_missing():
    assert judge_guide(0.0, converged=False).status == "caution"
    assert judge_guide(0.0, audited=False).status == "caution"


@pytest.mark.parametrize("seed", range(5))
def test_a_gaussian_is_recovered_at_any_scale_and_correlation(seed):
    rng = np.random.default_rng(seed)
    sd = 10.0 ** rng.uniform(-5, 5, 6)
    covariance = np.corrcoef(rng.normal(size=(6, 8))) * np.outer(sd, sd)
    mean = 1000 * sd * rng.normal(size=6)
    fitted, elbo = fit_gaussian(
        gaussian_density(mean, covariance), Gaussian(np.zeros(6), np.eye(6)), rng, draws=32
    )
    np.testing.assert_allclose((fitted.mean - mean) / sd, 0, atol=0.05)
    np.testing.assert_allclose(fitted.sd, sd, rtol=0.04)
    assert elbo == pytest.approx(np.linalg.slogdet(2 * np.pi * covariance)[1] / 2, abs=0.01)


def test_a_missed_mode_is_found_with_its_share_and_a_visited_one_is_not():
    centres, sds, shares = np.array([-10, 10]), np.array([1, 0.2]), np.array([0.7, 0.3])

    def mixture(points):
        terms = stats.norm.logpdf(points, centres, sds) + np.log(shares)
        slopes = special.softmax(terms, axis=1) * (centres - points) / sds**2
        return special.logsumexp(terms, axis=1), slopes.sum(axis=1, keepdims=True)

    rng, starts = np.random.default_rng(0), np.array([[-20.0], [0.0], [9.0]])
    centre, share = find_missed_mode(mixture, rng.normal(-10, 1, (1000, 1)), starts, rng, most_calls=30)
    assert (centre[0], share) == pytest.approx((10, 0.3), abs=0.02)
    both = rng.choice(2, (1000, 1), p=shares)
    assert find_missed_mode(mixture, rng.normal(centres[both], sds[both]), starts, rng, most_calls=30) is None


def test_the_simultaneous_band_is_left_as_often_as_it_says():
    low, high = simultaneous_band(200, np.arange(1, 20) / 20, 0.1)
    counts = np.random.default_rng(0).multinomial(200, np.full(20, 0.05), 20_000).cumsum(axis=1)[:, :-1]
    left = ((counts < low) | (counts > high)).any(axis=1).mean()
    assert 0.08 < left < 0.1 + 4 * np.sqrt(0.09 / 20_000)  # whole counts make it a little conservative


@pytest.mark.parametrize(
    ("slope", "sd", "fault"),
    [
        (0.5, 0.5**0.5, None),
        (0.5, 0.5, "mean are not uniform: its posterior is too narrow"),
        (0, 1, "log_lik"),
    ],
)
def test_calibration_passes_the_exact_posterior_only(slope, sd, fault):
    """mean ~ Normal(0, 1), y ~ Normal(mean, 1). The last method returns the prior, whose own ranks pass."""
    rng, trials = np.random.default_rng(0), []
    for truth in rng.normal(size=1000):
        y = rng.normal(truth)
        means = np.append(truth, rng.normal(slope * y, sd, 200))
        quantities = np.stack([means, -((y - means) ** 2) / 2])
        trials.append(
            score_trial(("mean", "log_likelihood"), quantities, rng.normal(means)[None], "pyro", rng)
        )
    study = assess(trials, method="nuts")
    assert (study.metrics["sbc_p_value"] > 0.01) == (fault is None)
    assert ("not uniform" in as_text(calibration_table(study))) == (fault is not None)
    if fault:
        assert study.verdict.status == "reject"
        assert fault in " ".join(study.verdict.reasons)
    else:
        assert study.verdict.status == "trust"
        assert study.metrics["coverage_90"] == pytest.approx(0.9, abs=4 * 0.3 / np.sqrt(1000))
        assert study.metrics["parameter_coverage_90"] == pytest.approx(0.9, abs=4 * 0.3 / np.sqrt(1000))
