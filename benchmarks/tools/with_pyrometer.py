"""Pyrometer through `pipeline.fit`, at its defaults."""

from typing import Any
from unittest import mock

import pipeline
from benchmarks.models import in_pyro
from benchmarks.tools import Optimising, Run, Sampling, Variants
from pipeline.samplers import mcmc, native


def prepare() -> None:
    """What only the first fit after installing does: compile the sampler loops, and bytecode."""
    native.load()
    for method in ("nuts", "svi"):
        pipeline.fit(in_pyro.long_loop, {"y": [0.1, -0.3, 0.2]}, method, engine="compiled")


def nuts(name: str, data: dict[str, Any], plan: Sampling) -> Variants:
    settings = {key: getattr(plan, key) for key in ("cores", "chains", "warmup", "draws", "max_depth")}

    def run(seed: int) -> Run:
        # A fit does not report its warm-up's leapfrogs, so they are read from the sampler's result.
        with mock.patch.object(mcmc, "Chains", wraps=mcmc.Chains) as chains:
            fit = pipeline.fit(getattr(in_pyro, name), data, "nuts", seed=seed, engine="compiled", **settings)
        leapfrogs = chains.call_args.kwargs["leapfrogs"]
        return Run(fit.seconds["run"], dict(fit.draws), leapfrogs, compile_seconds=fit.seconds["compile"])

    yield "defaults", run


def svi(name: str, data: dict[str, Any], plan: Optimising) -> Variants:
    settings = {
        key: getattr(plan, key) for key in ("cores", "steps", "particles", "learning_rate", "init_scale")
    }

    def run(seed: int) -> Run:
        model = getattr(in_pyro, name)
        fit = pipeline.fit(model, data, "svi", seed=seed, engine="compiled", init_loc="normal", **settings)
        optimisation = fit.posterior.optimisation
        assert optimisation is not None
        return Run(optimisation.seconds, elbo=optimisation.elbo_trace, compile_seconds=fit.seconds["compile"])

    yield "defaults", run
