"""Pyro's ELBO as a function of one vector of parameters."""

from collections.abc import Iterable
from unittest import mock

import torch
from pyro.infer import Trace_ELBO, trace_elbo
from torch import Tensor

from pipeline.inference.model.latents import flatten
from pipeline.inference.model.program import rejecting
from pipeline.inference.settings import Model


def assign(leaves: Iterable[Tensor], vector: Tensor) -> None:
    """Writes a flat vector into the parameters."""
    start = 0
    with torch.no_grad():
        for leaf in leaves:
            leaf.copy_(vector[start : start + leaf.numel()].reshape(leaf.shape))
            start += leaf.numel()


def elbo_and_gradient(
    loss: Trace_ELBO, model: Model, guide: Model, leaves: list[Tensor], vector: Tensor
) -> list[Tensor]:
    assign(leaves, vector)
    # Pyro turns each term into a Python float on the side, which a recording could not follow.
    keep_tensors = mock.patch.multiple(trace_elbo, torch_item=_detached, warn_if_nan=lambda *_: None)
    with keep_tensors, rejecting():
        elbo = -loss.differentiable_loss(model, guide)
    return [elbo.detach(), flatten(torch.autograd.grad(elbo, leaves, materialize_grads=True))]


def _detached(value: Tensor | float) -> Tensor | float:
    return value.detach() if isinstance(value, Tensor) else value
