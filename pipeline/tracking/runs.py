"""A tracked run, as read back from any store."""

import json
import re
import socket
import time
from dataclasses import dataclass, replace
from typing import Any

import psutil

from pipeline.names import encode_text, escape_surrogates
from pipeline.records.posterior import Array

FORMAT_TAG = {"pyrometer.format": "1"}
SWEEP_TAG_PREFIX = "sweep."  # `sweep.<id>` holds the job's values in a later sweep that skipped it
MAX_NAME_LENGTH = 250  # of an experiment or a run
HEARTBEAT_SECONDS = 60
LONGEST_SILENCE_SECONDS = 600


@dataclass(frozen=True, kw_only=True)
class Run:
    id: str
    experiment: str
    name: str  # a fit's folder under `out`, such as "nuts"; for a parent, the experiment
    kind: str  # "fit", or the parent of fits: "experiment" or "calibration"
    parent: str | None
    status: str  # "running", "finished", "failed", "killed", or "dead": its process ended without a word
    reason: str | None  # why it failed, was killed or is dead
    started: float  # seconds since the epoch
    ended: float | None
    params: dict[str, str]
    metrics: dict[str, float]  # the last value of each
    tags: dict[str, str]
    artifact_uri: str

    @property
    def overrides(self) -> list[str]:
        """Those of its command line, but for the experiment's name."""
        overrides = _parse_strings(self.tags.get("overrides", ""))
        return [override for override in overrides if not override.startswith("+experiment=")]

    @property
    def sweep_overrides(self) -> dict[str, str]:
        """This job's values of the settings that its sweep varies."""
        strings = _parse_strings(self.tags.get("sweep_overrides", ""))
        return dict(zip(strings[::2], strings[1::2], strict=False))

    @property
    def sweeps(self) -> list[str]:
        """The ids of the sweep that ran it, and of the later ones that skipped it."""
        later = [tag.removeprefix(SWEEP_TAG_PREFIX) for tag in self.tags if tag.startswith(SWEEP_TAG_PREFIX)]
        return [self.tags["sweep"], *later] if "sweep" in self.tags else later

    def view_in_sweep(self, sweep: str) -> Run:
        """Return this run with the `sweep` and `sweep_overrides` tags that it has in `sweep`."""
        if (overrides := self.tags.get(SWEEP_TAG_PREFIX + sweep)) is None:
            return self
        return replace(self, tags={**self.tags, "sweep": sweep, "sweep_overrides": overrides})


@dataclass(frozen=True)
class History:
    steps: Array
    seconds: Array  # since the first point
    values: Array


def make_run(*, status: str, start_time: int, end_time: int | None, tags: dict[str, str], **rest: Any) -> Run:
    """From MLflow's own fields, whose times are in milliseconds."""
    status, reason = status.lower(), tags.get("reason")
    if status == "running" and _has_died(tags, start_time / 1000):
        status = "dead"
        reason = f"Its process ({tags['pid']} on {tags['host']}) ended without closing the run."
    return Run(
        kind=tags.get("kind", ""),
        parent=tags.get("mlflow.parentRunId"),
        status=status,
        reason=reason,
        started=start_time / 1000,
        ended=end_time / 1000 if end_time else None,
        tags=tags,
        **rest,
    )


def encode_run_name(name: str) -> str:
    """Return the name that an experiment or a run has in the store."""
    return encode_text(name, MAX_NAME_LENGTH)


def _parse_strings(text: str) -> list[str]:
    """Return the strings of a JSON list or object, which MLflow's limit on a tag may have truncated."""
    return [escape_surrogates(json.loads(string)) for string in re.findall(r'"(?:[^"\\]|\\.)*"', text)]


def process_tags() -> dict[str, str]:
    """What a reader needs to tell whether this process still lives."""
    process = psutil.Process()
    return {
        "host": socket.gethostname(),
        "pid": str(process.pid),
        "process_started": str(process.create_time()),
    }


def _has_died(tags: dict[str, str], started: float) -> bool:
    """Known at once on the run's own machine. The start time tells a reused process id from the first."""
    if "process_started" not in tags:
        return False
    if tags["host"] != socket.gethostname():
        return time.time() - float(tags.get("heartbeat", started)) > LONGEST_SILENCE_SECONDS
    try:
        process = psutil.Process(int(tags["pid"]))
        reused = abs(process.create_time() - float(tags["process_started"])) > 5
        return reused or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
