"""A stand-in for a GPU. Its tensors really lie on the CPU, but obey a GPU's rules, and stricter ones."""

import torch
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode

from pipeline.compiler.callbacks import tensors_in

GPU = torch.device("cuda", 0)


def _storage(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def _is_foreign(tensor):
    return getattr(_storage(tensor), "is_foreign", False)


def _placed(result, foreign):
    for tensor in tensors_in(result):
        _storage(tensor).is_foreign = foreign
    return result


class ForeignDevice(TorchFunctionMode):
    """Refuses NumPy's access to its tensors, and any call but a copy that mixes them with the CPU's."""

    def __init__(self):
        super().__init__()
        self.calls = 0
        self.uploads = []  # the size of each tensor that has crossed over

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if func == Tensor.device.__get__ and _is_foreign(args[0]):
            return GPU
        if name in ("__get__", "__set__", "copy_"):
            return func(*args, **kwargs)
        places = {_is_foreign(tensor) for tensor in tensors_in([args, list(kwargs.values())])}
        if name in ("numpy", "__array__") and True in places:
            raise TypeError("can't convert a cuda tensor to numpy")
        if len(places) > 1:
            raise RuntimeError(f"{name} expected all tensors to be on the same device")
        self.calls += True in places

        asked = kwargs.get("device") or {"cpu": "cpu", "cuda": GPU}.get(name)
        if name == "to":
            asked = next((arg for arg in args if isinstance(arg, str | torch.device)), asked)
            args = ["cpu" if arg is asked else arg for arg in args]
        if asked is None:
            result = func(*args, **kwargs)
            return _placed(result, True) if True in places else result
        foreign = torch.device(asked).type == "cuda"
        result = (
            args[0]
            if name == "cuda"
            else func(*args, **kwargs | {"device": "cpu"} if "device" in kwargs else kwargs)
        )
        source = args[0] if args and isinstance(args[0], Tensor) else None
        if source is not None and _is_foreign(source) != foreign and _storage(result) is _storage(source):
            result = result.clone()
            self.uploads += [result.numel()] * foreign
        return _placed(result, foreign)
