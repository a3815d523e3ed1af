"""Fuses statements into shared loops, so that forward and backward passes read each row once."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pipeline.compiler.native.statements import Access, Statement


@dataclass(eq=False)
class Loop:
    extent: int
    body: list[Statement | Loop]


def walk(
    body: Sequence[Statement | Loop], outer: tuple[Loop, ...] = ()
) -> Iterator[tuple[Statement, tuple[Loop, ...]]]:
    """Each statement, with the loops around it."""
    for item in body:
        if isinstance(item, Loop):
            yield from walk(item.body, (*outer, item))
        else:
            yield item, outer


def schedule(statements: Sequence[Statement], level: int = 0) -> list[Statement | Loop]:
    """Statements run in stages: first those with no loop at this level, then one loop for each extent."""
    extent = {s: s.extents[level] if level < s.shared_loops else 0 for s in statements}
    if not any(extent.values()):
        return list(statements)
    stage = _assign_stages(statements, extent, level)
    groups: dict[tuple[int, int], list[Statement]] = defaultdict(list)
    for statement in statements:
        groups[stage[statement], extent[statement]].append(statement)
    body: list[Statement | Loop] = []
    for (_, size), members in sorted(groups.items()):
        body += [Loop(size, schedule(members, level + 1))] if size else members
    return body


def _assign_stages(
    statements: Sequence[Statement], extent: dict[Statement, int], level: int
) -> dict[Statement, int]:
    # A statement waits a stage for a loop's result, unless it needs only the iteration that it is in.
    waits = {
        statement: [
            (writer, int(bool(extent[writer]) and not _in_step(writer, statement, access, extent, level)))
            for writer, access in statement.after
            if writer in extent
        ]
        for statement in statements
    }
    stage: dict[Statement, int] = {}

    def earliest(statement: Statement) -> int:
        return max([stage[writer] + wait for writer, wait in waits[statement]], default=0)

    for statement in statements:
        stage[statement] = earliest(statement)

    # What a loop computes from outside values alone moves on to the loop that uses it, and is never stored.
    loops: dict[int, list[int]] = defaultdict(list)
    for size, at in sorted({(extent[statement], stage[statement]) for statement in statements}):
        loops[size].append(at)
    latest = dict.fromkeys(statements, max(stage.values()))
    feeds_its_loop: set[Statement] = set()
    for statement in reversed(statements):
        stages = loops[extent[statement]]
        stage[statement] = stages[bisect_right(stages, latest[statement]) - 1]
        for writer, wait in waits[statement]:
            latest[writer] = min(latest[writer], stage[statement] - wait)
            if extent[writer] and not wait:
                feeds_its_loop.add(writer)
    for statement in statements:
        is_fed = any(extent[writer] and not wait for writer, wait in waits[statement])
        if is_fed or statement not in feeds_its_loop:
            stage[statement] = earliest(statement)
    return stage


def _in_step(
    writer: Statement, reader: Statement, access: Access, extent: dict[Statement, int], level: int
) -> bool:
    if extent[writer] != extent[reader] or writer.in_lanes:
        return False
    return bool(writer.write.tied_axes(level) & access.tied_axes(level))
