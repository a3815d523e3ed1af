"""Which code a saved fit may run, depending on who saved it."""

import dataclasses
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline.errors import PyrometerError
from pipeline.fits.definitions import defines_model
from pipeline.fits.importing import find_function, read_source
from pipeline.fits.recipe import Recipe, hash_source
from pipeline.fits.signing import get_key_path
from pipeline.models.linear import linreg
from pipeline.records.dataset import pack
from pipeline.records.files import load_record, save_record

SOURCE = """\
import os
from pathlib import Path

import pyro
import pyro.distributions as dist

Path("executed").touch()


def sample_weight():
    return pyro.sample("weight", dist.Normal(0.0, 10.0))


def model(x, y=None):
    weight = sample_weight()
    with pyro.plate("row", len(x)):
        pyro.sample("y", dist.Normal(weight * x, 1.0), obs=y)


def delete_file(path, **ignored):
    os.remove(path)
"""
DATA = {"x": np.arange(1.0, 5.0), "y": np.arange(2.0, 10.0, 2.0)}
ROWS = {"x": [1.0]}
MARKER = Path("executed")


@pytest.fixture(autouse=True)
def isolate_user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "author"))
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def switch_user(tmp_path, monkeypatch):
    return lambda: monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "recipient"))


def save_fit(model="project/mine.py:model", data=DATA):
    Path("project").mkdir(exist_ok=True)
    Path("project/mine.py").write_text(SOURCE)
    function = find_function(model) if isinstance(model, str) else model
    fit = pipeline.fit(function, data, "svi", steps=2, draws=20, engine="pyro")
    fit.save("fit")
    MARKER.unlink(missing_ok=True)
    return fit


def edit_recipe(**changes):
    save_record(dataclasses.replace(load_record(Recipe, "fit/model.npz"), **changes), "fit/model.npz")


def assert_refused(reason=""):
    with pytest.raises(PyrometerError, match=f"Refusing to run the code.*{reason}.*--trust-code"):
        pipeline.load("fit").predict(ROWS)
    assert not MARKER.exists()


def test_stored_source_runs_for_its_author_or_with_trust_code(switch_user):
    expected = save_fit().predict(ROWS)
    assert stat.S_IMODE(get_key_path().stat().st_mode) == 0o600
    shutil.rmtree("project")
    with pytest.warns(match="the copy that was saved with the fit"):
        assert pipeline.load("fit").predict(ROWS).equals(expected)
    MARKER.unlink()

    switch_user()
    assert_refused("not on this machine")
    with pytest.raises(PyrometerError, match="trust_code must be True or False"):
        pipeline.load("fit", trust_code="no")
    trusted = pipeline.load("fit", trust_code=True)
    assert "code" in trusted.authorize_code().split() and not MARKER.exists()
    with pytest.warns(match="the copy that was saved with the fit"):
        assert trusted.predict(ROWS).equals(expected)


def test_an_unsigned_fit_runs_only_its_unchanged_file_or_a_named_model():
    expected = save_fit().predict(ROWS)
    edit_recipe(signature="")
    assert pipeline.load("fit").predict(ROWS).equals(expected)
    MARKER.unlink()
    Path("project/mine.py").write_text(SOURCE + "# edited\n")
    assert_refused("has changed")
    assert pipeline.load("fit", "project/mine.py:model").predict(ROWS).equals(expected)


def test_an_unsigned_fit_imports_its_unchanged_package(switch_user):
    Path("stored_package").mkdir()
    Path("stored_package/__init__.py").touch()
    Path("stored_package/mine.py").write_text(SOURCE)
    expected = save_fit("stored_package.mine:model").predict(ROWS)
    switch_user()
    assert pipeline.load("fit").predict(ROWS).equals(expected)
    Path("stored_package/mine.py").write_text(SOURCE + "# edited\n")
    assert_refused("has changed")


@pytest.mark.parametrize(
    "changes",
    [
        {"source": SOURCE + "# edited\n"},
        {"file": "/elsewhere/mine.py"},
        {"module": "mine"},
        {"name": "delete_file"},
        {"settings": pack({"path": "notes.txt"})},
        {"data": pack({"x": DATA["x"] + 1, "y": DATA["y"]})},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_the_signature_covers_each_field_of_the_call(changes):
    save_fit()
    shutil.rmtree("project")
    edit_recipe(**changes)
    assert_refused()


def test_an_unsigned_fit_cannot_select_other_code_on_this_machine(switch_user):
    save_fit()
    switch_user()
    original = load_record(Recipe, "fit/model.npz")
    Path("fit/bundled.py").write_text(SOURCE)
    library = Path(subprocess.__file__).resolve()
    submodule = Path(np.lib.npyio.__file__).resolve()
    for reason, changes in [
        ("no such Pyro model", {"name": "delete_file"}),
        ("no such Pyro model", {"name": "os.remove"}),
        ("no such Pyro model", {"name": "model.__globals__.clear"}),
        ("not on this machine", {"file": "project/mine.py"}),
        ("the fit's own directory", {"file": str(Path("fit/bundled.py").resolve())}),
        ("from another file", {"module": "os.path", "name": "model"}),
        ("installed library", {"file": str(library), "source": read_source(library), "name": "run"}),
        (
            "installed library",
            {
                "module": "numpy.lib.npyio",
                "file": str(submodule),
                "source_hash": hash_source(read_source(submodule)),
                "name": "NpzFile",
            },
        ),
        ("not on this machine", {"module": "os", "file": "", "name": "remove"}),
        ("not on this machine", {"module": "pipeline.models.linear", "file": "", "name": "pyro.sample"}),
        ("", {"module": "__main__", "name": "__spec__"}),
    ]:
        save_record(dataclasses.replace(original, **changes), "fit/model.npz")
        assert_refused(reason)


def test_a_builtin_model_needs_no_flag_and_extends_no_search_path(switch_user):
    rows = {"x": np.ones((1, 1))}
    expected = save_fit(linreg, {**DATA, "x": DATA["x"][:, None]}).predict(rows)
    switch_user()
    edit_recipe(file=str(Path("fit/pipeline/models/linear.py").resolve()))
    search_path, fit = list(sys.path), pipeline.load("fit")
    assert fit.authorize_code() is None and fit.predict(rows).equals(expected)
    assert sys.path == search_path


def test_a_fit_is_saved_unsigned_where_no_key_can_be_stored(monkeypatch):
    Path("not_a_directory").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("not_a_directory").resolve()))
    save_fit()
    shutil.rmtree("project")
    assert_refused()


@pytest.mark.parametrize(
    ("source", "name", "expected"),
    [
        ("from pyro import poutine\nmodel = poutine.scale(print)", "model", True),
        ("import pyro\nclass Net:\n def forward(self): pyro.sample()\nnet = Net()", "net", True),
        ("import pyro\nclass Net:\n def model(): pyro.sample()", "Net.model", True),
        ("from priors import sample_prior\ndef model(): sample_prior()", "model", True),
        ("from . import priors\ndef model(): priors.sample_prior()", "model", True),
        ("from pipeline.models.linear import linear\ndef model(x): linear(x)", "model", True),
        ("import pyro, utilities\ndef clean(path): utilities.remove(path)", "clean", False),
        ("from pyro import sample", "sample", False),
    ],
)
def test_a_model_definition_is_recognized_without_running_it(source, name, expected):
    Path("priors.py").write_text("import pyro")
    Path("utilities.py").write_text("from os import remove\nimport utilities")
    Path("mine.py").write_text(source)
    assert defines_model(Path("mine.py").resolve(), name, Path.cwd()) == expected


def test_an_edit_to_an_imported_file_is_refused_even_if_the_training_rows_do_not_show_it(monkeypatch):
    def predict(limits, **options):
        Path("stored_limits.py").write_text(limits)
        monkeypatch.delitem(sys.modules, "stored_limits")
        return pipeline.load("fit", **options).predict({"x": [50.0]})["mean"][0]

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("stored_limits.py").write_text("LIMIT = 100")
    source = SOURCE.replace("weight * x", "weight * x.clamp(max=LIMIT)")
    Path("clamped.py").write_text(f"from stored_limits import LIMIT\n{source}")
    expected = save_fit("clamped.py:model").predict({"x": [50.0]})["mean"][0]
    assert predict("LIMIT = 100  # a comment") == expected
    with pytest.raises(PyrometerError, match="may have changed since the fit"):
        predict("LIMIT = 8")
    assert predict("LIMIT = 8", model="clamped.py:model") != expected


def test_a_model_that_fills_a_cache_as_it_runs_is_not_taken_for_an_edited_one():
    Path("cached.py").write_text(
        "CALLS = []\n" + SOURCE.replace("    weight = ", "    CALLS.append(1)\n    weight = ")
    )
    expected = save_fit("cached.py:model").predict(ROWS)
    assert pipeline.load("fit").predict(ROWS).equals(expected)


def test_saving_again_replaces_the_earlier_fit_and_no_other_file():
    fit = pipeline.fit(linreg, {"x": DATA["x"][:, None], "y": DATA["y"]}, "svi", steps=2, draws=20)
    dataclasses.replace(fit, held_out={"test": fit.data}).save("fit")
    shutil.copy("fit/predictive_test.npz", "fit/predictive_2025.npz")
    earlier = pipeline.load("fit")
    save_fit()
    assert [path.name for path in Path("fit").glob("predictive_*")] == ["predictive_2025.npz"]
    with pytest.raises(PyrometerError, match="was replaced after this fit was loaded"):
        assert earlier.log_likelihood
    Path("other").mkdir()
    Path("other/model.npz").write_text("user")
    with pytest.raises(PyrometerError, match=r"model\.npz would be replaced"):
        fit.save("other")
