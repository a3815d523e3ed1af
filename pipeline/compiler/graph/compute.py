"""The primitives that compute: elementwise maps, reductions, indexing by arrays, and routines."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.compiler.graph import views
from pipeline.compiler.graph.nodes import Shape, View, along, identity, squeezed, unsqueezed
from pipeline.compiler.graph.views import Region, broadcast, element, elements, indices, is_small

NEUTRAL = {"add": 0.0, "mul": 1.0, "max": -math.inf, "min": math.inf}
_FOLDED: dict[str, Any] = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "neg": operator.neg}
_common_shape = functools.lru_cache(maxsize=4096)(np.broadcast_shapes)
_NUMPY_REDUCTIONS: dict[str, Any] = {"add": np.sum, "mul": np.prod, "max": np.max, "min": np.min}


def elementwise(op: str, *args: View) -> View:
    shape = args[0].shape
    if any(arg.shape != shape for arg in args):
        shape = _common_shape(*[arg.shape for arg in args])
        args = tuple([broadcast(arg, shape) for arg in args])
    graph = args[0].node.graph
    if 0 in shape:
        return graph.literal(0, shape)
    if simpler := _simplified(op, args):
        return broadcast(simpler, shape)
    if not shape:
        return graph.node(op, (), args)
    axes = [axis for axis in range(len(shape)) if any(arg.varies(axis) for arg in args)]
    args = tuple([along(arg, axes) for arg in args])
    inner = args[0].shape
    if is_small(inner):
        scalars = [
            _simplified(op, each) or graph.node(op, (), each)
            for each in zip(*map(elements, args), strict=True)
        ]
        result = views.pack(graph, inner, scalars)
    else:
        result = (op == "add" and _sparse_sum(*args)) or graph.node(op, inner, args)
    return unsqueezed(result, shape, axes)


def _simplified(op: str, args: tuple[View, ...]) -> View | None:
    """Only what holds for infinities and NaNs too: x * 0 is not 0."""
    first, last = args[0], args[-1]
    left, right = first.number, last.number
    if op == "neg" and first.node.op == "neg":
        return operand(first, 0)
    if left is None and right is None:
        return None
    if op in _FOLDED and left is not None and right is not None:
        return first.node.graph.literal(_FOLDED[op](*(arg.number for arg in args)))
    if op == "where" and left is not None:
        return args[1] if left else last
    if (op, right) in (("add", 0), ("sub", 0), ("mul", 1), ("div", 1), ("and", 1), ("or", 0)):
        return first
    if (op, left) in (("add", 0), ("mul", 1), ("and", 1), ("or", 0)):
        return last
    if op == "mul" and -1 in (left, right):
        return elementwise("neg", last if left == -1 else first)
    return None


def declare(op: str, argument: View, value: View) -> None:
    """Says that `op` of the argument, should anything ask for it, is a value that is cheaper to compute."""
    axes = [axis for axis in range(len(argument.shape)) if argument.varies(axis)]
    if any(value.varies(axis) and axis not in axes for axis in range(len(value.shape))):
        return
    argument, value = along(argument, axes), along(value, axes)
    small = is_small(argument.shape)
    for pair in zip(elements(argument), elements(value), strict=True) if small else [(argument, value)]:
        argument.node.graph.declare(op, *pair)


def operand(view: View, position: int) -> View:
    """An operand of an elementwise node, seen through a view of that node."""
    return views.resolve(view.node.args[position].compose(view.shape, view.origin, view.steps))


def _sparse_sum(left: View, right: View) -> View | None:
    """The gradient of x[t] is zero but for one box. Adding only that keeps a loop over t linear in time."""
    candidates = [
        (np.count_nonzero(sparse.node.detail.owner), position)
        for position, sparse in enumerate((left, right))
        if sparse.node.op == "patchwork" and sparse.node.detail.written[0].value.number == 0
        if sparse == sparse.node.whole()
    ]
    if not candidates or min(candidates)[0] > left.size / 2:
        return None
    dense, sparse = (left, right) if min(candidates)[1] else (right, left)
    patches = sparse.node.detail
    regions = [views.region_of(patch) for patch in patches.visible()[1:]]
    sums = [elementwise("add", views.read(dense, region), views.read(sparse, region)) for region in regions]
    return views.overwrite(dense, list(zip(regions, sums, strict=True)))


def reduce(op: str, factors: Sequence[View], kept: int) -> View:
    """Combines the product of one or two views, of one shape, over all but their first `kept` axes."""
    graph, full = factors[0].node.graph, factors[0].shape
    shape = full[:kept]
    if 0 in full:
        return graph.literal(NEUTRAL[op], shape)
    varying = [axis for axis in range(len(full)) if any(factor.varies(axis) for factor in factors)]
    outer = [axis for axis in varying if axis < kept]
    inner = varying[len(outer) :] if op != "mul" else [a for a in range(kept, len(full)) if full[a] > 1]
    args = tuple(along(factor, outer + inner) for factor in factors)
    result = _reduce(op, args, len(outer))
    if op == "add":
        repeats = math.prod(full[kept:]) // math.prod(full[axis] for axis in inner)
        result = elementwise("mul", result, graph.literal(repeats))
    return unsqueezed(result, shape, outer)


def _reduce(op: str, args: tuple[View, ...], kept: int) -> View:
    graph, full = args[0].node.graph, args[0].shape
    if len(full) == kept:
        return product(args)
    if len(args) == 1 and args[0].node.op == "constant":
        data = args[0].of(args[0].node.detail)
        with np.errstate(all="ignore"):
            return graph.constant(np.asarray(_NUMPY_REDUCTIONS[op](data, tuple(range(kept, len(full))))))
    if not (is_small(full[:kept]) and is_small(full[kept:]) and math.prod(full) <= 32):
        return graph.node("reduce", full[:kept], args, op)
    terms, count = [product(each) for each in zip(*map(elements, args), strict=True)], math.prod(full[kept:])
    combine = functools.partial(elementwise, op)
    results = [
        functools.reduce(combine, terms[first : first + count]) for first in range(0, len(terms), count)
    ]
    return views.pack(graph, full[:kept], results)


def product(factors: Sequence[View]) -> View:
    return functools.reduce(functools.partial(elementwise, "mul"), factors)


def take(table: View, places: Sequence[View]) -> View:
    """result[i] = table[i, places[0][i], places[1][i]...]. The places must lie within the table."""
    graph, shape = table.node.graph, places[0].shape
    rank = len(shape)
    if 0 in shape:
        return graph.literal(0, shape)
    if region := _as_region(shape, places):
        return views.read(table, region)
    if not any(table.varies(axis) for axis in range(rank, len(table.shape))):
        return along(table, range(rank))
    axes = [axis for axis in range(rank) if any(view.varies(axis) for view in (table, *places))]
    table = along(table, [*axes, *range(rank, len(table.shape))])
    places = [along(place, axes) for place in places]
    inner = places[0].shape
    if inner and is_small(inner):
        lookups = identity(len(table.shape))[len(axes) :]
        scalars = [
            take(
                views.read(table, Region(table.shape[len(axes) :], index + (0,) * len(places), lookups)),
                [element(place, index) for place in places],
            )
            for index in indices(inner)
        ]
        return unsqueezed(views.pack(graph, inner, scalars), shape, axes)
    return unsqueezed(graph.node("take", inner, (table, *places)), shape, axes)


def _as_region(shape: Shape, places: Sequence[View]) -> Region | None:
    """Known places that rise evenly, such as a plate's arange, are a view and need no lookup."""
    rank = len(shape)
    origin, steps = [0] * rank, [list(step) for step in identity(rank)]
    for place in places:
        if place.number is not None:
            first, rises = int(place.number), [0] * rank
        elif place.node.op == "constant":
            data = place.of(place.node.detail).astype(np.int64)
            differences = [np.diff(data, axis=axis) for axis in range(rank)]
            if any(part.size and (part != part.flat[0]).any() for part in differences):
                return None
            first, rises = int(data.flat[0]), [int(part.flat[0]) if part.size else 0 for part in differences]
        else:
            return None
        origin.append(first)
        for step, rise in zip(steps, rises, strict=True):
            step.append(rise)
    return Region(shape, tuple(origin), tuple(map(tuple, steps)))


def scatter(whole: View, region: Region, places: dict[int, View], value: View, *, add: bool) -> View:
    """Writes or adds value[i] at the region's place i, moved along some axes by places[axis][i]."""
    graph = whole.node.graph
    if 0 in region.shape:
        return whole
    axes = [axis for axis, size in enumerate(whole.shape) if size != 1]
    loops = [axis for axis, size in enumerate(region.shape) if size != 1]
    inner = Region(
        tuple(region.shape[loop] for loop in loops),
        tuple(region.origin[axis] for axis in axes),
        tuple(tuple(region.steps[loop][axis] for axis in axes) for loop in loops),
    )
    moved = [axis for axis in places if axis in axes]
    operands = [along(broadcast(view, region.shape), loops) for view in (value, *(places[a] for a in moved))]
    base = squeezed(whole)
    if not axes:
        last = element(operands[0], tuple(size - 1 for size in inner.shape))
        result = reduce("add", operands[:1], 0) if add else last
    else:
        detail = ("add" if add else "set", inner, tuple(axes.index(axis) for axis in moved))
        start = graph.literal(0, base.shape) if add else base
        result = graph.node("scatter", base.shape, (start, *operands), detail)
    return unsqueezed(elementwise("add", base, result) if add else result, whole.shape, axes)


def call(
    routine: Any, args: Sequence[View], sizes: Sequence[int], shape: Shape, stream: int | None = None
) -> View:
    """Runs a routine on row-major arrays. One that draws random numbers has its own `stream` of them."""
    graph = args[0].node.graph
    if 0 in shape:
        return graph.literal(0, shape)
    operands = []
    for arg in map(squeezed, args):
        whole = arg == arg.node.whole() and arg.shape and arg.node.op != "constant"
        operands.append(arg if whole else graph.node("copy", arg.shape, (arg,)))
    inner = tuple(size for size in shape if size != 1)
    return unsqueezed(graph.node("call", inner, tuple(operands), (routine, tuple(sizes), stream)), shape)
