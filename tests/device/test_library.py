"""Every shipped model and guide on both engines' GPU paths."""

import dataclasses

import numpy as np
import pytest

from pipeline.inference import acceleration, devices
from pipeline.inference.run import fit_posterior
from pipeline.inference.settings import GUIDES, HMC, SVI, Execution
from tests.device.foreign import GPU, ForeignDevice
from tests.models.test_library import LIBRARY, posed

pytestmark = pytest.mark.slow
SHORT = SVI(steps=3, draws=4, learning_rate=0.01, particles=2)
MODELS = LIBRARY | {"bnn": "linear", "bnn_classifier": "many_classes"}
METHODS = {
    **{guide: dataclasses.replace(SHORT, guide=guide) for guide in GUIDES if guide != "laplace"},
    **{name: dataclasses.replace(SHORT, estimator=name, batch_size=20) for name in ("flipout", "local")},
    "own start": SVI(steps=3, draws=4, batch_size=20),
}
CASES = [
    *(pytest.param(model, HMC(chains=2, warmup=0, draws=4, leapfrog_steps=1), id=model) for model in MODELS),
    *(pytest.param("linear", method, id=name) for name, method in METHODS.items()),
]


def fit(model, method, engine, device):
    _, problem = posed(model, MODELS[model], "data.rows=60")
    execution = Execution(engine=engine, device=device)
    data = problem.dataset.train
    return fit_posterior(problem.model, data, method, seed=0, execution=execution, draws_only=True)


@pytest.mark.parametrize(("model", "method"), CASES)
def test_pyros_engine_gives_the_cpus_draws(model, method, monkeypatch):
    expected = fit(model, method, "pyro", "cpu")
    monkeypatch.setattr(devices, "find_gpu", lambda: GPU)
    with ForeignDevice():
        actual = fit(model, method, "pyro", "cuda")
    for site, draws in expected.draws.items():
        np.testing.assert_allclose(actual.draws[site], draws, rtol=1e-9)


@pytest.mark.parametrize(("model", "method"), CASES)
def test_the_replay_passes_its_checks(model, method, monkeypatch):
    monkeypatch.setattr(devices, "find_gpu", lambda: devices.CPU)
    for limit in ("_LEAST_COST", "_LEAST_GAIN"):  # so that SVI's start goes there too
        monkeypatch.setattr(acceleration, limit, 0)
    assert fit(model, method, "compiled", "cuda").device == "cuda"
