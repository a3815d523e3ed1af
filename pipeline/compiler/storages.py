"""Which symbolic value each tensor holds, kept by storage so that views and in-place writes need no rules."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pipeline.compiler.errors import Uncompilable
from pipeline.compiler.graph import views
from pipeline.compiler.graph.nodes import Graph, Shape, View, along, unsqueezed


class _Contents(NamedTuple):
    value: View
    strides: Shape  # of the value's axes in the storage, which it fills without gaps


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class Storages:
    """A storage that is not listed here holds data: it is the same at every point."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._contents: dict[int, _Contents] = {}
        self._data: dict[int, dict[object, View]] = defaultdict(dict)
        self._alive: list[object] = []  # a freed storage's address would be used again

    def varies(self, tensor: Tensor) -> bool:
        return _storage(tensor) in self._contents

    def bind(self, tensor: Tensor, value: View) -> None:
        """Says what a newly made tensor holds."""
        if tensor.numel():
            if tensor.dtype in (torch.float32, torch.float16, torch.bfloat16) or tensor.is_complex():
                raise Uncompilable(f"it computes in {tensor.dtype}")
            storage = tensor.untyped_storage()
            if storage.nbytes() != tensor.nbytes:
                self.before_write(tensor, will_vary=True)
                self.write(tensor, value)
                return
            self._alive.append(storage)
            self._contents[storage.data_ptr()] = _Contents(value, tensor.stride())

    def read(self, tensor: Tensor) -> View:
        contents = self._contents.get(_storage(tensor)) if tensor.numel() else None
        if contents is None:
            return self._read_data(tensor)
        value, strides = contents
        if tensor.shape == value.shape and tensor.stride() == strides:
            return value
        contents, region = _locate(contents, tensor)
        return views.read(contents.value, region)

    def write(self, tensor: Tensor, value: View) -> None:
        if not tensor.numel():
            return
        storage = tensor.untyped_storage()
        if storage.nbytes() == tensor.nbytes:
            self.bind(tensor, value)
            return
        contents, region = _locate(self._contents[storage.data_ptr()], tensor)
        self._contents[storage.data_ptr()] = contents._replace(
            value=views.overwrite(contents.value, [(region, value)])
        )

    def before_write(self, tensor: Tensor, *, will_vary: bool) -> None:
        """Saves data that the graph has read, and what surrounds a part that is about to vary."""
        if self.varies(tensor) or not tensor.numel():
            return
        for view in self._data.pop(_storage(tensor), {}).values():
            if view.node.op == "constant":
                view.node.detail = view.node.detail.copy()
        if will_vary:
            storage = tensor.untyped_storage()
            everything = tensor.as_strided((storage.nbytes() // tensor.itemsize,), (1,), 0)
            self._alive.append(storage)
            self._contents[storage.data_ptr()] = _Contents(
                self._graph.constant(_array(everything).copy()), (1,)
            )

    def _read_data(self, tensor: Tensor) -> View:
        shape = tuple(tensor.shape)
        if not shape:
            return self._graph.literal(tensor.item())
        # One node serves a matrix and its transpose, so that a fused loop reads it once.
        strides = tensor.stride()
        axes = sorted(
            (a for a in range(len(shape)) if shape[a] != 1 and strides[a]), key=lambda a: -strides[a]
        )
        core_shape, core_strides = [shape[a] for a in axes], [strides[a] for a in axes]
        if not tensor.numel():
            return self._graph.literal(0, shape)
        known = self._data[_storage(tensor)]
        key = (tensor.storage_offset(), *core_shape, *core_strides, tensor.dtype)
        if key not in known:
            self._alive.append(tensor.untyped_storage())
            known[key] = self._graph.constant(_array(tensor.as_strided(core_shape, core_strides)))
        return unsqueezed(known[key], shape, axes)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().resolve_neg().numpy()


def _locate(contents: _Contents, tensor: Tensor) -> tuple[_Contents, views.Region]:
    window = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
    region = views.locate(contents.value.shape, contents.strides, *window)
    if region is None:
        in_memory_order: Sequence[int] = sorted(
            range(len(contents.strides)), key=lambda a: -contents.strides[a]
        )
        contents = _Contents(views.flatten(along(contents.value, in_memory_order)), (1,))
        region = views.locate(contents.value.shape, contents.strides, *window)
    assert region is not None
    return contents, region
