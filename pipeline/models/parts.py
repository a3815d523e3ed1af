"""What the table models share.

Their priors are on the regression of a standardised target on standardised features, so they suit any
units. A site `scaled_<name>` is sampled, and `<name>` is the same thing in the columns' own units.
"""

import pyro
import pyro.distributions as dist
from torch import Tensor

PerFeature = Tensor | float


def per_feature(x: Tensor, values: PerFeature) -> Tensor:
    return values * x.new_ones(x.shape[1])


def centred_product(x: Tensor, x_mean: PerFeature, weight: Tensor) -> Tensor:
    """(x - x_mean) @ weight, with no copy of x."""
    return x @ weight - per_feature(x, x_mean) @ weight


def sample_weight(x: Tensor, x_sd: PerFeature, prior_scale: float, y_sd: float = 1.0) -> Tensor:
    """Normal coefficients, [feature]."""
    if not x.shape[1]:  # as in a table of only groups; Pyro has no empty plate
        return x.new_zeros(0)
    with pyro.plate("feature", x.shape[1]):
        scaled = pyro.sample("scaled_weight", dist.Normal(x.new_zeros(()), prior_scale))
        return pyro.deterministic("weight", scaled * (y_sd / x_sd), event_dim=0)


def sample_line(
    x: Tensor, x_mean: PerFeature, weight: Tensor, prior_scale: float, y_mean: float = 0.0, y_sd: float = 1.0
) -> Tensor:
    """x @ weight + bias, [row]. The prior is on its value at x_mean, which the slopes leave alone."""
    centre = y_mean + y_sd * pyro.sample("scaled_bias", dist.Normal(x.new_zeros(()), prior_scale))
    pyro.deterministic("bias", centre - (weight * x_mean).sum())
    return centre + centred_product(x, x_mean, weight)


def sample_noise(x: Tensor, y_sd: float, prior_scale: float = 1.0) -> Tensor:
    scaled = pyro.sample("scaled_noise", dist.HalfNormal(x.new_full((), prior_scale)))
    return pyro.deterministic("noise", y_sd * scaled)


def sample_partly_centred(
    name: str, mean: Tensor | float, sd: Tensor, noise: Tensor, rows: Tensor | float
) -> Tensor:
    """A value ~ Normal(mean, sd), which `rows` observations with this `noise` will inform.

    Sampling the value itself makes a funnel where the prior outweighs the data, and sampling its z-score
    makes one where the data outweigh the prior. The site `name` moves between the two by the data's share
    of the precision. `rows` changes the sampler's coordinates only: the prior is the same for any.
    """
    total = noise**2 + rows * sd**2
    share = rows * sd**2 / total
    site_sd = (total / (noise**2 + rows)).sqrt()
    site = pyro.sample(name, dist.Normal(share * mean * site_sd / sd, site_sd))
    return (1 - share) * mean + site * sd / site_sd
