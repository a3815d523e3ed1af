"""Adam over Pyro's ELBO in torch itself, with the interface of the native optimiser."""

import math

import numpy as np
import torch

from pipeline.compiler.errors import RejectedPoint
from pipeline.inference.devices import seed_step
from pipeline.inference.results import to_array
from pipeline.inference.variational.guides import Guide
from pipeline.records.posterior import Array
from pipeline.samplers.adam import Segment
from pipeline.samplers.keeper import State

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8


class PyroAdam:
    """The update is written out, as torch.optim's first step spends over a second importing Dynamo."""

    def __init__(self, guide: Guide, start: Array, *, seed: int, particles: int) -> None:
        self._guide, self._seed, self._particles = guide, seed, particles
        self._vectors = torch.tensor(np.stack([start, 0 * start, 0 * start]), device=guide.engine.device)
        self._vector, self._mean, self._square = self._vectors
        self.steps_done = self._updates = 0

    @property
    def position(self) -> Array:
        return to_array(self._vector)

    def state(self) -> State:
        return {"vectors": to_array(self._vectors), "counts": np.array([self.steps_done, self._updates])}

    def restore(self, state: State) -> None:
        self._vectors.copy_(torch.from_numpy(state["vectors"]))
        self.steps_done, self._updates = state["counts"].tolist()

    def run(self, steps: int, learning_rate: float, *, keep_every: int = 0) -> Segment:
        values, total, kept = np.empty(steps), torch.zeros_like(self._vector), {}
        for step in range(steps):
            values[step] = self._step(learning_rate)
            total += self._vector
            self.steps_done += 1
            if keep_every and self.steps_done % keep_every == 0:
                kept[self.steps_done] = self.position
        iterates = np.reshape(list(kept.values()), (len(kept), len(total)))
        skipped = int(np.isnan(values).sum())
        return Segment(values, to_array(total / steps), iterates, np.array(list(kept), np.int64), skipped)

    def _step(self, learning_rate: float) -> float:
        seed_step(self._seed, self.steps_done, self._guide.engine.device)
        try:
            elbo, gradient = self._guide.elbo_and_gradient(self._vector, self._particles)
        except RejectedPoint:
            return math.nan
        if not (elbo.isfinite() and gradient.isfinite().all()):
            return math.nan
        self._updates += 1
        self._mean.lerp_(gradient, 1 - _BETA_1)
        self._square.lerp_(gradient**2, 1 - _BETA_2)
        scale = (self._square / (1 - _BETA_2**self._updates)).sqrt() + _EPSILON
        self._vector.addcdiv_(self._mean, scale, value=learning_rate / (1 - _BETA_1**self._updates))
        return elbo.item()
