"""Every page and tab through Streamlit's AppTest, with no browser."""

import json
import re
import subprocess
import sys
from html import escape

import plotly.graph_objects as go
import pytest
from streamlit.testing.v1 import AppTest

from dashboard.views.compare import TABS
from pipeline.cli import main
from pipeline.jobs import upload_filter
from pipeline.records.format import FORMAT
from pipeline.tracking.reader import Store
from tests.formats.test_all_kinds import extract_archive


def script(view):
    from importlib import import_module
    from unittest.mock import patch

    import streamlit as st

    from dashboard import navigation

    # AppTest cannot switch to a page that is a function.
    with patch.object(st.Page, "run", lambda page: import_module(f"dashboard.views.{view}").show()):
        navigation.show()


class Shown:
    def __init__(self, app):
        assert not app.exception
        self.app = app
        self.html = "".join(element.proto.body for element in app.get("html"))
        self.panels = re.findall(r"<h3>(.*?)</h3>", self.html)
        self.problems = re.findall(r'<p class="pm-note pm-problem">(.*?)</p>', self.html)
        self.figures = {
            re.search(r"chart_(\w+)_\d+$", chart.proto.id)[1]: json.loads(chart.proto.spec)
            for chart in app.get("plotly_chart")
        }

    def colours(self, figure):
        return {
            t["name"]: t["line"]["color"] for t in self.figures[figure]["data"] if t.get("fill") == "tozeroy"
        }


@pytest.fixture
def visit(monkeypatch):
    def visit(uri, page="compare", **query):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        app = AppTest.from_function(script, args=(page,), default_timeout=60)
        app.query_params.update(query)
        return Shown(app.run())

    return visit


@pytest.mark.parametrize(
    ("experiment", "expected", "absent"),
    [
        ("linreg", {"Data", "Predictions of single rows", "Residuals", "Training error"}, "Predictive bands"),
        ("funnel", {"The target and the fits", "Pairs"}, "Calibration"),
        (
            "bnn",
            {"Predictive bands", "Sampled functions", "Leave-one-out", "Accuracy against time"},
            "The target and the fits",
        ),
    ],
)
def test_the_panels_follow_from_what_the_runs_hold(visit, filled, experiment, expected, absent):
    tabs = [visit(filled.uri, runs=filled.ids(experiment), view=tab) for tab in TABS]
    assert not [problem for tab in tabs for problem in tab.problems]
    titles = {title for tab in tabs for title in tab.panels}
    assert expected | {"Posteriors", "Intervals", "ELBO", "SVI against MCMC"} <= titles
    assert absent not in titles
    for figure in {name: figure for tab in tabs for name, figure in tab.figures.items()}.values():
        go.Figure(figure)  # raises on a key or value that Plotly does not know
        assert all(axis["title"]["text"] for key, axis in figure["layout"].items() if key.startswith("xaxis"))


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_stored_runs_of_each_format_are_shown(visit, tmp_path, version):
    extract_archive(version, tmp_path)
    uri = str(tmp_path / "mlflow.db")
    fits = [run for run in Store(uri).runs(kind="fit") if run.status == "finished"]
    for experiment in ("hierarchical", "logistic", "custom"):
        ids = ",".join(run.id for run in fits if run.experiment == experiment)
        tabs = [visit(uri, runs=ids, view=tab) for tab in TABS]
        assert not [problem for tab in tabs for problem in tab.problems]
        assert {"Posteriors", "Intervals"} <= {title for tab in tabs for title in tab.panels}
    for page in ("sweeps", "calibration"):
        shown = visit(uri, page)
        assert shown.figures and not shown.problems


def test_it_opens_on_the_newest_experiment_and_records_that_in_the_url(visit, filled):
    shown = visit(filled.uri)
    assert shown.app.query_params["runs"] in (filled.ids("linreg"), [filled.ids("linreg")])
    assert list(shown.colours("posteriors")) == ["svi", "nuts"]
    assert "true value" in {trace.get("name") for trace in shown.figures["posteriors"]["data"]}


def test_filters_narrow_the_table_but_keep_the_selection_in_it(visit, filled):
    app = visit(filled.uri).app
    app.multiselect(key="experiment").set_value(["sweep"])
    table = app.text_input(key="search").set_value("seed=1").run().dataframe[0].value
    wanted = [run.id for run in filled.fits("sweep") if run.params["seed"] == "1"]
    assert sorted(table["id"]) == sorted([*wanted, *filled.ids("linreg").split(",")])


def test_runs_of_different_models_are_compared_on_what_they_share(visit, filled):
    shown = visit(filled.uri, runs=filled.ids("linreg", "funnel", "table"), view="Posteriors")
    assert "differ in their model and data" in shown.html
    assert len(set(shown.colours("posteriors").values())) == 6
    assert not shown.problems


def test_settings_that_differ_name_the_runs(visit, filled):
    shown = visit(filled.uri, runs=filled.ids("sweep"))
    assert set(shown.colours("posteriors")) == {f"svi seed={s} steps={n}" for s in (0, 1) for n in (100, 400)}
    assert "Settings that differ" in shown.panels


def test_an_unknown_id_and_a_ninth_run_are_explained(visit, filled):
    shown = visit(filled.uri, runs="gone," + filled.ids("sweep", "linreg", "funnel", "table"))
    assert [problem[:20] for problem in shown.problems] == ["This store has no ru", "At most 8 runs are c"]
    assert shown.html.count('class="pm-card"') == 8


def test_one_run_shows_its_diagnostics_and_its_command(visit, filled):
    svi, nuts = filled.fits("linreg")
    assert {"Chains", "Ranks", "Energy"} <= set(visit(filled.uri, "one_run", run=nuts.id).panels)
    shown = visit(filled.uri, "one_run", run=svi.id)
    assert {"ELBO", escape("The guide's path")} <= set(shown.panels)
    assert shown.app.code[0].value == svi.tags["command"]
    for tab in ("Posterior", "Intervals", "Predictions", "Configuration"):
        shown = visit(filled.uri, "one_run", run=svi.id, part=tab)
        assert shown.panels and not shown.problems


def test_a_sweep_shows_the_mean_over_its_seeds(visit, filled):
    shown = visit(filled.uri, "sweeps", metric="ELBO")
    elbos = [run.metrics["elbo"] for run in filled.fits("sweep") if run.params["svi.steps"] == "400"]
    assert f">{sum(elbos) / 2:#.4g}<" in shown.html
    assert shown.figures["sweep"]["layout"]["xaxis"]["ticktext"] == ["100", "400"]


@pytest.mark.parametrize("page", ["compare", "one_run", "sweeps", "calibration"])
def test_an_empty_store_shows_the_command_to_run(visit, tmp_path, page):
    assert visit(str(tmp_path / "mlflow.db"), page).app.code[0].value.startswith("python -m pipeline")
    assert not list(tmp_path.iterdir())


def test_a_store_that_is_no_database_is_named(visit, tmp_path):
    (tmp_path / "mlflow.db").write_text("not a database, but long enough to be taken for one" * 9)
    assert "mlflow.db" in visit(str(tmp_path / "mlflow.db")).problems[0]


@pytest.mark.parametrize(
    ("file", "damage", "spoiled", "spared"),
    [
        (
            "posterior.nc",
            lambda path: path.write_bytes(path.read_bytes()[:3000]),
            "posteriors",
            "calibration",
        ),
        ("report.npz", lambda path: path.write_bytes(b"PK nonsense"), "calibration", "posteriors"),
        ("pictures.npz", lambda path: path.unlink(), None, "posteriors"),
    ],
)
def test_a_damaged_file_costs_only_its_own_run_in_its_own_panels(
    visit, copied, file, damage, spoiled, spared
):
    damage(Store(copied.uri).artifact(copied.fits("linreg")[1], file))
    shown = visit(copied.uri)

    def drawn(figure):
        return {trace.get("name") for trace in shown.figures[figure]["data"]} & {"svi", "nuts"}

    assert shown.problems and all(file in problem for problem in shown.problems)
    assert drawn(spared) == {"svi", "nuts"}
    assert spoiled is None or drawn(spoiled) == {"svi"}
    for tab in ("Intervals", "SVI against MCMC", "Scores"):
        assert all(file in problem for problem in visit(copied.uri, view=tab).problems)


def test_the_dashboard_loads_no_engine():
    loaded = "import sys, dashboard.navigation; print(*{name.partition('.')[0] for name in sys.modules})"
    names = subprocess.run([sys.executable, "-c", loaded], capture_output=True, text=True, check=True).stdout
    assert "streamlit" in names.split()
    assert not {"torch", "pyro", "numba", "hydra", "mlflow"} & set(names.split())


def test_the_pages_of_a_run_without_its_rows_say_what_is_absent(filled, project, visit, monkeypatch):
    monkeypatch.setattr(upload_filter, "database_file", lambda uri: None)  # as for a remote store
    data = [f"data.path={filled.folder / 'table.csv'}", f"data.target='{filled.formula}'"]
    main(["+experiment=table", *data, "svi.steps=50", "svi.draws=200", "nuts.warmup=50", "nuts.draws=50"])
    uri = str(project / "mlflow.db")
    pages = [visit(uri, view=tab) for tab in TABS] + [visit(uri, "one_run", part="Predictions")]
    for page in pages:
        assert not page.problems and "tracking.log_data=true" in page.html
    assert pages[-1].panels == ["Data rows are withheld", "Calibration"]
