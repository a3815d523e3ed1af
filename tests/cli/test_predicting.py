import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pipeline
from pipeline import cli, commands
from pipeline.data.table import read_table
from pipeline.errors import PyrometerError
from pipeline.inference.predictive import streaming
from pipeline.tracking.reader import Store

ROWS = 120
TARGET = "Price (EUR)"
MINE = """\
from pathlib import Path

import pyro
import pyro.distributions as dist
from my_priors import WIDTH

Path("imported").touch()


def model(X, scores, x_mean, group, groups):
    level = pyro.sample("level", dist.Normal(0.0, WIDTH))
    slope = pyro.sample("slope", dist.Normal(0.0, WIDTH))
    with pyro.plate("group", groups):
        offset = pyro.sample("offset", dist.Normal(0.0, 3.0))
    with pyro.plate("cases", len(scores)):
        mean = level + offset[group] + slope * (X - x_mean)[:, 0]
        pyro.sample("outcome", dist.Normal(mean, 1.0), obs=scores)
"""


def houses(rows, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"größe": random.uniform(50, 200, rows), "city": random.choice(["Bonn", "Köln"], rows)}
    )
    table[TARGET] = 3000 * table["größe"] + 5e4 * (table["city"] == "Köln") + random.normal(0, 2e4, rows)
    return table


@pytest.fixture(scope="module")
def home(tmp_path_factory, empty_store):
    """A folder with two runs: of the default model, and of a user's own."""
    home = tmp_path_factory.mktemp("home")
    shutil.copy(empty_store, home)
    houses(ROWS, 0).to_csv(home / "größe.csv", index=False)
    schools = pd.DataFrame({"hours": np.arange(24) % 5, "school": np.repeat([7, 20, 31], 8)})
    schools.assign(score=schools["hours"] + schools["school"] / 5).to_csv(home / "schools.csv", index=False)
    (home / "mine.py").write_text(MINE)
    (home / "my_priors.py").write_text("WIDTH = 10.0\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        table = ["+experiment=table", "data.test_fraction=0"]
        cli.main([*table, "data.path=größe.csv", f"data.target={TARGET}", "svi.steps=2", "out=houses"])
        own = ["model.path=mine.py:model", "data.group=school", "methods=[nuts]", "nuts.draws=1000"]
        cli.main([*table, "data.path=schools.csv", "data.target=score", *own, "out=schools"])
    return home


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def fit(home):
    return pipeline.load(home / "houses")


def predict(capsys, *arguments):
    capsys.readouterr()
    commands.main(["predict", *map(str, arguments)])
    return capsys.readouterr()


def test_predictions_match_the_exact_posterior_predictive(fit):
    """Under priors this wide it is the Student-t of least squares."""
    train, new = houses(ROWS, 0), houses(5, 1)
    design, at = (np.c_[np.ones(len(t)), t["größe"], t["city"] == "Köln"] for t in (train, new))
    weights, (squares,), *_ = np.linalg.lstsq(design, train[TARGET])
    leverage = (at @ np.linalg.inv(design.T @ design) * at).sum(axis=1)
    exact = stats.t(ROWS - 4, at @ weights, np.sqrt(squares / (ROWS - 4) * (1 + leverage)))
    table = fit.predict(new, levels=[0.9])
    assert list(table) == ["mean", "sd", "low_90", "high_90"] and fit.name == "nuts"
    # Four Monte Carlo errors, in sds: 0.02 for the mean, 0.045 for the sd and 0.14 for a bound.
    assert (abs(table["mean"] - exact.mean()) < 0.02 * exact.std()).all()
    assert table["sd"].to_numpy() == pytest.approx(exact.std(), rel=0.045)
    assert (abs(table[["low_90", "high_90"]].T - exact.ppf([[0.05], [0.95]])) < 0.14 * exact.std()).all(
        axis=None
    )


def test_every_kind_of_input_gives_the_same_numbers(fit):
    new = houses(3, 1)
    expected = fit.predict(new)
    new.to_excel("new.xlsx")
    new.to_parquet("new.parquet")
    new.rename(columns=str.upper).iloc[:, ::-1].to_csv("data (1).csv", sep=";", decimal=",")
    x = np.c_[new["größe"], new["city"] == "Köln"]
    columns = new.drop(columns=TARGET).to_dict("list")
    for rows in ("new.xlsx", Path("new.parquet"), "data (1).csv", columns, {"x": x}):
        np.testing.assert_allclose(fit.predict(rows), expected, rtol=1e-12)


@pytest.mark.parametrize("rows", [1, ROWS, ROWS + 1])
def test_a_rows_mean_does_not_depend_on_the_other_rows(fit, rows):
    new = houses(ROWS + 1, 2)[:rows]
    weight, bias = (fit.draws[site].mean(axis=(0, 1)) for site in ("weight", "bias"))
    expected = np.c_[new["größe"], new["city"] == "Köln"] @ weight + bias
    np.testing.assert_allclose(fit.predict(new)["mean"], expected, rtol=1e-9)


def test_many_rows_go_in_blocks_and_keep_their_order(fit, monkeypatch):
    new = houses(100, 3)
    whole = fit.predict(new)
    monkeypatch.setattr(streaming, "BLOCK_VALUES", 200_000)
    assert len(list(fit.predictive_blocks({**fit.data, "y": None}))) > 2
    np.testing.assert_allclose(fit.predict(new)["mean"], whole["mean"], rtol=1e-9)


def test_a_row_with_a_gap_keeps_its_place(fit):
    new = houses(4, 1).set_axis(list("dcba"))
    table = fit.predict(new.assign(größe=new["größe"].mask(new.index == "c")))
    assert table["mean"].isna().to_dict() == {"d": False, "c": True, "b": False, "a": False}
    np.testing.assert_allclose(table["mean"].dropna(), fit.predict(new)["mean"].drop("c"))
    assert "1 of the 4 rows" in table.attrs["notes"][0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"größe": [80, 90], "city": ["Bonn", "Ulm"]}, "row 2, column 'city': 'Ulm' is a category that"),
        ({"größe": [80], "town": ["Bonn"]}, "has no column 'city'"),
        ({"größe": ["big"], "city": ["Bonn"]}, "row 1, column 'größe': 'big' is not a number"),
        ({"größe": [np.nan], "city": ["Bonn"]}, "nothing to predict"),
        ({"x": np.ones((2, 3))}, r"must have \[rows, 2\]"),
        ([80, "Bonn"], "a path, a DataFrame or a dict"),
    ],
)
def test_rows_that_cannot_be_predicted_are_named(fit, rows, message):
    with pytest.raises(PyrometerError, match=message):
        fit.predict(rows)


def test_the_command_keeps_the_input_and_its_text(home, capsys):
    text = "=note;größe;city;mean\n=1+1;80,5;Bonn;-3,5\n@x;;Köln;1\n"
    Path("data (1).csv").write_text(text, encoding="utf-8")
    doubted = pipeline.load(home / "houses" / "svi").verdict
    shown = predict(capsys, home / "houses" / "svi", "data (1).csv", "--out", "out.csv")
    assert "the fit svi of" in shown.err and f"verdict is: {doubted.status}" in shown.err and not shown.out
    written = pd.read_csv("out.csv", sep=";", decimal=",")
    assert written["'=note"].tolist() == ["'=1+1", "'@x"] and written["mean"].tolist() == [-3.5, 1]
    assert (
        written["predicted_mean"].notna().tolist() == [True, False] and written["predicted_sd"].dtype == float
    )

    os.link("data (1).csv", "link.csv")
    for options, message in ((["link.csv", "--force"], "is the input"), (["out.csv"], "add --force")):
        with pytest.raises(SystemExit, match=message):
            predict(capsys, home / "houses", "data (1).csv", "--out", *options)
    assert Path("data (1).csv").read_text(encoding="utf-8") == text


def test_the_command_takes_an_encoding_and_keeps_blank_rows(home, capsys):
    Path("new.csv").write_text("größe,city\n80,Köln\n,\n90,Bonn\n", encoding="cp1252")
    with pytest.raises(SystemExit, match="--encoding"):
        predict(capsys, home / "houses", "new.csv")
    output = predict(capsys, home / "houses", "new.csv", "--encoding", "cp1252").out
    assert pd.read_csv(io.StringIO(output))["mean"].notna().tolist() == [True, False, True]


def test_parquet_holds_the_same_predictions_as_csv(home, capsys):
    houses(5, 1).to_csv("new.csv")  # with a column that has no name
    for out in ("out.csv", "out.parquet"):
        predict(capsys, home / "houses", "new.csv", "--out", out)
    text, typed = pd.read_csv("out.csv"), pd.read_parquet("out.parquet")
    assert list(typed.columns) == list(text.columns)
    pd.testing.assert_frame_equal(typed.loc[:, "mean":], text.loc[:, "mean":], rtol=1e-12)


def test_a_run_is_found_by_its_folder_or_its_id(home, capsys):
    houses(2, 1).to_csv("größe.csv")
    expected = predict(capsys, home / "houses", "größe.csv")
    assert "the fit nuts of" in expected.err and "verdict is: trust" in expected.err
    store = Store(str(home / "mlflow.db"))
    (parent,) = (run for run in store.runs(kind="experiment") if run.tags["model"] == "linear")
    (child,) = (run for run in store.runs(parent=parent.id) if run.name == "nuts")
    for run in (parent.id, child.id[:8], home / "houses" / "nuts"):
        assert predict(capsys, run, "größe.csv", "--tracking-uri", store.uri).out == expected.out
    with pytest.raises(SystemExit, match=r"Choose one of .*houses"):
        predict(capsys, home, "größe.csv")


def test_a_new_group_is_drawn_from_the_population(home):
    fit = pipeline.load(home / "schools")
    assert {"train_coverage_95", "elpd_loo"} <= fit.report.metrics.keys()
    table = fit.predict(pd.DataFrame({"school": [20.0, 99.0], "hours": 2}))
    level, offset = fit.draws["level"], fit.draws["offset"]
    centre = level + fit.draws["slope"] * (2 - fit.data["x_mean"][0])
    sds = np.sqrt([(centre + offset[..., 1]).var() + 1, centre.var() + 3**2 + 1])
    assert table["sd"].to_numpy() == pytest.approx(sds, rel=0.045)
    assert table["mean"].to_numpy() == pytest.approx(
        [(centre + offset[..., 1]).mean(), centre.mean()], abs=0.2
    )
    assert "'99'" in table.attrs["notes"][0]


def test_loading_runs_no_code_and_an_edit_never_changes_the_predictions(home, recwarn, monkeypatch):
    rows = {"hours": [1.0], "school": ["7"]}
    fit = pipeline.load(home / "schools")
    assert fit.verdict.status and not Path("imported").exists()
    expected = fit.predict(rows)
    assert Path("imported").exists() and not recwarn.list

    Path("edited.py").write_text(MINE.replace("1.0), obs", "2.0), obs"))
    with pytest.raises(PyrometerError, match="not the model that was fitted"):
        pipeline.load(home / "schools", model="edited.py:model").predict(rows)
    try:
        shutil.copy("edited.py", home / "mine.py")
        with pytest.warns(match="the copy that was saved with the fit"):
            assert pipeline.load(home / "schools").predict(rows).equals(expected)
    finally:
        (home / "mine.py").write_text(MINE)
    monkeypatch.setattr(sys.modules["my_priors"], "WIDTH", 11.0)
    with pytest.raises(PyrometerError, match="or to what it imports"):
        pipeline.load(home / "schools").predict(rows)


def test_the_command_announces_stored_code_and_refuses_another_users(home, capsys, monkeypatch):
    Path("new.csv").write_text("school,hours\n7,1.5\n")
    expected = predict(capsys, home / "schools", "new.csv")
    assert "Running the code" in expected.err
    Path("imported").unlink()
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("recipient").resolve()))
    try:
        (home / "mine.py").write_text(MINE + "# edited\n")
        with pytest.raises(SystemExit, match="--trust-code"):
            predict(capsys, home / "schools", "new.csv")
        assert not Path("imported").exists()
        trusted = predict(capsys, home / "schools", "new.csv", "--trust-code")
    finally:
        (home / "mine.py").write_text(MINE)
    assert trusted.out == expected.out and "Running the code" in trusted.err


def test_a_copied_run_predicts_the_same_numbers_in_a_new_process(home):
    Path("new.csv").write_text("school,hours\n7,1.5\n99,3\n")
    shutil.copytree(home / "schools", "copy")
    command = [
        sys.executable,
        "-c",
        "from pipeline.commands import main; main()",
        "predict",
        "copy",
        "new.csv",
    ]
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    there = pd.read_csv(io.StringIO(output), dtype=str).iloc[:, 2:]
    assert (
        there.to_numpy(float).tolist()
        == pipeline.load(home / "schools").predict("new.csv").to_numpy().tolist()
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model=hierarchical", "needs a group. Name its column: data.group="),
        ("data.target=city", "model=logistic"),
        ("model.path=unclear.py:model", "no argument for the target"),
    ],
)
def test_a_model_that_does_not_suit_the_table_is_refused(home, capsys, override, message):
    Path("unclear.py").write_text("def model(x, first=None, second=None): pass")
    with pytest.raises(SystemExit):
        cli.main(["+experiment=table", f"data.path={home}/größe.csv", f"data.target={TARGET}", override])
    assert message in capsys.readouterr().err


def test_folds_score_as_least_squares_does_out_of_fold(project):
    houses(ROWS, 0).to_csv("t.csv", index=False)
    cli.main(
        ["+experiment=table", "data.path=t.csv", f"data.target={TARGET}", "data.folds=3", "methods=[nuts]"]
    )
    errors = []
    for make in read_table(path="t.csv", target=TARGET, folds=3).folds:
        train, test = (fold := make()).train, fold.held_out["test"]
        weights = np.linalg.lstsq(np.c_[train["x"], np.ones(80)], train["y"])[0]
        errors.append(test["y"] - np.c_[test["x"], np.ones(40)] @ weights)
    fit = pipeline.load("results/table")
    # A row's mean has a Monte Carlo error of 1.6% of the noise, which moves the rmse of 120 rows by 0.15%.
    assert fit.report.metrics["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=0.01)
    assert len(fit.log_likelihood["y"][0, 0]) == fit.report.checks["test"].count == ROWS
