"""Float64 throughout, whatever types the data and the model's own tensors have."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_SHARED_SIZE = 1 << 20  # larger data are shared with the caller, as in plain Pyro; smaller are copied
_NARROW = (torch.float32, torch.float16, torch.bfloat16)
_CASTS = (Tensor.float, Tensor.half, Tensor.bfloat16)
# These refuse integers, and a JSON file does not tell 1 from 1.0.
_FLOATS_ONLY = frozenset(
    {
        *("matmul", "__matmul__", "__rmatmul__", "mm", "mv", "dot", "einsum", "linear", "cdist"),
        *("mean", "std", "var", "binary_cross_entropy_with_logits"),
    }
)


def as_argument(value: Any, device: torch.device, keep: tuple[type, ...] = ()) -> Any:
    """Numeric data as a float64, int64 or bool tensor. Other things, and those to `keep`, stay."""
    if isinstance(value, Tensor):
        value = value.detach().to(torch.float64 if value.is_floating_point() else value.dtype).cpu().numpy()
    elif isinstance(value, Mapping):
        return {key: as_argument(item, device, keep) for key, item in value.items()}
    elif isinstance(value, list) and (isinstance(value, keep) or not _is_numeric_table(value)):
        return [as_argument(item, device, (*keep, list)) for item in value]
    elif isinstance(value, keep) or not (isinstance(value, list) or hasattr(value, "__array__")):
        return value
    elif isinstance(value, np.generic):
        return value.item()
    array = np.asarray(value)
    dtype = {"f": np.float64, "i": np.int64, "u": np.int64, "b": np.bool_}.get(array.dtype.kind)
    copy = None if array.size >= _SHARED_SIZE and array.flags.writeable else True
    return torch.from_numpy(np.array(array, dtype, order="C", copy=copy)).to(device) if dtype else value


def _is_numeric_table(items: list[Any]) -> bool:
    if not items or isinstance(items[0], Tensor | np.ndarray):
        return False
    try:
        return np.asarray(items).dtype.kind in "fib"
    except ValueError:  # ragged
        return False


def writes_first(name: str) -> bool:
    """Whether the torch function of this name changes its first argument."""
    return name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))


def replaced(arguments: Any, replace: Callable[[Any], Any]) -> Any:
    """A torch call's nested arguments, with each passed through `replace`."""
    if type(arguments) in (list, tuple):
        return type(arguments)(replaced(item, replace) for item in arguments)
    if type(arguments) is dict:
        return {key: replaced(item, replace) for key, item in arguments.items()}
    return replace(arguments)


class Float64(TorchFunctionMode):
    """Widens each narrow float as a torch call uses it. `needed` says whether it ever had to."""

    needed = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        # Pyro's store calls `contiguous`, and must get a module's own parameter, not a copy.
        if name in ("__get__", "__set__", "contiguous"):
            return func(*args, **(kwargs or {}))
        if func in _CASTS:
            self.needed, func = True, Tensor.double
        integers = name in _FLOATS_ONLY
        kept = args[:1] if writes_first(name) else ()
        args, kwargs = replaced((args[len(kept) :], kwargs or {}), lambda value: self._widen(value, integers))
        return func(*kept, *args, **kwargs)

    def _widen(self, value: Any, integers: bool) -> Any:
        if isinstance(value, Tensor):
            if value.dtype in _NARROW or (integers and value.dtype == torch.int64):
                self.needed = True
                return value.double()
        elif isinstance(value, torch.dtype) and value in _NARROW:
            self.needed = True
            return torch.float64
        return value
