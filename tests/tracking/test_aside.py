import subprocess
import sys
import time
from contextlib import suppress

import psutil

from pipeline.tracking.reader import Store

JOB = """
import os, sys, psutil
from pipeline.tracking.aside import link_aside
from pipeline.tracking.writer import Tracker

with link_aside():
    tracker = Tracker(None, "demo", {"kind": "fit"})
    (writer,) = psutil.Process().children()
    with tracker.run("nuts", {}, {}) as run:
        writer.terminate()
        run.log({"rmse": 2})
        assert "mlflow" not in sys.modules
        %s
"""


def job(ending):
    return subprocess.run([sys.executable, "-c", JOB % ending], capture_output=True, text=True)


def test_the_writer_outlives_sigterm_and_ends_with_a_killed_job(project):
    pid = int(job("print(writer.pid, flush=True); os.kill(os.getpid(), 9)").stdout)
    (run,) = Store().runs()
    assert (run.status, run.metrics) == ("dead", {"rmse": 2})
    deadline = time.monotonic() + 60
    with suppress(psutil.NoSuchProcess):
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.05)


def test_a_job_outlives_its_writer(project):
    done = job("writer.kill(); run.log({'crps': 1}); print(tracker.failure, len(run.entry.points))")
    assert done.returncode == 0
    assert done.stdout.endswith("the process that writes to it has ended 2\n")
