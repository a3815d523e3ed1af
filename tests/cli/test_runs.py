import json
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pipeline
from pipeline import commands
from pipeline.cli import main
from pipeline.tracking.reader import Store

MODEL = """\
import pyro
import pyro.distributions as dist


def model(sigma, y=None, power=1):
    mean = pyro.sample("mean", dist.Normal(0.0, 10.0 ** (1 / power)))
    with pyro.plate("row", len(sigma)):
        pyro.sample("y", dist.Normal(mean, sigma), obs=y)
"""
CUSTOM = ["+experiment=custom", "model.path=my models/mine.py:model", "data.path=data.json"]
QUICK = ["methods=[svi]", "svi.steps=50", "svi.draws=200"]


@pytest.fixture(autouse=True)
def users_files(project):
    Path("my models").mkdir()
    Path("my models/mine.py").write_text(MODEL)
    Path("data.json").write_text('{"N": 3, "y": [1.0, 2.0, 6.0], "sigma": [1.0, 1.0, 2.0]}')


def summary(out="results/custom"):
    return json.loads(Path(out, "summary.json").read_text())


def failure(arguments, capsys):
    with pytest.raises(SystemExit) as exit:
        main(arguments)
    assert exit.value.code == 1
    return capsys.readouterr().err


def test_a_users_model_is_fitted_shown_and_tracked(capsys):
    main(CUSTOM)
    shown = capsys.readouterr()
    assert shown.err == ""
    assert "does not take N" in shown.out and "svi against nuts" in shown.out and "Use nuts." in shown.out

    fit = pipeline.load("results/custom/nuts")
    precision = 1 / 100 + 1 + 1 + 1 / 4
    assert abs(fit.summary.mean[0] - 4.5 / precision) < 4 * fit.summary.mcse_mean[0]

    store, written = Store(), summary()
    (parent,) = store.runs(kind="experiment")
    fits = {run.name: run for run in store.runs(parent=parent.id)}
    assert (written["format"], written["experiment"], set(written["fits"])) == (2, "custom", {"svi", "nuts"})
    assert json.loads(store.artifact(parent, "summary.json").read_text()) == written
    assert shlex.split(parent.tags["command"]) == ["python", "-m", "pipeline", *CUSTOM]
    for name, run in fits.items():
        result = written["fits"][name]
        assert (run.status, run.tags["verdict"], run.tags["engine"]) == (
            "finished",
            result["verdict"],
            "compiled",
        )
        assert result["metrics"].items() <= run.metrics.items()
        assert {"data_hash", "model_hash", "version.torch"} <= run.tags.keys() and run.params["seed"] == "0"
        assert pipeline.load(store.artifact(run, "posterior.nc")).verdict.status == result["verdict"]
    for series in ("elbo_trace", "guide_mean/mean", "guide_sd/mean", "training_error"):
        assert len(store.history(fits["svi"], series).steps) > 10
    assert pipeline.load(store.artifact(fits["svi"], "posterior.nc")).report.agreement.reference == "nuts"

    commands.main(["runs"])
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[1:]] == [
        fits[name].id[:8] for name in ("nuts", "svi")
    ]


def test_the_stages_apart_give_what_one_process_gives(capsys):
    main([*CUSTOM, *QUICK, "out=whole"])
    for stage in ("data", "fit", "evaluate"):
        main([*CUSTOM, *QUICK, "out=apart", f"stage={stage}"])
    assert summary("apart") == summary("whole")
    assert "other data or settings" in failure(
        [*CUSTOM, *QUICK, "out=apart", "stage=evaluate", "seed=1"], capsys
    )


def test_an_error_in_the_model_names_its_line_and_keeps_the_earlier_result(capsys):
    main([*CUSTOM, *QUICK])
    before = summary()
    message = failure([*CUSTOM, *QUICK, "model.power=0"], capsys)
    assert "mine.py, line 6, in model" in message and "ZeroDivisionError" in message
    assert len(message.splitlines()) == 3
    assert summary() == before
    assert [(run.status, run.reason in message) for run in Store().runs(limit=2)] == [("failed", True)] * 2


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.path=dta.json", "There is no file dta.json. Did you mean data.json?"),
        ("data.path=null", "takes 'sigma', and the data hold nothing"),
        ("data.path=upper.json", "Is 'Y' meant for it?"),
        ("model.path=my models/mine.py:modl", "has no 'modl'. It defines: model."),
        ("model.path=broken.py:model", "broken.py, line 1: SyntaxError"),
        ("model.powr=2", "The nearest is model.power."),
    ],
)
def test_bad_input_stops_before_a_run_begins(capsys, override, message):
    Path("upper.json").write_text('{"Y": [1.0], "sigma": [1.0]}')
    Path("broken.py").write_text("def model(:\n")
    assert message in failure([*CUSTOM, override], capsys)
    assert Store().runs() == [] and not Path("results").exists()


def test_a_table_is_reported_under_its_names_and_in_its_units(capsys):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"[bold]area": random.uniform(50, 200, 250), "tax": random.normal(5e6, 1e5, 250)})
    table["Price (EUR)"] = 3000 * table["[bold]area"] - 0.5 * table["tax"] + random.normal(0, 2e4, 250)
    table[:200].to_csv("größe (1).csv", index=False)
    table[200:].to_csv("test.csv", index=False)
    files = ["data.path=größe (1).csv", "data.test_path=test.csv"]
    main(
        [
            "+experiment=table",
            *files,
            "data.target=Price (EUR)",
        ]
    )
    shown = capsys.readouterr().out
    assert "\nweight[[bold]area]" in shown and "\nscaled_weight" not in shown

    design, price = np.c_[table.iloc[:, :2], np.ones(250)], table["Price (EUR)"].to_numpy()
    least_squares = np.linalg.lstsq(design[:200], price[:200])[0]
    fitted = pd.read_csv("results/table/nuts/parameters.csv", index_col=0)
    fitted = fitted.loc[["weight[[bold]area]", "weight[tax]", "bias"]]
    # The prior moves a mean by under 0.01 sd here, and 0.1 sd is over four Monte Carlo errors.
    assert (abs(fitted["mean"] - least_squares) < 0.1 * fitted["sd"]).all()
    errors = price[200:] - design[200:] @ least_squares
    metrics = summary("results/table")["fits"]["nuts"]["metrics"]
    assert metrics["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.02)
    assert metrics["test_log_likelihood"] == pytest.approx(-np.log(2e4) - 1.42, abs=0.3)


def test_auto_logs_each_try():
    main([*CUSTOM, "methods=[auto]", "svi.steps=2"])
    assert list(summary()["fits"]) == ["svi", "nuts"] and summary()["best"] == "nuts"
    assert [run.name for run in Store().runs(kind="fit")] == ["nuts", "svi"]


def test_a_calibration_study_is_stored_and_tracked():
    main(["+experiment=calibration", "calibration.datasets=10", "methods=[nuts]", "data.test_rows=20"])
    (run,) = Store().runs(parent=Store().runs(kind="calibration")[0].id)
    assert (
        run.metrics["datasets"] == summary("results/calibration")["fits"]["nuts"]["metrics"]["datasets"] == 10
    )
    assert Store().artifact(run, "calibration.npz").exists()


@pytest.mark.parametrize("stop", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.slow)])
def test_a_signal_marks_the_runs_killed(stop):
    command = [sys.executable, "-m", "pipeline", *CUSTOM, "methods=[svi]", "svi.steps=1000000", "engine=pyro"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any("elbo_trace" in run.metrics for run in Store().runs()):
            time.sleep(0.3)
        process.send_signal(stop)
        try:
            errors = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert (errors.splitlines()[-1][:10], process.returncode) == ("Stopped by", 128 + stop)
    assert [run.status for run in Store().runs()] == ["killed", "killed"]
    assert not Path("results").exists()


def test_a_signal_that_something_swallows_still_stops_the_run():
    Path("swallowing.py").write_text(
        "import contextlib, signal, pyro\n"
        "def model():\n"
        "    with contextlib.suppress(KeyboardInterrupt):\n"
        "        signal.raise_signal(signal.SIGTERM)\n"
        "    pyro.sample('x', pyro.distributions.Normal(0.0, 1.0))\n"
    )
    with pytest.raises(SystemExit) as stopped:
        main(["+experiment=custom", "model.path=swallowing.py:model"])
    assert stopped.value.code == 128 + signal.SIGTERM
    assert [run.status for run in Store().runs()] == ["killed", "killed"]


def test_settings_come_from_a_config_folder():
    Path("my_conf/experiment").mkdir(parents=True)
    Path("my_conf/experiment/mine.yaml").write_text(
        "# @package _global_\ndefaults: [{override /data: json}]\nmodel: {path: my models/mine.py:model}\n"
        "data: {path: data.json}\nnuts: {target_accept: 0.95}\n"
    )
    main(["+experiment=mine", "--config-dir", "my_conf", "methods=[nuts]", "model.power=2"])
    (run,) = Store().runs(experiment="mine", kind="fit")
    assert (run.params["nuts.target_accept"], run.params["model.power"]) == ("0.95", "2")
    assert summary("results/mine")["best"] == "nuts"
