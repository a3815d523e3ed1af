"""The graph's primitives in torch. Every tensor has a first axis for the batch, of size 1 if it is shared."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from pipeline.compiler.graph.nodes import View, dot

_RENAMED: dict[str, Callable[..., Tensor]] = {
    "copy": lambda x: x,
    "max": torch.maximum,
    "min": torch.minimum,
    "and": torch.logical_and,
    "or": torch.logical_or,
}


def elementwise(op: str) -> Callable[..., Tensor]:
    op = op.removesuffix("_moderate")
    return _RENAMED.get(op) or getattr(torch, op, None) or getattr(torch.special, op)


def window(tensor: Tensor, view: View) -> tuple[Tensor, list[int]]:
    """The view of a node's tensor, of size 1 where it is broadcast, and the axes that it has backwards.

    torch has no negative strides.
    """
    batch_stride, *strides = tensor.stride()
    offset = int(tensor.storage_offset()) + dot(view.origin, strides)
    steps = [dot(step, strides) for step in view.steps]
    sizes = [size if step else 1 for size, step in zip(view.shape, steps, strict=True)]
    offset += sum((size - 1) * min(step, 0) for size, step in zip(sizes, steps, strict=True))
    seen = tensor.as_strided([len(tensor), *sizes], [batch_stride, *map(abs, steps)], offset)
    return seen, [axis for axis, step in enumerate(steps, 1) if step < 0]


def reduce(how: str, factors: Sequence[Tensor], shape: Sequence[int], kept: int) -> Tensor:
    """Sums of terms are taken in float64, so that a log density over many rows keeps its decimals."""
    everything, reduced = list(range(1 + len(shape))), list(range(1 + kept, 1 + len(shape)))
    if len(factors) == 2 and how == "add" and kept and factors[0].shape != factors[1].shape:
        # A matrix product, whose terms are never stored. With the batch first, its result is row-major.
        left, right = sorted(factors, key=len, reverse=True)
        repeats = math.prod(shape[kept:]) // math.prod(
            map(max, left.shape[1 + kept :], right.shape[1 + kept :])
        )
        product = torch.einsum(left, everything, right, everything, everything[: 1 + kept])
        return product if repeats == 1 else repeats * product
    terms = math.prod(factors[1:], start=factors[0])
    terms = terms.expand(*terms.shape[: 1 + kept], *shape[kept:])
    if how == "mul":
        return terms.flatten(1 + kept).prod(-1)
    if how in ("max", "min"):
        return terms.amax(reduced) if how == "max" else terms.amin(reduced)
    return (terms.log() if how == "add_logs" else terms).sum(reduced, dtype=torch.float64)


def _matmul(a: Tensor, b: Tensor, batch: int, rows: int, inner: int, columns: int) -> Tensor:
    return a.reshape(-1, batch, rows, inner) @ b.reshape(-1, batch, inner, columns)


def _cholesky(a: Tensor, batch: int, side: int, _: int) -> Tensor:
    factor, status = torch.linalg.cholesky_ex(a.reshape(-1, batch, side, side))
    return factor.masked_fill(status[..., None, None] != 0, math.nan)


def _solve_triangular(
    a: Tensor, b: Tensor, batch: int, side: int, columns: int, upper: int, unit: int
) -> Tensor:
    a, b = a.reshape(-1, batch, side, side), b.reshape(-1, batch, side, columns)
    return torch.linalg.solve_triangular(a, b, upper=bool(upper), unitriangular=bool(unit))


def _lu(a: Tensor, batch: int, side: int, _: int) -> Tensor:
    factors, pivots, _ = torch.linalg.lu_factor_ex(a.reshape(-1, batch, side, side))
    return torch.cat([factors, pivots[..., None, :].to(a.dtype)], -2)


def _pivot_order(pivots: Tensor, batch: int, side: int, inverse: int) -> Tensor:
    swaps = pivots.reshape(-1, batch, side).int().clamp(1, side)
    permutation = torch.lu_unpack(pivots.new_zeros(*swaps.shape, side), swaps, unpack_data=False).P
    return permutation.argmax(-1 if inverse else -2)


def _argsort(x: Tensor, rows: int, length: int, descending: int) -> Tensor:
    return x.reshape(-1, rows, length).argsort(dim=-1, descending=bool(descending), stable=True)


def _running(scan: Callable[..., Tensor], x: Tensor, outer: int, length: int, inner: int) -> Tensor:
    return scan(x.reshape(-1, outer, length, inner), 2)


# These only queue kernels. The others' libraries may wait for the GPU, which a CUDA graph does not allow.
CAPTURABLE: dict[str, Callable[..., Tensor]] = {
    "matmul": _matmul,
    "running_sum": partial(_running, torch.cumsum),
    "running_product": partial(_running, torch.cumprod),
    "running_logsumexp": partial(_running, torch.logcumsumexp),
}
ROUTINES: dict[str, Callable[..., Tensor]] = CAPTURABLE | {
    "cholesky": _cholesky,
    "solve_triangular": _solve_triangular,
    "lu": _lu,
    "pivot_order": _pivot_order,
    "argsort": _argsort,
}
