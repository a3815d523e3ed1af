"""Watches the ways out of a tensor that no ATen operation shows, which a recording would freeze unawares."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pipeline.compiler.callbacks import tensors_in

if TYPE_CHECKING:
    from pipeline.compiler.record import Recorder

# These read a tensor's memory without any ATen operation.
_ESCAPES = frozenset({"tolist", "numpy", "__array__", "__dlpack__", "__deepcopy__", "__reduce_ex__"})
_FROM_PYTHON = frozenset({"tensor", "as_tensor", "new_tensor", "asarray"})


class Escapes(TorchFunctionMode):
    def __init__(self, recorder: "Recorder") -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _ESCAPES:
            self._watch(args[:1], f"it copies a latent value out of torch with {name}")
        elif name in ("__float__", "__int__", "__index__") and self._recorder.storages.varies(args[0]):
            return self._recorder.see_number(func(*args), args[0])
        elif name == "__bool__" and args[0].is_floating_point():
            return func(args[0] != 0)  # only its truth is seen, not its value
        elif name == "__format__" and args[0].is_floating_point():
            with self._recorder.paused():  # for a message, such as that of a failed validation
                return func(*args)
        elif name == "__getitem__":
            args = self._without_scalar_indices(*args)
        elif name in _FROM_PYTHON:
            listed = [arg for arg in (*args, *(kwargs or {}).values()) if not isinstance(arg, Tensor)]
            self._watch(listed, f"it copies latent values with torch.{name}([...]); torch.stack compiles")
        return func(*args, **(kwargs or {}))

    def _without_scalar_indices(self, tensor: Tensor, index: Any) -> tuple[Tensor, Any]:
        """torch reads a scalar index as a Python number, which would make each of its values a path."""
        parts = list(index) if isinstance(index, tuple) else [index]
        for position, part in enumerate(parts):
            if _is_scalar_index(part) and self._recorder.storages.varies(part):
                after_ellipsis = any(other is ... for other in parts[:position])
                axis = -_axes_indexed(parts[position:]) if after_ellipsis else _axes_indexed(parts[:position])
                tensor, parts[position] = tensor.movedim(axis, 0)[part[None]].movedim(0, axis), 0
                index = tuple(parts)
        return tensor, index

    def _watch(self, values: Any, reason: str) -> None:
        if any(map(self._recorder.storages.varies, tensors_in(values))):
            raise self._recorder.refuse(reason)


def _is_scalar_index(part: Any) -> bool:
    return isinstance(part, Tensor) and not part.dim() and part.dtype in (torch.int64, torch.int32)


def _axes_indexed(parts: Sequence[Any]) -> int:
    masks = (part for part in parts if isinstance(part, Tensor) and part.dtype == torch.bool)
    return sum(part is not None for part in parts) + sum(mask.dim() - 1 for mask in masks)
