"""The model's log density on all rows, and its gradient, at many points at once."""

from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from pipeline.compiler.errors import RejectedPoint, Uncompilable
from pipeline.inference.acceleration import on_gpu
from pipeline.inference.engine import Engine
from pipeline.inference.model.bound import BoundModel
from pipeline.inference.results import to_array
from pipeline.records.posterior import Array

if TYPE_CHECKING:
    from pipeline.compiler.function import CompiledFunction

# Nanoseconds a point in torch. Work is rationed by counted cost, never by the clock, so that fits repeat.
_VECTORISED_COST, _COST_PER_VALUE = 20_000, 20
_LOOPED_COST, _COST_PER_SITE = 1_000_000, 300_000
_WIDEST_ROW = 500  # a row of data may meet every parameter, but in a large model it seldom does
_CHUNK_COST = 2e7
_GPU_BATCH = 8
_COSTLY_POINT = 1e5  # from here, leaving out the gradient repays compiling the model once more


class Densities:
    """Called on points [n, size], it gives values [n] and gradients [n, size]; NaN at a rejected point.

    Callers probe far from the posterior, where a model is free to fail, so any error there is a rejection.
    The fit itself still raises for a point that it visits.
    """

    def __init__(self, bound: BoundModel, engine: Engine) -> None:
        self.bound, self.engine = bound, engine
        self._values = sum(torch.as_tensor(site["value"]).numel() for site in bound.sites.values())
        self._native = None
        if engine.compiled:
            with suppress(Uncompilable):  # torch gives the same answer, only later
                self._native = engine.compile(self._forgiving, bound.valid_point)
        points = np.tile(to_array(bound.valid_point), (_GPU_BATCH, 1))
        self._batched = self._native and on_gpu(
            engine, self._native, self._forgiving, points, _GPU_BATCH, auxiliary=True
        )
        self.vectorises = (
            self._native is None and self._vectorised(to_array(bound.valid_point)[None]) is not None
        )

    @property
    def cost(self) -> float:
        if self._native is not None:
            return self._native.cost
        fixed = _VECTORISED_COST if self.vectorises else _LOOPED_COST + _COST_PER_SITE * len(self.bound.sites)
        return fixed + (_COST_PER_VALUE + min(self.bound.size, _WIDEST_ROW)) * self._values

    @property
    def compiled(self) -> bool:
        return self._native is not None

    def affordable(self, seconds: float, least: int, most: int) -> int:
        """How many points take about that long on one core."""
        return int(np.clip(1e9 * seconds / self.cost, least, most))

    def check(self, points: Array) -> None:
        """Holds native code to Pyro's own answer at these points, and gives it up if they differ."""
        if self._native is not None:
            try:
                with self.engine.compiling():
                    self._native.check(points)
            except Uncompilable:
                self._native = None

    def __call__(self, points: Array) -> tuple[Array, Array]:
        results = self._natively(points)
        if results is None:
            chunks = np.array_split(points, min(1 + int(len(points) * self.cost / _CHUNK_COST), len(points)))
            results = np.concatenate([self._in_torch(chunk) for chunk in chunks])
        return results[:, 0], results[:, 1:]

    def values(self, points: Array) -> Array:
        if self.compiled and not self._batched and self.cost > _COSTLY_POINT and self._without_gradient:
            with suppress(Uncompilable):
                return self._many(self._without_gradient, points)[:, 0]
        return self(points)[0]

    @cached_property
    def _without_gradient(self) -> "CompiledFunction | None":
        with suppress(Uncompilable):
            return self.engine.compile(partial(self._forgiving, gradient=False), self.bound.valid_point)
        return None

    def _forgiving(self, point: Tensor, *, gradient: bool = True) -> list[Tensor]:
        try:
            return self.bound.value_and_gradient(point) if gradient else [self.bound.log_density(point)]
        except (Uncompilable, MemoryError):
            raise
        except Exception as error:
            raise RejectedPoint(str(error)) from error

    def _natively(self, points: Array) -> Array | None:
        if self._native is not None:
            with suppress(Uncompilable):
                return self._batched.many(points) if self._batched else self._many(self._native, points)
            self._native = None
        return None

    def _many(self, function: "CompiledFunction", points: Array) -> Array:
        from pipeline.samplers.batch import evaluate_many

        seeds = np.zeros(len(points), np.uint64)
        return evaluate_many(function, points, seeds, function.result_size, cores=self.engine.cores)

    def _in_torch(self, points: Array) -> Array:
        if len(points) > 1 and self.vectorises:
            if (results := self._vectorised(points)) is not None:
                return results
            # One rejected point fails its whole batch.
            return np.concatenate([self._in_torch(half) for half in np.array_split(points, 2)])
        results = np.full((len(points), 1 + self.bound.size), np.nan)
        for result, point in zip(results, torch.tensor(points, device=self.engine.device), strict=True):
            with suppress(RejectedPoint):
                result[0], result[1:] = map(to_array, self._forgiving(point))
        return results

    def _vectorised(self, points: Array) -> Array | None:
        at = torch.tensor(points, device=self.engine.device, requires_grad=True)
        with suppress(Exception):
            values = torch.vmap(self.bound.log_density, randomness="different")(at)
            (gradients,) = torch.autograd.grad(values.sum(), at)
            return to_array(torch.column_stack([values, gradients]))
        return None
