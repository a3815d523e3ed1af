"""What kind of thing a Pyro sample site is."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from typing import Any

import pyro.distributions as dist
import torch
from pyro.distributions.torch_distribution import ExpandedDistribution
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

Site = Any  # Pyro's message: a dict of name, fn, value, is_observed, mask, scale, cond_indep_stack...
_NO_SIZE = -1  # of `pyro.plate(name)`


class Kind(Enum):
    CONTINUOUS = auto()
    DISCRETE = auto()
    OBSERVED = auto()
    DETERMINISTIC = auto()
    FACTOR = auto()
    PLATE = auto()


def kind_of(site: Site) -> Kind:
    if site_is_subsample(site):
        return Kind.PLATE
    *_, base = layers(site["fn"])
    if isinstance(base, dist.Unit):
        return Kind.FACTOR
    if isinstance(base, dist.Delta):  # pyro.deterministic, and what a reparameteriser leaves behind
        return Kind.DETERMINISTIC
    if site["is_observed"]:
        return Kind.OBSERVED
    return Kind.DISCRETE if site["fn"].support.is_discrete else Kind.CONTINUOUS


def layers(fn: Any) -> Iterator[Any]:
    """A distribution, then each one that `.mask`, `.to_event` or `.expand` wrapped in it."""
    yield fn
    while isinstance(fn, dist.MaskedDistribution | torch.distributions.Independent | ExpandedDistribution):
        fn = fn.base_dist
        yield fn


def samples(trace: Any) -> dict[str, Site]:
    return {name: site for name, site in trace.nodes.items() if site["type"] == "sample"}


@contextmanager
def collecting(names: Collection[str]) -> Iterator[dict[str, Site]]:
    """Yields the named sites as a model reaches them, and ends its run at the last of them."""
    with _Collect(names) as handler, suppress(_Collected):
        yield handler.sites


class _Collected(BaseException):
    """Not an Exception, so that the model cannot catch it."""


class _Collect(Messenger):
    def __init__(self, names: Collection[str]) -> None:
        super().__init__()
        self.names = set(names)
        self.sites: dict[str, Site] = {}

    def _pyro_post_sample(self, site: Site) -> None:
        if site["name"] in self.names:
            self.sites[site["name"]] = site | {"value": site["value"].clone()}  # the model may write into it
            if len(self.sites) == len(self.names):
                raise _Collected


def axis_names(site: Site) -> tuple[str, ...]:
    rank = site["value"].dim()
    plates = {rank - site["fn"].event_dim + frame.dim: frame for frame in _vectorised_plates(site)}
    return tuple(
        plates[axis].name
        if axis in plates and plates[axis].size in (_NO_SIZE, site["value"].shape[axis])
        else f"{site['name']}_dim_{axis}"
        for axis in range(rank)
    )


def batch_rank(site: Site) -> int:
    """How many axes, from the right, the site's plates and batch take up."""
    plates = (-frame.dim for frame in _vectorised_plates(site))
    return max(len(site["fn"].batch_shape), site["value"].dim() - site["fn"].event_dim, *plates)


def pad_right(tensor: Tensor, axes: int) -> Tensor:
    return tensor.reshape(tensor.shape + (1,) * axes)


def _vectorised_plates(site: Site) -> list[Any]:
    return [frame for frame in site["cond_indep_stack"] if frame.vectorized]
