"""One model on many data sets that differ only in their observed values."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.distributions import constraints
from torch import Tensor

from pipeline.compiler.function import CompiledFunction
from pipeline.errors import ModelError
from pipeline.inference.devices import require_device
from pipeline.inference.engine import Engine, Mapped
from pipeline.inference.model.bound import BoundModel
from pipeline.inference.model.latents import flatten, unflatten
from pipeline.inference.model.program import open_program
from pipeline.inference.results import in_chains, make_posterior, to_array
from pipeline.inference.sampling.centring import centred_sites, non_centred
from pipeline.inference.sampling.mcmc import native_loop
from pipeline.inference.settings import HMC, NUTS, Data, Execution, Model
from pipeline.machine import MachineCode
from pipeline.records.posterior import Array, Posterior, Sites

_START_TRIES = 100
_CHECK_EVERY = 50  # data sets between checks of the compiled density against Pyro's

# Calls `inner` on the point followed by the observed values. The context is {inner, its context, values}.
_APPEND_VALUES = """
declare ptr @malloc(i64)
declare void @free(ptr)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

define i32 @evaluate(ptr %context, ptr %point, ptr %result, i64 %seed) {{
  %parts = load {{ptr, ptr, ptr}}, ptr %context
  %inner = extractvalue {{ptr, ptr, ptr}} %parts, 0
  %inner_context = extractvalue {{ptr, ptr, ptr}} %parts, 1
  %values = extractvalue {{ptr, ptr, ptr}} %parts, 2
  %joined = call ptr @malloc(i64 {all_bytes})
  %after_point = getelementptr i8, ptr %joined, i64 {point_bytes}
  call void @llvm.memcpy.p0.p0.i64(ptr %joined, ptr %point, i64 {point_bytes}, i1 false)
  call void @llvm.memcpy.p0.p0.i64(ptr %after_point, ptr %values, i64 {value_bytes}, i1 false)
  %status = call i32 %inner(ptr %inner_context, ptr %joined, ptr %result, i64 %seed)
  call void @free(ptr %joined)
  ret i32 %status
}}
"""


def conditioned(model: Model, values: Sites) -> Model:
    """The model with other observed values, whichever of its arguments the real ones came from."""
    return poutine.condition(model, data={site: torch.as_tensor(value) for site, value in values.items()})


def observing_draws(model: Model, like: Sites) -> Model:
    """The model with each observed value read from a latent site, `observation_site(name)`.

    One pass over a posterior's draws can then cover many data sets.
    """

    def observing(**data: Any) -> Any:
        values = {
            site: pyro.sample(observation_site(site), dist.ImproperUniform(constraints.real, (), value.shape))
            for site, value in like.items()
        }
        return poutine.condition(model, data=values)(**data)

    return observing


def observation_site(site: str) -> str:
    return f"simulated {site}"


def observed_sites(model: Model, data: Data, execution: Execution) -> tuple[str, ...]:
    require_device(execution.device)  # a study starts here
    with open_program(model, data, seed=0) as program:
        return BoundModel(program).observed


@contextmanager
def swapping_sampler(
    model: Model, data: Data, method: NUTS | HMC, execution: Execution
) -> Iterator["SwappingSampler"]:
    with open_program(model, data, seed=0) as program:
        yield SwappingSampler(BoundModel(program), method, Engine(execution, compiled=True))


class SwappingSampler:
    """MCMC on a density that is compiled once, with the observed values as inputs. May raise Uncompilable."""

    def __init__(self, bound: BoundModel, method: NUTS | HMC, engine: Engine) -> None:
        self._written, self._method, self._engine, self._fits = bound, method, engine, 0
        self._given = {site: torch.as_tensor(bound.sites[site]["value"]) for site in bound.observed}
        self._conditions = dict(self._given)
        bound.program.model = poutine.condition(bound.program.model, data=self._conditions)
        self._bound = sampled = non_centred(bound, centred_sites(bound)) if method.non_centred else bound

        example = flatten([sampled.valid_point, *(value.double() for value in self._given.values())])
        self._joined = engine.compile(self._on_joined(sampled.value_and_gradient), example)
        self._density = _WithValues(self._joined, sampled.size)
        to_sites = self._on_joined(lambda point: sampled.site_values(point, bound.latent))
        self._to_sites = Mapped(engine, to_sites, to_array(example))

    def fit(self, observed: Sites, seed: int) -> Posterior:
        method, values = self._method, self._density.values
        values[:] = np.concatenate([np.ravel(observed[site]) for site in self._given])
        assert method.draws is not None, "a study fixes the number of draws"
        rng = np.random.default_rng(seed)
        starts = np.stack([self._start(rng) for _ in range(method.chains)])
        loop = native_loop(self._density, starts, method, seed=seed, cores=self._engine.cores)
        points = loop.sample(method.draws, lambda done: None).positions.reshape(-1, self._bound.size)
        joined = np.column_stack([points, np.broadcast_to(values, (len(points), len(values)))])
        if self._fits % _CHECK_EVERY == 0:
            self._joined.check(joined[-1:])
        self._fits += 1
        draws = in_chains(self._to_sites(joined, seed), method.chains)
        return make_posterior(self._written, self._engine, method.name, draws, [])

    def _start(self, rng: np.random.Generator) -> Array:
        centre, spread = to_array(self._bound.centre), to_array(self._bound.spread)
        for _ in range(_START_TRIES):
            point = centre + spread * rng.uniform(-2, 2, len(centre))
            point = np.zeros_like(point) if self._method.init == "zeros" else point
            if np.isfinite(self._joined(np.concatenate([point, self._density.values]))).all():
                return point
        raise ModelError(f"The model has no finite density at any of {_START_TRIES} starting points.")

    def _on_joined(self, function: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
        def on_joined(joined: Tensor) -> Any:
            size = self._bound.size
            values = unflatten(joined[size:].detach(), {site: v.shape for site, v in self._given.items()})
            self._conditions.update({site: v.to(self._given[site].dtype) for site, v in values.items()})
            return function(joined[:size])

        return on_joined


class _WithValues:
    """A Density over the first `size` inputs of a compiled function; `values` are the rest."""

    def __init__(self, joined: CompiledFunction, size: int) -> None:
        self._joined, self.size, self.cost = joined, size, joined.cost
        self.callers = joined.callers
        self.values = np.zeros(joined.size - size)
        lengths = {"point_bytes": 8 * size, "value_bytes": self.values.nbytes, "all_bytes": 8 * joined.size}
        self._code = MachineCode(_APPEND_VALUES.format(**lengths))
        self._parts = np.array([joined.address, joined.context, self.values.ctypes.data], np.uint64)
        self.address, self.context = self._code.get_address("evaluate"), self._parts.ctypes.data

    def raise_failure(self, status: int) -> NoReturn:
        self._joined.raise_failure(status)
