import shutil
import sqlite3
import subprocess
import sys
import time

import numpy as np
import pytest

from pipeline.errors import PyrometerError
from pipeline.records.progress import Update
from pipeline.tracking import queries
from pipeline.tracking.reader import Store
from pipeline.tracking.runs import FORMAT_TAG
from pipeline.tracking.store import connect, describe
from pipeline.tracking.writer import Tracker


def log_run(uri=None, name="nuts", file=None):
    tracker = Tracker(uri, "demo", {"kind": "fit"})
    with tracker.run(name, {}, {"seed": 0}) as run:
        run.log({"rmse": 1.5})
        run.log_files([file] if file else [])
    assert tracker.failure is None


def test_runs_of_one_instant_keep_their_order(tmp_path, monkeypatch):
    uri = str(tmp_path / "mlflow.db")
    tracker, now = Tracker(uri, "demo", {}), time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    for name in "abcdef":
        with tracker.run(name, {}, {}):
            pass
    assert [run.name for run in Store(uri).runs()] == list("fedcba")


def test_reading_creates_no_store(tmp_path):
    assert Store(str(tmp_path / "mlflow.db")).runs() == []
    assert list(tmp_path.iterdir()) == []


def test_four_processes_start_at_once_on_a_new_store(tmp_path):
    folder = tmp_path / "what? 100%20"
    folder.mkdir()
    script = (
        "from pipeline.tracking.writer import Tracker\n"
        "with Tracker(None, 'demo', {}).run('fit', {}, {}) as run: run.log({'rmse': 1})"
    )
    workers = [subprocess.Popen([sys.executable, "-c", script], cwd=folder) for _ in range(4)]
    assert [worker.wait() for worker in workers] == [0] * 4
    runs = Store(str(folder / "mlflow.db")).runs()
    assert [(run.status, run.metrics) for run in runs] == [("finished", {"rmse": 1})] * 4


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_folder_has_its_own_artifacts(tmp_path, empty_store, relocate):
    old, new, file = tmp_path / "old one", tmp_path / "new", tmp_path / "note.txt"
    old.mkdir()
    shutil.copy(empty_store, old)
    file.write_text("kept")
    log_run(str(old / "mlflow.db"), file=file)
    relocate(old, new)
    store = Store(str(new / "mlflow.db"))
    assert store.artifact(store.runs()[0], "note.txt").read_text() == "kept"
    log_run(str(new / "mlflow.db"), file=file)
    assert [store.artifact(run, "note.txt").is_relative_to(new) for run in store.runs()] == [True, True]


def test_the_file_and_mlflows_client_give_the_same_runs_past_a_page(project, monkeypatch):
    monkeypatch.setattr(queries, "PAGE_SIZE", 2)
    for index in range(5):
        log_run(name=f"fit{index}")
    store = Store()
    client = queries.ClientQueries(store.uri)
    runs = store.runs()
    assert [run.name for run in runs] == ["fit4", "fit3", "fit2", "fit1", "fit0"]
    assert client.runs(queries.Selection(client.experiments(), FORMAT_TAG)) == runs
    assert client.runs(queries.Selection(client.experiments(), FORMAT_TAG, limit=3)) == store.runs(limit=3)
    since = runs[1].started
    assert store.runs(changed_since=since) == runs[:2]
    assert client.runs(queries.Selection(client.experiments(), FORMAT_TAG, int(since * 1000))) == runs[:2]
    assert client.run(runs[2].id) == store.run(runs[2].id) == runs[2]


def test_the_elbo_is_readable_while_the_fit_runs_and_stays_short(project):
    elbo = -1 / np.arange(1, 100_001)
    with Tracker(None, "demo", {}).run("svi", {}, {}) as run:
        run.progress(Update("optimise", 100, None, elbo[:100]))
        (live,) = Store().runs()
        assert (live.status, live.tags["phase"], live.metrics["progress_done"]) == (
            "running",
            "optimise",
            100,
        )
        assert len(Store().history(live, "elbo_trace").steps) == 100
        run.progress(Update("optimise", len(elbo), len(elbo), elbo[100:]))
    history = Store().history(live, "elbo_trace")
    np.testing.assert_array_equal(history.values, elbo[history.steps - 1])
    assert len(history.steps) < 2500 and history.steps[-1] > 99_500


def test_no_name_or_value_costs_a_batch(project):
    names = [
        "mean/w[0,1]",
        "mean/w[Price (€)=a//b]",
        "mean/../x",
        "mean/" + "x" * 300,
        "mean/w[a/]",
        "mean/w[²]",
    ]
    tracker = Tracker(None, "a/../b", {})
    with tracker.run("svi", {}, {"long": "x" * 9000}) as run:
        run.log({**dict.fromkeys(names, 1.0), "infinite": np.inf})
    (stored,) = Store().runs()
    assert tracker.failure is None
    assert len(stored.metrics) == len(names) and stored.metrics["mean/w.0.1"] == 1


def test_a_run_whose_process_is_gone_shows_as_dead(project):
    with Tracker(None, "demo", {}).run("svi", {"process_started": str(time.time() - 1e6)}, {}):
        assert Store().runs()[0].status == "dead"


def test_a_run_on_another_machine_is_dead_once_it_falls_silent(project, monkeypatch):
    monkeypatch.setattr("pipeline.tracking.writer.HEARTBEAT_SECONDS", 0.01)
    with Tracker(None, "demo", {"host": "elsewhere", "heartbeat": "0"}).run("svi", {}, {}):
        for _ in range(1000):
            if Store().runs()[0].status == "running":
                break
            time.sleep(0.02)
        assert Store().runs()[0].status == "running"
        monkeypatch.setattr("pipeline.tracking.runs.LONGEST_SILENCE_SECONDS", -10)
        assert Store().runs()[0].status == "dead"


def test_a_deleted_experiment_or_a_damaged_store_is_named(project):
    tracker = Tracker(None, "demo", {})
    connect(tracker.uri).delete_experiment(tracker.experiment_id)
    with pytest.raises(PyrometerError, match="'demo' was deleted"):
        Tracker(None, "demo", {})
    (project / "bad.db").write_text("not a database, but long enough to be read as one" * 9)
    with pytest.raises(PyrometerError, match=r"bad\.db: file is not a database"):
        Store("bad.db").runs()


def test_a_store_that_fails_in_mid_run_does_not_stop_the_run(project):
    tracker = Tracker(None, "demo", {})
    with tracker.run("svi", {}, {}) as run:
        sqlite3.connect("mlflow.db").execute("DROP TABLE latest_metrics").connection.close()
        run.log({"rmse": 1})
    assert "latest_metrics" in str(tracker.failure)


def test_a_password_is_never_shown():
    assert describe("postgresql://ann:s3cr@t@localhost/runs") == "postgresql://ann:***@localhost/runs"
