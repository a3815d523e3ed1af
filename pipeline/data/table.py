"""A user's table as a model's data."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.data import splits
from pipeline.data.cells import read_cells
from pipeline.data.columns import assign_kinds
from pipeline.data.encode import encode, learn_levels, new_groups, require_known_levels, require_size
from pipeline.data.grid import Cells, fold_name
from pipeline.data.labels import format_labels, get_codes, get_levels
from pipeline.data.layout import describe_skipped
from pipeline.data.needs import MEANINGS, Needs, aliases_of, named_columns
from pipeline.data.new_rows import describe_gaps
from pipeline.data.numbers import MISSING
from pipeline.data.scales import summaries
from pipeline.data.targets import TARGET_TYPES, check_target, read_target, target_column
from pipeline.data.values import ColumnReader
from pipeline.errors import PyrometerError
from pipeline.inference.settings import require_choice
from pipeline.records.dataset import Dataset
from pipeline.records.encoding import Column, Encoding, Style

MIN_ROWS = 3

Names = Sequence[str] | str


@dataclasses.dataclass(frozen=True)
class _Choice:
    """The user's word on the features."""

    features: Names | None
    drop: Names
    categorical: Names
    time: str | None


def read_table(
    *,
    path: str,
    target: str,
    target_type: str | None = None,
    features: Names | None = None,
    drop: Names = (),
    categorical: Names = (),
    group: str | None = None,
    time: str | None = None,
    split: str = "auto",
    test_fraction: float = 0.2,
    folds: int | None = None,
    test_path: str | None = None,
    seed: int = 0,
    sheet: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    first_year: int | None = None,
    missing: Names | None = None,
    encoding: str = "utf-8",
    test_sheet: str | None = None,
    summary_lines: Sequence[int] | None = None,
    model_needs: Callable[[], Needs] = Needs,
) -> Dataset:
    """`x` and `y` in their own units, with summaries of the training rows for the model to scale by.

    `model_needs` is called once the file has been read, as a model takes seconds to import.
    """
    split = _check_split(split, group, time, test_fraction, folds, test_path)
    if test_sheet is not None and test_path is None:
        raise PyrometerError("data.test_sheet needs data.test_path, which may be the same file as data.path.")
    markers = None if missing is None else tuple(_list_names(missing))
    style = Style(
        decimal=decimal, date_order=date_order, first_year=first_year, encoding=encoding, missing=markers
    )
    sheet, test_sheet = (None if name is None else str(name) for name in (sheet, test_sheet))
    if not isinstance(summary_lines, list | tuple | None):
        raise PyrometerError(f"data.summary_lines must be a list of line numbers, not {summary_lines!r}.")
    cells = read_cells(
        Path(path).expanduser(), str(target), sheet, encoding=style.encoding, summary_lines=summary_lines
    )
    reader, notes = ColumnReader(cells, style), list(cells.notes)
    notes += [f"Left out a column of {cells.path.name} that has no name."] * len(cells.unnamed)
    target = cells.resolve_name(str(target))
    group, time = (None if name is None else cells.resolve_name(str(name)) for name in (group, time))
    if target in (group, time):
        raise PyrometerError(f"The target {target!r} cannot also be data.group or data.time.")
    needs = model_needs()
    target_type = target_type or needs.target_type
    require_choice("data.target_type", target_type, TARGET_TYPES)
    schema = Encoding(
        features=(),
        target=target_column(target, target_type),
        target_type=target_type,
        group=Column.create(group, "category") if group else None,
    )
    schema = _with_features(schema, reader, needs, _Choice(features, drop, categorical, time), notes)
    rows = _complete_rows(reader, schema, notes, time)
    notes += check_target(reader, rows[target], target, target_type)
    schema = dataclasses.replace(
        schema,
        features=tuple(map(reader.get_learned, schema.features)),
        target=reader.get_learned(schema.target),
        style=reader.style,
    )

    if test_path is not None:
        learnt = learn_levels(schema, rows)
        test_cells = read_cells(
            Path(test_path).expanduser(), target, test_sheet, learnt.labels, style.encoding, "data.test_sheet"
        )
        notes += test_cells.notes
        test_reader = ColumnReader(test_cells, style, learnt.style)
        test_reader.select_columns([*learnt.inputs, learnt.target])
        test = _complete_rows(test_reader, learnt, notes)
        require_known_levels(test, learnt, test_cells)
        return _dataset(path, rows, test, schema, notes)
    if not (folds or test_fraction):
        return _dataset(path, rows, rows[:0], schema, notes)

    def divided(masks: splits.Split, notes: list[str]) -> Dataset:
        train, test = _with_known_levels(rows, masks, schema, notes, may_move=split == "random")
        return _dataset(path, train, test, schema, notes)

    parts = _splits(rows, schema, split, time, test_fraction, folds, seed)
    how = {"random": "at random", "group": f"by whole groups of {group!r}", "time": f"by {time!r}"}[split]
    if not folds:
        return divided(parts[0], [f"The test rows were set aside {how}.", *notes])
    notes.insert(0, f"The scores come from {folds} more fits, to folds made {how}.")
    whole = _dataset(path, rows, rows[:0], schema, notes)
    return dataclasses.replace(whole, folds=tuple(partial(divided, masks, []) for masks in parts))


def _check_split(
    split: str, group: object, time: object, fraction: object, folds: object, test_path: object
) -> str:
    require_choice("data.split", split, ("auto", "random", "group", "time"))
    if not (isinstance(fraction, int | float) and 0 <= fraction < 1):
        raise PyrometerError(f"data.test_fraction must be at least 0 and below 1, not {fraction!r}.")
    if folds is not None and not (type(folds) is int and folds >= 2):
        raise PyrometerError(f"data.folds must be a whole number of at least 2, not {folds!r}.")
    if test_path is not None and (folds or split != "auto"):
        raise PyrometerError("data.test_path gives the test rows, so leave out data.split and data.folds.")
    if {"group": group, "time": time}.get(split, split) is None:
        raise PyrometerError(f"data.split={split} needs its column: data.{split}=<column>.")
    return split if split != "auto" else "random" if time is None else "time"


def _list_names(names: Names) -> list[str]:
    return list(map(str, names if isinstance(names, list | tuple) else [names]))


def _resolve(cells: Cells, names: Names) -> list[str]:
    return list(dict.fromkeys(map(cells.resolve_name, _list_names(names))))


def _with_features(
    encoding: Encoding, reader: ColumnReader, needs: Needs, choice: _Choice, notes: list[str]
) -> Encoding:
    cells, target = reader.cells, encoding.target.name
    taken = (target, encoding.group.name) if encoding.group else (target,)
    named = named_columns(cells, needs.arguments)
    asked = [name for name in named.values() if name not in taken]
    aliases = aliases_of(needs.arguments, named, target, takes_columns=bool(asked))
    notes += [f"The model's argument {own} gets {MEANINGS[usual]}." for own, usual in aliases.items()]
    chosen = True
    if choice.features is not None:
        names = _resolve(cells, choice.features)
    elif named and "x" not in (*needs.arguments, *aliases.values()):
        names = asked
    else:
        names, chosen = [name for name in cells.columns if name not in (*taken, choice.time)], False
    if clash := [name for name in names if name in taken]:
        raise PyrometerError(f"{clash[0]!r} is the target or the group, so it cannot be in data.features.")
    dropped = set(_resolve(cells, choice.drop))
    names = [name for name in names if name not in dropped]
    reader.categorical = set(_resolve(cells, choice.categorical))
    reader.number_names = [name for name in (*names, target) if name not in reader.categorical]
    features = assign_kinds(reader, names, notes, chosen=chosen)
    if lacking := [name for name in asked if name not in {column.name for column in features}]:
        raise PyrometerError(f"The model takes the column {lacking[0]!r}. Name it in data.features.")
    if not (features or encoding.group or named):
        raise PyrometerError(" ".join([f"{cells.path} has no column to predict {target!r} from.", *notes]))
    return dataclasses.replace(encoding, features=tuple(features), named=named, aliases=aliases)


def _complete_rows(
    reader: ColumnReader, encoding: Encoding, notes: list[str], time: str | None = None
) -> pd.DataFrame:
    """The one rule for missing values: a row that lacks any value in use is left out, and counted."""
    target = encoding.target.name
    columns = {target: read_target(reader, encoding.target, encoding.target_type)}
    columns |= {column.name: reader.read(column) for column in encoding.inputs}
    if time and time not in columns:
        kind = "number" if reader.is_numeric(time) else "date"
        columns[time] = reader.read(Column.create(time, kind), " data.time must hold dates or numbers.")
    elif time and columns[time].dtype.kind != "f":
        raise PyrometerError(f"data.time must hold dates or numbers, and {time!r} is used as labels.")
    notes += dict.fromkeys(reader.notes)
    rows = reader.cells.join_values(columns)
    complete = rows.dropna()
    if len(complete) < len(rows):
        is_empty = np.all([grid.flags & MISSING for grid in reader.cells.columns.values()], axis=0)
        notes += describe_skipped(reader.cells.path, rows.index[is_empty], "empty")
        rows = rows[~is_empty]
    if len(complete) < len(rows):
        lost = describe_gaps(rows, reader.cells)
        if len(complete) < rows[target].count() / 2 or complete.empty:
            raise PyrometerError(f"{lost}. Fill them in, or use data.drop.")
        notes.append(f"{lost}, and were left out.")
    return complete


def _splits(
    rows: pd.DataFrame,
    encoding: Encoding,
    split: str,
    time: str | None,
    fraction: float,
    folds: int | None,
    seed: int,
) -> list[splits.Split]:
    if split == "time":
        return splits.time_splits(rows[time].to_numpy(), fraction, folds)
    if split == "group" and encoding.group:
        return splits.group_splits(_codes(rows, encoding.group), fraction, folds, seed)
    by_class = encoding.target.kind == "category"
    strata = _codes(rows, encoding.target) if by_class else np.zeros(len(rows), int)
    return splits.random_splits(strata, fraction, folds, seed)


def _codes(rows: pd.DataFrame, column: Column) -> np.ndarray:
    return get_codes(rows[column.name], get_levels(rows[column.name])).to_numpy()


def _with_known_levels(
    rows: pd.DataFrame, masks: splits.Split, encoding: Encoding, notes: list[str], *, may_move: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A test row cannot be scored if no training row has its level. Where that leaks nothing, one trains."""
    train, test = (mask.copy() for mask in masks)
    for column in (*encoding.features, encoding.target):
        if column.kind == "category":
            codes = _codes(rows, column)
            unseen = np.flatnonzero(test & ~np.isin(codes, codes[train]))
            if may_move:
                unseen = unseen[np.unique(codes[unseen], return_index=True)[1]]
                train[unseen] = True
            test[unseen] = False
            if unseen.size:
                fate = "went to the training rows" if may_move else "were left out"
                example = f"{column.name!r}, such as {rows[column.name].iloc[unseen[0]]!r}"
                notes.append(f"{unseen.size:,} test rows {fate}: no training row had their {example}.")
    return rows[train], rows[test]


def _dataset(
    path: str, train: pd.DataFrame, test: pd.DataFrame, encoding: Encoding, notes: list[str]
) -> Dataset:
    target = encoding.target.name
    if len(train) < MIN_ROWS:
        raise PyrometerError(
            f"{path} leaves {len(train)} rows to train on, and at least {MIN_ROWS} are needed."
        )
    encoding = learn_levels(encoding, train)
    require_size(len(train) + len(test), encoding)
    arguments = encode(train, encoding)
    if np.ptp(arguments["y"]) == 0:
        raise PyrometerError(f"{path}: the target {target!r} is the same in every training row.")
    if not (encoding.feature_names or encoding.group or encoding.named):
        raise PyrometerError(f"{path}: each feature is the same in every training row.")
    notes = [*notes, *_describe_levels(encoding)]
    notes += [f"Column {c.name!r} counts in days since 1970." for c in encoding.features if c.kind == "date"]
    if group := encoding.group:
        new = f" The test rows have {len(labels):,} new ones." if (labels := new_groups(test, group)) else ""
        notes.append(f"The training rows have {len(group.levels):,} groups of {group.name!r}.{new}")
    constants = summaries(arguments)
    return Dataset(
        train=arguments | constants,
        held_out={"test": encode(test, encoding) | constants} if len(test) else {},
        features=encoding.feature_names,
        target=target,
        groups=group.levels if group else (),
        classes=encoding.target.levels,
        notes=(f"{len(train):,} training rows and {len(test):,} test rows.", *notes),
        encoding=encoding,
    )


def _describe_levels(encoding: Encoding) -> Iterator[str]:
    for column in (column for column in (*encoding.inputs, encoding.target) if column.levels):
        name, levels = column.name, column.levels
        if column is not encoding.group and column is not encoding.target:
            yield f"Column {name!r} is a category of {len(levels)} levels, measured from {levels[0]!r}."
        keys = [fold_name(level).rstrip(".") for level in levels]
        counts = Counter(keys)
        if similar := tuple(level for level, key in zip(levels, keys, strict=True) if counts[key] > 1):
            difference = "differ only in case, spaces or a period"
            yield f"Labels of {name!r} that {difference} stay distinct: {format_labels(similar)}."
