"""A job's results on their way into `out`, and to another directory if `out` cannot take them."""

import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from pipeline.errors import PyrometerError
from pipeline.failures import uninterrupted
from pipeline.records import publication
from pipeline.records.filesystem import copy_permissions, flush_to_disk, write_atomically
from pipeline.records.ownership import list_run_files
from pipeline.records.publication import STATE_DIRECTORY, FileConflictError

JOURNAL = "journal.json"
SMALL_RUN_BYTES = 30_000_000  # its report above all


class StagedResults:
    """An empty staging `directory` on the disk of `out`. If `out` cannot take its files, both move."""

    def __init__(self, out: Path, cleanup: ExitStack) -> None:
        self.out = out
        self.relocation_reason: str | None = None
        # Given `out` and the files that earlier runs wrote there, returns those that stay.
        self.select_kept: Callable[[Path, set[str]], Collection[str]] = lambda out, owned: ()
        self.job: str | None = None
        self.fingerprint: str | None = None
        self._cleanup = cleanup
        try:
            self.directory = cleanup.enter_context(publication.create_staging_directory(out))
        except OSError as error:
            raise PyrometerError(f"Cannot write to out={out}: {error.strerror}.") from error

    def write[Result](self, step: Callable[[Path], Result]) -> Result:
        """Call `step` on the staging directory, and again on another disk if this one is full."""
        try:
            return step(self.directory)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not (parent := self._find_other_disk()):
                raise
        self._relocate(parent, f"The disk of {self.out} is full")
        return step(self.directory)

    def publish(self, unlogged: tuple[str, str] | None = None) -> None:
        """Replace the earlier run's files. `unlogged` is the id and journal of a job that the store lacks."""

        def plan() -> publication.Manifest:
            owned = list_run_files(self.out)
            manifest = publication.plan_publication(
                self.directory, self.out, owned, self.select_kept(self.out, owned)
            )
            return replace(manifest, job=self.job, fingerprint=self.fingerprint)

        def publish_files(staging: Path) -> None:
            if unlogged:
                publication.read_consistently(self.out, plan)  # a conflict moves the journal too
                _keep_unlogged(staging, self.out, *unlogged)
            with uninterrupted():
                publication.publish(staging, self.out, plan)

        try:
            self.write(publish_files)
        except FileConflictError as error:  # the file appeared during the fit, or belongs to a later try
            self._relocate(self.out, str(error).rstrip("."))
            self.write(publish_files)

    def _find_other_disk(self) -> Path | None:
        device = self.directory.stat().st_dev
        required_bytes = SMALL_RUN_BYTES + sum(file.stat().st_size for file in self.directory.rglob("*"))
        for parent in (Path(tempfile.gettempdir()), Path.home(), Path("/dev/shm")):
            is_other_disk = os.access(parent, os.W_OK) and parent.stat().st_dev != device
            if is_other_disk and shutil.disk_usage(parent).free > required_bytes:
                return parent
        return None

    def _relocate(self, parent: Path, reason: str) -> None:
        self.out = Path(tempfile.mkdtemp(prefix="pyrometer-results-", dir=parent))
        self.relocation_reason, previous = reason, self.directory
        self.directory = self._cleanup.enter_context(publication.create_staging_directory(self.out))
        shutil.copytree(previous, self.directory, dirs_exist_ok=True)


@contextmanager
def stage_results(out: Path, expected_files: Collection[str]) -> Iterator[StagedResults]:
    """Refuse, before any work, an `out` in which one of `expected_files` is the user's."""
    try:
        publication.read_consistently(
            out, lambda: publication.require_no_conflict(out, expected_files, list_run_files(out))
        )
    except FileConflictError as error:
        raise PyrometerError(f"{error} Move it, or choose another out.") from None
    with ExitStack() as cleanup:
        yield StagedResults(out, cleanup)


def get_checkpoint_directory(out: Path) -> Path:
    return out / STATE_DIRECTORY / "checkpoints"


def list_unlogged_jobs(out: Path) -> list[Path]:
    """Return the directories of results that no store has yet, each with a JOURNAL. Later runs leave them."""
    return sorted(journal.parent for journal in (out / STATE_DIRECTORY).glob(f"unlogged-*/{JOURNAL}"))


@contextmanager
def lock_backlog(out: Path) -> Iterator[None]:
    """Keep two processes from logging one missed job twice, on a file system that has locks."""
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(out / STATE_DIRECTORY / "lock"))
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.ENOTSUP):
                raise
        yield


def _keep_unlogged(staging: Path, out: Path, job: str, journal: str) -> None:
    kept = staging.with_name(f"unlogged-{job}")
    shutil.copytree(staging, kept / "files", copy_function=_link_or_copy)
    with write_atomically(kept / JOURNAL) as temporary:
        temporary.write_text(journal)
    for path in kept.rglob("*"):
        flush_to_disk(path)
    for path in (kept / "files").rglob("*"):
        copy_permissions(out / path.relative_to(kept / "files"), path)
    kept.rename(out / STATE_DIRECTORY / kept.name)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # not every file system has hard links
        shutil.copy(source, target)
