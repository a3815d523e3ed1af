"""Regression of counts with a log link, for x [row, feature] and y [row]."""

import math

import pyro
import pyro.distributions as dist
from torch import Tensor

from pipeline.models.parts import PerFeature, sample_line, sample_weight


def poisson(
    x: Tensor,
    y: Tensor | None = None,
    *,
    x_mean: PerFeature = 0.0,
    x_sd: PerFeature = 1.0,
    y_mean: float = 1.0,
    prior_scale: float = 1.0,
) -> None:
    """y ~ Poisson(exp(x @ weight + bias))."""
    log_mean = _log_mean(x, x_mean, x_sd, y_mean, prior_scale)
    with pyro.plate("row", len(x)):
        pyro.sample("y", dist.Poisson(log_mean.exp()), obs=y)


def negative_binomial(
    x: Tensor,
    y: Tensor | None = None,
    *,
    x_mean: PerFeature = 0.0,
    x_sd: PerFeature = 1.0,
    y_mean: float = 1.0,
    prior_scale: float = 1.0,
) -> None:
    """y has the mean m = exp(x @ weight + bias) and the variance m + m^2 / concentration."""
    log_mean = _log_mean(x, x_mean, x_sd, y_mean, prior_scale)
    concentration = pyro.sample("concentration", dist.LogNormal(x.new_ones(()), 2.0))
    with pyro.plate("row", len(x)):
        pyro.sample("y", dist.NegativeBinomial(concentration, logits=log_mean - concentration.log()), obs=y)


poisson.target = negative_binomial.target = "count"  # type: ignore[attr-defined]


def _log_mean(x: Tensor, x_mean: PerFeature, x_sd: PerFeature, y_mean: float, prior_scale: float) -> Tensor:
    weight = sample_weight(x, x_sd, prior_scale)
    return sample_line(x, x_mean, weight, 2.5 * prior_scale, math.log(y_mean))
