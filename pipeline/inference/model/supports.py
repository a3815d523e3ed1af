"""Bijections from the real numbers to a support, with those that torch and Pyro lack."""

import math
from typing import Any

import torch
from pyro.distributions import constraints, transforms
from torch import Tensor
from torch.distributions import Transform, biject_to
from torch.distributions.constraints import MixtureSameFamilyConstraint


class LowerCholesky(Transform):
    """The logarithms of the diagonal, then the entries below it, to a Cholesky factor."""

    domain, codomain, bijective = constraints.real_vector, constraints.lower_cholesky, True

    def _call(self, x: Tensor) -> Tensor:
        side = self.forward_shape(x.shape)[-1]
        rows, columns = torch.tril_indices(side, side, -1)
        factor = x[..., :side].exp().diag_embed()
        factor[..., rows, columns] = x[..., side:]
        return factor

    def _inverse(self, y: Tensor) -> Tensor:
        rows, columns = torch.tril_indices(y.shape[-1], y.shape[-1], -1)
        return torch.cat([y.diagonal(0, -2, -1).log(), y[..., rows, columns]], -1)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x[..., : y.shape[-1]].sum(-1)

    def forward_shape(self, shape: Any) -> Any:
        side = math.isqrt(2 * shape[-1])
        return torch.Size((*shape[:-1], side, side))

    def inverse_shape(self, shape: Any) -> Any:
        return torch.Size((*shape[:-2], shape[-1] * (shape[-1] + 1) // 2))


def bijection_to(support: Any) -> Any:
    """Raises NotImplementedError if there is none."""
    if isinstance(support, MixtureSameFamilyConstraint):
        return bijection_to(support.base_constraint)
    if isinstance(support, constraints.independent):
        inner = bijection_to(support.base_constraint)
        return transforms.IndependentTransform(inner, support.reinterpreted_batch_ndims)
    if support in (constraints.lower_cholesky, constraints.softplus_lower_cholesky):
        return LowerCholesky()
    if support in (constraints.positive_definite, constraints.positive_semidefinite):
        return transforms.ComposeTransform([LowerCholesky(), transforms.CholeskyTransform().inv])
    return biject_to(support)
