import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from pipeline.cli import compose, main
from pipeline.errors import PyrometerError
from pipeline.stages import run_job
from pipeline.sweeps.launchers import prepared
from pipeline.tracking.reader import Store

MODEL = """\
import os
from pathlib import Path

import pyro
import pyro.distributions as dist
from beside import CENTRE

WIDTH = float(Path("width.txt").read_text())


def model(y, power=1):
    if power == 9:
        os.kill(os.getpid(), 9)
    mean = pyro.sample("mean", dist.Normal(CENTRE, WIDTH ** (1 / power)))
    with pyro.plate("row", len(y)):
        pyro.sample("y", dist.Normal(mean, 1.0), obs=y)
"""
FILES = {
    "models/mine.py": MODEL,
    "models/beside.py": "CENTRE = 0.0\n",
    "width.txt": "10\n",
    "data.json": '{"y": [1.0, 2.0, 6.0]}\n',
}
CUSTOM = ["+experiment=custom", "model.path=models/mine.py:model", "data.path=data.json", "methods=[svi]"]
QUICK = [*CUSTOM, "svi.steps=50", "svi.draws=200"]


@pytest.fixture(autouse=True)
def users_files(project):
    Path("models").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)


def statuses(shown):
    rows = (line.split() for line in shown.splitlines() if line.startswith("model.power="))
    return {row[0][-1]: row[1] for row in rows if row[1] != "failed:"}


def test_a_sweep_outlives_its_failures_and_is_picked_up_again(project, capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["-m", *QUICK, "model.power=1,0,9,2"])
    shown = capsys.readouterr().out
    assert statuses(shown) == {"1": "finished", "0": "failed", "9": "failed", "2": "finished"}
    assert "ZeroDivisionError" in shown and "ended by SIGKILL" in shown
    runs = Store().runs(kind="fit")
    assert {run.sweep_overrides["model.power"]: run.status for run in runs} == {
        "1": "finished",
        "0": "failed",
        "9": "dead",
        "2": "finished",
    }
    assert len({run.tags["sweep"] for run in runs}) == 1

    main(["-m", *QUICK, "model.power=1,2,3", "cores=1"])
    assert statuses(capsys.readouterr().out) == {"1": "skipped", "2": "skipped", "3": "finished"}
    newest, *earlier = Store().runs(kind="fit")
    assert len(earlier) == len(runs)
    whole = Store().runs(kind="fit", sweep=newest.tags["sweep"])
    assert sorted(run.params["model.power"] for run in whole) == ["1", "2", "3"]


def test_a_job_is_skipped_only_while_all_its_inputs_and_results_are_unchanged(
    project, monkeypatch, tmp_path_factory
):
    def is_skipped(*overrides):
        sys.modules.pop("beside", None)
        job = compose([*QUICK, *overrides])
        return bool(run_job(replace(job, origin=replace(job.origin, sweep="id")), lambda job_id: True))

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", [*sys.path])
    assert not is_skipped()
    # A copy of the project answers for its own files.
    monkeypatch.chdir(shutil.copytree(project, tmp_path_factory.mktemp("copy") / "project"))
    sys.path.remove(str(project / "models"))
    assert is_skipped("cores=1")
    for name, text in FILES.items():
        Path(name).write_text(text.replace("0", "1", 1))
        assert (is_skipped(), is_skipped()) == (False, True), name
    assert not is_skipped("seed=1")
    monkeypatch.setattr("pipeline.fingerprint._get_software_digest", lambda: "another version")
    assert not is_skipped("seed=1")
    Path("results/custom/svi/posterior.nc").unlink()
    assert not is_skipped("seed=1")


def test_a_mistake_in_every_job_is_reported_before_any_starts(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["-m", *QUICK, "seed=0,1", "svi.stesp=1", "launcher=joblib"])
    assert capsys.readouterr().err == "Error: There is no setting svi.stesp. The nearest is svi.steps.\n"


@pytest.mark.parametrize(
    ("n_jobs", "cores", "jobs", "workers", "each"),
    [(-1, "null", 100, 16, 1), (-1, "null", 3, 3, 5), (-1, 4, 100, 4, 4), (2, "null", 100, 2, 8)],
)
def test_joblibs_workers_share_the_cores(project, monkeypatch, n_jobs, cores, jobs, workers, each):
    monkeypatch.setattr("joblib.cpu_count", lambda: 16)
    launcher = {"_target_": "plugin.JoblibLauncher", "n_jobs": n_jobs}
    with prepared(launcher, compose([*QUICK, f"cores={cores}"]), jobs, project) as (sweep, overrides):
        assert f"hydra.launcher.n_jobs={workers}" in overrides
        assert (sweep.cores, sweep.environment["OPENBLAS_NUM_THREADS"]) == (each, str(each))


def test_several_machines_are_refused_a_sqlite_store(project):
    slurm = {"_target_": "plugin.SlurmLauncher", "cpus_per_task": 4, "submitit_folder": ".submitit/%j"}
    with pytest.raises(PyrometerError, match="SQLite"), prepared(slurm, compose(QUICK), 2, project):
        pass


@pytest.mark.slow
def test_a_job_is_not_skipped_if_its_runs_are_gone_or_its_data_function_gives_other_data(capsys, monkeypatch):
    Path("make.py").write_text(
        "import os, numpy\ndef make(): return {'y': numpy.array([os.environ['VALUE']], 'f')}"
    )

    def status(value):
        monkeypatch.setenv("VALUE", value)
        main(["-m", *QUICK, "data.path=null", "data.function=make.py:make", "model.power=1,2"])
        return set(statuses(capsys.readouterr().out).values())

    assert [status("1"), status("1"), status("2")] == [{"finished"}, {"skipped"}, {"finished"}]
    Path("mlflow.db").unlink()
    assert status("2") == {"finished"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launcher", "running"), [([], 1), (["launcher=joblib", "hydra.launcher.n_jobs=2"], 2)]
)
@pytest.mark.parametrize("stop", ["SIGTERM", "Ctrl-C", "SIGKILL"])
def test_stopping_a_sweep_marks_its_running_jobs_killed(launcher, running, stop):
    if (stop, running) == ("SIGKILL", 2):
        pytest.skip("joblib's workers outlive a killed parent, and finish their jobs")
    endless = [*CUSTOM, "svi.steps=1000000", "engine=pyro", "seed=0,1,2", *launcher]
    command = [sys.executable, "-m", "pipeline", "-m", *endless]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        while process.poll() is None and sum("elbo_trace" in r.metrics for r in Store().runs()) < running:
            time.sleep(0.5)
        if stop == "Ctrl-C":  # a terminal signals the whole group
            os.killpg(process.pid, signal.SIGINT)
        else:
            process.send_signal(signal.Signals[stop])
        try:
            errors = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert errors == ("" if stop == "SIGKILL" else f"Stopped by {stop}.\n")
    assert [run.status for run in Store().runs()] == ["killed"] * 2 * running
