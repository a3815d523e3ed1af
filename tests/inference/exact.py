"""Short fits on either engine, and how their draws are held to an exact answer."""

import math

import numpy as np
import pyro
import pyro.distributions as dist

import pipeline
from pipeline.evaluation.summary import summarise

Y = np.random.default_rng(0).normal(1.0, 1.0, 20)


def nuts(model, data, engine, **settings):
    size = (
        {"chains": 4, "warmup": 500, "draws": 2000}
        if engine == "compiled"
        else {"chains": 1, "warmup": 80, "draws": 300}
    )
    fit = pipeline.fit(model, data, method="nuts", engine=engine, **(size | settings))
    assert fit.engine == engine
    return fit


def svi(model, data, engine, **settings):
    size = {"steps": 4000, "particles": 4} if engine == "compiled" else {"steps": 400}
    return pipeline.fit(
        model, data, method="svi", engine=engine, **{"learning_rate": 0.05, **size, **settings}
    )


def assert_mean(draws, exact):
    """Within four Monte Carlo errors, of a chain that has mixed."""
    ess = summarise({"x": draws.astype(float)}, markov=True).ess_bulk.min()
    assert ess > 30
    assert abs(draws.mean() - exact) < 4 * draws.std() / math.sqrt(ess)


def assert_normal(draws, mean, sd):
    assert_mean(draws, mean)
    assert_mean((draws - mean) ** 2, sd**2)


def assert_guide(draws, mean, sd):
    """The standard for a right fit, widened for the short runs on Pyro's engine."""
    assert abs(draws.mean() - mean) < 0.4 * sd
    assert 0.7 < draws.std() / sd < 1.4


def normal_mean(y=None):
    mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
    with pyro.plate("row", 20 if y is None else len(y)):
        pyro.sample("y", dist.Normal(mean, 1.0), obs=y)


def exact_mean(y):
    return y.sum() / (len(y) + 1), (len(y) + 1) ** -0.5
