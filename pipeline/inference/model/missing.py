"""Leaves masked and missing (NaN) observations out of the likelihood, and their values out of gradients."""

from collections.abc import Collection
from typing import Any

import pyro.distributions as dist
import torch
from pyro.distributions.torch_distribution import TorchDistribution
from pyro.distributions.util import broadcast_shape
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pipeline.inference.model.sites import Kind, Site, kind_of, layers, pad_right
from pipeline.inference.model.supports import bijection_to


class PartlyObserved(TorchDistribution):
    """`base`, with a log probability of 0 wherever `present` is false, whatever value stands there."""

    arg_constraints: Any = {}  # noqa: RUF012

    def __init__(self, base: Any, present: Tensor, summed_axes: int) -> None:
        self.base, self.present, self.summed_axes = base, present, summed_axes
        shape = broadcast_shape(base.batch_shape, present.shape)
        batch_axes = len(shape) - summed_axes
        super().__init__(shape[:batch_axes], shape[batch_axes:] + base.event_shape, validate_args=False)

    def pointwise(self, value: Tensor) -> Tensor:
        filled = torch.where(pad_right(self.present, self.base.event_dim), value, feasible(self.base, value))
        return torch.where(self.present, self.base.log_prob(filled), 0.0)

    def log_prob(self, value: Tensor) -> Tensor:
        return dist.util.sum_rightmost(self.pointwise(value), self.summed_axes)


class LeaveOutMissing(Messenger):
    """Rewrites the observed sites in `names`. With None it looks at each, and collects those with gaps."""

    def __init__(self, names: Collection[str] | None) -> None:
        super().__init__()
        self.names = names
        self.found: set[str] = set()

    def _pyro_sample(self, site: Site) -> None:
        if not site["is_observed"] or (self.names is not None and site["name"] not in self.names):
            return
        if kind_of(site) is Kind.OBSERVED:
            partly = split_mask(site)
            if self.names is not None or not partly.present.all():
                self.found.add(site["name"])
                site["fn"] = partly


def split_mask(site: Site) -> PartlyObserved:
    """An observed site as its innermost distribution and the mask of its usable values."""
    if isinstance(site["fn"], PartlyObserved):
        return site["fn"]
    *wrappers, base = layers(site["fn"])
    summed_axes = site["fn"].event_dim - base.event_dim
    gaps = torch.as_tensor(site["value"]).isnan()
    present = ~(gaps.flatten(-base.event_dim).any(-1) if base.event_dim else gaps)
    masks = [(fn._mask, fn) for fn in wrappers if isinstance(fn, dist.MaskedDistribution)]
    for mask, fn in [(site["mask"], site["fn"]), *masks]:
        if mask is not None:
            present = present & pad_right(torch.as_tensor(mask), fn.event_dim - base.event_dim)
    shape = site["fn"].batch_shape + site["fn"].event_shape[:summed_axes]
    return PartlyObserved(base, present.expand(broadcast_shape(present.shape, shape)), summed_axes)


def feasible(fn: Any, like: Tensor) -> Tensor:
    support = fn.support
    if not support.is_discrete:
        transform = bijection_to(support)
        return transform(torch.zeros(transform.inverse_shape(fn.event_shape))).detach()
    if fn.event_dim == 0:
        return torch.as_tensor(getattr(support, "lower_bound", 0)).to(like.dtype)
    first = torch.arange(fn.event_shape[-1]) == 0  # all counts in the first category
    return (first * pad_right(torch.as_tensor(getattr(fn, "total_count", 1)), 1)).to(like.dtype)
