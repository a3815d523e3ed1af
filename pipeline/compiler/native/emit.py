"""A graph as one LLVM function: int32 evaluate(context, point, result, seed)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pipeline.compiler.graph.compute import NEUTRAL
from pipeline.compiler.graph.nodes import View, in_order
from pipeline.compiler.native import operations
from pipeline.compiler.native.costs import cost_of
from pipeline.compiler.native.ir import FLOAT, INT, Function, Module, Pointer, Value
from pipeline.compiler.native.memory import NEXT_CONTEXT, OWN_FUNCTION, SWEEPER, Cursor, Memory
from pipeline.compiler.native.random import RANDOM_ROUTINES, stream_seed
from pipeline.compiler.native.routines import ROUTINES
from pipeline.compiler.native.schedule import Loop, schedule, walk
from pipeline.compiler.native.statements import LANES, Access, Lowering, Statement
from pipeline.compiler.native.storage import block_width, plan_storage
from pipeline.compiler.native.sweeps import Sweep, plan_sweep, write_sweep

ENTRY = "evaluate"
OUT_OF_MEMORY = 2
_UNROLLED = 4  # inner iterations that are written out


@dataclass(frozen=True)
class Program:
    module: Module
    slots: list[Any]
    cost: float  # nanoseconds, roughly
    swept_cost: float  # the part of that in loops that need a Sweeper


def emit(result: View, on_path: View, in_domain: View) -> Program:
    """Off the path, the function hands over to the next in its context. Outside the domain it gives NaNs."""
    nodes = in_order([result, on_path, in_domain])
    lowering = Lowering(nodes, result.node)
    body = schedule(lowering.statements)

    module = Module()
    code = module.define(ENTRY, "i32", ["ptr", "ptr noalias", "ptr noalias", INT], "")
    context, point, out, seed = (
        Pointer(code, "%a0", "ptr"),
        Pointer(code, "%a1"),
        Pointer(code, "%a2"),
        Value(code, "%a3", INT),
    )
    memory = Memory(code, plan_storage(body, lowering), context)
    memory.places |= {node: point for node in nodes if node.op == "input"} | {result.node: out}
    writer = _Writer(code, memory, seed)
    for item in body:
        writer.write_outermost(item)
        code.cut_if_long()

    stays, is_valid = (
        memory.load(Access(flag.node, flag.origin, ()), (), Cursor()) for flag in (on_path, in_domain)
    )
    if memory.heap_doubles:
        _add_heap(code, memory.heap_doubles)
    with code.when(stays.eq(0.0)):
        following = Pointer(code, context[NEXT_CONTEXT].name, "ptr")
        function = Pointer(code, following[OWN_FUNCTION].name)
        code.finish(code.call(function, [following, point, out, seed], "i32"))
    with code.when(is_valid.eq(0.0)), code.loop(result.size) as i:
        out[i] = math.nan
    code.finish(code.constant(0, "i32"))
    return Program(module, memory.finished_slots(), sum(map(cost_of, lowering.statements)), writer.swept_cost)


def _add_heap(code: Function, doubles: int) -> None:
    """One block for the arrays that are too large for the stack, freed where the statements end."""
    code.module.declare("malloc", "ptr", [INT])
    code.allocations[:0] = [
        f"%block = call ptr @malloc(i64 {8 * doubles + 64})",
        "%beyond = getelementptr i8, ptr %block, i64 63",
        "%heap = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 -64)",
    ]
    code.module.declare("llvm.ptrmask.p0.i64", "ptr", ["ptr", INT])
    code.call("free", [Pointer(code, "%block")])
    code.lines[:0] = ["%failed = icmp eq ptr %block, null", "br i1 %failed, label %full, label %go", "full:"]
    code.lines[3:3] = [f"ret i32 {OUT_OF_MEMORY}", "go:"]


class _Writer:
    def __init__(self, code: Function, memory: Memory, seed: Value) -> None:
        self.code, self.memory, self.seed = code, memory, seed
        self._partials: dict[Statement, Pointer] = {}
        self._repeats = False
        self.swept_cost = 0.0

    def write_outermost(self, item: Statement | Loop) -> None:
        if isinstance(item, Statement):
            self._write([item], Cursor())
            return
        reductions = [statement for statement, _ in walk(item.body) if statement.in_lanes]
        sweep = plan_sweep(item, self.memory.layouts)
        for statement in reductions:
            self._partials[statement] = self.memory.allocate(
                _sums(statement) * (sweep.chunks if sweep else 1)
            )
        width = block_width(item)
        whole = item.extent - item.extent % width
        if sweep:
            self._write_sweep(item, sweep, reductions, whole)
        else:
            self._write_blocks(item, reductions, 0, whole)
        if whole < item.extent:
            self._write(item.body, Cursor((whole,), item.extent - whole, width))
        for statement in reductions:
            self._join_partials(statement)

    def _write_blocks(
        self, loop: Loop, reductions: list[Statement], start: Value | int, stop: Value | int
    ) -> None:
        for statement in reductions:
            self._clear_partials(statement)
        width = block_width(loop)
        if stop == width:
            self._write(loop.body, Cursor((0,), width, width))
            return
        with self.code.loop(stop, start, width) as first:
            self._repeats = True
            self._write(loop.body, Cursor((first,), width, width))
            self._repeats = False

    def _write_sweep(self, loop: Loop, sweep: Sweep, reductions: list[Statement], whole: int) -> None:
        """Leaves the sums over all chunks in the first chunk's partials."""
        code, memory, partials = self.code, self.memory, self._partials
        for node in sweep.shared:
            memory.place(node)

        def write_chunk(chunk: Value) -> None:
            memory.places |= {node: code.array(memory.layouts[node].size) for node in sweep.private}
            self._partials = {s: partials[s] + chunk * _sums(s) for s in reductions}
            stop = (chunk + 1) * sweep.rows
            self._write_blocks(loop, reductions, chunk * sweep.rows, (stop < whole).select(stop, whole))
            self._partials = partials

        write_sweep(code, sweep, memory.in_context(SWEEPER), write_chunk)
        self.swept_cost += sweep.cost
        for statement in reductions:
            with code.loop(sweep.chunks, 1) as chunk, code.loop(_sums(statement), 0, LANES) as i:
                total = partials[statement] + i
                terms = [total.load(LANES), (total + chunk * _sums(statement)).load(LANES)]
                total.store(operations.compute(str(statement.combine), terms))

    def _write(self, body: Sequence[Statement | Loop], at: Cursor) -> None:
        for item in body:
            if isinstance(item, Loop):
                self._iterate(item.extent, at, lambda inner: self._write(item.body, inner))  # noqa: B023
            elif item.op == "call":
                self._call(item)
            elif item.in_lanes:
                self._add_to_partials(item, at)
            elif item.shared_loops < len(item.extents):
                self._reduce_inner_loops(item, at)
            else:
                self.memory.store(
                    item.write, item.extents, at, self._value(item, at), add=item.combine == "add"
                )

    def _iterate(self, extent: int, at: Cursor, write: Callable[[Cursor], None]) -> None:
        if extent <= _UNROLLED:
            for index in range(extent):
                write(at.deeper(index))
        else:
            with self.code.loop(extent) as variable:
                write(at.deeper(variable))

    def _operands(self, statement: Statement, at: Cursor) -> list[Value]:
        return [self.memory.load(read, statement.extents, at) for read in statement.reads]

    def _value(self, statement: Statement, at: Cursor) -> Value:
        return operations.compute(statement.op, self._operands(statement, at), inline=self._repeats)

    def _reduce_inner_loops(self, statement: Statement, at: Cursor) -> None:
        combine = str(statement.combine)
        total = self.code.variable(self.code.constant(NEUTRAL[combine], FLOAT, at.width))

        def nest(inner: Cursor) -> None:
            if len(inner.indices) < len(statement.extents):
                self._iterate(statement.extents[len(inner.indices)], inner, nest)
            elif all(isinstance(index, int) and not index for index in inner.indices[len(at.indices) :]):
                total.store(self._value(statement, inner))
            else:
                total.store(
                    operations.compute(combine, [total.load(at.width), self._value(statement, inner)])
                )

        nest(at)
        kept = statement.write._replace(steps=statement.write.steps[: len(at.indices)])
        self.memory.store(kept, statement.extents, at, total.load(at.width))

    def _each_element(self, statement: Statement, write: Callable[[Any], None]) -> None:
        size = math.prod(statement.write.node.shape)
        self._iterate(size, Cursor(), lambda at: write(at.indices[0]))

    def _clear_partials(self, statement: Statement) -> None:
        partials = self._partials[statement]
        neutral = self.code.constant(NEUTRAL[str(statement.combine)], FLOAT, LANES)
        self._each_element(statement, lambda index: (partials + index * LANES).store(neutral))

    def _add_to_partials(self, statement: Statement, at: Cursor) -> None:
        partials, combine = self._partials[statement], str(statement.combine)
        operands = self._operands(statement, at)
        if statement.write.lookups:
            for lane, offset in enumerate(self.memory.offsets(statement.write, statement.extents, at)):
                place = partials + offset * LANES + lane % LANES
                place.store(place.load() + operands[0].lane(lane))
            return
        (offset,) = self.memory.offsets(statement.write, statement.extents, Cursor(at.indices))
        place = partials + offset * LANES
        total = place.load(LANES)
        if statement.op == "log":
            parts = [operands[0].lanes(first, LANES, 1.0) for first in range(0, at.width, LANES)]
            place.store(
                total
                + operations.compute("log", [math.prod(parts[1:], start=parts[0])], inline=self._repeats)
            )
            return
        for first in range(0, at.width, LANES):
            # Multiplying each register's worth apart lets the product fuse with its addition.
            term = operations.compute(
                statement.op, [x.lanes(first, LANES, NEUTRAL[combine]) for x in operands]
            )
            total = operations.compute(combine, [total, term])
        place.store(total)

    def _join_partials(self, statement: Statement) -> None:
        node, combine = statement.write.node, str(statement.combine)

        def join(index: Any) -> None:
            total = (self._partials[statement] + index * LANES).load(LANES)
            total = operations.compute(combine, [total.lanes(0, 2, 0), total.lanes(2, 2, 0)])
            total = operations.compute(combine, [total.lane(0), total.lane(1)])
            if node.shape:
                self.memory.place(node)[index] = total
            else:
                self.memory.store(Access(node, (), ()), (), Cursor(), total)

        self._each_element(statement, join)

    def _call(self, statement: Statement) -> None:
        node, module = statement.write.node, self.code.module
        routine, sizes, stream = node.detail
        args: list[Any] = [
            self.memory.place(node),
            *(self.memory.place(read.node) for read in statement.reads),
        ]
        if not isinstance(routine, str):
            self.code.call(self.memory.slot(routine), args)
            return
        if stream is not None:
            args.insert(1, stream_seed(self.seed, self.code.constant(stream, INT)))
        name = ".".join([routine, *(str(int(size)) for size in sizes)])
        if not module.defines(name):
            body = module.define(name, "void", [arg.type for arg in args])
            parameters = [
                Pointer(body, f"%a{index}") if isinstance(arg, Pointer) else Value(body, f"%a{index}", INT)
                for index, arg in enumerate(args)
            ]
            (ROUTINES | RANDOM_ROUTINES)[routine](body, *parameters, *map(int, sizes))
            body.finish()
        self.code.call(name, args)


def _sums(reduction: Statement) -> int:
    return LANES * math.prod(reduction.write.node.shape)
