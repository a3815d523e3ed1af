"""Pyro's engine on a stand-in for a GPU, whose arithmetic and random numbers are the CPU's."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.distributions import constraints

import pipeline
from pipeline.inference import devices
from pipeline.inference.run import fit_posterior
from pipeline.inference.settings import HMC, NUTS, SVI, Execution
from tests.device.foreign import GPU, ForeignDevice

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(37, 2)), RNG.normal(size=37)
CLOSED_OVER = torch.tensor(X, dtype=torch.float32)
LAYER = torch.nn.Linear(2, 1)


def careless(y):
    """Builds tensors in every way that ignores the device."""
    weight = pyro.sample("weight", dist.Normal(torch.zeros(2), torch.Tensor([1, 2])).to_event(1))
    scale = pyro.sample("scale", dist.HalfNormal(torch.from_numpy(np.array(1.0))))
    mean = torch.from_numpy(np.zeros(len(y)))
    mean[:] = CLOSED_OVER @ weight + torch.ones(len(y), device="cpu") * y.numpy().mean()
    pyro.deterministic("total", weight.to("cpu").sum())
    with pyro.plate("row", len(y)):
        pyro.sample("y", dist.Normal(mean, scale), obs=y)


def with_module(x, y):
    scale = pyro.sample("scale", dist.LogNormal(0.0, 1.0))
    with pyro.plate("row", len(y), subsample_size=10) as rows:
        pyro.sample("y", dist.Normal(pyro.module("layer", LAYER)(x[rows])[:, 0], scale), obs=y[rows])


def own_guide(x, y):
    spread = pyro.param("spread", torch.from_numpy(np.array(0.1)), constraint=constraints.positive)
    pyro.sample("scale", dist.LogNormal(pyro.param("centre", torch.tensor(0.0)), spread))


def mixture(y):
    centres = pyro.sample("centres", dist.Normal(torch.tensor([-1.0, 1.0]), 1.0).to_event(1))
    with pyro.plate("row", len(y)):
        pyro.sample("y", dist.Normal(centres[pyro.sample("z", dist.Categorical(torch.ones(2)))], 1.0), obs=y)


def linear(x, y):
    weight = pyro.sample("weight", dist.Normal(0.0, 1.0).expand([2]).to_event(1))
    with pyro.plate("row", len(y)):
        pyro.sample("y", dist.Normal(x @ weight, 1.0), obs=y)


ROWS, GAPPY = {"x": X, "y": Y}, {"y": np.where(np.arange(37) == 3, np.nan, Y)}
SHORT = {"steps": 4, "draws": 8, "learning_rate": 0.01}
FITS = {
    "nuts": (careless, {"y": Y}, NUTS(chains=1, warmup=3, draws=4, max_depth=2)),
    "dense hmc": (linear, ROWS, HMC(chains=1, warmup=21, draws=4, leapfrog_steps=1, metric="dense")),
    "discrete and missing": (mixture, GAPPY, HMC(chains=1, warmup=0, draws=4, leapfrog_steps=1)),
    "svi": (linear, ROWS, SVI(steps=4, draws=8)),
    "minibatches": (linear, ROWS, SVI(guide="full_rank", batch_size=9, particles=2, **SHORT)),
    "flow": (linear, ROWS, SVI(guide="flow", **SHORT)),
    "laplace": (linear, ROWS, SVI(guide="laplace", **SHORT)),
    "module and own guide": (with_module, ROWS, SVI(guide=own_guide, **SHORT)),
}


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(devices, "find_gpu", lambda: GPU)
    return ForeignDevice()


def fit(model, data, method, device):
    execution = Execution(engine="pyro", device=device)
    return fit_posterior(model, data, method, seed=0, execution=execution, draws_only=model is not linear)


@pytest.mark.parametrize("name", FITS)
def test_a_fit_on_the_gpu_is_the_cpus(name, gpu):
    expected = fit(*FITS[name], "cpu")
    with gpu:
        actual = fit(*FITS[name], "cuda")
        assert LAYER.weight.device.type == "cpu"
    assert (expected.device, actual.device) == ("cpu", "cuda")
    assert gpu.calls > 100
    for group in ("draws", "model_parameters"):
        for site, values in getattr(expected, group).items():
            np.testing.assert_allclose(getattr(actual, group)[site], values, rtol=1e-9)


def test_a_module_on_the_cpu_is_learnt_on_the_gpu(gpu):
    before = LAYER.weight.detach().clone()
    with gpu:
        learnt = fit(*FITS["module and own guide"], "cuda").model_parameters["layer$$$weight"]
    assert (abs(learnt - before.numpy()) > 1e-4).all()
    assert torch.equal(LAYER.weight, before)


def test_the_stand_in_catches_what_a_gpu_would(gpu):
    with gpu:
        there = torch.ones(2, device=GPU).exp()
        with pytest.raises(RuntimeError, match="same device"):
            there + torch.ones(2)
        with pytest.raises(TypeError, match="numpy"):
            there[:1].numpy()
        assert there.cpu().numpy().shape == (2,)


def test_closed_over_data_cross_once_and_again_if_changed(gpu):
    data = torch.ones(5)
    with gpu, devices.OnDevice(GPU):
        assert [float(data @ torch.ones(5)) for _ in range(3)] == [5] * 3
        data[0] = 2
        assert data @ torch.ones(5) == 6
    assert gpu.uploads == [5, 5]


def test_a_model_written_for_a_gpu_runs_on_the_cpu():
    def model():
        pyro.sample("z", dist.Normal(torch.tensor(3.0, device="cuda"), torch.ones(()).cuda()))

    assert pipeline.fit(model, device="cpu").draws["z"].mean() == pytest.approx(3, abs=0.15)


def test_auto_takes_the_gpu_for_large_data_only(gpu, monkeypatch):
    with gpu:
        assert fit(*FITS["nuts"], "auto").device == "cpu"
        monkeypatch.setattr(devices, "_LARGE_DATA", len(Y))
        posterior = fit(*FITS["nuts"], "auto")
    assert posterior.device == "cuda"
    assert any("chose the GPU" in note for note in posterior.notes)


def test_auto_returns_to_the_cpu_if_the_gpu_fails(gpu, monkeypatch):
    def model(x, y):
        if x.device == GPU:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        linear(x, y)

    monkeypatch.setattr(devices, "_LARGE_DATA", 1)
    with gpu:
        posterior = fit(model, ROWS, FITS["nuts"][2], "auto")
        with pytest.raises(torch.OutOfMemoryError):
            fit(model, ROWS, FITS["nuts"][2], "cuda")
    assert posterior.device == "cpu"
    assert any("out of memory" in note for note in posterior.notes)


@pytest.mark.parametrize("engine", ["auto", "pyro"])
def test_cuda_without_a_gpu_is_refused_before_the_model_runs(engine, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(pipeline.PyrometerError, match=r"device=cuda, but .*Use device=cpu"):
        pipeline.fit(lambda: pytest.fail("the model ran"), device="cuda", engine=engine)
