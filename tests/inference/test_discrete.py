"""Discrete latent sites, each against an exact answer."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

from pipeline.errors import ModelError
from tests.inference.exact import (
    Y,
    assert_mean,
    nuts,
)


def test_finite_discrete_latents_are_summed_out_and_drawn(engine):
    def model(y):
        share = pyro.sample("share", dist.Beta(2.0, 2.0))
        with pyro.plate("row", len(y)):
            pyro.sample("y", dist.Normal(2 * pyro.sample("kind", dist.Bernoulli(share)), 1.0), obs=y)

    grid = np.linspace(0, 1, 2001)[:, None]
    low, high = (1 - grid) * stats.norm.pdf(Y), grid * stats.norm.pdf(Y - 2)
    weights = (grid * (1 - grid))[:, 0] * (low + high).prod(1)
    fit = nuts(model, {"y": Y}, engine)
    assert_mean(fit.draws["share"], np.average(grid[:, 0], weights=weights))
    assert_mean(fit.draws["kind"][..., 0], np.average((high / (low + high))[:, 0], weights=weights))


def test_a_discrete_latent_that_python_branches_on(engine):
    def model(y):
        mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
        if pyro.sample("is_real", dist.Bernoulli(0.5)):
            pyro.sample("y", dist.Normal(mean, 1.0), obs=y)
        else:
            pyro.sample("y", dist.Normal(0.0, 1.0), obs=y)

    real, null = stats.norm(0, 2**0.5).pdf(1.5), stats.norm.pdf(1.5)
    fit = nuts(model, {"y": torch.tensor(1.5)}, engine)
    assert_mean(fit.draws["is_real"], real / (real + null))
    assert_mean(fit.draws["mean"], 0.75 * real / (real + null))


def test_a_model_that_runs_but_does_not_broadcast_over_its_discrete_site():
    def model(count):
        shift = pyro.sample("shift", dist.Normal(0.0, 1.0))
        with pyro.plate("switch", count):
            on = pyro.sample("on", dist.Bernoulli(0.5))
        pyro.sample("y", dist.Normal(shift + on.sum(), 1.0), obs=torch.tensor(3.0))

    totals = np.arange(4)
    weights = stats.binom(3, 0.5).pmf(totals) * stats.norm(totals, 2**0.5).pdf(3)
    assert_mean(
        nuts(model, {"count": 3}, "compiled").draws["on"].sum(-1), np.average(totals, weights=weights)
    )
    with pytest.raises(ModelError, match="'on' cannot be summed out"):
        nuts(model, {"count": 30}, "compiled")


def test_other_discrete_latents_are_refused_by_name(engine):
    with pytest.raises(ModelError, match="'visits'"):
        nuts(
            lambda: pyro.sample("visits", dist.Poisson(pyro.sample("rate", dist.Exponential(1.0)))),
            {},
            engine,
        )
