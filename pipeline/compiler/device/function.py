"""A compiled function on a device, at a batch of points or seeds at once."""

import math
from collections.abc import Iterable, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pipeline.compiler.device.replay import Replay, Storage
from pipeline.compiler.errors import Uncompilable
from pipeline.compiler.function import CompiledFunction
from pipeline.compiler.record import TorchFunction, record

Floats = NDArray[np.float64]
_MOST_PATHS = 4  # each holds memory on the device; rarer ones stay on the CPU
_SEEDS_TRIED = 20
# The relative error allowed, and the move of the point whose effect counts as rounding.
_ACCURACY = {torch.float64: (1e-6, 1e-13), torch.float32: (1e-3, 1e-7)}


class DeviceFunction:
    """Stands in for `native`, which it is checked against, and which takes any point on an unknown path."""

    def __init__(
        self,
        native: CompiledFunction,
        function: TorchFunction,
        points: Floats,
        width: int,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        """`points` is an example of the batches to come: [width, size], or one point for all, [1, size]."""
        self._native, self._function, self.width = native, function, width
        self._storage = Storage(device, dtype)
        self._points = torch.tensor(points, device=device)
        self._generator = torch.Generator(device)
        self._paths: list[Replay] = []
        for seed in range(_SEEDS_TRIED):
            if not np.isnan(native(points[0], seed)[0]):
                self._add_path(points[0], seed)
                break
        else:
            raise Uncompilable("it is not valid at its starting point")
        self.cost = self._paths[0].cost

    def __call__(self, points: Floats, seeds: Iterable[int]) -> Floats:
        """[width, result]. Its random numbers are those of the native code."""
        return self._evaluate(points, list(map(int, seeds)), None).cpu().numpy().copy()

    def many(self, points: Floats) -> Floats:
        """A function with no random numbers, at any number of points."""
        padded = np.resize(points, (math.ceil(len(points) / self.width), self.width, points.shape[1]))
        results = [self(batch, [0] * self.width) for batch in padded]
        return np.concatenate([np.empty((0, self._native.result_size)), *results])[: len(points)]

    def mean(self, point: Floats, seed: int) -> Floats:
        """Over `width` sets of random numbers, which follow from the seed."""
        seeds = np.random.SeedSequence(seed).generate_state(self.width, np.uint64).tolist()
        # A row that leaves the known paths must meet the same random numbers on the CPU.
        generator = None if self._paths[0].is_guarded else self._generator.manual_seed(seed)
        return self._evaluate(point[None], seeds, generator).mean(0).cpu().numpy()

    def check(self, points: Floats) -> Floats:
        """Raises Uncompilable if it differs from the native code. Returns the error in each point's value."""
        tolerance, nudge = _ACCURACY[self._storage.dtype]
        errors = []
        for seed, point in enumerate(points):
            actual = self(np.tile(point, (len(self._points), 1)), [seed] * self.width)[seed % self.width]
            expected = self._native(point, seed)
            nudged = self._native(point * (1 + nudge * np.cos(np.arange(len(point)))), seed)
            finite = np.isfinite(expected)
            error, size = actual[finite] - expected[finite], np.abs(expected[finite])
            allowed = tolerance * (size + 1e-3) + 10 * nudge * size.max(initial=0)
            allowed += 100 * np.nan_to_num(np.abs(nudged[finite] - expected[finite]))
            if (np.isfinite(actual) != finite).any() or (np.abs(error) > allowed).any():
                precision = str(self._storage.dtype).removeprefix("torch.")
                raise Uncompilable(f"its results on the GPU, in {precision}, differ from the CPU's")
            errors.append(error[0] if finite[0] else math.nan)
        return np.array(errors)

    def _evaluate(self, points: Floats, seeds: Sequence[int], generator: torch.Generator | None) -> Tensor:
        # Each thread has a current GPU of its own.
        with torch.cuda.device(self._points.device) if self._points.is_cuda else nullcontext():
            self._points.copy_(torch.from_numpy(points))
            results, unknown = None, np.ones(self.width, bool)
            for path in self._paths:
                path.draw_noise(seeds, generator)
                found, on_path = path()
                if not path.is_guarded:
                    return found
                results = found.clone() if results is None else torch.where(on_path[:, None], found, results)
                unknown &= ~on_path.cpu().numpy()
                if not unknown.any():
                    break
            assert results is not None
            self._fill_in(results, np.broadcast_to(points, (self.width, points.shape[1])), seeds, unknown)
            return results

    def _fill_in(
        self, results: Tensor, points: Floats, seeds: Sequence[int], unknown: NDArray[np.bool_]
    ) -> None:
        may_add = len(self._paths) < _MOST_PATHS
        for row in np.flatnonzero(unknown).tolist():
            result = self._native(points[row], seeds[row])
            results[row].copy_(torch.from_numpy(result))
            if may_add and np.isfinite(result).all():
                self._add_path(points[row], seeds[row])
                may_add = False  # the other rows may be on this path too

    def _add_path(self, point: Floats, seed: int) -> None:
        with torch.enable_grad():
            recording = record(self._function, torch.tensor(point), seed)
        self._paths.append(Replay(recording, self._points, self.width, self._storage))
