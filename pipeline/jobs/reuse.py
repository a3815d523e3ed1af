"""What each stage's files were made from, and so whether a later stage, DVC or a sweep may reuse them."""

import dataclasses
import json
import uuid
from pathlib import Path
from typing import Any

from pipeline.errors import PyrometerError
from pipeline.fingerprint import compute_fingerprint
from pipeline.inference.settings import Method
from pipeline.jobs.job import Job
from pipeline.jobs.problem import Problem, load_data_function, make_data, pose
from pipeline.records.dataset import Dataset, read_dataset
from pipeline.records.format import FORMAT
from pipeline.records.ownership import DATASET, DRAWS, INPUTS, read_metadata
from pipeline.records.publication import SUMMARY, read_manifest

NO_EFFECT_ON_RESULTS = ("cores", "out", "tracking")


def write_stage_inputs(job: Job, dataset: Dataset, path: Path) -> None:
    """Record what stage=data read. DVC, which cannot see the user's files, refits if this file changes."""
    is_built_in = job.model.path.startswith("pipeline.")  # DVC sees its source, and torch is slow to import
    model_fingerprint = "built-in" if is_built_in else pose(job, dataset).model_fingerprint
    inputs = {
        "data_fingerprint": dataset.fingerprint,
        "source_fingerprint": _fingerprint_data_source(job),
        "model_fingerprint": model_fingerprint or uuid.uuid4().hex,
    }
    write_metadata(inputs, path)


def read_stage_dataset(job: Job) -> Dataset:
    """Return the data in `job.out`, which must be those of the job's data settings."""
    dataset, recorded = read_dataset(job.out / DATASET), read_metadata(job.out / INPUTS)
    source = _fingerprint_data_source(job)
    is_recorded = recorded.get("data_fingerprint") == dataset.fingerprint
    if is_recorded and source and recorded.get("source_fingerprint") == source:
        return dataset
    if make_data(job).fingerprint != dataset.fingerprint:
        raise PyrometerError(f"{job.out / DATASET} is from other data or settings. Run stage=data again.")
    return dataset


def describe_draws(job: Job, problem: Problem, method: Method) -> dict[str, Any]:
    """Return what decides the draws of `method`. The fingerprint of the model is None if it is unknown."""
    return _describe_problem(job, problem) | {"settings": dataclasses.asdict(method)}


def can_reuse_draws(job: Job, problem: Problem, method: Method) -> bool:
    """Return False if the origin of the draws in `job.out` cannot be known. Other draws are an error."""
    path = job.out / DRAWS / f"{method.name}.json"
    expected, recorded = describe_draws(job, problem, method), read_metadata(path)
    if not recorded:
        raise PyrometerError(f"{path} is missing or damaged. Run stage=fit first.")
    if not (expected["model_fingerprint"] and recorded.get("model_fingerprint")):
        return False
    if not _has_items(recorded, expected):
        raise PyrometerError(f"{path.parent} is from other data or settings. Run stage=fit again.")
    return True


def select_current_files(
    job: Job, dataset: Dataset, problem: Problem | None, out: Path, owned: set[str]
) -> set[str]:
    """Return those of the files `owned` in `out` that belong to the same run as this stage's files."""
    if job.stage == "all":
        return set()
    data = {"data_fingerprint": dataset.fingerprint}
    draws = {name for name in owned if name.startswith(f"{DRAWS}/")}
    expected = _describe_problem(job, problem) if problem else data
    kept = {name for name in draws if _has_items(read_metadata((out / name).with_suffix(".json")), expected)}
    if _has_items(read_metadata(out / INPUTS), data):
        kept.add(INPUTS)
    if job.stage == "data" and _has_items(read_metadata(out / SUMMARY), data):
        kept |= owned - draws
    return kept & owned


def fingerprint_job(job: Job, problem: Problem) -> str | None:
    """Return the fingerprint of all that decides a job's results, if a later sweep may skip it.

    It runs the model, so it is called in the first fit's MLflow run, which records a failure.
    """
    if not (job.origin.sweep and job.stage == "all" and problem.model_fingerprint):
        return None
    config = {key: value for key, value in job.config.items() if key not in NO_EFFECT_ON_RESULTS}
    return compute_fingerprint(
        json.dumps(config, sort_keys=True),
        (job.data.arguments, job.seed, job.settings),  # `config` has no value from the environment
        [problem.data_fingerprint, *(make_fold().fingerprint for make_fold in problem.dataset.folds)],
        (problem.model_fingerprint, problem.software_fingerprint),
    )


def find_finished_job(job: Job, problem: Problem) -> str | None:
    """Return the id of the job whose whole results are in `job.out`, if `job` would give the same."""
    manifest = read_manifest(job.out)
    if not manifest.fingerprint or manifest.fingerprint != fingerprint_job(job, problem):
        return None
    files = {job.out / name: size for name, size in manifest.files.items()}
    is_whole = all(file.is_file() and file.stat().st_size == size for file, size in files.items())
    return manifest.job if is_whole else None


def write_metadata(values: dict[str, Any], path: Path) -> None:
    path.write_text(json.dumps({"format": FORMAT, **values}, indent=2) + "\n")


def _describe_problem(job: Job, problem: Problem) -> dict[str, Any]:
    return {
        "data_fingerprint": problem.data_fingerprint,
        "model_fingerprint": problem.model_fingerprint,
        "seed": job.seed,
        "engine": job.execution.engine,
        "precision": job.execution.precision,
    }


def _fingerprint_data_source(job: Job) -> str | None:
    make, model_needs = load_data_function(job)
    return compute_fingerprint(make, model_needs and model_needs())


def _has_items(values: dict[str, Any], expected: dict[str, Any]) -> bool:
    return all(values.get(key) == value for key, value in expected.items())
