"""Finds a table's header, and the rows under it that are not data."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from pipeline.data.grid import Cells, Grid, fold_name
from pipeline.data.numbers import FORMULA, MISSING, NO_NUMBER
from pipeline.data.summary_rows import find_summary_rows
from pipeline.errors import PyrometerError
from pipeline.records.posterior import Array

HEADER_SEARCH_ROWS = 100


@dataclass(frozen=True)
class Body:
    """A header and all rows under it."""

    header: list[str]
    grid: Grid
    lines: Array
    short_rows: dict[int, int]  # cell counts by row index
    separator: str | None = None
    notes: tuple[str, ...] = ()


def measure_width(row: Sequence[str]) -> int:
    return next((index for index in range(len(row), 0, -1) if row[index - 1].strip()), 0)


def find_header(rows: Sequence[Sequence[str]], target: str) -> tuple[int, bool]:
    """Return the index of the first row that spans the table and names `target`, and whether one names it."""
    widths, key = list(map(measure_width, rows)), fold_name(target)
    usual = max(Counter(filter(None, reversed(widths))).items(), key=lambda item: item[1], default=(0, 0))[0]
    for min_width in (usual, usual - 1, 1):  # R writes no header cell above its row names
        for index, row in enumerate(rows):
            if widths[index] >= min_width and key in map(fold_name, row):
                return index, True
    return next(
        (index for index, width in enumerate(widths) if width >= max(usual - 1, min(usual, 2))), 0
    ), False


def describe_skipped(path: Path, lines: Sequence[int] | Array, cause: str) -> tuple[str, ...]:
    if not len(lines):
        return ()
    listed = ", ".join(map(str, lines[:5])) + (", ..." if len(lines) > 5 else "")
    count = "1 line" if len(lines) == 1 else f"{len(lines):,} lines"
    return (f"Left out {count} of {path.name} ({listed}): {cause}.",)


def select_data(
    path: Path, body: Body, labels: Collection[str], summary_lines: Sequence[int] | None
) -> Cells:
    """Remove and count repeated headers, comments and summary rows. Rows with `labels` are data."""
    grid, width = body.grid, len(body.header)
    filled_count = (grid.flags & MISSING == 0).sum(axis=0)
    has_number = ~(np.isnan(grid.point) & np.isnan(grid.comma)).all(axis=0)

    repeats = filled_count == sum(map(bool, body.header))
    for index, name in enumerate(body.header):
        if repeats.any():
            repeats &= np.asarray(pc.equal(grid.get_column(index).text, name))

    comments = np.zeros(len(body.lines), bool)
    is_sparse = ~has_number & (filled_count <= width // 2) & ~(grid.flags & FORMULA).any(axis=0)
    for row in range(len(body.lines) - 1, 0, -1):  # footnotes
        columns = np.flatnonzero(grid.flags[:, row] & NO_NUMBER == 0)
        if not columns.size:
            continue
        column = grid.get_column(columns[0])
        text = column.source[row].as_py()
        is_prose = row in body.short_rows and " " in text and np.isnan(column.point[row])
        if not (is_sparse[row] or is_prose) or text in labels or pc.index(column.source, text).as_py() < row:
            break
        comments[row] = True
    for row, cell_count in body.short_rows.items():
        comments[row] |= cell_count == 1 and not has_number[row]

    if summary_lines is None:
        detected = find_summary_rows(grid, (filled_count > 0) & ~repeats & ~comments, labels)
        summaries, lookalikes = detected.found, detected.lookalikes
        if detected.ambiguous.any():
            text = ", ".join(filter(None, grid.get_row(row := int(detected.ambiguous.argmax()))))[:80]
            raise PyrometerError(
                f"{path}, line {body.lines[row]}: {text!r} looks like a total, but its numbers do not prove "
                "that. Delete the row, or list the training file's summaries, "
                "as in data.summary_lines=[31,32], or [] for none."
            )
    else:
        summaries, lookalikes = np.isin(body.lines, summary_lines), np.zeros_like(comments)
        if absent := set(summary_lines) - set(body.lines[summaries].tolist()):
            raise PyrometerError(f"data.summary_lines has {absent.pop()!r}, which is no row of {path}.")
    for row, cell_count in body.short_rows.items():
        if not (comments[row] or summaries[row]):
            raise PyrometerError(
                f"{path}, line {body.lines[row]}: {cell_count} cells, where the header has {width}."
            )
    causes = {"the header again": repeats, "comments": comments, "totals or other summaries": summaries}
    notes = [
        note for cause, mask in causes.items() for note in describe_skipped(path, body.lines[mask], cause)
    ]
    if lookalikes.any():
        line = body.lines[lookalikes.argmax()]
        notes.append(
            f"Line {line} of {path.name} has a summary's label but not its values, and is read as data."
        )
    is_data = ~(repeats | comments | summaries)
    grid = grid.select_rows(is_data)
    cells = Cells.from_columns(
        path, body.header, list(map(grid.get_column, range(width))), body.lines[is_data]
    )
    return dataclasses.replace(cells, separator=body.separator, notes=(*body.notes, *notes))
