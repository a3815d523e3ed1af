"""The MLflow runs around a job: a parent for the experiment, and one for each fit."""

import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.errors import PyrometerError
from pipeline.inference.settings import Method
from pipeline.jobs import exports, terminal
from pipeline.jobs.job import Job
from pipeline.jobs.output import StagedResults
from pipeline.jobs.problem import Problem
from pipeline.jobs.upload_filter import filter_uploads
from pipeline.records.progress import Progress, Update
from pipeline.tracking.provenance import provenance
from pipeline.tracking.writer import OpenRun, Tracker


@contextmanager
def tracked(job: Job, problem: Problem, results: StagedResults, kind: str) -> Iterator[OpenRun]:
    """The parent run. If the block succeeds, its files are logged, and then published."""
    tags = {
        **provenance(),
        **problem.hashes,
        "job": job.origin.id,
        "model": job.model_name,
        "command": job.origin.command,
        "overrides": json.dumps(job.origin.overrides),
        "out": str(job.out.resolve()),
    }
    if job.origin.sweep:
        tags |= {"sweep": job.origin.sweep, "sweep_overrides": json.dumps(job.origin.varied)}
    exports.write_config(job.config, results.directory / "config.yaml")
    with terminal.working("loading"):
        tracker = Tracker(job.tracking_uri, job.name, tags)
    if tracker.failure:
        print(f"{tracker.failure}. The fit goes on, and can be logged later.", file=sys.stderr)
    tracker.journal.log_data = job.log_data
    with filter_uploads(tracker, job.params(), problem.model):
        with tracker.run(job.name, {"kind": kind}, job.params()) as parent:
            yield parent
            parent.log_files(parent.entry.files(results.directory))
        if tracker.failure:
            tracker.catch_up(results.directory)  # the store may be back
    results.publish((job.origin.id, tracker.journal.as_text()) if tracker.failure else None)


def shortfall(
    job: Job, results: StagedResults, store_failure: PyrometerError | None
) -> PyrometerError | None:
    """What keeps a job whose fits have finished from being a success."""
    lines = []
    if results.relocation_reason:
        lines.append(f"{results.relocation_reason}, so the results are in {results.out}. Move them soon.")
    if store_failure:
        lines.append(f"{store_failure}. The results are kept. When the store works again, run:")
        lines.append(f"    pyrometer log {shlex.quote(str(results.out))}")
    return PyrometerError("\n".join(lines)) if lines else None


@contextmanager
def tracked_fit(
    job: Job, parent: OpenRun, name: str, method: Method, results: StagedResults
) -> Iterator[tuple[OpenRun, Progress]]:
    """A method's run, and a callback that shows and logs its progress."""
    tags = {"kind": "fit", "method": method.name}
    with (
        parent.tracker.run(name, tags, job.params(method), parent) as run,
        terminal.progress_bar(name) as bar,
    ):

        def progress(update: Update) -> None:
            bar(update)
            run.progress(update)

        yield run, progress
        run.log_files(run.entry.files(results.directory))
