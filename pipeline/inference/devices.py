"""Which device a fit uses, and how a model that knows nothing of devices runs on it."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from pipeline.compiler.callbacks import tensors_in
from pipeline.errors import PyrometerError
from pipeline.inference.model.precision import replaced, writes_first

CPU = torch.device("cpu")
_LARGE_DATA = (
    5_000_000  # values, from which arithmetic outweighs Pyro's own time, and device=auto takes a GPU
)
# One that is missing here is only slower: its tensor moves when it meets another.
_FACTORIES = frozenset(
    {
        *("tensor", "as_tensor", "scalar_tensor", "empty", "zeros", "ones", "full", "eye"),
        *("arange", "linspace", "logspace", "tril_indices", "triu_indices"),
        *("rand", "randn", "randint", "randperm", "zeros_like", "ones_like", "full_like", "empty_like"),
        *("new_tensor", "new_empty", "new_zeros", "new_ones", "new_full"),
    }
)
_LEFT_ALONE = frozenset({"__get__", "__set__", "grad", "backward", "copy_"})


def find_gpu() -> torch.device | None:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else None


def require_device(asked: str) -> None:
    if asked == "cuda" and not find_gpu():
        cause = "torch finds no CUDA device" if torch.version.cuda else "this torch was built without CUDA"
        raise PyrometerError(f"device=cuda, but {cause}. Use device=cpu.")


def gpu_for_pyro(asked: str, data: Mapping[str, Any]) -> torch.device | None:
    large = sum(math.prod(getattr(value, "shape", ())) for value in data.values()) >= _LARGE_DATA
    return find_gpu() if asked == "cuda" or (asked == "auto" and large) else None


def forked_generators() -> AbstractContextManager[None]:
    """Puts torch's random state back afterwards, without starting CUDA for it."""
    return torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else [])


def seed_torch(seed: int, device: torch.device) -> None:
    """torch.manual_seed would also reseed GPUs that the fit does not use, and is many times slower."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def seed_step(seed: int, step: int, device: torch.device) -> None:
    """A step's random numbers follow from its number, so that a resumed fit draws the same ones."""
    seed_torch(int(np.random.SeedSequence([seed, step]).generate_state(1)[0]), device)


class OnDevice(TorchFunctionMode):
    """Makes new tensors on a device, and moves tensors there when they meet one from elsewhere.

    A tensor on its own stays put, so that its views and a module's parameters keep their identity.
    `needed` says whether a call would have gone otherwise without this mode.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device, self.needed = device, device != CPU
        self._copies = WeakIdKeyDictionary()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name in _LEFT_ALONE:
            return func(*args, **kwargs)
        if name in ("numpy", "__array__"):
            return func(args[0].cpu(), *args[1:], **kwargs)
        if name == "cuda":
            self.needed = True
            return args[0].to(self.device)
        if name == "to":
            args = [self._instead_of(arg) if isinstance(arg, str | torch.device) else arg for arg in args]
        if kwargs.get("generator") is None and (name in _FACTORIES or kwargs.get("device") is not None):
            kwargs["device"] = self._instead_of(kwargs.get("device"))

        if len({tensor.device for tensor in tensors_in([args, list(kwargs.values())])}) > 1:
            self.needed = True
            written = tensors_in(args[:1] if writes_first(name) else kwargs.get("out"))
            target = written[0].device if written else self.device
            args, kwargs = replaced((args, kwargs), lambda value: self._moved(value, target))
        return func(*args, **kwargs)

    def _instead_of(self, asked: Any) -> torch.device:
        self.needed |= asked is not None and asked not in (self.device, self.device.type)
        return self.device

    def _moved(self, value: Any, target: torch.device) -> Any:
        if not isinstance(value, Tensor) or value.device == target:
            return value
        if value.requires_grad or value.is_inference() or target != self.device:
            return value.to(target)
        # Data that the model closes over cross to the device once, not at every evaluation.
        version, copy = self._copies.get(value, (None, None))
        if version != value._version:
            _, copy = self._copies[value] = value._version, value.to(target)
        return copy
