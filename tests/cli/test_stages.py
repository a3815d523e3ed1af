import json
import shutil
from pathlib import Path

import pytest

import pipeline
from pipeline.cli import main
from pipeline.records.ownership import list_run_files

MODEL = """\
import os, threading
import pyro, torch
import pyro.distributions as dist
from stage_priors import SD

OFFSET = torch.randn(1)

def model(x, y=None):
    slope = pyro.sample("slope", dist.Normal(0.0, SD * float(os.environ.get("PRIOR_" + "WIDTH", 1))))
    with pyro.plate("row", len(y)):
        pyro.sample("y", dist.Normal(slope * x[:, 0] + 1e-3 * OFFSET, 1.0), obs=y)

LOCK = threading.Lock()

def opaque(x, y=None):
    with LOCK:
        model(x, y)
"""
RUN = ["+experiment=table", "data.path=table.csv", "data.target=y", "model.path=mine.py:model", "out=out"]
RUN += ["methods=[nuts]", "nuts.chains=2", "nuts.warmup=100", "nuts.draws=100"]


def write_table(slope, name="table.csv"):
    Path(name).write_text("x,y\n" + "".join(f"{index / 2},{slope * index / 2}\n" for index in range(20)))


def run_stage(stage, *overrides):
    main([*RUN, f"stage={stage}", *overrides])
    return {name.partition("/")[0] for name in list_run_files(Path("out"))}


def get_error(capsys, stage, *overrides):
    with pytest.raises(SystemExit, match="1"):
        run_stage(stage, *overrides)
    return capsys.readouterr().err


def get_slope():
    return pipeline.load("out").draws["slope"].mean()


@pytest.fixture(autouse=True)
def user_files(project):
    write_table(2)
    Path("mine.py").write_text(MODEL)
    Path("stage_priors.py").write_text("SD = 10.0")


def test_a_stage_leaves_only_the_files_of_its_own_run():
    data, results = {"dataset.npz", "inputs.json"}, {"summary.json", "report.html", "config.yaml", "nuts"}
    assert run_stage("data") == data
    assert run_stage("fit") == data | {"draws"}
    assert run_stage("evaluate") == run_stage("data") == data | results | {"draws"}
    assert get_slope() == pytest.approx(2, abs=0.05)
    assert run_stage("fit", "seed=1") == data | {"draws"}
    assert run_stage("all") == {"dataset.npz"} | results
    write_table(-3)
    assert run_stage("data") == data
    assert {path.name for path in Path("out").iterdir()} == data | {".pyrometer"}


def test_a_stage_refuses_the_files_of_other_inputs(capsys, monkeypatch):
    run_stage("data")
    run_stage("fit")
    write_table(-3, "other.csv")
    for stage in ("fit", "evaluate"):
        for override in ("data.path=other.csv", "data.seed=1"):
            assert "Run stage=data again" in get_error(capsys, stage, override)
    assert "Run stage=fit again" in get_error(capsys, "evaluate", "nuts.draws=101")
    with monkeypatch.context() as patch:
        patch.setenv("PRIOR_WIDTH", "2")
        assert "Run stage=fit again" in get_error(capsys, "evaluate")
    with monkeypatch.context() as patch:
        patch.setattr("stage_priors.SD", 1.0)
        assert "Run stage=fit again" in get_error(capsys, "evaluate")
    write_table(-3)
    assert "Run stage=data again" in get_error(capsys, "evaluate")


def test_draws_of_a_model_with_hidden_state_are_fitted_again(capsys):
    for stage in ("data", "fit", "evaluate"):
        run_stage(stage, "model.path=mine.py:opaque")
    assert "Fitted again" in capsys.readouterr().out
    assert get_slope() == pytest.approx(2, abs=0.05)


def test_the_input_of_dvc_follows_the_users_table_and_model():
    def read_inputs():
        run_stage("data")
        return Path("out/inputs.json").read_text()

    first = read_inputs()
    assert read_inputs() == first
    write_table(-3)
    second = read_inputs()
    Path("mine.py").write_text(MODEL.replace("1e-3", "2e-3"))
    assert len({first, second, read_inputs()}) == 3


def test_outputs_that_dvc_restored_without_a_manifest_are_recognised():
    for stage in ("data", "fit", "evaluate"):
        run_stage(stage)
    expected = list_run_files(Path("out"))
    shutil.rmtree("out/.pyrometer")
    for name in ("predictive_2025.npz", "elbo.csv", "folds.csv"):
        shutil.copy("out/nuts/predictive_test.npz", f"out/nuts/{name}")
    assert list_run_files(Path("out")) == expected
    run_stage("all", "methods=[hmc]", "hmc.draws=50")
    assert json.loads(Path("out/summary.json").read_text())["fits"].keys() == {"hmc"}
    assert len(list(Path("out/nuts").iterdir())) == 3
