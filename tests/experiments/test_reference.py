"""The shipped experiments against their exact or published answers."""

import json

import numpy as np
import pandas as pd
import pytest

from pipeline import stages
from pipeline.cli import compose, main
from pipeline.records.files import load_record
from pipeline.records.progress import silent
from pipeline.records.report import Report

# linreg's posterior by numerical integration: weight[0] to weight[3], bias, noise.
MEAN = np.array([0.4264, 1.5301, -0.3682, -0.5711, -1.0617, 1.0785])
SD = np.array([0.1040, 0.0976, 0.1156, 0.1124, 0.1088, 0.0786])
LOG_EVIDENCE = -162.008
COVERAGE = 0.978

EIGHT_SCHOOLS = """\
import pyro
import pyro.distributions as dist


def model(J, sigma, y):
    mu = pyro.sample("mu", dist.Normal(0.0, 5.0))
    tau = pyro.sample("tau", dist.HalfCauchy(5.0))
    with pyro.plate("school", J):
        theta = pyro.deterministic("theta", mu + tau * pyro.sample("z", dist.Normal(0.0, 1.0)), event_dim=0)
        pyro.sample("y", dist.Normal(theta, sigma), obs=y)
"""


def fit(experiment, method, *overrides):
    job = compose([f"+experiment={experiment}", *overrides])
    return stages.fit(job, stages.pose(job, stages.make_data(job)), job.settings[method], silent)


def assert_exact(fitted, least_ess):
    """Twelve comparisons at four standard errors: about one false alarm in a thousand."""
    summary = fitted.summary
    assert summary.ess_bulk.min() > least_ess  # else a stuck chain would pass on its own wide error bar
    assert (abs(summary.mean - MEAN) < 4 * summary.mcse_mean).all()
    sd_error = 1 / np.sqrt(2 * np.minimum(summary.ess_bulk, summary.ess_tail))
    assert (abs(summary.sd / SD - 1) < 4 * sd_error).all()


@pytest.mark.parametrize("method", ["nuts", "hmc"])
def test_linreg_mcmc_matches_the_exact_posterior(method):
    fitted = fit("linreg", method)
    assert_exact(fitted, least_ess=1000)
    assert (fitted.engine, fitted.verdict.status) == ("compiled", "trust")
    assert fitted.report.metrics["coverage_95"] == pytest.approx(COVERAGE, abs=0.01)
    assert method == "nuts" or fitted.report.metrics["acceptance_rate"] > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("method", ["nuts", "hmc"])
def test_linreg_mcmc_matches_on_pyros_engine(method):
    short = [f"{method}.chains=2", f"{method}.warmup=200", f"{method}.draws=600"]
    fitted = fit("linreg", method, "engine=pyro", *short)
    assert_exact(fitted, least_ess=100)
    assert method == "nuts" or fitted.report.metrics["acceptance_rate"] > 0.99


@pytest.mark.parametrize("engine", ["compiled", pytest.param("pyro", marks=pytest.mark.slow)])
def test_linreg_svi_is_close_and_below_the_evidence(engine):
    fitted = fit("linreg", "svi", f"engine={engine}")
    assert (abs(fitted.summary.mean - MEAN) < 0.25 * SD).all()
    assert LOG_EVIDENCE - 1 < fitted.report.metrics["elbo"] < LOG_EVIDENCE
    assert fitted.report.metrics["coverage_95"] == pytest.approx(COVERAGE, abs=0.01)


@pytest.mark.parametrize("engine", ["compiled", pytest.param("pyro", marks=pytest.mark.slow)])
def test_funnel_svi_finds_the_exact_optimum_and_is_rejected(engine):
    fitted = fit("funnel", "svi", f"engine={engine}", "svi.draws=20000")  # an sd is then good to 0.5%
    assert fitted.draws["mu"].std() == pytest.approx(0.6755, rel=0.05)
    assert fitted.draws["log_sigma"].std() == pytest.approx(0.6264, rel=0.05)
    weights = fitted.posterior.optimisation.log_weights
    assert weights.std() / np.sqrt(len(weights)) < 0.005
    assert fitted.report.metrics["elbo"] == pytest.approx(-0.7679, abs=0.02)
    assert fitted.verdict.status == "reject"


@pytest.mark.slow
def test_bnn_beats_the_published_elbo_and_is_unsure_in_the_gap():
    reports = [fit("bnn", "svi", f"seed={seed}").report for seed in range(5)]
    assert {report.engine for report in reports} == {"compiled"}
    assert np.median([report.metrics["elbo"] for report in reports]) > -153.1
    assert np.median([report.metrics["gap_width_95"] / report.metrics["width_95"] for report in reports]) > 1


def test_eight_schools_matches_its_reference(project, reference):
    folder = reference / "posteriordb" / "eight_schools-eight_schools_noncentered"
    (project / "schools.py").write_text(EIGHT_SCHOOLS)
    main(
        [
            "+experiment=custom",
            "model.path=schools.py:model",
            f"data.path={folder}/data.json",
            "methods=[nuts]",
        ]
    )
    report = load_record(Report, "results/custom/nuts/report.npz")
    published = pd.read_csv(folder / "reference.csv")
    names = [*(f"theta[{school}]" for school in range(8)), "mu", "tau"]
    ours, rows = report.parameters, [report.parameters.names.index(name) for name in names]
    assert report.engine == "compiled"
    assert (
        abs(ours.mean[rows] - published["mean"]) < 4 * np.hypot(ours.mcse_mean[rows], published["mcse_mean"])
    ).all()
    np.testing.assert_allclose(ours.sd[rows], published["sd"], rtol=0.15)  # tau's heavy tail: its error is 4%


@pytest.mark.slow
def test_concrete_is_predicted_far_better_by_the_network(project, reference):
    table = [
        "+experiment=table",
        f"data.path={reference}/uci/concrete.csv",
        "data.target=compressive_strength",
    ]
    main(["-m", *table, "model=linear,bnn"])
    linear, network = (
        json.loads((project / f"results/table/model={model}/summary.json").read_text())["fits"]
        for model in ("linear", "bnn")
    )
    assert {fitted["engine"] for fitted in (*linear.values(), *network.values())} == {"compiled"}
    # Least squares has an RMSE of 10.4 on all rows, and a test RMSE on 206 rows is good to about 0.5.
    assert linear["nuts"]["metrics"]["rmse"] == pytest.approx(10.4, abs=2)
    assert network["nuts"]["metrics"]["rmse"] < 6 and network["svi"]["metrics"]["rmse"] < 8
