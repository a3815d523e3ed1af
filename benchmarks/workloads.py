"""The benchmark's data, and the test that an answer is right. NumPy and SciPy only."""

import csv
import functools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from benchmarks import exact
from benchmarks.exact import Moments
from pipeline.data.synthetic import cosine_with_gap, linear_rows
from pipeline.records.posterior import Sites

REFERENCE = Path(os.environ.get("PYROMETER_REFERENCE") or Path(__file__).parents[2] / "shared" / "reference")
POSTERIORDB = {
    "eight_schools": "eight_schools-eight_schools_noncentered",
    "earn_height": "earnings-earn_height",
    "logearn_interaction": "earnings-logearn_interaction",
    "kidiq": "kidiq-kidscore_interaction",
    "sblrc": "sblrc-blr",
    "ark": "arK-arK",
    "gauss_mix": "low_dim_gauss_mix-low_dim_gauss_mix",
    "gp_regr": "gp_pois_regr-gp_regr",
    "hmm": "hmm_example-hmm_example",
    "one_compartment": "one_comp_mm_elim_abs-one_comp_mm_elim_abs",
}
WORKLOADS = ("linreg", "varying_intercepts", "logistic", "bnn", *POSTERIORDB)

_HEAVY_TAILED = {"one_compartment": ("K_m", "V_m")}  # their sample sds do not settle
_BNN_ERROR = 0.12  # the noise that made its data has sd 0.1, and y itself 0.6


def is_available(name: str) -> bool:
    return name not in POSTERIORDB or _folder(name).is_dir()


def load_data(name: str) -> dict[str, Any]:
    """The model's keyword arguments: NumPy arrays and plain numbers."""
    if name in POSTERIORDB:
        values = json.loads((_folder(name) / "data.json").read_text())
        return {
            key: np.array(value, float) if isinstance(value, list) else value for key, value in values.items()
        }
    makers = {
        "linreg": lambda: linear_rows().train,
        "bnn": lambda: cosine_with_gap().train,
        "varying_intercepts": _grouped_rows,
        "logistic": labelled_rows,
        "long_loop": _returns,
    }
    return makers[name]()


def scalars(draws: Sites) -> Sites:
    """Each element's [chain, draw] array, under its name in Stan's style: indices start at 1."""
    return {
        site + (f"[{','.join(str(i + 1) for i in index)}]" if index else ""): values[:, :, *index]
        for site, values in draws.items()
        for index in np.ndindex(values.shape[2:])
    }


def mistakes(name: str, draws: Sites) -> list[str]:
    """What is wrong with these [chain, draw, *site] draws; empty if they are right.

    Right means each mean within 0.25 true sd, and each sd within 0.8 to 1.25 of the true one. A heavy-tailed
    parameter is judged on the median and the 90% interval of its logarithm.
    """
    if name == "bnn":
        return _network_mistakes(draws)
    found, problems = scalars(draws), []
    for parameter, truth in reference(name).items():
        values = found[parameter]
        if parameter in _HEAVY_TAILED.get(name, ()):
            low, centre, high = np.log(np.quantile(values, [0.05, 0.5, 0.95]))
            true_centre, true_spread = np.log(truth["q50"]), np.log(truth["q95"] / truth["q05"]) / 3.29
            spread = (high - low) / 3.29  # a normal's 90% interval is 3.29 sd long
        else:
            centre, spread, true_centre, true_spread = values.mean(), values.std(), truth["mean"], truth["sd"]
        shift, ratio = (centre - true_centre) / true_spread, spread / true_spread
        if not (abs(shift) <= 0.25 and 0.8 <= ratio <= 1.25):
            problems.append(f"{parameter} is {shift:+.2f} sd off, with {ratio:.2f} times the true spread")
    return problems


@functools.cache
def reference(name: str) -> Mapping[str, Moments]:
    if name in POSTERIORDB:
        with (_folder(name) / "reference.csv").open(newline="") as file:
            rows = {row.pop("parameter"): row for row in csv.DictReader(file)}
        return {
            parameter: {key: float(value) for key, value in row.items()} for parameter, row in rows.items()
        }
    return getattr(exact, name)(**load_data(name))


def _folder(name: str) -> Path:
    return REFERENCE / "posteriordb" / POSTERIORDB[name]


def _network_mistakes(draws: Sites) -> list[str]:
    """The weights are not identified, so each chain's mean function must fit the training rows."""
    data = load_data("bnn")
    hidden = data["x"]
    for layer in range(3):
        output = hidden @ draws[f"weight_{layer}"] + draws[f"bias_{layer}"][:, :, None]
        hidden = np.exp(-0.5 * output**2) / np.sqrt(2 * np.pi)
    errors = np.sqrt(np.mean((output[..., 0].mean(axis=1) - data["y"]) ** 2, axis=1))
    return [
        f"chain {i} misses the rows by {error:.2f}"
        for i, error in enumerate(errors)
        if not error < _BNN_ERROR
    ]


def _grouped_rows(rows: int = 919, groups: int = 85) -> dict[str, Any]:
    """Groups of very unequal size, as in a survey."""
    random = np.random.RandomState(0)
    shares = random.lognormal(size=groups)
    group = np.sort([*range(groups), *random.choice(groups, rows - groups, p=shares / shares.sum())])
    x = random.binomial(1, 0.17, rows).astype(float)
    y = 1.5 + 0.33 * random.randn(groups)[group] - 0.7 * x + 0.75 * random.randn(rows)
    return {"group": group, "x": x, "y": y, "groups": groups}


def labelled_rows(rows: int = 1000, features: int = 25) -> dict[str, Any]:
    random = np.random.RandomState(0)
    x, weight = random.randn(rows, features), 0.5 * random.randn(features)
    return {"x": x, "y": random.binomial(1, expit(x @ weight)).astype(float)}


def _returns(steps: int = 400) -> dict[str, Any]:
    variance, y = 1.0, []
    for shock in np.random.RandomState(0).randn(steps):
        y.append(np.sqrt(variance) * shock)
        variance = 0.2 + 0.3 * y[-1] ** 2 + 0.5 * variance
    return {"y": np.array(y)}
