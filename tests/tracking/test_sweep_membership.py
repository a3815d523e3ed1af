import json

import pytest

from dashboard.views.sweeps import group_by_sweep, sweep_jobs
from pipeline.sweeps.outcomes import Outcome, conclude
from pipeline.tracking.queries import ClientQueries
from pipeline.tracking.reader import Store
from pipeline.tracking.writer import Tracker


def finish_job(sweep, steps):
    varied = {"svi.steps": str(steps)}
    tags = {"kind": "fit", "job": f"job{steps}", "sweep": sweep, "sweep_overrides": json.dumps(varied)}
    with Tracker(None, "demo", tags).run("svi", {}, {}) as run:
        run.log({"rmse": 1 / steps})
    return Outcome(label=str(steps), status="finished", varied=varied)


def skip_job(steps, **varied):
    varied["svi.steps"] = str(steps)
    return Outcome(label=str(steps), status="skipped", varied=varied, logged_as=(None, f"job{steps}"))


@pytest.mark.parametrize("through_client", [False, True])
def test_a_fit_belongs_to_every_sweep_that_ran_or_skipped_it(project, through_client):
    conclude([finish_job("first", 10), finish_job("first", 40)], "first")
    conclude([finish_job("second", 20), skip_job(40, seed="0")], "second")
    conclude([skip_job(10), skip_job(20)], "third")
    conclude([skip_job(10), skip_job(40)], "repeat")
    store = Store()
    if through_client:
        store._queries = ClientQueries(store.uri)
    expected = {
        "first": [{"svi.steps": "10"}, {"svi.steps": "40"}],
        "second": [{"seed": "0", "svi.steps": "40"}, {"svi.steps": "20"}],
        "third": [{"svi.steps": "10"}, {"svi.steps": "20"}],
    }
    sweeps = group_by_sweep(store.runs())
    assert {sweep: [run.sweep_overrides for run in runs] for sweep, runs in sweeps.items()} == expected
    assert all(store.runs(sweep=sweep) == runs[::-1] for sweep, runs in sweeps.items())
    assert store.runs(job="job40")[0].tags["sweep"] == "first"
    jobs = sweep_jobs(sweeps["first"], "svi.steps", "rmse")
    assert jobs["setting"][jobs["value"].idxmin()] == "40"
