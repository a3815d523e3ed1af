"""Starting points at which the density and its gradient are finite."""

import math
from collections.abc import Callable, Sequence
from typing import NoReturn

import torch
from torch import Tensor

from pipeline.compiler.errors import RejectedPoint
from pipeline.errors import ModelError
from pipeline.inference.model import latents
from pipeline.inference.model.bound import BoundModel
from pipeline.inference.model.sites import samples

Evaluate = Callable[[Tensor], Sequence[Tensor]]
_TRIES = 100


def find_start(bound: BoundModel, jitter: float, evaluate: Evaluate | None = None) -> Tensor:
    """A point within `jitter` prior spreads of the priors' centres, or further out if none there will do."""
    for attempt in range(_TRIES):
        # Nearer and further in turn: a model may be valid only near its centre, or only far from it.
        reach = jitter if attempt < 4 else 2 * 1.2 ** ((-1) ** attempt * attempt / 2)
        point = bound.centre + reach * bound.spread * (2 * torch.rand_like(bound.centre) - 1)
        if is_finite(evaluate or bound.value_and_gradient, point):
            return point
    explain_non_finite(bound, bound.centre, f"at any of {_TRIES} starting points")


def require_repeatable(first: float, second: float) -> None:
    """Of two evaluations at one point. A sampler on a density that changes would be silently wrong."""
    if not math.isclose(first, second, rel_tol=1e-12):
        raise ModelError(
            "The model's density differs between two runs at the same values, so MCMC cannot sample it. "
            "Draw random numbers with pyro.sample, and minibatches with pyro.plate."
        )


def is_finite(evaluate: Evaluate, point: Tensor) -> bool:
    try:
        return all(bool(part.isfinite().all()) for part in evaluate(point))
    except RejectedPoint:
        return False


def explain_non_finite(bound: BoundModel, point: Tensor, where: str) -> NoReturn:
    """Raises an error that names the first site whose density or gradient is not finite at `point`."""
    point = point.detach().requires_grad_()
    with bound.program.numerics():
        trace, _ = bound.trace(point)
        trace.compute_log_prob()  # an invalid argument raises here, or above at the user's line
    for name, site in samples(trace).items():
        value = site["log_prob_sum"]
        if not value.isfinite():
            raise ModelError(f"The model has no finite density {where}: site {name!r} gives {value.item()}.")
        if value.requires_grad:
            (gradient,) = torch.autograd.grad(value, point, retain_graph=True, materialize_grads=True)
            for latent, part in latents.unflatten(gradient, bound.shapes).items():
                if not part.isfinite().all():
                    raise ModelError(
                        f"The model has no finite gradient {where}: that of site {name!r} with respect to "
                        f"{latent!r} is not finite. Look for a sqrt, log or division at 0, also in the "
                        "unused side of a torch.where."
                    )
    raise ModelError(f"The model has no finite density and gradient {where}.")
