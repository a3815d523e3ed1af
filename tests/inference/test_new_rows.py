"""Which fitted values a prediction on other rows keeps, and which it draws afresh."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch

from pipeline.inference.predictive.prediction import predict
from pipeline.inference.settings import Execution
from tests.inference.exact import Y, assert_normal, normal_mean, nuts


def shaped(x, y=None):
    weight = pyro.sample("weight", dist.Normal(0.0, 1.0).expand([1]).to_event(1))
    bias = pyro.sample("bias", dist.Normal(0.0, 1.0))
    with pyro.plate("row", len(x)):
        mean = pyro.deterministic("mean", x @ weight + bias, event_dim=0)
        pyro.sample("y", dist.Normal(mean, 0.01), obs=y)


def test_shapes_and_predictions_on_other_numbers_of_rows(engine):
    fit = nuts(shaped, {"x": Y[:, None], "y": Y}, engine, chains=2, warmup=5, draws=6, max_depth=2)
    assert {name: draws.shape for name, draws in fit.draws.items()} == {
        "weight": (2, 6, 1),
        "bias": (2, 6),
        "mean": (2, 6, 20),
    }
    for rows in (1, 20, 21):
        x = np.linspace(3, 4, rows)[:, None]
        draws = predict(shaped, {"x": x}, fit.posterior, execution=Execution(engine=engine)).draws
        expected = fit.draws["weight"] * x[:, 0] + fit.draws["bias"][..., None]
        np.testing.assert_allclose(draws["mean"], expected)
        assert 0 < np.abs(draws["y"] - expected).max() < 0.06


def test_new_rows_do_not_inherit_the_training_rows_own_effects():
    def model(x, y=None):
        with pyro.plate("row", len(x)):
            pyro.sample("y", dist.Normal(x + pyro.sample("effect", dist.Normal(0.0, 1.0)), 1.0), obs=y)

    fit = nuts(model, {"x": np.zeros(20), "y": np.full(20, 4.0)}, "compiled")
    assert_normal(fit.predictive({"x": np.zeros(20)}).draws["y"][..., 0], 2, 1.5**0.5)
    for rows in (20, 21):
        assert_normal(fit.predictive({"x": np.ones(rows)}).draws["y"][..., 0], 1, 2**0.5)


def own_effects(x, y=None):
    effect = pyro.sample("effect", dist.Normal(0.0, 1.0).expand([len(x)]).to_event(1))
    pyro.sample("y", dist.Normal(x + effect, 1.0).to_event(1), obs=y)


def counted_effects(count, x, y):
    effect = pyro.sample("effect", dist.MultivariateNormal(torch.zeros(count), torch.eye(count)))
    with pyro.plate("row", count):
        pyro.sample("y", dist.Normal(x + effect, 1.0), obs=y)


def named_effects(table, y=None):
    own_effects(torch.tensor(table["x"].to_numpy()), y)


@pytest.mark.parametrize(
    ("model", "arguments"),
    [
        (own_effects, lambda x: {"x": x}),
        (counted_effects, lambda x: {"count": 20, "x": x, "y": np.full(20, np.nan)}),
        (named_effects, lambda x: {"table": pd.DataFrame({"name": "a", "x": x})}),
    ],
)
def test_as_many_new_rows_draw_their_own_effects_without_a_plate(model, arguments):
    fit = nuts(model, arguments(np.zeros(20)) | {"y": np.full(20, 4.0)}, "compiled")
    assert_normal(fit.predictive(arguments(np.zeros(20))).draws["y"][..., 0], 2, 1.5**0.5)
    assert_normal(fit.predictive(arguments(np.ones(20))).draws["y"][..., 0], 1, 2**0.5)


LEVELS, GROUP = np.array([5.0, -5.0, 9.0]), np.arange(12) % 3


def observe_groups(levels, group, y):
    with pyro.plate("row", len(group)):
        pyro.sample("y", dist.Normal(levels[group], 1.0), obs=y)


def assert_first_group_is_kept(fit, data, shift=0):
    assert_normal(fit.predictive(data).draws["y"][..., 0] - fit.draws["level"][..., 0], shift, 1)


@pytest.mark.parametrize("rows", [1, 3, 12])
def test_groups_with_observations_of_their_own_keep_their_effects(rows):
    def model(group, reading, y=None):
        with pyro.plate("station", len(reading)):
            level = pyro.sample("level", dist.Normal(0.0, 10.0))
            pyro.sample("reading", dist.Normal(level, 1.0), obs=reading)
        observe_groups(level, group, y)

    fit = nuts(model, {"group": GROUP, "reading": LEVELS, "y": LEVELS[GROUP]}, "compiled")
    assert_first_group_is_kept(fit, {"group": np.zeros(rows, int), "reading": LEVELS})


def test_groups_keep_their_effects_when_their_inputs_change():
    def model(group, shift, y=None):
        level = pyro.sample("level", dist.Normal(0.0, 10.0).expand([len(shift)]).to_event(1))
        observe_groups(level + torch.as_tensor(shift), group, y)

    fit = nuts(model, {"group": GROUP, "shift": np.zeros(3), "y": LEVELS[GROUP]}, "compiled")
    assert_first_group_is_kept(fit, {"group": np.sort(GROUP), "shift": np.ones(3)}, shift=1)


def test_one_more_row_in_one_more_group_keeps_the_known_groups():
    def model(group, y=None):
        groups = int(group.max()) + 1
        observe_groups(pyro.sample("level", dist.Normal(0.0, 10.0).expand([groups]).to_event(1)), group, y)

    fit = nuts(model, {"group": GROUP, "y": LEVELS[GROUP]}, "compiled")
    assert_first_group_is_kept(fit, {"group": np.append(GROUP, 3)})


@pytest.mark.parametrize("holder", [pd.DataFrame, dict])
def test_a_fit_keeps_its_data_when_the_caller_refills_a_table(holder):
    table = holder({"y": Y.copy()})
    fit = nuts(lambda table: normal_mean(torch.tensor(table["y"].tolist())), {"table": table}, "compiled")
    table["y"] += 50
    np.testing.assert_array_equal(fit.training.observed["y"], Y)


def test_new_rows_are_recognised_inside_a_dict():
    def model(columns, y=None):
        with pyro.plate("row", len(columns["x"])):
            effect = pyro.sample("effect", dist.Normal(0.0, 1.0))
            pyro.sample("y", dist.Normal(columns["x"] + effect, 1.0), obs=y)

    fit = nuts(model, {"columns": {"x": np.zeros(20)}, "y": np.full(20, 4.0)}, "compiled")
    assert_normal(fit.predictive({"columns": {"x": np.zeros(20)}}).draws["y"][..., 0], 2, 1.5**0.5)
    assert_normal(fit.predictive({"columns": {"x": np.ones(20)}}).draws["y"][..., 0], 1, 2**0.5)
