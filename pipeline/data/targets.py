"""The column to predict, read as what the model needs, or refused with the model that would suit it."""

import pandas as pd

from pipeline.data.dates import are_dates
from pipeline.data.labels import format_labels, get_codes, get_levels
from pipeline.data.values import ColumnReader
from pipeline.errors import PyrometerError
from pipeline.records.encoding import Column
from pipeline.records.posterior import Array

TARGET_TYPES = ("number", "count", "binary", "class")
MAX_CLASSES = 100


def target_column(name: str, target_type: str) -> Column:
    return Column.create(name, "category" if target_type in ("binary", "class") else "number")


def read_target(reader: ColumnReader, column: Column, target_type: str) -> Array | pd.Series:
    """Numbers or labels, with NaN where one is missing."""
    cells, name = reader.cells, reader.cells.resolve_name(column.name)
    if target_type in ("binary", "class"):
        labels = reader.read_labels(name, column)
        is_third_label = target_type == "binary" and not column.levels and labels.nunique() > 2
        return labels.mask(labels == "NA") if is_third_label else labels
    if not reader.is_numeric(name):
        labels = reader.read_labels(name, column).dropna()
        if not are_dates(labels) and 1 < len(levels := get_levels(labels)) <= _most_classes(labels):
            raise PyrometerError(
                f"{cells.path}: the target {name!r} holds labels ({format_labels(levels)}), and the model "
                f"predicts numbers. Use {_classifiers(levels)}; for a model of your own, set "
                "data.target_type=class."
            )
    values = reader.read(column, " The target must hold numbers.")
    if target_type == "count":
        problem = "is not a count: a whole number of at least 0. Correct it, or use model=linear."
        cells.reject((values < 0) | (values % 1 > 0), name, problem)
    return values


def check_target(reader: ColumnReader, values: pd.Series, name: str, target_type: str) -> list[str]:
    """Of the training file's values, none of them missing. Returns notes."""
    if target_type in ("number", "count"):
        two_sided = set(values.unique()[:3]) == {0, 1}
        return [f"The target {name!r} is 0 or 1 throughout: see model=logistic."] if two_sided else []
    levels, path = get_levels(values), reader.cells.path
    if len(levels) > _most_classes(values):
        raise PyrometerError(
            f"{path}: the target {name!r} has {len(levels):,} different values in {len(values):,} rows, "
            "too many for classes. For numbers, use model=linear or model=bnn."
        )
    if target_type == "binary" and len(levels) > 2:
        codes = get_codes(values, levels)
        line = (codes == codes.value_counts().idxmin()).idxmax()
        problem = f"is one of {len(levels)} labels ({format_labels(levels)}), and the model takes two."
        raise reader.cells.make_error(line, name, f"{problem} Correct it, or use {_classifiers(levels)}.")
    if target_type == "binary":
        return [f"The model gives the probability that {name!r} is {levels[-1]!r}, not {levels[0]!r}."]
    return [f"The target {name!r} has {len(levels)} classes: {format_labels(levels)}."]


def _most_classes(labels: pd.Series) -> float:
    return min(MAX_CLASSES, max(len(labels) / 2, 3))


def _classifiers(levels: tuple[str, ...]) -> str:
    return f"model={'logistic' if len(levels) == 2 else 'softmax'} or model=bnn_classifier"
