"""The Python calls, from a plain Pyro function to its verdict."""

import subprocess
import sys

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

import pipeline
from pipeline.data.synthetic import linear_rows
from pipeline.models.funnel import funnel
from pipeline.models.linear import linreg

ROWS = linear_rows()
SCHOOLS = {"y": [28.0, 8, -3, 7, -1, 1, 18, 12], "sigma": [15.0, 10, 16, 11, 9, 11, 10, 18]}


def centred_schools(y, sigma):
    mu = pyro.sample("mu", dist.Normal(0.0, 5.0))
    tau = pyro.sample("tau", dist.HalfCauchy(5.0))
    with pyro.plate("school", len(sigma)):
        theta = pyro.sample("theta", dist.Normal(mu, tau))
        pyro.sample("y", dist.Normal(theta, sigma), obs=y)


def two_modes(y):
    root = pyro.sample("root", dist.Normal(0.0, 10.0))
    with pyro.plate("row", len(y)):
        pyro.sample("y", dist.Normal(root**2, 1.0), obs=y)


def regression(x, y, prior_mean=0.0, prior_sd=1e7):
    weight = pyro.sample("weight", dist.Normal(prior_mean, prior_sd).expand([x.shape[1]]).to_event(1))
    with pyro.plate("row", len(x)):
        pyro.sample("target", dist.Normal(x @ weight, 1.0), obs=y)


def regression_problem(x, weight, prior_mean=0.0, prior_sd=1e7):
    """The data, and the exact posterior means and sds."""
    y = x @ weight + np.random.default_rng(1).normal(size=len(x))
    covariance = np.linalg.inv(x.T @ x + np.eye(x.shape[1]) / prior_sd**2)
    mean = covariance @ (x.T @ y + prior_mean / prior_sd**2)
    return (
        {"x": x, "y": y, "prior_mean": prior_mean, "prior_sd": prior_sd},
        mean,
        np.sqrt(covariance.diagonal()),
    )


def correlated_columns():
    noise = np.random.default_rng(0).normal(size=(60, 2))
    return noise @ np.linalg.cholesky([[1, 0.95], [0.95, 1]]).T


@pytest.fixture(scope="module")
def compared():
    return pipeline.compare(linreg, ROWS.train, test=ROWS.held_out["test"])


def test_linreg_is_trusted_and_scored(compared):
    assert compared.best == "nuts"
    for fit in compared.fits.values():
        assert fit.verdict.status == "trust"
        assert fit.report.metrics["coverage_95"] == pytest.approx(0.978, abs=0.01)
    assert compared.fits["svi"].report.metrics["elbo"] < -162.008  # the exact log evidence
    assert "rhat_max" not in compared.fits["svi"].report.metrics
    for words in ("svi against nuts", "weight[3]", "Use nuts."):
        assert words in str(compared)


def test_a_saved_fit_loads_with_its_verdict_and_log_likelihood(compared, tmp_path):
    fit = compared.fits["nuts"]
    fit.save(tmp_path / "nuts")
    loaded = pipeline.load(tmp_path / "nuts")
    assert (loaded.verdict, loaded.engine, loaded.seconds) == (fit.verdict, fit.engine, fit.seconds)
    weight, bias, noise = (loaded.draws[site][1, 7] for site in ("weight", "bias", "noise"))
    exact = stats.norm.logpdf(ROWS.train["y"], ROWS.train["x"].astype(float) @ weight + bias, noise)
    np.testing.assert_allclose(loaded.log_likelihood["y"][1, 7], exact)
    with pytest.raises(pipeline.PyrometerError, match=r"Choose one of .*nuts"):
        pipeline.load(tmp_path)


def test_the_better_model_ranks_first(compared):
    fewer = pipeline.fit(linreg, {**ROWS.train, "x": ROWS.train["x"][:, :1]})
    best, worst = ranking = pipeline.compare_models({"one feature": fewer, "all": compared.fits["nuts"]})
    assert f"{worst.difference:.1f} ± {worst.difference_se:.1f}" in str(ranking)
    assert best.name == "all"
    assert worst.difference < -4 * worst.difference_se < 0


@pytest.mark.parametrize("seed", range(3))
def test_the_funnel_guide_is_rejected_as_too_narrow(seed):
    verdict = pipeline.fit(funnel, method="svi", seed=seed).verdict
    assert verdict.status == "reject"
    assert any("too narrow in log_sigma" in reason for reason in verdict.reasons)


def test_auto_goes_from_divergences_to_a_trusted_fit_of_the_model_as_written():
    tried = pipeline.compare(centred_schools, SCHOOLS, ["auto"])
    assert list(tried.fits)[:4] == ["svi", "svi_full_rank", "nuts", "nuts_non_centred"]
    assert "divergence" in " ".join(tried.fits["nuts"].verdict.reasons)
    assert "nuts.non_centred=true" in tried.fits["nuts"].verdict.advice
    best = tried.fits[tried.best]
    assert list(best.draws) == ["mu", "tau", "theta"]
    assert best.draws["tau"].mean() == pytest.approx(3.60, abs=4 * 3.2 / np.sqrt(1000))  # posteriordb's
    assert best.log_likelihood["y"].shape[2:] == (8,)


def test_auto_stops_at_the_first_trusted_guide():
    data, _, sd = regression_problem(correlated_columns(), np.ones(2))
    tried = pipeline.compare(regression, data, ["auto"])
    assert {name: fit.verdict.status for name, fit in tried.fits.items()} == {
        "svi": "reject",
        "svi_full_rank": "trust",
    }
    np.testing.assert_allclose(tried.fits[tried.best].draws["weight"].std(axis=(0, 1)), sd, rtol=0.08)


def test_two_modes_are_rejected_whether_the_fit_sees_one_or_both():
    fits = pipeline.compare(two_modes, {"y": np.full(10, 25.0)}, chains=12)
    assert fits.best is None
    assert "None of these" in str(fits)
    assert [fit.verdict.status for fit in fits.fits.values()] == ["reject", "reject"]
    assert "disagree on root" in fits.fits["nuts"].verdict.reasons[0]
    assert "misses a mode" in fits.fits["svi"].verdict.reasons[0]


def test_modes_that_predict_alike_can_be_judged_on_their_predictions():
    fit = pipeline.fit(two_modes, {"y": np.full(10, 25.0)}, chains=12, judge="predictions")
    assert fit.summary.rhat[0] > 1.1
    assert fit.verdict.status == "trust"
    assert "predictions alone" in fit.verdict.reasons[-1]


@pytest.mark.parametrize("guide", ["auto_normal", "full_rank", "low_rank", "laplace"])
def test_svi_copes_with_scales_far_apart(guide):
    x = np.linalg.qr(np.random.default_rng(0).normal(size=(50, 3)))[0] * [1e6, 1, 1e-4]
    data, mean, sd = regression_problem(x, np.array([2, 1000, 1e5]), prior_mean=1000.0)
    fit = pipeline.fit(regression, data, "svi", guide=guide)
    assert fit.posterior.optimisation.converged
    np.testing.assert_allclose((fit.draws["weight"].mean(axis=(0, 1)) - mean) / sd, 0, atol=0.12)
    np.testing.assert_allclose(fit.draws["weight"].std(axis=(0, 1)), sd, rtol=0.08)


@pytest.mark.parametrize("settings", [{"steps": 700}, {"steps": 3}, {"steps": 40, "learning_rate": 1e-4}])
def test_explicit_steps_are_obeyed(settings):
    fit = pipeline.fit(linreg, ROWS.train, "svi", **settings)
    assert len(fit.posterior.optimisation.elbo_trace) == settings["steps"]
    assert (fit.verdict.status == "trust") == (settings["steps"] == 700)


def test_slow_chains_run_on_unless_draws_are_given():
    def standard():
        pyro.sample("x", dist.Normal(torch.zeros(()), 1.0))

    slow = {"method": "hmc", "step_size": 0.05}  # an autocorrelation of cos(0.5), so an ESS near 260
    assert pipeline.fit(standard, draws=1000, **slow).verdict.status == "caution"
    fit = pipeline.fit(standard, **slow)
    assert fit.draws["x"].shape == fit.posterior.sample_stats["energy"].shape
    assert fit.draws["x"].shape[1] in (2000, 4000, 8000)
    assert fit.verdict.status == "trust"


def test_calibration_passes_nuts_and_fails_a_diagonal_guide_on_correlated_columns():
    data, _, _ = regression_problem(correlated_columns(), np.ones(2), prior_sd=1.0)
    sampled = pipeline.calibrate(regression, data, datasets=100, warmup=200)
    assert sampled.verdict.status == "trust"
    assert sampled.names == ("weight[0]", "weight[1]", "log_likelihood")
    guided = pipeline.calibrate(regression, data, "svi", datasets=40)
    assert guided.verdict.status == "reject"
    assert "too narrow" in guided.verdict.reasons[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"chians": 2}, "nearest is 'chains'"),
        ({"guide": "full_rank"}, "guide is a setting of svi, not of nuts"),
        ({"method": "nut"}, "Did you mean nuts"),
        ({"seed": -1}, "seed must be"),
        ({"data": [1, 2]}, "data must be a dict"),
        ({"judge": "prediction"}, "Did you mean predictions"),
    ],
)
def test_a_bad_call_names_its_cause(arguments, message):
    with pytest.raises(pipeline.PyrometerError, match=message):
        pipeline.fit(linreg, **arguments)


def test_the_package_imports_nothing_heavy():
    code = "import sys, pipeline; pipeline.fit; print({'torch', 'scipy', 'xarray'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_model_with_only_parameters_is_fitted_and_saved(tmp_path):
    def model(y):
        with pyro.plate("row", len(y)):
            pyro.sample("y", dist.Normal(pyro.param("mean", torch.zeros(())), 1.0), obs=y)

    pipeline.fit(model, {"y": [2.0, 4.0]}, "svi").save(tmp_path)
    fit = pipeline.load(tmp_path)
    assert fit.posterior.model_parameters["mean"] == pytest.approx(3, abs=0.01)
    assert "point estimates" in fit.verdict.reasons[0]


def test_a_written_guide_stops_by_itself_at_the_exact_posterior():
    def guide(x, y, prior_mean, prior_sd):
        scale = pyro.param("scale", torch.ones(1), constraint=dist.constraints.positive)
        pyro.sample("weight", dist.Normal(pyro.param("loc", torch.zeros(1)), scale).to_event(1))

    data, mean, sd = regression_problem(correlated_columns()[:, :1], np.array([20.0]))
    fit = pipeline.fit(regression, data, "svi", guide=guide)
    assert fit.verdict.status == "trust"
    assert fit.posterior.optimisation.parameters["loc"] == pytest.approx(mean, abs=0.1 * sd[0])
    assert fit.posterior.optimisation.parameters["scale"] == pytest.approx(sd, rel=0.05)


def test_the_verdict_survives_a_model_that_fails_far_out_and_data_that_are_reused():
    def model(y):
        mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
        assert abs(mean) < 6, "out of the table's range"
        pyro.sample("y", dist.Normal(mean, 1.0), obs=y)

    y = np.array(1.0)
    fit = pipeline.fit(model, {"y": y}, "svi")
    y[...] = 5
    assert fit.verdict.status == "trust"
