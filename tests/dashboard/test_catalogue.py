import pytest

from dashboard import catalogue
from dashboard.catalogue import Catalogue
from pipeline.tracking import queries
from pipeline.tracking.reader import Store
from pipeline.tracking.store import connect
from pipeline.tracking.writer import Tracker


@pytest.mark.parametrize("through_client", [False, True])
def test_no_run_is_missed_past_the_first_page(filled, monkeypatch, through_client):
    store = Store(filled.uri)
    everything = [run.id for run in store.runs()]
    monkeypatch.setattr(queries, "PAGE_SIZE", 4)
    monkeypatch.setattr(catalogue, "FIRST_RUNS", 5)
    if through_client:
        store._queries = queries.ClientQueries(store.uri)
    runs = Catalogue(store)
    assert list(runs.listing().runs) == everything[:5]
    assert runs.find(everything[-1]).experiment == "funnel"
    assert list(runs.listing().runs) == everything


def test_a_finished_fit_gets_the_verdict_that_its_experiment_gives_it_later(project, monkeypatch):
    monkeypatch.setattr(catalogue, "FRESH_SECONDS", 0)
    runs, tracker = Catalogue(Store()), Tracker(None, "late", {})
    with tracker.run("late", {"kind": "experiment"}, {}) as parent:
        with tracker.run("svi", {"kind": "fit", "verdict": "trust"}, {}, parent) as fit:
            assert runs.listing().fits[0].status == "running"
        connect(tracker.uri).set_terminated(
            fit.id, end_time=round(runs.listing().runs[parent.id].started * 1000) + 1
        )
        runs._asked += 60  # as if the next fit took a minute
        monkeypatch.setattr(catalogue, "FRESH_SECONDS", -100)
        fit.log(tags={"verdict": "reject"})
    (listed,) = runs.listing().fits
    assert (listed.status, listed.tags["verdict"]) == ("finished", "reject")
