"""A run's plain-text files, for DVC, spreadsheets and other programs. None holds a time or a run id."""

import csv
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml

from pipeline.errors import PyrometerError
from pipeline.records.filesystem import write_atomically
from pipeline.records.format import FORMAT
from pipeline.records.parameters import without_twins
from pipeline.records.posterior import Posterior
from pipeline.records.report import QUANTILES, Calibration, Report

if TYPE_CHECKING:
    import pandas as pd

    from pipeline.data.grid import Cells

ELBO_ROWS = 1000
FORMULA_STARTS = tuple("=+-@\t\r")  # a spreadsheet runs such text, unless a quote comes first
SIGNED_NUMBER = r"[+-][0-9.,]*(?:[eE][+-]?[0-9]+)?"


def write_summary(
    experiment: str,
    results: Mapping[str, Report | Calibration],
    best: str | None,
    data_fingerprint: str | None,
    path: Path,
) -> None:
    fits = {
        name: {
            "engine": result.engine,
            "verdict": result.verdict.status,
            "reasons": result.verdict.reasons,
            "advice": result.verdict.advice,
            "metrics": result.metrics,
        }
        for name, result in results.items()
    }
    summary = {
        "format": FORMAT,
        "experiment": experiment,
        "data_fingerprint": data_fingerprint,
        "best": best,
        "fits": fits,
    }
    path.write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n")


def write_config(config: Mapping[str, Any], path: Path) -> None:
    text = yaml.safe_dump({"format": FORMAT, **config}, sort_keys=False, allow_unicode=True)
    path.write_text(text, encoding="utf-8")


def write_tables(posterior: Posterior, report: Report, folder: Path) -> None:
    summary = report.parameters
    columns = {
        "mean": summary.mean,
        "sd": summary.sd,
        **{f"{level:.1%}": values for level, values in zip(QUANTILES, summary.quantiles.T, strict=True)},
        "rhat": summary.rhat,
        "ess_bulk": summary.ess_bulk,
        "ess_tail": summary.ess_tail,
    }
    shown, lines = set(without_twins(summary.names)), zip(summary.names, *columns.values(), strict=True)
    _write_csv(
        folder / "parameters.csv", ["parameter", *columns], (line for line in lines if line[0] in shown)
    )
    if posterior.optimisation:
        trace = posterior.optimisation.elbo_trace
        steps = np.unique(np.linspace(1, len(trace), ELBO_ROWS).astype(int))
        rows = [(step, trace[step - 1]) for step in steps if np.isfinite(trace[step - 1])]
        _write_csv(folder / "elbo.csv", ["step", "elbo"], rows)
    if check := report.checks.get("test") or report.checks.get("train"):
        _write_csv(
            folder / "coverage.csv", ["level", "coverage"], zip(check.levels, check.coverage, strict=True)
        )
    if classes := report.class_checks.get("test") or report.class_checks.get("train"):
        bins = zip(classes.bin_expected, classes.bin_hits, classes.bin_rows, strict=True)
        shares = [(expected / rows, hits / rows, rows) for expected, hits, rows in bins if rows]
        _write_csv(folder / "reliability.csv", ["probability", "observed", "rows"], shares)
    if report.folds:
        _write_csv(
            folder / "folds.csv",
            ["fold", "rows", "verdict", *report.folds[0].scores],
            [(at, fold.rows, fold.verdict, *fold.scores.values()) for at, fold in enumerate(report.folds, 1)],
        )


def write_predictions(table: pd.DataFrame, cells: Cells | None, path: Path | None) -> None:
    """After the input's own columns, and in its style, so that the spreadsheet that saved it opens this."""
    table, suffix = _after_input(table, cells), path.suffix.lower() if path else ""
    separator = "\t" if suffix == ".tsv" else ";" if cells and cells.separator == ";" else ","
    if path is None:
        _for_spreadsheets(table, separator).to_csv(sys.stdout, sep=separator, index=False)
        return
    try:
        with write_atomically(path) as temporary:
            if suffix == ".parquet":
                names = [str(name) or f"Unnamed: {place}" for place, name in enumerate(table.columns)]
                table.set_axis(names, axis=1).to_parquet(temporary, index=False)
            else:  # without the mark, Excel garbles accents
                text = _for_spreadsheets(table, separator)
                text.to_csv(temporary, sep=separator, index=False, encoding="utf-8-sig")
    except OSError as error:
        raise PyrometerError(f"Cannot write {path}: {error.strerror}.") from error


def _after_input(table: pd.DataFrame, cells: Cells | None) -> pd.DataFrame:
    import pandas as pd

    if cells is None:
        return table.reset_index() if table.index.name else table
    while set(table.columns) & set(cells.columns):
        table = table.add_prefix("predicted_")
    return pd.concat([cells.to_frame(), table], axis=1)


def _for_spreadsheets(table: pd.DataFrame, separator: str) -> pd.DataFrame:
    import pandas as pd

    decimal = "," if separator == ";" else "."
    columns = [_as_numbers(v, decimal) if v.dtype.kind in "iuf" else _as_text(v) for _, v in table.items()]
    return pd.concat(columns, axis=1).set_axis(_as_text(pd.Series(table.columns)), axis=1)


def _as_numbers(values: pd.Series, decimal: str) -> pd.Series:
    """Arrow writes the shortest text that reads back the same, and many times quicker than pandas."""
    import pyarrow as pa

    text = pa.array(values).cast(pa.string()).to_pandas().set_axis(values.index).astype("string")
    return text.str.replace(".", decimal, regex=False)


def _as_text(values: pd.Series) -> pd.Series:
    text = values.astype(str).where(values.notna(), "")
    return text.mask(text.str.startswith(FORMULA_STARTS) & ~text.str.fullmatch(SIGNED_NUMBER), "'" + text)


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *(map(_cell, row) for row in rows)])


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return f"'{value}" if value.startswith(FORMULA_STARTS) else value
    return "" if np.isnan(value) else f"{value:.10g}"
