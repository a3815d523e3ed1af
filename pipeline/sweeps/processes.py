"""Each worker of a launcher hands its jobs to a process of ours, which lasts as long as the sweep.

Hydra's launchers give up the whole sweep when a worker dies. This way a job that crashes, or is killed for
its memory, costs only itself; and the thread limits are in place before any library loads.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass, replace
from multiprocessing import Pipe
from pathlib import Path
from types import FrameType
from unittest import mock

import psutil

from pipeline.errors import PyrometerError
from pipeline.failures import handle_signals
from pipeline.jobs.job import Job
from pipeline.sweeps.outcomes import Outcome
from pipeline.tracking.store import without_password

WORKER = "pipeline.sweeps.worker"
SUBMITIT_TASK = "submitit.core._submit"
SECONDS_TO_STOP = 30
REQUEUE_TIMEOUT_SECONDS = 60  # Slurm's KillWait, between SIGTERM and SIGKILL, is 30 by default


@dataclass(frozen=True, kw_only=True)
class Sweep:
    id: str
    folder: Path  # the working directory of the command, and so of every job
    cores: int | None  # of each job
    environment: dict[str, str]
    is_preemptible: bool = False  # whether submitit runs the jobs, and requeues them on SIGUSR2

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Make a launcher's worker, wherever it is, see paths and the store as the command does."""
        if not self.folder.is_dir():
            raise PyrometerError(f"A machine of the sweep lacks {self.folder}, which all must share.")
        with chdir(self.folder), mock.patch.dict(os.environ, self.environment):
            yield


class _Worker:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            # -P: a pipeline.py or random.py of the user's must not stand in for the module.
            self.process = subprocess.Popen([sys.executable, "-P", "-m", WORKER], stdin=theirs.fileno())

    @property
    def crashed(self) -> bool:
        """One that was told to stop has not, and is not replaced: the sweep is ending."""
        return self.process.poll() not in (None, 128 + signal.SIGINT, 128 + signal.SIGTERM)

    @property
    def was_preempted(self) -> bool:
        """A negative status is that of a worker that was still starting."""
        numbers = (signal.SIGTERM, signal.SIGUSR2)
        return any(self.process.poll() in (128 + number, -number) for number in numbers)

    def run(self, job: Job) -> Outcome:
        with suppress(EOFError, OSError):
            self.connection.send(job)
            return self.connection.recv()
        return Outcome(label=job.origin.label, status="failed", reason=_cause_of_death(self.process.wait()))


_workers: dict[str, _Worker] = {}


def run_apart(job: Job, sweep: Sweep) -> Outcome:
    job = replace(job, execution=replace(job.execution, cores=job.execution.cores or sweep.cores))
    if sweep.is_preemptible:
        outcome = _run_preemptible(job, sweep)
    else:
        if sweep.id not in _workers or _workers[sweep.id].crashed:
            _workers[sweep.id] = _Worker()
        outcome = _workers[sweep.id].run(job)
    if outcome.logged_as and job.tracking_uri:  # submitit pickles the outcome to a file
        outcome = replace(outcome, logged_as=(without_password(job.tracking_uri), outcome.logged_as[1]))
    return replace(outcome, varied=job.origin.varied)


def _run_preemptible(job: Job, sweep: Sweep) -> Outcome:
    """Give no outcome for a preempted worker: submitit would take it for the job's, and not requeue."""
    from submitit.core.utils import UncompletedJobError

    requeue_requests = []

    def stop_worker(number: int, frame: FrameType | None) -> None:
        requeue_requests.append(number)
        process = _workers[sweep.id].process
        process.send_signal(number)
        timer = threading.Timer(SECONDS_TO_STOP, process.kill)  # the requeue must precede the time limit
        timer.daemon = True
        timer.start()

    while True:
        worker = _workers[sweep.id] = _Worker()
        try:
            # submitit's handler requeues and exits at once, so it must wait for the worker's checkpoint.
            with handle_signals([signal.SIGUSR2], stop_worker):
                outcome = worker.run(job)
            if not (worker.was_preempted or (requeue_requests and worker.crashed)):
                return outcome
            if requeue_requests:
                signal.raise_signal(signal.SIGUSR2)
            # submitit ignores SIGTERM. SIGUSR2 or SIGKILL follows it; if neither does, the job resumes here.
            time.sleep(REQUEUE_TIMEOUT_SECONDS)
        except UncompletedJobError as error:  # from submitit's handler, after max_num_timeout requeues
            return Outcome(label=job.origin.label, status="failed", reason=str(error))


def stop_workers() -> None:
    """Let those under this process close their runs, which a launcher that is being stopped would not."""
    stopping, submitit_tasks = [], []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.cmdline()[-1:] == [WORKER]:
                process.terminate()
                stopping.append(process)
            elif SUBMITIT_TASK in process.cmdline():
                submitit_tasks.append(process)
    deadline = time.monotonic() + SECONDS_TO_STOP
    for process in stopping:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.02)
    for process in submitit_tasks:  # they would take the stop for a preemption, and resume
        with suppress(psutil.NoSuchProcess):
            process.kill()
    for worker in _workers.values():
        worker.process.poll()  # reaps it


def _cause_of_death(status: int) -> str:
    if status >= 0:
        return f"Its process exited with status {status}."
    hint = ", as happens when memory runs out" if -status == signal.SIGKILL else ""
    return f"Its process was ended by {signal.Signals(-status).name}{hint}."
