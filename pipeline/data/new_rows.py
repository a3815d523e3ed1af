"""A table of rows to predict, as the arguments that a fit's model took in training."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pipeline.data.encode import encode, new_groups, require_known_levels
from pipeline.data.grid import Cells
from pipeline.data.labels import format_labels
from pipeline.data.values import ColumnReader
from pipeline.errors import PyrometerError
from pipeline.records.dataset import Arguments
from pipeline.records.encoding import Column, Encoding, Style
from pipeline.records.posterior import Array


@dataclass(frozen=True)
class NewRows:
    arguments: Arguments  # of the complete rows alone
    complete: Array  # [row]
    notes: list[str]


def encoded_rows(
    cells: Cells, encoding: Encoding, decimal: str | None, date_order: str | None = None
) -> NewRows:
    """For a fit to a table. The target is never read, so it cannot change a prediction."""
    reader = ColumnReader(cells, Style(decimal=decimal, date_order=date_order), encoding.style)
    rows, complete, notes = _read(reader, encoding.inputs)
    require_known_levels(rows, encoding, cells)
    if encoding.group and (new := new_groups(rows, encoding.group)):
        notes.append(
            f"New groups of {encoding.group.name!r} are drawn from the population: {format_labels(new)}."
        )
    return NewRows(encode(rows, encoding), complete, notes)


def plain_rows(cells: Cells, examples: Arguments, features: Sequence[str], decimal: str | None) -> NewRows:
    """For any other fit: each argument in `examples` comes from the columns of its name."""
    names = {key: column_names(key, np.shape(example), features) for key, example in examples.items()}
    columns = [Column(name, "number") for own in names.values() for name in own]
    rows, complete, notes = _read(ColumnReader(cells, Style(decimal=decimal), Style()), columns)
    arguments = {}
    for key, example in examples.items():
        values = rows[names[key]]
        if (kind := np.asarray(example).dtype).kind in "iub" and (values % 1 == 0).all(axis=None):
            values = values.astype(kind)  # it may be an index
        arguments[key] = values.to_numpy(copy=True).reshape(len(rows), *np.shape(example)[1:])
    return NewRows(arguments, complete, notes)


def column_names(key: str, shape: tuple[int, ...], features: Sequence[str]) -> list[str]:
    if len(shape) > 2:
        raise PyrometerError(f"No table can hold the argument {key}, of shape {shape}. Give a dict, or JSON.")
    if key == "x" and shape[1:] == (len(features),):
        return list(features)
    return [key] if shape[1:] in ((), (1,)) else [f"{key}{position}" for position in range(shape[1])]


def describe_gaps(rows: pd.DataFrame, cells: Cells) -> str:
    missing = rows.isna()
    gaps = missing.sum().sort_values(ascending=False, kind="stable")
    counts = ", ".join(f"{count:,} in {name!r}" for name, count in gaps[gaps > 0].items())
    lacking = missing.any(axis=1).sum()
    return f"{lacking:,} of the {len(rows):,} rows of {cells.path.name} lack a value ({counts})"


def _read(reader: ColumnReader, columns: Sequence[Column]) -> tuple[pd.DataFrame, Array, list[str]]:
    cells = reader.cells
    if not len(cells.lines):
        raise PyrometerError(f"{cells.path} has no rows to predict.")
    reader.select_columns(columns)
    rows = cells.join_values({column.name: reader.read(column, "") for column in columns})
    complete = rows.notna().all(axis=1).to_numpy()
    if not complete.any():
        raise PyrometerError(f"{describe_gaps(rows, cells)}, so there is nothing to predict.")
    notes = [] if complete.all() else [f"{describe_gaps(rows, cells)}, and get no prediction."]
    return rows[complete], complete, [*reader.notes, *notes]
