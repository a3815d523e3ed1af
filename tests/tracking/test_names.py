import json
import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_metric_name

from pipeline.cli import main
from pipeline.errors import PyrometerError
from pipeline.names import encode_directory_name, encode_key, encode_metric_name
from pipeline.tracking.reader import Store
from pipeline.tracking.writer import Tracker

AFFIXES = st.sampled_from(["", "é" * 300, "/" * 300])
NAMES = st.tuples(AFFIXES, st.text("a1_<>[],./ \udce9", min_size=1, max_size=5)).map("".join)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("m/weight[0]", "m/weight.0"),
        ("m/weight[area]", "m/weight.area"),
        ("m/fc.weight[1,2]", "m/fc.weight.1.2"),
    ],
)
def test_a_legal_metric_keeps_its_documented_form(name, expected):
    assert encode_metric_name(name) == expected


def test_a_metric_key_does_not_depend_on_the_run():
    names = ["w[x=<10]", "w[x=>10]", "w[x__10]", "w[0]", "w.0", "w[1,5]", "w[1.5]", "w.1[5]x", "w[]", "w."]
    names.append(encode_metric_name(names[0]))
    assert len(set(map(encode_metric_name, names))) == len(names)


@settings(deadline=None, derandomize=True)
@given(names=st.sets(NAMES, max_size=30))
def test_encoded_names_are_legal_and_distinct(names):
    assert len(set(map(encode_key, names))) == len(set(map(encode_directory_name, names))) == len(names)
    for name in names:
        _validate_metric_name(encode_key(name))
        _validate_metric_name(encode_metric_name(name))
        directory = encode_directory_name(name)
        assert len(directory.encode()) <= 255 and "/" not in directory and directory not in (".", "..")


def test_a_run_keeps_every_metric_param_and_tag_apart(project):
    names = ["w[x=<10]", "w[x=>10]", "w[b]", "w.b", "x" * 300 + "a", "x" * 300 + "b", "/" * 300]
    values = {name: index for index, name in enumerate(names)}
    tracker = Tracker(None, "demo", {})
    with tracker.run("svi", {}, values) as run:
        run.log(values, tags=values)
        run.log(values)
    (stored,) = Store().runs()
    assert tracker.failure is None
    assert sorted(stored.metrics.values()) == list(values.values())
    for name, index in values.items():
        assert stored.params[encode_key(name)] == stored.tags[encode_key(name)] == str(index)


def test_experiments_have_their_own_artifact_directories(project):
    names = ["a<b", "a>b", "é" * 600 + "a", "é" * 600 + "b", "caf\udce9"]
    Path("note.txt").write_text("kept")
    for name in names:
        with Tracker(None, name, {}).run(name, {}, {}) as run:
            run.log_files([Path("note.txt")])
    assert [len(Store().runs(experiment=name)) for name in names] == [1] * len(names)
    assert len(list(Path("mlruns").iterdir())) == len(names)


def test_overrides_too_long_for_a_tag_are_read_up_to_the_limit(project):
    with Tracker(None, "demo", {"overrides": json.dumps(["seed=1", "data.drop=" + "x" * 9000])}).run(
        "a", {}, {}
    ):
        assert Store().runs()[0].overrides == ["seed=1"]


def test_a_store_whose_path_is_not_utf8_is_refused(tmp_path):
    with pytest.raises(PyrometerError, match="not UTF-8"):
        Tracker(str(tmp_path / "caf\udce9.db"), "demo", {})


def test_a_run_whose_file_names_are_not_utf8_is_logged(project):
    name = os.fsdecode(b"caf\xe9")
    Path(f"{name}.json").write_text('{"x": [[1.0], [2.0], [4.0]], "y": [1.0, 2.0, 6.0]}')
    Path("mine.py").write_text(
        "import pyro\nimport pyro.distributions as dist\n\n"
        "def model(y):\n    mean = pyro.sample('mean', dist.Normal(0.0, 9.0))\n"
        "    pyro.sample('y', dist.Normal(mean, 1.0).expand([3]).to_event(1), obs=y)\n"
    )
    overrides = ["+experiment=custom", "model.path=mine.py:model", f"data.path={name}.json", f"out={name}"]
    main([*overrides, "methods=[svi]", "svi.steps=20", "svi.draws=200"])
    (run,) = Store().runs(kind="fit")
    assert run.status == "finished" and Path(name, "report.html").exists()
    assert r"data.path=caf\udce9.json" in run.overrides
    echoed = subprocess.run(["bash", "-c", f"echo {run.tags['command']}"], capture_output=True).stdout
    assert b" data.path=caf\xe9.json " in echoed
