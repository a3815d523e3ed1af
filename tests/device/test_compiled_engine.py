"""The compiled engine's path for a GPU, from the model to the draws, with the CPU as its device."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch

import pipeline
from benchmarks.models.in_pyro import logistic
from benchmarks.workloads import labelled_rows
from pipeline.inference import acceleration, devices

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1500, 5))
DATA = {"x": X, "y": X @ np.arange(5.0) + RNG.normal(size=1500)}
COVARIANCE = np.linalg.inv(X.T @ X + np.eye(5))
MEAN, SD = COVARIANCE @ X.T @ DATA["y"], np.sqrt(np.diag(COVARIANCE))
BRIEFLY = {"chains": 3, "warmup": 10, "draws": 5}


def linear(x, y):
    weight = pyro.sample("weight", dist.Normal(torch.zeros(5), 1.0).to_event(1))
    with pyro.plate("row", len(y)):
        pyro.sample("y", dist.Normal(x @ weight, 1.0), obs=y)


@pytest.fixture(autouse=True)
def cpu_as_gpu(monkeypatch):
    monkeypatch.setattr(devices, "find_gpu", lambda: devices.CPU)


def test_batched_chains_follow_the_paths_of_the_native_ones():
    fits = [pipeline.fit(linear, DATA, device=device, cores=1, **BRIEFLY) for device in ("cpu", "cuda")]
    assert [(fit.engine, fit.device) for fit in fits] == [("compiled", "cpu"), ("compiled", "cuda")]
    np.testing.assert_allclose(fits[1].draws["weight"], fits[0].draws["weight"], atol=1e-6)
    again = pipeline.fit(linear, DATA, device="cuda", cores=2, **BRIEFLY)
    np.testing.assert_array_equal(again.draws["weight"], fits[1].draws["weight"])


def test_nuts_in_float32_finds_the_exact_posterior():
    fit = pipeline.fit(linear, DATA, device="cuda", precision="float32", warmup=100, draws=200)
    z, ess = (fit.draws["weight"].reshape(-1, 5) - MEAN) / SD, fit.summary.ess_bulk.min()
    assert ess > 400
    assert (abs(z.mean(0)) < 4 / ess**0.5).all()
    assert (abs(z.std(0) - 1) < 0.15).all()  # 4 standard errors, at an ESS of 350 for squares


def test_svi_on_minibatches_and_particles_finds_the_exact_posterior():
    settings = {"steps": 500, "particles": 16, "batch_size": 500}
    fit = pipeline.fit(linear, DATA, "svi", device="cuda", precision="float32", **settings)
    z = (fit.draws["weight"][0] - MEAN) / SD
    assert fit.device == "cuda"
    assert (abs(z.mean(0)) < 0.25).all()
    assert (abs(np.log(z.std(0))) < np.log(1.25)).all()


def test_float32_is_refused_where_it_would_distort_the_posterior():
    def far_from_zero(y):
        level = pyro.sample("level", dist.Normal(3e5, 1.0))
        with pyro.plate("row", len(y)):
            pyro.sample("y", dist.Normal(level, 1.0), obs=y)

    data = {"y": 3e5 + RNG.normal(size=1500)}
    assert pipeline.fit(far_from_zero, data, device="cuda", warmup=30, draws=10).device == "cuda"
    with pytest.raises(pipeline.PyrometerError, match="precision=float64"):
        pipeline.fit(
            far_from_zero, data, device="cuda", precision="float32", warmup=30, draws=10, max_depth=4
        )


def test_an_error_in_the_model_reaches_the_caller():
    def model():
        z = pyro.sample("z", dist.Normal(0.0, 1.0))
        if z > 2.2:
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        pipeline.fit(model, device="cuda", init="zeros")


def test_auto_leaves_a_small_model_on_the_cpu_without_asking_for_a_gpu(monkeypatch):
    monkeypatch.setattr(devices, "find_gpu", lambda: pytest.fail("CUDA was started"))
    fit = pipeline.fit(linear, DATA, precision="float32", **BRIEFLY)
    assert fit.device == "cpu"
    assert any("Fitted in float64" in note for note in fit.posterior.notes)


def test_auto_takes_the_gpu_for_many_rows():
    fit = pipeline.fit(logistic, labelled_rows(150_000, 50), warmup=0, draws=4, max_depth=1)
    assert fit.device == "cuda"
    assert any("chose the GPU" in note for note in fit.posterior.notes)


def test_auto_stays_on_the_cpu_where_kernels_would_cost_more(monkeypatch):
    monkeypatch.setattr(acceleration, "_LEAST_COST", 0)
    assert pipeline.fit(linear, DATA, **BRIEFLY).device == "cpu"
