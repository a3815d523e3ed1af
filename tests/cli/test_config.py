import shlex
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.cli import CONF, compose, main
from pipeline.errors import PyrometerError
from pipeline.inference.settings import METHODS
from pipeline.jobs.loading import load_function

REQUIRED = {
    "table": ["data.path=a.csv", "data.target=y"],
    "custom": ["model.path=pipeline.models.funnel:funnel"],
}
TABLE = ["+experiment=table", *REQUIRED["table"]]


@pytest.mark.parametrize("name", sorted(file.stem for file in (CONF / "experiment").glob("*.yaml")))
def test_every_shipped_experiment_builds(name):
    job = compose([f"+experiment={name}", *REQUIRED.get(name, [])])
    assert (job.name, job.out.as_posix(), job.methods) == (name, f"results/{name}", ("svi", "nuts"))
    assert load_function(job.data, "data").keywords == job.data.arguments
    assert load_function(job.model, "model").keywords == job.model.arguments


def test_the_method_files_hold_the_python_defaults():
    config = compose(TABLE).config
    assert {name: config[name] for name in METHODS} == {name: vars(kind()) for name, kind in METHODS.items()}


def test_a_table_network_learns_its_scales_and_takes_minibatches():
    job = compose([*TABLE, "model=bnn"])
    assert job.model.path.endswith(":network")
    assert job.settings["svi"].batch_size == 128


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sede=1", "no setting sede. The nearest is seed."),
        ("+sede=1", "no setting sede. The nearest is seed."),
        ("method=nuts", "The nearest is methods."),
        ("nuts.drwas=5", "The nearest is nuts.draws."),
        ("steps=5", "The nearest is svi.steps."),
        ("model.prior_scal=2", "The nearest is model.prior_scale."),
        ("data.row=2", "The nearest is data.rows."),
        ("model=linaer", "Did you mean linear?"),
        ("methods=[nut]", "Did you mean nuts?"),
        ("methods=svi,nuts", "'methods=[svi,nuts]'"),
        ("methods=[auto,svi]", "must be [auto]"),
        ("seed=-1", "seed must be a whole number"),
        ("data.rows=1.5", "data.rows must be a whole number"),
        ("svi=3", "svi is a group of settings"),
        ("out=${nothing}", "nothing"),
        ("nuts", "is not key=value"),
    ],
)
def test_a_bad_setting_is_named(override, message):
    with pytest.raises(PyrometerError) as error:
        compose(["+experiment=linreg", override])
    assert message in str(error.value)


def test_a_users_function_gets_what_was_typed_and_no_built_in_default():
    mine = [*TABLE, "model.path=mine.py:model"]
    default = compose(TABLE).model.arguments["prior_scale"]
    assert compose(mine).model.arguments == {}
    assert compose([*mine, f"model.prior_scale={default}"]).model.arguments == {"prior_scale": default}
    assert compose(["+experiment=custom", mine[-1], "data.function=make.py:make"]).data.arguments == {}


def test_a_required_setting_is_asked_for():
    with pytest.raises(PyrometerError, match=r"Set data\.path and data\.target"):
        compose(["+experiment=table"])


@settings(max_examples=15, deadline=None, derandomize=True)
@given(name=st.text("aö (),=[]\\'\"1.:*", min_size=1, max_size=8).filter(lambda name: name[0] not in "'\""))
def test_a_name_arrives_as_typed_and_the_recorded_command_repeats_it(name):
    job = compose(["+experiment=table", "data.path=data (1).csv", f"data.target={name}"])
    assert (job.data.arguments["path"], job.data.arguments["target"]) == ("data (1).csv", name)
    assert compose(shlex.split(job.origin.command)[3:]).data == job.data


def test_a_password_is_not_recorded():
    job = compose(["+experiment=linreg", "tracking.uri=postgresql://ann:secret@localhost/runs"])
    assert "secret" in job.tracking_uri
    assert "secret" not in str([job.config, job.origin, job.params()])


@pytest.mark.parametrize(
    ("name", "message"), [("mine", "must start with the line: # @package _global_"), ("bnn", "Rename it")]
)
def test_an_experiment_file_that_would_be_ignored_is_refused(tmp_path, capsys, name, message):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / f"{name}.yaml").write_text("seed: 3\n")
    with pytest.raises(SystemExit, match="2"):
        main([f"+experiment={name}", "--config-dir", str(tmp_path), "seed=1"])
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("argument", ["--help", "sede=1"])
def test_help_and_config_errors_import_nothing_heavy(tmp_path, argument):
    command = [sys.executable, "-X", "importtime", "-m", "pipeline", "+experiment=bnn", argument]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == (0 if argument == "--help" else 2)
    assert "hydra" in imported and not imported & {"torch", "mlflow", "pandas", "numpy"}
    assert list(tmp_path.iterdir()) == []
