"""Users' own models get the reference experiments' pictures, with the right numbers in them."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
from scipy import special, stats

from pipeline.evaluation.scoring import score
from pipeline.fits.pictures import make_pictures
from pipeline.inference.predictive.prediction import predict
from pipeline.inference.settings import Execution
from pipeline.models.funnel import funnel
from pipeline.plots import panels
from pipeline.plots.fit import Fit
from pipeline.records.dataset import Dataset
from pipeline.records.posterior import Posterior


def pictures_of(model, data, draws, observed=(), dims=None):
    posterior = Posterior(
        method="nuts",
        engine="pyro",
        draws={site: values[None] for site, values in draws.items()},
        latent=tuple(draws),
        observed_sites=observed,
        dims=dims or {},
        seconds={},
    )
    prediction = score([predict(model, data, posterior)]).kept if observed else None
    return make_pictures(model, Dataset(train=data), posterior, prediction, execution=Execution())


def test_the_grid_finds_the_funnel_from_a_fit_that_is_too_narrow():
    random = np.random.default_rng(0)
    draws = {"log_sigma": random.normal(0, 0.63, 1000), "mu": random.normal(0, 0.68, 1000)}
    grid = pictures_of(funnel, {}, draws).landscape
    mu, log_sigma = np.meshgrid(grid.x, grid.y)
    exact = stats.norm.logpdf(log_sigma, 0, 1.35) + stats.norm.logpdf(mu, 0, np.exp(log_sigma))
    np.testing.assert_allclose(grid.log_density, exact, rtol=1e-9, atol=1e-9)
    assert -5 < grid.x[0] < -2 and 2 < grid.x[-1] < 5
    assert -7 < grid.y[0] < -4 and 2 < grid.y[-1] < 4


def dose_response(n, dose, response):
    slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
    with pyro.plate("patient", n):
        pyro.sample("obs", dist.Normal(slope * dose.log(), 0.5), obs=response)


def test_a_model_of_one_input_gets_bands_where_it_is_defined():
    dose = np.linspace(1, 5, 12)
    data = {"n": 12, "dose": dose, "response": 2 * np.log(dose)}
    pictures = pictures_of(dose_response, data, {"slope": np.full(400, 2.0)}, ("obs",))
    functions = pictures.functions
    assert (pictures.scatter.features, pictures.scatter.target) == (("dose",), "response")
    np.testing.assert_allclose(functions.after[0], 2 * np.log(functions.grid))
    # The mean of 241 widths, each with an error of 5%; sample quantiles of 400 draws are 1% too near.
    assert (functions.upper[-1] - functions.lower[-1]).mean() == pytest.approx(2 * 1.96 * 0.5, rel=0.03)


def test_a_model_with_a_latent_for_each_row_gets_no_curves():
    def schools(sigma, y):
        with pyro.plate("school", len(y)):
            pyro.sample("y", dist.Normal(pyro.sample("effect", dist.Normal(0.0, 1.0)), sigma), obs=y)

    data = {"sigma": np.arange(1.0, 9.0), "y": np.zeros(8)}
    pictures = pictures_of(
        schools, data, {"effect": np.zeros((20, 8))}, ("y",), dict.fromkeys(["effect", "y"], ("school",))
    )
    assert pictures.functions is None and pictures.landscape is None
    assert pictures.predictive.shown_draws.shape == (20, 8)


def test_a_picture_that_the_model_refuses_says_why():
    def fixed_rows(x, y):
        mean = x.reshape(12) * pyro.sample("slope", dist.Normal(0.0, 1.0))
        pyro.sample("y", dist.Normal(mean, 1.0).to_event(1), obs=y)

    data = {"x": np.linspace(0, 1, 12), "y": np.linspace(0, 1, 12)}
    pictures = pictures_of(fixed_rows, data, {"slope": np.ones(20)}, ("y",))
    fit = Fit(
        name="nuts",
        colour="",
        method="nuts",
        read_posterior=None,
        read_report=None,
        read_pictures=lambda: pictures,
    )
    (problem,) = panels.BANDS.draw([fit]).problems
    assert problem.startswith("Not drawn for nuts") and "RuntimeError" in problem
    assert pictures.scatter is not None


def test_a_classifier_gets_its_probabilities_and_no_densities_of_codes():
    def model(x, y):
        pyro.sample("y", dist.Bernoulli(logits=pyro.sample("slope", dist.Normal(0.0, 1.0)) * x), obs=y)

    data = {"x": np.linspace(-1, 1, 12), "y": np.arange(12.0) % 2}
    pictures = pictures_of(model, data, {"slope": np.linspace(1, 3, 21)}, ("y",))
    curves = pictures.class_curves
    np.testing.assert_allclose(curves.quantiles[1, :, 1], special.expit(2 * curves.grid))
    assert pictures.functions is None and pictures.predictive is None and not pictures.omitted


def test_a_grouped_model_gets_each_group_and_the_band_of_a_new_one():
    def model(x, group, groups, y):
        with pyro.plate("group", groups):
            effect = pyro.sample("effect", dist.Normal(0.0, 4.0))
        with pyro.plate("row", len(x)):
            pyro.sample("y", dist.Normal(x + effect[group], 3.0), obs=y)

    x, group = np.linspace(-1, 1, 18), np.arange(18) % 2
    data = {"x": x, "group": group, "groups": 2, "y": x - 5.0 * group}
    dims = {"effect": ("group",), "y": ("row",)}
    pictures = pictures_of(model, data, {"effect": np.tile([0.0, -5.0], (1000, 1))}, ("y",), dims)
    means, band = pictures.group_means, pictures.functions
    assert means.labels == ("1", "0") and means.rows.tolist() == [9, 9]
    # A mean of nine rows has an sd of 1; 4 errors of its 2.5% quantile are 0.34.
    np.testing.assert_allclose(means.quantiles - means.observed, [[-1.96] * 2, [0, 0], [1.96] * 2], atol=0.34)
    assert (band.upper[-1] - band.lower[-1]).mean() == pytest.approx(2 * 1.96 * 5, rel=0.08)
