"""Moving elements: joins, pads, triangles, and indexing by arrays in both directions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from pipeline.compiler.errors import Uncompilable
from pipeline.compiler.graph import compute, views
from pipeline.compiler.graph.nodes import Shape, identity, unsqueezed
from pipeline.compiler.graph.views import Region
from pipeline.compiler.rules.table import RULES, Context, rule
from pipeline.compiler.rules.tensor import Symbol, concatenate, diagonal_region, where


@rule("select_scatter")
def select_scatter(x: Symbol, value: Symbol, dim: int, index: int) -> Symbol:
    return x.overwrite(views.span(x.shape, dim % x.rank, index % x.shape[dim], 1), value.unsqueeze(dim))


@rule("slice_scatter")
def slice_scatter(
    x: Symbol, value: Symbol, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Symbol:
    chosen = range(x.shape[dim])[start:end:step]
    return x.overwrite(views.span(x.shape, dim % x.rank, chosen.start, len(chosen), step), value)


@rule("diagonal_scatter")
def diagonal_scatter(x: Symbol, value: Symbol, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Symbol:
    return x.overwrite(diagonal_region(x.shape, offset, dim1, dim2), value)


@rule("diag_embed", context=True)
def diag_embed(op: Context, x: Symbol, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Symbol:
    return diagonal_scatter(x.full(0, op.result.shape), x, offset, dim1, dim2)


@rule("constant_pad_nd")
def pad(x: Symbol, widths: Sequence[int], value: float = 0) -> Symbol:
    for back, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True), 1):
        axis = x.rank - back
        size = x.shape[axis] + before + after
        kept = x.narrow(axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
        x = slice_scatter(
            x.full(value, views.replaced(x.shape, axis, size)),
            kept,
            axis,
            max(before, 0),
            size - max(after, 0),
        )
    return x


def _lower_triangle(x: Symbol, diagonal: int) -> Symbol:
    return x.constant(np.tri(x.shape[-2], x.shape[-1], diagonal, bool))


@rule("flip")
def flip(x: Symbol, dims: Sequence[int]) -> Symbol:
    for axis in dims if x.rank else ():
        x = x.narrow(axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@rule("roll")
def roll(x: Symbol, shifts: Sequence[int], dims: Sequence[int] = ()) -> Symbol:
    if not x.view.size:
        return x
    if not dims:
        return roll(x.reshape([x.view.size]), shifts, [0]).reshape(x.shape)
    for shift, axis in zip(shifts, dims, strict=True):
        size = x.shape[axis]
        x = concatenate(
            [x.narrow(axis, -shift % size, size - -shift % size), x.narrow(axis, 0, -shift % size)], axis
        )
    return x


@rule("repeat", context=True)
def repeat(op: Context, x: Symbol, repeats: Sequence[int]) -> Symbol:
    x = x.expand((1,) * (len(repeats) - x.rank) + x.shape)
    tiled = tuple(size for pair in zip(repeats, x.shape, strict=True) for size in pair)
    return Symbol(unsqueezed(x.view, tiled, range(1, len(tiled), 2))).reshape(op.result.shape)


def _checked(op: Context, index: Symbol, size: int, *, wrap: bool = False) -> Symbol:
    """An index that is safe to use. Where it was out of range the guard fails, and torch raises its error."""
    node = index.view.node
    if node.op in ("constant", "literal"):  # torch has just accepted it
        data = np.asarray(node.detail)
        if wrap and (data < 0).any():
            return index.constant(index.view.of(data) % size) if data.ndim else index + size
        return index
    if node.op == "call" and node.detail[0] == "permutation" and node.detail[1][1] <= size:
        return index
    index = where(index < 0, index + size, index) if wrap else index
    inside = (index >= 0) & (index < size)
    op.guard(inside.all())
    return where(inside, index, 0)


def _take(x: Symbol, region: Region, places: dict[int, Symbol]) -> Symbol:
    lookups = tuple(identity(x.rank)[axis] for axis in places)
    shape = region.shape + tuple(x.shape[axis] for axis in places)
    table = x.view.compose(shape, region.origin, region.steps + lookups)
    return Symbol(compute.take(table, [place.expand(region.shape).view for place in places.values()]))


def _put(x: Symbol, region: Region, places: dict[int, Symbol], value: Any, add: bool) -> Symbol:
    value = value if isinstance(value, Symbol) else x.full(value)
    while value.rank > len(region.shape):  # torch drops leading axes of size 1
        value = value.select(0, 0)
    moves = {axis: place.view for axis, place in places.items()}
    return Symbol(compute.scatter(x.view, region, moves, value.view, add=add))


def _other_axes(shape: Shape, dim: int) -> Region:
    steps = [(0,) * len(shape) if axis == dim else step for axis, step in enumerate(identity(len(shape)))]
    return Region(shape, (0,) * len(shape), tuple(steps))


def gather_along(x: Symbol, dim: int, index: Symbol) -> Symbol:
    return _take(x, _other_axes(index.shape, dim % x.rank), {dim % x.rank: index})


def _at_least_1d(x: Symbol) -> Symbol:
    return x if x.rank else x.unsqueeze(0)


@rule("gather", context=True)
def gather(op: Context, x: Symbol, dim: int, index: Symbol, sparse_grad: bool = False) -> Symbol:
    x = _at_least_1d(x)
    return gather_along(x, dim, _checked(op, _at_least_1d(index), x.shape[dim]))


def _scatter(
    add: bool, op: Context, x: Symbol, dim: int, index: Symbol, source: Any, reduce: Any = None
) -> Symbol:
    if reduce not in (None, "add"):
        raise Uncompilable(f"scatter with reduce={reduce!r} has no rule")
    x, index = _at_least_1d(x), _at_least_1d(index)
    if isinstance(source, Symbol):
        corner = Region(index.shape, (0,) * x.rank, identity(x.rank))
        source = Symbol(views.read(_at_least_1d(source).view, corner))
    places = {dim % x.rank: _checked(op, index, x.shape[dim])}
    return _put(x, _other_axes(index.shape, dim % x.rank), places, source, add or bool(reduce))


rule("scatter", context=True)(partial(_scatter, False))
rule("scatter_add", context=True)(partial(_scatter, True))


def _advanced(
    op: Context, x: Symbol, indices: Sequence[Symbol | None], wrap: bool
) -> tuple[Region, dict[int, Symbol]]:
    """NumPy's advanced indexing: the indices' shape takes their place if they are adjacent, else leads."""
    places = {
        axis: _checked(op, index, x.shape[axis], wrap=wrap) for axis, index in enumerate(indices) if index
    }
    common = np.broadcast_shapes(*(index.shape for index in places.values()))
    others = [axis for axis in range(x.rank) if axis not in places]
    at = min(places) if max(places) - min(places) < len(places) else 0
    shape, steps = [x.shape[axis] for axis in others], [identity(x.rank)[axis] for axis in others]
    shape[at:at], steps[at:at] = common, [(0,) * x.rank] * len(common)
    region = Region(tuple(shape), (0,) * x.rank, tuple(steps))
    axes = range(at, at + len(common))
    return region, {
        a: Symbol(unsqueezed(p.expand(common).view, region.shape, axes)) for a, p in places.items()
    }


def _without_masks(op: Context, indices: Sequence[Symbol | None]) -> list[Symbol | None]:
    result: list[Symbol | None] = []
    for index, real in zip(indices, op.args[1], strict=True):
        result += _chosen(index) if index and real.dtype == torch.bool else [index]
    return result


def _chosen(mask: Symbol) -> list[Symbol]:
    if mask.view.node.op not in ("constant", "literal"):
        raise Uncompilable("it selects by a mask that changes from point to point; torch.where compiles")
    return [mask.constant(places) for places in np.nonzero(mask.view.of(np.asarray(mask.view.node.detail)))]


@rule("index", "_unsafe_index", context=True)
def index(op: Context, x: Symbol, indices: Sequence[Symbol | None]) -> Symbol:
    return _take(x, *_advanced(op, x, _without_masks(op, indices), True))


@rule("index_put", "_index_put_impl", "_unsafe_index_put", context=True)
def index_put(
    op: Context, x: Symbol, indices: Sequence[Any], value: Symbol, accumulate: bool = False, *_: Any
) -> Symbol:
    if len(indices) == 1 and op.args[1][0].dtype == torch.bool and value.view.size == 1:
        mask, value = (
            indices[0].reshape(indices[0].shape + (1,) * (x.rank - indices[0].rank)),
            value.reshape(()),
        )
        return where(mask, x + value if accumulate else value, x)
    return _put(x, *_advanced(op, x, _without_masks(op, indices), True), value, accumulate)


def _lines(
    op: Context, x: Symbol, dim: int, index: Symbol, wrap: bool = False
) -> tuple[Region, dict[int, Symbol]]:
    return _advanced(op, x, [*[None] * (dim % x.rank), _at_least_1d(index)], wrap)


@rule("index_select", context=True)
def index_select(op: Context, x: Symbol, dim: int, index: Symbol) -> Symbol:
    return _take(_at_least_1d(x), *_lines(op, _at_least_1d(x), dim, index))


@rule("index_add", context=True)
def index_add(op: Context, x: Symbol, dim: int, index: Symbol, source: Symbol, alpha: float = 1) -> Symbol:
    return _put(_at_least_1d(x), *_lines(op, _at_least_1d(x), dim, index), source * alpha, True)


@rule("index_copy", "index_fill", context=True)
def index_copy(op: Context, x: Symbol, dim: int, index: Symbol, source: Any) -> Symbol:
    return _put(_at_least_1d(x), *_lines(op, _at_least_1d(x), dim, index, True), source, False)


@rule("embedding", context=True)
def embedding(op: Context, table: Symbol, index: Symbol, *options: Any) -> Symbol:
    return _take(table, *_advanced(op, table, [index], False))


@rule("masked_select", context=True)
def masked_select(op: Context, x: Symbol, mask: Symbol) -> Symbol:
    x = x.expand(np.broadcast_shapes(x.shape, mask.shape))
    return _take(x, *_advanced(op, x, _chosen(mask.expand(x.shape)), False))


@rule("masked_scatter", context=True)
def masked_scatter(op: Context, x: Symbol, mask: Symbol, source: Symbol) -> Symbol:
    region, places = _advanced(op, x, _chosen(mask.expand(x.shape)), False)
    return _put(x, region, places, source.reshape([source.view.size]).narrow(0, 0, region.shape[0]), False)


@rule("unfold_backward")
def unfold_backward(grad: Symbol, shape: Sequence[int], dim: int, size: int, step: int) -> Symbol:
    units, dim = identity(len(shape)), dim % len(shape)
    steps = (*units[:dim], tuple(step * one for one in units[dim]), *units[dim + 1 :], units[dim])
    return _put(grad.full(0, shape), Region(grad.shape, (0,) * len(shape), steps), {}, grad, True)


RULES.update(
    cat=lambda parts, dim=0: concatenate(parts, dim),
    stack=lambda parts, dim=0: concatenate([part.unsqueeze(dim) for part in parts], dim),
    select_backward=lambda grad, shape, dim, index: select_scatter(grad.full(0, shape), grad, dim, index),
    slice_backward=lambda grad, shape, *where: slice_scatter(grad.full(0, shape), grad, *where),
    diagonal_backward=lambda grad, shape, *where: diagonal_scatter(grad.full(0, shape), grad, *where),
    tril=lambda x, diagonal=0: where(_lower_triangle(x, diagonal), x, 0),
    triu=lambda x, diagonal=0: where(_lower_triangle(x, diagonal - 1), 0, x),
)
