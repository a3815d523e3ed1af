import socket
import sqlite3
from pathlib import Path

import pytest

import pipeline
from pipeline import commands
from pipeline.cli import main
from pipeline.tracking.reader import Store
from pipeline.tracking.writer import Tracker

RUN = ["+experiment=linreg", "methods=[svi]", "svi.steps=50", "svi.draws=200", "data.test_rows=20"]


def failure(command, arguments, capsys):
    with pytest.raises(SystemExit) as exit:
        command(arguments)
    assert exit.value.code
    return f"{capsys.readouterr().err}{exit.value.code}"


def names(store, run):
    files = Path(store.artifact(run, "config.yaml")).parent.iterdir()
    return run.name, run.status, run.params, set(run.tags), set(run.metrics), {file.name for file in files}


def test_runs_that_a_dead_server_missed_are_logged_later_once_and_as_if_live(project, capsys, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        down = f"tracking.uri=http://127.0.0.1:{unanswered.getsockname()[1]}"
        for seed in (0, 1):  # the second replaces the first in `out`
            message = failure(main, [*RUN, down, f"seed={seed}"], capsys)
            assert "Connection refused" in message and "pyrometer log results/linreg" in message
        assert "still to be logged" in failure(commands.main, ["log", "results/linreg"], capsys)
    kept = pipeline.load("results/linreg/svi").draws["bias"]

    for _ in range(2):
        commands.main(["log", "results", "--tracking-uri", "mlflow.db"])
    assert "Nothing in results" in capsys.readouterr().out
    main([*RUN, "seed=1"])
    store = Store()
    live_fit, live_parent, late_fit, late_parent, first_fit, _ = store.runs()
    assert names(store, late_fit) == names(store, live_fit)
    assert names(store, late_parent) == names(store, live_parent)
    assert late_fit.parent == late_parent.id
    assert (
        store.history(late_fit, "elbo_trace").values == store.history(live_fit, "elbo_trace").values
    ).all()
    for run, same in ((late_fit, True), (first_fit, False)):
        assert (pipeline.load(store.artifact(run, "posterior.nc")).draws["bias"] == kept).all() == same


def test_runs_that_a_failing_store_holds_half_of_are_completed(project, capsys):
    def execute(statement):
        sqlite3.connect("mlflow.db").execute(statement).connection.close()

    execute(
        "CREATE TRIGGER fault BEFORE INSERT ON metrics WHEN NEW.key = 'rmse' "
        "BEGIN SELECT RAISE(ABORT, 'it broke'); END"
    )
    assert "pyrometer log results/linreg" in failure(main, RUN, capsys)
    before = Store().runs()
    assert [run.status for run in before] == ["failed", "failed"]
    execute("DROP TRIGGER fault")
    commands.main(["log", "results/linreg"])
    after = Store().runs()
    assert [(run.id, run.status, run.reason) for run in after] == [(r.id, "finished", None) for r in before]
    assert "rmse" in after[0].metrics and len(Store().history(after[0], "elbo_trace").steps) == 50


def test_a_database_that_is_down_is_noticed_before_mlflow_retries_it():
    pytest.importorskip("psycopg2")
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        uri = f"postgresql+psycopg2://ann:secret@127.0.0.1:{unanswered.getsockname()[1]}/runs"
        tracker = Tracker(uri, "demo", {})
    assert "refused" in str(tracker.failure)
    assert "secret" not in f"{tracker.failure}{tracker.journal.as_text()}"
