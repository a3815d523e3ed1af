"""Roughly the nanoseconds that a statement takes: counted, never timed, so that choices made on it repeat."""

import math

from pipeline.compiler.native import operations
from pipeline.compiler.native.statements import LANES, Statement

_CALLBACK_NANOSECONDS = 100_000


def cost_of(statement: Statement) -> float:
    if statement.op == "call":
        routine, sizes, stream = statement.write.node.detail
        if not isinstance(routine, str):
            return _CALLBACK_NANOSECONDS
        size = math.prod(statement.write.node.shape)
        return size * (
            5 if stream is not None else 1 + sizes[1] / 20 if len(statement.write.node.shape) > 1 else 2
        )
    each = 0.2 if operations.is_cheap(statement.op) else 5 if operations.is_vectorised(statement.op) else 60
    looks_up = statement.write.lookups or statement.reads[0].lookups
    return math.prod(statement.extents) * (each / LANES if statement.extents and not looks_up else 2 * each)
