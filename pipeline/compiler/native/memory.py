"""Loads and stores: turns a statement's accesses into addresses, and lays data out as the loops read them."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.compiler.graph.nodes import Node, Shape, View, dot, row_major
from pipeline.compiler.native.ir import FLOAT, INT, Function, Pointer, Value
from pipeline.compiler.native.statements import Access
from pipeline.compiler.native.storage import Layout
from pipeline.compiler.native.tiles import row_major_copy, tiled

OWN_FUNCTION, NEXT_CONTEXT, SWEEPER, _NUMBERS = range(4)  # the first slots of a function's context
_STACK_DOUBLES = 16_384
_WRITTEN_OUT = (0, 0.5, 1, 2, math.inf)  # other numbers may be data, and are read from the context


@dataclass(frozen=True)
class Cursor:
    """Where the loops around a statement stand."""

    indices: tuple[Value | int, ...] = ()  # the first is that of the block's first lane
    width: int = 1  # lanes in this block
    full_width: int = 1  # lanes in every block but the last

    def deeper(self, index: Value | int) -> "Cursor":
        return Cursor((*self.indices, index), self.width, self.full_width)


class Memory:
    """`slots` are the arrays and callbacks whose addresses the context holds, so the code holds no data."""

    def __init__(self, code: Function, layouts: dict[Node, Layout], context: Pointer) -> None:
        self.code, self.layouts, self._context = code, layouts, context
        self.slots: list[Any] = [None] * (_NUMBERS + 1)
        self.heap_doubles = 0
        self.places: dict[Any, Pointer] = {}
        self._registers: dict[Node, Value] = {}
        self._numbers: dict[bytes, int] = {}
        self._stack_doubles = 0

    def finished_slots(self) -> list[Any]:
        self.slots[_NUMBERS] = np.frombuffer(b"".join(self._numbers), np.float64)
        return self.slots

    def slot(self, item: Any, kind: str = FLOAT) -> Pointer:
        self.slots.append(item)
        return self.in_context(len(self.slots) - 1, kind)

    def in_context(self, slot: int, kind: str = FLOAT) -> Pointer:
        name = self.code.fresh("%c")
        self.code.allocations += [
            f"{name}.at = getelementptr ptr, {self._context}, i64 {slot}",
            f"{name} = load ptr, ptr {name}.at",
        ]
        return Pointer(self.code, name, kind)

    def allocate(self, count: int) -> Pointer:
        if count <= 16 or self._stack_doubles + count <= _STACK_DOUBLES:
            self._stack_doubles += count if count > 16 else 0
            return self.code.array(count)
        name = self.code.fresh("%h")
        self.code.allocations.append(f"{name} = getelementptr double, ptr %heap, i64 {self.heap_doubles}")
        self.heap_doubles += -(-count // 8) * 8
        return Pointer(self.code, name)

    def place(self, node: Node) -> Pointer:
        if node not in self.places:
            is_data = node.op == "constant"
            self.places[node] = (
                self.slot(row_major_copy(node.detail)) if is_data else self.allocate(self.layouts[node].size)
            )
        return self.places[node]

    def load(self, access: Access, extents: Shape, at: Cursor) -> Value:
        node = access.node
        if node in self._registers:
            return self._registers[node].splat(at.width)
        if node.op == "literal":
            return self._number(node.detail).splat(at.width)
        if node.op == "constant" and not access.lookups:
            start, across = self._tile(access, extents, at, np.float64)
        else:
            start, across = self._start(access, at)
        if not access.lookups and across in (0, 1):
            return start.load(at.width) if across else start.load().splat(at.width)
        return self.code.vector([lane.load() for lane in self._lanes(start, across, access, extents, at)])

    def store(self, access: Access, extents: Shape, at: Cursor, value: Value, *, add: bool = False) -> None:
        if self.layouts[access.node].in_register:
            self._registers[access.node] = value
            return
        start, across = self._start(access, at)
        if across == 1 and not access.lookups:
            start.store(start.load(at.width) + value if add else value)
            return
        for lane, place in enumerate(self._lanes(start, across, access, extents, at)):
            place.store(place.load() + value.lane(lane) if add else value.lane(lane))

    def offsets(self, access: Access, extents: Shape, at: Cursor) -> list[Value | int]:
        """Each lane's element, counted from the node's first."""
        strides = self._strides(access.node)
        first = _offset(
            dot(access.origin, strides), [dot(step, strides) for step in access.steps], at.indices
        )
        across = dot(access.steps[0], strides) if access.steps else 0
        return [first + moved for moved in self._moves(across, access, extents, at)]

    def _strides(self, node: Node) -> Shape:
        return self.layouts[node].strides if node in self.layouts else row_major(node.shape)

    def _start(self, access: Access, at: Cursor) -> tuple[Pointer, int]:
        """The first lane's address before lookups, and the distance from lane to lane."""
        node = access.node
        strides = self._strides(node)
        distances = [dot(step, strides) for step in access.steps]
        in_lanes = node in self.layouts and self.layouts[node].in_lanes
        start = self.place(node) + _offset(dot(access.origin, strides), distances, at.indices)
        return start, 1 if in_lanes else distances[0] if distances else 0

    def _lanes(
        self, start: Pointer, across: int, access: Access, extents: Shape, at: Cursor
    ) -> list[Pointer]:
        return [start + moved for moved in self._moves(across, access, extents, at)]

    def _moves(self, across: int, access: Access, extents: Shape, at: Cursor) -> list[Value | int]:
        moves: list[Any] = [lane * across for lane in range(at.width)]
        for step, index in access.lookups:
            stride = dot(step, self._strides(access.node))
            if index.node.op == "constant":
                start, varies = self._tile(index, extents, at, np.int32)
                looked_up = [start[lane * varies].cast("sext", INT) for lane in range(at.width)]
            else:
                values = self.load(index, extents, at)
                looked_up = [values.lane(lane).cast("fptosi", INT) for lane in range(at.width)]
            moves = [value * stride + moved for value, moved in zip(looked_up, moves, strict=True)]
        return moves

    def _tile(self, access: Access, extents: Shape, at: Cursor, dtype: Any) -> tuple[Pointer, int]:
        """Data copied into the order in which the loops read them: [block, inner loops..., lane]."""
        loops = [loop for loop, step in enumerate(access.steps) if any(step)]
        shape, steps = tuple(extents[loop] for loop in loops), tuple(access.steps[loop] for loop in loops)
        in_lanes = bool(loops) and loops[0] == 0
        width = at.full_width if in_lanes and len(loops) > 1 else 1
        key = (access.node, shape, access.origin, steps, width, dtype)
        if key not in self.places:
            data = View(access.node, shape, access.origin, steps).of(access.node.detail)
            self.places[key] = self.slot(tiled(data, width, dtype), FLOAT if dtype is np.float64 else "i32")
        distances = [stride * width for stride in row_major(shape)]
        if in_lanes:
            distances[0] //= width
        return self.places[key] + _offset(0, distances, [at.indices[loop] for loop in loops]), int(in_lanes)

    def _number(self, number: float) -> Value:
        if abs(number) in _WRITTEN_OUT:
            return self.code.constant(number)
        if _NUMBERS not in self.places:
            self.places[_NUMBERS] = self.in_context(_NUMBERS)
        place = self.places[_NUMBERS] + self._numbers.setdefault(struct.pack("d", number), len(self._numbers))
        return self.code.value(f"load double, {place}, !invariant.load !{{}}", FLOAT)


def _offset(origin: int, distances: Sequence[int], indices: Sequence[Value | int]) -> Value | int:
    total: Any = origin
    for distance, index in sorted(
        zip(distances, indices, strict=True), key=lambda pair: isinstance(pair[1], Value)
    ):
        if distance:
            term = index * distance if distance != 1 else index
            total = term if isinstance(total, int) and not total else term + total
    return total
