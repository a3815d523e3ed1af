"""Every secret in these tests contains SECRET, so one search of the output and the files finds any leak."""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

import pipeline
from pipeline import commands
from pipeline.cli import compose, main
from pipeline.errors import PyrometerError
from pipeline.tracking.reader import Store
from pipeline.tracking.store import ENVIRONMENT, restore_uri, without_password

SOURCE = """\
import os

import numpy as np
import pyro
import pyro.distributions as dist


def make_data(fail=False, **settings):
    assert settings["first"] == os.environ["FIRST"] and "*" not in str(settings)
    print(settings)
    if fail:
        raise ValueError(f"cannot connect with {settings}")
    return {"y": np.arange(10.0)}


def model(y, **settings):
    mean = pyro.sample("mean", dist.Normal(0.0, 10.0))
    with pyro.plate("row", len(y)):
        pyro.sample("y", dist.Normal(mean, 1.0), obs=y)
"""
EXPERIMENT = """\
# @package _global_
model:
  path: mine.py:model
data:
  function: mine.py:make_data
  first: ${oc.env:FIRST}
  header: prefix-${data.first}
  login: {user: ann, password: SECRET in a file}
  copy: ${data.login}
  phrase: SECRETphrase
  dsn: host=localhost password=${data.phrase}
methods: [svi]
svi: {steps: 20, draws: 200}
"""
RUN = [
    "+experiment=mine",
    "--config-dir=conf",
    "data.db=postgresql://ann:SECRET/1@SECRET2,x@localhost/db?sslpassword=SECRETquery",
    "data.options={api_key:SECRETkey,retries:3}",
    "data.second=https://localhost/${oc.env:SECOND}/rows",
]


@pytest.fixture(autouse=True)
def user_files(project, monkeypatch):
    Path("mine.py").write_text(SOURCE)
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text(EXPERIMENT)
    monkeypatch.setenv("FIRST", "SECRET'first\\  value")
    monkeypatch.setenv("SECOND", "SECRETsecond")


def find_leaking_files():
    def read_contents(path):
        if not zipfile.is_zipfile(path):
            return path.read_bytes()
        with zipfile.ZipFile(path) as archive:  # NumPy's text is UTF-32
            return b"".join(map(archive.read, archive.namelist())).replace(b"\0", b"")

    paths = (path for path in Path().rglob("*") if path.is_file() and path.parts[0] != "conf")
    return [path for path in paths if "SECRET" in str(path) or b"SECRET" in read_contents(path)]


def test_the_job_has_the_real_values_and_stores_references():
    job = compose([*RUN, "model.service.token=SECRETmodel"])
    assert job.data.arguments["dsn"] == "host=localhost password=SECRETphrase"
    assert job.model.arguments == {"service": {"token": "SECRETmodel"}}
    assert "SECRET" not in str([job.config, job.origin, job.params(), job.secrets])
    assert job.params()["data.first"] == "${oc.env:FIRST}"
    assert job.params()["data.db"] == "postgresql://ann:***@localhost/db?sslpassword=***"
    assert job.params()["data.options.retries"] == 3
    repeated_job = compose(shlex.split(job.origin.command)[3:])
    assert repeated_job.data.arguments["second"] == "https://localhost/SECRETsecond/rows"


def test_a_run_and_its_failure_leak_nothing(capsys, monkeypatch):
    main([*RUN, "hydra.output_subdir=saved"])
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    with pytest.raises(SystemExit, match="1"):
        main([*RUN, "data.fail=true"])
    commands.main(["runs"])
    output = "".join(capsys.readouterr())
    assert "Traceback" in output and "cannot connect with" in output and "SECRET" not in output
    assert Path("saved/config.yaml").exists() and find_leaking_files() == []


@pytest.mark.parametrize("launcher", [[], pytest.param(["launcher=submitit_local"], marks=pytest.mark.slow)])
def test_a_sweep_over_secrets_leaks_nothing_and_keeps_its_jobs_apart(launcher):
    if launcher:
        pytest.importorskip("submitit")
    sweep = ["-m", *RUN, "data.token=SECRETa,SECRETb", "hydra.sweep.dir=sweep", "stage=data", *launcher]
    result = subprocess.run([sys.executable, "-m", "pipeline", *sweep], capture_output=True, text=True)
    assert "data.token=***#2  finished" in result.stdout and "SECRET" not in result.stdout + result.stderr
    assert len(list(Path("results/mine").iterdir())) == 2
    assert Path("sweep/multirun.yaml").exists() and find_leaking_files() == []


@pytest.mark.slow
def test_skipped_jobs_join_a_sweep_in_a_store_with_a_password(tmp_path_factory):
    pytest.importorskip("submitit")
    directory = tmp_path_factory.mktemp("server")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    environment = {**os.environ, **ENVIRONMENT, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    with subprocess.Popen(command, cwd=directory, env=environment, process_group=0) as server:
        try:
            with socket.socket() as probe:
                while probe.connect_ex(("127.0.0.1", port)):
                    assert server.poll() is None
                    time.sleep(0.5)
            uri = f"http://ann:SECRETstore@127.0.0.1:{port}"
            for seeds in ("choice(0)", "0,1"):
                main(["-m", *RUN, f"seed={seeds}", f"tracking.uri={uri}", "launcher=submitit_local"])
            newest, oldest = Store(uri).runs(kind="fit")
            assert oldest.sweeps == [oldest.tags["sweep"], newest.tags["sweep"]]
        finally:
            os.killpg(server.pid, signal.SIGTERM)
    assert find_leaking_files() == []
    assert b"SECRET" not in (directory / "mlflow.db").read_bytes()


@pytest.mark.parametrize("flags", ["--help", "--cfg all", "--cfg job --resolve", "--info config"])
def test_hydra_flags_show_no_secret(flags):
    command = [sys.executable, "-m", "pipeline", *RUN, *flags.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "${oc.env:FIRST}" in result.stdout and "SECRET" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["data.password=SECRET(("],
        ["data.password=SECRET,SECRET"],
        ["data.password=my", "SECRET"],
        ["data.more={token:SECRET("],
        ["seed=${oc.env:SECOND}"],
        ["data.more=${oc.decode:${oc.env:FIRST}}"],
        ["name=run-${data.phrase}"],
    ],
)
def test_a_bad_command_line_is_reported_without_its_secret(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*RUN, *arguments])
    message = capsys.readouterr().err
    assert message.startswith("Error: ") and "SECRET" not in message


def test_ordinary_variables_corrupt_no_text(project, capsys, monkeypatch):
    variables = {"SEED": "1", "METHOD": "svi", "NAME": "trial", "DIRECTORY": str(project / "output")}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    overrides = ["seed=${oc.env:SEED}", "methods=[${oc.env:METHOD}]", "name=${oc.env:NAME}"]
    main([*RUN, *overrides, "out=${oc.env:DIRECTORY}", "data.cache=${oc.env:DIRECTORY}"])
    assert f"Report: {project}/output/report.html" in capsys.readouterr().out
    (run,) = Store().runs(experiment="trial", kind="fit")
    assert (run.name, run.params["seed"], run.tags["out"]) == ("svi", "1", variables["DIRECTORY"])
    assert "seed=${oc.env:SEED}" in run.overrides


@pytest.mark.parametrize("uri", ["http://SECRET@{}", "http://ann:SECRET@{}", "http://{}/?token=SECRET"])
def test_an_unreachable_store_is_named_without_its_secret(uri, capsys, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        uri = uri.format(f"127.0.0.1:{closed_port.getsockname()[1]}")
        with pytest.raises(SystemExit) as stopped:
            commands.main(["runs", "--tracking-uri", uri])
    assert re.search(r"\*\*\*.*Connection refused", stopped.value.code) and "SECRET" not in stopped.value.code
    with pytest.raises(SystemExit, match="2"):
        commands.main(["runs", f"--misspelt={uri}"])
    assert "SECRET" not in capsys.readouterr().err

    with pytest.raises(PyrometerError, match="Set MLFLOW_TRACKING_URI"):
        restore_uri(without_password(uri))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert restore_uri(without_password(uri)) == uri


def test_a_saved_fit_holds_no_secret_setting_and_still_predicts(project, monkeypatch):
    Path("scaled.py").write_text(
        SOURCE.replace("(y, **settings)", "(y, password=None, spread='narrow')").replace(
            "(mean, 1.0)", "(mean, {'narrow': 1.0, 'SECRET' + 'wide': 9.0}[spread])"
        )
    )
    Path("data.json").write_text('{"y": [1.0, 2.0, 4.0]}')
    monkeypatch.setenv("SPREAD", "SECRETwide")
    settings = ["model.password=SECRETliteral", "model.spread=${oc.env:SPREAD}", "methods=[nuts]"]
    main(["+experiment=custom", "model.path=scaled.py:model", "data.path=data.json", *settings])
    stored = b"".join(path.read_bytes() for path in Path("results").rglob("*") if path.is_file())
    assert b"SECRETwide" not in stored and b"SECRETliteral" not in stored
    assert pipeline.load("results/custom").predict({})["sd"].min() > 8
    monkeypatch.delenv("SPREAD")
    with pytest.raises(PyrometerError, match="environment variable 'SPREAD'"):
        pipeline.load("results/custom").predict({})
