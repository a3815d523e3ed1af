import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager

import psutil
import pytest

import pipeline
from pipeline import commands
from pipeline.cli import main
from pipeline.tracking.reader import Store

QUICK = ["+experiment=funnel", "methods=[svi]", "svi.steps=50"]


@contextmanager
def serving(command):
    with socket.create_server((commands.LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    start = "from pipeline.commands import main; main()"
    process = psutil.Popen(
        [sys.executable, "-c", start, command, "--port", str(port)], stdin=subprocess.DEVNULL
    )
    address = f"http://{commands.LOOPBACK}:{port}"
    try:
        deadline = time.monotonic() + 180
        while not answers(address):
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.5)
        family = [process, *process.children(recursive=True)]
        sockets = [found for member in family for found in member.net_connections()]
        assert {found.laddr.ip for found in sockets if found.status == "LISTEN"} == {commands.LOOPBACK}
        yield address
    finally:
        family = [process, *process.children(recursive=True)]
        process.terminate()
        _, alive = psutil.wait_procs(family, timeout=30)
        alive = [member for member in alive if member.status() != psutil.STATUS_ZOMBIE]
        for member in alive:
            member.kill()
    assert not alive


def answers(address):
    try:
        with urllib.request.urlopen(address) as page:
            return page.status == 200
    except OSError:
        return False


def test_the_dashboard_listens_on_loopback_only(project):
    with serving("dashboard") as address:
        assert answers(f"{address}/_stcore/health")


@pytest.mark.slow
def test_the_ui_serves_the_store_and_takes_runs_over_http(project):
    main(QUICK)
    with serving("ui") as address:
        main([*QUICK, "name=remote", f"tracking.uri={address}"])
        store = Store(address)
        runs = store.runs(kind="fit")
        assert [(run.experiment, run.status) for run in runs] == [
            ("remote", "finished"),
            ("funnel", "finished"),
        ]
        assert len(store.history(runs[0], "elbo_trace").steps) == 50
        assert pipeline.load(store.artifact(runs[0], "posterior.nc")).draws["mu"].shape == (1, 4000)


def test_a_taken_port_or_a_missing_store_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with (
        socket.create_server((commands.LOOPBACK, 0)) as taken,
        pytest.raises(SystemExit, match="is not free"),
    ):
        commands.main(["dashboard", "--port", str(taken.getsockname()[1])])
    with pytest.raises(SystemExit, match="There is no store"):
        commands.main(["ui"])
    commands.main(["runs"])
    assert "Start with: python -m pipeline" in capsys.readouterr().out
    assert list(tmp_path.iterdir()) == []
