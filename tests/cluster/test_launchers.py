"""One sweep under each launcher, logged to `mlflow server` on PostgreSQL. `make test-cluster` runs this."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import pipeline
from pipeline.tracking.reader import Store
from pipeline.tracking.store import ENVIRONMENT

pytestmark = pytest.mark.slow
SERVER = "http://127.0.0.1:5000"  # every port is free in a new network namespace
MODEL = """\
import pyro
import pyro.distributions as dist


def model(x, y=None, prior_sd=1.0):
    slope = pyro.sample("slope", dist.Normal(0.0, prior_sd))
    noise = pyro.sample("noise", dist.HalfNormal(1.0))
    with pyro.plate("row", len(x)):
        pyro.sample("y", dist.Normal(slope * x, noise), obs=y)
"""
SWEEP = [sys.executable, "-m", "pipeline", "-m", "+experiment=custom", "model.path=mine.py:model"]
SWEEP += ["data.path=data.json", "svi.steps=300"]
TWELVE = ["seed=0,1,2,3", "model.prior_sd=0.5,1,5"]
TWO = ["seed=0,1", "model.prior_sd=choice(1)"]


@pytest.fixture(scope="module", autouse=True)
def loopback_alone():
    if {name for name, state in psutil.net_if_stats().items() if state.isup} != {"lo"}:
        pytest.skip("these tests start Ray, so they run only under `make test-cluster`")


@contextmanager
def serving(command, port, **options):
    with subprocess.Popen(command, process_group=0, **options) as server:
        try:
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                assert server.poll() is None
                time.sleep(0.5)
            yield
        finally:
            server.send_signal(signal.SIGINT)


@pytest.fixture(scope="module")
def database(loopback_alone):
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    assert programs, "install PostgreSQL: apt-get install postgresql"
    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, **user)
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, **user}
        subprocess.run([programs / "initdb", "-D", "data", "-U", "mlflow", "-N"], check=True, **options)
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-k", folder]
        with serving(command, 5432, **options):
            yield "postgresql+psycopg2://mlflow@127.0.0.1/postgres"


@pytest.fixture(scope="module")
def folder(database, tmp_path_factory):
    """A project, whose store is the server."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "mine.py").write_text(MODEL)
    (folder / "data.json").write_text('{"x": [-2, -1, 0.5, 1, 2, 3], "y": [-3.1, -2.2, 1.3, 1.4, 3.9, 5.0]}')
    settings = {"MLFLOW_BACKEND_STORE_URI": database, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--workers",
        "1",
        "--uvicorn-opts",
        "--log-level error",
    ]
    command += ["--artifacts-destination", tmp_path_factory.mktemp("artifacts")]
    with serving(command, 5000, env={**os.environ, **ENVIRONMENT, **settings}, cwd=folder):
        yield folder


def start(folder, name, *overrides, **options):
    environment = {**os.environ, "MLFLOW_TRACKING_URI": SERVER}
    return subprocess.Popen([*SWEEP, f"name={name}", *overrides], cwd=folder, env=environment, **options)


def sweep(folder, name, *overrides):
    """Each job's summary and draws as the server has them, and the last lines shown."""
    with start(folder, name, *overrides, stdout=subprocess.PIPE, text=True) as process:
        shown = process.communicate()[0]
    assert process.returncode == 0, shown[-3000:]
    store, results = Store(SERVER), {}
    for run in store.runs(experiment=name, kind="fit"):
        job = ",".join(f"{key}={run.params[key]}" for key in ("seed", "model.prior_sd"))
        logged = pipeline.load(run.id, tracking_uri=SERVER)
        written = pipeline.load(folder / "results" / name / job / run.name)
        assert run.status == "finished" and (job, run.name) not in results
        assert logged.report.metrics == written.report.metrics
        results[job, run.name] = (logged.draws["slope"].tolist(), logged.report.metrics, run.tags["verdict"])
    return results, shown[-500:]


@pytest.fixture(scope="module")
def serial(folder):
    results, _ = sweep(folder, "serial", *TWELVE)
    assert len(results) == 24 and len({str(draws) for draws, _, _ in results.values()}) == 24
    return results


@pytest.mark.parametrize("launcher", ["joblib", "ray"])
def test_twelve_jobs_give_the_serial_results_and_then_are_skipped(folder, serial, launcher):
    for ending in ("12 finished, 0 skipped", "0 finished, 12 skipped"):
        results, shown = sweep(folder, launcher, *TWELVE, f"launcher={launcher}")
        assert results == serial and ending in shown


def test_submitit_gives_the_serial_results(folder, serial):
    results, _ = sweep(folder, "submitit", *TWO, "launcher=submitit_local")
    assert len(results) == 4 and results.items() <= serial.items()


def test_a_ray_cluster_that_is_already_running_gives_the_serial_results(folder, serial, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    with tempfile.TemporaryDirectory() as home:  # neither the project's folder, nor with the store's address
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        environment = {**os.environ, "HOME": home, "RAY_USAGE_STATS_ENABLED": "0"}
        environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block", "--port=6379"]
        command += ["--node-ip-address=127.0.0.1", "--include-dashboard=false", f"--temp-dir={home}"]
        with serving(command, 6379, env=environment, cwd=home):
            address = "hydra.launcher.ray.init.address=127.0.0.1:6379"
            results, _ = sweep(folder, "cluster", *TWO, "launcher=ray", address)
    assert len(results) == 4 and results.items() <= serial.items()


def test_a_private_ray_listens_on_loopback_alone_and_closes_its_runs_when_stopped(folder):
    endless = ["methods=[svi]", "svi.steps=1000000", "engine=pyro", "launcher=ray"]
    with start(folder, "stopped", "seed=choice(0)", *endless) as process:
        while not any("elbo_trace" in run.metrics for run in Store(SERVER).runs(experiment="stopped")):
            assert process.poll() is None
            time.sleep(1)
        listening = {link.laddr for link in psutil.net_connections() if link.status == "LISTEN"}
        process.terminate()
    assert [run.status for run in Store(SERVER).runs(experiment="stopped")] == ["killed", "killed"]
    assert {address.ip.removeprefix("::ffff:") for address in listening} <= {"127.0.0.1", "::1"}, listening
