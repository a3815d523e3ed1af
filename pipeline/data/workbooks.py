"""Reads the typed cells of one sheet of an Excel workbook."""

import re
import zipfile
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl

from pipeline.data.grid import Grid, fold_name
from pipeline.data.layout import HEADER_SEARCH_ROWS, Body, describe_skipped, find_header
from pipeline.data.numbers import FORMULA, MISSING, TYPED, UNIT
from pipeline.errors import PyrometerError


def read_sheet(path: Path, target: str, name: str | None, setting: str) -> Body:
    """Read the sheet `name`, else the visible one that has `target`. `setting` is the option for `name`."""
    with zipfile.ZipFile(path) as archive:
        parts = (archive.read(part) for part in archive.namelist() if "worksheets/" in part)
        tags = {
            tag for xml in parts for tag in (b"mergeCell ", b'hidden="1', b'hidden="t', b"f>") if tag in xml
        }
    # The streaming reader needs far less memory, but reports neither merged cells nor hidden rows.
    with closing(openpyxl.load_workbook(path, read_only=tags <= {b"f>"}, data_only=True)) as book:
        sheet = _choose_sheet(path, book, target, name, setting)
        rows = [list(row) for row in sheet.iter_rows()]
        hidden = [line for line, row in getattr(sheet, "row_dimensions", {}).items() if row.hidden]
        for area in getattr(sheet, "merged_cells", ()):
            for row in rows[area.min_row : area.max_row]:
                row[area.min_col - 1] = rows[area.min_row - 1][area.min_col - 1]
        values = [[cell.value for cell in row] for row in rows]
        percents = [
            (column, index)
            for index, row in enumerate(rows)
            for column, cell in enumerate(row)
            if cell.value is not None and _is_percent_format(cell.number_format)
        ]
    formulas = []
    if b"f>" in tags:
        with closing(openpyxl.load_workbook(path, read_only=True)) as book:
            book[sheet.title].reset_dimensions()
            for index, row in enumerate(book[sheet.title].iter_rows()):
                for column, cell in enumerate(row):
                    # A cached empty string has the type "str".
                    if (
                        cell.data_type == "f"
                        and values[index][column] is None
                        and rows[index][column].data_type == "n"
                    ):
                        values[index][column] = getattr(cell.value, "text", cell.value)
                        formulas.append((column, index))

    filled = [index for index, row in enumerate(values) if any(value is not None for value in row)]
    start = find_header(_format_rows(values[:HEADER_SEARCH_ROWS]), target)[0] if filled else 0
    if not filled or filled[-1] <= start:
        raise PyrometerError(f"The sheet {sheet.title!r} of {path} needs a header and rows under it.")
    values, width = values[: filled[-1] + 1], max(map(len, values))
    flat = [row[column] if column < len(row) else None for column in range(width) for row in values]
    grid = Grid.from_objects(flat, (width, len(values)))
    for column, index in percents:
        grid.flags[column, index] |= UNIT if grid.flags[column, index] & TYPED else 0
    for column, index in formulas:
        grid.flags[column, index] = FORMULA
    lines = np.arange(1, len(values) + 1)
    is_title = (lines <= start) & ~(grid.flags & MISSING).all(axis=0)
    notes = describe_skipped(path, lines[is_title], "above the header")
    if hidden_count := sum(line > start + 1 for line in hidden):
        notes += (f"{hidden_count:,} hidden rows of {path.name} are read like the others.",)
    return Body(grid.get_row(start), grid.select_rows(lines > start + 1), lines[start + 1 :], {}, None, notes)


def _choose_sheet(path: Path, book: Any, target: str, name: str | None, setting: str) -> Any:
    for sheet in book.worksheets if book.read_only else ():
        sheet.reset_dimensions()  # some writers store a wrong size
    if name is None:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    else:
        sheets = [sheet for sheet in book.worksheets if sheet.title == name]
        sheets = sheets or [sheet for sheet in book.worksheets if fold_name(sheet.title) == fold_name(name)]
    if not sheets:
        raise PyrometerError(f"{path} has no sheet {name!r}. It has: {', '.join(book.sheetnames)}.")
    matching = [
        sheet
        for sheet in sheets
        if find_header(_format_rows(sheet.iter_rows(max_row=HEADER_SEARCH_ROWS, values_only=True)), target)[1]
    ]
    if len(matching) > 1:
        titles = ", ".join(sheet.title for sheet in matching)
        raise PyrometerError(
            f"The sheets {titles} of {path} each have a column {target!r}. Choose one with {setting}."
        )
    return (matching or sheets)[0]


def _format_rows(rows: Any) -> list[list[str]]:
    return [["" if value is None else str(value) for value in row] for row in rows]


@cache
def _is_percent_format(number_format: str) -> bool:
    """A quoted or escaped percent sign is only displayed, and does not scale the value."""
    return "%" in re.sub(r'"[^"]*"|\\.', "", number_format)
