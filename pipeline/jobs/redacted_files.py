"""Writes the redacted copy of each of a job's files. A file that has no writer here has no copy."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from pipeline.errors import PyrometerError
from pipeline.fits.recipe import Recipe
from pipeline.fits.redaction import records
from pipeline.fits.redaction.analysis import Analysis, analyze_fit
from pipeline.fits.stored import StoredFit
from pipeline.inference.settings import Model
from pipeline.jobs import exports
from pipeline.records.dataset import Arguments, read_dataset
from pipeline.records.files import load_record, save_record
from pipeline.records.format import FORMAT
from pipeline.records.netcdf import save_posterior
from pipeline.records.pictures import Pictures
from pipeline.records.posterior import Posterior
from pipeline.records.report import Calibration, Report

SCHEMA_FILE = "data_schema.json"
FIT_FILES = (
    *("posterior.nc", "report.npz", "pictures.npz", "model.npz"),
    *("parameters.csv", "elbo.csv", "coverage.csv", "reliability.csv", "folds.csv"),
)


@dataclass(frozen=True)
class _AnalyzedFit:
    original: Posterior
    analysis: Analysis
    posterior: Posterior
    pictures: Pictures


class RedactedFiles:
    """`model` is None for a job that ran earlier, whose fits then find their own."""

    def __init__(self, directory: Path, model: Model | None, is_private: Callable[[str, Any], bool]) -> None:
        self.command = ""  # for report.html, as are the settings of each fit
        self.settings: dict[str, dict[str, str]] = {}
        self._directory, self._model, self._is_private = directory, model, is_private
        self._fits: dict[str, _AnalyzedFit] = {}

    def write_copy(self, file: Path) -> Path | None:
        """Return the path of the redacted copy of `file`, or None if all of it is withheld."""
        copy = self._directory / file.name
        match file.name:
            case "config.yaml":
                exports.write_config(self._redact_config(yaml.safe_load(file.read_bytes())), copy)
            case "dataset.npz":
                _write_schema(file, copy := copy.with_name(SCHEMA_FILE))
            case "summary.json":
                summary = json.loads(file.read_bytes())
                results = {name: self.read_result(file.parent / name) for name in summary["fits"]}
                exports.write_summary(summary["experiment"], results, summary["best"], None, copy)
            case "report.html":
                self._write_report(file.parent, copy)
            case "calibration.npz" | "report.npz":
                save_record(self.read_result(file.parent), copy)
            case name if name in FIT_FILES:
                self._analyze(file.parent)
                copy = self._directory / file.parent.name / name
            case _:
                return None
        return copy

    def read_result(self, fit_directory: Path) -> Report | Calibration:
        if (fit_directory / "calibration.npz").exists():
            return records.redact_calibration(load_record(Calibration, fit_directory / "calibration.npz"))
        return self.read_fit(fit_directory)[1]

    def read_fit(self, fit_directory: Path) -> tuple[Posterior, Report, Pictures]:
        """The report is read on each call, as a comparison of the fits rewrites it."""
        fit, report = self._analyze(fit_directory), load_record(Report, fit_directory / "report.npz")
        return fit.posterior, records.redact_report(report, fit.original, fit.analysis), fit.pictures

    def _analyze(self, fit_directory: Path) -> _AnalyzedFit:
        """On the first call for a fit, this writes the copies of its files."""
        name = fit_directory.name
        if name in self._fits:
            return self._fits[name]
        fit = StoredFit(name, fit_directory.joinpath, self._model)
        _announce_code(fit)
        recipe = load_record(Recipe, fit_directory / "model.npz")
        analysis = analyze_fit(fit, recipe, read_dataset(fit_directory.parent / "dataset.npz").train)
        if analysis.redaction.failure and fit.posterior.observed_sites:
            print(
                f"The store's copy of {name} cannot predict: {analysis.redaction.failure}.", file=sys.stderr
            )
        posterior = records.redact_posterior(fit.posterior, analysis)
        pictures = records.redact_pictures(load_record(Pictures, fit_directory / "pictures.npz"), analysis)
        directory = self._directory / name
        save_posterior(posterior, directory / "posterior.nc")
        save_record(pictures, directory / "pictures.npz")
        save_record(records.redact_recipe(recipe, analysis), directory / "model.npz")
        exports.write_tables(posterior, records.redact_report(fit.report, fit.posterior, analysis), directory)
        self._fits[name] = _AnalyzedFit(fit.posterior, analysis, posterior, pictures)
        return self._fits[name]

    def _write_report(self, run_directory: Path, path: Path) -> None:
        from pipeline.plots.report import write_report, write_study_report

        summary = json.loads((run_directory / "summary.json").read_bytes())
        results = {name: self.read_result(run_directory / name) for name in summary["fits"]}
        if studies := {name: result for name, result in results.items() if isinstance(result, Calibration)}:
            write_study_report(path, summary["experiment"], studies, command=self.command)
        else:
            fits = {name: self.read_fit(run_directory / name) for name in results}
            write_report(path, summary["experiment"], fits, settings=self.settings, command=self.command)

    def _redact_config(self, section: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        def redact_value(key: str, value: Any) -> Any:
            if isinstance(value, dict):
                return self._redact_config(value, f"{key}.")
            return records.WITHHELD_TEXT if self._is_private(key, value) else value

        return {key: redact_value(f"{prefix}{key}", value) for key, value in section.items()}


def _announce_code(fit: StoredFit) -> None:
    try:
        notice = fit.authorize_code()
    except PyrometerError as refusal:
        notice = f"{fit.name} is logged without its model. `pyrometer predict` would say: {refusal}"
    if notice:
        print(notice, file=sys.stderr, flush=True)


def _write_schema(dataset_file: Path, path: Path) -> None:
    def describe_arguments(arguments: Arguments) -> dict[str, Any]:
        return {
            name: {"type": str(value.dtype), "shape": value.shape}
            if isinstance(value, np.ndarray)
            else {"type": type(value).__name__}
            for name, value in arguments.items()
        }

    dataset = read_dataset(dataset_file)
    columns = (*dataset.encoding.inputs, dataset.encoding.target) if dataset.encoding else ()
    splits = {"train": dataset.train, **dataset.held_out}
    schema = {
        "format": FORMAT,
        "digest": dataset.digest(),
        "columns": {column.name: column.kind for column in columns},
        "arguments": {name: describe_arguments(arguments) for name, arguments in splits.items()},
    }
    path.write_text(json.dumps(schema, indent=2) + "\n")
