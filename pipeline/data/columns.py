"""Decides what each column of a table is: a number, a category, or no feature at all."""

import re

import numpy as np
import pandas as pd

from pipeline.data.dates import are_dates
from pipeline.data.grid import Cells
from pipeline.data.numbers import NO_NUMBER, STRING, UNIT, ZERO_PADDED
from pipeline.data.values import ColumnReader
from pipeline.errors import PyrometerError
from pipeline.records.encoding import Column

MAX_LEVELS = 50
ID_NAME = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid|key|index|idx|no\.?|nr\.?|#)|row|row[ _]?(num(ber)?|names?)|id[ _].*)"
    r"|.*[a-z]I[dD]"
)
REMARK_NAME = re.compile(r"(?i)(.*[ _.-])?(comment|note|remark)s?")


def assign_kinds(reader: ColumnReader, names: list[str], notes: list[str], *, chosen: bool) -> list[Column]:
    """The features among `names`. `chosen`: the user listed these, so none is left out."""
    features = []
    for name in names:
        role = "category" if name in reader.categorical else _infer_role(reader, name, chosen, notes)
        if role in ("number", "date", "category"):
            features.append(Column.create(name, role))
        elif chosen:
            raise PyrometerError(
                f"{reader.cells.path}: column {name!r} cannot be a feature, as it {role}. "
                "Take it out of data.features, or add it to data.categorical."
            )
        else:
            notes.append(f"Left out column {name!r}, which {role}.")
    return features


def _infer_role(reader: ColumnReader, name: str, chosen: bool, notes: list[str]) -> str:
    """Return a Column's kind, or the reason why the column is not a feature."""
    is_numeric, grid = reader.is_numeric(name), reader.cells.columns[name]
    present = grid.flags[:0] if grid.is_plain else grid.flags[grid.flags & NO_NUMBER == 0]
    is_declared_text = present.size and ((present & STRING).all() or (present & ZERO_PADDED).any())
    if not is_numeric or is_declared_text:
        labels = reader.read_labels(name, Column.create(name, "text")).dropna()
        if labels.empty:
            return "is empty"
        if not is_numeric:
            return _infer_text_role(reader.cells, name, labels, chosen)
        if not (ID_NAME.fullmatch(name) or (present & UNIT).any()):
            if _is_category(labels):
                return "category"
            notes.append(f"Column {name!r} holds digits as text, read as numbers: see data.categorical.")
    values = np.asarray(reader.read(Column.create(name, "number")))
    if np.isnan(
        value_range := np.fmax.reduce(values, initial=np.nan) - np.fmin.reduce(values, initial=np.nan)
    ):
        return "is empty"
    if chosen:
        return "number"
    if value_range == 0:
        return "is constant"
    values = values if grid.is_plain else values[~np.isnan(values)]
    if ID_NAME.fullmatch(name) and (values % 1 == 0).all():
        return _describe_id(pd.Series(values))
    if value_range == len(values) - 1 >= 10 and (np.diff(np.sort(values)) == 1).all():
        notes.append(f"Column {name!r} counts the rows, and is used as a feature: see data.drop.")
    return "number"


def _describe_id(values: pd.Series) -> str:
    return (
        "is an id"
        if values.is_unique
        else "is named like an id (see data.group, data.categorical and data.features)"
    )


def _is_category(labels: pd.Series) -> bool:
    return 1 < labels.nunique() <= min(MAX_LEVELS, max(len(labels) / 2, 3))


def _infer_text_role(cells: Cells, name: str, labels: pd.Series, chosen: bool) -> str:
    if are_dates(labels):
        return "date" if chosen else "holds dates (see data.time and data.features)"
    if not chosen and REMARK_NAME.fullmatch(name) and len(labels) < len(cells.lines):
        return "holds remarks on some rows"  # as a category, it would cost all the other rows
    if _is_category(labels):
        return "category"
    if (distinct_count := labels.nunique()) == 1:
        return "is constant"
    if ID_NAME.fullmatch(name):
        return _describe_id(labels)
    if (quantities := labels.str.fullmatch(r"[(<>~+-]? ?[0-9][0-9., ]*(?:[^0-9]+[23]?)?")).mean() >= 0.5:
        line = (quantities & labels.str.contains(r"[^0-9.,+-]")).idxmax()
        remedy = "Keep the number alone, or name the column in data.categorical or data.drop."
        raise cells.make_error(line, name, f"is not a plain number. {remedy}")
    if distinct_count > 0.9 * len(labels) or labels.str.count(" ").median() >= 4:
        return "is an id or free text"
    raise PyrometerError(
        f"{cells.path}: column {name!r} has {distinct_count} different labels in {len(labels)} rows, which "
        "is a lot for a category. Name it in data.categorical to use it, or in data.drop."
    )
