"""Flipout and local reparameterisation: the plain ELBO's mean with less noise, or a refusal."""

from functools import partial

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.nn import PyroModule, PyroSample

import pipeline
from benchmarks.estimators import make_guide, particles
from pipeline.errors import PyrometerError
from pipeline.inference.model.bound import BoundModel
from pipeline.inference.model.program import open_program
from pipeline.inference.settings import SVI
from pipeline.models.linear import linear
from pipeline.models.network import network

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(24, 3)) + 1
DATA = {"x": X, "y": X @ [1.0, -1.0, 0.5] + RANDOM.normal(size=24)}
SCALES = {"x_mean": X.mean(axis=0), "x_sd": np.array([0.5, 1.0, 2.0]), "y_sd": 2.0}
ROW_NOISE = ["flipout", "local"]
WIDE = 0.5  # the guide's sds: a wrong variance must show in the ELBO


def regression(mean):
    """A model with three weights, of which `mean(x, weight)` makes the rows' means."""

    def model(x, y):
        weight = pyro.sample("weight", dist.Normal(0.0, 1.0).expand([3]).to_event(1))
        with pyro.plate("row", len(x)):
            pyro.sample("y", dist.Normal(mean(x, weight), 1.0), obs=y)

    return model


class Layers(PyroModule):
    def __init__(self):
        super().__init__()
        self.first, self.last = PyroModule[torch.nn.Linear](3, 4), PyroModule[torch.nn.Linear](4, 1)
        for layer in (self.first, self.last):
            layer.weight = PyroSample(dist.Normal(0.0, 1.0).expand(layer.weight.shape).to_event(2))

    def forward(self, x, y):
        mean = self.last(self.first(x).relu()).squeeze(-1)
        with pyro.plate("row", len(x), subsample_size=8) as rows:
            pyro.sample("y", dist.Normal(mean[rows], 1.0), obs=y[rows])


def one_vector(x, y):
    """Both layers are cut from one site, and the hidden units are centred over the rows."""
    flat = pyro.sample("flat", dist.Normal(0.0, 1.0).expand([8]).to_event(1))
    hidden = (x @ flat[:6].reshape(2, 3).T).tanh()
    with pyro.plate("row", len(x)):
        pyro.sample("y", dist.Normal((hidden - hidden.mean(0)) @ (2 * flat[6:] + 1), 1.0), obs=y)


def draw_particles(model, data, count=20_000, **settings):
    with open_program(model, data, seed=0, device="cpu") as program:
        guide = make_guide(BoundModel(program), SVI(init_scale=WIDE, **settings))
        return particles(guide, guide.vector(), count)[0], guide.notes


def exact_elbo(mean):
    """Of `regression(matmul)`, under a guide with these means and the sd WIDE."""
    squares = np.sum((DATA["y"] - X @ mean) ** 2) + WIDE**2 * np.sum(X**2)
    divergence = np.sum(WIDE**2 + mean**2 - 1) / 2 - 3 * np.log(WIDE)
    return -squares / 2 - len(X) * np.log(2 * np.pi) / 2 - divergence


@pytest.mark.parametrize(
    ("model", "data", "batch_size", "sites"),
    [
        (linear, DATA | SCALES, None, "scaled_weight"),
        (partial(network, hidden=[4, 3]), DATA | SCALES, 12, "weight_0, weight_1"),
        (Layers(), DATA, None, "first.weight"),
        (one_vector, DATA, None, "flat"),
    ],
    ids=["linear", "network", "modules", "one_vector"],
)
def test_value_and_gradient_have_the_plain_mean_and_less_variance(model, data, batch_size, sites):
    plain, _ = draw_particles(model, data, batch_size=batch_size)
    for estimator in ROW_NOISE:
        values, notes = draw_particles(model, data, batch_size=batch_size, estimator=estimator)
        error = np.sqrt((values.var(axis=0) + plain.var(axis=0)) / len(plain))
        # Some 300 comparisons in all, at 4.5 standard errors: about two false alarms in a thousand runs.
        assert (abs(values.mean(axis=0) - plain.mean(axis=0)) <= 4.5 * error).all()
        assert values[:, 1:].var(axis=0).sum() < 0.9 * plain[:, 1:].var(axis=0).sum()
        assert sites in notes[0].replace("'", "")


@pytest.mark.parametrize("estimator", ROW_NOISE)
@pytest.mark.parametrize("compiled", [True, False])
def test_the_mean_is_the_exact_elbo_on_both_engines(estimator, compiled):
    with open_program(regression(torch.matmul), DATA, seed=0, device="cpu") as program:
        guide = make_guide(BoundModel(program), SVI(init_scale=WIDE, estimator=estimator), compiled=compiled)
        vector = guide.vector()
        if compiled:
            values = particles(guide, vector, 4000)[0][:, 0]
        else:
            values = np.array([guide.elbo_and_gradient(torch.tensor(vector), 100)[0] for _ in range(40)])
    assert abs(values.mean() - exact_elbo(vector[:3])) < 4 * values.std() / np.sqrt(len(values))


def doubled_in_place(x, weight):
    copy = weight.clone()
    copy[1:].mul_(2)
    return x @ copy


@pytest.mark.parametrize(
    "mean",
    [
        lambda x, weight: (x * weight).sum(1),
        lambda x, weight: x @ weight.exp(),
        lambda x, weight: x @ (weight / weight.norm()),
        lambda x, weight: x @ weight + weight[0],
        lambda x, weight: x @ weight + x**2 @ weight,
        lambda x, weight: x @ weight[[0, 0, 1]],
        lambda x, weight: x @ weight[:1].expand(3),
        lambda x, weight: (x * weight) @ weight,
        lambda x, weight: (x @ weight).cumsum(0),
        lambda x, weight: (lambda line: line + (torch.arange(24) == 3) * line[19])(x @ weight),
        doubled_in_place,
        lambda x, weight: (x @ weight).mul_(2) - x[0] @ weight,
    ],
)
def test_a_model_that_would_be_biased_is_refused(mean):
    with pytest.raises(PyrometerError, match="finds nothing to apply to"):
        pipeline.fit(regression(mean), DATA, "svi", estimator="local", steps=1, learning_rate=0.1)


def test_another_guide_is_refused():
    with pytest.raises(PyrometerError, match=r"svi\.guide=auto_normal"):
        SVI(estimator="flipout", guide="full_rank")


@pytest.mark.parametrize("estimator", ROW_NOISE)
def test_a_fit_finds_the_exact_optimum_and_predicts_with_whole_draws(estimator):
    fit = pipeline.fit(regression(torch.matmul), DATA, "svi", estimator=estimator, engine="compiled")
    precision = X.T @ X + np.eye(3)
    mean, sd = np.linalg.solve(precision, X.T @ DATA["y"]), np.diag(precision) ** -0.5
    weight = fit.draws["weight"][0]
    assert (abs(weight.mean(axis=0) - mean) < 0.15 * sd).all()  # SVI stops within about 0.05 sd
    np.testing.assert_allclose(weight.std(axis=0), sd, rtol=0.1)
    # Every row sees the same draw of the weights.
    expected = -((DATA["y"] - weight @ X.T) ** 2 + np.log(2 * np.pi)) / 2
    np.testing.assert_allclose(fit.log_likelihood["y"][0], expected)
