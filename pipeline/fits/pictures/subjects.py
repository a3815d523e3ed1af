"""What the pictures are drawn from: a fitted model, and the columns of its data."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.inference.predictive.row_blocks import Table
from pipeline.inference.settings import Execution, Model
from pipeline.plots.smoothing import thinned
from pipeline.records.dataset import Arguments, Dataset
from pipeline.records.parameters import sample_shape
from pipeline.records.posterior import Posterior, Prediction, Sites

DRAWS = 1000
INTERVAL = (0.025, 0.5, 0.975)


class NotDrawn(Exception):
    """Its message tells the user why a picture is left out."""


@dataclass(frozen=True)
class Fitted:
    model: Model
    data: Arguments
    posterior: Posterior
    execution: Execution

    def at(self, draws: Sites, most: int) -> Posterior:
        """The posterior with at most `most` of these draws in place of its own, as one chain."""
        chains, count = sample_shape(draws)
        chain, draw = np.divmod(thinned(chains * count, most), count)
        kept = {site: draws[site][chain, draw][None] for site in self.posterior.latent}
        return dataclasses.replace(self.posterior, draws=kept)


@dataclass(frozen=True)
class Columns:
    """The model's arguments that hold one value for each row."""

    site: str
    target: str
    inputs: tuple[str, ...]
    classes: tuple[str, ...]  # their labels, if the target is a class
    grouped: bool  # by the argument `group`


def find_columns(dataset: Dataset, prediction: Prediction) -> Columns | None:
    if len(prediction.observed) != 1:
        return None
    ((site, observed),) = prediction.observed.items()
    predicted_rows: Any = dataset.held_out.get("test", dataset.train)
    arrays = {
        name: values
        for name, values in dataset.train.items()
        if isinstance(values, np.ndarray) and values.ndim in (1, 2) and values.dtype.kind in "fiub"
    }
    if site in prediction.rows:
        predicted_rows = Table(predicted_rows).cut(prediction.rows[site])
    targets = [name for name in arrays if np.array_equal(predicted_rows.get(name, ()), observed)]
    target = site if site in arrays else next(iter(targets), None)
    if target is None or arrays[target].size != len(arrays[target]):
        return None
    inputs = [
        name for name, values in arrays.items() if name != target and len(values) == len(arrays[target])
    ]
    grouped = "group" in inputs and arrays["group"].dtype.kind == "i"
    if dataset.features and "x" in arrays:
        inputs = ["x"]
    elif grouped and len(inputs) > 1:
        inputs.remove("group")
    codes = tuple(map(str, range(prediction.classes.get(site, 0))))
    classes = dataset.classes if len(dataset.classes) == len(codes) else codes
    return Columns(site, target, tuple(inputs), classes, grouped) if inputs else None
