"""Pyro's own NUTS and SVI under its JIT, in short runs."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC, NUTS, SVI, JitTrace_ELBO
from pyro.infer.autoguide import AutoNormal
from torch import Tensor

from benchmarks.models import in_pyro
from benchmarks.tools import Optimising, Run, Sampling, Variants
from pipeline.models.network import ACTIVATIONS

_WARMUP, _DRAWS = 300, 300


def nuts(name: str, data: dict[str, Any], plan: Sampling) -> Variants:
    """One chain on one core, credited as if every core had run such a chain."""
    model = _bound(getattr(in_pyro, name), data)

    def run(seed: int) -> Run:
        pyro.set_rng_seed(seed)
        kernel = NUTS(
            model,
            max_tree_depth=plan.max_depth,
            init_strategy=_standard_normal,
            max_plate_nesting=1,  # Pyro would guess it from a draw, which an improper prior cannot give
            jit_compile=True,
            ignore_jit_warnings=True,
        )
        times: list[float] = []
        mcmc = MCMC(
            kernel,
            _DRAWS,
            _WARMUP,
            disable_progbar=True,
            hook_fn=lambda *_: times.append(time.perf_counter()),
        )
        mcmc.run()
        draws = {site: values.numpy() for site, values in mcmc.get_samples(group_by_chain=True).items()}
        if name == "eight_schools":  # Pyro's MCMC leaves out deterministic sites
            draws["theta"] = draws["mu"][..., None] + draws["tau"][..., None] * draws["theta_trans"]
        return Run((times[-1] - times[0]) / plan.cores, draws)

    yield "jit", run


def svi(name: str, data: dict[str, Any], plan: Optimising) -> Variants:
    model = _bound(_bnn_over_particles if name == "bnn" else getattr(in_pyro, name), data)

    def run(seed: int) -> Run:
        pyro.set_rng_seed(seed)
        pyro.clear_param_store()
        guide = AutoNormal(model, init_loc_fn=_standard_normal, init_scale=plan.init_scale)
        guide()
        elbo = JitTrace_ELBO(
            plan.particles, max_plate_nesting=1, vectorize_particles=True, ignore_jit_warnings=True
        )
        fitter = SVI(model, guide, pyro.optim.Adam({"lr": plan.learning_rate}), elbo)
        for _ in range(3):  # the JIT compiles over its first calls
            fitter.step()
        began = time.perf_counter()
        losses = [fitter.step() for _ in range(plan.steps)]
        return Run(time.perf_counter() - began, elbo=-np.array(losses))

    yield "jit", run


def _bound(model: Callable[..., None], data: dict[str, Any]) -> Callable[[], None]:
    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(1)
    pyro.enable_validation(False)
    tensors = {key: torch.tensor(value) for key, value in data.items() if isinstance(value, np.ndarray)}
    return functools.partial(model, **data | tensors)


def _standard_normal(site: dict[str, Any]) -> Tensor:
    transform = torch.distributions.biject_to(site["fn"].support)
    return transform(torch.randn(transform.inverse_shape(site["fn"].shape())))


def _bnn_over_particles(x: Tensor, y: Tensor) -> None:
    """The same network, written to broadcast, so that Pyro can take all its particles at once."""
    prior = dist.Normal(0.0, math.sqrt(50))
    for layer, (inputs, outputs) in enumerate([(1, 10), (10, 10), (10, 1)]):
        weight = pyro.sample(f"weight_{layer}", prior.expand([inputs, outputs]).to_event(2))
        bias = pyro.sample(f"bias_{layer}", prior.expand([outputs]).to_event(1))
        output = x @ weight.reshape(-1, inputs, outputs) + bias.reshape(-1, 1, outputs)
        x = ACTIVATIONS["rbf"](output)
    with pyro.plate("row", len(y)):
        pyro.sample("y", dist.Normal(output[..., 0], math.sqrt(0.005)), obs=y)
