"""Which files of a directory Pyrometer wrote.

The manifest lists them. Format 1 has none, and DVC restores outputs without it, so the list is also derived
from the files that identify themselves: a summary names its fits, and a fit's report implies its other files.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.errors import PyrometerError
from pipeline.records.files import read_header, readable
from pipeline.records.publication import STATE_DIRECTORY, SUMMARY, read_manifest

DATASET = "dataset.npz"
INPUTS = "inputs.json"
DRAWS = "draws"  # the directory that stage=fit hands to stage=evaluate
_FORMAT_1_STATE = [f"{STATE_DIRECTORY}/{name}" for name in ("format", "receipt.json")]


def list_run_files(directory: Path) -> set[str]:
    """Return the relative paths of the files that a run or a stage published in `directory`."""
    return _list_owned_files(directory, _derive_run_files)


def list_fit_files(directory: Path) -> set[str]:
    """Return the names of the files of the one fit in `directory`."""
    if (directory / SUMMARY).exists():  # the manifest is that of a whole run, which a fit must not replace
        raise PyrometerError(f"{directory} has a {SUMMARY}, so it holds a run. Choose another directory.")
    return _list_owned_files(directory, _derive_fit_files)


def read_metadata(path: Path) -> dict[str, Any]:
    """Return the object in one of Pyrometer's JSON files, or an empty dict if `path` is no such file."""
    with suppress(PyrometerError), readable(path):
        values = json.loads(path.read_bytes())
        return values if isinstance(values, dict) and isinstance(values["format"], int) else {}
    return {}


def _list_owned_files(directory: Path, derive: Callable[[Path], Iterator[str]]) -> set[str]:
    names = [*read_manifest(directory).files, *derive(directory)]
    return {name for name in names if (directory / name).is_file() or (directory / name).is_symlink()}


def _derive_run_files(directory: Path) -> Iterator[str]:
    yield from _FORMAT_1_STATE
    if _read_record(directory / DATASET, "StoredDataset"):
        yield DATASET
    if "data_fingerprint" in read_metadata(directory / INPUTS):
        yield INPUTS
    for path in (directory / DRAWS).glob("*.json"):
        if path.stem in ("svi", "nuts", "hmc") and {"data_hash", "data_fingerprint"} & {*read_metadata(path)}:
            yield from (f"{DRAWS}/{path.stem}{suffix}" for suffix in (".json", ".nc"))
    starts_with = partial(_matches_start, directory)
    if starts_with("config.yaml", rb"format: \d+\nname: "):
        yield "config.yaml"
    if starts_with("report.html", rb'(?s).*<meta name="pyrometer-format"'):
        yield "report.html"
    if {"experiment", "best", "fits"} <= (summary := read_metadata(directory / SUMMARY)).keys():
        yield SUMMARY
        for fit in filter(str.isidentifier, summary["fits"]):
            yield from (f"{fit}/{name}" for name in _derive_fit_files(directory / fit))


def _derive_fit_files(directory: Path) -> Iterator[str]:
    if _read_record(directory / "calibration.npz", "Calibration"):
        yield "calibration.npz"
    if not (report := _read_record(directory / "report.npz", "Report")):
        return
    checked_rows = {*report["checks"], *report["class_checks"]}
    yield from ("report.npz", "posterior.nc", "model.npz")
    for name in (f"predictive_{rows}.npz" for rows in {"test", *checked_rows} - {"train"}):
        if _read_record(directory / name, "Prediction"):
            yield name
    if _read_record(directory / "pictures.npz", "Pictures"):  # a fit of a run, which has tables too
        is_written = {
            "pictures.npz": True,
            "parameters.csv": True,
            "elbo.csv": report["method"] == "svi",
            "coverage.csv": report["checks"],
            "reliability.csv": report["class_checks"],
            "folds.csv": report["folds"],
        }
        yield from (name for name, written in is_written.items() if written)


def _read_record(path: Path, kind: str) -> dict[str, Any]:
    """Return the JSON fields of the record in `path`, or an empty dict unless it is of `kind`."""
    with suppress(PyrometerError):
        header = read_header(path)
        return header["record"] if header["kind"] == kind else {}
    return {}


def _matches_start(directory: Path, name: str, pattern: bytes) -> bool:
    with suppress(OSError), (directory / name).open("rb") as file:
        return bool(re.match(pattern, file.read(2000)))
    return False
