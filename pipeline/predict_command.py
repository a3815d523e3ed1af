"""`pyrometer predict` and `pyrometer rank`, which work from saved runs."""

import argparse
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.errors import PyrometerError

if TYPE_CHECKING:
    from pipeline.fits.stored import StoredFit

RUN = "a run's folder, a fit's folder, or an MLflow run id"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help=RUN)
    parser.add_argument(
        "rows", type=Path, help="CSV, TSV, Excel or Parquet; or JSON of the model's arguments"
    )
    parser.add_argument(
        "-o", "--out", type=Path, help="a CSV or Parquet file to write (default: standard output)"
    )
    parser.add_argument("--force", action="store_true", help="replace --out if it exists")
    parser.add_argument("--levels", type=float, nargs="+", default=[0.5, 0.95], help="default: 0.5 0.95")
    parser.add_argument("--model", help="file.py:function, where the run cannot find its own")
    parser.add_argument(
        "--trust-code", action="store_true", help="run model code that another user stored in the fit"
    )
    parser.add_argument("--sheet", help="of a workbook")
    parser.add_argument("--decimal", choices=["point", "comma"], help="for a file that is ambiguous")
    parser.add_argument(
        "--date-order",
        choices=["day_first", "month_first", "year_first"],
        help="for a file that is ambiguous",
    )
    parser.add_argument("--encoding", help="of a text file, such as cp1252 (default: the training file's)")


def add_rank_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="run", help=RUN)


def predict(options: argparse.Namespace, uri: str) -> None:
    """The predictions go to standard output or --out, and all else to standard error."""
    from pipeline.data.files import require_file

    rows_path, out = options.rows.expanduser(), options.out and options.out.expanduser()
    require_file(rows_path)
    if out:
        _require_writable(out, rows_path, force=options.force)

    from pipeline.failures import describe_failure
    from pipeline.fits.forecast import read_rows
    from pipeline.fits.recipe import PredictionWarning
    from pipeline.fits.stored import load
    from pipeline.jobs.exports import write_predictions

    fit = load(options.run, options.model, tracking_uri=uri, trust_code=options.trust_code)
    _show_verdict(fit, options.run)
    if notice := fit.authorize_code():
        print(notice, file=sys.stderr, flush=True)
    try:
        with warnings.catch_warnings(record=True, action="always", category=PredictionWarning) as caught:
            rows = read_rows(fit, rows_path, options.sheet, options.encoding)
            table = fit.predict(
                rows, levels=options.levels, decimal=options.decimal, date_order=options.date_order
            )
    except Exception as error:  # the user's model may raise anything
        raise PyrometerError(describe_failure(error)) from error
    said = [str(warning.message) for warning in caught if warning.category is PredictionWarning]
    for note in (*said, *table.attrs.get("notes", ())):
        print(note, file=sys.stderr)
    write_predictions(table, None if isinstance(rows, dict) else rows, out)
    if out:
        print(f"Wrote {len(table):,} rows to {out}.", file=sys.stderr)


def rank(options: argparse.Namespace, uri: str) -> None:
    from pipeline.fits.fitting import compare_models
    from pipeline.fits.stored import load

    fits = {run: load(run, tracking_uri=uri) for run in options.runs}
    print(compare_models({f"{run} ({fit.name}: {fit.verdict.status})": fit for run, fit in fits.items()}))


def _require_writable(out: Path, rows: Path, *, force: bool) -> None:
    if out.exists() and out.samefile(rows):
        raise PyrometerError(f"--out {out} is the input, which is never replaced.")
    if out.is_dir() or out.suffix.lower() not in (".csv", ".tsv", ".txt", ".parquet"):
        raise PyrometerError(f"--out must be a file that ends in .csv, .tsv or .parquet, not {out}.")
    if out.exists() and not force:
        raise PyrometerError(f"{out} exists. Choose another --out, or add --force.")


def _show_verdict(fit: StoredFit, run: str) -> None:
    status, reasons = fit.verdict.status, fit.verdict.reasons
    print(f"Predicting with the fit {fit.name} of {run}, whose verdict is: {status}.", file=sys.stderr)
    for reason in reasons if status != "trust" else ():
        print(f" - {reason}", file=sys.stderr)
