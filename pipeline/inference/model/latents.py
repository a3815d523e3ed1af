"""Latent sites as one flat, unconstrained vector: their order, transforms and Jacobians."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from pyro.distributions.util import sum_rightmost
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pipeline.errors import ModelError
from pipeline.inference.model.sites import Kind, Site, kind_of, pad_right
from pipeline.inference.model.supports import bijection_to

_PRIOR_DRAWS = 32


def flatten(tensors: Any) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors] or [torch.zeros(0)])


def unflatten(vector: Tensor, shapes: Mapping[str, Any]) -> dict[str, Tensor]:
    pieces = vector.split([math.prod(shape) for shape in shapes.values()]) if shapes else ()
    return {name: piece.reshape(shape) for (name, shape), piece in zip(shapes.items(), pieces, strict=True)}


def transform_of(site: Site) -> Any:
    """From the real numbers to the site's support as it is in this run, as it may depend on other sites."""
    support = site["fn"].support
    try:
        return bijection_to(support)
    except NotImplementedError:
        raise ModelError(
            f"Site {site['name']!r} has the support {support}, which no transform maps to the "
            "real numbers. A reparameteriser from pyro.infer.reparam may help."
        ) from None


@dataclass(frozen=True)
class PriorRange:
    """Where a site's prior puts it, unconstrained."""

    centre: Tensor
    spread: Tensor  # at most 1


class SurveyPriors(Messenger):
    """Gives each continuous latent site a value that suits its prior, and notes its range."""

    def __init__(self, jitter: float) -> None:
        super().__init__()
        self.jitter = jitter
        self.ranges: dict[str, PriorRange] = {}
        self.chosen: dict[str, Tensor] = {}

    def _pyro_sample(self, site: Site) -> None:
        kind = kind_of(site)
        if kind is Kind.DISCRETE and not site["fn"].has_enumerate_support:
            raise ModelError(
                f"Site {site['name']!r} is a discrete latent variable whose values cannot be listed, so it "
                "cannot be summed out. If it is data, pass it in; otherwise give it a finite support."
            )
        if kind is Kind.CONTINUOUS:
            transform = transform_of(site)
            prior = self.ranges[site["name"]] = _prior_range(site["fn"], transform)
            self.chosen[site["name"]] = free = prior.centre + self.jitter * prior.spread * torch.randn_like(
                prior.centre
            )
            site["value"] = transform(free.clone())


def _prior_range(fn: Any, transform: Any) -> PriorRange:
    zeros = torch.zeros(transform.inverse_shape(fn.shape()))
    try:
        draws = transform.inv(fn.sample((_PRIOR_DRAWS,))).detach().double().sort(0).values
    except NotImplementedError:  # an improper prior
        return PriorRange(zeros, zeros + 1)
    low, high = draws[_PRIOR_DRAWS // 4], draws[3 * _PRIOR_DRAWS // 4]
    # The quartile range's point nearest zero: a wide prior's median, from few draws, would be far off.
    centre, spread = zeros.clamp(low, high), (high - low) / 1.35
    vague = ~spread.isfinite() | (spread == 0)
    if not torch.equal(transform(zeros + 1), torch.ones(fn.shape())):
        vague |= (spread > 8) | (centre.abs() > 40)  # on a log scale, as from Gamma(0.001, 0.001)
    return PriorRange(centre.masked_fill(vague, 0.0), spread.masked_fill(vague, 1.0).clamp(max=1.0))


class Unconstrained(Messenger):
    """Sets the continuous latent sites from unconstrained values, and sums the log Jacobians."""

    def __init__(self, values: dict[str, Tensor]) -> None:
        super().__init__()
        self.unused = values
        self.log_jacobians: list[Tensor] = []
        self._plate_rows: dict[str, Tensor] = {}

    def _pyro_post_sample(self, site: Site) -> None:
        if kind_of(site) is Kind.PLATE:
            self._plate_rows[site["name"]] = site["value"]

    def _pyro_sample(self, site: Site) -> None:
        if site["is_observed"] or kind_of(site) is not Kind.CONTINUOUS:
            return
        if site["name"] not in self.unused:
            raise changing_sites_error(site["name"])
        free, transform = self.unused.pop(site["name"]), transform_of(site)
        event_axes = site["fn"].event_dim + transform.domain.event_dim - transform.codomain.event_dim
        scale = 1.0
        for frame in site["cond_indep_stack"]:
            if frame.full_size is not None and frame.size < frame.full_size:
                scale *= frame.full_size / frame.size
                if frame.vectorized:
                    free = free.index_select(frame.dim - event_axes, self._plate_rows[frame.name])
        site["value"] = transform(free)
        if site["value"] is free and not site["name"].endswith("_unobserved"):
            return
        log_jacobian = transform.log_abs_det_jacobian(free, site["value"])
        if site["name"].endswith("_unobserved") and isinstance(site["mask"], Tensor):
            # obs_mask makes a latent value for observed rows too. Nothing uses it, so it needs a density.
            idle = sum_rightmost(-0.5 * (free**2 + math.log(2 * math.pi)), transform.domain.event_dim)
            used = pad_right(site["mask"], event_axes - transform.domain.event_dim)
            log_jacobian = torch.where(used, log_jacobian, idle)
        self.log_jacobians.append(scale * log_jacobian.sum())


def changing_sites_error(name: str) -> ModelError:
    return ModelError(
        f"Site {name!r} is sampled in some runs of the model and not in others. "
        "Sample every latent site on every path, and branch only on how it is used."
    )
