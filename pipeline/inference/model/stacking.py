"""Sums a trace's log densities, taking the like sites of a Python loop as one batch."""

from collections import defaultdict
from typing import Any

import pyro.distributions as dist
import torch
from pyro.distributions.util import scale_and_mask
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from pipeline.inference.model.sites import Site, samples

_FEWEST_STACKED = 4
_PARAMETERS: dict[type, tuple[str, ...]] = {
    **dict.fromkeys([dist.Normal, dist.LogNormal, dist.Cauchy, dist.Laplace], ("loc", "scale")),
    **dict.fromkeys([dist.HalfNormal, dist.HalfCauchy], ("scale",)),
    **dict.fromkeys([dist.Poisson, dist.Exponential], ("rate",)),
    dist.StudentT: ("df", "loc", "scale"),
    dist.Gamma: ("concentration", "rate"),
    dist.GammaPoisson: ("concentration", "rate"),
    dist.Beta: ("concentration1", "concentration0"),
    dist.Bernoulli: ("logits",),
    dist.Binomial: ("total_count", "logits"),
    dist.NegativeBinomial: ("total_count", "logits"),
}


def sum_log_densities(trace: Any) -> Tensor | float:
    groups: dict[object, list[Site]] = defaultdict(list)
    for name, site in samples(trace).items():
        if not site_is_subsample(site):
            groups[_likeness(site) or name].append(site)
    total: Tensor | float = 0.0
    for sites in groups.values():
        for site in sites if len(sites) < _FEWEST_STACKED else [_stacked(sites)]:
            total = (
                total + scale_and_mask(site["fn"].log_prob(site["value"]), site["scale"], site["mask"]).sum()
            )
    return total


def _elementwise(fn: Any) -> Any:
    return fn.base_dist if type(fn) is dist.Independent else fn


def _likeness(site: Site) -> object | None:
    fn, value = _elementwise(site["fn"]), site["value"]
    plain = type(fn) in _PARAMETERS and site["mask"] is None and not isinstance(site["scale"], Tensor)
    if plain and isinstance(value, Tensor) and value.shape == fn.batch_shape:
        return type(fn), value.shape, site["scale"], site["is_observed"]
    return None


def _stacked(sites: list[Site]) -> Site:
    fns = [_elementwise(site["fn"]) for site in sites]
    shape = fns[0].batch_shape
    parameters = {
        name: torch.stack([getattr(fn, name).expand(shape) if shape else getattr(fn, name) for fn in fns])
        for name in _PARAMETERS[type(fns[0])]
    }
    return sites[0] | {
        "fn": type(fns[0])(**parameters),
        "value": torch.stack([site["value"] for site in sites]),
    }
