"""A category's levels, and the code of each label."""

import re
from collections import Counter

import pandas as pd

from pipeline.data.grid import fold_name
from pipeline.records.encoding import Column

BOOLEANS = ("true", "false", "yes", "no")  # programs differ in the case that they write these in
INTEGER = re.compile(r"(-?[0-9]{1,30})(?:[.,]0)?")


def get_levels(labels: pd.Series, version: int = 2) -> tuple[str, ...]:
    """Return the distinct labels: integers by value, others alphabetically."""
    counts = labels.value_counts().sort_index().sort_values(kind="stable")
    levels = {_get_key(label, version): label for label in counts.index}.values()  # the commonest spelling
    by_value = all(re.fullmatch("-?[0-9]{1,30}", level) for level in levels)
    return tuple(sorted(levels, key=lambda level: (int(level) if by_value else 0, fold_name(level), level)))


def get_codes(labels: pd.Series, levels: tuple[str, ...], version: int = 2) -> pd.Series:
    """Return each label's index in `levels`, or -1."""
    # A spreadsheet saves 007 as 7, and pandas saves 7 as 7.0 in a column with missing values.
    integers = [
        (str(int(match[1])), code) for code, match in enumerate(map(INTEGER.fullmatch, levels)) if match
    ]
    counts = Counter(key for key, _ in integers)
    codes = {key: code for key, code in integers if counts[key] == 1 or version == 1}
    codes |= {f"{key}{mark}0": code for key, code in codes.items() for mark in ".,"}
    codes |= {_get_key(level, version): code for code, level in enumerate(levels)}
    return labels.map({label: codes.get(_get_key(label, version), -1) for label in labels.unique()}).astype(
        "int64"
    )


def encode_labels(rows: pd.DataFrame, column: Column) -> pd.Series:
    return get_codes(rows[column.name], column.levels, column.version)


def format_labels(labels: tuple[str, ...]) -> str:
    return ", ".join(map(repr, labels[:8])) + (", ..." if len(labels) > 8 else "")


def _get_key(label: str, version: int) -> str:
    return fold_name(label) if version == 1 or label.lower() in BOOLEANS else label
