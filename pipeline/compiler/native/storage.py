"""Where each node lives. An axis that stays within one fused loop needs no memory."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.compiler.graph.nodes import Node, Shape
from pipeline.compiler.native.operations import is_cheap
from pipeline.compiler.native.schedule import Loop, walk
from pipeline.compiler.native.statements import LANES, Access, Lowering, Statement


@dataclass(frozen=True)
class Layout:
    strides: Shape  # 0 along an axis that needs no memory
    size: int
    in_lanes: bool = False  # it holds one block of the outer loop, with the lanes side by side
    in_register: bool = False


_SCALAR = Layout((), 1, in_register=True)


def block_width(loop: Loop) -> int:
    """Several registers at once hide the wait for each result; too many would spill."""
    if loop.extent <= 4 * LANES:
        return loop.extent
    statements = [statement for statement, _ in walk(loop.body)]
    has_products = any(math.prod(statement.extents[1:]) > LANES for statement in statements)
    has_long_chains = not all(is_cheap(statement.op) for statement in statements)
    return 4 * LANES if has_products or has_long_chains else 2 * LANES


def plan_storage(body: Sequence[Statement | Loop], lowering: Lowering) -> dict[Node, Layout]:
    uses: dict[Node, list[tuple[Access, tuple[Loop, ...]]]] = defaultdict(list)
    writers: dict[Node, list[Statement]] = defaultdict(list)
    for statement, loops in walk(body):
        writers[statement.write.node].append(statement)
        for access in statement.accesses():
            if access.origin:
                uses[access.node].append((access, loops))
    widths = {loop: block_width(loop) for loop in body if isinstance(loop, Loop)}
    layouts = {}
    for node, statements in writers.items():
        pinned = node in lowering.pinned
        if not node.shape:
            layouts[node] = Layout((), 1) if pinned else _SCALAR
            continue
        transient = set() if pinned else _transient_axes(uses[node])
        strides, size = [0] * len(node.shape), widths[uses[node][0][1][0]] if transient else 1
        fastest = lowering.fastest_axis.get(node)
        for axis in sorted(set(range(len(node.shape))) - transient, key=lambda a: (a != fastest, -a)):
            strides[axis], size = size, size * node.shape[axis]
        simple = len(statements) == 1 and not statements[0].write.lookups
        in_register = simple and not pinned and not any(strides)
        layouts[node] = Layout(tuple(strides), size, bool(transient), in_register)
    return layouts


def _transient_axes(uses: Sequence[tuple[Access, tuple[Loop, ...]]]) -> set[int]:
    """The axes that every use indexes by the same shared loop, outermost first."""
    transient: set[int] = set()
    first, loops = uses[0]
    for level, loop in enumerate(loops):
        tied = first.tied_axes(level)
        for access, around in uses:
            if around[level : level + 1] != (loop,) or access.tied_axes(level) != tied:
                return transient
            if not tied or sum(map(bool, access.steps[level])) != len(tied):
                return transient
        transient.update(axis for axis, _, _ in tied)
    return transient
