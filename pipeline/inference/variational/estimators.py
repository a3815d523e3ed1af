"""Flipout (Wen et al. 2018) and local reparameterisation (Kingma et al. 2015), for a diagonal normal guide.

Both give each row of `x @ weight` its own draw of the weights. That leaves the ELBO's mean as it was if the
density is a sum over those rows, and no row's term depends on the weights in another way. Each product is
tested for this before the fit, and one that fails keeps the shared draw.
"""

from collections.abc import Callable
from contextlib import nullcontext, suppress

import torch
from torch import Tensor

from pipeline.compiler.errors import RejectedPoint
from pipeline.errors import ModelError
from pipeline.inference.devices import seed_torch
from pipeline.inference.model.bound import BoundModel
from pipeline.inference.model.latents import unflatten
from pipeline.inference.model.rows import Rows
from pipeline.inference.variational.products import FollowProducts, Product

_NUDGE = 0.1
_TOLERANCE = 1e-7  # of a change in a gradient, relative to the gradient


def _flipout(product: Product, deviation: Tensor, sd: Tensor) -> Tensor:
    """Each row sees the one draw's deviation, with random signs on its inputs and on its outputs."""
    shared = product.change(deviation)
    mean = product.x @ (product.weight - shared)
    return mean + _flip(_flip(product.x) @ shared)


def _flip(values: Tensor) -> Tensor:
    return torch.where(torch.rand_like(values) < 0.5, -values, values)


def _local(product: Product, deviation: Tensor, sd: Tensor) -> Tensor:
    """A sum of independent normal weights is normal, so it is drawn in their place."""
    mean = product.x @ (product.weight - product.change(deviation))
    variance = product.x.square() @ product.change(sd).square()
    # A row of zeros has no variance, and the square root has no gradient there.
    return mean + (variance + torch.finfo(torch.float32).tiny).sqrt() * torch.randn_like(mean)


class RowNoise:
    def __init__(self, bound: BoundModel, estimator: str, point: Tensor, rows: Rows) -> None:
        """Tests the model's products on these rows, near `point`."""
        self._bound, self._estimate = bound, {"flipout": _flipout, "local": _local}[estimator]
        probe = _Probe(bound, point, rows)
        passed = [product for product in probe.products if probe.allows_row_noise(product)]
        if not passed:
            raise ModelError(
                f"svi.estimator={estimator} finds nothing to apply to. It needs a product `x @ weight`, or a "
                "Linear layer, of unconstrained latent weights that the likelihood uses nowhere else, and "
                "whose rows are independent. Use svi.estimator=plain."
            )
        self._keys = {product.key for product in passed}
        used = torch.stack([probe.latents_in(product) for product in passed]).any(0)
        self.sites = [name for name, part in unflatten(used, bound.shapes).items() if part.any()]

    def log_density(self, point: Tensor, mean: Tensor, sd: Tensor, rows: Rows | None) -> Tensor:
        """`point` is a draw from Normal(mean, sd). Over such draws, this has the log density's mean."""
        deviation = point - mean

        def multiply(product: Product) -> Tensor:
            if product.key in self._keys:
                return self._estimate(product, deviation, sd)
            return product.shared()

        with FollowProducts(point, multiply):
            return self._bound.log_density(point, rows)


class _Probe:
    """Tests a product by how the density's gradient with respect to it answers to nudges."""

    def __init__(self, bound: BoundModel, point: Tensor, rows: Rows) -> None:
        self._bound, self._rows = bound, rows
        self._point = point + self._nudge()  # at zero weights, many dependencies vanish
        self.products: list[Product] = []

        def note(product: Product) -> Tensor:
            self.products.append(product)
            return product.shared()

        with torch.no_grad():
            # A write in place could make the followed model another model.
            if not _same(self._run(self._point, note), self._run(self._point, None)):
                self.products.clear()

    def latents_in(self, product: Product) -> Tensor:
        """Which entries of the latent vector are its weights."""
        change = torch.zeros_like(self._point, requires_grad=True)
        weight = product.change(change)
        return torch.autograd.grad(weight, change, torch.randn_like(weight))[0] != 0

    def allows_row_noise(self, product: Product) -> bool:
        with suppress(RejectedPoint):
            own, still = self.latents_in(product), torch.zeros_like(self._point)
            unmoved = torch.zeros_like(product.shared())
            slope = self._slope(product, still, unmoved)
            return (
                bool(slope.any())
                and int(own.sum()) == int(product.change(still + 1).count_nonzero())  # no weight is a copy
                and _same(self._slope(product, own * self._nudge(), unmoved), slope)
                and all(
                    _same(self._slope(product, still, _nudged(unmoved, part))[~part], slope[~part])
                    for part in _halves(product.x.shape[:-1], slope.device)
                )
            )
        return False

    def _slope(self, tested: Product, change: Tensor, offset: Tensor) -> Tensor:
        """The gradient with respect to `tested + offset`, when all but that product see `change`."""
        offset = offset.clone().requires_grad_()

        def multiply(product: Product) -> Tensor:
            if product.key == tested.key:
                return product.x @ (product.weight - product.change(change)) + offset
            return product.shared()

        value = self._run(self._point + change, multiply)
        if not value.requires_grad:
            return torch.zeros_like(offset)
        return torch.autograd.grad(value, offset, materialize_grads=True)[0]

    def _run(self, point: Tensor, multiply: Callable[[Product], Tensor] | None) -> Tensor:
        following = FollowProducts(point, multiply) if multiply else nullcontext()
        with torch.random.fork_rng([point.device] if point.is_cuda else []), following:
            seed_torch(0, point.device)  # a model that subsamples must take the same rows each time
            return self._bound.log_density(point, self._rows)

    def _nudge(self) -> Tensor:
        return _NUDGE * self._bound.spread * torch.randn_like(self._bound.spread)


def _nudged(zeros: Tensor, rows: Tensor) -> Tensor:
    offset = _NUDGE * torch.randn_like(zeros)
    offset[~rows] = 0
    return offset


def _halves(shape: torch.Size, device: torch.device) -> list[Tensor]:
    """Masks by the bits of a row's number, so that some mask parts any two rows."""
    numbers = torch.arange(shape.numel(), device=device).reshape(shape)
    return [(numbers >> bit) % 2 == 1 for bit in range((shape.numel() - 1).bit_length())]


def _same(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).norm() <= _TOLERANCE * second.norm())
