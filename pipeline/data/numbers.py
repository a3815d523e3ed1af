"""Parses text as numbers under both decimal marks, for all cells of a file at once."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.records.posterior import Array

# A cell's flags.
MISSING = 1  # in any column: an empty cell, a null, a spreadsheet error
MARKER = 2  # such as NA: missing among numbers, and possibly a label among labels
DASH = 4  # such as "-": missing among numbers, and a label among labels
STRING = 8  # declared to be text, by its type or by quotes
TYPED = 16  # a number of a workbook, a Parquet file or a DataFrame
UNIT = 32  # text with a currency or percent sign, or a typed number with a percent format
ZERO_PADDED = 64
FORMULA = 128  # with no cached value
NO_NUMBER = MISSING | MARKER | DASH

ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
MARKERS = ("na", "n/a", "nan", "null", "<na>")
DASHES = ("none", "?", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}")
UNITS = "$€£¥₹%"
GROUPING = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
BLOCK_CELLS = 250_000  # bounds the temporary arrays
EXPONENT = "(?:[eE][+-]?[0-9]+)?"


def match_cells(text: pa.Array, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def parse_numbers(text: pa.Array) -> tuple[Array, Array, Array]:
    """Return each cell's value with a decimal point and with a decimal comma (or NaN), and its flags."""
    arrays: tuple[Array, Array, Array] = (
        np.empty(len(text)),
        np.empty(len(text)),
        np.empty(len(text), np.uint8),
    )
    for start in range(0, len(text), BLOCK_CELLS):
        block = slice(start, start + BLOCK_CELLS)
        for array, values in zip(arrays, _parse_block(text[block]), strict=True):
            array[block] = values
    return arrays


def _parse_block(text: pa.Array) -> tuple[Array, Array, Array]:
    is_plain = match_cells(text, rf"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?{EXPONENT}")
    point = _cast_floats(text, is_plain)
    point_index = np.asarray(pc.find_substring(text, "."))
    comma = np.where(point_index < 0, point, np.nan)
    grouped = np.flatnonzero(is_plain & (np.asarray(pc.binary_length(text)) - point_index == 4))
    grouped = grouped[match_cells(text.take(grouped), r"-?[1-9][0-9]{0,2}\.[0-9]{3}")]
    comma[grouped] = np.round(point[grouped] * 1000)

    flags, other = np.zeros(len(text), np.uint8), ~is_plain
    encoded = text.filter(other).dictionary_encode()
    for array, values in zip((point, comma, flags), _parse_formatted(encoded.dictionary), strict=True):
        array[other] = values[np.asarray(encoded.indices)]
    return point, comma, flags


def _parse_formatted(text: pa.Array) -> tuple[Array, Array, Array]:
    lower = pc.utf8_lower(text)
    flags = ZERO_PADDED * match_cells(text, "0[0-9]+") + UNIT * match_cells(text, f".*[{UNITS}].*")
    for flag, words in ((MISSING, ("", *ERRORS)), (MARKER, MARKERS), (DASH, DASHES)):
        flags += flag * np.asarray(pc.is_in(lower, pa.array(words)))
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    if (flags & UNIT).any():
        text = pc.replace_substring_regex(text, f"[{GROUPING}]?[{UNITS}][{GROUPING}]?", "")

    def parse(decimal: str, thousands: str) -> Array:
        whole = f"[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{GROUPING}][0-9]{{3}})+"
        valid = match_cells(text, f"[+-]?(?:(?:{whole})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+){EXPONENT}")
        digits = pc.replace_substring_regex(pc.if_else(valid, text, ""), f"[{thousands}{GROUPING}]", "")
        return _cast_floats(pc.replace_substring(digits, ",", "."), valid)

    return parse(".", ","), parse(",", "."), flags


def _cast_floats(text: pa.Array, valid: Array) -> Array:
    numbers = text if valid.all() else pc.if_else(valid, text, None)
    return numbers.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
