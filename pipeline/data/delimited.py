"""Splits CSV and TSV text into cells."""

import csv
import io
import re
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from pipeline.data.grid import Grid
from pipeline.data.layout import HEADER_SEARCH_ROWS, Body, describe_skipped, find_header, measure_width
from pipeline.data.numbers import MARKER, MISSING, STRING
from pipeline.errors import PyrometerError

SEPARATORS = ",;\t|"
SAMPLE_CHARACTERS = 30_000


def split_text(path: Path, text: str, target: str) -> Body:
    """Use the separator under which a header names `target` and the rows under it have its cell count."""
    sample = text[:2_000_000].split("\n", HEADER_SEARCH_ROWS)[:HEADER_SEARCH_ROWS]
    sample = sample[: max(int(np.searchsorted(np.cumsum(list(map(len, sample))), SAMPLE_CHARACTERS)), 12)]
    candidates = []
    for separator in SEPARATORS + " " * any(line.startswith('"') for line in sample):  # R's write.table
        if separator not in ",;" and not any(separator in line for line in sample):
            continue
        reader = csv.reader((f"{line}\n" for line in sample), delimiter=separator, skipinitialspace=True)
        try:
            rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
        except csv.Error:  # a field above csv.field_size_limit
            continue
        index, is_found = find_header(rows, target)
        header, under = rows[index], [row for row in rows[index + 1 :] if measure_width(row)]
        has_row_names = (
            (separator != "," or "".join(sample[ends[index] :]).startswith('"'))  # else decimal commas
            and {len(row) for row in under} == {len(header) + 1}
            and any(row[-1] for row in under)
            and len({row[0] for row in under}) == len(under)
        )
        header = [""] * has_row_names + [name.strip() for name in header]
        is_regular = 2 * sum(len(row) == len(header) for row in under) >= len(under)
        score = (is_found, is_regular and is_found, len(header))
        candidates.append((score, separator, header, ends[index], ends[index - 1] if index else 0))
    if not candidates:
        raise PyrometerError(
            f"{path} has a cell of over {csv.field_size_limit():,} characters in its first lines."
        )
    _, separator, header, header_end, title_count = max(candidates, key=lambda candidate: candidate[0])
    *above, rest = f"{text.rstrip('\n')}\n".split("\n", header_end)
    if not (any(header) and rest.strip()):
        raise PyrometerError(f"{path} needs a header and rows under it.")
    titles = [line for line in range(1, title_count + 1) if above[line - 1].strip(separator + " ")]
    notes = describe_skipped(path, titles, "above the header")
    return _parse_rows(
        path, rest, header, separator, header_end + 1, notes, has_quoted_header='"' in above[-1][:1]
    )


def _parse_rows(
    path: Path,
    text: str,
    header: list[str],
    separator: str,
    first_line: int,
    notes: tuple[str, ...],
    *,
    has_quoted_header: bool,
    use_quotes: bool = True,
) -> Body:
    width, mark, has_quotes = len(header), re.escape(separator), use_quotes and '"' in text
    if has_quotes and separator != " " and ' "' in text:  # Arrow takes a quote after a space as text
        text = re.sub(rf'(?m)(^|{mark}) +(?="(?:[^"]|"(?:{mark}|$)))', r"\1", text)
    irregular: dict[int, str] = {}

    def collect_row(row: arrow_csv.InvalidRow) -> str:
        irregular[row.number - 1] = row.text
        return "skip"

    # Size the table by its rows where each ends in separators that the header lacks.
    first_rows = csv.reader(islice(io.StringIO(text[:SAMPLE_CHARACTERS]), 1), delimiter=separator)
    first_row = next(first_rows, [])
    parsed_width = len(first_row) if measure_width(first_row) <= width < len(first_row) else width
    names, data = list(map(str, range(parsed_width))), text.encode()
    table = arrow_csv.read_csv(
        pa.BufferReader(data),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        arrow_csv.ParseOptions(
            delimiter=separator,
            quote_char=has_quotes and '"',
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=collect_row,
        ),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.large_string()),
            check_utf8=False,
            null_values=["NA"],  # so that only the unquoted NA is null
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    row_count = len(table) + len(irregular)
    batches = table.combine_chunks().to_batches()
    flat = pa.concat_arrays(batches[0].columns) if batches else pa.array([], pa.large_string())
    limit, quote = csv.field_size_limit(), '"' if has_quotes else None
    rows = {
        index: next(csv.reader([line[:limit]], delimiter=separator, quotechar=quote), [])
        for index, line in irregular.items()
    }
    if rows:
        padded = [(row + [""] * parsed_width)[:parsed_width] for row in rows.values()]
        indices = np.empty((parsed_width, row_count), int)
        is_regular = ~np.isin(np.arange(row_count), list(rows))
        indices[:, is_regular] = np.arange(len(flat)).reshape(parsed_width, -1)
        indices[:, ~is_regular] = len(flat) + np.arange(len(rows) * parsed_width).reshape(-1, parsed_width).T
        extra = pa.array([cell for row in padded for cell in row], flat.type)
        flat = pa.concat_arrays([flat, extra]).take(indices.ravel())

    lines = first_line + np.arange(row_count)
    if row_count != text.count("\n"):
        breaks = np.asarray(pc.count_substring(flat, "\n").fill_null(0))
        row_breaks = breaks.reshape(-1, row_count).sum(axis=0)
        lines += np.cumsum(row_breaks) - row_breaks
        for index in sorted(np.flatnonzero(breaks).tolist(), key=lambda index: index % row_count):
            if _contains_rows(flat[index].as_py(), separator, width):
                if separator == "\t" and not has_quoted_header:  # TSV as defined has no quoting
                    return _parse_rows(
                        path,
                        text,
                        header,
                        separator,
                        first_line,
                        notes,
                        has_quoted_header=False,
                        use_quotes=False,
                    )
                raise PyrometerError(
                    f"{path}, line {lines[index % row_count]}: a quote is not closed, so the cell "
                    'includes the next rows. Remove the quote, or write it as "" inside a quoted cell.'
                )

    shape = (parsed_width, row_count)
    grid = Grid.from_text(flat.fill_null("NA"), shape)
    cell_counts = {index: measure_width(row) for index, row in rows.items()}
    for column in range(width, parsed_width):
        cell_counts |= dict.fromkeys(np.flatnonzero(grid.flags[column] & MISSING == 0).tolist(), column + 1)
    if long_rows := [index for index, count in cell_counts.items() if count > width]:
        index = min(long_rows)
        raise PyrometerError(
            f"{path}, line {lines[index]}: {cell_counts[index]} cells, where the header has {width}."
        )
    grid = Grid(grid.source[: width * row_count], grid.point[:width], grid.comma[:width], grid.flags[:width])

    # Quotes declare text unless every cell has them. R writes the label as "NA", and a missing value as NA.
    if has_quotes and (flat.null_count or re.search(rf"(?m)(^|{mark})-?[0-9]", text[:SAMPLE_CHARACTERS])):
        is_bare = np.asarray(flat.is_null()).reshape(shape)[:width]
        is_quoted = np.asarray(pc.equal(flat, "NA").fill_null(False)).reshape(shape)[:width]
        if has_quoted_header or is_quoted.any():
            grid.flags[is_bare] |= MISSING
            grid.flags[(grid.flags & MARKER > 0) & ~is_bare if has_quoted_header else is_quoted] |= STRING

    # An empty line is a row only in a table of one column.
    is_row = np.ones(row_count, bool)
    if width > 1 and (blank := np.flatnonzero((grid.flags & MISSING).all(axis=0))).size:
        physical = text.split("\n")
        is_row[blank] = [bool(physical[line - first_line].strip(" ")) for line in lines[blank]]
    positions, min_cell_count = np.cumsum(is_row) - 1, measure_width(header)
    short_rows = {
        int(positions[index]): len(row)
        for index, row in rows.items()
        if measure_width(row) and len(row) < min_cell_count
    }
    notes += describe_skipped(path, lines[~is_row], "empty")
    known_separator = separator if width > 1 or separator == "," else None
    return Body(header, grid.select_rows(is_row), lines[is_row], short_rows, known_separator, notes)


def _contains_rows(cell: str, separator: str, width: int) -> bool:
    """Whether a multi-line cell has the separators of a whole row, and a number or further rows."""
    count, line_breaks = cell.count(separator), cell.count("\n")
    fields = re.split(f"[{re.escape(separator)}\n]", cell)
    has_number = any(re.fullmatch(r" ?-?[0-9][0-9.,]*", field) for field in fields)
    return count >= width - 1 and (has_number or (line_breaks > 1 and count >= line_breaks * (width - 1) > 0))
