"""Non-centred sites: Normal(loc, scale) sampled as loc + scale * z, which unbends a hierarchy's funnel."""

from collections.abc import Collection

import torch
from pyro import poutine
from pyro.infer.reparam import LocScaleReparam
from pyro.infer.reparam.reparam import Reparam
from torch.distributions import Cauchy, Laplace, Normal, StudentT

from pipeline.inference.model.bound import BoundModel
from pipeline.inference.model.latents import Unconstrained, unflatten
from pipeline.inference.model.program import hidden
from pipeline.inference.model.sites import Site, collecting, layers

_LOCATION_SCALE = (Normal, StudentT, Cauchy, Laplace)


def centred_sites(bound: BoundModel) -> tuple[str, ...]:
    """The latent location-scale sites whose scale depends on another latent site."""
    values = unflatten(bound.valid_point.detach().requires_grad_(), bound.shapes)
    with hidden(), collecting(bound.shapes) as sites, Unconstrained(values):
        bound.program.run()
    return tuple(name for name, site in sites.items() if _has_latent_scale(site))


def _has_latent_scale(site: Site) -> bool:
    *wrappers, base = layers(site["fn"])
    # Pyro's reparameteriser sees through `.to_event`, but not through a mask.
    plain = all(isinstance(wrapper, torch.distributions.Independent) for wrapper in wrappers)
    return plain and isinstance(base, _LOCATION_SCALE) and base.scale.requires_grad


def non_centred(bound: BoundModel, sites: Collection[str]) -> BoundModel:
    """Changes the model in `bound.program`, in which these sites become deterministic."""
    config: dict[str, Reparam] = {name: LocScaleReparam(centered=0.0) for name in sites}
    bound.program.model = poutine.reparam(bound.program.model, config=config)
    return BoundModel(bound.program)
