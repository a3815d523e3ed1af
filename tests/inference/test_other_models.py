import numpy as np
import pytest
import torch
from pyro.infer.mcmc.util import initialize_model

import pipeline
from pipeline.compiler.function import CompiledFunction
from pipeline.inference.model.bound import BoundModel
from pipeline.inference.model.latents import unflatten
from pipeline.inference.model.program import open_program
from pipeline.inference.model.starts import find_start
from tests.inference.other_models import MODELS


@pytest.mark.parametrize("name", MODELS)
def test_the_compiled_density_is_the_one_that_pyros_own_mcmc_builds(name):
    with open_program(*MODELS[name], seed=0, device="cpu") as program:
        bound = BoundModel(program)
        compiled = CompiledFunction(bound.value_and_gradient, find_start(bound, 0.5))
        point = find_start(bound, 0.5).requires_grad_()
        values = unflatten(point, bound.shapes)
        _, potential, *_ = initialize_model(program.model, (), program.arguments, initial_params=values)
        density = -potential(values)
        expected = [density.item(), *torch.autograd.grad(density, point)[0]]
        np.testing.assert_allclose(compiled(point.detach().numpy()), expected, rtol=1e-7, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_nuts_converges_at_default_settings(name):
    fit = pipeline.fit(*MODELS[name], method="nuts", engine="compiled")
    assert np.nanmax(fit.summary.rhat) < 1.02
    assert fit.posterior.sample_stats["diverging"].mean() < 0.005
