"""New rows in, a table of predictions out."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pipeline.data.arguments import read_arguments
from pipeline.data.cells import read_cells
from pipeline.data.grid import Cells, fold_name
from pipeline.data.new_rows import column_names, encoded_rows, plain_rows
from pipeline.errors import PyrometerError
from pipeline.evaluation.forecasts import summarise_blocks
from pipeline.fits.roles import Roles, completed, find_roles, rows_interact, shape_of
from pipeline.records.dataset import Arguments
from pipeline.records.encoding import Encoding, Style

if TYPE_CHECKING:
    from pipeline.fits.result import Fit


def forecast(fit: Fit, rows: Any, levels: Sequence[float], style: Style) -> pd.DataFrame:
    """`rows` is a file's cells, a DataFrame or a dict. The result has notes in attrs["notes"]."""
    if np.ndim(levels) != 1 or not all(isinstance(level, numbers.Real) and 0 < level < 1 for level in levels):
        raise PyrometerError(f"levels must be a list of numbers between 0 and 1, not {levels!r}.")
    if not fit.posterior.observed_sites:
        raise PyrometerError("This model observes nothing, so it has nothing to predict. See its draws.")
    if isinstance(rows, Mapping) and _holds_columns(rows, fit):
        try:
            rows = pd.DataFrame({name: np.atleast_1d(values) for name, values in rows.items()})
        except ValueError as error:
            raise PyrometerError(f"The columns do not make a table: {error}.") from error
    if isinstance(rows, pd.DataFrame):
        return _of_table(fit, Cells.from_frame(rows, Path("the DataFrame")), levels, style).set_axis(
            rows.index
        )
    if isinstance(rows, Cells):
        return _of_table(fit, rows, levels, style)
    if isinstance(rows, Mapping):
        return _predicted(fit, dict(rows), find_roles(fit, rows), levels)
    raise PyrometerError(
        f"New rows are a path, a DataFrame or a dict of the model's arguments, not {type(rows).__name__}."
    )


def read_rows(fit: Fit, path: Path, sheet: str | None, encoding: str | None) -> Cells | Arguments:
    if path.suffix.lower() == ".json":
        return read_arguments(path=str(path)).train
    if fit.encoding:
        names = [column.name for column in _used(fit, fit.encoding).inputs]
    else:
        features = fit.posterior.coords.get("feature", ())
        names = [
            column_names(key, shape_of(fit.data[key]), features)[0] for key in find_roles(fit, {}).per_row
        ]
    labels, style = (fit.encoding.labels, fit.encoding.style) if fit.encoding else (set(), Style())
    return read_cells(
        path, next(iter(names), ""), sheet, labels, encoding or style.encoding, "--sheet (in Python: sheet=)"
    )


def _holds_columns(rows: Mapping[str, Any], fit: Fit) -> bool:
    if not fit.encoding or any(len(shape_of(values)) > 1 for values in rows.values()):
        return False
    given = {fold_name(str(name)) for name in rows}
    expected = {fold_name(column.name) for column in _used(fit, fit.encoding).inputs}
    return expected <= given or not rows.keys() <= fit.data.keys()


def _used(fit: Fit, encoding: Encoding) -> Encoding:
    """Without a group that only served to split the rows."""
    named = encoding.group and encoding.group.name in encoding.named.values()
    return encoding if named or "group" in fit.data else dataclasses.replace(encoding, group=None)


def _of_table(fit: Fit, cells: Cells, levels: Sequence[float], style: Style) -> pd.DataFrame:
    roles = find_roles(fit, {})
    if fit.encoding:
        new = encoded_rows(cells, _used(fit, fit.encoding), style.decimal, style.date_order)
        arguments = {key: value for key, value in new.arguments.items() if key in fit.data}
    else:
        examples = {key: fit.data[key] for key in roles.per_row}
        new = plain_rows(cells, examples, fit.posterior.coords.get("feature", ()), style.decimal)
        arguments = new.arguments
    table = _predicted(fit, arguments, roles, levels)
    if len(table) != new.complete.sum():
        raise PyrometerError(
            f"The model gives {len(table):,} predictions for {new.complete.sum():,} rows. "
            "Give its arguments as a dict, or as JSON."
        )
    table = table.set_axis(cells.lines[new.complete]).reindex(cells.lines)
    table.attrs["notes"] = [*cells.notes, *new.notes]
    return table.rename_axis("line" if cells.has_lines else "row")


def _predicted(fit: Fit, given: Arguments, roles: Roles, levels: Sequence[float]) -> pd.DataFrame:
    blocks = fit.predictive_blocks(completed(fit, given, roles))
    if rows_interact(fit, roles):
        raise PyrometerError(
            "This model's prediction for a row depends on the other rows, so new rows would not be treated "
            "as the training rows were. If it scales by their means or sds, pass it those of the training "
            "rows as arguments (a table offers x_mean and x_sd), and fit again. If the rows are meant to "
            "interact, fit.predictive(data) in Python runs the model on them as they are."
        )
    return summarise_blocks(
        blocks, fit.posterior.observed_sites, levels, fit.posterior.coords.get("class", ())
    )
