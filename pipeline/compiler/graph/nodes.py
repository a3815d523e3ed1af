"""Nodes compute arrays of float64; integers and booleans are floats too. Views only rearrange indices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]
Steps = tuple[Shape, ...]


class Node:
    """One array, with no axis of size 1. By `op`:

    input, constant, literal   the point; an array of data; a number
    (an elementwise name)      of `args`, which have the node's shape
    reduce                     combines the product of `args` over their trailing axes; `detail` says how
    take                       args[0][..., args[1], args[2]...]
    scatter                    writes args[1] over args[0], at places that `detail` and args[2:] give
    patchwork                  a base with boxes replaced; see `Patches`
    call                       a routine on whole, contiguous arrays
    """

    __slots__ = ("args", "detail", "graph", "id", "op", "shape")

    def __init__(self, graph: Graph, op: str, shape: Shape, args: tuple[View, ...], detail: Any) -> None:
        self.graph, self.op, self.shape, self.args, self.detail = graph, op, shape, args, detail
        self.id = graph.size
        graph.size += 1

    def whole(self) -> View:
        return View(self, self.shape, (0,) * len(self.shape), identity(len(self.shape)))

    def operands(self) -> Sequence[View]:
        if self.op != "patchwork":
            return self.args
        return [patch.value for patch in self.detail.visible()]


class View(NamedTuple):
    """Element i of the view is the node's element origin + sum(i[axis] * steps[axis])."""

    node: Node
    shape: Shape
    origin: Shape
    steps: Steps  # zeros along a broadcast axis, and along one of size 1

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def number(self) -> float | None:
        """The value of every element, if it is known and the same."""
        return self.node.detail if self.node.op == "literal" else None

    def varies(self, axis: int) -> bool:
        return any(self.steps[axis])

    def compose(self, shape: Shape, origin: Sequence[int], steps: Sequence[Sequence[int]]) -> View:
        """A view of this view, with `origin` and `steps` in this view's axes."""
        if not self.origin:
            return View(self.node, shape, (), ((),) * len(shape))
        still = (0,) * len(self.origin)
        moved = (self._moved(still, step) if n > 1 else still for n, step in zip(shape, steps, strict=True))
        return View(self.node, shape, self._moved(self.origin, origin), tuple(moved))

    def _moved(self, start: Shape, distances: Sequence[int]) -> Shape:
        for distance, step in zip(distances, self.steps, strict=True):
            if distance:
                start = tuple([at + distance * by for at, by in zip(start, step, strict=True)])
        return start

    def of(self, array: NDArray[Any]) -> NDArray[Any]:
        """The same view of an array that has the node's shape."""
        first: Any = (*(slice(at, at + 1) for at in self.origin), ...)
        strides = [dot(step, array.strides) for step in self.steps]
        return np.lib.stride_tricks.as_strided(array[first], self.shape, strides, writeable=False)


class Patch(NamedTuple):
    value: View  # with an axis for each of the node's
    start: Shape
    stride: Shape


class Patches:
    """Boxes written in turn, of which the first is the base and covers everything."""

    def __init__(self, written: tuple[Patch, ...], owner: NDArray[np.int32]) -> None:
        self.written = written
        self.owner = owner  # the last patch to write each element

    def visible(self) -> list[Patch]:
        return [self.written[index] for index in np.flatnonzero(self.counts())]

    def counts(self) -> NDArray[np.int64]:
        return np.bincount(self.owner.ravel(), minlength=len(self.written))


class Scalars(Patches):
    """A patch for each element. A Python loop makes thousands of these and only reads their elements."""

    def __init__(self, elements: Sequence[View], shape: Shape) -> None:
        self.elements, self._shape = elements, shape  # row-major

    @cached_property
    def written(self) -> tuple[Patch, ...]:  # type: ignore[override]
        ones, first = (1,) * len(self._shape), (0,) * len(self._shape)
        places = zip(self.elements, np.ndindex(self._shape), strict=True)
        patches = [Patch(unsqueezed(value, ones, ()), at, ones) for value, at in places]
        return (Patch(self.elements[0].node.graph.literal(0, self._shape), first, ones), *patches)

    @cached_property
    def owner(self) -> NDArray[np.int32]:  # type: ignore[override]
        return np.arange(1, len(self.elements) + 1, dtype=np.int32).reshape(self._shape)


class Graph:
    """Makes nodes, and gives the same node for the same computation."""

    def __init__(self) -> None:
        self.size = 0
        self._known: dict[Any, View] = {}

    def node(self, op: str, shape: Shape, args: tuple[View, ...] = (), detail: Any = None) -> View:
        key = (op, shape, args, detail)
        view = self._known.get(key)
        if view is None:
            view = self._known[key] = Node(self, op, shape, args, detail).whole()
        return view

    def declare(self, op: str, argument: View, value: View) -> None:
        """From now on, `op` of this argument is that value."""
        self._known.setdefault((op, argument.shape, (argument,), None), value)

    def literal(self, number: float, shape: Shape = ()) -> View:
        number = float(number)
        key = number or repr(number)  # 0.0 equals -0.0
        view = self._known.get(key)
        if view is None:
            view = self._known[key] = Node(self, "literal", (), (), number).whole()
        return View(view.node, shape, (), ((),) * len(shape)) if shape else view

    def constant(self, array: NDArray[Any]) -> View:
        if not array.size or (array == array.flat[0]).all() or array.size == 1:
            return self.literal(array.flat[0] if array.size else 0, array.shape)
        squeezed = array.squeeze()
        return unsqueezed(Node(self, "constant", squeezed.shape, (), squeezed).whole(), array.shape)


def unsqueezed(view: View, shape: Shape, axes: Sequence[int] | None = None) -> View:
    """The view laid along `axes` of `shape` (by default those not of size 1), broadcast over the rest."""
    if axes is None:
        axes = [axis for axis, size in enumerate(shape) if size != 1]
    steps = [(0,) * len(view.origin)] * len(shape)
    for axis, step in zip(axes, view.steps, strict=True):
        steps[axis] = step
    return View(view.node, shape, view.origin, tuple(steps))


def along(view: View, axes: Sequence[int]) -> View:
    """These axes, in this order, at the first index of the others."""
    return View(
        view.node, tuple([view.shape[a] for a in axes]), view.origin, tuple([view.steps[a] for a in axes])
    )


def squeezed(view: View) -> View:
    return (
        along(view, [axis for axis, size in enumerate(view.shape) if size != 1]) if 1 in view.shape else view
    )


@cache
def identity(rank: int) -> Steps:
    return tuple([(0,) * axis + (1,) + (0,) * (rank - axis - 1) for axis in range(rank)])


@lru_cache(maxsize=4096)
def row_major(shape: Shape) -> Shape:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def dot(left: Sequence[int], right: Sequence[int]) -> int:
    return sum([a * b for a, b in zip(left, right, strict=True)])


def in_order(roots: Sequence[View]) -> list[Node]:
    """The nodes that `roots` need, each after its operands and otherwise in the order of their making."""
    operands: dict[Node, list[Node]] = {}
    pending = [root.node for root in roots]
    while pending:
        node = pending.pop()
        if node not in operands:
            operands[node] = [view.node for view in node.operands()]
            pending += operands[node]
    ordered: dict[Node, None] = {}
    pending = sorted(operands, key=lambda node: -node.id)
    while pending:
        waiting = [operand for operand in operands[pending[-1]] if operand not in ordered]
        if waiting:
            pending += waiting
        else:
            ordered[pending.pop()] = None
    return list(ordered)
