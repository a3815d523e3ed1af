"""Writes a job's runs as it goes, and keeps what a failing store has missed."""

import dataclasses
import math
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from pipeline.errors import PyrometerError
from pipeline.failures import describe_failure
from pipeline.names import (
    encode_directory_name,
    encode_key,
    encode_metric_name,
    encode_text,
    encode_with_digest,
)
from pipeline.records.progress import Update
from pipeline.tracking.aside import new_link
from pipeline.tracking.journal import Entry, Journal, Point
from pipeline.tracking.runs import FORMAT_TAG, HEARTBEAT_SECONDS, encode_run_name, process_tags
from pipeline.tracking.store import named_uri, resolve_uri, store_errors, without_password

LIVE_INTERVAL_SECONDS = 1.0
LONGEST_VALUE = 6000  # MLflow's limit for a param; a tag's is a little more
TRACE_POINTS_PER_DOUBLING = 250


class Tracker:
    """One job's runs, in one experiment of one store.

    A store that fails must not cost a fit. The first such error is kept in `failure`, sending stops, and
    `journal` goes on gathering what `catch_up` can send later.
    """

    def __init__(self, uri: str | None, experiment: str, tags: Mapping[str, str]) -> None:
        self.tags = {**FORMAT_TAG, **process_tags(), **tags}  # of every run
        self.uri = resolve_uri(uri)
        named = named_uri(uri)
        self.journal = Journal(encode_run_name(experiment), named and without_password(named))
        self.failure: PyrometerError | None = None
        self.link = new_link()
        self._open()

    @contextmanager
    def run(
        self,
        name: str,
        tags: Mapping[str, str],
        params: Mapping[str, object],
        parent: OpenRun | None = None,
    ) -> Iterator[OpenRun]:
        """A run that ends as FINISHED, FAILED or KILLED, as the block does."""
        # MLflow keeps milliseconds, and orders runs of the same one by their random ids.
        started = max([time.time(), *(entry.started + 0.002 for entry in self.journal.entries)])
        run = OpenRun(self, Entry(encode_run_name(name), started, as_texts({**self.tags, **tags})))
        self.journal.entries.append(run.entry)
        try:
            run.create(parent)
            run.log(params=params)
            with run.heartbeat():
                yield run
        except BaseException as error:
            run.close("FAILED" if isinstance(error, Exception) else "KILLED", describe_failure(error))
            raise
        run.close("FINISHED")

    def catch_up(self, folder: Path) -> None:
        """Send a finished job's journal, and its files in `folder`, into the runs that it had begun."""
        self.failure = None
        self._open()
        if self.failure:
            return
        runs = [OpenRun(self, entry) for entry in self.journal.entries]
        with self.attempt():
            begun = self.link.reopen_runs(runs[0].entry.tags["job"])
            for run in runs:
                if earlier := begun.get((run.entry.tags["kind"], run.entry.name)):
                    run.id = earlier
                else:
                    run.create(runs[0] if run.entry.is_fit else None)
                run.send(run.entry.points, run.entry.tags, run.entry.params)
                run.log_files(run.entry.files(folder))
        for run in reversed(runs):
            if not self.failure:
                run.close("FINISHED")

    @contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            with store_errors(self.uri):
                yield
        except PyrometerError as error:
            self.failure = self.failure or error

    def _open(self) -> None:
        name, deleted = self.journal.experiment, False
        with self.attempt():
            self.experiment_id, deleted = self.link.open(self.uri, name, encode_directory_name(name))
        if deleted:
            raise PyrometerError(
                f"The MLflow experiment {name!r} was deleted, and still holds its name. Set "
                f"name=<another>, or run `mlflow experiments restore -x {self.experiment_id}` on that store."
            )


class OpenRun:
    def __init__(self, tracker: Tracker, entry: Entry) -> None:
        self.id = ""
        self.tracker = tracker
        self.entry = entry
        self._trace: list[Point] = []
        self._metric_names: dict[str, str] = {}  # by MLflow key
        self._latest: Update | None = None
        self._updated = self._flushed = time.time()

    def create(self, parent: OpenRun | None) -> None:
        if self.tracker.failure:
            return
        tags = self.entry.tags | ({"mlflow.parentRunId": parent.id} if parent else {})
        with self.tracker.attempt():
            self.id = self.tracker.link.create_run(self.entry.name, self.entry.started, tags)

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        """Other machines cannot see this process, and take a long silence for its death."""
        ended = threading.Event()

        def beat() -> None:
            while self.id and not ended.wait(HEARTBEAT_SECONDS):
                with suppress(PyrometerError), store_errors(self.tracker.uri):
                    self.tracker.link.log(self.id, [], {"heartbeat": f"{time.time():.0f}"}, {})

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def log(
        self,
        metrics: Mapping[str, float] | None = None,
        *,
        series: Mapping[str, Iterable[tuple[int, float]]] | None = None,
        tags: Mapping[str, object] | None = None,
        params: Mapping[str, object] | None = None,
    ) -> None:
        """`series` holds (step, value) pairs."""
        now = time.time()
        points = [(name, value, 0, now) for name, value in (metrics or {}).items()]
        points += [
            (name, value, step, now) for name, pairs in (series or {}).items() for step, value in pairs
        ]
        self._record(points, as_texts(tags or {}), as_texts(params or {}))

    def log_files(self, files: Iterable[Path]) -> None:
        for file in files:
            if not self.tracker.failure:
                with self.tracker.attempt():
                    self.tracker.link.log_file(self.id, str(file))

    def progress(self, update: Update) -> None:
        """Follow a running fit, sending what has gathered about once a second."""
        now = time.time()
        if update.elbo is not None and len(update.elbo):
            steps = np.arange(update.done - len(update.elbo), update.done) + 1
            times = np.linspace(self._updated, now, len(steps))
            self._trace += [
                ("elbo_trace", update.elbo[index], steps[index], times[index])
                for index in np.flatnonzero(is_traced(steps))
            ]
        if update.phase == "evaluate" and self._latest:  # it has no counts of its own
            update = dataclasses.replace(self._latest, phase=update.phase)
        urgent = self._latest is None or update.phase == "evaluate"
        self._latest, self._updated = update, now
        if urgent or now - self._flushed >= LIVE_INTERVAL_SECONDS:
            self.flush()

    def flush(self) -> None:
        if update := self._latest:
            now = time.time()
            counts = {"progress_done": update.done, "progress_total": update.total}
            points = [(name, count, update.done, now) for name, count in counts.items() if count is not None]
            self._record([*self._trace, *points], {"phase": update.phase}, {})
            self._trace, self._flushed = [], time.time()

    def close(self, status: str, reason: str | None = None) -> None:
        if self._trace:
            self.flush()
        if failure := self.tracker.failure:
            status, reason = "FAILED", reason or str(failure)
        if self.id:
            with self.tracker.attempt():
                if reason:
                    self.tracker.link.log(self.id, [], as_texts({"reason": reason}), {})
                self.tracker.link.end_run(self.id, status)

    def send(self, points: list[Point], tags: dict[str, str], params: dict[str, str]) -> None:
        if not self.tracker.failure:
            with self.tracker.attempt():
                self.tracker.link.log(self.id, points, tags, params)

    def _record(self, points: list[Point], tags: dict[str, str], params: dict[str, str]) -> None:
        points = [
            (self._get_metric_key(name), float(value), int(step), float(seconds))
            for name, value, step, seconds in points
            if math.isfinite(value)  # MLflow would turn an infinity into 1.8e308
        ]
        self.entry.points += points
        self.entry.tags |= tags
        self.entry.params |= params
        self.send(points, tags, params)

    def _get_metric_key(self, name: str) -> str:
        """A name with a dot keeps it, unless another has its key, as `layer[bias]` has `layer.bias`."""
        key = encode_metric_name(name)
        return key if self._metric_names.setdefault(key, name) == name else encode_with_digest(name)


def is_traced(steps: np.ndarray) -> np.ndarray:
    """All of the first steps, then ever fewer, so that a trace stays short without knowing its end."""
    stride = 2 ** np.floor(np.log2(np.maximum(steps / TRACE_POINTS_PER_DOUBLING, 1)))
    return steps % stride == 0


def as_texts(values: Mapping[str, object]) -> dict[str, str]:
    """Return `values` as MLflow's params or tags: one that it refuses would cost its whole batch."""
    return {
        encode_key(key): encode_text("null" if value is None else str(value), LONGEST_VALUE)
        for key, value in values.items()
    }
