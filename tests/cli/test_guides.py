"""Runs each guide's commands as they are written, and checks what the guide says of their results."""

import io
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from pipeline import cli, commands

DOCS = Path(__file__).parents[2] / "docs"


def follow(guide, capsys):
    """What each of the product's commands printed. They run in this process, other lines in a shell."""
    printed = []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", (DOCS / guide).read_text("utf-8"), re.DOTALL):
        if language == "python" and (file := re.match(r"# (\w+\.py)\n", block)):
            Path(file[1]).write_text(block)
        elif language == "python":
            exec(block, {})
            printed.append(capsys.readouterr().out)
        else:
            for part in re.split(r"(?m)^((?:python -m pipeline|pyrometer) .*)", block.replace("\\\n", "")):
                if part.startswith("python -m pipeline"):
                    cli.main(shlex.split(part)[3:])
                elif part.startswith("pyrometer"):
                    commands.main(shlex.split(part)[1:])
                else:
                    subprocess.run(["sh", "-ec", part], check=True)
                    continue
                printed.append(capsys.readouterr().out)
    return printed


def result(run):
    summary = json.loads(Path("results", run, "summary.json").read_text())
    return summary["fits"][summary["best"]]["metrics"]


def test_the_guide_for_a_spreadsheet(project, capsys):
    shutil.copy(DOCS / "examples" / "houses.csv", project)
    fitted, _, _, by_district, ranking, folded, labels = follow("guide-spreadsheet.md", capsys)
    for said in ("'id'", "'listed'", "3 of the 200 rows", "'district' is a category", "weight[area]"):
        assert said in fitted
    # The table was made with a noise of 25,000; the rmse of 39 rows has an sd of 11% of that.
    assert result("price")["rmse"] == pytest.approx(25_000, rel=0.4)
    predictions = pd.read_csv("predictions.csv")
    assert list(predictions)[3:] == ["district", "mean", "sd", "low_50", "high_50", "low_95", "high_95"]

    by_district = pd.read_csv(io.StringIO(by_district))
    assert (abs(by_district["mean"][:2] - predictions["mean"]) < predictions["sd"] / 2).all()
    assert by_district["sd"][2] > 1.3 * by_district["sd"][0]
    assert "results/price" in ranking and "results/districts" in ranking

    folds, pooled = pd.read_csv("results/quick/nuts/folds.csv"), result("quick")
    assert (len(folds), folds["rows"].sum(), pooled["test_rows"]) == (5, 197, 197) and "5 of 5" in folded
    assert pooled["log_loss"] == pytest.approx((folds["log_loss"] * folds["rows"]).sum() / 197)
    assert pooled["log_loss_sd"] == pytest.approx(folds["log_loss"].std())
    # Two estimates of one thing, from training sets of 158 and of 196 rows.
    assert pooled["log_loss"] == pytest.approx(-pooled["elpd_loo"] / 197, abs=0.03)
    labels = pd.read_csv(io.StringIO(labels))
    assert (labels["P(yes)"] + labels["P(no)"]).tolist() == pytest.approx([1, 1, 1])


def test_the_guide_for_a_pyro_model(project, capsys, monkeypatch):
    _, later, from_python, _ = follow("guide-pyro.md", capsys)
    assert {"coverage_95", "test_log_likelihood", "elpd_loo"} <= result("growth").keys() & result(
        "plants"
    ).keys()
    means = pd.read_csv(io.StringIO(later))["mean"]
    assert means.tolist() == pytest.approx([15.8, 24.9], abs=1.5)  # the truth, within four posterior sds
    assert from_python.startswith("trust") and all(f"{mean:.6f}" in from_python for mean in means)

    (project / "elsewhere").mkdir()
    shutil.copy("mlflow.db", "elsewhere")
    before = result("plants")
    monkeypatch.chdir("elsewhere")
    cli.main(["+experiment=plants", "data.path=../plants.csv", "--config-dir", "../my_conf"])
    assert result("plants") == before
