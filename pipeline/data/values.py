"""Reads a column's cells as numbers, dates or labels."""

import dataclasses
import unicodedata
from collections.abc import Collection, Iterable
from functools import cache, cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data import numbers
from pipeline.data.dates import DATE_ORDERS, read_dates
from pipeline.data.grid import CONTROL_CHARACTERS, Cells, Grid, escape_controls
from pipeline.data.labels import BOOLEANS
from pipeline.data.numbers import DASH, FORMULA, MARKER, MISSING, NO_NUMBER, STRING, TYPED, UNIT, match_cells
from pipeline.errors import PyrometerError
from pipeline.inference.settings import require_choice
from pipeline.records.encoding import Column, Style
from pipeline.records.posterior import Array

DECIMAL_MARKS = ("point", "comma")
SEPARATOR_DECIMALS: dict[str | None, str] = {",": "point", " ": "point", ";": "comma"}
NUMBER_REMEDY = " Correct it, or name the column in data.categorical, data.drop or data.missing."


class ColumnReader:
    """Reads one file. `given` holds the user's settings, and `stored` the training file's conventions."""

    def __init__(self, cells: Cells, given: Style, stored: Style | None = None) -> None:
        for key, choices in (("decimal", DECIMAL_MARKS), ("date_order", DATE_ORDERS)):
            if (value := getattr(given, key)) is not None:
                require_choice(key, value, choices)
        if given.first_year is not None and not (
            type(given.first_year) is int and 1700 <= given.first_year <= 2100
        ):
            raise PyrometerError(
                f"data.first_year must be a year from 1700 to 2100, not {given.first_year!r}."
            )
        self.cells, self._given, self._stored = cells, given, stored or Style()
        self._is_training = stored is None
        self.notes: list[str] = []
        self.number_names: Collection[str] = ()  # the columns in use as numbers
        self.categorical: Collection[str] = ()
        self._missing = self._stored.missing if given.missing is None else given.missing
        self._decimals: set[str] = set()
        self._date_order = given.date_order
        self._learned: dict[str, Column] = {}
        self._get_file_decimals = cache(self._find_file_decimals)

    @property
    def style(self) -> Style:
        """The conventions of the columns read so far."""
        decimal = self._given.decimal or (next(iter(self._decimals)) if len(self._decimals) == 1 else None)
        return dataclasses.replace(
            self._given, decimal=decimal, date_order=self._date_order, separator=self.cells.separator
        )

    def select_columns(self, columns: Collection[Column]) -> None:
        """Declare the training columns to read. Only their numbers can contradict the stored decimal mark."""
        names: dict[str, Column] = {}
        for column in columns:
            if (other := names.setdefault(self.cells.resolve_name(column.name), column)).name != column.name:
                raise PyrometerError(
                    f"{self.cells.path} has one column for {other.name!r} and {column.name!r}."
                )
        self.number_names = [name for name, column in names.items() if column.kind == "number"]

    def get_learned(self, column: Column) -> Column:
        """Return `column` with the unit or the century that reading it showed."""
        return self._learned.get(column.name, column)

    def is_numeric(self, name: str) -> bool:
        """Whether at least half of the cells that are not missing are numbers."""
        grid = self.cells.columns[name]
        if grid.is_plain:
            return True
        is_text = np.isnan(grid.point) & np.isnan(grid.comma)
        is_present = ~self._find_missing(grid, NO_NUMBER)
        return bool(2 * (is_text & is_present).sum() <= is_present.sum())

    def read(self, column: Column, remedy: str = NUMBER_REMEDY) -> Array | pd.Series:
        """Return NaN where a value is missing. `remedy` ends the error for a cell that is not a number."""
        name = self.cells.resolve_name(column.name)
        if column.kind == "number":
            return self._read_numbers(name, column, remedy)
        labels = self.read_labels(name, column)
        if column.kind == "category":
            return labels
        days, order = read_dates(self.cells, column, labels, self._given, self._stored, self.notes)
        self._date_order = order or self._date_order
        if days.notna().any():  # later two-digit years are the nearest to these
            first_year = self._given.first_year or 1920 + int((days.min() + days.max()) / 2 / 365.25)
            self._learned[column.name] = dataclasses.replace(column, first_year=first_year)
        return days

    def read_labels(self, name: str, column: Column) -> pd.Series:
        grid = self.cells.columns[name]
        self._reject_formulas(name)
        text = grid.text.to_pandas().set_axis(self.cells.lines)
        words = text[grid.flags & NO_NUMBER == 0].drop_duplicates()
        are_integers = len(words) > 0 and words.str.fullmatch("-?[0-9]+(?:[.,]0)?").all()
        is_missing = self._find_missing(grid, MISSING)
        is_marker = grid.flags & (MARKER | DASH if are_integers else MARKER) > 0
        if not self._is_training or column.kind == "date":
            is_missing |= is_marker & ~text.isin(column.levels).to_numpy()
        elif self._missing is None and is_marker.any():
            is_label = (grid.flags & STRING > 0) & (not are_integers)
            are_codes = words.str.fullmatch("[A-Z]{2,5}").all() and not words.str.lower().isin(BOOLEANS).any()
            if (
                len(words)
                and not are_integers
                and (name in self.categorical or (are_codes and not self._has_na_among_numbers))
            ):
                is_label |= (text == "NA").to_numpy()
            for mask, role in ((is_label, "a label"), (~is_label, "a missing value")):
                if (found := text[is_marker & mask & ~is_missing]).size and column.kind == "category":
                    self.notes.append(
                        f"{found.iloc[0]!r} in column {name!r} is read as {role}: see data.missing."
                    )
            is_missing |= is_marker & ~is_label
        text = text.mask(is_missing)
        if column.version == 1 or (are_integers and not column.levels and words.str.contains("[.,]").all()):
            text = text.str.replace(r"^(-?[0-9]+)[.,]0$", r"\1", regex=True)  # pandas' integers beside NaN
        if not text.str.contains("[^ -~]").any():
            return text
        escape = (
            (lambda label: CONTROL_CHARACTERS.sub(" ", label)) if column.version == 1 else escape_controls
        )
        distinct = text.dropna().unique()
        return text.map(
            {label: unicodedata.normalize("NFC", escape(label)).replace("\xa0", " ") for label in distinct}
        )

    @cached_property
    def _has_na_among_numbers(self) -> bool:
        return any(
            (grid.flags & MARKER).any() and self.is_numeric(name) for name, grid in self.cells.columns.items()
        )

    def _find_missing(self, grid: Grid, flags: int) -> Array:
        is_missing = grid.flags & flags > 0
        if self._missing:
            is_missing |= np.asarray(pc.is_in(grid.text, pa.array(self._missing)))
        return is_missing

    def _reject_formulas(self, name: str) -> None:
        problem = (
            "is a formula with no stored result. Open the workbook in a spreadsheet program and save it."
        )
        self.cells.reject(self.cells.columns[name].flags & FORMULA > 0, name, problem)

    def _read_numbers(self, name: str, column: Column, remedy: str) -> Array:
        grid = self.cells.columns[name]
        if grid.is_plain and not (self._missing or column.unit or self._given.decimal == "comma"):
            self._decimals.add("point")
            return grid.point  # the common case, which wide tables need to be quick
        self._reject_formulas(name)
        is_present = ~self._find_missing(grid, NO_NUMBER)
        marks = [self._given.decimal] if self._given.decimal else DECIMAL_MARKS
        invalid = {mark: np.isnan(getattr(grid, mark)) & is_present for mark in marks}
        mark = min(invalid, key=lambda mark: invalid[mark].sum())
        self.cells.reject(invalid[mark], name, f"is not a number like the column's others.{remedy}")
        if (differs := (grid.point != grid.comma) & is_present).any():
            if sum(not mask.any() for mask in invalid.values()) > 1:
                mark = self._choose_decimal(name, differs, is_present)
            self._decimals.add(mark)
        values = np.where(is_present, getattr(grid, mark), np.nan)
        self.cells.reject(np.isinf(values), name, "is not a finite number.")
        return self._convert_unit(name, column, values, is_present)

    def _choose_decimal(self, name: str, differs: Array, is_present: Array) -> str:
        """For a column whose every mark is followed by three digits, such as 1.250."""
        cells, grid, stored = self.cells, self.cells.columns[name], self._stored.decimal
        first = differs.argmax()
        as_decimal, as_thousands = DECIMAL_MARKS[
            :: 1 if abs(grid.point[first]) < abs(grid.comma[first]) else -1
        ]
        has_zero = (differs & match_cells(grid.text, ".*0[^0-9]*")).any()
        # Programs write either a fixed number of decimals or no trailing zero, so never 12.500 beside 980.
        by_shape = as_thousands if has_zero and (is_present & ~differs).any() else as_decimal
        by_separator = SEPARATOR_DECIMALS.get(cells.separator) if cells.has_lines else "point"
        expected = by_shape if by_shape == by_separator else None
        if has_zero and expected == as_decimal == "comma":  # R's write.csv2 writes no 1,250
            expected = None
        if stored and (cells.separator == self._stored.separator or by_separator in (None, stored)):
            expected = stored
        elif stored and (has_zero or expected != "point"):
            expected = None
        in_use, in_file = self._get_file_decimals(only_used=True), self._get_file_decimals(only_used=False)
        proven = in_use if expected and (stored or not has_zero) else in_use or in_file
        if expected and (expected in proven or not proven):
            return expected
        if not expected and len(proven) == 1:
            return next(iter(proven))
        problem = "could have a decimal or a thousands mark. Set data.decimal or --decimal to point or comma."
        raise cells.make_error(cells.lines[first], name, problem)

    def _find_file_decimals(self, *, only_used: bool) -> set[str]:
        """Return the decimal marks of the columns of a text file that only one mark can read."""
        names: Iterable[str] = self.number_names if only_used else self.cells.columns
        marks: set[str] = set()
        for grid in (self.cells.columns[name] for name in names):
            is_present = grid.flags & (NO_NUMBER | STRING) == 0
            valid = [mark for mark in DECIMAL_MARKS if not np.isnan(getattr(grid, mark)[is_present]).any()]
            marks.update(valid if len(valid) == 1 else ())
        return marks

    def _convert_unit(self, name: str, column: Column, values: Array, is_present: Array) -> Array:
        """Text reads 12% as 12, and a workbook stores it as 0.12. Return the training column's scale."""
        grid, unit = self.cells.columns[name], ""
        if (grid.flags & UNIT).any():
            signs = pc.replace_substring_regex(grid.text, f"[^{numbers.UNITS}]", "").to_numpy(
                zero_copy_only=False
            )
            units = np.where(grid.flags & (TYPED | UNIT) == TYPED | UNIT, "fraction", signs)
            is_typed = grid.flags & TYPED > 0
            if (units == "fraction").any():  # a format changes no typed value
                values = np.where(units == "%", values / 100, values)
                units = np.where(is_typed | (units == "%"), "fraction", units)
            unit = pd.Series(units[is_present]).mode().get(0, "")
            is_other = is_present & (units != unit) & (values != 0)
            self.cells.reject(is_other, name, "is not in the unit of the column's others.")
        if column.version == 1 or not (unit or column.unit):
            return values
        magnitude = float(np.abs(values[is_present]).max(initial=0))
        if self._is_training:
            self._learned[column.name] = dataclasses.replace(column, unit=unit, magnitude=magnitude)
            if example := {"%": "12", "fraction": "0.12"}.get(unit):
                self.notes.append(f"Column {name!r} holds percentages: 12% is {example}.")
            return values
        if {unit, column.unit} == {"%", "fraction"}:
            return values * 100 if column.unit == "%" else values / 100
        if not unit and (
            0 < magnitude <= 1 < column.magnitude
            if column.unit == "%"
            else column.unit == "fraction" and magnitude > max(1, 2 * column.magnitude)
        ):
            problem = "could be a fraction or a percentage. Write it with %, as in the training file."
            self.cells.reject(np.abs(values) == magnitude, name, problem)
        if unit and unit != column.unit and (column.unit or unit in ("%", "fraction")):
            found, expected = ({"": "no unit", "fraction": "%"}.get(key, key) for key in (unit, column.unit))
            problem = (
                f"is in {found}, and the training column has {expected}. Write it as in the training file."
            )
            self.cells.reject(is_present, name, problem)
        return values
