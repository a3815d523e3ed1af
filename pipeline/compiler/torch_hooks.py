"""The private parts of torch that recording needs, in one place."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_GRADIENTS_OF_DRAWS = ("_standard_gamma_grad", "_dirichlet_grad")


class OperationMode(TorchDispatchMode):
    """Sees every ATen operation, those of the backward pass too."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise the first operation imports Dynamo, which takes over a second

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.operate(op, args, kwargs or {})

    def operate(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


class Signature:
    """What the recorder needs to know of an operation."""

    def __init__(self, op: Any) -> None:
        schema = op._schema
        written = [arg for arg in schema.arguments if arg.alias_info and arg.alias_info.is_write]
        name = schema.name.removeprefix("aten::")
        self.name = name.removesuffix("_")
        self.is_view = (
            op.is_view or torch.Tag.inplace_view in op.tags or name == "_unsafe_view"
        ) and "copy" not in name
        self.out_keywords = [arg.name for arg in written if arg.kwarg_only]
        self.in_place = len(written) > len(self.out_keywords) and not self.is_view
        # Autograd usually takes these apart before a mode sees them, but not within a mode's own calls.
        self.is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(
            op.name(), "CompositeImplicitAutograd"
        )
        self.is_random = torch.Tag.nondeterministic_seeded in op.tags or name in _GRADIENTS_OF_DRAWS


def run_in_parts(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A composite operation's own C++ body, whose parts are dispatched one by one."""
    return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def decomposition(op: Any) -> Callable[..., Any] | None:
    """torch's own account of an operation in terms of simpler ones. The first look-up is slow."""
    if op.namespace == "prims":
        return op.impl_aten
    from torch._decomp import decomposition_table

    return decomposition_table.get(op)
