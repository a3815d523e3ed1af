from unittest import mock

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch

import pipeline
from benchmarks import exact
from benchmarks.models import in_pyro
from benchmarks.workloads import labelled_rows, load_data
from pipeline.compiler.function import CompiledFunction
from pipeline.inference.variational import svi
from pipeline.inference.variational.ascent import Ascent
from pipeline.inference.variational.control import ControlledGuide
from pipeline.inference.variational.guides import AutomaticGuide
from pipeline.samplers.batch import evaluate_many

DRAWS = 20_000


class Seen(Exception):
    pass


def with_guide(look, model, data, **settings):
    def stop(guide, **_):
        raise Seen(look(guide))

    with mock.patch.object(svi, Ascent.__name__, stop), pytest.raises(Seen) as seen:
        pipeline.fit(model, data, "svi", **settings)
    return seen.value.args[0]


def gradients(guide):
    """The ELBO and its gradient, [draw, 1 + parameter]."""
    vector = guide.vector() + 0.2 * np.cos(np.arange(len(guide.vector())))  # away from the optimum
    objective = CompiledFunction(guide.elbo_and_gradient, torch.tensor(vector))
    return evaluate_many(objective, vector, np.arange(DRAWS), 1 + len(vector), cores=1)


def subsampled(x, y):
    weight = pyro.sample("weight", dist.Normal(0.0, 1.0).expand([x.shape[1]]).to_event(1))
    with pyro.plate("row", len(y), subsample_size=64) as rows:
        pyro.sample("y", dist.Bernoulli(logits=x[rows] @ weight), obs=y[rows])


BATCHED = pytest.mark.parametrize(
    ("model", "batch_size"), [(in_pyro.logistic, 64), (subsampled, None), (subsampled, 100)]
)


@pytest.mark.parametrize("guide", ["auto_normal", "full_rank"])
def test_the_gradient_keeps_its_mean_and_loses_its_noise(guide):
    data = labelled_rows(2000, 6)
    data["x"][:, 0] += 2 * data["x"][:, 1]  # so that the posterior is correlated
    controlled = with_guide(gradients, in_pyro.logistic, data, guide=guide)
    with mock.patch.object(svi, "is_close", return_value=False):
        plain = with_guide(gradients, in_pyro.logistic, data, guide=guide)
    np.testing.assert_allclose(controlled[:, 0], plain[:, 0])
    change = (controlled - plain)[:, 1:]
    assert (np.abs(change.mean(axis=0)) <= 4.5 * change.std(axis=0) / DRAWS**0.5 + 1e-12).all()
    assert controlled[:, 1:].var(axis=0).sum() < plain[:, 1:].var(axis=0).sum() / 20


@BATCHED
def test_minibatches_keep_the_mean_of_all_rows_and_lose_their_noise(model, batch_size):
    data = labelled_rows(20_000, 6)
    controlled = with_guide(gradients, model, data, batch_size=batch_size)
    with mock.patch.object(svi, "is_close", return_value=False):
        plain = with_guide(gradients, model, data, batch_size=batch_size)
    whole = with_guide(gradients, in_pyro.logistic, data)
    error = np.sqrt((controlled.var(axis=0) + whole.var(axis=0)) / DRAWS)
    assert (np.abs(controlled.mean(axis=0) - whole.mean(axis=0)) <= 4.5 * error).all()
    assert (controlled.var(axis=0) < plain.var(axis=0) / 100).all()


@BATCHED
def test_small_batches_of_many_rows_settle_on_the_posterior(model, batch_size):
    data = labelled_rows(50_000, 6)
    fit = pipeline.fit(model, data, "svi", engine="compiled", guide="full_rank", batch_size=batch_size)
    mode, precision = exact.logistic_mode(**data)  # the Laplace approximation is all but exact here
    sd = np.sqrt(np.linalg.inv(precision).diagonal())
    assert fit.verdict.status == "trust"
    np.testing.assert_allclose((fit.draws["weight"].mean(axis=(0, 1)) - mode) / sd, 0, atol=0.1)
    np.testing.assert_allclose(fit.draws["weight"].std(axis=(0, 1)), sd, rtol=0.08)


def test_costly_values_come_without_the_gradient_and_are_the_same():
    def both_ways(guide):
        densities = guide._densities
        points = np.random.default_rng(0).normal(size=(5, 20))
        return densities.values(points), densities(points)[0], vars(densities).get("_without_gradient")

    alone, with_gradient, function = with_guide(both_ways, in_pyro.logistic, labelled_rows(50_000, 20))
    assert function.result_size == 1
    np.testing.assert_allclose(alone, with_gradient, rtol=1e-12)


def test_it_is_used_only_near_a_gaussian():
    assert with_guide(type, in_pyro.linreg, load_data("linreg")) is ControlledGuide
    assert with_guide(type, in_pyro.bnn, load_data("bnn")) is AutomaticGuide
