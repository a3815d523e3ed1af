import functools
import os
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.fingerprint import compute_fingerprint

MODEL = """
import dataclasses, enum, functools, logging, os, re
import numpy as np, pyro, torch
from pyro.nn import PyroModule
import priors

LIMITS = {"high": [0, 100], "names": {"a", "b", "c"}, "table": np.arange(3.0), "pattern": re.compile("a+")}
logger = logging.getLogger("model")

class Link(enum.Enum):
    LOG = 11

@dataclasses.dataclass
class Options:
    depth: int = 12
    def get_width(self):
        return 13

class Network(PyroModule):
    def __init__(self):
        super().__init__()
        self.layer = PyroModule[torch.nn.Linear](1, 1)
        torch.nn.init.constant_(self.layer.weight, 14)
        torch.nn.init.zeros_(self.layer.bias)
    @property
    def gain(self):
        return 15

@functools.cache
def get_scale(power=16):
    return [17 for _ in range(power)]

def make_shift(shift):
    return lambda: shift

network, options, get_shift = Network(), Options(), make_shift(18)

@pyro.poutine.scale(scale=19)
@torch.no_grad()
def model(x):
    if x > 1e9:
        import late
        logger.info(os.environ.get("PRIOR_WIDTH"), open("width.txt").read())
        return LIMITS, Link.LOG, options, network, get_scale(), get_shift(), priors.get_sd(), late.VALUE
"""
FILES = {
    "model.py": MODEL,
    "priors.py": "from scales import SD\ndef get_sd(): return SD",
    "scales.py": "SD = 20",
    "late.py": "VALUE = 21",
    "width.txt": "22",
}


@pytest.fixture
def fingerprint_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def fingerprint(old="", new=""):
        for name, text in FILES.items():
            (tmp_path / name).write_text(text.replace(old, new))
        try:
            return compute_fingerprint(__import__("model").model, include_software=True)
        finally:
            for name in FILES:
                sys.modules.pop(name.removesuffix(".py"), None)

    return fingerprint


def test_every_change_that_a_model_can_reach_changes_the_fingerprint(fingerprint_files, monkeypatch):
    edits = [(str(number), "99") for number in range(11, 23)]
    edits += [("100]", "8]"), ('"c"', '"d"'), ("arange(3.0)", "ones(3)"), ("a+", "a*"), ("x > ", "x < ")]
    fingerprints = [fingerprint_files(), *(fingerprint_files(*edit) for edit in edits)]
    monkeypatch.setenv("PRIOR_WIDTH", "3")
    fingerprints.append(fingerprint_files())
    assert None not in fingerprints and len(set(fingerprints)) == len(fingerprints)


def test_comments_and_unrelated_code_do_not(fingerprint_files):
    assert fingerprint_files("def model", "# A comment\ndef model") == fingerprint_files()
    assert fingerprint_files("LIMITS = ", "UNUSED = 1\nLIMITS = ") == fingerprint_files()


def test_another_process_gets_the_same_fingerprint(fingerprint_files):
    expected = fingerprint_files()
    script = "from model import model; from pipeline.fingerprint import compute_fingerprint; "
    script += "print(compute_fingerprint(model, include_software=True))"
    environment = os.environ | {"PYTHONHASHSEED": "123"}
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).strip()
        == expected
    )


@pytest.mark.parametrize(
    "make_value",
    [
        lambda number: torch.tensor([number], dtype=torch.bfloat16),
        lambda number: torch.tensor([0.0, number]).to_sparse(),
        lambda number: torch.tensor(number),
        lambda number: torch.tensor(float(number)).expand(1, 1),
        lambda number: torch.zeros(0, number),
        lambda number: torch.arange(6.0).reshape(2, 3).T[number],
        lambda number: np.ma.masked_array([1, 2], mask=[0, number - 1]),
        lambda number: np.array([None, number], object),
        lambda number: np.array([number], "datetime64[D]"),
        lambda number: np.float32(number),
        lambda number: pd.DataFrame({"label": pd.Categorical(["a"]), "text": [str(number)]}),
        lambda number: dist.LogNormal(0.0, number),
        lambda number: functools.partial(torch.clamp, max=number),
        lambda number: (torch.exp, torch.log)[number - 1],
        lambda number: (np.exp, np.log)[number - 1],
        lambda number: torch.nn.LeakyReLU(number),
        lambda number: range(number),
        np.random.default_rng,
    ],
)
def test_values_of_any_type_are_compared_by_content(make_value):
    first, again, second = (compute_fingerprint(make_value(number)) for number in (1, 1, 2))
    assert first and second and first == again != second


@pytest.mark.parametrize("value", [threading.Lock(), (item for item in ()), lambda: globals()["SCALE"]])
def test_hidden_state_gives_no_fingerprint(value):
    assert compute_fingerprint({"setting": [value]}) is None


SCALARS = (
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from([0.0, 1.0]) | st.text(";:'a", max_size=2)
)
VALUES = st.recursive(SCALARS, lambda items: st.lists(items) | st.dictionaries(SCALARS, items), max_leaves=4)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(VALUES, VALUES)
def test_fingerprints_are_equal_only_for_equal_values(first, second):
    assert (compute_fingerprint(first) == compute_fingerprint(second)) == (repr(first) == repr(second))
