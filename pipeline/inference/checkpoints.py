"""When a long fit saves its state, and which saved state it may resume from."""

import functools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import torch
from torch import Tensor

from pipeline.errors import PyrometerError
from pipeline.fingerprint import compute_fingerprint
from pipeline.inference.probes import probe_objective
from pipeline.records.checkpoint import Checkpoint
from pipeline.records.files import load_record, save_record
from pipeline.samplers.keeper import State

FIRST_SECONDS = 20.0  # a shorter fit writes nothing
PERIOD_SECONDS = 60.0
WRITING_SHARE = 0.02  # of a fit's time, at most: a large state is saved less often
_used_files: ContextVar[set[Path]] = ContextVar("checkpoint files")


@contextmanager
def remove_checkpoints_on_success() -> Iterator[None]:
    """Remove the files that this block's fits saved or resumed from, and no other fit's."""
    files: set[Path] = set()
    token = _used_files.set(files)
    try:
        yield
    finally:
        _used_files.reset(token)
    for file in files:
        for stage_file in file.parent.glob(f"{file.name.partition('-')[0]}-*.checkpoint"):
            stage_file.unlink(missing_ok=True)


class Checkpoints:
    """Those of one fit. It runs in stages, each with a file: a stage with none is simply run again."""

    def __init__(self, directory: str | None = None, fingerprint: str | None = None) -> None:
        """`fingerprint` covers the fit's model, data, settings and seed. With None, nothing is saved."""
        self._folder = Path(directory) if directory and fingerprint else None
        self._fingerprint = fingerprint
        self.stage = 0
        self.notes: list[str] = []
        self.seconds_before = 0.0  # of work that a checkpoint has spared this process
        self._began = time.monotonic()
        self._due = self._began + FIRST_SECONDS
        self._unsaved: State | None = None

    def identify_by(self, objective: Callable[[], Tensor], device: torch.device, arithmetic: str) -> None:
        """Comes before `load` and `save`. Only a fit that uses those pays for running `objective`."""
        self._probe = lambda: (arithmetic, probe_objective(objective, device))

    @property
    def is_long(self) -> bool:
        return self._folder is not None and self._seconds >= FIRST_SECONDS

    @property
    def is_due(self) -> bool:
        return self._folder is not None and time.monotonic() >= self._due

    def load(self) -> State | None:
        if not (self._folder and any(self._folder.glob("*.checkpoint")) and self._path.exists()):
            return None
        try:
            saved = load_record(Checkpoint, self._path)
        except PyrometerError as damage:
            self.notes.append(f"A checkpoint was not used: {damage}")
            return None
        if saved.key != self._key or saved.stage != self.stage:
            return None
        self.notes.append("Resumed from a checkpoint. The fit's seconds include those before it.")
        self.seconds_before += max(saved.seconds - self._seconds, 0)
        return saved.state

    def save(self, state: State) -> None:
        began, self._unsaved = time.monotonic(), None
        try:
            save_record(Checkpoint(self._key, self.stage, self._seconds, state), self._path)
        except OSError as error:  # the fit itself is worth more
            self.notes.append(f"Could not write a checkpoint in {self._folder}: {error.strerror}.")
        ended = time.monotonic()
        self._due = ended + max(PERIOD_SECONDS, (ended - began) / WRITING_SHARE)

    def offer(self, state: Callable[[], State]) -> None:
        """For a loop in Python, between two steps. The state is saved if that is due, and else on `flush`."""
        if self.is_long:
            self._unsaved = state()
            if self.is_due:
                self.flush()

    def flush(self) -> None:
        if self._unsaved is not None:
            self.save(self._unsaved)

    @contextmanager
    def saved_on_interrupt(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            self.flush()
            raise

    @property
    def _seconds(self) -> float:
        return self.seconds_before + time.monotonic() - self._began

    @functools.cached_property
    def _key(self) -> str:
        return str(compute_fingerprint(self._fingerprint, self._probe()))

    @property
    def _path(self) -> Path:
        assert self._folder is not None
        path = self._folder / f"{self._key[:32]}-{self.stage}.checkpoint"
        _used_files.get(set()).add(path)
        return path
