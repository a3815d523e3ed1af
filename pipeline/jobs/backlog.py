"""`pyrometer log`: sends a store the finished jobs that it missed."""

import shutil
from pathlib import Path

from pipeline.errors import PyrometerError
from pipeline.jobs import output
from pipeline.jobs.upload_filter import filter_uploads
from pipeline.records.publication import STATE_DIRECTORY, complete_publication
from pipeline.tracking.journal import read_journal
from pipeline.tracking.store import describe, restore_uri
from pipeline.tracking.writer import Tracker


def log_all(folder: Path, uri: str | None) -> None:
    """Of one run's `out`, or of all that lie under a folder."""
    outs = sorted(mark.parent for mark in folder.rglob(STATE_DIRECTORY))
    if not outs:
        raise PyrometerError(f"{folder} holds no results of Pyrometer's.")
    if not sum(log_missed(out, uri) for out in outs):
        print(f"Nothing in {folder} is waiting to be logged.")


def log_missed(out: Path, uri: str | None) -> int:
    """How many jobs it logged. It is safe to interrupt, and to repeat."""
    complete_publication(out)
    if not output.list_unlogged_jobs(out):
        return 0
    with output.lock_backlog(out):
        missed = output.list_unlogged_jobs(out)
        for kept in missed:
            journal = read_journal(kept / output.JOURNAL)
            tracker = Tracker(uri or restore_uri(journal.store), journal.experiment, {})
            tracker.journal = journal
            if not tracker.failure:
                with filter_uploads(tracker, journal.entries[0].params):
                    tracker.catch_up(kept / "files")
            if tracker.failure:
                raise PyrometerError(f"{tracker.failure}. The results in {out} are still to be logged.")
            (kept / output.JOURNAL).unlink()
            shutil.rmtree(kept)
            print(f"Logged {out} to {describe(tracker.uri)}")
    return len(missed)
