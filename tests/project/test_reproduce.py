import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pipeline
from pipeline.tracking.reader import Store

ROOT = Path(__file__).parents[2]
EXPERIMENT = """\
# @package _global_
defaults: [{override /data: table}]
data: {path: sales.csv, target: y}
model: {path: "mine.py:model"}
"""
MODEL = """\
import pyro
import pyro.distributions as dist
from priors import SD

def model(x, y=None):
    slope = pyro.sample("slope", dist.Normal(0.0, SD))
    with pyro.plate("row", len(x)):
        pyro.sample("y", dist.Normal(slope * x[:, 0], 1.0), obs=y)
"""


@pytest.fixture
def dvc(tmp_path):
    for folder in ("pipeline", "conf"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / ".dvc").mkdir()
    for file in ("dvc.yaml", ".dvcignore", ".gitignore", ".dvc/config", ".dvc/.gitignore"):
        shutil.copy(ROOT / file, tmp_path / file)
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def dvc(*arguments):
        command = [sys.executable, "-m", "dvc", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    return dvc


def list_rerun_stages(dvc, *targets):
    """The data stages always run."""
    return re.findall(r"Running stage '((?:fit|evaluate)@\w+)'", dvc("repro", *targets))


@pytest.mark.slow
def test_dvc_runs_everything_once_and_then_only_what_changed(dvc, tmp_path):
    assert dvc("repro").count("Running stage") == 9
    assert list_rerun_stages(dvc) == []
    assert len(Store(str(tmp_path / "mlflow.db")).runs(kind="fit")) == 6

    metrics = json.loads(dvc("metrics", "show", "--json"))[""]["data"]
    assert metrics["results/linreg/summary.json"]["data"]["fits"]["nuts"]["verdict"] == "trust"
    dvc("plots", "show")
    assert "linreg coverage" in (tmp_path / "dvc_plots" / "index.html").read_text()

    with (tmp_path / "conf" / "experiment" / "funnel.yaml").open("a") as file:
        file.write("seed: 1\n")
    assert list_rerun_stages(dvc) == ["fit@funnel", "evaluate@funnel"]

    shutil.rmtree(tmp_path / "results")
    dvc("checkout")
    assert list_rerun_stages(dvc) == []


@pytest.mark.slow
def test_dvc_follows_the_users_table_and_model(dvc, tmp_path):
    (tmp_path / "conf/experiment/linreg.yaml").write_text(EXPERIMENT)

    def reproduce(slope, prior_sd):
        (tmp_path / "sales.csv").write_text("x,y\n" + "".join(f"{i},{slope * i}\n" for i in range(30)))
        (tmp_path / "mine.py").write_text(MODEL)
        (tmp_path / "priors.py").write_text(f"SD = {prior_sd}")
        stages = list_rerun_stages(dvc, "evaluate@linreg")
        return len(stages), round(pipeline.load(tmp_path / "results/linreg").draws["slope"].mean())

    assert [reproduce(2, 10.0), reproduce(2, 10.0)] == [(2, 2), (0, 2)]
    assert [reproduce(-3, 10.0), reproduce(-3, 0.0001)] == [(2, -3), (2, 0)]
