"""nutpie on a PyMC model, compiled by Numba. Turning its trace into ArviZ's form is not timed."""

import functools
import time
from typing import Any

import nutpie
import pymc as pm
from nutpie.sample import _arrow_to_arviz
from threadpoolctl import threadpool_limits

from benchmarks.models import in_pymc
from benchmarks.tools import Run, Sampling, Variants


def nuts(name: str, data: dict[str, Any], plan: Sampling) -> Variants:
    with pm.Model() as model:
        getattr(in_pymc, name)(**data)
    compiled = nutpie.compile_pymc_model(model)
    threadpool_limits(1)  # the chains already fill the cores

    def run(low_rank: bool, seed: int) -> Run:
        began = time.perf_counter()
        raw = nutpie.sample(
            compiled,
            chains=plan.chains,
            tune=plan.warmup,
            draws=plan.draws,
            cores=plan.cores,
            maxdepth=plan.max_depth,
            seed=seed + 1,
            low_rank_modified_mass_matrix=low_rank,
            progress_bar=False,
            return_raw_trace=True,
        )
        seconds = time.perf_counter() - began
        trace = _arrow_to_arviz(*raw.get_arrow_trace(), save_warmup=True)
        leapfrogs = trace.warmup_sample_stats.n_steps.sum() + trace.sample_stats.n_steps.sum()
        return Run(
            seconds, {site: values.to_numpy() for site, values in trace.posterior.items()}, int(leapfrogs)
        )

    yield "diagonal", functools.partial(run, False)
    if plan.tries_metrics:
        yield "low rank", functools.partial(run, True)
