"""A run of each kind in each format. If one fails to open, fix the reader: the archives never change."""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pipeline
from pipeline import commands
from pipeline.cli import main
from pipeline.records.checkpoint import Checkpoint
from pipeline.records.files import load_record
from pipeline.records.format import FORMAT
from pipeline.records.netcdf import load_posterior
from pipeline.records.ownership import list_run_files
from pipeline.records.report import Calibration
from pipeline.tracking.reader import Store
from tests.formats.make_fixture import CUSTOM, ROWS_BY_RUN

pytestmark = pytest.mark.filterwarnings("ignore::pipeline.fits.recipe.PredictionWarning")


def extract_archive(version, directory):
    with tarfile.open(Path(__file__).with_name(f"format_{version}_all_kinds.tar.xz")) as archive:
        archive.extractall(directory, filter="data")


@pytest.fixture(autouse=True, params=range(1, FORMAT + 1))
def stored_project(request, tmp_path, monkeypatch):
    extract_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("run", ROWS_BY_RUN)
def test_a_fit_predicts_as_it_did(run):
    actual = pipeline.load(f"results/{run}", trust_code=True).predict(ROWS_BY_RUN[run])
    expected = pd.read_csv(f"results/{run}.predicted.csv")
    pd.testing.assert_frame_equal(actual.reset_index(drop=True), expected, check_dtype=False, rtol=1e-6)


def test_the_store_has_every_fit_and_the_sweep():
    store = Store()
    fits = [run for run in store.runs(kind="fit") if run.status == "finished"]
    assert len(fits) == 7
    for run in fits:
        if run.experiment == "calibration":
            study = load_record(Calibration, store.artifact(run, "calibration.npz"))
            assert study.verdict.status == run.tags["verdict"]
        else:
            assert pipeline.load(run.id).report.metrics.items() <= run.metrics.items()
    (sweep,) = {run.tags["sweep"] for run in fits if "sweep" in run.tags}
    assert sorted(run.sweep_overrides["model.prior_sd"] for run in store.runs(kind="fit", sweep=sweep)) == [
        "1",
        "5",
    ]


def test_an_unlogged_job_can_be_logged():
    commands.main(["log", "results", "--tracking-uri", "mlflow.db"])
    (run,) = Store().runs(experiment="unlogged", kind="fit")
    np.testing.assert_equal(pipeline.load(run.id).draws, pipeline.load("results/unlogged").draws)


def test_the_files_of_each_run_are_known_and_a_rerun_replaces_only_those():
    for summary in Path("results").glob("**/summary.json"):
        out = summary.parent
        if ".pyrometer" not in out.parts:
            files = {path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file()}
            assert {n for n in files - list_run_files(out) if not n.startswith(".pyrometer")} == set()
    Path("results/custom/svi/predictive_2025.npz").write_text("user")
    main(CUSTOM)
    assert [path.name for path in Path("results/custom/svi").iterdir()] == ["predictive_2025.npz"]


def test_staged_draws_and_a_checkpoint_open_and_their_runs_can_be_finished():
    (path,) = Path("results/interrupted").rglob("*.checkpoint")
    assert load_record(Checkpoint, path).state
    expected = load_posterior("results/staged/draws/nuts.nc").draws["slope"]
    main([*CUSTOM, "name=staged", "stage=evaluate"])
    main([*CUSTOM, "name=interrupted"])
    for name in ("staged", "interrupted"):
        # Four standard errors of a difference, at an effective sample size of 50.
        assert (
            abs(pipeline.load(f"results/{name}").draws["slope"].mean() - expected.mean())
            < 0.8 * expected.std()
        )
