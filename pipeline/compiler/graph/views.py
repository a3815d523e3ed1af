"""Reading and writing parts of a tensor by index arithmetic, seeing through earlier writes."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.compiler.graph.nodes import (
    Graph,
    Node,
    Patch,
    Patches,
    Scalars,
    Shape,
    Steps,
    View,
    along,
    dot,
    identity,
    row_major,
    squeezed,
    unsqueezed,
)


class Region(NamedTuple):
    """Places in a tensor: place i is origin + sum(i[axis] * steps[axis])."""

    shape: Shape
    origin: Shape
    steps: Steps


def is_small(shape: Shape) -> bool:
    """Whether to work element by element, which leaves no loop and no array in the code."""
    return max(shape, default=0) <= 4 and math.prod(shape) <= 16


def indices(shape: Shape) -> Iterator[Shape]:
    return itertools.product(*map(range, shape))


def read(view: View, region: Region) -> View:
    if 0 in region.shape:
        return view.node.graph.literal(0, region.shape)
    return resolve(view.compose(*region))


def element(view: View, index: Shape) -> View:
    return resolve(view.compose((), index, ()))


def elements(view: View) -> Sequence[View]:
    """All of a small view, in row-major order."""
    node = view.node
    if not node.shape:
        return [View(node, (), (), ())] * view.size
    if isinstance(node.detail, Scalars):
        return [
            node.detail.elements[at] for at in _positions(node.shape, view.shape, view.origin, view.steps)
        ]
    return [element(view, index) for index in indices(view.shape)]


@functools.lru_cache(maxsize=4096)
def _positions(layout: Shape, shape: Shape, origin: Shape, steps: Steps) -> list[int]:
    strides = row_major(layout)
    distances = [dot(step, strides) for step in steps]
    return [dot(origin, strides) + dot(index, distances) for index in indices(shape)]


def resolve(view: View) -> View:
    """Where a view lies within one patch, that patch's own value; where it is one datum, that number."""
    while view.node.op == "patchwork":
        patches = view.node.detail
        if isinstance(patches, Scalars):
            if any(map(any, view.steps)):
                break
            return broadcast(patches.elements[dot(view.origin, row_major(view.node.shape))], view.shape)
        owner = patches.owner[view.origin]
        if any(map(any, view.steps)) and (view.of(patches.owner) != owner).any():
            break
        value, start, stride = patches.written[owner]
        origin = [(at - first) // by for at, first, by in zip(view.origin, start, stride, strict=True)]
        steps = [[far // by for far, by in zip(step, stride, strict=True)] for step in view.steps]
        view = value.compose(view.shape, origin, steps)
    if view.node.op == "constant" and not any(map(any, view.steps)):
        return view.node.graph.literal(view.node.detail[view.origin], view.shape)
    return view


def broadcast(view: View, shape: Shape) -> View:
    if view.shape == shape:
        return view
    still = ((0,) * len(view.origin),) * (len(shape) - len(view.shape))
    return View(view.node, shape, view.origin, still + view.steps)


def span(shape: Shape, axis: int, start: int, count: int, step: int = 1) -> Region:
    """`count` indices along one axis, and all of the others."""
    steps = list(identity(len(shape)))
    unit = steps[axis]
    steps[axis] = tuple(step * one for one in unit)
    return Region(replaced(shape, axis, count), tuple(start * one for one in unit), tuple(steps))


def replaced(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


@functools.lru_cache(maxsize=4096)
def locate(layout: Shape, layout_strides: Shape, shape: Shape, strides: Shape, offset: int) -> Region | None:
    """A strided window on the memory of a dense tensor, as a region of it; None if it wraps round an axis."""
    axes = sorted((a for a in range(len(layout)) if layout[a] > 1), key=lambda a: -layout_strides[a])

    def split(distance: int) -> Shape:
        index = [0] * len(layout)
        for axis in axes:
            index[axis], distance = divmod(distance, layout_strides[axis])
        return tuple(index)

    origin = split(offset)
    steps = tuple([split(stride if size > 1 else 0) for size, stride in zip(shape, strides, strict=True)])
    for axis in axes:
        if (
            origin[axis] + sum([(n - 1) * step[axis] for n, step in zip(shape, steps, strict=True)])
            >= layout[axis]
        ):
            return None
    return Region(shape, origin, steps)


def reshape(view: View, shape: Shape) -> View:
    if view.shape == shape:
        return view
    if not view.size:
        return view.node.graph.literal(0, shape)
    region = locate(view.shape, row_major(view.shape), shape, row_major(shape), 0)
    return view.compose(*region) if region else reshape(flatten(view), shape)


def flatten(view: View) -> View:
    graph, size, view = view.node.graph, view.size, squeezed(view)
    if len(view.shape) <= 1 or not size:
        return reshape(view, (size,))
    strides, unit = row_major(view.shape), view.steps[-1]
    if all(
        step == tuple(stride * by for by in unit) for step, stride in zip(view.steps, strides, strict=True)
    ):
        return View(view.node, (size,), view.origin, (unit,))
    if view.node.op == "constant":
        return graph.constant(view.of(view.node.detail).ravel())
    if is_small(view.shape):
        return pack(graph, (size,), elements(view))
    everywhere = Region(view.shape, (0,), tuple((stride,) for stride in strides))
    return graph.node("scatter", (size,), (graph.literal(0, (size,)), view), ("fill", everywhere, ()))


def pack(graph: Graph, shape: Shape, elements: Sequence[View]) -> View:
    """A tensor of these scalars, in row-major order."""
    if len(set(elements)) == 1:
        return broadcast(elements[0], shape)
    inner = tuple([size for size in shape if size != 1])
    return unsqueezed(Node(graph, "patchwork", inner, (), Scalars(elements, inner)).whole(), shape)


def overwrite(whole: View, writes: Sequence[tuple[Region, View]]) -> View:
    """`whole` with each value written over its region in turn."""
    axes = [axis for axis, size in enumerate(whole.shape) if size != 1]
    result, boxes = along(whole, axes), []
    for region, value in writes:
        if 0 in region.shape:
            continue
        inner = Region(
            region.shape, _pick(region.origin, axes), tuple([_pick(s, axes) for s in region.steps])
        )
        value = broadcast(value, region.shape)
        if patch := _as_patch(inner, value):
            boxes += _in_pieces(patch)
        else:
            result, boxes = _scatter_over(_patched(result, boxes), inner, value), []
    return unsqueezed(_patched(result, boxes), whole.shape, axes)


def _pick(index: Shape, axes: Sequence[int]) -> Shape:
    return tuple([index[axis] for axis in axes])


def _as_patch(region: Region, value: View) -> Patch | None:
    """None unless the region is a box: a diagonal is not."""
    rank = len(region.origin)
    shape, stride, steps = [1] * rank, [1] * rank, [(0,) * len(value.origin)] * rank
    for size, step, value_step in zip(region.shape, region.steps, value.steps, strict=True):
        if size > 1:
            moved = [axis for axis in range(rank) if step[axis]]
            if len(moved) != 1 or shape[moved[0]] > 1:
                return None
            (axis,) = moved
            shape[axis], stride[axis], steps[axis] = size, step[axis], value_step
    return Patch(View(value.node, tuple(shape), value.origin, tuple(steps)), region.origin, tuple(stride))


def _in_pieces(patch: Patch) -> list[Patch]:
    """A patch of a few scalars as those scalars, so that no array holds them in between."""
    value, start, stride = patch
    if value.node.op != "patchwork" or not is_small(value.shape):
        return [patch]
    ones = (1,) * len(start)
    return [
        Patch(
            broadcast(element(value, index), ones),
            tuple([first + at * by for first, at, by in zip(start, index, stride, strict=True)]),
            ones,
        )
        for index in indices(value.shape)
    ]


def _patched(whole: View, boxes: list[Patch]) -> View:
    if not boxes:
        return whole
    if boxes[-1].value.shape == whole.shape:
        return boxes[-1].value
    rank = len(whole.shape)
    if whole.node.op == "patchwork" and whole == whole.node.whole():
        written, owner = whole.node.detail.written, whole.node.detail.owner.copy()
    else:
        written, owner = (Patch(whole, (0,) * rank, (1,) * rank),), np.zeros(whole.shape, np.int32)
    for number, (value, start, stride) in enumerate(boxes, len(written)):
        box = [slice(at, at + n * by, by) for at, n, by in zip(start, value.shape, stride, strict=True)]
        owner[tuple(box)] = number
    return Node(whole.node.graph, "patchwork", whole.shape, (), Patches((*written, *boxes), owner)).whole()


def _scatter_over(whole: View, region: Region, value: View) -> View:
    if not is_small(region.shape):
        return whole.node.graph.node("scatter", whole.shape, (whole, value), ("set", region, ()))
    ones, by_axis = (1,) * len(whole.shape), list(zip(*region.steps, strict=True))
    boxes = []
    for index in indices(region.shape):
        place = tuple(at + dot(index, steps) for at, steps in zip(region.origin, by_axis, strict=True))
        boxes.append(Patch(broadcast(element(value, index), ones), place, ones))
    return _patched(whole, boxes)


def region_of(patch: Patch) -> Region:
    steps = [
        tuple([by * one for one in unit])
        for by, unit in zip(patch.stride, identity(len(patch.start)), strict=True)
    ]
    return Region(patch.value.shape, patch.start, tuple(steps))


def concatenate(graph: Graph, parts: Sequence[View], axis: int, shape: Shape) -> View:
    writes, start = [], 0
    for part in parts:
        if part.size:
            writes.append((span(shape, axis, start, part.shape[axis]), part))
            start += part.shape[axis]
    return overwrite(graph.literal(0, shape), writes)
