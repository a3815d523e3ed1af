"""All that a job has logged, in a form that can be kept on disk and sent to a store later."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.records.files import readable
from pipeline.records.format import FORMAT, require_format

Point = tuple[str, float, int, float]  # name, value, step, seconds since the epoch


@dataclass
class Entry:
    """One run."""

    name: str
    started: float
    tags: dict[str, str]
    params: dict[str, str] = field(default_factory=dict)
    points: list[Point] = field(default_factory=list)

    @property
    def is_fit(self) -> bool:
        return self.tags.get("kind") == "fit"

    def files(self, folder: Path) -> list[Path]:
        """This run's share of a job's results."""
        if self.is_fit:
            return [folder / "config.yaml", *(folder / self.name).iterdir()]
        return [file for file in folder.iterdir() if file.is_file()]


@dataclass
class Journal:
    experiment: str
    store: str | None  # as it was named, but for a password; None is ./mlflow.db
    entries: list[Entry] = field(default_factory=list)  # the parent first
    log_data: bool = False  # the job's tracking.log_data

    def as_text(self) -> str:
        return json.dumps({"format": FORMAT, **dataclasses.asdict(self)})


def read_journal(path: Path) -> Journal:
    with readable(path):
        stored = json.loads(path.read_bytes())
        require_format(stored["format"], path)
        entries = [Entry(**run) for run in stored["entries"]]
        return Journal(stored["experiment"], stored["store"], entries, stored.get("log_data", False))
