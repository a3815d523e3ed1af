"""A symbolic tensor with the arithmetic of a real one, in which rules are written."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pipeline.compiler.graph import compute, views
from pipeline.compiler.graph.nodes import Graph, Shape, View, along, unsqueezed

Axes = int | Sequence[int] | None


def _operator(op: str, *, swap: bool = False) -> Callable[[Symbol, Symbol | float], Symbol]:
    return lambda self, other: apply(op, other, self) if swap else apply(op, self, other)


class Symbol:
    __slots__ = ("view",)

    def __init__(self, view: View) -> None:
        self.view = view

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swap=True)
    __le__, __ge__ = _operator("le"), _operator("le", swap=True)
    __and__, __or__ = _operator("and"), _operator("or")
    eq, ne = _operator("eq"), _operator("ne")

    def __neg__(self) -> Symbol:
        return apply("neg", self)

    def __abs__(self) -> Symbol:
        return apply("abs", self)

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def rank(self) -> int:
        return len(self.view.shape)

    @property
    def graph(self) -> Graph:
        return self.view.node.graph

    def full(self, number: float, shape: Sequence[int] = ()) -> Symbol:
        return Symbol(self.graph.literal(number, tuple(shape)))

    def constant(self, array: Any) -> Symbol:
        return Symbol(self.graph.constant(np.asarray(array)))

    def positions(self, axis: int) -> Symbol:
        """Each element's index along an axis."""
        line = self.constant(np.arange(self.shape[axis]))
        return Symbol(unsqueezed(line.view, self.shape, [axis % self.rank]))

    def expand(self, shape: Sequence[int]) -> Symbol:
        return Symbol(views.broadcast(self.view, tuple(shape)))

    def reshape(self, shape: Sequence[int]) -> Symbol:
        return Symbol(views.reshape(self.view, tuple(shape)))

    def permute(self, axes: Sequence[int]) -> Symbol:
        return Symbol(along(self.view, axes))

    def move(self, source: int, destination: int) -> Symbol:
        axes = [axis for axis in range(self.rank) if axis != source % self.rank]
        axes.insert(destination % self.rank, source % self.rank)
        return self.permute(axes)

    @property
    def transposed(self) -> Symbol:
        return self.move(-1, -2)

    def unsqueeze(self, axis: int) -> Symbol:
        axis %= self.rank + 1
        others = [other for other in range(self.rank + 1) if other != axis]
        return Symbol(unsqueezed(self.view, (*self.shape[:axis], 1, *self.shape[axis:]), others))

    def narrow(self, axis: int, start: int, count: int, step: int = 1) -> Symbol:
        return Symbol(views.read(self.view, views.span(self.shape, axis % self.rank, start, count, step)))

    def select(self, axis: int, index: int) -> Symbol:
        others = [other for other in range(self.rank) if other != axis % self.rank]
        return self.narrow(axis, index, 1).permute(others)

    def diagonal(self) -> Symbol:
        return Symbol(views.read(self.view, diagonal_region(self.shape, 0, -2, -1)))

    def overwrite(self, region: views.Region, value: Symbol) -> Symbol:
        return Symbol(views.overwrite(self.view, [(region, value.view)]))

    def axes(self, axes: Axes) -> list[int]:
        """Axes as ATen's reductions take them: none means all, and a scalar has an axis 0."""
        if axes is None or (not isinstance(axes, int) and not axes) or not self.rank:
            return list(range(self.rank))
        return sorted(axis % self.rank for axis in ([axes] if isinstance(axes, int) else axes))

    def count(self, axes: Axes) -> int:
        return math.prod(self.shape[axis] for axis in self.axes(axes))

    def reduce(self, op: str, axes: Axes = None, keepdim: bool = False) -> Symbol:
        reduced = self.axes(axes)
        kept = [axis for axis in range(self.rank) if axis not in reduced]
        result = compute.reduce(op, [along(self.view, kept + reduced)], len(kept))
        if keepdim:
            result = unsqueezed(result, tuple(n if a in kept else 1 for a, n in enumerate(self.shape)), kept)
        return Symbol(result)

    def sum(self, axes: Axes = None, keepdim: bool = False) -> Symbol:
        return self.reduce("add", axes, keepdim)

    def all(self) -> Symbol:
        return self.reduce("min") if self.view.size else self.full(1)


def apply(op: str, *args: Any) -> Symbol:
    """An elementwise primitive, of symbols and numbers."""
    graph = next(arg for arg in args if isinstance(arg, Symbol)).view.node.graph
    operands = [arg.view if isinstance(arg, Symbol) else graph.literal(arg) for arg in args]
    return Symbol(compute.elementwise(op, *operands))


def where(condition: Symbol, if_true: Symbol | float, if_false: Symbol | float) -> Symbol:
    return apply("where", condition, if_true, if_false)


def call(routine: Any, args: Sequence[Symbol], sizes: Sequence[int], shape: Sequence[int]) -> Symbol:
    return Symbol(compute.call(routine, [arg.view for arg in args], sizes, tuple(shape)))


def concatenate(parts: Sequence[Symbol], axis: int = 0) -> Symbol:
    # torch lets an empty vector stand among tensors of any shape.
    parts = [part for part in parts if part.shape != (0,)] or parts[:1]
    axis %= parts[0].rank
    shape = views.replaced(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return Symbol(views.concatenate(parts[0].graph, [part.view for part in parts], axis, shape))


def diagonal_region(shape: Shape, offset: int, rows: int, columns: int) -> views.Region:
    rank = len(shape)
    rows, columns = rows % rank, columns % rank
    origin = [0] * rank
    origin[rows], origin[columns] = max(-offset, 0), max(offset, 0)
    length = max(min(shape[rows] - origin[rows], shape[columns] - origin[columns]), 0)
    others = [axis for axis in range(rank) if axis not in (rows, columns)]
    steps = [tuple(int(axis in moved) for axis in range(rank)) for moved in [*zip(others), (rows, columns)]]
    return views.Region((*(shape[axis] for axis in others), length), tuple(origin), tuple(steps))
