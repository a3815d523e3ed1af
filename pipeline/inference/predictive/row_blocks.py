"""A model's arguments as a table, and whether the model can run on part of its rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.inference.settings import Data
from pipeline.records.posterior import Array, Sites

_PART_ROWS = 3  # so few that a mean, a maximum or a count of them differs from that of many


@dataclass(frozen=True)
class Table:
    """The rows are the first axis of the longest arguments."""

    data: Data

    @property
    def rows(self) -> int:
        return max(map(length_of, self.data.values()), default=0)

    @property
    def width(self) -> int:
        """How many values a row holds."""
        return sum(int(np.prod(np.shape(v[:1]))) for v in self.data.values() if 0 < length_of(v) == self.rows)

    def cut(self, positions: Array) -> Data:
        rows = self.rows

        def cut(value: Any) -> Any:
            if length_of(value) != rows:
                return len(positions) if type(value) is int and value == rows else value
            if isinstance(value, list):
                return [value[position] for position in positions]
            return getattr(value, "iloc", value)[positions]

        return {name: cut(value) for name, value in self.data.items()}


def outputs_by_row(run: Callable[[Data], Sites], table: Table, whole: Sites) -> set[str] | None:
    """The outputs whose first axis is the rows; the others do not depend on them. None if the rows interact.

    `run` must give for a few rows alone what it gave for them in `whole`, its result on all of the table.
    A lag, a trend by position, a mean over the rows or data held outside the arguments fails this.
    """
    if table.rows < 2 * _PART_ROWS:
        return None
    by_row = {name for name, values in whole.items() if values.shape[:1] == (table.rows,)}
    first = np.arange(_PART_ROWS)
    for positions in (first, first * (table.rows // _PART_ROWS) + 1, first + table.rows - _PART_ROWS):
        try:
            part = run(table.cut(positions))
        except Exception:  # whatever it is, the model has run on the whole table
            return None
        expected = {name: values[positions] if name in by_row else values for name, values in whole.items()}
        if part.keys() != whole.keys() or not all(_same(part[name], expected[name]) for name in whole):
            return None
    return by_row or None


def _same(values: Array, others: Array) -> bool:
    return values.shape == others.shape and np.allclose(values, others, rtol=1e-9, atol=1e-12, equal_nan=True)


def length_of(value: Any) -> int:
    return len(value) if isinstance(value, list) or getattr(value, "ndim", 0) > 0 else 0
