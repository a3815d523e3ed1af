"""Missing rows, minibatches and the forms that data come in, each against an exact answer."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

from pipeline.errors import ModelError
from pipeline.inference.predictive.prediction import predict
from pipeline.inference.settings import Execution
from tests.inference.exact import Y, assert_guide, assert_normal, exact_mean, normal_mean, nuts, svi

SEEN = np.arange(20) % 3 > 0


def by_handler(y):
    mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
    with pyro.plate("row", 20), pyro.poutine.mask(mask=torch.tensor(SEEN)):
        pyro.sample("y", dist.Normal(mean, 1.0), obs=y)


def by_method(y):
    mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
    pyro.sample("y", dist.Normal(mean, 1.0).expand([20]).mask(torch.tensor(SEEN)).to_event(1), obs=y)


def by_obs_mask(y):
    mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
    with pyro.plate("row", 20):
        pyro.sample("y", dist.Normal(mean, 1.0), obs=y, obs_mask=torch.tensor(SEEN))


@pytest.mark.parametrize("model", [normal_mean, by_handler, by_method, by_obs_mask])
def test_missing_observations_are_left_out(engine, model):
    if engine == "pyro" and model in (by_method, by_obs_mask):
        pytest.skip("both engines run the same handlers")
    data = {"y": np.where(SEEN, Y, np.nan)}
    fit = nuts(model, data, engine)
    assert_normal(fit.draws["mean"], *exact_mean(Y[SEEN]))
    (pointwise,) = predict(
        model, data, fit.posterior, execution=Execution(engine=engine)
    ).log_likelihood.values()
    np.testing.assert_allclose(pointwise, stats.norm(fit.draws["mean"][..., None]).logpdf(data["y"]))


X = np.linspace(-2, 2, 20)
SLOPE = X @ (2 * X + Y) / (X @ X + 1), (X @ X + 1) ** -0.5


def own_indices(x, y):
    slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
    rows = torch.randperm(20)[:10]
    with pyro.plate("row", 20, subsample=rows):
        pyro.sample("y", dist.Normal(slope * x[rows], 1.0), obs=y[rows])


def own_size(x, y):
    slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
    with pyro.plate("row", 20, subsample_size=10) as rows:
        pyro.sample("y", dist.Normal(slope * x[rows], 1.0), obs=y[rows])


def whole(x, y):
    pyro.sample("y", dist.Normal(pyro.sample("slope", dist.Normal(0.0, 1.0)) * x, 1.0), obs=y)


@pytest.mark.parametrize(
    ("model", "batch_size"), [(own_indices, None), (own_size, None), (own_size, 15), (whole, 10)]
)
def test_minibatches_keep_rows_aligned(engine, model, batch_size):
    fit = svi(model, {"x": X, "y": 2 * X + Y}, engine, batch_size=batch_size)
    assert_guide(fit.draws["slope"], *SLOPE)


@pytest.mark.parametrize("model", [own_indices, own_size])
def test_nuts_and_the_log_likelihood_use_all_rows_of_a_subsampled_plate(engine, model):
    fit = nuts(model, {"x": X, "y": 2 * X + Y}, engine)
    assert_normal(fit.draws["slope"], *SLOPE)
    exact = stats.norm(fit.draws["slope"][..., None] * X).logpdf(2 * X + Y)
    np.testing.assert_allclose(fit.log_likelihood["y"], exact)


def test_mcmc_refuses_a_minibatch_that_no_plate_knows_of(engine):
    def model(y):
        with pyro.poutine.scale(scale=2.0):
            normal_mean(y[torch.randperm(20)[:10]])

    with pytest.raises(ModelError, match="differs between two runs"):
        nuts(model, {"y": Y}, engine)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (lambda table: normal_mean(torch.tensor(table["y"].to_numpy())), {"table": pd.DataFrame({"y": Y})}),
        (lambda y: normal_mean(torch.from_numpy(y)), {"y": Y}),
        (lambda y, sizes: normal_mean(y[: (sizes + [20])[-1]]), {"y": Y, "sizes": [3, 4]}),  # noqa: RUF005
        (normal_mean, {"y": Y.tolist()}),
        (normal_mean, {"y": pd.Series(Y)}),
    ],
)
def test_arguments_arrive_in_the_form_that_the_model_takes(model, data):
    assert_normal(nuts(model, data, "compiled").draws["mean"], *exact_mean(Y))


def test_a_latent_for_each_row_of_a_subsampled_plate():
    def model(y):
        with pyro.plate("row", 20, subsample_size=8) as rows:
            pyro.sample("y", dist.Normal(pyro.sample("z", dist.LogNormal(0.0, 1.0)).log(), 1.0), obs=y[rows])

    draws = np.log(svi(model, {"y": Y}, "compiled", learning_rate=0.02).draws["z"])
    for row in range(20):
        assert_guide(draws[..., row], Y[row] / 2, 0.5**0.5)


def test_rows_that_depend_on_each_other_are_not_split():
    def model(y):
        pyro.sample("y", dist.Normal(pyro.sample("slope", dist.Normal(0.0, 1.0)) * y[:-1], 1.0), obs=y[1:])

    with pytest.raises(ModelError, match="batch_size"):
        svi(model, {"y": Y}, "compiled", batch_size=5)


def test_a_subsampled_model_predicts_fewer_rows_than_its_batch(engine):
    def model(x, y=None):
        slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
        with pyro.plate("row", len(x), subsample_size=10) as rows:
            pyro.sample("y", dist.Normal(slope * x[rows], 1.0), obs=None if y is None else y[rows])

    fit = nuts(model, {"x": X, "y": 2 * X + Y}, engine)
    new = np.array([3.0, -1.0, 0.5])
    means = fit.predictive({"x": new}).means["y"]
    np.testing.assert_allclose(means, fit.draws["slope"][..., None] * new)
