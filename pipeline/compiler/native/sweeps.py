"""A long loop as a sweep over fixed chunks, which any number of threads can share.

Each chunk keeps its own partial sums, which are joined in order. So the result depends on the shapes alone,
not on which thread took which chunk.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from pipeline.compiler.graph.nodes import Node
from pipeline.compiler.native.costs import cost_of
from pipeline.compiler.native.ir import INT, Function, Module, Pointer, Value
from pipeline.compiler.native.libraries import call_python
from pipeline.compiler.native.schedule import Loop, walk
from pipeline.compiler.native.storage import Layout, block_width
from pipeline.compiler.native.sweeper import Request

LEAST_COST = 5e5  # nanoseconds that repay waking a second thread
CHUNK_COST = 8e3  # about as many rows as stay in a core's cache, for the next caller to use
_MOST_CHUNKS = 4096
COST_PER_SUM = 20  # a chunk's work for each partial sum that it has to clear and hand in
_PRIVATE_DOUBLES = 32_768  # on a thread's stack


@dataclass(frozen=True)
class Sweep:
    chunks: int
    rows: int  # in each chunk but the last
    cost: float
    private: tuple[Node, ...]  # arrays that last for one block of rows, of which each thread needs its own
    shared: tuple[Node, ...]


def plan_sweep(loop: Loop, layouts: dict[Node, Layout]) -> Sweep | None:
    """None if the loop is too short, or if two of its iterations may write to one place."""
    statements = [statement for statement, _ in walk(loop.body)]
    cost = sum(map(cost_of, statements))
    if cost < LEAST_COST or not all(s.in_lanes or s.write.tied_axes(0) for s in statements):
        return None
    sums = sum(math.prod(s.write.node.shape) for s in statements if s.in_lanes)
    written = dict.fromkeys(s.write.node for s in statements if not s.in_lanes)
    stored = [node for node in written if not layouts[node].in_register]
    private = tuple(node for node in stored if layouts[node].in_lanes)
    width = block_width(loop)
    blocks = loop.extent // width
    wanted = min(int(cost / max(CHUNK_COST, COST_PER_SUM * sums)), _MOST_CHUNKS, blocks)
    if wanted < 2 or sum(layouts[node].size for node in private) > _PRIVATE_DOUBLES:
        return None
    each = math.ceil(blocks / wanted)
    shared = tuple(node for node in stored if node not in private)
    return Sweep(math.ceil(blocks / each), each * width, cost, private, shared)


def write_sweep(code: Function, sweep: Sweep, post: Pointer, write_chunk: Callable[[Value], None]) -> None:
    """Posts a request to the Sweeper, and waits for it. No Python runs in the waiting thread."""
    name = code.fresh("chunk")
    frame = code.outline(name, write_chunk)
    lock = Pointer(code, call_python(code, "PyThread_allocate_lock", [], "ptr").name)
    fields = {
        "sweep": Pointer(code, f'@"{_define_sweep(code.module, name, sweep.chunks)}"'),
        "frame": frame,
        "lock": lock,
        "cost": code.constant(sweep.cost),
    }
    request = code.array(len(fields), INT)
    for place, (field, _) in enumerate(Request._fields_):  # type: ignore[misc]
        request[place] = fields[field]
    acquire = [lock, code.constant(1, "i32")]
    call_python(code, "PyThread_acquire_lock", acquire, "i32")
    code.call(post, [request])
    call_python(code, "PyThread_acquire_lock", acquire, "i32")
    call_python(code, "PyThread_free_lock", [lock])


def _define_sweep(module: Module, chunk_function: str, chunks: int) -> str:
    """void sweep(frames, count, next_chunk): claims one chunk after another, and runs each on all frames."""
    name = f"{chunk_function}.sweep"
    code = module.define(name, "void", ["ptr", INT, "ptr"])
    frames, count = Pointer(code, "%a0", "ptr"), Value(code, "%a1", INT)
    with code.repeat() as go_on_if:
        chunk = code.value("atomicrmw add ptr %a2, i64 1 monotonic", INT)
        go_on_if(chunk < chunks)
        with code.loop(count) as i:
            code.call(chunk_function, [frames[i], chunk], note="noinline")
    code.finish()
    return name
