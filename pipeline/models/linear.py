"""Linear regression, for x [row, feature] and y [row]."""

import pyro
import pyro.distributions as dist
from torch import Tensor

from pipeline.models.parts import (
    PerFeature,
    sample_line,
    sample_noise,
    sample_partly_centred,
    sample_weight,
)


def linreg(x: Tensor, y: Tensor | None = None, *, prior_scale: float = 1.0) -> None:
    """y ~ Normal(x @ weight + bias, noise), with priors for data of about unit scale."""
    prior = dist.Normal(x.new_zeros(()), prior_scale)
    with pyro.plate("feature", x.shape[1]):
        weight = pyro.sample("weight", prior)
    bias = pyro.sample("bias", prior)
    noise = pyro.sample("noise", dist.HalfNormal(x.new_ones(())))
    with pyro.plate("row", len(x)):
        pyro.sample("y", dist.Normal(x @ weight + bias, noise), obs=y)


def linear(
    x: Tensor,
    y: Tensor | None = None,
    *,
    x_mean: PerFeature = 0.0,
    x_sd: PerFeature = 1.0,
    y_mean: float = 0.0,
    y_sd: float = 1.0,
    prior_scale: float = 2.5,
) -> None:
    """y ~ Normal(x @ weight + bias, noise), with priors that suit any scale."""
    weight = sample_weight(x, x_sd, prior_scale, y_sd)
    mean = sample_line(x, x_mean, weight, prior_scale, y_mean, y_sd)
    noise = sample_noise(x, y_sd)
    with pyro.plate("row", len(x)):
        pyro.sample("y", dist.Normal(mean, noise), obs=y)


def robust(
    x: Tensor,
    y: Tensor | None = None,
    *,
    x_mean: PerFeature = 0.0,
    x_sd: PerFeature = 1.0,
    y_mean: float = 0.0,
    y_sd: float = 1.0,
    prior_scale: float = 2.5,
) -> None:
    """y ~ StudentT(degrees, x @ weight + bias, noise): outliers have little pull on the line."""
    weight = sample_weight(x, x_sd, prior_scale, y_sd)
    mean = sample_line(x, x_mean, weight, prior_scale, y_mean, y_sd)
    noise = sample_noise(x, y_sd)
    excess = pyro.sample("scaled_degrees", dist.Gamma(x.new_full((), 2.0), 0.1))
    degrees = pyro.deterministic("degrees", 2 + excess)  # above 2, so that predictions have an sd
    with pyro.plate("row", len(x)):
        pyro.sample("y", dist.StudentT(degrees, mean, noise), obs=y)


def sparse(
    x: Tensor,
    y: Tensor | None = None,
    *,
    x_mean: PerFeature = 0.0,
    x_sd: PerFeature = 1.0,
    y_mean: float = 0.0,
    y_sd: float = 1.0,
    train_rows: float = 0.0,
    prior_scale: float = 2.5,
) -> None:
    """Linear regression under a horseshoe prior, which shrinks small weights to zero and spares large ones.

    A standardised weight has the precision 1 / (global_scale * local_scale)^2 + 1 / prior_scale^2: the
    regularised horseshoe of Piironen and Vehtari (2017), with a fixed slab.
    """
    noise = sample_noise(x, y_sd)
    global_scale = pyro.sample("global_scale", dist.HalfCauchy(x.new_full((), 1 / x.shape[1])))
    with pyro.plate("feature", x.shape[1]):
        scale = global_scale * pyro.sample("local_scale", dist.HalfCauchy(x.new_ones(())))
        sd = scale / (1 + (scale / prior_scale) ** 2).sqrt()
        scaled = sample_partly_centred("scaled_weight", 0.0, sd, noise / y_sd, train_rows)
        weight = pyro.deterministic("weight", scaled * (y_sd / x_sd), event_dim=0)
    mean = sample_line(x, x_mean, weight, prior_scale, y_mean, y_sd)
    with pyro.plate("row", len(x)):
        pyro.sample("y", dist.Normal(mean, noise), obs=y)
