"""The cells of a table: their text, their values as numbers, and their positions for error messages."""

import dataclasses
import difflib
import numbers
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.numbers import MISSING, STRING, TYPED, parse_numbers
from pipeline.errors import PyrometerError
from pipeline.records.posterior import Array

CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]+")


@dataclass(frozen=True)
class Grid:
    """One column [row], or several [column, row]."""

    source: pa.Array  # flat, in column-major order; stripped text, or one column's typed numbers
    point: Array  # the value if the decimal mark is a point, or NaN
    comma: Array
    flags: Array
    is_plain: bool = False  # one column of finite numbers that only a decimal point can read

    @classmethod
    def from_text(cls, text: pa.Array, shape: tuple[int, ...]) -> Grid:
        text = pc.utf8_trim_whitespace(text)
        point, comma, flags = (array.reshape(shape) for array in parse_numbers(text))
        return cls(text, point, comma, flags)

    @classmethod
    def from_objects(cls, values: Sequence[Any], shape: tuple[int, ...]) -> Grid:
        text = pa.array(["" if value is None else str(value) for value in values], pa.large_string())
        grid = cls.from_text(text, shape)
        typed = [isinstance(value, numbers.Real | Decimal) and type(value) is not bool for value in values]
        is_typed = np.array(typed, bool).reshape(shape)
        grid.comma[is_typed] = grid.point[is_typed]
        grid.flags[...] |= np.where(is_typed, TYPED, STRING).astype(np.uint8)
        return grid

    @classmethod
    def from_series(cls, series: pd.Series) -> Grid:
        if series.dtype == object:
            return cls.from_objects(series.where(series.notna(), None).tolist(), series.shape)
        if series.dtype.kind in "iuf":
            values = series.to_numpy(float, na_value=np.nan)
            flags = np.where(np.isnan(values), MISSING, TYPED).astype(np.uint8)
            return cls(pa.array(series), values, values, flags)
        text = pa.chunked_array(pa.array(series.astype(str).fillna(""), pa.large_string()))
        grid = cls.from_text(text.combine_chunks(), series.shape)
        grid.flags[...] |= STRING
        return grid

    @property
    def text(self) -> pa.Array:
        return self.source.cast(pa.large_string()).fill_null("")

    def get_column(self, index: int) -> Grid:
        row_count = self.flags.shape[1]
        text = self.source.slice(index * row_count, row_count)
        return Grid(text, self.point[index], self.comma[index], self.flags[index], self._are_plain[index])

    @cached_property
    def _are_plain(self) -> list[bool]:
        is_finite = np.isfinite(self.point).all(axis=1) & ~self.flags.any(axis=1)
        return (is_finite & np.isnan(self.comma).any(axis=1)).tolist()

    def get_row(self, index: int) -> list[str]:
        return self.source.take(np.arange(index, len(self.source), self.flags.shape[1])).to_pylist()

    def select_rows(self, mask: Array) -> Grid:
        if mask.all():
            return self
        point, comma, flags = (array.compress(mask, axis=1) for array in (self.point, self.comma, self.flags))
        return Grid(self.source.filter(np.tile(mask, len(self.flags))), point, comma, flags)


@dataclass(frozen=True)
class Cells:
    path: Path
    columns: dict[str, Grid]
    unnamed: list[tuple[str, Grid]]  # row names
    lines: Array  # each row's line number; its row number from 1 if not `has_lines`
    has_lines: bool = True
    separator: str | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def from_columns(cls, path: Path, header: Sequence[str], grids: Sequence[Grid], lines: Array) -> Cells:
        names = [CONTROL_CHARACTERS.sub(" ", name).strip() for name in header]
        counts = Counter(names)
        columns, unnamed = {}, []
        for original, printable, grid in zip(header, names, grids, strict=True):
            name = escape_controls(original) if counts[printable] > 1 else printable
            if re.fullmatch(r"(Unnamed: \d+(\.\d+)?)?", name):  # pandas' name for an unnamed index
                unnamed += [] if (grid.flags & MISSING).all() else [(name, grid)]
            elif name in columns:
                raise PyrometerError(f"{path} has {counts[printable]} columns named {name!r}. Rename one.")
            else:
                columns[name] = grid
        return cls(path, columns, unnamed, lines)

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, path: Path) -> Cells:
        """An index that has a name is a column."""
        indices = [name for name in frame.index.names if name is not None and name not in frame.columns]
        frame = frame.reset_index(indices) if indices else frame
        grids = [Grid.from_series(series) for _, series in frame.items()]
        cells = cls.from_columns(path, list(map(str, frame.columns)), grids, np.arange(1, len(frame) + 1))
        return dataclasses.replace(cells, has_lines=False)

    def to_frame(self) -> pd.DataFrame:
        names, grids = zip(*self.unnamed, *self.columns.items(), strict=True)
        return pa.table([grid.source for grid in grids], names=names).to_pandas().set_axis(self.lines)

    def join_values(self, columns: dict[str, Array | pd.Series]) -> pd.DataFrame:
        """Return one row for each line. Numbers form one block, as pandas is slow to build many."""
        arrays = {name: values for name, values in columns.items() if isinstance(values, np.ndarray)}
        block = np.reshape(list(arrays.values()), (len(arrays), len(self.lines))).T
        others = pd.DataFrame({name: columns[name] for name in columns if name not in arrays}, self.lines)
        return pd.concat([pd.DataFrame(block, self.lines, list(arrays), copy=False), others], axis=1)[
            list(columns)
        ]

    def make_error(self, line: int, name: str, problem: str) -> PyrometerError:
        text = self.columns[name].text[int(np.searchsorted(self.lines, line))].as_py()
        position = f"{'line' if self.has_lines else 'row'} {line}, column {name!r}"
        return PyrometerError(f"{self.path}, {position}: {text!r} {problem}")

    def reject(self, mask: Array, name: str, problem: str) -> None:
        """Raise an error that names the first cell of column `name` where `mask` is true, if any."""
        if mask.any():
            raise self.make_error(self.lines[np.argmax(mask)], name, problem)

    def resolve_name(self, name: str) -> str:
        """Return the file's spelling of `name`, which may differ in spaces and letter case."""
        matches = [name] if name in self.columns else self._names_by_key.get(fold_name(name), [])
        if len(matches) == 1:
            return matches[0]
        names = list(self.columns)
        nearest = matches or difflib.get_close_matches(name, names, n=1)
        hint = f" Did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""
        listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
        raise PyrometerError(f"{self.path} has no column {name!r}.{hint} Its columns are: {listed}.")

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self.columns:
            names[fold_name(name)].append(name)
        return names


def fold_name(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def escape_controls(text: str) -> str:
    """Terminals and netCDF names take no control characters."""
    return CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text.strip("\0"))
