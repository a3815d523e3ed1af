"""A mean-field guide under which the square of each positive latent value is inverse gamma.

So a noise sd has an inverse-gamma variance, the form of its conjugate posterior. All else is normal.
"""

import pyro
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from pipeline.errors import ModelError
from pipeline.inference.model.bound import BoundModel
from pipeline.inference.model.latents import flatten


class InverseGammaGuide:
    """Over the flat vector, where a positive value v is log(v) / axes, up to a shift.

    If g ~ Gamma(shape, shape) and log(v) = location - log(g) / 2, then v^2 is inverse gamma with that shape.
    """

    def __init__(self, bound: BoundModel, axes: Tensor, start: Tensor, init_scale: float) -> None:
        self._positive = flatten(
            torch.full(shape, _is_positive(bound.sites[name]["fn"].support), device=start.device)
            for name, shape in bound.shapes.items()
        ).bool()
        if not self._positive.any():
            raise ModelError(
                "svi.guide=inverse_gamma needs a positive latent site, such as a noise sd. "
                "Use svi.guide=auto_normal."
            )
        self._axes, self._start, self._init_scale = axes[self._positive], start, init_scale
        self._order = torch.argsort(self._positive.long(), stable=True).argsort()

    def __call__(self, *arguments: object) -> dict[str, Tensor]:
        location = pyro.param("locs.latent", self._start.clone)
        scale = pyro.param(
            "scales.latent", torch.full_like(location, self._init_scale), constraints.softplus_positive
        )
        shape = (2 * self._axes * scale[self._positive]) ** -2  # then `scale` is about the sd, as elsewhere
        normal = _auxiliary("normal", dist.Normal(0.0, scale[~self._positive]))
        gamma = _auxiliary("gamma", dist.Gamma(shape, shape))
        latent = location + torch.cat([normal, -gamma.log() / (2 * self._axes)], -1)[..., self._order]
        log_jacobian = (2 * self._axes * gamma).log().sum(-1)
        return {"latent": pyro.sample("latent", dist.Delta(latent, log_jacobian, event_dim=1))}


def _auxiliary(name: str, fn: dist.Normal | dist.Gamma) -> Tensor:
    return pyro.sample(name, fn.to_event(1), infer={"is_auxiliary": True})


def _is_positive(support: constraints.Constraint) -> bool:
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support is constraints.positive or support is constraints.nonnegative
