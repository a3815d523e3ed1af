import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pytest

import pipeline
from pipeline.cli import main
from pipeline.tracking.reader import Store
from pipeline.tracking.store import connect

pytestmark = pytest.mark.slow
RUN = ["+experiment=linreg", "svi.steps=50", "svi.draws=200", "nuts.draws=100", "data.test_rows=20"]
PRELOADED = ("pipeline", "mlflow", "plotly", "xarray", "h5netcdf", "scipy", "arviz_stats", "hydra", "pandas")


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """Starts the command line in a fork of a process that has done the importing."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("warm"))
        main(RUN)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([name for name in sys.modules if name.split(".")[0] in PRELOADED])

    def start(*overrides):
        process = context.Process(target=main, args=([*RUN, *overrides],))
        process.start()
        return process

    return start


def succeeds(process):
    process.join(600)
    return process.exitcode == 0


def check_whole(store, run):
    """Returns a fit's draws."""
    if run.kind != "fit":
        fits = store.runs(parent=run.id)
        summary = json.loads(store.artifact(run, "summary.json").read_text())
        assert {fit.name: fit.tags["verdict"] for fit in fits if fit.status == "finished"} == {
            name: fit["verdict"] for name, fit in summary["fits"].items()
        }
        assert store.artifact(run, "report.html").read_text().rstrip().endswith("</html>")
        return None
    fit = pipeline.load(store.artifact(run, "posterior.nc"))
    assert fit.report.metrics["rmse"] == run.metrics["rmse"] and store.artifact(run, "pictures.npz")
    assert run.name != "svi" or len(store.history(run, "elbo_trace").steps) == 50
    return fit.draws["bias"].tolist()


def test_fifty_kills_at_random_moments(start, tmp_path, monkeypatch):
    chance, moments, seen = random.Random(0), Counter(), set()
    monkeypatch.chdir(tmp_path)
    assert succeeds(start())
    expected = Path("results/linreg/summary.json").read_text()
    seconds = None
    while moments.total() < 50:
        if new_store := moments.total() % 5 == 4:
            monkeypatch.chdir(tempfile.mkdtemp(dir=tmp_path))
        victim = start()
        while new_store and victim.is_alive() and not any(Path().glob("mlflow.db.new-*")):
            time.sleep(0.01)
        time.sleep(chance.uniform(0, 0.5 if new_store else seconds or 1))
        if victim.is_alive():
            os.kill(victim.pid, chance.choice([signal.SIGKILL] * 3 + [signal.SIGTERM, signal.SIGINT]))
        if succeeds(victim):  # the signal came too late, or not at all
            seen |= {run.id for run in Store().runs()}
            continue

        store = Store()
        runs = [run for run in store.runs() if run.id not in seen]
        if store.exists():
            assert connect(store.uri).search_experiments()
        assert {run.status for run in runs} <= {"finished", "killed", "dead"}, runs
        for run in runs:
            if run.status == "finished":
                check_whole(store, run)
        if Path("results/linreg/summary.json").exists():
            assert all(pipeline.load(f"results/linreg/{name}").draws for name in ("svi", "nuts"))
        ending = runs[-1].status if runs else "before its runs"
        moments[ending if store.exists() else "creating the store"] += 1

        began = time.monotonic()
        assert succeeds(start())
        seconds = seconds if new_store else time.monotonic() - began
        assert Path("results/linreg/summary.json").read_text() == expected
        assert not [*Path().glob("mlflow.db.new-*"), *Path("results/linreg").glob(".pyrometer-*/new")]
        seen |= {run.id for run in store.runs()}
    print(moments)
    assert moments["creating the store"] and moments["dead"] and moments["killed"]


def test_eight_writers_at_once_on_a_new_store_lose_nothing(start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    writers = [start(f"seed={seed}", f"out={'shared' if seed < 4 else seed}") for seed in range(8)]
    assert all([succeeds(writer) for writer in writers])  # noqa: C419 (waits for all)
    store = Store()
    runs = store.runs()
    assert [run.status for run in runs] == ["finished"] * 24
    draws = {(int(run.params["seed"]), run.name): check_whole(store, run) for run in runs}

    def seeds_in(out):
        found = {name: pipeline.load(f"{out}/{name}").draws["bias"].tolist() for name in ("svi", "nuts")}
        return [seed for seed in range(8) if all(draws[seed, name] == found[name] for name in found)]

    assert [seeds_in(seed) for seed in range(4, 8)] == [[4], [5], [6], [7]]
    assert seeds_in("shared") in ([0], [1], [2], [3])
