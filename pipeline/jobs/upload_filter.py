"""Keeps the rows of a user's data from a tracking store that is not a local file.

The filter replaces the tracker's link, through which every write to the store passes. The journal is
not filtered, so `pyrometer log` can still send all of a job to a local store.
"""

import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.fits.redaction.records import WITHHELD_TEXT
from pipeline.inference.settings import Model
from pipeline.jobs.redacted_files import RedactedFiles
from pipeline.tracking import contents
from pipeline.tracking.journal import Entry, Point
from pipeline.tracking.link import Link
from pipeline.tracking.store import database_file, local_path
from pipeline.tracking.writer import OpenRun, Tracker

# All other metrics, and the verdict's reasons, are computed again from the redacted records.
LIVE_METRICS = ("elbo_trace", "progress_done", "progress_total")
ALLOWED_TAGS = re.compile(
    r"(pyrometer|mlflow|version)\..+|\w+_hash|sweep([./].+)?|git_dirty|host|pid|process_started|heartbeat"
    r"|job|kind|model|method|engine|phase|verdict|best"
)
SETTING_TAGS = ("command", "overrides", "sweep_overrides", "out")  # each can quote the value of a setting
STOP_REASON = re.compile(r"Stopped by [\w-]+\.")
GENERATOR_MODULES = ("pipeline.data.synthetic:", "pipeline.data.generators:")
NO_DATA = "pipeline.data.synthetic:no_data"


@contextmanager
def filter_uploads(tracker: Tracker, params: Mapping[str, Any], model: Model | None = None) -> Iterator[None]:
    """`params` is the job's flat config. Does nothing where the store may have the data."""
    is_local = database_file(tracker.uri) or local_path(tracker.uri)
    if is_local or tracker.journal.log_data or _is_synthetic(params):
        yield
        return
    link = tracker.link
    with tempfile.TemporaryDirectory(prefix="pyrometer-upload-") as directory:
        tracker.link = _FilteredLink(tracker, params, Path(directory), model)  # type: ignore[assignment]
        try:
            yield
        finally:
            tracker.link = link


def _is_synthetic(params: Mapping[str, Any]) -> bool:
    function = str(params.get("data.function"))
    if function == NO_DATA:  # a user's model may read its own data
        return str(params.get("model.path")).startswith("pipeline.models.")
    return function.startswith(GENERATOR_MODULES)


class _FilteredLink:
    """Has only those methods of Link that are known to send no data, or that filter it."""

    def __init__(
        self, tracker: Tracker, params: Mapping[str, Any], directory: Path, model: Model | None
    ) -> None:
        self._tracker = tracker
        self._link: Link = tracker.link
        self.open, self.reopen_runs, self.end_run = (
            self._link.open,
            self._link.reopen_runs,
            self._link.end_run,
        )
        function = str(params.get("data.function"))
        has_file = str(params.get("data.path")) not in ("None", "null")
        # The group of settings that is the source of the data, if no file is.
        self._inline_group = (
            "data." if not function.startswith("pipeline.") else None if has_file else "model."
        )
        self._has_inline_data = any(self._is_private(key, value) for key, value in params.items())
        self._files = RedactedFiles(directory, model, self._is_private)

    def create_run(self, name: str, started: float, tags: dict[str, str]) -> str:
        return self._link.create_run(name, started, self._filter_tags(tags))

    def log(self, run: str, points: list[Point], tags: dict[str, str], params: dict[str, str]) -> None:
        points = [point for point in points if point[0] in LIVE_METRICS]
        self._link.log(run, points, self._filter_tags(tags), self._filter_params(params))

    def log_file(self, run: str, file: str) -> None:
        path, entries = Path(file), self._tracker.journal.entries
        self._files.command = self._filter_tags(entries[0].tags).get("command", "")
        self._files.settings = {entry.name: self._filter_params(entry.params) for entry in entries[1:]}
        if copy := self._files.write_copy(path):
            self._link.log_file(run, str(copy))
        if path.name in ("report.npz", "calibration.npz"):
            self._log_result(run, path)

    def _log_result(self, run: str, file: Path) -> None:
        recorder = _UnsentRun(self._tracker, Entry("", 0, {}))
        if file.name == "report.npz":
            contents.log_fit(recorder, *self._files.read_fit(file.parent))
        else:
            contents.log_result(recorder, self._files.read_result(file.parent))
        # MLflow drops a repeated point only if its timestamp is the same too.
        timestamp = min(sibling.stat().st_mtime for sibling in file.parent.iterdir())
        points = [(name, value, step, timestamp) for name, value, step, _ in recorder.entry.points]
        self._link.log(run, points, recorder.entry.tags, {})

    def _is_private(self, key: str, value: Any) -> bool:
        """Whether a setting is a list, or an item of a dict, that may hold rows."""
        is_container = str(value).startswith("[") or key.count(".") > 1
        return is_container and self._inline_group is not None and key.startswith(self._inline_group)

    def _filter_params(self, params: Mapping[str, str]) -> dict[str, str]:
        return {
            key: WITHHELD_TEXT if self._is_private(key, value) else value for key, value in params.items()
        }

    def _filter_tags(self, tags: Mapping[str, str]) -> dict[str, str]:
        allowed = {
            key: value
            for key, value in tags.items()
            if ALLOWED_TAGS.fullmatch(key) or (key in SETTING_TAGS and not self._has_inline_data)
        }
        if reason := tags.get("reason"):
            withheld = "The error is withheld, as it may quote the data. The command printed it."
            allowed["reason"] = reason if STOP_REASON.fullmatch(reason) else withheld
        return allowed


class _UnsentRun(OpenRun):
    """Collects in its entry what is logged to it."""

    def send(self, points: list[Point], tags: dict[str, str], params: dict[str, str]) -> None:
        pass
