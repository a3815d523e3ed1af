"""Slurm's signals, sent to the processes of a job that submitit_local runs."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from pipeline.sweeps.processes import SUBMITIT_TASK, WORKER
from pipeline.tracking.reader import Store

pytestmark = pytest.mark.slow
pytest.importorskip("submitit")
MODEL = """\
import time

import pyro
import pyro.distributions as dist

from pipeline.inference import checkpoints

checkpoints.FIRST_SECONDS = 0.0  # so the first step is saved, and the next on a signal


def model(y):
    time.sleep(0.01)
    mean = pyro.sample("mean", dist.Normal(0.0, 10.0))
    with pyro.plate("row", len(y)):
        pyro.sample("y", dist.Normal(mean, 1.0), obs=y)
"""
SWEEP = ["-m", "+experiment=custom", "model.path=mine.py:model", "data.path=data.json", "seed=choice(0)"]
SWEEP += ["methods=[svi]", "svi.steps=1000", "svi.draws=200", "engine=pyro", "launcher=submitit_local"]


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def find_processes(sweep, module):
    return [
        child for child in psutil.Process(sweep.pid).children(recursive=True) if module in child.cmdline()
    ]


def list_statuses():
    return [run.status for run in Store().runs(kind="fit")]


@contextmanager
def start_sweep():
    Path("mine.py").write_text(MODEL)
    Path("data.json").write_text('{"y": [1.0, 2.0, 6.0]}')
    with subprocess.Popen(
        [sys.executable, "-m", "pipeline", *SWEEP], stdout=subprocess.PIPE, text=True
    ) as sweep:
        try:
            wait_until(lambda: any("elbo_trace" in run.metrics for run in Store().runs()))
            yield sweep
        finally:
            sweep.terminate()


@pytest.mark.parametrize("event", ["local time limit", "time limit", "preemption"])
def test_a_signalled_job_saves_a_checkpoint_closes_its_runs_and_resumes(project, event):
    with start_sweep() as sweep:
        (task,), (worker,) = find_processes(sweep, SUBMITIT_TASK), find_processes(sweep, WORKER)
        if event == "preemption":
            worker.terminate()
            task.terminate()
            wait_until(lambda: not worker.is_running())
        elif event == "time limit":
            worker.send_signal(signal.SIGUSR2)
        task.send_signal(signal.SIGUSR2)
        output = sweep.communicate(timeout=300)[0]
    assert sweep.returncode == 0 and "1 finished" in output
    assert list_statuses() == ["finished", "killed"]
    assert "Resumed from a checkpoint" in "".join(log.read_text() for log in Path(".submitit").rglob("*.out"))


def test_a_stopped_sweep_does_not_resume_its_jobs(project):
    with start_sweep() as sweep:
        (task,) = find_processes(sweep, SUBMITIT_TASK)
        sweep.terminate()
        assert sweep.wait(timeout=120) == 128 + signal.SIGTERM
    wait_until(lambda: not task.is_running())
    assert list_statuses() == ["killed"]
