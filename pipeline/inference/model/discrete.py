"""Helpers for summing out discrete latent sites, by broadcasting or one assignment at a time."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pipeline.errors import ModelError
from pipeline.inference.model.sites import Kind, Site, kind_of

Assignment = Mapping[str, Tensor]
_MOST_ASSIGNMENTS = 64


def in_parallel(site: Site) -> Any:
    discrete = site["type"] == "sample" and kind_of(site) is Kind.DISCRETE
    return {"enumerate": "parallel", "expand": False} if discrete else {}


class Assign(Messenger):
    def __init__(self, assignment: Assignment) -> None:
        super().__init__()
        self.assignment = assignment

    def _pyro_sample(self, site: Site) -> None:
        if site["name"] in self.assignment:
            site["value"] = self.assignment[site["name"]]


def rule_out_others(trace: Any, assignment: Assignment) -> None:
    """Leaves one assignment in an enumerated trace, whose sum must then be that assignment's density."""
    trace.compute_log_prob()
    for name, value in assignment.items():
        site = trace.nodes[name]
        other = site["value"] != value
        other = other.flatten(-site["fn"].event_dim).any(-1) if site["fn"].event_dim else other
        for key in ("log_prob", "unscaled_log_prob"):
            site[key] = torch.where(other, -math.inf, site[key])


def probes(sites: Mapping[str, Site]) -> list[Assignment]:
    """The sites' own values, all first values, and all last ones."""
    ends = [
        {
            name: site["fn"].enumerate_support(False)[end].expand(site["fn"].shape())
            for name, site in sites.items()
        }
        for end in (0, -1)
    ]
    return [{name: site["value"] for name, site in sites.items()}, *ends]


def all_assignments(sites: Mapping[str, Site]) -> list[Assignment]:
    choices, count = {}, 1
    for name, site in sites.items():
        fn = site["fn"]
        support, elements = fn.enumerate_support(False).reshape(-1, *fn.event_shape), fn.batch_shape.numel()
        count *= len(support) ** min(elements, _MOST_ASSIGNMENTS)
        if count > _MOST_ASSIGNMENTS:
            raise ModelError(
                f"The discrete site {name!r} cannot be summed out: the model does not broadcast over its "
                f"values, and there are more than {_MOST_ASSIGNMENTS} combinations to run in turn. Declare "
                "independent values with pyro.plate, and index from the right, as pyro.ops.indexing.Vindex "
                "does."
            )
        choices[name] = [
            torch.stack(values).reshape(fn.shape()) for values in itertools.product(support, repeat=elements)
        ]
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]
