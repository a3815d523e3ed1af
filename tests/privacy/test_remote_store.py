"""What a tracking store that is not a local file receives of a user's data."""

import base64
import io
import json
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
import urllib.request
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import psutil
import pytest

import pipeline
from pipeline import commands
from pipeline.cli import main
from pipeline.errors import PyrometerError
from pipeline.jobs import upload_filter
from pipeline.tracking.reader import Store

SVI = ["methods=[svi]", "svi.steps=30", "svi.draws=100", "engine=pyro"]
NUTS = ["nuts.chains=2", "nuts.warmup=30", "nuts.draws=40", "nuts.max_depth=4"]
TABLE = ["+experiment=table", "data.path=patients.csv", "data.target=pressure", "data.group=clinic"]
CUSTOM = ["+experiment=custom", "data.path=data.json", *SVI]
NEW_ROWS = pd.DataFrame({"dose": [4000.0, 4500.0, 4700.0], "clinic": ["c0", "single", "new"]})
ROW_COUNT = 30
MODELS = """\
import json

import pyro
import pyro.distributions as dist
import torch


def copying(x, N, scale, y=None):
    weight = pyro.sample("weight", dist.Normal(0.0, scale))
    pyro.deterministic("doubled", 2 * weight)
    pyro.deterministic("features", x)
    pyro.deterministic("first", x[0])
    with pyro.plate("row", N):
        true_x = pyro.sample("true_x", dist.Normal(x, 1.0))
        pyro.sample("y", dist.Normal(weight * true_x, 100.0), obs=y)


def multilevel(x, group, covariate, knots, y=None):
    slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
    with pyro.plate("group", len(covariate)):
        level = pyro.sample("level", dist.Normal(slope * covariate, 50.0))
    with pyro.plate("row", len(x)):
        pyro.sample("y", dist.Normal(level[group] + (x[:, None] - knots).relu().sum(1), 100.0), obs=y)


def transposed(features, y=None):
    weight = pyro.sample("weight", dist.Normal(0.0, 1.0).expand([2]).to_event(1))
    with pyro.plate("row", features["x"].shape[1]):
        pyro.sample("y", dist.Normal(weight @ features["x"], 100.0), obs=y)


def binomial(x, trials, successes=None):
    weight = pyro.sample("weight", dist.Normal(0.0, 1.0))
    with pyro.plate("row", len(x)):
        pyro.sample("successes", dist.Binomial(trials, logits=weight * x / 5000), obs=successes)


def reading():
    y = torch.tensor(json.load(open("data.json"))["y"], dtype=torch.float64)
    mean = pyro.sample("mean", dist.Normal(0.0, 1e4))
    pyro.deterministic("copy", y)
    pyro.sample("y", dist.Normal(mean, 100.0).expand([len(y)]).to_event(1), obs=y)


def looping(y):
    for index, value in enumerate(y):
        z = pyro.sample(f"z_{index}", dist.Normal(0.0, 1e4))
        pyro.sample(f"y_{index}", dist.Normal(z, 1.0), obs=value)


def mixture(y):
    loc = pyro.sample("loc", dist.Normal(torch.tensor([4200.0, 4800.0]), 100.0).to_event(1))
    with pyro.plate("row", len(y)):
        component = pyro.sample("component", dist.Categorical(torch.ones(2)))
        pyro.sample("y", dist.Normal(loc[component], 100.0), obs=y)


def failing(x, y=None):
    raise ValueError(f"cannot use {x[0].item()}")


def make_data(values):
    return {"x": torch.tensor(values, dtype=torch.float64), "y": torch.ones(len(values))}
"""


def draw_values(count, seed):
    """No statistic, count or time is likely to equal one of these."""
    return np.random.default_rng(seed).uniform(4000, 5000, count).round(6)


X, Y, COVARIATE, KNOTS = (draw_values(count, seed) for seed, count in enumerate((ROW_COUNT, ROW_COUNT, 4, 2)))
PRIVATE_VALUES = np.concatenate([X, Y, COVARIATE, KNOTS])


def extract_numbers(content):
    """Yield every number in a file's bytes, whether it is in an array, in text or in base64."""
    if isinstance(content, np.ndarray):
        if content.dtype == np.uint8:
            yield from extract_numbers(content.tobytes())
        elif content.dtype.kind in "fi":
            yield content.ravel().astype(float)
    elif content.startswith(b"PK"):
        for array in np.load(io.BytesIO(content)).values():
            yield from extract_numbers(array)
    elif content.startswith(b"\x89HDF"):
        with h5py.File(io.BytesIO(content)) as file:
            names = []
            file.visit(names.append)
            for name in names:
                if isinstance(file[name], h5py.Dataset):
                    yield from extract_numbers(np.asarray(file[name][()]))
    else:
        text = content.partition(b"</script><script>")[0].decode(errors="replace")  # without Plotly's source
        yield np.array(re.findall(r"\d+\.\d+", text), float)
        for dtype, encoded in re.findall(r'"dtype": "(\w+)", "bdata": "([^"]*)"', text):
            yield np.frombuffer(base64.b64decode(encoded), dtype).astype(float)
        for encoded in re.findall(r'base64,([^"]*)"', text):
            yield from extract_numbers(base64.b64decode(encoded))


def find_leaks(directory=Path()):
    """The names of the store's files that hold a private value, in double or in single precision."""
    with closing(sqlite3.connect(directory / "mlflow.db")) as database:
        contents = {"mlflow.db": "\n".join(database.iterdump()).encode()}
    contents |= {str(file): file.read_bytes() for file in (directory / "mlruns").rglob("*") if file.is_file()}
    values = np.concatenate([PRIVATE_VALUES, PRIVATE_VALUES.astype(np.float32)]).round(6)
    return {
        Path(name).name
        for name, content in contents.items()
        if any(np.isin(numbers.round(6), values).any() for numbers in extract_numbers(content))
    }


@pytest.fixture(autouse=True)
def write_inputs(project):
    Path("models.py").write_text(MODELS)
    clinics = [f"c{index % 4}" for index in range(ROW_COUNT - 1)] + ["single"]
    pd.DataFrame({"dose": X, "clinic": clinics, "pressure": Y}).to_csv("patients.csv", index=False)


@pytest.fixture
def remote(monkeypatch):
    """./mlflow.db counts as a remote store, which spares starting a server."""
    monkeypatch.setattr(upload_filter, "database_file", lambda uri: None)


def fit_custom(model, **arguments):
    Path("data.json").write_text(json.dumps(arguments, default=np.ndarray.tolist))
    main([*CUSTOM, f"model.path=models.py:{model}", "out=out"])
    return pipeline.load("out"), pipeline.load(Store().runs(kind="fit")[0].id)


def assert_same_predictions(actual, expected, rows):
    pd.testing.assert_frame_equal(actual.predict(rows), expected.predict(rows), rtol=1e-10)


def test_log_data_sends_every_file_and_the_search_finds_the_rows_in_them(remote):
    main([*TABLE, "model=hierarchical", *SVI, "tracking.log_data=true"])
    assert find_leaks() >= {
        *("dataset.npz", "posterior.nc", "predictive_test.npz"),
        *("report.npz", "pictures.npz", "report.html", "model.npz"),
    }


@pytest.mark.parametrize(
    "options", [["model=hierarchical"], ["model=hierarchical", "model.slopes=false"], []]
)
def test_a_table_is_withheld_and_its_fit_predicts_the_same(remote, options):
    main([*TABLE, *options, *SVI, "data.test_fraction=0", "out=out"])
    assert find_leaks() == set()
    store, local = Store(), pipeline.load("out")
    fit_run, parent = store.runs()
    assert_same_predictions(pipeline.load(parent.id), local, NEW_ROWS)
    assert local.log_likelihood["y"].shape[-1] == ROW_COUNT
    with pytest.raises(PyrometerError, match=r"tracking\.log_data=true"):
        _ = pipeline.load(fit_run.id).log_likelihood
    schema = json.loads(store.artifact(parent, "data_schema.json").read_text())
    assert schema["digest"] == parent.tags["data_hash"] and schema["columns"]["clinic"] == "category"
    assert schema["arguments"]["train"]["y"]["shape"] == [ROW_COUNT]
    report = store.artifact(parent, "report.html").read_text()
    assert "tracking.log_data=true" in report and "could not be drawn" not in report


def test_the_encoding_keeps_all_but_the_largest_cell_of_a_column_with_a_unit(remote):
    table = pd.read_csv("patients.csv", dtype=str)
    table.assign(dose="$" + table["dose"]).to_csv("patients.csv", sep=";", index=False)
    main([*TABLE, *SVI, "out=out"])
    assert find_leaks() == set()
    local, uploaded = pipeline.load("out").encoding, pipeline.load(Store().runs()[0].id).encoding
    assert local.features[0].magnitude == X.max()
    assert uploaded == replace(local, features=(replace(local.features[0], magnitude=8192),))


def test_all_that_is_not_data_is_logged_as_to_a_local_store(monkeypatch):
    command = [*TABLE, "svi.steps=30", "svi.draws=100", *NUTS, "data.folds=2"]
    main(command)
    expected = Store().runs()
    shutil.rmtree("mlruns")
    monkeypatch.setattr(upload_filter, "database_file", lambda uri: None)
    main(command)
    assert find_leaks() == set()
    for run, local in zip(Store().runs(), expected, strict=False):
        assert (run.params, run.tags.keys()) == (local.params, local.tags.keys())
        assert run.metrics.keys() == local.metrics.keys() and run.tags["verdict"] == local.tags["verdict"]


def test_per_row_sites_are_withheld_and_a_changed_model_is_refused(remote):
    local, uploaded = fit_custom("copying", x=X, y=Y, N=ROW_COUNT, scale=2.0)
    assert find_leaks() == set()
    assert set(uploaded.draws) == {"weight", "doubled"} and "true_x" in uploaded.report.withheld_sites
    run = Store().runs(kind="fit")[0]
    assert "posterior_mean/weight" in run.metrics and not any("true_x" in name for name in run.metrics)
    assert_same_predictions(uploaded, local, {"x": [4100.0, 4200.0]})
    with pytest.raises(PyrometerError, match="These are the training rows"):
        uploaded.predict({"x": X.tolist()})
    Path("edited.py").write_text(MODELS.replace("true_x, 100.0", "true_x, 101.0"))
    with pytest.raises(PyrometerError, match="not the model that was fitted"):
        pipeline.load(run.id, "edited.py:copying").predict({"x": [4100.0]})


def test_a_model_with_only_a_target_tells_new_rows_from_its_training_rows(remote):
    local, uploaded = fit_custom("mixture", y=Y)
    assert set(uploaded.draws) == {"loc"}
    assert_same_predictions(uploaded, local, {"y": [4100.0, 4900.0]})
    for rows in ({}, {"y": Y}):
        with pytest.raises(PyrometerError, match="These are the training rows"):
            uploaded.predict(rows)


def test_other_arrays_are_withheld_and_asked_for_only_where_they_matter(remote):
    group = np.arange(ROW_COUNT) % 4
    local, uploaded = fit_custom("multilevel", x=X, y=Y, group=group, covariate=COVARIATE, knots=KNOTS)
    assert find_leaks() == set()
    rows = {"x": [4100.0, 4900.0], "group": [0, 3]}
    with pytest.raises(PyrometerError, match="lacks the values of knots,"):
        uploaded.predict(rows)
    assert_same_predictions(uploaded, local, rows | {"knots": KNOTS})
    assert_same_predictions(
        uploaded, local, {"x": [1.0], "group": [4], "knots": KNOTS, "covariate": [*COVARIATE, 1]}
    )


def test_rows_on_another_axis_and_bounded_counts_are_predicted(remote):
    local, uploaded = fit_custom("transposed", features={"x": np.stack([X, Y])}, y=Y)
    assert_same_predictions(uploaded, local, {"features": {"x": np.ones((2, 3))}})
    trials = np.arange(ROW_COUNT) % 7 + 3
    local, uploaded = fit_custom("binomial", x=X, trials=trials, successes=trials - 2)
    assert_same_predictions(uploaded, local, {"x": [4100.0], "trials": [5]})
    assert find_leaks() == set()


@pytest.mark.parametrize(("model", "expected_sites"), [("reading", {"mean"}), ("looping", set())])
def test_a_model_that_needs_its_rows_opens_and_says_why_it_cannot_predict(remote, model, expected_sites):
    _, uploaded = fit_custom(model, y=Y[:6])
    assert find_leaks() == set() and set(uploaded.draws) == expected_sites
    with pytest.raises(PyrometerError, match=r"cannot predict without them.*tracking\.log_data=true"):
        uploaded.predict({})


def test_an_error_and_rows_in_the_settings_are_withheld(remote, capsys):
    inline = ["data.function=models.py:make_data", f"+data.values={X.tolist()}".replace(" ", "")]
    with pytest.raises(SystemExit):
        main(["+experiment=custom", *inline, *SVI, "model.path=models.py:failing"])
    assert str(X[0]) in capsys.readouterr().err
    assert [run.reason.startswith("The error is withheld") for run in Store().runs()] == [True, True]
    main(
        ["+experiment=custom", *inline, *SVI, "model.path=models.py:copying", "+model.N=30", "+model.scale=1"]
    )
    assert find_leaks() == set()


def test_a_calibration_study_is_logged_without_its_features(remote):
    main([*TABLE, "model=linear", "methods=[nuts]", *NUTS, "calibration.datasets=3"])
    run = Store().runs(kind="fit")[0]
    assert find_leaks() == set() and run.metrics["datasets"] == 3
    assert Store().artifact(run, "calibration.npz")


def test_synthetic_data_are_sent_whole(remote):
    main(["+experiment=linreg", *SVI, "data.test_rows=5"])
    assert pipeline.load(Store().runs()[0].id).log_likelihood["y"].shape[-1] == 100


@pytest.mark.parametrize("log_data", [None, False, True], ids=["format_1", "false", "true"])
def test_a_missed_job_is_filtered_when_it_is_logged(remote, monkeypatch, log_data):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.socket() as unanswered, pytest.raises(SystemExit):
        unanswered.bind(("127.0.0.1", 0))
        uri = f"http://127.0.0.1:{unanswered.getsockname()[1]}"
        main([*TABLE, *SVI, "out=out", f"tracking.uri={uri}", f"tracking.log_data={bool(log_data)}"])
    (journal_file,) = Path("out").rglob("journal.json")
    if log_data is None:
        journal = json.loads(journal_file.read_text())
        del journal["log_data"]
        journal_file.write_text(json.dumps(journal | {"format": 1}))
    (next(journal_file.parent.rglob("svi")) / "new_file.csv").write_text(str(X[0]))
    commands.main(["log", "out", "--tracking-uri", "mlflow.db"])
    assert ("new_file.csv" in find_leaks()) if log_data else find_leaks() == set()
    assert_same_predictions(pipeline.load(Store().runs()[0].id), pipeline.load("out"), NEW_ROWS)


@pytest.fixture
def server_uri(empty_store):
    """An `mlflow server` that proxies its artifacts, and keeps its files in ./server."""
    Path("server").mkdir()
    shutil.copy(empty_store, "server")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--backend-store-uri", "sqlite:///mlflow.db", "--artifacts-destination", "mlruns"]
    address = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
        patch.setenv("MLFLOW_MODEL_CATALOG_URI", "")
        command = [sys.executable, "-m", "mlflow", "server", *options, *address]
        process = psutil.Popen(command, cwd="server", stdin=subprocess.DEVNULL)
    try:
        wait_until_healthy(process, f"http://127.0.0.1:{port}")
        yield f"http://127.0.0.1:{port}"
    finally:
        processes = [*process.children(recursive=True), process]
        for member in processes:
            member.kill()
        process.wait()


def wait_until_healthy(process, uri):
    deadline = time.monotonic() + 180
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), urllib.request.urlopen(f"{uri}/health"):
            return
        time.sleep(0.5)
    pytest.fail("the MLflow server did not start")


@pytest.mark.slow
def test_a_server_on_loopback_gets_no_rows(server_uri):
    main([*TABLE, "model=hierarchical", "svi.steps=30", *NUTS, "out=out", f"tracking.uri={server_uri}"])
    assert find_leaks(Path("server")) == set() and list(Path("server/mlruns").rglob("posterior.nc"))
    for run in Store(server_uri).runs(kind="fit"):
        uploaded = pipeline.load(run.id, tracking_uri=server_uri)
        assert_same_predictions(uploaded, pipeline.load(f"out/{run.name}"), NEW_ROWS)
        downloaded = pipeline.load(Store(server_uri).artifact(run, "posterior.nc"))
        assert_same_predictions(downloaded, uploaded, NEW_ROWS)
