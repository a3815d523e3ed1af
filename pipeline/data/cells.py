"""Reads a CSV, TSV, Excel or Parquet file's cells."""

import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from pipeline.data.delimited import split_text
from pipeline.data.files import read_text, require_file
from pipeline.data.grid import Cells
from pipeline.data.layout import select_data
from pipeline.errors import PyrometerError

MAX_MEGABYTES = 200  # of text or Excel, whose cells take about ten times that in memory
MAX_UNPACKED_MEGABYTES = 1000  # of a workbook's XML


def read_cells(
    path: Path,
    target: str,
    sheet: str | None = None,
    labels: Collection[str] = (),
    encoding: str = "utf-8",
    sheet_setting: str = "data.sheet",
    summary_lines: Sequence[int] | None = None,
) -> Cells:
    """`target` identifies the header. `labels` are known categories, which mark no summary row."""
    require_file(path)
    suffix = path.suffix.lower()
    is_workbook, is_parquet = suffix in (".xlsx", ".xlsm"), suffix in (".parquet", ".pq")
    if sheet is not None and not is_workbook:
        raise PyrometerError(f"{path} is not an Excel workbook, so it has no sheet {sheet!r}.")
    if suffix in (".xls", ".ods", ".numbers"):
        raise PyrometerError(f"Cannot read {path}. Save it as .xlsx or CSV.")
    if not is_parquet and path.stat().st_size > MAX_MEGABYTES * 1e6:
        raise PyrometerError(f"{path} is larger than {MAX_MEGABYTES} MB. Save it as Parquet.")
    if not (is_workbook or is_parquet):
        return select_data(path, split_text(path, read_text(path, encoding), target), labels, summary_lines)
    try:
        if is_parquet:
            return Cells.from_frame(pd.read_parquet(path), path)
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_MEGABYTES * 1e6:
                raise PyrometerError(f"{path} unpacks to over {MAX_UNPACKED_MEGABYTES} MB. Save it as CSV.")
        from pipeline.data.workbooks import read_sheet  # openpyxl is slow to import

        body = read_sheet(path, target, sheet, sheet_setting)
    except (ValueError, KeyError, OSError, SyntaxError, zipfile.BadZipFile) as error:
        raise PyrometerError(
            f"Cannot read {path} as {'Parquet' if is_parquet else 'an Excel workbook'}: {error}"
        ) from error
    return select_data(path, body, labels, summary_lines)
