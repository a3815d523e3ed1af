"""Runs that earlier versions stored. If one fails to open, mend the reader: the archives never change."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pipeline
from pipeline.records.dataset import read_dataset
from pipeline.records.files import load_record
from pipeline.records.pictures import Pictures
from pipeline.records.posterior import Prediction
from pipeline.tracking.reader import Store


@pytest.fixture(autouse=True)
def stored_project(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["svi", "nuts"])
def test_a_fit_opens_from_its_folder_and_its_store_and_predicts_as_it_did(name):
    out, store = Path("results/table"), Store()
    (run,) = [run for run in store.runs(kind="fit") if run.name == name]
    fit, summary = (
        pipeline.load(out / name, trust_code=True),
        json.loads((out / "summary.json").read_text())["fits"][name],
    )
    assert (run.status, run.tags["verdict"]) == ("finished", fit.verdict.status)
    assert summary["metrics"].items() <= fit.report.metrics.items() & run.metrics.items()
    np.testing.assert_array_equal(pipeline.load(run.id).draws["weight"], fit.draws["weight"])
    assert fit.draws["bias"].mean() == pytest.approx(run.metrics["posterior_mean/bias"])

    rows = len(read_dataset(out / "dataset.npz").train["y"])
    assert fit.log_likelihood["y"].shape[-1] == rows
    assert len(load_record(Prediction, out / name / "predictive_test.npz").observed["y"]) == 40 - rows
    assert load_record(Pictures, store.artifact(run, "pictures.npz"))

    then, now = pd.read_csv(f"{name}_predicted.csv"), fit.predict(pd.read_csv("new_rows.csv"))
    # Another version may draw other noise. Of 200 draws, these are four standard errors of a difference.
    assert (abs(now["mean"] - then["mean"]) < 0.4 * then["sd"]).all()
    np.testing.assert_allclose(now["sd"], then["sd"], rtol=0.3)
