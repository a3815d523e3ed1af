"""Neal's funnel in two dimensions: a target that no Gaussian guide fits."""

import pyro
import pyro.distributions as dist


def funnel(*, scale: float = 1.35) -> None:
    """log_sigma ~ Normal(0, scale), mu ~ Normal(0, exp(log_sigma)). No data, so the log evidence is 0."""
    log_sigma = pyro.sample("log_sigma", dist.Normal(0.0, scale))
    pyro.sample("mu", dist.Normal(0.0, log_sigma.exp()))
