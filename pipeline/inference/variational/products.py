"""Finds the products `rows @ weights` of an unchanged model, by following its latent vector through torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

LinearMap = Callable[[Tensor], Tensor]  # from a change in the latent vector to the change in a tensor

_REARRANGING = frozenset(
    {
        *("split", "chunk", "unbind", "__getitem__", "reshape", "view", "flatten", "squeeze", "unsqueeze"),
        *("t", "transpose", "permute", "contiguous", "clone", "to", "float", "double", "neg"),
    }
)
_TRANSPOSES = (Tensor.T.__get__, Tensor.mT.__get__)  # type: ignore[attr-defined]
_PRODUCTS = frozenset({"matmul", "__matmul__", "mm", "mv"})


@dataclass(frozen=True)
class Product:
    """x @ weight, for x [*row, input] and weight [input] or [input, output]."""

    key: tuple[int, torch.Size]  # its place among a run's products, and its weight's shape
    x: Tensor
    weight: Tensor
    change: LinearMap  # of `weight`

    def shared(self) -> Tensor:
        """As the model wrote it, with the same weights for every row."""
        return self.x @ self.weight


class FollowProducts(TorchFunctionMode):
    """Has `multiply` compute each product whose weights seem to be latent values, shifted and scaled.

    This proposes and does not prove: it misses a write in place, or a factor that depends on the weights.
    """

    def __init__(self, point: Tensor, multiply: Callable[[Product], Tensor]) -> None:
        super().__init__()
        self._multiply, self._count = multiply, 0
        self._changes: dict[Tensor, LinearMap] = {point: lambda change: change}  # tensors hash by identity
        self._factors: dict[Tensor, tuple[Tensor, Tensor]] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in _PRODUCTS and not kwargs and self._is_matrix(args[1]):
            return self._product(args[0], args[1])
        if name == "linear" and not kwargs and self._is_matrix(args[1]):
            x, weight, *bias = args
            self._follow(transposed := weight.t(), weight, Tensor.t)
            return sum((term for term in bias if term is not None), self._product(x, transposed))
        if name == "sub" and not kwargs and all(_is_in(part, self._factors) for part in args):
            # A centred product, x @ w - mean @ w, is one use of w.
            (x, weight), (mean, same) = (self._factors[part] for part in args)
            if weight is same:
                return self._product(x - mean, weight)
        result = func(*args, **kwargs)
        if name in ("add", "sub", "mul", "div") and not kwargs:
            self._follow_arithmetic(name, result, *args)
        elif (name in _REARRANGING or func in _TRANSPOSES) and args and _is_in(args[0], self._changes):
            self._follow(result, args[0], lambda change: func(change, *args[1:], **kwargs))
        return result

    def _is_matrix(self, weight: Tensor) -> bool:
        return weight in self._changes and weight.dim() in (1, 2)

    def _product(self, x: Tensor, weight: Tensor) -> Tensor:
        self._count += 1
        product = Product((self._count, weight.shape), x, weight, self._changes[weight])
        result = self._multiply(product) if x.dim() > 1 else product.shared()
        self._factors[result] = x, weight
        return result

    def _follow(self, result: Any, source: Tensor, step: Callable[[Tensor], Any]) -> None:
        before = self._changes[source]
        if isinstance(result, Tensor):
            self._changes[result] = lambda change: step(before(change))
        else:
            for index, part in enumerate(result):
                self._follow(part, source, lambda change, at=index: step(change)[at])  # type: ignore[misc]

    def _follow_arithmetic(self, name: str, result: Tensor, left: Any, right: Any) -> None:
        if self._is_like(left, result):
            steps = {"mul": lambda change: change * right, "div": lambda change: change / right}
            self._follow(result, left, steps.get(name, lambda change: change))
        elif name in ("add", "mul") and self._is_like(right, result):
            self._follow_arithmetic(name, result, right, left)

    def _is_like(self, weight: Any, result: Tensor) -> bool:
        return _is_in(weight, self._changes) and weight.shape == result.shape


def _is_in(value: Any, known: dict[Tensor, Any]) -> bool:
    return isinstance(value, Tensor) and value in known
