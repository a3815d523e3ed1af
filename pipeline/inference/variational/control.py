"""Control variates for the ELBO's gradient, where a Gaussian g is close to the posterior.

E_q[log p] = E_q[log p - log g] + E_q[log g]. The last term is known exactly, and the first hardly varies,
so the same gradient has far less noise, and SVI settles in far fewer steps.

A minibatch's error is much the same all over a narrow posterior. So its tangent at g's mean, where the
density on all rows is known, is taken off too (as in SVRG: Johnson and Zhang 2013).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyro
import torch
from pyro import poutine
from torch import Tensor

from pipeline.evaluation.gaussian import Evaluate, Gaussian
from pipeline.inference.model.rows import Rows
from pipeline.inference.model.sites import samples
from pipeline.inference.results import to_array
from pipeline.inference.variational.guides import AutomaticGuide

CONTROLLED_GUIDES = ("auto_normal", "full_rank")
_PROBES = 16
_UNEXPLAINED = 0.1  # the most of the gradient's variance that g may leave


def is_close(evaluate: Evaluate, gaussian: Gaussian, rng: np.random.Generator) -> bool:
    """Far from the posterior, as for a network, a control variate would add noise."""
    noise = rng.standard_normal((_PROBES, len(gaussian.mean)))
    left = gaussian.whiten_gradient(evaluate(gaussian.place(noise))[1]) + noise
    return bool(np.mean(left**2) < _UNEXPLAINED)


class ControlledGuide(AutomaticGuide):
    """For a frame with its origin at g's mean, in which g or the guide is diagonal."""

    def __init__(self, gaussian: Gaussian, *arguments: Any) -> None:
        super().__init__(*arguments)
        axes = self.frame.axes
        self._precision = None  # None: the frame has made g a standard normal
        if gaussian.dense and axes.dim() == 1:
            whitening = np.linalg.solve(gaussian.factor, np.diag(to_array(axes)))
            self._precision = axes.new_tensor(whitening.T @ whitening)
        self._on_all_rows: list[Tensor] = []  # the density and its gradient at the origin
        if self.batches.vary and np.isfinite((exact := self._densities(gaussian.mean[None]))[0]).all():
            self._on_all_rows = [axes.new_tensor(part[0]) for part in exact]

    def _model(self, likelihood: bool = True, **options: Any) -> None:
        with poutine.trace() as tracer:
            super()._model(likelihood, **options)
        if likelihood:
            mean, variance = self._moments()
            spread = variance if self._precision is None else variance * self._precision.diagonal()
            expected = self._square(mean) + spread.sum()
            control = (self._square(samples(tracer.trace)["latent"]["value"]) - expected) / 2
            # In the value, log q already cancels the noise.
            pyro.factor("control", control - control.detach())

    def _density(self, rows: Rows | None) -> Callable[[Tensor], Tensor]:
        if rows is None or not self._on_all_rows:
            return super()._density(rows)
        origin, (value, gradient) = self.frame.origin, self._on_all_rows
        rows = self.batches.pinned(rows, origin)
        batch_value, batch_gradient = self.bound.value_and_gradient(origin, rows)
        density, error, slope = super()._density(rows), batch_value - value, batch_gradient - gradient
        return lambda at: density(at) - error - (self.frame.point(at) - origin) @ slope

    def _moments(self) -> tuple[Tensor, Tensor]:
        if self.name == "auto_normal":
            return self.guide.locs.latent, self.guide.scales.latent**2
        normal = self.guide.get_posterior()
        return normal.loc, torch.sum(normal.scale_tril**2, -1)

    def _square(self, coordinates: Tensor) -> Tensor:
        weighted = coordinates if self._precision is None else coordinates @ self._precision
        return (weighted * coordinates).sum(-1)
