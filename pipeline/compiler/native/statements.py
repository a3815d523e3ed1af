"""Each node as statements: a nest of loops that reads some arrays and writes one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pipeline.compiler.graph.nodes import Node, Shape, Steps, View, identity
from pipeline.compiler.graph.views import region_of

LANES = 4  # doubles in a vector register, and partial sums in a reduction
_SOURCES = ("input", "constant", "literal")


class Access(NamedTuple):
    """The element origin + sum(loop index * step) + sum(looked-up index * step) of a node."""

    node: Node
    origin: Shape
    steps: Steps
    lookups: tuple[tuple[Shape, Access], ...] = ()

    def reordered(self, order: Sequence[int]) -> Access:
        lookups = tuple((step, index.reordered(order)) for step, index in self.lookups)
        return Access(self.node, self.origin, tuple([self.steps[axis] for axis in order]), lookups)

    def tied_axes(self, level: int) -> frozenset[tuple[int, int, int]]:
        """The node's axes that follow this loop and nothing else, each with its origin and step."""
        others = [*self.steps[:level], *self.steps[level + 1 :], *(step for step, _ in self.lookups)]
        return frozenset(
            (axis, self.origin[axis], by)
            for axis, by in enumerate(self.steps[level])
            if by and not any(step[axis] for step in others)
        )


@dataclass(eq=False)
class Statement:
    """write = op(*reads) for every index of the loops. The outermost loop runs in vector lanes."""

    op: str
    extents: Shape
    reads: tuple[Access, ...]
    write: Access
    combine: str | None = None  # how results that land on one element are combined
    in_lanes: bool = False  # each lane combines into its own copy, and the copies are joined at the end
    shared_loops: int = 0  # the loops past these are a reduction of its own, and fuse with nothing
    after: list[tuple[Statement, Access]] = field(default_factory=list)  # and how it touches what they wrote

    def accesses(self) -> list[Access]:
        direct = [*self.reads, self.write]
        return direct + [index for access in direct for _, index in access.lookups]


class Lowering:
    def __init__(self, nodes: Sequence[Node], result: Node) -> None:
        self.statements: list[Statement] = []
        calls = [node for node in nodes if node.op == "call"]
        # These need all their elements in memory, in row-major order.
        self.pinned = {result, *calls, *(arg.node for node in calls for arg in node.args)}
        self.fastest_axis: dict[Node, int] = {}  # the one that is contiguous in memory; by default the last
        self._writers: dict[Node, list[Statement]] = {}
        for node in nodes:
            if node.op not in _SOURCES and 0 not in node.shape:
                self._writers[node] = []
                self._lower(node)

    def _lower(self, node: Node) -> None:
        whole = Access(node, (0,) * len(node.shape), identity(len(node.shape)))
        reads = [_access(arg) for arg in node.args]
        if node.op == "call":
            self._add(
                Statement(
                    "call", (), tuple(read._replace(steps=()) for read in reads), whole._replace(steps=())
                )
            )
        elif node.op == "reduce":
            extents = node.args[0].shape
            still = ((0,) * len(node.shape),) * (len(extents) - len(node.shape))
            op = "copy" if len(reads) == 1 else "mul"
            op, combine = ("log", "add") if node.detail == "add_logs" else (op, node.detail)
            self._add(
                Statement(op, extents, tuple(reads), whole._replace(steps=whole.steps + still), combine)
            )
        elif node.op == "take":
            table, rank = reads[0], len(node.shape)
            lookups = tuple(zip(table.steps[rank:], reads[1:], strict=True))
            self._add(
                Statement(
                    "copy",
                    node.shape,
                    (Access(table.node, table.origin, table.steps[:rank], lookups),),
                    whole,
                )
            )
        elif node.op == "scatter":
            self._lower_scatter(node, reads, whole)
        elif node.op == "patchwork":
            self._lower_patchwork(node)
        else:
            self._add(Statement(node.op, node.shape, tuple(reads), whole))

    def _lower_scatter(self, node: Node, reads: list[Access], whole: Access) -> None:
        how, region, moved = node.detail
        lookups = tuple(
            (identity(len(node.shape))[axis], index) for axis, index in zip(moved, reads[2:], strict=True)
        )
        target = Access(node, region.origin, region.steps, lookups)
        statement = Statement("copy", region.shape, (reads[1],), target, "add" if how == "add" else None)
        # Rows sorted by group would each wait for the sum before them, unless each lane keeps its own.
        if how == "add" and moved and LANES * math.prod(node.shape) <= math.prod(region.shape):
            statement.in_lanes = True
            self.pinned.add(node)
        self._lay_along_longest_axis(node)
        fill = (
            []
            if how == "fill" or statement.in_lanes
            else [self._add(Statement("copy", node.shape, (reads[0],), whole))]
        )
        self._add(statement, over=fill)

    def _lower_patchwork(self, node: Node) -> None:
        self._lay_along_longest_axis(node)
        partly_hidden: list[Statement] = []
        for patch, count in zip(node.detail.written, node.detail.counts().tolist(), strict=True):
            if count:
                region = region_of(patch)
                loops = [axis for axis, size in enumerate(region.shape) if size > 1]
                read, write = _access(patch.value), Access(node, region.origin, region.steps)
                extents = tuple([region.shape[axis] for axis in loops])
                statement = Statement("copy", extents, (read.reordered(loops),), write.reordered(loops))
                self._add(statement, over=partly_hidden)
                if count < patch.value.size:
                    partly_hidden.append(statement)

    def _lay_along_longest_axis(self, node: Node) -> None:
        if node not in self.pinned:
            self.fastest_axis[node] = max(reversed(range(len(node.shape))), key=node.shape.__getitem__)

    def _add(self, statement: Statement, over: Sequence[Statement] = ()) -> Statement:
        if statement.extents:
            self._order_loops(statement)
        for access in statement.accesses():
            if access is not statement.write:
                statement.after += [(writer, access) for writer in self._writers.get(access.node, ())]
        statement.after += [(writer, statement.write) for writer in over]
        self._writers[statement.write.node].append(statement)
        self.statements.append(statement)
        return statement

    def _order_loops(self, statement: Statement) -> None:
        extents, node = statement.extents, statement.write.node
        reduced = [node.op == "reduce" and not any(step) for step in statement.write.steps]
        if len(extents) > 1:
            # The longest axis is the data's rows: sharing it as the outer loop is what lets statements fuse.
            candidates = [axis for axis in reversed(range(len(extents))) if 2 * extents[axis] > max(extents)]
            first = min(candidates, key=lambda axis: self._vector_cost(statement, axis, reduced[axis]))
            rest = sorted(
                set(range(len(extents))) - {first}, key=lambda axis: (reduced[axis], -extents[axis], -axis)
            )
            order = [first, *rest]
            statement.extents = tuple([extents[axis] for axis in order])
            statement.reads = tuple([read.reordered(order) for read in statement.reads])
            statement.write = statement.write.reordered(order)
            reduced = [reduced[axis] for axis in order]
        if reduced[0]:
            statement.in_lanes = True
            if node.shape:
                self.pinned.add(node)
        statement.shared_loops = len(extents) if reduced[0] else reduced.count(False)
        if node.shape and node not in self.pinned and node not in self.fastest_axis:
            self.fastest_axis[node] = statement.write.steps[0].index(1)

    def _vector_cost(self, statement: Statement, axis: int, reduced: bool) -> float:
        """Loads and stores per element, were this axis in the lanes."""
        cost = 2.0 if reduced else 0.0
        for access in (*statement.reads, statement.write):
            node, step = access.node, access.steps[axis]
            laid_out = node.op == "input" or node in self.pinned or node in self.fastest_axis
            contiguous = any(step) and step == identity(len(step))[self.fastest_axis.get(node, -1)]
            cost += 1 if contiguous or not any(step) or not laid_out else LANES
        return cost * math.ceil(statement.extents[axis] / LANES) / statement.extents[axis]


def _access(view: View) -> Access:
    return Access(view.node, view.origin, view.steps)
