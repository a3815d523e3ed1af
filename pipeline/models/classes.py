"""Linear classifiers, for x [row, feature] and class codes y [row]."""

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pipeline.models.parts import PerFeature, centred_product, per_feature, sample_line, sample_weight


def logistic(
    x: Tensor,
    y: Tensor | None = None,
    *,
    x_mean: PerFeature = 0.0,
    x_sd: PerFeature = 1.0,
    prior_scale: float = 2.5,
) -> None:
    """The log odds of y = 1 are x @ weight + bias."""
    logits = sample_line(x, x_mean, sample_weight(x, x_sd, prior_scale), prior_scale)
    with pyro.plate("row", len(x)):
        pyro.sample("y", dist.Bernoulli(logits=logits), obs=None if y is None else y.to(x.dtype))


def softmax(
    x: Tensor,
    y: Tensor | None = None,
    *,
    classes: int,
    x_mean: PerFeature = 0.0,
    x_sd: PerFeature = 1.0,
    prior_scale: float = 2.5,
) -> None:
    """The classes' probabilities are softmax(x @ weight + bias), for weight [feature, class].

    Only differences between classes matter, so weights and biases sum to zero over the classes. They are
    sampled in a basis of such vectors, under a prior that treats every class alike.
    """
    prior, basis = dist.Normal(x.new_zeros(()), prior_scale), _zero_sum_basis(classes).to(x)
    scaled = pyro.sample("scaled_weight", prior.expand([x.shape[1], classes - 1]).to_event(2))
    centre = pyro.sample("scaled_bias", prior.expand([classes - 1]).to_event(1))
    contrasts = scaled / per_feature(x, x_sd)[:, None]
    with pyro.plate("class", classes):
        with pyro.plate("feature", x.shape[1]):
            weight = pyro.deterministic("weight", contrasts @ basis, event_dim=0)
        pyro.deterministic("bias", centre @ basis - (weight.T * x_mean).sum(1), event_dim=0)
    logits = (centre + centred_product(x, x_mean, contrasts)) @ basis
    with pyro.plate("row", len(x)):
        pyro.sample("y", dist.Categorical(logits=logits), obs=y)


logistic.target = "binary"  # type: ignore[attr-defined]
softmax.target = "class"  # type: ignore[attr-defined]


def _zero_sum_basis(size: int) -> Tensor:
    """Helmert's orthonormal rows, [size - 1, size]: row k sets entry k against those before it."""
    k, entry = torch.arange(1, size, dtype=torch.float64)[:, None], torch.arange(size)
    return ((entry < k).double() - k * (entry == k)) / (k * (k + 1)).sqrt()
