"""Rows of values as a model's arguments. The rows are a DataFrame under the training file's names."""

import dataclasses

import numpy as np
import pandas as pd

from pipeline.data.grid import Cells
from pipeline.data.labels import encode_labels, format_labels, get_codes, get_levels
from pipeline.errors import PyrometerError
from pipeline.records.dataset import Arguments
from pipeline.records.encoding import Column, Encoding

MAX_FEATURES = 5000
MAX_INDICATOR_VALUES = 200_000_000  # rows x indicators, at 8 bytes each


def learn_levels(encoding: Encoding, train: pd.DataFrame) -> Encoding:
    def learnt(column: Column) -> Column:
        if column.kind != "category":
            return column
        return dataclasses.replace(column, levels=get_levels(train[column.name]))

    features, group = tuple(map(learnt, encoding.features)), encoding.group and learnt(encoding.group)
    encoding = dataclasses.replace(encoding, features=features, target=learnt(encoding.target), group=group)
    if (width := len(encoding.feature_names)) > MAX_FEATURES:
        widest = max(features, key=lambda column: len(column.levels))
        hint = f" Make {widest.name!r} the data.group, or drop it." if len(widest.levels) > 100 else ""
        raise PyrometerError(f"The table has {width:,} features, and the limit is {MAX_FEATURES:,}.{hint}")
    return encoding


def require_size(row_count: int, encoding: Encoding) -> None:
    indicator_count = sum(len(column.levels[1:]) for column in encoding.features)
    if row_count * indicator_count > MAX_INDICATOR_VALUES:
        widest = max(encoding.features, key=lambda column: len(column.levels))
        raise PyrometerError(
            f"{row_count:,} rows x {indicator_count:,} indicators exceed the limit of "
            f"{MAX_INDICATOR_VALUES:,}. Use fewer rows, or name {widest.name!r} in data.group or data.drop."
        )


def encode(rows: pd.DataFrame, encoding: Encoding) -> Arguments:
    """`x`, `group` and `groups`; `y` and `classes`, if the rows have the target; and the named columns."""
    require_size(len(rows), encoding)
    columns = [*encoding.inputs, *([encoding.target] if encoding.target.name in rows else [])]
    numbers = rows.select_dtypes(float)
    values = dict(zip(numbers.columns.tolist(), numbers.to_numpy().T, strict=True))
    values |= {c.name: encode_labels(rows, c).to_numpy(copy=True) for c in columns if c.kind == "category"}
    x, start = np.zeros((len(rows), len(encoding.feature_names))), 0
    for column in encoding.features:
        if column.kind == "category":
            indices = np.flatnonzero(values[column.name] > 0)
            x[indices, start + values[column.name][indices] - 1] = 1
        else:
            x[:, start] = values[column.name]
        start += len(column.levels) - 1 if column.kind == "category" else 1
    arguments: Arguments = {"x": x}
    if group := encoding.group:
        codes, new = values[group.name], new_groups(rows, group)
        codes[codes < 0] = len(group.levels) + get_codes(rows[group.name][codes < 0], new, group.version)
        arguments |= {"group": codes, "groups": len(group.levels) + len(new)}
    if (target := encoding.target).name in values:
        if encoding.target_type == "binary":  # as Pyro's Bernoulli takes it
            values[target.name] = values[target.name].astype(float)
        arguments["y"] = values[target.name].copy()
    if target.levels:
        arguments["classes"] = len(target.levels)
    arguments |= {own: arguments[usual] for own, usual in encoding.aliases.items() if usual in arguments}
    return arguments | {key: values[name].copy() for key, name in encoding.named.items() if name in values}


def new_groups(rows: pd.DataFrame, group: Column) -> tuple[str, ...]:
    return get_levels(rows[group.name][encode_labels(rows, group) < 0], group.version)


def require_known_levels(rows: pd.DataFrame, encoding: Encoding, cells: Cells) -> None:
    for column in (*encoding.features, encoding.target):
        if column.levels and column.name in rows:
            unseen = encode_labels(rows, column) < 0
            if unseen.any():
                problem = (
                    f"is a category that the training rows lack. They have {format_labels(column.levels)}."
                )
                raise cells.make_error(unseen.idxmax(), cells.resolve_name(column.name), problem)
