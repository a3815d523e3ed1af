"""One recording, run node by node on a batch of points."""

import ctypes
import gc
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.compiler.callbacks import TorchCallback
from pipeline.compiler.device import kernels
from pipeline.compiler.graph.algebra import simplify
from pipeline.compiler.graph.nodes import Node, Scalars, View, dot, in_order, row_major
from pipeline.compiler.graph.views import region_of
from pipeline.compiler.record import Recording
from pipeline.compiler.seeded import Seeded

_NOISE = ("normal", "uniform", "permutation")  # draws that have no parameters
_FEWEST_NARROW = 1024  # smaller arrays gain nothing from float32
# Counted nanoseconds. They are round figures for a GPU of modest float64 speed, not measurements.
_ROUND_TRIP, _QUEUED_KERNEL, _CAPTURED_KERNEL = 2e5, 2e4, 3e3
_PER_BYTE, _PER_MULTIPLY_ADD = 1 / 500, 1 / 200


class Storage:
    """Data on the device, copied there once for all the paths of a function."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        """`dtype` is that of large arrays."""
        self.device, self.dtype = device, dtype
        self._tensors: dict[Hashable, tuple[Tensor, Any]] = {}

    def get(self, key: Hashable, make: Callable[[], Any], dtype: torch.dtype) -> Tensor:
        if (key, dtype) not in self._tensors:
            array = make()  # kept alive, as the key may be its address
            tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
            self._tensors[key, dtype] = tensor.to(self.device, dtype)[None], array
        return self._tensors[key, dtype][0]

    def data(self, node: Node, dtype: torch.dtype) -> Tensor:
        if node.op == "literal":
            return self.get(repr(node.detail), lambda: np.array(node.detail), dtype)
        array = node.detail
        return self.get((array.ctypes.data, array.shape, array.strides, array.dtype), lambda: array, dtype)


class Replay:
    """Reads `points`, and `noise` for its random draws. On a GPU, its kernels become one CUDA graph."""

    def __init__(self, recording: Recording, points: Tensor, width: int, storage: Storage) -> None:
        """`points` is [width, size], or [1, size] where the rows differ only in their random numbers."""
        self._roots = recording.result, recording.on_path, recording.in_domain
        simplify(self._roots)
        self._points, self._width, self._storage = points, width, storage
        self._nodes = [node for node in in_order(self._roots) if node.op not in ("constant", "literal")]
        self._last_use = {view.node: node for node in self._nodes for view in node.operands()}
        for root in self._roots:
            self._last_use.pop(root.node, None)
        self._exact = _indices_and_their_sources(self._nodes) | {recording.result.node}
        calls = [node for node in self._nodes if node.op == "call"]
        self._noise = {
            node: points.new_zeros(width, *node.shape) for node in calls if node.detail[0] in _NOISE
        }
        self.is_guarded = recording.on_path.number != 1
        self.is_capturable = all(
            node in self._noise or node.detail[0] in kernels.CAPTURABLE for node in calls
        )
        self._values: dict[Node, Tensor] = {}
        self._seeds: Sequence[int] = [0] * width
        self._captured: tuple[torch.cuda.CUDAGraph, tuple[Tensor, Tensor]] | None = None

    @property
    def cost(self) -> float:
        """Of a batch: its kernels, the bytes that they move, and their multiply-adds."""
        launch, total = _CAPTURED_KERNEL if self.is_capturable else _QUEUED_KERNEL, _ROUND_TRIP
        for node in self._nodes:
            touched = [(node, math.prod(node.shape))]
            touched += [(view.node, min(view.size, math.prod(view.node.shape))) for view in node.operands()]
            numbers = sum(size * (1 if source.op == "constant" else self._width) for source, size in touched)
            total += launch + _PER_BYTE * self._dtype(node).itemsize * numbers
            total += _PER_MULTIPLY_ADD * self._width * _work(node)
        return total

    def draw_noise(self, seeds: Sequence[int], generator: torch.Generator | None) -> None:
        """With no generator it draws, slowly, the very numbers that the native code does for these seeds."""
        self._seeds = seeds
        for node, noise in self._noise.items():
            routine, sizes, stream = node.detail
            if generator is None:
                rows = [_drawn(node, seed, sizes[-1:])[: sizes[0]] for seed in seeds]
                noise.copy_(torch.stack(rows).reshape(noise.shape))
            elif routine == "permutation":  # only its start, whatever the number of rows
                rng = np.random.default_rng([seeds[0], stream])
                chosen = np.stack([rng.choice(sizes[1], sizes[0], replace=False) for _ in seeds])
                noise.copy_(torch.from_numpy(chosen).reshape(noise.shape))
            else:
                (noise.normal_ if routine == "normal" else noise.uniform_)(generator=generator)

    def __call__(self) -> tuple[Tensor, Tensor]:
        """The results [width, n], NaN where a point is rejected, and whether each row took this path."""
        if not (self._points.is_cuda and self.is_capturable):
            return self._run()
        self._captured = self._captured or _capture(self._run)
        graph, outputs = self._captured
        graph.replay()
        return outputs

    def _run(self) -> tuple[Tensor, Tensor]:
        for node in self._nodes:
            value = self._compute(node)
            self._values[node] = value.expand(len(value), *node.shape)
            for view in node.operands():
                if self._last_use.get(view.node) is node:
                    self._values.pop(view.node, None)
        result = self._whole(self._roots[0], torch.float64)
        on_path, in_domain = (self._read(root, torch.bool) for root in self._roots[1:])
        self._values.clear()
        results = result.reshape(len(result), -1).expand(self._width, -1)
        return results.masked_fill(~in_domain[:, None], math.nan), on_path.expand(self._width)

    def _dtype(self, node: Node) -> torch.dtype:
        narrow = _work(node) >= _FEWEST_NARROW and node not in self._exact
        return self._storage.dtype if narrow else torch.float64

    def _read(self, view: View, dtype: torch.dtype) -> Tensor:
        """Of size 1 along the axes over which the view is broadcast."""
        node = view.node
        source = self._storage.data(node, dtype) if node.op in ("constant", "literal") else self._values[node]
        seen, backwards = kernels.window(source, view)
        return (seen.flip(backwards) if backwards else seen).to(dtype)

    def _whole(self, view: View, dtype: torch.dtype) -> Tensor:
        return self._read(view, dtype).expand(-1, *view.shape)

    def _compute(self, node: Node) -> Tensor:
        op, args, dtype = node.op, node.args, self._dtype(node)
        if op == "input":
            return self._points.reshape(len(self._points), *node.shape)
        if op == "reduce":
            factors = [self._read(arg, dtype) for arg in args]
            return kernels.reduce(node.detail, factors, args[0].shape, len(node.shape))
        if op in ("take", "scatter", "patchwork", "call"):
            return getattr(self, f"_{op}")(node)
        truths = {"where": 1, "and": 2, "or": 2}.get(op, 0)
        operands = [self._read(arg, torch.bool if i < truths else dtype) for i, arg in enumerate(args)]
        return kernels.elementwise(op)(*operands)

    def _take(self, node: Node) -> Tensor:
        (table, *places), rank = node.args, len(node.shape)
        place = self._read(places[0], torch.int64)
        for size, minor in zip(table.shape[rank + 1 :], places[1:], strict=True):
            place = place * size + self._read(minor, torch.int64)
        values = self._read(table, self._dtype(node))
        values = values.expand(*values.shape[: 1 + rank], *table.shape[rank:]).flatten(1 + rank)
        outer = max(len(values), len(place)), *node.shape
        return values.expand(*outer, -1).gather(-1, place.expand(outer)[..., None])[..., 0]

    def _scatter(self, node: Node) -> Tensor:
        (how, region, moved), (base, value, *places) = node.detail, node.args
        if how == "fill":  # of a view that no strides can flatten
            return self._whole(value, self._dtype(node)).flatten(1)
        strides = row_major(node.shape)

        def unmoved() -> Any:
            grids = np.indices(region.shape, sparse=True)
            offsets = (
                grid * dot(step, strides) for grid, step in zip(grids, region.steps, strict=True) if any(step)
            )
            return np.array(sum(offsets, dot(region.origin, strides)), ndmin=len(region.shape))

        index = self._storage.get((region, strides), unmoved, torch.int64)
        for axis, place in zip(moved, places, strict=True):
            index = index.add(self._read(place, torch.int64), alpha=strides[axis])
        index, values = (
            part.expand(self._width, *region.shape).reshape(self._width, -1)
            for part in (index, self._read(value, torch.float64))
        )
        start = self._read(base, torch.float64).expand(self._width, *node.shape).reshape(self._width, -1)
        written = start.scatter_add(1, index, values) if how == "add" else start.scatter(1, index, values)
        return written.reshape(-1, *node.shape)

    def _patchwork(self, node: Node) -> Tensor:
        if isinstance(node.detail, Scalars):
            scalars = [self._read(element, torch.float64) for element in node.detail.elements]
            return torch.stack(torch.broadcast_tensors(*scalars), 1).reshape(-1, *node.shape)
        patches = [(patch, self._read(patch.value, torch.float64)) for patch in node.detail.visible()]
        whole = self._points.new_empty(max(len(value) for _, value in patches), *node.shape)
        for patch, value in patches:
            box, backwards = kernels.window(whole, View(node, *region_of(patch)))
            box.copy_(value.flip(backwards) if backwards else value)
        return whole

    def _call(self, node: Node) -> Tensor:
        if node in self._noise:
            return self._noise[node]
        routine, sizes, _ = node.detail
        operands = [self._whole(arg, self._dtype(node)) for arg in node.args]
        if routine in kernels.ROUTINES:
            return kernels.ROUTINES[routine](*operands, *sizes).reshape(-1, *node.shape)
        on_host = [operand.cpu().expand(self._width, *operand.shape[1:]) for operand in operands]
        rows = [_on_host(node, seed, *row) for seed, *row in zip(self._seeds, *on_host, strict=True)]
        return torch.stack(rows).to(self._storage.device).reshape(-1, *node.shape)


def _work(node: Node) -> int:
    """The numbers that a node computes, or 0 for a routine that stays in float64."""
    if node.op == "call":
        return math.prod(node.detail[1]) if node.detail[0] == "matmul" else 0
    return node.args[0].size if node.op == "reduce" else math.prod(node.shape)


def _indices_and_their_sources(nodes: Sequence[Node]) -> set[Node]:
    """Integers are floats in the graph, and float32 holds them only up to 16 million."""
    found: set[Node] = set()
    for node in reversed(nodes):
        first = 0 if node in found else {"take": 1, "scatter": 2}.get(node.op)
        if first is not None:
            found.update(view.node for view in node.operands()[first:])
    return found


def _drawn(node: Node, seed: int, shape: Sequence[int], *parameters: Tensor) -> Tensor:
    seeded = Seeded(seed)
    routine, _, seeded.streams = node.detail
    return seeded.draw(routine, shape, *parameters)


def _on_host(node: Node, seed: int, *operands: Tensor) -> Tensor:
    """One row of a draw that has parameters, or of an operation that the graph leaves to torch."""
    routine = node.detail[0]
    if not isinstance(routine, TorchCallback):
        return _drawn(node, seed, node.shape, *operands)
    result, arguments = torch.empty(node.shape, dtype=torch.float64), operands[0].contiguous()
    routine.native(*(ctypes.cast(x.data_ptr(), ctypes.POINTER(ctypes.c_double)) for x in (result, arguments)))
    return result


def _capture(run: Callable[[], tuple[Tensor, Tensor]]) -> tuple[torch.cuda.CUDAGraph, tuple[Tensor, Tensor]]:
    """The first run, on the same stream, uploads the data and lets cuBLAS set itself up."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run()
    torch.cuda.current_stream().wait_stream(stream)
    gc.collect()  # freeing an earlier fit's graph in mid-capture would be an error
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        outputs = run()
    return graph, outputs
