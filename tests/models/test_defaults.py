"""A built-in model is fitted with the same settings from Python as from the command line."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import yaml

import pipeline
from pipeline.fits.importing import find_function
from pipeline.inference.settings import METHODS
from pipeline.models.hierarchical import hierarchical

CONFIGS = [
    file for file in sorted((Path(__file__).parents[2] / "conf" / "model").iterdir()) if file.stem != "custom"
]


@pytest.mark.parametrize("file", CONFIGS, ids=lambda file: file.stem)
def test_a_config_repeats_its_functions_defaults(file):
    config = yaml.safe_load(file.read_text())
    function = find_function(config.get("model", config)["path"])
    assert {name: config[name] for name in METHODS if name in config} == getattr(function, "defaults", {})


def test_python_takes_a_models_defaults_unless_told_otherwise():
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=(12, 1)), "y": rng.normal(size=12), "group": np.arange(12) % 3, "groups": 3}
    fit = partial(pipeline.fit, partial(hierarchical, slopes=False), data, warmup=5, draws=5, chains=1)
    assert fit().method.target_accept == 0.95
    assert fit(target_accept=0.7).method.target_accept == 0.7
