"""The inverse-gamma guide against the optimum of its ELBO, which for linreg has a closed form."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import optimize, special, stats

import pipeline
from pipeline import stages
from pipeline.cli import compose
from pipeline.errors import PyrometerError
from pipeline.jobs.problem import make_data, pose
from pipeline.records.progress import silent


def best_guide(x, y):
    """The ELBO, the coefficients' means and sds, and the variance's distribution."""
    design = np.column_stack([x, np.ones(len(y))])

    def given(logs):
        shape, rate = np.exp(logs)
        variance, log_noise = stats.invgamma(shape, scale=rate), (np.log(rate) - special.digamma(shape)) / 2
        precision = shape / rate * design.T @ design + np.eye(design.shape[1])
        mean, sd = np.linalg.solve(precision, shape / rate * design.T @ y), np.diag(precision) ** -0.5
        squares = np.sum((y - design @ mean) ** 2) + np.sum(design**2 * sd**2)
        likelihood = -len(y) * (np.log(2 * np.pi) / 2 + log_noise) - shape / rate * squares / 2
        coefficients = np.sum(np.log(sd) + (1 - mean**2 - sd**2) / 2)
        noise = (np.log(2 / np.pi) - variance.mean()) / 2 + variance.entropy() - np.log(2) - log_noise
        return likelihood + coefficients + noise, mean, sd, variance

    return given(optimize.minimize(lambda logs: -given(logs)[0], [3.0, 0.0], method="Nelder-Mead").x)


@pytest.mark.parametrize(
    ("overrides", "tolerance"),
    [
        ([], 0.6),  # 600 steps at a fixed rate still jitter
        pytest.param(["engine=pyro"], 0.6, marks=pytest.mark.slow),
        (["svi.steps=null", "svi.learning_rate=null"], 0.12),
    ],
)
def test_the_experiment_finds_the_optimum(overrides, tolerance):
    job = compose(["+experiment=linreg_inverse_gamma", "engine=compiled", *overrides])
    problem = pose(job, make_data(job))
    fit = stages.fit(job, problem, job.settings["svi"], silent)
    elbo, mean, sd, variance = best_guide(**problem.dataset.train)
    draws = np.column_stack([fit.draws["weight"][0], fit.draws["bias"][0], fit.draws["noise"][0] ** 2])
    mean, sd = np.append(mean, variance.mean()), np.append(sd, variance.std())
    assert (abs(draws.mean(axis=0) - mean) < tolerance * sd).all()
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=tolerance / 2)
    assert elbo - tolerance / 2 < fit.report.metrics["elbo"] < elbo + 0.02  # its error is about 0.004


def test_the_guide_is_exact_for_a_conjugate_variance():
    y = torch.tensor([0.5, -2.0, 1.5])

    def model():
        noise = pyro.sample("noise", dist.ImproperUniform(dist.constraints.positive, (), ()))
        pyro.factor("prior", -noise.log())
        pyro.sample("y", dist.Normal(0.0, noise).expand([3]).to_event(1), obs=y)

    variances = pipeline.fit(model, method="svi", guide="inverse_gamma").draws["noise"].ravel() ** 2
    # The best log-normal is 0.05 away, and 4,000 exact draws pass 0.03 once in a thousand times.
    assert stats.kstest(variances, stats.invgamma(1.5, scale=6.5 / 2).cdf).statistic < 0.035


def test_a_model_with_no_positive_site_is_refused():
    with pytest.raises(PyrometerError, match="needs a positive latent site"):
        pipeline.fit(lambda: pyro.sample("z", dist.Normal(0.0, 1.0)), method="svi", guide="inverse_gamma")
