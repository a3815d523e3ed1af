"""A model's values at seeded points. They show what it reads as it runs, such as a query's result."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from pipeline.compiler.errors import RejectedPoint
from pipeline.inference.devices import CPU, forked_generators, seed_torch
from pipeline.inference.model.bound import BoundModel
from pipeline.inference.model.program import open_program
from pipeline.inference.settings import Model

_PROBE_COUNT = 3


def probe_objective(objective: Callable[[], Tensor], device: torch.device) -> list[str]:
    """Return the value of `objective` under a few seeds, without the digits that vary by processor."""
    values = []
    with forked_generators():
        for seed in range(_PROBE_COUNT):
            seed_torch(seed, device)
            with suppress(RejectedPoint):
                values.append(f"{objective().item():.10e}")
    return values


def probe_model(model: Model, data: Mapping[str, Any]) -> list[str]:
    """Return the log density of `model(**data)` at a few fixed points."""
    with open_program(model, data, seed=0) as program:
        bound = BoundModel(program)
        return probe_objective(lambda: probe_density(bound), CPU)


def probe_density(bound: BoundModel) -> Tensor:
    """Return the log density on all rows, at a point near a valid one that depends on torch's seed."""
    return bound.log_density(bound.valid_point + 0.1 * bound.spread * torch.randn(bound.size))
