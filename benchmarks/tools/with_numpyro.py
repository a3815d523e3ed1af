"""NumPyro's best case: all of a run, from its start to its constrained draws, is one compiled function."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import numpyro
from numpyro.infer import NUTS, SVI, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal

from benchmarks.models import in_numpyro
from benchmarks.tools import Optimising, Run, Sampling, Variants


def nuts(name: str, data: dict[str, Any], plan: Sampling) -> Variants:
    numpyro.set_host_device_count(plan.chains)
    model = _bound(name, data, plan.precision)

    def chain(key: Any, dense: bool) -> Any:
        kernel = NUTS(model, dense_mass=dense, max_tree_depth=plan.max_depth)

        def step(state: Any, _: None) -> Any:
            state = kernel.sample(state, (), {})
            return state, (state.z, state.num_steps)

        start = kernel.init(key, plan.warmup, model_args=(), model_kwargs={})
        _, (path, steps) = jax.lax.scan(step, start, length=plan.warmup + plan.draws)
        kept = jax.tree.map(lambda values: values[plan.warmup :], path)
        return jax.vmap(kernel.postprocess_fn((), {}))(kept), steps.sum()

    def keys(seed: int) -> Any:
        return jax.random.split(jax.random.PRNGKey(seed), plan.chains)

    def run(compiled: Callable[[Any], Any], seed: int) -> Run:
        began = time.perf_counter()
        draws, steps = jax.tree.map(np.asarray, compiled(keys(seed)))
        return Run(time.perf_counter() - began, draws, int(steps.sum()))

    # On two cores, parallel chains beat vectorised ones, which all wait for the longest trajectory.
    # One GPU can only vectorise them.
    over_chains = jax.pmap if jax.device_count() >= plan.chains else lambda one: jax.jit(jax.vmap(one))
    for dense in (False, True) if plan.tries_metrics else (False,):
        compiled = over_chains(functools.partial(chain, dense=dense)).lower(keys(0)).compile()
        yield "dense" if dense else "diagonal", functools.partial(run, compiled)


def svi(name: str, data: dict[str, Any], plan: Optimising) -> Variants:
    model = _bound(name, data)

    def standard_normal(site: Any) -> Any:
        if site["type"] != "sample" or site["is_observed"]:
            return None
        noise = jax.random.normal(site["kwargs"]["rng_key"], site["fn"].shape())
        return numpyro.distributions.biject_to(site["fn"].support)(noise)

    guide = AutoNormal(model, init_loc_fn=functools.partial(standard_normal), init_scale=plan.init_scale)
    fitter = SVI(model, guide, numpyro.optim.Adam(plan.learning_rate), Trace_ELBO(plan.particles))

    def descend(state: Any) -> Any:
        return jax.lax.scan(lambda state, _: fitter.update(state), state, length=plan.steps)[1]

    compiled = jax.jit(descend).lower(fitter.init(jax.random.PRNGKey(0))).compile()

    def run(seed: int) -> Run:
        start = jax.block_until_ready(fitter.init(jax.random.PRNGKey(seed)))
        began = time.perf_counter()
        losses = np.asarray(compiled(start))
        return Run(time.perf_counter() - began, elbo=-losses)

    yield "lax.scan", run


def _bound(name: str, data: dict[str, Any], precision: str = "float64") -> Callable[[], None]:
    numpyro.enable_x64(precision == "float64")
    numpyro.enable_validation(False)
    return functools.partial(getattr(in_numpyro, name), **data)
