"""Evaluates a torch function at many points, compiled or in torch itself."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from joblib import cpu_count
from torch import Tensor

from pipeline.compiler.errors import RejectedPoint, Uncompilable
from pipeline.inference.checkpoints import Checkpoints
from pipeline.inference.devices import CPU, forked_generators, gpu_for_pyro, seed_torch
from pipeline.inference.settings import Execution
from pipeline.records.posterior import Array, Sites

if TYPE_CHECKING:
    from pipeline.compiler.function import CompiledFunction

SiteFunction = Callable[[Tensor], dict[str, Tensor]]
_VMAP_CHUNK, _VMAP_NUMBERS = 256, 500_000  # the most points, and results, at once
logger = logging.getLogger(__name__)


class Engine:
    def __init__(self, execution: Execution, *, compiled: bool) -> None:
        self.execution, self.compiled = execution, compiled
        self.name = "compiled" if compiled else "pyro"
        self.device = CPU  # of the model's tensors
        self.device_asked = "cpu"
        self.gpu: torch.device | None = None  # once any work has gone there
        self.cores = execution.cores or cpu_count()
        self.compile_seconds = 0.0
        self.checkpoints = Checkpoints()

    def use_device(self, data: Mapping[str, Any]) -> None:
        """Only a fit leaves the CPU. The compiled engine still records there, and chooses once it has."""
        self.device_asked = self.execution.device
        if not self.compiled:
            self.gpu = gpu_for_pyro(self.device_asked, data)
            self.device = self.gpu or CPU

    def checkpoints_of(self, objective: Callable[[], Tensor]) -> Checkpoints:
        """`objective` runs the model, at a point that depends on torch's seed alone."""
        self.checkpoints.identify_by(
            objective, self.device, f"{self.name} {bool(self.gpu)} {self.execution.precision}"
        )
        return self.checkpoints

    @contextmanager
    def compiling(self) -> Iterator[None]:
        began, before = time.perf_counter(), self.compile_seconds
        try:
            yield
        finally:
            self.compile_seconds = before + time.perf_counter() - began

    def compile(self, function: Callable[[Tensor], Sequence[Tensor]], point: Tensor) -> "CompiledFunction":
        with self.compiling():
            from pipeline.compiler.function import CompiledFunction

            return CompiledFunction(function, point, cores=self.cores)


class Mapped:
    """A function from a vector to named tensors, applied to each row of an array.

    A rejected point gives NaNs. Random draws differ from row to row, and follow from `seed`.
    """

    def __init__(self, engine: Engine, function: SiteFunction, example: Array) -> None:
        self._engine, self._function = engine, function
        self._native: CompiledFunction | None = None
        self._like: dict[str, Tensor] = {}  # set by the first run, recorded or not
        if engine.compiled:
            try:
                self._native = engine.compile(self._parts, self._tensor(example))
            except Uncompilable as reason:  # torch gives the same answer, only later
                logger.info("Evaluating draws in torch: %s.", reason)
        if self._native is None:
            self._parts(self._tensor(example))

    def __call__(self, points: Array, seed: int = 0, *, check: bool = True) -> Sites:
        """The check runs torch at one of the points, so draws that come in many parts ask for it once."""
        results = self._evaluate(np.ascontiguousarray(points, np.float64), seed, check)
        sites, start = {}, 0
        for name, like in self._like.items():
            block = results[:, start : start + like.numel()].reshape(len(points), *like.shape)
            sites[name] = block if like.is_floating_point() else np.nan_to_num(block).astype(np.int64)
            start += like.numel()
        return sites

    def _evaluate(self, points: Array, seed: int, check: bool) -> Array:
        if not self._like:
            return np.empty((len(points), 0))
        if self._native is not None:
            from pipeline.samplers.batch import evaluate_many

            seeds: Array = np.random.SeedSequence(seed).generate_state(len(points), np.uint64)
            with suppress(Uncompilable):
                with self._engine.compiling():
                    self._native.check(points[-1:] if check else ())
                size = self._native.result_size
                return evaluate_many(self._native, points, seeds, size, cores=self._engine.cores)
            self._native = None
        with torch.no_grad(), forked_generators():
            seed_torch(seed, self._engine.device)
            size = sum(like.numel() for like in self._like.values())
            return map_rows(self._flat, self._tensor(points), (size,)).cpu().numpy()

    def _parts(self, point: Tensor) -> list[Tensor]:
        with torch.no_grad():
            values = self._function(point)
        self._like = self._like or values
        parts = [values.get(name, torch.full(like.shape, math.nan)) for name, like in self._like.items()]
        return parts or [torch.empty(0)]

    def _flat(self, point: Tensor) -> Tensor:
        return torch.cat([part.reshape(-1).double() for part in self._parts(point)])

    def _tensor(self, array: Array) -> Tensor:
        return torch.tensor(array, dtype=torch.float64, device=self._engine.device)


def map_rows(function: Callable[[Tensor], Tensor], points: Tensor, shape: tuple[int, ...] = ()) -> Tensor:
    """Vectorised where torch.vmap can follow the function, and row by row where it cannot."""
    chunk = int(np.clip(_VMAP_NUMBERS // max(math.prod(shape), 1), 1, _VMAP_CHUNK))
    with suppress(RuntimeError, ValueError, NotImplementedError, RejectedPoint):
        return torch.vmap(function, randomness="different", chunk_size=chunk)(points)
    results = []
    for point in points:
        try:
            results.append(function(point))
        except RejectedPoint:
            results.append(points.new_full(shape, math.nan))
    return torch.stack(results)
