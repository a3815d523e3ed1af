"""The process that runs a sweep's jobs, one after another, for whichever launcher. See `processes`."""

import gc
import os
import queue
import signal
import sys
import threading
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection

from pipeline.failures import describe_failure, exit_status, hushed, stop_on_signals
from pipeline.jobs import backlog
from pipeline.jobs.job import Job
from pipeline.records.ownership import read_metadata
from pipeline.records.publication import SUMMARY
from pipeline.sweeps.outcomes import Outcome
from pipeline.tracking.reader import Store


def serve(launcher: Connection) -> None:
    jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()

    def listen() -> None:
        with suppress(EOFError, OSError):
            while True:
                jobs.put(launcher.recv())
        os.kill(os.getpid(), signal.SIGTERM)  # the launcher is gone: close the runs, and follow it

    threading.Thread(target=listen, daemon=True).start()
    while True:
        outcome = _run_or_skip(jobs.get())
        sys.stdout.flush()
        with suppress(OSError):  # the listener stops this process
            launcher.send(outcome)


def _run_or_skip(job: Job) -> Outcome:
    from pipeline.stages import run_job

    label = job.origin.label
    try:
        with hushed():
            if earlier := run_job(job, partial(_is_logged, job)):
                logged_as = (job.tracking_uri, earlier)
                return Outcome(label=label, status="skipped", verdicts=_verdicts(job), logged_as=logged_as)
            return Outcome(label=label, status="finished", verdicts=_verdicts(job))
    except Exception as error:
        reason = describe_failure(error)
        print(f"Error in {label}: {reason}", file=sys.stderr)
        return Outcome(label=label, status="failed", reason=reason)


def _is_logged(job: Job, earlier: str) -> bool:
    """False if the store has been changed or emptied since."""
    backlog.log_missed(job.out, job.tracking_uri)
    runs = Store(job.tracking_uri).runs(experiment=job.name, job=earlier)
    return bool(runs) and all(run.status == "finished" for run in runs)


def _verdicts(job: Job) -> dict[str, str]:
    if job.stage in ("data", "fit"):
        return {}
    fits = read_metadata(job.out / SUMMARY)["fits"]
    return {name: fit["verdict"] for name, fit in fits.items()}


if __name__ == "__main__":
    gc.set_threshold(100_000)  # as the command line does
    try:
        with stop_on_signals():
            serve(Connection(os.dup(0)))
    except KeyboardInterrupt as stop:
        gc.freeze()
        sys.exit(exit_status(stop))
